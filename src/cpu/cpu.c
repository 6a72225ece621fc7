/* Turns a plan into a job: its types, passes, threads and workspace. Then runs it. */
#include "cpu/cpu.h"

#include "cpu/balance.h"
#include "cpu/machine.h"
#include "cpu/passes.h"
#include "cpu/threads.h"
#include "cpu/totals.h"
#include "plan/features.h"
#include "plan/report.h"
#include "plan/rules.h"

#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 64 };

static bool any_is_f64(const struct job *job, uint32_t roles) {
    return job->of_type[NORMKIT_F64] & roles;
}

static void choose_value(struct job *job) {
    const struct plan *plan = job->plan;
    normkit_dtype x_type = plan->operands[X].dtype;
    job->value = has(plan, SUM) ? SUM : has(plan, RESIDUAL) ? RESIDUAL : X;
    job->adder = NORMKIT_ABSENT;
    /* f32 would round a quantized value, which matters where the spread is below one step. */
    job->value_type = is_float(x_type) ? x_type : NORMKIT_F64;
    if (job->value == X) return;
    if (!is_float(x_type)) job->value_type = NORMKIT_F32;
    if (job->value == SUM) job->value_type = plan->operands[SUM].dtype;
    bool alike = plan->operands[RESIDUAL].dtype == x_type && job->value_type == x_type;
    job->adder = alike ? x_type : working_type(any_is_f64(job, BIT(X) | BIT(RESIDUAL)));
}

static void choose_precision(struct job *job) {
    const struct plan *plan = job->plan;
    /* Folded parameters are checked cell by cell. Crossed ones rely on an xhat near 1. */
    uint32_t along = job->geometry.spaces[ALONG].dims;
    bool crossed = (has(plan, GAMMA) && plan->operands[GAMMA].varies & along) ||
                   (has(plan, BETA) && plan->operands[BETA].varies & along);
    bool crossed_is_wide =
        crossed && (has_given_mean(plan) || any_is_f64(job, BIT(GAMMA) | BIT(BETA)));
    job->compensated = job->value_type == NORMKIT_F64;
    /* A NaN in x would send its whole group's sums to f64, and with constant statistics it must not
     * change the parameter gradients that only its neighbours feed. */
    bool isolates = plan->given && plan->varies & plan->reduced;
    job->precision =
        isolates || any_is_f64(job, BIT(OUT) | BIT(DSUM) | BIT(DSKIP)) ? WIDE_GRADIENT : 0;
    if (job->compensated || crossed_is_wide ||
        any_is_f64(job, BIT(SKIP) | BIT(plan->backward ? DY : OUT)))
        job->precision = WIDE_Z | WIDE_GRADIENT;
}

static void choose_passes(struct job *job) {
    const struct plan *plan = job->plan;
    bool knows_statistics = has_any(plan, READ_STATISTICS) || plan->from_y;
    bool lacks_counts = has(plan, MASK) && !has(plan, MOMENTS) && plan->backward && !plan->frozen;
    job->measures = !knows_statistics || lacks_counts;
    /* Crossed parameters also need the sums to tell whether gamma * dy fits f32. */
    job->sums_gradients =
        plan->backward &&
        (job->geometry.crossed || has_any(plan, PARAMETER_GRADIENTS | BIT(PARTIAL_SUMS)) ||
         (!plan->frozen && !has(plan, TOTAL_SUMS)));
}

/* A clamp passes dy on exactly, so the pass that sums can leave the result in an output of dy's
 * type and spare the second pass the activation. dy itself must survive, for groups that are summed
 * again. */
static enum role choose_gradient(const struct job *job) {
    const struct plan *plan = job->plan;
    normkit_activation_kind kind = plan->op->activation.kind;
    if ((kind != NORMKIT_RELU && kind != NORMKIT_CLAMP) || !job->sums_gradients) return DY;
    enum role keeper = has(plan, DSKIP) ? DSKIP : OUT;
    bool is_taken = keeper == DSKIP ? plan->accumulate & NORMKIT_ACCUMULATE_DSKIP
                                    : plan->accumulate & NORMKIT_ACCUMULATE_DX || has(plan, DSUM);
    if (is_taken || !(job->of_type[plan->operands[DY].dtype] & BIT(keeper))) return DY;
    return plan->operands[keeper].data == plan->operands[DY].data ? DY : keeper;
}

static void describe(struct job *job, const struct plan *plan, const normkit_context *context) {
    job->plan = plan;
    job->context = context;
    job->totals = job->wave_memory = NULL;
    memset(job->of_type, 0, sizeof job->of_type);
    for (uint32_t roles = plan->present; roles; roles &= roles - 1)
        job->of_type[plan->operands[__builtin_ctz(roles)].dtype] |= roles & -roles;
    normkit_cut(&job->geometry, plan);
    choose_value(job);
    choose_precision(job);
    choose_passes(job);
    job->gradient = choose_gradient(job);
    /* A column's sums do not depend on its neighbours, unless they share parameter totals. */
    const struct geometry *geometry = &job->geometry;
    job->joins_panels = geometry->kept_panels > 1 && !geometry->by_row && !geometry->kept_shared &&
                        geometry->units && !job->precision;
}

