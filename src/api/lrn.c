/* Local response normalization: its operations and its verbs. */
#include "cpu/lrn.h"
#include "plan/features.h"
#include "plan/sized.h"

static normkit_lrn_op with_defaults(normkit_axes axes, int64_t window_size) {
    return (normkit_lrn_op){
        .axes = axes, .window_size = window_size, .alpha = 1e-4, .beta = 0.75, .k = 1};
}

normkit_lrn_op normkit_lrn_across_channels(int64_t window_size) {
    return with_defaults(normkit_axes_of(1, (int32_t[]){1}), window_size);
}

normkit_lrn_op normkit_lrn_within_channel(int64_t window_size) {
    return with_defaults(normkit_axes_except(2, (int32_t[]){0, 1}), window_size);
}

static normkit_status call(bool backward, const normkit_lrn_op *op, const void *args,
                           const normkit_context *callers) {
    normkit_context context;
    normkit_status status = normkit_read_context(&context, callers);
    if (status) return status;
#if NORMKIT_WITH_LRN
    struct lrn_plan plan;
    status = normkit_plan_lrn(&plan, backward, op, args, &context);
    if (!status && !context.check_only) normkit_cpu_lrn(&plan, &context);
    return status;
#else
    (void)backward, (void)op, (void)args;
    return UNSUPPORTED(&context, "this build leaves out local response normalization");
#endif
}

normkit_status normkit_lrn_forward(normkit_lrn_op op, const normkit_lrn_forward_args *args,
                                   const normkit_context *context) {
    return call(false, &op, args, context);
}

normkit_status normkit_lrn_backward(normkit_lrn_op op, const normkit_lrn_backward_args *args,
                                    const normkit_context *context) {
    return call(true, &op, args, context);
}
