/* The first half of a route: which dims make lines, and how a group is cut into chunks. */
#include "cpu/route.h"

enum {
    /* A reduced run this short becomes columns if at least LEAST_REUSE rows reuse them. */
    SHORT_RUN = SMALL_STACK ? 16 : 80,
    LEAST_REUSE = 8,
    /* So may this many channels of a group. The stack must hold them in any precision. */
    MOST_CHANNELS = SMALL_STACK ? SHORT_RUN : 128,
    MOST_FORWARD_CHANNELS = SMALL_STACK ? SHORT_RUN : 256,
    /* Planes become columns only up to these lengths in f64, in inference of less than
     * STREAMED_BYTES, and where other data has another layout. */
    SHORT_F64_PLANE = 24,
    SHORT_INFERRED_PLANE = 48,
    SHORT_TRANSPOSED_PLANE = 3,
    STREAMED_BYTES = 16 * 1024 * 1024,
    /* Too few elements to be worth a row, or groups to be worth a block. */
    FEW = 16,
    SMALL_BLOCK_ELEMENTS = 4096,
    /* Of a row of tiny planes. A block has too few longer ones to pay for gathering their gamma. */
    LONGEST_JOINED_PLANES = 4096,
    /* The rows of a group that are taken at once, and the columns that narrow rows are joined to.
     * The stack must hold this many lines in any precision. */
    MOST_PLANES = SMALL_STACK ? 16 : MOST_CHANNELS,
    MOST_JOINED = SMALL_STACK ? 16 : NARROW_COLUMNS,
    CHUNK_ELEMENTS = 16384,
    /* Rows in a chunk, and a chunk's elements for each parameter. These keep partial sums to a
     * small fraction of the data. */
    CHUNK_ROWS = 256,
    CHUNK_DEPTH = 32,
    FAIR_CHUNKS = 8,
    /* Of each line. Where nothing is summed, no way of cutting can change a bit. */
    INFERRED_CHUNK = 64,
    /* Inference is halved from these sizes on. With fewer elements, f32 has only one thread. */
    LEAST_INFERRED_HALVES = 8192,
    LEAST_INFERRED_ROWS = 32,
    /* Other columns need this many rows to be halved, and a further row for every so many groups.
     */
    LEAST_HALVED_ROWS = 48,
    GROUPS_FOR_A_ROW = 10,
    /* Chunks begin at whole runs of sums, unless that would make them unequal. */
    COLUMN_GRAIN = 512,
    ROW_GRAIN = 32,
    HALVED_ROW_GRAIN = 8
};

_Static_assert(LONGEST_ROW < 2 * CHUNK_ELEMENTS, "the rows kernel takes whole groups");

/* What a run of dims must have in common. */
struct likeness {
    uint32_t kind;       /* They are all among these dims. */
    uint32_t even_roles; /* These lie evenly along them. */
    uint32_t alike;      /* They are all among these dims, or none is. */
};

/* The longest run of like dims that ends just outside *end. Moves *end to its start. */
static inline uint32_t take_run(const struct plan *plan, int *end, struct likeness like) {
    uint32_t run = 0;
    for (int dim = *end - 1; dim >= 0 && like.kind & BIT(dim); dim--) {
        if (run && ((like.alike >> dim ^ like.alike >> (dim + 1)) & 1 ||
                    normkit_uneven_roles(plan, like.even_roles, dim, dim + 1)))
            break;
        run |= BIT(dim);
        *end = dim;
    }
    return run;
}

/* Whether the roles lie evenly from the run `outer` into the run `inner` that follows it. */
static bool adjoins(const struct plan *plan, uint32_t roles, uint32_t outer, uint32_t inner) {
    if (!outer || !inner) return true;
    int first = __builtin_ctz(inner);
    return !normkit_uneven_roles(plan, roles, first - 1, first);
}

struct line_dims {
    bool by_row;
    uint32_t kept, inner, along;
};

