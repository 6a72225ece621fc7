/* The loop over near planes of a few steps, which may sum one tile and write another.
 *
 * The general loops spend as long between such rows as on them. This one asks nothing of the tile,
 * and gives their bits. */
#ifndef NORMKIT_CPU_KERNELS_SHORT_PLANES_H
#define NORMKIT_CPU_KERNELS_SHORT_PLANES_H

#include "cpu/kernels/formulas.h"

/* The caller sees to a plain form, or in forward a clamped one. */
INLINE bool has_short_planes(const struct tile *tile, bool writes) {
    if (!NORMKIT_TUNED || NORMKIT_WIDE || STORED_8 || !tile->by_row) return false;
    bool has_last_step = REG_HAS_MASKS || !writes || tile->columns >= LANES;
    return !tile->far && tile->columns <= RUN_STEPS * LANES && has_last_step;
}

/* Addressing rows by their numbers would take more registers than there are. */
INLINE void move_down(struct tile *tile, int64_t rows) {
    int64_t size = rows * (int64_t)sizeof(stored);
    tile->x.data = moved_by(tile->x.data, tile->x.stride * size);
    tile->dy.data = moved_by(tile->dy.data, tile->dy.stride * size);
    tile->out.data = moved_by(tile->out.data, tile->out.stride * size);
}

/* Takes `count` rows from `first` on, and leaves their sums lane by lane. Without masks, a row's
 * last write is a whole step that goes back over the one before. It is formed first, since the
 * output may lie where an input does. */
INLINE void sweep_short_planes(struct sweep how, int64_t first, int64_t count, dreg *products,
                               dreg *terms) {
    struct tile summed = *(how.summed ? how.summed : how.written);
    struct tile written = *(how.written ? how.written : how.summed);
    written.far = false; /* As it is, which the compiler cannot tell. */
    move_down(&summed, first);
    move_down(&written, first);
    int rest = (int)((uint64_t)summed.columns % LANES);
    const struct place tail = {0, summed.columns - rest, rest};
    const struct place last =
        REG_HAS_MASKS ? tail : (struct place){0, summed.columns - LANES, LANES};
    bool writes_last = how.written && (rest || (!how.summed && !REG_HAS_MASKS));
    const struct variant whole_sum = for_whole_steps(how.sum), write = for_whole_steps(how.write);
    const struct variant last_write = REG_HAS_MASKS ? how.write : write;
    for (int64_t i = 0; i < count; i++) {
        struct place at = {first + i, 0, LANES};
        struct line sum_line, write_line;
        if (how.summed) sum_line = line_at(&summed, how.sum, at);
        if (how.written) write_line = line_at(&written, write, at);
        struct run run = empty_run();
        vec dz, end = vec_splat(0);
        if (writes_last) end = output_at(&written, last_write, &write_line, last, &dz);
        for (at.row = 0; at.column < (how.summed ? tail : last).column; at.column += LANES) {
            if (how.summed) sum_step(&run, &summed, whole_sum, &sum_line, at);
            if (how.written) write_step(&written, write, &write_line, at);
        }
        if (how.summed && rest) sum_step(&run, &summed, how.sum, &sum_line, tail);
        if (writes_last) write_at(&written, last_write, written.out, last, end, false);
        if (how.summed) {
            products[i] = run_total(&run, PRODUCTS, is_exact(how.sum));
            terms[i] = run_total(&run, TERMS, is_exact(how.sum));
        }
        move_down(&summed, 1);
        move_down(&written, 1);
    }
}

INLINE void write_short_planes(const struct tile *tile, struct variant how) {
    sweep_short_planes((struct sweep){.written = tile, .write = how}, 0, tile->rows, NULL, NULL);
}

#endif
