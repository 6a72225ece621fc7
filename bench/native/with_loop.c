/* The plain loops of loop/ as a contender. Their memory is allocated ahead. */
#include "contender.h"
#include "loop/call.h"

#include <omp.h>
#include <stdlib.h>

/* Below this, waking a thread costs more than it saves. */
enum { THREADED_FROM_ELEMENTS = 32768 };

#if defined(__AVX512F__)
#define ISA ", avx512"
#elif defined(__AVX2__)
#define ISA ", avx2"
#elif defined(__ARM_NEON)
#define ISA ", neon"
#else
#define ISA ""
#endif

const char *contender_version(void) { return "compiler " __VERSION__ ISA; }

static bool is_written(loop_kind kind, const bench_case *spec) {
    bool forward = spec->phase != BENCH_BACKWARD, masked = spec->options & BENCH_MASKED;
    bool adds = spec->options & BENCH_RESIDUAL_AND_SUM;
    switch (kind) {
    case LOOP_ROWS: return !masked && !spec->activation;
    case LOOP_ACROSS: return forward && !adds && !masked && !spec->activation;
    default: return !adds && (!masked || (forward && !spec->activation));
    }
}

static void *input_of(const bench_problem *problem, bench_tensor which, unsigned needs_copy) {
    if (problem->spec.options & needs_copy)
        return bench_allocate_or_exit(bench_bytes(&problem->spec), 1);
    return problem->tensor[which].data;
}

static void allocate(loop_call *call) {
    const bench_problem *problem = call->problem;
    const size_t channels = (size_t)call->channels;
    call->x = input_of(problem, BENCH_X, BENCH_X_TRANSPOSED);
    call->dy = input_of(problem, BENCH_DY, BENCH_DY_TRANSPOSED | BENCH_DY_BROADCAST);
    call->mean = bench_allocate_or_exit((size_t)problem->groups, sizeof(double));
    call->rstd = bench_allocate_or_exit((size_t)problem->groups, sizeof(double));
    call->scratch = bench_allocate_or_exit((size_t)call->threads, sizeof *call->scratch);
    for (loop_scratch *own = call->scratch; own < call->scratch + call->threads; own++) {
        void **arrays[] = {&own->first, &own->second, &own->a,    &own->b,
                           &own->c,     &own->dgamma, &own->dbeta};
        /* One block, with each array on lines of its own. */
        const size_t count = sizeof arrays / sizeof *arrays, stride = (channels + 7) / 8 * 8;
        double *block = bench_allocate_or_exit(count + 2, stride * sizeof *block);
        own->sums = (loop_sums *)block;
        for (size_t i = 0; i < count; i++) *arrays[i] = block + (i + 2) * stride;
    }
}

void *contender_prepare(const bench_problem *problem, int threads) {
    static loop_part *const parts[] = {
        [NORMKIT_F32] = loop_part_f32, [NORMKIT_F64] = loop_part_f64,
        [NORMKIT_F16] = loop_part_f16, [NORMKIT_BF16] = loop_part_bf16,
        [NORMKIT_S8] = loop_part_s8,   [NORMKIT_U8] = loop_part_u8};
    const bench_case *spec = &problem->spec;
    const int64_t positions = bench_elements(spec) / spec->shape[0] / spec->shape[1];
    const bool channels_adjoin = spec->channels_last || positions == 1;
    const loop_kind kind = spec->layer >= BENCH_LAYER
                               ? (channels_adjoin ? LOOP_ROWS : LOOP_ACROSS)
                               : (channels_adjoin ? LOOP_COLUMNS : LOOP_PLANES);
    if (!is_written(kind, spec)) return NULL;
    loop_call *call = bench_allocate_or_exit(1, sizeof *call);
    *call = (loop_call){.problem = problem,
                        .part = parts[spec->dtype],
                        .kind = kind,
                        .threads = bench_elements(spec) < THREADED_FROM_ELEMENTS ? 1 : threads,
                        .samples = spec->shape[0],
                        .channels = spec->shape[1],
                        .positions = positions};
    allocate(call);
    if (!bench_fold(problem, &call->parameters)) {
        contender_release(call);
        return NULL;
    }
    contender_run(call);
    if (spec->phase == BENCH_BACKWARD) {
        call->backward = true;
        bench_clear_outputs(problem);
        contender_run(call);
        bench_unfold_gradients(&call->parameters, problem);
    }
    return call;
}

void contender_run(void *prepared) {
    const loop_call *call = prepared;
    if (call->threads == 1) {
        call->part(call, 0);
        return;
    }
#pragma omp parallel num_threads(call->threads)
    call->part(call, omp_get_thread_num());
}

void contender_release(void *prepared) {
    loop_call *call = prepared;
    if (call->x != call->problem->tensor[BENCH_X].data) free(call->x);
    if (call->dy != call->problem->tensor[BENCH_DY].data) free(call->dy);
    for (int thread = 0; thread < call->threads; thread++) free(call->scratch[thread].sums);
    bench_release_folded(&call->parameters);
    free(call->scratch);
    free(call->mean);
    free(call->rstd);
    free(call);
}
