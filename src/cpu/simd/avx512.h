/* The register layer for AVX-512 F, BW, DQ and VL. simd.h states the contract. */
#ifndef NORMKIT_CPU_SIMD_AVX512_H
#define NORMKIT_CPU_SIMD_AVX512_H

#include "cpu/simd/x86.h"

#include <stdint.h>

/* NORMKIT_AVX512_BF16 adds that extension. The compiler's own macro will not do: a builder's -march
 * may set it for every unit. */

#define REG_HAS_MASKS 1
#define REG_RELOADS 1
#define NEAREST (_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)

#if NORMKIT_WIDE
typedef __m512d reg;
typedef __mmask8 lane_mask;
#define REG_LANES 8
#define TYPED(name) _mm512_##name##_pd
INLINE __m512i bits_of(reg v) { return _mm512_castpd_si512(v); }
INLINE reg from_bits(__m512i bits) { return _mm512_castsi512_pd(bits); }
INLINE lane_mask lanes_less(reg a, reg b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
#else
typedef __m512 reg;
typedef __mmask16 lane_mask;
#define REG_LANES 16
#define TYPED(name) _mm512_##name##_ps
INLINE __m512i bits_of(reg v) { return _mm512_castps_si512(v); }
INLINE reg from_bits(__m512i bits) { return _mm512_castsi512_ps(bits); }
INLINE lane_mask lanes_less(reg a, reg b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
#endif

INLINE reg reg_splat(real value) { return TYPED(set1)(value); }
INLINE reg reg_load(const void *from) { return TYPED(loadu)(from); }
INLINE void reg_store(void *to, reg v) { TYPED(storeu)(to, v); }
INLINE reg reg_add(reg a, reg b) { return TYPED(add)(a, b); }
INLINE reg reg_sub(reg a, reg b) { return TYPED(sub)(a, b); }
INLINE reg reg_mul(reg a, reg b) { return TYPED(mul)(a, b); }
INLINE reg reg_div(reg a, reg b) { return TYPED(div)(a, b); }
INLINE reg reg_fma(reg a, reg b, reg c) { return TYPED(fmadd)(a, b, c); }
INLINE reg reg_abs(reg v) { return TYPED(andnot)(reg_splat((real)-0.0), v); }
INLINE reg reg_min(reg limit, reg v) { return TYPED(min)(limit, v); }
INLINE reg reg_max(reg limit, reg v) { return TYPED(max)(limit, v); }
INLINE real reg_sum(reg v) { return TYPED(reduce_add)(v); }

INLINE reg reg_held(reg v) {
    __asm__("" : "+v"(v));
    return v;
}

/* The masked forms of this and others, because gcc's unoptimized plain ones trip its warnings. */
INLINE reg reg_round(reg v) { return TYPED(maskz_roundscale)((lane_mask)-1, v, NEAREST); }

INLINE reg reg_if_less(reg a, reg b, reg yes, reg no) {
    return TYPED(mask_blend)(lanes_less(a, b), no, yes);
}

INLINE uint32_t first_bits(int count) { return (uint32_t)((UINT64_C(1) << count) - 1); }

INLINE reg reg_first(reg v, int count) {
    int lanes = count < 0 ? 0 : count < REG_LANES ? count : REG_LANES;
    return TYPED(maskz_mov)((lane_mask)first_bits(lanes), v);
}

INLINE reg reg_load_bytes(const void *from, int bytes) {
    return from_bits(_mm512_maskz_loadu_epi16(first_bits(bytes >> 1), from));
}

INLINE void reg_store_bytes(void *to, reg v, int bytes) {
    _mm512_mask_storeu_epi16(to, first_bits(bytes >> 1), bits_of(v));
}

/* By quarters, because a whole register would need a multiple of 64. */
INLINE void reg_stream(void *to, reg v) {
    __m128i *quarters = to;
    stream_in_order(quarters, _mm512_castsi512_si128(bits_of(v)));
    stream_in_order(quarters + 1, _mm512_extracti32x4_epi32(bits_of(v), 1));
    stream_in_order(quarters + 2, _mm512_extracti32x4_epi32(bits_of(v), 2));
    stream_in_order(quarters + 3, _mm512_extracti32x4_epi32(bits_of(v), 3));
}

INLINE void reg_stream_aligned(void *to, reg v) { _mm512_stream_si512(to, bits_of(v)); }

INLINE reg where_nonzero(__m128i bytes, reg v) {
    return TYPED(maskz_mov)((lane_mask)_mm_test_epi8_mask(bytes, bytes), v);
}

#if NORMKIT_WIDE

INLINE reg reg_power_of_two(reg n) {
    return from_bits(_mm512_slli_epi64(bits_of(reg_add(n, reg_splat(0x1p52 + 1023))), 52));
}

INLINE reg reg_keep(reg v, const uint8_t *mask) {
    return where_nonzero(_mm_loadl_epi64((const void *)mask), v);
}

#else

INLINE reg reg_power_of_two(reg n) {
    return from_bits(_mm512_slli_epi32(bits_of(reg_add(n, reg_splat(0x1p23F + 127))), 23));
}

INLINE reg reg_keep(reg v, const uint8_t *mask) {
    return where_nonzero(_mm_loadu_si128((const void *)mask), v);
}

INLINE reg reg_load_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

/* One load serves both halves. */
INLINE __m512i loaded_once(const void *from) { return bits_of(reg_held(reg_load(from))); }

INLINE reg reg_load_bf16(const void *from, int half) {
#ifdef NORMKIT_AVX512_BF16
    /* One step on the cores that have that extension, but more on older ones. */
    __m512i places = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    places = _mm512_slli_epi32(_mm512_add_epi32(places, _mm512_set1_epi32(16 * half)), 16);
    return from_bits(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, places, loaded_once(from)));
#else
    __m256i halves = _mm256_loadu_si256((const __m256i *)from + half);
    return from_bits(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
#endif
}

INLINE reg reg_load_alternate_bf16(const void *from, int odd) {
    __m512i bits = loaded_once(from);
    return from_bits(odd ? _mm512_and_si512(bits, _mm512_set1_epi32(-0x10000))
                         : _mm512_slli_epi32(bits, 16));
}

INLINE __m256i to_f16(reg v) { return _mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT); }

INLINE reg reg_pack_f16(reg low, reg high) {
    return from_bits(_mm512_inserti64x4(_mm512_castsi256_si512(to_f16(low)), to_f16(high), 1));
}

#define REG_PACKS_ALTERNATE 1

#ifdef NORMKIT_AVX512_BF16

#define REG_HAS_BF16 1

INLINE reg reg_dot_bf16(reg a, reg b, reg sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)bits_of(a), (__m512bh)bits_of(b));
}

