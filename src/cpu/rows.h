/* Hands a block to the rows kernel of its direction. */
#ifndef NORMKIT_CPU_ROWS_H
#define NORMKIT_CPU_ROWS_H

#include "cpu/job.h"

/* For portions of the plan's groups that have `fewest_rows` or more. */
void normkit_prepare_lone_rows(struct lone_rows *lone, const struct route *route,
                               const struct plan *plan, int64_t fewest_rows);

/* Runs a portion of so many rows if it is few enough, and returns whether it is done. Otherwise the
 * portion becomes what is left. */
bool normkit_run_lone_rows(const struct lone_rows *lone, const normkit_forward_pointers *pointers,
                           int64_t rows, struct portion *portion);

/* The rows that the kernel leaves in doubt then go through `general`, as blocks of their own. */
void normkit_run_rows(const struct block *block, block_pass *general);

#endif
