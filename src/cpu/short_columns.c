/* Gives a block to the kernel for short columns. */
#include "cpu/short_columns.h"

#include "cpu/measure.h"
#include "cpu/running.h"
#include "cpu/statistics.h"
#include "cpu/tiles.h"

static struct strip matrix_of(const struct block *block, enum role role) {
    const struct job *job = block->job;
    return (struct strip){rows_of(block, role).data,
                          step_of(job->plan, &job->route.spaces[ALONG], role)};
}

void normkit_run_short_columns(const struct block *block, block_pass *general) {
    const struct job *job = block->job;
    const normkit_op *op = job->plan->op;
    struct short_columns all = {
        .rows = job->plan->group_size,
        .columns = block->groups.count,
        .x = matrix_of(block, X),
        .y = matrix_of(block, OUT),
        .gamma = rows_of(block, GAMMA).data,
        .beta = rows_of(block, BETA).data,
        .running_mean = rows_of(block, RUNNING_MEAN).data,
        .running_var = rows_of(block, RUNNING_VAR).data,
        .momentum = op->momentum,
        .correction = normkit_running_correction(op, (double)job->plan->group_size),
        .eps = eps_terms_of(op->eps_mode, op->eps),
        .trust = normkit_trust_of(job),
        .slack = normkit_slack_of(job),
        .low = op->activation.kind ? (float)low_of(&op->activation) : -INFINITY,
        .high = (float)high_of(&op->activation),
        .far = job->far};
    if (has(job->plan, SAVED_MOMENTS)) {
        const struct records records = records_of(block, SAVED_MOMENTS);
        all.moments = record_at(&records, 0);
        all.moments_step = records.step;
        all.streams_moments = may_stream_records(block, &records);
    }
    for (int64_t first = 0;;) {
        int64_t stop = common_of(job)->normalize_short_columns(&all, first);
        if (stop == all.columns) return;
        /* The passes take enough groups to stream their records, or all that they can where doubts
         * come often. */
        int64_t count = job->block_groups;
        if (stop - first >= count) count = least(count, LEAST_STREAMED_RECORDS);
        struct block some = *block;
        some.at[KEPT] += stop;
        some.groups.count = least(count, all.columns - stop);
        general(&some);
        first = stop + some.groups.count;
    }
}
