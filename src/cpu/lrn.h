/* Local response normalization on the CPU. */
#ifndef NORMKIT_CPU_LRN_H
#define NORMKIT_CPU_LRN_H

#include "plan/lrn.h"

void normkit_cpu_lrn(const struct lrn_plan *plan, const normkit_context *context);

#endif
