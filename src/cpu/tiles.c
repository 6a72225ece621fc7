/* Walks a part tile by tile, and hands each operand to the kernels. */
#include "cpu/tiles.h"

enum {
    /* The rows of a staged tile of columns. The more there are, the narrower it is, which takes up
     * to twice as long. Only a transposed view needs many, and sums a few, to pay for their ending.
     */
    STAGED_ROWS = 32,
    SUMMED_ROWS = 8,
    WRITTEN_ROWS = 2,
    /* Longer rows, fetched a turn early, would crowd the first cache. */
    MOST_NARROW_LINES = 256
};

int64_t normkit_locate(int64_t *at, const struct part *part) {
    const struct route *route = &part->block->job->route;
    int64_t inner_range = 0;
    memcpy(at, part->block->at, sizeof part->block->at);
    if (part->start) {
        int64_t row = part->start / route->spaces[ALONG].extent;
        at[ALONG] = part->start % route->spaces[ALONG].extent;
        at[SLABS] = row / route->inner_ranges;
        inner_range = row % route->inner_ranges;
    }
    at[KEPT] += part->first;
    at[LINES] = at[KEPT] * route->inner + inner_range * route->inner_step;
    return inner_range;
}

static bool is_direct(const struct job *job, enum role role, normkit_dtype type) {
    return job->route.direct & job->route.of_type[type] & BIT(role) &&
           !(role == GAMMA && job->plan->op->flags & NORMKIT_GAMMA_PLUS_ONE);
}

static uint32_t buffers_for(const struct job *job, struct demand demand) {
    static const uint8_t homes[BETA + 1] = {
        [X] = X_BUFFER,         [OUT] = X_BUFFER,       [RESIDUAL] = SPARE_BUFFER,
        [SUM] = X_BUFFER,       [SKIP] = SKIP_BUFFER,   [MASK] = MASK_BUFFER,
        [DY] = DY_BUFFER,       [DSUM] = ADDEND_BUFFER, [DSKIP] = SKIP_BUFFER,
        [GAMMA] = GAMMA_BUFFER, [BETA] = BETA_BUFFER,   [GATE] = GATE_BUFFER,
        [DGATE] = DGATE_BUFFER};
    uint32_t buffers = demand.buffers;
    if (job->route.value == RESIDUAL) buffers |= BIT(X_BUFFER) | BIT(SPARE_BUFFER);
    if (job->route.derived) buffers |= BIT(X_BUFFER) | BIT(GATE_BUFFER) | BIT(DGATE_BUFFER);
    for (uint32_t roles = demand.roles; roles; roles &= roles - 1) {
        enum role role = __builtin_ctz(roles);
        normkit_dtype type = role < GAMMA ? demand.type : working_type(demand.type == NORMKIT_F64);
        if (!is_direct(job, role, type)) buffers |= BIT(homes[role]);
    }
    return buffers;
}

/* Shares the stage among the buffers, and shapes the tiles to fit. A tile's length along the lines
 * decides the order of their sums, so it never depends on how many lines the part has. */
static void share_stage(struct walk *walk, uint32_t buffers, struct demand demand) {
    const struct route *route = &walk->job->route;
    int64_t size = demand.type == NORMKIT_F64 || route->adder == NORMKIT_F64 ? 8 : 4;
    int64_t masks = buffers >> MASK_BUFFER;
    int64_t bytes = walk->job->areas[STAGE + 1] - walk->job->areas[STAGE] - masks * MAX_LANES;
    int64_t capacity = bytes / (count_bits(buffers & ~BIT(MASK_BUFFER)) * size + masks);
    capacity -= capacity % MAX_LANES;
    char *next = area_of(&walk->rest, STAGE);
    for (uint32_t rest = buffers; rest; rest &= rest - 1, next += capacity * size)
        walk->buffers[__builtin_ctz(rest)] = next;

    walk->most_along = capacity;
    if (!(buffers & ~(BIT(GAMMA_BUFFER) | BIT(BETA_BUFFER)))) return;
    walk->capacity = capacity;
    if (route->by_row) {
        if (route->transposed)
            walk->most_along = most(capacity / TRANSPOSED_LINES / MAX_LANES, 1) * MAX_LANES;
        return;
    }
    int64_t join = walk->rest.join, width = route->spaces[LINES].extent * join;
    int64_t depth = route->transposed ? STAGED_ROWS : demand.sums ? SUMMED_ROWS : WRITTEN_ROWS;
    if (join == 1) width = least(width, most(capacity / depth / MAX_LANES, 1) * MAX_LANES);
    int64_t rows = capacity / width;
    walk->most_lines = width;
    walk->most_along = (rows > STAGED_ROWS ? rows - rows % STAGED_ROWS : rows) * join;
}

