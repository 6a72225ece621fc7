/* How rows that are each a group go through the kernels: layer, RMS and L2 norm.
 *
 * A *batch* of rows is summed in the loop that writes the one before, so that loads overlap stores
 * and each row is still near when it is read again. Between batches, the sums are *settled*:
 * checked and turned into coefficients. A row that fails the check is left to the general path. No
 * row's bits depend on the rows around it.
 *
 * The loops, in rows_forward.h and rows_backward.h, are compiled for each stored type. What lies
 * between them, in batches.h and the two settle headers, serves every type. */
#ifndef NORMKIT_CPU_KERNELS_PIPELINE_H
#define NORMKIT_CPU_KERNELS_PIPELINE_H

#include "cpu/kernels/rows_table.h"
#include "cpu/kernels/sums.h"

/* The steps in a run of f32 sums. The loops' headers say what they cost in roundings. Forward
 * doubles them for long rows of 16 bits, where a lane takes only one term in a step. */
INLINE int forward_run_steps(bool is_f32) { return is_f32 ? 8 : 16; }
INLINE int backward_run_steps(bool is_f32) { return is_f32 ? 8 : 64; }
enum { TREE_STEPS = 4 };

/* Whether RMS norm's backward takes two long rows side by side. */
#define HAS_PAIRS MANY_REGISTERS
/* Whether forward's plain loops over 16 bits can stream. On AVX2 the one that asks is so slow that
 * it would take half as long again as not streaming. */
#define STREAMS_PLAIN_16_BITS (REG_LANES == 8)
/* Whether the rows that fill a dreg are so few that long ones too can make a batch in forward. */
#define BATCHES_LONG_ROWS (!MANY_REGISTERS)

INLINE uint32_t first_rows(int count) { return (UINT32_C(1) << count) - 1; }

INLINE int batch_from(const struct rows *rows, int64_t first) {
    int64_t left = rows->groups.count - first;
    return left < 0 ? 0 : left < MAX_BATCH ? (int)left : MAX_BATCH;
}

/* The limits on mean^2 / var within which sums are accepted. */
struct offsets {
    double least, most;
};

struct pipeline {
    /* The batch that was summed last. */
    union {
        reg brief[MAX_BATCH];
        dreg wide[MAX_BATCH];
    } lanes[2];
    float coefficients[DX_COEFFICIENTS][MAX_BATCH];
    double g[MAX_BATCH], g_d[MAX_BATCH]; /* Backward's totals. */
    uint32_t flags;                      /* A bit for each of its rows that needs a closer look. */

    bool centered;
    bool brief; /* A row is so few steps that its lanes too are added up in f32. */
    int batch;  /* 1, a pair, or enough rows to share transposed reductions, roots and divisions. */
    enum row_form form;
    struct rows rows;
    const float *arranged[2]; /* gamma and beta, where bf16 is taken alternately. */
    void (*settle)(struct pipeline *pipeline, int64_t first, int count);

    /* Forward. */
    struct strip written; /* x, or where the sum is kept. */
    bool hasty;           /* Subnormal results may be flushed, as a row can be written again. */
    bool is_usual;        /* rstd is 1 / sqrt(var + eps). */
    bool unarranged;      /* The sweep for F32_PARAMETERS cannot serve. */
    bool odd_parameters;  /* None can: they are neither plain nor both absent. */
    bool is_long;         /* A row has several runs. */
    bool always_exact;
    bool exact, next_exact; /* The last batch was summed in f64, and the next one will be. */
    struct eps_terms eps;
    double share, var_share, slack;
    double most_in_f32;      /* Of mean^2 / var. */
    struct offsets accepted; /* For the sums that are settled next. */
    int64_t last_off_center; /* The start of the last batch with a row summed again in f64. */

    /* Backward. */
    row_loop *usual, *general; /* For turns that both sum and write, and for any. */
    int64_t emptied;           /* The parts hold the rows from this one on. */
};

struct row_line {
    float pivot, slope, offset;
};

INLINE void keep_line(struct pipeline *pipeline, int place, struct row_line line) {
    pipeline->coefficients[PIVOT][place] = line.pivot;
    pipeline->coefficients[SLOPE][place] = line.slope;
    pipeline->coefficients[OFFSET][place] = line.offset;
}

/* Forward's settling for one row, which returns its flag. The next row waits for the line, so the
 * usual way there has no step to spare. */
INLINE bool settle_row(struct pipeline *pipeline, int64_t row, bool centered, dreg squares,
                       dreg terms, struct row_line *line) {
    double sum = centered ? dreg_sum(terms) : 0, mean = centered ? sum * pipeline->share : 0;
    double spread = centered ? dreg_sum(squares) - sum * mean : dreg_sum(squares);
    double var = spread * pipeline->share, square = mean * mean, rstd;
    bool sure = var > LEAST_VAR && var < MOST_VAR;
    if (__builtin_expect(sure && pipeline->is_usual, 1))
        rstd = 1 / sqrt(var + pipeline->eps.inside);
    else
        rstd = rstd_of(spread * pipeline->var_share, pipeline->eps);
    *line = (struct row_line){0, (float)rstd, (float)((0 - mean) * rstd)};
    if (centered && __builtin_expect(square > pipeline->slack * var, 0)) {
        line->pivot = (float)mean;
        line->offset = (float)((line->pivot - mean) * rstd);
        pipeline->form = ANY_ROWS;
    }
    const struct groups *groups = &pipeline->rows.groups;
    if (groups->data) {
        field_of(groups, MEAN_HI)[row] = mean;
        field_of(groups, SPREAD)[row] = spread;
    }
    return !sure || (centered && !(square > pipeline->accepted.least * var &&
                                   square < pipeline->accepted.most * var));
}

/* A step's parts of dgamma and dbeta lie side by side. */
INLINE float *part_at(const struct rows *rows, int arrays, int sum, int64_t column) {
    return rows->parts + column * arrays + sum * LANES;
}

#endif
