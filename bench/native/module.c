/* What compare/ calls in a contender's module, beyond contender.h and problem.h. */
#include "contender.h"

#include "timing.h"

#include <math.h>

double bench_time_contender(void *prepared, double seconds) {
    return timing_measure(contender_run, prepared, seconds);
}

/* NaN if the row is wrong. */
double bench_time_floor(const char *row, int threads, double seconds) {
    bench_case spec;
    return bench_parse_case(row, &spec) ? NAN : bench_floor_of(&spec, threads, seconds);
}

bool bench_row_has_twin(const char *row) {
    bench_case spec, twin;
    return !bench_parse_case(row, &spec) && bench_twin_of(&spec, &twin);
}

bench_problem *bench_open_twin(const char *row) {
    bench_case spec, twin;
    if (bench_parse_case(row, &spec)) return NULL;
    bench_twin_of(&spec, &twin);
    return bench_open_problem(&twin);
}
