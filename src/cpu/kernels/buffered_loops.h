/* The loops over buffered rows, for one stored type.
 *
 * Forward's buffer holds what is normalized. Backward's holds the gate's lesser sigmoid, or xhat.
 * Sums are formed as forward_row.h argues, in runs of 8 steps, but about a mean always in f64. */
#ifndef NORMKIT_CPU_KERNELS_BUFFERED_LOOPS_H
#define NORMKIT_CPU_KERNELS_BUFFERED_LOOPS_H

#include "cpu/kernels/buffered.h"
#include "cpu/kernels/f8.h"
#include "cpu/kernels/gate.h"
#include "cpu/kernels/lender.h"
#include "cpu/kernels/rows.h"
#include "plan/features.h"

/* Constant in each loop. */
struct buffered_loop {
    enum buffered_pass pass;
    enum buffered_form form;
};

/* One row, as its steps see it. */
struct row_state {
    const stored *x, *gate, *dy, *addend;
    stored *sum, *out, *dgate;
    float *buffer;
    vec pivot, slope, offset, weight, dx_slope, bias, gamma_addend;
    struct row_total total;
    vec largest, poison; /* The second is 0 while all is finite, and then NaN. */
};

INLINE vec parameter_of(const struct buffered_rows *rows, const void *values, int64_t column,
                        int count) {
    if (STORED_16 && rows->stored_parameters)
        return vec_read((const stored *)values + column, count);
    return vec_load((const float *)values + column, count);
}

INLINE vec gamma_of(const struct buffered_rows *rows, const struct row_state *row, int64_t column,
                    int count) {
    if (!rows->gamma) return vec_splat(1);
    return vec_add(parameter_of(rows, rows->gamma, column, count), row->gamma_addend);
}

INLINE vec with_parameters(vec xhat, vec gamma, const struct buffered_rows *rows, int64_t column,
                           int count) {
    return rows->beta ? vec_fma(xhat, gamma, parameter_of(rows, rows->beta, column, count))
                      : vec_mul(xhat, gamma);
}

INLINE struct gate gate_in(const struct buffered_rows *rows, const struct row_state *row,
                           int64_t column, int count) {
    return gate_of(vec_read(row->gate + column, count), rows->sigmoid);
}

INLINE void sum_value(const struct buffered_rows *rows, struct row_state *row,
                      struct buffered_loop loop, int64_t column, int count) {
    vec v = vec_read(row->x + column, count);
    if (row->addend) {
        stored rounded[LANES], *sum = row->sum ? row->sum + column : rounded;
        vec_write(sum, vec_add(v, vec_read(row->addend + column, count)), count, false);
        v = vec_read(sum, count);
    }
    if (loop.form == GATE_IS_FIRST) v = times_gate(v, gate_in(rows, row, column, count));
    vec_store(row->buffer + column, v, LANES, false);
    if (loop.pass == SUM_EXACTLY)
        add_exact_powers(&row->total.run, v, NULL, true);
    else
        add_to_run(&row->total.run, v, v, v);
}

INLINE void write_value(const struct buffered_rows *rows, struct row_state *row,
                        struct buffered_loop loop, int64_t column, int count) {
    vec d = vec_sub(vec_load(row->buffer + column, LANES), row->pivot);
    vec y = with_parameters(vec_fma(d, row->slope, row->offset), gamma_of(rows, row, column, count),
                            rows, column, count);
    if (loop.form == GATE_IS_LAST) y = times_gate(y, gate_in(rows, row, column, count));
    if (loop.pass == WRITE_Y) {
        vec_write(row->out + column, y, count, rows->stream);
        return;
    }
    y = vec_first(y, count);
    vec_store(row->buffer + column, y, LANES, false);
    row->poison = vec_fma(y, vec_splat(0), row->poison);
    row->largest = (vec){reg_max(row->largest.low, reg_abs(y.low)),
                         reg_max(row->largest.high, reg_abs(y.high))};
}

INLINE void add_to_part(float *part, int64_t column, vec a, vec b) {
    if (part) vec_store(part + column, vec_fma(a, b, vec_load(part + column, LANES)), LANES, false);
}

