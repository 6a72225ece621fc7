/* What a kernel is told of a call, and how it finds an operand's elements. */
#ifndef NORMKIT_CUDA_CALL_CUH
#define NORMKIT_CUDA_CALL_CUH

#include "cuda/route.h"
#include "plan/statistics.h"

#include <cuda_runtime.h>

#define DEVICE __device__ __forceinline__
/* For rare or costly work, which would otherwise be copied into each lane of each loop. */
#define OUT_OF_LINE static __device__ __attribute__((noinline, unused))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

namespace normkit {

DEVICE int at_most(int most, int64_t count) {
    return count < most ? static_cast<int>(count) : most;
}

/* How an operand lies along a pack. Only an IRREGULAR one lacks a stride for each index. */
enum Access : int32_t { DENSE, BROADCAST, STRIDED, IRREGULAR };

/* A pack's first element, and how many of its lanes lie within the tensor. */
struct Place {
    int64_t index[INDICES];
    int width;
};

/* Strides are in bytes. */
struct Operand {
    char *data;
    normkit_dtype dtype;
    Access access;
    int64_t index_strides[INDICES];
    int64_t dim_strides[MAX_DIMS];

    /* For any but an irregular operand. */
    DEVICE int64_t offset_of(const Place &place) const {
        int64_t offset = 0;
        for (int index = 0; index < INDICES; index++)
            offset += place.index[index] * index_strides[index];
        return offset;
    }
};

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__ __forceinline__
#else
#define ANYWHERE
#endif

/* By role. A kernel's parameters have no room for all, so three roles of each direction share. */
class Operands {
  public:
    ANYWHERE Operand &operator[](int which) { return slots_[slot_of(which)]; }
    ANYWHERE const Operand &operator[](int which) const { return slots_[slot_of(which)]; }

  private:
    static constexpr int SHARED = 3;
    static_assert(PARTIAL_SUMS - SHARED == RUNNING_MEAN && TOTAL_SUMS - SHARED == RUNNING_VAR &&
                      TOTAL_INDEX - SHARED == Y_SCALE,
                  "the roles' order");
    static ANYWHERE int slot_of(int which) {
        return which < Y_SCALE ? which : which == Y_SCALE ? DGATE : which - SHARED;
    }
    Operand slots_[ROLE_COUNT - SHARED];
};

/* A plain call's strides, modulo 2^32: in packs for data, and in bytes for parameters. A step moves
 * by `step`, and by `wrap` as well where it starts a new SPAN_OUTER. */
struct PlainStrides {
    uint32_t strip_outer, strip_inner, step, wrap;
};

/* How a plain call's gamma and beta lie, where they vary within a cell. */
enum ParameterForm : int32_t { HELD_VECTORS, F32_VECTORS, HELD_SCALARS, F32_SCALARS };

/* Whether forward can take the loop of lines.cuh, and with what lines. */
enum Folding : int32_t { UNFOLDED, BY_CELL, BY_CHANNEL };

/* Divides numbers below 2^31 by multiplying (Granlund and Montgomery). */
struct Divisor {
    uint32_t value, multiplier, shift;

