/* Where packs lie in shared memory, and how those of any type and layout get there. */
#ifndef NORMKIT_CUDA_STAGING_CUH
#define NORMKIT_CUDA_STAGING_CUH

#include "cuda/gate.cuh"
#include "cuda/team.cuh"

#include <cuda_pipeline_primitives.h>

namespace normkit {

DEVICE uint4 &held_x(int held) { return shared_at<uint4>(0)[held]; }
DEVICE uint4 &held_dy(const Call &call, int held) {
    return shared_at<uint4>(call.tiling.shared.dy)[held];
}
DEVICE uint8_t &held_lanes(const Call &call, int held) {
    return shared_at<uint8_t>(call.tiling.shared.lanes)[held];
}

/* x + residual where the residual is f64 and the arithmetic otherwise f32. */
OUT_OF_LINE float wide_sum(const Call &call, Place place, int lane, float x, normkit_dtype type) {
    double residual = *reinterpret_cast<const double *>(lane_address(call, RESIDUAL, place, lane));
    return static_cast<float>(rounded_to(type, x + residual));
}

/* x + residual, rounded as it would be stored. */
template <int LANES> OUT_OF_LINE Pack<LANES> load_sum(const Call &call, Place place) {
    if (!call.has(RESIDUAL)) return load_any<LANES>(call, X, place);
    normkit_dtype type = call.operands[call.has(SUM) ? SUM : X].dtype;
    bool wide_residual = call.operands[RESIDUAL].dtype == NORMKIT_F64;
    Pack<LANES> sum = load_any<LANES>(call, X, place);
    if constexpr (LANES != 2) {
        if (wide_residual) {
            for (int lane = 0; lane < LANES; lane++)
                if (lane < place.width) sum[lane] = wide_sum(call, place, lane, sum[lane], type);
            return sum;
        }
    }
    sum = sum + load_any<LANES>(call, RESIDUAL, place);
    bool wide = wide_residual || call.operands[X].dtype == NORMKIT_F64;
    for (int lane = 0; lane < LANES; lane++)
        sum[lane] = rounded_to(type, wide ? sum[lane] : static_cast<float>(sum[lane]));
    return sum;
}

template <int LANES>
DEVICE void fetch(const Call &call, role which, const Place &place, uint4 &to) {
    if (const uint4 *vector = vector_at<LANES>(call.operands[which], call.tiling.held, place))
        __pipeline_memcpy_async(&to, vector, PACK_BYTES);
    else
        to = packed(call.tiling.held, gather<LANES>(call, which, place));
}

template <int LANES> DEVICE uint32_t live_lanes(const Call &call, const Place &place) {
    uint32_t lanes = (1U << place.width) - 1;
    if (!call.has(MASK)) return lanes;
    Pack<LANES> mask = gather<LANES>(call, MASK, place);
    for (int lane = 0; lane < LANES; lane++)
        if (mask[lane] == 0) lanes &= ~(1U << lane);
    return lanes;
}

/* A call with a gate holds f32 or f64. */
template <int LANES>
DEVICE uint4 times_gate(const Call &call, const Place &place, Pack<LANES> pack) {
    pack = pack * gate_at<LANES>(call, place).value;
    if (call.gates_first && !call.wide_gate)
        for (auto &lane : pack.lane) lane = static_cast<float>(lane);
    return same_bits<uint4>(pack);
}

/* A gate goes into x if it comes first, and otherwise into dy. Copies that are vectors are only
 * started. */
template <int LANES>
OUT_OF_LINE void stage_any(const Call &call, Place place, int held, bool with_dy) {
    if constexpr (LANES != 8) {
        if (call.gates_first) held_x(held) = times_gate(call, place, load_sum<LANES>(call, place));
        if (call.gates_last && with_dy)
            held_dy(call, held) = times_gate(call, place, load_any<LANES>(call, DY, place));
    }
    if (!call.gates_first && call.has(RESIDUAL))
        held_x(held) = packed(call.tiling.held, load_sum<LANES>(call, place));
    else if (!call.gates_first)
        fetch<LANES>(call, X, place, held_x(held));
    if (with_dy && !call.gates_last) fetch<LANES>(call, DY, place, held_dy(call, held));
    held_lanes(call, held) = static_cast<uint8_t>(live_lanes<LANES>(call, place));
}

} // namespace normkit

#endif
