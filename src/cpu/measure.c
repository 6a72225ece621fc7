/* Measures the moments of a wave's groups.
 *
 * One pass sums x and x^2. That is exact enough unless a group's mean dwarfs its spread, or its
 * squares leave the working range, and the sums themselves show when. Such a group gets a pivot or
 * a scale, and the pass is repeated; the other groups come out as before, bit for bit. */
#include "cpu/measure.h"

#include "plan/operation.h"

/* A scale, and pivots that each gain at least the working precision, settle within this many. */
enum { MAX_PASSES = 6 };

static bool is_wide(const struct job *job) { return job->value_type == NORMKIT_F64; }

static struct trust trust_of(const struct job *job) {
    bool centered = takes_mean(job->plan->op);
    switch (job->value_type) {
    case NORMKIT_F64: return (struct trust){centered, 0.25, 0x1p-800};
    case NORMKIT_BF16: return (struct trust){centered, 8, 0x1p-80};
    case NORMKIT_F16: return (struct trust){centered, 8, 0};
    default: {
        /* f64 sums have 29 bits to spare, less what a very long sum uses up. */
        double size = (double)job->plan->group_size;
        return (struct trust){centered, size > 0x1p23 ? 0.25 + 0x1p35 / size : 4096, 0};
    }
    }
}

struct totals normkit_open_lines(const struct job *job, const struct segment *segment,
                                 const struct totals *totals, double *memory) {
    int64_t repeat = job->geometry.inner_step * job->geometry.fold;
    struct totals lines =
        repeat > 1 ? zeroed_totals(job, memory, segment->groups * repeat) : *totals;
    if (!has(job->plan, MASK)) lines.hi[THIRD] = NULL;
    return lines;
}

void normkit_close_lines(const struct job *job, const struct segment *segment,
                         const struct totals *totals, const struct totals *lines) {
    const struct geometry *geometry = &job->geometry;
    if (geometry->inner_step * geometry->fold == 1) return;
    job->kernels->common->collapse(lines, segment->groups, geometry->inner_step, geometry->fold);
    job->kernels->common->add_totals(totals, lines, segment->groups);
}

static void sum_powers(const struct job *job, const struct segment *segment,
                       const struct totals *totals) {
    const struct geometry *geometry = &job->geometry;
    const struct typed_kernels *kernels = job->kernels->typed[job->value_type];
    const struct groups *groups = &segment->panel->groups;
    normkit_dtype working = working_type(is_wide(job));
    struct stage stage;
    _Alignas(64) double coefficients[FORWARD_COEFFICIENTS * F64_PITCH];
    _Alignas(64) double memory[TOTALS_DOUBLES];

    struct walk walk;
    normkit_start_walk(
        &walk, job, segment, &stage,
        (struct needs){BIT(job->value) | BIT(MASK), job->value_type, false, is_wide(job), true});
    walk.tile.centered = takes_mean(job->plan->op);
    walk.tile.shifted = segment->panel->shifted || has(job->plan, MASK);
    for (int i = 0; walk.tile.shifted && i < 2; i++) {
        double *values = coefficients + (i ? SCALE : PIVOT) * F64_PITCH;
        convert_array(job, values, working, field_of(groups, i ? GROUP_SCALE : MEAN_HI),
                      NORMKIT_F64, groups->count);
        job->kernels->typed[working]->spread(values, groups->count, geometry->inner_step,
                                             geometry->fold);
    }

    struct totals lines = normkit_open_lines(job, segment, totals, memory);
    while (normkit_next_tile(&walk)) {
        struct totals own = totals_from(lines, walk.first_line);
        use_coefficients(&walk, coefficients, is_wide(job));
        normkit_read_mask(&walk);
        walk.tile.x = read_value(&walk, job->value_type);
        kernels->sum_powers(&walk.tile, &own);
    }
    normkit_close_lines(job, segment, totals, &lines);
}

