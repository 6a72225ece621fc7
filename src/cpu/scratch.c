/* The memory that a task works in: its size, and where its arrays lie. */
#include "cpu/scratch.h"

enum {
    /* A route that is not staged needs buffers only for parameters and extreme groups. */
    LEAST_STAGE_BYTES = 4 * 1024,
    STAGE_BYTES = SMALL_STACK ? LEAST_STAGE_BYTES : 13 * 1024,
    /* Wider blocks may not fit the stack, and rows cut in two take nearly twice as long. */
    FORWARD_STACK_COLUMNS = 128,
    BACKWARD_STACK_COLUMNS = 64,
    MOST_LINE_BYTES = 256,        /* Of all the arrays, for each line. */
    MOST_TASK_BYTES = 256 * 1024, /* Where there are MAX_PARTS tasks. */
    SHARE_OF_TENSOR = 4,
    /* A small tensor may have its own size, up to this. */
    SMALL_BYTES = 512 * 1024
};

_Static_assert(LEAST_STAGE_BYTES >= 2 * sizeof(double) * LONGEST_MERGED_ROW, "a tile holds one");

int64_t normkit_wide_allowance(const struct job *job, bool splits_rows) {
    const struct route *route = &job->route;
    int64_t lines = route->block_groups * route->inner_step;
    int64_t on_stack = job->plan->backward ? BACKWARD_STACK_COLUMNS : FORWARD_STACK_COLUMNS;
    if (!NORMKIT_WITH_OS || route->by_row || lines <= on_stack) return 0;
    int64_t each = least(MOST_LINE_BYTES * lines, MOST_TASK_BYTES);
    int64_t x = bytes_of_x(job->plan), share = x / SHARE_OF_TENSOR;
    if (!splits_rows && !route->kept_shared) share = most(share, least(x, SMALL_BYTES));
    int64_t bytes = least(share, MAX_PARTS * each);
    return bytes > STACK_SCRATCH_BYTES ? bytes : 0;
}

struct set_size {
    int narrow_arrays, wide_arrays;
    bool always_wide;
};

static int64_t set_bytes(struct set_size size, int64_t line_pitch, int64_t raised_pitch) {
    if (size.always_wide) return size.wide_arrays * line_pitch * 8;
    return most(size.narrow_arrays * line_pitch * 4, size.wide_arrays * raised_pitch * 8);
}

/* A block that `is_shared` has its fields and totals in the workspace. */
static int64_t lay_out(struct job *job, int64_t groups, int64_t stage, bool is_shared) {
    const struct plan *plan = job->plan;
    const struct route *route = &job->route;
    int64_t repeat = route->inner_step * route->join;
    int64_t pitch = pitch_for(groups), line_pitch = pitch_for(groups * repeat);
    int64_t raised_pitch = pitch_for(wide_groups(groups) * route->inner_step);
    bool sums = route->measures || plan->backward;
    int64_t arrays = sums ? stored_arrays(route, group_arrays(plan)) : 0;
    int64_t line_arrays = has(plan, MASK) ? arrays : sums ? stored_arrays(route, 2) : 0;
    struct set_size z = {XHAT_COEFFICIENTS, Z_COEFFICIENTS, route->precision & WIDE_Z};
    struct set_size gradient = {GAIN, DX_COEFFICIENTS, route->precision & WIDE_GRADIENT};
    int64_t line_totals = repeat > 1 || plan->backward ? line_arrays * line_pitch * 8 : 0;
    int64_t spare = 2 * (plan->backward || route->line_parameters ? line_pitch : pitch) * 8;
    /* Forward is done with the totals of columns before it reads their parameters. */
    bool shares = !plan->backward && !route->by_row;
    int64_t own = is_shared ? 0 : pitch * 8;
    const int64_t bytes[AREA_COUNT] = {
        [FIELDS] = field_count(plan) * own,
        [BLOCK_TOTALS] = arrays * own,
        [CHUNK_TOTALS] = route->chunks > 1 ? arrays * own : 0,
        [LINE_TOTALS] = shares ? 0 : line_totals,
        [SPARE_PAIR] = shares ? most(spare, line_totals) : spare,
        [Z_SET] = set_bytes(z, line_pitch, raised_pitch),
        [GRADIENT_SET] = plan->backward ? set_bytes(gradient, line_pitch, raised_pitch) : 0,
        [NEEDS] = (groups + 63) & ~INT64_C(63),
        [STAGE] = stage};
    job->block_groups = groups;
    job->areas[0] = 0;
#pragma GCC unroll 16
    for (int area = 0; area < AREA_COUNT; area++)
        job->areas[area + 1] = job->areas[area] + (int32_t)bytes[area];
    return job->areas[AREA_COUNT];
}

/* It shapes the tiles, and so their sums: only the route may decide it. */
static int64_t stage_bytes(struct job *job) {
    if (!job->route.staged) return LEAST_STAGE_BYTES;
    return most(LEAST_STAGE_BYTES,
                least(STAGE_BYTES, STACK_SCRATCH_BYTES - lay_out(job, 1, 0, false)));
}

void normkit_fit_scratch(struct job *job, int64_t groups, int64_t bytes) {
    int64_t stage = stage_bytes(job);
    int64_t grain = job->route.by_row ? 16 : job->route.grain;
    /* Where groups share parameter gradients, the dealing may not change the size of blocks. */
    bool is_shared = job->dealing == CHUNKS_OF_ONE_BLOCK && !job->route.kept_shared;
    /* The smallest block fits by layout.c's limits, which tests/routes.c tries. */
    for (int64_t size; (size = lay_out(job, groups, stage, is_shared)) > bytes && groups > 1;) {
        groups = most(1, groups * (bytes - stage) / (size - stage));
        if (groups > grain) groups -= groups % grain;
    }
}
