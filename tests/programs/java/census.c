// Threads that C starts: one that the JVM never hears of, and one that joins it.
#define _GNU_SOURCE
#include <jni.h>
#include <pthread.h>
#include <unistd.h>

static JavaVM *vm;
static pthread_barrier_t started;

static void *rest(void *attach)
{
    JNIEnv *env;
    JavaVMAttachArgs arguments = {JNI_VERSION_1_8, "a guest that came in from C", NULL};
    // One of the JVM's own names, which must not pass for one of its threads.
    pthread_setname_np(pthread_self(), attach ? "guest" : "GC Thread#99");
    if (attach)
        (*vm)->AttachCurrentThreadAsDaemon(vm, (void **)&env, &arguments);
    pthread_barrier_wait(&started);
    for (;;)
        pause();
}

JNIEXPORT void JNICALL Java_Census_startThreads(JNIEnv *env, jclass class)
{
    pthread_t thread;
    (*env)->GetJavaVM(env, &vm);
    pthread_barrier_init(&started, NULL, 3);
    pthread_create(&thread, NULL, rest, NULL);
    pthread_create(&thread, NULL, rest, vm);
    pthread_barrier_wait(&started);
}
