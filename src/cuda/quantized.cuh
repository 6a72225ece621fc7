/* Takes packs of y to s8 or an 8-bit float, by their row's scale. */
#ifndef NORMKIT_CUDA_QUANTIZED_CUH
#define NORMKIT_CUDA_QUANTIZED_CUH

#include "cuda/team.cuh"
#include "plan/scales.h"

namespace normkit {

/* The largest |y| so far, or NaN if any was. */
struct Largest {
    float value;

    DEVICE void take(float y) { value = limited_below(value, fabsf(y)); }
};

DEVICE Largest merged(Largest a, Largest b) { return {limited_below(a.value, b.value)}; }

/* One instruction, since magnitudes have the order of their bits. */
DEVICE Largest merged_across_warp(Largest own, int /*threads*/) {
    return same_bits<Largest>(__reduce_max_sync(0xffffffff, same_bits<uint32_t>(own)));
}

/* Those of `scale_for` and `factor_for`, for a finite peak. One step of Newton's method rounds each
 * quotient as a division would. */
struct QuickScale {
    float scale, factor;

    static DEVICE QuickScale of(const Call &call, float peak) {
        float scale = peak * call.per_largest_q;
        scale = fmaxf(fmaf(fmaf(scale, -call.largest_q, peak), call.per_largest_q, scale), FLT_MIN);
        float factor = quick_reciprocal(scale);
        factor = fmaf(fmaf(scale, -factor, 1), factor, factor);
        return peak == 0 ? QuickScale{} : QuickScale{scale, factor};
    }
};

template <int LANES> struct alignas(LANES) Bytes { uint32_t words[LANES / 4]; };

/* Calls use(encode), where encode(y) gives the Bytes of a pack times `factor`. That must be within
 * the type's range, and `factor` 0 or at least 2^-118. */
template <int LANES, class Use>
DEVICE void with_encoder(normkit_dtype type, float factor, Use use) {
    auto by_pairs = [&](auto pair_of, uint32_t places) {
        use([&](const Pack<LANES> &y) {
            Bytes<LANES> bytes;
            for (int i = 0; i < LANES; i += 4)
                bytes.words[i / 4] =
                    __byte_perm(pair_of(y[i], y[i + 1]), pair_of(y[i + 2], y[i + 3]), places);
            return bytes;
        });
    };
    if (type == NORMKIT_S8) {
        /* The last bit of the addend is worth 1. */
        auto rounded = [&](float y) { return same_bits<uint32_t>(fmaf(y, factor, 0x1.8p23F)); };
        return by_pairs([&](float a, float b) { return __byte_perm(rounded(a), rounded(b), 0x40); },
                        0x5410);
    }
    /* sm_80 has no conversion to these. E5M2 is the upper half of an f16, and so is E4M3 over 2^8,
     * but for a 0 after its sign. Adding half a step to the truncated f16 rounds only once. */
    bool is_e4 = type == NORMKIT_F8_E4M3FN;
    uint32_t shift = opaque(is_e4 ? 2 : 1);
    factor *= is_e4 ? 0x1p-8F : 1;
    by_pairs(
        [&](float a, float b) {
            uint32_t halves = truncated_halves(a * factor, b * factor);
            return selected_bits(0x80008000, halves, halves * shift + 0x00800080);
        },
        0x7531);
}

} // namespace normkit

#endif
