/* What a kernel is told of a call, and how it finds an operand's elements. */
#ifndef NORMKIT_CUDA_CALL_CUH
#define NORMKIT_CUDA_CALL_CUH

#include "cuda/policy.h"
#include "plan/statistics.h"

#include <cuda_runtime.h>

#define DEVICE __device__ __forceinline__
/* For rare or costly work, which would otherwise be copied into each lane of each loop. */
#define OUT_OF_LINE static __device__ __attribute__((noinline, unused))

namespace normkit {

/* How an operand lies along a pack. Only an IRREGULAR one lacks a stride for each index. */
enum Access : int32_t { DENSE, BROADCAST, STRIDED, IRREGULAR };

/* Strides are in bytes. */
struct Operand {
    char *data;
    normkit_dtype dtype;
    Access access;
    int64_t index_strides[INDICES];
    int64_t dim_strides[MAX_DIMS];
};

struct Call {
    normkit_op op;
    bool from_y, frozen;
    bool weighs_elements; /* gamma varies within a cell. */
    uint32_t accumulate;
    uint32_t present;
    uint32_t kept_dims;
    int rank;
    int64_t extents[MAX_DIMS];
    Tiling tiling;
    Operand operands[ROLE_COUNT];

    DEVICE bool has(role which) const { return present >> which & 1; }
    DEVICE bool takes_mean() const {
        return op.method == NORMKIT_MEAN_VARIANCE || op.method == NORMKIT_MEAN_ONLY;
    }
};
static_assert(sizeof(Call) + sizeof(Fold) + 64 <= 4096, "the limit on a kernel's parameters");

/* The `number`th element of `dims`, in row-major order. */
struct Site {
    uint32_t dims;
    int64_t number;
};

OUT_OF_LINE int64_t offset_of(const Call &call, const int64_t *strides, Site site) {
    int64_t offset = 0;
    for (int dim = call.rank - 1; site.number != 0; dim--) {
        if (!(site.dims >> dim & 1)) continue;
        offset += site.number % call.extents[dim] * strides[dim];
        site.number /= call.extents[dim];
    }
    return offset;
}

DEVICE int64_t offset_of(const Call &call, role which, Site site) {
    return offset_of(call, call.operands[which].dim_strides, site);
}

DEVICE char *address_of(const Call &call, role which, Site site) {
    return call.operands[which].data + offset_of(call, which, site);
}

template <class Record> DEVICE Record &record_at(const Call &call, role which, Site site) {
    return *reinterpret_cast<Record *>(address_of(call, which, site));
}

/* A pack's first element, and how many of its lanes lie within the tensor. */
struct Place {
    int64_t index[INDICES];
    int width;
};

/* For any operand but an irregular one. */
DEVICE int64_t regular_offset(const Operand &operand, const Place &place) {
    int64_t offset = 0;
    for (int index = 0; index < INDICES; index++)
        offset += place.index[index] * operand.index_strides[index];
    return offset;
}

DEVICE int64_t lane_offset(const Call &call, role which, Place place, int lane) {
    const Operand &operand = call.operands[which];
    place.index[CELL_INNER] += call.tiling.columns ? lane : 0;
    place.index[SPAN_INNER] += call.tiling.columns ? 0 : lane;
    if (operand.access != IRREGULAR) return regular_offset(operand, place);
    int64_t offset = 0;
    for (int index = 0; index < INDICES; index++)
        offset += offset_of(call, which, {call.tiling.dims[index], place.index[index]});
    return offset;
}

DEVICE char *lane_address(const Call &call, role which, const Place &place, int lane) {
    return call.operands[which].data + lane_offset(call, which, place, lane);
}

} // namespace normkit

#endif
