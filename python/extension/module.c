/* normkit._native: the module's table, and its functions that need no operation. */
#include "extension.h"

/* describe(array, name) -> (type name, shape, strides) */
static PyObject *describe(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *array;
    const char *name;
    if (!PyArg_ParseTuple(args, "Os", &array, &name)) return NULL;
    view_owner owner = {0};
    normkit_view view;
    bool ok = view_of_array(array, name, false, &owner, &view);
    Py_XDECREF(owner.capsule);
    if (!ok) return NULL;
    return Py_BuildValue("sNN", normkit_dtype_name(view.dtype), tuple_of(view.shape, view.rank),
                         tuple_of(view.strides, view.rank));
}

static bool check_records(const normkit_view *view, const char *name, int64_t groups,
                          int64_t width) {
    if (view->dtype == NORMKIT_F64 && view->rank == 2 && view->shape[0] == groups &&
        view->shape[1] == width &&
        (groups == 0 || (view->data && (uintptr_t)view->data % sizeof(double) == 0 &&
                         view->strides[1] == 1 && (groups == 1 || view->strides[0] == width))))
        return true;
    PyErr_Format(PyExc_ValueError, "%s must be a contiguous float64 array of shape (%lld, %lld)",
                 name, (long long)groups, (long long)width);
    return false;
}

static PyObject *merge(PyObject *args, size_t record_size) {
    PyObject *total_array, *part_array;
    if (!PyArg_ParseTuple(args, "OO", &total_array, &part_array)) return NULL;
    view_owner total_owner = {0}, part_owner = {0};
    normkit_view total, part;
    int64_t width = (int64_t)(record_size / sizeof(double));
    bool ok = view_of_array(total_array, "the total", true, &total_owner, &total) &&
              view_of_array(part_array, "each part", false, &part_owner, &part) &&
              check_records(&total, "the total", total.shape[0], width) &&
              check_records(&part, "each part", total.shape[0], width);
    if (ok) {
        PyThreadState *thread = PyEval_SaveThread();
        if (record_size == sizeof(normkit_moments))
            normkit_merge_moments(total.data, part.data, total.shape[0]);
        else
            normkit_merge_sums(total.data, part.data, total.shape[0]);
        PyEval_RestoreThread(thread);
    }
    Py_XDECREF(total_owner.capsule);
    Py_XDECREF(part_owner.capsule);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *merge_moments(PyObject *module, PyObject *args) {
    (void)module;
    return merge(args, sizeof(normkit_moments));
}

static PyObject *merge_sums(PyObject *module, PyObject *args) {
    (void)module;
    return merge(args, sizeof(normkit_sums));
}

static PyObject *isa(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyUnicode_FromString(normkit_isa());
}

static PyObject *default_threads(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLong(normkit_default_threads());
}

static PyObject *text_or_none(const char *text) { return Py_BuildValue("z", text); }

/* find_pytorch(library) -> None, or the name of what is missing */
static PyObject *call_find_pytorch(PyObject *module, PyObject *args) {
    (void)module;
    const char *library;
    return PyArg_ParseTuple(args, "y", &library) ? text_or_none(find_pytorch(library)) : NULL;
}

/* register_kernels() -> None, or the name of what is missing */
static PyObject *call_register_kernels(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return text_or_none(register_kernels());
}

static PyObject *call_remove_kernels(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    remove_kernels();
    return Py_NewRef(Py_None);
}

#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL
static PyMethodDef functions[] = {
    {"forward", FAST(call_forward) | METH_KEYWORDS, NULL},
    {"backward", FAST(call_backward) | METH_KEYWORDS, NULL},
    {"fold", FAST(call_fold) | METH_KEYWORDS, NULL},
    {"group_count", FAST(call_group_count) | METH_KEYWORDS, NULL},
    {"statistic_shape", FAST(call_statistic_shape) | METH_KEYWORDS, NULL},
    {"lrn", call_lrn, METH_VARARGS, NULL},
    {"dense_rows", FAST(dense_rows), NULL},
    {"dense_forward", FAST(dense_forward), NULL},
    {"dense_layer_norm", FAST(dense_layer_norm), NULL},
    {"tensors_fit", FAST(tensors_fit), NULL},
    {"find_pytorch", call_find_pytorch, METH_VARARGS, NULL},
    {"register_kernels", call_register_kernels, METH_NOARGS, NULL},
    {"remove_kernels", call_remove_kernels, METH_NOARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"merge_moments", merge_moments, METH_VARARGS, NULL},
    {"merge_sums", merge_sums, METH_VARARGS, NULL},
    {"call_count", call_count, METH_NOARGS,
     "How many calls of the C library's verbs have succeeded in this process."},
    {"isa", isa, METH_NOARGS, "The instruction set in use: portable, avx2, avx512 or neon."},
    {"default_threads", default_threads, METH_NOARGS,
     "How many threads a call from here would use by default."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "normkit._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(bugprone-reserved-identifier): Python's naming
    PyObject *module = prepare_views() && prepare_verbs() ? PyModule_Create(&definition) : NULL;
    if (module &&
        (PyModule_AddStringConstant(module, "VERSION", normkit_version()) < 0 ||
         PyModule_AddIntConstant(module, "WITH_CUDA", NORMKIT_WITH_CUDA) < 0 ||
         PyModule_AddIntConstant(module, "MAX_RANK", NORMKIT_MAX_RANK) < 0 ||
         PyModule_AddIntConstant(module, "MOMENTS_WIDTH",
                                 sizeof(normkit_moments) / sizeof(double)) < 0 ||
         PyModule_AddIntConstant(module, "SUMS_WIDTH", sizeof(normkit_sums) / sizeof(double)) < 0))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0) Py_CLEAR(module);
#endif
    return module;
}
