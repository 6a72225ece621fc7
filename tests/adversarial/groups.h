/* Values for one group, chosen against kernels that sum in f32 where they think it safe. */
#ifndef NORMKIT_TESTS_ADVERSARIAL_GROUPS_H
#define NORMKIT_TESTS_ADVERSARIAL_GROUPS_H

#include "element.h"
#include "fixture.h"
#include "random.h"

typedef enum x_pattern {
    PLAIN_X,
    SLIGHT_OFFSET, /* A mean of 0.1 to 6 deviations, where f32 sums stop being enough. */
    LARGE_OFFSET,  /* Of 6 to 1e4. */
    LOSSY_X,       /* Each f32 sum rounds the same way. */
    RECTIFIED,
    ZERO_X,
    CONSTANT_X,
    OUTLIER,
    ANY_SIZE_OF_X, /* Of 1e-25 to 1e25, where the type allows. */
    X_PATTERNS
} x_pattern;

typedef enum dy_pattern {
    PLAIN_DY,
    CONSTANT_DY,
    LOSSY_DY,
    LIKE_X, /* dx then cancels. */
    ZERO_DY,
    ANY_SIZE_OF_DY,
    DY_PATTERNS
} dy_pattern;

extern const char *const x_pattern_names[X_PATTERNS], *const dy_pattern_names[DY_PATTERNS];

/* How a kernel may sum: element i goes to accumulator i % lanes, which takes `steps` of them. */
typedef struct chains {
    int lanes, steps;
} chains;

int lanes_of(fused_loop loop);

typedef struct group_plan {
    normkit_dtype dtype;
    int64_t size;
    chains along;
} group_plan;

void draw_x(double *x, x_pattern pattern, group_plan group, rng *r);
/* `leads` tells whether the group comes first in a chain that runs across groups. */
void draw_dy(double *dy, const double *x, dy_pattern pattern, group_plan group, bool leads, rng *r);

/* For fill_groups, from a table of doubles with a row for each group. */
double look_up(site *at, const void *table);

#endif
