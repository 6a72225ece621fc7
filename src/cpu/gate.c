/* The gate, on tiles. */
#include "cpu/gate.h"

static bool is_dense(struct strip strip, int64_t columns) {
    return !strip.data || strip.stride == columns;
}

static void run_kernel(const struct walk *walk, normkit_dtype type, struct gating gating) {
    int64_t columns = walk->tile.columns;
    gating.sigmoid = walk->job->plan->op->flags & NORMKIT_GATE_SIGMOID;
    gating.gate = normkit_read(walk, GATE, type, GATE_BUFFER);
    bool one_run = is_dense(gating.values, columns) && is_dense(gating.gate, columns) &&
                   is_dense(gating.out, columns) && is_dense(gating.gated, columns) &&
                   is_dense(gating.dgate, columns);
    gating.rows = one_run ? 1 : walk->tile.rows;
    gating.columns = one_run ? walk->tile.rows * columns : columns;
    typed_of(walk->job, type)->gate(&gating);
}

void normkit_gate(const struct walk *walk, normkit_dtype type, struct strip values,
                  struct strip out) {
    run_kernel(walk, type, (struct gating){.values = values, .out = out});
}

void normkit_gate_backward(const struct walk *walk, normkit_dtype type, struct strip gated,
                           struct strip gradient, struct strip out) {
    bool accumulates = walk->job->plan->accumulate & NORMKIT_ACCUMULATE_DGATE;
    struct strip dgate = accumulates ? strip_of(walk, DGATE_BUFFER)
                                     : normkit_target(walk, DGATE, type, DGATE_BUFFER);
    run_kernel(walk, type,
               (struct gating){.values = gradient, .out = out, .gated = gated, .dgate = dgate});
    apply_mask(walk, type, dgate);
    if (accumulates)
        add_strips(walk, type, dgate, normkit_read(walk, DGATE, type, GATE_BUFFER), dgate);
    normkit_write(walk, DGATE, type, dgate);
}
