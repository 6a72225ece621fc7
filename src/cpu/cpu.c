/* Turns a plan into a job: its route, threads and workspace. Then runs it. */
#include "cpu/cpu.h"

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "cpu/running.h"
#include "cpu/scratch.h"
#include "cpu/slots.h"
#include "cpu/tasks.h"
#include "cpu/threads.h"
#include "cpu/traffic.h"
#include "plan/features.h"
#include "plan/report.h"

#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 64 };

/* The bytes of each piece of the workspace. */
struct workspace {
    uint64_t totals, shared_block, row_parts, wide_scratch;
};

static uint64_t bytes_of(struct workspace pieces) {
    uint64_t bytes = pieces.totals + pieces.shared_block + pieces.row_parts + pieces.wide_scratch;
    return bytes ? bytes + WORKSPACE_ALIGNMENT : 0;
}

static uint64_t total_bytes(const struct job *job) {
    if (!has(job->plan, TOTAL_INDEX)) return 0;
    int64_t doubles =
        job->plan->backward ? normkit_slot_doubles(job) : normkit_running_doubles(job->plan);
    return (uint64_t)doubles * sizeof(double);
}

static uint64_t row_part_bytes(const struct job *job, int64_t tasks) {
    const struct route *route = &job->route;
    if (!job->plan->backward || !has(job->plan, TOTAL_INDEX) || !route->crossed ||
        !rows_are_groups(route, job->plan))
        return 0;
    tasks = least(tasks, normkit_independent_ranges(route));
    return (uint64_t)(row_parts_before(route, most(tasks, 1) - 1) + row_part_floats(route)) *
           sizeof(float);
}

/* The most that the job takes, with any threads and instruction set. */
static uint64_t workspace_bytes(const struct job *job) {
    return bytes_of((struct workspace){
        total_bytes(job), (uint64_t)normkit_shared_block_doubles(job) * sizeof(double),
        row_part_bytes(job, MAX_PARTS), (uint64_t)normkit_wide_allowance(job, false)});
}

void normkit_cpu_prepare(struct preparation *preparation, const struct plan *plan,
                         bool only_whole) {
    normkit_find_route(&preparation->route, plan, normkit_kernels());
    normkit_prepare_lone_rows(&preparation->lone, &preparation->route, plan,
                              only_whole ? plan->groups : 0);
}

static void describe(struct job *job, const struct plan *plan, const struct route *route,
                     const normkit_context *context) {
    job->plan = plan;
    job->context = context;
    if (route)
        job->route = *route;
    else
        normkit_find_route(&job->route, plan, normkit_kernels());
}

normkit_status normkit_cpu_workspace(const struct plan *plan, bool or_fewer_rows, size_t *bytes,
                                     const normkit_context *context) {
    struct job job;
    describe(&job, plan, NULL, context);
    /* All but the slots only shrinks with the rows. */
    if (or_fewer_rows && plan->backward && has(plan, TOTAL_INDEX))
        job.route.slots = normkit_most_slots(&job.route, plan);
    uint64_t needed = workspace_bytes(&job);
    if (needed > PTRDIFF_MAX) return INVALID(context, "the workspace's size overflows an address");
    *bytes = (size_t)needed;
    return NORMKIT_OK;
}

const char *normkit_cpu_shared_output(const struct plan *plan) {
    if (plan->backward) return has(plan, DGAMMA) ? "dgamma" : has(plan, DBETA) ? "dbeta" : NULL;
    if (!normkit_running_doubles(plan)) return NULL;
    return has(plan, RUNNING_MEAN) ? "running_mean" : "running_var";
}

/* Fits the job to its threads, and returns the workspace that it then takes. Where there is none
 * `to_spare`, that is only what shared outputs need. */
static struct workspace fit(struct job *job, const struct portion *only, bool to_spare) {
    const struct plan *plan = job->plan;
    const struct route *route = &job->route;
    int64_t bytes = bytes_of_x(plan) * count_bits(plan->present & DATA_ROLES);
    int threads =
        only ? (int)least(only->parts, INT32_MAX) : normkit_threads_for(job->context, bytes);
    normkit_suit_caches(job, bytes, threads);
    job->dealing = normkit_choose_dealing(job, threads);
    if (job->dealing == CHUNKS_OF_ONE_BLOCK && !to_spare) job->dealing = WHOLE_BLOCKS;
    int64_t ranges =
        job->dealing == WHOLE_BLOCKS ? normkit_independent_ranges(route) : route->chunks;
    job->crew = normkit_crew_for(job->context, only ? 1 : threads, bytes);
    job->crew.only = only;
    job->crew.tasks = (int)most(1, least(job->crew.tasks, ranges));
    /* A piece that ends inside a block narrows its columns, or breaks the overlap of two blocks. */
    if (job->crew.pieces > 1 && job->dealing == WHOLE_BLOCKS && (!route->by_row || job->overlaps))
        job->crew.pieces = (int)most(
            1, least(job->crew.pieces, normkit_whole_blocks(route) / job->crew.tasks / 4));
    /* A chunk that changed hands between the passes would have to leave a core's cache. */
    if (job->dealing == CHUNKS_OF_ONE_BLOCK && !job->far) job->crew.pieces = 1;

