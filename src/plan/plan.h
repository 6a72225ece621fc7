/* A call, validated and put in canonical form. Every back end starts from this.
 *
 * x's axes become *dims*: axis 1 is cut in two for groups, extents of 1 are dropped, and the rest
 * are sorted as x lies in memory. Each argument becomes an *operand* with one stride for each dim,
 * 0 where it is broadcast, so that data, parameters and statistics are all addressed alike. */
#ifndef NORMKIT_PLAN_PLAN_H
#define NORMKIT_PLAN_PLAN_H

#include "plan/features.h"

enum { MAX_DIMS = NORMKIT_MAX_RANK + 1, LAST_TYPE = NORMKIT_F8_E5M2 };
/* Keeps every product of a count and a record's size within 64 bits. */
#define MAX_ELEMENTS (INT64_C(1) << 54)

enum role {
    /* Data. X is y in a backward from y. OUT is y in forward and dx in backward. */
    X,
    OUT,
    RESIDUAL,
    SUM,
    SKIP,
    GATE,
    MASK,
    DY,
    DSUM,
    DGATE,
    DSKIP,
    /* Parameters. */
    GAMMA,
    BETA,
    DGAMMA,
    DBETA,
    /* Statistics that are read, whether given or saved by an earlier forward. */
    MEAN,
    VAR,
    RSTD,
    MOMENTS,
    /* Statistics that forward writes. */
    SAVED_MEAN,
    SAVED_VAR,
    SAVED_RSTD,
    SAVED_MOMENTS,
    RUNNING_MEAN,
    RUNNING_VAR,
    Y_SCALE,
    PARTIAL_SUMS,
    TOTAL_SUMS,
    /* No argument: a dense numbering of the parameter gradients' elements in backward, and of the
     * groups that feed running statistics in forward. Back ends lay out their totals by it. */
    TOTAL_INDEX,
    ROLE_COUNT
};

#define BIT(index) (UINT32_C(1) << (index))

#define READ_STATISTICS (BIT(MEAN) | BIT(VAR) | BIT(RSTD) | BIT(MOMENTS))
#define SAVED_STATISTICS (BIT(SAVED_MEAN) | BIT(SAVED_VAR) | BIT(SAVED_RSTD) | BIT(SAVED_MOMENTS))
#define RUNNING_STATISTICS (BIT(RUNNING_MEAN) | BIT(RUNNING_VAR))
#define DATA_GRADIENTS (BIT(OUT) | BIT(DSKIP) | BIT(DGATE))
#define PARAMETER_GRADIENTS (BIT(DGAMMA) | BIT(DBETA))

struct operand {
    char *data;
    normkit_dtype dtype;
    int32_t zero_point;
    double scale;
    uint32_t varies; /* A bit for each dim that it is not broadcast along. */
    /* In elements, doubles for records. The last entry is 0: the stride along no dim. */
    int64_t strides[MAX_DIMS + 1];
};

enum dim_part { WHOLE_AXIS, ACROSS_RUNS, WITHIN_RUN };

struct dim {
    int64_t extent; /* Never 1. */
    int axis;
    enum dim_part part;
};

struct plan {
    const normkit_op *op;
    bool backward;
    bool from_y;
    bool given;  /* The statistics are constants, which need not describe x. */
    bool frozen; /* Backward leaves out the statistics' own gradient. */
    uint32_t accumulate;
    int64_t rows;    /* The extent of x's axis 0. */
    bool per_sample; /* No result depends on x at another index along that axis. */

    /* Outermost first. A kept axis 0 is outermost whatever its stride, so that a sample is treated
     * alike alone and in a batch. */
    int rank;
    struct dim dims[MAX_DIMS];
    uint32_t reduced; /* A bit for each dim that a group spans. */
    uint32_t varies;  /* A bit for each dim that a parameter or its gradient varies along. */
    int64_t groups, group_size;
    int64_t totals; /* How many indices TOTAL_INDEX takes. */

    uint32_t present; /* A bit for each role. The operands of the others are not set. */
    struct operand operands[ROLE_COUNT];
};

static inline bool has(const struct plan *plan, enum role role) {
    return plan->present >> role & 1;
}
static inline bool has_any(const struct plan *plan, uint32_t roles) {
    return plan->present & roles;
}

/* Each is constant in a build that leaves its feature out. */
static inline bool gates_first(const struct plan *plan) {
    return NORMKIT_WITH_GATE && has(plan, GATE) && plan->op->flags & NORMKIT_GATE_FIRST;
}
static inline bool gates_last(const struct plan *plan) {
    return NORMKIT_WITH_GATE && has(plan, GATE) && !(plan->op->flags & NORMKIT_GATE_FIRST);
}
static inline bool finds_scales(const struct plan *plan) {
    return NORMKIT_WITH_Y_SCALE && has(plan, Y_SCALE);
}
static inline bool undoes_parameters(const struct plan *plan) {
    return NORMKIT_WITH_BACKWARD && plan->from_y && has_any(plan, BIT(GAMMA) | BIT(BETA));
}

static inline bool is_float(normkit_dtype type) {
    return type >= NORMKIT_F32 && type <= NORMKIT_BF16;
}

static inline bool is_quantized(normkit_dtype type) {
    return type >= NORMKIT_S8 && type != NORMKIT_BOOL;
}

static inline bool is_f8(normkit_dtype type) { return type >= NORMKIT_F8_E4M3FN; }

/* For both, `type` must be one of the header's. */
static inline const char *name_of(normkit_dtype type) {
    static const char names[][10] = {"",   "f32", "f64",  "f16",       "bf16",   "s8",
                                     "u8", "s16", "bool", "f8_e4m3fn", "f8_e5m2"};
    return names[type];
}

static inline int size_of(normkit_dtype type) {
    static const uint8_t sizes[] = {0, 4, 8, 2, 2, 1, 1, 2, 1, 1, 1};
    return sizes[type];
}

static inline int64_t bytes_of_x(const struct plan *plan) {
    return plan->groups * plan->group_size * size_of(plan->operands[X].dtype);
}

#endif
