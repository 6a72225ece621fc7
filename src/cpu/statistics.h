/* Gives a block its statistics, measured or read, and saves what is asked for. */
#ifndef NORMKIT_CPU_STATISTICS_H
#define NORMKIT_CPU_STATISTICS_H

#include "cpu/job.h"

/* Sets each group's FORWARD_FIELDS and, where they are known, COUNT and SPREAD, which is var. Or it
 * may go straight to z, and set `has_z`. */
void normkit_find_statistics(struct block *block);
/* From the fields that measuring sets, derives var and rstd, and saves what is asked for. */
void normkit_use_moments(const struct block *block);

#endif
