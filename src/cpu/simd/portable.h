/* The register layer in plain C, for any CPU. simd.h states the contract.
 *
 * Each function is a branch-free loop over 16 bytes, which a compiler can make one instruction. */
#ifndef NORMKIT_CPU_SIMD_PORTABLE_H
#define NORMKIT_CPU_SIMD_PORTABLE_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#if NORMKIT_WIDE
#define REG_LANES 2
typedef uint64_t real_bits;
#else
#define REG_LANES 4
typedef uint32_t real_bits;
#endif

/* Vector types compile several times faster than such loops. Elsewhere they may flush subnormals,
 * or be spelled out lane by lane. */
#if defined(__SSE2__) || defined(__aarch64__)
#define HAS_VECTOR_TYPES 1
typedef real real_vector __attribute__((vector_size(16)));
typedef real_bits bits_vector __attribute__((vector_size(16)));
#else
#define HAS_VECTOR_TYPES 0
#endif

typedef union reg {
#if HAS_VECTOR_TYPES
    real_vector whole;
#endif
    real lane[REG_LANES];
} reg;

/* gcc vectorizes a comparison only in a loop that it has not unrolled; clang wants it unrolled. */
#ifdef __clang__
#define ROLLED
#else
#define ROLLED _Pragma("GCC unroll 1")
#endif
#define EACH_LANE ROLLED for (int i = 0; i < REG_LANES; i++)

