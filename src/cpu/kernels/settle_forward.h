/* Between forward's loops over rows: from sums to coefficients, and which sums to form.
 *
 * Rows whose mean is too large for sums in f32 are summed in f64: again if they are few, and from
 * the start while they are most. Among short f32 rows that would happen too often, so those are
 * always summed in f64. */
#ifndef NORMKIT_CPU_KERNELS_SETTLE_FORWARD_H
#define NORMKIT_CPU_KERNELS_SETTLE_FORWARD_H

#include "cpu/kernels/batches.h"

/* Of mean^2 / var, for sums in f32. It is below their slack, so they never need a pivot. */
enum { MOST_OFFSET_OF_16_BITS = 9, MOST_OFFSET_OF_LONG_BF16 = FORWARD_SLACK_OF_16_BITS - 1 };

INLINE void keep_moments(const struct pipeline *pipeline, int64_t row, dreg mean, dreg spread) {
    const struct groups *groups = &pipeline->rows.groups;
    if (!groups->data) return;
    dreg_store(field_of(groups, MEAN_HI) + row, mean);
    dreg_store(field_of(groups, SPREAD) + row, spread);
}

struct some_moments {
    dreg mean, spread, var;
};

INLINE struct some_moments moments_of(const struct pipeline *pipeline, int64_t row, bool centered,
                                      dreg squares, dreg sum) {
    dreg share = dreg_splat(pipeline->share), mean = centered ? dreg_mul(sum, share) : sum;
    dreg spread = centered ? dreg_sub(squares, dreg_mul(sum, mean)) : squares;
    keep_moments(pipeline, row, mean, spread);
    return (struct some_moments){mean, spread, dreg_mul(spread, share)};
}

/* Gives each lane the line and the flag that settle_row would. */
INLINE unsigned settle_lanes(struct pipeline *pipeline, int64_t first, int place, bool centered,
                             dreg squares, dreg terms) {
    const struct eps_terms *eps = &pipeline->eps;
    struct some_moments rows = moments_of(pipeline, first + place, centered, squares, terms);
    dreg root = dreg_sqrt(
        dreg_add(dreg_mul(rows.spread, dreg_splat(pipeline->var_share)), dreg_splat(eps->inside)));
    if (__builtin_expect(!pipeline->is_usual, 0)) root = dreg_add(root, dreg_splat(eps->outside));
    dreg rstd = dreg_div(dreg_splat(1), dreg_max(dreg_splat(eps->floor), root));
    set_coefficient(pipeline, SLOPE, place, rstd);
    unsigned sure = lanes_within(rows.var, LEAST_VAR, MOST_VAR);
    if (!centered) return sure ^ EVERY_LANE;

    dreg square = dreg_mul(rows.mean, rows.mean), pivot = dreg_splat(0);
    dreg limit = dreg_mul(dreg_splat(pipeline->slack), rows.var);
    if (__builtin_expect(dreg_less(limit, square), 0)) {
        /* Scaled so that no excess is lost in f32. */
        dreg excess = dreg_mul(dreg_sub(square, limit), dreg_splat(0x1p100));
        pivot = dreg_low(reg_if_less(reg_splat(0), reg_narrowed(excess, pivot),
                                     reg_narrowed(rows.mean, pivot), reg_splat(0)));
        pipeline->form = ANY_ROWS;
    }
    set_coefficient(pipeline, PIVOT, place, pivot);
    set_coefficient(pipeline, OFFSET, place, dreg_mul(dreg_sub(pivot, rows.mean), rstd));
    sure &= dreg_less(dreg_mul(dreg_splat(pipeline->accepted.least), rows.var), square) &
            dreg_less(square, dreg_mul(dreg_splat(pipeline->accepted.most), rows.var));
    return sure ^ EVERY_LANE;
}

/* Returns the row's flag. */
static bool settle_alone(struct pipeline *pipeline, int64_t row, int place) {
    struct row_line line;
    dreg terms = pipeline->centered ? pipeline->lanes[TERMS].wide[place] : dreg_splat(0);
    bool flagged = settle_row(pipeline, row, pipeline->centered,
                              pipeline->lanes[PRODUCTS].wide[place], terms, &line);
    keep_line(pipeline, place, line);
    return flagged;
}

