/* Backward on short f32 rows, from saved moments to dx in one loop.
 *
 * Most of the work is on statistics there. Passes over a block would store and check each number
 * several times, and wait for their roots and divisions in turn. Here a batch of rows goes through
 * every stage, a step of its columns at a time. Its formulas are those of rows_backward.h, and its
 * sums round no more often. */
#ifndef NORMKIT_CPU_KERNELS_SHORT_ROWS_H
#define NORMKIT_CPU_KERNELS_SHORT_ROWS_H

#include "cpu/kernels/batches.h"
#include "cpu/kernels/quick_z.h"

/* Whether a row may be several steps, which takes 5 KiB more stack. One longer than 64 gains less,
 * and loses more where it is far. */
#define HAS_STEPS (REG_LANES >= 8 && !SMALL_STACK)
enum { LONGEST_SHORT_ROW = HAS_STEPS ? 64 : LANES };

/* A batch, before its sums. */
struct few_moments {
    double means[MAX_BATCH], squares[MAX_BATCH];        /* From the records. */
    double rstds[MAX_BATCH], weighted_rstds[MAX_BATCH]; /* The second is times k. */
    double rests[MAX_BATCH];                            /* The pivot less the mean. */
    float pivots[MAX_BATCH];
};

struct few_gradients {
    reg lanes[2][MAX_BATCH];
    float sums[2][MAX_BATCH];
    float slopes[MAX_BATCH], offsets[MAX_BATCH], dx_slopes[MAX_BATCH], biases[MAX_BATCH];
};

/* The `count` elements of a row from `column` on, and at most so many as the constant says. */
struct row_step {
    int column, count, most;
    bool lacks_mean; /* A constant, which spares some steps of RMS norm the terms that are 0. */
};

/* A record of another count, or with an exponent, is read as NaN. Rows past the last repeat it. */
INLINE void read_few(struct few_moments *few, const struct rows *rows, int64_t first, int count) {
    const int64_t step = rows->moments.stride * (int64_t)sizeof(double);
    const normkit_moments *record = moved_by(rows->moments.data, first * step);
    const double length = (double)rows->length;
    for (int i = 0; i < MAX_BATCH; record = moved_by(record, ++i < count ? step : 0)) {
        __builtin_prefetch(moved_by(record, AHEAD_BYTES));
        few->means[i] = record->mean_hi + record->mean_lo;
        few->squares[i] = record->squares_hi + record->squares_lo;
        int64_t bits[3];
        memcpy(bits, &record->exponent, sizeof *bits);
        memcpy(bits + 1, &record->count, sizeof *bits);
        memcpy(bits + 2, &length, sizeof *bits);
        if (__builtin_expect(bits[0] | (bits[1] ^ bits[2]), 0)) few->squares[i] = NAN;
    }
}

/* Returns a bit for each row that narrow_groups surely would not call extreme, given eps <= 1. */
INLINE uint32_t derive_few(struct few_moments *few, const struct rows *rows, double share) {
    const dreg mean_weight =
        dreg_splat(takes_mean(rows->op) ? MOST_NARROW_VAR / MOST_PIVOT : DBL_MAX);
    uint32_t plain = 0;
    for (int i = 0; i < MAX_BATCH; i += DREG_LANES) {
        dreg mean = dreg_load(few->means + i);
        dreg var = dreg_mul(dreg_load(few->squares + i), dreg_splat(share));
        dreg rstd = dreg_div(dreg_splat(1), dreg_sqrt(dreg_add(var, dreg_splat(rows->op->eps))));
        dreg_store(few->rstds + i, rstd);
        dreg_store(few->weighted_rstds + i, rstd);
        dreg_store_f32(few->pivots + i, mean);
        dreg_store(few->rests + i, dreg_sub(dreg_load_f32(few->pivots + i), mean));
        dreg sizes = dreg_fma(rstd, dreg_splat(MOST_NARROW_VAR / MOST_RSTD),
                              dreg_fma(dreg_abs(mean), mean_weight, var));
        plain |= (dreg_less(sizes, dreg_splat(MOST_NARROW_VAR)) & ~lanes_within(var, 0, PLAIN_VAR))
                 << i;
    }
    return plain;
}

