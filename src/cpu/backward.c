/* Backward: sum the gradient over each group, then write dx.
 *
 * With folded parameters the lines' sums are also the terms of dgamma and dbeta. With crossed ones
 * those are summed across the lines instead, while dx is being written. */
#include "cpu/gradient_outputs.h"
#include "cpu/gradient_sums.h"
#include "cpu/passes.h"
#include "cpu/records.h"
#include "cpu/rows.h"
#include "cpu/statistics.h"
#include "cpu/tasks.h"

/* Sets the statistics, DX_GAIN, and MEAN_G_XHAT to the k that it will be multiplied by. */
static void start_groups(struct block *block) {
    normkit_find_statistics(block);
    const struct plan *plan = block->job->plan;
    const normkit_op *op = plan->op;
    const struct groups *groups = &block->groups;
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
    /* From y, the value that is read is xhat already. */
    for (int64_t i = 0; plan->from_y && i < count; i++) {
        gains[i] *= scales[i];
        field_of(groups, MEAN_HI)[i] = field_of(groups, MEAN_LO)[i] = 0;
        rstds[i] = scales[i] = 1;
    }
}

/* Hands out this call's sums, and puts the merged ones in their place. */
static void exchange_sums(const struct block *block) {
    double *g = total_of(&block->totals, TERMS), *g_xhat = total_of(&block->totals, PRODUCTS);
    if (has(block->job->plan, PARTIAL_SUMS)) {
        struct records partial = records_of(block, PARTIAL_SUMS);
        for (int64_t i = 0; i < block->groups.count; i++)
            *(normkit_sums *)record_at(&partial, i) =
                (normkit_sums){.g_hi = g[i], .g_xhat_hi = g_xhat[i]};
    }
    if (!has(block->job->plan, TOTAL_SUMS)) return;
    struct records total = records_of(block, TOTAL_SUMS);
    for (int64_t i = 0; i < block->groups.count; i++) {
        const normkit_sums *sums = record_at(&total, i);
        g[i] = pair_value(sums->g_hi, sums->g_lo);
        g_xhat[i] = pair_value(sums->g_xhat_hi, sums->g_xhat_lo);
    }
}

static void finish_groups(const struct block *block) {
    const struct plan *plan = block->job->plan;
    const struct groups *groups = &block->groups;
    const struct totals *totals = &block->totals;
    round_totals(totals, groups->count);
    if (has_any(plan, BIT(PARTIAL_SUMS) | BIT(TOTAL_SUMS))) exchange_sums(block);
    /* With constant statistics, an element's dx owes nothing to the sums. */
    if (plan->frozen)
        fill(field_of(groups, DX_EXTREME), groups->count, 0);
    else
        memcpy(field_of(groups, DX_EXTREME), total_of(totals, TALLY),
               (size_t)groups->count * sizeof(double));
    common_of(block->job)->average_gradients(groups, totals, plan->op, plan->frozen);
}

static void differentiate(struct block *block) {
    const struct job *job = block->job;
    if (job->route.sums_gradients)
        normkit_sum_gradients(block);
    else
        zeroed_totals(job, block->totals.data, block->groups.count, block->totals.arrays);
    finish_groups(block);
    if (block->followed)
        normkit_leave_unwritten(block);
    else if (has_any(job->plan, DATA_GRADIENTS) || sums_across(job))
        normkit_write_chunks(block, normkit_write_gradients);
}

static void start_and_differentiate(struct block *block) {
    start_groups(block);
    differentiate(block);
}

void normkit_backward_block(struct block *block) {
    const struct route *route = &block->job->route;
    if (!NORMKIT_WITH_VECTORS || route->loop != ROWS) {
        start_and_differentiate(block);
    } else if (route->reads_moments) {
        normkit_run_rows(block, start_and_differentiate);
    } else {
        start_groups(block);
        run_rows(block, differentiate);
    }
}
