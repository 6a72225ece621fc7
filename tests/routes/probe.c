/* Asks the static library for routes, and listens to the calls between its files. */
#include "probe.h"

#include "cpu/machine.h"
#include "cpu/route.h"
#include "cpu/scratch.h"
#include "cpu/tasks.h"
#include "plan/arguments.h"

_Atomic int64_t general_writes, general_measurings, unwritten_blocks;
traffic feigned_traffic;
moments_way feigned_moments;
int64_t plain_readings;
static bool feigns_portable;

static int64_t count_reading(const struct groups *groups, struct strip moments,
                             const normkit_op *op, double slack) {
    int64_t found = normkit_kernels()->common->read_plain_moments(groups, moments, op, slack);
    plain_readings += !(found & SOME_MISFIT);
    return found;
}

static void count_readings(struct route *route) {
    static struct common_kernels common;
    static struct kernels kernels;
    common = *route->kernels->common;
    common.read_plain_moments = count_reading;
    kernels = *route->kernels;
    kernels.common = &common;
    route->kernels = &kernels;
}

// NOLINTBEGIN(*-reserved-identifier): the linker's names
const struct kernels *__real_normkit_kernels(void);
void __real_normkit_write_chunks(const struct block *block, writing_step *step);
void __real_normkit_measure(struct block *block);
void __real_normkit_leave_unwritten(struct block *block);
void __real_normkit_suit_caches(struct job *job, int64_t bytes, int threads);
int64_t __real_normkit_most_cached_groups(const struct job *job);

const struct kernels *__wrap_normkit_kernels(void) {
    extern const struct common_kernels normkit_portable_common;
    extern const struct typed_kernels normkit_portable_f32, normkit_portable_f64;
    static const struct kernels portable = {
        .name = "portable",
        .common = &normkit_portable_common,
        .typed = {[NORMKIT_F32] = &normkit_portable_f32, [NORMKIT_F64] = &normkit_portable_f64}};
    return feigns_portable ? &portable : __real_normkit_kernels();
}

void __wrap_normkit_write_chunks(const struct block *block, writing_step *step) {
    general_writes++;
    __real_normkit_write_chunks(block, step);
}

void __wrap_normkit_measure(struct block *block) {
    general_measurings++;
    __real_normkit_measure(block);
}

void __wrap_normkit_leave_unwritten(struct block *block) {
    unwritten_blocks++;
    __real_normkit_leave_unwritten(block);
}

void __wrap_normkit_suit_caches(struct job *job, int64_t bytes, int threads) {
    __real_normkit_suit_caches(job, feigned_traffic.is_far ? INT64_C(1) << 40 : bytes, threads);
    job->overlaps &= !feigned_traffic.never_overlaps;
    job->route.quick_moments &= feigned_moments != NEVER_QUICK;
    if (feigned_moments == COUNTED) count_readings(&job->route);
}

int64_t __wrap_normkit_most_cached_groups(const struct job *job) {
    return feigned_traffic.block_groups ? feigned_traffic.block_groups
                                        : __real_normkit_most_cached_groups(job);
}
// NOLINTEND(*-reserved-identifier)

static bool has_empty_chunk(const struct route *route) {
    for (int64_t chunk = 0; route->positions && chunk < route->chunks; chunk++)
        if (normkit_chunk_start(route, chunk) == normkit_chunk_start(route, chunk + 1)) return true;
    return false;
}

route_facts probe_route(probed_call call) {
    static const char *const names[] = {
        [ROWS] = "rows", [PLANES] = "planes", [COLUMNS] = "columns", [ACROSS] = "across"};
    const normkit_context context = {.size = sizeof context};
    struct plan plan;
    if (call.forward ? normkit_plan_forward(&plan, &call.op, call.forward, false, &context)
                     : normkit_plan_backward(&plan, &call.op, call.backward, false, &context))
        return (route_facts){.loop = NULL};
    struct job job = {.plan = &plan, .context = &context};
    const struct route *route = &job.route;
    normkit_find_route(&job.route, &plan, normkit_kernels());
    normkit_fit_scratch(&job, route->block_groups,
                        most(normkit_wide_allowance(&job, false), STACK_SCRATCH_BYTES));
    bool cuts_columns = !route->by_row && job.block_groups < route->spaces[KEPT].extent;
    normkit_fit_scratch(&job, route->block_groups, STACK_SCRATCH_BYTES);
    return (route_facts){.loop = names[route->loop],
                         .kernel_type = kernel_type(route, route->precision),
                         .staged = route->staged,
                         .overlaps = route->overlaps,
                         .quick_z = route->quick_z,
                         .short_rows = route->short_rows,
                         .reads_moments = route->reads_moments,
                         .keeps_dz = route->keeps_dz,
                         .has_empty_chunk = has_empty_chunk(route),
                         .merges_planes = route->planes_in_a_row > 1,
                         .lines_of_a_group = route->inner_step,
                         .cuts_columns = cuts_columns,
                         .deals_chunks = normkit_choose_dealing(&job, 2) != WHOLE_BLOCKS,
                         .ranges = normkit_independent_ranges(route),
                         .spare_stack_bytes = STACK_SCRATCH_BYTES - job.areas[AREA_COUNT],
                         .splits_joined_rows =
                             route->join > 1 && job.block_groups < route->spaces[KEPT].extent};
}

bool has_kernels(normkit_dtype type) { return normkit_kernels()->typed[type]; }

bool has_rows_kernels(normkit_dtype type) {
    const struct typed_kernels *kernels = normkit_kernels()->typed[type];
    return kernels && (kernels->rows || kernels->normalize_rows);
}

bool uses_bf16_instruction(void) {
    /* Weak, since only some builds have that unit. */
    extern const struct typed_kernels normkit_avx512bf16_bf16 __attribute__((weak));
    return has_kernels(NORMKIT_BF16) &&
           normkit_kernels()->typed[NORMKIT_BF16] == &normkit_avx512bf16_bf16;
}

size_t probe_workspace(probed_call call, bool portable) {
    size_t bytes = 0;
    feigns_portable = portable;
    normkit_status status = call.forward
                                ? normkit_forward_workspace(call.op, call.forward, &bytes, NULL)
                                : normkit_backward_workspace(call.op, call.backward, &bytes, NULL);
    feigns_portable = false;
    return status ? SIZE_MAX : bytes;
}
