/* The register layer for NEON on little-endian AArch64. simd.h states the contract. */
#ifndef NORMKIT_CPU_SIMD_NEON_H
#define NORMKIT_CPU_SIMD_NEON_H

#include <arm_neon.h>
#include <stdint.h>
#include <string.h>

#if NORMKIT_WIDE
typedef float64x2_t reg;
#define REG_LANES 2
#define TYPED(name) name##_f64
INLINE uint8x16_t bits_of(reg v) { return vreinterpretq_u8_f64(v); }
INLINE reg from_bits(uint8x16_t bits) { return vreinterpretq_f64_u8(bits); }
#else
typedef float32x4_t reg;
#define REG_LANES 4
#define TYPED(name) name##_f32
INLINE uint8x16_t bits_of(reg v) { return vreinterpretq_u8_f32(v); }
INLINE reg from_bits(uint8x16_t bits) { return vreinterpretq_f32_u8(bits); }
#endif

INLINE reg reg_splat(real value) { return TYPED(vdupq_n)(value); }
INLINE reg reg_load(const void *from) { return from_bits(vld1q_u8(from)); }
INLINE void reg_store(void *to, reg v) { vst1q_u8(to, bits_of(v)); }
INLINE reg reg_add(reg a, reg b) { return TYPED(vaddq)(a, b); }
INLINE reg reg_sub(reg a, reg b) { return TYPED(vsubq)(a, b); }
INLINE reg reg_mul(reg a, reg b) { return TYPED(vmulq)(a, b); }
INLINE reg reg_div(reg a, reg b) { return TYPED(vdivq)(a, b); }
INLINE reg reg_fma(reg a, reg b, reg c) { return TYPED(vfmaq)(c, a, b); }
INLINE reg reg_abs(reg v) { return TYPED(vabsq)(v); }
INLINE reg reg_min(reg limit, reg v) { return TYPED(vminq)(limit, v); }
INLINE reg reg_max(reg limit, reg v) { return TYPED(vmaxq)(limit, v); }
INLINE real reg_sum(reg v) { return TYPED(vaddvq)(v); }
INLINE reg reg_round(reg v) { return TYPED(vrndnq)(v); }

INLINE reg reg_if_less(reg a, reg b, reg yes, reg no) {
    return TYPED(vbslq)(TYPED(vcltq)(a, b), yes, no);
}

INLINE reg reg_first(reg v, int count) {
    static const int32_t words[] = {0, 1, 2, 3};
    int32x4_t lanes = NORMKIT_WIDE ? vshrq_n_s32(vld1q_s32(words), 1) : vld1q_s32(words);
    uint32x4_t kept = vcltq_s32(lanes, vdupq_n_s32(count));
    return from_bits(vandq_u8(bits_of(v), vreinterpretq_u8_u32(kept)));
}

/* Copies of fixed sizes through general registers avoid a call and a trip through the stack. */
INLINE reg reg_load_bytes(const void *from, int bytes) {
    uint64_t whole = 0;
    uint32_t word = 0;
    uint16_t last = 0;
    if (bytes & 8) memcpy(&whole, from, 8);
    if (bytes & 4) memcpy(&word, (const char *)from + (bytes & 8), 4);
    if (bytes & 2) memcpy(&last, (const char *)from + (bytes & 12), 2);
    uint64_t rest = word | (uint64_t)last << 8 * (bytes & 4);
    return from_bits(
        vcombine_u8(vcreate_u8(bytes & 8 ? whole : rest), vcreate_u8(bytes & 8 ? rest : 0)));
}

INLINE void reg_store_bytes(void *to, reg v, int bytes) {
    uint64x2_t halves = vreinterpretq_u64_u8(bits_of(v));
    uint64_t whole = vgetq_lane_u64(halves, 0);
    uint64_t rest = bytes & 8 ? vgetq_lane_u64(halves, 1) : whole;
    uint32_t word = (uint32_t)rest;
    uint16_t last = (uint16_t)(rest >> 8 * (bytes & 4));
    if (bytes & 8) memcpy(to, &whole, 8);
    if (bytes & 4) memcpy((char *)to + (bytes & 8), &word, 4);
    if (bytes & 2) memcpy((char *)to + (bytes & 12), &last, 2);
}

