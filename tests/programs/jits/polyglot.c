/* Starts a JVM, and carries the calls of polyglot.py from one runtime to the next. */
#include <dlfcn.h>
#include <jni.h>

static JNIEnv *env;
static void (*dotnet)(void (*)(void)), (*python)(void);

static void java_to_dotnet(JNIEnv *unused, jclass class)
{
    dotnet(python);
}

int start_java(const char *library, char **flags, int count)
{
    jint (*create)(JavaVM **, JNIEnv **, void *) =
        dlsym(dlopen(library, RTLD_NOW), "JNI_CreateJavaVM");
    JavaVMOption options[count];
    for (int n = 0; n < count; n++)
        options[n].optionString = flags[n];
    JavaVM *vm;
    return create(&vm, &env, &(JavaVMInitArgs){JNI_VERSION_10, count, options, JNI_FALSE});
}

void python_to_java(void *relay, void *callback)
{
    dotnet = relay, python = callback;
    jclass class = (*env)->FindClass(env, "Polyglot");
    (*env)->RegisterNatives(env, class, &(JNINativeMethod){"onward", "()V", java_to_dotnet}, 1);
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "relay", "()V"));
}
