/* The gate's function G, which is SiLU or the sigmoid, and its derivative. Normalizing can make a
 * small G large again, so unlike an activation it needs a small relative error. */
#ifndef NORMKIT_CUDA_GATE_CUH
#define NORMKIT_CUDA_GATE_CUH

#include "cuda/activation.cuh"

namespace normkit {

/* Of G's 8u, the exponential takes 4, the sum 1, the reciprocal 2 and the product 1. Below the
 * limit the sigmoid is 0, since subnormals are flushed.
 *
 * A ROUGH one may be 110 roundings further off. The bounds have room for that where the gate comes
 * after the norm of 16-bit data. */
template <bool ROUGH = false> DEVICE Point<float> quick_gate(bool is_sigmoid, float gate) {
    constexpr float LIMIT = 88, LN_2_HIGH = 0x1.62e43p-1F, LN_2_LOW = -0x1.05c61p-29F;
    gate = limited_below(gate, -LIMIT);
    /* e^-gate is 2^power (1 + rest). The addend keeps the rest positive, so that it can be
     * saturated, which is free and turns the NaN of an infinite gate into 0. */
    float power = fmaf(gate, -LOG2_E, ROUGH ? 0 : -0x1p-17F);
    float rest = __saturatef(fmaf(power, -LN_2_LOW, fmaf(power, -LN_2_HIGH, -gate)));
    float odds = quick_exp2(power);
    float sigmoid = quick_reciprocal(ROUGH ? 1 + odds : fmaf(odds, rest, 1) + odds);
    float slope = (ROUGH ? odds : fmaf(odds, rest, odds)) * sigmoid * sigmoid;
    if (is_sigmoid) return {sigmoid, slope};
    return {gate * sigmoid, fmaf(fminf(gate, LIMIT), slope, sigmoid)};
}

template <int LANES> struct GatePack { Pack<LANES> value, slope; };

/* In f32 unless the gate is wide, so that a product does not depend on the other views' types. */
template <int LANES> OUT_OF_LINE GatePack<LANES> gate_at(const Call &call, Place place) {
    GatePack<LANES> pack{load_any<LANES>(call, GATE, place), {}};
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        Point<float> narrow =
            quick_gate(call.gate_is_sigmoid(), static_cast<float>(pack.value[lane]));
        Point<RealOf<LANES>> point{narrow.value, narrow.slope};
        if constexpr (LANES == 2) {
            auto kind = call.gate_is_sigmoid() ? NORMKIT_SIGMOID : NORMKIT_SILU;
            if (call.wide_gate) point = curve_at<double>(kind, 0, 0, pack.value[lane]);
        }
        pack.value[lane] = point.value, pack.slope[lane] = point.slope;
    }
    return pack;
}

} // namespace normkit

#endif
