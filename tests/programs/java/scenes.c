// The native half of Scenes.java. With -DBARE, the part that is built with no unwind tables.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <jni.h>
#include <stdint.h>
#include <string.h>

#define CALL(name, signature, ...) \
    (*env)->CallStaticIntMethod(env, class, (*env)->GetStaticMethodID(env, class, name, signature), __VA_ARGS__)

#ifdef BARE

JNIEXPORT jint JNICALL Java_Scenes_bare(JNIEnv *env, jclass class, jint turn)
{
    return CALL("rest", "(I)I", turn) + 1;
}

JNIEXPORT jint JNICALL Java_Scenes_coldBare(JNIEnv *env, jclass class, jint turn)
{
    return CALL("rest", "(I)I", turn) + 2;
}

__attribute__((used)) static jint rest(JNIEnv *env, jclass class, jint turn)
{
    return CALL("rest", "(I)I", turn) + 3;
}

// No code tells its frame's size, and rbp is still the wrapper's: a chain of frame pointers
// leads past the native method to its caller.
__asm__(".text\n.globl Java_Scenes_lost\n.type Java_Scenes_lost, @function\n"
        "Java_Scenes_lost:\n"
        "    mov $40, %eax\n"
        "    sub %rax, %rsp\n"
        "    call rest\n"
        "    mov $40, %ecx\n"
        "    add %rcx, %rsp\n"
        "    ret\n"
        ".size Java_Scenes_lost, . - Java_Scenes_lost\n");

#else

JNIEXPORT jint JNICALL Java_Scenes_bounce(JNIEnv *env, jclass class, jint depth, jint turn)
{
    return CALL("back", "(II)I", depth, turn) + 1;
}

JNIEXPORT jint JNICALL Java_Scenes_coldBounce(JNIEnv *env, jclass class, jint depth, jint turn)
{
    return CALL("coldBack", "(II)I", depth, turn) + 1;
}

JNIEXPORT jint JNICALL Java_Scenes_smash(JNIEnv *env, jclass class, jint turn)
{
    memset(__builtin_frame_address(0), 'A', 2 * sizeof(void *));
    return CALL("rest", "(I)I", turn) + 1;
}

static int relay(int (*up)(int)) { return up(0) + 1; }

JNIEXPORT jlong JNICALL Java_Scenes_relay(JNIEnv *env, jclass class) { return (jlong)relay; }

// Makes the VM look like a version that has renamed a field. Only tools read this table.
JNIEXPORT void JNICALL Java_Scenes_misdescribe(JNIEnv *env, jclass class)
{
    char *row = *(char **)dlsym(RTLD_DEFAULT, "gHotSpotVMStructs");
    uint64_t stride = *(uint64_t *)dlsym(RTLD_DEFAULT, "gHotSpotVMStructEntryArrayStride");
    row += *(uint64_t *)dlsym(RTLD_DEFAULT, "gHotSpotVMStructEntryFieldNameOffset");
    for (; *(char **)row; row += stride)
        if (!strcmp(*(char **)row, "_scopes_pcs_offset"))
            *(char **)row = "_renamed";
}

#endif
