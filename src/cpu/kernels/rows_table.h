/* What the passes know of the rows kernels, which take whole groups: their arguments, their limits,
 * and the loops that each stored type gives them. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_TABLE_H
#define NORMKIT_CPU_KERNELS_ROWS_TABLE_H

#include "cpu/kernels/table.h"

/* No rows kernel takes more rows at once. Backward takes longer rows than this one by one, and
 * forward sums shorter f32 ones in f64 where it takes a mean. */
enum { MAX_BATCH = 16, BATCHED_LENGTH = 256 };

struct pipeline;

/* Sums `count` rows from `summed` on, and writes as many from `written` on. -1 is none. Their
 * coefficients begin at `place`, as do the sums of a forward turn that writes none. */
struct turn_of_rows {
    int64_t summed, written;
    int place, count;
};

/* One that both sums and writes goes on, settling each batch, until one is flagged or no whole
 * batch is left. It returns where the last batch that it summed begins. */
typedef int64_t row_loop(struct pipeline *pipeline, const struct turn_of_rows *turn);

/* All but ANY_ROWS have a gamma, a beta just if a mean is taken, and nothing else. ANY_ROWS gives
 * their bits, and asks at each step for a pivot, an addend and the parameters. In
 * forward, it alone streams f32. Where bf16 is taken alternately, the first needs its parameters
 * arranged. */
enum row_form { F32_PARAMETERS, STORED_PARAMETERS, ANY_ROWS, ROW_FORMS };
enum row_sums { SQUARES_ALONE, CENTERED_SUMS, EXACT_SUMS, ROW_SUMS };
enum row_mean { NO_MEAN, MEAN_WITHOUT_PIVOT, MEAN_WITH_PIVOT, ROW_MEANS };

/* How forward turns a row's sums into coefficients, which decides their last bits. About a
 * mean, all but the last take the root in f32. */
enum settling { BRIEF_IN_F32, BRIEF_IN_F64, BATCH_IN_F64, LONG_ROWS };

/* Does one row, and reads only the pointers that rows can have. Returns false if it gives up, after
 * storing the sum with the residual. */
typedef bool lone_loop(const struct lone_rows *lone, const normkit_forward_pointers *row);
enum lone_form { LONE_SHORT, LONE_LONG, LONE_ADDED, LONE_FORMS };

/* Forward for a few evenly spaced rows that leave no statistics, with all but the pointers worked
 * out. The caller sets the fields down to `stored_parameters`, and prepare_lone the rest. */
struct lone_rows {
    int64_t most_rows; /* That are worth taking so. If -1, nothing else is set. */
    int64_t length;
    int64_t x_step, y_step, residual_step, sum_step; /* In bytes, from row to row. */
    const struct row_loops *loops;
    bool is_f32, stored_parameters;

    bool is_usual; /* rstd is 1 / sqrt(var + eps). */
    enum row_form form;
    enum settling settling;
    float gamma_addend, narrow_share, narrow_eps;
    double share, var_share;
    double most_in_f32; /* Of mean^2 / var. */
    struct eps_terms eps;
    lone_loop *run;
};

struct buffered_rows;
typedef void buffered_loop(const struct buffered_rows *rows);
enum buffered_pass { SUM_SQUARES, SUM_EXACTLY, WRITE_Y, KEEP_Y, SUM_GRADIENTS, WRITE_GRADIENTS };

struct row_loops {
    buffered_loop *sum_buffered[2], *write_buffered[2]; /* Forward's, and backward's. */
    void (*buffered_tails)(const struct buffered_rows *rows,
                           enum buffered_pass pass); /* To lend. */
    lone_loop *lone[2][LONE_FORMS];
    row_loop *sum[ROW_SUMS], *sweep[ROW_SUMS][ROW_FORMS], *write;
    /* Where rows are taken alternately. `to` has room for whole steps. */
    void (*arrange)(float *to, const float *from, int64_t count);
    row_loop *backward[ROW_MEANS][ROW_FORMS];
    row_loop *dx_alone[2]; /* For any gamma, if it has no gradient. By whether a mean is taken. */
    bool is_bf16;
};

/* Whether rstd is 1 / sqrt(var + eps). */
static inline bool has_usual_rstd(const normkit_op *op) {
    return op->method != NORMKIT_L2 && op->eps_mode == NORMKIT_EPS_INSIDE;
}

/* What is added to gamma. */
static inline float gamma_addend(const normkit_op *op) {
    return op->flags & NORMKIT_GAMMA_PLUS_ONE ? 1 : -0.0F;
}

/* Adding -0 changes no bit, except when rounding down, where that is true of +0. This turns a -0
 * into whichever it is now, so that loops that add it agree with those that do not. */
static inline float harmless_if_zero(float addend) {
    volatile float zero = -0.0F;
    return -(zero - addend);
}

enum { LONGEST_ROW = (1 << 15) - 1 };
/* Four such pieces of f32 fit a first cache of 32 KiB. It is whole runs of sums on every set. */
enum { STAGGERED_OVERLAP = 7 * 8 * MAX_LANES };
/* The kernel for 8-bit rows takes whole registers. It keeps beta in the scratch, and gamma too if
 * that is absent or has an addend. */
enum { SHORTEST_8_BIT_ROW = 2 * MAX_LANES, MOST_8_BIT_PARAMETERS = SMALL_STACK ? 1536 : 6144 };

/* Rows that are each a group, of up to LONGEST_ROW elements. */
struct rows {
    const normkit_op *op;
    const struct row_loops *loops;  /* NULL for 8-bit data. */
    struct format x_steps, y_steps; /* Of 8-bit data. */
    int64_t length;
    /* Forward leaves x + addend in `sum`, which may be `out`. Backward adds addend to dx. */
    struct strip x, dy, addend, sum, out;
    struct strip unsloped_dy; /* As it was before an activation's slopes, which could make it 0. */
    const void *gamma, *beta; /* Contiguous. NULL is 1 and 0. */
    bool is_f32;
    bool stored_parameters; /* gamma and beta have x's type, which is not f32. */
    float gamma_addend;
    bool arranged; /* Backward sets this, with a gamma of its own. */
    float *spare;  /* Room to arrange them, of `spare_floats`. */
    int64_t spare_floats;
    enum streaming stream;
    bool far;      /* As for a tile. */
    bool in_pairs; /* Forward writes two plain f32 rows at once, where there is a loop for that. */
    /* The elements of such a row that are written before the next row's sums start: none, all, or
     * all but STAGGERED_OVERLAP. */
    int64_t lead;
    /* One for each row. Backward reads the statistics. Forward sets MEAN_HI and SPREAD, if there is
     * any data. Both may run on to the end of a batch. */
    struct groups groups;
    /* If present, short rows read these records in place of `groups`, from row `first` on. */
    struct strip moments;
    bool pivoted;         /* In backward, some MEAN_HI is not 0. */
    struct totals totals; /* Of dgamma and dbeta, if it has any arrays. */
    float *parts;         /* Zeros, before and after: `row_pitch` for each of those arrays. */
};

/* These limits on var keep the squares, rstd and xhat within f32's normal range, as eps <= 1. */
#define LEAST_VAR 0x1p-60
#define MOST_VAR 0x1p80

/* Where a rows kernel stopped: at the end, or after a batch that has rows in doubt. */
struct progress {
    int64_t end;
    int count;       /* Of the last batch. */
    uint32_t doubts; /* A bit for each of its rows whose output was left alone. */
};

static inline int64_t row_pitch(int64_t length) {
    return (length + MAX_LANES - 1) / MAX_LANES * MAX_LANES;
}

#endif
