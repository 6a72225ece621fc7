/* Conversions between the element types, each rounding once. The compiler vectorizes the loops. */
#ifndef NORMKIT_CPU_KERNELS_CONVERT_H
#define NORMKIT_CPU_KERNELS_CONVERT_H

#include "cpu/kernels/f8.h"
#include "cpu/kernels/vector.h"
#include "plan/features.h"
#include "plan/plan.h"

#include <string.h>

static void widen(double *restrict to, const float *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = from[i];
}

static void narrow(float *restrict to, const double *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)from[i];
}

static void narrow_to_odd(float *restrict to, const double *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = rounded_to_odd(from[i]);
}

INLINE void unpack(float *to, const uint16_t *from, normkit_dtype type, int64_t count) {
    int rest = (int)(count % LANES);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, vec_load_16(from + i, LANES, type, true), LANES, false);
    if (rest) vec_store(to + i, vec_load_16(from + i, rest, type, true), rest, false);
}

INLINE void pack(uint16_t *to, const float *from, normkit_dtype type, int64_t count) {
    int rest = (int)(count % LANES);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store_16(to + i, vec_load(from + i, LANES), LANES, false, type);
    if (rest) vec_store_16(to + i, vec_load(from + i, rest), rest, false, type);
}

/* One loop serves s8 and u8, since vectors of f64 make it long. */
INLINE void dequantize(double *restrict to, const void *restrict from, struct format format,
                       bool is_16, int64_t count) {
    uint8_t flip = format.dtype == NORMKIT_S8 ? 0x80 : 0;
    int32_t zero_step = format.zero_point + flip;
    for (int64_t i = 0; i < count; i++) {
        int32_t step = is_16 ? ((const int16_t *)from)[i] : ((const uint8_t *)from)[i] ^ flip;
        to[i] = (step - zero_step) * format.scale;
    }
}

INLINE void quantize(void *restrict to, const double *restrict from, struct format format,
                     bool is_16, int64_t count) {
    int32_t steps = is_16 ? 1 << 16 : 1 << 8;
    double lowest = (format.dtype == NORMKIT_U8 ? 0 : -(steps >> 1)) - format.zero_point;
    double highest = lowest + steps - 1;
    for (int64_t i = 0; i < count; i++) {
        double value = from[i] / format.scale;
        value = value == value ? value : 0; // NOLINT(misc-redundant-expression): NaN
        value = value < lowest ? lowest : value;
        value = value > highest ? highest : value;
        /* Doubles this large are whole, so the sum rounds to the nearest even. */
        double whole = value + 0x1.8p52;
        int32_t step = (int32_t)(whole - 0x1.8p52) + format.zero_point;
        if (is_16)
            ((int16_t *)to)[i] = (int16_t)step;
        else
            ((uint8_t *)to)[i] = (uint8_t)step;
    }
}

#if NORMKIT_WITH_F8
static void read_f8(double *restrict to, const uint8_t *restrict from, struct format format,
                    int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = from_f8(from[i], format.dtype) * format.scale;
}

static void write_f8(uint8_t *restrict to, const double *restrict from, struct format format,
                     int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = to_f8(rounded_to_odd(from[i] / format.scale), format.dtype);
}
#endif

/* Under another rounding mode, the largest could round past 127. */
INLINE uint8_t to_s8(float value) {
    const single whole = {0x1.8p23F};
    int32_t step = (single){value + whole.value}.bits - whole.bits;
    return (uint8_t)(step > 127 ? 127 : step);
}

INLINE void scale_into(uint8_t *restrict to, normkit_dtype type, const float *restrict from,
                       float factor, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = type == NORMKIT_S8 ? to_s8(from[i] * factor) : to_f8(from[i] * factor, type);
}

