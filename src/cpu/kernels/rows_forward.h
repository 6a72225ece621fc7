/* The loops that form y = (x + addend - mean) * rstd * gamma + beta for rows, and their sums.
 *
 * What f32 sums lose is bounded by the roundings that a term meets. y may be off by 8u, of which
 * rstd and its product with x take one each, and 1 + gamma another. So var may be off by 12u, or
 * 10u.
 *
 * - Squares alone cannot cancel. One meets at most 10 roundings: 8 steps and the pair, or in a
 * brief row fewer steps, the pair and those across the lanes. A root and a division in f32 cost as
 * much as 4 more.
 * - About a mean, runs are trees, in which a square meets 4 and a term 3. With r = |mean| /
 * deviation, var is then within (4 (1 + r^2) + 6 r sqrt(1 + r^2)) u. So r^2 may be 1/2, or 1/3.
 * - For 16-bit data u is 64 times as large, which leaves 1,000 roundings of var. Runs of up to 32
 * terms and 4 across the lanes lose fewer while r^2 is below 9. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_FORWARD_H
#define NORMKIT_CPU_KERNELS_ROWS_FORWARD_H

#include "cpu/kernels/rows.h"

enum {
    TREE_STEPS = 4,
    /* In a loop over pairs, the hardware follows near rows of x that are this long by itself. */
    LEAST_FORESEEN = 128,
    /* How far ahead that loop fetches. One page is a tenth slower while others use the last cache,
       and two crowd the first. */
    PAIR_BYTES = AHEAD_BYTES + AHEAD_BYTES / 8,
    /* Without an addend, a loop covers more than a page while busy memory answers. But from so far
       ahead, lines would leave the smaller first cache of most AVX2 cores before their use. */
    FAR_BYTES = MANY_REGISTERS ? 2 * AHEAD_BYTES : AHEAD_BYTES * 3 / 4
};

/* Sums in f64 load each register in two halves. On AVX2, loads are then what a loop waits for. */
#define WAITS_FOR_LOADS (REG_LANES == 8)

/* The f32 whose halves are each 1 in bf16. */
#define BF16_ONES 0x1.007fp0F

/* Constant in each loop. */
struct forward_form {
    bool summing, writing;
    enum row_sums sums;
    enum row_form form;
    bool fetches; /* Data that is far, ahead of each step. */
};

INLINE bool is_any(struct forward_form form) { return form.form == ANY_ROWS; }
INLINE bool is_centered(struct forward_form form) { return form.sums != SQUARES_ALONE; }
INLINE bool is_exact_form(struct forward_form form) { return form.sums == EXACT_SUMS; }

INLINE bool goes_alternately(struct forward_form form) {
    return ALTERNATES && form.summing && !is_any(form);
}

INLINE vec forward_parameter(const struct rows *rows, const void *values, struct forward_form form,
                             int64_t column, int count) {
    return parameter_from(rows, values, form.form, goes_alternately(form), column, count);
}

/* Adds x and x^2 of a row's next step, in any order. A lane may take two terms in turn. */
INLINE void add_powers_along(struct run *run, const stored *from, int count) {
#if REG_HAS_BF16 && NORMKIT_STORED == 4
    reg x = is_masked(count) || count < LANES ? reg_load_bytes(from, 2 * count) : reg_load(from);
    run->sums[PRODUCTS].low = reg_dot_bf16(x, x, run->sums[PRODUCTS].low);
    run->sums[TERMS].low = reg_dot_bf16(x, reg_splat(BF16_ONES), run->sums[TERMS].low);
#elif STORED_16
    vec x = vec_load_16(from, count, NORMKIT_STORED, false);
    add_to_run(run, x, x, x);
#else
    vec x = vec_read_once(from, count);
    add_to_run(run, x, x, x);
#endif
}

