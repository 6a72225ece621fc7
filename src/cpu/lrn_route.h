/* How a call of local response normalization is cut up. No cut changes a bit of the result.
 *
 * A task takes a *slab* of x, a box of up to three dims, and *walks* it along one more dim. That
 * is the outermost with a window, unless only the innermost has one. The sums of the slabs under
 * that window stay in a ring of buffers, so that each is formed once. A buffer has margins for the
 * window along the slab's own dims.
 *
 *     window           layout   walks along   slab
 *     across channels  NCHW     C             a run of H and W
 *     across channels  NHWC     the pixels    some pixels, by C
 *     within a channel NCHW     H             some channels, by W
 *     within a channel NHWC     H             a run of W, by a run of C */
#ifndef NORMKIT_CPU_LRN_ROUTE_H
#define NORMKIT_CPU_LRN_ROUTE_H

#include "cpu/kernels/lrn_table.h"
#include "plan/lrn.h"

/* For all of a task's buffers. They have room for a slab of one f64 under the largest window. */
enum { LRN_BUFFER_BYTES = (SMALL_STACK ? 14 : 32) * 1024, LRN_LINE_BYTES = 64 };

/* A slab is sheets of rows of columns. Where x has no dim for one of these, its extent is 1. */
enum { WALK, SHEET, ROW, COLUMN, INNER_DIMS };

struct lrn_route {
    struct lrn_dim dims[INNER_DIMS];
    int outer_count;
    struct lrn_dim outer[NORMKIT_MAX_RANK]; /* The other dims, none of which has a window. */

    /* These three are not set for the walk. */
    int64_t span[INNER_DIMS];  /* A slab's extent, unless it is the last. */
    int64_t slabs[INNER_DIMS]; /* How many there are along the dim. */
    int64_t steps[INNER_DIMS]; /* Between a buffer's elements. */

    int64_t last_step_lacks; /* Rows, where the walk is from one slab of rows to the next. */

    int real_size;    /* Of a buffer's elements. */
    int64_t buffer;   /* The elements of one. */
    int64_t origin;   /* Where the slab's first element is in each. */
    int64_t buffers;  /* Those of the rings, after one for each of `presummed`. */
    int presum_count; /* The window is summed along these dims before a slab enters a ring. */
    int presummed[MAX_WINDOW_AXES - 1];
};

static inline int64_t window_of(const struct lrn_dim *dim) { return dim->before + 1 + dim->after; }

/* How many elements before and after a slab bear on its results. */
struct reach {
    int64_t before, after;
};

static inline struct reach reach_of(const struct lrn_dim *dim, bool backward) {
    int64_t both = dim->before + dim->after;
    return backward ? (struct reach){both, both} : (struct reach){dim->before, dim->after};
}

/* x is not empty. */
void normkit_route_lrn(struct lrn_route *route, const struct lrn_plan *plan);

#endif