INLINE void gradient_step(const struct buffered_rows *rows, struct row_state *row,
                          struct buffered_loop loop, int64_t column, int count) {
    bool sums = loop.pass == SUM_GRADIENTS;
    vec x = vec_read(row->x + column, count), dy = vec_read(row->dy + column, count);
    vec gamma = gamma_of(rows, row, column, count), kept;
    struct gate gate = {.is_sigmoid = rows->sigmoid};
    if (loop.form != FROM_Y) gate.gate = vec_read(row->gate + column, count);
    if (!sums)
        kept = vec_load(row->buffer + column, LANES);
    else if (loop.form != FROM_Y)
        kept = gate_of(gate.gate, gate.is_sigmoid).lesser;
    else
        kept = vec_quotient_or_0(
            rows->beta ? vec_sub(x, parameter_of(rows, rows->beta, column, count)) : x, gamma);
    gate.lesser = kept;

    vec d = loop.form == FROM_Y
                ? kept
                : vec_sub(loop.form == GATE_IS_FIRST ? times_gate(x, gate) : x, row->pivot);
    vec dz = loop.form == GATE_IS_LAST ? times_gate(dy, gate) : dy, g = vec_mul(dz, gamma);
    if (sums) {
        vec_store(row->buffer + column, kept, LANES, false);
        add_to_run(&row->total.run, g, g, d);
        return;
    }
    vec xhat = loop.form == FROM_Y ? d : vec_fma(d, row->slope, row->offset);
    add_to_part(rows->parts[PRODUCTS], column, dz, xhat);
    add_to_part(rows->parts[TERMS], column, dz, vec_splat(1));
    vec dx = vec_fma(g, row->weight, vec_fma(d, row->dx_slope, row->bias));
    if (loop.form != FROM_Y && row->dgate)
        vec_write(row->dgate + column,
                  loop.form == GATE_IS_FIRST
                      ? gate_gradient(x, gate, dx)
                      : gate_gradient(with_parameters(xhat, gamma, rows, column, count), gate, dy),
                  count, rows->stream);
    if (loop.form == GATE_IS_FIRST) dx = times_gate(dx, gate);
    if (row->addend) dx = vec_add(dx, vec_read(row->addend + column, count));
    vec_write(row->out + column, dx, count, rows->stream);
}

INLINE void fetch_later(const stored *row, struct strip strip, int rows, int64_t column) {
    if (row) seldom_read_ahead(row + column, rows * strip.stride * (int64_t)sizeof(stored));
}

INLINE void fetch_next_rows(const struct buffered_rows *rows, const struct row_state *row,
                            struct buffered_loop loop, int64_t column) {
    fetch_later(row->x, rows->x, rows->count, column);
    fetch_later(row->gate, rows->gate, rows->count, column);
    fetch_later(row->addend, rows->addend, rows->count, column);
    if (loop.pass >= SUM_GRADIENTS) fetch_later(row->dy, rows->dy, rows->count, column);
}

INLINE void buffered_step(const struct buffered_rows *rows, struct row_state *row,
                          struct buffered_loop loop, int64_t column, int count) {
    if (loop.pass >= SUM_GRADIENTS)
        gradient_step(rows, row, loop, column, count);
    else if (loop.pass <= SUM_EXACTLY)
        sum_value(rows, row, loop, column, count);
    else
        write_value(rows, row, loop, column, count);
}

INLINE stored *row_or_null(struct strip strip, int64_t row) {
    return strip.data ? row_of(strip, row) : NULL;
}

INLINE struct row_state start_row(const struct buffered_rows *rows, int i) {
    const struct buffered_row *own = &rows->rows[i];
    return (struct row_state){.x = row_of(rows->x, i),
                              .gate = row_or_null(rows->gate, i),
                              .dy = row_or_null(rows->dy, i),
                              .addend = row_or_null(rows->addend, i),
                              .sum = row_or_null(rows->sum, i),
                              .out = row_or_null(rows->out, i),
                              .dgate = row_or_null(rows->dgate, i),
                              .buffer = rows->buffer + i * row_pitch(rows->length),
                              .pivot = vec_splat(own->pivot),
                              .slope = vec_splat(own->slope),
                              .offset = vec_splat(own->offset),
                              .weight = vec_splat(own->weight),
                              .dx_slope = vec_splat(own->dx_slope),
                              .bias = vec_splat(own->bias),
                              .gamma_addend = vec_splat(rows->gamma_addend),
                              .total = empty_row_total(),
                              .largest = vec_splat(own->largest),
                              .poison = vec_splat(own->largest - own->largest)};
}

/* The poison covers for reg_max, whose limit must not be NaN. Magnitudes are ordered as their bits
 * are, with NaN above all, and a loop over those becomes a few shuffles. */
INLINE float largest_in(const struct row_state *row) {
    vec both = vec_add(row->largest, row->poison);
    int32_t lanes[LANES], largest = 0;
    vec_store((float *)(void *)lanes, vec_abs(both), LANES, false);
#pragma GCC unroll 1
    for (int i = 0; i < LANES; i++) largest = lanes[i] > largest ? lanes[i] : largest;
    return (single){.bits = largest}.value;
}

INLINE void end_row(struct buffered_row *own, const struct row_state *row,
                    enum buffered_pass pass) {
    bool exact = pass == SUM_EXACTLY, has_terms = exact || pass == SUM_GRADIENTS;
    if (has_terms || pass == SUM_SQUARES)
        own->sums[PRODUCTS] += dreg_sum(lanes_of(&row->total, PRODUCTS, exact));
    if (has_terms) own->sums[TERMS] += dreg_sum(lanes_of(&row->total, TERMS, exact));
    if (pass == KEEP_Y) own->largest = largest_in(row);
}

