/* The oracle: plain loops in long double that share no code with the library. It takes the verbs'
 * own arguments, before the call, and gives each output's exact value and bound, in row-major
 * order. Unmasked inputs must be finite. */
#ifndef NORMKIT_TESTS_ORACLE_H
#define NORMKIT_TESTS_ORACLE_H

#include "estimate.h"

/* False for f64 where long double is no wider, and the current case then counts as skipped. */
bool oracle_covers(normkit_dtype dtype);

/* The type that the bounds' u follows: x's, or the one that x + residual is rounded to. */
normkit_dtype data_type_of(const normkit_forward_args *args);

/* What is known of one group. */
typedef struct oracle_group {
    wide count;
    wide pivot, offset; /* The mean is their sum. */
    wide squares, var, rstd;
} oracle_group;

/* Row i of a view of moments, without its var and rstd. */
oracle_group group_of_moments(const normkit_view *view, int64_t i);
/* The error in a mean that y's bound leaves room for: 8u sd. */
wide mean_bound(const oracle_group *group, wide u);

/* In both results, an array is NULL if its output is absent. */
typedef struct forward_result {
    int64_t group_count;
    oracle_group *groups;
    estimate *y, *sum; /* y is before any y_scale. */
    estimate *mean, *var, *rstd;
    estimate *running_mean, *running_var;
} forward_result;

typedef struct backward_result {
    estimate *dx, *dskip, *dgate, *dgamma, *dbeta;
    estimate *sums; /* g, then g xhat, for each group. */
} backward_result;

forward_result oracle_forward(normkit_op op, const normkit_forward_args *args);
/* `forward_y`, which may be absent, settles the slope at kinks. Groups must be whole, so there are
 * no total_sums. Given x, the oracle ignores saved moments and measures; it takes a saved mean, var
 * or rstd, and a y in place of x, as exact. */
backward_result oracle_backward(normkit_op op, const normkit_backward_args *args,
                                normkit_view forward_y);

/* A gate that comes first is judged in two steps, since the bounds take its product with x, as
 * rounded, for x. The first of these gives the exact product. The others take the rounded one,
 * which if it is absent is the exact one. */
estimate *oracle_product(normkit_op op, const normkit_forward_args *args);
forward_result oracle_forward_from(normkit_view product, normkit_op op,
                                   const normkit_forward_args *args);
backward_result oracle_backward_from(normkit_view product, normkit_op op,
                                     const normkit_backward_args *args, normkit_view forward_y);

/* Each compares all the outputs, after the call. */
void check_forward(normkit_op op, const normkit_forward_args *args, const forward_result *expected);
void check_backward(normkit_op op, const normkit_backward_args *args,
                    const backward_result *expected);

void free_forward_result(forward_result *result);
void free_backward_result(backward_result *result);

#endif
