/* Stands in for CUDA's f16. */
#ifndef NORMKIT_TESTS_CUDA_FP16_H
#define NORMKIT_TESTS_CUDA_FP16_H

#include "narrow.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names. */
using __half = Narrow<NORMKIT_F16>;
inline float __half2float(__half value) { return narrow_value(NORMKIT_F16, value.bits); }
inline __half __double2half(double value) { return {narrow_bits(NORMKIT_F16, value)}; }
inline __half __float2half_rn(float value) { return __double2half(value); }
struct __half2 {
    __half x, y;
};
inline __half2 __floats2half2_rn(float x, float y) { return {__double2half(x), __double2half(y)}; }
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