/* In place of those two, where the passes have found the statistics. */
INLINE uint32_t copy_few(struct few_moments *few, const struct rows *rows, int64_t first) {
    const dreg zero = dreg_splat(0), length = dreg_splat((double)rows->length);
    uint32_t odd = 0;
    for (int i = 0; i < MAX_BATCH; i += DREG_LANES) {
        const struct groups some = {rows->groups.data + first + i, rows->groups.pitch, DREG_LANES};
        dreg rstd = dreg_load(field_of(&some, GROUP_RSTD));
        dreg_store(few->rstds + i, rstd);
        dreg_store(few->weighted_rstds + i,
                   dreg_mul(rstd, dreg_load(field_of(&some, MEAN_G_XHAT))));
        dreg_store_f32(few->pivots + i, dreg_load(field_of(&some, MEAN_HI)));
        dreg_store(few->rests + i, dreg_sub(zero, dreg_load(field_of(&some, MEAN_LO))));
        dreg miscount = dreg_abs(dreg_sub(dreg_load(field_of(&some, COUNT)), length));
        odd |= dreg_less(zero, dreg_add(miscount, dreg_load(field_of(&some, EXTREME)))) << i;
    }
    return ~odd;
}

/* Where `most` is one register, nothing reads the other. */
INLINE vec load_short_row(const float *from, struct row_step step) {
    if (step.most == LANES) return vec_load(from, step.count);
    return (vec){reg_load_bytes(from, step.count * (int)sizeof *from), reg_splat(0)};
}

INLINE vec short_deviation(const float *x, float pivot, struct row_step step) {
    vec values = load_short_row(x, step);
    return step.lacks_mean ? vec_held(values) : vec_sub(values, vec_splat(pivot));
}

INLINE vec times_and_plus(vec d, vec factor, float term, struct row_step step) {
    return step.lacks_mean ? vec_mul(d, factor) : vec_fma(d, factor, vec_splat(term));
}

INLINE void sum_few(struct few_gradients *few, const struct few_moments *moments,
                    const struct rows *rows, vec gamma, int64_t first, int count,
                    struct row_step step) {
    for (int i = 0; i < count; i++) {
        vec g = vec_mul(load_short_row(place_in(rows->dy, first + i, step.column), step), gamma);
        vec d =
            short_deviation(place_in(rows->x, first + i, step.column), moments->pivots[i], step);
        reg g_d = reg_mul(g.low, d.low);
        if (step.most == LANES) g_d = reg_fma(g.high, d.high, g_d);
        reg terms = step.most == LANES ? reg_add(g.low, g.high) : g.low;
        if (step.column) {
            g_d = reg_add(g_d, few->lanes[PRODUCTS][i]);
            terms = reg_add(terms, few->lanes[TERMS][i]);
        }
        few->lanes[PRODUCTS][i] = g_d;
        few->lanes[TERMS][i] = terms;
    }
}

/* Returns a bit for each row whose sums and coefficients are well within the range of f32. */
INLINE uint32_t settle_few(struct few_gradients *few, const struct few_moments *moments,
                           bool centered, double share) {
    for (int i = 0; i < 2 * MAX_BATCH; i += REG_LANES)
        reg_store(few->sums[i / MAX_BATCH] + i % MAX_BATCH,
                  reg_sums(few->lanes[i / MAX_BATCH] + i % MAX_BATCH));
    uint32_t plain = 0;
    for (int i = 0; i < MAX_BATCH; i += DREG_LANES) {
        dreg rstd = dreg_load(moments->rstds + i), rest = dreg_load(moments->rests + i);
        dreg g = dreg_mul(dreg_load_f32(few->sums[TERMS] + i), dreg_splat(centered));
        dreg g_xhat = dreg_mul(dreg_fma(rest, g, dreg_load_f32(few->sums[PRODUCTS] + i)), rstd);
        dreg loss = dreg_mul(rstd, dreg_splat(-share));
        dreg slope = dreg_mul(g_xhat, dreg_mul(dreg_load(moments->weighted_rstds + i), loss));
        dreg bias = dreg_fma(g, loss, dreg_mul(rest, slope));
        dreg_store_f32(few->slopes + i, rstd);
        dreg_store_f32(few->offsets + i, dreg_mul(rest, rstd));
        dreg_store_f32(few->dx_slopes + i, slope);
        dreg_store_f32(few->biases + i, bias);
        slope = dreg_abs(slope), bias = dreg_abs(bias), g_xhat = dreg_abs(g_xhat);
        dreg sizes = dreg_add(dreg_add(slope, bias), dreg_add(g_xhat, dreg_abs(g)));
        plain |= (dreg_less(sizes, dreg_splat(0x1p60)) & dreg_less(dreg_splat(0x1p-60), g_xhat) &
                  ~(lanes_within(slope, 0, FLT_MIN) | lanes_within(bias, 0, FLT_MIN)))
                 << i;
    }
    return plain;
}

