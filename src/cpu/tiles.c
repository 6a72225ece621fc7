/* Walks part of a panel tile by tile, and hands each operand to the kernels. */
#include "cpu/tiles.h"

#define FOUR(value) value, value, value, value
#define ALL_LANES(value) FOUR(FOUR(value)), FOUR(FOUR(value))

enum { RUN_ROWS = COLUMN_RUN_BYTES / sizeof(float), STREAM_AHEAD_BYTES = 2048 };

/* An absent gamma or beta. */
static const float narrow_ones[MAX_LANES] = {ALL_LANES(1)};
static const double wide_ones[MAX_LANES] = {ALL_LANES(1)};
static const union {
    float narrow[MAX_LANES];
    double wide[MAX_LANES];
} zeros;

int64_t normkit_first_block(struct block *block, const struct job *job,
                            const struct segment *segment) {
    const struct geometry *geometry = &job->geometry;
    int64_t along_range = 0, inner_range = 0, slab = 0;
    if (segment->first_unit) {
        int64_t row = segment->first_unit / geometry->along_ranges;
        along_range = segment->first_unit % geometry->along_ranges;
        inner_range = row % geometry->inner_ranges;
        slab = row / geometry->inner_ranges;
    }
    int64_t units =
        least(segment->end_unit - segment->first_unit, geometry->along_ranges - along_range);
    int64_t first_inner = inner_range * geometry->inner_step;
    block->index[OWN] = segment->panel->corner.index[OWN];
    block->index[SHARED] = segment->panel->corner.index[SHARED];
    block->index[SLABS] = slab;
    block->index[KEPT] = segment->panel->corner.index[KEPT] + segment->first;
    block->index[LINES] = block->index[KEPT] * geometry->inner + first_inner;
    block->index[ALONG] = along_range * geometry->along_step;
    block->lines = segment->groups * least(geometry->inner_step, geometry->inner - first_inner);
    block->along =
        least(units * geometry->along_step, geometry->spaces[ALONG].extent - block->index[ALONG]);
    return units;
}

static bool is_direct(const struct walk *walk, enum role role, normkit_dtype type) {
    return walk->direct & BIT(role) && walk->job->plan->operands[role].dtype == type;
}

/* Where the pass will soon be, if hardware prefetchers need the help. Data that fits the last cache
 * is written faster without it, and fetching a whole panel ahead is slower than not at all. */
static int64_t bytes_ahead(const struct walk *walk) {
    const struct job *job = walk->job;
    const struct geometry *geometry = &job->geometry;
    int64_t in_order = job->stream ? STREAM_AHEAD_BYTES : 0;
    if (geometry->by_row) return in_order;
    int64_t size = size_of(job->plan->operands[X].dtype);
    int64_t row = step_of(job->plan, &geometry->spaces[ALONG], X) * size * geometry->fold;
    if (walk->needs.sums) return row <= NEAR_ROW_BYTES ? row * RUN_ROWS : 128;
    if (geometry->kept_panels == 1) return in_order;
    return job->stream && geometry->spaces[ALONG].extent > 4 * RUN_ROWS ? 4 * row : 0;
}

void normkit_start_walk(struct walk *walk, const struct job *job, const struct segment *segment,
                        struct stage *stage, struct needs needs) {
    const struct geometry *geometry = &job->geometry;
    walk->job = job;
    walk->stage = stage;
    walk->rest = *segment;
    walk->needs = needs;
    walk->block_lines = 0;
    walk->capacity = needs.wide || job->adder == NORMKIT_F64 ? TILE_BYTES / sizeof(double)
                                                             : TILE_BYTES / sizeof(float);
    /* Rows can be joined only whole. */
    bool whole = geometry->fold == 1 || segment->groups == geometry->spaces[KEPT].extent;
    walk->direct = geometry->direct & (whole ? UINT32_MAX : BIT(GAMMA) | BIT(BETA));

    uint32_t roles = needs.roles & job->plan->present;
    uint32_t parameters = geometry->crossed ? roles & (BIT(GAMMA) | BIT(BETA)) : 0;
    uint32_t data = roles & ~(BIT(GAMMA) | BIT(BETA));
    walk->stages_params = parameters & ~(walk->direct & job->of_type[working_type(needs.wide)]);
    walk->stages_data = needs.staged || data & BIT(RESIDUAL) ||
                        data & ~(walk->direct & job->of_type[needs.type]) ||
                        (walk->stages_params && varies_between_lines(job));
    walk->parameters_type = NORMKIT_ABSENT;

    struct tile *tile = &walk->tile;
    tile->by_row = geometry->by_row;
    tile->crossed = geometry->crossed;
    tile->pivoted = segment->panel->pivoted;
    tile->mask = NULL;
    tile->addend = (struct strip){NULL, 0};
    tile->stream = tile->clamp = tile->silu = false;
    tile->ahead = walk->direct & BIT(X) ? bytes_ahead(walk) : 0;
}

