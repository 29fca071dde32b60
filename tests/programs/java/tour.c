#include <jni.h>

JNIEXPORT jint JNICALL Java_Tour_quickNative(JNIEnv *env, jclass class, jint value) { return value + 1; }

JNIEXPORT jint JNICALL Java_Tour_slowNative(JNIEnv *env, jclass class, jint value) { return value + 2; }
