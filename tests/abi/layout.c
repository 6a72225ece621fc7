/* Pins every public struct's size and offsets, and every constant's value. Compiling is the test,
 * so it holds for targets that cannot be run here too. Lines may be added but never changed, except
 * for the size of a struct that carries its size and has grown at its end. */
#include <normkit/normkit.h>

/* The layouts differ by the size of a pointer and by the alignment of 64-bit fields. */
#if UINTPTR_MAX > UINT32_MAX
#define BY_ABI(wide, narrow, packed) (wide)
#elif defined(__i386__) && !defined(_WIN32)
#define BY_ABI(wide, narrow, packed) (packed)
#else
#define BY_ABI(wide, narrow, packed) (narrow)
#endif

#define SIZE(type, bytes) _Static_assert(sizeof(normkit_##type) == (bytes), #type)
#define FIELD(type, name, offset, bytes)                                                           \
    _Static_assert(offsetof(normkit_##type, name) == (offset) &&                                   \
                       sizeof(((normkit_##type *)0)->name) == (bytes),                             \
                   #type "." #name)
#define VALUE(name, value) _Static_assert(NORMKIT_##name == (value), #name)

enum {
    WORD = BY_ABI(8, 4, 4),
    SHAPE = BY_ABI(16, 16, 12),
    VIEW = BY_ABI(168, 168, 164),
    FORWARD_VIEWS = BY_ABI(8, 8, 4),
    BACKWARD_VIEWS = BY_ABI(16, 16, 12),
    FOLD_VIEWS = BACKWARD_VIEWS
};

SIZE(status, 4);
SIZE(dtype, 4);
SIZE(method, 4);
SIZE(eps_mode, 4);
SIZE(activation_kind, 4);

SIZE(view, VIEW);
FIELD(view, data, 0, WORD);
FIELD(view, dtype, WORD, 4);
FIELD(view, rank, WORD + 4, 4);
FIELD(view, shape, SHAPE, 64);
FIELD(view, strides, SHAPE + 64, 64);
FIELD(view, scale, SHAPE + 128, 8);
FIELD(view, zero_point, SHAPE + 136, 4);
FIELD(view, reserved, SHAPE + 140, 12);

SIZE(axes, 40);
FIELD(axes, count, 0, 4);
FIELD(axes, axis, 4, 32);
FIELD(axes, complement, 36, 4);

SIZE(activation, 24);
FIELD(activation, kind, 0, 4);
FIELD(activation, reserved, 4, 4);
FIELD(activation, a, 8, 8);
FIELD(activation, b, 16, 8);

SIZE(op, 168);
FIELD(op, axes, 0, 40);
FIELD(op, parameter_axes, 40, 40);
FIELD(op, groups, 80, 8);
FIELD(op, method, 88, 4);
FIELD(op, eps_mode, 92, 4);
FIELD(op, eps, 96, 8);
FIELD(op, momentum, 104, 8);
FIELD(op, activation, 112, 24);
FIELD(op, flags, 136, 4);
FIELD(op, reserved, 140, 28);

SIZE(moments, 48);
FIELD(moments, count, 0, 8);
FIELD(moments, mean_hi, 8, 8);
FIELD(moments, mean_lo, 16, 8);
FIELD(moments, squares_hi, 24, 8);
FIELD(moments, squares_lo, 32, 8);
FIELD(moments, exponent, 40, 8);

SIZE(sums, 32);
FIELD(sums, g_hi, 0, 8);
FIELD(sums, g_lo, 8, 8);
FIELD(sums, g_xhat_hi, 16, 8);
FIELD(sums, g_xhat_lo, 24, 8);

SIZE(statistics, 4 * VIEW);
FIELD(statistics, mean, 0 * VIEW, VIEW);
FIELD(statistics, var, 1 * VIEW, VIEW);
FIELD(statistics, rstd, 2 * VIEW, VIEW);
FIELD(statistics, moments, 3 * VIEW, VIEW);

SIZE(context, 8 + 7 * WORD);
FIELD(context, size, 0, WORD);
FIELD(context, threads, WORD, 4);
FIELD(context, check_only, WORD + 4, 4);
FIELD(context, executor, 8 + 1 * WORD, WORD);
FIELD(context, pool, 8 + 2 * WORD, WORD);
FIELD(context, workspace, 8 + 3 * WORD, WORD);
FIELD(context, workspace_size, 8 + 4 * WORD, WORD);
FIELD(context, message, 8 + 5 * WORD, WORD);
FIELD(context, message_size, 8 + 6 * WORD, WORD);

SIZE(forward_args, FORWARD_VIEWS + 20 * VIEW);
FIELD(forward_args, size, 0, WORD);
FIELD(forward_args, x, FORWARD_VIEWS + 0 * VIEW, VIEW);
FIELD(forward_args, y, FORWARD_VIEWS + 1 * VIEW, VIEW);
FIELD(forward_args, gamma, FORWARD_VIEWS + 2 * VIEW, VIEW);
FIELD(forward_args, beta, FORWARD_VIEWS + 3 * VIEW, VIEW);
FIELD(forward_args, given, FORWARD_VIEWS + 4 * VIEW, 4 * VIEW);
FIELD(forward_args, saved, FORWARD_VIEWS + 8 * VIEW, 4 * VIEW);
FIELD(forward_args, running_mean, FORWARD_VIEWS + 12 * VIEW, VIEW);
FIELD(forward_args, running_var, FORWARD_VIEWS + 13 * VIEW, VIEW);
FIELD(forward_args, residual, FORWARD_VIEWS + 14 * VIEW, VIEW);
FIELD(forward_args, sum, FORWARD_VIEWS + 15 * VIEW, VIEW);
FIELD(forward_args, skip, FORWARD_VIEWS + 16 * VIEW, VIEW);
FIELD(forward_args, mask, FORWARD_VIEWS + 17 * VIEW, VIEW);
FIELD(forward_args, gate, FORWARD_VIEWS + 18 * VIEW, VIEW);
FIELD(forward_args, y_scale, FORWARD_VIEWS + 19 * VIEW, VIEW);

SIZE(backward_args, BACKWARD_VIEWS + 25 * VIEW);
FIELD(backward_args, size, 0, WORD);
FIELD(backward_args, accumulate, WORD, 4);
FIELD(backward_args, reserved, WORD + 4, 4);
FIELD(backward_args, x, BACKWARD_VIEWS + 0 * VIEW, VIEW);
FIELD(backward_args, dy, BACKWARD_VIEWS + 1 * VIEW, VIEW);
FIELD(backward_args, dx, BACKWARD_VIEWS + 2 * VIEW, VIEW);
FIELD(backward_args, gamma, BACKWARD_VIEWS + 3 * VIEW, VIEW);
FIELD(backward_args, beta, BACKWARD_VIEWS + 4 * VIEW, VIEW);
FIELD(backward_args, dgamma, BACKWARD_VIEWS + 5 * VIEW, VIEW);
FIELD(backward_args, dbeta, BACKWARD_VIEWS + 6 * VIEW, VIEW);
FIELD(backward_args, given, BACKWARD_VIEWS + 7 * VIEW, 4 * VIEW);
FIELD(backward_args, saved, BACKWARD_VIEWS + 11 * VIEW, 4 * VIEW);
FIELD(backward_args, residual, BACKWARD_VIEWS + 15 * VIEW, VIEW);
FIELD(backward_args, dsum, BACKWARD_VIEWS + 16 * VIEW, VIEW);
FIELD(backward_args, skip, BACKWARD_VIEWS + 17 * VIEW, VIEW);
FIELD(backward_args, dskip, BACKWARD_VIEWS + 18 * VIEW, VIEW);
FIELD(backward_args, mask, BACKWARD_VIEWS + 19 * VIEW, VIEW);
FIELD(backward_args, y, BACKWARD_VIEWS + 20 * VIEW, VIEW);
FIELD(backward_args, partial_sums, BACKWARD_VIEWS + 21 * VIEW, VIEW);
FIELD(backward_args, total_sums, BACKWARD_VIEWS + 22 * VIEW, VIEW);
FIELD(backward_args, gate, BACKWARD_VIEWS + 23 * VIEW, VIEW);
FIELD(backward_args, dgate, BACKWARD_VIEWS + 24 * VIEW, VIEW);

SIZE(prepared, 8192);
_Static_assert(_Alignof(normkit_prepared) == _Alignof(normkit_view), "prepared");

SIZE(statistics_outputs, 4 * WORD);
FIELD(statistics_outputs, mean, 0 * WORD, WORD);
FIELD(statistics_outputs, var, 1 * WORD, WORD);
FIELD(statistics_outputs, rstd, 2 * WORD, WORD);
FIELD(statistics_outputs, moments, 3 * WORD, WORD);

SIZE(statistics_pointers, 4 * WORD);
FIELD(statistics_pointers, mean, 0 * WORD, WORD);
FIELD(statistics_pointers, var, 1 * WORD, WORD);
FIELD(statistics_pointers, rstd, 2 * WORD, WORD);
FIELD(statistics_pointers, moments, 3 * WORD, WORD);

SIZE(forward_pointers, 21 * WORD);
FIELD(forward_pointers, size, 0, WORD);
FIELD(forward_pointers, x, 1 * WORD, WORD);
FIELD(forward_pointers, y, 2 * WORD, WORD);
FIELD(forward_pointers, gamma, 3 * WORD, WORD);
FIELD(forward_pointers, beta, 4 * WORD, WORD);
FIELD(forward_pointers, given, 5 * WORD, 4 * WORD);
FIELD(forward_pointers, saved, 9 * WORD, 4 * WORD);
FIELD(forward_pointers, running_mean, 13 * WORD, WORD);
FIELD(forward_pointers, running_var, 14 * WORD, WORD);
FIELD(forward_pointers, residual, 15 * WORD, WORD);
FIELD(forward_pointers, sum, 16 * WORD, WORD);
FIELD(forward_pointers, skip, 17 * WORD, WORD);
FIELD(forward_pointers, mask, 18 * WORD, WORD);
FIELD(forward_pointers, gate, 19 * WORD, WORD);
FIELD(forward_pointers, y_scale, 20 * WORD, WORD);

SIZE(backward_pointers, 26 * WORD);
FIELD(backward_pointers, size, 0, WORD);
FIELD(backward_pointers, x, 1 * WORD, WORD);
FIELD(backward_pointers, dy, 2 * WORD, WORD);
FIELD(backward_pointers, dx, 3 * WORD, WORD);
FIELD(backward_pointers, gamma, 4 * WORD, WORD);
FIELD(backward_pointers, beta, 5 * WORD, WORD);
FIELD(backward_pointers, dgamma, 6 * WORD, WORD);
FIELD(backward_pointers, dbeta, 7 * WORD, WORD);
FIELD(backward_pointers, given, 8 * WORD, 4 * WORD);
FIELD(backward_pointers, saved, 12 * WORD, 4 * WORD);
FIELD(backward_pointers, residual, 16 * WORD, WORD);
FIELD(backward_pointers, dsum, 17 * WORD, WORD);
FIELD(backward_pointers, skip, 18 * WORD, WORD);
FIELD(backward_pointers, dskip, 19 * WORD, WORD);
FIELD(backward_pointers, mask, 20 * WORD, WORD);
FIELD(backward_pointers, y, 21 * WORD, WORD);
FIELD(backward_pointers, partial_sums, 22 * WORD, WORD);
FIELD(backward_pointers, total_sums, 23 * WORD, WORD);
FIELD(backward_pointers, gate, 24 * WORD, WORD);
FIELD(backward_pointers, dgate, 25 * WORD, WORD);

SIZE(fold_args, FOLD_VIEWS + 10 * VIEW);
FIELD(fold_args, size, 0, WORD);
FIELD(fold_args, channel_axis, WORD, 4);
FIELD(fold_args, reserved, WORD + 4, 4);
FIELD(fold_args, weights, FOLD_VIEWS + 0 * VIEW, VIEW);
FIELD(fold_args, bias, FOLD_VIEWS + 1 * VIEW, VIEW);
FIELD(fold_args, folded_weights, FOLD_VIEWS + 2 * VIEW, VIEW);
FIELD(fold_args, folded_bias, FOLD_VIEWS + 3 * VIEW, VIEW);
FIELD(fold_args, gamma, FOLD_VIEWS + 4 * VIEW, VIEW);
FIELD(fold_args, beta, FOLD_VIEWS + 5 * VIEW, VIEW);
FIELD(fold_args, given, FOLD_VIEWS + 6 * VIEW, 4 * VIEW);

SIZE(lrn_op, 104);
FIELD(lrn_op, axes, 0, 40);
FIELD(lrn_op, window_size, 40, 8);
FIELD(lrn_op, alpha, 48, 8);
FIELD(lrn_op, beta, 56, 8);
FIELD(lrn_op, k, 64, 8);
FIELD(lrn_op, flags, 72, 4);
FIELD(lrn_op, reserved, 76, 28);
VALUE(LRN_EXTRA_AFTER, 1);

SIZE(lrn_forward_args, FORWARD_VIEWS + 2 * VIEW);
FIELD(lrn_forward_args, size, 0, WORD);
FIELD(lrn_forward_args, x, FORWARD_VIEWS + 0 * VIEW, VIEW);
FIELD(lrn_forward_args, y, FORWARD_VIEWS + 1 * VIEW, VIEW);

SIZE(lrn_backward_args, FORWARD_VIEWS + 3 * VIEW);
FIELD(lrn_backward_args, size, 0, WORD);
FIELD(lrn_backward_args, x, FORWARD_VIEWS + 0 * VIEW, VIEW);
FIELD(lrn_backward_args, dy, FORWARD_VIEWS + 1 * VIEW, VIEW);
FIELD(lrn_backward_args, dx, FORWARD_VIEWS + 2 * VIEW, VIEW);

VALUE(MAX_RANK, 8);
VALUE(MESSAGE_SIZE, 512);

VALUE(OK, 0);
VALUE(INVALID, 1);
VALUE(UNSUPPORTED, 2);
VALUE(OUT_OF_MEMORY, 3);
VALUE(DEVICE_ERROR, 4);
VALUE(REMOTE_ERROR, 5);

VALUE(ABSENT, 0);
VALUE(F32, 1);
VALUE(F64, 2);
VALUE(F16, 3);
VALUE(BF16, 4);
VALUE(S8, 5);
VALUE(U8, 6);
VALUE(S16, 7);
VALUE(BOOL, 8);
VALUE(F8_E4M3FN, 9);
VALUE(F8_E5M2, 10);

VALUE(MEAN_VARIANCE, 0);
VALUE(MEAN_ONLY, 1);
VALUE(RMS, 2);
VALUE(L2, 3);

VALUE(EPS_INSIDE, 0);
VALUE(EPS_OUTSIDE, 1);
VALUE(EPS_FLOOR, 2);

VALUE(NO_ACTIVATION, 0);
VALUE(RELU, 1);
VALUE(CLAMP, 2);
VALUE(LEAKY_RELU, 3);
VALUE(ELU, 4);
VALUE(SELU, 5);
VALUE(TANH, 6);
VALUE(SIGMOID, 7);
VALUE(SILU, 8);
VALUE(GELU, 9);
VALUE(GELU_TANH, 10);
VALUE(HARD_SWISH, 11);

VALUE(GAMMA_PLUS_ONE, 1);
VALUE(PARAMETERS_PER_GROUP, 2);
VALUE(BIASED_RUNNING_VAR, 4);
VALUE(SKIP_NONFINITE, 8);
VALUE(FROZEN_STATISTICS, 16);
VALUE(GATE_FIRST, 32);
VALUE(GATE_SIGMOID, 64);

VALUE(ACCUMULATE_DX, 1);
VALUE(ACCUMULATE_DGAMMA, 2);
VALUE(ACCUMULATE_DBETA, 4);
VALUE(ACCUMULATE_DSKIP, 8);
VALUE(ACCUMULATE_DGATE, 16);

VALUE(PREPARE_IN_PARTS, 1);
