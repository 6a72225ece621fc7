/* `vec`, the pair of registers that a kernel handles in a step, and how each stored type moves in
 * and out of it. A pair hides latency, and holds just the 16-bit values that fill one register.
 *
 * NORMKIT_STORED is the stored type's value in normkit.h, and NORMKIT_TUNED is 0 where small code
 * matters more than the last tenth of speed. A count is from 1 to LANES; lanes past it
 * load as 0, and their memory is never touched. */
#ifndef NORMKIT_CPU_KERNELS_VECTOR_H
#define NORMKIT_CPU_KERNELS_VECTOR_H

#include "cpu/kernels/table.h"
#include "cpu/simd/simd.h"

enum { LANES = 2 * REG_LANES, HALF_BYTES = REG_LANES * sizeof(real) };

typedef struct {
    reg low, high;
} vec;

INLINE vec vec_splat(real value) { return (vec){reg_splat(value), reg_splat(value)}; }
INLINE vec vec_add(vec a, vec b) { return (vec){reg_add(a.low, b.low), reg_add(a.high, b.high)}; }
INLINE vec vec_sub(vec a, vec b) { return (vec){reg_sub(a.low, b.low), reg_sub(a.high, b.high)}; }
INLINE vec vec_mul(vec a, vec b) { return (vec){reg_mul(a.low, b.low), reg_mul(a.high, b.high)}; }

INLINE real vec_sum(vec v) { return reg_sum(reg_add(v.low, v.high)); }

INLINE vec vec_fma(vec a, vec b, vec c) {
    return (vec){reg_fma(a.low, b.low, c.low), reg_fma(a.high, b.high, c.high)};
}

INLINE vec vec_clamp(vec v, reg low, reg high) {
    return (vec){reg_min(high, reg_max(low, v.low)), reg_min(high, reg_max(low, v.high))};
}

INLINE vec vec_first(vec v, int count) {
    if (count == LANES) return v;
    return (vec){reg_first(v.low, count), reg_first(v.high, count - REG_LANES)};
}

INLINE vec vec_keep(vec v, const uint8_t *mask) {
    return (vec){reg_keep(v.low, mask), reg_keep(v.high, mask + REG_LANES)};
}

INLINE vec vec_load(const real *from, int count) {
    int bytes = count * (int)sizeof(real);
    if (count == LANES) return (vec){reg_load(from), reg_load(from + REG_LANES)};
    if (count < REG_LANES) return (vec){reg_load_bytes(from, bytes), reg_splat(0)};
    return (vec){reg_load(from), reg_load_bytes(from + REG_LANES, bytes - HALF_BYTES)};
}

INLINE void put_register(void *to, reg v, bool stream) {
    if (stream)
        reg_stream(to, v);
    else
        reg_store(to, v);
}

INLINE void vec_store(real *to, vec v, int count, bool stream) {
    int bytes = count * (int)sizeof(real);
    if (count == LANES) {
        put_register(to, v.low, stream);
        put_register(to + REG_LANES, v.high, stream);
    } else if (count < REG_LANES) {
        reg_store_bytes(to, v.low, bytes);
    } else {
        reg_store(to, v.low);
        reg_store_bytes(to + REG_LANES, v.high, bytes - HALF_BYTES);
    }
}

#if !NORMKIT_WIDE

INLINE vec vec_load_16(const uint16_t *from, int count, normkit_dtype type) {
    uint16_t padded[LANES];
    if (count < LANES) {
        reg_store(padded, reg_load_bytes(from, 2 * count));
        from = padded;
    }
    if (type == NORMKIT_F16) return (vec){reg_load_f16(from), reg_load_f16(from + REG_LANES)};
    return (vec){reg_load_bf16(from), reg_load_bf16(from + REG_LANES)};
}

INLINE void vec_store_16(uint16_t *to, vec v, int count, bool stream, normkit_dtype type) {
    reg bits = type == NORMKIT_F16 ? reg_pack_f16(v.low, v.high) : reg_pack_bf16(v.low, v.high);
    if (count == LANES)
        put_register(to, bits, stream);
    else
        reg_store_bytes(to, bits, 2 * count);
}

#endif

#define STORED_16 (NORMKIT_STORED > 2)

#if STORED_16
typedef uint16_t stored;
INLINE vec vec_read(const stored *from, int count) {
    return vec_load_16(from, count, NORMKIT_STORED);
}
INLINE void vec_write(stored *to, vec v, int count, bool stream) {
    vec_store_16(to, v, count, stream, NORMKIT_STORED);
}
#else
typedef real stored;
INLINE vec vec_read(const stored *from, int count) { return vec_load(from, count); }
INLINE void vec_write(stored *to, vec v, int count, bool stream) {
    vec_store(to, v, count, stream);
}
#endif

#endif
