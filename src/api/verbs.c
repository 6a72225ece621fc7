/* Forward, backward and their workspace queries: plan, then hand the plan to the CPU. */
#include "cpu/cpu.h"
#include "plan/report.h"

static normkit_status answer(const struct plan *plan, size_t *bytes,
                             const normkit_context *context) {
    return bytes ? normkit_cpu_workspace(plan, bytes, context) : INVALID(context, "bytes is NULL");
}

normkit_status normkit_forward(normkit_op op, const normkit_forward_args *args,
                               const normkit_context *context) {
    normkit_context settings;
    struct plan plan;
    normkit_status status = normkit_read_context(&settings, context);
    if (!status) status = normkit_plan_forward(&plan, &op, args, true, &settings);
    return status ? status : normkit_cpu_forward(&plan, &settings);
}

normkit_status normkit_backward(normkit_op op, const normkit_backward_args *args,
                                const normkit_context *context) {
    normkit_context settings;
    struct plan plan;
    normkit_status status = normkit_read_context(&settings, context);
    if (!status) status = normkit_plan_backward(&plan, &op, args, true, &settings);
    return status ? status : normkit_cpu_backward(&plan, &settings);
}

normkit_status normkit_forward_workspace(normkit_op op, const normkit_forward_args *args,
                                         size_t *bytes, const normkit_context *context) {
    normkit_context settings;
    struct plan plan;
    normkit_status status = normkit_read_context(&settings, context);
    if (!status) status = normkit_plan_forward(&plan, &op, args, false, &settings);
    return status ? status : answer(&plan, bytes, &settings);
}

normkit_status normkit_backward_workspace(normkit_op op, const normkit_backward_args *args,
                                          size_t *bytes, const normkit_context *context) {
    normkit_context settings;
    struct plan plan;
    normkit_status status = normkit_read_context(&settings, context);
    if (!status) status = normkit_plan_backward(&plan, &op, args, false, &settings);
    return status ? status : answer(&plan, bytes, &settings);
}
