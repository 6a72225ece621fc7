/* The CPU back end, as the entry points see it. */
#ifndef NORMKIT_CPU_CPU_H
#define NORMKIT_CPU_CPU_H

#include "cpu/rows.h"

/* What can be known before the pointers and the threads are. */
struct preparation {
    struct lone_rows lone; /* It serves the plan with fewer rows too. */
    struct route route;
};

/* With `only_whole`, it leaves out what just parts and fewer rows would gain by. */
void normkit_cpu_prepare(struct preparation *preparation, const struct plan *plan, bool only_whole);

/* With `or_fewer_rows`, enough for the plan with any number of rows from 2 up to its own. */
normkit_status normkit_cpu_workspace(const struct plan *plan, bool or_fewer_rows, size_t *bytes,
                                     const normkit_context *context);

/* The name of an output that is collected in the workspace after all groups are done, or NULL. */
const char *normkit_cpu_shared_output(const struct plan *plan);

/* `route` is the plan's, or NULL. The context's workspace is large enough if it has one. Less than
 * the whole runs on the calling thread without it, so the plan must have no shared output. */
normkit_status normkit_cpu_run_portion(const struct plan *plan, const struct route *route,
                                       struct portion portion, bool may_allocate,
                                       const normkit_context *context);

/* Prepares the plan, and runs all of it. */
normkit_status normkit_cpu_run(const struct plan *plan, const normkit_context *context);

#endif
