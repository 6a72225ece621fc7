/* Between backward's loops over rows: from sums to coefficients, and from parts to totals. */
#ifndef NORMKIT_CPU_KERNELS_SETTLE_BACKWARD_H
#define NORMKIT_CPU_KERNELS_SETTLE_BACKWARD_H

#include "cpu/kernels/batches.h"

/* Such rows, with gamma and the parts, outgrow the first-level cache. Two at a time halve the trips
 * to the second for those. Shorter ones would lose more, by confusing the prefetcher. */
enum { LEAST_PAIRED_BYTES = 8192 };

/* Sums that fit show mean|g| to be above 2^-84. With this gain, flushing a subnormal dx then costs
 * 4u of the bound's rstd mean|g| for 16-bit data. */
#define LEAST_GAIN 0x1p-26

/* The bits of the lanes that would overflow, or lose bits to underflow, in f32. */
INLINE unsigned lanes_outside(dreg v, double least, double most) {
    return lanes_within(dreg_abs(v), 0, least) | dreg_less(dreg_splat(most), dreg_abs(v));
}

INLINE dreg read_field(const struct pipeline *pipeline, enum group_field field, int64_t row,
                       bool alone) {
    const double *from = field_of(&pipeline->rows.groups, field) + row;
    return alone ? dreg_splat(*from) : dreg_load(from);
}

/* A row that is `alone` has its sums in every lane. The tests are those of set_narrow_dx and
 * fits_f32, which the general path has. */
INLINE unsigned settle_gradients(struct pipeline *pipeline, int64_t row, int place, bool alone,
                                 bool centered, dreg g_d, dreg g) {
    dreg rstd = read_field(pipeline, GROUP_RSTD, row, alone), zero = dreg_splat(0);
    dreg gain = read_field(pipeline, DX_GAIN, row, alone);
    dreg rest = centered ? dreg_sub(zero, read_field(pipeline, MEAN_LO, row, alone)) : zero;
    dreg g_xhat = dreg_mul(centered ? dreg_fma(rest, g, g_d) : g_d, rstd);
    /* What dx loses for each unit of a sum. L2 has sums where the others have means. */
    dreg loss = dreg_sub(zero, gain), count = read_field(pipeline, COUNT, row, alone);
    if (pipeline->rows.op->method != NORMKIT_L2) loss = dreg_div(loss, count);
    dreg k = read_field(pipeline, MEAN_G_XHAT, row, alone);
    dreg slope = dreg_mul(g_xhat, dreg_mul(dreg_mul(k, rstd), loss));
    set_coefficient(pipeline, SLOPE, place, rstd);
    set_coefficient(pipeline, WEIGHT, place, gain);
    set_coefficient(pipeline, DX_SLOPE, place, slope);
    dreg_store(pipeline->g + place, g);
    dreg_store(pipeline->g_d + place, g_d);
    unsigned misfits = lanes_outside(gain, pipeline->rows.is_f32 ? FLT_MIN : LEAST_GAIN, 0x1p127) |
                       lanes_outside(slope, FLT_MIN, 0x1p60) |
                       dreg_less(zero, read_field(pipeline, EXTREME, row, alone)) |
                       dreg_less(count, dreg_splat(1));
    if (centered) {
        dreg bias = dreg_fma(g, loss, dreg_mul(rest, slope));
        set_coefficient(pipeline, PIVOT, place, read_field(pipeline, MEAN_HI, row, alone));
        set_coefficient(pipeline, OFFSET, place, dreg_mul(rest, rstd));
        set_coefficient(pipeline, BIAS, place, bias);
        misfits |= lanes_outside(bias, FLT_MIN, 0x1p120);
    }
    pipeline->misfits |= (alone ? misfits & 1 : misfits) << place;
    dreg size = dreg_abs(g_xhat);
    unsigned fits = lanes_within(dreg_add(size, dreg_abs(g)), 0x1p-60, 0x1p80) &
                    dreg_less(dreg_splat(0x1p-80), size);
    return misfits | (fits ^ EVERY_LANE);
}

INLINE unsigned settle_gradient_lanes(struct pipeline *pipeline, int64_t first, int place,
                                      bool centered, dreg g_d, dreg g) {
    return settle_gradients(pipeline, first + place, place, false, centered, g_d, g);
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
    pipeline->misfits = 0;
    settle_batch(pipeline, first, count, pipeline->centered, settle_gradient_lanes);
    limit_parts(pipeline, first, count);
}

/* It spoils the places after its own. */
static __attribute__((noinline, cold)) void
settle_alone_with_care(struct pipeline *pipeline, int64_t row, int place, double g_d, double g) {
    unsigned flags = settle_gradients(pipeline, row, place, true, pipeline->centered,
                                      dreg_splat(g_d), dreg_splat(g));
    pipeline->flags |= (flags & 1) << place;
}

INLINE double lesser(double a, double b) { return a < b ? a : b; }

/* The next row waits for this, so a row that is well within all the limits takes a short cut. */
INLINE void settle_long_row(struct pipeline *pipeline, int64_t row, int place, bool centered) {
    const struct groups *groups = &pipeline->rows.groups;
    double rstd = field_of(groups, GROUP_RSTD)[row], gain = field_of(groups, DX_GAIN)[row];
    double rest = -field_of(groups, MEAN_LO)[row], count = field_of(groups, COUNT)[row];
    double loss = pipeline->rows.op->method == NORMKIT_L2 ? -gain : -gain / count;
    double g = centered ? dreg_sum(pipeline->lanes[TERMS].wide[place]) : 0;
    double g_d = dreg_sum(pipeline->lanes[PRODUCTS].wide[place]);
    double g_xhat = (centered ? rest * g + g_d : g_d) * rstd;
    double slope = g_xhat * (field_of(groups, MEAN_G_XHAT)[row] * rstd * loss);
    double bias = centered ? g * loss + rest * slope : slope;
    if (!(fabs(slope) + fabs(bias) + fabs(g_xhat) + fabs(g) + gain < 0x1p60 &&
          lesser(fabs(slope), fabs(bias)) > FLT_MIN && gain > LEAST_GAIN &&
          fabs(g_xhat) > 0x1p-60 && count >= 1 && field_of(groups, EXTREME)[row] <= 0)) {
        settle_alone_with_care(pipeline, row, place, g_d, g);
        return;
    }
    pipeline->coefficients[SLOPE][place] = (float)rstd;
    pipeline->coefficients[WEIGHT][place] = (float)gain;
    pipeline->coefficients[DX_SLOPE][place] = (float)slope;
    if (!centered) return;
    pipeline->coefficients[PIVOT][place] = (float)field_of(groups, MEAN_HI)[row];
    pipeline->coefficients[OFFSET][place] = (float)(rest * rstd);
    pipeline->coefficients[BIAS][place] = (float)bias;
}

INLINE void settle_long_rows(struct pipeline *pipeline, int64_t first, int count, bool centered) {
    pipeline->flags = pipeline->misfits = 0;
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
    if (pipeline->misfits >> place & 1 || pipeline->g_d[place] != 0) return true;
    double g = pipeline->g[place];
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
                   rows->length <= BATCHED_LENGTH);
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
