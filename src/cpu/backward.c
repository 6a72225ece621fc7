/* Backward: sum the gradient over each group, then write dx.
 *
 * With folded parameters the lines' sums are also the terms of dgamma and dbeta. With crossed ones
 * those are summed across the lines instead, while dx is being written. */
#include "cpu/dy.h"
#include "cpu/passes.h"
#include "cpu/statistics.h"
#include "cpu/totals.h"

/* The `pass` of a worker that sums. */
struct pass {
    struct dy_reader reader;
    double memory[TOTALS_DOUBLES];
    struct totals cells;
    const struct totals *groups;
};

static bool owes_dskip(const struct job *job) {
    return has(job->plan, DSKIP) && job->gradient != DSKIP;
}

static uint32_t terms_of_dx(const struct plan *plan) {
    return (plan->present & BIT(DSUM)) | (plan->accumulate & NORMKIT_ACCUMULATE_DX ? BIT(OUT) : 0);
}

/* The one further term of dx, if the kernel can add it; otherwise 0. */
static uint32_t addend_of_dx(const struct job *job, bool wide) {
    uint32_t terms = terms_of_dx(job->plan);
    bool fits = can_fuse(job, wide) && job->geometry.by_row && job->geometry.crossed &&
                !job->plan->frozen && !has(job->plan, MASK);
    return fits && !(terms & (terms - 1)) ? terms : 0;
}

enum quantity { GRADIENT_SUMS, SQUARES_OF_DY };

static struct totals sum_over_cells(struct worker *worker, const struct segment *segment,
                                    unsigned precision, enum quantity quantity, double *memory) {
    const struct job *job = worker->job;
    int64_t cells = segment->groups * worker->group_cells, fold = job->geometry.fold;
    int64_t lines = cells * worker->cell_lines * fold;
    struct totals totals = {{NULL, memory}, {NULL}};
    if (quantity == GRADIENT_SUMS)
        totals = zeroed_totals(job, memory, lines);
    else
        fill(memory, lines, 0);
    totals.hi[THIRD] = NULL;

    struct needs needs = {.type = quantity == SQUARES_OF_DY ? NORMKIT_F32 : NORMKIT_ABSENT,
                          .sums = true};
    struct walk walk;
    normkit_dtype type = normkit_start_reading(&walk, worker, segment, precision, needs);
    walk.tile.centered = walk.tile.shifted = false;
    while (normkit_next_tile(&walk)) {
        struct totals own = totals_from(totals, walk.first_line);
        normkit_read_tile(worker, &walk, type, precision);
        if (quantity == GRADIENT_SUMS) {
            job->kernels->typed[type]->sum_gradients(&walk.tile, &own);
        } else {
            walk.tile.x = walk.tile.dy;
            job->kernels->typed[type]->sum_powers(&walk.tile, &own);
        }
    }
    job->kernels->common->collapse(&totals, cells, worker->cell_lines, fold);
    return totals;
}

static void sum_cells(struct worker *worker, const struct segment *segment, unsigned precision) {
    struct pass *pass = worker->pass;
    normkit_prepare_reading(worker, segment, precision, false);
    pass->cells = sum_over_cells(worker, segment, precision, GRADIENT_SUMS, pass->memory);
    int64_t cells = segment->groups * worker->group_cells;
    if (precision & WIDE_GRADIENT || worker->job->kernels->common->all_fit_f32(&pass->cells, cells))
        return;

    /* Sums of 0 usually mean that dy is 0, as for padding or a dead channel, and then f32 will do.
     * dy's squares, which are exact in f64, tell that from underflow. */
    double *squares = NULL;
    for (int64_t cell = 0; cell < cells; cell++) {
        if (fits_f32(pass->cells.hi[FIRST][cell], pass->cells.hi[SECOND][cell])) continue;
        bool zero = pass->cells.hi[FIRST][cell] == 0 && pass->cells.hi[SECOND][cell] == 0;
        if (zero && !squares) {
            /* Backward has no use for the third array of the totals. */
            squares = pass->memory + 2 * MAX_JOINED_LINES;
            sum_over_cells(worker, segment, precision, SQUARES_OF_DY, squares);
        }
        if (!zero || squares[cell] != 0)
            normkit_need(worker, segment, cell / worker->group_cells, WIDE_GRADIENT);
    }
}

static void add_cells_to_parameters(struct worker *worker, const struct segment *segment) {
    const struct job *job = worker->job;
    const struct pass *pass = worker->pass;
    struct region region = normkit_cell_region(worker, segment, TOTAL_INDEX);
    const struct range *cells = &region.columns;
    struct totals totals = totals_from(normkit_gradient_totals(job, segment), region.offset);
    bool adjoining =
        is_linear(cells->space, TOTAL_INDEX) && step_of(job->plan, cells->space, TOTAL_INDEX) == 1;
    int64_t run = adjoining ? cells->count : 1;
    for (int64_t cell = 0; cell < cells->count; cell += run) {
        struct totals from = totals_from(pass->cells, cell);
        struct totals to = totals_from(
            totals, offset_of(job->plan, cells->space, TOTAL_INDEX, cells->first + cell));
        job->kernels->common->add_totals(&to, &from, run);
    }
}

