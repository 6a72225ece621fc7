/* A call of local response normalization, validated and put in canonical form. */
#ifndef NORMKIT_PLAN_LRN_H
#define NORMKIT_PLAN_LRN_H

#include "plan/plan.h"

enum { MAX_WINDOW_AXES = 3 };

/* LRN_OUT is y in forward, which has no LRN_DY, and dx in backward. */
enum lrn_tensor { LRN_X, LRN_OUT, LRN_DY, LRN_TENSORS };

struct lrn_dim {
    int64_t extent;
    int64_t before, after;        /* The window's places on each side; less than the extent. */
    int64_t strides[LRN_TENSORS]; /* In bytes. */
};

struct lrn_plan {
    const normkit_lrn_op *op;
    bool backward;
    normkit_dtype dtype;
    int64_t elements;
    int64_t places; /* The n of the formula. */
    char *data[LRN_TENSORS];
    /* x's axes as they lie in memory, outermost first. Extents of 1 are dropped, though one dim is
     * always left, and neighbours with no window are joined where the strides allow. An empty x
     * sets neither. */
    int rank;
    struct lrn_dim dims[NORMKIT_MAX_RANK];
};

static inline bool has_window(const struct lrn_dim *dim) { return dim->before || dim->after; }

/* `args` is the direction's struct. The plan points to `op` but not into `args`. */
normkit_status normkit_plan_lrn(struct lrn_plan *plan, bool backward, const normkit_lrn_op *op,
                                const void *args, const normkit_context *context);

#endif
