/* Fits a job to its threads: how wide its panels are, and whether threads share them. No choice
 * here changes a bit of the result. */
#ifndef NORMKIT_CPU_BALANCE_H
#define NORMKIT_CPU_BALANCE_H

#include "cpu/job.h"

/* Cuts the panels again to suit the job's threads. */
void normkit_fit_panels(struct job *job);
/* Whether the threads should share the chunks of a few panels, and not take whole bands. */
bool normkit_shares_panels(const struct job *job);

static inline int64_t band_count(const struct geometry *geometry) {
    return geometry->shared_panels ? geometry->bands * geometry->own_panels : 0;
}

/* Parameter totals tie a chunk to its band, whether or not the groups need sums. */
static inline bool splits_freely(const struct job *job) {
    return !job->measures && !job->sums_gradients &&
           !(job->plan->backward && has(job->plan, TOTAL_INDEX));
}

/* Panels of one band must take turns, so they never join one wave. */
static inline int64_t wave_capacity(const struct geometry *geometry) {
    if (geometry->bands < geometry->shared_panels) return 1;
    return least(band_count(geometry), parts_of(MAX_PARTS, geometry->chunks));
}

static inline bool can_share_panels(const struct job *job) {
    const struct geometry *geometry = &job->geometry;
    return geometry->chunks > 1 && !splits_freely(job) && band_count(geometry) < 4 * MAX_PARTS &&
           wave_capacity(geometry) > 0;
}

/* Threads with neighbouring columns of the same rows would keep taking each other's cache lines. */
static inline bool bands_split_rows(const struct job *job) {
    const struct geometry *geometry = &job->geometry;
    return !geometry->by_row && geometry->kept_panels > 1 &&
           band_count(geometry) < job->threads * geometry->kept_panels;
}

static inline bool would_interleave(const struct job *job) {
    return job->geometry.chunks >= job->threads && bands_split_rows(job);
}

#endif