INLINE real_bits bits_of(real value) {
    real_bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE real from_bits(real_bits bits) {
    real value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Without the instruction, fma() is a slow library call. */
INLINE double double_fma(double a, double b, double c) {
#ifdef FP_FAST_FMA
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

#if HAS_VECTOR_TYPES

#define ARITHMETIC(name, sign)                                                                     \
    INLINE reg name(reg a, reg b) { return (reg){a.whole sign b.whole}; }

INLINE reg reg_splat(real value) { return (reg){value * ((real_vector){0} + 1)}; }

INLINE reg reg_load(const void *from) {
    real_vector whole;
    memcpy(&whole, from, sizeof whole);
    return (reg){whole};
}

INLINE void reg_store(void *to, reg v) {
    real_vector whole = v.whole;
    memcpy(to, &whole, sizeof whole);
}

INLINE reg reg_if_less(reg a, reg b, reg yes, reg no) {
    bits_vector less = (bits_vector)(a.whole < b.whole);
    return (reg){(real_vector)((less & (bits_vector)yes.whole) | (~less & (bits_vector)no.whole))};
}

#else

#define ARITHMETIC(name, sign)                                                                     \
    INLINE reg name(reg a, reg b) {                                                                \
        EACH_LANE a.lane[i] = a.lane[i] sign b.lane[i];                                            \
        return a;                                                                                  \
    }

INLINE reg reg_splat(real value) {
    reg v;
    EACH_LANE v.lane[i] = value;
    return v;
}

INLINE reg reg_load(const void *from) {
    reg v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void reg_store(void *to, reg v) { memcpy(to, &v, sizeof v); }

INLINE reg reg_if_less(reg a, reg b, reg yes, reg no) {
    EACH_LANE {
        real first = yes.lane[i], second = no.lane[i];
        a.lane[i] = a.lane[i] < b.lane[i] ? first : second;
    }
    return a;
}

#endif

#define SELDOM static __attribute__((noinline, unused))

SELDOM reg reg_load_bytes(const void *from, int bytes) {
    reg v = reg_splat(0);
    memcpy(&v, from, (size_t)bytes);
    return v;
}

SELDOM void reg_store_bytes(void *to, reg v, int bytes) { memcpy(to, &v, (size_t)bytes); }
INLINE void reg_stream(void *to, reg v) { reg_store(to, v); }
INLINE void reg_stream_aligned(void *to, reg v) { reg_store(to, v); }
INLINE void reg_stream_16(void *to, const void *from) { memcpy(to, from, 16); }
INLINE void reg_stream_fence(void) {}

ARITHMETIC(reg_add, +)
ARITHMETIC(reg_sub, -)
ARITHMETIC(reg_mul, *)
ARITHMETIC(reg_div, /)

INLINE reg reg_fma(reg a, reg b, reg c) {
#if NORMKIT_WIDE ? defined(FP_FAST_FMA) : defined(FP_FAST_FMAF)
    EACH_LANE a.lane[i] = _Generic((real)0, float
                                   : fmaf, double
                                   : fma)(a.lane[i], b.lane[i], c.lane[i]);
    return a;
#else
    return reg_add(reg_mul(a, b), c);
#endif
}

INLINE reg reg_abs(reg v) {
    EACH_LANE v.lane[i] = from_bits(bits_of(v.lane[i]) & (real_bits)-1 >> 1);
    return v;
}

INLINE reg reg_min(reg limit, reg v) { return reg_if_less(limit, v, limit, v); }
INLINE reg reg_max(reg limit, reg v) { return reg_if_less(v, limit, limit, v); }

/* A sum with `large` has no bits left for a fraction. A directed mode may take the wrong side. */
INLINE reg reg_round(reg v) {
    reg large = reg_splat((real)(NORMKIT_WIDE ? 0x1.8p52 : 0x1.8p23)), one = reg_splat(1);
    reg whole = reg_sub(reg_add(v, large), large), half = reg_splat((real)0.5);
    whole = reg_if_less(reg_add(whole, half), v, reg_add(whole, one), whole);
    return reg_if_less(v, reg_sub(whole, half), reg_sub(whole, one), whole);
}

INLINE reg reg_power_of_two(reg n) {
    n = reg_add(n, reg_splat((real)(NORMKIT_WIDE ? 0x1p52 + 1023 : 0x1p23 + 127)));
    EACH_LANE n.lane[i] = from_bits(bits_of(n.lane[i]) << (NORMKIT_WIDE ? 52 : 23));
    return n;
}

INLINE real kept_if(int condition, real value) {
    return from_bits(bits_of(value) & -(real_bits)condition);
}

SELDOM reg reg_first(reg v, int count) {
    EACH_LANE v.lane[i] = kept_if(i < count, v.lane[i]);
    return v;
}

SELDOM reg reg_keep(reg v, const uint8_t *mask) {
    EACH_LANE v.lane[i] = kept_if(mask[i] != 0, v.lane[i]);
    return v;
}

INLINE real reg_sum(reg v) {
#if NORMKIT_WIDE
    return v.lane[0] + v.lane[1];
#else
    return (real)(v.lane[0] + v.lane[2]) + (real)(v.lane[1] + v.lane[3]);
#endif
}

#if !NORMKIT_WIDE

INLINE uint32_t chosen(int condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

/* An f16 subnormal is a whole number of 2^-24, and converting that meets no f32 subnormal. */
INLINE float from_f16(uint32_t half) {
    int32_t magnitude = (int32_t)(half & 0x7fff);
    uint32_t normal = ((uint32_t)magnitude << 13) + ((127 - 15) << 23);
    uint32_t bits = chosen(magnitude < 0x400, bits_of((float)magnitude * 0x1p-24F), normal);
    return from_bits(bits | chosen(magnitude >= 0x7c00, 0x7f800000, 0) | (half & 0x8000) << 16);
}

/* The last bit of a sum with 0.5 is worth 2^-24, so the addition rounds to an f16 subnormal. */
INLINE uint32_t to_f16(float value) {
    int32_t magnitude = (int32_t)(bits_of(value) & 0x7fffffff);
    uint32_t bits = (uint32_t)magnitude;
    uint32_t normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    uint32_t subnormal = bits_of(from_bits(bits) + 0.5F) - bits_of(0.5F);
    uint32_t finite = chosen(magnitude < (127 - 14) << 23, subnormal, normal);
    uint32_t beyond = chosen(magnitude > 0x7f800000, 0x7e00, 0x7c00);
    return chosen(magnitude < (127 + 16) << 23, finite, beyond) | (bits_of(value) >> 16 & 0x8000);
}

/* A NaN is cut short, since a carry could take it out of the NaNs. */
INLINE uint32_t to_bf16(float value) {
    uint32_t bits = bits_of(value);
    int is_nan = (int32_t)(bits & 0x7fffffff) > 0x7f800000;
    return (bits + chosen(is_nan, 0, 0x7fff + (bits >> 16 & 1))) >> 16;
}

/* Changing the width apart from the arithmetic lets the arithmetic use whole registers. */
INLINE reg widened(const void *from) {
    uint16_t halves[REG_LANES];
    memcpy(halves, from, sizeof halves);
    uint32_t words[] = {halves[0], halves[1], halves[2], halves[3]};
    return reg_load(words);
}

INLINE reg narrowed(reg low, reg high) {
    uint32_t words[2 * REG_LANES];
    uint16_t halves[2 * REG_LANES];
    reg_store(words, low);
    reg_store(words + REG_LANES, high);
    ROLLED for (int i = 0; i < 2 * REG_LANES; i++) halves[i] = (uint16_t)words[i];
    return reg_load(halves);
}

INLINE reg reg_load_f16(const void *from) {
    reg v = widened(from);
    EACH_LANE v.lane[i] = from_f16(bits_of(v.lane[i]));
    return v;
}

INLINE reg reg_load_bf16(const void *from, int half) {
    reg v = widened((const uint16_t *)from + half * REG_LANES);
    EACH_LANE v.lane[i] = from_bits(bits_of(v.lane[i]) << 16);
    return v;
}

INLINE reg reg_pack_f16(reg low, reg high) {
    EACH_LANE low.lane[i] = from_bits(to_f16(low.lane[i]));
    EACH_LANE high.lane[i] = from_bits(to_f16(high.lane[i]));
    return narrowed(low, high);
}

INLINE reg reg_pack_bf16(reg low, reg high) {
    EACH_LANE low.lane[i] = from_bits(to_bf16(low.lane[i]));
    EACH_LANE high.lane[i] = from_bits(to_bf16(high.lane[i]));
    return narrowed(low, high);
}

typedef struct dreg {
    double lane[2];
} dreg;

INLINE dreg dreg_splat(double value) { return (dreg){{value, value}}; }
INLINE dreg dreg_low(reg v) { return (dreg){{v.lane[0], v.lane[1]}}; }
INLINE dreg dreg_high(reg v) { return (dreg){{v.lane[2], v.lane[3]}}; }
INLINE dreg dreg_load_f32(const float *from) { return (dreg){{from[0], from[1]}}; }
INLINE dreg dreg_load(const double *from) { return (dreg){{from[0], from[1]}}; }
INLINE void dreg_store(double *to, dreg v) { memcpy(to, &v, sizeof v); }
INLINE double dreg_sum(dreg v) { return v.lane[0] + v.lane[1]; }
INLINE dreg dreg_sums(const dreg *v) { return (dreg){{dreg_sum(v[0]), dreg_sum(v[1])}}; }

INLINE dreg dreg_add(dreg a, dreg b) {
    return (dreg){{a.lane[0] + b.lane[0], a.lane[1] + b.lane[1]}};
}

INLINE dreg dreg_mul(dreg a, dreg b) {
    return (dreg){{a.lane[0] * b.lane[0], a.lane[1] * b.lane[1]}};
}

INLINE dreg dreg_fma(dreg a, dreg b, dreg c) {
    return (dreg){
        {double_fma(a.lane[0], b.lane[0], c.lane[0]), double_fma(a.lane[1], b.lane[1], c.lane[1])}};
}

#endif

#endif
