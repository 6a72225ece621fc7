/* What the extension's files share. A function that returns bool has set a Python error if false.
 */
#ifndef NORMKIT_PYTHON_EXTENSION_H
#define NORMKIT_PYTHON_EXTENSION_H

#include <Python.h>
#include <stdbool.h>

#include "aten/operators.h"
#include "aten/pytorch.h"
#include "dlpack_abi.h"
#include "normkit/normkit.h"
#include "pages.h"

/* Python 3.12's take no reference even under the limited API, which is fatal on 3.11. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* ---- cuda.c: verbs on a GPU ---- */

/* The option `cuda`: where the tensors are, and how to run there. */
typedef struct cuda_target {
    int device_type, device_id; /* As DLPack numbers them. */
    void *stream;
    PyObject *allocate; /* Borrowed. Makes a tensor of so many bytes. NULL without the option. */
} cuda_target;

bool read_cuda_target(PyObject *option, cuda_target *target);
/* The context must have a message. */
bool run_on_cuda(const cuda_target *target, normkit_op op, bool backward, const void *args,
                 normkit_context context);

/* ---- views.c: Python objects as views ---- */

/* What must outlive a view. Start it zeroed, and release `capsule` afterwards. */
typedef struct view_owner {
    PyObject *capsule;
    double number;
} view_owner;

bool prepare_views(void);
/* Reads a NumPy array, an object with __dlpack__, a number, a Quantized, or a list or tuple. Only
 * a list or tuple is copied. */
bool view_of_array(PyObject *object, const char *name, bool output, view_owner *owner,
                   normkit_view *view);
/* Reads a tensor through its type's exchange functions, which is several times quicker. */
bool view_of_tensor(PyObject *object, const char *name, const dlpack_exchange *exchange,
                    normkit_view *view);
bool view_of_cuda_tensor(PyObject *object, const char *name, const dlpack_exchange *exchange,
                         const cuda_target *target, normkit_view *view);
const dlpack_exchange *exchange_in(PyObject *capsule);

/* An aligned stand-in for a view's memory. Start it zeroed, and free `copy` with PyMem_Free. */
typedef struct realigned {
    char *copy, *original;
    size_t bytes;
} realigned;

/* Points a misaligned view at a copy: weights mapped from a file, GPT-2's for one, lie at any
 * offset. An output with gaps, which could not be copied back, is left for the library to refuse.
 */
bool realign(normkit_view *view, bool output, realigned *memory);

/* Makes two axes of the last, the first of extent `runs`, which must divide it. */
void cut_last_axis(normkit_view *view, int64_t runs);

PyObject *tuple_of(const int64_t *values, int32_t count);

/* ---- overlap.c: where views lie ---- */

/* The memory from a view's lowest element to its highest. `start` is relative to its data. */
typedef struct view_span {
    int64_t start, bytes;
} view_span;

view_span span_of(const normkit_view *view);
/* Whether two views share a byte though they start apart. The library judges those that do not. */
bool overlap_with_a_shift(const normkit_view *a, const normkit_view *b);

/* ---- options.c: keywords as an operation ---- */

enum {
    OPTION_LAYER,
    OPTION_GROUPS,
    OPTION_AXES,
    OPTION_LAST_AXES,
    OPTION_PARAMETER_AXES,
    OPTION_CHANNEL_AXIS,
    OPTION_METHOD,
    OPTION_EPS,
    OPTION_EPS_MODE,
    OPTION_MOMENTUM,
    OPTION_ACTIVATION,
    OPTION_GAMMA_PLUS_ONE,
    OPTION_PARAMETERS_PER_GROUP,
    OPTION_BIASED_RUNNING_VAR,
    OPTION_SKIP_NONFINITE,
    OPTION_FROZEN_STATISTICS,
    OPTION_GATE_FIRST,
    OPTION_GATE_ACTIVATION,
    OPTION_THREADS,
    OPTION_CHECK_ONLY,
    OPTION_ACCUMULATE,
    OPTION_EXCHANGE,
    OPTION_CUDA,
    OPTION_COUNT
};
extern const char *const option_names[OPTION_COUNT];

/* `options` holds NULL for each one that keeps its default. */
bool read_op(PyObject *const *options, normkit_op *op);
bool read_int32_option(PyObject *const *options, int option, int32_t *value);

/* ---- verbs.c, lrn.c and tensors.c: the module's functions ---- */

bool prepare_verbs(void);
/* As read_op, from a dict of options. */
bool read_op_dict(PyObject *keywords, normkit_op *op);
PyObject *call_forward(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *call_backward(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *call_fold(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *call_group_count(PyObject *module, PyObject *const *args, Py_ssize_t count,
                           PyObject *names);
PyObject *call_statistic_shape(PyObject *module, PyObject *const *args, Py_ssize_t count,
                               PyObject *names);
PyObject *call_count(PyObject *module, PyObject *unused);
PyObject *call_lrn(PyObject *module, PyObject *args);

PyObject *dense_forward(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *dense_layer_norm(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *dense_rows(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *tensors_fit(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
