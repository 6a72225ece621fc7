/* The register layer for AVX2 with FMA and F16C. simd.h states the contract. */
#ifndef NORMKIT_CPU_SIMD_AVX2_H
#define NORMKIT_CPU_SIMD_AVX2_H

#include "cpu/simd/x86.h"

#include <string.h>

#define REG_MASKS_LOADS 1
#define REG_RELOADS 1

#if NORMKIT_WIDE
typedef __m256d reg;
#define REG_LANES 4
#define TYPED(name) _mm256_##name##_pd
INLINE __m256i bits_of(reg v) { return _mm256_castpd_si256(v); }
INLINE reg from_bits(__m256i bits) { return _mm256_castsi256_pd(bits); }
#else
typedef __m256 reg;
#define REG_LANES 8
#define TYPED(name) _mm256_##name##_ps
INLINE __m256i bits_of(reg v) { return _mm256_castps_si256(v); }
INLINE reg from_bits(__m256i bits) { return _mm256_castsi256_ps(bits); }
#endif

INLINE reg reg_splat(real value) { return TYPED(set1)(value); }
INLINE reg reg_load(const void *from) { return from_bits(_mm256_loadu_si256(from)); }
INLINE void reg_store(void *to, reg v) { _mm256_storeu_si256(to, bits_of(v)); }
INLINE reg reg_add(reg a, reg b) { return TYPED(add)(a, b); }
INLINE reg reg_sub(reg a, reg b) { return TYPED(sub)(a, b); }
INLINE reg reg_mul(reg a, reg b) { return TYPED(mul)(a, b); }
INLINE reg reg_div(reg a, reg b) { return TYPED(div)(a, b); }
INLINE reg reg_fma(reg a, reg b, reg c) { return TYPED(fmadd)(a, b, c); }
INLINE reg reg_abs(reg v) { return TYPED(andnot)(reg_splat((real)-0.0), v); }
INLINE reg reg_min(reg limit, reg v) { return TYPED(min)(limit, v); }
INLINE reg reg_max(reg limit, reg v) { return TYPED(max)(limit, v); }

INLINE reg reg_held(reg v) {
    __asm__("" : "+x"(v));
    return v;
}