/* One row to sum and one to write. */
struct forward_rows {
    vec pivot, slope, offset, gamma_addend;
    const stored *x, *addend, *written;
    stored *sum, *y;
    bool hasty;
    reg least; /* Of the sizes that were written in haste. */
};

INLINE void fetch_ahead(const struct rows *rows, const struct forward_rows *row,
                        struct forward_form form, int64_t column) {
    bool fetches_y = form.writing && !(is_any(form) && rows->stream);
    if (is_any(form) && row->addend) {
        seldom_read_ahead(row->x + column, AHEAD_BYTES);
        seldom_read_ahead(row->addend + column, AHEAD_BYTES);
        seldom_read_ahead(row->sum + column, HALF_AHEAD_BYTES);
        if (fetches_y) seldom_read_ahead(row->y + column, HALF_AHEAD_BYTES);
    } else {
        seldom_read_ahead(row->x + column, FAR_BYTES);
        if (fetches_y) seldom_read_ahead(row->y + column, FAR_BYTES);
    }
}

INLINE void forward_step(struct run *run, const struct rows *rows, struct forward_rows *row,
                         struct forward_form form, int64_t column, int count) {
    if (form.fetches && __builtin_expect(rows->far, 0)) fetch_ahead(rows, row, form, column);
    if (form.fetches && !form.writing) read_ahead(row->y + column, 0);
    if (form.summing) {
        const stored *from = row->x + column;
        if (is_any(form) && row->addend) {
            vec sum = vec_add(vec_read(from, count), vec_read(row->addend + column, count));
            vec_write_nonzero(row->sum + column, sum, count, false);
            from = row->sum + column;
        }
        if (is_exact_form(form))
            add_exact_powers(run, vec_read(from, count),
                             STORED_16 || is_masked(count) || count < LANES ? NULL : from, true);
        else
            add_powers_along(run, from, count);
    }
    if (!form.writing) return;

    vec y = goes_alternately(form) ? vec_read_alternately(row->written + column, count)
                                   : vec_read(row->written + column, count);
    if (is_centered(form) && is_any(form)) y = vec_sub(y, row->pivot);
    y = is_centered(form) ? vec_fma(y, row->slope, row->offset) : vec_mul(y, row->slope);
    vec gamma = vec_splat(1);
    if (!is_any(form) || rows->gamma) {
        gamma = forward_parameter(rows, rows->gamma, form, column, count);
        if (is_any(form)) gamma = vec_add(gamma, row->gamma_addend);
    }
    if (is_any(form) ? rows->beta != NULL : is_centered(form))
        y = vec_fma(y, gamma, forward_parameter(rows, rows->beta, form, column, count));
    else
        y = vec_mul(y, gamma);
#if REG_HAS_BF16
    if (__builtin_expect(row->hasty, 1) && !is_masked(count)) {
        reg bits = reg_pack_bf16_flushing(y.low, y.high);
        row->least = reg_least_bf16(row->least, bits);
        reg_store(row->y + column, goes_alternately(form) ? reg_interleave_bf16(bits) : bits);
        return;
    }
#endif
    if (goes_alternately(form))
        vec_write_alternately(row->y + column, y, count, false);
    else
        vec_write(row->y + column, y, count, is_any(form) && rows->stream);
}

/* The usual case has loops of its own, which ask nothing. */
INLINE bool is_usual_step(const struct rows *rows, const struct forward_rows *row,
                          struct forward_form form) {
    return form.writing && !is_any(form) &&
           __builtin_expect(!(form.fetches && rows->far) && (!REG_HAS_BF16 || row->hasty), 1);
}

INLINE struct forward_form without_fetching(struct forward_form form) {
    form.fetches = false;
    return form;
}

INLINE void sum_as_chain(struct run *run, const struct rows *rows, struct forward_rows *row,
                         struct forward_form form, int64_t column, int64_t end) {
    if (is_usual_step(rows, row, form))
        for (; column < end; column += LANES)
            forward_step(run, rows, row, without_fetching(form), column, LANES);
    else
        for (; column < end; column += LANES) forward_step(run, rows, row, form, column, LANES);
}

