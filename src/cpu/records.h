/* Where a block's groups have their moments, or their sums. */
#ifndef NORMKIT_CPU_RECORDS_H
#define NORMKIT_CPU_RECORDS_H

#include "cpu/job.h"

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
