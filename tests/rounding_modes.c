/* Calls under directed rounding. There a rounding may cost twice as much, so the bounds double. But
 * an overflow may give the largest value and not an infinity, and must be noticed all the same. */
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

static const struct {
    int mode;
    const char *name;
} roundings[] = {{FE_TOWARDZERO, "toward-zero"}, {FE_UPWARD, "upward"}, {FE_DOWNWARD, "downward"}};

/* Only one of the two is given. Other threads would keep their own mode. */
static void call_in_mode(int mode, normkit_op op, const normkit_forward_args *forward,
                         const normkit_backward_args *backward) {
    normkit_context context = {.size = sizeof context, .threads = 1};
    EXPECT(fesetround(mode) == 0);
    normkit_status status = forward ? tested_backend.forward(op, forward, &context)
                                    : tested_backend.backward(op, backward, &context);
    int afterwards = fegetround();
    fesetround(FE_TONEAREST);
    EXPECT(status == NORMKIT_OK && afterwards == mode);
}

/* `compare` allows the other half of the final rounding. */
static void compare_directed(const char *quantity, normkit_dtype dtype, const normkit_view *actual,
                             estimate *expected) {
    for (int64_t i = 0; i < element_count(actual); i++) {
        estimate *e = &expected[i];
        e->bound = 2 * e->bound + half_ulp(actual->dtype, fabsl(e->value) + 2 * e->bound);
    }
    compare(quantity, dtype, actual, expected);
}

static void check_in_mode(const fixture *f, int mode) {
    normkit_op op = f->scenario.op;
    normkit_dtype dtype = f->scenario.operands[X].dtype;
    if (!oracle_covers(dtype)) return;
    normkit_forward_args forward = forward_args_of(f);
    forward_result values = oracle_forward(op, &forward);
    call_in_mode(mode, op, &forward, NULL);
    compare_directed(op.activation.kind ? "y, activated" : "y", dtype, &forward.y, values.y);
    free_forward_result(&values);

    normkit_backward_args backward = backward_args_of(f);
    backward_result gradients = oracle_backward(op, &backward, forward.y);
    call_in_mode(mode, op, NULL, &backward);
    compare_directed("dx", dtype, &backward.dx, gradients.dx);
    if (backward.dgamma.dtype)
        compare_directed("dgamma", dtype, &backward.dgamma, gradients.dgamma);
    if (backward.dbeta.dtype) compare_directed("dbeta", dtype, &backward.dbeta, gradients.dbeta);
    free_backward_result(&gradients);
}

static double one_and_two_either_side(site *at, const void *size) {
    static const double pattern[] = {1, -1, 2, -2};
    return pattern[at->position % 4] * *(const double *)size;
}

/* The squares overflow the working type. The first y is 1 / sqrt(2.5), give or take x's rounding.
 */
static void check_four_huge_values(int rounding) {
    scenario s = training_scenario(LAYER, NORMKIT_BF16, DENSE, 2, (const int64_t[]){1, 4});
    s.name = roundings[rounding].name;
    drop_parameters(&s);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, X, one_and_two_either_side, &(double){1e20});
    check_in_mode(f, roundings[rounding].mode);
    EXPECT(fabsl(load(view_of(f, Y), 0) - 1 / sqrtl(2.5L)) < 0x1p-8);
    fixture_free(f);
}

/* When rounding down, adding -0 to such a gamma would change its sign. */
static void check_gamma_of_zero(int rounding, bool gated) {
    scenario s = training_scenario(RMS, NORMKIT_F32, DENSE, 2, (const int64_t[]){2, 256});
    s.name = roundings[rounding].name;
    s.operands[BETA].dtype = NORMKIT_ABSENT;
    if (gated) s.operands[GATE] = s.operands[X];
    drop_backward(&s);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill(view_of(f, X), 2);
    fill(view_of(f, GAMMA), 0);
    if (gated) fill(view_of(f, GATE), 1);
    normkit_forward_args forward = forward_args_of(f);
    call_in_mode(roundings[rounding].mode, s.op, &forward, NULL);
    EXPECT(load(view_of(f, Y), 0) == 0 && !signbit(load(view_of(f, Y), 0)));
    fixture_free(f);
}

static double bell_times(site *at, const void *size) {
    return random_bell(&at->r) * *(const double *)size;
}

/* Sizes of x and dy, for f32 or bf16 and then for f64. */
static const struct {
    double x[2], dy[2];
} sizes[] = {
    {{1, 1}, {1, 1}},
    {{1e20, 1e160}, {1, 1}},        /* Squares overflow. */
    {{1e38, 5e307}, {1e30, 1e200}}, /* So do the sums of x. */
    {{1e10, 1e100}, {1e30, 1e250}}, /* Only the products of x and dy do. */
    {{1e-25, 1e-170}, {1, 1}},      /* Squares underflow, perhaps away from 0. */
    {{1e-8, 1e-100}, {1e-37, 1e-250}},
};

