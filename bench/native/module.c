/* What compare/ calls in a contender's module, beyond contender.h and problem.h. */
#include "contender.h"

#include "timing.h"

double bench_time_contender(void *prepared, double seconds) {
    return timing_measure(contender_run, prepared, seconds);
}

double bench_time_floor(size_t bytes, int reads, int threads, double seconds) {
    return timing_floor(bytes, reads, threads, seconds);
}
