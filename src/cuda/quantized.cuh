/* Takes packs of y to s8 or an 8-bit float, by their row's scale. The machine code for sm_80 has no
 * conversion to those floats, so all three are rounded by an addition. */
#ifndef NORMKIT_CUDA_QUANTIZED_CUH
#define NORMKIT_CUDA_QUANTIZED_CUH

#include "cuda/pack.cuh"
#include "plan/scales.h"

namespace normkit {

/* The largest |y| so far, as bits, among which NaN is the largest of all. */
struct Largest {
    uint32_t bits;

    DEVICE void take(float y) { *this = merged(*this, {same_bits<uint32_t>(fabsf(y))}); }
    friend DEVICE Largest merged(Largest a, Largest b) {
        return {a.bits > b.bits ? a.bits : b.bits};
    }
};

class Quantizer {
  public:
    /* The scale is that of `scale_for`, found without f64. */
    DEVICE Quantizer(normkit_dtype type, Largest largest) : type_(type) {
        auto peak = same_bits<float>(largest.bits);
        scale_ = !(peak <= FLT_MAX) ? NAN
                 : peak == 0        ? 0
                                    : fmaxf(peak / largest_value(type), FLT_MIN);
        factor_ = peak == 0 ? 0 : 1 / scale_;
    }

    DEVICE float scale() const { return scale_; }

    /* A byte for each lane. Nothing needs saturating, since the scale keeps it in range. */
    template <int LANES>
    DEVICE void encode(const Pack<LANES> &y, uint32_t (&words)[LANES / 4]) const {
        if (RARELY(isnan(scale_))) {
            for (uint32_t &word : words) word = type_ == NORMKIT_S8 ? 0 : 0x7f7f7f7f;
        } else if (type_ == NORMKIT_S8) {
            for (int i = 0; i < LANES / 4; i++)
                words[i] = __byte_perm(integers(y[4 * i], y[4 * i + 1]),
                                       integers(y[4 * i + 2], y[4 * i + 3]), 0x5410);
        } else {
            for (int i = 0; i < LANES / 4; i++)
                words[i] = __byte_perm(floats(y[4 * i], y[4 * i + 1]),
                                       floats(y[4 * i + 2], y[4 * i + 3]), 0x7531);
        }
    }

  private:
    normkit_dtype type_;
    float scale_, factor_;

    /* In bytes 0 and 1. The last bit of the addend is worth 1. */
    DEVICE uint32_t integers(float first, float second) const {
        auto rounded = [&](float y) { return same_bits<uint32_t>(fmaf(y, factor_, 0x1.8p23F)); };
        return __byte_perm(rounded(first), rounded(second), 0x0040);
    }

    /* In bytes 1 and 3. E5M2 is the upper half of an f16. So is E4M3 over 2^8, with a 0 after its
     * sign. The last bit of the addend is worth one step of the type. */
    DEVICE uint32_t floats(float first, float second) const {
        bool is_e4 = type_ == NORMKIT_F8_E4M3FN;
        float least_normal = is_e4 ? 0x1p-6F : 0x1p-14F, addend = is_e4 ? 0x1.8p20F : 0x1.8p21F;
        auto rounded = [&](float y) {
            float q = y * factor_;
            float binade =
                fmaxf(same_bits<float>(same_bits<uint32_t>(q) & 0x7f800000), least_normal);
            return fmaf(binade, -addend, fmaf(binade, addend, q)) * (is_e4 ? 0x1p-8F : 1);
        };
        auto halves = same_bits<uint32_t>(__floats2half2_rn(rounded(first), rounded(second)));
        return (halves & 0x80008000) | (halves << is_e4 & 0x7fff7fff);
    }
};

} // namespace normkit

#endif
