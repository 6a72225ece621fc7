/* Decides whether PyTorch tensors can go straight to the library, and runs forward on them.
 *
 * The same steps taken in Python cost more than all of PyTorch's own call on a row of 768. */
#include "extension.h"

#include <string.h>

/* The orders of _HOOKS and of Tensors in normkit/torch/_passes.py. */
enum {
    HOOK_EXCHANGE,
    HOOK_TENSOR_TYPE,
    HOOK_PARAMETER_TYPE,
    HOOK_IS_NEG,
    HOOK_REQUIRES_GRAD,
    HOOK_IS_GRAD_ENABLED,
    HOOK_EMPTY_STRIDED,
    HOOK_FLOAT_TYPES, /* In the order of normkit_dtype. */
    HOOK_COUNT = HOOK_FLOAT_TYPES + NORMKIT_BF16
};
enum { TENSOR_X = 0, TENSOR_BETA = 2, TENSOR_SKIP = 7, TENSOR_MASK = 8, TENSOR_COUNT = 9 };

typedef struct host {
    PyObject *hooks[HOOK_COUNT];
    const dlpack_exchange *exchange;
} host;

/* Whether a hook, called with one argument or none, answers False. */
static bool denies(const host *torch, int which, PyObject *argument) {
    PyObject *answer = PyObject_CallFunctionObjArgs(torch->hooks[which], argument, NULL);
    bool denied = answer == Py_False;
    Py_XDECREF(answer);
    return denied;
}

static bool has_memory(const normkit_view *view) {
    for (int axis = 0; !view->data && axis < view->rank; axis++)
        if (view->shape[axis] == 0) return true;
    return view->data != NULL;
}

/* Sparse, nested, meta and wrapped tensors fail to export; zero tensors export no memory. */
static bool view_if_plain(const host *torch, PyObject *tensor, normkit_view *view) {
    PyObject *type = (PyObject *)Py_TYPE(tensor);
    return (type == torch->hooks[HOOK_TENSOR_TYPE] || type == torch->hooks[HOOK_PARAMETER_TYPE]) &&
           view_of_tensor(tensor, "", torch->exchange, view) && has_memory(view) &&
           denies(torch, HOOK_IS_NEG, tensor);
}

static bool has_shape(const normkit_view *view, int32_t rank, const int64_t *shape) {
    return view->rank == rank && memcmp(view->shape, shape, (size_t)rank * sizeof *shape) == 0;
}

static bool is_like(const normkit_view *view, const normkit_view *x) {
    return view->dtype == x->dtype && has_shape(view, x->rank, x->shape);
}

/* Finds the run of x's axes that parameters span: `last` if x ends with it, or for None axis 1. */
static bool find_parameter_axes(const normkit_view *x, PyObject *last, int32_t *first,
                                int32_t *count) {
    *first = *count = 1;
    if (last == Py_None) return x->rank >= 2;
    Py_ssize_t length = PyTuple_Size(last);
    if (length < 1 || length > x->rank) return false;
    *count = (int32_t)length;
    *first = x->rank - *count;
    for (int i = 0; i < *count; i++)
        if (PyLong_AsLongLong(PyTuple_GetItem(last, i)) != x->shape[*first + i]) return false;
    return true;
}

/* Fills in `args`. False, perhaps with an error set, if the tensors do not fit. */
static bool read_tensors(const host *torch, PyObject *const *tensors, PyObject *last,
                         normkit_forward_args *args) {
    normkit_view *x = &args->x;
    normkit_view *views[TENSOR_COUNT] = {x,
                                         &args->gamma,
                                         &args->beta,
                                         &args->given.mean,
                                         &args->given.var,
                                         &args->running_mean,
                                         &args->running_var,
                                         &args->skip,
                                         &args->mask};
    int32_t first, count;
    if (!view_if_plain(torch, tensors[TENSOR_X], x) || x->dtype > NORMKIT_BF16 ||
        !find_parameter_axes(x, last, &first, &count))
        return false;
    for (int i = TENSOR_X + 1; i < TENSOR_COUNT; i++) {
        normkit_view *view = views[i];
        if (!tensors[i] || tensors[i] == Py_None) continue;
        if (!view_if_plain(torch, tensors[i], view)) return false;
        bool parameter_type =
            view->dtype == x->dtype || (view->dtype == NORMKIT_F32 && x->dtype != NORMKIT_F64);
        bool fits = i == TENSOR_MASK   ? view->dtype == NORMKIT_BOOL
                    : i == TENSOR_SKIP ? is_like(view, x)
                                       : parameter_type && has_shape(view, count, x->shape + first);
        if (!fits) return false;
    }
    return true;
}

