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

#include <string.h>

enum { LANES = 2 * REG_LANES, HALF_BYTES = REG_LANES * sizeof(real) };

#define MANY_REGISTERS (LANES >= 32)

/* Whether loads are what loops over f32 wait for, as on AVX2. Two rows then share their parameters.
 */
#define WAITS_FOR_LOADS (sizeof(reg) == 32 && !NORMKIT_WIDE)

/* GCC sees which registers a local function spoils, so a loop that calls one keeps the others. */
#if defined(__x86_64__) && !defined(__clang__)
#define CALLS_KEEP_REGISTERS NORMKIT_TUNED
#else
#define CALLS_KEEP_REGISTERS 0
#endif

typedef struct {
    reg low, high;
} vec;

INLINE vec vec_splat(real value) { return (vec){reg_splat(value), reg_splat(value)}; }
INLINE vec vec_add(vec a, vec b) { return (vec){reg_add(a.low, b.low), reg_add(a.high, b.high)}; }
INLINE vec vec_sub(vec a, vec b) { return (vec){reg_sub(a.low, b.low), reg_sub(a.high, b.high)}; }
INLINE vec vec_mul(vec a, vec b) { return (vec){reg_mul(a.low, b.low), reg_mul(a.high, b.high)}; }
INLINE vec vec_held(vec v) { return (vec){reg_held(v.low), reg_held(v.high)}; }
INLINE vec vec_abs(vec v) { return (vec){reg_abs(v.low), reg_abs(v.high)}; }

INLINE vec vec_fma(vec a, vec b, vec c) {
    return (vec){reg_fma(a.low, b.low, c.low), reg_fma(a.high, b.high, c.high)};
}