/* Of the `suspects`, those whose products are 0 because one side is padding. */
static __attribute__((noinline)) uint32_t find_padding(const struct few_gradients *few,
                                                       const struct few_moments *moments,
                                                       const struct rows *rows, int64_t first,
                                                       uint32_t suspects) {
    uint32_t padding = 0;
    for (; suspects; suspects &= suspects - 1) {
        int i = __builtin_ctz(suspects);
        double g = fabsf(few->sums[TERMS][i]);
        if (few->sums[PRODUCTS][i] != 0) continue;
        if (g == 0 ? is_all_zeros(rows, rows->dy, first + i)
                   : g > 0x1p-60 && g < 0x1p60 && moments->pivots[i] == 0 &&
                         moments->rests[i] == 0 && is_all_zeros(rows, rows->x, first + i))
            padding |= UINT32_C(1) << i;
    }
    return padding;
}

/* Returns the batch's parts of dgamma and dbeta. */
INLINE struct run write_few_rows(const struct few_gradients *few, const struct few_moments *moments,
                                 const struct rows *rows, vec gamma, int64_t first, int count,
                                 uint32_t doubts, struct strip out, struct row_step step) {
    struct run parts = empty_run();
    /* Rows that are whole cache lines have only whole registers. */
    const bool is_whole = REG_HAS_MASKS || step.count == LANES;
    const bool streams = HAS_STEPS && is_whole && rows->stream == STREAM_64;
    /* Steps fetch rows in the order of memory, or far ones take 1.5 times as long. */
    int64_t ahead = AHEAD_BYTES / (int64_t)sizeof(float) + (MAX_BATCH - 1) * (int64_t)step.column;
    for (int i = 0; i < count; i++, ahead -= HAS_STEPS ? rows->length - step.count : 0) {
        if (__builtin_expect(doubts >> i & 1, 0)) continue;
        const float *x = place_in(rows->x, first + i, step.column),
                    *from = place_in(rows->dy, first + i, step.column);
        float *to = place_in(out, i, step.column);
        vec d = short_deviation(x, moments->pivots[i], step);
        vec dy = vec_held(load_short_row(from, step)), rstd = vec_splat(few->slopes[i]);
        vec dx = vec_fma(vec_mul(dy, gamma), rstd,
                         times_and_plus(d, vec_splat(few->dx_slopes[i]), few->biases[i], step));
        add_to_run(&parts, dy, dy, times_and_plus(d, rstd, few->offsets[i], step));
        for (int line = 0; line < step.most * (int)sizeof *x; line += 64) {
            int64_t bytes = ahead * (int64_t)sizeof *x + line;
            __builtin_prefetch(moved_by(x, bytes));
            __builtin_prefetch(moved_by(from, bytes));
            if (!streams) __builtin_prefetch(moved_by(to, bytes));
        }
        if (__builtin_expect(streams, 0)) {
            reg_stream_aligned(to, dx.low);
            if (step.most == LANES) reg_stream_aligned(to + REG_LANES, dx.high);
        } else if (step.most == LANES) {
            vec_store(to, dx, step.count, false);
        } else {
            reg_store_bytes(to, dx.low, step.count * (int)sizeof *to);
        }
    }
    if (step.most < LANES) parts.sums[PRODUCTS].high = parts.sums[TERMS].high = reg_splat(0);
    return parts;
}

/* A step goes down the rows, so it cannot stream those that share cache lines. */
static __attribute__((noinline)) void stream_few_rows(const struct rows *rows, const float *from,
                                                      int64_t first, uint32_t which) {
    const int64_t length = rows->length;
    for (; which; which &= which - 1) {
        int i = __builtin_ctz(which);
        float *to = place_in(rows->out, first + i, 0);
        for (int64_t column = 0; column < length; column += 4)
            reg_stream_16(to + column, from + i * length + column);
    }
}

/* Each of the two loops over rows has further forms, for steps that spare it a register, or its
 * masks, or those and the mean. */
