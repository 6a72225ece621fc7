/* Executors that run their tasks one at a time, on the calling thread. */
#ifndef NORMKIT_TESTS_EXECUTORS_H
#define NORMKIT_TESTS_EXECUTORS_H

#include <normkit/normkit.h>

/* Allocates nothing. `pool` is NULL, or an int64_t to which it adds the number of tasks. */
void run_in_order(void *pool, int64_t count, normkit_task task, void *work);
void run_last_first(void *pool, int64_t count, normkit_task task, void *work);
/* `pool` is the rng that chooses the order. */
void run_shuffled(void *pool, int64_t count, normkit_task task, void *work);

#endif
