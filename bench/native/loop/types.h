/* The element type that loops.c is compiled for, which one of LOOP_f32 and its like names. The
 * 16-bit conversions are integer arithmetic, since compilers vectorize that. */
#ifndef NORMKIT_BENCH_LOOP_TYPES_H
#define NORMKIT_BENCH_LOOP_TYPES_H

#include "../elements.h"

#ifdef LOOP_f64
typedef double real;
#else
typedef float real;
#endif

/* `term` is the type of short sums of x and x^2. */
#if defined(LOOP_s8) || defined(LOOP_u8)
#ifdef LOOP_s8
typedef int8_t stored;
enum { LEAST = INT8_MIN };
#else
typedef uint8_t stored;
enum { LEAST = 0 };
#endif
typedef int32_t term;
static inline term get(stored value) { return value; }
static inline stored put(real value) {
    real from_least = fminf(fmaxf(value - LEAST + 0.5F, 0), UINT8_MAX);
    return (stored)((int32_t)from_least + LEAST);
}
#elif defined(LOOP_bf16)
typedef uint16_t stored;
typedef real term;
static inline term get(stored value) { return float_of((uint32_t)value << 16); }
static inline stored put(real value) {
    uint32_t bits = bits_of(value);
    return (stored)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
#elif defined(LOOP_f16)
typedef uint16_t stored;
typedef real term;
/* Subnormals are flushed, since arithmetic on them is slow. */
enum { F16_LEAST_NORMAL = 0x400, F16_BIAS_GAP = (127 - 15) << 10 };
static inline term get(stored value) {
    uint32_t size = value & 0x7fffU;
    return float_of((value & 0x8000U) << 16 |
                    (size < F16_LEAST_NORMAL ? 0 : (size + F16_BIAS_GAP) << 13));
}
static inline stored put(real value) {
    uint32_t bits = bits_of(value);
    int32_t size = (int32_t)(((bits & 0x7fffffff) + 0x1000) >> 13) - F16_BIAS_GAP;
    return (stored)((bits >> 16 & 0x8000) | (uint32_t)(size < F16_LEAST_NORMAL ? 0 : size));
}
#else
typedef real stored;
typedef real term;
static inline term get(stored value) { return value; }
static inline stored put(real value) { return value; }
#endif

static inline real real_of(stored value) { return (real)get(value); }

#endif
