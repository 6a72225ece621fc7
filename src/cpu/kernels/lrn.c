/* The kernels of local response normalization, whose formulas are in lrn_table.h. Compiled for each
 * instruction set in f64, and in f32 for the other types.
 *
 * Each sum is taken afresh from its terms, so nothing cancels and nothing outside a window matters.
 * Each kernel has a general form, and lean ones for whole vecs under the settings that nearly all
 * models have. All give the same bits. */
#include "cpu/kernels/lrn_table.h"
#include "cpu/kernels/power.h"
#include "cpu/kernels/vector.h"
#include "plan/features.h"

#include <math.h>

#define HAS_16_BITS (!NORMKIT_WIDE && (NORMKIT_WITH_F16 || NORMKIT_WITH_BF16))
#define HAS_LEAN_FORMS (NORMKIT_TUNED && !NORMKIT_WIDE)

enum stage { SQUARE, ADD, NORMALIZE, SHARE, DIFFERENTIATE };

/* A lean form knows all of this when it is compiled, and writes no NaN to mark a doubt. */
struct form {
    enum stage stage;
    bool lean, three_quarters;
    int element_size;
    int64_t term_count;
};

/* What is worth a register. The pointers move along. */
struct sweep {
    const struct lrn_rows *rows;
    void *x, *dy, *out;
    const real *terms;
    real *to, *direct;
    int64_t term_step;
    reg scale, k, beta, beta_hi, beta_lo, least_base, most_base, gain, dx_scale;
    reg total; /* Of the bases in a lean form that has them, and otherwise of the results. */
};

/* The unit for AVX-512's BF16 extension serves that type alone. */
INLINE normkit_dtype type_of(const struct lrn_rows *rows) {
    return REG_HAS_BF16 ? NORMKIT_BF16 : rows->dtype;
}

INLINE vec both(reg v) { return (vec){v, v}; }

INLINE void prefetch(struct form form, void *place, const struct tensor_rows *tensor) {
    for (int line = 0; NORMKIT_TUNED && line < LANES * form.element_size; line += 64)
        __builtin_prefetch((char *)moved_by(place, tensor->ahead) + line, 0, 3);
}

INLINE vec read_tensor(const struct sweep *sweep, struct form form, const void *from, int count) {
#if HAS_16_BITS
    if (form.element_size == 2) return vec_load_16(from, count, type_of(sweep->rows), true);
#endif
    (void)sweep, (void)form;
    return vec_load(from, count);
}

INLINE void write_result(const struct sweep *sweep, struct form form, vec result, int count) {
    void *to = sweep->out;
#if HAS_16_BITS
    if (form.element_size == 2) {
        vec_store_16(to, result, count, false, type_of(sweep->rows));
        return;
    }
#endif
    (void)form;
    vec_store(to, result, count, false);
}

INLINE void add_to_total(struct sweep *sweep, vec v, int count) {
    v = vec_first(v, count);
    sweep->total = reg_add(sweep->total, reg_add(v.low, v.high));
}

INLINE vec window_sum(const struct sweep *sweep, struct form form) {
    const real *terms = sweep->terms;
    vec sum = vec_load(terms, LANES);
    if (form.lean) {
#pragma GCC unroll 4
        for (int64_t term = 1; term < form.term_count; term++)
            sum = vec_add(sum, vec_load(terms + term * sweep->term_step, LANES));
        return sum;
    }
    for (int64_t left = form.term_count; --left;)
        sum = vec_add(sum, vec_load(terms += sweep->term_step, LANES));
    return sum;
}

/* base^-beta. The general form gives NaN for a base that is out of range. */
INLINE reg factor_of(const struct sweep *sweep, struct form form, reg base) {
    reg factor = form.three_quarters
                     ? inverse_three_quarters(base)
                     : inverse_power(base, sweep->beta, sweep->beta_hi, sweep->beta_lo);
    if (form.lean) return factor;
    factor = reg_if_less(sweep->least_base, base, factor, constant(NAN));
    return reg_if_less(base, sweep->most_base, factor, constant(NAN));
}

INLINE void take_step(struct sweep *sweep, struct form form, int count) {
    if (form.stage == ADD) {
        vec_store(sweep->to, window_sum(sweep, form), count, false);
        return;
    }
    vec x = read_tensor(sweep, form, sweep->x, count);
    if (form.stage == SQUARE) {
        vec_store(sweep->to, vec_mul(x, x), count, false);
        return;
    }
    vec sum = window_sum(sweep, form);
    if (form.stage == DIFFERENTIATE) {
        prefetch(form, sweep->dy, &sweep->rows->tensors[LRN_DY]);
        vec dx = vec_fma(vec_mul(x, sum), both(sweep->dx_scale), vec_load(sweep->direct, LANES));
        /* An infinity may have come from an overflow on the way, so it becomes NaN. */
        if (!form.lean) dx = vec_fma(dx, vec_splat(0), dx);
        add_to_total(sweep, dx, count);
        write_result(sweep, form, dx, count);
        return;
    }
    prefetch(form, sweep->x, &sweep->rows->tensors[LRN_X]);
    vec base = vec_fma(both(sweep->scale), sum, both(sweep->k));
    vec factor = {factor_of(sweep, form, base.low), factor_of(sweep, form, base.high)};
    if (form.lean) add_to_total(sweep, base, count);
    if (form.stage == NORMALIZE) {
        if (!form.lean) add_to_total(sweep, factor, count);
        write_result(sweep, form, vec_mul(x, factor), count);
        return;
    }
    vec direct = vec_mul(read_tensor(sweep, form, sweep->dy, count), factor);
    vec weight = {reg_div(sweep->gain, base.low), reg_div(sweep->gain, base.high)};
    vec_store(sweep->direct, direct, count, false);
    vec_store(sweep->to, vec_mul(direct, vec_mul(x, weight)), count, false);
}

