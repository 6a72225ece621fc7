/* Walks a part tile by tile, and hands each operand to the kernels: in place where it lies in
 * contiguous rows of the right type, and otherwise *staged* through a buffer. */
#ifndef NORMKIT_CPU_TILES_H
#define NORMKIT_CPU_TILES_H

#include "cpu/traffic.h"
#include "cpu/transfer.h"

/* An output shares the buffer of an input that is read just before it is written. */
enum buffer {
    X_BUFFER, /* And y or dx. */
    DY_BUFFER,
    SKIP_BUFFER, /* And z, or dskip. */
    ADDEND_BUFFER,
    SPARE_BUFFER,
    GATE_BUFFER, /* Backward from y has gamma and beta in these two. */
    DGATE_BUFFER,
    GAMMA_BUFFER,
    BETA_BUFFER,
    MASK_BUFFER,
    BUFFER_COUNT
};

/* What a pass will ask of each tile. */
struct demand {
    normkit_dtype type;
    uint32_t roles;   /* Those that the call lacks are ignored. */
    uint32_t buffers; /* A bit for each that it uses even if no role needs it. */
    bool sums;
};

struct walk {
    const struct job *job;
    struct part rest;
    uint32_t roles;
    int64_t most_lines, most_along; /* In a tile. */
    int64_t capacity;               /* Of a buffer, in elements; 0 if no data is staged. */
    void *buffers[BUFFER_COUNT];
    int64_t slab_bytes; /* The step that all its data takes between slabs, or 0. */
    int64_t inner_range;
    int64_t all_lines, along_end; /* The LINES, and the end of ALONG, that are being cut up. */

    /* The current tile. */
    int64_t at[SPACE_COUNT], lines, along;
    int64_t first_line; /* Counted from the part's first, as coefficients and totals are. */
    struct tile tile;
    normkit_dtype parameters_type; /* Of the crossed parameters in `tile`, if they still hold. */
};

/* Sets `at` to the part's first element, and returns the index of its inner range. */
int64_t normkit_locate(int64_t *at, const struct part *part);

void normkit_start_walk(struct walk *walk, const struct part *part, struct demand demand);
/* Moves on, and reads the new tile's mask if that is among the roles. */
bool normkit_next_tile(struct walk *walk);

/* Whether the next tile is this one, a slab further on. */
static inline bool has_like_slab(const struct walk *walk) {
    return walk->slab_bytes && !walk->at[ALONG] && walk->rest.end - walk->rest.start >= walk->along;
}
/* Moves on to such a tile, strips and all, if there is one. Reading it anew would add a tenth to a
 * batch of small planes. */
bool normkit_next_slab(struct walk *walk);

/* The tile of an operand. */
struct strip normkit_read(const struct walk *walk, enum role role, normkit_dtype type,
                          enum buffer buffer);
/* The tile of x + residual, rounded as if stored: in `sum`, or else in the x buffer. It uses the
 * spare one too. */
struct strip normkit_read_sum(const struct walk *walk, normkit_dtype type, struct strip sum);
/* Sets the tile's gamma and beta, if they are crossed and among the roles. */
void normkit_read_crossed(struct walk *walk, normkit_dtype type);
/* Where to put an output's tile, which normkit_write then sends on if it is a buffer. */
struct strip normkit_target(const struct walk *walk, enum role role, normkit_dtype type,
                            enum buffer buffer);
void normkit_write(const struct walk *walk, enum role role, normkit_dtype type, struct strip strip);

/* Runs an elementwise kernel over the tile. `b` has the size of `b_type`. */
void normkit_combine(const struct walk *walk, elementwise *kernel, normkit_dtype type,
                     struct strip a, normkit_dtype b_type, struct strip b, struct strip out);

static inline struct strip strip_of(const struct walk *walk, enum buffer buffer) {
    return (struct strip){walk->buffers[buffer], walk->tile.columns};
}

/* Where an operand has the tile. A buffer holds it densely, though its rows may be joined. */
static inline struct region region_of(const struct walk *walk, enum role role) {
    const struct route *route = &walk->job->route;
    struct range lines = {&route->spaces[LINES], walk->at[LINES], walk->lines};
    struct range along = {&route->spaces[ALONG], walk->at[ALONG], walk->along};
    int64_t offset = outer_offset(walk->job, role, walk->at);
    return route->by_row ? (struct region){offset, lines, along}
                         : (struct region){offset, along, lines};
}

/* The tile of x, with its residual. */
static inline struct strip read_input(const struct walk *walk, normkit_dtype type) {
    enum role value = walk->job->route.value;
    return value == RESIDUAL ? normkit_read_sum(walk, type, strip_of(walk, X_BUFFER))
                             : normkit_read(walk, value, type, X_BUFFER);
}

static inline void apply_mask(const struct walk *walk, normkit_dtype type, struct strip strip) {
    if (walk->tile.mask)
        normkit_combine(walk, typed_of(walk->job, type)->keep, type, strip, NORMKIT_BOOL,
                        strip_of(walk, MASK_BUFFER), strip);
}

static inline void add_strips(const struct walk *walk, normkit_dtype type, struct strip a,
                              struct strip b, struct strip out) {
    normkit_combine(walk, typed_of(walk->job, type)->add, type, a, type, b, out);
}

static inline struct coefficients coefficients_from(struct coefficients set, int64_t first,
                                                    bool wide) {
    set.data = (char *)set.data + first * size_of(working_type(wide));
    return set;
}

/* The set's entries for the tile's lines. */
static inline struct coefficients at_tile(const struct walk *walk, struct coefficients set,
                                          bool wide) {
    return coefficients_from(set, walk->first_line, wide);
}

static inline void aim_at_output(struct walk *walk, normkit_dtype type) {
    struct tile *tile = &walk->tile;
    tile->out = normkit_target(walk, OUT, type, X_BUFFER);
    tile->stream = walk->capacity
                       ? CACHED
                       : normkit_streaming(walk->job, tile->out, tile->rows, tile->columns);
}

/* The f64 kernels have only a clamp. */
static inline bool activates_apart(const struct job *job, unsigned precision) {
    return precision & WIDE_Z ? !is_clamp(job->plan) || follows_activation(job->plan)
                              : job->route.activates_apart;
}

/* The ends of a clamp, or of ReLU. */
static inline double low_of(const normkit_activation *activation) {
    return activation->kind == NORMKIT_CLAMP ? activation->a : 0;
}

static inline double high_of(const normkit_activation *activation) {
    return activation->kind == NORMKIT_CLAMP ? activation->b : INFINITY;
}

static inline void use_activation(struct tile *tile, const normkit_activation *activation) {
    tile->silu = activation->kind == NORMKIT_SILU;
    tile->clamp = activation->kind == NORMKIT_RELU || activation->kind == NORMKIT_CLAMP;
    tile->low = low_of(activation);
    tile->high = high_of(activation);
}

#endif
