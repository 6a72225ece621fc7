/* What the kernels for *buffered* rows take: rows that are each a group, with a gate, a y_scale, or
 * parameters to undo. These cost too much to form twice, so the loop that sums a row leaves them in
 * a buffer of f32, and the loop that writes it takes them from there. */
#ifndef NORMKIT_CPU_KERNELS_BUFFERED_H
#define NORMKIT_CPU_KERNELS_BUFFERED_H

#include "cpu/kernels/rows_table.h"

enum buffered_form { UNGATED, GATE_IS_LAST, GATE_IS_FIRST, FROM_Y = UNGATED };

/* What a row's loops exchange with the steps between them. */
struct buffered_row {
    double sums[2]; /* Added to: of d^2 and d in forward, and of g d and g in backward. */
    float pivot, slope, offset;
    float weight, dx_slope, bias; /* As for a tile. */
    float largest;                /* Of |y| so far; NaN if one was not finite. */
    bool in_doubt;                /* It is not written. */
};

/* A few rows, or a piece of one that is longer than the buffer. */
struct buffered_rows {
    int count;
    int64_t length;
    struct buffered_row *rows;
    float *buffer; /* A `row_pitch` for each row. */

    enum buffered_form form;
    bool centered, sigmoid;
    /* In the stored type. Forward adds addend to x, and backward to dx. Without an `out`, forward
     * leaves y in the buffer and finds the largest. */
    struct strip x, gate, dy, addend, sum, out, dgate;
    const void *gamma, *beta; /* NULL is 1 and 0. */
    bool stored_parameters;   /* They have x's type, which is not f32. */
    float gamma_addend;
    float *parts[2]; /* Of dgamma and dbeta, which are added to; or NULL. */
    bool stream;
    bool fetches; /* The inputs of as many rows as follow these. */
};

#endif
