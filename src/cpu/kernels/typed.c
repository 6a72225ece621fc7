/* The kernels for one stored type: which loops exist, and which of them a tile takes. Compiled once
 * for each type and instruction set. */
#include "cpu/kernels/columns.h"
#include "cpu/kernels/lender.h"
#include "cpu/kernels/outputs.h"
#include "cpu/kernels/planes.h"
#include "plan/features.h"

#if STORED_8
#include "cpu/kernels/rows_steps.h"
#endif

/* Code size goes to the everyday types on the vector instruction sets. */
#define HAS_FORMS (NORMKIT_TUNED && !NORMKIT_WIDE)
#define HAS_ROWS (HAS_FORMS && !STORED_8)

/* Each loop is a function of its own, so that it has all the registers and only its own stack. */
#define LOOP static __attribute__((noinline, unused)) void
#define SUMS(name, loop, formula, form, by_row)                                                    \
    LOOP name(const struct tile *tile, const struct totals *totals) {                              \
        loop(tile, totals, (struct variant){formula, form, by_row, false});                        \
    }
#define WRITES(name, loop, formula, form, by_row)                                                  \
    LOOP name(const struct tile *tile) {                                                           \
        loop(tile, (struct variant){formula, form, by_row, false});                                \
    }

SUMS(plane_powers, sum_planes, POWERS, NO_PIVOT, true)
SUMS(short_plane_powers, sum_short_planes, POWERS, NO_PIVOT, true)
SUMS(shifted_plane_powers, sum_planes, POWERS, PLAIN, true)
SUMS(any_plane_powers, sum_planes, POWERS, ANY, true)
SUMS(column_powers, sum_columns, POWERS, NO_PIVOT, false)
SUMS(any_column_powers, sum_columns, POWERS, ANY, false)

static void sum_powers(const struct tile *tile, const struct totals *totals) {
#if STORED_8
    if (tile->by_row && !tile->shifted && tile->columns >= BYTE_LANES) {
        sum_as_integers(tile, totals);
        return;
    }
#endif
    if (REG_HAS_BF16)
        LENDER.sum_powers(tile, totals);
    else if (NORMKIT_WIDE && NORMKIT_TUNED && tile->shifted && tile->by_row && !tile->mask)
        shifted_plane_powers(tile, totals); /* Much ordinary f64 data needs a pivot. */
    else if (tile->shifted || (FAVORS_SIZE && !NORMKIT_TUNED))
        (tile->by_row ? any_plane_powers : any_column_powers)(tile, totals);
    else if (has_short_planes(tile, false))
        short_plane_powers(tile, totals);
    else
        (tile->by_row ? plane_powers : column_powers)(tile, totals);
}

WRITES(no_pivot_column_y, write_tile, Y, NO_PIVOT, false)
WRITES(plain_plane_y, write_tile, Y, PLAIN, true)
WRITES(clamped_plane_y, write_tile, Y, CLAMPED, true)
WRITES(short_plane_y, write_short_planes, Y, PLAIN, true)
WRITES(short_clamped_plane_y, write_short_planes, Y, CLAMPED, true)
WRITES(crossed_plane_y, write_tile, Y, CROSSED, true)
WRITES(any_plane_y, write_tile, Y, ANY, true)
WRITES(plain_column_y, write_tile, Y, PLAIN, false)
WRITES(clamped_column_y, write_tile, Y, CLAMPED, false)
WRITES(crossed_column_y, write_tile, Y, CROSSED, false)
WRITES(any_column_y, write_tile, Y, ANY, false)

static void normalize(const struct tile *tile) {
    bool any = tile->skip.data || tile->mask || tile->silu || must_ask_to_stream(tile) ||
               (tile->crossed && (!tile->gamma || (tile->clamp && !tile->by_row)));
#if STORED_8
    struct tile judged = *tile;
    judged.unbounded = !is_bounded(tile);
    any |= judged.unbounded;
    tile = &judged;
#endif
    if (any || !NORMKIT_TUNED || (!HAS_FORMS && (!tile->by_row || tile->clamp)))
        (tile->by_row ? any_plane_y : any_column_y)(tile);
    else if (!tile->crossed && has_short_planes(tile, true))
        (tile->clamp ? short_clamped_plane_y : short_plane_y)(tile);
    else if (tile->by_row || !HAS_FORMS)
        (tile->crossed              ? crossed_plane_y
         : HAS_FORMS && tile->clamp ? clamped_plane_y
                                    : plain_plane_y)(tile);
    else if (tile->crossed || tile->clamp)
        (tile->crossed ? crossed_column_y : clamped_column_y)(tile);
    else
        (STORED_8 || tile->pivoted ? plain_column_y : no_pivot_column_y)(tile);
#if STORED_8
    if (tile->crossed && tile->beta) mend_flat_lines(tile);
#endif
}

#if HAS_ROWS

#include "cpu/kernels/buffered_loops.h"
#include "cpu/kernels/rows_backward.h"
#include "cpu/kernels/rows_forward.h"
#include "cpu/kernels/rows_lone.h"

