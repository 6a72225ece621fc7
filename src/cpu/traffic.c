/* How a job's data meets the caches: what it fetches early, and what it streams past them. */
#include "cpu/traffic.h"

#include "cpu/machine.h"
#include "plan/operation.h"

enum {
    NEAR_BLOCK_BYTES = 1024 * 1024,
    ROOMY_FIRST_CACHE = 48 * 1024,
    CACHED_COLUMN_BYTES = 24,
    LONGEST_OVERLAPPED = 2560,
    LONGEST_STAGGERED_WITH_BETA = 2176,
    /* Far data is fetched this many rows early, or a slab if that is this small. */
    AHEAD_ROWS = 8,
    SLAB_AHEAD_BYTES = 32 * 1024,
    LONG_STREAM_BYTES = 1024,
    LEAST_FORESEEN_BYTES = 1536, /* Of each row, in a block of columns. */
    /* A loop over five streams gains a tenth from fetching no further than this. */
    CROWDED_AHEAD_BYTES = 512,
    /* Narrow rows are fetched at least a turn early. */
    NARROW_AHEAD_BYTES = 8 * 1024
};

/* What a call's threads can count on. */
struct room {
    int64_t bytes;      /* Of the last cache. */
    int64_t near_block; /* The most of x that is read again without a wait. */
    int64_t held_block; /* The most of x that stays in the last cache beside the next block. */
    /* Each core, and not the way to memory that they share, limits what moves. A thread then
     * streams as fast as it writes to the cache. Otherwise two take up to 1.6 times as long. */
    bool is_bound_by_cores;
};

/* A cache that spans a socket is slow, and shared with dozens of cores. Of Ice Lake's 48 MiB, one
 * thread gains from about 22, and two from 30. A block must fit the second cache there, with dy and
 * with the next block of each. */
static struct room room_for(int threads) {
    struct caches caches = normkit_caches();
    if (!caches.last_spans_socket)
        return (struct room){caches.last, NEAR_BLOCK_BYTES, caches.last / 4 / most(threads, 2),
                             threads == 1};
    return (struct room){least(caches.last, (12 + 6 * (int64_t)threads) * caches.second),
                         caches.second / 4, 0, true};
}

/* Whether the data is summed in one pass over a large block, and read again to be written. */
static bool reads_twice(const struct route *route) {
    return route->loop == COLUMNS && route->chunks > 1 &&
           (route->measures || route->sums_gradients);
}

/* Whether a block of planes, once summed, is near enough to be written without prefetching. */
static bool rereads_from_near(const struct job *job, struct room room) {
    const struct route *route = &job->route;
    int64_t near = NEAR_BLOCK_BYTES;
    if (job->plan->backward)
        near = room.near_block;
    else if (route->overlaps && has_wide_registers(job))
        near = most(near, room.held_block);
    return route->by_row && (route->measures || route->sums_gradients) &&
           route->block_groups * job->plan->group_size <=
               near / size_of(job->plan->operands[X].dtype);
}

/* Where f32 or f64 inputs fill the last cache, wide registers lose up to a fifth by fetching the
 * next block beside a streamed dx: if that pushes this one out of the second cache, or if a lone
 * core reads it as one run. */
static bool is_better_alone(const struct job *job, int64_t inputs, struct room room) {
    const struct plan *plan = job->plan;
    int64_t size = size_of(plan->operands[X].dtype);
    if (!plan->backward || !job->stream || !has_wide_registers(job) || size < 4) return false;
    struct caches caches = normkit_caches();
    int64_t with_dy = 2 * job->route.block_groups * plan->group_size * size;
    if (caches.last_spans_socket || inputs < room.bytes / 8 * 7 || with_dy > caches.second)
        return false;
    return 2 * with_dy >= caches.second ||
           (room.is_bound_by_cores && !job->route.spaces[SLABS].dims);
}

/* Whether these are RMS or L2 norm's rows, of the kind that plain loops stagger by a whole row. */
static bool has_light_single_rows(const struct job *job) {
    const struct plan *plan = job->plan;
    return plan->group_size > LONGEST_OVERLAPPED && job->route.narrow_type == NORMKIT_F32 &&
           !takes_mean(plan->op) && !has(plan, RESIDUAL) &&
           normkit_caches().first >= ROOMY_FIRST_CACHE;
}

/* Prefetching gains up to a third if the data has left the last cache, which others use too, and
 * loses up to a sixth if it has not. Threads that share a way to memory gain later, and rows in
 * backward, which often pause to settle, sooner. Light rows that go singly lose up to a tenth by
 * it, until they fill most of the cache. */
