/* Checks an operation against the tensor that it is applied to. */
#ifndef NORMKIT_PLAN_OPERATION_H
#define NORMKIT_PLAN_OPERATION_H

#include "plan/plan.h"

/* The operation's axes for one x, as a bit for each axis. */
struct frame {
    const normkit_view *x;
    uint32_t reduced;
    uint32_t parameters;
    uint32_t kept; /* Axis 1 is both reduced and kept where it is cut into runs. */
    /* The largest extents that a parameter and a statistic may have. */
    int64_t parameter_shape[NORMKIT_MAX_RANK];
    int64_t statistic_shape[NORMKIT_MAX_RANK];
};

/* Checks `op`, and the rank and shape of `x`, which messages call `name`. */
normkit_status normkit_resolve(struct frame *frame, const normkit_op *op, const normkit_view *x,
                               const char *name, const normkit_context *context);

/* Copies the extents of `axes` from `shape` to `selected`, and returns how many there are. */
static inline int select_axes(int64_t *selected, const int64_t *shape, uint32_t axes) {
    int count = 0;
    for (; axes; axes &= axes - 1) selected[count++] = shape[__builtin_ctz(axes)];
    return count;
}

static inline bool takes_mean(const normkit_op *op) {
    return op->method == NORMKIT_MEAN_VARIANCE || op->method == NORMKIT_MEAN_ONLY;
}

#endif
