/* Deals a job's blocks and chunks to tasks. The passes are written once, for a block, whether one
 * task has it or all share its chunks. */
#ifndef NORMKIT_CPU_TASKS_H
#define NORMKIT_CPU_TASKS_H

#include "cpu/job.h"

/* `totals` has an entry for each group, and is zero at first. */
typedef void summing_step(const struct part *part, const struct totals *totals);
typedef void writing_step(const struct part *part);

/* The ranges of blocks that can run apart. */
int64_t normkit_independent_ranges(const struct route *route);
/* How many of them there are if no block is cut. */
int64_t normkit_whole_blocks(const struct route *route);
enum dealing normkit_choose_dealing(const struct job *job, int threads);
/* The workspace for CHUNKS_OF_ONE_BLOCK, on any instruction set; 0 if it cannot be chosen. */
int64_t normkit_shared_block_doubles(const struct job *job);

/* Before backward's blocks: clears the slots, unless their tasks will. */
void normkit_start_slots(const struct job *job);
void normkit_run_blocks(const struct job *job, block_pass *pass);

/* Leaves in the block's totals the sum of `step` over its chunks. */
void normkit_sum_chunks(struct block *block, summing_step *step);
void normkit_write_chunks(const struct block *block, writing_step *step);
/* Makes a followed block the `earlier` one of the next, which must write it. */
void normkit_leave_unwritten(struct block *block);

#endif
