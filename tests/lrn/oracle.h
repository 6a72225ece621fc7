/* Local response normalization as docs/lrn.md states it, in long double, with its bounds. */
#ifndef NORMKIT_TESTS_LRN_ORACLE_H
#define NORMKIT_TESTS_LRN_ORACLE_H

#include "estimate.h"

/* The limit on a window's size along so many axes. */
static inline int largest_window(int axes) {
#if NORMKIT_STACK_BYTES < 48 * 1024
    return axes == 1 ? 256 : axes == 2 ? 15 : 5;
#else
    return axes == 1 ? 512 : axes == 2 ? 25 : 7;
#endif
}

/* Fills in y and dx, row-major. Returns false if long double lacks the range or the precision. */
bool lrn_oracle(normkit_lrn_op op, const normkit_view *x, const normkit_view *dy, estimate *y,
                estimate *dx);

#endif
