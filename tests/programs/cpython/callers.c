// An extension module that calls back into Python, blocks, and crashes.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <unistd.h>

static PyObject *call_back(PyObject *module, PyObject *function) {
    return PyObject_CallNoArgs(function); // calls back
}

static PyObject *weigh(PyObject *module, PyObject *number) {
    long value = PyLong_AsLong(number);
    return PyLong_FromLong(2 * value); // weighs
}

static PyObject *crash(PyObject *module, PyObject *unused) {
    return *(PyObject *volatile *)NULL; // crashes
}

static PyObject *rest(PyObject *module, PyObject *unused) {
    PyEval_SaveThread();
    for (;;) pause();
}

static PyObject *hog(PyObject *module, PyObject *unused) {
    if (write(1, "hogging\n", 8) != 8) abort();
    for (;;) pause();
}

static PyObject *thread_state(PyObject *module, PyObject *unused) {
    return PyLong_FromVoidPtr(PyThreadState_Get());
}

// The interpreter's own frame, for a frame object.
static PyObject *record_of(PyObject *module, PyObject *frame) {
    void **after_f_back = (void **)(frame + 1) + 1;
    return PyLong_FromVoidPtr(PY_MINOR_VERSION == 10 ? frame : *after_f_back);
}

static void *visit(void *function) {
    PyGILState_Ensure();
    return PyObject_CallNoArgs(function);
}

static void *stay_native(void *unused) {
    for (;;) pause();
}

// Given None, the thread never enters Python.
static PyObject *start_thread(PyObject *module, PyObject *function) {
    pthread_t thread;
    Py_INCREF(function);
    pthread_create(&thread, NULL, function == Py_None ? stay_native : visit, function);
    Py_RETURN_NONE;
}

#ifdef __x86_64__
// Its call frame information leads to an address where there is no code.
PyObject *call_opaquely(PyObject *function, PyObject *(*call)(PyObject *));
__asm__(".text\n"
        ".type call_opaquely, @function\n"
        "call_opaquely:\n"
        "  .cfi_startproc\n"
        "  push $1\n"
        "  call *%rsi\n"
        "  pop %rcx\n"
        "  ret\n"
        "  .cfi_endproc\n"
        ".size call_opaquely, . - call_opaquely\n");

static PyObject *hide(PyObject *module, PyObject *function) {
    return call_opaquely(function, PyObject_CallNoArgs);
}
#endif

static PyMethodDef methods[] = {
    {"call_back", call_back, METH_O},
    {"weigh", weigh, METH_O},
    {"crash", crash, METH_NOARGS},
    {"rest", rest, METH_NOARGS},
    {"hog", hog, METH_NOARGS},
    {"thread_state", thread_state, METH_NOARGS},
    {"record_of", record_of, METH_O},
    {"start_thread", start_thread, METH_O},
#ifdef __x86_64__
    {"hide", hide, METH_O},
#endif
    {NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "callers", NULL, 0, methods, slots};

PyMODINIT_FUNC PyInit_callers(void) { return PyModuleDef_Init(&definition); }
