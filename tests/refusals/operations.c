/* Refusals of an operation, and of arguments that cannot go with it or with each other. */
#include "call.h"

#include <math.h>

static void check_settings(void) {
    op.eps = -0.5;
    invalid(BOTH | FOLD, "eps is -0.5 but must be finite and 0 or more");
    op.eps = NAN;
    invalid(BOTH | FOLD, "nan but must be finite");
    op.eps = INFINITY;
    invalid(BOTH | FOLD, "eps is inf");
    op.momentum = 1.5;
    invalid(BOTH, "momentum is 1.5 but must be from 0 to 1");
    op.momentum = -0.5;
    invalid(BOTH, "momentum is -0.5");
    op.momentum = NAN;
    invalid(BOTH, "nan but must be from 0 to 1");
    op.method = 4;
    invalid(BOTH, "method is 4");
    op.eps_mode = -1;
    invalid(BOTH | FOLD, "eps_mode is -1");
    op.flags = 1U << 20;
    unsupported(BOTH | FOLD, "unknown bits 0x100000");
    op.reserved[6] = 1;
    unsupported(BOTH | FOLD, "reserved fields must be 0");
    op.activation.reserved = 1;
    unsupported(BOTH, "reserved fields must be 0");
    op.activation.kind = 12;
    invalid(BOTH, "activation.kind is 12");
    op.activation = normkit_clamp(6, 0);
    invalid(BOTH, "minimum, 6, must not be above its maximum, 0");
    op.activation = normkit_clamp(0, NAN);
    invalid(BOTH, "clamp's minimum");
    op.activation = (normkit_activation){.kind = NORMKIT_LEAKY_RELU, .a = INFINITY};
    invalid(BOTH, "activation.a is inf");
    op.activation = (normkit_activation){.kind = NORMKIT_SELU, .a = 1, .b = -INFINITY};
    invalid(BOTH, "activation.b is -inf");
    op.activation = (normkit_activation){.kind = NORMKIT_SELU, .a = 1e200, .b = -1e200};
    invalid(BOTH, "must be finite");
    op.activation = (normkit_activation){.kind = NORMKIT_SELU, .a = 1e200, .b = 1e100};
    accepted(BOTH);
    op.activation = (normkit_activation){.kind = NORMKIT_RELU, .a = NAN, .b = NAN};
    accepted(FORWARD);
}

static void check_axes(void) {
    op.axes = normkit_axes_of(2, (const int32_t[]){2, -1});
    invalid(BOTH, "axes names axis 2 twice");
    op.axes = normkit_axes_of(1, (const int32_t[]){3});
    invalid(BOTH, "axis 3, which is out of range for x of rank 3");
    op.parameter_axes = normkit_axes_except(1, (const int32_t[]){-4});
    invalid(BOTH, "parameter_axes names axis -4");
    op.axes = normkit_last_axes(9);
    invalid(BOTH, "axes lists 9 axes");
    op.axes = normkit_axes_of(1, NULL);
    invalid(BOTH, "axes lists -1 axes");
    op.axes.complement = 2;
    invalid(BOTH, "axes.complement is 2");
    op = normkit_group_norm(4);
    invalid(BOTH, "4 groups do not divide the 6 channels");
    op = normkit_group_norm(0);
    invalid(BOTH, "groups is 0");
    op.groups = 2;
    invalid(BOTH, "cutting axis 1 into 2 groups needs it among the axes");
}

static void give(bool mean, bool var, bool rstd) {
    forward->running_mean = forward->running_var = absent;
    if (mean) forward->given.mean = vector(C);
    if (var) forward->given.var = vector(C);
    if (rstd) forward->given.rstd = vector(C);
    backward->given = forward->given;
}

static void check_statistics(void) {
    give(true, false, false);
    invalid(BOTH, "given needs exactly one of var and rstd");
    give(true, true, true);
    invalid(BOTH, "given needs exactly one of var and rstd");
    give(false, true, false);
    invalid(BOTH, "given.mean is absent");
    give(true, true, false);
    op.method = NORMKIT_RMS;
    invalid(BOTH, "RMS and L2 take no mean");
    give(true, false, true);
    op.method = NORMKIT_MEAN_ONLY;
    invalid(BOTH, "mean-only takes neither");
    forward->given.moments = moments(C);
    give(true, true, false);
    invalid(BOTH, "given.moments cannot go with a mean, var or rstd");
    give(true, true, false);
    forward->running_mean = vector(C);
    invalid(FORWARD, "cannot go with a given mean");
    give(true, true, false);
    forward->saved.rstd = vector(C);
    invalid(FORWARD, "cannot go with a given mean");
    give(true, true, false);
    backward->saved.moments = moments(C);
    invalid(BACKWARD, "given and saved statistics are both present");
    backward->saved.mean = vector(C);
    invalid(BACKWARD, "saved needs exactly one of var and rstd");
    backward->total_sums = sums(C);
    invalid(BACKWARD, "total_sums needs the merged moments");
    backward->given.moments = moments(C);
    backward->total_sums = sums(C);
    invalid(BACKWARD, "total_sums cannot go with given statistics");
}