INLINE reg reg_pack_bf16_flushing(reg low, reg high) {
    return from_bits((__m512i)_mm512_cvtne2ps_pbh(high, low));
}

INLINE reg reg_least_bf16(reg least, reg bits) {
    __m512i sizes = _mm512_and_si512(_mm512_castps_si512(bits), _mm512_set1_epi16(0x7fff));
    return from_bits(_mm512_min_epu16(_mm512_castps_si512(least), sizes));
}

INLINE int reg_has_zero_bf16(reg bits) {
    return _mm512_testn_epi16_mask(_mm512_castps_si512(bits), _mm512_set1_epi16(0x7fff)) != 0;
}

/* The instruction flushes subnormals. With an exponent of 1 their other bits round alike, and it is
 * taken off again afterwards. */
INLINE reg reg_pack_bf16(reg low, reg high) {
    enum { SUBNORMAL = 0x20 };
    __mmask16 in_low = _mm512_mask_fpclass_ps_mask(0xffff, low, SUBNORMAL);
    __mmask16 in_high = _mm512_mask_fpclass_ps_mask(0xffff, high, SUBNORMAL);
    if (__builtin_expect(_kortestz_mask16_u8(in_low, in_high), 1))
        return reg_pack_bf16_flushing(low, high);
    reg least_normal = reg_splat(0x1p-126F);
    __m512i raised =
        bits_of(reg_pack_bf16_flushing(_mm512_mask_or_ps(low, in_low, low, least_normal),
                                       _mm512_mask_or_ps(high, in_high, high, least_normal)));
    return from_bits(_mm512_mask_sub_epi16(raised, _mm512_kunpackw(in_high, in_low), raised,
                                           _mm512_set1_epi16(0x80)));
}

INLINE reg reg_interleave_bf16(reg bits) {
    __m512i even = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m512i odd = _mm512_slli_epi32(_mm512_add_epi32(even, _mm512_set1_epi32(16)), 16);
    return from_bits(_mm512_permutexvar_epi16(_mm512_or_si512(even, odd), bits_of(bits)));
}

INLINE reg reg_pack_alternate_bf16(reg even, reg odd) {
    return reg_interleave_bf16(reg_pack_bf16(even, odd));
}

#else