/* The most of ALONG, and of LINES, that the tile at `at` may span. */
static void size_tile(struct walk *walk) {
    const struct geometry *geometry = &walk->job->geometry;
    struct block *at = &walk->at;
    int64_t along = walk->block_end - at->index[ALONG];
    int64_t lines = walk->block_lines;
    if (walk->stages_params || walk->stages_data) along = least(along, walk->capacity);
    if (walk->stages_data && geometry->by_row) {
        lines = walk->capacity / along;
    } else if (walk->stages_data && !walk->needs.sums) {
        lines = least(lines, MAX_LINES);
        along = least(along, walk->capacity / lines / geometry->fold * geometry->fold);
    } else if (walk->stages_data) {
        /* Whole runs of column sums, so that staging leaves their bits alone. */
        int64_t width = TILE_BYTES / COLUMN_RUN_BYTES;
        lines = least(lines, width);
        int64_t run = walk->capacity / width * geometry->fold;
        /* An f64 adder leaves room for only half a run of f32, which must not vary with `lines`. */
        bool halved = !walk->needs.wide && walk->job->adder == NORMKIT_F64;
        along = least(along, halved ? run : walk->capacity / lines / run * run);
    }
    at->lines = least(lines, walk->block_lines - walk->first_line);

    struct tile *tile = &walk->tile;
    tile->rows = geometry->by_row ? at->lines : along;
    tile->columns = geometry->by_row ? along : at->lines;
    if (geometry->fold > 1) {
        int64_t fold = least(geometry->fold, along);
        tile->rows = along / fold;
        tile->columns *= fold;
        along = tile->rows * fold;
    }
    at->along = along;
}

bool normkit_next_tile(struct walk *walk) {
    struct block *at = &walk->at;
    if (walk->block_lines && walk->first_line + at->lines < walk->block_lines) {
        walk->first_line += at->lines;
        at->index[LINES] += at->lines;
        if (varies_between_lines(walk->job)) walk->parameters_type = NORMKIT_ABSENT;
    } else {
        if (walk->block_lines && at->index[ALONG] + at->along < walk->block_end) {
            at->index[ALONG] += at->along;
            at->index[LINES] -= walk->first_line;
        } else {
            if (walk->rest.first_unit == walk->rest.end_unit) return false;
            walk->rest.first_unit += normkit_first_block(at, walk->job, &walk->rest);
            walk->block_lines = at->lines;
            walk->block_end = at->index[ALONG] + at->along;
        }
        walk->first_line = 0;
        walk->parameters_type = NORMKIT_ABSENT;
    }
    size_tile(walk);
    return true;
}

static struct region region_of(const struct walk *walk, enum role role) {
    const struct geometry *geometry = &walk->job->geometry;
    const struct block *at = &walk->at;
    struct range lines = {&geometry->spaces[LINES], at->index[LINES], at->lines};
    struct range along = {&geometry->spaces[ALONG], at->index[ALONG], at->along};
    int64_t offset = outer_offset(walk->job, role, at);
    return geometry->by_row ? (struct region){offset, lines, along}
                            : (struct region){offset, along, lines};
}

/* For an operand that is direct. */
static inline void *address_of(const struct walk *walk, enum role role) {
    const struct job *job = walk->job;
    const struct operand *operand = &job->plan->operands[role];
    int64_t offset = outer_offset(job, role, &walk->at) +
                     linear_offset(job, role, &walk->at, LINES) +
                     linear_offset(job, role, &walk->at, ALONG);
    return operand->data + offset * size_of(operand->dtype);
}