    DEVICE uint32_t quotient(uint32_t number) const {
        return static_cast<uint32_t>(uint64_t{number} * multiplier >> (shift & 63));
    }
};

/* For the rows kernels: mean = sum * mean_share, var = squares * var_share, and
 * rstd = 1 / max(sqrt(var + eps_inside) + eps_outside, eps_floor). */
template <class Real> struct RowFactors {
    Real mean_share, var_share, eps_inside, eps_outside, eps_floor;
};

struct Call {
    normkit_op op;
    float narrow_a, narrow_b; /* The activation's, for f32 arithmetic. ReLU has become a clamp. */
    bool from_y, frozen;
    bool gates_first, gates_last;
    bool wide_gate;       /* It or x + residual is f64. */
    bool parameters_vary; /* gamma or beta does, within a cell. */
    bool weighs_elements; /* gamma does. */
    bool plain;           /* See worker.cuh. */
    bool wraps;           /* A plain call's data jumps where SPAN_OUTER moves on. */
    bool aligned;         /* In a rows kernel, each pack of each operand is. */
    bool reversed;        /* The last tiles come first. */
    uint32_t accumulate;
    uint32_t present;
    uint32_t kept_dims;
    int rank;
    int64_t extents[MAX_DIMS];
    Tiling tiling;
    Divisor by_strip_blocks, by_inner_strips, by_inner_steps;
    /* In a plain call, all data but x lie alike, as do gamma and beta. */
    PlainStrides x_strides, data_strides, parameter_strides;
    ParameterForm parameter_form;
    Folding folding;
    Rows rows;
    RowFactors<float> narrow_factors;
    RowFactors<double> wide_factors;
    float largest_q, per_largest_q; /* With y_scale: of y's type, and its reciprocal. */
    Operands operands;

    DEVICE bool has(role which) const { return present >> which & 1; }
    template <class Real> DEVICE const RowFactors<Real> &factors() const {
        if constexpr (sizeof(Real) == sizeof(double))
            return wide_factors;
        else
            return narrow_factors;
    }
    DEVICE bool gate_is_sigmoid() const { return op.flags & NORMKIT_GATE_SIGMOID; }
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

/* A number beyond the dims is a fault. It stops the kernel, since any offset would be wrong. */
OUT_OF_LINE int64_t offset_of(const Call &call, const int64_t *strides, Site site) {
    int64_t offset = 0;
    for (int dim = call.rank - 1; dim >= 0 && site.number != 0; dim--) {
        if (!(site.dims >> dim & 1)) continue;
        offset += site.number % call.extents[dim] * strides[dim];
        site.number /= call.extents[dim];
    }
    if (RARELY(site.number != 0)) __trap();
    return offset;
}

DEVICE int64_t offset_of(const Call &call, role which, Site site) {
    return offset_of(call, call.operands[which].dim_strides, site);
}

/* One of the tiling's cells, which is quicker to find than its site. */
struct Cell {
    int64_t outer, inner;
};

DEVICE Site site_of(const Call &call, Cell cell) {
    const Tiling &tiling = call.tiling;
    return {tiling.dims[CELL_OUTER] | tiling.dims[CELL_INNER],
            cell.outer * tiling.extents[CELL_INNER] + cell.inner};
}

DEVICE int64_t offset_of(const Call &call, role which, Cell cell) {
    const Operand &operand = call.operands[which];
    if (operand.access == IRREGULAR) return offset_of(call, which, site_of(call, cell));
    return operand.offset_of({{cell.outer, cell.inner, 0, 0}, 1});
}

/* `Where` is a Site or a Cell, here and elsewhere. */
template <class Where> DEVICE char *address_of(const Call &call, role which, Where where) {
    return call.operands[which].data + offset_of(call, which, where);
}

template <class Record, class Where>
DEVICE Record &record_at(const Call &call, role which, Where where) {
    return *reinterpret_cast<Record *>(address_of(call, which, where));
}

DEVICE int64_t lane_offset(const Call &call, role which, Place place, int lane) {
    const Operand &operand = call.operands[which];
    place.index[CELL_INNER] += call.tiling.columns ? lane : 0;
    place.index[SPAN_INNER] += call.tiling.columns ? 0 : lane;
    if (operand.access != IRREGULAR) return operand.offset_of(place);
    int64_t offset = 0;
    for (int index = 0; index < INDICES; index++)
        offset += offset_of(call, which, Site{call.tiling.dims[index], place.index[index]});
    return offset;
}

DEVICE char *lane_address(const Call &call, role which, const Place &place, int lane) {
    return call.operands[which].data + lane_offset(call, which, place, lane);
}

} // namespace normkit

#endif