static __attribute__((unused)) void store_scaled(void *to, normkit_dtype type, const float *from,
                                                 float factor, int64_t count) {
    if (!NORMKIT_WITH_F8 || type == NORMKIT_S8)
        scale_into(to, NORMKIT_S8, from, factor, count);
    else if (type == NORMKIT_F8_E4M3FN)
        scale_into(to, NORMKIT_F8_E4M3FN, from, factor, count);
    else
        scale_into(to, NORMKIT_F8_E5M2, from, factor, count);
}

#if REG_TRANSPOSES
static int64_t columns_to_rows(void *rows, int64_t row_step, const void *columns,
                               int64_t column_step, int64_t count) {
    int64_t done = 0;
    for (; done + REG_LANES <= count; done += REG_LANES) {
        reg v[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            v[i] =
                reg_load_fours((const float *)columns + (done + i) * column_step, 4 * column_step);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            reg_store((float *)rows + i * row_step + done,
                      reg_mix_fours(reg_mix_fours(v[0], v[2], i / 2),
                                    reg_mix_fours(v[1], v[3], i / 2), i % 2));
    }
    return done;
}
#endif

/* 16-bit floats pair with f32, and quantized types with f64. Returns false for any other pair. */
static bool convert_directly(void *to, struct format to_format, const void *from,
                             struct format from_format, int64_t count) {
#define PAIR(source, target) (NORMKIT_##source * 16 + NORMKIT_##target)
    switch (from_format.dtype * 16 + to_format.dtype) {
    case PAIR(F32, F64): widen(to, from, count); return true;
    case PAIR(F64, F32): narrow(to, from, count); return true;
#if NORMKIT_WITH_F16
    case PAIR(F16, F32): unpack(to, from, NORMKIT_F16, count); return true;
    case PAIR(F32, F16): pack(to, from, NORMKIT_F16, count); return true;
#endif
#if NORMKIT_WITH_BF16
    case PAIR(BF16, F32): unpack(to, from, NORMKIT_BF16, count); return true;
    case PAIR(F32, BF16): pack(to, from, NORMKIT_BF16, count); return true;
#endif
#if NORMKIT_WITH_QUANTIZED
    case PAIR(S8, F64):
    case PAIR(U8, F64): dequantize(to, from, from_format, false, count); return true;
    case PAIR(S16, F64): dequantize(to, from, from_format, true, count); return true;
    case PAIR(F64, S8):
    case PAIR(F64, U8): quantize(to, from, to_format, false, count); return true;
    case PAIR(F64, S16): quantize(to, from, to_format, true, count); return true;
#endif
#if NORMKIT_WITH_F8
    case PAIR(F8_E4M3FN, F64):
    case PAIR(F8_E5M2, F64): read_f8(to, from, from_format, count); return true;
    case PAIR(F64, F8_E4M3FN):
    case PAIR(F64, F8_E5M2): write_f8(to, from, to_format, count); return true;
#endif
    default: return false;
    }
#undef PAIR
}

static void convert(void *to, struct format to_format, const void *from, struct format from_format,
                    int64_t count) {
    if (to_format.dtype == from_format.dtype) {
        memcpy(to, from, (size_t)count * (size_t)size_of(to_format.dtype));
        return;
    }
    if (convert_directly(to, to_format, from, from_format, count)) return;

    enum { PIECE = 128 };
    union {
        double wide[PIECE];
        float narrow[PIECE];
    } middle;
    bool via_f64 = is_quantized(to_format.dtype) || is_quantized(from_format.dtype);
    struct format via = {.dtype = via_f64 ? NORMKIT_F64 : NORMKIT_F32};
    for (int64_t done = 0; done < count; done += PIECE) {
        int64_t piece = count - done < PIECE ? count - done : PIECE;
        const void *source = (const char *)from + done * size_of(from_format.dtype);
        if (from_format.dtype == NORMKIT_F64)
            narrow_to_odd(middle.narrow, source, piece);
        else
            convert_directly(&middle, via, source, from_format, piece);
        convert_directly((char *)to + done * size_of(to_format.dtype), to_format, &middle, via,
                         piece);
    }
}

#endif
