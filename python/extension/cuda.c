/* Runs a verb on CUDA tensors, in a build that has libnormkit_cuda. */
#include "extension.h"

#if NORMKIT_WITH_CUDA

#include "normkit/cuda.h"

bool read_cuda_target(PyObject *option, cuda_target *target) {
    PyObject *stream;
    if (!PyArg_Parse(option, "((ii)OO);cuda must be (DLPack device, stream, allocate)",
                     &target->device_type, &target->device_id, &stream, &target->allocate))
        return false;
    target->stream = PyLong_AsVoidPtr(stream);
    return !PyErr_Occurred();
}

/* Returns the tensor that owns the workspace. */
static PyObject *allocate_workspace(const cuda_target *target, normkit_context *context) {
    PyObject *tensor =
        PyObject_CallFunction(target->allocate, "K", (unsigned long long)context->workspace_size);
    PyObject *address = tensor ? PyObject_CallMethod(tensor, "data_ptr", NULL) : NULL;
    if (address) context->workspace = PyLong_AsVoidPtr(address);
    Py_XDECREF(address);
    if (PyErr_Occurred()) Py_CLEAR(tensor);
    return tensor;
}

bool run_on_cuda(const cuda_target *target, normkit_op op, bool backward, const void *args,
                 normkit_context context) {
    size_t bytes = 0;
    normkit_status status = backward ? normkit_cuda_backward_workspace(op, args, &bytes, &context)
                                     : normkit_cuda_forward_workspace(op, args, &bytes, &context);
    context.workspace_size = bytes;
    PyObject *workspace = bytes ? allocate_workspace(target, &context) : NULL;
    if (bytes && !workspace) return false;
    if (status == NORMKIT_OK) {
        PyThreadState *thread = PyEval_SaveThread(); /* A launch waits while the queue is full. */
        status = backward ? normkit_cuda_backward(op, args, target->stream, &context)
                          : normkit_cuda_forward(op, args, target->stream, &context);
        PyEval_RestoreThread(thread);
    }
    /* PyTorch hands the memory only to later work on the same stream. */
    Py_XDECREF(workspace);
    if (status != NORMKIT_OK)
        PyErr_SetString(status == NORMKIT_DEVICE_ERROR ? PyExc_RuntimeError : PyExc_ValueError,
                        context.message);
    return status == NORMKIT_OK;
}

#else

static bool refuse(void) {
    PyErr_SetString(PyExc_ValueError, "this build of normkit has no CUDA kernels");
    return false;
}

bool read_cuda_target(PyObject *option, cuda_target *target) {
    (void)option, (void)target;
    return refuse();
}

bool run_on_cuda(const cuda_target *target, normkit_op op, bool backward, const void *args,
                 normkit_context context) {
    (void)target, (void)op, (void)backward, (void)args, (void)context;
    return refuse();
}

#endif