/* Each pair of steps is added up at once, which leaves AVX2 the registers for the totals. */
INLINE void sum_as_trees(struct row_total *total, const struct rows *rows, struct forward_rows *row,
                         struct forward_form form, int64_t end) {
    for (int64_t column = 0; column < end;) {
        reg halves[2][2];
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++, column += 2 * LANES) {
            struct run run = empty_run();
            forward_step(&run, rows, row, form, column, LANES);
            /* The terms are still x itself. A plain product spares a register of -0. */
            run.sums[PRODUCTS] = vec_mul(run.sums[TERMS], run.sums[TERMS]);
            forward_step(&run, rows, row, form, column + LANES, LANES);
            halves[PRODUCTS][half] =
                reg_held(reg_add(run.sums[PRODUCTS].low, run.sums[PRODUCTS].high));
            halves[TERMS][half] = reg_held(reg_add(run.sums[TERMS].low, run.sums[TERMS].high));
        }
        total->run.sums[PRODUCTS] = (vec){halves[PRODUCTS][0], halves[PRODUCTS][1]};
        total->run.sums[TERMS] = (vec){halves[TERMS][0], halves[TERMS][1]};
        end_run(total);
    }
}

INLINE struct row_total forward_row(const struct rows *rows, struct forward_rows *row,
                                    struct forward_form form, bool one_run) {
    int64_t length = rows->length, column = 0, run = forward_run_steps(!STORED_16) * LANES;
    if (STORED_16 && !REG_HAS_BF16) run *= 2;
    int rest = (int)((uint64_t)length % LANES);
    struct row_total total = empty_row_total();
    bool has_runs = form.summing && !one_run && !is_exact_form(form);
    bool has_trees = has_runs && is_centered(form) && !STORED_16;
    total.ends_every_run = has_trees;
    if (has_trees) {
        column = length & -(TREE_STEPS * LANES);
        if (is_usual_step(rows, row, form))
            sum_as_trees(&total, rows, row, without_fetching(form), column);
        else
            sum_as_trees(&total, rows, row, form, column);
        if (column == length) return total;
    }
    for (;; column += run, end_run(&total)) {
        bool last = !has_runs || has_trees || length - column <= run;
        sum_as_chain(&total.run, rows, row, form, column, last ? length - rest : column + run);
        if (last) break;
    }
    /* A chain of three steps is as deep as a tree. */
    if (rest && has_trees && length / LANES % TREE_STEPS == 3) end_run(&total);
    if (rest) forward_step(&total.run, rows, row, form, length - rest, rest);
    if (has_trees) end_run(&total);
    return total;
}

/* Writes a row that is summed already, and returns true. So many arguments stay in registers, where
 * a struct would not, and a lone row can jump here. ANY_ROWS alone reads the options, the pivot and
 * the addend. */
enum { WITH_STORED_PARAMETERS = 1, WITH_STREAMING = 2 };
typedef bool row_writer(const stored *x, stored *y, const void *gamma, const void *beta,
                        int64_t length, unsigned options, float slope, float offset, float pivot,
                        float addend);

/* From the end, which the sums read last, and so is likeliest to be still in the first cache. */
INLINE void write_row(const struct rows *rows, struct forward_rows row, struct forward_form form) {
    int rest = (int)((uint64_t)rows->length % LANES);
    int64_t column = rows->length - rest;
    if (rest) forward_step(NULL, rows, &row, form, column, rest);
    while ((column -= LANES) >= 0) forward_step(NULL, rows, &row, form, column, LANES);
}

