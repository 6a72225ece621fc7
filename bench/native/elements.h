/* Reads and writes the elements of a view, whatever their type. */
#ifndef NORMKIT_BENCH_ELEMENTS_H
#define NORMKIT_BENCH_ELEMENTS_H

#include <math.h>
#include <normkit/normkit.h>
#include <string.h>

/* Moves an f16's exponent to where an f32 has it, subnormals included. */
#define F16_REBIAS 0x1p112F

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* An f16 NaN or infinity reads as 2^16 or more, which fails the check just as well. */
static inline double load(const normkit_view *view, int64_t index) {
    const void *data = view->data;
    if (view->dtype == NORMKIT_F32) return ((const float *)data)[index];
    switch (view->dtype) {
    case NORMKIT_F64: return ((const double *)data)[index];
    case NORMKIT_S8: return (((const int8_t *)data)[index] - view->zero_point) * view->scale;
    case NORMKIT_U8: return (((const uint8_t *)data)[index] - view->zero_point) * view->scale;
    case NORMKIT_BF16: return float_of((uint32_t)((const uint16_t *)data)[index] << 16);
    default: break;
    }
    uint32_t bits = ((const uint16_t *)data)[index];
    return float_of((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * F16_REBIAS;
}

/* The nearest value within the range of a quantized view. */
static inline double saturate(const normkit_view *view, double value) {
    double least = ((view->dtype == NORMKIT_S8 ? INT8_MIN : 0) - view->zero_point) * view->scale;
    return fmin(fmax(value, least), least + UINT8_MAX * view->scale);
}

/* Truncates to 16-bit types. */
static inline void store(const normkit_view *view, int64_t index, float value) {
    if (view->dtype == NORMKIT_F32) {
        ((float *)view->data)[index] = value;
    } else if (view->dtype == NORMKIT_F64) {
        ((double *)view->data)[index] = value;
    } else if (view->dtype == NORMKIT_BF16) {
        ((uint16_t *)view->data)[index] = (uint16_t)(bits_of(value) >> 16);
    } else if (view->dtype == NORMKIT_F16) {
        uint32_t bits = bits_of(value / F16_REBIAS);
        ((uint16_t *)view->data)[index] = (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
    } else {
        long steps = lrint(saturate(view, value) / view->scale);
        ((uint8_t *)view->data)[index] = (uint8_t)(steps + view->zero_point);
    }
}

#endif
