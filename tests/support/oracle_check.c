/* Holds each output of a call to the oracle's result. */
#include "oracle.h"

#include "geometry.h"
#include "harness.h"

#include <float.h>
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

/* Each scale must suit some y within the bounds. `least` and `most` are for the largest |y|. */
static void check_scale(wide scale, wide least, wide most, normkit_dtype y_type, int64_t group) {
    wide lowest = least / largest_of(y_type) * (1 - 0x1p-23L);
    wide highest = most / largest_of(y_type) * (1 + 0x1p-23L);
    bool suits = isnan(scale) ? highest > FLT_MAX
                 : scale == 0 ? least == 0
                              : most > 0 && scale >= fmaxl(lowest, FLT_MIN) &&
                                    scale <= fmaxl(highest, FLT_MIN);
    if (!suits)
        fail("y_scale[%" PRId64 "] is %.9Lg, not from %.9Lg to %.9Lg", group, scale, lowest,
             highest);
}

/* Holds y to the scales as they were stored. */
static void check_scaled_y(normkit_op op, const normkit_forward_args *args, const estimate *y) {
    geometry g = geometry_of(op, args->x);
    normkit_view scales = statistic_at_rank(&g, args->y_scale);
    stretched numbers = stretch_numbers(&args->x, scales), values = stretch(&args->x, scales);
    normkit_dtype dtype = data_type_of(args);
    wide *least = allocate(g.group_count, sizeof *least),
         *most = allocate(g.group_count, sizeof *most);
    estimate *q = allocate(element_count(&args->x), sizeof *q);
    for (cursor c = first_of(&args->x); !c.done; advance(&c)) {
        int64_t i = stretched_offset(&numbers, c.index);
        estimate at = y[c.number];
        least[i] = fmaxl(least[i], fabsl(at.value) - at.bound);
        most[i] = fmaxl(most[i], fabsl(at.value) + at.bound);
        wide scale = stretched_load(&values, c.index, 0);
        at.bound += 2 * unit_of(compute_type(dtype)) * fabsl(at.value);
        if (scale != 0) q[c.number] = (estimate){at.value / scale, at.bound / scale};
    }
    for (cursor c = first_of(&scales); !c.done; advance(&c))
        check_scale(load(&scales, c.offset), least[c.number], most[c.number], args->y.dtype,
                    c.number);
    compare("y, with y_scale", dtype, &args->y, q);
    free(q);
    free(most);
    free(least);
}

void check_forward(normkit_op op, const normkit_forward_args *args,
                   const forward_result *expected) {
    normkit_dtype dtype = data_type_of(args);
    if (args->y_scale.dtype)
        check_scaled_y(op, args, expected->y);
    else
        compare(args->gate.dtype     ? "y, gated"
                : op.activation.kind ? "y, activated"
                                     : "y",
                dtype, &args->y, expected->y);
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
    compare(fused              ? "dx, fused"
            : args->gate.dtype ? "dx, gated"
            : args->y.dtype    ? "dx, from y"
                               : "dx",
            dtype, &args->dx, expected->dx);
    compare(fused ? "dgamma, fused" : "dgamma", dtype, &args->dgamma, expected->dgamma);
    compare(fused ? "dbeta, fused" : "dbeta", dtype, &args->dbeta, expected->dbeta);
    check_sums(fused ? "sums, fused" : "sums", dtype, &args->partial_sums, expected->sums);
    compare("dskip", dtype, &args->dskip, expected->dskip);
    compare(fused ? "dgate, fused" : "dgate", dtype, &args->dgate, expected->dgate);
}

void free_forward_result(forward_result *result) {
    void *arrays[] = {result->groups, result->y,    result->sum,          result->mean,
                      result->var,    result->rstd, result->running_mean, result->running_var};
    for (int i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}

void free_backward_result(backward_result *result) {
    void *arrays[] = {result->dx,     result->dskip, result->dgate,
                      result->dgamma, result->dbeta, result->sums};
    for (int i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}
