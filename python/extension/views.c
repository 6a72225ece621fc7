/* Describes Python objects as views of their own memory. */
#include "extension.h"

#include <string.h>

/* What NumPy's __array_struct__ capsule points to. Unlike DLPack and the buffer protocol, it can
 * export ml_dtypes.bfloat16. */
typedef struct array_struct {
    int two;
    int rank;
    char kind;
    int item_size;
    int flags;
    Py_intptr_t *shape;
    Py_intptr_t *strides; /* In bytes. */
    void *data;
} array_struct;
enum { ARRAY_NATIVE_ORDER = 0x200, ARRAY_WRITEABLE = 0x400 };

static const struct {
    normkit_dtype dtype;
    uint8_t dlpack_code;
    char numpy_kind;
    int bits;
    const char
        *foreign_name; /* Of a type that NumPy itself does not know, whose kind says little. */
} element_types[] = {
    {NORMKIT_F32, DLPACK_FLOAT, 'f', 32, NULL},
    {NORMKIT_BF16, DLPACK_BFLOAT, 0, 16, "bfloat16"},
    {NORMKIT_F16, DLPACK_FLOAT, 'f', 16, NULL},
    {NORMKIT_F64, DLPACK_FLOAT, 'f', 64, NULL},
    {NORMKIT_BOOL, DLPACK_BOOL, 'b', 8, NULL},
    {NORMKIT_S8, DLPACK_INT, 'i', 8, NULL},
    {NORMKIT_U8, DLPACK_UINT, 'u', 8, NULL},
    {NORMKIT_S16, DLPACK_INT, 'i', 16, NULL},
    {NORMKIT_F8_E4M3FN, DLPACK_FLOAT8_E4M3FN, 0, 8, "float8_e4m3fn"},
    {NORMKIT_F8_E5M2, DLPACK_FLOAT8_E5M2, 0, 8, "float8_e5m2"},
};

static PyObject *array_struct_name;

bool prepare_views(void) {
    array_struct_name = PyUnicode_InternFromString("__array_struct__");
    return array_struct_name != NULL;
}

static bool refuse(PyObject *error, const char *name, const char *reason) {
    PyErr_Format(error, "%s %s", name, reason);
    return false;
}

static bool refuse_element_type(PyObject *object, const char *name, bool holds_integers) {
    PyObject *dtype = PyObject_GetAttrString(object, "dtype");
    PyErr_Clear();
    const char *taken =
        strcmp(name, "mask") == 0 ? "a mask must be bool"
        : holds_integers
            ? "convert it to floats, since only int8, uint8 and int16 can be Quantized"
            : "normkit takes float32, float64, float16 and bfloat16, quantized int8, uint8, int16, "
              "float8_e4m3fn and float8_e5m2, and bool masks";
    PyErr_Format(PyExc_TypeError, "%s has type %S; %s", name,
                 dtype ? dtype : (PyObject *)Py_TYPE(object), taken);
    Py_XDECREF(dtype);
    return false;
}

static bool start_view(void *data, int rank, const char *name, normkit_view *view) {
    if (rank > NORMKIT_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "%s has rank %d but the limit is %d", name, rank,
                     NORMKIT_MAX_RANK);
        return false;
    }
    *view = (normkit_view){.data = data, .rank = rank, .scale = 1};
    return true;
}

/* Whether object.<attribute> prints as `text`. */
static bool attribute_reads(PyObject *object, const char *attribute, const char *text) {
    PyObject *value = PyObject_GetAttrString(object, attribute);
    PyObject *printed = value ? PyObject_Str(value) : NULL;
    bool same = printed && PyUnicode_CompareWithASCIIString(printed, text) == 0;
    Py_XDECREF(printed);
    Py_XDECREF(value);
    PyErr_Clear();
    return same;
}

