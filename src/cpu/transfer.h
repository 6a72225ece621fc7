/* Copies between an operand, of any type and strides, and a dense array of a floating-point type.
 * This is how every rare layout and type reaches the same kernels. */
#ifndef NORMKIT_CPU_TRANSFER_H
#define NORMKIT_CPU_TRANSFER_H

#include "cpu/job.h"

struct range {
    const struct space *space; /* NULL for a single row. */
    int64_t first, count;
};

/* At most TILE_BYTES, in the operand's type and in the array's. */
struct region {
    int64_t offset;
    struct range rows, columns;
};

void normkit_gather(const struct job *job, enum role role, const struct region *region,
                    normkit_dtype type, void *to);
void normkit_scatter(const struct job *job, enum role role, const struct region *region,
                     normkit_dtype type, const void *from);

static inline int64_t offset_in(const struct job *job, enum role role, const struct block *block,
                                enum space_name name) {
    return offset_of(job->plan, &job->geometry.spaces[name], role, block->index[name]);
}

static inline int64_t linear_offset(const struct job *job, enum role role,
                                    const struct block *block, enum space_name name) {
    return block->index[name] * step_of(job->plan, &job->geometry.spaces[name], role);
}

static inline int64_t outer_offset(const struct job *job, enum role role,
                                   const struct block *block) {
    if (!(job->geometry.scattered & BIT(role)))
        return linear_offset(job, role, block, OWN) + linear_offset(job, role, block, SHARED) +
               linear_offset(job, role, block, SLABS);
    return offset_in(job, role, block, OWN) + offset_in(job, role, block, SHARED) +
           offset_in(job, role, block, SLABS);
}

/* `count` elements of one space, from the block's index on. */
static inline struct region row_through(const struct job *job, enum role role,
                                        const struct block *block, enum space_name name,
                                        int64_t count) {
    return (struct region){outer_offset(job, role, block),
                           {NULL, 0, 1},
                           {&job->geometry.spaces[name], block->index[name], count}};
}

static inline void convert_array(const struct job *job, void *to, normkit_dtype to_type,
                                 const void *from, normkit_dtype from_type, int64_t count) {
    job->kernels->common->convert(to, (struct format){.dtype = to_type}, from,
                                  (struct format){.dtype = from_type}, count);
}

#endif