/* Some of the pointers are NULL, and the last step takes the others past their rows. */
INLINE void move_buffers(struct sweep *sweep, int64_t elements) {
    int64_t bytes = elements * (int64_t)sizeof(real);
    sweep->terms = moved_by(sweep->terms, bytes);
    sweep->to = moved_by(sweep->to, bytes);
    sweep->direct = moved_by(sweep->direct, bytes);
}

INLINE void move_along_row(struct sweep *sweep, struct form form, int64_t columns) {
    sweep->x = moved_by(sweep->x, columns * form.element_size);
    sweep->dy = moved_by(sweep->dy, columns * form.element_size);
    sweep->out = moved_by(sweep->out, columns * form.element_size);
    move_buffers(sweep, columns);
}

INLINE void move_down(struct sweep *sweep) {
    sweep->x = moved_by(sweep->x, sweep->rows->tensors[LRN_X].row_step);
    sweep->dy = moved_by(sweep->dy, sweep->rows->tensors[LRN_DY].row_step);
    sweep->out = moved_by(sweep->out, sweep->rows->tensors[LRN_OUT].row_step);
    move_buffers(sweep, sweep->rows->pitch);
}

/* Takes the columns from `first` to `end` of each row, and returns the total. */
INLINE real sweep_columns(const struct lrn_rows *rows, struct form form, int64_t first,
                          int64_t end) {
    const struct lrn_constants *constants = rows->constants;
    struct sweep sweep = {.rows = rows,
                          .x = rows->tensors[LRN_X].data,
                          .dy = rows->tensors[LRN_DY].data,
                          .out = rows->tensors[LRN_OUT].data,
                          .terms = rows->terms,
                          .to = rows->to,
                          .direct = rows->direct,
                          .term_step = rows->term_step,
                          .scale = constant(constants->scale),
                          .k = constant(constants->k),
                          .beta = constant(constants->beta),
                          .beta_hi = constant(constants->beta_hi),
                          .beta_lo = constant(constants->beta - constants->beta_hi),
                          .least_base = constant(constants->least_base),
                          .most_base = constant(constants->most_base),
                          .gain = constant(constants->gain),
                          .dx_scale = constant(constants->dx_scale),
                          .total = constant(0)};
    int64_t length = end - first, passed = (length + LANES - 1) & -(int64_t)LANES;
    move_along_row(&sweep, form, first);
    /* One loop for all rows, since many have only a vec or two. */
    for (int64_t rows_left = rows->count, left = length;;) {
        take_step(&sweep, form, form.lean || left >= LANES ? LANES : (int)left);
        move_along_row(&sweep, form, LANES);
        if ((left -= LANES) > 0) continue;
        if (!--rows_left) break;
        move_along_row(&sweep, form, -passed);
        move_down(&sweep);
        left = length;
    }
    return form.stage == SQUARE || form.stage == ADD ? 0 : reg_sum(sweep.total);
}

/* Returns how many columns it has done: none unless it has a form for them, and no doubt. */
INLINE int64_t sweep_lean(const struct lrn_rows *rows, enum stage stage, int element_size) {
    const struct lrn_constants *constants = rows->constants;
    bool has_bases = stage == NORMALIZE || stage == SHARE;
    int64_t end = rows->length & -(int64_t)LANES;
    if (!end ||
        (has_bases && !(constants->beta == 0.75 && constants->k > 2 * constants->least_base)))
        return 0;
    real total;
    if (stage == SQUARE || rows->term_count == 5)
        total = sweep_columns(rows, (struct form){stage, true, true, element_size, 5}, 0, end);
    else if (rows->term_count == 3)
        total = sweep_columns(rows, (struct form){stage, true, true, element_size, 3}, 0, end);
    else
        return 0;
    return (has_bases ? total < constants->most_base : isfinite(total)) ? end : 0;
}

INLINE int element_size_of(const struct lrn_rows *rows) {
    return HAS_16_BITS && type_of(rows) != NORMKIT_F32 ? 2 : (int)sizeof(real);
}

#define KERNEL(name, stage)                                                                        \
    static __attribute__((noinline)) bool name##_in_general(const struct lrn_rows *rows,           \
                                                            int64_t first) {                       \
        struct form form = {stage, false, !NORMKIT_WIDE && rows->constants->beta == 0.75,          \
                            element_size_of(rows), rows->term_count};                              \
        return isnan(sweep_columns(rows, form, first, rows->length));                              \
    }                                                                                              \
    static bool name(const struct lrn_rows *rows) {                                                \
        int64_t done = !HAS_LEAN_FORMS ? 0                                                         \
                       : (stage) != ADD && element_size_of(rows) == 2                              \
                           ? sweep_lean(rows, stage, 2)                                            \
                           : sweep_lean(rows, stage, sizeof(real));                                \
        return done < rows->length && name##_in_general(rows, done);                               \
    }

KERNEL(square, SQUARE)
KERNEL(add, ADD)
KERNEL(normalize, NORMALIZE)
KERNEL(share, SHARE)
KERNEL(differentiate, DIFFERENTIATE)

const struct lrn_kernels TABLE_NAME(NORMKIT_ISA, NORMKIT_UNIT) = {
    square, add, normalize, FOR_BACKWARD(share), FOR_BACKWARD(differentiate)};
