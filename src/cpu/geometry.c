/* Chooses the loop, and the sizes of panels, chunks and bands. */
#include "cpu/geometry.h"

#include "cpu/kernels/table.h"

enum {
    /* A reduced run this short becomes columns if at least LEAST_REUSE rows reuse them. */
    SHORT_RUN = MAX_LINES / 2,
    LEAST_REUSE = 8,
    /* Too few elements to be worth a row, or groups to be worth a panel. */
    FEW = 16,
    /* Narrow rows are joined up to the width at which a run of column sums fills a tile. */
    FOLDED_WIDTH = TILE_BYTES / COLUMN_RUN_BYTES,
    /* Of x in a panel, so that the second pass finds them in the nearest caches. */
    PANEL_BYTES = 96 * 1024,
    /* Contiguous elements that a panel should have in each slab, for the prefetcher's sake. */
    LEAST_RUN = 2048,
    CHUNK_ELEMENTS = 16384,
    /* Rows in a chunk and elements for each parameter in a band. These keep partial sums to a small
     * fraction of the data. */
    CHUNK_ROWS = 256,
    BAND_DEPTH = 32
};

static int64_t extent_of(const struct plan *plan, uint32_t dims) {
    int64_t extent = 1;
    for (; dims; dims &= dims - 1) extent *= plan->dims[__builtin_ctz(dims)].extent;
    return extent;
}

static bool steps_over(const struct plan *plan, enum role role, int outer, int inner) {
    const int64_t *strides = plan->operands[role].strides;
    return strides[outer] == strides[inner] * plan->dims[inner].extent;
}

struct space normkit_space(const struct plan *plan, uint32_t dims) {
    struct space space = {.extent = 1, .dims = dims, .last = MAX_DIMS};
    for (; dims; dims &= dims - 1) {
        int dim = __builtin_ctz(dims);
        for (uint32_t roles = space.last == MAX_DIMS ? 0 : plan->present; roles; roles &= roles - 1)
            if (!steps_over(plan, __builtin_ctz(roles), space.last, dim))
                space.scattered |= roles & -roles;
        space.extent *= plan->dims[dim].extent;
        space.last = dim;
    }
    return space;
}

int64_t normkit_scattered_offset(const struct plan *plan, const struct space *space, enum role role,
                                 int64_t index) {
    int64_t offset = 0;
    for (int dim = space->last; index; dim--) {
        if (!(space->dims & BIT(dim))) continue;
        offset += index % plan->dims[dim].extent * plan->operands[role].strides[dim];
        index /= plan->dims[dim].extent;
    }
    return offset;
}

/* The longest run of `kind` dims that ends just outside *end and that x lies evenly along, with
 * parameters varying along all of them or none. Moves *end to its start. */
static uint32_t take_run(const struct plan *plan, int *end, uint32_t kind) {
    uint32_t run = 0;
    for (int dim = *end - 1; dim >= 0 && kind & BIT(dim); dim--) {
        if (run && (!steps_over(plan, X, dim, dim + 1) ||
                    (plan->varies >> dim ^ plan->varies >> (dim + 1)) & 1))
            break;
        run |= BIT(dim);
        *end = dim;
    }
    return run;
}

/* Whether x lies evenly from the run `outer` into the run `inner` that follows it. */
static bool adjoins(const struct plan *plan, uint32_t outer, uint32_t inner) {
    if (!outer || !inner) return true;
    int first = __builtin_ctz(inner);
    return steps_over(plan, X, first - 1, first);
}

struct loop {
    bool by_row;
    uint32_t kept, inner, along;
};

static struct loop choose_loop(const struct plan *plan) {
    uint32_t reduced = plan->reduced;
    int end = plan->rank;
    uint32_t innermost = take_run(plan, &end, reduced);
    int after_innermost = end;
    uint32_t kept = take_run(plan, &end, ~reduced);
    if (!innermost)
        while (end > 0 && !(reduced & BIT(end - 1))) end--;
    uint32_t next = take_run(plan, &end, reduced);

    if (!innermost) {
        /* Crossed parameters may vary along nothing further in, so these are folded row by row. */
        uint32_t further_in = ~(next | (next - 1));
        if (next & plan->varies && further_in & plan->varies) next = 0;
        return (struct loop){false, kept, 0, next};
    }
    int64_t length = extent_of(plan, innermost), reuse = extent_of(plan, next);
    if (length <= SHORT_RUN && reuse > 1 && (reuse >= LEAST_REUSE || length < FEW) &&
        !(next & plan->varies) && adjoins(plan, kept, innermost))
        return (struct loop){false, kept, innermost, next};