static const struct row_loops row_loops = {.is_bf16 = NORMKIT_STORED == NORMKIT_BF16,
                                           LONE_LOOPS,
                                           FORWARD_LOOPS,
                                           BUFFERED_LOOPS,
                                           BACKWARD_LOOPS};

LOOP normalize_and_sum_short(const struct tile *tile, int64_t distance,
                             const struct totals *totals) {
    if (tile->clamp)
        write_and_sum_planes(tile, distance, totals, CLAMPED, true);
    else
        write_and_sum_planes(tile, distance, totals, PLAIN, true);
}

static void normalize_and_sum(const struct tile *tile, int64_t distance,
                              const struct totals *totals) {
    /* With masks the general loop has cheap tails. */
    bool is_short = !REG_HAS_MASKS && has_short_planes(tile, true);
    /* Only the form that asks can stream parts of lines, and it has fetched the next block by then.
     * Short planes of 16 bits gain nothing from one loop. */
    if (must_ask_to_stream(tile) || (STORED_16 && is_short)) {
        normalize(tile);
        struct tile next = *tile;
        next.x.data = (stored *)tile->x.data + distance;
        next.far = false;
        sum_powers(&next, totals);
    } else if (is_short) {
        normalize_and_sum_short(tile, distance, totals);
    } else if (tile->clamp) {
        write_and_sum_planes(tile, distance, totals, CLAMPED, false);
    } else {
        write_and_sum_planes(tile, distance, totals, PLAIN, false);
    }
}

#endif
#if !STORED_8

SUMS(plane_gradients, sum_planes, GRADIENTS, PLAIN, true)
SUMS(short_plane_gradients, sum_short_planes, GRADIENTS, PLAIN, true)
SUMS(any_plane_gradients, sum_planes, GRADIENTS, ANY, true)
SUMS(column_gradients, sum_columns, GRADIENTS, PLAIN, false)
SUMS(any_column_gradients, sum_columns, GRADIENTS, ANY, false)
SUMS(clamped_plane_gradients, sum_planes, GRADIENTS, CLAMPED, true)
SUMS(clamped_column_gradients, sum_columns, GRADIENTS, CLAMPED, false)
SUMS(sum_across_rows, sum_columns, ACROSS_LINES, ANY, true)
SUMS(sum_across_columns, sum_planes, ACROSS_LINES, ANY, false)
SUMS(no_pivot_column_gradients, sum_columns, GRADIENTS, NO_PIVOT, false)
SUMS(crossed_column_gradients, sum_columns, GRADIENTS, CROSSED, false)
SUMS(crossed_plane_gradients, sum_planes, GRADIENTS, CROSSED, true)
SUMS(plain_sum_across_rows, sum_columns, ACROSS_LINES, CROSSED, true)
WRITES(crossed_plane_dx, write_tile, DX, CROSSED, true)
WRITES(crossed_column_dx, write_tile, DX, CROSSED, false)
WRITES(no_pivot_column_dx, write_tile, DX, NO_PIVOT, false)
WRITES(plain_plane_dx, write_tile, DX, PLAIN, true)
WRITES(short_plane_dx, write_short_planes, DX, PLAIN, true)
WRITES(clamped_plane_dx, write_tile, DX, CLAMPED, true)
WRITES(clamped_column_dx, write_tile, DX, CLAMPED, false)
WRITES(any_plane_dx, write_tile, DX, ANY, true)
WRITES(plain_column_dx, write_tile, DX, PLAIN, false)
WRITES(any_column_dx, write_tile, DX, ANY, false)

/* The form that a tile's g allows. */
INLINE enum form form_of_g(const struct tile *tile) {
    if (!NORMKIT_TUNED || tile->mask || (HAS_SILU_SLOPE && tile->silu)) return ANY;
    if (tile->clamp) return tile->crossed || NORMKIT_WIDE ? ANY : CLAMPED;
    if (tile->gamma) return NORMKIT_WIDE && !tile->by_row ? ANY : CROSSED;
    return NORMKIT_WIDE || tile->by_row || tile->pivoted ? PLAIN : NO_PIVOT;
}

static void sum_gradients(const struct tile *tile, const struct totals *totals) {
    if (REG_HAS_BF16) {
        LENDER.sum_gradients(tile, totals);
        return;
    }
    enum form form = tile->magnitudes ? ANY : form_of_g(tile);
    if (form == PLAIN && has_short_planes(tile, false)) {
        short_plane_gradients(tile, totals);
        return;
    }
    (form == CROSSED    ? (tile->by_row ? crossed_plane_gradients : crossed_column_gradients)
     : form == NO_PIVOT ? no_pivot_column_gradients
     : form == PLAIN    ? (tile->by_row ? plane_gradients : column_gradients)
     : form == CLAMPED  ? (tile->by_row ? clamped_plane_gradients : clamped_column_gradients)
                       : (tile->by_row ? any_plane_gradients : any_column_gradients))(tile, totals);
}

