/* Reads backward's tiles: x, and dy on its way back through the activation. */
#include "cpu/dy.h"

static bool activates(const struct job *job) {
    return job->plan->op->activation.kind != NORMKIT_NO_ACTIVATION;
}

bool normkit_prepare_reading(const struct part *piece, unsigned precision, bool with_dx) {
    bool misfits = activates(piece->block->job) && normkit_prepare_z(piece, precision);
    return normkit_prepare_gradient(piece, precision, with_dx) || misfits;
}

void normkit_start_reading(struct reader *reader, const struct part *piece, unsigned precision,
                           struct demand demand) {
    const struct job *job = piece->block->job;
    reader->type = demand.type = kernel_type(&job->route, precision & WIDE_GRADIENT);
    reader->z_type = working_type(precision & WIDE_Z);
    /* z is formed in forward's precision, so that the two agree at a kink. */
    bool widens_z = precision == WIDE_GRADIENT;
    reader->activates_apart = activates(job) && (widens_z || activates_apart(job, precision));
    demand.roles |= BIT(job->route.value) | BIT(DY) | BIT(MASK) | BIT(GAMMA);
    if (activates(job)) demand.roles |= BIT(SKIP) | BIT(BETA);
    if (reader->activates_apart)
        demand.buffers |= BIT(SKIP_BUFFER) | BIT(DY_BUFFER) | (widens_z ? BIT(SPARE_BUFFER) : 0);
    normkit_start_walk(&reader->walk, piece, demand);
    reader->walk.tile.frozen = job->plan->frozen;
    if (!reader->activates_apart) use_activation(&reader->walk.tile, &job->plan->op->activation);
}

static void take_dy_back(struct reader *reader) {
    struct walk *walk = &reader->walk;
    struct tile *tile = &walk->tile;
    normkit_dtype type = reader->type;
    struct strip z = normkit_form_z(walk, reader->z_type), dz = strip_of(walk, DY_BUFFER);
    if (reader->z_type != type) {
        convert_array(walk->job, walk->buffers[SPARE_BUFFER], type, z.data, reader->z_type,
                      tile->rows * tile->columns);
        z = strip_of(walk, SPARE_BUFFER);
    }
    normkit_combine(walk, typed_of(walk->job, type)->activate_backward, type, z, type, tile->dy,
                    dz);
    tile->dy = dz;
    if (reader->z_type != type) tile->x = read_value(walk, type);
}

bool normkit_read_next(struct reader *reader) {
    struct walk *walk = &reader->walk;
    struct tile *tile = &walk->tile;
    bool wide = reader->type == NORMKIT_F64;
    if (!normkit_next_tile(walk)) return false;
    tile->dy = normkit_read(walk, DY, reader->type, DY_BUFFER);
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
