/* Deals a job's blocks and chunks to tasks. */
#include "cpu/tasks.h"

#include "cpu/scratch.h"
#include "cpu/slots.h"

enum {
    MOST_ARRAYS = 5,
    FEW_BLOCKS = 12,
    /* A task's piece of a slab is long from this size on. Fewer slabs may make unequal chunks. */
    LONG_PIECE_BYTES = 128 * 1024,
    FAIR_SLABS = 8
};

static int64_t own_grains(const struct route *route) {
    int64_t grains = parts_of(route->spaces[KEPT].extent, route->task_grain);
    return route->kept_shared ? grains > 0 : grains;
}

int64_t normkit_independent_ranges(const struct route *route) {
    return route->slots * route->spaces[OWN].extent * own_grains(route);
}

/* Parameter gradients tie a chunk to its slot, whether or not the groups need sums. */
static bool sums_nothing(const struct job *job) {
    return !job->route.measures && !job->route.sums_gradients &&
           !(job->plan->backward && has(job->plan, TOTAL_INDEX));
}

/* The share of the threads' time that this many equal tasks keep busy. */
static double occupancy(int64_t tasks, int threads) {
    return (double)tasks / (double)most(1, parts_of(tasks, threads) * threads);
}

int64_t normkit_whole_blocks(const struct route *route) {
    return route->slots * route->spaces[OWN].extent *
           parts_of(route->spaces[KEPT].extent, route->block_groups);
}

/* Whether tasks that share out KEPT would write short pieces that lie between each other's. They
 * then prefetch each other's cache lines. Planes that are summed gain more from staying whole. */
static bool would_interleave(const struct job *job, int threads) {
    const struct route *route = &job->route;
    if (!route->by_row) return !route->kept_shared;
    int64_t slabs = route->spaces[SLABS].extent;
    return sums_nothing(job) && (slabs >= FAIR_SLABS || slabs % threads == 0) &&
           bytes_of_x(job->plan) / slabs / threads < LONG_PIECE_BYTES;
}

enum dealing normkit_choose_dealing(const struct job *job, int threads) {
    const struct route *route = &job->route;
    if (threads == 1 || route->chunks == 1 || finds_scales(job->plan)) return WHOLE_BLOCKS;
    double by_blocks = occupancy(normkit_independent_ranges(route), threads);
    if (would_interleave(job, threads)) {
        /* Where chunks need no join, even whole blocks are too near. */
        int64_t apart = sums_nothing(job) ? route->spaces[OWN].extent : normkit_whole_blocks(route);
        by_blocks = fmax(occupancy(apart, threads), 0.6 * by_blocks);
    }
    /* Chunks cost a join for each pass, or coefficients for each task. */
    if (0.9 * occupancy(route->chunks, threads) <= by_blocks) return WHOLE_BLOCKS;
    return sums_nothing(job) ? CHUNKS_OF_EVERY_BLOCK : CHUNKS_OF_ONE_BLOCK;
}

int64_t normkit_shared_block_doubles(const struct job *job) {
    const struct route *route = &job->route;
    if (route->chunks == 1 || sums_nothing(job)) return 0;
    bool may_pair = size_of(job->plan->operands[X].dtype) != 4 || is_paired(route);
    int arrays = may_pair ? MOST_ARRAYS : group_arrays(job->plan);
    return (field_count(job->plan) + route->chunks * arrays) * pitch_for(route->block_groups);
}

/* As even as the grain allows. A block can measure the next only if that is no smaller, so a few
 * unequal blocks are worse than some more equal ones. */
static int64_t block_size(const struct job *job, int64_t groups) {
    if (groups <= job->block_groups || job->route.keeps_nothing) return groups;
    int64_t fewest = parts_of(groups, job->block_groups), grain = job->route.grain;
    for (int64_t count = fewest; job->overlaps && count < least(2 * fewest, FEW_BLOCKS); count++)
        if (groups % (count * grain) == 0) return groups / count;
    return least(job->block_groups, parts_of(parts_of(groups, fewest), grain) * grain);
}

/* Runs the blocks from `first` to `end` along KEPT. */
static void run_kept(struct block *block, block_pass *pass, int64_t first, int64_t end) {
    const struct job *job = block->job;
    int64_t size = block_size(job, end - first);
    int64_t to_totals = block->scratch ? job->areas[BLOCK_TOTALS] / (int64_t)sizeof(double)
                                       : field_count(job->plan) * pitch_for(job->block_groups);
    for (; first < end; first += size) {
        double *fields = block->scratch ? (double *)(void *)block->scratch : job->shared_block;
        int64_t count = least(size, end - first), held = least(count, job->block_groups);
        block->at[KEPT] = first;
        block->groups = (struct groups){fields, pitch_for(held), count};
        block->totals = totals_in(job, fields + to_totals, held, group_arrays(job->plan));
        block->preceded = block->followed;
        block->followed = job->overlaps && block->scratch &&
                          (end - first >= 2 * size || (block->wraps && end - first == size));
        pass(block);
    }
}

