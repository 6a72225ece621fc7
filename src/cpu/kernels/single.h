/* The bits of one f32. */
#ifndef NORMKIT_CPU_KERNELS_SINGLE_H
#define NORMKIT_CPU_KERNELS_SINGLE_H

#include "cpu/simd/simd.h"

#include <math.h>

typedef union single {
    float value;
    int32_t bits;
} single;

/* An inexact result gets an odd last bit, so that rounding it again to fewer bits equals rounding
 * the original once. */
INLINE float rounded_to_odd(double value) {
    single nearest = {(float)value};
    double excess = fabs((double)nearest.value) - fabs(value);
    nearest.bits = (nearest.bits - (excess > 0)) | (excess > 0) | (excess < 0);
    return nearest.value;
}

#endif