struct strip normkit_target(const struct walk *walk, enum role role, normkit_dtype type,
                            struct buffer *buffer) {
    if (walk->stages_data && !is_direct(walk, role, type)) return strip_of(walk, buffer);
    const struct geometry *geometry = &walk->job->geometry;
    return (struct strip){address_of(walk, role),
                          geometry->fold * step_of(walk->job->plan, row_space(geometry), role)};
}

struct strip normkit_read(const struct walk *walk, enum role role, normkit_dtype type,
                          struct buffer *buffer) {
    struct strip strip = normkit_target(walk, role, type, buffer);
    if (strip.data == buffer) {
        struct region region = region_of(walk, role);
        normkit_gather(walk->job, role, &region, type, buffer);
    }
    return strip;
}

void normkit_write(const struct walk *walk, enum role role, normkit_dtype type,
                   struct strip strip) {
    if (!walk->stages_data || (is_direct(walk, role, type) && strip.data == address_of(walk, role)))
        return;
    struct region region = region_of(walk, role);
    normkit_scatter(walk->job, role, &region, type, strip.data);
}

void normkit_combine(const struct walk *walk, elementwise *kernel, normkit_dtype type,
                     struct strip a, normkit_dtype b_type, struct strip b, struct strip out) {
    int64_t rows = walk->tile.rows, columns = walk->tile.columns;
    if (a.stride == columns && b.stride == columns && out.stride == columns) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++)
        kernel(&walk->job->plan->op->activation, (char *)a.data + row * a.stride * size_of(type),
               (char *)b.data + row * b.stride * size_of(b_type),
               (char *)out.data + row * out.stride * size_of(type), columns);
}

struct strip normkit_read_sum(const struct walk *walk, normkit_dtype type, struct strip sum) {
    const struct job *job = walk->job;
    struct stage *stage = walk->stage;
    struct strip x = normkit_read(walk, X, job->adder, &stage->x);
    struct strip residual = normkit_read(walk, RESIDUAL, job->adder, &stage->spare);
    if (job->adder == type && job->value_type == type) {
        add_strips(walk, type, x, residual, sum);
        return sum;
    }
    int64_t count = walk->tile.rows * walk->tile.columns;
    add_strips(walk, job->adder, x, residual, strip_of(walk, &stage->x));
    convert_array(job, &stage->spare, job->value_type, &stage->x, job->adder, count);
    convert_array(job, &stage->x, type, &stage->spare, job->value_type, count);
    return strip_of(walk, &stage->x);
}

void normkit_read_mask(struct walk *walk) {
    if (!has(walk->job->plan, MASK)) return;
    struct region region = region_of(walk, MASK);
    uint8_t *mask = walk->stage->mask;
    normkit_gather(walk->job, MASK, &region, NORMKIT_BOOL, mask);
    memset(mask + walk->tile.rows * walk->tile.columns, 0, MAX_LANES);
    walk->tile.mask = mask;
}

static struct crossed read_parameter(const struct walk *walk, enum role role, normkit_dtype type,
                                     struct buffer *buffer) {
    const struct job *job = walk->job;
    const struct plan *plan = job->plan;
    const void *ones = type == NORMKIT_F64 ? (const void *)wide_ones : narrow_ones;
    if (!has(plan, role)) return (struct crossed){role == GAMMA ? ones : &zeros, 0, 0};
    if (is_direct(walk, role, type))
        return (struct crossed){address_of(walk, role),
                                step_of(plan, &job->geometry.spaces[LINES], role), 1};

    bool each_line = varies_between_lines(job);
    struct region region = each_line ? region_of(walk, role)
                                     : row_through(job, role, &walk->at, ALONG, walk->at.along);
    normkit_gather(job, role, &region, type, buffer);
    if (role == GAMMA && plan->op->flags & NORMKIT_GAMMA_PLUS_ONE)
        job->kernels->typed[type]->add_one(buffer, region.rows.count * region.columns.count);
    return (struct crossed){buffer, each_line ? walk->at.along : 0, 1};
}

void normkit_read_crossed(struct walk *walk, normkit_dtype type) {
    if (!walk->tile.crossed || walk->parameters_type == type) return;
    walk->parameters_type = type;
    walk->tile.gamma = read_parameter(walk, GAMMA, type, &walk->stage->gamma);
    if (walk->needs.roles & BIT(BETA))
        walk->tile.beta = read_parameter(walk, BETA, type, &walk->stage->beta);
}