static bool view_of_numpy(PyObject *object, const array_struct *array, const char *name,
                          bool output, normkit_view *view) {
    if (!start_view(array->data, array->rank, name, view)) return false;
    for (int i = 0; i < COUNT_OF(element_types) && !view->dtype; i++)
        if (element_types[i].numpy_kind == array->kind &&
            element_types[i].bits / 8 == array->item_size)
            view->dtype = element_types[i].dtype;
    for (int i = 0; i < COUNT_OF(element_types) && !view->dtype; i++)
        if (element_types[i].foreign_name && element_types[i].bits / 8 == array->item_size &&
            attribute_reads(object, "dtype", element_types[i].foreign_name))
            view->dtype = element_types[i].dtype;
    if (!view->dtype)
        return refuse_element_type(object, name, array->kind == 'i' || array->kind == 'u');
    if ((PyType_GetFlags(Py_TYPE(object)) & Py_TPFLAGS_HEAPTYPE) &&
        PyObject_HasAttrString(object, "hardmask"))
        return refuse(PyExc_TypeError, name,
                      "is a masked array; pass its data, and the inverse of its mask as mask");
    if (!(array->flags & ARRAY_NATIVE_ORDER))
        return refuse(PyExc_TypeError, name,
                      "is not in this machine's byte order; convert it with astype");
    if (output && !(array->flags & ARRAY_WRITEABLE))
        return refuse(PyExc_ValueError, name, "is read-only");
    /* A NumPy scalar exports a writable copy of itself. */
    if (output && array->rank == 0 && !PyObject_HasAttrString(object, "__setitem__"))
        return refuse(PyExc_TypeError, name, "is written to, so it cannot be a number");
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] > 1 && array->strides[axis] % array->item_size != 0)
            return refuse(PyExc_ValueError, name, "has strides that are not whole elements");
        view->shape[axis] = array->shape[axis];
        view->strides[axis] = array->strides[axis] / array->item_size;
    }
    return true;
}

static bool view_on_any_device(PyObject *object, const dlpack_tensor *tensor, const char *name,
                               normkit_view *view) {
    char *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    if (!start_view(data, tensor->rank, name, view)) return false;
    for (int i = 0; i < COUNT_OF(element_types) && !view->dtype; i++)
        if (element_types[i].dlpack_code == tensor->type_code &&
            element_types[i].bits == tensor->bits)
            view->dtype = element_types[i].dtype;
    if (!view->dtype || tensor->lanes != 1)
        return refuse_element_type(
            object, name, tensor->type_code == DLPACK_INT || tensor->type_code == DLPACK_UINT);
    if (!tensor->strides) {
        *view = normkit_contiguous(data, view->dtype, tensor->rank, tensor->shape);
        return true;
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        view->shape[axis] = tensor->shape[axis];
        view->strides[axis] = tensor->strides[axis];
    }
    return true;
}

static bool view_of_dlpack(PyObject *object, const dlpack_tensor *tensor, const char *name,
                           normkit_view *view) {
    if (tensor->device_type != DLPACK_CPU && tensor->device_type != DLPACK_PINNED_CPU)
        return refuse(PyExc_ValueError, name, "is not in the CPU's memory");
    return view_on_any_device(object, tensor, name, view);
}

/* Calls __dlpack__ as the protocol asks: with the 1.0 keywords, then without. */
static PyObject *export_dlpack(PyObject *method, const char *name) {
    PyObject *none = PyTuple_New(0);
    PyObject *keywords =
        Py_BuildValue("{s(ii)sO}", "max_version", DLPACK_MAJOR, 0, "copy", Py_False);
    PyObject *capsule = none && keywords ? PyObject_Call(method, none, keywords) : NULL;
    Py_XDECREF(none);
    Py_XDECREF(keywords);
    if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    if (!capsule && PyErr_ExceptionMatches(PyExc_BufferError)) {
        PyObject *type, *reason, *traceback;
        PyErr_Fetch(&type, &reason, &traceback);
        PyErr_Format(PyExc_ValueError, "%s cannot be shared: %S", name, reason ? reason : type);
        Py_XDECREF(type);
        Py_XDECREF(reason);
        Py_XDECREF(traceback);
    }
    return capsule;
}