/* A row of zeros may have any rstd that is finite, and the others have a far larger var. */
INLINE float narrow_eps(struct eps_terms eps) {
    return eps.inside > 0x1p-120 ? (float)eps.inside : 0x1p-120F;
}

INLINE unsigned lanes_in_range(reg var) {
    return reg_less(reg_splat(LEAST_VAR), var) & reg_less(var, reg_splat(MOST_VAR));
}

/* Brief rows of RMS norm, where the bounds have room for settling in f32. */
static void settle_brief_squares(struct pipeline *pipeline, int64_t first, int count) {
    reg eps = reg_splat(narrow_eps(pipeline->eps));
    reg share = reg_splat((float)pipeline->share);
    uint32_t sure = 0;
    for (int i = 0; i < count; i += REG_LANES) {
        reg squares = reg_sums(pipeline->lanes[PRODUCTS].brief + i), var = reg_mul(squares, share);
        reg_store(pipeline->coefficients[SLOPE] + i,
                  reg_div(reg_splat(1), reg_sqrt(reg_fma(squares, share, eps))));
        sure |= lanes_in_range(var) << i;
        keep_moments(pipeline, first + i, dreg_splat(0), dreg_low(squares));
        keep_moments(pipeline, first + i + DREG_LANES, dreg_splat(0), dreg_high(squares));
    }
    pipeline->flags = ~sure & first_rows(count);
}

/* About a mean, a batch's sums lose next to nothing of the bound: they are in f64, or of 16-bit
 * data. So only what cancels is done in f64. rstd is then off by up to 3.5u, and the offset by
 * 2u of a mean that is within 2 deviations of the pivot. */
INLINE void settle_centered(struct pipeline *pipeline, int64_t first, int count, bool brief) {
    const reg inside = reg_splat(narrow_eps(pipeline->eps)), zero = reg_splat(0);
    const reg slack = reg_splat((float)slack_for(!brief, false));
    const reg most = reg_splat(brief ? MOST_OFFSET_OF_16_BITS : EXACT_AMPLIFICATION);
    uint32_t sure = 0;
    for (int i = 0; i < count; i += REG_LANES) {
        const int next = i + DREG_LANES;
        struct some_moments low, high;
        if (brief) {
            reg squares = reg_sums(pipeline->lanes[PRODUCTS].brief + i);
            reg sums = reg_sums(pipeline->lanes[TERMS].brief + i);
            low = moments_of(pipeline, first + i, true, dreg_low(squares), dreg_low(sums));
            high = moments_of(pipeline, first + next, true, dreg_high(squares), dreg_high(sums));
        } else {
            const dreg *squares = pipeline->lanes[PRODUCTS].wide,
                       *sums = pipeline->lanes[TERMS].wide;
            low = high =
                moments_of(pipeline, first + i, true, dreg_sums(squares + i), dreg_sums(sums + i));
            if (__builtin_expect(next < count, 1))
                high = moments_of(pipeline, first + next, true, dreg_sums(squares + next),
                                  dreg_sums(sums + next));
        }
        reg mean = reg_narrowed(low.mean, high.mean), var = reg_narrowed(low.var, high.var);
        reg root = reg_sqrt(reg_add(var, inside));
        if (__builtin_expect(!pipeline->is_usual, 0))
            root = reg_max(reg_splat((float)pipeline->eps.floor),
                           reg_add(root, reg_splat((float)pipeline->eps.outside)));
        reg rstd = reg_div(reg_splat(1), root), square = reg_mul(mean, mean);
        reg pivot = zero, rest = reg_sub(zero, mean), limit = reg_mul(var, slack);
        if (!brief && __builtin_expect(reg_less(limit, square), 0)) {
            reg dropped = reg_narrowed(dreg_sub(dreg_low(mean), low.mean),
                                       dreg_sub(dreg_high(mean), high.mean));
            pivot = reg_if_less(limit, square, mean, zero);
            rest = reg_if_less(limit, square, dropped, rest);
            pipeline->form = ANY_ROWS;
        }
        reg_store(pipeline->coefficients[PIVOT] + i, pivot);
        reg_store(pipeline->coefficients[SLOPE] + i, rstd);
        reg_store(pipeline->coefficients[OFFSET] + i, reg_mul(rest, rstd));
        sure |= (lanes_in_range(var) & reg_less(square, reg_mul(var, most))) << i;
    }
    pipeline->flags = ~sure & first_rows(count);
}

