/* The loops that write rows of y, and sum none. */
#ifndef NORMKIT_CPU_KERNELS_FORWARD_WRITERS_H
#define NORMKIT_CPU_KERNELS_FORWARD_WRITERS_H

#include "cpu/kernels/forward_row.h"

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
                                        vec_splat(harmless_if_zero(addend)), .written = x,         \
                                        .y = y},                                                   \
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
    row_writer *write = row_writers[pipeline->centered][rows->stream ? ANY_ROWS : pipeline->form];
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

#endif
