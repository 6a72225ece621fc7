/* The register layer for WebAssembly's SIMD128. simd.h states the contract.
 *
 * It has no fused multiply-add and no f16, and its only rounding mode is to nearest. */
#ifndef NORMKIT_CPU_SIMD_SIMD128_H
#define NORMKIT_CPU_SIMD_SIMD128_H

#include <stdint.h>
#include <wasm_simd128.h>

typedef v128_t reg;
#if NORMKIT_WIDE
#define REG_LANES 2
#define TYPED(name) wasm_f64x2_##name
#else
#define REG_LANES 4
#define TYPED(name) wasm_f32x4_##name
#endif

INLINE reg reg_splat(real value) { return TYPED(splat)(value); }
INLINE reg reg_load(const void *from) { return wasm_v128_load(from); }
INLINE void reg_store(void *to, reg v) { wasm_v128_store(to, v); }
INLINE reg reg_add(reg a, reg b) { return TYPED(add)(a, b); }
INLINE reg reg_sub(reg a, reg b) { return TYPED(sub)(a, b); }
INLINE reg reg_mul(reg a, reg b) { return TYPED(mul)(a, b); }
INLINE reg reg_div(reg a, reg b) { return TYPED(div)(a, b); }
INLINE reg reg_fma(reg a, reg b, reg c) { return reg_add(reg_mul(a, b), c); }
INLINE reg reg_abs(reg v) { return TYPED(abs)(v); }
INLINE reg reg_round(reg v) { return TYPED(nearest)(v); }

/* These give their first argument unless the second is beyond it. On x86 they are one instruction,
 * where min and max are eight. */
INLINE reg reg_min(reg limit, reg v) { return TYPED(pmin)(v, limit); }
INLINE reg reg_max(reg limit, reg v) { return TYPED(pmax)(v, limit); }

INLINE reg reg_if_less(reg a, reg b, reg yes, reg no) {
    return wasm_v128_bitselect(yes, no, TYPED(lt)(a, b));
}

INLINE reg reg_first(reg v, int count) {
    reg lanes = NORMKIT_WIDE ? wasm_i32x4_const(0, 0, 1, 1) : wasm_i32x4_const(0, 1, 2, 3);
    return wasm_v128_and(v, wasm_i32x4_lt(lanes, wasm_i32x4_splat(count)));
}

/* The last piece comes first, and each earlier one pushes it up. */
INLINE reg reg_load_bytes(const void *from, int bytes) {
    reg v = wasm_i32x4_const_splat(0);
    if (bytes & 2) v = wasm_v128_load16_lane((const char *)from + (bytes & 12), v, 0);
    if (bytes & 4)
        v = wasm_i32x4_shuffle(wasm_v128_load32_zero((const char *)from + (bytes & 8)), v, 0, 4, 2,
                               3);
    if (bytes & 8) v = wasm_i64x2_shuffle(wasm_v128_load64_zero(from), v, 0, 2);
    return v;
}

INLINE void reg_store_bytes(void *to, reg v, int bytes) {
    if (bytes & 8) {
        wasm_v128_store64_lane(to, v, 0);
        v = wasm_i64x2_shuffle(v, v, 1, 1);
    }
    if (bytes & 4) {
        wasm_v128_store32_lane((char *)to + (bytes & 8), v, 0);
        v = wasm_i32x4_shuffle(v, v, 1, 1, 1, 1);
    }
    if (bytes & 2) wasm_v128_store16_lane((char *)to + (bytes & 12), v, 0);
}

/* No store bypasses the cache. */
INLINE void reg_stream(void *to, reg v) { reg_store(to, v); }
INLINE void reg_stream_aligned(void *to, reg v) { reg_store(to, v); }
INLINE void reg_stream_16(void *to, const void *from) { reg_store(to, reg_load(from)); }
INLINE void reg_stream_fence(void) {}

INLINE reg widened_bytes(reg bytes) {
    return wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(bytes));
}

INLINE reg reg_keep(reg v, const uint8_t *mask) {
    reg bytes = NORMKIT_WIDE ? wasm_v128_load16_splat(mask) : wasm_v128_load32_zero(mask);
    reg dropped = wasm_i32x4_eq(widened_bytes(bytes), wasm_i32x4_const_splat(0));
    if (NORMKIT_WIDE) dropped = wasm_i32x4_shuffle(dropped, dropped, 0, 0, 1, 1);
    return wasm_v128_andnot(v, dropped);
}

INLINE double sum_of_doubles(v128_t v) {
    return wasm_f64x2_extract_lane(v, 0) + wasm_f64x2_extract_lane(v, 1);
}

#if NORMKIT_WIDE

INLINE real reg_sum(reg v) { return sum_of_doubles(v); }

INLINE reg reg_power_of_two(reg n) {
    return wasm_i64x2_shl(reg_add(n, reg_splat(0x1p52 + 1023)), 52);
}

