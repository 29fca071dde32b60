// Gives the first thread's copy of a variable another value than the later threads' copies have.
__thread int of_library __attribute__((tls_model("initial-exec"))) = 5;

__attribute__((constructor)) static void start(void) { of_library++; }
