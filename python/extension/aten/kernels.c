/* PyTorch's norm operators on normkit, with the types, shapes and strides of PyTorch's results.
 *
 * Each takes only calls that are plainly right. Whatever is odd or wrong is PyTorch's to answer. */
#include "../pages.h"
#include "aten.h"
#include "operators.h"

#include <float.h>
#include <stdlib.h>

/* How the library sees a call. Every tensor is made dense, as PyTorch's kernels make it, so three
 * axes describe data of any rank. */
typedef struct problem {
    normkit_op op;
    int32_t rank;
    int64_t shape[3]; /* Rows and columns; or samples, channels, and all further axes as one. */
    layout order;
    normkit_dtype parameter_type; /* Of the statistics too. */
    int64_t parameter_rank;
    const int64_t *parameter_shape;
} problem;

static const tensor none = {0};

/* ---- Describing a call ---- */

static problem over_channels(normkit_op op, tensor x, layout order) {
    problem made = {op, 3, {x.shape[0], x.shape[1], 1}, order, x.dtype, 1, &x.shape[1]};
    for (int64_t axis = 2; axis < x.rank; axis++) made.shape[2] *= x.shape[axis];
    return made;
}

static bool over_rows(normkit_op op, tensor x, const argument *normalized_shape, problem *made) {
    int64_t rank = (int64_t)normalized_shape->item_count, kept = x.rank - rank;
    if (!x.dtype || rank < 1 || kept < 0) return false;
    *made = (problem){op, 2, {1, 1}, ROW_MAJOR, x.dtype, rank, normalized_shape->items};
    for (int64_t axis = 0; axis < x.rank; axis++) {
        if (axis >= kept && x.shape[axis] != normalized_shape->items[axis - kept]) return false;
        made->shape[axis >= kept] *= x.shape[axis];
    }
    return true;
}

static normkit_dtype at_least_f32(normkit_dtype dtype) {
    return dtype == NORMKIT_F64 ? NORMKIT_F64 : NORMKIT_F32;
}

/* Checks the parameters that are present, and notes their type: x's, or f32 beside 16-bit x. */
static bool take_parameters(problem *sizes, tensor x, const tensor *parameters, int count) {
    for (int i = count; i-- > 0;)
        if (parameters[i].handle) sizes->parameter_type = parameters[i].dtype;
    for (int i = 0; i < count; i++)
        if (parameters[i].handle &&
            (parameters[i].dtype != sizes->parameter_type ||
             !has_shape_of(parameters[i], sizes->parameter_rank, sizes->parameter_shape)))
            return false;
    return sizes->parameter_type == x.dtype || sizes->parameter_type == at_least_f32(x.dtype);
}

static bool is_like(tensor candidate, tensor x) {
    return candidate.dtype == x.dtype && has_shape_of(candidate, x.rank, x.shape);
}

/* ---- Views ---- */

static normkit_view data_view(const problem *sizes, const void *data, normkit_dtype dtype) {
    return sizes->order == CHANNELS_LAST
               ? normkit_channels_last(data, dtype, sizes->rank, sizes->shape)
               : normkit_contiguous(data, dtype, sizes->rank, sizes->shape);
}

static normkit_view data_in(aten_call *call, const problem *sizes, tensor source) {
    return data_view(sizes, dense_data_of(call, source, sizes->order), source.dtype);
}

static normkit_view data_out(aten_call *call, const problem *sizes, tensor x) {
    call->results[0] = new_tensor(call, x.dtype, x.rank, x.shape, sizes->order);
    normkit_view view = data_view(sizes, mutable_data_of(call->results[0]), x.dtype);
    prefer_huge_pages(&view);
    return view;
}

static normkit_view vector_in(aten_call *call, tensor source) {
    if (!source.handle) return (normkit_view){0};
    return normkit_vector(dense_data_of(call, source, ROW_MAJOR), source.dtype, source.elements);
}

static normkit_view vector_out(tensor destination) {
    if (!destination.handle) return (normkit_view){0};
    normkit_view view =
        normkit_vector(mutable_data_of(destination), destination.dtype, destination.elements);
    if (destination.rank == 1) view.strides[0] = destination.strides[0];
    return view;
}