static void settle_exact_centered(struct pipeline *pipeline, int64_t first, int count) {
    settle_centered(pipeline, first, count, false);
}

static void settle_brief_centered(struct pipeline *pipeline, int64_t first, int count) {
    settle_centered(pipeline, first, count, true);
}

INLINE void settle_batch(struct pipeline *pipeline, int64_t first, int count, bool centered) {
    uint32_t flags = 0;
    for (int i = 0; pipeline->brief && i < count; i += REG_LANES) {
        reg products = reg_sums(pipeline->lanes[PRODUCTS].brief + i);
        reg terms = centered ? reg_sums(pipeline->lanes[TERMS].brief + i) : reg_splat(0);
        int high = i + DREG_LANES;
        flags |= settle_lanes(pipeline, first, i, centered, dreg_low(products), dreg_low(terms))
                 << i;
        if (high >= count) break;
        flags |=
            settle_lanes(pipeline, first, high, centered, dreg_high(products), dreg_high(terms))
            << high;
    }
    for (int i = 0; !pipeline->brief && i < count; i += DREG_LANES) {
        dreg products = dreg_sums(pipeline->lanes[PRODUCTS].wide + i);
        dreg terms = centered ? dreg_sums(pipeline->lanes[TERMS].wide + i) : dreg_splat(0);
        flags |= settle_lanes(pipeline, first, i, centered, products, terms) << i;
    }
    pipeline->flags = flags & first_rows(count);
}

static void settle_batch_of_squares(struct pipeline *pipeline, int64_t first, int count) {
    settle_batch(pipeline, first, count, false);
}

static void settle_long_centered_batch(struct pipeline *pipeline, int64_t first, int count) {
    if (pipeline->brief) __builtin_unreachable();
    settle_batch(pipeline, first, count, true);
}

static void settle_each_row(struct pipeline *pipeline, int64_t first, int count) {
    pipeline->flags = settle_alone(pipeline, first, 0);
    if (count > 1) pipeline->flags |= (uint32_t)settle_alone(pipeline, first + 1, 1) << 1;
}

/* Sums in f64 that show a row to be `surely` off centre would have failed in f32 too. Only those
 * may be taken at once, so that a row's bits do not depend on which came first. */
INLINE void accept_sums(struct pipeline *pipeline, bool exact, bool surely) {
    pipeline->accepted = (struct offsets){surely ? 1.01 * pipeline->most_in_f32 : -1,
                                          exact ? EXACT_AMPLIFICATION : pipeline->most_in_f32};
}

static inline int64_t run_forward(struct pipeline *pipeline, struct turn_of_rows turn) {
    const struct row_loops *loops = pipeline->rows.loops;
    if (turn.summed < 0) return loops->write(pipeline, &turn);
    pipeline->exact = pipeline->always_exact || pipeline->next_exact;
    accept_sums(pipeline, pipeline->exact, pipeline->next_exact);
    enum row_sums sums = pipeline->exact ? EXACT_SUMS : pipeline->centered;
    row_loop *sweep = loops->sweep[sums][pipeline->form];
    /* With few registers, two plain loops are faster than one that asks at each step. Sums of 16
     * bits in f64 are rare, and have no sweep. */
    if (turn.written >= 0 && (!sweep || pipeline->odd_parameters ||
                              (pipeline->unarranged && pipeline->form != ANY_ROWS))) {
        loops->write(pipeline, &turn);
        loops->sum[sums](pipeline, &turn);
        pipeline->settle(pipeline, turn.summed, turn.count);
        return turn.summed;
    }
    return (turn.written < 0 ? loops->sum[sums] : sweep)(pipeline, &turn);
}