/* A group's THIRD total counts the segments whose sums needed f64. A NaN in x also sends the sums
 * there, but must not change how the other elements are computed. */
static void add_cells(struct worker *worker, const struct segment *segment, unsigned precision) {
    const struct job *job = worker->job;
    const struct pass *pass = worker->pass;
    const struct totals *cells = &pass->cells;
    if (job->totals && !job->geometry.crossed) add_cells_to_parameters(worker, segment);
    if (has(job->plan, GAMMA) && !job->geometry.crossed) {
        const double *gamma = normkit_read_folded(worker, segment, GAMMA);
        int64_t count = segment->groups * worker->group_cells;
        for (int which = FIRST; which <= SECOND; which++) {
            for (int64_t i = 0; i < count; i++) cells->hi[which][i] *= gamma[i];
            for (int64_t i = 0; cells->lo[which] && i < count; i++) cells->lo[which][i] *= gamma[i];
        }
    }
    job->kernels->common->collapse(cells, segment->groups, worker->group_cells, 1);
    struct totals groups = totals_from(*pass->groups, segment->first);
    for (int64_t i = 0; precision & WIDE_GRADIENT && i < segment->groups; i++)
        groups.hi[THIRD][i] += isfinite(cells->hi[SECOND][i]) != 0;
    job->kernels->common->add_totals(&groups, cells, segment->groups);
}

static void sum_gradients(const struct job *job, const struct segment *segment,
                          const struct totals *totals) {
    struct pass pass;
    struct worker worker;
    pass.groups = totals;
    pass.reader.source = DY;
    pass.reader.keeper = job->gradient;
    worker.job = job;
    worker.pass = &pass;
    normkit_step_through(&worker, segment, (struct stepper){sum_cells, add_cells});
}

static void sum_across_lines(const struct walk *walk, struct totals totals, normkit_dtype type) {
    const struct job *job = walk->job;
    const struct space *lines = &job->geometry.spaces[LINES];
    if (!varies_between_lines(job)) {
        job->kernels->typed[type]->sum_across(&walk->tile, &totals);
        return;
    }
    /* Each row has parameters of its own. */
    struct tile row = walk->tile;
    row.rows = 1;
    for (int64_t line = 0; line < walk->at.lines; line++) {
        struct totals own = totals_from(
            totals, offset_of(job->plan, lines, TOTAL_INDEX, walk->at.index[LINES] + line));
        row.x.data = (char *)walk->tile.x.data + line * row.x.stride * size_of(type);
        row.dy.data = (char *)walk->tile.dy.data + line * row.dy.stride * size_of(type);
        row.coefficients = (const char *)walk->tile.coefficients +
                           line * size_of(working_type(type == NORMKIT_F64));
        if (row.mask) row.mask = walk->tile.mask + line * row.columns;
        job->kernels->typed[type]->sum_across(&row, &own);
    }
}

static void write_dskip(const struct walk *walk, normkit_dtype type) {
    static const normkit_activation copy = {.kind = NORMKIT_NO_ACTIVATION};
    const struct job *job = walk->job;
    struct buffer *buffer = &walk->stage->z;
    struct strip dy = walk->tile.dy, dskip = normkit_target(walk, DSKIP, type, buffer);
    if (job->plan->accumulate & NORMKIT_ACCUMULATE_DSKIP)
        add_strips(walk, type, dy, normkit_read(walk, DSKIP, type, buffer), dskip);
    else
        for (int64_t row = 0; row < walk->tile.rows; row++)
            job->kernels->typed[type]->activate(
                &copy, (char *)dy.data + row * dy.stride * size_of(type), NULL,
                (char *)dskip.data + row * dskip.stride * size_of(type), walk->tile.columns);
    normkit_write(walk, DSKIP, type, dskip);
}

/* Sums across the lines too, if there are `totals`. */
static void write_dx(struct walk *walk, normkit_dtype type, const struct totals *totals) {
    const struct plan *plan = walk->job->plan;
    struct stage *stage = walk->stage;
    struct tile *tile = &walk->tile;
    uint32_t addend = addend_of_dx(walk->job, type == NORMKIT_F64);
    uint32_t terms = terms_of_dx(plan) & ~addend;
    struct strip dx = normkit_target(walk, OUT, type, &stage->z);
    /* dx's memory may hold something that is yet to be added. */
    struct strip part = terms ? strip_of(walk, &stage->z) : dx;
    if (addend) tile->addend = normkit_read(walk, __builtin_ctz(addend), type, &stage->spare);
    tile->out = part;
    tile->stream = can_stream(walk, type);
    if (totals)
        walk->job->kernels->typed[type]->gradient_and_across(tile, totals);
    else
        walk->job->kernels->typed[type]->input_gradient(tile);
    tile->addend.data = NULL;
    if (tile->mask) apply_mask(walk, type, part, part);
    if (terms & BIT(DSUM))
        add_strips(walk, type, part, normkit_read(walk, DSUM, type, &stage->spare),
                   terms & BIT(OUT) ? part : dx);
    if (terms & BIT(OUT))
        add_strips(walk, type, part, normkit_read(walk, OUT, type, &stage->spare), dx);
    normkit_write(walk, OUT, type, dx);
}

