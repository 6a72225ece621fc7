/* Local response normalization: walks each slab of lrn_route.h through the kernels. */
#include "cpu/lrn.h"

#include "cpu/lrn_extremes.h"
#include "cpu/machine.h"
#include "cpu/space.h"
#include "cpu/threads.h"
#include "plan/features.h"

#include <math.h>
#include <string.h>

enum {
    STAGED_LENGTH = SMALL_STACK ? MAX_LANES : 4 * MAX_LANES,
    /* For aligning the buffers, and for a kernel to read past the last. */
    SLACK_BYTES = LRN_LINE_BYTES + MAX_LANES * sizeof(float)
};

/* The build defines NORMKIT_LRN_TABLES as a TABLES for each instruction set, lowest first. They are
 * not among machine.c's, so that a program that never comes here does not link them. */
#define TABLES(for_others, for_bf16)                                                               \
    normkit_##for_others##_lrn_f32, normkit_##for_others##_lrn_f64, normkit_##for_bf16##_lrn_f32
extern const struct lrn_kernels NORMKIT_LRN_TABLES; // NOLINT(*-redundant-*): sets may share one
#undef TABLES
#define TABLES(for_others, for_bf16)                                                               \
    {                                                                                              \
        &normkit_##for_others##_lrn_f32, &normkit_##for_others##_lrn_f64,                          \
            &normkit_##for_bf16##_lrn_f32                                                          \
    }
enum { FOR_NARROW, FOR_F64, FOR_BF16, COLUMNS_OF_TABLES };
static const struct lrn_kernels *const tables[][COLUMNS_OF_TABLES] = {NORMKIT_LRN_TABLES};

/* The kernels take bases from 2^-range to 2^range. Within that, base^-beta is normal, squares that
 * underflow count for nothing, and x * gain / base is normal even for the least x. */
static struct lrn_constants constants_for(const struct lrn_plan *plan, bool wide) {
    double beta = plan->op->beta, alpha = plan->op->alpha, scale = alpha / (double)plan->places;
    int widest = wide ? 400 : 40, most_exponent = wide ? 1000 : 120, digits = wide ? 53 : 24;
    int range = beta * widest > most_exponent ? (int)(most_exponent / beta) : widest;
    double limit = ldexp(1, widest), gain = ldexp(limit, digits);
    bool scale_fits = alpha <= limit && (alpha == 0 || beta == 0 || scale * beta * limit >= 1);
    return (struct lrn_constants){.scale = scale,
                                  .k = plan->op->k,
                                  .beta = beta,
                                  .beta_hi = (int32_t)(beta * 1024) / 1024.,
                                  .least_base = ldexp(1, -range),
                                  .most_base = scale_fits ? ldexp(1, range) : 0,
                                  .gain = gain,
                                  .dx_scale = -2 * scale * beta / gain};
}

struct lrn_job {
    const struct lrn_plan *plan;
    const struct lrn_kernels *kernels;
    struct lrn_constants constants;
    struct lrn_route route;
};

/* From `first` to `end` along each of a slab's dims. */
struct box {
    int64_t first[INNER_DIMS], end[INNER_DIMS];
};

/* Buffers that take turns: the slab at the walk's index i is in number i % count. A sum goes
 * through them by their numbers, so that its order does not depend on where the walk began. */
struct ring {
    char *buffers; /* At the slab's first element. */
    int64_t count, turn;
};

/* What one kernel does at each step of a walk. */
struct stage {
    lrn_kernel *kernel;
    struct box box;
    int64_t start, lag; /* From the step `start` on, it works on the index `lag` before the step. */
    struct ring to, direct;
    int64_t offset;  /* Of the box in a buffer, in bytes. */
    unsigned staged; /* A bit for each tensor that it uses whose rows have gaps. */
    struct lrn_rows rows;
};

/* One slab's walk. Squares and shares each take a stage, and one for each presummed dim. */
struct walk {
    const struct lrn_job *job;
    char *buffers;
    char *data[LRN_TENSORS];           /* Moved along the outer dims. */
    struct box results, bases, inputs; /* Each is what the one before it needs, within x. */
    int stage_count;
    struct stage stages[2 * MAX_WINDOW_AXES + 1];
};

static inline __attribute__((always_inline)) void copy_elements(char *to, int64_t to_step,
                                                                const char *from, int64_t from_step,
                                                                int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, size);
}

static void copy_strided(char *to, int64_t to_step, const char *from, int64_t from_step,
                         int64_t count, int size) {
    if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, 8);
}

static void move_in_buffers(struct lrn_rows *rows, int64_t bytes) {
    rows->terms = moved_by(rows->terms, bytes);
    rows->to = moved_by(rows->to, bytes);
    rows->direct = moved_by(rows->direct, bytes);
}

