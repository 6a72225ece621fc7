/* The outputs that several groups feed. Tasks leave f64 totals in the workspace, laid out by
 * TOTAL_INDEX, and a last step collects them in a fixed order. */
#ifndef NORMKIT_CPU_TOTALS_H
#define NORMKIT_CPU_TOTALS_H

#include "cpu/transfer.h"

/* The elements of an output that are collected at once. */
enum { COLLECTED = SMALL_STACK ? 32 : 256 };

/* An output's own dims, and those of TOTAL_INDEX that it is summed over. */
struct collection {
    const struct job *job;
    enum role role;
    struct space own, summed;
};

/* Runs `finish` on regions of at most COLLECTED elements, which cover the output. */
typedef void collecting_step(const struct collection *collection, const struct region *region);
void normkit_collect_output(const struct job *job, enum role role, collecting_step *finish);
/* Adds to `hi`, and `lo` unless it is NULL, everything in `totals` that feeds the region. */
void normkit_collect(const struct collection *collection, const struct region *region,
                     const double *totals, double *hi, double *lo);

/* The crew for a pass over so many of the totals. If one task formed them all, they are in its
 * cache. */
static inline struct crew crew_over(const struct job *job, int64_t doubles) {
    if (job->crew.tasks == 1) return normkit_crew_for(job->context, 1, 0);
    int threads = normkit_threads_for(job->context, doubles * (int64_t)sizeof(double));
    return normkit_crew_for(job->context, threads, 0);
}

/* Whether neighbouring outputs have their totals side by side. */
static inline bool is_contiguous(const struct collection *collection) {
    return is_linear(&collection->own, TOTAL_INDEX) &&
           step_of(collection->job->plan, &collection->own, TOTAL_INDEX) == 1;
}

#endif
