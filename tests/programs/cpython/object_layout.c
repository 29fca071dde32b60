/* Prints, under the reader's names, where an interpreter's own headers put its fields. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_moduleobject.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#define IS(name, number) printf(#name " %ld\n", (long)(number))
#define AS(name, type, field) IS(name, offsetof(type, field))
#define AT(type, field) AS(field, type, field)

int main(void)
{
    IS(head, sizeof(PyObject));
    AT(PyObject, ob_type), AT(PyVarObject, ob_size);
    AT(PyTypeObject, tp_name), AT(PyTypeObject, tp_basicsize), AT(PyTypeObject, tp_itemsize);
    AT(PyTypeObject, tp_repr), AT(PyTypeObject, tp_flags), AT(PyTypeObject, tp_members);
    AT(PyTypeObject, tp_base), AT(PyTypeObject, tp_dict), AT(PyTypeObject, tp_dictoffset);
    AT(PyHeapTypeObject, ht_qualname), AT(PyHeapTypeObject, ht_cached_keys);
    AS(str_state, PyASCIIObject, state);
    IS(ascii_data, sizeof(PyASCIIObject)), IS(compact_data, sizeof(PyCompactUnicodeObject));
    AT(PyBytesObject, ob_sval), AT(PyByteArrayObject, ob_start);
    AS(tuple_items, PyTupleObject, ob_item), AS(list_items, PyListObject, ob_item);
    AS(list_allocated, PyListObject, allocated);
    AS(set_used, PySetObject, used), AS(set_mask, PySetObject, mask);
    AS(set_table, PySetObject, table);
    AT(PyDictObject, ma_used), AT(PyDictObject, ma_keys), AT(PyDictObject, ma_values);
    IS(od_first, sizeof(PyDictObject));
    AT(PyFunctionObject, func_qualname), AS(exception_args, PyBaseExceptionObject, args);
    AT(PyModuleObject, md_dict), AT(PyGenObject, gi_qualname);
    AT(PyCodeObject, co_flags), AT(PyCodeObject, co_argcount), AT(PyCodeObject, co_kwonlyargcount);
    AT(PyCodeObject, co_firstlineno), AT(PyCodeObject, co_filename), AT(PyCodeObject, co_name);
#if PY_MINOR_VERSION == 10
    AT(PyCodeObject, co_varnames), AT(PyCodeObject, co_cellvars), AT(PyCodeObject, co_freevars);
    AT(PyFrameObject, f_code), AT(PyFrameObject, f_globals), AT(PyFrameObject, f_locals);
    AS(localsplus, PyFrameObject, f_localsplus);
#else
    AT(PyCodeObject, co_localsplusnames), AT(PyCodeObject, co_localspluskinds);
    AT(_PyInterpreterFrame, f_globals), AT(_PyInterpreterFrame, f_locals);
    AT(_PyInterpreterFrame, localsplus);
#endif
#if PY_MINOR_VERSION >= 13
    AS(f_code, _PyInterpreterFrame, f_executable), IS(managed_dict, MANAGED_DICT_OFFSET);
#elif PY_MINOR_VERSION >= 11
    AT(_PyInterpreterFrame, f_code);
#endif
}