/* Runs the kernel on pieces of rows. Tensors whose rows have gaps go through arrays. */
static bool run_staged(const struct lrn_route *route, const struct stage *stage) {
    _Alignas(LRN_LINE_BYTES) char arrays[LRN_TENSORS][STAGED_LENGTH * sizeof(double)];
    const struct lrn_rows *rows = &stage->rows;
    const int64_t *strides = route->dims[COLUMN].strides;
    int size = size_of(rows->dtype);
    bool doubtful = false;
    for (int64_t row = 0; row < rows->count; row++)
        for (int64_t column = 0; column < rows->length; column += STAGED_LENGTH) {
            struct lrn_rows piece = *rows;
            piece.count = 1;
            piece.length = least(STAGED_LENGTH, rows->length - column);
            move_in_buffers(&piece, (row * rows->pitch + column) * route->real_size);
            char *own[LRN_TENSORS];
            for (int i = 0; i < LRN_TENSORS; i++) {
                struct tensor_rows *tensor = &piece.tensors[i];
                own[i] = moved_by(tensor->data, row * tensor->row_step + column * strides[i]);
                tensor->data = stage->staged & BIT(i) ? arrays[i] : own[i];
                if (stage->staged & BIT(i) && i != LRN_OUT)
                    copy_strided(arrays[i], size, own[i], strides[i], piece.length, size);
            }
            doubtful |= stage->kernel(&piece);
            if (stage->staged & BIT(LRN_OUT))
                copy_strided(own[LRN_OUT], strides[LRN_OUT], arrays[LRN_OUT], size, piece.length,
                             size);
        }
    return doubtful;
}

static void mend(const struct walk *walk, int64_t index, int64_t sheet) {
    const struct lrn_route *route = &walk->job->route;
    const struct box *box = &walk->results;
    int64_t end = box->end[ROW] - (index == route->dims[WALK].extent - 1) * route->last_step_lacks;
    for (int64_t row = box->first[ROW]; row < end; row++)
        for (int64_t column = box->first[COLUMN]; column < box->end[COLUMN]; column++)
            normkit_mend_lrn(walk->job->plan, route, walk->data,
                             (int64_t[]){index, sheet, row, column});
}

static int64_t buffer_bytes(const struct lrn_route *route) {
    return route->buffer * route->real_size;
}

static void move_on(struct stage *stage, const struct lrn_dim *along, int64_t steps) {
    for (int i = 0; i < LRN_TENSORS; i++)
        stage->rows.tensors[i].data =
            moved_by(stage->rows.tensors[i].data, steps * along->strides[i]);
}

/* For a slab of several sheets, or with gaps in its rows. */
static __attribute__((noinline)) void run_sheets(const struct walk *walk, struct stage stage,
                                                 int64_t index) {
    const struct lrn_route *route = &walk->job->route;
    for (int64_t sheet = stage.box.first[SHEET]; sheet < stage.box.end[SHEET]; sheet++) {
        if (stage.staged ? run_staged(route, &stage) : stage.kernel(&stage.rows))
            mend(walk, index, sheet);
        move_on(&stage, &route->dims[SHEET], 1);
        move_in_buffers(&stage.rows, route->steps[SHEET] * route->real_size);
    }
}

static void *take_turn(struct ring *ring, int64_t bytes, int64_t offset) {
    void *buffer = moved_by(ring->buffers, ring->turn * bytes + offset);
    ring->turn = ring->turn + 1 < ring->count ? ring->turn + 1 : 0;
    return buffer;
}

static void run_stage(const struct walk *walk, struct stage *stage, int64_t index) {
    const struct lrn_route *route = &walk->job->route;
    const struct lrn_dim *along = &route->dims[WALK];
    struct lrn_rows *rows = &stage->rows;
    int64_t bytes = buffer_bytes(route);
    rows->to = take_turn(&stage->to, bytes, stage->offset);
    rows->direct = take_turn(&stage->direct, bytes, stage->offset);
    if (index == along->extent - 1) rows->count -= route->last_step_lacks;
    if (index < 0 || index >= along->extent) {
        int64_t start = stage->offset + route->origin * route->real_size;
        if (stage->to.count > 1) memset(moved_by(rows->to, -start), 0, (size_t)bytes);
    } else if (stage->staged || route->dims[SHEET].extent > 1) {
        run_sheets(walk, *stage, index);
    } else if (stage->kernel(rows)) {
        mend(walk, index, 0);
    }
    move_on(stage, along, 1);
}

/* The bytes from an element to the one that is first read in the next step. */
static int64_t next_read(const struct lrn_route *route, int tensor) {
    const struct lrn_dim *walk = &route->dims[WALK];
    return (1 + (tensor == LRN_DY ? walk->before : walk->after)) * walk->strides[tensor];
}