static void check_size(int rounding, int size, layer kind, normkit_dtype dtype, layout order) {
    scenario s = scenario_with_groups(kind, dtype, order, 18, case_seed() % 2 ? 4 : 100);
    s.name = roundings[rounding].name;
    s.op.eps = 0;
    s.spread = sizes[size].x[dtype == NORMKIT_F64];
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, DY, bell_times, &sizes[size].dy[dtype == NORMKIT_F64]);
    check_in_mode(f, roundings[rounding].mode);
    fixture_free(f);
}

static double any_small_exponent(site *at, const void *unused) {
    (void)unused;
    return ldexp(random_bell(&at->r), random_below(&at->r, 36) - 30);
}

/* With a given mean of 0 and var of 1, z is x. */
static void check_activation(int rounding, normkit_activation_kind kind, normkit_dtype dtype) {
    scenario s = training_scenario(BATCH, dtype, DENSE, 3, (const int64_t[]){1, 1, 1500});
    s.name = roundings[rounding].name;
    s.op.activation = normkit_activation_of(kind);
    s.op.eps = 0;
    drop_parameters(&s);
    give_statistics(&s);
    s.recall = MEASURE_AGAIN;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill(view_of(f, GIVEN_MEAN), 0);
    fill(view_of(f, GIVEN_VAR), 1);
    fill_groups(f, X, any_small_exponent, NULL);
    check_in_mode(f, roundings[rounding].mode);
    fixture_free(f);
}

/* A block's coefficients are formed in vectors, and those of a lone row are not. A compiler that
 * moves a negation across a product in only one of the two would round them differently. */
static void check_rows_alone(int rounding) {
    describe_case("rows of f64 alone and in a batch, rounding %s", roundings[rounding].name);
    enum { ROWS = 24, LENGTH = 9 };
    double x[ROWS][LENGTH], dy[ROWS][LENGTH], y[2][ROWS][LENGTH], dx[2][ROWS][LENGTH];
    rng r = rng_of(case_seed(), 0);
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < LENGTH; i++) {
            x[row][i] = random_bell(&r) + row;
            dy[row][i] = random_bell(&r);
        }
    for (int alone = 0; alone < 2; alone++)
        for (int row = 0, rows = alone ? 1 : ROWS; row < ROWS; row += rows) {
            const normkit_forward_args forward = {
                .size = sizeof forward,
                .x = normkit_matrix(x[row], NORMKIT_F64, rows, LENGTH),
                .y = normkit_matrix(y[alone][row], NORMKIT_F64, rows, LENGTH)};
            const normkit_backward_args backward = {
                .size = sizeof backward,
                .x = forward.x,
                .dy = normkit_matrix(dy[row], NORMKIT_F64, rows, LENGTH),
                .dx = normkit_matrix(dx[alone][row], NORMKIT_F64, rows, LENGTH)};
            call_in_mode(roundings[rounding].mode, normkit_layer_norm(), &forward, NULL);
            call_in_mode(roundings[rounding].mode, normkit_layer_norm(), NULL, &backward);
        }
    EXPECT(memcmp((char *)y[0], (char *)y[1], sizeof *y) == 0);
    EXPECT(memcmp((char *)dx[0], (char *)dx[1], sizeof *dx) == 0);
}

static void check_type(int rounding, normkit_dtype dtype) {
    for (normkit_activation_kind kind = NORMKIT_RELU; kind <= NORMKIT_HARD_SWISH; kind++)
        if (next_case()) check_activation(rounding, kind, dtype);
    for (int size = 0; size < (dtype == NORMKIT_F16 ? 1 : COUNT_OF(sizes)); size++)
        for (int i = 0; i < EVERYDAY_LAYERS; i++)
            if (next_sampled_case())
                check_size(rounding, size, everyday_layers[i].kind, dtype,
                           everyday_layers[i].order);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int rounding = 0; rounding < COUNT_OF(roundings); rounding++) {
        if (next_case()) check_four_huge_values(rounding);
        for (int type = 0; type < FLOAT_TYPES; type++) check_type(rounding, float_types[type]);
    }
    for (int i = 0; i < 2 * COUNT_OF(roundings); i++)
        if (next_case()) check_gamma_of_zero(i / 2, i % 2);
    for (int rounding = 0; rounding < COUNT_OF(roundings); rounding++)
        if (next_case()) check_rows_alone(rounding);
    return finish_tests();
}
