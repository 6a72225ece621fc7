/* Stands in for CUDA's bf16. */
#ifndef NORMKIT_TESTS_CUDA_BF16_H
#define NORMKIT_TESTS_CUDA_BF16_H

#include "narrow.h"

#include <math.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names. */
using __nv_bfloat16 = Narrow<NORMKIT_BF16>;
inline float __bfloat162float(__nv_bfloat16 value) {
    return narrow_value(NORMKIT_BF16, value.bits);
}
inline __nv_bfloat16 __double2bfloat16(double value) { return {narrow_bits(NORMKIT_BF16, value)}; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return __double2bfloat16(value); }
struct __nv_bfloat162 {
    __nv_bfloat16 x, y;
};
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
    return {__double2bfloat16(x), __double2bfloat16(y)};
}
inline __nv_bfloat162 __habs2(__nv_bfloat162 pair) {
    return __floats2bfloat162_rn(fabsf(__bfloat162float(pair.x)), fabsf(__bfloat162float(pair.y)));
}
inline __nv_bfloat162 __hmax2(__nv_bfloat162 a, __nv_bfloat162 b) {
    return __floats2bfloat162_rn(fmaxf(__bfloat162float(a.x), __bfloat162float(b.x)),
                                 fmaxf(__bfloat162float(a.y), __bfloat162float(b.y)));
}
inline __nv_bfloat162 __hmin2(__nv_bfloat162 a, __nv_bfloat162 b) {
    return __floats2bfloat162_rn(fminf(__bfloat162float(a.x), __bfloat162float(b.x)),
                                 fminf(__bfloat162float(a.y), __bfloat162float(b.y)));
}
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
