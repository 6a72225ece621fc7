/* How the CPU cuts up a plan. Nothing here depends on pointers, and only the panels' width on
 * threads. How one group is cut depends on neither the direction nor the batch around it.
 *
 * Dims are gathered into *spaces*, each walked by one index:
 *
 *     rows as lines:     OWN, SHARED, SLABS,  [KEPT, inner] = LINES,  ALONG
 *     columns as lines:  OWN, SHARED, SLABS,  ALONG,  [KEPT, inner] = LINES
 *
 * A *panel* is a few neighbouring groups along KEPT, which are finished together while in cache.
 * Its elements are cut into *units*, and those are dealt into *chunks*, whose sums are added in
 * order. A *band* is a run of panels that add to the same parameter totals, and so must take turns.
 */
#ifndef NORMKIT_CPU_GEOMETRY_H
#define NORMKIT_CPU_GEOMETRY_H

#include "plan/plan.h"

/* Enough tasks for 64 cores, and few enough partial sums to add up quickly. */
enum { MAX_PARTS = 64 };

enum space_name {
    OWN,    /* Other kept dims, along which panels have parameter totals of their own. */
    SHARED, /* Other kept dims, along which they share them. */
    SLABS,  /* Other reduced dims. */
    KEPT,
    LINES,
    ALONG,
    SPACE_COUNT
};

struct space {
    int64_t extent;
    uint32_t dims;
    int last;           /* The innermost dim, or MAX_DIMS if there is none. */
    uint32_t scattered; /* A bit for each role that has no single stride through the space. */
};

struct geometry {
    struct space spaces[SPACE_COUNT];
    uint32_t scattered; /* The roles that are scattered in OWN, SHARED or SLABS. */
    uint32_t direct;    /* The data and crossed parameters that lie as kernels read them. */
    bool by_row;        /* Lines are rows. */
    bool crossed;       /* Parameters vary along lines. */
    bool line_cells;    /* They vary between the lines of a group, and are folded. */
    bool uniform_cells; /* Every unit of a panel has the same coefficients. */
    int64_t inner;      /* Lines in a group, for each slab. */
    int64_t fold;       /* Narrow rows that are handled as one wider row. */

    int64_t inner_step, inner_ranges, along_step, along_ranges, units, chunks;

    int64_t panel_groups, kept_panels;
    bool kept_shared; /* Panels along KEPT share their parameter totals. */
    int64_t own_panels, shared_panels;
    int64_t bands;       /* For each own panel. */
    int64_t chunk_slots; /* Sets of parameter totals in a band: 1 unless chunks share parameters. */
};

/* Part of a panel: ranges of LINES and ALONG, at one index of each outer space. */
struct block {
    int64_t index[SPACE_COUNT];
    int64_t lines, along;
};

void normkit_cut(struct geometry *geometry, const struct plan *plan);
/* Cuts KEPT again, into panels of at most this many lines. Chunks and bands stay as they are. */
void normkit_cut_panels(struct geometry *geometry, const struct plan *plan, int lines);
struct space normkit_space(const struct plan *plan, uint32_t dims);
int64_t normkit_scattered_offset(const struct plan *plan, const struct space *space, enum role role,
                                 int64_t index);

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t parts_of(int64_t count, int64_t step) {
    return count <= step ? count > 0 : (count + step - 1) / step;
}

static inline const struct space *row_space(const struct geometry *geometry) {
    return &geometry->spaces[geometry->by_row ? LINES : ALONG];
}

static inline bool is_linear(const struct space *space, enum role role) {
    return !(space->scattered & BIT(role));
}

/* The stride through a space, if is_linear, and through its innermost dim in any case. */
static inline int64_t step_of(const struct plan *plan, const struct space *space, enum role role) {
    return plan->operands[role].strides[space->last];
}

static inline int64_t offset_of(const struct plan *plan, const struct space *space, enum role role,
                                int64_t index) {
    return is_linear(space, role) ? index * step_of(plan, space, role)
                                  : normkit_scattered_offset(plan, space, role, index);
}

#endif
