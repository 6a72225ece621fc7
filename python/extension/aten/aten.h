/* What the files behind normkit.torch.enable() share. None of them needs Python or its lock.
 *
 * PyTorch's errors are C++ exceptions, which pass through these functions. So whatever a call makes
 * is listed in its aten_call, which is released on either way out. */
#ifndef NORMKIT_PYTHON_ATEN_H
#define NORMKIT_PYTHON_ATEN_H

#include "pytorch.h"

enum { MOST_ARGUMENTS = 10, MOST_RESULTS = 3, MOST_MADE = 12 };

typedef struct tensor {
    pytorch_tensor *handle; /* NULL for None. */
    normkit_dtype dtype;    /* NORMKIT_ABSENT for None, and for a type that is not a float. */
    int64_t rank, elements;
    const int64_t *shape, *strides;
} tensor;

/* An operator's argument, in the member that its type calls for. */
typedef struct argument {
    tensor tensor;
    pytorch_value value; /* As PyTorch sent it, or what its optional holds. */
    bool is_none;
    int64_t *items; /* Of a list of integers. */
    size_t item_count;
    bool wanted[MOST_RESULTS]; /* An output mask. */
} argument;

typedef struct aten_call {
    argument arguments[MOST_ARGUMENTS];
    tensor results[MOST_RESULTS]; /* Among `made`. One with no handle is returned undefined. */
    pytorch_tensor *made[MOST_MADE];
    int made_count;
} aten_call;

/* ---- tensor.c: reading and making tensors ---- */

typedef enum layout { ROW_MAJOR, CHANNELS_LAST } layout;

_Noreturn void throw_runtime_error(const char *message);

static inline void require(bool holds, const char *message) {
    if (!holds) throw_runtime_error(message);
}

tensor read_tensor(pytorch_tensor *handle);
const void *data_of(tensor source);
void *mutable_data_of(tensor destination);
bool has_shape_of(tensor candidate, int64_t rank, const int64_t *shape);
bool is_dense_in(tensor candidate, layout order);
/* What Tensor::suggest_memory_format answers, by which PyTorch lays out results. */
layout suggested_layout(tensor source);

tensor new_tensor(aten_call *call, normkit_dtype dtype, int64_t rank, const int64_t *shape,
                  layout order);
/* A row-major tensor whose storage goes on for `spare` elements. */
tensor new_tensor_with_room(aten_call *call, normkit_dtype dtype, int64_t rank,
                            const int64_t *shape, int64_t spare);
/* The tensor's elements, aligned and dense in that layout: its own if they are so, else a copy. */
const void *dense_data_of(aten_call *call, tensor source, layout order);

/* ---- saved.c: the statistics that autograd keeps ---- */

/* An rstd that remembers the eps it is made with. */
tensor new_rstd(aten_call *call, normkit_dtype dtype, int64_t rank, const int64_t *shape,
                double eps);
/* NaN for an rstd that new_rstd did not make, or that has been copied since. */
double eps_of(tensor rstd);
/* Replaces args->saved, a dense mean and rstd, with moments where they are too coarse for the
 * accuracy bounds. `eps` is forward's, or NaN. Sets op->eps to go with the statistics. */
void sharpen_statistics(aten_call *call, double eps, normkit_op *op, normkit_backward_args *args);

/* ---- kernels.c: the operators on normkit. Each gives false to leave a call to PyTorch. ---- */

bool layer_norm(aten_call *call);
bool layer_norm_backward(aten_call *call);
bool rms_norm(aten_call *call);
bool rms_norm_backward(aten_call *call);
bool group_norm(aten_call *call);
bool group_norm_backward(aten_call *call);
bool batch_norm(aten_call *call);
bool batch_norm_backward(aten_call *call);

/* ---- originals.c: the same operators on PyTorch's own kernels ---- */

/* Gives NULL, or the name of a kernel that this PyTorch lacks. */
const char *find_originals(void);
void original_layer_norm(aten_call *call);
void original_layer_norm_backward(aten_call *call);
void original_rms_norm(aten_call *call);
void original_group_norm(aten_call *call);
void original_group_norm_backward(aten_call *call);
void original_batch_norm(aten_call *call);
void original_batch_norm_backward(aten_call *call);

#endif