/* No intrinsic bypasses the cache, and Arm's cores notice a run of stores by themselves. */
INLINE void reg_stream(void *to, reg v) { reg_store(to, v); }
INLINE void reg_stream_aligned(void *to, reg v) { reg_store(to, v); }
INLINE void reg_stream_16(void *to, const void *from) { memcpy(to, from, 16); }
INLINE void reg_stream_fence(void) {}

INLINE reg reg_keep(reg v, const uint8_t *mask) {
    static const uint8_t words[] = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
    uint8x16_t lanes = NORMKIT_WIDE ? vshrq_n_u8(vld1q_u8(words), 1) : vld1q_u8(words);
    uint32_t bytes = 0;
    memcpy(&bytes, mask, REG_LANES);
    uint8x16_t spread = vqtbl1q_u8(vreinterpretq_u8_u32(vdupq_n_u32(bytes)), lanes);
    return from_bits(vandq_u8(bits_of(v), vtstq_u8(spread, spread)));
}

#if NORMKIT_WIDE

INLINE reg reg_power_of_two(reg n) {
    reg biased = reg_add(n, reg_splat(0x1p52 + 1023));
    return vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(biased), 52));
}

#else

INLINE reg reg_power_of_two(reg n) {
    reg biased = reg_add(n, reg_splat(0x1p23F + 127));
    return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(biased), 23));
}

INLINE reg reg_load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE reg reg_load_bf16(const void *from, int half) {
    uint16x8_t bits = vreinterpretq_u16_u8(vld1q_u8(from));
    return vreinterpretq_f32_u32(vshll_n_u16(half ? vget_high_u16(bits) : vget_low_u16(bits), 16));
}

INLINE reg reg_load_alternate_bf16(const void *from, int odd) {
    uint32x4_t bits = vreinterpretq_u32_u8(vld1q_u8(from));
    return vreinterpretq_f32_u32(odd ? vandq_u32(bits, vdupq_n_u32(0xffff0000))
                                     : vshlq_n_u32(bits, 16));
}

INLINE reg reg_pack_f16(reg low, reg high) {
    return vreinterpretq_f32_f16(vcvt_high_f16_f32(vcvt_f16_f32(low), high));
}

/* Separates the kept and the dropped halves first, so that eight values round at once. */
INLINE reg reg_pack_bf16(reg low, reg high) {
    uint16x8_t dropped = vuzp1q_u16(vreinterpretq_u16_f32(low), vreinterpretq_u16_f32(high));
    uint16x8_t kept = vuzp2q_u16(vreinterpretq_u16_f32(low), vreinterpretq_u16_f32(high));
    /* A NaN is cut short, since a carry could take it out of the NaNs. */
    uint16x8_t finite = vcltq_u16(vandq_u16(kept, vdupq_n_u16(0x7fff)), vdupq_n_u16(0x7f80));
    /* An odd last bit tips a tie over the half. A comparison that holds gives -1. */
    uint16x8_t tipped = vorrq_u16(dropped, vandq_u16(kept, vdupq_n_u16(1)));
    uint16x8_t up = vcgtq_u16(tipped, vdupq_n_u16(0x8000));
    return vreinterpretq_f32_u16(vsubq_u16(kept, vandq_u16(up, finite)));
}

INLINE uint8x8_t four_bytes(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vcreate_u8(word);
}

INLINE reg reg_convert_8(const void *from, bool is_signed) {
    uint8x8_t bytes = four_bytes(from);
    int16x8_t words =
        is_signed ? vmovl_s8(vreinterpret_s8_u8(bytes)) : vreinterpretq_s16_u16(vmovl_u8(bytes));
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(words)));
}

INLINE reg reg_load_8(const void *from, uint8_t flip) {
    uint8x8_t bytes = veor_u8(four_bytes(from), vdup_n_u8(flip));
    uint32x4_t lanes = vaddw_u16(vdupq_n_u32(0x4b000000), vget_low_u16(vmovl_u8(bytes)));
    return vreinterpretq_f32_u32(lanes);
}

INLINE uint8x8_t saturated_bytes(reg low, reg high, int zero_point, bool is_signed) {
    int16x8_t words = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(low)), vcvtnq_s32_f32(high));
    words = vqaddq_s16(words, vdupq_n_s16((int16_t)zero_point));
    return is_signed ? vreinterpret_u8_s8(vqmovn_s16(words)) : vqmovun_s16(words);
}