#define FOR_STEP(column, left, centered, function, ...)                                            \
    (REG_HAS_MASKS && (left) <= REG_LANES                                                          \
         ? function(__VA_ARGS__, (struct row_step){column, left, REG_LANES, false})                \
     : REG_HAS_MASKS || (left) < LANES                                                             \
         ? function(__VA_ARGS__,                                                                   \
                    (struct row_step){column, (left) < LANES ? (left) : LANES, LANES, false})      \
     : HAS_STEPS && !(centered)                                                                    \
         ? function(__VA_ARGS__, (struct row_step){column, LANES, LANES, true})                    \
         : function(__VA_ARGS__, (struct row_step){column, LANES, LANES, false}))

INLINE vec gamma_of_step(const struct rows *rows, int column) {
    if (!rows->gamma) return vec_splat(1);
    int left = (int)rows->length - column;
    return vec_add(vec_load((const float *)rows->gamma + column, left < LANES ? left : LANES),
                   vec_splat(rows->gamma_addend));
}

/* The next batch's roots and divisions are a long chain, so they start before this one's stores. */
static __attribute__((unused)) struct progress differentiate_short_rows(const struct rows *shared,
                                                                        int64_t first) {
    const struct rows rows = *shared;
    const int length = (int)rows.length;
    const bool centered = takes_mean(rows.op);
    const double share = rows.op->method == NORMKIT_L2 ? 1 : 1 / (double)length;
    const int end = HAS_STEPS ? length : 1; /* No step starts from here on. */
    vec gammas[LONGEST_SHORT_ROW / LANES];
    _Alignas(64) double sums[2][LONGEST_SHORT_ROW];
    const struct totals totals = {sums[0], LONGEST_SHORT_ROW, 2, false};
    for (int column = 0; column < end; column += LANES) {
        gammas[column / LANES] = gamma_of_step(&rows, column);
#pragma GCC unroll 8
        for (int i = 0; i < 2 * LANES; i += DREG_LANES)
            dreg_store(sums[i / LANES] + column + i % LANES, dreg_splat(0));
    }
    _Alignas(64) struct few_moments both[2];
    struct few_moments *moments = both, *next = both + 1;
    struct few_gradients few;
    const bool gathers = HAS_STEPS && rows.stream == STREAM_16;
    _Alignas(64) float gathered[HAS_STEPS ? MAX_BATCH * LONGEST_SHORT_ROW : 1];
    struct progress done = {first, 0, 0};
    int count = 0;
    uint32_t plain = 0;
    if (!rows.moments.data) pad_last_batch(rows.groups);
    do {
        int following = batch_from(&rows, done.end + count);
        for (int column = 0; column < end; column += LANES)
            FOR_STEP(column, length - column, centered, sum_few, &few, moments, &rows,
                     gammas[column / LANES], done.end, count);
        for (int i = count; i < MAX_BATCH && count; i++)
            few.lanes[PRODUCTS][i] = few.lanes[TERMS][i] = reg_splat(0);
        if (following && rows.moments.data)
            read_few(next, &rows, done.end + count - first, following);
        uint32_t sure = count ? settle_few(&few, moments, centered, share) : 0;
        if (__builtin_expect(plain & ~sure, 0))
            sure |= find_padding(&few, moments, shared, done.end, plain & ~sure);
        done.doubts = ~(plain & sure) & first_rows(count);
        plain = !following          ? 0
                : rows.moments.data ? derive_few(next, &rows, share)
                                    : copy_few(next, &rows, done.end + count);
        plain &= first_rows(following);
        struct strip out = {place_in(rows.out, done.end, 0), rows.out.stride};
        if (gathers) out = (struct strip){gathered, length};
        for (int column = 0; column < end; column += LANES) {
            struct run parts =
                FOR_STEP(column, length - column, centered, write_few_rows, &few, moments, &rows,
                         gammas[column / LANES], done.end, count, done.doubts, out);
            add_lanes(&parts, PRODUCTS, &totals, column, LANES);
            add_lanes(&parts, TERMS, &totals, column, LANES);
        }
        if (gathers) stream_few_rows(shared, gathered, done.end, first_rows(count) & ~done.doubts);
        done.end += count;
        done.count = count;
        count = following;
        struct few_moments *spent = moments;
        moments = next;
        next = spent;
    } while (count && !done.doubts);
    for (int sum = PRODUCTS; sum < rows.totals.arrays; sum++)
        for (int i = 0; i < length; i++) total_of(&rows.totals, sum)[i] += sums[sum][i];
    return done;
}

#endif
