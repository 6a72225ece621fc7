/* Reads, writes and rounds single elements of any type, independently of the library. */
#ifndef NORMKIT_TESTS_ELEMENT_H
#define NORMKIT_TESTS_ELEMENT_H

#include <normkit/normkit.h>
#include <stdbool.h>

typedef long double wide;

/* The integers and the 8-bit floats. */
bool is_quantized(normkit_dtype dtype);
bool is_f8(normkit_dtype dtype);
size_t element_size(normkit_dtype dtype);
/* The extremes of a type; without its scale, if it is quantized. */
double lowest_of(normkit_dtype dtype);
double largest_of(normkit_dtype dtype);
/* Half the gap between the values of a floating-point type around `value`. */
wide half_ulp(normkit_dtype dtype, wide value);
/* To the nearest value of a floating-point type, ties to even, in one rounding. */
double round_to(normkit_dtype dtype, double value);

/* Offsets count elements from view->data. Quantized elements are read and written as the real
 * numbers that they stand for, rounded to f64. */
void *element_at(const normkit_view *view, int64_t offset);
wide load(const normkit_view *view, int64_t offset);
void store(const normkit_view *view, int64_t offset, double value);

#endif