/* Group norm's statistics are a matrix to the library. */
static normkit_view as_statistic(const problem *sizes, normkit_view vector) {
    if (sizes->op.groups == 1 || !vector.dtype) return vector;
    return normkit_matrix(vector.data, vector.dtype, sizes->shape[0], sizes->op.groups);
}

static tensor new_parameter(aten_call *call, const problem *sizes) {
    return new_tensor(call, sizes->parameter_type, sizes->parameter_rank, sizes->parameter_shape,
                      ROW_MAJOR);
}

static void free_shape(int64_t **shape) { free(*shape); }

static tensor new_row_rstd(aten_call *call, const problem *sizes, tensor x, normkit_dtype dtype) {
    __attribute__((cleanup(free_shape))) int64_t *shape = malloc((size_t)x.rank * sizeof *shape);
    require(shape != NULL, "not enough memory for a tensor's shape");
    for (int64_t axis = 0; axis < x.rank; axis++)
        shape[axis] = axis < x.rank - sizes->parameter_rank ? x.shape[axis] : 1;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyzer does not follow a cleanup
    return new_rstd(call, dtype, x.rank, shape, sizes->op.eps);
}

/* ---- The two passes ---- */

static bool counted(normkit_status status) {
    if (status == NORMKIT_OK) count_call();
    return status == NORMKIT_OK;
}

static bool forward(aten_call *call, const problem *sizes, tensor x, tensor gamma, tensor beta,
                    normkit_forward_args *args) {
    args->size = sizeof *args;
    args->x = data_in(call, sizes, x);
    args->y = data_out(call, sizes, x);
    args->gamma = vector_in(call, gamma);
    args->beta = vector_in(call, beta);
    normkit_context context = {.size = sizeof context};
    use_pytorch_threads(&context);
    return counted(normkit_forward(sizes->op, args, &context));
}

typedef struct backward_inputs {
    tensor dy, x, gamma;
    tensor mean, rstd; /* As forward saved them, if it measured. */
    tensor given_mean, given_var;
    double eps; /* NaN if it is not known. */
    const bool *wanted;
} backward_inputs;

static bool is_statistic(tensor candidate, tensor x, int64_t groups) {
    return candidate.elements == groups &&
           (candidate.dtype == x.dtype || candidate.dtype == at_least_f32(x.dtype));
}

static bool backward(aten_call *call, problem *sizes, backward_inputs in) {
    if (!is_like(in.dy, in.x)) return false;
    normkit_backward_args args = {.size = sizeof args, .x = data_in(call, sizes, in.x)};
    args.dy = data_in(call, sizes, in.dy);
    args.gamma = vector_in(call, in.gamma);
    if (in.rstd.handle) {
        int64_t groups = normkit_group_count(sizes->op, args.x);
        if (!is_statistic(in.rstd, in.x, groups) ||
            (in.mean.handle && (in.mean.dtype != in.rstd.dtype || in.mean.elements != groups)))
            return false;
        args.saved.mean = as_statistic(sizes, vector_in(call, in.mean));
        args.saved.rstd = as_statistic(sizes, vector_in(call, in.rstd));
        sharpen_statistics(call, in.eps, &sizes->op, &args);
    } else {
        sizes->op.eps = in.eps;
        args.given.mean = vector_in(call, in.given_mean);
        args.given.var = vector_in(call, in.given_var);
    }
    if (in.wanted[0]) args.dx = data_out(call, sizes, in.x);
    if (in.wanted[1]) args.dgamma = vector_out(call->results[1] = new_parameter(call, sizes));
    if (in.wanted[2]) args.dbeta = vector_out(call->results[2] = new_parameter(call, sizes));
    if (!in.wanted[0] && !in.wanted[1] && !in.wanted[2]) return true;
    normkit_context context = {.size = sizeof context};
    use_pytorch_threads(&context);
    return counted(normkit_backward(sizes->op, &args, &context));
}

/* ---- Layer and RMS norm ---- */

