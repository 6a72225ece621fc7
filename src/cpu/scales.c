/* y_scale, on tiles. */
#include "cpu/scales.h"

#include "plan/scales.h"

void normkit_find_scales(struct block *block, writing_step *form_y) {
    const struct job *job = block->job;
    double *values = field_of(&block->groups, Y_FIELD);
    int64_t count = block->groups.count;
    fill(values, count, 0);
    block->unscaled = true;
    normkit_write_chunks(block, form_y);
    block->unscaled = false;

    for (int64_t i = 0; i < count; i++)
        values[i] = scale_for(values[i], job->plan->operands[OUT].dtype);
    struct region region = row_through(job, Y_SCALE, block->at, KEPT, count);
    normkit_scatter(job, Y_SCALE, &region, NORMKIT_F64, values);
    for (int64_t i = 0; i < count; i++) values[i] = factor_for((float)values[i]);
}

/* That of the group which the tile's line lies in. */
static double *field_at(const struct walk *walk, int64_t line) {
    const struct part *part = &walk->rest;
    return field_of(&part->block->groups, Y_FIELD) + part->first +
           (walk->first_line + line) / (walk->all_lines / part->groups);
}

void normkit_scale_tile(const struct walk *walk, normkit_dtype type) {
    const struct typed_kernels *kernels = typed_of(walk->job, type);
    bool by_row = walk->tile.by_row, wide = type == NORMKIT_F64;
    void *entries = walk->buffers[ADDEND_BUFFER];
    struct lined y = {by_row ? walk->lines : walk->along, by_row ? walk->along : walk->lines,
                      by_row, walk->buffers[SKIP_BUFFER], entries};
    if (walk->rest.block->unscaled) {
        kernels->find_largest(&y);
        for (int64_t line = 0; line < walk->lines; line++) {
            double size = wide ? ((double *)entries)[line] : ((float *)entries)[line];
            double *largest = field_at(walk, line);
            if (size > *largest || isnan(size)) *largest = size;
        }
        return;
    }
    for (int64_t line = 0; line < walk->lines; line++) {
        if (wide)
            ((double *)entries)[line] = *field_at(walk, line);
        else
            ((float *)entries)[line] = (float)*field_at(walk, line);
    }
    kernels->scale_lines(&y);
    normkit_write(walk, OUT, type, strip_of(walk, SKIP_BUFFER));
}
