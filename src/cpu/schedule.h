/* Deals a job's panels and chunks to tasks. The passes are written once, over a *wave* of panels:
 * either one that a single task has to itself, or a few whose chunks all the threads share. Both
 * add the same partial sums in the same order, so the choice may depend on the threads. */
#ifndef NORMKIT_CPU_SCHEDULE_H
#define NORMKIT_CPU_SCHEDULE_H

#include "cpu/tiles.h"

struct wave {
    const struct job *job;
    struct panel *panels;
    int64_t count;
    bool shared;
    /* All of them, unless nothing is summed: then a task may have just part of a panel. */
    int64_t first_chunk, end_chunk;
};

typedef void wave_pass(const struct wave *wave);
/* `totals` has an entry for each group, and is zero at first. */
typedef void summing_step(const struct job *job, const struct segment *segment,
                          const struct totals *totals);
typedef void writing_step(const struct job *job, const struct segment *segment);

void normkit_run_waves(const struct job *job, wave_pass *pass);

/* Leaves in each panel's totals the sum of `step` over its chunks. */
void normkit_sum_chunks(const struct wave *wave, summing_step *step);
void normkit_write_chunks(const struct wave *wave, writing_step *step);

/* The doubles that waves of the job's present panels take, if its threads share them. */
int64_t normkit_wave_doubles(const struct job *job);
/* The most that they take with any number of threads. */
int64_t normkit_most_wave_doubles(const struct job *job);

#endif