/* The rows' whole steps. */
INLINE void run_buffered(const struct buffered_rows *shared, struct buffered_loop loop) {
    /* A private copy, which the compiler knows that no store can change. */
    const struct buffered_rows rows = *shared;
    bool has_runs = loop.pass == SUM_SQUARES || loop.pass == SUM_GRADIENTS;
    int64_t whole = rows.length & -LANES;
    for (int i = 0; i < rows.count; i++) {
        if (rows.rows[i].in_doubt) continue;
        struct row_state row = start_row(&rows, i);
        for (int64_t column = 0;; end_run(&row.total)) {
            for (int64_t end = has_runs && whole - column > 8 * LANES ? column + 8 * LANES : whole;
                 column < end; column += LANES) {
                if (rows.fetches) fetch_next_rows(&rows, &row, loop, column);
                buffered_step(&rows, &row, loop, column, LANES);
            }
            if (!has_runs || column == whole) break;
        }
        end_row(&rows.rows[i], &row, loop.pass);
    }
}

/* Their last, partial steps. Models have few, so one copy serves every loop. */
static __attribute__((noinline, cold, unused)) void run_tails(const struct buffered_rows *rows,
                                                              enum buffered_pass pass) {
    int rest = (int)((uint64_t)rows->length % LANES);
    if (!NORMKIT_WITH_BACKWARD && pass >= SUM_GRADIENTS) __builtin_unreachable();
    for (int i = 0; i < rows->count; i++) {
        if (rows->rows[i].in_doubt) continue;
        struct row_state row = start_row(rows, i);
        buffered_step(rows, &row, (struct buffered_loop){pass, rows->form}, rows->length - rest,
                      rest);
        end_row(&rows->rows[i], &row, pass);
    }
}

#define BUFFERED(name, pass, form)                                                                 \
    static __attribute__((noinline)) void name(const struct buffered_rows *rows) {                 \
        run_buffered(rows, (struct buffered_loop){pass, form});                                    \
        if (rows->length % LANES)                                                                  \
            (REG_HAS_BF16 ? LENDER.rows->buffered_tails : run_tails)(rows, pass);                  \
    }

BUFFERED(buffer_squares, SUM_SQUARES, UNGATED)
BUFFERED(buffer_exactly, SUM_EXACTLY, UNGATED)
BUFFERED(buffer_gated_squares, SUM_SQUARES, GATE_IS_FIRST)
BUFFERED(buffer_gated_exactly, SUM_EXACTLY, GATE_IS_FIRST)

static void sum_buffered(const struct buffered_rows *rows) {
    if (NORMKIT_WITH_GATE && rows->form == GATE_IS_FIRST)
        (rows->centered ? buffer_gated_exactly : buffer_gated_squares)(rows);
    else
        (rows->centered ? buffer_exactly : buffer_squares)(rows);
}

BUFFERED(write_y, WRITE_Y, UNGATED)
BUFFERED(keep_y, KEEP_Y, UNGATED)
BUFFERED(write_gated_y, WRITE_Y, GATE_IS_LAST)
BUFFERED(keep_gated_y, KEEP_Y, GATE_IS_LAST)

static void write_buffered(const struct buffered_rows *rows) {
    bool keeps = NORMKIT_WITH_Y_SCALE && !rows->out.data;
    if (REG_HAS_BF16 && keeps)
        LENDER.rows->write_buffered[0](rows);
    else if (NORMKIT_WITH_GATE && rows->form == GATE_IS_LAST)
        (keeps ? keep_gated_y : write_gated_y)(rows);
    else
        (keeps ? keep_y : write_y)(rows);
}

BUFFERED(sum_from_y, SUM_GRADIENTS, FROM_Y)
BUFFERED(sum_gate_last, SUM_GRADIENTS, GATE_IS_LAST)
BUFFERED(sum_gate_first, SUM_GRADIENTS, GATE_IS_FIRST)

static void sum_buffered_gradients(const struct buffered_rows *rows) {
    (REG_HAS_BF16                                 ? LENDER.rows->sum_buffered[1]
     : !NORMKIT_WITH_GATE || rows->form == FROM_Y ? sum_from_y
     : rows->form == GATE_IS_LAST                 ? sum_gate_last
                                                  : sum_gate_first)(rows);
}

BUFFERED(dx_from_y, WRITE_GRADIENTS, FROM_Y)
BUFFERED(dx_gate_last, WRITE_GRADIENTS, GATE_IS_LAST)
BUFFERED(dx_gate_first, WRITE_GRADIENTS, GATE_IS_FIRST)

static void write_buffered_gradients(const struct buffered_rows *rows) {
    (!NORMKIT_WITH_GATE || rows->form == FROM_Y ? dx_from_y
     : rows->form == GATE_IS_LAST               ? dx_gate_last
                                                : dx_gate_first)(rows);
}

#define BUFFERS_FORWARD (NORMKIT_WITH_GATE || NORMKIT_WITH_Y_SCALE)
#define BUFFERED_LOOPS                                                                             \
    .buffered_tails = IS_LENDER && (BUFFERS_FORWARD || NORMKIT_WITH_BACKWARD) ? run_tails : NULL,  \
    .sum_buffered = {BUFFERS_FORWARD ? sum_buffered : NULL, FOR_BACKWARD(sum_buffered_gradients)}, \
    .write_buffered = {BUFFERS_FORWARD ? write_buffered : NULL,                                    \
                       FOR_BACKWARD(write_buffered_gradients)}

#endif
