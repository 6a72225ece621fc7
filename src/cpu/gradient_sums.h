/* Backward's first pass: the sums of g and g * xhat over each group. */
#ifndef NORMKIT_CPU_GRADIENT_SUMS_H
#define NORMKIT_CPU_GRADIENT_SUMS_H

#include "cpu/job.h"

/* With folded parameters, this also adds the terms of dgamma and dbeta to their slot. A group's
 * TALLY counts the pieces whose sums needed f64. */
void normkit_sum_gradients(struct block *block);

#endif
