/* Takes rows through the pipeline, in either direction. */
#ifndef NORMKIT_CPU_KERNELS_BATCHES_H
#define NORMKIT_CPU_KERNELS_BATCHES_H

#include "cpu/kernels/pipeline.h"
#include "plan/operation.h"

enum {
    /* Two batches of inputs and one of outputs leave room in the first-level cache. */
    BATCH_BYTES = 8192,
    LEAST_ARRANGED_ROWS = 4
};

INLINE int64_t stored_size(const struct rows *rows) { return rows->is_f32 ? 4 : 2; }

INLINE bool fits_a_batch(const struct rows *rows, int count) {
    return count * rows->length * stored_size(rows) <= BATCH_BYTES;
}

INLINE float *place_in(struct strip strip, int64_t row, int64_t column) {
    return (float *)strip.data + row * strip.stride + column;
}

INLINE void start_pipeline(struct pipeline *pipeline, const struct rows *rows, int64_t first,
                           int inputs, bool brief, int most_rows) {
    pipeline->rows = *rows;
    pipeline->centered = takes_mean(rows->op);
    bool any = rows->addend.data || !rows->gamma || rows->gamma_addend != 0;
    pipeline->form = any ? ANY_ROWS : rows->stored_parameters ? STORED_PARAMETERS : F32_PARAMETERS;
    pipeline->brief = brief;
    pipeline->flags = 0;
    int at_once = pipeline->brief ? REG_LANES : DREG_LANES;
    pipeline->batch = most_rows;
    while (pipeline->batch > at_once && !fits_a_batch(rows, inputs * pipeline->batch))
        pipeline->batch /= 2;
    /* Lanes that no row fills are settled too. */
    if (rows->groups.count - first >= pipeline->batch) return;
    for (int i = (int)(rows->groups.count - first); i & (at_once - 1); i++)
        pipeline->lanes[PRODUCTS].brief[i] = pipeline->lanes[TERMS].brief[i] = reg_splat(0);
}

/* Backward reads a batch's statistics by whole registers. Whatever the stack held past the last row
 * could be subnormal, which is slow, and would trouble a memory sanitizer. */
static __attribute__((noinline, unused)) void pad_last_batch(struct groups groups) {
    for (int64_t i = groups.count; i % MAX_BATCH; i++)
        for (int field = 0; field < BACKWARD_FIELDS; field++) field_of(&groups, field)[i] = 1;
}

/* Returns whether gamma, and perhaps beta, were worth arranging and had room. They are f32. */
static bool arrange_parameters(struct pipeline *pipeline, int64_t first, bool with_beta) {
    const struct rows *rows = &pipeline->rows;
    int64_t pitch = row_pitch(rows->length);
    if (rows->groups.count - first < LEAST_ARRANGED_ROWS ||
        (1 + with_beta) * pitch > rows->spare_floats)
        return false;
    for (int i = 0; i <= with_beta; i++) {
        rows->loops->arrange(rows->spare + i * pitch, i ? rows->beta : rows->gamma, rows->length);
        pipeline->arranged[i] = rows->spare + i * pitch;
    }
    return true;
}

/* What differs between the directions. Under -Og, GCC cannot force inlining through these. */
struct direction {
    int64_t (*run)(struct pipeline *pipeline, struct turn_of_rows turn);
    /* Returns those of the batch's flagged rows that must be left alone. */
    uint32_t (*find_doubts)(struct pipeline *pipeline, int64_t first, int count);
};

INLINE struct progress run_batches(struct pipeline *pipeline, struct direction direction,
                                   int64_t first) {
    int64_t count = pipeline->rows.groups.count;
    int batch = pipeline->batch;
    for (;;) {
        int waiting = (int)(count - first < batch ? count - first : batch);
        direction.run(pipeline, (struct turn_of_rows){first, -1, 0, waiting});
        pipeline->settle(pipeline, first, waiting);
        uint32_t doubts;
        for (;;) {
            doubts = pipeline->flags ? direction.find_doubts(pipeline, first, waiting) : 0;
            if (doubts || first + 2 * batch > count) break;
            first = direction.run(pipeline, (struct turn_of_rows){first + batch, first, 0, batch});
        }
        int at_once = doubts ? 1 : waiting;
        for (int place = 0; place < waiting; place += at_once)
            if (!(doubts >> place & 1))
                direction.run(pipeline, (struct turn_of_rows){-1, first + place, place, at_once});
        first += waiting;
        if (doubts || first == count) return (struct progress){first, waiting, doubts};
    }
}

INLINE void set_coefficient(struct pipeline *pipeline, enum coefficient which, int place, dreg v) {
    dreg_store_f32(pipeline->coefficients[which] + place, v);
}

/* The bits of the lanes that lie between the limits. */
INLINE unsigned lanes_within(dreg v, double least, double most) {
    return dreg_less(dreg_splat(least), v) & dreg_less(v, dreg_splat(most));
}

/* In place of memcpy, which would keep a loop scalar under _FORTIFY_SOURCE. */
typedef uint32_t __attribute__((may_alias, aligned(1))) loose_word;

/* Sums of 0 may be an underflow, but padding is common, and this tells it apart cheaply. */
static bool is_all_zeros(const struct rows *rows, struct strip strip, int64_t row) {
    const char *data = (const char *)strip.data + row * strip.stride * stored_size(rows);
    const uint32_t magnitude = rows->is_f32 ? 0x7fffffff : 0x7fff7fff;
    int64_t bytes = rows->length * stored_size(rows);
    uint16_t last;
    memcpy(&last, data + bytes - 2, sizeof last);
    uint32_t bits = last & 0x7fff;
    if (bits) return false;
#pragma omp simd reduction(| : bits)
    for (int64_t i = 0; i < bytes / 4; i++) bits |= ((const loose_word *)data)[i];
    return !(bits & magnitude);
}

#endif
