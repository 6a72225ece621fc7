/* Forward's loops down the rows, for the pipeline. Each sums a batch while it writes the last. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_FORWARD_H
#define NORMKIT_CPU_KERNELS_ROWS_FORWARD_H

#include "cpu/kernels/forward_writers.h"

/* How far ahead the loop over pairs fetches. One page is a tenth slower while others use the last
 * cache, and two crowd the first. */
enum { PAIR_BYTES = AHEAD_BYTES + AHEAD_BYTES / 8 };

INLINE struct forward_rows rows_at(const struct pipeline *pipeline, const struct rows *rows,
                                   struct turn_of_rows turn, struct forward_form form) {
    struct forward_rows row = {.x = row_of(rows->x, turn.summed),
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
        struct row_total total = forward_row(empty_row_total(), rows, &row, form, one_run);
        keep_sums(pipeline, form.writing ? i : turn.place + i, &total, form, brief);
    }
    mend_haste(pipeline, &row, turn.written, turn.count);
}

/* As sweep_forward, for plain f32 rows: while each row is summed, half the columns of two are
 * written. The hardware cannot foresee such stores, so the loop always fetches y ahead. It follows
 * x by itself, and fetching a near one costs up to a tenth. Rows with a tail lose less, and have no
 * loop that does without. */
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
                write_pair(rows, pair, true, column);
            }
            if (has_tail) {
                use_line(&row, line_in(pipeline, i + way));
                forward_step(&total.run, rows, &row, without_fetching(form), whole, rest);
            }
            keep_sums(pipeline, i + way, &total, form, false);
        }
    }
}

/* Likewise for two long rows of whole trees, whose sums have several runs. */
INLINE void sweep_long_pair(struct pipeline *pipeline, const struct rows *rows,
                            struct turn_of_rows turn, struct forward_form form) {
    struct forward_form summing = {true, false, form.sums, form.form, false};
    struct forward_rows row = rows_at(pipeline, rows, turn, form), pair[2] = {row, row};
    step_down(&pair[1], pipeline, rows, form);
    use_line(&pair[0], line_in(pipeline, 0));
    use_line(&pair[1], line_in(pipeline, 1));
    row.pair = pair;
    for (int i = 0; i < 2; i++, row.half = rows->length / 2) {
        struct row_total total = forward_row(empty_row_total(), rows, &row, summing, false);
        keep_sums(pipeline, i, &total, form, false);
        row.x = next_row(row.x, rows->x.stride);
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

/* Writes a plain f32 row's first `lead` elements alone, and so sums the next one's last alone. */
INLINE struct row_total staggered_row(const struct rows *rows, struct forward_rows row,
                                      struct forward_form form, int64_t lead) {
    struct forward_form writing = {false, true, form.sums, form.form, false};
    struct row_total total = empty_row_total();
    struct rows ends = *rows, middle = *rows;
    ends.length = lead;
    forward_row(total, &ends, &row, writing, true);
    if (lead == rows->length) {
        /* The sums then overlap the fetching of the lines that come next. */
        row.y = next_row(row.y, rows->out.stride);
    } else {
        middle.length = STAGGERED_OVERLAP;
        middle.gamma = (const float *)rows->gamma + lead;
        if (is_centered(form)) middle.beta = (const float *)rows->beta + lead;
        row.written += lead;
        row.y += lead;
        total = forward_row(total, &middle, &row, without_fetching(form), false);
        if (!total.ends_every_run && !is_exact_form(form)) end_run(&total);
        row.x += middle.length;
        /* The sums then fetch lines of y that are here already. The next row's would be too early.
         */
        row.y += middle.length - lead;
    }
    form.writing = false;
    return forward_row(total, &ends, &row, form, false);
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
    int64_t lead = STORED_16 || is_any(form) ? 0 : rows->lead;
    bool flagged;
    for (int place = 0;;) {
        use_line(&row, line);
        struct row_total total = lead ? staggered_row(rows, row, form, lead)
                                      : forward_row(empty_row_total(), rows, &row, form, false);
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
        for (int i = 0; i < 8 && !lead && !streams(rows, form); i++)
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
    if (WAITS_FOR_LOADS && !STORED_16 && !is_any(form) && !is_exact_form(form) && turn.count == 2) {
        rows.length &= -TREE_STEPS * LANES;
        do sweep_long_pair(pipeline, &rows, turn, form);
        while (next_turn(pipeline, &turn, rows.groups.count) && may_go_on(pipeline, form));
        return turn.written;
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
    /* Sums in f64 load each register in two halves, which leaves no loads to spare. */
    do {
        if (!WAITS_FOR_LOADS || !is_exact_form(form) || is_any(form))
            sweep_forward(pipeline, &rows, turn, form, true, pipeline->brief);
        else if (rows.length % LANES)
            sweep_by_pairs(pipeline, &rows, turn, form, true, true);
        else if (rows.far)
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
              {STORED_16 ? NULL : sweep_exactly, NULL, STORED_16 ? NULL : sweep_exactly_any}},     \
    .write = write_rows, .arrange = ALTERNATES ? arrange : NULL

#endif
