/* Constructors of views. They accept anything, and leave refusals to the verbs. */
#include "plan/operation.h"

static normkit_view with_shape(const void *data, normkit_dtype dtype, int32_t rank,
                               const int64_t *shape) {
    normkit_view view = {.data = (void *)data, .dtype = dtype, .rank = rank, .scale = 1};
    if (rank > 0 && !shape) view.rank = -1;
    for (int axis = 0; axis < view.rank && axis < NORMKIT_MAX_RANK; axis++)
        view.shape[axis] = shape[axis];
    return view;
}

/* Gives `axis` the stride `step` and returns the next. It wraps on a shape that will be refused. */
static uint64_t lay_axis(normkit_view *view, int axis, uint64_t step) {
    view->strides[axis] = (int64_t)step;
    return step * (uint64_t)(view->shape[axis] ? view->shape[axis] : 1);
}

normkit_view normkit_contiguous(const void *data, normkit_dtype dtype, int32_t rank,
                                const int64_t *shape) {
    normkit_view view = with_shape(data, dtype, rank, shape);
    if (view.rank > NORMKIT_MAX_RANK) return view;
    uint64_t step = 1;
    for (int axes = view.rank; axes > 0; axes--) step = lay_axis(&view, axes - 1, step);
    return view;
}

normkit_view normkit_channels_last(const void *data, normkit_dtype dtype, int32_t rank,
                                   const int64_t *shape) {
    normkit_view view = normkit_contiguous(data, dtype, rank, shape);
    if (view.rank < 3 || view.rank > NORMKIT_MAX_RANK) return view;
    uint64_t step = lay_axis(&view, 1, 1);
    for (int axis = view.rank - 1; axis > 1; axis--) step = lay_axis(&view, axis, step);
    return view;
}

normkit_view normkit_strided(const void *data, normkit_dtype dtype, int32_t rank,
                             const int64_t *shape, const int64_t *strides) {
    normkit_view view = with_shape(data, dtype, rank, strides ? shape : NULL);
    for (int axis = 0; strides && axis < view.rank && axis < NORMKIT_MAX_RANK; axis++)
        view.strides[axis] = strides[axis];
    return view;
}

normkit_view normkit_scalar(const void *data, normkit_dtype dtype) {
    return with_shape(data, dtype, 0, NULL);
}

normkit_view normkit_vector(const void *data, normkit_dtype dtype, int64_t length) {
    return normkit_contiguous(data, dtype, 1, &length);
}

normkit_view normkit_matrix(const void *data, normkit_dtype dtype, int64_t rows, int64_t columns) {
    return normkit_contiguous(data, dtype, 2, (int64_t[]){rows, columns});
}

normkit_view normkit_nchw(const void *data, normkit_dtype dtype, int64_t n, int64_t c, int64_t h,
                          int64_t w) {
    return normkit_contiguous(data, dtype, 4, (int64_t[]){n, c, h, w});
}

normkit_view normkit_nhwc(const void *data, normkit_dtype dtype, int64_t n, int64_t h, int64_t w,
                          int64_t c) {
    return normkit_channels_last(data, dtype, 4, (int64_t[]){n, c, h, w});
}

normkit_view normkit_quantized(normkit_view view, double scale, int32_t zero_point) {
    view.scale = scale;
    view.zero_point = zero_point;
    return view;
}

normkit_view normkit_moments_view(const normkit_moments *moments, int64_t count) {
    return normkit_matrix(moments, NORMKIT_F64, count, sizeof *moments / sizeof(double));
}

normkit_view normkit_sums_view(const normkit_sums *sums, int64_t count) {
    return normkit_matrix(sums, NORMKIT_F64, count, sizeof *sums / sizeof(double));
}

static normkit_view shaped_by(const void *data, normkit_dtype dtype, const normkit_op *op,
                              const normkit_view *x, bool as_parameter) {
    struct frame frame;
    int64_t shape[NORMKIT_MAX_RANK] = {0};
    int rank = -1;
    if (normkit_resolve(&frame, op, x, "x", &(normkit_context){0}) == NORMKIT_OK)
        rank = as_parameter ? select_axes(shape, frame.parameter_shape, frame.parameters)
                            : select_axes(shape, frame.statistic_shape, frame.kept);
    return normkit_contiguous(data, dtype, rank, shape);
}

normkit_view normkit_parameter_view(const void *data, normkit_dtype dtype, normkit_op op,
                                    normkit_view x) {
    return shaped_by(data, dtype, &op, &x, true);
}

normkit_view normkit_statistic_view(const void *data, normkit_dtype dtype, normkit_op op,
                                    normkit_view x) {
    return shaped_by(data, dtype, &op, &x, false);
}

int64_t normkit_group_count(normkit_op op, normkit_view x) {
    normkit_view statistic = normkit_statistic_view(NULL, NORMKIT_F64, op, x);
    int64_t count = statistic.rank < 0 ? -1 : 1;
    for (int axis = 0; axis < statistic.rank; axis++) count *= statistic.shape[axis];
    return count;
}
