/* Walks part of a panel tile by tile, and hands each operand to the kernels: in place where it lies
 * in contiguous rows of the right type, and otherwise *staged* through a buffer. */
#ifndef NORMKIT_CPU_TILES_H
#define NORMKIT_CPU_TILES_H

#include "cpu/transfer.h"

/* Some of a panel's groups, over some of its units. */
struct segment {
    const struct panel *panel;
    int64_t first, groups;
    int64_t first_unit, end_unit;
    int64_t chunk; /* That of the first unit. */
};

struct buffer {
    _Alignas(64) char bytes[TILE_BYTES];
};

/* The buffers that operands are staged through. */
struct stage {
    struct buffer x, dy, z, spare;
    struct buffer gamma, beta;
    uint8_t mask[TILE_BYTES / sizeof(float) + MAX_LANES];
};

/* What a pass will ask of each tile. */
struct needs {
    uint32_t roles;
    normkit_dtype type; /* That of the data among them. */
    bool staged;        /* Some buffer will be used, even if none of them needs one. */
    bool wide;          /* Some buffer will hold f64. */
    bool sums;          /* The pass sums along lines. */
};

struct walk {
    const struct job *job;
    struct stage *stage;
    struct segment rest;
    int64_t capacity;   /* Elements in a buffer. */
    bool stages_data;   /* A tile must fit a buffer. */
    bool stages_params; /* A line must. */
    struct needs needs;
    uint32_t direct; /* The roles that lie as kernels want them, given the right type. */
    int64_t block_lines, block_end; /* The LINES and the end of ALONG that are being cut up. */

    /* The current tile. */
    struct block at;
    int64_t first_line; /* Counted from the block's first, as coefficients and totals are. */
    struct tile tile;
    /* The type of the crossed parameters in `tile`, if they still hold. */
    normkit_dtype parameters_type;
};

/* Sets `block` to the segment's first units that adjoin, and returns how many those are. */
int64_t normkit_first_block(struct block *block, const struct job *job,
                            const struct segment *segment);

void normkit_start_walk(struct walk *walk, const struct job *job, const struct segment *segment,
                        struct stage *stage, struct needs needs);
bool normkit_next_tile(struct walk *walk);

/* The tile of an operand. */
struct strip normkit_read(const struct walk *walk, enum role role, normkit_dtype type,
                          struct buffer *buffer);
/* The tile of x + residual, rounded as if stored: in `sum`, or else in the x buffer. It uses the
 * spare one too. */
struct strip normkit_read_sum(const struct walk *walk, normkit_dtype type, struct strip sum);
/* Where to put an output's tile, which normkit_write then sends on if it was staged. */
struct strip normkit_target(const struct walk *walk, enum role role, normkit_dtype type,
                            struct buffer *buffer);
void normkit_write(const struct walk *walk, enum role role, normkit_dtype type, struct strip strip);

/* Sets the tile's mask, or its gamma and beta, if the call has them to set. */
void normkit_read_mask(struct walk *walk);
void normkit_read_crossed(struct walk *walk, normkit_dtype type);

/* Runs an elementwise kernel over the tile. `b` has the size of `b_type`. */
void normkit_combine(const struct walk *walk, elementwise *kernel, normkit_dtype type,
                     struct strip a, normkit_dtype b_type, struct strip b, struct strip out);

static inline struct strip strip_of(const struct walk *walk, void *buffer) {
    return (struct strip){buffer, walk->tile.columns};
}

/* The tile of what is normalized. */
static inline struct strip read_value(const struct walk *walk, normkit_dtype type) {
    if (walk->job->value != RESIDUAL)
        return normkit_read(walk, walk->job->value, type, &walk->stage->x);
    return normkit_read_sum(walk, type, strip_of(walk, &walk->stage->x));
}

static inline void add_strips(const struct walk *walk, normkit_dtype type, struct strip a,
                              struct strip b, struct strip out) {
    normkit_combine(walk, walk->job->kernels->typed[type]->add, type, a, type, b, out);
}

static inline void apply_mask(const struct walk *walk, normkit_dtype type, struct strip values,
                              struct strip out) {
    normkit_combine(walk, walk->job->kernels->typed[type]->keep, type, values, NORMKIT_BOOL,
                    strip_of(walk, walk->stage->mask), out);
}

static inline void use_coefficients(struct walk *walk, const void *coefficients, bool wide) {
    walk->tile.coefficients =
        (const char *)coefficients + walk->first_line * size_of(working_type(wide));
}

/* With no activation, the limits are infinite. */
static inline void use_clamp(struct walk *walk) {
    const normkit_activation *activation = &walk->job->plan->op->activation;
    struct tile *tile = &walk->tile;
    tile->clamp = activation->kind != NORMKIT_NO_ACTIVATION;
    tile->low = activation->kind == NORMKIT_CLAMP ? activation->a : tile->clamp ? 0 : -INFINITY;
    tile->high = activation->kind == NORMKIT_CLAMP ? activation->b : INFINITY;
}

/* Whether the tile's output can bypass the cache. */
static inline bool can_stream(const struct walk *walk, normkit_dtype type) {
    struct strip out = walk->tile.out;
    /* Lines that were just read are in the cache already. */
    return walk->job->stream && !walk->stages_data && out.data != walk->tile.addend.data &&
           ((uintptr_t)out.data | (uintptr_t)(out.stride * size_of(type))) % 16 == 0;
}

#endif