static bool is_far(const struct job *job, int64_t bytes, struct room room) {
    if (job->route.loop == ROWS) {
        if (job->plan->backward)
            bytes *= 4;
        else if (has_light_single_rows(job))
            return bytes >= room.bytes / 8 * 5;
    }
    return bytes >= (room.is_bound_by_cores ? room.bytes / 2 : room.bytes);
}

/* Other data needs some of the cache too. An output would push out inputs that are yet to be read
 * again, so it streams sooner then, unless a costly activation hides that. So does backward of
 * rows. In place, the output's lines are there already. */
static bool should_stream(const struct job *job, int64_t bytes, struct room room) {
    const struct plan *plan = job->plan;
    bool sooner =
        room.is_bound_by_cores &&
        (job->route.loop == ROWS ? plan->backward : reads_twice(&job->route) && is_clamp(plan));
    bool large = bytes > room.bytes / 8 * (sooner ? 4 : 7);
    return large && has(plan, OUT) && job->route.value != OUT && !job->route.gathers_dy &&
           !job->route.keeps_dz && !(addends_of(plan) & BIT(OUT)) && !is_in_place(plan);
}

/* Narrow registers sum so slowly that hiding it behind the stores gains a fifth. With wide ones,
 * far blocks are measured early only if they are fetched early. Beside a streamed output, that
 * gains up to a third, but loses up to a fifth where a batch's planes end inside cache lines, and
 * in backward over any batch. */
static bool should_overlap(const struct job *job) {
    const struct route *route = &job->route;
    if (!route->overlaps || !has_wide_registers(job)) return route->overlaps;
    bool spans_batch = route->spaces[SLABS].extent > 1;
    if (job->plan->backward && spans_batch) return false;
    if (!job->far) return true;
    const struct operand *y = &job->plan->operands[OUT];
    uintptr_t edges =
        (uintptr_t)y->data | (uintptr_t)(route->spaces[ALONG].extent * size_of(y->dtype));
    return job->fetches_next_block && (!job->stream || !spans_batch || edges % 64 == 0);
}

/* The last cache keeps inputs that fit it while the output streams past. */
static bool should_fetch_bands(const struct job *job, int64_t inputs, struct room room) {
    bool keeps_inputs = job->stream && inputs < room.bytes / 2;
    return job->far && !keeps_inputs;
}

/* From the last cache, narrow registers take backward's planes up to a quarter longer if they are
 * fetched a slab or a block early. From memory, that gains a tenth. */
static bool should_fetch_planes(const struct job *job, int64_t inputs, struct room room) {
    return !job->plan->backward || has_wide_registers(job) || inputs / 5 * 4 > room.bytes;
}

/* With short groups, these take more of the cache than the data does. */
static int64_t record_bytes(const struct plan *plan) {
    if (!has_any(plan, BIT(MOMENTS) | BIT(SAVED_MOMENTS))) return 0;
    return least(plan->groups, INT32_MAX) * (int64_t)sizeof(normkit_moments);
}

void normkit_suit_caches(struct job *job, int64_t bytes, int threads) {
    struct room room = room_for(threads);
    int64_t inputs = bytes - bytes_of_x(job->plan);
    int64_t traffic = (is_in_place(job->plan) ? inputs : bytes) + record_bytes(job->plan);
    job->stream = should_stream(job, traffic, room);
    job->far = job->stream || is_far(job, traffic, room);
    job->fetches_bands = should_fetch_bands(job, inputs, room);
    job->fetches_planes = should_fetch_planes(job, inputs, room);
    job->fetches_next_block = job->far && job->fetches_planes && rereads_from_near(job, room) &&
                              !is_better_alone(job, inputs, room);
    job->overlaps = should_overlap(job);
}

/* Where rows of f32 are cut anyway, a block's coefficients should leave room in the first cache for
 * a row of data. Otherwise it takes up to 1.4 times as long. */
static int64_t most_cached_columns(const struct route *route) {
    if (route->spaces[KEPT].extent <= route->block_groups || route->kept_shared) return INT64_MAX;
    int64_t groups = normkit_caches().first / CACHED_COLUMN_BYTES / route->inner_step;
    return most(1, groups / route->grain) * route->grain;
}

/* Two blocks and the output's lines must share the second cache, or f32 takes up to a sixth longer.
 * Where groups share parameter gradients, the blocks decide the order of their sums, so the cache
 * may not. */
int64_t normkit_most_cached_groups(const struct job *job) {
    const struct route *route = &job->route;
    if (route->narrow_type != NORMKIT_F32) return INT64_MAX;
    if (!route->by_row) return most_cached_columns(route);
    bool holds_two = job->overlaps || (job->plan->backward && job->fetches_next_block &&
                                       route->loop == PLANES && !route->kept_shared);
    if (!holds_two || route->spaces[SLABS].dims) return INT64_MAX;
    int64_t elements = normkit_caches().second / 5 / (int64_t)sizeof(float);
    return most(1, elements / most(job->plan->group_size, 1));
}

