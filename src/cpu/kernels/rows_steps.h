/* The rows kernel from s8 to s8, and from u8 to u8.
 *
 * As in pipeline.h, a batch of rows is summed in the loop that writes the one before. But integers
 * sum exactly, and a pivot is a step, so no row's values can put it in doubt. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_STEPS_H
#define NORMKIT_CPU_KERNELS_ROWS_STEPS_H

#include "cpu/kernels/pipeline.h"
#include "cpu/kernels/steps.h"
#include "plan/operation.h"

_Static_assert((int)SHORTEST_8_BIT_ROW >= BYTE_LANES, "a row ends with a whole register");

struct step_batch {
    uint64_t totals[MAX_BATCH]; /* As reg_byte_totals gives them. */
    float pivots[MAX_BATCH];    /* 0 where none is needed. */
    float slopes[MAX_BATCH], offsets[MAX_BATCH];
};

/* Like xhat, beta is in steps of y. */
struct parameters {
    const float *gamma, *beta;
};

/* Returns whether no x could give a y that is NaN, or beyond what reg_pack_8 saturates. */
static bool find_parameters(struct parameters *found, const struct rows *rows) {
    enum { MOST_XHAT = 128 }; /* It is at most the root of the length. */
    const int64_t length = rows->length;
    const float *gammas = rows->gamma, *betas = rows->beta;
    const bool keeps_gamma = !gammas || rows->gamma_addend != 0;
    float *kept_beta = rows->spare, *kept_gamma = rows->spare + row_pitch(length);
    *found = (struct parameters){keeps_gamma ? kept_gamma : gammas, kept_beta};
    if ((1 + keeps_gamma) * row_pitch(length) > rows->spare_floats) return false;
    const vec one_in_z = vec_splat((float)(1 / rows->y_steps.scale));
    const vec most_xhat = vec_mul(one_in_z, vec_splat(MOST_XHAT));
    bool bounded = true;
    for (int64_t next = 0; next < length; next += LANES) {
        int64_t first = next + LANES < length ? next : length - LANES;
        vec gamma = gammas ? vec_load(gammas + first, LANES) : vec_splat(0);
        if (keeps_gamma) {
            gamma = vec_add(gamma, vec_splat(1));
            vec_store(kept_gamma + first, gamma, LANES, false);
        }
        vec beta = betas ? vec_mul(vec_load(betas + first, LANES), one_in_z) : vec_splat(0);
        vec_store(kept_beta + first, beta, LANES, false);
        bounded &= is_below(vec_fma(vec_abs(gamma), most_xhat, vec_abs(beta)), 0x1p30);
    }
    return bounded;
}

/* The pivot is the step nearest the mean, so the sums about it are exact, and cancel at most half
 * against the rest of the mean. Writing can do without it, and is a seventh faster then, where the
 * mean is within 32 deviations of the type's 0. That takes up to an eighth of y's bound. */
static void settle_steps(struct step_batch *batch, const struct rows *rows, int64_t first,
                         int count) {
    const struct eps_terms eps = eps_terms_of(rows->op->eps_mode, rows->op->eps);
    const double length = (double)rows->length, share = 1 / length;
    const double scale = rows->x_steps.scale, zero = rows->x_steps.zero_point;
    const double gain = scale / rows->y_steps.scale;
    const double var_share = rows->op->method == NORMKIT_L2 ? 1 : share;
    const double mean_share = takes_mean(rows->op) ? share : 0;
    const double pivot_addend = takes_mean(rows->op) ? 0.5 : zero;
    const double origin = sign_bit_of(rows->x_steps), slack = 32 * 32 * share;
    double means[MAX_BATCH], spreads[MAX_BATCH];
    for (int part = 0; part < count; part += REG_LANES) {
#pragma omp simd
        for (int i = part; i < part + REG_LANES; i++) {
            double terms = (int32_t)batch->totals[i], squares = (int32_t)(batch->totals[i] >> 32);
            double pivot = (int32_t)(terms * mean_share + pivot_addend);
            double about_pivot = terms - pivot * length, rest = about_pivot * mean_share;
            double spread = squares - pivot * (terms + about_pivot) - about_pivot * rest;
            means[i] = (pivot - zero + rest) * scale;
            spreads[i] = spread * (scale * scale);
            double inverse = inverse_of_rstd(spreads[i] * var_share, eps);
            float slope = (float)(spread > 0 ? gain / inverse : 0);
            double distance = spread > 0 ? pivot - origin : 0;
            bool pivoted = distance * distance > slack * spread;
            batch->pivots[i] = (float)(pivoted ? RAISED_0 + pivot : 0);
            batch->slopes[i] = slope;
            batch->offsets[i] = (float)(-(rest + (pivoted ? 0 : distance)) * slope);
        }
    }
    if (!rows->groups.data) return;
    memcpy(field_of(&rows->groups, MEAN_HI) + first, means, (size_t)count * sizeof *means);
    memcpy(field_of(&rows->groups, SPREAD) + first, spreads, (size_t)count * sizeof *spreads);
}

/* The first two take no pivot. */
enum step_form { SIGNED, UNSIGNED, PIVOTED };

