/* Between backward's loops over rows: from sums to coefficients, and from parts to totals. */
#ifndef NORMKIT_CPU_KERNELS_SETTLE_BACKWARD_H
#define NORMKIT_CPU_KERNELS_SETTLE_BACKWARD_H

#include "cpu/kernels/batches.h"
#include "cpu/kernels/dx.h"

/* Such rows, with gamma and the parts, outgrow the first-level cache. Two at a time halve the trips
 * to the second for those. Shorter ones would lose more, by confusing the prefetcher. */
enum { LEAST_PAIRED_BYTES = 8192 };
/* Of a batch. A block's first and last take the loop that asks, which is twice as slow on AVX2. */
enum { MOST_BACKWARD_ROWS = REG_LANES == 8 ? 8 : MAX_BATCH };

/* Sums that fit show mean|g| to be above 2^-84. With this gain, flushing a subnormal dx then costs
 * 4u of the bound's rstd mean|g| for 16-bit data. */
#define LEAST_GAIN 0x1p-26

/* A row whose numbers are well within the limits is *plain*. Any other is flagged for the tests
 * that the general path has. */
#define MOST_PLAIN_SIZE 0x1p60
#define LEAST_PLAIN_SUM 0x1p-60

struct row_gradient {
    double g_xhat, slope, bias;
};

INLINE struct row_gradient gradient_of_row(const struct pipeline *pipeline, int64_t row,
                                           bool centered, double g_d, double g) {
    const struct groups *groups = &pipeline->rows.groups;
    double rstd = field_of(groups, GROUP_RSTD)[row], rest = -field_of(groups, MEAN_LO)[row];
    /* What dx loses for each unit of a sum. L2 has sums where the others have means. */
    double loss = -field_of(groups, DX_GAIN)[row];
    if (pipeline->rows.op->method != NORMKIT_L2) loss /= field_of(groups, COUNT)[row];
    double g_xhat = (centered ? rest * g + g_d : g_d) * rstd;
    double slope = g_xhat * (field_of(groups, MEAN_G_XHAT)[row] * rstd * loss);
    return (struct row_gradient){g_xhat, slope, centered ? g * loss + rest * slope : slope};
}

INLINE dreg lanes_of_field(const struct groups *groups, enum group_field field, int64_t row) {
    return dreg_load(field_of(groups, field) + row);
}

/* As settle_long_row, for the rows from `row` on that fill a dreg. Returns their flags. */
INLINE unsigned settle_gradients(struct pipeline *pipeline, const struct groups *groups,
                                 int64_t row, int place) {
    const dreg zero = dreg_splat(0);
    dreg rstd = lanes_of_field(groups, GROUP_RSTD, row),
         gain = lanes_of_field(groups, DX_GAIN, row);
    dreg loss = dreg_sub(zero, gain), count = lanes_of_field(groups, COUNT, row);
    if (pipeline->rows.op->method != NORMKIT_L2) loss = dreg_div(loss, count);
    dreg weight = dreg_mul(dreg_mul(lanes_of_field(groups, MEAN_G_XHAT, row), rstd), loss);
    dreg g_xhat = dreg_load(pipeline->g_d + place), slope, sizes = gain;
    unsigned plain = dreg_less(dreg_splat(LEAST_GAIN), gain) & ~dreg_less(count, dreg_splat(1)) &
                     ~dreg_less(zero, lanes_of_field(groups, EXTREME, row));
    if (pipeline->centered) {
        dreg g = dreg_load(pipeline->g + place);
        dreg rest = dreg_sub(zero, lanes_of_field(groups, MEAN_LO, row));
        g_xhat = dreg_mul(dreg_add(dreg_mul(rest, g), g_xhat), rstd);
        slope = dreg_mul(g_xhat, weight);
        dreg bias = dreg_add(dreg_mul(g, loss), dreg_mul(rest, slope));
        set_coefficient(pipeline, PIVOT, place, lanes_of_field(groups, MEAN_HI, row));
        set_coefficient(pipeline, OFFSET, place, dreg_mul(rest, rstd));
        set_coefficient(pipeline, BIAS, place, bias);
        sizes = dreg_add(dreg_add(sizes, dreg_abs(g)), dreg_abs(bias));
        plain &= dreg_less(dreg_splat(FLT_MIN), dreg_abs(bias));
    } else {
        g_xhat = dreg_mul(g_xhat, rstd);
        slope = dreg_mul(g_xhat, weight);
    }
    set_coefficient(pipeline, SLOPE, place, rstd);
    set_coefficient(pipeline, WEIGHT, place, gain);
    set_coefficient(pipeline, DX_SLOPE, place, slope);
    slope = dreg_abs(slope), g_xhat = dreg_abs(g_xhat);
    plain &= dreg_less(dreg_add(dreg_add(sizes, g_xhat), slope), dreg_splat(MOST_PLAIN_SIZE)) &
             dreg_less(dreg_splat(FLT_MIN), slope) & dreg_less(dreg_splat(LEAST_PLAIN_SUM), g_xhat);
    return plain ^ EVERY_LANE;
}