static bool read_hooks(PyObject *const *args, Py_ssize_t count, Py_ssize_t expected, host *torch) {
    if (count != expected || PyTuple_Size(args[0]) != HOOK_COUNT) {
        PyErr_Format(PyExc_TypeError, "expected PyTorch's hooks, then %zd arguments", expected - 1);
        return false;
    }
    for (int i = 0; i < HOOK_COUNT; i++) torch->hooks[i] = PyTuple_GetItem(args[0], i);
    torch->exchange = exchange_in(torch->hooks[HOOK_EXCHANGE]);
    return torch->exchange != NULL;
}

static bool unpack_tensors(PyObject *tuple, PyObject **tensors) {
    if (PyTuple_Size(tuple) != TENSOR_COUNT) return false;
    for (int i = 0; i < TENSOR_COUNT; i++) tensors[i] = PyTuple_GetItem(tuple, i);
    return true;
}

/* Declines a call. Whoever takes it over raises what there is to raise. */
static PyObject *decline(PyObject *answer) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    return Py_NewRef(answer);
}

/* tensors_fit(hooks, tensors, shape) */
PyObject *tensors_fit(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    host torch;
    normkit_forward_args views;
    if (!read_hooks(args, count, 3, &torch)) return NULL;
    PyObject *tensors[TENSOR_COUNT];
    bool fit = unpack_tensors(args[1], tensors) && read_tensors(&torch, tensors, args[2], &views);
    return fit ? Py_NewRef(Py_True) : decline(Py_False);
}

static bool is_dense(const normkit_view *x, bool channels_last) {
    int64_t stride = channels_last ? x->shape[1] : 1;
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        bool innermost = channels_last && axis == 1;
        /* PyTorch goes by the strides of axes of extent 1 too, in telling channels-last. */
        if ((channels_last || x->shape[axis] != 1) && x->strides[axis] != (innermost ? 1 : stride))
            return false;
        if (!innermost) stride *= x->shape[axis];
    }
    return true;
}

/* Whether PyTorch's result would have x's own strides. */
static bool keeps_layout(const normkit_view *x, bool per_channel) {
    return is_dense(x, false) ||
           (per_channel && (x->rank == 4 || x->rank == 5) && is_dense(x, true));
}

static PyObject *new_tensor(const host *torch, const normkit_view *x, PyObject *dtype,
                            normkit_view *view) {
    PyObject *shape = tuple_of(x->shape, x->rank), *strides = tuple_of(x->strides, x->rank);
    PyObject *tensor = shape && strides
                           ? PyObject_CallFunctionObjArgs(torch->hooks[HOOK_EMPTY_STRIDED], shape,
                                                          strides, dtype, NULL)
                           : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    if (tensor && !view_of_tensor(tensor, "", torch->exchange, view)) Py_CLEAR(tensor);
    if (tensor) prefer_huge_pages(view);
    return tensor;
}

static PyObject *new_tensor_like(const host *torch, const normkit_view *x, normkit_view *view) {
    return new_tensor(torch, x, torch->hooks[HOOK_FLOAT_TYPES + x->dtype - NORMKIT_F32], view);
}

/* A call this small takes a few microseconds, of which asking for the thread count and handing
 * over the GIL would be a twentieth. */
enum { SMALL_CALL_ELEMENTS = 8192 };

