/* An extension module that holds Python objects in every kind of C variable. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    long count;
    PyObject *label;
} Counter;

static PyTypeObject counter_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "looker.Counter",
    .tp_basicsize = sizeof(Counter),
};

struct entry {
    int number;
    PyObject *object;
};

/* Its struct is only declared. */
static PyFrameObject *calling;

static void looking(void) {}

static PyObject *look(PyObject *self, PyObject *args)
{
    PyObject *samples, *named, *nothing = NULL;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &samples, &PyDict_Type, &named))
        return NULL;
    PyListObject *list = (PyListObject *)PyDict_GetItemString(named, "list");
    PyTypeObject *type = Py_TYPE(list);
    PyVarObject *sized = (PyVarObject *)list;
    PyObject *point = PyDict_GetItemString(named, "point");
    PyObject *text = PyDict_GetItemString(named, "text");
    struct entry entry = {7, (PyObject *)list};
    Counter *counter = PyObject_New(Counter, &counter_type);
    counter->count = 3;
    counter->label = text;
    PyObject *unfilled = PyTuple_New(2);
    calling = PyEval_GetFrame();

    /* Copies of sound objects, each with one thing wrong. */
    PyListObject overlong = *list, astray = *list;
    overlong.ob_base.ob_size = 1 << 20;
    astray.ob_item = (PyObject **)8;
    PyDictObject boastful = *(PyDictObject *)PyDict_GetItemString(named, "dict");
    boastful.ma_used += 1;
    static char noise[512];
    memset(noise, 'x', sizeof noise);
    PyObject *garbage = (PyObject *)noise, *unmapped = (PyObject *)16;

    PyObject *freed[] = {
        PyFloat_FromDouble(1.5), PyLong_FromLong(123456), PyUnicode_FromString("no longer here"),
        PyList_New(0), PyTuple_Pack(1, text), PyDict_New(), PyBytes_FromStringAndSize(noise, 500),
    };
    for (size_t i = 0; i < sizeof freed / sizeof *freed; i++)
        Py_DECREF(freed[i]);

    looking();
    Py_DECREF(unfilled);
    Py_DECREF(counter);
    Py_RETURN_NONE;
}

static PyObject *echo(PyObject *self, PyObject *value)
{
    Py_INCREF(value);
    return value;
}

static PyMethodDef methods[] = {{"look", look, METH_VARARGS}, {"echo", echo, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "looker", NULL, -1, methods};

PyMODINIT_FUNC PyInit_looker(void)
{
    PyObject *made = PyType_Ready(&counter_type) < 0 ? NULL : PyModule_Create(&module);
#ifdef Py_GIL_DISABLED
    if (made)
        PyUnstable_Module_SetGIL(made, Py_MOD_GIL_NOT_USED);
#endif
    return made;
}
