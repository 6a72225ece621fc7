/* The kernel for batch norm's training on a few rows, against the passes. */
#ifndef NORMKIT_TESTS_ROUTES_SHORT_COLUMNS_H
#define NORMKIT_TESTS_ROUTES_SHORT_COLUMNS_H

/* `odd` is one channel's center, spread and gamma, or NULL. The case's seed picks the rest. */
void check_short_columns(int rows, const float *odd);

#endif
