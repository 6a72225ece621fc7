/* Makes up for a fault in Bochs 2.7, whose VCVTPS2PH rounds ties away from 0 rather than to even.
 * It is force-included in builds that run under emulate-avx512, and is wrong for a real CPU. */
#if defined(__AVX512F__) && !defined(NORMKIT_TESTS_SIMD_BOCHS_F16_H)
#define NORMKIT_TESTS_SIMD_BOCHS_F16_H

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

#endif
