/* Reads, writes and rounds single elements of any type, independently of the library. Much
 * is inline, since a call makes the oracle spill its long doubles. */
#ifndef NORMKIT_TESTS_ELEMENT_H
#define NORMKIT_TESTS_ELEMENT_H

#include <float.h>
#include <math.h>
#include <normkit/normkit.h>
#include <stdbool.h>
#include <string.h>

typedef long double wide;

typedef struct element_format {
    size_t size;
    double lowest, largest;
    double smallest_normal, roundoff;
} element_format;

extern const element_format element_formats[];

static inline bool is_f8(normkit_dtype dtype) {
    return dtype == NORMKIT_F8_E4M3FN || dtype == NORMKIT_F8_E5M2;
}

/* The integers and the 8-bit floats. */
static inline bool is_quantized(normkit_dtype dtype) {
    return dtype == NORMKIT_S8 || dtype == NORMKIT_U8 || dtype == NORMKIT_S16 || is_f8(dtype);
}

static inline size_t element_size(normkit_dtype dtype) { return element_formats[dtype].size; }

/* The extremes of a type; without its scale, if it is quantized. */
static inline double lowest_of(normkit_dtype dtype) { return element_formats[dtype].lowest; }
static inline double largest_of(normkit_dtype dtype) { return element_formats[dtype].largest; }

/* Half the gap between the values of a floating-point type around `value`. */
static inline wide half_ulp(normkit_dtype dtype, wide value) {
    double power = fabsl(value) < DBL_MAX ? (double)value : DBL_MAX;
    uint64_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits &= UINT64_C(0x7FF) << 52;
    memcpy(&power, &bits, sizeof bits);
    double smallest = element_formats[dtype].smallest_normal;
    return (wide)(power > smallest ? power : smallest) * element_formats[dtype].roundoff;
}

/* To the nearest value of a floating-point type, ties to even, in one rounding. */
double round_to(normkit_dtype dtype, double value);

/* Offsets count elements from view->data. Quantized elements are read and written as the real
 * numbers that they stand for, rounded to f64. */
static inline void *element_at(const normkit_view *view, int64_t offset) {
    return (char *)view->data + offset * (int64_t)element_size(view->dtype);
}

/* For any type but f32 and f64. */
double load_narrow(const normkit_view *view, int64_t offset);

static inline wide load(const normkit_view *view, int64_t offset) {
    if (view->dtype == NORMKIT_F32) return ((const float *)view->data)[offset];
    if (view->dtype == NORMKIT_F64) return ((const double *)view->data)[offset];
    return load_narrow(view, offset);
}

void store(const normkit_view *view, int64_t offset, double value);

#endif
