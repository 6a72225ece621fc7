/* The entry points: plan as the CPU library does, refuse what this one lacks, then queue. */
#include <normkit/cuda.h>

#include "cuda/kernels.cuh"
#include "cuda/sequence.cuh"

extern "C" {
#include "plan/sized.h"
}

#include <algorithm>

namespace normkit {
namespace {

normkit_status plan_call(plan *call, const normkit_op *op, const normkit_forward_args *args,
                         bool check_pointers, const normkit_context *context) {
    return normkit_plan_forward(call, op, args, check_pointers, context);
}

normkit_status plan_call(plan *call, const normkit_op *op, const normkit_backward_args *args,
                         bool check_pointers, const normkit_context *context) {
    return normkit_plan_backward(call, op, args, check_pointers, context);
}

normkit_status status_of(cudaError_t error, const normkit_context *context) {
    if (error == cudaSuccess) return NORMKIT_OK;
    normkit_explain(context, "CUDA could not launch a kernel: %s (%s)", cudaGetErrorString(error),
                    cudaGetErrorName(error));
    return NORMKIT_DEVICE_ERROR;
}

/* A call that has passed every refusal but the workspace's. */
struct Prepared {
    normkit_context context;
    plan call;
    Route route;
};

normkit_status route_call(Prepared &prepared) {
    const plan &call = prepared.call;
    const normkit_context *context = &prepared.context;
    for (int which = 0; which < ROLE_COUNT; which++) {
        if (call.present & BIT(which) && is_quantized(call.operands[which].dtype) &&
            !(which == OUT && finds_scales(&call)))
            return UNSUPPORTED(context,
                               "a view is %s, but the CUDA library takes no quantized data except "
                               "a y with y_scale",
                               normkit_dtype_name(call.operands[which].dtype));
    }
    if (call.from_y && has_any(&call, BIT(GAMMA) | BIT(BETA)))
        return UNSUPPORTED(context, "the CUDA library's backward from y cannot undo a gamma or "
                                    "beta; pass x");
    /* An empty tensor may still have a great many groups, or parameters. */
    int64_t elements = 1;
    for (int dim = 0; dim < call.rank && elements <= MOST_ELEMENTS; dim++)
        if (__builtin_mul_overflow(elements, std::max<int64_t>(1, call.dims[dim].extent),
                                   &elements))
            elements = INT64_MAX;
    if (elements > MOST_ELEMENTS)
        return UNSUPPORTED(context, "x has more than the CUDA library's limit of 2^40 elements");
    const Route &route = prepared.route = route_of(call);
    if (finds_scales(&call) && route.loop != Loop::ROWS && call.groups > 0)
        return UNSUPPORTED(context, "the CUDA library finds y_scale only for the calls that its "
                                    "rows kernels take, which docs/cuda.md lists");
    int64_t blocks = std::max({route.measuring.blocks, route.main.blocks, route.writing.blocks,
                               route.parameters.blocks, route.rows.blocks});
    if (blocks > INT32_MAX)
        return UNSUPPORTED(context, "x needs %lld blocks of threads, but CUDA allows 2^31 - 1",
                           static_cast<long long>(blocks));
    return NORMKIT_OK;
}

template <class Args>
normkit_status prepare(Prepared &prepared, const normkit_op *op, const Args *args,
                       bool check_pointers, const normkit_context *context) {
    normkit_status status = normkit_read_context(&prepared.context, context);
    if (!status) status = plan_call(&prepared.call, op, args, check_pointers, &prepared.context);
    return status ? status : route_call(prepared);
}

template <class Args>
normkit_status run(const normkit_op *op, const Args *args, cudaStream_t stream,
                   const normkit_context *callers) {
    Prepared prepared;
    if (normkit_status status = prepare(prepared, op, args, true, callers)) return status;
    const normkit_context *context = &prepared.context;
    auto needed = static_cast<unsigned long long>(prepared.route.workspace.size);
    if (context->workspace_size < needed)
        return INVALID(context,
                       "context.workspace has %llu bytes but this call needs %llu of device memory",
                       static_cast<unsigned long long>(context->workspace_size), needed);
    if (context->check_only) return NORMKIT_OK;
    return status_of(queue_call(prepared.call, prepared.route, context->workspace, stream),
                     context);
}

template <class Args>
normkit_status query(const normkit_op *op, const Args *args, size_t *bytes,
                     const normkit_context *callers) {
    Prepared prepared;
    if (normkit_status status = prepare(prepared, op, args, false, callers)) return status;
    if (!bytes) return INVALID(&prepared.context, "bytes is NULL");
    *bytes = static_cast<size_t>(prepared.route.workspace.size);
    return NORMKIT_OK;
}

template <class Record>
normkit_status merge(Record *total, const Record *part, int64_t count, cudaStream_t stream,
                     const normkit_context *callers) {
    normkit_context context;
    if (normkit_status status = normkit_read_context(&context, callers)) return status;
    if (count < 0 || count > int64_t{INT32_MAX} * BLOCK)
        return INVALID(&context, "count is %lld but must be from 0 to 2^39 - 256",
                       static_cast<long long>(count));
    if (count > 0 && (!total || !part))
        return INVALID(&context, "%s is NULL", total ? "part" : "total");
    if (context.check_only) return NORMKIT_OK;
    return status_of(merge_records(total, part, count, stream), &context);
}

} // namespace
} // namespace normkit

normkit_status normkit_cuda_forward(normkit_op op, const normkit_forward_args *args,
                                    normkit_cuda_stream stream, const normkit_context *context) {
    return normkit::run(&op, args, stream, context);
}

normkit_status normkit_cuda_backward(normkit_op op, const normkit_backward_args *args,
                                     normkit_cuda_stream stream, const normkit_context *context) {
    return normkit::run(&op, args, stream, context);
}

normkit_status normkit_cuda_forward_workspace(normkit_op op, const normkit_forward_args *args,
                                              size_t *bytes, const normkit_context *context) {
    return normkit::query(&op, args, bytes, context);
}

normkit_status normkit_cuda_backward_workspace(normkit_op op, const normkit_backward_args *args,
                                               size_t *bytes, const normkit_context *context) {
    return normkit::query(&op, args, bytes, context);
}

normkit_status normkit_cuda_merge_moments(normkit_moments *total, const normkit_moments *part,
                                          int64_t count, normkit_cuda_stream stream,
                                          const normkit_context *context) {
    return normkit::merge(total, part, count, stream, context);
}

normkit_status normkit_cuda_merge_sums(normkit_sums *total, const normkit_sums *part, int64_t count,
                                       normkit_cuda_stream stream, const normkit_context *context) {
    return normkit::merge(total, part, count, stream, context);
}
