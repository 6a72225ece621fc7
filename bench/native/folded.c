/* Folds a problem's parameters for the native peers. */
#include "folded.h"

#include "elements.h"
#include "timing.h"

#include <stdio.h>
#include <stdlib.h>

void *bench_allocate_or_exit(size_t count, size_t size) {
    void *memory = timing_allocate(count * size);
    if (memory) return memory;
    fputs("out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

static double folded_value(const bench_problem *problem, bench_tensor which, int64_t channel) {
    const normkit_view *view = &problem->tensor[which];
    const normkit_view *x = &problem->tensor[BENCH_X], *y = &problem->tensor[BENCH_OUTPUT];
    const double value = view->data ? load(view, channel) : 0;
    const bool adds_one = !view->data || problem->spec.options & BENCH_PLUS_ONE;
    switch (which) {
    case BENCH_GAMMA: return (value + adds_one) / y->scale;
    case BENCH_BETA: return value / y->scale + y->zero_point;
    case BENCH_MEAN: return value / x->scale + x->zero_point;
    case BENCH_VAR: return value / (x->scale * x->scale);
    default: return NAN;
    }
}

bool bench_fold(const bench_problem *problem, bench_folded *folded) {
    const bench_case *spec = &problem->spec;
    const normkit_view *x = &problem->tensor[BENCH_X];
    const normkit_dtype dtype = spec->dtype == NORMKIT_F64 ? NORMKIT_F64 : NORMKIT_F32;
    const int64_t channels = spec->shape[1];
    *folded = (bench_folded){.eps = problem->eps / (x->scale * x->scale)};
    for (bench_tensor which = BENCH_GAMMA; which < BENCH_TENSORS; which++) {
        void *data = bench_allocate_or_exit((size_t)channels, normkit_dtype_size(dtype));
        folded->tensor[which] = normkit_vector(data, dtype, channels);
        for (int64_t c = 0; c < channels; c++)
            store(&folded->tensor[which], c, (float)folded_value(problem, which, c));
    }
    /* Each of these needs to know where zero is. */
    return !bench_is_quantized(spec->dtype) || !(spec->activation || spec->options & BENCH_MASKED ||
                                                 (spec->layer == BENCH_RMS && x->zero_point));
}

void bench_unfold_gradients(const bench_folded *folded, const bench_problem *problem) {
    for (int which = BENCH_DGAMMA; which <= BENCH_DBETA; which++)
        for (int64_t c = 0; problem->tensor[which].data && c < problem->spec.shape[1]; c++)
            store(&problem->tensor[which], c, (float)load(&folded->tensor[which], c));
}

void bench_release_folded(const bench_folded *folded) {
    for (int which = 0; which < BENCH_TENSORS; which++) free(folded->tensor[which].data);
}