static uint64_t bytes_for(int64_t doubles) {
    return doubles ? (uint64_t)doubles * sizeof(double) + WORKSPACE_ALIGNMENT : 0;
}

static uint64_t workspace_bytes(const struct job *job) {
    return bytes_for(normkit_total_doubles(job) + normkit_most_wave_doubles(job));
}

normkit_status normkit_cpu_workspace(const struct plan *plan, size_t *bytes,
                                     const normkit_context *context) {
    struct job job;
    describe(&job, plan, context);
    uint64_t needed = workspace_bytes(&job);
    if (needed > PTRDIFF_MAX) return INVALID(context, "the workspace's size overflows an address");
    *bytes = (size_t)needed;
    return NORMKIT_OK;
}

static void choose_threads(struct job *job) {
    const struct plan *plan = job->plan;
    int64_t x_bytes = plan->groups * plan->group_size * size_of(plan->operands[X].dtype);
    int64_t bytes = x_bytes * (plan->backward ? 3 : 2);
    job->threads = normkit_threads_for(job->context, bytes);
    /* Other data needs some of the cache too. In place, the output's lines are there already. */
    job->stream =
        has(plan, OUT) && bytes > normkit_last_cache_bytes() / 8 * 7 &&
        plan->operands[OUT].data != plan->operands[plan->backward ? job->gradient : X].data;
}

static bool can_overlap(const struct job *job) {
    const struct plan *plan = job->plan;
    uint32_t plain = job->geometry.direct & job->of_type[job->value_type];
    return job->geometry.own_panels > 1 && !plan->backward && job->measures &&
           job->geometry.by_row && !job->precision &&
           job->kernels->typed[job->value_type]->normalize_and_sum && plain & BIT(X) &&
           plain & BIT(OUT) && !has_any(plan, BIT(RESIDUAL) | BIT(SKIP) | BIT(MASK)) &&
           plan->op->activation.kind <= NORMKIT_CLAMP;
}

#if NORMKIT_WITH_OS
static void *allocate(uint64_t bytes) {
    return bytes <= PTRDIFF_MAX ? malloc((size_t)bytes) : NULL;
}
static void release(void *memory) { free(memory); }
#define NO_MEMORY "could not be allocated"
#else
static void *allocate(uint64_t bytes) { return (void)bytes, NULL; }
static void release(void *memory) { (void)memory; }
#define NO_MEMORY "must be given, since this build has no heap"
#endif

/* Sets *allocated to what must be freed, if the context brings no workspace. */
static normkit_status start(struct job *job, const struct plan *plan,
                            const normkit_context *context, void **allocated) {
    describe(job, plan, context);
    job->kernels = normkit_kernels();
    job->overlaps = can_overlap(job);
    choose_threads(job);
    *allocated = NULL;
    if (context->workspace && context->workspace_size < workspace_bytes(job))
        return INVALID(context, "the workspace has %llu bytes but this call needs %llu",
                       (unsigned long long)context->workspace_size,
                       (unsigned long long)workspace_bytes(job));

    normkit_fit_panels(job);
    int64_t totals = normkit_total_doubles(job);
    int64_t waves = normkit_shares_panels(job) ? normkit_wave_doubles(job) : 0;
    uint64_t bytes = bytes_for(totals + waves);
    if (!bytes || context->check_only) return NORMKIT_OK;
    char *memory = context->workspace;
    if (!memory) memory = *allocated = allocate(bytes);
    if (!memory) {
        normkit_explain(context, "a workspace of %llu bytes " NO_MEMORY,
                        (unsigned long long)workspace_bytes(job));
        return NORMKIT_OUT_OF_MEMORY;
    }
    double *aligned = (void *)(memory + -(uintptr_t)memory % WORKSPACE_ALIGNMENT);
    if (totals) job->totals = aligned;
    if (waves) job->wave_memory = aligned + totals;
    return NORMKIT_OK;
}

normkit_status normkit_cpu_run(const struct plan *plan, const normkit_context *context) {
    struct job job;
    void *allocated;
    normkit_status status = start(&job, plan, context, &allocated);
    if (status || context->check_only) return status;
#if NORMKIT_WITH_BACKWARD
    if (plan->backward) {
        normkit_clear_gradient_totals(&job);
        normkit_run_waves(&job, normkit_backward_wave);
        normkit_write_parameter_gradients(&job);
    }
#endif
    if (!plan->backward) {
        normkit_run_waves(&job, normkit_forward_wave);
        normkit_update_running(&job);
    }
    release(allocated);
    return NORMKIT_OK;
}
