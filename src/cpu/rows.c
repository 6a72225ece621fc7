/* Hands a block to the rows kernel of its direction. */
#include "cpu/rows.h"

#include "cpu/dy.h"
#include "cpu/records.h"
#include "cpu/row_parameters.h"
#include "cpu/slots.h"
#include "cpu/statistics.h"
#include "cpu/tasks.h"
#include "cpu/tiles.h"
#include "cpu/traffic.h"
#include "plan/features.h"

enum {
    /* The pipeline takes longer to start, but then overlaps rows. */
    MOST_LONE_ROWS = 16,
    MOST_LONE_BYTES = 32 * 1024
};

static int64_t row_bytes(const struct route *route, const struct plan *plan, enum role role) {
    if (!has(plan, role)) return 0;
    return step_of(plan, &route->spaces[KEPT], role) * size_of(route->narrow_type);
}

void normkit_prepare_lone_rows(struct lone_rows *lone, const struct route *route,
                               const struct plan *plan, int64_t fewest_rows) {
    lone->most_rows = -1;
    if (!route->keeps_nothing || route->spaces[OWN].dims || fewest_rows > MOST_LONE_ROWS) return;
    if (is_quantized(route->narrow_type)) return;
    int64_t bytes =
        plan->group_size * size_of(route->narrow_type) * count_bits(plan->present & DATA_ROLES);
    if (fewest_rows > 1 && fewest_rows * bytes > MOST_LONE_BYTES) return;
    lone->length = plan->group_size;
    lone->most_rows = bytes * MOST_LONE_ROWS <= MOST_LONE_BYTES ? MOST_LONE_ROWS
                                                                : most(1, MOST_LONE_BYTES / bytes);
    if (plan->groups > 1) {
        lone->x_step = row_bytes(route, plan, X);
        lone->y_step = row_bytes(route, plan, OUT);
        lone->residual_step = row_bytes(route, plan, RESIDUAL);
        lone->sum_step = row_bytes(route, plan, SUM);
    }
    lone->stored_parameters = has_stored_parameters(route, plan);
    lone->is_f32 = route->narrow_type == NORMKIT_F32;
    lone->loops = route->kernels->typed[route->narrow_type]->rows;
    route->kernels->common->prepare_lone(lone, plan->op, plan->present);
}

/* Sets only what a lone row reads. An operand that is absent has a step of 0. */
static const normkit_forward_pointers *at_row(normkit_forward_pointers *at,
                                              const struct lone_rows *lone,
                                              const normkit_forward_pointers *first, int64_t row) {
    at->x = moved_by(first->x, row * lone->x_step);
    at->y = moved_by(first->y, row * lone->y_step);
    at->residual = moved_by(first->residual, row * lone->residual_step);
    at->sum = moved_by(first->sum, row * lone->sum_step);
    at->gamma = first->gamma;
    at->beta = first->beta;
    return at;
}

bool normkit_run_lone_rows(const struct lone_rows *lone, const normkit_forward_pointers *pointers,
                           int64_t rows, struct portion *portion) {
    int64_t row = portion_start(rows, portion, portion->first);
    int64_t end = portion_start(rows, portion, portion->end);
    if (end - row > lone->most_rows) return false;
    for (normkit_forward_pointers at; row < end; row++) {
        if (lone->run(lone, row ? at_row(&at, lone, pointers, row) : pointers)) continue;
        *portion = (struct portion){row, end, rows, .first_is_begun = true};
        return false;
    }
    return true;
}

static void add_forward_operands(const struct block *block, struct rows *rows) {
    rows->addend = rows_of(block, RESIDUAL);
    if (rows->addend.data) rows->sum = rows_of(block, block->job->route.value);
    if (rows->addend.data && block->job->sum_is_stored) {
        rows->x = rows->sum;
        rows->addend.data = NULL;
    }
    if (block->job->route.keeps_nothing) rows->groups.data = NULL;
    rows->in_pairs = false;
    rows->lead = 0;
    if (rows->length >= LEAST_CROWDED_ROW) normkit_suit_first_cache(rows, block->job);
}

