/* Gives a block its statistics, measured or read, and saves what is asked for. */
#include "cpu/statistics.h"

#include "cpu/measure.h"
#include "cpu/quick_z.h"
#include "cpu/records.h"
#include "cpu/running.h"
#include "cpu/transfer.h"
#include "plan/features.h"
#include "plan/operation.h"

/* With short groups, the records are a good part of the memory that a call moves. */
static inline void fetch_next_record(const normkit_moments *record, int64_t distance) {
    __builtin_prefetch(moved_by(record, distance * (int64_t)sizeof *record));
}

static void read_moments(struct block *block) {
    const struct groups *groups = &block->groups;
    const struct records records = records_of(block, MOMENTS);
    bool centered = takes_mean(block->job->plan->op);
    fill(field_of(groups, GROUP_SCALE), groups->count, 1);
    for (int64_t i = 0; i < groups->count; i++) {
        const normkit_moments *record = record_at(&records, i);
        normkit_moments moments = centered ? *record : without_mean(*record);
        fetch_next_record(record, groups->count);
        field_of(groups, COUNT)[i] = moments.count;
        field_of(groups, MEAN_HI)[i] = moments.mean_hi;
        field_of(groups, MEAN_LO)[i] = moments.mean_lo;
        field_of(groups, SPREAD)[i] = moments.squares_hi + moments.squares_lo;
        if (moments.exponent == 0 || !exponent_of(&moments)) continue;
        field_of(groups, GROUP_SCALE)[i] = ldexp(1, -exponent_of(&moments));
        block->scaled = true;
    }
}

static void save_moments(const struct block *block) {
    const struct groups groups = block->groups;
    const struct records records = records_of(block, SAVED_MOMENTS);
    if (!block->scaled && may_stream_records(block, &records)) {
        common_of(block->job)->stream_moments(record_at(&records, 0), &groups);
        return;
    }
    for (int64_t i = 0; i < groups.count; i++) {
        normkit_moments *record = record_at(&records, i);
        fetch_next_record(record, groups.count);
        *record = record_of(&groups, i);
    }
    for (int64_t i = 0; block->scaled && i < groups.count; i++)
        ((normkit_moments *)record_at(&records, i))->exponent =
            -ilogb(field_of(&groups, GROUP_SCALE)[i]);
}

static void read_field(const struct block *block, enum role role, enum group_field field) {
    const struct job *job = block->job;
    const struct groups *groups = &block->groups;
    if (!has(job->plan, role)) {
        fill(field_of(groups, field), groups->count, 0);
        return;
    }
    struct region region = row_through(job, role, block->at, KEPT, groups->count);
    normkit_gather(job, role, &region, NORMKIT_F64, field_of(groups, field));
}

static void rescale(const struct groups *groups, int64_t i, double factor) {
    field_of(groups, MEAN_HI)[i] *= factor;
    field_of(groups, MEAN_LO)[i] *= factor;
    field_of(groups, SPREAD)[i] = field_of(groups, SPREAD)[i] * factor * factor;
    field_of(groups, GROUP_RSTD)[i] /= factor;
    field_of(groups, GROUP_SCALE)[i] *= factor;
}

static void read_plain_statistics(const struct block *block) {
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    const struct groups *groups = &block->groups;
    read_field(block, MEAN, MEAN_HI);
    read_field(block, VAR, SPREAD);
    fill(field_of(groups, MEAN_LO), groups->count, 0);
    fill(field_of(groups, GROUP_SCALE), groups->count, 1);
    if (has(plan, RSTD))
        read_field(block, RSTD, GROUP_RSTD);
    else
        common_of(job)->derive(groups, plan->op, false);

    if (plan->backward && !job->route.measures)
        fill(field_of(groups, COUNT), groups->count, (double)plan->group_size);
    for (int64_t i = 0; !plan->given && has(plan, RSTD) && i < groups->count; i++)
        field_of(groups, SPREAD)[i] =
            var_of(field_of(groups, GROUP_RSTD)[i], plan->op->eps_mode, plan->op->eps);
    /* x - mean could overflow. */
    bool wide_mean = has(plan, MEAN) && plan->operands[MEAN].dtype == NORMKIT_F64;
    for (int64_t i = 0; wide_mean && i < groups->count; i++)
        if (fabs(field_of(groups, MEAN_HI)[i]) > 0x1p960) rescale(groups, i, 0.5);
}

/* Moves most of a scaled group's rstd into its scale, which backward applies last, so that its
 * products with a large or small dy stay in range. A scaled mean is below 2^424. */
static void level(const struct groups *groups, int64_t i) {
    double rstd = field_of(groups, GROUP_RSTD)[i];
    if (!(rstd > 0 && rstd <= DBL_MAX)) return;
    int exponent = ilogb(field_of(groups, GROUP_SCALE)[i]);
    /* Small data stays scaled up enough for the mean's low part to be a normal number. */
    int wanted = (int)most(exponent > 0 ? 110 : -1000, least(1000, exponent + ilogb(rstd) - 2));
    rescale(groups, i, ldexp(1, (int)least(598, wanted - exponent)));
}

