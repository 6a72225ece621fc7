/* What local response normalization knows of its kernels. With sums taken over an element's window,
 * and over the elements whose windows hold it:
 *
 *     base   = k + scale * sum(x^2)
 *     y      = x * base^-beta
 *     direct = dy * base^-beta
 *     share  = direct * x * (gain / base)
 *     dx     = direct - x * sum(share) * (2 * scale * beta / gain)
 *
 * A result that the working type may not have held is written as NaN, for lrn_extremes.c. */
#ifndef NORMKIT_CPU_KERNELS_LRN_TABLE_H
#define NORMKIT_CPU_KERNELS_LRN_TABLE_H

#include "cpu/kernels/table.h"
#include "plan/lrn.h"

struct lrn_constants {
    double scale, k, beta;
    double beta_hi;               /* beta's upper bits, whose product with an exponent is exact. */
    double least_base, most_base; /* Exclusive. */
    double gain;                  /* Keeps `share` from underflowing. */
    double dx_scale;              /* -2 * scale * beta / gain */
};

/* Contiguous rows in a tensor. Both distances are in bytes. */
struct tensor_rows {
    char *data;
    int64_t row_step;
    int64_t ahead; /* To what a later call will read, for prefetching. */
};

/* One call's rows, in the tensors and in buffers. A buffer holds the working type, and may be read
 * for a step past a row's end. */
struct lrn_rows {
    const struct lrn_constants *constants;
    normkit_dtype dtype;
    int64_t count, length;
    struct tensor_rows tensors[LRN_TENSORS];
    int64_t pitch; /* Between a buffer's rows, in elements. */
    /* An element's sum has `term_count` terms, `term_step` elements apart. */
    const void *terms;
    int64_t term_count, term_step;
    void *to, *direct;
};

/* Returns true if it may have written a NaN to `out`. */
typedef bool lrn_kernel(const struct lrn_rows *rows);

struct lrn_kernels {
    lrn_kernel *square;        /* x -> to */
    lrn_kernel *add;           /* terms -> to */
    lrn_kernel *normalize;     /* terms of x^2, x -> out */
    lrn_kernel *share;         /* terms of x^2, x, dy -> to, direct */
    lrn_kernel *differentiate; /* terms of share, direct, x -> out */
};

#endif
