/* Prepares the coefficients of a segment's lines, and runs each group in a precision that fits it.
 */
#include "cpu/cells.h"

/* Extreme groups are rare, and must not change their neighbours' bits, so each run of groups with
 * the same needs is prepared again by itself. */
static void step_by_precision(struct worker *worker, const struct segment *segment,
                              struct stepper stepper) {
    unsigned least_precision = worker->job->precision;
    worker->needs_more = false;
    stepper.prepare(worker, segment, least_precision);
    if (!worker->needs_more) {
        stepper.finish(worker, segment, least_precision);
        return;
    }
    uint8_t needs[MAX_JOINED_LINES];
    memcpy(needs, worker->needs, (size_t)segment->groups);
    for (int64_t first = 0, end; first < segment->groups; first = end) {
        /* f64 coefficients have no room for joined panels. */
        int64_t limit =
            least(segment->groups, first + MAX_LINES / worker->job->geometry.inner_step);
        for (end = first + 1; end < limit && needs[end] == needs[first];) end++;
        struct segment run = *segment;
        run.first += first;
        run.groups = end - first;
        stepper.prepare(worker, &run, least_precision | needs[first]);
        stepper.finish(worker, &run, least_precision | needs[first]);
    }
}

void normkit_step_through(struct worker *worker, const struct segment *segment,
                          struct stepper stepper) {
    const struct geometry *geometry = &worker->job->geometry;
    struct segment part = *segment;
    while (part.first_unit < segment->end_unit) {
        int64_t lines = geometry->inner_step;
        if (!geometry->uniform_cells) {
            struct block block;
            part.end_unit = part.first_unit + normkit_first_block(&block, worker->job, &part);
            lines = block.lines / part.groups;
        }
        worker->group_cells = geometry->line_cells ? lines : 1;
        worker->cell_lines = geometry->line_cells ? 1 : lines;
        step_by_precision(worker, &part, stepper);
        part.first_unit = part.end_unit;
        part.end_unit = segment->end_unit;
    }
}

void normkit_need(struct worker *worker, const struct segment *segment, int64_t group,
                  unsigned precision) {
    if (!worker->needs_more) memset(worker->needs, 0, (size_t)segment->groups);
    worker->needs_more = true;
    worker->needs[group] |= precision;
}

static void need_where_extreme(struct worker *worker, const struct segment *segment,
                               unsigned precision) {
    for (int64_t cell = 0; cell < segment->groups * worker->group_cells; cell++)
        if (worker->extreme[cell])
            normkit_need(worker, segment, cell / worker->group_cells, precision);
}

struct region normkit_cell_region(const struct worker *worker, const struct segment *segment,
                                  enum role role) {
    const struct job *job = worker->job;
    struct block block;
    normkit_first_block(&block, job, segment);
    return row_through(job, role, &block, job->geometry.line_cells ? LINES : KEPT,
                       segment->groups * worker->group_cells);
}

static const double *fill_folded(struct worker *worker, const struct segment *segment,
                                 enum role role) {
    double *values = role == GAMMA ? worker->gamma : worker->beta;
    fill(values, segment->groups * worker->group_cells, role == GAMMA);
    return values;
}

const double *normkit_read_folded(struct worker *worker, const struct segment *segment,
                                  enum role role) {
    const struct job *job = worker->job;
    if (job->geometry.crossed || !has(job->plan, role)) return fill_folded(worker, segment, role);
    double *values = role == GAMMA ? worker->gamma : worker->beta;
    struct region region = normkit_cell_region(worker, segment, role);
    normkit_gather(job, role, &region, NORMKIT_F64, values);
    if (role == GAMMA && job->plan->op->flags & NORMKIT_GAMMA_PLUS_ONE)
        job->kernels->typed[NORMKIT_F64]->add_one(values, region.columns.count);
    return values;
}

static struct cells cells_of(struct worker *worker, const struct segment *segment, int fields,
                             void *coefficients) {
    const struct groups *all = &segment->panel->groups;
    struct groups groups = {all->data + segment->first, all->pitch, segment->groups};
    if (worker->group_cells > 1) {
        int64_t count = segment->groups * worker->group_cells;
        struct groups repeated = {worker->fields, count, count};
        for (int field = 0; field < fields; field++) {
            double *values = field_of(&repeated, field);
            memcpy(values, field_of(&groups, field), (size_t)groups.count * sizeof *values);
            worker->job->kernels->typed[NORMKIT_F64]->spread(values, groups.count,
                                                             worker->group_cells, 1);
        }
        groups = repeated;
    }
    return (struct cells){groups, NULL, NULL, coefficients, worker->extreme};
}

static void spread_to_lines(const struct worker *worker, const struct cells *cells, int count,
                            bool wide) {
    const struct job *job = worker->job;
    if (worker->cell_lines * job->geometry.fold == 1) return;
    normkit_dtype type = working_type(wide);
    for (int which = 0; which < count; which++) {
        bool wide_only =
            which == SCALE || which == GAIN || (which == SHIFT && count == FORWARD_COEFFICIENTS);
        if (wide || !wide_only)
            job->kernels->typed[type]->spread((double *)cells->coefficients + which * F64_PITCH,
                                              cells->groups.count, worker->cell_lines,
                                              job->geometry.fold);
    }
}

void normkit_prepare_z(struct worker *worker, const struct segment *segment, unsigned precision) {
    bool wide = precision & WIDE_Z;
    struct cells cells = cells_of(worker, segment, FORWARD_FIELDS, worker->z_coefficients);
    cells.gamma = normkit_read_folded(worker, segment, GAMMA);
    cells.beta = normkit_read_folded(worker, segment, BETA);
    if (worker->job->kernels->common->forward_coefficients(&cells, wide))
        need_where_extreme(worker, segment, WIDE_Z | WIDE_GRADIENT);
    spread_to_lines(worker, &cells, FORWARD_COEFFICIENTS, wide);
}

void normkit_prepare_gradient(struct worker *worker, const struct segment *segment,
                              unsigned precision, bool with_dx, void *coefficients) {
    const struct common_kernels *kernels = worker->job->kernels->common;
    bool wide = precision & WIDE_GRADIENT;
    struct cells cells =
        cells_of(worker, segment, with_dx ? GRADIENT_FIELDS : FORWARD_FIELDS, coefficients);
    cells.gamma = fill_folded(worker, segment, GAMMA);
    cells.beta = fill_folded(worker, segment, BETA);
    if (kernels->forward_coefficients(&cells, wide))
        need_where_extreme(worker, segment, WIDE_GRADIENT);
    if (with_dx) {
        cells.gamma = normkit_read_folded(worker, segment, GAMMA);
        if (kernels->gradient_coefficients(&cells, wide))
            need_where_extreme(worker, segment, WIDE_GRADIENT);
    }
    spread_to_lines(worker, &cells, with_dx ? GRADIENT_COEFFICIENTS : XHAT_COEFFICIENTS, wide);
}

struct strip normkit_preactivation(struct worker *worker, struct walk *walk, bool wide) {
    normkit_dtype type = working_type(wide);
    struct tile *tile = &walk->tile;
    struct strip z = strip_of(walk, &worker->stage.z);
    use_coefficients(walk, worker->z_coefficients, wide);
    normkit_read_crossed(walk, type);
    tile->x = read_value(walk, type);
    tile->out = z;
    tile->stream = false;
    worker->job->kernels->typed[type]->normalize(tile);
    if (has(worker->job->plan, SKIP))
        add_strips(walk, type, z, normkit_read(walk, SKIP, type, &worker->stage.spare), z);
    return z;
}
