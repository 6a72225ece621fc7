/* Makes up for Bochs 2.7, which lacks AVX-512's BF16 extension, and whose VCVTPS2PH rounds ties
 * away from 0 rather than to even. It is force-included in builds that run under emulate-avx512,
 * and is wrong for a real CPU. */
#ifndef NORMKIT_TESTS_SIMD_BOCHS_H
#define NORMKIT_TESTS_SIMD_BOCHS_H

#include <cpuid.h>

/* Leaf 7 gains a second part, which announces BF16. */
static inline int cpuid_with_bf16(unsigned leaf, unsigned part, unsigned *a, unsigned *b,
                                  unsigned *c, unsigned *d) {
    int known = __get_cpuid_count(leaf, part, a, b, c, d);
    if (leaf == 7) *a = part ? bit_AVX512BF16 : 1;
    return known;
}

#define __get_cpuid_count cpuid_with_bf16
#define __builtin_cpu_supports(name)                                                               \
    (__builtin_strcmp(name, "avx512bf16") == 0 || __builtin_cpu_supports(name))

#ifdef __AVX512F__

#include <immintrin.h>

/* Only a tie converts differently from the next float toward 0, which is taken if `away` is odd. */
static inline __m256i ties_to_even(__m512 v, __m256i away) {
    __m512 next =
        _mm512_castsi512_ps(_mm512_sub_epi32(_mm512_castps_si512(v), _mm512_set1_epi32(1)));
    __mmask16 odd = _mm256_test_epi16_mask(away, _mm256_set1_epi16(1));
    return _mm512_mask_cvtps_ph(away, odd, next, _MM_FROUND_TO_NEAREST_INT);
}

#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph(mask, v, rounding)                                                   \
    ties_to_even(v, _mm512_mask_cvtps_ph(_mm256_setzero_si256(), mask, v, rounding))

/* Both BF16 instructions flush subnormals and round to nearest, whatever the mode. */
static inline __m512 flushed(__m512i bits) {
    __mmask16 tiny = _mm512_testn_epi32_mask(bits, _mm512_set1_epi32(0x7f800000));
    return (__m512)_mm512_mask_and_epi32(bits, tiny, bits, _mm512_set1_epi32(-0x7fffffff - 1));
}

static inline __m256i to_bf16(__m512 v) {
    __m512i bits = (__m512i)flushed((__m512i)v), kept = _mm512_srli_epi32(bits, 16);
    __m512i tip =
        _mm512_add_epi32(_mm512_and_si512(kept, _mm512_set1_epi32(1)), _mm512_set1_epi32(0x7fff));
    __m512i rounded = _mm512_srli_epi32(_mm512_add_epi32(bits, tip), 16);
    __mmask16 nan = _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q);
    return _mm512_cvtepi32_epi16(_mm512_mask_or_epi32(rounded, nan, kept, _mm512_set1_epi32(0x40)));
}

/* Adds the product of each lane's upper halves. */
static __attribute__((noinline, unused)) __m512 plus_upper_product(__m512 sum, __m512i a,
                                                                   __m512i b) {
    const __m512i upper = _mm512_set1_epi32(-0x10000);
    __m512 result = _mm512_fmadd_round_ps(
        flushed(_mm512_and_si512(a, upper)), flushed(_mm512_and_si512(b, upper)),
        flushed((__m512i)sum), _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return flushed((__m512i)result);
}

#define _mm512_cvtne2ps_pbh(high, low)                                                             \
    _mm512_inserti64x4(_mm512_castsi256_si512(to_bf16(low)), to_bf16(high), 1)
#define _mm512_dpbf16_ps(sum, a, b)                                                                \
    plus_upper_product(plus_upper_product(sum, (__m512i)(a), (__m512i)(b)),                        \
                       _mm512_slli_epi32((__m512i)(a), 16), _mm512_slli_epi32((__m512i)(b), 16))

#endif

#endif