static void prepare_outputs(struct worker *worker, const struct segment *segment,
                            unsigned precision) {
    normkit_prepare_reading(worker, segment, precision, true);
}

static void write_tiles(struct worker *worker, const struct segment *segment, unsigned precision) {
    const struct job *job = worker->job;
    bool adds_in_steps = terms_of_dx(job->plan) != addend_of_dx(job, precision & WIDE_GRADIENT);
    struct needs needs = {.roles = BIT(OUT) | BIT(DSUM),
                          .staged = owes_dskip(job) || adds_in_steps};
    struct walk walk;
    normkit_dtype type = normkit_start_reading(&walk, worker, segment, precision, needs);
    bool sums_across = job->totals && job->geometry.crossed;
    bool in_one_sweep = sums_across && job->geometry.by_row && !varies_between_lines(job) &&
                        has(job->plan, OUT) && !has(job->plan, MASK) && !job->plan->frozen;
    struct totals totals;
    while (normkit_next_tile(&walk)) {
        normkit_read_tile(worker, &walk, type, precision);
        if (sums_across)
            totals = totals_from(normkit_gradient_totals(job, segment),
                                 outer_offset(job, TOTAL_INDEX, &walk.at) +
                                     offset_in(job, TOTAL_INDEX, &walk.at, ALONG));
        if (sums_across && !in_one_sweep) sum_across_lines(&walk, totals, type);
        if (owes_dskip(job)) write_dskip(&walk, type);
        if (has(job->plan, OUT)) write_dx(&walk, type, in_one_sweep ? &totals : NULL);
    }
}

static void write_outputs(const struct job *job, const struct segment *segment) {
    struct dy_reader reader;
    struct worker worker;
    reader.source = job->gradient;
    reader.keeper = DY;
    worker.job = job;
    worker.pass = &reader;
    normkit_step_through(&worker, segment, (struct stepper){prepare_outputs, write_tiles});
}

/* Sets DX_GAIN, and MEAN_G_XHAT to the k that it will be multiplied by. */
static void start_groups(const struct job *job, const struct panel *panel) {
    const struct plan *plan = job->plan;
    const normkit_op *op = plan->op;
    const struct groups *groups = &panel->groups;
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
    /* y is xhat already. */
    for (int64_t i = 0; plan->from_y && i < count; i++) {
        gains[i] *= scales[i];
        field_of(groups, MEAN_HI)[i] = field_of(groups, MEAN_LO)[i] = 0;
        rstds[i] = scales[i] = 1;
    }
}

/* Hands out this call's sums, and puts the merged ones in their place. */
static void exchange_sums(const struct job *job, const struct panel *panel) {
    double *g = panel->totals.hi[FIRST], *g_xhat = panel->totals.hi[SECOND];
    if (has(job->plan, PARTIAL_SUMS)) {
        struct records partial = records_of(job, PARTIAL_SUMS, panel);
        for (int64_t i = 0; i < panel->groups.count; i++)
            *(normkit_sums *)record_at(&partial, i) =
                (normkit_sums){.g_hi = g[i], .g_xhat_hi = g_xhat[i]};
    }
    if (!has(job->plan, TOTAL_SUMS)) return;
    struct records total = records_of(job, TOTAL_SUMS, panel);
    for (int64_t i = 0; i < panel->groups.count; i++) {
        const normkit_sums *sums = record_at(&total, i);
        g[i] = pair_value(sums->g_hi, sums->g_lo);
        g_xhat[i] = pair_value(sums->g_xhat_hi, sums->g_xhat_lo);
    }
}

static void finish_groups(const struct job *job, const struct panel *panel) {
    const struct plan *plan = job->plan;
    const struct groups *groups = &panel->groups;
    const struct totals *totals = &panel->totals;
    int64_t count = groups->count;
    if (!job->sums_gradients) zeroed_totals(job, totals->hi[FIRST], count);
    round_totals(totals, count);
    if (has_any(plan, BIT(PARTIAL_SUMS) | BIT(TOTAL_SUMS))) exchange_sums(job, panel);

    memcpy(field_of(groups, DX_EXTREME), totals->hi[THIRD], (size_t)count * sizeof(double));
    job->kernels->common->average_gradients(groups, totals, plan->op, plan->frozen);
}

void normkit_backward_wave(const struct wave *wave) {
    const struct job *job = wave->job;
    const struct panel *end = wave->panels + wave->count;
    normkit_find_statistics(wave);
    for (const struct panel *panel = wave->panels; panel < end; panel++) start_groups(job, panel);
    if (job->sums_gradients) normkit_sum_chunks(wave, sum_gradients);
    for (const struct panel *panel = wave->panels; panel < end; panel++) finish_groups(job, panel);
    if (has(job->plan, OUT) || owes_dskip(job) || (job->totals && job->geometry.crossed))
        normkit_write_chunks(wave, write_outputs);
}
