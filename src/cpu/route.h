/* A *route* is how the CPU runs a plan: which loop, which kernels, and how the work is cut. It
 * depends on neither the data pointers nor the threads, and it settles every bit of the result.
 *
 * The dims are gathered into spaces, outermost first:
 *
 *     rows as lines:     OWN, SHARED, SLABS,  [KEPT, inner] = LINES,  ALONG
 *     columns as lines:  OWN, SHARED, SLABS,  ALONG,  [KEPT, inner] = LINES
 *
 * A *block* is a few neighbouring groups along KEPT, which are finished together while in cache.
 * Large groups are cut into *chunks*, whose sums are added in order. A *slot* is one set of partial
 * parameter gradients, which a fixed range of blocks add to in turn. */
#ifndef NORMKIT_CPU_ROUTE_H
#define NORMKIT_CPU_ROUTE_H

#include "cpu/kernels/rows_table.h"
#include "cpu/space.h"

/* Enough tasks for 64 cores, and few enough partial sums to add up quickly. */
enum { MAX_PARTS = 64 };
/* The rows that are gathered together from a transposed view, so as to read several cache lines of
 * each page. */
enum { TRANSPOSED_LINES = SMALL_STACK ? 16 : 64 };
/* The least stage holds two buffers of this many elements in f64. */
enum { LONGEST_MERGED_ROW = 256 };

enum loop {
    ROWS,    /* Each row is a group, and one kernel does all. */
    PLANES,  /* Lines are rows. */
    COLUMNS, /* Lines are columns, with folded parameters. */
    ACROSS   /* Lines are columns, with crossed parameters. */
};

enum space_name {
    OWN,    /* Other kept dims, along which blocks have parameter gradients of their own. */
    SHARED, /* Other kept dims, along which they share them. */
    SLABS,  /* Other reduced dims. */
    KEPT,
    LINES,
    ALONG,
    SPACE_COUNT
};

/* Which arithmetic is done in f64 rather than f32. WIDE_Z implies WIDE_GRADIENT in backward. */
enum precision { WIDE_Z = 1, WIDE_GRADIENT = 2 };

#define DATA_ROLES ((BIT(DSKIP + 1) - 1) & ~BIT(MASK))
#define CROSSED_ROLES (BIT(GAMMA) | BIT(BETA))

struct route {
    /* The layout. How a group that is summed is cut never depends on the batch. */
    struct space spaces[SPACE_COUNT];
    uint32_t scattered;   /* The roles that are scattered in OWN, SHARED or SLABS. */
    uint32_t direct;      /* The data and crossed parameters that lie as kernels read them. */
    bool by_row;          /* Lines are rows. */
    bool crossed;         /* Parameters vary along lines, and then never between them. */
    bool line_parameters; /* They vary between the lines of a group, and are folded. */
    bool kept_shared;     /* Groups along KEPT share their parameter gradients. */
    bool transposed;      /* Some data lies across the rows. */
    int64_t inner;        /* Lines in a group, for each slab. */
    int64_t inner_step;   /* Those that are taken at once. */
    int64_t inner_ranges;
    int64_t join;      /* Narrow rows that are handled as one wider row. */
    int64_t positions; /* SLABS x inner_ranges x ALONG. A chunk is a range of these. */
    int64_t chunks;

