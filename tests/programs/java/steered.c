#include <jni.h>

JNIEXPORT jint JNICALL Java_Steered_add(JNIEnv *env, jclass class, jint a, jint b) {
    jint sum = a + b; // add
    return sum; // sum
}

JNIEXPORT void JNICALL Java_Steered_crash(JNIEnv *env, jclass class) {
    *(volatile int *)8 = 1; // crash
}

/* For a debugger to call. */
int call_java(JNIEnv *env, jclass class, const char *name) {
    return (*env)->CallStaticIntMethod(env, class, (*env)->GetStaticMethodID(env, class, name, "()I"));
}
