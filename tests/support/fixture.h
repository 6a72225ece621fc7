/* A scenario's tensors in memory, and the running and checking of its calls. */
#ifndef NORMKIT_TESTS_FIXTURE_H
#define NORMKIT_TESTS_FIXTURE_H

#include "backend.h"
#include "scenario.h"

/* Inputs keep their values through a run: an output that overwrites one starts as a copy of it. */
typedef struct fixture {
    scenario scenario;
    geometry geometry;
    tensor tensors[ROLES];
} fixture;

/* The values depend on the seed and on each element's index, not on layouts or placement. Inputs
 * hold NaN under a false mask. A test may change any of them before the run. */
fixture *fixture_make(const scenario *s);
/* Only the views, with no memory, so of any size. */
fixture *fixture_outline(const scenario *s);
/* Calls that take much stack: several chunks, an activation, an extreme gamma, and a dy of another
 * type and layout. It describes the current case. */
fixture *fixture_of_deep_calls(int threads);
void fixture_free(fixture *f);
const normkit_view *view_of(const fixture *f, role r);
void fill(const normkit_view *view, double value);
void multiply(const normkit_view *view, double factor);

/* Where an element stands in its group, and a random stream of its own. */
typedef struct site {
    int64_t group, position, group_size;
    rng r;
} site;

/* Sets every element of x, or of other data. */
void fill_groups(const fixture *f, role r, double (*value_at)(site *at, const void *settings),
                 const void *settings);
/* A `value_at` for dy, with which only every other group's sums leave f32's range. */
double huge_in_odd_groups(site *at, const void *unused);

normkit_forward_args forward_args_of(const fixture *f);
normkit_backward_args backward_args_of(const fixture *f);

/* Both run forward, and backward if there is a dy, and say whether all calls succeeded. They fail
 * the current case on a refusal, a changed input or a write outside a view. The second also holds
 * every output to the oracle, and returns false where the oracle cannot judge. */
bool run_fixture(const backend *b, const fixture *f);
bool check_fixture(const backend *b, const fixture *f);
/* Describes the scenario, makes its fixture and checks that. */
void check_scenario(const backend *b, const scenario *s);

/* Fails the current case, naming `difference`, unless all outputs have the same bits. */
void expect_same_outputs(const fixture *a, const fixture *b, const char *difference);

#endif
