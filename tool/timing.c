/* The timing loop. */
#include "timing.h"

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { FEWEST_BATCHES = 3, PLANNED_BATCHES = 64, MOST_BATCHES = 256 };

double timing_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double time_batch(void (*work)(void *), void *argument, int64_t calls) {
    const double start = timing_now();
    for (int64_t call = 0; call < calls; call++) work(argument);
    return timing_now() - start;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double timing_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

double timing_measure(void (*work)(void *argument), void *argument, double seconds) {
    const double end = timing_now() + seconds;
    /* The first call pays for page faults and new threads, so it must not size the batches. */
    work(argument);
    int64_t calls = 1;
    while (time_batch(work, argument, calls) < seconds / PLANNED_BATCHES / 2) calls *= 2;

    double times[MOST_BATCHES];
    size_t count = 0;
    while (count < FEWEST_BATCHES || (count < MOST_BATCHES && timing_now() < end))
        times[count++] = time_batch(work, argument, calls) / (double)calls;
    return timing_median(times, count);
}
