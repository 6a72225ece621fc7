/* The named layers and activations, as descriptions of the one operation. */
#include <normkit/normkit.h>

normkit_axes normkit_axes_of(int32_t count, const int32_t *axes) {
    normkit_axes set = {.count = count > 0 && !axes ? -1 : count};
    for (int i = 0; i < set.count && i < NORMKIT_MAX_RANK; i++) set.axis[i] = axes[i];
    return set;
}

normkit_axes normkit_axes_except(int32_t count, const int32_t *axes) {
    normkit_axes set = normkit_axes_of(count, axes);
    set.complement = 1;
    return set;
}

normkit_axes normkit_last_axes(int32_t count) {
    normkit_axes set = {.count = count};
    for (int i = 0; i < count && i < NORMKIT_MAX_RANK; i++) set.axis[i] = i - count;
    return set;
}

normkit_activation normkit_activation_of(normkit_activation_kind kind) {
    switch (kind) {
    case NORMKIT_CLAMP: return normkit_clamp(-1, 1);
    case NORMKIT_LEAKY_RELU: return (normkit_activation){.kind = kind, .a = 0.01};
    case NORMKIT_ELU: return (normkit_activation){.kind = kind, .a = 1};
    case NORMKIT_SELU:
        return (normkit_activation){.kind = kind, .a = 1.6732632423543772, .b = 1.0507009873554805};
    default: return (normkit_activation){.kind = kind};
    }
}

normkit_activation normkit_clamp(double min, double max) {
    return (normkit_activation){.kind = NORMKIT_CLAMP, .a = min, .b = max};
}

normkit_op normkit_over(normkit_op op, normkit_axes axes) {
    op.axes = op.parameter_axes = axes;
    return op;
}

static normkit_op per_channel(normkit_axes axes) {
    return (normkit_op){.axes = axes,
                        .parameter_axes = {.count = 1, .axis = {1}},
                        .groups = 1,
                        .eps = 1e-5,
                        .momentum = 0.1};
}

static normkit_op with_eps(normkit_op op, double eps, normkit_eps_mode mode) {
    op.eps = eps;
    op.eps_mode = mode;
    return op;
}

normkit_op normkit_batch_norm(void) { return per_channel(normkit_axes_except(1, (int32_t[]){1})); }

normkit_op normkit_instance_norm(void) {
    return per_channel(normkit_axes_except(2, (int32_t[]){0, 1}));
}

normkit_op normkit_group_norm(int64_t groups) {
    normkit_op op = per_channel(normkit_axes_except(1, (int32_t[]){0}));
    op.groups = groups;
    return op;
}

normkit_op normkit_mvn(void) {
    return with_eps(normkit_instance_norm(), 1e-9, NORMKIT_EPS_OUTSIDE);
}

normkit_op normkit_mvn_across_channels(void) {
    return with_eps(normkit_group_norm(1), 1e-9, NORMKIT_EPS_OUTSIDE);
}

normkit_op normkit_layer_norm(void) {
    return normkit_over(normkit_batch_norm(), normkit_last_axes(1));
}

normkit_op normkit_rms_norm(void) {
    normkit_op op = with_eps(normkit_layer_norm(), 1e-6, NORMKIT_EPS_INSIDE);
    op.method = NORMKIT_RMS;
    return op;
}

normkit_op normkit_l2_norm(void) {
    normkit_op op = with_eps(normkit_layer_norm(), 1e-12, NORMKIT_EPS_FLOOR);
    op.method = NORMKIT_L2;
    return op;
}
