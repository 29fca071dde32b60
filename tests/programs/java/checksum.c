#include <jni.h>

int net = 7; // A Java variable has this name too.

JNIEXPORT jint JNICALL Java_shop_Checksum_weigh(JNIEnv *env, jclass type, jint value) {
    return 2 * value; // double
}

JNIEXPORT jint JNICALL Java_shop_Checksum_sum(JNIEnv *env, jclass type, jbyteArray data) {
    jmethodID each = (*env)->GetStaticMethodID(env, type, "each", "(I)I");
    jint total = 0, length = (*env)->GetArrayLength(env, data);
    for (jint i = 0; i < length; i++) {
        jbyte byte;
        (*env)->GetByteArrayRegion(env, data, i, 1, &byte);
        total += (*env)->CallStaticIntMethod(env, type, each, byte); // callback
    }
    return total;
}
