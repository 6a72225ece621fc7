/* A problem's parameters as a runtime holds them once it has loaded a model, so that a peer pays
 * for nothing that it could do ahead. They are f32, or f64 if x is; gamma includes any 1; and all
 * count in the integers of quantized data, which then needs no scale or zero point. */
#ifndef NORMKIT_BENCH_FOLDED_H
#define NORMKIT_BENCH_FOLDED_H

#include "problem.h"

typedef struct bench_folded {
    double eps;
    /* From BENCH_GAMMA on, and all present: a missing gamma is ones, and a missing beta zeros. */
    normkit_view tensor[BENCH_TENSORS];
} bench_folded;

/* False if the case's quantization does not fold. Release it either way. */
bool bench_fold(const bench_problem *problem, bench_folded *folded);
/* Copies dgamma and dbeta to the problem, for the check. */
void bench_unfold_gradients(const bench_folded *folded, const bench_problem *problem);
void bench_release_folded(const bench_folded *folded);

/* For a peer, which has no way to report a failure but to end its process. */
void *bench_allocate_or_exit(size_t count, size_t size);

#endif
