/* Forward, backward and their workspace queries: plan, then hand the plan to the CPU. */
#include "cpu/cpu.h"
#include "plan/arguments.h"
#include "plan/sized.h"

enum direction { FORWARD, BACKWARD };
enum request { RUN, SIZE_WORKSPACE };

static inline __attribute__((always_inline)) normkit_status
call(enum direction direction, enum request request, const normkit_op *op, const void *args,
     size_t *bytes, const normkit_context *callers) {
    normkit_context context;
    normkit_status status = normkit_read_context(&context, callers);
    if (status) return status;
    struct plan plan;
    bool runs = request == RUN;
    status = normkit_plan_call(&plan, direction == BACKWARD, op, args, runs, &context);
    if (status) return status;
    if (runs) return normkit_cpu_run(&plan, &context);
    if (!bytes) return INVALID(&context, "bytes is NULL");
    return normkit_cpu_workspace(&plan, false, bytes, &context);
}

normkit_status normkit_forward(normkit_op op, const normkit_forward_args *args,
                               const normkit_context *context) {
    return call(FORWARD, RUN, &op, args, NULL, context);
}

normkit_status normkit_backward(normkit_op op, const normkit_backward_args *args,
                                const normkit_context *context) {
    return call(BACKWARD, RUN, &op, args, NULL, context);
}

normkit_status normkit_forward_workspace(normkit_op op, const normkit_forward_args *args,
                                         size_t *bytes, const normkit_context *context) {
    return call(FORWARD, SIZE_WORKSPACE, &op, args, bytes, context);
}

normkit_status normkit_backward_workspace(normkit_op op, const normkit_backward_args *args,
                                          size_t *bytes, const normkit_context *context) {
    return call(BACKWARD, SIZE_WORKSPACE, &op, args, bytes, context);
}