INLINE reg reg_round(reg v) {
    return TYPED(round)(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE reg reg_if_less(reg a, reg b, reg yes, reg no) {
    return TYPED(blendv)(no, yes, TYPED(cmp)(a, b, _CMP_LT_OQ));
}

INLINE __m256i first_words(int words) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE reg reg_first(reg v, int count) {
    return TYPED(and)(v, from_bits(first_words(count * (8 / REG_LANES))));
}

INLINE reg reg_load_bytes(const void *from, int bytes) {
    __m256i whole = first_words(bytes >> 2);
    __m256i bits = _mm256_maskload_epi32(from, whole);
    if (bytes & 2) {
        uint16_t last;
        memcpy(&last, (const char *)from + bytes - 2, sizeof last);
        __m256i word = _mm256_xor_si256(whole, first_words((bytes >> 2) + 1));
        bits = _mm256_or_si256(bits, _mm256_and_si256(word, _mm256_set1_epi32(last)));
    }
    return from_bits(bits);
}

/* By halves, because a masked store takes dozens of micro-operations on AMD cores. */
INLINE void reg_store_bytes(void *to, reg v, int bytes) {
    char *next = to;
    __m128i rest = _mm256_castsi256_si128(bits_of(v));
    if (bytes & 16) {
        memcpy(next, &rest, 16);
        rest = _mm256_extracti128_si256(bits_of(v), 1);
        next += 16;
    }
    if (bytes & 8) {
        _mm_storel_epi64((void *)next, rest);
        rest = _mm_srli_si128(rest, 8);
        next += 8;
    }
    if (bytes & 4) {
        int32_t word = _mm_cvtsi128_si32(rest);
        memcpy(next, &word, 4);
        rest = _mm_srli_si128(rest, 4);
        next += 4;
    }
    if (bytes & 2) {
        uint16_t last = (uint16_t)_mm_cvtsi128_si32(rest);
        memcpy(next, &last, 2);
    }
}

INLINE void reg_stream(void *to, reg v) {
    stream_in_order(to, _mm256_castsi256_si128(bits_of(v)));
    stream_in_order((__m128i *)to + 1, _mm256_extracti128_si256(bits_of(v), 1));
}

INLINE void reg_stream_aligned(void *to, reg v) { _mm256_stream_si256(to, bits_of(v)); }

INLINE double sum_of_doubles(__m256d v) {
    __m128d half = _mm_add_pd(_mm256_castpd256_pd128(v), _mm256_extractf128_pd(v, 1));
    return _mm_cvtsd_f64(_mm_add_sd(half, _mm_unpackhi_pd(half, half)));
}

#if NORMKIT_WIDE

INLINE reg reg_power_of_two(reg n) {
    return from_bits(_mm256_slli_epi64(bits_of(reg_add(n, reg_splat(0x1p52 + 1023))), 52));
}

INLINE reg reg_keep(reg v, const uint8_t *mask) {
    int32_t bytes;
    memcpy(&bytes, mask, sizeof bytes);
    __m256i lanes = _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(bytes));
    return TYPED(andnot)(from_bits(_mm256_cmpeq_epi64(lanes, _mm256_setzero_si256())), v);
}

INLINE real reg_sum(reg v) { return sum_of_doubles(v); }

#else

INLINE reg reg_power_of_two(reg n) {
    return from_bits(_mm256_slli_epi32(bits_of(reg_add(n, reg_splat(0x1p23F + 127))), 23));
}

INLINE reg reg_keep(reg v, const uint8_t *mask) {
    __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)mask));
    return TYPED(andnot)(from_bits(_mm256_cmpeq_epi32(lanes, _mm256_setzero_si256())), v);
}

INLINE real reg_sum(reg v) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

#define REG_LOADS_16 1
/* The last value is loaded apart even where the words had it: with a branch, kernels are a
 * twentieth larger. */
INLINE reg reg_load_16(const uint16_t *from, int count) {
    __m256i places = _mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m256i beyond = _mm256_sub_epi16(places, _mm256_set1_epi16((short)count));
    __m256i is_last = _mm256_cmpeq_epi16(beyond, _mm256_set1_epi16(-1));
    /* A word is loaded if its upper half is negative. */
    __m256i words = _mm256_maskload_epi32((const void *)from, beyond);
    uint16_t last;
    memcpy(&last, from + count - 1, sizeof last);
    return from_bits(_mm256_blendv_epi8(words, _mm256_set1_epi16((short)last), is_last));
}

INLINE reg reg_load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

INLINE reg reg_load_bf16(const void *from, int half) {
    __m256i spread = _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7, -1,
                                      -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from + half));
    return from_bits(_mm256_shuffle_epi8(twice, spread));
}

INLINE reg reg_load_alternate_bf16(const void *from, int odd) {
    __m256i bits = bits_of(reg_held(reg_load(from)));
    return from_bits(odd ? _mm256_and_si256(bits, _mm256_set1_epi32(-0x10000))
                         : _mm256_slli_epi32(bits, 16));
}

INLINE reg reg_pack_f16(reg low, reg high) {
    return from_bits(_mm256_setr_m128i(_mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT),
                                       _mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT)));
}

#define REG_STORES_F16 1
INLINE void reg_store_f16(void *to, reg v) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* With the kept and the dropped halves apart, sixteen values round at once. */
INLINE __m256i rounded_halves(__m256i kept, __m256i dropped) {
    /* An even last bit tips a tie under the half. */
    __m256i tipped = _mm256_subs_epu16(dropped, _mm256_andnot_si256(kept, _mm256_set1_epi16(1)));
    /* A carry must not leave the NaNs. This stops a negative one, and saturation a positive. */
    kept = _mm256_min_epu16(kept, _mm256_set1_epi16((int16_t)0xffc0));
    return _mm256_adds_epi16(kept, _mm256_srli_epi16(tipped, 15));
}

