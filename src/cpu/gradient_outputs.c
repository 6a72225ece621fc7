/* Backward's second pass: dx, and the other gradients that have x's shape. */
#include "cpu/gradient_outputs.h"

#include "cpu/dy.h"
#include "cpu/gate.h"
#include "cpu/slots.h"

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
    return plan->frozen && !sums_across(job) && type != NORMKIT_F64 && !plan->op->activation.kind &&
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

/* Adds any terms of dgamma and dbeta to their slot. Returns whether that wrote dx too. */
static bool sum_across(const struct walk *walk, normkit_dtype type) {
    const struct job *job = walk->job;
    if (!sums_across(job)) return false;
    struct totals slot = totals_from(normkit_slot_totals(walk->rest.block, walk->rest.chunk),
                                     outer_offset(job, TOTAL_INDEX, walk->at) + walk->at[ALONG]);
    return typed_of(job, type)->sum_across(&walk->tile, &slot);
}

static void write_data_gradients(struct walk *walk, normkit_dtype type) {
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
    else if (!sum_across(walk, type))
        do typed_of(walk->job, type)->input_gradient(tile);
        while (normkit_next_slab(walk));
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
        if (has_any(job->plan, unwritten))
            write_data_gradients(walk, type);
        else
            sum_across(walk, type);
    }
}

void normkit_write_gradients(const struct part *part) {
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
