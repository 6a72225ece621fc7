/* Forward: store the sum, find the statistics, and normalize. */
#include "cpu/gate.h"
#include "cpu/lines.h"
#include "cpu/measure.h"
#include "cpu/passes.h"
#include "cpu/quick_z.h"
#include "cpu/rows.h"
#include "cpu/scales.h"
#include "cpu/statistics.h"
#include "cpu/tasks.h"

static void store_sum(const struct part *part) {
    const struct route *route = &part->block->job->route;
    normkit_dtype type = route->sum_type;
    uint32_t buffers = route->adder == type ? 0 : BIT(X_BUFFER) | BIT(SPARE_BUFFER);
    struct walk walk;
    normkit_start_walk(&walk, part,
                       (struct demand){type, BIT(X) | BIT(RESIDUAL) | BIT(SUM), buffers, false});
    while (normkit_next_tile(&walk)) {
        struct strip target = normkit_target(&walk, SUM, type, X_BUFFER);
        normkit_write(&walk, SUM, type, normkit_read_sum(&walk, type, target));
    }
}

static uint32_t roles_of_y(const struct route *route) {
    return BIT(route->value) | BIT(OUT) | BIT(SKIP) | BIT(MASK) | CROSSED_ROLES;
}

/* With `ahead`, also adds to it the sums of the same lines in the next block. */
static void normalize_in_one_kernel(const struct part *piece, normkit_dtype type,
                                    const struct totals *ahead) {
    const struct job *job = piece->block->job;
    const struct plan *plan = job->plan;
    struct walk walk;
    struct tile *tile = &walk.tile;
    normkit_start_walk(&walk, piece,
                       (struct demand){.type = type, .roles = roles_of_y(&job->route)});
    use_activation(tile, &plan->op->activation);
    tile->steps = steps_of(&plan->operands[OUT]);
    int64_t distance = piece->groups * step_of(plan, &job->route.spaces[KEPT], X);
    /* Only what is summed is far, so the fetches go there. */
    if (ahead) tile->ahead += distance * size_of(type);
    while (normkit_next_tile(&walk)) {
        normkit_read_z(&walk, type);
        aim_at_output(&walk, type);
        do {
            if (ahead)
                typed_of(job, type)->normalize_and_sum(tile, distance, ahead);
            else
                typed_of(job, type)->normalize(tile);
        } while (normkit_next_slab(&walk));
        normkit_write(&walk, OUT, type, tile->out);
    }
}

static void normalize_and_activate(const struct part *piece, normkit_dtype type) {
    const struct job *job = piece->block->job;
    bool gates = gates_last(job->plan), scales = finds_scales(job->plan);
    struct walk walk;
    normkit_start_walk(&walk, piece,
                       (struct demand){type, roles_of_y(&job->route) | BIT(GATE),
                                       BIT(SKIP_BUFFER) | (scales ? BIT(ADDEND_BUFFER) : 0),
                                       false});
    while (normkit_next_tile(&walk)) {
        struct strip z = normkit_form_z(&walk, type);
        struct strip y = scales ? z : normkit_target(&walk, OUT, type, X_BUFFER);
        if (job->plan->op->activation.kind)
            normkit_combine(&walk, typed_of(job, type)->activate, type, z, type, z, gates ? z : y);
        if (gates) normkit_gate(&walk, type, z, y);
        apply_mask(&walk, type, y);
        if (scales)
            normkit_scale_tile(&walk, type);
        else
            normkit_write(&walk, OUT, type, y);
    }
}

static void write_tiles(const struct part *piece, unsigned precision, const struct totals *ahead) {
    const struct job *job = piece->block->job;
    bool wide = precision & WIDE_Z;
    if (activates_apart(job, precision))
        normalize_and_activate(piece, working_type(wide));
    else
        normalize_in_one_kernel(piece, kernel_type(&job->route, wide), ahead);
}

static void measure_next_block(const struct part *piece, const struct totals *ahead) {
    struct block next = *piece->block;
    next.at[KEPT] += next.groups.count;
    next.shifted = false;
    struct part same = *piece;
    same.block = &next;
    normkit_sum_powers(&same, ahead);
}

static void write_pieces(const struct part *part, const struct totals *ahead) {
    for (struct part piece = none_of(part); normkit_next_piece(&piece, part);) {
        unsigned precision = part->block->job->route.precision;
        if (part->block->has_z && !part->block->scratch) normkit_take_shared_z(&piece);
        if (part->block->has_z || !normkit_prepare_z(&piece, precision)) {
            write_tiles(&piece, precision, ahead);
            continue;
        }
        for (struct part some = none_of(&piece); normkit_next_alike(&some, &piece, &precision);) {
            normkit_prepare_z(&some, precision);
            write_tiles(&some, precision, NULL);
        }
        if (ahead) measure_next_block(&piece, ahead);
    }
}

static void write_output(const struct part *part) { write_pieces(part, NULL); }

static void write_and_measure(const struct part *part, const struct totals *totals) {
    struct totals lines = normkit_open_lines(part, totals);
    write_pieces(part, &lines);
    normkit_close_lines(part, totals, &lines);
}

static void normalize(struct block *block) {
    normkit_find_statistics(block);
    if (finds_scales(block->job->plan)) normkit_find_scales(block, write_output);
    if (block->followed) {
        normkit_sum_chunks(block, write_and_measure);
        block->summed = true;
    } else if (has(block->job->plan, OUT)) {
        normkit_write_chunks(block, write_output);
    }
}

void normkit_forward_block(struct block *block) {
    if (NORMKIT_WITH_VECTORS && block->job->route.loop == ROWS) {
        run_rows(block, normalize);
        return;
    }
    if (has(block->job->plan, SUM)) normkit_write_chunks(block, store_sum);
    normalize(block);
}