/* Runs a slot's share of SHARED, and of KEPT if that is shared; else KEPT's grains in the range. */
static void run_slot(struct block *block, block_pass *pass, int64_t first, int64_t end) {
    const struct route *route = &block->job->route;
    int64_t kept = route->spaces[KEPT].extent;
    int64_t grains = route->kept_shared ? parts_of(kept, route->task_grain) : 1;
    int64_t all = route->spaces[SHARED].extent * grains;
    int64_t from = part_start(all, route->slots, block->slot);
    int64_t to = part_start(all, route->slots, block->slot + 1);
    bool wraps = block->wraps;
    for (int64_t shared = from ? from / grains : 0; shared * grains < to; shared++) {
        if (route->kept_shared) {
            first = most(from - shared * grains, 0);
            end = least(to - shared * grains, grains);
        }
        block->at[SHARED] = shared;
        block->wraps = wraps || shared + 1 < to;
        run_kept(block, pass, first * route->task_grain, least(end * route->task_grain, kept));
    }
}

/* Whether x goes on evenly from the end of KEPT into the next index of OWN. */
static bool kept_wraps(const struct job *job) {
    const struct space *own = &job->route.spaces[OWN], *kept = &job->route.spaces[KEPT];
    return kept->dims && is_linear(own, X) && is_linear(kept, X) &&
           step_of(job->plan, own, X) == kept->extent * step_of(job->plan, kept, X);
}

/* Ranges are numbered through the slots, then OWN, then KEPT's grains. */
static void run_ranges(struct block *block, block_pass *pass, int64_t first, int64_t end) {
    const struct route *route = &block->job->route;
    int64_t grains = own_grains(route), own = route->spaces[OWN].extent;
    if (!grains || !own) return;
    int64_t outer = first ? first / grains : 0;
    block->slot = outer ? outer / own : 0;
    block->at[OWN] = outer - block->slot * own;
    bool wraps = block->job->overlaps && (block->job->plan->backward || kept_wraps(block->job));
    for (; outer * grains < end; outer++) {
        block->wraps = wraps && first <= outer * grains && (outer + 2) * grains <= end;
        run_slot(block, pass, most(first - outer * grains, 0), least(end - outer * grains, grains));
        if (++block->at[OWN] < own) continue;
        block->at[OWN] = 0;
        block->slot++;
    }
}

static char *scratch_of(const struct job *job, int64_t task, double *stack) {
    return job->wide_scratch ? job->wide_scratch + task * job->areas[AREA_COUNT] : (char *)stack;
}

static void fetch(const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch((const char *)from + at);
    __builtin_prefetch((const char *)from + bytes - 1);
}

/* Another core has just written the job, and its cache lines are slow to come one after another. */
static void fetch_job(const struct job *job) {
    fetch(job, sizeof *job);
    const struct plan *plan = job->plan;
    fetch(plan, offsetof(struct plan, operands));
    fetch(plan->op, sizeof *plan->op);
    for (uint32_t roles = plan->present; roles; roles &= roles - 1)
        fetch(&plan->operands[__builtin_ctz(roles)], sizeof *plan->operands);
}

/* Then each task clears its slots and merges them, while they are in its cache. */
static bool tasks_own_slots(const struct job *job) {
    return job->totals && job->plan->backward && job->dealing == WHOLE_BLOCKS &&
           job->route.positions && normkit_independent_ranges(&job->route) == job->route.slots;
}

void normkit_start_slots(const struct job *job) {
    memset(job->merging, 0, sizeof *job->merging);
    if (job->totals && !tasks_own_slots(job)) normkit_clear_all_slots(job);
}

struct launch {
    const struct job *job;
    block_pass *pass;
};

static void run_task(const void *work, int64_t task, int64_t first, int64_t end) {
    const struct launch *launch = work;
    const struct job *job = launch->job;
    const struct route *route = &job->route;
    _Alignas(64) double stack[STACK_SCRATCH_BYTES / sizeof(double)];
    if (task) fetch_job(job);
    struct block block, earlier;
    block.job = job;
    block.scratch = scratch_of(job, task, stack);
    block.earlier = &earlier;
    earlier.scratch = block.scratch + job->areas[AREA_COUNT];
    block.row_parts = NULL;
    memset(block.at, 0, sizeof block.at);
    block.summed = block.pivoted = block.followed = false;
    if (job->row_parts)
        block.row_parts = memset(job->row_parts + row_parts_before(route, task), 0,
                                 (size_t)row_part_floats(route) * sizeof(float));
    bool whole = job->dealing == WHOLE_BLOCKS;
    block.first_chunk = whole ? 0 : first;
    block.end_chunk = whole ? route->chunks : end;
    bool owns_slots = NORMKIT_WITH_BACKWARD && tasks_own_slots(job);
    if (owns_slots) normkit_clear_slots(job, task, first, end);
    run_ranges(&block, launch->pass, whole ? first : 0,
               whole ? end : normkit_independent_ranges(route));
    if (owns_slots) normkit_merge_slots(job, task, first, end);
    if (job->stream) common_of(job)->fence();
}