/* PyTorch can negate a tensor with a flag, which DLPack drops. */
static bool is_lazily_negated(PyObject *object) {
    PyObject *answer = PyObject_CallMethod(object, "is_neg", NULL);
    bool negated = answer == Py_True;
    Py_XDECREF(answer);
    PyErr_Clear();
    return negated;
}

/* The capsule is never marked as consumed, so releasing it runs the producer's deleter. */
static bool view_of_capsule(PyObject *object, PyObject *capsule, const char *name, bool output,
                            normkit_view *view) {
    const dlpack_tensor *tensor;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major != DLPACK_MAJOR)
            return refuse(PyExc_TypeError, name, "needs a newer version of DLPack than 1");
        if (output && (versioned->flags & (DLPACK_READ_ONLY | DLPACK_COPIED)))
            return refuse(PyExc_ValueError, name, "is read-only");
        tensor = &versioned->tensor;
    } else {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
        if (!tensor) return false;
        if (output)
            return refuse(PyExc_ValueError, name,
                          "is read-only: its DLPack is too old to allow writing");
    }
    if (is_lazily_negated(object))
        return refuse(PyExc_ValueError, name, "is a negative view; call resolve_neg() first");
    return view_of_dlpack(object, tensor, name, view);
}

static bool view_of_memory(PyObject *object, const char *name, bool output, view_owner *owner,
                           normkit_view *view) {
    owner->capsule = PyObject_GetAttr(object, array_struct_name);
    if (owner->capsule) {
        const array_struct *array = PyCapsule_GetPointer(owner->capsule, NULL);
        return array && view_of_numpy(object, array, name, output, view);
    }
    PyErr_Clear();
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
    if (!method) {
        PyErr_Format(PyExc_TypeError, "%s must be a NumPy array or have __dlpack__, but is %S",
                     name, (PyObject *)Py_TYPE(object));
        return false;
    }
    owner->capsule = export_dlpack(method, name);
    Py_DECREF(method);
    return owner->capsule && view_of_capsule(object, owner->capsule, name, output, view);
}

/* A member of normkit._arrays, which imports this module and so is imported at first use. NULL if
 * that fails. */
static PyObject *from_arrays(const char *member, PyObject *_Atomic *found) {
    PyObject *module = *found ? NULL : PyImport_ImportModule("normkit._arrays");
    if (module) *found = PyObject_GetAttrString(module, member);
    Py_XDECREF(module);
    return *found;
}

static bool view_of_list(PyObject *object, const char *name, bool output, view_owner *owner,
                         normkit_view *view) {
    if (output) return refuse(PyExc_TypeError, name, "is written to, so it cannot be a list");
    static PyObject *_Atomic found;
    PyObject *from_list = from_arrays("from_list", &found);
    PyObject *array = from_list ? PyObject_CallFunction(from_list, "Os", object, name) : NULL;
    /* The owner's capsule keeps the array alive. */
    bool ok = array && view_of_memory(array, name, false, owner, view);
    Py_XDECREF(array);
    return ok;
}

static bool view_of_quantized(PyObject *object, const char *name, bool output, view_owner *owner,
                              normkit_view *view) {
    PyObject *array, *number, *fields = PyObject_CallMethod(object, "_fields", NULL);
    if (!fields) return false;
    int zero_point;
    bool ok = PyArg_ParseTuple(fields, "OOi", &array, &number, &zero_point);
    if (!ok)
        PyErr_Format(PyExc_TypeError,
                     "%s must be Quantized(array, scale, zero_point), with a 32-bit zero point",
                     name);
    double scale = ok ? PyFloat_AsDouble(number) : 0;
    if (ok && scale == -1.0 && PyErr_Occurred())
        ok = refuse(PyExc_TypeError, name,
                    "must be Quantized with one number as its scale; where groups have their own, "
                    "multiply by them first");
    ok = ok && view_of_memory(array, name, output, owner, view);
    Py_DECREF(fields);
    if (!ok) return false;
    if (view->dtype < NORMKIT_S8 || view->dtype == NORMKIT_BOOL)
        return refuse(PyExc_TypeError, name, "is Quantized but not int8, uint8, int16 or float8");
    *view = normkit_quantized(*view, scale, zero_point);
    return true;
}