/* (input, normalized_shape, weight, bias, eps) -> (y, mean, rstd) */
bool layer_norm(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[0].tensor, gamma = in[2].tensor, beta = in[3].tensor;
    problem sizes;
    if (x.elements == 0 || !over_rows(normkit_layer_norm(), x, &in[1], &sizes) ||
        !take_parameters(&sizes, x, (tensor[]){gamma, beta}, 2))
        return false;
    sizes.op.eps = in[4].value.number;
    tensor rstd = call->results[2] = new_row_rstd(call, &sizes, x, sizes.parameter_type);
    call->results[1] = new_tensor(call, rstd.dtype, rstd.rank, rstd.shape, ROW_MAJOR);
    normkit_forward_args args = {
        .saved = {.mean = vector_out(call->results[1]), .rstd = vector_out(call->results[2])}};
    return forward(call, &sizes, x, gamma, beta, &args);
}

/* (grad_out, input, normalized_shape, mean, rstd, weight, bias, output_mask) */
bool layer_norm_backward(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[1].tensor, rstd = in[4].tensor, gamma = in[5].tensor, beta = in[6].tensor;
    const bool *wanted = in[7].wanted;
    problem sizes;
    return x.elements > 0 && over_rows(normkit_layer_norm(), x, &in[2], &sizes) &&
           take_parameters(&sizes, x, (tensor[]){gamma, beta}, 2) && in[3].tensor.handle &&
           rstd.handle && (gamma.handle || !wanted[1]) && (beta.handle || !wanted[2]) &&
           backward(call, &sizes,
                    (backward_inputs){in[0].tensor, x, gamma, in[3].tensor, rstd,
                                      .eps = eps_of(rstd), .wanted = wanted});
}

/* (input, normalized_shape, weight, eps) -> (y, rstd) */
bool rms_norm(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[0].tensor, gamma = in[2].tensor;
    problem sizes;
    if (x.elements == 0 || suggested_layout(x) != ROW_MAJOR ||
        !over_rows(normkit_rms_norm(), x, &in[1], &sizes) || !take_parameters(&sizes, x, &gamma, 1))
        return false;
    double default_eps = x.dtype == NORMKIT_F64 ? DBL_EPSILON : FLT_EPSILON;
    sizes.op.eps = in[3].is_none ? default_eps : in[3].value.number;
    call->results[1] = new_row_rstd(call, &sizes, x, at_least_f32(x.dtype));
    normkit_forward_args args = {.saved.rstd = vector_out(call->results[1])};
    return forward(call, &sizes, x, gamma, none, &args);
}

/* (grad_out, input, normalized_shape, rstd, weight, output_mask). PyTorch has no CPU kernel for
 * this, so it takes all that PyTorch's forward does, empty tensors and any weight included. */
bool rms_norm_backward(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[1].tensor, rstd = in[3].tensor, gamma = in[4].tensor;
    problem sizes;
    if (!over_rows(normkit_rms_norm(), x, &in[2], &sizes) || !rstd.handle ||
        (gamma.handle && !gamma.dtype))
        return false;
    if (gamma.handle) sizes.parameter_type = gamma.dtype;
    return backward(call, &sizes,
                    (backward_inputs){in[0].tensor, x, gamma, none, rstd, .eps = eps_of(rstd),
                                      .wanted = in[5].wanted});
}

/* ---- Group norm ---- */

/* `extents` are the arguments N, C, HxW and group. */
static bool over_groups(tensor x, const argument *extents, problem *made) {
    if (!x.dtype || x.rank < 2 || x.elements == 0) return false;
    int64_t groups = extents[3].value.integer;
    *made = over_channels(normkit_group_norm(groups), x, suggested_layout(x));
    for (int axis = 0; axis < 3; axis++)
        if (extents[axis].value.integer != made->shape[axis]) return false;
    return groups > 0 && made->shape[1] % groups == 0;
}

/* (input, weight, bias, N, C, HxW, group, eps) -> (y, mean, rstd) */
bool group_norm(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[0].tensor, gamma = in[1].tensor, beta = in[2].tensor;
    problem sizes;
    if (!over_groups(x, &in[3], &sizes) || !take_parameters(&sizes, x, (tensor[]){gamma, beta}, 2))
        return false;
    sizes.op.eps = in[7].value.number;
    int64_t shape[] = {sizes.shape[0], sizes.op.groups};
    call->results[1] = new_tensor(call, sizes.parameter_type, 2, shape, ROW_MAJOR);
    call->results[2] = new_rstd(call, sizes.parameter_type, 2, shape, sizes.op.eps);
    normkit_forward_args args = {
        .saved = {.mean = as_statistic(&sizes, vector_out(call->results[1])),
                  .rstd = as_statistic(&sizes, vector_out(call->results[2]))}};
    return forward(call, &sizes, x, gamma, beta, &args);
}