static struct stage *add_stage(struct walk *walk, lrn_kernel *kernel, const struct box *box,
                               unsigned tensors, int64_t start, int64_t lag) {
    const struct lrn_job *job = walk->job;
    const struct lrn_dim *dims = job->route.dims;
    struct stage *stage = &walk->stages[walk->stage_count++];
    *stage = (struct stage){.kernel = kernel,
                            .box = *box,
                            .start = start,
                            .lag = lag,
                            .rows = {.constants = &job->constants,
                                     .dtype = job->plan->dtype,
                                     .count = box->end[ROW] - box->first[ROW],
                                     .length = box->end[COLUMN] - box->first[COLUMN],
                                     .pitch = job->route.steps[ROW]}};
    for (int dim = SHEET; dim <= COLUMN; dim++)
        stage->offset += (box->first[dim] - walk->results.first[dim]) * job->route.steps[dim] *
                         job->route.real_size;
    bool adjoin = stage->rows.pitch == stage->rows.length && !job->route.last_step_lacks;
    for (int i = 0; i < LRN_TENSORS; i++) {
        stage->rows.tensors[i] =
            (struct tensor_rows){walk->data[i], dims[ROW].strides[i], next_read(&job->route, i)};
        if (!(tensors & BIT(i))) continue;
        int size = size_of(job->plan->dtype);
        if (dims[COLUMN].strides[i] != size) stage->staged |= BIT(i);
        adjoin &= !stage->staged && dims[ROW].strides[i] == stage->rows.length * size;
    }
    move_on(stage, &dims[WALK], start - lag);
    for (int dim = SHEET; dim <= COLUMN; dim++) move_on(stage, &dims[dim], box->first[dim]);
    if (adjoin) {
        stage->rows.length *= stage->rows.count;
        stage->rows.count = 1;
    }
    return stage;
}

/* `count` buffers from the one numbered `first`, as the stage first meets them. */
static struct ring ring_for(const struct walk *walk, const struct stage *stage, int64_t first,
                            int64_t count) {
    return (struct ring){walk->buffers + first * buffer_bytes(&walk->job->route), count,
                         count > 1 ? ((stage->start - stage->lag) % count + count) % count : 0};
}

/* Has the stage sum what `source` wrote, over each element's window along a dim. If `mirrored`, it
 * is over the elements whose windows hold it. */
static void sum_along(struct stage *stage, const struct stage *source,
                      const struct lrn_route *route, int dim, bool mirrored) {
    const struct lrn_dim *along = &route->dims[dim];
    int64_t before = dim == WALK ? 0 : mirrored ? along->after : along->before;
    stage->rows.term_count = window_of(along);
    stage->rows.term_step = dim == WALK ? route->buffer : route->steps[dim];
    stage->rows.terms =
        source->to.buffers + stage->offset - before * stage->rows.term_step * route->real_size;
}

/* Leads what the stage makes into the ring that starts at the buffer `first`, through the stages
 * that sum it along the slab's dims so as to cover `summed`. Returns the last. */
static struct stage *feed_ring(struct walk *walk, struct stage *stage, int64_t first,
                               const struct box *summed, bool mirrored) {
    const struct lrn_route *route = &walk->job->route;
    for (int i = 0; i < route->presum_count; i++) {
        int dim = route->presummed[i];
        struct stage *source = stage;
        source->to = ring_for(walk, source, i, 1);
        struct box box = source->box;
        box.first[dim] = summed->first[dim];
        box.end[dim] = summed->end[dim];
        stage = add_stage(walk, walk->job->kernels->add, &box, 0, source->start, source->lag);
        sum_along(stage, source, route, dim, mirrored);
    }
    stage->to = ring_for(walk, stage, first, window_of(&route->dims[WALK]));
    return stage;
}

/* Each stage trails the one before by as far as its window looks ahead. */
static void set_stages(struct walk *walk, int64_t first) {
    const struct lrn_kernels *kernels = walk->job->kernels;
    const struct lrn_route *route = &walk->job->route;
    const struct lrn_dim *along = &route->dims[WALK];
    bool backward = NORMKIT_WITH_BACKWARD && walk->job->plan->backward;
    struct reach reach = reach_of(along, backward);
    int64_t window = window_of(along), rings = route->presum_count;
    int last_dim = has_window(along) ? WALK : COLUMN;

    walk->stage_count = 0;
    struct stage *squares =
        add_stage(walk, kernels->square, &walk->inputs, BIT(LRN_X), first - reach.before, 0);
    struct stage *summed = feed_ring(walk, squares, rings, &walk->bases, false);
    if (backward) {
        struct stage *shares = add_stage(walk, kernels->share, &walk->bases,
                                         BIT(LRN_X) | BIT(LRN_DY), first, along->after);
        sum_along(shares, summed, route, last_dim, false);
        shares->direct = ring_for(walk, shares, rings + 2 * window, along->before + 1);
        summed = feed_ring(walk, shares, rings + window, &walk->results, true);
    }
    struct stage *results =
        add_stage(walk, backward ? kernels->differentiate : kernels->normalize, &walk->results,
                  BIT(LRN_X) | BIT(LRN_OUT), first + reach.after, reach.after);
    sum_along(results, summed, route, last_dim, backward);
    if (backward) results->direct = ring_for(walk, results, rings + 2 * window, along->before + 1);
}

