/* Gives a block its statistics, measured or read, and saves what is asked for. */
#ifndef NORMKIT_CPU_STATISTICS_H
#define NORMKIT_CPU_STATISTICS_H

#include "cpu/job.h"

/* Sets each group's FORWARD_FIELDS and, where they are known, COUNT and SPREAD, which is var. Or it
 * may go straight to z, and set `has_z`. */
void normkit_find_statistics(struct block *block);
/* From the fields that measuring sets, derives var and rstd, and saves what is asked for. */
void normkit_use_moments(const struct block *block);
/* The mean^2 / var below which a group needs no pivot. */
double normkit_slack_of(const struct job *job);

/* Where a block's groups have their records. */
struct records {
    const struct plan *plan;
    const struct space *kept;
    enum role role;
    double *corner;
    int64_t first, step; /* The step is 0 unless they lie evenly. */
};

static inline struct records records_of(const struct block *block, enum role role) {
    const struct plan *plan = block->job->plan;
    const struct space *kept = &block->job->route.spaces[KEPT];
    double *all = (double *)(void *)plan->operands[role].data;
    return (struct records){plan,
                            kept,
                            role,
                            all + outer_offset(block->job, role, block->at),
                            block->at[KEPT],
                            is_linear(kept, role) ? step_of(plan, kept, role) : 0};
}

static inline void *record_at(const struct records *records, int64_t group) {
    int64_t index = records->first + group;
    if (records->step) return records->corner + index * records->step;
    return records->corner + offset_of(records->plan, records->kept, records->role, index);
}

enum { LEAST_STREAMED_RECORDS = 64 };

/* Only a task may, as it ends with a fence. The cache lines at each end may be shared. */
static inline bool may_stream_records(const struct block *block, const struct records *records) {
    return block->job->stream && block->scratch && block->groups.count >= LEAST_STREAMED_RECORDS &&
           records->step == sizeof(normkit_moments) / sizeof(double) &&
           (uintptr_t)record_at(records, 0) % 16 == 0;
}

#endif
