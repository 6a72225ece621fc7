/* A scenario says everything about one forward call and the backward call after it. */
#ifndef NORMKIT_TESTS_SCENARIO_H
#define NORMKIT_TESTS_SCENARIO_H

#include "random.h"
#include "tensor.h"

typedef enum role {
    NO_ROLE,
    /* Inputs. */
    X,
    RESIDUAL,
    SKIP,
    GATE,
    DY,
    DSUM,
    MASK,
    GAMMA,
    BETA,
    GIVEN_MEAN,
    GIVEN_VAR,
    GIVEN_RSTD,
    GIVEN_MOMENTS,
    /* Forward's outputs. */
    Y,
    SUM,
    Y_SCALE,
    SAVED_MEAN,
    SAVED_VAR,
    SAVED_RSTD,
    SAVED_MOMENTS,
    RUNNING_MEAN,
    RUNNING_VAR,
    /* Backward's outputs. */
    DX,
    DSKIP,
    DGATE,
    DGAMMA,
    DBETA,
    SUMS,
    ROLES
} role;

extern const char *const role_names[ROLES];

/* Which of the shapes that the header allows a parameter or a statistic has. */
typedef enum form {
    USUAL,         /* The parameter axes, or the kept axes. */
    SCALAR,        /* Not for saved statistics. */
    FULL_RANK,     /* x's rank, with extent 1 along `shared_axes`. A mask is always so. */
    AS_PARAMETERS, /* A statistic with the shape of the parameter axes. */
} form;

typedef struct operand {
    normkit_dtype dtype; /* NORMKIT_ABSENT leaves the argument out. */
    layout layout;
    form form;
    unsigned shared_axes;
} operand;

/* Where backward gets its statistics, unless they were given. */
typedef enum recall { FROM_MOMENTS, FROM_VAR, FROM_RSTD, MEASURE_AGAIN } recall;

typedef struct scenario {
    const char *name;
    uint64_t seed; /* For the values, and for the details of layouts. */
    normkit_op op;
    int rank;
    int64_t shape[NORMKIT_MAX_RANK];
    operand operands[ROLES]; /* Backward runs if there is a dy. */

    double center, spread; /* Of x. */
    double gate_spread;    /* If 0, it is 2. */
    bool mixed; /* Instead, each group is plain, offset, constant, huge, tiny or spiked. */

    /* For y, sum, dx and dskip: the input that each overwrites, whose type and layout it takes. */
    role overwrites[ROLES];
    uint32_t accumulate;
    recall recall;
    bool from_y;   /* Backward takes y in place of x. */
    bool from_sum; /* Backward takes the stored sum in place of x and the residual. */
    bool apart;    /* The passes are called apart, on three parts along `apart_axis`. */
    int apart_axis;

    placement placement;
    int threads;
    bool shuffled;  /* An executor runs the tasks in a random order. */
    bool workspace; /* A dirty one is passed, of exactly the size asked for. */
} scenario;

/* The named layers. Group norm makes two groups. */
typedef enum layer {
    BATCH,
    INSTANCE,
    GROUP,
    MVN,
    MVN_ACROSS,
    MEAN_ONLY,
    LAYER,
    LAYER_OVER_CHANNELS,
    RMS,
    L2,
    LAYERS
} layer;

/* The CPU engine's loops. */
typedef enum fused_loop { ROWS_LOOP, PLANES_LOOP, COLUMNS_LOOP, ACROSS_LOOP, LOOPS } fused_loop;

/* Layers as models have them, and the loop that each is meant for. */
typedef struct everyday_layer {
    layer kind;
    layout order;
    fused_loop loop;
} everyday_layer;

enum { EVERYDAY_LAYERS = 9 };
extern const everyday_layer everyday_layers[EVERYDAY_LAYERS];

enum { FLOAT_TYPES = 4 };
extern const normkit_dtype float_types[FLOAT_TYPES];

/* A layer as it is trained: x, y, dy and dx of one type and layout, unit-variance data, gamma and
 * beta with their gradients, and saved moments. Its seed is the current case's. */
scenario training_scenario(layer kind, normkit_dtype dtype, layout order, int rank,
                           const int64_t *shape);
/* Likewise, of rank 3, with so many groups of one size. */
scenario scenario_with_groups(layer kind, normkit_dtype dtype, layout order, int64_t group_count,
                              int64_t group_size);
/* Gives the statistics in place of measuring them. */
void give_statistics(scenario *s);
void drop_backward(scenario *s);
/* gamma, beta and their gradients. */
void drop_parameters(scenario *s);
/* The type that parameters usually have beside such data. */
normkit_dtype parameter_type(normkit_dtype dtype);
geometry scenario_geometry(const scenario *s);
/* Makes it the current case's description. */
void describe_scenario(const scenario *s);

/* From the whole cross product, with about `elements` elements. Half are everyday calls. */
scenario random_scenario(int64_t elements);
/* Most of these are small. The few large ones have many blocks, chunks and threads. */
enum { CROSS_PRODUCT_CASES = 6000 };
scenario cross_product_scenario(int64_t number);

#endif