/* Two long rows of f32, with gamma and y, push each other out of the first cache. A roomy one holds
 * enough for rows to go one at a time, which is a fifth slower in a small one. There they go in
 * pairs, so that the parameters are fetched half as often. Near rows that only just overflow it
 * gain a tenth from starting the sums a little late, which shortens the wait for x's second use. */
void normkit_suit_first_cache(struct rows *rows, const struct job *job) {
    /* The plain loops have a beta just where they take a mean. */
    bool has_beta = takes_mean(rows->op), crowded = rows->length > LONGEST_OVERLAPPED;
    if (normkit_caches().first >= ROOMY_FIRST_CACHE)
        rows->lead = crowded ? rows->length : 0;
    else if (job->far ||
             rows->length > (has_beta ? LONGEST_STAGGERED_WITH_BETA : LONGEST_OVERLAPPED))
        rows->in_pairs = crowded || has_beta;
    else
        rows->lead = rows->length - STAGGERED_OVERLAP;
}

/* Whether the hardware keeps up with a block of columns that is read twice, even from memory.
 * Prefetching then loses up to a third. */
static bool is_foreseen(const struct job *job, int64_t row, int64_t width) {
    return !has_wide_registers(job) && (row == width || width >= LEAST_FORESEEN_BYTES) &&
           (job->route.measures || job->route.sums_gradients);
}

void normkit_look_ahead(struct tile *tile, const struct part *part, bool sums) {
    const struct job *job = part->block->job;
    const struct plan *plan = job->plan;
    const struct route *route = &job->route;
    const struct space *spaces = route->spaces;
    int64_t size = size_of(plan->operands[X].dtype), width = part->groups * part->lines * size;
    int64_t ahead = AHEAD_BYTES;
    tile->far = job->far;
    if (!route->by_row) {
        int64_t row = step_of(plan, &spaces[ALONG], X) * size;
        if (spaces[ALONG].extent <= AHEAD_ROWS) {
            ahead = width; /* The next block comes sooner than any further row. */
        } else if (is_foreseen(job, row, width)) {
            if (row != width) ahead = row;
            tile->far = job->stream && !sums;
        } else if (sums && tile->narrow) {
            ahead = row * part->join * parts_of(NARROW_AHEAD_BYTES, width * part->join);
            tile->far = true;
        } else if (sums) {
            ahead = row == width ? HALF_AHEAD_BYTES : row * parts_of(HALF_AHEAD_BYTES, width);
            /* The hardware follows long pieces of near rows, and a row more of each band would
             * crowd the first cache. */
            tile->far = row == width ? job->fetches_bands : job->far || width < LONG_STREAM_BYTES;
        } else if (row != width) {
            ahead = row * part->join * least(AHEAD_ROWS, parts_of(AHEAD_BYTES, width));
        }
    } else if (plan->backward && job->overlaps && !has_wide_registers(job)) {
        ahead = CROWDED_AHEAD_BYTES;
    } else if (spaces[SLABS].extent > 1 && width * spaces[ALONG].extent <= SLAB_AHEAD_BYTES) {
        ahead = job->fetches_planes ? step_of(plan, &spaces[SLABS], X) * size : LONG_STREAM_BYTES;
    } else if (job->overlaps && !has_wide_registers(job)) {
        ahead = HALF_AHEAD_BYTES;
    }
    tile->ahead = tile->out_ahead = ahead;
    if (!sums && job->fetches_next_block && !job->overlaps)
        tile->ahead = part->groups * step_of(plan, &spaces[KEPT], X) * size;
}

enum streaming normkit_streaming(const struct job *job, struct strip out, int64_t rows,
                                 int64_t columns) {
    int64_t size = size_of(job->plan->operands[OUT].dtype);
    uintptr_t edges =
        (uintptr_t)out.data | (uintptr_t)(out.stride * size) | (uintptr_t)(columns * size);
    int64_t run = (out.stride == columns ? rows * columns : columns) * size;
    if (!job->stream || size == 1 || edges % 16) return CACHED;
    if (edges % 64 == 0) return STREAM_64;
    /* Only the form that asks streams parts of lines of 16-bit data. With narrow registers, it
     * takes up to twice as long. */
    bool is_slow = size == 2 && !has_wide_registers(job);
    return is_slow || run < LONG_STREAM_BYTES ? CACHED : STREAM_16;
}
