/* Measures the moments of a wave's groups. */
#ifndef NORMKIT_CPU_MEASURE_H
#define NORMKIT_CPU_MEASURE_H

#include "cpu/schedule.h"

/* Sets COUNT, MEAN_HI, MEAN_LO, GROUP_SCALE and SPREAD. */
void normkit_measure(const struct wave *wave);

/* Totals for measuring a chunk line by line, in `memory` if need be. */
struct totals normkit_open_lines(const struct job *job, const struct segment *segment,
                                 const struct totals *totals, double *memory);
/* Adds those `lines` to the groups' `totals`. */
void normkit_close_lines(const struct job *job, const struct segment *segment,
                         const struct totals *totals, const struct totals *lines);

#endif