/* (grad_out, input, mean, rstd, weight, N, C, HxW, group, output_mask) */
bool group_norm_backward(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[1].tensor, rstd = in[3].tensor, gamma = in[4].tensor;
    const bool *wanted = in[9].wanted;
    problem sizes;
    return over_groups(x, &in[5], &sizes) && take_parameters(&sizes, x, &gamma, 1) &&
           in[2].tensor.handle && rstd.handle && (gamma.handle || !(wanted[1] || wanted[2])) &&
           backward(call, &sizes,
                    (backward_inputs){in[0].tensor, x, gamma, in[2].tensor, rstd,
                                      .eps = eps_of(rstd), .wanted = wanted});
}

/* ---- Batch norm, through which PyTorch also runs instance norm ---- */

static bool is_dense(tensor candidate) {
    return !candidate.handle || is_dense_in(candidate, ROW_MAJOR) ||
           is_dense_in(candidate, CHANNELS_LAST);
}

/* With `all_dense` PyTorch takes its fast way, and then prefers row-major where x is both. */
static bool over_batch(tensor x, bool all_dense, problem *made) {
    if (!x.dtype || x.rank < 2 || x.elements == 0) return false;
    layout order = !all_dense                  ? suggested_layout(x)
                   : is_dense_in(x, ROW_MAJOR) ? ROW_MAJOR
                                               : CHANNELS_LAST;
    *made = over_channels(normkit_batch_norm(), x, order);
    return true;
}

/* (input, weight, bias, running_mean, running_var, training, momentum, eps) -> (y, mean, rstd) */
bool batch_norm(aten_call *call) {
    const argument *in = call->arguments;
    tensor x = in[0].tensor, gamma = in[1].tensor, beta = in[2].tensor;
    tensor mean = in[3].tensor, var = in[4].tensor;
    bool training = in[5].value.flag, all_dense = true;
    for (int i = 0; i < 5; i++) all_dense = all_dense && is_dense(in[i].tensor);
    problem sizes;
    if (!over_batch(x, all_dense, &sizes) ||
        !take_parameters(&sizes, x, (tensor[]){gamma, beta, mean, var}, 4) ||
        !mean.handle != !var.handle || (training ? x.elements == sizes.shape[1] : !mean.handle))
        return false;
    sizes.op.eps = in[7].value.number;
    for (int place = 1; place <= 2; place++)
        call->results[place] = new_tensor(call, sizes.parameter_type, 1,
                                          &(int64_t){training ? sizes.shape[1] : 0}, ROW_MAJOR);
    normkit_forward_args args = {0};
    if (training) {
        sizes.op.momentum = in[6].value.number;
        args.saved.mean = vector_out(call->results[1]);
        args.saved.rstd = vector_out(call->results[2]);
        args.running_mean = vector_out(mean);
        args.running_var = vector_out(var);
    } else {
        args.given.mean = vector_in(call, mean);
        args.given.var = vector_in(call, var);
    }
    return forward(call, &sizes, x, gamma, beta, &args);
}

/* (grad_out, input, weight, running_mean, running_var, save_mean, save_invstd, train, eps,
 * output_mask) */
bool batch_norm_backward(aten_call *call) {
    const argument *in = call->arguments;
    tensor dy = in[0].tensor, x = in[1].tensor, gamma = in[2].tensor;
    bool training = in[7].value.flag;
    tensor mean = in[training ? 5 : 3].tensor, spread = in[training ? 6 : 4].tensor;
    bool all_dense = is_dense(x) && is_dense(dy) && suggested_layout(x) == suggested_layout(dy);
    problem sizes;
    if (!over_batch(x, all_dense, &sizes) || !mean.handle || !spread.handle ||
        !take_parameters(&sizes, x, (tensor[]){gamma, mean, spread}, 3))
        return false;
    backward_inputs inputs = {dy, x, gamma, .eps = in[8].value.number, .wanted = in[9].wanted};
    *(training ? &inputs.mean : &inputs.given_mean) = mean;
    *(training ? &inputs.rstd : &inputs.given_var) = spread;
    return backward(call, &sizes, inputs);
}