/* With the kept and the dropped halves apart, 32 values round at once. */
INLINE reg rounded_halves(__m512i kept, __m512i dropped) {
    /* A NaN is cut short, since a carry could take it out of the NaNs. */
    __m512i magnitude = _mm512_and_si512(kept, _mm512_set1_epi16(0x7fff));
    __mmask32 finite = _mm512_cmplt_epu16_mask(magnitude, _mm512_set1_epi16(0x7f80));
    /* An odd last bit tips a tie over the half. */
    __m512i tipped = _mm512_or_si512(dropped, _mm512_and_si512(kept, _mm512_set1_epi16(1)));
    __mmask32 up = _mm512_mask_cmpgt_epu16_mask(finite, tipped, _mm512_set1_epi16(INT16_MIN));
    return from_bits(_mm512_mask_add_epi16(kept, up, kept, _mm512_set1_epi16(1)));
}

INLINE reg reg_pack_bf16(reg low, reg high) {
    __m512i separate =
        _mm512_broadcast_i32x4(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    __m512i a = _mm512_shuffle_epi8(bits_of(low), separate);
    __m512i b = _mm512_shuffle_epi8(bits_of(high), separate);
    __m512i dropped = _mm512_permutex2var_epi64(a, _mm512_set_epi64(14, 12, 10, 8, 6, 4, 2, 0), b);
    __m512i kept = _mm512_permutex2var_epi64(a, _mm512_set_epi64(15, 13, 11, 9, 7, 5, 3, 1), b);
    return rounded_halves(kept, dropped);
}

INLINE reg reg_pack_alternate_bf16(reg even, reg odd) {
    __m512i a = bits_of(even), b = bits_of(odd);
    return rounded_halves(_mm512_mask_blend_epi16(0xaaaaaaaa, _mm512_srli_epi32(a, 16), b),
                          _mm512_mask_blend_epi16(0xaaaaaaaa, a, _mm512_slli_epi32(b, 16)));
}

#endif

INLINE reg reg_convert_8(const void *from, bool is_signed) {
    __m128i bytes = _mm_loadu_si128(from);
    return _mm512_cvtepi32_ps(is_signed ? _mm512_cvtepi8_epi32(bytes)
                                        : _mm512_cvtepu8_epi32(bytes));
}

INLINE reg reg_load_8(const void *from, uint8_t flip) {
    __m512i lanes = _mm512_cvtepu8_epi32(_mm_loadu_si128(from));
    return from_bits(_mm512_xor_si512(lanes, _mm512_set1_epi32(0x4b000000 | flip)));
}

INLINE __m512i saturated_words(reg low, reg high, int zero_point) {
    __m512i words = _mm512_packs_epi32(_mm512_cvtps_epi32(low), _mm512_cvtps_epi32(high));
    return _mm512_adds_epi16(words, _mm512_set1_epi16((short)zero_point));
}

INLINE reg reg_pack_8(const reg *v, int zero_point, bool is_signed) {
    __m512i low = saturated_words(v[0], v[1], zero_point);
    __m512i high = saturated_words(v[2], v[3], zero_point);
    __m512i bytes = is_signed ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
    __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return from_bits(_mm512_permutexvar_epi32(order, bytes));
}

INLINE reg reg_add_bytes(reg terms, reg bytes) {
    return from_bits(
        _mm512_add_epi32(bits_of(terms), _mm512_sad_epu8(bits_of(bytes), _mm512_setzero_si512())));
}

INLINE reg reg_add_byte_squares(reg squares, reg bytes) {
    __m512i even = _mm512_and_si512(bits_of(bytes), _mm512_set1_epi16(0xff));
    __m512i odd = _mm512_srli_epi16(bits_of(bytes), 8);
    __m512i four = _mm512_add_epi32(_mm512_madd_epi16(even, even), _mm512_madd_epi16(odd, odd));
    return from_bits(_mm512_add_epi32(bits_of(squares), four));
}

/* The terms are in the low halves of 64-bit lanes, so one reduction serves both. */
INLINE uint64_t reg_byte_totals(reg terms, reg squares) {
    __m512i shifted = _mm512_slli_epi64(bits_of(squares), 32);
    __m512i both = _mm512_mask_add_epi32(bits_of(terms), 0xaaaa, bits_of(squares), shifted);
    return (uint64_t)_mm512_reduce_add_epi64(both);
}

#define REG_TRANSPOSES 1
INLINE reg reg_load_fours(const float *from, int64_t step) {
    reg v = _mm512_broadcast_f32x4(_mm_loadu_ps(from));
    v = _mm512_mask_broadcast_f32x4(v, 0x00f0, _mm_loadu_ps(from + step));
    v = _mm512_mask_broadcast_f32x4(v, 0x0f00, _mm_loadu_ps(from + 2 * step));
    return _mm512_mask_broadcast_f32x4(v, 0xf000, _mm_loadu_ps(from + 3 * step));
}
INLINE reg reg_mix_fours(reg a, reg b, bool upper) {
    return upper ? _mm512_unpackhi_ps(a, b) : _mm512_unpacklo_ps(a, b);
}

typedef __m512d dreg;
INLINE dreg dreg_splat(double value) { return _mm512_set1_pd(value); }
INLINE dreg dreg_low(reg v) { return _mm512_cvtps_pd(_mm512_castps512_ps256(v)); }
INLINE dreg dreg_high(reg v) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(v, 1)); }
INLINE dreg dreg_load_f32(const float *from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
INLINE dreg dreg_load(const double *from) { return _mm512_loadu_pd(from); }
INLINE void dreg_store(double *to, dreg v) { _mm512_storeu_pd(to, v); }
INLINE dreg dreg_add(dreg a, dreg b) { return _mm512_add_pd(a, b); }
INLINE dreg dreg_mul(dreg a, dreg b) { return _mm512_mul_pd(a, b); }
INLINE dreg dreg_fma(dreg a, dreg b, dreg c) { return _mm512_fmadd_pd(a, b, c); }
INLINE dreg dreg_sub(dreg a, dreg b) { return _mm512_sub_pd(a, b); }
INLINE dreg dreg_div(dreg a, dreg b) { return _mm512_div_pd(a, b); }
INLINE dreg dreg_sqrt(dreg v) { return _mm512_sqrt_pd(v); }
INLINE dreg dreg_abs(dreg v) { return _mm512_andnot_pd(dreg_splat(-0.0), v); }
INLINE dreg dreg_max(dreg limit, dreg v) { return _mm512_max_pd(limit, v); }
INLINE void dreg_store_f32(float *to, dreg v) { _mm256_storeu_ps(to, _mm512_cvtpd_ps(v)); }
INLINE unsigned dreg_less(dreg a, dreg b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }

INLINE dreg dreg_if_less(dreg a, dreg b, dreg yes, dreg no) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
}

