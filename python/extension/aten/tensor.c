/* Reads PyTorch's tensors, and makes new ones with the strides that PyTorch would give them. */
#include "aten.h"

#include <stdlib.h>
#include <string.h>

void throw_runtime_error(const char *message) {
    pytorch.check(false, "normkit", __FILE__, __LINE__, message);
    __builtin_unreachable();
}

tensor read_tensor(pytorch_tensor *handle) {
    tensor found = {.handle = handle, .elements = 1};
    int32_t code;
    require(!pytorch.get_dim(handle, &found.rank) && !pytorch.get_sizes(handle, &found.shape) &&
                !pytorch.get_strides(handle, &found.strides) && !pytorch.get_dtype(handle, &code),
            "normkit cannot read a tensor's shape");
    for (normkit_dtype dtype = NORMKIT_F32; dtype <= NORMKIT_BF16 && !found.dtype; dtype++)
        if (pytorch.dtypes[dtype]() == code) found.dtype = dtype;
    for (int64_t axis = 0; axis < found.rank; axis++) found.elements *= found.shape[axis];
    return found;
}

/* Reading through a const pointer leaves a copy-on-write tensor shared. */
const void *data_of(tensor source) {
    const void *data = NULL;
    require(!pytorch.get_const_data(source.handle, &data), "a tensor has no memory to read");
    return data;
}

void *mutable_data_of(tensor destination) {
    void *data = NULL;
    require(!pytorch.get_mutable_data(destination.handle, &data),
            "a tensor has no memory to write");
    return data;
}

bool has_shape_of(tensor candidate, int64_t rank, const int64_t *shape) {
    return candidate.rank == rank &&
           memcmp(candidate.shape, shape, (size_t)rank * sizeof *shape) == 0;
}

/* The axis that is `depth` places out from the innermost. */
static int64_t axis_at(int64_t depth, int64_t rank, layout order) {
    if (order == ROW_MAJOR || depth == rank - 1) return rank - 1 - depth;
    return depth == 0 ? 1 : rank - depth;
}

static bool may_be_channels_last(tensor candidate) {
    return candidate.rank == 4 || candidate.rank == 5;
}

bool is_dense_in(tensor candidate, layout order) {
    if (order == CHANNELS_LAST && !may_be_channels_last(candidate)) return false;
    int64_t stride = 1;
    for (int64_t depth = 0; depth < candidate.rank; depth++) {
        int64_t axis = axis_at(depth, candidate.rank, order);
        if (candidate.shape[axis] != 1 && candidate.strides[axis] != stride) return false;
        stride *= candidate.shape[axis];
    }
    return true;
}

layout suggested_layout(tensor source) {
    if (!may_be_channels_last(source) || source.elements == 0 || source.strides[1] == 0)
        return ROW_MAJOR;
    int64_t least = source.strides[1];
    for (int64_t depth = 0; depth < source.rank; depth++) {
        int64_t axis = axis_at(depth, source.rank, CHANNELS_LAST);
        /* Samples of one element fit either layout, and count as row-major. */
        if (source.strides[axis] < least || (axis == 0 && least == source.strides[1]))
            return ROW_MAJOR;
        least = source.strides[axis] * source.shape[axis];
    }
    return CHANNELS_LAST;
}

/* A view of `storage`, or without one a tensor in memory of its own. */
static tensor make(aten_call *call, pytorch_tensor *storage, normkit_dtype dtype, int64_t rank,
                   const int64_t *shape, layout order) {
    int64_t few[NORMKIT_MAX_RANK];
    int64_t *strides = rank <= NORMKIT_MAX_RANK ? few : malloc((size_t)rank * sizeof *strides);
    require(strides != NULL, "not enough memory for a tensor's strides");
    for (int64_t depth = 0, stride = 1; depth < rank; depth++) {
        int64_t axis = axis_at(depth, rank, order);
        strides[axis] = stride;
        stride *= shape[axis] > 1 ? shape[axis] : 1;
    }
    pytorch_tensor *handle = NULL;
    int32_t failure = storage ? pytorch.reinterpret(storage, rank, shape, strides, 0, &handle)
                              : pytorch.empty_strided(rank, shape, strides, pytorch.dtypes[dtype](),
                                                      pytorch.cpu_device(), 0, &handle);
    if (strides != few) free(strides);
    /* Tools that look for the largest batch that fits know PyTorch's error by these words. */
    require(!failure, "DefaultCPUAllocator: can't allocate memory for a tensor of a norm");
    call->made[call->made_count++] = handle;
    return read_tensor(handle);
}

tensor new_tensor(aten_call *call, normkit_dtype dtype, int64_t rank, const int64_t *shape,
                  layout order) {
    return make(call, NULL, dtype, rank, shape, order);
}

tensor new_tensor_with_room(aten_call *call, normkit_dtype dtype, int64_t rank,
                            const int64_t *shape, int64_t spare) {
    int64_t elements = 1;
    for (int64_t axis = 0; axis < rank; axis++) elements *= shape[axis];
    tensor storage = new_tensor(call, dtype, 1, &(int64_t){elements + spare}, ROW_MAJOR);
    return make(call, storage.handle, dtype, rank, shape, ROW_MAJOR);
}

const void *dense_data_of(aten_call *call, tensor source, layout order) {
    const void *data = data_of(source);
    /* Weights mapped from a file, GPT-2's for one, lie at any offset. */
    if (is_dense_in(source, order) && (uintptr_t)data % normkit_dtype_size(source.dtype) == 0)
        return data;
    tensor copy = new_tensor(call, source.dtype, source.rank, source.shape, order);
    require(!pytorch.copy(copy.handle, source.handle, 0), "normkit cannot copy a tensor");
    return data_of(copy);
}