/* KEPT is even for all the data, so that the batch never decides what is staged. */
static struct line_dims rows_along(const struct plan *plan, uint32_t along, int end) {
    uint32_t data = plan->present & DATA_ROLES;
    uint32_t allowed = along & plan->varies ? ~plan->varies : UINT32_MAX;
    while (end > 0 && ~plan->reduced & ~allowed & BIT(end - 1)) end--;
    uint32_t inner = take_run(plan, &end, (struct likeness){plan->reduced & allowed, BIT(X), 0});
    struct likeness like_kept = {~plan->reduced & allowed, data, plan->varies};
    uint32_t kept = take_run(plan, &end, like_kept);
    int64_t groups = extent_of(plan, kept);
    if (kept && (groups < FEW || groups * plan->group_size < SMALL_BLOCK_ELEMENTS)) {
        uint32_t further = take_run(plan, &end, like_kept);
        if (adjoins(plan, data, further, kept)) kept |= further;
    }
    return (struct line_dims){true, adjoins(plan, data, kept, inner) ? kept : 0, inner, along};
}

static bool is_inference(const struct plan *plan) { return plan->given && !plan->backward; }

/* Columns spare each small plane a tail and a reduction, but need coefficients for each of its
 * elements, most of all in backward, and have no plain loops in f64. Where nothing is summed, a
 * tail tells only outside the loop for short planes, and most with a costly activation, or where it
 * keeps a large output from being streamed. */
static int64_t longest_plane_as_columns(const struct plan *plan, int64_t reuse) {
    normkit_dtype type = plan->operands[X].dtype;
    int64_t longest = least(SHORT_RUN, 4 * reuse + 3);
    if (type == NORMKIT_F64) return least(longest, SHORT_F64_PLANE);
    bool is_plain = !is_quantized(type) && !has_any(plan, BIT(MASK) | BIT(SKIP));
    if (plan->backward && is_plain && !plan->op->activation.kind)
        return least(longest, 2 * reuse + 3);
    if (!is_inference(plan) || !is_clamp(plan) || bytes_of_x(plan) >= STREAMED_BYTES)
        return longest;
    return is_plain ? 0 : least(longest, SHORT_INFERRED_PLANE);
}

/* Whether the innermost reduced run, of `length`, is better taken as columns than as `reuse` rows.
 * Rows with other groups between them take two to three times as long as rows that adjoin. Backward
 * must form z as forward does for an activation. */
static bool suits_columns(const struct plan *plan, uint32_t run, int64_t reuse, bool interleaved) {
    int64_t length = extent_of(plan, run);
    if (length < FEW) return reuse > 1;
    if (reuse < LEAST_REUSE) return false;
    if (!(run & plan->varies)) return length <= longest_plane_as_columns(plan, reuse);
    if (length <= SHORT_RUN) return true;
    bool as_backward = plan->backward || plan->op->activation.kind;
    return length <= (as_backward ? MOST_CHANNELS : MOST_FORWARD_CHANNELS) &&
           reuse >= (interleaved ? FEW : length);
}

static struct line_dims choose_lines(const struct plan *plan) {
    struct likeness reduced = {plan->reduced, BIT(X), plan->varies};
    int end = plan->rank;
    uint32_t innermost = take_run(plan, &end, reduced);
    int after_innermost = end;
    /* Tiny planes join their group's other channels in one row, whose parameters are then crossed.
     * Backward could not sum their gradients so, and must form z as forward does for an activation.
     */
    if (innermost && !(innermost & plan->varies) && extent_of(plan, innermost) < FEW &&
        plan->group_size <= LONGEST_JOINED_PLANES && !plan->backward && !plan->given &&
        !plan->op->activation.kind) {
        int further = plan->rank;
        if (take_run(plan, &further, (struct likeness){plan->reduced, BIT(X), 0}) == plan->reduced)
            return rows_along(plan, plan->reduced, further);
    }
    if (innermost && innermost == plan->reduced) return rows_along(plan, innermost, end);