INLINE void dreg_load_pairs(const double *from, int64_t step, dreg *first, dreg *second) {
    dreg even = _mm512_castps_pd(reg_load_fours((const float *)from, 4 * step));
    dreg odd = _mm512_castps_pd(reg_load_fours((const float *)(from + step), 4 * step));
    *first = _mm512_unpacklo_pd(even, odd);
    *second = _mm512_unpackhi_pd(even, odd);
}

INLINE reg reg_narrowed(dreg low, dreg high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high),
                              1);
}

INLINE double dreg_sum(dreg v) {
    __m256d half = _mm256_add_pd(_mm512_castpd512_pd256(v), _mm512_extractf64x4_pd(v, 1));
    __m128d pair = _mm_add_pd(_mm256_castpd256_pd128(half), _mm256_extractf128_pd(half, 1));
    return _mm_cvtsd_f64(_mm_add_sd(pair, _mm_unpackhi_pd(pair, pair)));
}

INLINE dreg added_halves(dreg a, dreg b) {
    return dreg_add(_mm512_shuffle_f64x2(a, b, 0x44), _mm512_shuffle_f64x2(a, b, 0xee));
}

INLINE dreg added_quarters(dreg a, dreg b) {
    return dreg_add(_mm512_shuffle_f64x2(a, b, 0x88), _mm512_shuffle_f64x2(a, b, 0xdd));
}

#define REG_HAS_ROOT_ESTIMATE 1
INLINE reg reg_estimate_inverse_root(reg v) { return _mm512_maskz_rsqrt14_ps(0xffff, v); }

INLINE reg reg_sqrt(reg v) { return _mm512_sqrt_ps(v); }
INLINE unsigned reg_less(reg a, reg b) { return lanes_less(a, b); }

INLINE reg mixed_pairs(reg a, reg b) {
    return reg_add(_mm512_shuffle_ps(a, b, 0x88), _mm512_shuffle_ps(a, b, 0xdd));
}

INLINE reg mixed_quarters(reg a, reg b) {
    return reg_add(_mm512_shuffle_f32x4(a, b, 0x88), _mm512_shuffle_f32x4(a, b, 0xdd));
}

INLINE reg mixed_four(const reg *v) {
    return mixed_pairs(mixed_pairs(v[0], v[1]), mixed_pairs(v[2], v[3]));
}

INLINE reg reg_sums(const reg *v) {
    return mixed_quarters(mixed_quarters(mixed_four(v), mixed_four(v + 4)),
                          mixed_quarters(mixed_four(v + 8), mixed_four(v + 12)));
}

INLINE dreg dreg_sums(const dreg *v) {
    dreg even = added_quarters(added_halves(v[0], v[2]), added_halves(v[4], v[6]));
    dreg odd = added_quarters(added_halves(v[1], v[3]), added_halves(v[5], v[7]));
    return dreg_add(_mm512_unpacklo_pd(even, odd), _mm512_unpackhi_pd(even, odd));
}

#endif

#endif
