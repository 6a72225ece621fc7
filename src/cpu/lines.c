/* Forms the coefficients of a part's lines, and finds the groups that need more precision. */
#include "cpu/lines.h"

#include "cpu/derived.h"
#include "cpu/scratch.h"

bool normkit_next_piece(struct part *piece, const struct part *part) {
    const struct job *job = part->block->job;
    const struct route *route = &job->route;
    if (piece->end == part->end) return false;
    piece->start = piece->end;
    piece->end = part->end;
    piece->groups = part->groups;
    memset(needs_of(piece), 0, (size_t)piece->groups);
    if (route->crossed || !(route->spaces[SLABS].dims & job->plan->varies ||
                            (route->line_parameters && route->inner_ranges > 1)))
        return true;
    int64_t at[SPACE_COUNT], first_inner = normkit_locate(at, piece) * route->inner_step;
    piece->end = least(part->end, piece->start + route->spaces[ALONG].extent - at[ALONG]);
    piece->lines = least(route->inner_step, route->inner - first_inner);
    return true;
}

bool normkit_next_alike(struct part *some, const struct part *piece, unsigned *precision) {
    const struct job *job = piece->block->job;
    some->first += some->groups;
    some->end = piece->end;
    some->join = 1;
    int64_t limit = piece->first + piece->groups - some->first;
    if (!limit) return false;
    const uint8_t *needs = needs_of(some);
    if (needs[0]) limit = least(limit, wide_groups(job->block_groups));
    for (some->groups = 1; some->groups < limit && needs[some->groups] == needs[0];) some->groups++;
    *precision = job->route.precision | needs[0];
    return true;
}

struct region normkit_entry_region(const struct part *piece, enum role role) {
    const struct job *job = piece->block->job;
    int64_t at[SPACE_COUNT];
    normkit_locate(at, piece);
    return row_through(job, role, at, job->route.line_parameters ? LINES : KEPT,
                       piece->groups * entries_in_a_group(piece));
}

const double *normkit_read_folded(const struct part *piece, enum role role, double *values) {
    const struct job *job = piece->block->job;
    int64_t count = piece->groups * entries_in_a_group(piece);
    if (job->route.crossed || !has(job->plan, role)) {
        fill(values, count, role == GAMMA);
        return values;
    }
    struct region region = normkit_entry_region(piece, role);
    normkit_gather(job, role, &region, NORMKIT_F64, values);
    if (role == GAMMA && job->plan->op->flags & NORMKIT_GAMMA_PLUS_ONE)
        typed_of(job, NORMKIT_F64)->add_one(values, count);
    return values;
}

static struct folding folding_into(const struct part *piece, enum area area, unsigned need) {
    const struct groups *all = &piece->block->groups;
    return (struct folding){.groups = {all->data + piece->first, all->pitch, piece->groups},
                            .entries = entries_in_a_group(piece),
                            .out = set_of(piece, area),
                            .needs = needs_of(piece),
                            .need = (uint8_t)need};
}

void normkit_spread_to_lines(const struct part *piece, struct coefficients set, int64_t entries,
                             int first, int end, bool wide) {
    int64_t repeat = entries > 1 ? 1 : piece->lines;
    if (repeat * piece->join == 1) return;
    normkit_dtype type = working_type(wide);
    for (int which = first; which < end; which++)
        if (wide || (which != SCALE && which != GAIN))
            typed_of(piece->block->job, type)
                ->spread((char *)set.data + which * set.pitch * size_of(type),
                         piece->groups * entries, repeat, piece->join);
}

bool normkit_prepare_z(const struct part *piece, unsigned precision) {
    const struct job *job = piece->block->job;
    bool wide = precision & WIDE_Z;
    struct folding folding = folding_into(piece, Z_SET, WIDE_Z | WIDE_GRADIENT);
    double *spare = area_of(piece, SPARE_PAIR);
    folding.gamma = normkit_read_folded(piece, GAMMA, spare);
    folding.beta =
        normkit_read_folded(piece, BETA, spare + pitch_for(piece->groups * folding.entries));
    if (is_quantized(job->route.value_type)) {
        folding.steps = steps_of(&job->plan->operands[X]);
        folding.z_unit = job->route.crossed ? 1 : job->plan->operands[OUT].scale;
        folding.flattens = job->route.crossed && job->route.measures;
    }
    bool misfits = common_of(job)->z_coefficients(&folding, wide);
    normkit_spread_to_lines(piece, folding.out, folding.entries, 0,
                            wide ? Z_COEFFICIENTS : XHAT_COEFFICIENTS, wide);
    return misfits;
}

bool normkit_prepare_gradient(const struct part *piece, unsigned precision, bool with_dx) {
    const struct common_kernels *kernels = common_of(piece->block->job);
    bool wide = precision & WIDE_GRADIENT;
    struct folding folding = folding_into(piece, GRADIENT_SET, WIDE_GRADIENT);
    /* Outside f64, dx has a pivot of its own, and needs xhat only to sum across the lines. */
    bool has_pivot = with_dx && !wide, misfits = false;
    if (!has_pivot || piece->block->job->route.crossed) {
        /* xhat owes nothing to the parameters, and a few entries would not fill a register. */
        folding.entries = 1;
        misfits = kernels->z_coefficients(&folding, wide);
        normkit_spread_to_lines(piece, folding.out, 1, has_pivot ? SLOPE : PIVOT, XHAT_COEFFICIENTS,
                                wide);
    }
    if (!with_dx) return misfits;
    folding.entries = entries_in_a_group(piece);
    folding.gamma = normkit_read_folded(piece, GAMMA, area_of(piece, SPARE_PAIR));
    misfits |= kernels->dx_coefficients(&folding, wide);
    if (has_pivot) normkit_spread_to_lines(piece, folding.out, folding.entries, PIVOT, SLOPE, wide);
    normkit_spread_to_lines(piece, folding.out, folding.entries, XHAT_COEFFICIENTS, DX_COEFFICIENTS,
                            wide);
    return misfits;
}

void normkit_read_z(struct walk *walk, normkit_dtype type) {
    struct tile *tile = &walk->tile;
    bool wide = type == NORMKIT_F64;
    tile->z = at_tile(walk, set_of(&walk->rest, Z_SET), wide);
    normkit_read_crossed(walk, working_type(wide));
    tile->x = read_value(walk, type);
    if (walk->roles & BIT(SKIP)) tile->skip = normkit_read(walk, SKIP, type, SKIP_BUFFER);
}

struct strip normkit_form_z(struct walk *walk, normkit_dtype type) {
    normkit_read_z(walk, type);
    struct tile tile = walk->tile;
    tile.out = strip_of(walk, SKIP_BUFFER);
    tile.stream = CACHED;
    typed_of(walk->job, type)->normalize(&tile);
    return tile.out;
}