bool view_of_array(PyObject *object, const char *name, bool output, view_owner *owner,
                   normkit_view *view) {
    if (PyFloat_Check(object) || PyLong_CheckExact(object)) {
        if (output) return refuse(PyExc_TypeError, name, "is written to, so it cannot be a number");
        owner->number = PyFloat_AsDouble(object);
        *view = normkit_scalar(&owner->number, NORMKIT_F64);
        return !PyErr_Occurred();
    }
    if (PyList_Check(object) || PyTuple_Check(object))
        return view_of_list(object, name, output, owner, view);
    static PyObject *_Atomic found;
    PyTypeObject *quantized = (PyTypeObject *)from_arrays("Quantized", &found);
    if (!quantized) return false;
    if (PyObject_TypeCheck(object, quantized))
        return view_of_quantized(object, name, output, owner, view);
    if (!view_of_memory(object, name, output, owner, view)) return false;
    if (view->dtype > NORMKIT_BOOL)
        return refuse(PyExc_TypeError, name, "has type float8; give its scale with Quantized");
    if (view->dtype >= NORMKIT_S8 && view->dtype <= NORMKIT_S16)
        return refuse(
            PyExc_TypeError, name,
            strcmp(name, "mask") == 0
                ? "holds integers; convert it to bool"
                : "holds integers; convert it to floats, or give its scale with Quantized");
    return true;
}

const dlpack_exchange *exchange_in(PyObject *capsule) {
    const dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (exchange && (exchange->major != DLPACK_MAJOR || !exchange->borrow)) {
        PyErr_SetString(PyExc_TypeError, "these tensors cannot be borrowed through DLPack 1");
        return NULL;
    }
    return exchange;
}

bool view_of_tensor(PyObject *object, const char *name, const dlpack_exchange *exchange,
                    normkit_view *view) {
    dlpack_tensor tensor;
    return exchange->borrow(object, &tensor) == 0 && view_of_dlpack(object, &tensor, name, view);
}

bool view_of_cuda_tensor(PyObject *object, const char *name, const dlpack_exchange *exchange,
                         const cuda_target *target, normkit_view *view) {
    dlpack_tensor tensor;
    if (exchange->borrow(object, &tensor) != 0) return false;
    if (tensor.device_type != target->device_type || tensor.device_id != target->device_id)
        return refuse(PyExc_ValueError, name, "is not on x's device");
    return view_on_any_device(object, &tensor, name, view);
}

bool realign(normkit_view *view, bool output, realigned *memory) {
    int64_t size = (int64_t)normkit_dtype_size(view->dtype);
    if (!view->data || ((uintptr_t)view->data & (uintptr_t)(size - 1)) == 0) return true;
    view_span span = span_of(view);
    int64_t dense_bytes = size;
    for (int axis = 0; axis < view->rank; axis++) dense_bytes *= view->shape[axis];
    if (span.bytes == 0) view->data = NULL;
    if (span.bytes == 0 || (output && span.bytes != dense_bytes)) return true;
    memory->original = (char *)view->data + span.start;
    memory->bytes = (size_t)span.bytes;
    memory->copy = PyMem_Malloc(memory->bytes);
    if (!memory->copy) {
        PyErr_NoMemory();
        return false;
    }
    memcpy(memory->copy, memory->original, memory->bytes);
    view->data = memory->copy - span.start;
    return true;
}

void cut_last_axis(normkit_view *view, int64_t runs) {
    int32_t last = view->rank++ - 1;
    view->shape[last + 1] = view->shape[last] / runs;
    view->strides[last + 1] = view->strides[last];
    view->shape[last] = runs;
    view->strides[last] *= view->shape[last + 1];
}

PyObject *tuple_of(const int64_t *values, int32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}