INLINE vec vec_quotient_or_0(vec a, vec b) {
    reg zero = reg_splat(0);
    return (vec){reg_if_less(zero, reg_abs(b.low), reg_div(a.low, b.low), zero),
                 reg_if_less(zero, reg_abs(b.high), reg_div(a.high, b.high), zero)};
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

/* A count that varies is better met with masks than with branches, which would triple the code. */
INLINE bool is_masked(int count) { return REG_HAS_MASKS && !__builtin_constant_p(count); }

INLINE vec vec_load(const real *from, int count) {
    int bytes = count * (int)sizeof(real);
    if (REG_MASKS_LOADS && !__builtin_constant_p(count)) {
        int low = count < REG_LANES ? count : REG_LANES;
        return (vec){reg_load_bytes(from, low * (int)sizeof(real)),
                     reg_load_bytes(from + REG_LANES, (count - low) * (int)sizeof(real))};
    }
    if (count == LANES) return (vec){reg_load(from), reg_load(from + REG_LANES)};
    if (count == REG_LANES) return (vec){reg_load(from), reg_splat(0)};
    if (count < REG_LANES) return (vec){reg_load_bytes(from, bytes), reg_splat(0)};
    return (vec){reg_load(from), reg_load_bytes(from + REG_LANES, bytes - HALF_BYTES)};
}

/* Between a step's own order, and the one with its even elements first and then its odd ones. */
INLINE vec vec_reordered(vec v, bool to_own_order) {
    real from[LANES], to[LANES];
    reg_store(from, v.low);
    reg_store(from + REG_LANES, v.high);
#pragma omp simd
    for (int i = 0; i < REG_LANES; i++) {
        to[to_own_order ? 2 * i : i] = from[to_own_order ? i : 2 * i];
        to[to_own_order ? 2 * i + 1 : REG_LANES + i] =
            from[to_own_order ? REG_LANES + i : 2 * i + 1];
    }
    return vec_load(to, LANES);
}

INLINE vec vec_interleaved(vec v) { return vec_reordered(v, true); }
INLINE vec vec_arranged(vec v) { return vec_reordered(v, false); }

INLINE void put_register(void *to, reg v, int bytes) {
    if (!is_masked(bytes) && bytes == HALF_BYTES)
        reg_store(to, v);
    else
        reg_store_bytes(to, v, bytes);
}

/* A streamed tail is streamed too: one ordinary store in a line would spoil the others. */
INLINE void stream_tail(void *to, vec v, int bytes) {
    for (int done = 0; done < bytes; done += 16)
        reg_stream_16((char *)to + done, (char *)&v + done);
}

INLINE void put_bytes(char *to, vec v, int bytes, bool stream) {
    if (stream) {
        stream_tail(to, v, bytes);
    } else if (is_masked(bytes)) {
        int low = bytes < HALF_BYTES ? bytes : HALF_BYTES;
        reg_store_bytes(to, v.low, low);
        reg_store_bytes(to + HALF_BYTES, v.high, bytes - low);
    } else {
        int low = bytes > HALF_BYTES ? HALF_BYTES : 0;
        if (low) reg_store(to, v.low);
        put_register(to + low, low ? v.high : v.low, bytes - low);
    }
}

static __attribute__((noinline, unused)) void put_tail(void *to, reg low, reg high, int bytes,
                                                       bool stream) {
    put_bytes(to, (vec){low, high}, bytes, stream);
}

/* Without masks a tail is stored by many branches. A loop that may also stream it is not worth
 * a copy of them. In the others, the call would cost narrow rows up to a fifth. */
INLINE bool calls_for_tail(int count, bool stream) {
    return CALLS_KEEP_REGISTERS && !REG_HAS_MASKS && !__builtin_constant_p(count) &&
           !__builtin_constant_p(stream);
}

INLINE void vec_store(real *to, vec v, int count, bool stream) {
    int bytes = count * (int)sizeof(real);
    if (calls_for_tail(count, stream)) {
        put_tail(to, v.low, v.high, bytes, stream);
    } else if (stream && __builtin_constant_p(count) && count == LANES) {
        reg_stream(to, v.low);
        reg_stream(to + REG_LANES, v.high);
    } else {
        put_bytes((char *)to, v, bytes, stream);
    }
}

#if !NORMKIT_WIDE

/* A sum need not have its terms `in_order`, which saves bf16 a shuffle. */
INLINE vec vec_load_16(const uint16_t *from, int count, normkit_dtype type, bool in_order) {
    uint16_t padded[LANES];
    if (is_masked(count) || count < LANES) {
        reg_store(padded, reg_load_16(from, count));
        from = padded;
    }
    if (type == NORMKIT_F16) return (vec){reg_load_f16(from), reg_load_f16(from + REG_LANES)};
#if NORMKIT_TUNED
    if (!in_order) return (vec){reg_load_alternate_bf16(from, 0), reg_load_alternate_bf16(from, 1)};
#endif
    (void)in_order;
    return (vec){reg_load_bf16(from, 0), reg_load_bf16(from, 1)};
}

INLINE reg vec_pack_16(vec v, normkit_dtype type) {
    return type == NORMKIT_F16 ? reg_pack_f16(v.low, v.high) : reg_pack_bf16(v.low, v.high);
}

INLINE void put_packed(uint16_t *to, reg bits, int count, bool stream) {
    if (calls_for_tail(count, stream))
        put_tail(to, bits, bits, 2 * count, stream);
    else if (stream && __builtin_constant_p(count) && count == LANES)
        reg_stream(to, bits);
    else if (stream)
        stream_tail(to, (vec){bits, bits}, 2 * count);
    else
        put_register(to, bits, 2 * count);
}

INLINE void vec_store_16(uint16_t *to, vec v, int count, bool stream, normkit_dtype type) {
#if REG_STORES_F16
    if (type == NORMKIT_F16 && !stream && __builtin_constant_p(count) && count == LANES) {
        reg_store_f16(to, v.low);
        reg_store_f16(to + REG_LANES, v.high);
        return;
    }
#endif
    put_packed(to, vec_pack_16(v, type), count, stream);
}

#endif

#define STORED_16 (NORMKIT_STORED == 3 || NORMKIT_STORED == 4)
#define STORED_8 (NORMKIT_STORED == 6)
_Static_assert(NORMKIT_F16 == 3 && NORMKIT_BF16 == 4 && NORMKIT_U8 == 6,
               "the preprocessor knows the types by number");

#if STORED_8
typedef uint8_t stored;
INLINE vec vec_read_steps(const stored *from, int count, uint8_t flip) {
    stored padded[LANES];
    if (count < LANES) from = memcpy(memset(padded, flip, sizeof padded), from, (size_t)count);
    return (vec){reg_load_8(from, flip), reg_load_8(from + REG_LANES, flip)};
}
typedef stored byte_reg __attribute__((vector_size(sizeof(reg))));
INLINE void vec_write_steps(stored *to, vec v, int count, int zero_point, uint8_t flip) {
    const reg twice[] = {v.low, v.high, v.low, v.high};
    byte_reg bytes = (byte_reg)reg_pack_8(twice, zero_point, false) ^ flip;
    /* Only a copy has its address taken, so the usual case stays in a register. */
    if (count < LANES)
        memcpy(to, (byte_reg[]){bytes}, (size_t)count);
    else
        memcpy(to, &bytes, LANES);
}
#elif STORED_16
typedef uint16_t stored;
INLINE vec vec_read(const stored *from, int count) {
    return vec_load_16(from, count, NORMKIT_STORED, true);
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

/* A loop may take bf16 *alternately*, from load to store: the even elements of a step in one
 * register, and the odd ones in the other. Its f32 operands must then be *arranged* to match. */
#define ALTERNATES (REG_PACKS_ALTERNATE && NORMKIT_STORED == 4)

#if ALTERNATES
INLINE vec vec_read_alternately(const stored *from, int count) {
    return vec_load_16(from, count, NORMKIT_STORED, false);
}
INLINE void vec_write_alternately(stored *to, vec v, int count, bool stream) {
    put_packed(to, reg_pack_alternate_bf16(v.low, v.high), count, stream);
}
#elif !STORED_8
INLINE vec vec_read_alternately(const stored *from, int count) { return vec_read(from, count); }
INLINE void vec_write_alternately(stored *to, vec v, int count, bool stream) {
    vec_write(to, v, count, stream);
}
#endif

#if !STORED_8
/* For values that are used twice, alternately. Narrower ones are in registers anyway. */
INLINE vec vec_read_once(const stored *from, int count) {
    return STORED_16 ? vec_read_alternately(from, count) : vec_held(vec_read(from, count));
}

/* One store serves both orders. Clang 14 merges like streaming stores in two branches, and the
 * result does not stream. */
INLINE void vec_stream_aligned(stored *to, vec v, bool alternately) {
    (void)alternately;
#if ALTERNATES
    reg_stream_aligned(to, alternately ? reg_pack_alternate_bf16(v.low, v.high)
                                       : reg_pack_bf16(v.low, v.high));
#elif STORED_16
    reg_stream_aligned(to, vec_pack_16(v, NORMKIT_STORED));
#else
    reg_stream_aligned(to, v.low);
    reg_stream_aligned(to + REG_LANES, v.high);
#endif
}

/* For results that are seldom 0: one with no zeros had nothing flushed, which is quicker to see
 * than a subnormal. */
INLINE void vec_write_nonzero(stored *to, vec v, int count, bool alternately) {
#if REG_HAS_BF16 && NORMKIT_STORED == 4
    reg bits = reg_pack_bf16_flushing(v.low, v.high);
    if (!is_masked(count) && __builtin_expect(!reg_has_zero_bf16(bits), 1)) {
        reg_store(to, alternately ? reg_interleave_bf16(bits) : bits);
        return;
    }
#endif
    if (ALTERNATES && alternately)
        vec_write_alternately(to, v, count, false);
    else
        vec_write(to, v, count, false);
}
#endif

/* `to` has room for whole steps, and may be `from`. */
static __attribute__((unused)) void arrange(real *to, const real *from, int64_t count) {
    int64_t column = 0;
    for (; column + LANES <= count; column += LANES)
        vec_store(to + column, vec_arranged(vec_load(from + column, LANES)), LANES, false);
    if (column == count) return;
    vec_store(to + column, vec_arranged(vec_load(from + column, (int)(count - column))), LANES,
              false);
}

/* Fetches a step's elements into the first-level cache. Stopping at the second, which Zen 5
 * heeds, makes a loop up to a quarter slower there. */
INLINE void read_ahead(const stored *from, int64_t bytes) {
    for (int line = 0; NORMKIT_TUNED && line < LANES * (int)sizeof(stored); line += 64)
        __builtin_prefetch(moved_by(from, bytes + line), 0, 3);
}

/* For a branch that is seldom taken, or the compiler would keep its address up to date anyway. */
INLINE void seldom_read_ahead(const stored *from, int64_t bytes) {
    __asm__ volatile("" : "+r"(from));
    from = moved_by(from, bytes);
    if (!__builtin_constant_p(bytes)) __asm__("" : "+r"(from)); /* One sum serves each line. */
    read_ahead(from, 0);
}

#endif