static void add_backward_operands(const struct block *block, struct rows *rows) {
    const struct job *job = block->job;
    uint32_t addend = addends_of(job->plan);
    rows->dy = rows_of(block, job->route.gathers_dy ? OUT : DY);
    bool has_slopes = rows->op->activation.kind > NORMKIT_CLAMP;
    rows->unsloped_dy = has_slopes ? rows_of(block, DY) : rows->dy;
    rows->addend = addend ? rows_of(block, __builtin_ctz(addend)) : (struct strip){NULL, 0};
    rows->pivoted = block->pivoted;
    rows->totals = (struct totals){.arrays = 0};
    if (job->totals)
        rows->totals =
            totals_from(normkit_slot_totals(block, 0), outer_offset(job, TOTAL_INDEX, block->at));
    rows->moments.data = NULL;
}

/* From row `first` on. Records that do not lie evenly are gathered, and the kernel's rows end where
 * the room for them does. */
static void find_moments(const struct block *block, struct rows *rows, int64_t first) {
    const struct records records = records_of(block, MOMENTS);
    rows->moments = (struct strip){record_at(&records, first), records.step};
    if (records.step) return;
    normkit_moments *gathered = (void *)rows->spare;
    int64_t room = rows->spare_floats / (int64_t)(sizeof *gathered / sizeof(float));
    rows->groups.count = least(block->groups.count, first + room);
    for (int64_t row = first; row < rows->groups.count; row++)
        memcpy(gathered + (row - first), record_at(&records, row), sizeof *gathered);
    rows->moments = (struct strip){gathered, sizeof *gathered / sizeof(double)};
}

static struct block some_rows(const struct block *block, int64_t first, int64_t count) {
    struct block some = *block;
    some.at[KEPT] += first;
    if (!block->job->route.keeps_nothing) some.groups.data += first;
    some.groups.count = count;
    return some;
}

void normkit_save_row_statistics(struct block some) {
    some.scaled = false;
    fill(field_of(&some.groups, MEAN_LO), some.groups.count, 0);
    fill(field_of(&some.groups, GROUP_SCALE), some.groups.count, 1);
    fill(field_of(&some.groups, COUNT), some.groups.count, (double)some.job->plan->group_size);
    normkit_use_moments(&some);
}

void normkit_redo_doubts(const struct block *block, struct progress done, block_pass *general) {
    for (int64_t first = done.end - done.count; done.doubts;) {
        int sure = __builtin_ctz(done.doubts), count = __builtin_ctz(~(done.doubts >> sure));
        struct block some = some_rows(block, first + sure, count);
        general(&some);
        first += sure + count;
        done.doubts >>= sure + count;
    }
}

void normkit_run_rows(const struct block *block, block_pass *general) {
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    bool backward = NORMKIT_WITH_BACKWARD && plan->backward;
    if (NORMKIT_WITH_BACKWARD && plan->backward && job->route.gathers_dy) {
        if (is_in_place(plan)) {
            struct block whole = *block;
            general(&whole);
            return;
        }
        normkit_write_chunks(block, normkit_gather_dy);
    }
    struct rows rows;
    rows.op = plan->op;
    rows.loops = typed_of(job, job->route.narrow_type)->rows;
    rows.is_f32 = job->route.narrow_type == NORMKIT_F32;
    rows.length = plan->group_size;
    rows.x = rows_of(block, X);
    rows.out = rows_of(block, OUT);
    rows.stream =
        job->stream ? normkit_streaming(job, rows.out, block->groups.count, rows.length) : CACHED;
    rows.far = job->far;
    rows.groups = block->groups;
    (backward ? add_backward_operands : add_forward_operands)(block, &rows);
    rows_kernel *kernel =
        backward ? common_of(job)->differentiate_rows : common_of(job)->normalize_rows;
    if (backward && job->route.short_rows) kernel = common_of(job)->differentiate_short_rows;
    if (is_quantized(job->route.narrow_type)) {
        kernel = typed_of(job, job->route.narrow_type)->normalize_rows;
        rows.x_steps = steps_of(&plan->operands[X]);
        rows.y_steps = steps_of(&plan->operands[OUT]);
    }
    for (int64_t first = 0; first < block->groups.count;) {
        normkit_find_row_parameters(block, &rows);
        if (backward && job->route.reads_moments) find_moments(block, &rows, first);
        struct progress done = kernel(&rows, first);
        if (!backward && rows.groups.data)
            normkit_save_row_statistics(some_rows(block, first, done.end - first));
        normkit_redo_doubts(block, done, general);
        first = done.end;
    }
}
