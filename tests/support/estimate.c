/* An exact value with the error allowed around it, and how outputs are held to such values. */
#include "estimate.h"

#include "geometry.h"
#include "harness.h"

#include <inttypes.h>
#include <math.h>

normkit_dtype compute_type(normkit_dtype dtype) {
    return dtype == NORMKIT_F64 ? NORMKIT_F64 : NORMKIT_F32;
}

/* The error that the final rounding does not explain. */
static wide excess_error(const normkit_view *view, wide actual, estimate expected) {
    if (is_quantized(view->dtype)) {
        wide lowest = (lowest_of(view->dtype) - view->zero_point) * (wide)view->scale;
        wide largest = (largest_of(view->dtype) - view->zero_point) * (wide)view->scale;
        bool floats = is_f8(view->dtype);
        if (isnan(expected.value)) return (floats ? isnan(actual) : actual == 0) ? 0 : INFINITY;
        wide saturated = fminl(fmaxl(expected.value, lowest), largest);
        wide size = fminl(fabsl(saturated) + expected.bound, largest) / view->scale;
        return fabsl(actual - saturated) -
               view->scale * (floats ? half_ulp(view->dtype, size) : 0.5);
    }
    if (actual == expected.value) return 0;
    if (isnan(actual) || isnan(expected.value)) {
        return isnan(actual) && isnan(expected.value) ? 0 : INFINITY;
    }
    if (isinf(actual)) {
        wide toward = actual > 0 ? expected.value : -expected.value;
        return toward > largest_of(view->dtype) ? 0 : largest_of(view->dtype) - toward;
    }
    wide rounding = half_ulp(view->dtype, fabsl(expected.value) + expected.bound);
    return fabsl(actual - expected.value) - rounding;
}

void compare(const char *quantity, normkit_dtype data_type, const normkit_view *actual,
             const estimate *expected) {
    if (!actual->dtype) return;
    wide worst_ratio = 0;
    cursor worst = {0};
    int64_t outside = 0;
    for (cursor c = first_of(actual); !c.done; advance(&c)) {
        wide excess = excess_error(actual, load(actual, c.offset), expected[c.number]);
        if (excess <= 0) continue;
        wide ratio = excess / expected[c.number].bound;
        if (isnan(ratio)) ratio = INFINITY;
        outside += ratio > 1;
        if (ratio > worst_ratio) {
            worst_ratio = ratio;
            worst = c;
        }
    }
    note_ratio(quantity, data_type, (double)worst_ratio);
    if (!outside) return;
    fail("%s: %" PRId64 " of %" PRId64 " outside; element %" PRId64
         " is %.17Lg, not %.17Lg within %.3Lg (%.3Lg times that)",
         quantity, outside, element_count(actual), worst.number, load(actual, worst.offset),
         expected[worst.number].value, expected[worst.number].bound, worst_ratio);
}
