/* Holds each output of a call to the oracle's result. */
#include "oracle.h"

#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static double share_of(wide error, wide bound) {
    return error == 0 ? 0 : isnan(error) ? INFINITY : (double)(fabsl(error) / bound);
}

/* A record may split its mean and its squares anywhere, so only what they add up to counts. */
static void check_moments(const normkit_view *view, normkit_dtype dtype,
                          const forward_result *expected) {
    wide u = unit_of(dtype);
    for (int64_t i = 0; view->dtype && i < expected->group_count; i++) {
        oracle_group actual = group_of_moments(view, i);
        const oracle_group *exact = &expected->groups[i];
        wide mean_error = (actual.pivot - exact->pivot) + (actual.offset - exact->offset);
        double mean_ratio = share_of(mean_error, mean_bound(exact, u));
        double squares_ratio = share_of(actual.squares - exact->squares, 16 * u * exact->squares);
        note_ratio("moments: mean", dtype, mean_ratio);
        note_ratio("moments: squares", dtype, squares_ratio);
        if (actual.count == exact->count && mean_ratio <= 1 && squares_ratio <= 1) continue;
        fail("moments of group %" PRId64 ": count %.0Lf, mean %.19Lg, squares %.19Lg, not %.0Lf, "
             "%.19Lg, %.19Lg (%.3g and %.3g times the bounds)",
             i, actual.count, actual.pivot + actual.offset, actual.squares, exact->count,
             exact->pivot + exact->offset, exact->squares, mean_ratio, squares_ratio);
        return;
    }
}

void check_forward(normkit_op op, const normkit_forward_args *args,
                   const forward_result *expected) {
    normkit_dtype dtype = data_type_of(args);
    compare(op.activation.kind ? "y, activated" : "y", dtype, &args->y, expected->y);
    compare("sum", dtype, &args->sum, expected->sum);
    compare("mean", dtype, &args->saved.mean, expected->mean);
    compare("var", dtype, &args->saved.var, expected->var);
    compare("rstd", dtype, &args->saved.rstd, expected->rstd);
    check_moments(&args->saved.moments, dtype, expected);
    compare("running mean", dtype, &args->running_mean, expected->running_mean);
    compare("running var", dtype, &args->running_var, expected->running_var);
}

static void check_sums(const char *quantity, normkit_dtype dtype, const normkit_view *view,
                       const estimate *expected) {
    if (!view->dtype) return;
    const normkit_sums *sums = view->data;
    double *totals = allocate(2 * view->shape[0], sizeof *totals);
    for (int64_t i = 0; i < view->shape[0]; i++) {
        totals[2 * i] = sums[i].g_hi + sums[i].g_lo;
        totals[2 * i + 1] = sums[i].g_xhat_hi + sums[i].g_xhat_lo;
    }
    normkit_view added = normkit_matrix(totals, NORMKIT_F64, view->shape[0], 2);
    compare(quantity, dtype, &added, expected);
    free(totals);
}

void check_backward(normkit_op op, const normkit_backward_args *args,
                    const backward_result *expected) {
    normkit_dtype dtype = args->x.dtype ? args->x.dtype : args->y.dtype;
    /* An undecided kink or a last rounding can use up a whole bound, so these are listed apart. */
    bool fused = op.activation.kind || args->accumulate || args->dsum.dtype;
    compare(fused ? "dx, fused" : "dx", dtype, &args->dx, expected->dx);
    compare(fused ? "dgamma, fused" : "dgamma", dtype, &args->dgamma, expected->dgamma);
    compare(fused ? "dbeta, fused" : "dbeta", dtype, &args->dbeta, expected->dbeta);
    check_sums(fused ? "sums, fused" : "sums", dtype, &args->partial_sums, expected->sums);
    compare("dskip", dtype, &args->dskip, expected->dskip);
}

void free_forward_result(forward_result *result) {
    void *arrays[] = {result->groups, result->y,    result->sum,          result->mean,
                      result->var,    result->rstd, result->running_mean, result->running_var};
    for (int i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}

void free_backward_result(backward_result *result) {
    void *arrays[] = {result->dx, result->dskip, result->dgamma, result->dbeta, result->sums};
    for (int i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}
