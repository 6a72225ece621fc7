/* The oracle's activations and their derivatives, with the errors that each may add or carry. */
#ifndef NORMKIT_TESTS_ACTIVATION_H
#define NORMKIT_TESTS_ACTIVATION_H

#include "estimate.h"

/* `compute` is the type that the library works in. */
estimate activate(normkit_activation activation, estimate z, normkit_dtype compute);

/* Where a kink lies within z's bound, either slope is right, unless `y`, which is what forward
 * stored in `y_type`, shows the side. A `y_type` of NORMKIT_ABSENT shows nothing. */
estimate activation_slope(normkit_activation activation, estimate z, normkit_dtype compute, wide y,
                          normkit_dtype y_type);

/* The gate's function, and its derivative, as `flags` choose them. */
estimate gate_value(uint32_t flags, wide gate, normkit_dtype compute);
estimate gate_slope(uint32_t flags, wide gate, normkit_dtype compute);

#endif
