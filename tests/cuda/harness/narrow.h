/* The 16-bit types, converted by the test suite's own element access. */
#ifndef NORMKIT_TESTS_NARROW_H
#define NORMKIT_TESTS_NARROW_H

#include <normkit/normkit.h>

template <normkit_dtype DTYPE> struct Narrow { uint16_t bits; };

uint16_t narrow_bits(normkit_dtype dtype, double value);
float narrow_value(normkit_dtype dtype, uint16_t bits);

#endif