/* Works out again the rstd of each scaled group, with eps in its units. Where eps would overflow
 * in them it dwarfs var, and where var is 0 it must not underflow, so those change their units. */
static void derive_scaled(const normkit_op *op, const struct groups *groups) {
    bool inside = op->eps_mode == NORMKIT_EPS_INSIDE;
    for (int64_t i = 0; i < groups->count; i++) {
        const double *scale = field_of(groups, GROUP_SCALE) + i,
                     *var = field_of(groups, SPREAD) + i;
        if (*scale == 1) continue;
        if (*scale < 1 && *var == 0) rescale(groups, i, 1 / *scale);
        while (*scale > 1 && (inside ? sqrt(op->eps) : op->eps) * *scale > 0x1p400)
            rescale(groups, i, 0x1p-50);
        double eps = op->eps * *scale * (inside ? *scale : 1);
        field_of(groups, GROUP_RSTD)[i] = op->method == NORMKIT_MEAN_ONLY
                                              ? 1 / *scale
                                              : rstd_of(*var, eps_terms_of(op->eps_mode, eps));
        if (*scale != 1) level(groups, i);
    }
}

/* `power` is that of the data's units in the field. */
static void save_field(const struct block *block, enum role role, enum group_field field,
                       int power) {
    const struct job *job = block->job;
    if (!has(job->plan, role)) return;
    const struct groups *groups = &block->groups;
    const double *values = field_of(groups, field), *scales = field_of(groups, GROUP_SCALE);
    if (block->scaled) {
        double *unscaled = field_of(groups, EXTREME); /* It is not set until later. */
        for (int64_t i = 0; i < groups->count; i++)
            unscaled[i] = ldexp(values[i], -power * ilogb(scales[i]));
        values = unscaled;
    }
    struct region region = row_through(job, role, block->at, KEPT, groups->count);
    normkit_scatter(job, role, &region, NORMKIT_F64, values);
}

/* All but the moments. */
static void save_statistics(const struct block *block) {
    save_field(block, SAVED_MEAN, MEAN_HI, 1);
    save_field(block, SAVED_VAR, SPREAD, 2);
    save_field(block, SAVED_RSTD, GROUP_RSTD, -1);
    if (has_any(block->job->plan, RUNNING_STATISTICS)) normkit_note_running(block);
}

void normkit_use_moments(const struct block *block) {
    const struct plan *plan = block->job->plan;
    bool saves = block->first_chunk == 0 && has_any(plan, SAVED_STATISTICS | RUNNING_STATISTICS);
    if (saves && has(plan, SAVED_MOMENTS)) save_moments(block);
    common_of(block->job)->derive(&block->groups, plan->op, true);
    if (block->scaled) derive_scaled(plan->op, &block->groups);
    if (saves) save_statistics(block);
}

/* The mean^2 / var below which a group needs no pivot. Given statistics have a tighter bound. So,
 * in effect, has an activation: backward must meet its kinks as forward did, and cannot tell
 * whether forward was given the moments. */
static double slack_of(const struct job *job) {
    const struct plan *plan = job->plan;
    bool given = plan->backward ? plan->given : !job->route.measures;
    if (given || plan->op->activation.kind != NORMKIT_NO_ACTIVATION) return 0;
    return slack_for(job->route.value_type == NORMKIT_F32, plan->backward);
}

/* Returns false if the block needs the general steps. */
static bool try_quick_moments(struct block *block) {
    const struct job *job = block->job;
    if (!job->route.quick_moments || block->groups.count < QUICK_GROUPS) return false;
    const struct records records = records_of(block, MOMENTS);
    int64_t found = common_of(job)->read_plain_moments(
        &block->groups, (struct strip){record_at(&records, 0), records.step}, job->plan->op,
        slack_of(job));
    block->pivoted = found & SOME_PIVOT;
    return !(found & SOME_MISFIT);
}

void normkit_find_statistics(struct block *block) {
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    block->scaled = block->has_z = false;
    if (job->route.quick_z && normkit_prepare_quick_z(block, slack_of(job))) {
        if (job->route.measures) save_statistics(block);
        return;
    }
    if (NORMKIT_WITH_BACKWARD && try_quick_moments(block)) return;
    if (job->route.measures) normkit_measure(block);
    if (has_any(plan, BIT(MEAN) | BIT(VAR) | BIT(RSTD)) || (plan->from_y && !has(plan, MOMENTS))) {
        read_plain_statistics(block);
    } else {
        if (has(plan, MOMENTS)) read_moments(block);
        normkit_use_moments(block);
    }
    if (!is_paired(&job->route))
        block->pivoted =
            common_of(job)->narrow_groups(&block->groups, !has_given_mean(plan), slack_of(job));
}
