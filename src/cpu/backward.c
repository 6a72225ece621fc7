/* Backward: sum the gradient over each group, then write dx.
 *
 * With folded parameters the lines' sums are also the terms of dgamma and dbeta. With crossed ones
 * those are summed across the lines instead, while dx is being written. */
#include "cpu/dy.h"
#include "cpu/gate.h"
#include "cpu/gradient_sums.h"
#include "cpu/passes.h"
#include "cpu/rows.h"
#include "cpu/slots.h"
#include "cpu/statistics.h"
#include "cpu/tasks.h"

static bool sums_across(const struct job *job) { return job->totals && job->route.crossed; }

static struct strip read_addends(const struct walk *walk, normkit_dtype type, uint32_t addends) {
    struct strip first = normkit_read(walk, __builtin_ctz(addends), type, ADDEND_BUFFER);
    if (!(addends & (addends - 1))) return first;
    struct strip both = strip_of(walk, ADDEND_BUFFER);
    add_strips(walk, type, first, normkit_read(walk, DSUM, type, SPARE_BUFFER), both);
    return both;
}

/* From the gradient of what a gate made, in dgate's buffer, to dx and dgate. */
static void write_through_gate(struct walk *walk, normkit_dtype type) {
    const struct plan *plan = walk->job->plan;
    struct strip gradient = strip_of(walk, DGATE_BUFFER), dx = strip_of(walk, X_BUFFER);
    if (has(plan, OUT) && !addends_of(plan)) dx = normkit_target(walk, OUT, type, X_BUFFER);
    if (has(plan, DGATE))
        normkit_gate_backward(walk, type, read_input(walk, type), gradient, dx);
    else
        normkit_gate(walk, type, gradient, dx);
    apply_mask(walk, type, dx);
    if (addends_of(plan))
        add_strips(walk, type, dx, read_addends(walk, type, addends_of(plan)), dx);
    if (has(plan, OUT)) normkit_write(walk, OUT, type, dx);
}

/* With constant statistics, dx is often just dy times a weight for each line. Forward has plain
 * loops for that. */
static bool only_weighs(const struct job *job, normkit_dtype type) {
    const struct plan *plan = job->plan;
    return plan->frozen && type != NORMKIT_F64 && !plan->op->activation.kind &&
           !has_any(plan, BIT(GATE) | BIT(DSKIP)) && !addends_of(plan);
}

static void use_weights_as_slopes(const struct part *piece) {
    struct coefficients set = set_of(piece, GRADIENT_SET);
    float *values = set.data;
    size_t bytes = (size_t)line_count(piece) * sizeof *values;
    memset(values + PIVOT * set.pitch, 0, bytes);
    memcpy(values + SLOPE * set.pitch, values + WEIGHT * set.pitch, bytes);
    memset(values + OFFSET * set.pitch, 0, bytes);
}

static void weigh(const struct typed_kernels *kernels, struct tile tile) {
    tile.x = tile.dy;
    tile.z = tile.gradient;
    tile.pivoted = true; /* Rounding down, a form with no pivot would give other zeros. */
    kernels->normalize(&tile);
}

static void write_gradients(struct walk *walk, normkit_dtype type) {
    const struct plan *plan = walk->job->plan;
    struct tile *tile = &walk->tile;
    bool gates = gates_first(plan), writes_dx = has(plan, OUT) && !gates;
    if (gates) tile->out = strip_of(walk, DGATE_BUFFER);
    if (writes_dx && addends_of(plan)) tile->addend = read_addends(walk, type, addends_of(plan));
    if (writes_dx) aim_at_output(walk, type);
    if (has(plan, DSKIP))
        tile->dskip = accumulates_dskip(plan) ? strip_of(walk, SKIP_BUFFER)
                                              : normkit_target(walk, DSKIP, type, SKIP_BUFFER);
    if (only_weighs(walk->job, type))
        weigh(typed_of(walk->job, type), *tile);
    else
        typed_of(walk->job, type)->input_gradient(tile);
    if (writes_dx) normkit_write(walk, OUT, type, tile->out);
    if (gates) write_through_gate(walk, type);
    if (accumulates_dskip(plan))
        add_strips(walk, type, tile->dskip, normkit_read(walk, DSKIP, type, SPARE_BUFFER),
                   tile->dskip);
    if (has(plan, DSKIP)) normkit_write(walk, DSKIP, type, tile->dskip);
}

static struct demand demand_of_outputs(const struct job *job, normkit_dtype type) {
    const struct route *route = &job->route;
    uint32_t addends = addends_of(job->plan);
    struct demand demand = {.roles = DATA_GRADIENTS | addends};
    if (addends & ~(route->direct & route->of_type[type])) demand.buffers = BIT(ADDEND_BUFFER);
    if (addends & (addends - 1)) demand.buffers = BIT(ADDEND_BUFFER) | BIT(SPARE_BUFFER);
    if (accumulates_dskip(job->plan)) demand.buffers |= BIT(SKIP_BUFFER) | BIT(SPARE_BUFFER);
    if (has(job->plan, DGATE)) demand.buffers |= BIT(GATE_BUFFER) | BIT(DGATE_BUFFER);
    return demand;
}