void normkit_run_blocks(const struct job *job, block_pass *pass) {
    const struct route *route = &job->route;
    /* Groups of no elements may be countless. */
    if (!route->positions && !has_any(job->plan, SAVED_STATISTICS | RUNNING_STATISTICS |
                                                     BIT(PARTIAL_SUMS) | BIT(Y_SCALE)))
        return;
    int64_t ranges = normkit_independent_ranges(route);
    if (job->dealing == CHUNKS_OF_ONE_BLOCK)
        run_ranges(&(struct block){.job = job, .end_chunk = route->chunks}, pass, 0, ranges);
    else
        normkit_parallel(job->context, job->crew,
                         job->dealing == WHOLE_BLOCKS ? ranges : route->chunks, run_task,
                         &(struct launch){job, pass});
}

static struct part chunks_of(const struct block *block, char *scratch, int64_t first, int64_t end) {
    const struct route *route = &block->job->route;
    return (struct part){.block = block,
                         .scratch = scratch,
                         .groups = block->groups.count,
                         .start = normkit_chunk_start(route, first),
                         .end = normkit_chunk_start(route, end),
                         .chunk = first,
                         .lines = route->inner_step,
                         .join = route->join};
}

static struct totals sum_chunk(const struct block *block, char *scratch, int64_t chunk,
                               summing_step *step, void *memory) {
    struct part part = chunks_of(block, scratch, chunk, chunk + 1);
    struct totals totals = zeroed_totals(block->job, memory, part.groups, block->totals.arrays);
    if (part.start < part.end) step(&part, &totals);
    return totals;
}

static void write_chunks(const struct block *block, char *scratch, int64_t first, int64_t end,
                         writing_step *step) {
    /* Sums across lines go to the slot of the chunk that they are taken in. */
    const struct job *job = block->job;
    bool one_by_one = job->route.crossed && job->plan->backward && job->totals;
    int64_t at_once = one_by_one ? 1 : end - first;
    for (int64_t chunk = first; chunk < end; chunk += at_once) {
        struct part part = chunks_of(block, scratch, chunk, chunk + at_once);
        if (part.start < part.end) step(&part);
    }
}

struct sharing {
    const struct block *block;
    summing_step *sum;
    writing_step *write;
};

static struct totals chunk_totals(const struct block *block, int64_t chunk) {
    int arrays = stored_arrays(&block->job->route, block->totals.arrays);
    return totals_from(block->totals, chunk * arrays * block->totals.pitch);
}

static void share_chunks(const void *work, int64_t task, int64_t first, int64_t end) {
    const struct sharing *sharing = work;
    const struct block *block = sharing->block;
    _Alignas(64) double stack[STACK_SCRATCH_BYTES / sizeof(double)];
    if (task) fetch_job(block->job);
    char *scratch = scratch_of(block->job, task, stack);
    for (int64_t chunk = first; sharing->sum && chunk < end; chunk++)
        sum_chunk(block, scratch, chunk, sharing->sum, chunk_totals(block, chunk).data);
    if (sharing->write) write_chunks(block, scratch, first, end, sharing->write);
    if (block->job->stream) common_of(block->job)->fence();
}

void normkit_sum_chunks(struct block *block, summing_step *step) {
    const struct job *job = block->job;
    if (block->scratch)
        block->totals = sum_chunk(block, block->scratch, 0, step, block->totals.data);
    else
        normkit_parallel(job->context, job->crew, job->route.chunks, share_chunks,
                         &(struct sharing){.block = block, .sum = step});
    for (int64_t chunk = 1; chunk < job->route.chunks; chunk++) {
        struct totals more = block->scratch ? sum_chunk(block, block->scratch, chunk, step,
                                                        block->scratch + job->areas[CHUNK_TOTALS])
                                            : chunk_totals(block, chunk);
        common_of(job)->add_totals(&block->totals, &more, block->groups.count);
    }
}

void normkit_write_chunks(const struct block *block, writing_step *step) {
    const struct job *job = block->job;
    if (block->scratch)
        write_chunks(block, block->scratch, block->first_chunk, block->end_chunk, step);
    else
        normkit_parallel(job->context, job->crew, job->route.chunks, share_chunks,
                         &(struct sharing){.block = block, .write = step});
}

void normkit_leave_unwritten(struct block *block) {
    char *spare = block->earlier->scratch;
    *block->earlier = *block;
    block->scratch = spare;
}