static bool forward_with_threads(normkit_op op, const normkit_forward_args *args) {
    normkit_context context = {.size = sizeof context, .threads = 1};
    int64_t elements = 1;
    for (int axis = 0; axis < args->x.rank; axis++) elements *= args->x.shape[axis];
    if (elements <= SMALL_CALL_ELEMENTS) return normkit_forward(op, args, &context) == NORMKIT_OK;

    use_pytorch_threads(&context);
    PyThreadState *thread = PyEval_SaveThread();
    normkit_status status = normkit_forward(op, args, &context);
    PyEval_RestoreThread(thread);
    return status == NORMKIT_OK;
}

static bool run_forward(normkit_op op, normkit_forward_args *args) {
    realigned gamma = {0}, beta = {0};
    bool ok = realign(&args->gamma, false, &gamma) && realign(&args->beta, false, &beta) &&
              forward_with_threads(op, args);
    if (gamma.copy) PyMem_Free(gamma.copy);
    if (beta.copy) PyMem_Free(beta.copy);
    if (ok) count_call();
    return ok;
}

/* What a call gives beside y. */
typedef enum extra { NOTHING, SUM, MOMENTS, REFUSAL } extra;

/* Backward needs the moments. Statistics have no gradient, and it reads one stored sum faster than
 * x and a residual. */
static extra extra_for(const host *torch, PyObject *const *tensors, PyObject *residual,
                       bool keep_sum) {
    extra found = keep_sum ? SUM : NOTHING;
    if (denies(torch, HOOK_IS_GRAD_ENABLED, NULL)) return found;
    if (residual != Py_None && !denies(torch, HOOK_REQUIRES_GRAD, residual)) return REFUSAL;
    for (int i = 0; i < TENSOR_MASK; i++) {
        if (!tensors[i] || tensors[i] == Py_None || denies(torch, HOOK_REQUIRES_GRAD, tensors[i]))
            continue;
        if (keep_sum || residual != Py_None || (i > TENSOR_BETA && i < TENSOR_SKIP)) return REFUSAL;
        found = MOMENTS;
    }
    return found;
}

static PyObject *new_extra(const host *torch, extra kind, normkit_op op,
                           normkit_forward_args *views) {
    if (kind == SUM) return new_tensor_like(torch, &views->x, &views->sum);
    if (kind == NOTHING || views->given.mean.dtype) return Py_NewRef(Py_None);
    int64_t groups = normkit_group_count(op, views->x);
    normkit_view moments = normkit_moments_view(NULL, groups);
    return groups < 0 ? NULL : new_tensor_like(torch, &moments, &views->saved.moments);
}

static PyObject *forward_with(const host *torch, PyObject *const *tensors, PyObject *last,
                              normkit_op op, PyObject *residual, bool keep_sum) {
    normkit_forward_args views = {.size = sizeof views};
    if (!read_tensors(torch, tensors, last, &views) || !keeps_layout(&views.x, last == Py_None))
        return decline(Py_None);
    if (residual != Py_None &&
        !(view_if_plain(torch, residual, &views.residual) && is_like(&views.residual, &views.x)))
        return decline(Py_None);
    extra kind = extra_for(torch, tensors, residual, keep_sum);
    if (kind == REFUSAL) return decline(Py_None);

    PyObject *y = new_tensor_like(torch, &views.x, &views.y);
    PyObject *other = y ? new_extra(torch, kind, op, &views) : NULL;
    PyObject *result = !other || !run_forward(op, &views) ? decline(Py_None)
                       : kind == NOTHING                  ? Py_NewRef(y)
                                                          : PyTuple_Pack(2, y, other);
    Py_XDECREF(y);
    Py_XDECREF(other);
    return result;
}

/* dense_forward(hooks, tensors, shape, op, residual, keep_sum) */
PyObject *dense_forward(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    host torch;
    if (!read_hooks(args, count, 6, &torch)) return NULL;
    PyObject *tensors[TENSOR_COUNT];
    normkit_op op;
    if (!unpack_tensors(args[1], tensors) || !read_op_dict(args[3], &op)) return decline(Py_None);
    return forward_with(&torch, tensors, args[2], op, args[4], args[5] == Py_True);
}