/* Returns those of the `chosen` rows that are still flagged. Their addend has been added. */
static uint32_t sum_again(struct pipeline *pipeline, int64_t first, uint32_t chosen,
                          enum row_sums sums) {
    struct rows *rows = &pipeline->rows;
    struct strip x = rows->x, addend = rows->addend;
    rows->x = pipeline->written;
    rows->addend.data = NULL;
    for (uint32_t rest = chosen; rest; rest &= rest - 1) {
        int place = __builtin_ctz(rest);
        rows->loops->sum[sums](pipeline, &(struct turn_of_rows){first + place, -1, place, 1});
    }
    rows->x = x;
    rows->addend = addend;
    accept_sums(pipeline, sums == EXACT_SUMS, false);
    uint32_t flags = 0;
    for (; chosen; chosen &= chosen - 1) {
        int place = __builtin_ctz(chosen);
        flags |= (uint32_t)settle_alone(pipeline, first + place, place) << place;
    }
    return flags;
}

static uint32_t find_forward_doubts(struct pipeline *pipeline, int64_t first, int count) {
    uint32_t flags = 0;
    for (uint32_t rest = pipeline->flags; rest; rest &= rest - 1) {
        int place = __builtin_ctz(rest);
        bool has_mean = pipeline->centered && pipeline->coefficients[OFFSET][place] != 0;
        if (has_mean || !is_all_zeros(&pipeline->rows, pipeline->written, first + place))
            flags |= UINT32_C(1) << place;
    }
    if (!flags || !pipeline->centered || pipeline->always_exact) return flags;
    int off_center = 0;
    if (pipeline->exact) {
        off_center = count - __builtin_popcount(flags);
        flags = sum_again(pipeline, first, flags, CENTERED_SUMS);
    }
    off_center += __builtin_popcount(flags);
    pipeline->next_exact = pipeline->is_long && 3 * off_center >= 2 * count &&
                           (count > 1 || pipeline->last_off_center == first - 1);
    if (!flags) return 0;
    pipeline->last_off_center = first;
    return sum_again(pipeline, first, flags, EXACT_SUMS);
}

/* forward_row.h has the reasons for the limits in these two. */
INLINE enum settling settling_for(const normkit_op *op, int64_t length, bool is_f32) {
    if (is_f32 && takes_mean(op) && length < BATCHED_LENGTH) return BATCH_IN_F64;
    if (length > forward_run_steps(is_f32) * LANES) return LONG_ROWS;
    /* Four lanes count as eight, which leaves room for a multiply-add that is not fused. */
    int64_t roundings = (length + LANES - 1) / LANES + (MANY_REGISTERS ? 5 : 4);
    if (is_f32 && (takes_mean(op) || roundings > 10)) return BATCH_IN_F64;
    bool has_room = !is_f32 || roundings <= (op->flags & NORMKIT_GAMMA_PLUS_ONE ? 6 : 8);
    return !takes_mean(op) && has_usual_rstd(op) && has_room ? BRIEF_IN_F32 : BRIEF_IN_F64;
}

INLINE double most_offset_in_f32(const normkit_op *op, bool is_f32, bool is_long,
                                 const struct row_loops *loops) {
    if (is_f32) return op->flags & NORMKIT_GAMMA_PLUS_ONE ? 1. / 3 : 1. / 2;
    return is_long && loops->is_bf16 ? MOST_OFFSET_OF_LONG_BF16 : MOST_OFFSET_OF_16_BITS;
}

