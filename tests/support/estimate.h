/* An exact value with the error allowed around it, and how outputs are held to such values. */
#ifndef NORMKIT_TESTS_ESTIMATE_H
#define NORMKIT_TESTS_ESTIMATE_H

#include "element.h"

/* The bound leaves out the final rounding to the output's type. */
typedef struct estimate {
    wide value, bound;
} estimate;

/* The u of the bounds, for data of a type. */
static inline wide unit_of(normkit_dtype dtype) {
    return dtype == NORMKIT_F64 ? 0x1p-53 : dtype == NORMKIT_F32 ? 0x1p-24 : 0x1p-18;
}

/* The narrowest type in which the library may compute on such data. */
normkit_dtype compute_type(normkit_dtype dtype);

/* Fails the current case unless each element of `actual` is within its bound and its final
 * rounding of the row-major `expected`. An absent view passes. `data_type` only
 * chooses the report's column. */
void compare(const char *quantity, normkit_dtype data_type, const normkit_view *actual,
             const estimate *expected);

#endif
