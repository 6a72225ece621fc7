/* The memory that a task works in: its size, and where its arrays lie. */
#ifndef NORMKIT_CPU_SCRATCH_H
#define NORMKIT_CPU_SCRATCH_H

#include "cpu/job.h"

/* The rest of a call's stack is its plan, its kernels' arrays and its frames. */
enum { STACK_SCRATCH_BYTES = (SMALL_STACK ? 11 : 30) * 1024 };

/* The workspace that all tasks together may have for blocks that are too wide for their stacks.
 * It is less for a job that `splits_rows` between tasks: the longer a task's piece of a row, the
 * further its prefetcher runs into the next one's. */
int64_t normkit_wide_allowance(const struct job *job, bool splits_rows);

/* Sets the job's areas, and its block_groups to at most `groups`, so that a task's scratch fits
 * `bytes`, which is at least STACK_SCRATCH_BYTES. */
void normkit_fit_scratch(struct job *job, int64_t groups, int64_t bytes);

/* The groups that can be raised to f64 at once. */
static inline int64_t wide_groups(int64_t block_groups) { return most(1, block_groups / 4); }

#endif
