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

static inline uint64_t magnitude(int64_t stride) {
    return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

/* Larger is further out. A kept axis 0 is outermost, so that the batch's size changes no order of
 * sums. An axis along which x is broadcast has nothing to gain from being inside. */
static inline uint64_t sort_key(const struct frame *frame, int axis) {
    int64_t stride = frame->x->strides[axis];
    if (axis == 0 && frame->kept & BIT(0)) return UINT64_MAX;
    if (stride == 0) return UINT64_MAX - 1;
    return magnitude(stride);
}

/* Lists x's axes whose extent is not 1, outermost first, and returns how many there are. */
static inline int sort_axes(int *order, const struct frame *frame) {
    int count = 0;
    for (int axis = 0; axis < frame->x->rank; axis++) {
        if (frame->x->shape[axis] == 1) continue;
        int place = count++;
        for (; place && sort_key(frame, order[place - 1]) < sort_key(frame, axis); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    return count;
}

static inline bool takes_mean(const normkit_op *op) {
    return op->method == NORMKIT_MEAN_VARIANCE || op->method == NORMKIT_MEAN_ONLY;
}

#endif