INLINE void empty_step(double *totals, float *part, bool alternate, int count) {
    vec sums = vec_load(part, LANES);
    if (alternate) sums = vec_interleaved(sums);
    if (alternate || count < LANES) {
        add_lanes(&(struct run){.sums = {sums}}, PRODUCTS, &(struct totals){.data = totals}, 0,
                  count);
    } else {
#pragma GCC unroll 4
        for (int i = 0; i < LANES; i += DREG_LANES)
            dreg_store(totals + i, dreg_add(dreg_load(totals + i), dreg_load_f32(part + i)));
    }
    vec_store(part, vec_splat(0), LANES, false);
}

static __attribute__((noinline)) void empty_parts(struct pipeline *pipeline, int64_t end) {
    const struct rows rows = pipeline->rows;
    bool alternate = rows.loops->arrange;
    int rest = (int)((uint64_t)rows.length % LANES);
    pipeline->emptied = end;
    for (int sum = PRODUCTS; sum < rows.totals.arrays; sum++) {
        double *totals = total_of(&rows.totals, sum), *last = totals + rows.length - rest;
        float *part = part_at(&rows, rows.totals.arrays, sum, 0);
        for (; totals < last; totals += LANES, part += rows.totals.arrays * LANES)
            empty_step(totals, part, alternate, LANES);
        if (rest) empty_step(totals, part, alternate, rest);
    }
}

/* The rows before `first` have been written. */
INLINE void limit_parts(struct pipeline *pipeline, int64_t first, int count) {
    if (first + count - pipeline->emptied > (pipeline->rows.is_f32 ? 24 : 128))
        empty_parts(pipeline, first);
}

static void settle_short_rows(struct pipeline *pipeline, int64_t first, int count) {
    for (int sum = PRODUCTS; sum <= (pipeline->centered ? TERMS : PRODUCTS); sum++) {
        double *totals = sum == TERMS ? pipeline->g : pipeline->g_d;
        for (int i = 0; pipeline->brief && i < count; i += REG_LANES) {
            reg sums = reg_sums(pipeline->lanes[sum].brief + i);
            dreg_store(totals + i, dreg_low(sums));
            dreg_store(totals + i + DREG_LANES, dreg_high(sums));
        }
        for (int i = 0; !pipeline->brief && i < count; i += DREG_LANES)
            dreg_store(totals + i, dreg_sums(pipeline->lanes[sum].wide + i));
    }
    const struct groups groups = pipeline->rows.groups;
    uint32_t flags = 0;
    for (int i = 0; i < count; i += DREG_LANES)
        flags |= settle_gradients(pipeline, &groups, first + i, i) << i;
    pipeline->flags = flags & first_rows(count);
    limit_parts(pipeline, first, count);
}

INLINE double lesser(double a, double b) { return a < b ? a : b; }

INLINE void settle_long_row(struct pipeline *pipeline, int64_t row, int place, bool centered) {
    const struct groups *groups = &pipeline->rows.groups;
    double rstd = field_of(groups, GROUP_RSTD)[row], gain = field_of(groups, DX_GAIN)[row];
    double g = centered ? dreg_sum(pipeline->lanes[TERMS].wide[place]) : 0;
    double g_d = dreg_sum(pipeline->lanes[PRODUCTS].wide[place]);
    struct row_gradient dx = gradient_of_row(pipeline, row, centered, g_d, g);
    if (!(fabs(dx.slope) + fabs(dx.bias) + fabs(dx.g_xhat) + fabs(g) + gain < MOST_PLAIN_SIZE &&
          lesser(fabs(dx.slope), fabs(dx.bias)) > FLT_MIN && gain > LEAST_GAIN &&
          fabs(dx.g_xhat) > LEAST_PLAIN_SUM && field_of(groups, COUNT)[row] >= 1 &&
          field_of(groups, EXTREME)[row] <= 0)) {
        pipeline->g[place] = g;
        pipeline->g_d[place] = g_d;
        pipeline->flags |= 1U << place;
    }
    pipeline->coefficients[SLOPE][place] = (float)rstd;
    pipeline->coefficients[WEIGHT][place] = (float)gain;
    pipeline->coefficients[DX_SLOPE][place] = (float)dx.slope;
    if (!centered) return;
    pipeline->coefficients[PIVOT][place] = (float)field_of(groups, MEAN_HI)[row];
    pipeline->coefficients[OFFSET][place] = (float)(-field_of(groups, MEAN_LO)[row] * rstd);
    pipeline->coefficients[BIAS][place] = (float)dx.bias;
}