    end = after_innermost;
    uint32_t inner = take_run(plan, &end, reduced);
    kept = take_run(plan, &end, ~reduced);
    if (kept && extent_of(plan, kept) < FEW && !(innermost & plan->varies)) {
        uint32_t further = take_run(plan, &end, ~reduced);
        if (adjoins(plan, further, kept)) kept |= further;
    }
    if (inner && (innermost & plan->varies || !adjoins(plan, kept, inner))) kept = 0;
    return (struct loop){true, kept, inner, innermost};
}

/* Then nothing is summed, so no way of cutting can change a bit. */
static bool is_inference(const struct plan *plan) { return plan->given && !plan->backward; }

/* Prefers a width that is a whole number of steps. */
static int64_t choose_fold(const struct geometry *geometry, const struct plan *plan) {
    int64_t width = geometry->spaces[LINES].extent;
    const struct space *along = &geometry->spaces[ALONG];
    /* Without sums, wider rows can be joined too, which spares each its tail. */
    int64_t room = is_inference(plan) && width % 16 ? MAX_LINES : FOLDED_WIDTH;
    if (geometry->by_row || geometry->crossed || width == 0 || 2 * width > room ||
        step_of(plan, along, X) != width)
        return 1;
    int64_t fold = room / width;
    int64_t whole = 16 / least(width & -width, 16);
    return fold >= whole ? fold / whole * whole : fold;
}

static void cut_groups(struct geometry *geometry, const struct plan *plan) {
    int64_t along = geometry->spaces[ALONG].extent, inner = most(geometry->inner, 1);
    int64_t chunk_elements = CHUNK_ELEMENTS;
    if (geometry->by_row) {
        geometry->along_step = TILE_BYTES / sizeof(float);
        geometry->inner_step =
            inner == 1 ? 1
                       : most(1, least(least(inner, MAX_LINES), CHUNK_ELEMENTS / most(along, 1)));
    } else {
        int64_t width = most(1, least(geometry->spaces[LINES].extent, MAX_LINES));
        geometry->along_step = geometry->fold * (int64_t)(COLUMN_RUN_BYTES / sizeof(float));
        geometry->inner_step = inner;
        int64_t rows = is_inference(plan) ? CHUNK_ROWS / 4 : CHUNK_ROWS;
        chunk_elements = inner * most(rows, CHUNK_ELEMENTS / width);
    }
    geometry->inner_ranges = parts_of(geometry->inner, geometry->inner_step);
    geometry->along_ranges = parts_of(along, geometry->along_step);
    geometry->units =
        geometry->spaces[SLABS].extent * geometry->inner_ranges * geometry->along_ranges;

    geometry->chunks = geometry->chunk_slots = 1;
    if (plan->group_size < 2 * chunk_elements) return;
    int64_t chunks = least(least(plan->group_size / chunk_elements, geometry->units), MAX_PARTS);
    uint32_t sharing = plan->reduced & ~plan->varies;
    if (sharing) chunks = most(1, least(chunks, extent_of(plan, sharing) / BAND_DEPTH));
    /* An even count suits the usual numbers of threads. */
    geometry->chunks = chunks > 2 ? chunks & ~INT64_C(1) : chunks;
    if (sharing) geometry->chunk_slots = geometry->chunks;
}

static int64_t groups_in_a_panel(const struct geometry *geometry, const struct plan *plan,
                                 int lines) {
    if (geometry->inner_ranges > 1) return 1;
    int64_t room = geometry->inner > 1 ? lines / geometry->inner : lines;
    if (!geometry->by_row) return room;
    int64_t size = most(plan->group_size, 1);
    int64_t elements = PANEL_BYTES / size_of(plan->operands[X].dtype);
    int64_t groups = elements / size;
    if (geometry->spaces[SLABS].extent > 1)
        groups = most(groups, LEAST_RUN / (size / geometry->spaces[SLABS].extent + 1));
    /* Sums across lines are flushed once for each panel, so it needs some depth. */
    if (geometry->crossed && plan->backward) groups = most(groups, least(16, 2 * elements / size));
    return most(1, least(groups, room));
}

