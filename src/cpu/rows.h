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
/* Likewise, in buffered.c. */
void normkit_run_buffered_rows(const struct block *block, block_pass *general);

static inline void run_rows(const struct block *block, block_pass *general) {
    bool may_buffer = NORMKIT_WITH_GATE || NORMKIT_WITH_Y_SCALE || NORMKIT_WITH_BACKWARD;
    (may_buffer && block->job->route.buffers_rows ? normkit_run_buffered_rows
                                                  : normkit_run_rows)(block, general);
}

/* What those two share. */

/* From MEAN_HI and SPREAD. What is saved for a row in doubt is overwritten later. */
void normkit_save_row_statistics(struct block some);
void normkit_redo_doubts(const struct block *block, struct progress done, block_pass *general);

#endif