/* dense_layer_norm(hooks, x, shape, gamma, beta, eps). PyTorch's layer norm is so lean that packing
 * the arguments of `dense_forward` would use up the margin. */
PyObject *dense_layer_norm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    host torch;
    if (!read_hooks(args, count, 6, &torch)) return NULL;
    PyObject *tensors[TENSOR_COUNT] = {args[1], args[3], args[4]};
    Py_ssize_t axes = PyTuple_Size(args[2]);
    normkit_op op = normkit_layer_norm();
    op.eps = PyFloat_AsDouble(args[5]);
    if (PyErr_Occurred()) return decline(Py_None);
    if (axes != 1) op = normkit_over(op, normkit_last_axes((int32_t)axes));
    return forward_with(&torch, tensors, args[2], op, Py_None, false);
}

/* Reads x, gamma, beta, the gate, the residual and the sum, none of which may need a gradient. */
static bool read_row_tensors(const host *torch, PyObject *const *given, PyObject *last,
                             normkit_forward_args *views) {
    PyObject *tensors[TENSOR_COUNT] = {given[0], given[1], given[2]};
    normkit_view *data[] = {NULL, NULL, NULL, &views->gate, &views->residual, &views->sum};
    if (!read_tensors(torch, tensors, last, views) || !is_dense(&views->x, false)) return false;
    bool records = !denies(torch, HOOK_IS_GRAD_ENABLED, NULL);
    for (int i = 0; i < COUNT_OF(data); i++) {
        if (given[i] == Py_None) continue;
        if (data[i] && !(view_if_plain(torch, given[i], data[i]) && is_like(data[i], &views->x)))
            return false;
        if (records && !denies(torch, HOOK_REQUIRES_GRAD, given[i])) return false;
    }
    /* The library sees every overlap only between views with no gaps. */
    const normkit_view *others[] = {&views->sum, &views->residual, &views->gate};
    for (int i = 0; views->sum.dtype && i < COUNT_OF(others); i++)
        if (others[i]->dtype && !is_dense(others[i], false)) return false;
    return true;
}

static bool cut_rows(normkit_op *op, normkit_forward_args *views) {
    const normkit_view *x = &views->x;
    if (op->groups == 1) return true;
    if (op->groups < 1 || op->axes.count != 1 || x->rank == NORMKIT_MAX_RANK ||
        x->shape[x->rank - 1] % op->groups)
        return false;
    normkit_view *cut[] = {&views->x,    &views->y,        &views->gamma, &views->beta,
                           &views->gate, &views->residual, &views->sum};
    for (int i = 0; i < COUNT_OF(cut); i++)
        if (cut[i]->dtype) cut_last_axis(cut[i], op->groups);
    op->groups = 1;
    op->parameter_axes = normkit_last_axes(2);
    return true;
}

/* dense_rows(hooks, x, gamma, beta, gate, residual, sum, shape, op, quantize) */
PyObject *dense_rows(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    host torch;
    if (!read_hooks(args, count, 10, &torch)) return NULL;
    normkit_forward_args views = {.size = sizeof views};
    normkit_op op;
    if (!read_row_tensors(&torch, args + 1, args[7], &views) || !read_op_dict(args[8], &op))
        return decline(Py_None);
    PyObject *quantize = args[9], *scales = NULL;
    PyObject *y = quantize == Py_None ? new_tensor_like(&torch, &views.x, &views.y)
                                      : new_tensor(&torch, &views.x, quantize, &views.y);
    bool ok = y && cut_rows(&op, &views);
    if (ok && quantize != Py_None) {
        normkit_view outline = normkit_statistic_view(NULL, NORMKIT_F32, op, views.x);
        scales = outline.rank < 0 ? NULL : new_tensor_like(&torch, &outline, &views.y_scale);
        ok = scales != NULL;
    }
    PyObject *result = !ok || !run_forward(op, &views) ? decline(Py_None)
                       : scales                        ? PyTuple_Pack(2, y, scales)
                                                       : Py_NewRef(y);
    Py_XDECREF(y);
    Py_XDECREF(scales);
    return result;
}
