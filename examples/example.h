/* What the examples use to make up their inputs and to check their results. */
#ifndef NORMKIT_EXAMPLES_EXAMPLE_H
#define NORMKIT_EXAMPLES_EXAMPLE_H

#include <normkit/normkit.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(normkit_status status) {
    if (status == NORMKIT_OK) return;
    fprintf(stderr, "normkit: %s\n", normkit_status_name(status));
    exit(EXIT_FAILURE);
}

static inline void expect_near(const char *what, double got, double wanted, double tolerance) {
    if (fabs(got - wanted) <= tolerance) return;
    fprintf(stderr, "%s is %.9g, not %.9g within %.3g\n", what, got, wanted, tolerance);
    exit(EXIT_FAILURE);
}

/* The same sequence on every machine. */
static inline float uniform(float low, float high) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return low + (high - low) * ((float)(state >> 40) * 0x1p-24F);
}

static inline void fill(float *values, int count, float low, float high) {
    for (int i = 0; i < count; i++) values[i] = uniform(low, high);
}

#endif