INLINE reg reg_pack_bf16(reg low, reg high) {
    __m256i separate = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    /* Clang would merge these with the next two shuffles, into eight. */
    __m256i a = bits_of(reg_held(from_bits(_mm256_shuffle_epi8(bits_of(low), separate))));
    __m256i b = bits_of(reg_held(from_bits(_mm256_shuffle_epi8(bits_of(high), separate))));
    __m256i rounded = rounded_halves(_mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(a, b));
    return from_bits(_mm256_permute4x64_epi64(rounded, 0xd8));
}

#define REG_PACKS_ALTERNATE 1
INLINE reg reg_pack_alternate_bf16(reg even, reg odd) {
    __m256i a = bits_of(even), b = bits_of(odd);
    return from_bits(rounded_halves(_mm256_blend_epi16(_mm256_srli_epi32(a, 16), b, 0xaa),
                                    _mm256_blend_epi16(a, _mm256_slli_epi32(b, 16), 0xaa)));
}

INLINE reg reg_convert_8(const void *from, bool is_signed) {
    __m128i bytes = _mm_loadl_epi64(from);
    return _mm256_cvtepi32_ps(is_signed ? _mm256_cvtepi8_epi32(bytes)
                                        : _mm256_cvtepu8_epi32(bytes));
}

INLINE reg reg_load_8(const void *from, uint8_t flip) {
    __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
    return from_bits(_mm256_xor_si256(lanes, _mm256_set1_epi32(0x4b000000 | flip)));
}

INLINE __m256i saturated_words(reg low, reg high, int zero_point) {
    __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
    return _mm256_adds_epi16(words, _mm256_set1_epi16((short)zero_point));
}

#define REG_PACKS_BY_FOURS 1
INLINE reg reg_unpack_by_fours(reg bytes, int quarter) {
    __m256i zero = _mm256_setzero_si256(), exponent = _mm256_set1_epi16(0x4b00);
    __m256i words = quarter / 2 ? _mm256_unpackhi_epi8(bits_of(bytes), zero)
                                : _mm256_unpacklo_epi8(bits_of(bytes), zero);
    return from_bits(quarter % 2 ? _mm256_unpackhi_epi16(words, exponent)
                                 : _mm256_unpacklo_epi16(words, exponent));
}

INLINE reg reg_pack_by_fours(const reg *v, int zero_point, bool is_signed) {
    __m256i low = saturated_words(v[0], v[1], zero_point);
    __m256i high = saturated_words(v[2], v[3], zero_point);
    return from_bits(is_signed ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high));
}

INLINE reg reg_pack_8(const reg *v, int zero_point, bool is_signed) {
    __m256i bytes = bits_of(reg_pack_by_fours(v, zero_point, is_signed));
    return from_bits(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

INLINE reg reg_add_bytes(reg terms, reg bytes) {
    return from_bits(
        _mm256_add_epi32(bits_of(terms), _mm256_sad_epu8(bits_of(bytes), _mm256_setzero_si256())));
}

INLINE reg reg_add_byte_squares(reg squares, reg bytes) {
    __m256i even = _mm256_and_si256(bits_of(bytes), _mm256_set1_epi16(0xff));
    __m256i odd = _mm256_srli_epi16(bits_of(bytes), 8);
    __m256i four = _mm256_add_epi32(_mm256_madd_epi16(even, even), _mm256_madd_epi16(odd, odd));
    return from_bits(_mm256_add_epi32(bits_of(squares), four));
}

INLINE uint64_t reg_byte_totals(reg terms, reg squares) {
    __m256i pairs = _mm256_add_epi32(bits_of(squares), _mm256_slli_epi64(bits_of(squares), 32));
    __m256i both = _mm256_blend_epi32(bits_of(terms), pairs, 0xaa);
    __m128i half = _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    return (uint64_t)_mm_cvtsi128_si64(_mm_add_epi32(half, _mm_unpackhi_epi64(half, half)));
}

#define REG_TRANSPOSES 1
INLINE reg reg_load_fours(const float *from, int64_t step) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from)),
                                _mm_loadu_ps(from + step), 1);
}
INLINE reg reg_mix_fours(reg a, reg b, bool upper) {
    return upper ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
}

