/* The outputs that several groups feed. Tasks leave f64 totals in the workspace, laid out by
 * TOTAL_INDEX, and a last step collects them in a fixed order. */
#ifndef NORMKIT_CPU_TOTALS_H
#define NORMKIT_CPU_TOTALS_H

#include "cpu/threads.h"
#include "cpu/transfer.h"

/* The elements of an output that are collected at once. */
enum { COLLECTED = SMALL_STACK ? 32 : 256 };

/* An output's own dims, and those of TOTAL_INDEX that it is summed over. */
struct collection {
    const struct job *job;
    enum role role;
    struct space own, summed;
};

/* Runs `finish` on regions of at most COLLECTED elements, which cover the output. */
typedef void collecting_step(const struct collection *collection, const struct region *region);
void normkit_collect_output(const struct job *job, enum role role, collecting_step *finish);
/* Adds to `hi`, and `lo` unless it is NULL, everything in `totals` that feeds the region. */
void normkit_collect(const struct collection *collection, const struct region *region,
                     const double *totals, double *hi, double *lo);

/* The doubles that the parameter gradients' slots take. */
int64_t normkit_slot_doubles(const struct job *job);
/* Then each task clears its slots and merges them, while they are in its cache. */
bool normkit_tasks_own_slots(const struct job *job);
void normkit_start_slots(const struct job *job);
range_task normkit_clear_slots;
void normkit_merge_slots(const struct job *job, int64_t task, int64_t first, int64_t end);
/* The totals of dy * xhat, and of dy if dbeta is wanted, that a block's chunk adds to. */
struct totals normkit_slot_totals(const struct block *block, int64_t chunk);
void normkit_write_parameter_gradients(const struct job *job);

#endif