#else

INLINE reg sums_of_pairs(reg a, reg b) {
    return reg_add(wasm_i32x4_shuffle(a, b, 0, 2, 4, 6), wasm_i32x4_shuffle(a, b, 1, 3, 5, 7));
}

INLINE real reg_sum(reg v) {
    reg pairs = sums_of_pairs(v, v);
    return wasm_f32x4_extract_lane(pairs, 0) + wasm_f32x4_extract_lane(pairs, 1);
}

INLINE reg reg_sums(const reg *v) {
    return sums_of_pairs(sums_of_pairs(v[0], v[1]), sums_of_pairs(v[2], v[3]));
}

INLINE reg reg_power_of_two(reg n) {
    return wasm_i32x4_shl(reg_add(n, reg_splat(0x1p23F + 127)), 23);
}

INLINE reg reg_sqrt(reg v) { return wasm_f32x4_sqrt(v); }
INLINE unsigned reg_less(reg a, reg b) { return wasm_i32x4_bitmask(wasm_f32x4_lt(a, b)); }

INLINE reg words(uint32_t bits) { return wasm_i32x4_splat((int32_t)bits); }

/* With 2^-14 for its exponent, an f16 subnormal is that much too large. Taking it off again meets
 * no f32 subnormal, which would be slow on many hosts. */
INLINE reg reg_load_f16(const void *from) {
    reg halves = wasm_u32x4_load16x4(from), size = wasm_v128_and(halves, words(0x7fff));
    reg normal = wasm_i32x4_add(wasm_i32x4_shl(size, 13), words((127 - 15) << 23));
    reg subnormal = reg_sub(wasm_i32x4_add(normal, words(1 << 23)), reg_splat(0x1p-14F));
    reg finite = wasm_v128_bitselect(subnormal, normal, wasm_i32x4_lt(size, words(0x400)));
    reg beyond = wasm_v128_and(wasm_i32x4_gt(size, words(0x7bff)), words(0x7f800000));
    reg sign = wasm_i32x4_shl(wasm_v128_xor(halves, size), 16);
    return wasm_v128_or(wasm_v128_or(finite, beyond), sign);
}

/* Rounds by adding a power of two, beside which the last bit is worth what f16's is. The sum's low
 * bits then count those steps, and its exponent says where they start. */
INLINE reg size_as_f16(reg v) {
    reg size = reg_min(reg_splat(0x1p16F), reg_abs(v));
    reg binade = reg_max(reg_splat(0x1p-14F), wasm_v128_and(size, words(0x7f800000)));
    reg sum = reg_add(size, reg_mul(binade, reg_splat(0x1p13F)));
    reg start = wasm_u32x4_shr(wasm_i32x4_sub(binade, reg_splat(0x1p-14F)), 13);
    return wasm_i32x4_add(start, wasm_v128_and(sum, words(0x7fffff)));
}

/* A NaN comes from size_as_f16 as a large number, and saturates to 0x7fff. */
INLINE reg reg_pack_f16(reg low, reg high) {
    reg sizes = wasm_i16x8_narrow_i32x4(size_as_f16(low), size_as_f16(high));
    reg signs = wasm_v128_and(wasm_i16x8_narrow_i32x4(low, high), words(0x80008000));
    return wasm_v128_or(sizes, signs);
}

INLINE reg reg_load_bf16(const void *from, int half) {
    return wasm_i32x4_shl(wasm_u32x4_load16x4((const char *)from + 8 * half), 16);
}

INLINE reg reg_load_alternate_bf16(const void *from, int odd) {
    return odd ? wasm_v128_and(reg_load(from), words(0xffff0000))
               : wasm_i32x4_shl(reg_load(from), 16);
}

/* A NaN is cut short, since a carry could take it out of the NaNs. */
INLINE reg as_signed_bf16(reg v) {
    reg nearly_half = wasm_i32x4_add(wasm_v128_and(wasm_u32x4_shr(v, 16), words(1)), words(0x7fff));
    return wasm_i32x4_shr(wasm_i32x4_add(v, wasm_v128_and(nearly_half, wasm_f32x4_eq(v, v))), 16);
}

INLINE reg reg_pack_bf16(reg low, reg high) {
    return wasm_i16x8_narrow_i32x4(as_signed_bf16(low), as_signed_bf16(high));
}

INLINE reg reg_convert_8(const void *from, bool is_signed) {
    reg bytes = wasm_v128_load32_zero(from);
    return wasm_f32x4_convert_i32x4(
        is_signed ? wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(bytes))
                  : widened_bytes(bytes));
}

INLINE reg reg_load_8(const void *from, uint8_t flip) {
    return wasm_v128_xor(widened_bytes(wasm_v128_load32_zero(from)), words(0x4b000000 | flip));
}