static struct progress normalize_rows(const struct rows *rows, int64_t first) {
    const normkit_op *op = rows->op;
    struct pipeline pipeline;
    enum settling settling = settling_for(op, rows->length, rows->is_f32);
    pipeline.is_long = settling == LONG_ROWS;
    int arrays = rows->addend.data ? 3 : 1; /* That take room in the cache, beside y. */
    bool batched =
        !pipeline.is_long || (BATCHES_LONG_ROWS && fits_a_batch(rows, arrays * DREG_LANES));
    start_pipeline(&pipeline, rows, first, 1, settling == BRIEF_IN_F32 || settling == BRIEF_IN_F64,
                   batched ? MAX_BATCH : 1);
    pipeline.odd_parameters =
        rows->gamma_addend != 0 || (rows->beta != NULL) != (pipeline.centered && rows->gamma);
    if (pipeline.odd_parameters || (rows->stream && (rows->is_f32 || !STREAMS_PLAIN_16_BITS)))
        pipeline.form = ANY_ROWS;
    pipeline.unarranged = pipeline.form == F32_PARAMETERS && rows->loops->arrange &&
                          !arrange_parameters(&pipeline, first, pipeline.centered);
    if (pipeline.unarranged && (rows->far || MANY_REGISTERS)) pipeline.form = ANY_ROWS;
    if (WAITS_FOR_LOADS && rows->in_pairs && rows->is_f32 && pipeline.form != ANY_ROWS &&
        rows->length % (TREE_STEPS * LANES) == 0)
        pipeline.batch = 2;
    pipeline.written = rows->addend.data ? rows->sum : rows->x;
    pipeline.hasty = rows->out.data != pipeline.written.data && !rows->stream;
    pipeline.is_usual = has_usual_rstd(op);
    pipeline.settle = settling == BRIEF_IN_F32                ? settle_brief_squares
                      : pipeline.batch < DREG_LANES           ? settle_each_row
                      : !pipeline.centered                    ? settle_batch_of_squares
                      : BATCHES_LONG_ROWS && pipeline.is_long ? settle_long_centered_batch
                      : pipeline.brief                        ? settle_brief_centered
                                                              : settle_exact_centered;
    pipeline.eps = eps_terms_of(op->eps_mode, op->eps);
    /* Only a row of zeros is kept with a smaller deviation, and it may have any rstd. */
    if (pipeline.eps.floor < 0x1p-60) pipeline.eps.floor = 0x1p-60;
    pipeline.share = 1 / (double)rows->length;
    pipeline.var_share = op->method == NORMKIT_L2 ? 1 : pipeline.share;
    pipeline.slack = slack_for(rows->is_f32, false);
    pipeline.most_in_f32 = most_offset_in_f32(op, rows->is_f32, pipeline.is_long, rows->loops);
    pipeline.always_exact = rows->is_f32 && pipeline.centered && !pipeline.is_long;
    pipeline.next_exact = false;
    pipeline.last_off_center = -2;
    return run_batches(&pipeline, (struct direction){run_forward, find_forward_doubts}, first);
}

/* Makes the same choices for rows_lone.h, which takes no row that needs a pivot. */
static void prepare_lone(struct lone_rows *lone, const normkit_op *op, uint32_t present) {
    bool centered = takes_mean(op), plus_one = op->flags & NORMKIT_GAMMA_PLUS_ONE;
    lone->settling = settling_for(op, lone->length, lone->is_f32);
    bool batched = lone->settling != LONG_ROWS;
    enum lone_form form = present & BIT(RESIDUAL) ? LONE_ADDED : batched ? LONE_SHORT : LONE_LONG;
    lone->run = lone->loops->lone[centered][form];
    uint32_t parameters = present & (BIT(GAMMA) | BIT(BETA));
    bool plain = parameters == (BIT(GAMMA) | (centered ? BIT(BETA) : 0)) && !plus_one;
    lone->form = !plain ? ANY_ROWS : lone->stored_parameters ? STORED_PARAMETERS : F32_PARAMETERS;
    lone->gamma_addend = gamma_addend(op);

    lone->is_usual = has_usual_rstd(op);
    lone->eps = eps_terms_of(op->eps_mode, op->eps);
    lone->share = 1 / (double)lone->length;
    lone->var_share = op->method == NORMKIT_L2 ? 1 : lone->share;
    lone->narrow_share = (float)lone->share;
    lone->narrow_eps = narrow_eps(lone->eps);
    lone->most_in_f32 = most_offset_in_f32(op, lone->is_f32, !batched, lone->loops);
}

#endif