/* The order of the sums follows from this, so the block has no say. */
static bool has_narrow_rows(const struct job *job) {
    const struct route *route = &job->route;
    int64_t lines = route->spaces[LINES].extent, width = lines * route->join;
    return !route->by_row && has_wide_registers(job) && route->value_type == NORMKIT_F32 &&
           width <= MOST_NARROW_LINES && width % MAX_LANES == 0 &&
           step_of(job->plan, &route->spaces[ALONG], route->value) == lines;
}

/* For a walk that stages nothing. A step that left a cache line could change how y is streamed. */
static int64_t find_slab_bytes(const struct job *job, struct demand demand) {
    const struct route *route = &job->route;
    const struct space *slabs = &route->spaces[SLABS];
    if (!slabs->dims || slabs->scattered & demand.roles || route->inner_ranges > 1 ||
        route->crossed || !route->by_row)
        return 0;
    int64_t step = step_of(job->plan, slabs, __builtin_ctz(demand.roles));
    for (uint32_t roles = demand.roles; roles; roles &= roles - 1)
        if (step_of(job->plan, slabs, __builtin_ctz(roles)) != step) return 0;
    int64_t bytes = step * size_of(demand.type);
    return job->stream && bytes % 64 ? 0 : bytes;
}

void normkit_start_walk(struct walk *walk, const struct part *part, struct demand demand) {
    const struct job *job = part->block->job;
    const struct route *route = &job->route;
    demand.roles &= job->plan->present & (route->crossed ? UINT32_MAX : ~CROSSED_ROLES);
    walk->job = job;
    walk->rest = *part;
    walk->roles = demand.roles;
    walk->most_lines = walk->most_along = INT64_MAX;
    walk->capacity = walk->all_lines = 0;
    uint32_t buffers = buffers_for(job, demand);
    if (buffers) share_stage(walk, buffers, demand);
    walk->slab_bytes = buffers ? 0 : find_slab_bytes(job, demand);
    walk->inner_range = normkit_locate(walk->at, part);
    walk->tile = (struct tile){.by_row = route->by_row,
                               .crossed = route->crossed,
                               .pivoted = part->block->pivoted,
                               .narrow = has_narrow_rows(job)};
    if (!(buffers & BIT(X_BUFFER))) normkit_look_ahead(&walk->tile, part, demand.sums);
}

static void size_tile(struct walk *walk) {
    bool by_row = walk->tile.by_row;
    int64_t along = least(walk->along_end - walk->at[ALONG], walk->most_along);
    int64_t lines = by_row && walk->capacity ? walk->capacity / along : walk->most_lines;
    walk->lines = least(lines, walk->all_lines - walk->first_line);

    struct tile *tile = &walk->tile;
    tile->rows = by_row ? walk->lines : along;
    tile->columns = by_row ? along : walk->lines;
    if (walk->rest.join > 1) {
        int64_t join = least(walk->rest.join, along);
        tile->rows = along / join;
        tile->columns *= join;
        along = tile->rows * join;
    }
    walk->along = along;
}

/* Takes the part's next positions that share a slab and an inner range. */
static bool next_lines(struct walk *walk) {
    const struct route *route = &walk->job->route;
    struct part *rest = &walk->rest;
    int64_t *at = walk->at;
    if (rest->start == rest->end) return false;
    if (walk->all_lines) {
        if (++walk->inner_range == route->inner_ranges) {
            walk->inner_range = 0;
            at[SLABS]++;
        }
        at[ALONG] = 0;
    }
    int64_t first_inner = walk->inner_range * route->inner_step;
    at[LINES] = at[KEPT] * route->inner + first_inner;
    walk->all_lines = rest->groups * least(route->inner_step, route->inner - first_inner);
    walk->along_end = least(route->spaces[ALONG].extent, at[ALONG] + rest->end - rest->start);
    rest->start += walk->along_end - at[ALONG];
    return true;
}

static void read_mask(struct walk *walk) {
    struct region region = region_of(walk, MASK);
    uint8_t *mask = walk->buffers[MASK_BUFFER];
    normkit_gather(walk->job, MASK, &region, NORMKIT_BOOL, mask);
    memset(mask + walk->tile.rows * walk->tile.columns, 0, MAX_LANES);
    walk->tile.mask = mask;
}

