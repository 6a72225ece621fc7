/* Gives a block to the kernels that lead from its sums, or from given statistics, straight to z. */
#include "cpu/quick_z.h"

#include "cpu/lines.h"
#include "cpu/measure.h"
#include "cpu/records.h"
#include "plan/features.h"

/* The kernel takes whole steps, so a smaller block is padded with copies of its first group. */
static void pad(struct quick_z *quick, const struct totals *totals,
                float (*parameters)[QUICK_GROUPS]) {
    for (int64_t i = 0; i < QUICK_GROUPS; i++) {
        int64_t from = i < quick->count ? i : 0;
        parameters[0][i] = quick->gamma[from];
        parameters[1][i] = quick->beta[from];
        total_of(totals, PRODUCTS)[i] = total_of(totals, PRODUCTS)[from];
        total_of(totals, TERMS)[i] = total_of(totals, TERMS)[from];
    }
    quick->count = QUICK_GROUPS;
    quick->gamma = parameters[0];
    quick->beta = parameters[1];
}

static int64_t measure(struct block *block, struct quick_z quick, double slack) {
    const struct job *job = block->job;
    normkit_start_measuring(block);
    float parameters[2][QUICK_GROUPS];
    if (quick.count < QUICK_GROUPS) pad(&quick, &block->totals, parameters);
    struct quick_sums sums = {.groups = block->groups,
                              .totals = block->totals,
                              .group_size = (double)job->plan->group_size,
                              .trust = normkit_trust_of(job),
                              .slack = slack};
    if (has(job->plan, SAVED_MOMENTS)) {
        const struct records records = records_of(block, SAVED_MOMENTS);
        sums.moments = (struct strip){record_at(&records, 0), records.step};
        sums.streams_moments = may_stream_records(block, &records);
    }
    int64_t found = common_of(job)->measured_z(&quick, &sums);
    /* The general steps then start from these sums, and save their own moments over any here. */
    block->summed = found & SOME_MISFIT;
    return found;
}

/* A block that tasks share has no scratch. It keeps z in two fields that this way leaves unset. */
static struct coefficients shared_z(const struct block *block) {
    _Static_assert(EXTREME == GROUP_SCALE + 1 && OFFSET < 4, "they hold four arrays of floats");
    return (struct coefficients){field_of(&block->groups, GROUP_SCALE), block->groups.pitch};
}

void normkit_take_shared_z(const struct part *piece) {
    struct coefficients from = shared_z(piece->block), to = set_of(piece, Z_SET);
    for (int which = PIVOT; which <= OFFSET; which++)
        memcpy((float *)to.data + which * to.pitch, (float *)from.data + which * from.pitch,
               (size_t)piece->groups * sizeof(float));
    normkit_spread_to_lines(piece, to, 1, 0, XHAT_COEFFICIENTS, false);
}

bool normkit_prepare_quick_z(struct block *block, double slack) {
    const struct job *job = block->job;
    const struct part whole = {.block = block,
                               .scratch = block->scratch,
                               .groups = block->groups.count,
                               .lines = job->route.inner_step,
                               .join = job->route.join};
    const struct quick_z quick = {whole.groups, normkit_f32_array_of(block, GAMMA),
                                  normkit_f32_array_of(block, BETA),
                                  block->scratch ? set_of(&whole, Z_SET) : shared_z(block),
                                  eps_terms_of(job->plan->op->eps_mode, job->plan->op->eps)};
    int64_t found = NORMKIT_WITH_VECTORS && job->route.measures
                        ? measure(block, quick, slack)
                        : common_of(job)->given_z(&quick, normkit_f32_array_of(block, MEAN),
                                                  normkit_f32_array_of(block, VAR));
    block->has_z = !(found & SOME_MISFIT);
    block->pivoted = found & SOME_PIVOT;
    if (block->has_z && block->scratch)
        normkit_spread_to_lines(&whole, quick.out, 1, 0, XHAT_COEFFICIENTS, false);
    return block->has_z;
}
