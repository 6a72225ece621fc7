/* Executors that run their tasks one at a time, on the calling thread. */
#include "executors.h"

#include "harness.h"

#include <stdlib.h>

void run_in_order(void *pool, int64_t count, normkit_task task, void *work) {
    if (pool) *(int64_t *)pool += count;
    for (int64_t i = 0; i < count; i++) task(work, i);
}

void run_last_first(void *pool, int64_t count, normkit_task task, void *work) {
    (void)pool;
    while (count--) task(work, count);
}

void run_shuffled(void *pool, int64_t count, normkit_task task, void *work) {
    int64_t *order = allocate(count, sizeof *order);
    for (int64_t i = 0; i < count; i++) {
        int64_t other = (int64_t)(random_bits(pool) % (uint64_t)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
    for (int64_t i = 0; i < count; i++) task(work, order[i]);
    free(order);
}