bool normkit_next_tile(struct walk *walk) {
    if (walk->all_lines && walk->first_line + walk->lines < walk->all_lines) {
        walk->first_line += walk->lines;
        walk->at[LINES] += walk->lines;
    } else {
        if (walk->all_lines && walk->at[ALONG] + walk->along < walk->along_end) {
            walk->at[ALONG] += walk->along;
            walk->at[LINES] -= walk->first_line;
        } else if (!next_lines(walk)) {
            return false;
        }
        walk->first_line = 0;
        walk->parameters_type = NORMKIT_ABSENT;
    }
    size_tile(walk);
    if (walk->roles & BIT(MASK)) read_mask(walk);
    return true;
}

static inline void move_strip(struct strip *strip, int64_t bytes) {
    if (strip->data) strip->data = (char *)strip->data + bytes;
}

bool normkit_next_slab(struct walk *walk) {
    if (!has_like_slab(walk)) return false;
    int64_t bytes = walk->slab_bytes;
    walk->rest.start += walk->along;
    walk->at[SLABS]++;
    move_strip(&walk->tile.x, bytes);
    move_strip(&walk->tile.skip, bytes);
    move_strip(&walk->tile.dy, bytes);
    move_strip(&walk->tile.out, bytes);
    move_strip(&walk->tile.dskip, bytes);
    move_strip(&walk->tile.addend, bytes);
    return true;
}

/* For an operand that is direct. */
static inline struct strip in_place(const struct walk *walk, enum role role) {
    const struct job *job = walk->job;
    const struct operand *operand = &job->plan->operands[role];
    int64_t between = step_of(job->plan, &job->route.spaces[LINES], role);
    int64_t along = step_of(job->plan, &job->route.spaces[ALONG], role);
    int64_t offset =
        outer_offset(job, role, walk->at) + walk->at[LINES] * between + walk->at[ALONG] * along;
    return (struct strip){operand->data + offset * size_of(operand->dtype),
                          walk->tile.by_row ? between : along * walk->rest.join};
}

struct strip normkit_target(const struct walk *walk, enum role role, normkit_dtype type,
                            enum buffer buffer) {
    return is_direct(walk->job, role, type) ? in_place(walk, role) : strip_of(walk, buffer);
}

struct strip normkit_read(const struct walk *walk, enum role role, normkit_dtype type,
                          enum buffer buffer) {
    if (is_direct(walk->job, role, type)) return in_place(walk, role);
    struct region region = region_of(walk, role);
    normkit_gather(walk->job, role, &region, type, walk->buffers[buffer]);
    return strip_of(walk, buffer);
}

void normkit_write(const struct walk *walk, enum role role, normkit_dtype type,
                   struct strip strip) {
    if (!walk->capacity ||
        (is_direct(walk->job, role, type) && strip.data == in_place(walk, role).data))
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
    normkit_dtype adder = job->route.adder, sum_type = job->route.sum_type;
    struct strip x = normkit_read(walk, X, adder, X_BUFFER);
    struct strip residual = normkit_read(walk, RESIDUAL, adder, SPARE_BUFFER);
    if (adder == type && sum_type == type) {
        add_strips(walk, type, x, residual, sum);
        return sum;
    }
    int64_t count = walk->tile.rows * walk->tile.columns;
    void *values = walk->buffers[X_BUFFER], *rounded = walk->buffers[SPARE_BUFFER];
    add_strips(walk, adder, x, residual, strip_of(walk, X_BUFFER));
    convert_array(job, rounded, sum_type, values, adder, count);
    convert_array(job, values, type, rounded, sum_type, count);
    return strip_of(walk, X_BUFFER);
}

static const void *read_parameter(const struct walk *walk, enum role role, normkit_dtype type,
                                  enum buffer buffer) {
    const struct job *job = walk->job;
    if (!(walk->roles & BIT(role))) return NULL;
    if (is_direct(job, role, type)) return in_place(walk, role).data;
    struct region region = row_through(job, role, walk->at, ALONG, walk->along);
    normkit_gather(job, role, &region, type, walk->buffers[buffer]);
    if (role == GAMMA && job->plan->op->flags & NORMKIT_GAMMA_PLUS_ONE)
        typed_of(job, type)->add_one(walk->buffers[buffer], walk->along);
    return walk->buffers[buffer];
}

void normkit_read_crossed(struct walk *walk, normkit_dtype type) {
    if (!walk->tile.crossed || walk->parameters_type == type) return;
    walk->parameters_type = type;
    walk->tile.gamma = read_parameter(walk, GAMMA, type, GAMMA_BUFFER);
    walk->tile.beta = read_parameter(walk, BETA, type, BETA_BUFFER);
}