INLINE reg rounded_words(reg v) { return wasm_i32x4_trunc_sat_f32x4(wasm_f32x4_nearest(v)); }

INLINE reg saturated_halves(reg low, reg high, int zero_point) {
    reg halves = wasm_i16x8_narrow_i32x4(rounded_words(low), rounded_words(high));
    return wasm_i16x8_add_sat(halves, wasm_i16x8_splat((int16_t)zero_point));
}

INLINE reg reg_pack_8(const reg *v, int zero_point, bool is_signed) {
    reg low = saturated_halves(v[0], v[1], zero_point);
    reg high = saturated_halves(v[2], v[3], zero_point);
    return is_signed ? wasm_i8x16_narrow_i16x8(low, high) : wasm_u8x16_narrow_i16x8(low, high);
}

INLINE reg reg_add_bytes(reg terms, reg bytes) {
    reg pairs = wasm_u16x8_extadd_pairwise_u8x16(bytes);
    return wasm_i32x4_add(terms, wasm_u32x4_extadd_pairwise_u16x8(pairs));
}

INLINE reg reg_add_byte_squares(reg squares, reg bytes) {
    reg even = wasm_v128_and(bytes, wasm_i16x8_splat(0xff)), odd = wasm_u16x8_shr(bytes, 8);
    reg four = wasm_i32x4_add(wasm_i32x4_dot_i16x8(even, even), wasm_i32x4_dot_i16x8(odd, odd));
    return wasm_i32x4_add(squares, four);
}

INLINE uint64_t reg_byte_totals(reg terms, reg squares) {
    reg both = wasm_i32x4_add(wasm_i32x4_shuffle(terms, squares, 0, 4, 1, 5),
                              wasm_i32x4_shuffle(terms, squares, 2, 6, 3, 7));
    return wasm_u64x2_extract_lane(both, 0) + wasm_u64x2_extract_lane(both, 1);
}

typedef v128_t dreg;
INLINE dreg dreg_splat(double value) { return wasm_f64x2_splat(value); }
INLINE dreg dreg_low(reg v) { return wasm_f64x2_promote_low_f32x4(v); }
INLINE dreg dreg_high(reg v) { return dreg_low(wasm_i64x2_shuffle(v, v, 1, 1)); }
INLINE dreg dreg_load_f32(const float *from) { return dreg_low(wasm_v128_load64_zero(from)); }
INLINE dreg dreg_load(const double *from) { return wasm_v128_load(from); }
INLINE void dreg_store(double *to, dreg v) { wasm_v128_store(to, v); }
INLINE dreg dreg_add(dreg a, dreg b) { return wasm_f64x2_add(a, b); }
INLINE dreg dreg_sub(dreg a, dreg b) { return wasm_f64x2_sub(a, b); }
INLINE dreg dreg_mul(dreg a, dreg b) { return wasm_f64x2_mul(a, b); }
INLINE dreg dreg_div(dreg a, dreg b) { return wasm_f64x2_div(a, b); }
INLINE dreg dreg_fma(dreg a, dreg b, dreg c) { return dreg_add(dreg_mul(a, b), c); }
INLINE dreg dreg_sqrt(dreg v) { return wasm_f64x2_sqrt(v); }
INLINE dreg dreg_abs(dreg v) { return wasm_f64x2_abs(v); }
INLINE dreg dreg_max(dreg limit, dreg v) { return wasm_f64x2_pmax(v, limit); }
INLINE double dreg_sum(dreg v) { return sum_of_doubles(v); }
INLINE unsigned dreg_less(dreg a, dreg b) { return wasm_i64x2_bitmask(wasm_f64x2_lt(a, b)); }

INLINE void dreg_store_f32(float *to, dreg v) {
    wasm_v128_store64_lane(to, wasm_f32x4_demote_f64x2_zero(v), 0);
}

INLINE dreg dreg_if_less(dreg a, dreg b, dreg yes, dreg no) {
    return wasm_v128_bitselect(yes, no, wasm_f64x2_lt(a, b));
}

INLINE void dreg_load_pairs(const double *from, int64_t step, dreg *first, dreg *second) {
    *first = wasm_i64x2_shuffle(dreg_load(from), dreg_load(from + step), 0, 2);
    *second = wasm_i64x2_shuffle(dreg_load(from), dreg_load(from + step), 1, 3);
}

INLINE reg reg_narrowed(dreg low, dreg high) {
    return wasm_i64x2_shuffle(wasm_f32x4_demote_f64x2_zero(low), wasm_f32x4_demote_f64x2_zero(high),
                              0, 2);
}

INLINE dreg dreg_sums(const dreg *v) {
    return dreg_add(wasm_i64x2_shuffle(v[0], v[1], 0, 2), wasm_i64x2_shuffle(v[0], v[1], 1, 3));
}

#endif

#endif
