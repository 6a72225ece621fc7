/* Backward's second pass: dx, and the other gradients that have x's shape. */
#ifndef NORMKIT_CPU_GRADIENT_OUTPUTS_H
#define NORMKIT_CPU_GRADIENT_OUTPUTS_H

#include "cpu/job.h"

/* Whether this pass also adds the terms of dgamma and dbeta to their slot. */
static inline bool sums_across(const struct job *job) { return job->totals && job->route.crossed; }

void normkit_write_gradients(const struct part *part);

#endif