static void walk_slab(struct walk *walk, int64_t first, int64_t end) {
    set_stages(walk, first);
    struct stage *last = &walk->stages[walk->stage_count - 1];
    for (int64_t step = walk->stages[0].start; step < end + last->lag; step++)
        for (struct stage *stage = walk->stages; stage <= last && step >= stage->start; stage++)
            run_stage(walk, stage, step - stage->lag);
}

static void widen(struct box *to, const struct box *from, int dim, struct reach reach,
                  int64_t extent) {
    to->first[dim] = most(from->first[dim] - reach.before, 0);
    to->end[dim] = least(from->end[dim] + reach.after, extent);
}

static void find_slab(struct walk *walk, int64_t number) {
    const struct lrn_plan *plan = walk->job->plan;
    const struct lrn_route *route = &walk->job->route;
    for (int dim = COLUMN; dim >= SHEET; number /= route->slabs[dim--]) {
        const struct lrn_dim *along = &route->dims[dim];
        int64_t first = number % route->slabs[dim] * route->span[dim];
        walk->results.first[dim] = first;
        walk->results.end[dim] = least(first + route->span[dim], along->extent);
        struct reach mirrored = {along->after, along->before}, none = {0, 0};
        widen(&walk->bases, &walk->results, dim, plan->backward ? mirrored : none, along->extent);
        widen(&walk->inputs, &walk->bases, dim, reach_of(along, false), along->extent);
    }
    memcpy(walk->data, plan->data, sizeof walk->data);
    for (int dim = route->outer_count - 1; dim >= 0; number /= route->outer[dim--].extent)
        for (int i = 0; i < LRN_TENSORS && walk->data[i]; i++)
            walk->data[i] += number % route->outer[dim].extent * route->outer[dim].strides[i];
}

/* Nothing writes the margins that lie outside x, so they stay 0 until a slab has other ones. */
static bool margins_move(const struct lrn_route *route) {
    for (int dim = SHEET; dim <= COLUMN; dim++)
        if (has_window(&route->dims[dim]) && route->slabs[dim] > 1) return true;
    return false;
}

/* The range counts the steps of all slabs' walks. */
static void run_steps(const void *work, int64_t task, int64_t first, int64_t end) {
    (void)task;
    const struct lrn_job *job = work;
    const struct lrn_route *route = &job->route;
    _Alignas(LRN_LINE_BYTES) char memory[LRN_BUFFER_BYTES + SLACK_BYTES];
    int64_t origin = parts_of(route->origin * route->real_size, LRN_LINE_BYTES) * LRN_LINE_BYTES;
    struct walk walk;
    walk.job = job;
    walk.buffers = memory + origin;
    int64_t steps = route->dims[WALK].extent;
    for (int64_t slab = first / steps; slab * steps < end; slab++) {
        if (slab * steps <= first || margins_move(route))
            memset(memory, 0, (size_t)(route->buffers * buffer_bytes(route) + SLACK_BYTES));
        find_slab(&walk, slab);
        walk_slab(&walk, most(first - slab * steps, 0), least(end - slab * steps, steps));
    }
}

void normkit_cpu_lrn(const struct lrn_plan *plan, const normkit_context *context) {
    if (!plan->elements) return;
    bool wide = plan->dtype == NORMKIT_F64;
    int column = wide ? FOR_F64 : plan->dtype == NORMKIT_BF16 ? FOR_BF16 : FOR_NARROW;
    struct lrn_job job = {.plan = plan,
                          .kernels = tables[normkit_isa_level()][column],
                          .constants = constants_for(plan, wide)};
    struct lrn_route *route = &job.route;
    normkit_route_lrn(route, plan);
    int64_t steps = route->dims[WALK].extent;
    for (int dim = SHEET; dim <= COLUMN; dim++) steps *= route->slabs[dim];
    for (int dim = 0; dim < route->outer_count; dim++) steps *= route->outer[dim].extent;
    int64_t bytes = plan->elements * route->real_size * (plan->backward ? 3 : 2);
    struct crew crew = normkit_crew_for(context, normkit_threads_for(context, bytes), bytes);
    normkit_parallel(context, crew, steps, run_steps, &job);
}