static void write_tiles(const struct part *piece, unsigned precision) {
    const struct job *job = piece->block->job;
    normkit_dtype type = kernel_type(&job->route, precision & WIDE_GRADIENT);
    /* Reading dy gives the dgate of a gate that comes last. */
    uint32_t unwritten = DATA_GRADIENTS & ~(gates_first(job->plan) ? 0 : BIT(DGATE));
    if (only_weighs(job, type)) use_weights_as_slopes(piece);
    struct reader reader;
    struct walk *walk = &reader.walk;
    normkit_start_reading(&reader, piece, precision, demand_of_outputs(job, type));
    while (normkit_read_next(&reader)) {
        if (sums_across(job)) {
            struct totals slot =
                totals_from(normkit_slot_totals(piece->block, piece->chunk),
                            outer_offset(job, TOTAL_INDEX, walk->at) + walk->at[ALONG]);
            typed_of(job, type)->sum_across(&walk->tile, &slot);
        }
        if (has_any(job->plan, unwritten)) write_gradients(walk, type);
    }
}

static void write_outputs(const struct part *part) {
    for (struct part piece = none_of(part); normkit_next_piece(&piece, part);) {
        unsigned precision = part->block->job->route.precision;
        if (!normkit_prepare_reading(&piece, precision, true)) {
            write_tiles(&piece, precision);
            continue;
        }
        for (struct part some = none_of(&piece); normkit_next_alike(&some, &piece, &precision);) {
            normkit_prepare_reading(&some, precision, true);
            write_tiles(&some, precision);
        }
    }
}

/* Sets the statistics, DX_GAIN, and MEAN_G_XHAT to the k that it will be multiplied by. */
static void start_groups(struct block *block) {
    normkit_find_statistics(block);
    const struct plan *plan = block->job->plan;
    const normkit_op *op = plan->op;
    const struct groups *groups = &block->groups;
    double *rstds = field_of(groups, GROUP_RSTD), *scales = field_of(groups, GROUP_SCALE);
    double *gains = field_of(groups, DX_GAIN), *weights = field_of(groups, MEAN_G_XHAT);
    const double *vars = field_of(groups, SPREAD);
    int64_t count = groups->count;
    if (op->eps_mode == NORMKIT_EPS_INSIDE)
        fill(weights, count, spread_weight(0, op->method, op->eps_mode, op->eps));
    else
        for (int64_t i = 0; i < count; i++)
            weights[i] = spread_weight(vars[i], op->method, op->eps_mode, op->eps * scales[i]);
    memcpy(gains, rstds, (size_t)count * sizeof *gains);
    /* From y, the value that is read is xhat already. */
    for (int64_t i = 0; plan->from_y && i < count; i++) {
        gains[i] *= scales[i];
        field_of(groups, MEAN_HI)[i] = field_of(groups, MEAN_LO)[i] = 0;
        rstds[i] = scales[i] = 1;
    }
}

/* Hands out this call's sums, and puts the merged ones in their place. */
static void exchange_sums(const struct block *block) {
    double *g = total_of(&block->totals, TERMS), *g_xhat = total_of(&block->totals, PRODUCTS);
    if (has(block->job->plan, PARTIAL_SUMS)) {
        struct records partial = records_of(block, PARTIAL_SUMS);
        for (int64_t i = 0; i < block->groups.count; i++)
            *(normkit_sums *)record_at(&partial, i) =
                (normkit_sums){.g_hi = g[i], .g_xhat_hi = g_xhat[i]};
    }
    if (!has(block->job->plan, TOTAL_SUMS)) return;
    struct records total = records_of(block, TOTAL_SUMS);
    for (int64_t i = 0; i < block->groups.count; i++) {
        const normkit_sums *sums = record_at(&total, i);
        g[i] = pair_value(sums->g_hi, sums->g_lo);
        g_xhat[i] = pair_value(sums->g_xhat_hi, sums->g_xhat_lo);
    }
}

static void finish_groups(const struct block *block) {
    const struct plan *plan = block->job->plan;
    const struct groups *groups = &block->groups;
    const struct totals *totals = &block->totals;
    round_totals(totals, groups->count);
    if (has_any(plan, BIT(PARTIAL_SUMS) | BIT(TOTAL_SUMS))) exchange_sums(block);
    /* With constant statistics, an element's dx owes nothing to the sums. */
    if (plan->frozen)
        fill(field_of(groups, DX_EXTREME), groups->count, 0);
    else
        memcpy(field_of(groups, DX_EXTREME), total_of(totals, TALLY),
               (size_t)groups->count * sizeof(double));
    common_of(block->job)->average_gradients(groups, totals, plan->op, plan->frozen);
}

static void differentiate(struct block *block) {
    const struct job *job = block->job;
    if (job->route.sums_gradients)
        normkit_sum_gradients(block);
    else
        zeroed_totals(job, block->totals.data, block->groups.count, block->totals.arrays);
    finish_groups(block);
    if (has_any(job->plan, DATA_GRADIENTS) || sums_across(job))
        normkit_write_chunks(block, write_outputs);
}

static void start_and_differentiate(struct block *block) {
    start_groups(block);
    differentiate(block);
}

void normkit_backward_block(struct block *block) {
    const struct route *route = &block->job->route;
    if (!NORMKIT_WITH_VECTORS || route->loop != ROWS) {
        start_and_differentiate(block);
    } else if (route->reads_moments) {
        normkit_run_rows(block, start_and_differentiate);
    } else {
        start_groups(block);
        run_rows(block, differentiate);
    }
}
