/* Measures the moments of a block's groups. */
#ifndef NORMKIT_CPU_MEASURE_H
#define NORMKIT_CPU_MEASURE_H

#include "cpu/job.h"

/* Sets COUNT, MEAN_HI, MEAN_LO, GROUP_SCALE and SPREAD. */
void normkit_measure(struct block *block);
/* Leaves the first pass's sums in the block's totals, unless it is `summed`. Only for data that
 * starts without a pivot or a mask. */
void normkit_start_measuring(struct block *block);
/* The limits within which a pass needs no repeat. */
struct trust normkit_trust_of(const struct job *job);

/* A chunk is measured line by line. These give totals for its lines, add a piece's sums to them,
 * and add them to the groups' `totals`. */
struct totals normkit_open_lines(const struct part *part, const struct totals *totals);
void normkit_sum_powers(const struct part *piece, const struct totals *lines);
void normkit_close_lines(const struct part *part, const struct totals *totals,
                         const struct totals *lines);

#endif