void normkit_cut_panels(struct geometry *geometry, const struct plan *plan, int lines) {
    const struct space *spaces = geometry->spaces;
    int64_t kept = spaces[KEPT].extent;
    geometry->panel_groups = 1;
    geometry->kept_panels = kept;
    if (kept > 1) {
        int64_t groups = parts_of(kept, parts_of(kept, groups_in_a_panel(geometry, plan, lines)));
        /* Columns are best cut between whole steps. */
        if (!geometry->by_row && geometry->inner == 1)
            groups = least(kept, (groups + 15) / 16 * 16);
        geometry->panel_groups = groups;
        geometry->kept_panels = parts_of(kept, groups);
    }
    geometry->own_panels = spaces[OWN].extent * (geometry->kept_shared ? 1 : geometry->kept_panels);
    geometry->shared_panels =
        spaces[SHARED].extent * (geometry->kept_shared ? geometry->kept_panels : 1);
}

static void cut_bands(struct geometry *geometry, const struct plan *plan) {
    geometry->bands = 1;
    if (geometry->shared_panels < 2 || !geometry->own_panels) return;
    int64_t depth = extent_of(plan, (BIT(plan->rank) - 1) & ~plan->varies) / geometry->chunk_slots;
    /* Past a fair number of bands, deeper ones save more than further tasks would. */
    int64_t affordable = most(depth / (2 * BAND_DEPTH), least(depth / BAND_DEPTH, MAX_PARTS / 4));
    int64_t bands = least(parts_of(MAX_PARTS, geometry->own_panels), affordable);
    bands = most(1, least(bands, geometry->shared_panels));
    geometry->bands = bands > 2 && bands < geometry->shared_panels ? bands & ~INT64_C(1) : bands;
}

static uint32_t direct_roles(const struct geometry *geometry, const struct plan *plan) {
    const struct space *lines = &geometry->spaces[LINES], *along = &geometry->spaces[ALONG];
    uint32_t direct = plan->present & (BIT(BETA + 1) - 1) & ~(lines->scattered | along->scattered);
    if (plan->op->flags & NORMKIT_GAMMA_PLUS_ONE) direct &= ~BIT(GAMMA);
    for (uint32_t roles = direct; roles; roles &= roles - 1) {
        enum role role = __builtin_ctz(roles);
        const struct space *contiguous = geometry->by_row || role >= GAMMA ? along : lines;
        if ((contiguous->dims && step_of(plan, contiguous, role) != 1) ||
            (geometry->fold > 1 && step_of(plan, along, role) != lines->extent))
            direct &= ~BIT(role);
    }
    return direct;
}

void normkit_cut(struct geometry *geometry, const struct plan *plan) {
    /* Planning sees to this, which the static analyzer cannot tell from here. */
    if (plan->rank < 0 || plan->rank > MAX_DIMS) __builtin_unreachable();
    struct loop loop = choose_loop(plan);
    uint32_t outer = (BIT(plan->rank) - 1) & ~(loop.kept | loop.inner | loop.along);
    uint32_t shared = plan->backward && has(plan, TOTAL_INDEX) ? ~plan->varies : 0;
    struct space *spaces = geometry->spaces;
    spaces[OWN] = normkit_space(plan, outer & ~plan->reduced & ~shared);
    spaces[SHARED] = normkit_space(plan, outer & ~plan->reduced & shared);
    spaces[SLABS] = normkit_space(plan, outer & plan->reduced);
    spaces[KEPT] = normkit_space(plan, loop.kept);
    spaces[LINES] = loop.inner ? normkit_space(plan, loop.kept | loop.inner) : spaces[KEPT];
    spaces[ALONG] = normkit_space(plan, loop.along);

    geometry->by_row = loop.by_row;
    geometry->crossed = loop.along & plan->varies;
    geometry->line_cells = !geometry->crossed && loop.inner & plan->varies;
    geometry->kept_shared = loop.kept & shared;
    geometry->inner = extent_of(plan, loop.inner);
    geometry->fold = choose_fold(geometry, plan);
    geometry->scattered =
        spaces[OWN].scattered | spaces[SHARED].scattered | spaces[SLABS].scattered;
    geometry->direct = direct_roles(geometry, plan);
    cut_groups(geometry, plan);
    normkit_cut_panels(geometry, plan, MAX_LINES);
    cut_bands(geometry, plan);
    geometry->uniform_cells =
        geometry->crossed || !(spaces[SLABS].dims & plan->varies ||
                               (geometry->line_cells && geometry->inner_ranges > 1));
}
