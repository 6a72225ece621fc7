/* Reads backward's tiles: x, and dy on its way back through the activation. */
#include "cpu/dy.h"

#include "cpu/derived.h"
#include "cpu/gate.h"

static bool activates(const struct job *job) {
    return job->plan->op->activation.kind != NORMKIT_NO_ACTIVATION;
}

static bool needs_z(const struct job *job, bool writes) {
    return activates(job) || (writes && has(job->plan, DGATE) && gates_last(job->plan));
}

bool normkit_prepare_reading(const struct part *piece, unsigned precision, bool with_dx) {
    bool misfits = needs_z(piece->block->job, with_dx) && normkit_prepare_z(piece, precision);
    return normkit_prepare_gradient(piece, precision, with_dx) || misfits;
}

void normkit_start_reading(struct reader *reader, const struct part *piece, unsigned precision,
                           struct demand demand) {
    const struct job *job = piece->block->job;
    reader->type = demand.type = kernel_type(&job->route, precision & WIDE_GRADIENT);
    reader->z_type = working_type(precision & WIDE_Z);
    /* z is formed in forward's precision, so that the two agree at a kink. */
    bool widens_z = precision == WIDE_GRADIENT;
    reader->activates_apart = (activates(job) && widens_z) || activates_apart(job, precision);
    reader->keeps_dz = job->route.keeps_dz && !precision && !is_in_place(job->plan);
    bool has_dz = reader->keeps_dz && !demand.sums;
    reader->activates_apart &= !has_dz;
    reader->dy = has_dz ? OUT : DY;
    demand.roles |= BIT(job->route.value) | BIT(reader->dy) | BIT(MASK) | BIT(GAMMA) | BIT(GATE);
    if (!has_dz && needs_z(job, !demand.sums)) demand.roles |= BIT(SKIP) | BIT(BETA);
    if (reader->activates_apart)
        demand.buffers |= BIT(SKIP_BUFFER) | BIT(DY_BUFFER) | (widens_z ? BIT(SPARE_BUFFER) : 0);
    normkit_start_walk(&reader->walk, piece, demand);
    reader->walk.tile.frozen = job->plan->frozen;
    if (!reader->activates_apart && !has_dz)
        use_activation(&reader->walk.tile, &job->plan->op->activation);
}

static void take_dy_through_gate(struct walk *walk, normkit_dtype type, struct strip z) {
    struct strip dy = walk->tile.dy, gated = z;
    walk->tile.dy = strip_of(walk, DY_BUFFER);
    if (!(walk->roles & BIT(DGATE))) {
        normkit_gate(walk, type, dy, walk->tile.dy);
        return;
    }
    if (activates(walk->job)) {
        gated = strip_of(walk, DGATE_BUFFER);
        normkit_combine(walk, typed_of(walk->job, type)->activate, type, z, type, z, gated);
    }
    normkit_gate_backward(walk, type, gated, dy, walk->tile.dy);
}

static void take_dy_back(struct reader *reader) {
    struct walk *walk = &reader->walk;
    struct tile *tile = &walk->tile;
    normkit_dtype type = reader->type;
    bool forms_z = needs_z(walk->job, walk->roles & BIT(DGATE));
    struct strip z = {NULL, 0}, dz = strip_of(walk, DY_BUFFER);
    if (reader->keeps_dz) dz = normkit_target(walk, OUT, type, DY_BUFFER);
    if (forms_z) z = normkit_form_z(walk, reader->z_type);
    if (forms_z && reader->z_type != type) {
        convert_array(walk->job, walk->buffers[SPARE_BUFFER], type, z.data, reader->z_type,
                      tile->rows * tile->columns);
        z = strip_of(walk, SPARE_BUFFER);
    }
    if (gates_last(walk->job->plan)) take_dy_through_gate(walk, type, z);
    if (activates(walk->job))
        normkit_combine(walk, typed_of(walk->job, type)->activate_backward, type, z, type, tile->dy,
                        dz);
    tile->dy = dz;
    if (!forms_z || reader->z_type != type) tile->x = read_value(walk, type);
}

bool normkit_read_next(struct reader *reader) {
    struct walk *walk = &reader->walk;
    struct tile *tile = &walk->tile;
    bool wide = reader->type == NORMKIT_F64;
    if (!normkit_next_tile(walk)) return false;
    tile->dy = normkit_read(walk, reader->dy, reader->type, DY_BUFFER);
    if (reader->activates_apart)
        take_dy_back(reader);
    else if (tile->clamp || tile->silu)
        normkit_read_z(walk, reader->type);
    else
        tile->x = read_value(walk, reader->type);
    normkit_read_crossed(walk, working_type(wide));
    tile->gradient = at_tile(walk, set_of(&walk->rest, GRADIENT_SET), wide);
    return true;
}

static void copy_dy(const struct part *part) {
    normkit_dtype type = part->block->job->route.narrow_type;
    struct walk walk;
    normkit_start_walk(&walk, part, (struct demand){type, BIT(DY), 0, false});
    while (normkit_next_tile(&walk)) {
        struct strip dx = normkit_target(&walk, OUT, type, DY_BUFFER);
        int64_t bytes = walk.tile.columns * size_of(type);
        for (int64_t row = 0; row < walk.tile.rows; row++)
            fetch_bytes(dx.data, row * dx.stride * size_of(type) + bytes, bytes);
        normkit_write(&walk, OUT, type, normkit_read(&walk, DY, type, DY_BUFFER));
    }
}

/* That is a skip's gradient, so the loop for dx serves, with dx in dskip's place and coefficients
 * of 0. What an extreme row gets does not matter, since it is in doubt and is done again. */
static void take_dy_through_activation(const struct part *piece) {
    const struct job *job = piece->block->job;
    struct coefficients of_dx = set_of(piece, GRADIENT_SET);
    memset(of_dx.data, 0, (size_t)(GAIN * of_dx.pitch) * sizeof(float));
    normkit_prepare_z(piece, 0);
    struct reader reader;
    struct walk *walk = &reader.walk;
    normkit_start_reading(&reader, piece, 0, (struct demand){.roles = BIT(OUT)});
    walk->tile.frozen = true;
    while (normkit_read_next(&reader)) {
        walk->tile.dskip = normkit_target(walk, OUT, reader.type, X_BUFFER);
        typed_of(job, reader.type)->input_gradient(&walk->tile);
    }
}

void normkit_gather_dy(const struct part *part) {
    if (activates(part->block->job))
        for (struct part piece = none_of(part); normkit_next_piece(&piece, part);)
            take_dy_through_activation(&piece);
    else
        copy_dy(part);
}