typedef __m256d dreg;
INLINE dreg dreg_splat(double value) { return _mm256_set1_pd(value); }
INLINE dreg dreg_low(reg v) { return _mm256_cvtps_pd(_mm256_castps256_ps128(v)); }
INLINE dreg dreg_high(reg v) { return _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1)); }
INLINE dreg dreg_load_f32(const float *from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
INLINE dreg dreg_load(const double *from) { return _mm256_loadu_pd(from); }
INLINE void dreg_store(double *to, dreg v) { _mm256_storeu_pd(to, v); }
INLINE dreg dreg_add(dreg a, dreg b) { return _mm256_add_pd(a, b); }
INLINE dreg dreg_mul(dreg a, dreg b) { return _mm256_mul_pd(a, b); }
INLINE dreg dreg_fma(dreg a, dreg b, dreg c) { return _mm256_fmadd_pd(a, b, c); }
INLINE dreg dreg_sub(dreg a, dreg b) { return _mm256_sub_pd(a, b); }
INLINE dreg dreg_div(dreg a, dreg b) { return _mm256_div_pd(a, b); }
INLINE dreg dreg_sqrt(dreg v) { return _mm256_sqrt_pd(v); }
INLINE dreg dreg_abs(dreg v) { return _mm256_andnot_pd(dreg_splat(-0.0), v); }
INLINE dreg dreg_max(dreg limit, dreg v) { return _mm256_max_pd(limit, v); }
INLINE void dreg_store_f32(float *to, dreg v) { _mm_storeu_ps(to, _mm256_cvtpd_ps(v)); }
INLINE double dreg_sum(dreg v) { return sum_of_doubles(v); }

INLINE unsigned dreg_less(dreg a, dreg b) {
    return (unsigned)_mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ));
}

INLINE dreg dreg_if_less(dreg a, dreg b, dreg yes, dreg no) {
    return _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, _CMP_LT_OQ));
}

INLINE void dreg_load_pairs(const double *from, int64_t step, dreg *first, dreg *second) {
    dreg even = _mm256_setr_m128d(_mm_loadu_pd(from), _mm_loadu_pd(from + 2 * step));
    dreg odd = _mm256_setr_m128d(_mm_loadu_pd(from + step), _mm_loadu_pd(from + 3 * step));
    *first = _mm256_unpacklo_pd(even, odd);
    *second = _mm256_unpackhi_pd(even, odd);
}

INLINE reg reg_narrowed(dreg low, dreg high) {
    return _mm256_setr_m128(_mm256_cvtpd_ps(low), _mm256_cvtpd_ps(high));
}

INLINE dreg added_halves(dreg a, dreg b) {
    return dreg_add(_mm256_blend_pd(a, b, 0xc), _mm256_permute2f128_pd(a, b, 0x21));
}

INLINE reg reg_sqrt(reg v) { return _mm256_sqrt_ps(v); }

INLINE unsigned reg_less(reg a, reg b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

INLINE reg mixed_pairs(reg a, reg b) {
    return reg_add(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd));
}

INLINE reg reg_sums(const reg *v) {
    reg a = mixed_pairs(mixed_pairs(v[0], v[1]), mixed_pairs(v[2], v[3]));
    reg b = mixed_pairs(mixed_pairs(v[4], v[5]), mixed_pairs(v[6], v[7]));
    return reg_add(_mm256_blend_ps(a, b, 0xf0), _mm256_permute2f128_ps(a, b, 0x21));
}

INLINE dreg dreg_sums(const dreg *v) {
    dreg even = added_halves(v[0], v[2]), odd = added_halves(v[1], v[3]);
    return dreg_add(_mm256_unpacklo_pd(even, odd), _mm256_unpackhi_pd(even, odd));
}

#endif

#endif