    uint32_t kept = take_run(plan, &end, (struct likeness){~plan->reduced, BIT(X), plan->varies});
    while (!innermost && end > 0 && !(plan->reduced & BIT(end - 1))) end--;
    uint32_t next = take_run(plan, &end, reduced);
    if (!innermost) {
        /* Crossed parameters may vary along nothing further in, so these are folded row by row. */
        uint32_t further_in = ~(next | (next - 1));
        if (next & plan->varies && further_in & plan->varies) next = 0;
        return (struct line_dims){false, kept, 0, next};
    }
    /* As columns, planes of another layout would be staged one by one, up to ten times as slowly.
     * Where parameters vary, dy's layout may not decide how z is formed. */
    bool is_plane =
        !(innermost & plan->varies) && extent_of(plan, innermost) > SHORT_TRANSPOSED_PLANE;
    if (suits_columns(plan, innermost, extent_of(plan, next), kept) && !(next & plan->varies) &&
        adjoins(plan, is_plane ? plan->present & DATA_ROLES : BIT(X), kept, innermost))
        return (struct line_dims){false, kept, innermost, next};
    return rows_along(plan, innermost, after_innermost);
}

/* Prefers a width that is a whole number of registers. */
static int64_t choose_join(const struct route *route, const struct plan *plan) {
    int64_t width = route->spaces[LINES].extent;
    if (route->by_row || route->crossed || width == 0 || 2 * width > MOST_JOINED ||
        step_of(plan, &route->spaces[ALONG], X) != width)
        return 1;
    int64_t join = MOST_JOINED / width, whole = 16 / least(width & -width, 16);
    return join >= whole ? join / whole * whole : join;
}

static void find_direct(struct route *route, const struct plan *plan) {
    const struct space *lines = &route->spaces[LINES], *along = &route->spaces[ALONG];
    uint32_t roles = plan->present & (DATA_ROLES | (route->crossed ? CROSSED_ROLES : 0));
    route->direct = roles & ~(lines->scattered | along->scattered);
    route->transposed = false;
    for (; roles; roles &= roles - 1) {
        enum role role = __builtin_ctz(roles);
        bool is_data = role < GAMMA;
        const struct space *contiguous = route->by_row || !is_data ? along : lines;
        int64_t step = step_of(plan, contiguous, role);
        if (step == 1 && route->join == 1) continue;
        if ((contiguous->dims && step != 1) ||
            (route->join > 1 && step_of(plan, along, role) != lines->extent))
            route->direct &= ~BIT(role);
        route->transposed |= is_data && (step >= FEW || step <= -FEW);
    }
}

static int64_t along_grain(const struct route *route) {
    if (route->by_row) return route->transposed ? MAX_LANES : COLUMN_GRAIN;
    bool is_short = route->spaces[ALONG].extent < 2 * CHUNK_ROWS;
    return (is_short ? HALVED_ROW_GRAIN : ROW_GRAIN) * route->join;
}

/* Two threads that share out the columns of rows keep taking each other's cache lines, and can be
 * three times slower than one. So even a few rows are halved, if they pay for sending the groups'
 * sums between cores. Gradients of parameters within a group would take up to a fifth longer.
 * Inference sends nothing, and halves a batch of planes too. */
static bool suits_halves(const struct route *route, const struct plan *plan) {
    const struct space *spaces = route->spaces;
    int64_t rows = spaces[ALONG].extent;
    if (is_inference(plan))
        return plan->group_size * spaces[KEPT].extent >= LEAST_INFERRED_HALVES &&
               (route->by_row ? route->inner == 1 && spaces[SLABS].dims
                              : rows >= LEAST_INFERRED_ROWS);
    if (route->by_row || (plan->backward && varies_in_groups(plan))) return false;
    return rows * spaces[LINES].extent >= 2 * CHUNK_ELEMENTS &&
           rows >= LEAST_HALVED_ROWS + spaces[KEPT].extent / GROUPS_FOR_A_ROW;
}