    /* The kernels. */
    const struct kernels *kernels;
    enum loop loop;
    bool staged;                     /* Even ordinary groups go through buffers. */
    uint32_t of_type[LAST_TYPE + 1]; /* The roles that have each type. */
    /* What is normalized: x, a stored sum, or x + RESIDUAL formed anew in `adder`'s type and
     * rounded to `sum_type`. It is `derived` if it is then gated, or is y and must become xhat. */
    enum role value;
    normkit_dtype value_type, adder, sum_type;
    bool derived;
    normkit_dtype measured_type, narrow_type; /* Of the kernels that measure, and the f32 ones. */
    unsigned precision; /* The least that the call needs; extreme groups raise it. */
    bool measures, sums_gradients;
    int64_t planes_in_a_row; /* Short ones of a group are merged while they are measured. */
    bool activates_apart;    /* The f32 kernels lack the activation, or a step that follows it. */
    bool keeps_nothing;      /* Rows leave no statistics behind, so a block may have any number. */
    bool buffers_rows;       /* The rows loop is that of buffered.c. */
    bool gathers_dy;         /* dy goes to dx first, through any activation, for the rows kernel. */
    bool keeps_dz;      /* Likewise in the pass that sums tiles, for the one that writes them. */
    bool short_rows;    /* Backward's rows are f32 and short, and have a kernel of their own. */
    bool reads_moments; /* Short rows take the saved records, without the passes. */
    bool quick_moments; /* Backward's statistics come from saved moments in one loop. */
    bool overlaps;      /* A block can be summed in the loop that writes the one before. */
    bool quick_z;       /* Sums or statistics lead straight to z, as in the usual batch norm. */

    /* The work. */
    int64_t block_groups; /* Where memory allows. */
    int64_t grain;        /* KEPT is cut only at multiples of this. */
    int64_t task_grain;   /* Likewise between tasks. */
    int64_t slots;
    int64_t chunk_slots; /* Each slot is this many: 1, unless chunks share parameters. */
};

void normkit_find_route(struct route *route, const struct plan *plan,
                        const struct kernels *kernels);

/* No fewer than the slots of this plan, or of the same with fewer rows. */
int64_t normkit_most_slots(const struct route *route, const struct plan *plan);

/* Sets the layout. */
void normkit_find_layout(struct route *route, const struct plan *plan);
/* Where a chunk begins, among the positions. */
int64_t normkit_chunk_start(const struct route *route, int64_t chunk);

/* What the rows loop needs of the layout, which is the same for every instruction set. */
static inline bool rows_are_groups(const struct route *route, const struct plan *plan) {
    return route->by_row && route->spaces[ALONG].dims == plan->reduced &&
           plan->group_size <= LONGEST_ROW;
}

/* Whether each of the roles is f32, with neighbouring groups' values side by side. */
static inline bool are_f32_arrays(const struct route *route, const struct plan *plan,
                                  uint32_t roles) {
    const struct space *kept = &route->spaces[KEPT];
    if (kept->scattered & roles) return false;
    for (; roles; roles &= roles - 1) {
        enum role role = __builtin_ctz(roles);
        if (plan->operands[role].dtype != NORMKIT_F32 || step_of(plan, kept, role) != 1)
            return false;
    }
    return true;
}

static inline bool is_clamp(const struct plan *plan) {
    return plan->op->activation.kind <= NORMKIT_CLAMP;
}

/* Moments come with a spread that their mean can be weighed against; a given mean does not. */
static inline bool has_given_mean(const struct plan *plan) {
    return plan->given && !has(plan, MOMENTS);
}

/* Otherwise each group has one gamma and one beta, which wait until its chunks are added up. */
static inline bool varies_in_groups(const struct plan *plan) {
    return plan->varies & plan->reduced;
}

static inline normkit_dtype working_type(bool wide) { return wide ? NORMKIT_F64 : NORMKIT_F32; }

static inline normkit_dtype kernel_type(const struct route *route, bool wide) {
    return wide ? NORMKIT_F64 : route->narrow_type;
}

/* Totals are then kept as pairs. */
static inline bool is_paired(const struct route *route) { return route->value_type == NORMKIT_F64; }

/* Backward's terms of dx that are only added: dsum, and what dx held. */
static inline uint32_t addends_of(const struct plan *plan) {
    bool accumulates = plan->accumulate & NORMKIT_ACCUMULATE_DX;
    return has(plan, OUT) ? (plan->present & BIT(DSUM)) | (accumulates ? BIT(OUT) : 0) : 0;
}

/* Whether some step lies between the activation and y. */
static inline bool follows_activation(const struct plan *plan) {
    return gates_last(plan) || finds_scales(plan);
}

static inline bool accumulates_dskip(const struct plan *plan) {
    return has(plan, DSKIP) && plan->accumulate & NORMKIT_ACCUMULATE_DSKIP;
}

#endif