#define WRITER(name, sums, form)                                                                   \
    static __attribute__((unused)) bool name(                                                      \
        const stored *x, stored *y, const void *gamma, const void *beta, int64_t length,           \
        unsigned options, float slope, float offset, float pivot, float addend) {                  \
        const struct rows rows = {.length = length,                                                \
                                  .gamma = gamma,                                                  \
                                  .beta = beta,                                                    \
                                  .stored_parameters = options & WITH_STORED_PARAMETERS,           \
                                  .stream = options & WITH_STREAMING ? STREAM_16 : CACHED};        \
        write_row(&rows,                                                                           \
                  (struct forward_rows){vec_splat(pivot), vec_splat(slope), vec_splat(offset),     \
                                        vec_splat(addend), .written = x, .y = y},                  \
                  (struct forward_form){false, true, sums, form, false});                          \
        return true;                                                                               \
    }
#define WRITER_FORMS(name, sums)                                                                   \
    WRITER(name, sums, F32_PARAMETERS)                                                             \
    WRITER(name##_stored, sums, STORED_PARAMETERS)                                                 \
    WRITER(name##_any, sums, ANY_ROWS)

WRITER_FORMS(write_rms, SQUARES_ALONE)
WRITER_FORMS(write_centered, CENTERED_SUMS)

/* By whether a mean is taken. */
static row_writer *const row_writers[2][ROW_FORMS] = {FORMS(write_rms), FORMS(write_centered)};

ROW_LOOP(write_rows) {
    const struct rows *rows = &pipeline->rows;
    row_writer *write = row_writers[pipeline->centered][pipeline->form];
    unsigned options = (rows->stored_parameters ? WITH_STORED_PARAMETERS : 0) |
                       (rows->stream ? WITH_STREAMING : 0);
    float addend = rows->gamma_addend;
    for (int i = 0; i < turn->count; i++) {
        int place = turn->place + i;
        write(row_of(pipeline->written, turn->written + i), row_of(rows->out, turn->written + i),
              rows->gamma, rows->beta, rows->length, options, pipeline->coefficients[SLOPE][place],
              pipeline->coefficients[OFFSET][place], pipeline->coefficients[PIVOT][place], addend);
    }
    return turn->summed;
}

INLINE struct forward_rows rows_at(const struct pipeline *pipeline, const struct rows *rows,
                                   struct turn_of_rows turn, struct forward_form form) {
    struct forward_rows row = {.gamma_addend = vec_splat(rows->gamma_addend),
                               .x = row_of(rows->x, turn.summed),
                               .hasty = REG_HAS_BF16 && pipeline->hasty && !pipeline->flags,
                               .least = reg_splat(BF16_ONES)};
    if (is_any(form) && rows->addend.data) {
        row.addend = row_of(rows->addend, turn.summed);
        row.sum = row_of(rows->sum, turn.summed);
    }
    if (form.writing) {
        row.written = row_of(is_any(form) ? pipeline->written : rows->x, turn.written);
        row.y = row_of(rows->out, turn.written);
    }
    return row;
}

INLINE void step_down(struct forward_rows *row, const struct pipeline *pipeline,
                      const struct rows *rows, struct forward_form form) {
    row->x = next_row(row->x, rows->x.stride);
    row->written = next_row(row->written, is_any(form) ? pipeline->written.stride : rows->x.stride);
    row->y = next_row(row->y, rows->out.stride);
    if (!row->addend) return;
    row->addend = next_row(row->addend, rows->addend.stride);
    row->sum = next_row(row->sum, rows->sum.stride);
}

INLINE struct row_line line_in(const struct pipeline *pipeline, int place) {
    return (struct row_line){pipeline->coefficients[PIVOT][place],
                             pipeline->coefficients[SLOPE][place],
                             pipeline->coefficients[OFFSET][place]};
}

INLINE void use_line(struct forward_rows *row, struct row_line line) {
    row->pivot = vec_splat(line.pivot);
    row->slope = vec_splat(line.slope);
    row->offset = vec_splat(line.offset);
}

/* Looking for subnormals at each step would cost up to a fifth. Zeros are rare, or else common; a
 * row of padding is flagged, and not written in haste. */
INLINE void mend_haste(struct pipeline *pipeline, struct forward_rows *row, int64_t first,
                       int count) {
#if REG_HAS_BF16
    if (__builtin_expect(!reg_has_zero_bf16(row->least), 1)) return;
    row->least = reg_splat(BF16_ONES);
    pipeline->hasty = false;
    write_rows(pipeline, &(struct turn_of_rows){-1, first, 0, count});
#else
    (void)pipeline, (void)row, (void)first, (void)count;
#endif
}

INLINE void keep_sums(struct pipeline *pipeline, int place, const struct row_total *total,
                      struct forward_form form, bool brief) {
    keep_sum(pipeline, place, total, PRODUCTS, brief, is_exact_form(form));
    if (is_centered(form)) keep_sum(pipeline, place, total, TERMS, brief, is_exact_form(form));
}

/* `rows` is a private copy, which the compiler knows that no store can change. */
INLINE void sweep_forward(struct pipeline *pipeline, const struct rows *rows,
                          struct turn_of_rows turn, struct forward_form form, bool one_run,
                          bool brief) {
    brief &= STORED_16 ? !is_exact_form(form) : !is_centered(form);
    struct forward_rows row = rows_at(pipeline, rows, turn, form);
    for (int i = 0; i < turn.count; i++, step_down(&row, pipeline, rows, form)) {
        if (form.writing) use_line(&row, line_in(pipeline, i));
        struct row_total total = forward_row(rows, &row, form, one_run);
        keep_sums(pipeline, form.writing ? i : turn.place + i, &total, form, brief);
    }
    mend_haste(pipeline, &row, turn.written, turn.count);
}

/* Writes one register of each row. They share the loads of gamma and beta. */
INLINE void write_pair(const struct rows *rows, const struct forward_rows *pair, int64_t column) {
    reg gamma = reg_held(reg_load((const float *)rows->gamma + column));
    reg beta = reg_held(reg_load((const float *)rows->beta + column));
#pragma GCC unroll 2
    for (const struct forward_rows *row = pair; row < pair + 2; row++) {
        reg xhat = reg_fma(reg_load(row->written + column), row->slope.low, row->offset.low);
        reg_store(row->y + column, reg_fma(xhat, gamma, beta));
    }
}

/* As sweep_forward, for plain f32 rows: while each row is summed, half the columns of two are
 * written. The hardware cannot foresee such stores, so the loop always fetches y ahead. */
INLINE void sweep_by_pairs(struct pipeline *pipeline, const struct rows *rows,
                           struct turn_of_rows turn, struct forward_form form, bool fetches_x,
                           bool has_tail) {
    int rest = has_tail ? (int)((uint64_t)rows->length % LANES) : 0;
    if (!has_tail && rows->length < LANES) __builtin_unreachable();
    int64_t whole = rows->length - rest;
    struct forward_form summing = {true, false, form.sums, form.form, false};
    struct forward_rows row = rows_at(pipeline, rows, turn, form);
    /* Unequal strides change this within a batch, which is near enough for a hint. */
    int64_t to_y = (int64_t)((uintptr_t)row.y - (uintptr_t)row.x) + PAIR_BYTES;
    for (int i = 0; i < turn.count; i += 2) {
        struct forward_rows pair[2] = {row, row};
        step_down(&pair[1], pipeline, rows, form);
        use_line(&pair[0], line_in(pipeline, i));
        use_line(&pair[1], line_in(pipeline, i + 1));
        int64_t column = 0;
#pragma GCC unroll 2
        for (int way = 0; way < 2; way++, step_down(&row, pipeline, rows, form)) {
            struct row_total total = empty_row_total();
            struct forward_rows step = row;
            for (; column < (way ? whole : whole / 2); column += REG_LANES, step.x += LANES) {
                /* Or the compiler would count each address apart. */
                __asm__("" : "+r"(column), "+r"(step.x));
                if (fetches_x) read_ahead(step.x, PAIR_BYTES);
                read_ahead(step.x, to_y);
                forward_step(&total.run, rows, &step, summing, 0, LANES);
                write_pair(rows, pair, column);
            }
            if (has_tail) {
                use_line(&row, line_in(pipeline, i + way));
                forward_step(&total.run, rows, &row, without_fetching(form), whole, rest);
            }
            keep_sums(pipeline, i + way, &total, form, false);
        }
    }
}

INLINE int64_t sum_rows(struct pipeline *pipeline, struct turn_of_rows turn, enum row_sums sums) {
    const struct rows rows = pipeline->rows;
    sweep_forward(pipeline, &rows, turn, (struct forward_form){true, false, sums, ANY_ROWS, false},
                  false, pipeline->brief);
    return turn.summed;
}

/* A pivot changes the form. */
INLINE bool may_go_on(const struct pipeline *pipeline, struct forward_form form) {
    return is_any(form) || !is_centered(form) || pipeline->form != ANY_ROWS;
}

/* In place of one loop for both, the sums overlap the fetching of the lines that come next. */
INLINE struct row_total write_then_sum(const struct rows *rows, struct forward_rows row,
                                       struct forward_form form) {
    forward_row(rows, &row, (struct forward_form){false, true, form.sums, form.form, false}, true);
    row.y = next_row(row.y, rows->out.stride);
    form.writing = false;
    return forward_row(rows, &row, form, false);
}

/* Row by row, this keeps the sums and the line in registers. */
INLINE int64_t sweep_long_rows(struct pipeline *pipeline, const struct rows *rows,
                               struct turn_of_rows turn, struct forward_form form) {
    struct forward_rows row = rows_at(pipeline, rows, turn, form);
    struct row_line line = line_in(pipeline, 0);
    int64_t summed = turn.summed;
    /* Without a mean, a flagged row that is written is padding, and has only zeros to flush. */
    bool padding = REG_HAS_BF16 && !is_centered(form) && !is_any(form) && pipeline->flags;
    if (padding) row.hasty = pipeline->hasty;
    bool overlaps = STORED_16 || is_any(form) || !rows->sums_apart, flagged;
    for (int place = 0;;) {
        use_line(&row, line);
        struct row_total total =
            overlaps ? forward_row(rows, &row, form, false) : write_then_sum(rows, row, form);
        if (REG_HAS_BF16 && row.hasty) keep_line(pipeline, 0, line);
        if (padding) row.least = reg_splat(BF16_ONES);
        padding = false;
        mend_haste(pipeline, &row, summed - 1, 1);
        row.hasty = REG_HAS_BF16 && pipeline->hasty;
        step_down(&row, pipeline, rows, form);
        if (BATCHES_LONG_ROWS && turn.count > 1) {
            keep_sums(pipeline, place, &total, form, false);
            if (++place == turn.count) {
                if (!next_turn(pipeline, &turn, rows->groups.count) || !may_go_on(pipeline, form))
                    return turn.written;
                place = 0;
            }
            line = line_in(pipeline, place);
            continue;
        }
        /* The next row's stores cannot start yet, but their cache lines can be on the way. */
        for (int i = 0; i < 8 && overlaps && !(is_any(form) && rows->stream); i++)
            __builtin_prefetch(moved_by(row.y, i * 64), 1);
        flagged = settle_row(pipeline, summed, is_centered(form),
                             lanes_of(&total, PRODUCTS, is_exact_form(form)),
                             lanes_of(&total, TERMS, is_exact_form(form)), &line);
        if (++summed == rows->groups.count || flagged || !may_go_on(pipeline, form)) break;
    }
    keep_line(pipeline, 0, line);
    pipeline->flags = flagged;
    return summed - 1;
}

/* Asking at each row for a tail, for fetching and for the kind of sums costs up to a fifth. So
 * plain batches have a loop of their own, if their rows are multiples of this. 0 is never. */
INLINE int64_t plain_grain(struct forward_form form) {
    if (is_any(form) || is_exact_form(form)) return 0;
    if (is_centered(form)) return BATCHES_LONG_ROWS && !STORED_16 ? TREE_STEPS * LANES : 0;
    return STORED_16 && MANY_REGISTERS ? 0 : LANES;
}

INLINE bool is_plain_batch(const struct pipeline *pipeline, struct turn_of_rows turn,
                           struct forward_form form) {
    return plain_grain(form) && turn.count > 1 && !pipeline->rows.far &&
           (is_centered(form) || pipeline->brief) &&
           !(pipeline->rows.length & (plain_grain(form) - 1));
}

INLINE int64_t forward_loop(struct pipeline *pipeline, struct turn_of_rows turn,
                            struct forward_form form) {
    struct rows rows = pipeline->rows;
    if (ALTERNATES && form.form == F32_PARAMETERS) {
        rows.gamma = pipeline->arranged[0];
        if (is_centered(form)) rows.beta = pipeline->arranged[1];
    }
    if (is_plain_batch(pipeline, turn, form)) {
        rows.length &= -plain_grain(form);
        if (rows.length <= 0) __builtin_unreachable();
        bool brief = !is_centered(form);
        do sweep_forward(pipeline, &rows, turn, without_fetching(form), brief, brief);
        while (next_turn(pipeline, &turn, rows.groups.count) && may_go_on(pipeline, form));
        return turn.written;
    }
    /* About a mean, short rows of f32 are always summed in f64, and those of 16 bits never are. */
    if (turn.count == 1 || (is_centered(form) && is_exact_form(form) == STORED_16) ||
        (BATCHES_LONG_ROWS && !is_exact_form(form) && pipeline->is_long))
        return sweep_long_rows(pipeline, &rows, turn, form);
    do {
        if (!WAITS_FOR_LOADS || !is_exact_form(form) || is_any(form))
            sweep_forward(pipeline, &rows, turn, form, true, pipeline->brief);
        else if (rows.length % LANES)
            sweep_by_pairs(pipeline, &rows, turn, form, true, true);
        else if (rows.far || rows.length < LEAST_FORESEEN)
            sweep_by_pairs(pipeline, &rows, turn, form, true, false);
        else
            sweep_by_pairs(pipeline, &rows, turn, form, false, false);
    } while (next_turn(pipeline, &turn, rows.groups.count) && may_go_on(pipeline, form));
    return turn.written;
}

#define SWEEP(name, sums, form)                                                                    \
    ROW_LOOP(name) {                                                                               \
        return forward_loop(pipeline, *turn, (struct forward_form){true, true, sums, form, true}); \
    }
#define SWEEPS(name, sums)                                                                         \
    SWEEP(name, sums, F32_PARAMETERS)                                                              \
    SWEEP(name##_stored, sums, STORED_PARAMETERS)                                                  \
    SWEEP(name##_any, sums, ANY_ROWS)

ROW_LOOP(sum_rms) { return sum_rows(pipeline, *turn, SQUARES_ALONE); }
ROW_LOOP(sum_centered) { return sum_rows(pipeline, *turn, CENTERED_SUMS); }
ROW_LOOP(sum_exactly) { return sum_rows(pipeline, *turn, EXACT_SUMS); }
SWEEPS(sweep_rms, SQUARES_ALONE)
SWEEPS(sweep_centered, CENTERED_SUMS)
SWEEPS(sweep_exactly, EXACT_SUMS)

#define FORWARD_LOOPS                                                                              \
    .sum = {sum_rms, sum_centered, sum_exactly},                                                   \
    .sweep = {FORMS(sweep_rms),                                                                    \
              FORMS(sweep_centered),                                                               \
              {STORED_16 ? sweep_exactly_any : sweep_exactly, sweep_exactly_any,                   \
               sweep_exactly_any}},                                                                \
    .write = write_rows, .arrange = ALTERNATES ? arrange : NULL

#endif
