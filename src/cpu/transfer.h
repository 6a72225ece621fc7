/* Copies between an operand, of any type and strides, and a dense array. This is how every rare
 * layout and type reaches the same kernels. */
#ifndef NORMKIT_CPU_TRANSFER_H
#define NORMKIT_CPU_TRANSFER_H

#include "cpu/job.h"

struct range {
    const struct space *space; /* NULL for a single row. */
    int64_t first, count;
};

struct region {
    int64_t offset;
    struct range rows, columns;
};

/* `type` is the operand's own, or a floating-point one. */
void normkit_gather(const struct job *job, enum role role, const struct region *region,
                    normkit_dtype type, void *to);
void normkit_scatter(const struct job *job, enum role role, const struct region *region,
                     normkit_dtype type, const void *from);

/* `count` elements of one space, from the index `at` on. */
static inline struct region row_through(const struct job *job, enum role role, const int64_t *at,
                                        enum space_name name, int64_t count) {
    return (struct region){
        outer_offset(job, role, at), {NULL, 0, 1}, {&job->route.spaces[name], at[name], count}};
}

static inline void fetch_bytes(const void *from, int64_t offset, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += 64)
        __builtin_prefetch(moved_by(from, offset + done));
}

/* A block's values of a role that `are_f32_arrays`. Far ones are fetched for the next block. */
float *normkit_f32_array_of(const struct block *block, enum role role);

static inline struct format format_of(const struct operand *operand) {
    return (struct format){operand->dtype, operand->zero_point, operand->scale};
}

/* Kernels invert the sign bit of s8, and so see all 8-bit data as steps from 0 to 255. */
static inline struct format steps_of(const struct operand *operand) {
    struct format steps = format_of(operand);
    if (steps.dtype == NORMKIT_S8) steps.zero_point += 128;
    return steps;
}

static inline void convert_array(const struct job *job, void *to, normkit_dtype to_type,
                                 const void *from, normkit_dtype from_type, int64_t count) {
    common_of(job)->convert(to, (struct format){.dtype = to_type}, from,
                            (struct format){.dtype = from_type}, count);
}

#endif
