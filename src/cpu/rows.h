/* Hands a block to the rows kernel of its direction. */
#ifndef NORMKIT_CPU_ROWS_H
#define NORMKIT_CPU_ROWS_H

#include "cpu/job.h"

/* The rows that the kernel leaves in doubt then go through `general`, as blocks of their own. */
void normkit_run_rows(const struct block *block, block_pass *general);

#endif
