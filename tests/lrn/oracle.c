/* Local response normalization as docs/lrn.md states it, in long double, with its bounds. */
#include "oracle.h"

#include "geometry.h"
#include "harness.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static bool spans(normkit_axes axes, int axis, int rank) {
    bool listed = false;
    for (int i = 0; i < axes.count; i++) listed |= (axes.axis[i] + rank) % rank == axis;
    return listed != axes.complement;
}

/* The part of `numbers`, a dense view, that is the window of an element. *first is the number of
 * its first element. */
static normkit_view window_at(normkit_lrn_op op, normkit_view numbers, const int64_t *index,
                              int64_t *first) {
    int64_t size = op.window_size;
    int64_t before = op.flags & NORMKIT_LRN_EXTRA_AFTER ? (size - 1) / 2 : size / 2;
    *first = 0;
    for (int axis = 0; axis < numbers.rank; axis++) {
        bool wide_here = spans(op.axes, axis, numbers.rank);
        int64_t begin = index[axis] - (wide_here ? before : 0);
        int64_t end = begin + (wide_here ? size : 1);
        if (begin < 0) begin = 0;
        if (end > numbers.shape[axis]) end = numbers.shape[axis];
        *first += begin * numbers.strides[axis];
        numbers.shape[axis] = end - begin;
    }
    return numbers;
}

/* Infinities count as NaN. */
static wide *values_of(const normkit_view *view) {
    wide *values = allocate(element_count(view), sizeof *values);
    for (cursor c = first_of(view); !c.done; advance(&c)) {
        wide value = load(view, c.offset);
        values[c.number] = isfinite(value) ? value : NAN;
    }
    return values;
}

bool lrn_oracle(normkit_lrn_op op, const normkit_view *x_view, const normkit_view *dy_view,
                estimate *y, estimate *dx) {
    bool is_f64 = x_view->dtype == NORMKIT_F64,
         fits = !is_f64 || (LDBL_MANT_DIG > DBL_MANT_DIG && LDBL_MAX_EXP > 4 * DBL_MAX_EXP);
    wide u = unit_of(x_view->dtype == NORMKIT_F64 ? NORMKIT_F64 : NORMKIT_F32);
    wide places = 1, lengths = 0, beta = op.beta;
    for (int axis = 0; axis < x_view->rank; axis++) {
        if (!spans(op.axes, axis, x_view->rank)) continue;
        places *= op.window_size;
        lengths += op.window_size;
    }
    wide scale = op.alpha / places, *x = values_of(x_view), *dy = values_of(dy_view);
    normkit_view numbers = normkit_contiguous(NULL, NORMKIT_F64, x_view->rank, x_view->shape);
    int64_t count = element_count(x_view);
    for (int64_t i = 0; i < count; i++) dx[i] = (estimate){0, 0};

    /* Each y adds to the dx of all that it depends on. */
    for (cursor c = first_of(&numbers); !c.done; advance(&c)) {
        int64_t first, i = c.number;
        normkit_view window = window_at(op, numbers, c.index, &first);
        wide squares = 0;
        for (cursor w = first_of(&window); !w.done; advance(&w))
            squares += x[first + w.offset] * x[first + w.offset];
        wide base = op.k + scale * squares;
        wide factor = isnan(base) ? base : base == 0 ? beta == 0 : powl(base, -beta);
        wide slope = base == 0 ? 0 : -2 * beta * scale * (factor / base);
        fits &= isnan(squares) || base == 0 ||
                (factor > sqrtl(LDBL_MIN) && factor < sqrtl(LDBL_MAX) && isfinite(slope));
        y[i].value = x[i] * factor;
        y[i].bound = (8 + beta * (lengths + 8)) * u * fabsl(y[i].value);
        dx[i].value += dy[i] * factor;
        dx[i].bound += fabsl(dy[i] * factor);
        for (cursor w = first_of(&window); !w.done; advance(&w)) {
            int64_t j = first + w.offset;
            wide term = slope * x[i] * x[j] * dy[i];
            dx[j].value += term;
            dx[j].bound += fabsl(term);
        }
    }
    wide underflow = (1 + beta * places) * (is_f64 ? DBL_TRUE_MIN : FLT_TRUE_MIN);
    for (int64_t i = 0; i < count; i++)
        dx[i].bound = (2 + beta) * (lengths + 10) * u * dx[i].bound + underflow;
    free(x);
    free(dy);
    return fits;
}