/* Gives each doubtful group a better scale or pivot, and returns whether there was one to give. */
static bool refine(const struct job *job, struct panel *panel, struct trust trust) {
    const struct groups *groups = &panel->groups;
    double *pivots = field_of(groups, MEAN_HI), *scales = field_of(groups, GROUP_SCALE);
    double step = ldexp(1, is_wide(job) ? EXTREME_EXPONENT : 80);
    bool changed = false;
    for (int64_t i = 0; i < groups->count; i++) {
        double squares = panel->totals.hi[SECOND][i], count = field_of(groups, COUNT)[i];
        double offset = field_of(groups, MEAN_LO)[i];
        double pivot = pivots[i], scale = scales[i];
        if (scale == 1 && (is_too_large(squares) || is_too_small(trust, pivot, squares, count))) {
            scale = is_too_large(squares) ? 1 / step : step;
            pivot *= scale;
        } else if (is_off_center(trust, offset, field_of(groups, SPREAD)[i], count)) {
            pivot = is_wide(job) ? pivot + offset : (float)(pivot + offset);
        }
        changed |= scale != scales[i] || pivot != pivots[i];
        pivots[i] = pivot;
        scales[i] = scale;
    }
    panel->shifted |= changed;
    return changed;
}

/* Returns whether the panel needs another pass. */
static bool settle(const struct job *job, struct panel *panel, bool may_repeat) {
    const struct totals *totals = &panel->totals;
    int64_t count = panel->groups.count;
    if (has(job->plan, MASK))
        memcpy(field_of(&panel->groups, COUNT), totals->hi[THIRD], (size_t)count * sizeof(double));
    round_totals(totals, count);
    struct trust trust = trust_of(job);
    return !job->kernels->common->settle(&panel->groups, totals, trust) && may_repeat &&
           refine(job, panel, trust);
}

/* Turns a pivot and an offset into a proper pair, and drops each scale that f64 can do without. */
static void finish(const struct job *job, const struct panel *panel) {
    const struct groups *groups = &panel->groups;
    double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    double *spreads = field_of(groups, SPREAD), *scales = field_of(groups, GROUP_SCALE);
    if (!panel->shifted) {
        memcpy(hi, lo, (size_t)groups->count * sizeof *hi);
        memset(lo, 0, (size_t)groups->count * sizeof *lo);
        return;
    }
    for (int64_t i = 0; i < groups->count; i++) {
        double offset = lo[i];
        lo[i] = 0;
        add_exactly(hi + i, lo + i, offset);
        if (spreads[i] < 0) spreads[i] = 0;
        /* Still too large though scaled down: the group holds an infinity or a NaN. */
        if (is_too_large(panel->totals.hi[SECOND][i])) hi[i] = lo[i] = spreads[i] = NAN;
        if (is_wide(job) && (fabs(hi[i]) > 0 || spreads[i] > 0)) continue;
        hi[i] /= scales[i];
        lo[i] /= scales[i];
        spreads[i] = spreads[i] / scales[i] / scales[i];
        scales[i] = 1;
    }
}

void normkit_measure(const struct wave *wave) {
    const struct job *job = wave->job;
    struct panel *end = wave->panels + wave->count;
    for (struct panel *panel = wave->panels; panel < end; panel++) {
        const struct groups *groups = &panel->groups;
        fill(field_of(groups, MEAN_HI), groups->count, 0);
        fill(field_of(groups, GROUP_SCALE), groups->count, 1);
        fill(field_of(groups, COUNT), groups->count, (double)job->plan->group_size);
    }
    bool again = true;
    for (int pass = 1; again; pass++) {
        if (pass > 1 || !wave->panels->summed) normkit_sum_chunks(wave, sum_powers);
        again = false;
        for (struct panel *panel = wave->panels; panel < end; panel++)
            again |= settle(job, panel, pass < MAX_PASSES);
    }
    for (struct panel *panel = wave->panels; panel < end; panel++) finish(job, panel);
}
