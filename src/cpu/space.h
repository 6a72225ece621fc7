/* A *space* is a set of a plan's dims, walked by one index. */
#ifndef NORMKIT_CPU_SPACE_H
#define NORMKIT_CPU_SPACE_H

#include "plan/plan.h"

struct space {
    int64_t extent;
    uint32_t dims;
    int last;           /* The innermost dim, or MAX_DIMS if there is none. */
    uint32_t scattered; /* A bit for each role that has no single stride through the space. */
};

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int count_bits(uint32_t bits) {
    int count = 0;
    for (; bits; bits &= bits - 1) count++;
    return count;
}

static inline int64_t parts_of(int64_t count, int64_t step) {
    return count <= step ? count > 0 : (count + step - 1) / step;
}

/* Where part `index` of `parts` even parts of `count` begins. */
static inline int64_t part_start(int64_t count, int64_t parts, int64_t index) {
    if (index == 0 || index == parts) return index ? count : 0;
    return count / parts * index + count % parts * index / parts;
}

static inline int64_t extent_of(const struct plan *plan, uint32_t dims) {
    int64_t extent = 1;
    for (; dims; dims &= dims - 1) extent *= plan->dims[__builtin_ctz(dims)].extent;
    return extent;
}

/* Those of the roles for which a step along `outer` is not a whole extent of `inner`. */
uint32_t normkit_uneven_roles(const struct plan *plan, uint32_t roles, int outer, int inner);

static inline struct space space_of(const struct plan *plan, uint32_t dims) {
    struct space space = {.extent = 1, .dims = dims, .last = MAX_DIMS};
    for (; dims; dims &= dims - 1) {
        int dim = __builtin_ctz(dims);
        if (space.last != MAX_DIMS)
            space.scattered |= normkit_uneven_roles(plan, plan->present, space.last, dim);
        space.extent *= plan->dims[dim].extent;
        space.last = dim;
    }
    return space;
}

static inline bool is_linear(const struct space *space, enum role role) {
    return !(space->scattered & BIT(role));
}

/* The stride through a space, if is_linear, and through its innermost dim in any case. */
static inline int64_t step_of(const struct plan *plan, const struct space *space, enum role role) {
    return plan->operands[role].strides[space->last];
}

int64_t normkit_scattered_offset(const struct plan *plan, const struct space *space, enum role role,
                                 int64_t index);

static inline int64_t offset_of(const struct plan *plan, const struct space *space, enum role role,
                                int64_t index) {
    return is_linear(space, role) ? index * step_of(plan, space, role)
                                  : normkit_scattered_offset(plan, space, role, index);
}

/* The sum of the offsets of an index in each of `count` spaces. */
int64_t normkit_offset_in_spaces(const struct plan *plan, const struct space *spaces, int count,
                                 enum role role, const int64_t *indices);

/* The extent of the space's innermost dims, as far out as the role lies evenly along them. */
int64_t normkit_even_extent(const struct plan *plan, const struct space *space, enum role role);

/* How many of `count` indices, from `first` on, have the stride that step_of gives. */
static inline int64_t even_run(const struct plan *plan, const struct space *space, enum role role,
                               int64_t first, int64_t count) {
    if (is_linear(space, role)) return count;
    int64_t extent = normkit_even_extent(plan, space, role);
    return least(count, extent - first % extent);
}

#endif
