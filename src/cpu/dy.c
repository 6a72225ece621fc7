/* Reads backward's tiles: x, and dy taken back through the activation and the mask. */
#include "cpu/dy.h"

static bool activates(const struct worker *worker) {
    return worker->job->plan->op->activation.kind != NORMKIT_NO_ACTIVATION &&
           ((const struct dy_reader *)worker->pass)->source == DY;
}

/* Whether one kernel takes dy back through the activation. */
static bool gates(const struct worker *worker, unsigned precision) {
    const struct job *job = worker->job;
    return activates(worker) && job->plan->op->activation.kind <= NORMKIT_CLAMP &&
           !job->geometry.crossed && can_fuse(job, precision & WIDE_GRADIENT);
}

normkit_dtype normkit_start_reading(struct walk *walk, struct worker *worker,
                                    const struct segment *segment, unsigned precision,
                                    struct needs needs) {
    const struct job *job = worker->job;
    const struct dy_reader *reader = worker->pass;
    bool gates_into_output = gates(worker, precision) && reader->keeper != DY;
    needs.wide = precision & WIDE_GRADIENT;
    needs.staged |= (activates(worker) && !gates_into_output) || has(job->plan, MASK);
    needs.roles |= BIT(reader->source) | (gates_into_output ? BIT(SKIP) | BIT(reader->keeper) : 0);
    bool native = !needs.wide && !needs.staged && are_like_value(job, needs.roles);
    if (needs.type == NORMKIT_ABSENT)
        needs.type = native ? job->value_type : working_type(needs.wide);
    needs.roles |= BIT(job->value) | BIT(GAMMA) | (activates(worker) ? BIT(BETA) : 0);
    normkit_start_walk(walk, job, segment, &worker->stage, needs);
    walk->tile.frozen = job->plan->frozen;
    if (gates(worker, precision)) use_clamp(walk);
    return needs.type;
}

/* Both leave the tile's x set, and write its dy back through the activation into `dz`. */
static void gate_tile(struct worker *worker, struct walk *walk, normkit_dtype type,
                      struct strip dz) {
    struct tile *tile = &walk->tile;
    tile->x = read_value(walk, type);
    if (has(worker->job->plan, SKIP))
        tile->addend = normkit_read(walk, SKIP, type, &worker->stage.spare);
    tile->out = dz;
    use_coefficients(walk, worker->z_coefficients, false);
    worker->job->kernels->typed[type]->gate(tile);
    tile->addend.data = NULL;
}

static void deactivate_in_steps(struct worker *worker, struct walk *walk, normkit_dtype type,
                                bool wide_z, struct strip dz) {
    const struct job *job = worker->job;
    struct tile *tile = &walk->tile;
    bool widens_z = type != working_type(wide_z);
    struct strip z = normkit_preactivation(worker, walk, wide_z);
    if (widens_z) {
        convert_array(job, &worker->stage.spare, type, z.data, NORMKIT_F32,
                      tile->rows * tile->columns);
        z.data = &worker->stage.spare;
    }
    normkit_combine(walk, job->kernels->typed[type]->activate_backward, type, z, type, tile->dy,
                    dz);
    if (widens_z) tile->x = read_value(walk, type);
}

void normkit_read_tile(struct worker *worker, struct walk *walk, normkit_dtype type,
                       unsigned precision) {
    struct stage *stage = &worker->stage;
    struct tile *tile = &walk->tile;
    bool wide = precision & WIDE_GRADIENT;
    const struct dy_reader *reader = worker->pass;
    struct strip dz = reader->keeper == DY ? strip_of(walk, &stage->dy)
                                           : normkit_target(walk, reader->keeper, type, &stage->dy);
    tile->dy = normkit_read(walk, reader->source, type, &stage->dy);
    if (gates(worker, precision))
        gate_tile(worker, walk, type, dz);
    else if (activates(worker))
        deactivate_in_steps(worker, walk, type, precision & WIDE_Z, dz);
    else
        tile->x = read_value(walk, type);
    if (activates(worker)) tile->dy = dz;
    normkit_read_mask(walk);
    if (tile->mask) {
        apply_mask(walk, type, tile->dy, dz);
        tile->dy = dz;
    }
    if (reader->keeper != DY) normkit_write(walk, reader->keeper, type, dz);
    normkit_read_crossed(walk, working_type(wide));
    use_coefficients(walk, reader->coefficients, wide);
}

void normkit_prepare_reading(struct worker *worker, const struct segment *segment,
                             unsigned precision, bool with_dx) {
    if (activates(worker)) normkit_prepare_z(worker, segment, precision);
    normkit_prepare_gradient(worker, segment, precision, with_dx,
                             ((struct dy_reader *)worker->pass)->coefficients);
}
