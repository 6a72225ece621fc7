/* A *slot* is a set of totals for the parameter gradients, which a fixed range of blocks or one
 * chunk adds to. The slots are added up as a tree, whose shape owes nothing to the threads. */
#ifndef NORMKIT_CPU_SLOTS_H
#define NORMKIT_CPU_SLOTS_H

#include "cpu/job.h"

/* The workspace that they take. */
int64_t normkit_slot_doubles(const struct job *job);
/* The totals of dy * xhat, and of dy if dbeta is wanted, that a block's chunk adds to. */
struct totals normkit_slot_totals(const struct block *block, int64_t chunk);

void normkit_clear_all_slots(const struct job *job);
/* For a task that has a range of slots to itself, before and after it fills them. */
range_task normkit_clear_slots;
void normkit_merge_slots(const struct job *job, int64_t task, int64_t first, int64_t end);

/* Merges the slots that no task has, and rounds the result to dgamma and dbeta. */
void normkit_write_parameter_gradients(const struct job *job);

#endif
