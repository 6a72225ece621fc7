/* The CPU back end, as the entry points see it. */
#ifndef NORMKIT_CPU_CPU_H
#define NORMKIT_CPU_CPU_H

#include "plan/plan.h"

normkit_status normkit_cpu_run(const struct plan *plan, const normkit_context *context);
normkit_status normkit_cpu_workspace(const struct plan *plan, size_t *bytes,
                                     const normkit_context *context);

#endif