INLINE enum form form_of_dx(const struct tile *tile) {
    bool plain = tile->out.data && !must_ask_to_stream(tile) && !tile->addend.data &&
                 (tile->clamp || (!tile->frozen && !tile->dskip.data));
    return plain ? form_of_g(tile) : ANY;
}

static void input_gradient(const struct tile *tile) {
    enum form form = form_of_dx(tile);
    if (form == PLAIN && has_short_planes(tile, true)) {
        short_plane_dx(tile);
        return;
    }
    (form == CROSSED    ? (tile->by_row ? crossed_plane_dx : crossed_column_dx)
     : form == NO_PIVOT ? no_pivot_column_dx
     : form == PLAIN    ? (tile->by_row ? plain_plane_dx : plain_column_dx)
     : form == CLAMPED  ? (tile->by_row ? clamped_plane_dx : clamped_column_dx)
                        : (tile->by_row ? any_plane_dx : any_column_dx))(tile);
}

static bool sum_across(const struct tile *tile, const struct totals *totals) {
    bool plain = form_of_g(tile) == CROSSED;
    if (plain && !tile->by_row) {
        bool writes = form_of_dx(tile) == CROSSED;
        write_and_sum_across(tile, totals, writes);
        return writes;
    }
    if (REG_HAS_BF16) return LENDER.sum_across(tile, totals);
    (plain          ? plain_sum_across_rows
     : tile->by_row ? sum_across_rows
                    : sum_across_columns)(tile, totals);
    return false;
}

INLINE void add_step(const stored *a, const stored *b, stored *out, int64_t index, int count) {
    vec sum =
        vec_add(vec_read_alternately(a + index, count), vec_read_alternately(b + index, count));
    vec_write_alternately(out + index, sum, count, false);
}

static void add(const normkit_activation *unused, const void *a, const void *b, void *out,
                int64_t count) {
    (void)unused;
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) add_step(a, b, out, index, LANES);
    if (count % LANES) add_step(a, b, out, index, (int)(count % LANES));
}

#endif
#if !STORED_8 && !STORED_16

#include "cpu/kernels/activation.h"
#include "cpu/kernels/between.h"

INLINE void keep_step(const real *values, const uint8_t *mask, real *out, int64_t index,
                      int count) {
    vec_store(out + index, vec_keep(vec_load(values + index, count), mask + index), count, false);
}

static void keep(const normkit_activation *unused, const void *values, const void *mask, void *out,
                 int64_t count) {
    (void)unused;
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) keep_step(values, mask, out, index, LANES);
    if (count % LANES) keep_step(values, mask, out, index, (int)(count % LANES));
}

static void activate_first(const normkit_activation *activation, const void *z, const void *unused,
                           void *y, int64_t count) {
    (void)unused;
    activate(activation, z, y, count);
}

static void add_one(void *values, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) ((real *)values)[i] += 1;
}

static void spread(void *memory, int64_t count, int64_t repeat, int64_t join) {
    real *values = memory;
    for (int64_t index = count - 1; repeat > 1 && index >= 0; index--) {
        real value = values[index];
        int64_t first = index * repeat, end = first + repeat;
        /* A register may spill where earlier values' copies will go, but not onto those values. */
        for (; end > first && end - REG_LANES >= index; end -= REG_LANES)
            reg_store(values + end - REG_LANES, reg_splat(value));
        for (; end > first; end--) values[end - 1] = value;
    }
    for (int64_t done = count * repeat, all = done * join; done < all; done *= 2)
        memcpy(values + done, values, (size_t)(2 * done < all ? done : all - done) * sizeof(real));
}

#endif

const struct typed_kernels TABLE_NAME(NORMKIT_ISA, NORMKIT_UNIT) = {
    .sum_powers = sum_powers,
    .normalize = normalize,
    .has_silu = HAS_SILU,
#if !STORED_8
    .sum_gradients = FOR_BACKWARD(sum_gradients),
    .sum_across = FOR_BACKWARD(sum_across),
    .input_gradient = FOR_BACKWARD(input_gradient),
    .add = add,
#endif
#if STORED_8
    .normalize_rows = normalize_rows,
#endif
#if HAS_ROWS
    .rows = &row_loops,
    .normalize_and_sum = normalize_and_sum,
#endif
#if HAS_ROWS && !STORED_16
    /* It would gain 16-bit data under a tenth. */
    .input_gradient_and_sum = FOR_BACKWARD(write_and_sum_gradients),
#endif
#if !STORED_8 && !STORED_16
    .keep = keep,
    .activate = activate_first,
    .activate_backward = FOR_BACKWARD(activate_backward),
    .add_one = add_one,
    .gate = NORMKIT_WITH_GATE ? apply_gate : NULL,
    .recover = FOR_BACKWARD(recover),
    .find_largest = NORMKIT_WITH_Y_SCALE ? find_largest : NULL,
    .scale_lines = NORMKIT_WITH_Y_SCALE ? scale_lines : NULL,
    .spread = spread,
#endif
};