static void use_y(void) {
    backward->y = backward->x;
    backward->x = backward->gamma = backward->beta = backward->dgamma = backward->dbeta = absent;
    backward->saved.rstd = vector(C);
}

static void check_combinations(void) {
    forward->y = forward->running_mean = forward->running_var = absent;
    invalid(FORWARD, "y is absent, and no statistics are asked for");
    forward->sum = data();
    invalid(FORWARD, "sum is present but residual is absent");
    backward->dy = absent;
    invalid(BACKWARD, "dy is absent");
    backward->dx = backward->dgamma = backward->dbeta = absent;
    invalid(BACKWARD, "no gradient is asked for");
    backward->y = data();
    invalid(BACKWARD, "x and y are both present");
    use_y();
    accepted(BACKWARD);
    use_y();
    backward->saved.rstd = absent;
    invalid(BACKWARD, "backward from y needs the saved statistics");
    use_y();
    backward->gamma = vector(C);
    accepted(BACKWARD);
    use_y();
    backward->gate = data();
    unsupported(BACKWARD, "backward from y cannot undo");
    use_y();
    op.activation.kind = NORMKIT_RELU;
    unsupported(BACKWARD, "backward from y cannot undo");
}

static void ask_for_scales(normkit_dtype y_type) {
    forward->y = retyped(data(), y_type);
    forward->y_scale = vector(C);
}

static void check_gate_and_scales(void) {
    forward->gate = backward->gate = tensor(N, C, 4);
    invalid(BOTH, "gate has shape (2, 6, 4) but x has (2, 6, 5)");
    backward->dgate = data();
    invalid(BACKWARD, "dgate is present but gate is absent");
    backward->dgate = backward->gate = data();
    invalid(BACKWARD, "dgate overlaps gate");
    ask_for_scales(NORMKIT_F8_E4M3FN);
    accepted(FORWARD);
    ask_for_scales(NORMKIT_S8);
    forward->y_scale = vector(5);
    invalid(FORWARD, "y_scale has 5 elements but x has 6 channels");
    ask_for_scales(NORMKIT_S8);
    forward->y_scale = normkit_scalar(slot(), NORMKIT_F32);
    invalid(FORWARD, "y_scale has shape () but x's kept axes have (6)");
    ask_for_scales(NORMKIT_S8);
    forward->y_scale.dtype = NORMKIT_F16;
    invalid(FORWARD, "y_scale has the type f16 but must have f32");
    ask_for_scales(NORMKIT_S8);
    forward->y.zero_point = 3;
    invalid(FORWARD, "y has the scale 1 and the zero point 3, but y_scale needs 1 and 0");
    ask_for_scales(NORMKIT_F8_E5M2);
    forward->y.scale = 0.5;
    invalid(FORWARD, "y has the scale 0.5");
    ask_for_scales(NORMKIT_U8);
    invalid(FORWARD, "y has the type u8, but y_scale needs s8");
    ask_for_scales(NORMKIT_F32);
    invalid(FORWARD, "y has the type f32, but y_scale needs s8");
    ask_for_scales(NORMKIT_ABSENT);
    invalid(FORWARD, "y_scale is present but y is absent");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_F8_E5M2), 1, 2);
    invalid(FORWARD, "y has the zero point 2, but an 8-bit float's must be 0");
    backward->gate = retyped(data(), NORMKIT_F8_E4M3FN);
    unsupported(BACKWARD, "gate is quantized");
}

static void check_folding(void) {
    op.activation.kind = NORMKIT_RELU;
    invalid(FOLD, "only a batch norm with no activation can be folded");
    op.method = NORMKIT_RMS;
    invalid(FOLD, "only a batch norm");
    fold->folded_bias = absent;
    invalid(FOLD, "must all be present");
    fold->given.mean = absent;
    invalid(FOLD, "folding needs given.mean");
    fold->given.var = absent;
    invalid(FOLD, "exactly one of var and rstd");
    fold->channel_axis = 3;
    invalid(FOLD, "channel_axis is 3, which is out of range for weights of rank 3");
    fold->channel_axis = -1;
    invalid(FOLD, "bias has shape (6) but the weights call for (5)");
    fold->folded_bias = fold->given.mean;
    invalid(FOLD, "folded_bias overlaps given.mean");
    fold->reserved = 1;
    unsupported(FOLD, "args.reserved must be 0");
}

void check_operation_refusals(void) {
    check_settings();
    check_axes();
    check_statistics();
    check_combinations();
    check_gate_and_scales();
    check_folding();
}
