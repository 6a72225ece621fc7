/* The arguments of a layer's training step, for tests that make their own calls. */
#ifndef NORMKIT_TESTS_TRAINING_CALL_H
#define NORMKIT_TESTS_TRAINING_CALL_H

#include <normkit/cuda.h>

#include <initializer_list>

/* Row-major, with no data. */
inline normkit_view dense(normkit_dtype dtype, std::initializer_list<int64_t> shape) {
    return normkit_contiguous(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.begin());
}

/* Data is laid out as x, and parameters are f32. All data pointers are x's. */
struct TrainingCall {
    normkit_op op;
    normkit_forward_args forward{};
    normkit_backward_args backward{};

    TrainingCall(normkit_op layer, normkit_view x) : op(layer) {
        forward.size = sizeof forward;
        backward.size = sizeof backward;
        forward.x = forward.y = backward.x = backward.dy = backward.dx = x;
        forward.gamma = backward.gamma = backward.dgamma =
            normkit_parameter_view(x.data, NORMKIT_F32, op, x);
        forward.saved.moments = backward.saved.moments = normkit_moments_view(
            static_cast<normkit_moments *>(x.data), normkit_group_count(op, x));
    }
};

#endif
