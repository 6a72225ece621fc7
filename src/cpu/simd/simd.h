/* Picks the register layer for one instruction set and one working type, and states its contract.
 *
 * A unit is compiled with NORMKIT_SIMD_HEADER naming the layer and NORMKIT_WIDE set to 1 for f64
 * arithmetic or 0 for f32. A layer defines `reg`, a register of REG_LANES `real`s, and:
 *
 *   reg_splat, reg_load, reg_store          pointers need no alignment, and have any type
 *   reg_load_bytes, reg_store_bytes         touch only the first `bytes` bytes, an even number
 *                                           below the register's size; the rest loads as zeros
 *   reg_stream, reg_stream_fence            a store past the cache, to a multiple of 16
 *   reg_prefetch                            a hint that never faults
 *   reg_add, reg_sub, reg_mul, reg_div, reg_abs
 *   reg_fma(a, b, c)                        a * b + c, fused where the hardware can
 *   reg_min(limit, v), reg_max(limit, v)    NaN where v is NaN; `limit` is never NaN
 *   reg_if_less(a, b, yes, no)              `no` where either a or b is NaN
 *   reg_power_of_two(n)                     2^n, for whole n in the normal exponent range; 0 at one
 *                                           below it, and infinity at one above
 *   reg_first(v, count)                     0 from lane `count` on; any count is allowed
 *   reg_keep(v, mask)                       0 in each lane whose byte of `mask` is 0
 *   reg_sum, reg_largest                    across lanes, the sum as a balanced tree
 *
 * For f32 it adds the 16-bit types, and `dreg`, a register of REG_LANES / 2 doubles:
 *
 *   reg_load_f16, reg_load_bf16             REG_LANES values
 *   reg_pack_f16, reg_pack_bf16(low, high)  the bits of 2 * REG_LANES values, rounded to nearest
 *                                           even; a quiet NaN stays NaN
 *   dreg_low, dreg_high                     half of a reg, widened
 *   dreg_load_f32                           REG_LANES / 2 floats, widened
 *   dreg_zero, dreg_load, dreg_store, dreg_add, dreg_fma, dreg_sum */
#ifndef NORMKIT_CPU_SIMD_SIMD_H
#define NORMKIT_CPU_SIMD_SIMD_H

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

#endif
