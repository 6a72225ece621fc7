/* Gives a block to the kernel for short columns. */
#ifndef NORMKIT_CPU_SHORT_COLUMNS_H
#define NORMKIT_CPU_SHORT_COLUMNS_H

#include "cpu/job.h"

/* The block may have any number of groups. Those near one in doubt, and the last few, go to
 * `general`. */
void normkit_run_short_columns(const struct block *block, block_pass *general);

#endif
