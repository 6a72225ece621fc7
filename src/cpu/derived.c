/* Forms the tile of a value that is not in memory: the input times a gate, or xhat from y. */
#include "cpu/derived.h"

#include "cpu/gate.h"

/* Each pass must meet the same product, so a wider one takes it as it was rounded. */
static void gate_input(const struct walk *walk, normkit_dtype type) {
    normkit_dtype own = walk->job->route.value_type;
    normkit_gate(walk, own, read_input(walk, own),
                 strip_of(walk, own == type ? X_BUFFER : GATE_BUFFER));
    if (own != type)
        convert_array(walk->job, walk->buffers[X_BUFFER], type, walk->buffers[GATE_BUFFER], own,
                      walk->tile.rows * walk->tile.columns);
}

/* Reads no more of the tile than the parameter varies over. */
static struct spread_parameter read_spread(const struct walk *walk, enum role role,
                                           normkit_dtype type, enum buffer buffer) {
    const struct job *job = walk->job;
    void *values = walk->buffers[buffer];
    if (!has(job->plan, role)) {
        convert_array(job, values, type, &(double){role == GAMMA}, NORMKIT_F64, 1);
        return (struct spread_parameter){{values, 0}, false};
    }
    struct region region = region_of(walk, role);
    uint32_t varies = job->plan->operands[role].varies;
    bool joined = walk->rest.join > 1, down = varies & region.rows.space->dims;
    bool along = joined || varies & region.columns.space->dims;
    if (!down) region.rows.count = walk->tile.columns / region.columns.count;
    if (!along) region.columns.count = 1;
    normkit_gather(job, role, &region, type, values);
    return (struct spread_parameter){{values, !down ? 0 : along ? walk->tile.columns : 1}, along};
}

static void recover_xhat(const struct walk *walk, normkit_dtype type) {
    const struct plan *plan = walk->job->plan;
    typed_of(walk->job, type)
        ->recover(&(struct recovery){.rows = walk->tile.rows,
                                     .columns = walk->tile.columns,
                                     .gamma_addend = has(plan, GAMMA) &&
                                                     plan->op->flags & NORMKIT_GAMMA_PLUS_ONE,
                                     .y = normkit_read(walk, X, type, X_BUFFER),
                                     .xhat = strip_of(walk, X_BUFFER),
                                     .gamma = read_spread(walk, GAMMA, type, GATE_BUFFER),
                                     .beta = read_spread(walk, BETA, type, DGATE_BUFFER)});
}

struct strip normkit_derive_value(const struct walk *walk, normkit_dtype type) {
    if (gates_first(walk->job->plan)) gate_input(walk, type);
    if (undoes_parameters(walk->job->plan)) recover_xhat(walk, type);
    return strip_of(walk, X_BUFFER);
}