/* One row to write, and one to sum. */
struct step_rows {
    byte_reg own_bytes;
    vec pivot, slope, offset;
    const stored *x, *next;
    stored *y;
    int64_t length;
    struct parameters parameters;
    int zero_point;
    uint8_t flip;
    bool far;
};

INLINE vec z_in_steps(const struct step_rows *row, enum step_form form, int64_t column) {
    const stored *x = row->x + column;
    vec d = form == PIVOTED ? vec_sub(vec_read_steps(x, LANES, row->flip), row->pivot)
                            : (vec){reg_convert_8(x, form == SIGNED),
                                    reg_convert_8(x + REG_LANES, form == SIGNED)};
    return vec_fma(vec_fma(d, row->slope, row->offset),
                   vec_load(row->parameters.gamma + column, LANES),
                   vec_load(row->parameters.beta + column, LANES));
}

INLINE reg y_in_steps(const struct step_rows *row, enum step_form form, int64_t column) {
    vec first = z_in_steps(row, form, column), second = z_in_steps(row, form, column + LANES);
    const reg z[] = {first.low, first.high, second.low, second.high};
    if (form == PIVOTED) return (reg)((byte_reg)reg_pack_8(z, row->zero_point, false) ^ row->flip);
    return reg_pack_8(z, row->zero_point - (form == SIGNED ? 128 : 0), form == SIGNED);
}

INLINE uint64_t sweep_step_row(const struct step_rows *row, enum step_form form, bool summing) {
    const int64_t last = row->length - BYTE_LANES;
    const uint8_t flip = form == UNSIGNED ? 0 : row->flip;
    struct byte_sums sums = sums_of(steps_at(row->next + last, flip) & row->own_bytes);
    reg last_y = y_in_steps(row, form, last); /* First, since y may be x. */
    for (int64_t column = 0; column < last; column += BYTE_LANES) {
        if (__builtin_expect(row->far, 0)) {
            seldom_read_ahead(row->next + column, AHEAD_BYTES);
            seldom_read_ahead(row->y + column, AHEAD_BYTES);
        }
        add_steps(&sums, steps_at(row->next + column, flip));
        reg_store(row->y + column, y_in_steps(row, form, column));
    }
    reg_store(row->y + last, last_y);
    return summing ? reg_byte_totals(sums.terms, sums.squares) : 0;
}

/* Writes the batch's rows from `place` to `end`, and may sum the same of the next. */
INLINE void sweep_steps(struct step_batch *batch, const struct rows *rows,
                        struct parameters parameters, int64_t first, int place, int end,
                        bool summing) {
    const struct strip x = rows->x, out = rows->out;
    struct step_rows row = {.length = rows->length,
                            .parameters = parameters,
                            .own_bytes = own_bytes_of_last(rows->length),
                            .zero_point = rows->y_steps.zero_point,
                            .flip = sign_bit_of(rows->x_steps),
                            .far = rows->far};
    for (; place < end; place++) {
        struct place at = {first + place, 0, 0};
        row.x = address_of(x, at);
        row.y = address_of(out, at);
        row.next = summing ? row.x + MAX_BATCH * x.stride : row.x;
        row.pivot = vec_splat(batch->pivots[place]);
        row.slope = vec_splat(batch->slopes[place]);
        row.offset = vec_splat(batch->offsets[place]);
        batch->totals[place] = batch->pivots[place] > 0 ? sweep_step_row(&row, PIVOTED, summing)
                               : row.flip               ? sweep_step_row(&row, SIGNED, summing)
                                                        : sweep_step_row(&row, UNSIGNED, summing);
    }
}

/* With a pitch of 0, the slopes stand for every coefficient, and no other is read. */
INLINE void mend_flat_rows(struct step_batch *batch, const struct rows *rows, int64_t first,
                           int count) {
    struct strip y = {address_of(rows->out, (struct place){first, 0, 0}), rows->out.stride};
    mend_flat_lines(&(struct tile){.rows = count,
                                   .columns = rows->length,
                                   .by_row = true,
                                   .z = {batch->slopes, 0},
                                   .out = y,
                                   .beta = rows->beta,
                                   .steps = rows->y_steps});
}

static struct progress normalize_rows(const struct rows *rows, int64_t first) {
    int count = batch_from(rows, first);
    struct parameters parameters;
    bool bounded = find_parameters(&parameters, rows);
    struct step_batch batch;
    memset(batch.totals, 0, sizeof batch.totals);
    for (int i = 0; i < count; i++)
        batch.totals[i] = sum_steps(address_of(rows->x, (struct place){first + i, 0, 0}),
                                    rows->length, sign_bit_of(rows->x_steps));
    for (int following; count; first += count, count = following) {
        settle_steps(&batch, rows, first, count);
        if (!bounded) return (struct progress){first + count, count, first_rows(count)};
        following = batch_from(rows, first + MAX_BATCH);
        sweep_steps(&batch, rows, parameters, first, 0, following, true);
        sweep_steps(&batch, rows, parameters, first, following, count, false);
        if (rows->beta && has_zero(batch.slopes, count)) mend_flat_rows(&batch, rows, first, count);
    }
    return (struct progress){first, 0, 0};
}

#endif
