/* Local response normalization as one Python function, forward or backward. */
#include "extension.h"

#include <string.h>

enum { X, OUT, DY, TENSORS };

typedef struct lrn_call {
    normkit_view views[TENSORS];
    view_owner owners[TENSORS];
    realigned realigned[TENSORS];
    normkit_context context;
} lrn_call;

static bool read_views(lrn_call *call, PyObject *const *objects, PyObject *capsule) {
    static const char *const names[TENSORS] = {"x", "out", "dy"};
    const dlpack_exchange *exchange = capsule == Py_None ? NULL : exchange_in(capsule);
    if (capsule != Py_None && !exchange) return false;
    if (exchange) use_pytorch_threads(&call->context);
    for (int i = 0; i < TENSORS && objects[i]; i++) {
        normkit_view *view = &call->views[i];
        if (!(exchange ? view_of_tensor(objects[i], names[i], exchange, view)
                       : view_of_array(objects[i], names[i], i == OUT, &call->owners[i], view)) ||
            !realign(view, i == OUT, &call->realigned[i]))
            return false;
    }
    for (int i = 0; i < TENSORS && objects[i]; i++) {
        if (!overlap_with_a_shift(&call->views[OUT], &call->views[i])) continue;
        PyErr_Format(PyExc_ValueError, "out overlaps %s", names[i]);
        return false;
    }
    /* normkit.torch passes only results that it has just made. */
    if (exchange) prefer_huge_pages(&call->views[OUT]);
    return true;
}

static bool set_axes(normkit_lrn_op *op, int32_t rank, int32_t channel_axis, bool within) {
    if (channel_axis < -rank || channel_axis >= rank) {
        PyErr_Format(PyExc_ValueError, "channel_axis is %d but x has rank %d", channel_axis, rank);
        return false;
    }
    if (within && channel_axis % rank == 0) {
        PyErr_SetString(PyExc_ValueError,
                        "channel_axis is the batch axis, 0; pass a single sample as x[None]");
        return false;
    }
    op->axes = within ? normkit_axes_except(2, (int32_t[]){0, channel_axis})
                      : normkit_axes_of(1, &channel_axis);
    return true;
}

static bool run(lrn_call *call, normkit_lrn_op op) {
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = call->context;
    context.message = message;
    context.message_size = sizeof message;
    const normkit_view *views = call->views;
    normkit_lrn_forward_args forward = {sizeof forward, views[X], views[OUT]};
    normkit_lrn_backward_args backward = {sizeof backward, views[X], views[DY], views[OUT]};
    PyThreadState *thread = PyEval_SaveThread();
    normkit_status status = views[DY].dtype ? normkit_lrn_backward(op, &backward, &context)
                                            : normkit_lrn_forward(op, &forward, &context);
    PyEval_RestoreThread(thread);
    if (status != NORMKIT_OK) {
        PyErr_SetString(PyExc_ValueError, message);
        return false;
    }
    const realigned *out = &call->realigned[OUT];
    if (out->copy) memcpy(out->original, out->copy, out->bytes);
    count_call();
    return true;
}

/* lrn(size, alpha, beta, k, within_channel, extra_after, channel_axis, threads, exchange, x, out)
 * is forward, and with dy after those, backward. */
PyObject *call_lrn(PyObject *module, PyObject *args) {
    (void)module;
    lrn_call call = {.context = {.size = sizeof call.context}};
    normkit_lrn_op op = {0};
    PyObject *exchange, *objects[TENSORS] = {NULL};
    long long size;
    int within, extra_after, channel_axis, threads;
    if (!PyArg_ParseTuple(args, "LdddppiiOOO|O", &size, &op.alpha, &op.beta, &op.k, &within,
                          &extra_after, &channel_axis, &threads, &exchange, &objects[X],
                          &objects[OUT], &objects[DY]))
        return NULL;
    op.window_size = size;
    op.flags = extra_after ? NORMKIT_LRN_EXTRA_AFTER : 0;
    call.context.threads = threads;
    bool ok = read_views(&call, objects, exchange) &&
              set_axes(&op, call.views[X].rank, channel_axis, within) && run(&call, op);
    for (int i = 0; i < TENSORS; i++) {
        Py_XDECREF(call.owners[i].capsule);
        PyMem_Free(call.realigned[i].copy);
    }
    return ok ? Py_NewRef(Py_None) : NULL;
}
