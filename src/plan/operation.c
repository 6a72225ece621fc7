/* Checks an operation against the tensor that it is applied to. */
#include "plan/operation.h"

#include "plan/report.h"

#include <math.h>

enum {
    KNOWN_FLAGS = NORMKIT_GAMMA_PLUS_ONE | NORMKIT_PARAMETERS_PER_GROUP |
                  NORMKIT_BIASED_RUNNING_VAR | NORMKIT_SKIP_NONFINITE | NORMKIT_FROZEN_STATISTICS |
                  NORMKIT_GATE_FIRST | NORMKIT_GATE_SIGMOID
};

static normkit_status check_activation(const normkit_activation *activation,
                                       const normkit_context *context) {
    normkit_activation_kind kind = activation->kind;
    double a = activation->a;
    double b = activation->b;
    if (kind < NORMKIT_NO_ACTIVATION || kind > NORMKIT_HARD_SWISH)
        return INVALID(context, "activation.kind is %d, which is no activation", (int)kind);
    if (kind == NORMKIT_CLAMP && !(a <= b))
        return INVALID(context, "the clamp's minimum, %g, must not be above its maximum, %g", a, b);
    bool takes_a = kind == NORMKIT_LEAKY_RELU || kind == NORMKIT_ELU || kind == NORMKIT_SELU;
    if (takes_a && !isfinite(a))
        return INVALID(context, "activation.a is %g but must be finite", a);
    if (kind == NORMKIT_SELU && !isfinite(b))
        return INVALID(context, "activation.b is %g but must be finite", b);
    if (kind == NORMKIT_SELU && !isfinite(a * b))
        return INVALID(
            context, "the product of activation.a, %g, and activation.b, %g, must be finite", a, b);
    return NORMKIT_OK;
}

static normkit_status check_settings(const normkit_op *op, const normkit_context *context) {
    uint32_t reserved = (uint32_t)op->activation.reserved;
    for (size_t i = 0; i < sizeof op->reserved / sizeof *op->reserved; i++)
        reserved |= op->reserved[i];
    normkit_status status = check_known(reserved, op->flags, KNOWN_FLAGS, context);
    if (status) return status;
    if (op->method < NORMKIT_MEAN_VARIANCE || op->method > NORMKIT_L2)
        return INVALID(context, "method is %d, which is no method", (int)op->method);
    if (op->eps_mode < NORMKIT_EPS_INSIDE || op->eps_mode > NORMKIT_EPS_FLOOR)
        return INVALID(context, "eps_mode is %d, which is no mode", (int)op->eps_mode);
    if (!(op->eps >= 0 && isfinite(op->eps)))
        return INVALID(context, "eps is %g but must be finite and 0 or more", op->eps);
    if (!(op->momentum >= 0 && op->momentum <= 1))
        return INVALID(context, "momentum is %g but must be from 0 to 1", op->momentum);
    if (op->groups < 1)
        return INVALID(context, "groups is %lld but must be 1 or more", (long long)op->groups);
    return check_activation(&op->activation, context);
}

static normkit_status check_shape(const normkit_view *x, const char *name, int64_t groups,
                                  const normkit_context *context) {
    if (x->dtype == NORMKIT_ABSENT) return INVALID(context, "%s is absent", name);
    if (x->rank < 1 || x->rank > NORMKIT_MAX_RANK)
        return INVALID(context, "%s has rank %d but must have 1 to %d", name, (int)x->rank,
                       NORMKIT_MAX_RANK);
    /* Extents of 0 are left out, since the other axes of an empty tensor still size parameters. */
    int64_t elements = x->rank > 1 && x->shape[1] == 0 ? groups : 1;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t extent = x->shape[axis];
        struct shape_text shape;
        if (extent < 0)
            return INVALID(context, "%s has the negative extent %lld on axis %d", name,
                           (long long)extent, axis);
        if (extent &&
            (__builtin_mul_overflow(elements, extent, &elements) || elements > MAX_ELEMENTS))
            return INVALID(context, "%s has shape %s, which overflows the limit of 2^54 elements",
                           name, normkit_shape_text(&shape, x->rank, x->shape));
    }
    return NORMKIT_OK;
}

static inline normkit_status resolve_axes(uint32_t *set, const normkit_axes *axes, int rank,
                                          const char *name, const normkit_context *context) {
    if (axes->count < 0 || axes->count > NORMKIT_MAX_RANK)
        return INVALID(context, "%s lists %d axes but must list 0 to %d", name, (int)axes->count,
                       NORMKIT_MAX_RANK);
    if (axes->complement != 0 && axes->complement != 1)
        return INVALID(context, "%s.complement is %d but must be 0 or 1", name,
                       (int)axes->complement);
    uint32_t listed = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = (int)axes->axis[i];
        if (axis < -rank || axis >= rank)
            return INVALID(context, "%s names axis %d, which is out of range for x of rank %d",
                           name, axis, rank);
        if (axis < 0) axis += rank;
        if (listed & BIT(axis)) return INVALID(context, "%s names axis %d twice", name, axis);
        listed |= BIT(axis);
    }
    *set = axes->complement ? ~listed & (BIT(rank) - 1) : listed;
    return NORMKIT_OK;
}

normkit_status normkit_resolve(struct frame *frame, const normkit_op *op, const normkit_view *x,
                               const char *name, const normkit_context *context) {
    normkit_status status = check_settings(op, context);
    if (!status) status = check_shape(x, name, op->groups, context);
    if (!status) status = resolve_axes(&frame->reduced, &op->axes, x->rank, "axes", context);
    if (!status)
        status = resolve_axes(&frame->parameters, &op->parameter_axes, x->rank, "parameter_axes",
                              context);
    if (status) return status;

    frame->x = x;
    frame->kept = ~frame->reduced & (BIT(x->rank) - 1);
    for (int axis = 0; axis < x->rank; axis++) {
        frame->parameter_shape[axis] = x->shape[axis];
        frame->statistic_shape[axis] = frame->kept & BIT(axis) ? x->shape[axis] : 1;
    }
    bool per_group = op->flags & NORMKIT_PARAMETERS_PER_GROUP;
    if (op->groups == 1 && !per_group) return NORMKIT_OK;

    if (!(frame->reduced & BIT(1)))
        return INVALID(context, "cutting axis 1 into %lld groups needs it among the axes",
                       (long long)op->groups);
    if (x->shape[1] % op->groups)
        return INVALID(context, "%lld groups do not divide the %lld channels of %s",
                       (long long)op->groups, (long long)x->shape[1], name);
    if (op->groups > 1) frame->kept |= BIT(1);
    if (per_group) frame->parameter_shape[1] = op->groups;
    frame->statistic_shape[1] = op->groups;
    return NORMKIT_OK;
}
