/* Gives each dim of local response normalization its part, and sizes the slabs. */
#include "cpu/lrn_route.h"

#include "cpu/space.h"

/* A step's buffers, inputs and output then stay in the first-level cache. */
enum { QUICKEST_BUFFER_BYTES = 4096 };

static void assign_dims(struct lrn_route *route, const struct lrn_plan *plan) {
    int last = plan->rank - 1, windows = 0;
    for (int dim = 0; dim < last; dim++) windows += has_window(&plan->dims[dim]);
    for (int part = 0; part < INNER_DIMS; part++) route->dims[part] = (struct lrn_dim){.extent = 1};
    route->dims[COLUMN] = plan->dims[last];
    route->outer_count = 0;
    for (int dim = 0, seen = 0; dim < last; dim++) {
        if (has_window(&plan->dims[dim]))
            route->dims[seen++ ? ROW - (windows - seen) : WALK] = plan->dims[dim];
        else
            route->outer[route->outer_count++] = plan->dims[dim];
    }
    /* Short rows go several to a call of a kernel. */
    if (windows < 2 && route->outer_count) route->dims[ROW] = route->outer[--route->outer_count];
}

static void count_buffers(struct lrn_route *route, bool backward) {
    const struct lrn_dim *walk = &route->dims[WALK];
    route->presum_count = 0;
    for (int dim = COLUMN; has_window(walk) && dim > WALK; dim--)
        if (has_window(&route->dims[dim])) route->presummed[route->presum_count++] = dim;
    route->buffers = route->presum_count + window_of(walk);
    if (backward) route->buffers += window_of(walk) + walk->before + 1;
}

/* The slab as it grows. */
struct fitting {
    struct lrn_route *route;
    int64_t room; /* For one buffer. */
    int64_t margins[INNER_DIMS];
    int64_t sizes[INNER_DIMS]; /* With the margins. */
};

/* Lengthens the slab along a dim, as far as `limit` and the room allow. */
static void grow(struct fitting *fitting, int dim, int64_t limit) {
    int64_t others = 1, extent = fitting->route->dims[dim].extent;
    for (int other = SHEET; other <= COLUMN; other++)
        if (other != dim) others *= fitting->sizes[other];
    int64_t size = least(least(limit, extent) + fitting->margins[dim], fitting->room / others);
    fitting->sizes[dim] = most(fitting->sizes[dim], size);
}

/* Makes the slabs along a dim about equal, and a multiple of `unit` where there is room. */
static void settle(struct fitting *fitting, int dim, int64_t unit) {
    struct lrn_route *route = fitting->route;
    int64_t extent = route->dims[dim].extent, span = fitting->sizes[dim] - fitting->margins[dim];
    if (span < extent && span >= unit) {
        int64_t units = parts_of(extent, unit), slabs = parts_of(units, most(span / unit, 1));
        span = parts_of(units, most(slabs, 1)) * unit;
    }
    span = most(span, 1);
    route->span[dim] = span;
    route->slabs[dim] = parts_of(extent, span);
    fitting->sizes[dim] = span + fitting->margins[dim];
}

static void size_slabs(struct lrn_route *route, bool backward) {
    int64_t line = LRN_LINE_BYTES / route->real_size, step = 2 * line;
    struct fitting fitting = {
        route, LRN_BUFFER_BYTES / route->real_size / route->buffers, {0}, {0}};
    for (int dim = SHEET; dim <= COLUMN; dim++) {
        struct reach reach = reach_of(&route->dims[dim], backward);
        fitting.margins[dim] = reach.before + reach.after;
        fitting.sizes[dim] = 1 + fitting.margins[dim];
    }
    /* First a kernel's step. Then enough that the margins, whose work neighbouring slabs repeat,
     * are a small part. Then long rows. */
    grow(&fitting, COLUMN, step);
    for (int64_t times = 1; times <= 4; times *= 2)
        for (int dim = ROW; dim >= SHEET; dim--) grow(&fitting, dim, times * fitting.margins[dim]);
    int64_t needed = fitting.sizes[SHEET] * fitting.sizes[ROW] * fitting.sizes[COLUMN];
    fitting.room = least(fitting.room, most(needed, QUICKEST_BUFFER_BYTES / route->real_size));
    grow(&fitting, COLUMN, fitting.room);
    settle(&fitting, COLUMN, step);

    int64_t rows = fitting.sizes[SHEET] * fitting.sizes[ROW];
    int64_t aligned = parts_of(fitting.sizes[COLUMN], line) * line;
    if (fitting.sizes[COLUMN] > line && aligned * rows <= fitting.room)
        fitting.sizes[COLUMN] = aligned;
    grow(&fitting, ROW, fitting.room);
    settle(&fitting, ROW, 1);
    settle(&fitting, SHEET, 1);

    route->buffer = 1;
    route->origin = 0;
    for (int dim = COLUMN; dim >= SHEET; dim--) {
        route->steps[dim] = route->buffer;
        route->origin += reach_of(&route->dims[dim], backward).before * route->buffer;
        route->buffer *= fitting.sizes[dim];
    }
}

/* With no window to follow, the walk takes one slab of rows after another. */
static void walk_along_rows(struct lrn_route *route) {
    struct lrn_dim *walk = &route->dims[WALK], *rows = &route->dims[ROW];
    walk->extent = route->slabs[ROW];
    for (int i = 0; i < LRN_TENSORS; i++) walk->strides[i] = rows->strides[i] * route->span[ROW];
    route->last_step_lacks = walk->extent * route->span[ROW] - rows->extent;
    rows->extent = route->span[ROW];
    route->slabs[ROW] = 1;
}

void normkit_route_lrn(struct lrn_route *route, const struct lrn_plan *plan) {
    route->real_size = plan->dtype == NORMKIT_F64 ? 8 : 4;
    assign_dims(route, plan);
    count_buffers(route, plan->backward);
    size_slabs(route, plan->backward);
    route->last_step_lacks = 0;
    if (!has_window(&route->dims[WALK]) && route->slabs[ROW] > 1) walk_along_rows(route);
}
