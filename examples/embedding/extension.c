/* A C extension that calls NVRTC without linking to it and without its header. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>

typedef int (*nvrtcVersion_t)(int *major, int *minor);

/* version(library): call into whichever NVRTC Python has loaded. */
static PyObject *version(PyObject *module, PyObject *library) {
    PyObject *address = PyObject_CallMethod(library, "address", "s", "nvrtcVersion");
    if (!address) return NULL;
    nvrtcVersion_t function = (nvrtcVersion_t)PyLong_AsVoidPtr(address);
    Py_DECREF(address);
    if (!function) return NULL;

    int major, minor, status = function(&major, &minor);
    if (status) return PyErr_Format(PyExc_RuntimeError, "nvrtcVersion returned %d", status);
    return Py_BuildValue("ii", major, minor);
}

/* open_library(path): the other way round, as a host that opens NVRTC itself and hands over the handle. */
static PyObject *open_library(PyObject *module, PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "s", &path)) return NULL;
    void *handle = dlopen(path, RTLD_NOW);
    return handle ? PyLong_FromVoidPtr(handle) : PyErr_Format(PyExc_OSError, "%s", dlerror());
}

static PyMethodDef methods[] = {
    {"version", version, METH_O, NULL},
    {"open_library", open_library, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "extension", NULL, 0, methods};

PyMODINIT_FUNC PyInit_extension(void) { return PyModuleDef_Init(&definition); }
