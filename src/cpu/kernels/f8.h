/* The 8-bit floats, one value at a time and without branches, for loops that the compiler
 * vectorizes. No step meets an f32 subnormal that it was not given. */
#ifndef NORMKIT_CPU_KERNELS_F8_H
#define NORMKIT_CPU_KERNELS_F8_H

#include "cpu/kernels/single.h"

#include <normkit/normkit.h>
#include <stdbool.h>

enum { F8_NAN = 0x7f, F32_INFINITY = 0x7f800000 };

struct f8_layout {
    int dropped;     /* The bits of an f32's fraction that it lacks. */
    int32_t rebias;  /* What an f32's bits have more, in their exponent. */
    int32_t largest; /* The code of the largest finite value. */
};

INLINE struct f8_layout layout_of_f8(normkit_dtype type) {
    return type == NORMKIT_F8_E4M3FN ? (struct f8_layout){20, 120 << 23, 0x7e}
                                     : (struct f8_layout){21, 112 << 23, 0x7b};
}

INLINE float from_f8(uint8_t byte, normkit_dtype type) {
    struct f8_layout layout = layout_of_f8(type);
    int32_t code = byte & 0x7f, least_normal = layout.rebias + (1 << 23);
    single number = {.bits = (code << layout.dropped) + layout.rebias};
    /* A subnormal's fraction counts up from the least normal value, less that value. */
    single subnormal = {(single){.bits = number.bits + (1 << 23)}.value -
                        (single){.bits = least_normal}.value};
    number.bits = number.bits < least_normal ? subnormal.bits & INT32_MAX : number.bits;
    bool is_infinite = type == NORMKIT_F8_E5M2 && code == layout.largest + 1;
    number.bits = code <= layout.largest ? number.bits : F32_INFINITY | (is_infinite ? 0 : 1 << 22);
    number.bits |= byte >> 7 ? INT32_MIN : 0;
    return number.value;
}

/* Saturates. Adding a power of two whose last bit is worth one step of the type rounds to that
 * step, ties to even, and leaves the count of steps in the low bits. */
INLINE uint8_t to_f8(float value, normkit_dtype type) {
    struct f8_layout layout = layout_of_f8(type);
    int32_t bits = (single){value}.bits, size = bits & INT32_MAX;
    int32_t largest = (layout.largest << layout.dropped) + layout.rebias;
    int32_t least_normal = layout.rebias + (1 << 23);
    single kept = {.bits = size < largest ? size : largest};
    int32_t binade = (kept.bits > least_normal ? kept.bits : least_normal) & F32_INFINITY;
    single power = {.bits = binade + (layout.dropped << 23)};
    int32_t steps = (single){kept.value + power.value}.bits - power.bits;
    int32_t code = (((binade - least_normal) >> layout.dropped) + steps) | (bits < 0 ? 0x80 : 0);
    return (uint8_t)(size > F32_INFINITY ? F8_NAN : code);
}

#endif
