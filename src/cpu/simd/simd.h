/* Picks the register layer for one instruction set and one working type, and states its contract.
 *
 * A unit is compiled with NORMKIT_SIMD_HEADER naming the layer and NORMKIT_WIDE set to 1 for f64
 * arithmetic or 0 for f32. A layer defines `reg`, a register of REG_LANES `real`s, and:
 *
 *   reg_splat, reg_load, reg_store          pointers need no alignment, and have any type
 *   reg_load_bytes, reg_store_bytes         touch only the first `bytes` bytes, an even number
 *                                           below the register's size; the rest loads as zeros
 *   reg_stream, reg_stream_fence            stores past the cache, at a multiple of 16
 *   reg_stream_aligned                      likewise, at a multiple of the register's size
 *   reg_stream_16(to, from)                 copies 16 bytes likewise
 *   reg_add, reg_sub, reg_mul, reg_div, reg_abs
 *   reg_fma(a, b, c)                        a * b + c, fused where the hardware can
 *   reg_min(limit, v), reg_max(limit, v)    NaN where v is NaN; `limit` is never NaN
 *   reg_if_less(a, b, yes, no)              `no` where either a or b is NaN
 *   reg_round                               to a nearest whole number, in any rounding mode; for
 *                                           sizes below 2^22
 *   reg_power_of_two(n)                     2^n, for whole n in the normal exponent range; 0 at one
 *                                           below it, and infinity at one above
 *   reg_first(v, count)                     0 from lane `count` on; any count is allowed
 *   reg_keep(v, mask)                       0 in each lane whose byte of `mask` is 0
 *   reg_sum                                 across lanes, as a balanced tree
 *
 * For f32 it adds the 16-bit types, and `dreg`, a register of REG_LANES / 2 doubles:
 *
 *   reg_load_f16                            REG_LANES values
 *   reg_load_bf16(from, half)               the first or second half of 2 * REG_LANES values
 *   reg_pack_f16, reg_pack_bf16(low, high)  the bits of 2 * REG_LANES values, rounded to nearest
 *                                           even; a quiet NaN stays NaN
 *   dreg_low, dreg_high                     half of a reg, widened
 *   dreg_load_f32                           REG_LANES / 2 floats, widened
 *   dreg_splat, dreg_load, dreg_store, dreg_add, dreg_mul, dreg_fma, dreg_sum
 *   dreg_sums(v)                            lane i has the bits of dreg_sum(v[i])
 *
 * A layer for a vector instruction set also gives:
 *
 *   reg_sums(v)                             lane i is the sum of v[i]'s lanes, as a balanced tree
 *   dreg_sub, dreg_div, dreg_sqrt, dreg_abs, dreg_max(limit, v), dreg_if_less, dreg_store_f32
 *   dreg_load_pairs(from, step, a, b)       lane i of *a and *b is the pair at from + i * step
 *   reg_narrowed(low, high)                 the lanes of two dregs, rounded to f32
 *   reg_sqrt
 *   reg_less(a, b), dreg_less(a, b)         bit i is set if a < b in lane i
 *   reg_load_alternate_bf16(from, odd)      the even or odd ones of 2 * REG_LANES values
 *   reg_convert_8(from, is_signed)          REG_LANES bytes
 *   reg_load_8(from, flip)                  2^23 plus each of as many unsigned ones, with flip's
 *                                           bits inverted
 *   reg_pack_8(v, zero_point, is_signed)    the bytes of four registers below 2^31 in size: each
 *                                           lane rounded, added to zero_point and saturated
 *   reg_add_bytes(terms, bytes)             adds unsigned bytes to sums that began as zeros
 *   reg_add_byte_squares(squares, bytes)    likewise their squares; up to 2^15 in all
 *   reg_byte_totals(terms, squares)         the first total, plus 2^32 times the second
 */
#ifndef NORMKIT_CPU_SIMD_SIMD_H
#define NORMKIT_CPU_SIMD_SIMD_H

#include <stdbool.h>
#include <stdint.h>

#if NORMKIT_WIDE
typedef double real;
#else
typedef float real;
#endif

/* Kernels rely on inlining to turn their constant flags into separate loops. Under a sanitizer that
 * takes many minutes to compile, and the results are the same without it. */
#ifdef NORMKIT_NO_FORCED_INLINING
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif

#include NORMKIT_SIMD_HEADER

/* If 1, reg_load_bytes and reg_store_bytes take a whole register too, and never branch. */
#ifndef REG_HAS_MASKS
#define REG_HAS_MASKS 0
#endif
/* Likewise for reg_load_bytes alone, with a multiple of 4 bytes. */
#ifndef REG_MASKS_LOADS
#define REG_MASKS_LOADS REG_HAS_MASKS
#endif
/* If 1, the layer has its own reg_load_16, for a `count` that is not 0. */
#ifndef REG_LOADS_16
#define REG_LOADS_16 0
#endif
#if !REG_LOADS_16
INLINE reg reg_load_16(const uint16_t *from, int count) { return reg_load_bytes(from, 2 * count); }
#endif
/* If 1, instructions can take operands from memory, and the compiler would load a value again for
 * each of its uses. reg_held(v) is v, kept in a register. */
#ifndef REG_RELOADS
#define REG_RELOADS 0
#endif
#if !REG_RELOADS
INLINE reg reg_held(reg v) { return v; }
#endif
/* v, formed at this point. Clang would put off a sum until after the branches that follow, and
 * then spill its terms. */
INLINE reg reg_formed_now(reg v) {
#if REG_RELOADS && defined(__clang__) && defined(__x86_64__)
    __asm__ volatile("" : "+v"(v));
#endif
    return v;
}
/* If 1, reg_estimate_inverse_root(v) is 1 / sqrt(v) within a relative 2^-14, for normal v. */
#ifndef REG_HAS_ROOT_ESTIMATE
#define REG_HAS_ROOT_ESTIMATE 0
#endif
/* If 1, reg_pack_alternate_bf16(even, odd) undoes reg_load_alternate_bf16, and rounds as
 * reg_pack_bf16 does. The two together take less time than keeping the values in order. */
#ifndef REG_PACKS_ALTERNATE
#define REG_PACKS_ALTERNATE 0
#endif
/* If 1, bytes have a like pair, in which four registers take four values each in turn.
 * reg_unpack_by_fours(bytes, quarter) is one of them, raised as by reg_load_8, and
 * reg_pack_by_fours is otherwise as reg_pack_8. */
#ifndef REG_PACKS_BY_FOURS
#define REG_PACKS_BY_FOURS 0
#endif
/* If 1, reg_store_f16(to, v) stores one half of reg_pack_f16's bits, which saves joining them. */
#ifndef REG_STORES_F16
#define REG_STORES_F16 0
#endif
/* If 1, a register has several groups of four f32 lanes. reg_load_fours(from, step) loads them from
 * `step` elements apart. In each, reg_mix_fours(a, b, upper) has two lanes of a and b in turn. */
#ifndef REG_TRANSPOSES
#define REG_TRANSPOSES 0
#endif
/* If 1, there are more for registers of bf16. The first two take subnormals for 0.
 *
 *   reg_dot_bf16(a, b, sum)            adds each lane's two products to sum, in turn
 *   reg_pack_bf16_flushing(low, high)  as reg_pack_bf16
 *   reg_interleave_bf16(bits)          a value from each half in turn
 *   reg_least_bf16(least, bits)        the smaller size in each place; `least` has no signs
 *   reg_has_zero_bf16(bits)            whether any is 0 or -0
 */
#ifndef REG_HAS_BF16
#define REG_HAS_BF16 0
#endif

#endif
