/* Gives each panel of a wave its statistics, measured or read, and saves what is asked for. */
#ifndef NORMKIT_CPU_STATISTICS_H
#define NORMKIT_CPU_STATISTICS_H

#include "cpu/schedule.h"

/* Sets COUNT, MEAN_HI, MEAN_LO, GROUP_SCALE and SPREAD. */
void normkit_measure(const struct wave *wave);

/* Totals for measuring a chunk line by line, in `memory` if need be; and their sum into `totals`.
 */
struct totals normkit_open_lines(const struct job *job, const struct segment *segment,
                                 const struct totals *totals, double *memory);
void normkit_close_lines(const struct job *job, const struct segment *segment,
                         const struct totals *totals, const struct totals *lines);

/* Sets those, with SPREAD as var, and GROUP_RSTD and EXTREME. */
void normkit_find_statistics(const struct wave *wave);

/* The record of a panel's group. */
static inline void *record_of(const struct job *job, enum role role, const struct panel *panel,
                              int64_t group) {
    const struct block *corner = &panel->corner;
    int64_t offset =
        outer_offset(job, role, corner) +
        offset_of(job->plan, &job->geometry.spaces[KEPT], role, corner->index[KEPT] + group);
    return (double *)(void *)job->plan->operands[role].data + offset;
}

#endif