    struct workspace pieces = {.totals = total_bytes(job)};
    if (job->dealing == CHUNKS_OF_ONE_BLOCK)
        pieces.shared_block = (uint64_t)normkit_shared_block_doubles(job) * sizeof(double);
    bool splits_rows =
        job->dealing == WHOLE_BLOCKS && job->crew.tasks > route->slots * route->spaces[OWN].extent;
    int64_t allowance = to_spare ? normkit_wide_allowance(job, splits_rows) : 0;
    if (allowance || (route->loop == ROWS && pieces.totals))
        job->crew.tasks = (int)least(job->crew.tasks, MAX_PARTS);
    if (route->loop == ROWS) pieces.row_parts = row_part_bytes(job, job->crew.tasks);
    /* Where groups share parameter gradients, the blocks decide the order of their sums. */
    if (allowance) allowance /= route->kept_shared ? MAX_PARTS : job->crew.tasks;
    normkit_fit_scratch(job, least(route->block_groups, normkit_most_cached_groups(job)),
                        most(allowance, STACK_SCRATCH_BYTES));
    /* Backward then holds two blocks. Cutting short lines into more would lose up to a fifth. */
    if (plan->backward && job->areas[AREA_COUNT] > STACK_SCRATCH_BYTES / 2) job->overlaps = false;
    if (job->areas[AREA_COUNT] > STACK_SCRATCH_BYTES)
        pieces.wide_scratch = (uint64_t)job->crew.tasks * (uint64_t)job->areas[AREA_COUNT];
    return pieces;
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

static void *take(char **memory, uint64_t bytes) {
    if (!bytes) return NULL;
    *memory += bytes;
    return *memory - bytes;
}

/* Sets *allocated to what must be freed, if the context brings no workspace. */
static normkit_status start(struct job *job, const struct portion *only, bool may_allocate,
                            void **allocated) {
    const normkit_context *context = job->context;
    struct workspace pieces = fit(job, only, !only && (may_allocate || context->workspace));
    char *memory = context->workspace;
    if (bytes_of(pieces)) {
        /* A bound for fewer rows rests on how routes are chosen, so it is not taken on trust. */
        if (memory && check_workspace_size(context, bytes_of(pieces))) return NORMKIT_INVALID;
        if (!memory) memory = *allocated = allocate(bytes_of(pieces));
        if (!memory) {
            normkit_explain(context, "a workspace of %llu bytes " NO_MEMORY,
                            (unsigned long long)workspace_bytes(job));
            return NORMKIT_OUT_OF_MEMORY;
        }
        memory += -(uintptr_t)memory % WORKSPACE_ALIGNMENT;
    }
    job->totals = take(&memory, pieces.totals);
    job->shared_block = take(&memory, pieces.shared_block);
    job->row_parts = take(&memory, pieces.row_parts);
    job->wide_scratch = take(&memory, pieces.wide_scratch);
    return NORMKIT_OK;
}

static void run(struct job *job) {
#if NORMKIT_WITH_BACKWARD
    if (job->plan->backward) {
        normkit_start_slots(job);
        normkit_run_blocks(job, normkit_backward_block);
        normkit_write_parameter_gradients(job);
        return;
    }
#endif
    normkit_run_blocks(job, normkit_forward_block);
    if (job->totals) normkit_update_shared_running(job);
}

normkit_status normkit_cpu_run_portion(const struct plan *plan, const struct route *route,
                                       struct portion portion, bool may_allocate,
                                       const normkit_context *context) {
    struct job job;
    struct merging merging;
    job.merging = &merging;
    describe(&job, plan, route, context);
    void *allocated = NULL;
    bool whole = portion.parts == 1 && !portion.first_is_begun;
    normkit_status status = start(&job, whole ? NULL : &portion, may_allocate, &allocated);
    if (status) return status;
    job.sum_is_stored = portion.first_is_begun;
    if (portion.first_is_begun) {
        int64_t end = portion.end;
        portion.end = portion.first + 1;
        run(&job);
        portion = (struct portion){portion.end, end, portion.parts, false};
        job.sum_is_stored = false;
    }
    run(&job);
    if (allocated) release(allocated);
    return NORMKIT_OK;
}

static void *data_of(const struct plan *plan, enum role role) {
    return has(plan, role) ? plan->operands[role].data : NULL;
}

static bool run_plan_as_lone_rows(const struct lone_rows *lone, const struct plan *plan,
                                  struct portion *portion) {
    if (plan->groups > lone->most_rows) return false;
    /* Lone rows read no others. */
    normkit_forward_pointers pointers;
    pointers.x = data_of(plan, X);
    pointers.y = data_of(plan, OUT);
    pointers.gamma = data_of(plan, GAMMA);
    pointers.beta = data_of(plan, BETA);
    pointers.residual = data_of(plan, RESIDUAL);
    pointers.sum = data_of(plan, SUM);
    return normkit_run_lone_rows(lone, &pointers, plan->groups, portion);
}

static __attribute__((noinline)) normkit_status check_workspace(const struct plan *plan,
                                                                const struct route *route,
                                                                const normkit_context *context) {
    struct job job;
    describe(&job, plan, route, context);
    return check_workspace_size(context, workspace_bytes(&job));
}

normkit_status normkit_cpu_run(const struct plan *plan, const normkit_context *context) {
    struct preparation preparation;
    normkit_cpu_prepare(&preparation, plan, true);
    normkit_status status =
        context->workspace ? check_workspace(plan, &preparation.route, context) : NORMKIT_OK;
    if (status || context->check_only) return status;
    struct portion portion = {0, 1, 1, false};
    if (run_plan_as_lone_rows(&preparation.lone, plan, &portion)) return NORMKIT_OK;
    return normkit_cpu_run_portion(plan, &preparation.route, portion, true, context);
}