static int64_t count_chunks(const struct route *route, const struct plan *plan) {
    const struct space *spaces = route->spaces;
    int64_t elements = CHUNK_ELEMENTS;
    if (!route->by_row) {
        int64_t rows = is_inference(plan) ? INFERRED_CHUNK : CHUNK_ROWS;
        elements = most(route->inner, 1) * most(rows, elements / most(1, spaces[LINES].extent));
    } else if (is_inference(plan) && route->inner == 1) {
        elements = most(INFERRED_CHUNK, elements / most(1, spaces[LINES].extent));
    }
    if (plan->group_size < 2 * elements) return suits_halves(route, plan) ? 2 : 1;
    int64_t grains = spaces[SLABS].extent * (route->by_row ? route->inner : 1) *
                     most(1, spaces[ALONG].extent / along_grain(route));
    int64_t chunks = plan->group_size / elements;
    /* Past a fair number of chunks, deeper ones save more than further tasks would. Planes pay for
     * each that they sum, so theirs are deeper from the start. */
    bool sums_planes = route->by_row && !route->crossed && !is_inference(plan);
    int64_t fair = least(sums_planes ? chunks / 2 : chunks, FAIR_CHUNKS);
    chunks = least(least(most(fair, chunks / 4), grains), MAX_PARTS);
    uint32_t sharing = plan->reduced & ~plan->varies;
    if (sharing) chunks = most(1, least(chunks, extent_of(plan, sharing) / CHUNK_DEPTH));
    /* An even count suits the usual numbers of threads. */
    return chunks > 2 ? chunks & ~INT64_C(1) : chunks;
}

/* A group's rows go in pieces, each of which waits for its coefficients. So a chunk of whole rows
 * is one piece, if a tile holds them. Other chunks need small pieces to be even. But the rows of a
 * transposed view share their cache lines, and take five times as long one by one. */
static void cut_inner(struct route *route) {
    int64_t inner = route->inner, along = route->spaces[ALONG].extent;
    int64_t in_a_chunk = inner / route->chunks;
    if (route->chunks > 1 && (inner % route->chunks || in_a_chunk > MOST_PLANES)) in_a_chunk = 1;
    int64_t step = least(most(in_a_chunk, CHUNK_ELEMENTS / most(along, 1)), MOST_PLANES);
    if (route->transposed) step = most(step, TRANSPOSED_LINES);
    route->inner_step = most(route->by_row ? least(step, inner) : inner, 1);
    route->inner_ranges = parts_of(inner, route->inner_step);
}

int64_t normkit_chunk_start(const struct route *route, int64_t chunk) {
    int64_t start = part_start(route->positions, route->chunks, chunk);
    if (start == 0 || start == route->positions) return start;
    return start - start % route->spaces[ALONG].extent % along_grain(route);
}

void normkit_find_layout(struct route *route, const struct plan *plan) {
    /* Planning sees to this, which the static analyzer cannot tell from here. */
    if (plan->rank < 0 || plan->rank > MAX_DIMS) __builtin_unreachable();
    struct line_dims dims = choose_lines(plan);
    uint32_t outer = (BIT(plan->rank) - 1) & ~(dims.kept | dims.inner | dims.along);
    uint32_t shared = plan->backward && has(plan, TOTAL_INDEX) ? ~plan->varies : 0;
    struct space *spaces = route->spaces;
    spaces[OWN] = space_of(plan, outer & ~plan->reduced & ~shared);
    spaces[SHARED] = space_of(plan, outer & ~plan->reduced & shared);
    spaces[SLABS] = space_of(plan, outer & plan->reduced);
    spaces[KEPT] = space_of(plan, dims.kept);
    spaces[LINES] = dims.inner ? space_of(plan, dims.kept | dims.inner) : spaces[KEPT];
    spaces[ALONG] = space_of(plan, dims.along);
    route->scattered = spaces[OWN].scattered | spaces[SHARED].scattered | spaces[SLABS].scattered;

    route->by_row = dims.by_row;
    route->crossed = dims.along & plan->varies;
    route->line_parameters = dims.inner & plan->varies;
    route->kept_shared = dims.kept & shared;
    route->join = choose_join(route, plan);
    find_direct(route, plan);

    route->inner = extent_of(plan, dims.inner);
    route->chunks = count_chunks(route, plan);
    route->inner_step = route->inner_ranges = 1;
    if (dims.inner) cut_inner(route);
    route->positions = spaces[SLABS].extent * route->inner_ranges * spaces[ALONG].extent;
}