INLINE reg reg_pack_8(const reg *v, int zero_point, bool is_signed) {
    return from_bits(vcombine_u8(saturated_bytes(v[0], v[1], zero_point, is_signed),
                                 saturated_bytes(v[2], v[3], zero_point, is_signed)));
}

INLINE reg add_pairs(reg sums, uint16x8_t terms) {
    return vreinterpretq_f32_u32(vpadalq_u16(vreinterpretq_u32_f32(sums), terms));
}

INLINE reg reg_add_bytes(reg terms, reg bytes) {
    return add_pairs(terms, vpaddlq_u8(bits_of(bytes)));
}

INLINE reg reg_add_byte_squares(reg squares, reg bytes) {
    uint8x16_t all = bits_of(bytes);
    squares = add_pairs(squares, vmull_u8(vget_low_u8(all), vget_low_u8(all)));
    return add_pairs(squares, vmull_high_u8(all, all));
}

INLINE uint64_t reg_byte_totals(reg terms, reg squares) {
    return vaddvq_u32(vreinterpretq_u32_f32(terms)) |
           (uint64_t)vaddvq_u32(vreinterpretq_u32_f32(squares)) << 32;
}

typedef float64x2_t dreg;
INLINE dreg dreg_splat(double value) { return vdupq_n_f64(value); }
INLINE dreg dreg_low(reg v) { return vcvt_f64_f32(vget_low_f32(v)); }
INLINE dreg dreg_high(reg v) { return vcvt_high_f64_f32(v); }
INLINE dreg dreg_load_f32(const float *from) { return vcvt_f64_f32(vld1_f32(from)); }
INLINE dreg dreg_load(const double *from) { return vld1q_f64(from); }
INLINE void dreg_store(double *to, dreg v) { vst1q_f64(to, v); }
INLINE dreg dreg_add(dreg a, dreg b) { return vaddq_f64(a, b); }
INLINE dreg dreg_mul(dreg a, dreg b) { return vmulq_f64(a, b); }
INLINE dreg dreg_fma(dreg a, dreg b, dreg c) { return vfmaq_f64(c, a, b); }
INLINE dreg dreg_sub(dreg a, dreg b) { return vsubq_f64(a, b); }
INLINE dreg dreg_div(dreg a, dreg b) { return vdivq_f64(a, b); }
INLINE dreg dreg_sqrt(dreg v) { return vsqrtq_f64(v); }
INLINE dreg dreg_abs(dreg v) { return vabsq_f64(v); }
INLINE dreg dreg_max(dreg limit, dreg v) { return vmaxq_f64(limit, v); }
INLINE void dreg_store_f32(float *to, dreg v) { vst1_f32(to, vcvt_f32_f64(v)); }
INLINE double dreg_sum(dreg v) { return vaddvq_f64(v); }

INLINE unsigned dreg_less(dreg a, dreg b) {
    uint64x2_t less = vcltq_f64(a, b);
    return (unsigned)((vgetq_lane_u64(less, 0) & 1) | (vgetq_lane_u64(less, 1) & 2));
}

INLINE dreg dreg_if_less(dreg a, dreg b, dreg yes, dreg no) {
    return vbslq_f64(vcltq_f64(a, b), yes, no);
}

INLINE void dreg_load_pairs(const double *from, int64_t step, dreg *first, dreg *second) {
    *first = vzip1q_f64(dreg_load(from), dreg_load(from + step));
    *second = vzip2q_f64(dreg_load(from), dreg_load(from + step));
}

INLINE reg reg_narrowed(dreg low, dreg high) { return vcvt_high_f32_f64(vcvt_f32_f64(low), high); }

INLINE reg reg_sqrt(reg v) { return vsqrtq_f32(v); }

INLINE unsigned reg_less(reg a, reg b) {
    return vaddvq_u32(vandq_u32(vcltq_f32(a, b), (uint32x4_t){1, 2, 4, 8}));
}

INLINE reg reg_sums(const reg *v) {
    return vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));
}

INLINE dreg dreg_sums(const dreg *v) { return vpaddq_f64(v[0], v[1]); }

#endif

#endif