INLINE void settle_long_rows(struct pipeline *pipeline, int64_t first, int count, bool centered) {
    pipeline->flags = 0;
    for (int place = 0; place < (HAS_PAIRS && !centered ? count : 1); place++)
        settle_long_row(pipeline, first + place, place, centered);
    limit_parts(pipeline, first, count);
}

static void settle_long_rms(struct pipeline *pipeline, int64_t first, int count) {
    settle_long_rows(pipeline, first, count, false);
}

static void settle_long_centered(struct pipeline *pipeline, int64_t first, int count) {
    settle_long_rows(pipeline, first, count, true);
}

static inline int64_t run_backward(struct pipeline *pipeline, struct turn_of_rows turn) {
    return (turn.summed < 0 || turn.written < 0 ? pipeline->general : pipeline->usual)(pipeline,
                                                                                       &turn);
}

INLINE void choose_backward_loops(struct pipeline *pipeline) {
    const struct rows *rows = &pipeline->rows;
    bool centered = pipeline->centered;
    row_loop *const *forms = rows->loops->backward[!centered       ? NO_MEAN
                                                   : rows->pivoted ? MEAN_WITH_PIVOT
                                                                   : MEAN_WITHOUT_PIVOT];
    pipeline->usual = pipeline->general = forms[ANY_ROWS];
    if (rows->addend.data) return;
    if (rows->totals.arrays == 0) pipeline->usual = rows->loops->dx_alone[centered];
    if (rows->totals.arrays == 1 + centered) pipeline->usual = forms[pipeline->form];
}

/* Sums that do not fit are no cause for doubt if the products are 0 because one side is padding,
 * and not by an underflow. */
static bool is_backward_in_doubt(struct pipeline *pipeline, int64_t row, int place) {
    const struct rows *rows = &pipeline->rows;
    const struct groups *groups = &rows->groups;
    double g = pipeline->centered ? pipeline->g[place] : 0, g_d = pipeline->g_d[place];
    struct row_gradient dx = gradient_of_row(pipeline, row, pipeline->centered, g_d, g);
    if (field_of(groups, EXTREME)[row] > 0 || field_of(groups, COUNT)[row] < 1 ||
        is_outside(field_of(groups, DX_GAIN)[row], rows->is_f32 ? FLT_MIN : LEAST_GAIN, 0x1p127) ||
        is_outside(dx.slope, FLT_MIN, 0x1p60) || is_outside(dx.bias, FLT_MIN, 0x1p120))
        return true;
    if (fits_f32(g, dx.g_xhat)) return false;
    if (g_d != 0) return true;
    if (g == 0 && is_all_zeros(rows, rows->unsloped_dy, row)) return false;
    if (field_of(&rows->groups, MEAN_HI)[row] != 0 || !is_all_zeros(rows, rows->x, row))
        return true;
    if (!pipeline->centered) {
        rows->loops->backward[MEAN_WITH_PIVOT][ANY_ROWS](pipeline,
                                                         &(struct turn_of_rows){row, -1, 0, 1});
        g = pipeline->brief ? reg_sum(pipeline->lanes[TERMS].brief[0])
                            : dreg_sum(pipeline->lanes[TERMS].wide[0]);
    }
    return !terms_fit_f32(fabs(g));
}

static uint32_t find_backward_doubts(struct pipeline *pipeline, int64_t first, int count) {
    uint32_t doubts = 0;
    for (int place = 0; place < count; place++)
        if (pipeline->flags >> place & 1)
            doubts |= (uint32_t)is_backward_in_doubt(pipeline, first + place, place) << place;
    return doubts;
}

static struct progress differentiate_rows(const struct rows *rows, int64_t first) {
    struct pipeline pipeline;
    start_pipeline(&pipeline, rows, first, 2, rows->length <= 8 * LANES,
                   rows->length <= BATCHED_LENGTH ? MOST_BACKWARD_ROWS : 1);
    /* The lanes' order decides the sums' bits, so every loop takes bf16 alternately, or none. */
    if (rows->loops->arrange && rows->gamma && !rows->stored_parameters) {
        pipeline.rows.arranged = arrange_parameters(&pipeline, first, false);
        if (pipeline.rows.arranged)
            pipeline.rows.gamma = pipeline.arranged[0];
        else
            pipeline.form = ANY_ROWS;
    }
    if (pipeline.batch > 1) pad_last_batch(rows->groups);
    choose_backward_loops(&pipeline);
    pipeline.settle = pipeline.batch > 1  ? settle_short_rows
                      : pipeline.centered ? settle_long_centered
                                          : settle_long_rms;
    if (HAS_PAIRS && !pipeline.centered && rows->totals.arrays &&
        rows->length * stored_size(rows) >= LEAST_PAIRED_BYTES)
        pipeline.batch = 2;
    pipeline.emptied = first;
    struct progress done =
        run_batches(&pipeline, (struct direction){run_backward, find_backward_doubts}, first);
    empty_parts(&pipeline, done.end);
    return done;
}

#endif
