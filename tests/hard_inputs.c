/* The inputs that break other libraries, and those that break simpler methods, for every layer,
 * layout and floating-point type. */
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* One layer, type and layout. */
typedef struct variant {
    layer kind;
    normkit_dtype dtype;
    layout order;
} variant;

static scenario shaped(variant v, const char *name, int64_t groups, int64_t size) {
    scenario s = scenario_with_groups(v.kind, v.dtype, v.order, groups, size);
    s.name = name;
    return s;
}

static fixture *described(const scenario *s) {
    describe_scenario(s);
    return fixture_make(s);
}

/* ---- Values of x ---------------------------------------------------------------------------- */

typedef struct values {
    normkit_dtype dtype;
    double center, spread;
} values;

static double bell(site *at, const void *settings) {
    const values *v = settings;
    return v->center + v->spread * random_bell(&at->r);
}

/* A few elements are one step above the rest. */
static double nearly_constant(site *at, const void *settings) {
    const values *v = settings;
    double base = round_to(v->dtype, v->center);
    bool raised = at->position == at->group || random_below(&at->r, 1000) == 0;
    return raised ? base + 2 * (double)half_ulp(v->dtype, base) : base;
}

/* Wherever a block is likely to take its pivot. */
static double spiked(site *at, const void *settings) {
    const values *v = settings;
    bool spike = at->position == 0 || (at->group % 2 && at->position % 1024 == 0);
    return spike ? v->center : 0.3 + v->spread * random_bell(&at->r);
}

static double two_up_one_down(site *at, const void *settings) {
    const values *v = settings;
    return (at->position + at->group) % 3 == 2 ? -v->center : v->center;
}

static double alternating(site *at, const void *settings) {
    const values *v = settings;
    return at->position % 2 ? -v->center : v->center;
}

/* Blocks of one group differ in size by most of the type's range. */
static double growing(site *at, const void *settings) {
    const values *v = settings;
    bool large = (at->position < at->group_size / 2) == (at->group % 2 == 0);
    return random_bell(&at->r) * (large ? v->center : v->spread);
}

/* A figure for each of f32, f64, f16 and bf16. */
typedef double by_type[FLOAT_TYPES];
#define ALL(value)                                                                                 \
    { value, value, value, value }

typedef struct hard_input {
    const char *name;
    double (*value_at)(site *, const void *);
    by_type center, spread;
    int64_t groups, size;
    by_type gamma; /* A factor, unless 0. */
    by_type dy;    /* Likewise. */
    bool no_eps;
    bool constant_dy; /* Of 0.1, since ones would sum exactly. */
} hard_input;

static const hard_input inputs[] = {
    {"copies-of-1234", bell, ALL(1234), ALL(0), .groups = 6, .size = 256},
    {"copies-of-1000000.3",
     bell,
     {1000000.3, 1000000.3, 1000.3, 1000000.3},
     ALL(0),
     .groups = 10,
     .size = 100},
    {"flat-without-eps", bell, ALL(1234.567), ALL(0), .groups = 10, .size = 49, .no_eps = true},
    {"flat-at-the-top", bell, {FLT_MAX, DBL_MAX, 65504, 3e38}, ALL(0), .groups = 10, .size = 49},
    {"zeros-without-eps", bell, ALL(0), ALL(0), .groups = 10, .size = 20, .no_eps = true},
    {"mean-100-sd-0.01", bell, ALL(100), {0.01, 0.01, 0.1, 1}, .groups = 2, .size = 4096},
    {"offset", bell, {1e4, 1e13, 1e3, 1e2}, ALL(1), .groups = 10, .size = 100},
    /* The first sums serve, but y needs a pivot, and the rest of the mean. */
    {"near-offset", bell, {40, 40, 2.5, 2.5}, ALL(1), .groups = 40, .size = 100},
    /* Just too far off centre for sums of f32 data in f64, in a short group and in a long one. */
    {"far-offset", bell, {2.5e5, 1e8, 200, 30}, ALL(1), .groups = 2, .size = 1000},
    {"long-far-offset", bell, {6e4, 1e8, 200, 30}, ALL(1), .groups = 2, .size = 4400},
    {"scaled-up", bell, ALL(0), {1e20, 1e160, 1e4, 1e20}, .groups = 10, .size = 100},
    {"scaled-down",
     bell,
     ALL(0),
     {1e-25, 1e-170, 1e-4, 1e-25},
     .groups = 10,
     .size = 100,
     .no_eps = true},
    {"far-under-eps", bell, ALL(0), {1e-25, 1e-170, 1e-6, 1e-25}, .groups = 10, .size = 100},
    {"subnormal",
     bell,
     ALL(0),
     {1e-43, 1e-321, 1e-6, 1e-39},
     .groups = 10,
     .size = 100,
     .no_eps = true,
     .dy = {1e-20, 1e-100, 1e-3, 1e-20}},
    {"nearly-constant",
     nearly_constant,
     {1e9, 1e9, 1e4, 1e9},
     .groups = 2,
     .size = 8400,
     .no_eps = true},
    {"outlier-pivot", spiked, {1e7, 1e15, 6e4, 1e7}, ALL(1), .groups = 2, .size = 8400},
    {"opposite-extremes", two_up_one_down, {3e38, 1.6e308, 6e4, 3e38}, .groups = 10, .size = 3},
    {"many-extremes", two_up_one_down, {3e38, 1.6e308, 6e4, 3e38}, .groups = 6, .size = 300},
    {"tiny-then-huge",
     growing,
     {1e30, 1e250, 1e4, 1e30},
     {1e-30, 1e-250, 1e-4, 1e-30},
     .groups = 2,
     .size = 8400},
    {"huge-gamma",
     bell,
     ALL(1),
     {1e-3, 1e-3, 1e-2, 1e-2},
     .groups = 10,
     .size = 100,
     .gamma = {1e37, 1e307, 1e3, 1e37},
     .dy = {1e-10, 1e-100, 1e-2, 1e-10}},
    {"tiny-gamma",
     bell,
     ALL(0),
     {1e15, 1e150, 1e4, 1e15},
     .groups = 10,
     .size = 100,
     .gamma = {1e-30, 1e-200, 1e-3, 1e-30},
     .dy = {1e20, 1e100, 1e3, 1e20}},
    {"huge-dy", bell, ALL(0), ALL(100), .groups = 10, .size = 100, .dy = {3e37, 1e290, 1e4, 3e37}},
    {"huge-x-and-dy",
     bell,
     ALL(0),
     {1e15, 1e140, 1e2, 1e15},
     .groups = 10,
     .size = 20,
     .dy = {1e20, 1e130, 1e2, 1e20}},
    {"tiny-x-and-dy",
     bell,
     ALL(0),
     {1e-12, 1e-130, 1e-2, 1e-12},
     .groups = 10,
     .size = 20,
     .no_eps = true,
     .dy = {1e-34, 1e-160, 1e-2, 1e-34}},
    {"vanishing-gamma-dy",
     bell,
     ALL(0),
     {1e-12, 1e-100, 1e-2, 1e-12},
     .groups = 10,
     .size = 20,
     .no_eps = true,
     .gamma = {1e-24, 1e-90, 1e-2, 1e-24},
     .dy = {1e-24, 1e-90, 1e-2, 1e-24}},
    {"alternating-512", alternating, ALL(512), .groups = 6, .size = 256},
    {"constant-dy-long-groups", bell, ALL(0), ALL(1), .groups = 2, .size = 4400,
     .constant_dy = true},
    {"constant-dy-many-groups", bell, ALL(0), ALL(1), .groups = 1100, .size = 8,
     .constant_dy = true},
};

/* Errors that grow with the length of a group show only in very long ones. */
static const hard_input long_inputs[] = {
    {"long-plain", bell, ALL(0.5), ALL(1), .groups = 1, .size = 1 << 18, .constant_dy = true},
    {"long-outlier-pivot", spiked, {1e4, 1e4, 1e4, 1e4}, ALL(1), .groups = 1, .size = 1 << 22},
};

static void expect_beta(const fixture *f) {
    const normkit_view *y = view_of(f, Y);
    stretched beta = stretch(y, parameter_at_rank(&f->geometry, *view_of(f, BETA)));
    for (cursor c = first_of(y); !c.done; advance(&c)) {
        double expected = round_to(y->dtype, (double)stretched_load(&beta, c.index, 0));
        if (load(y, c.offset) == expected) continue;
        fail("y[%" PRId64 "] is %.17Lg, not beta, %.17g", c.number, load(y, c.offset), expected);
        return;
    }
}

/* How a layer is called. */
typedef enum usage { TRAINING, APART, MASKED, INFERENCE, FORWARD_ONLY } usage;

static void adapt(scenario *s, usage how) {
    if (how == FORWARD_ONLY) drop_backward(s);
    if (how == MASKED) {
        s->operands[MASK] = (operand){NORMKIT_BOOL, s->operands[X].layout, FULL_RANK, 0};
        s->op.activation = normkit_activation_of(NORMKIT_RELU);
    }
    if (how == APART) {
        unsigned kept = scenario_geometry(s).kept;
        s->apart = true;
        s->apart_axis = kept >> 2 & 1 ? 1 : 2;
        s->operands[DGAMMA].dtype = s->operands[DBETA].dtype = NORMKIT_F64;
    }
    if (how == INFERENCE) {
        s->operands[GIVEN_MOMENTS] = s->operands[SAVED_MOMENTS];
        s->operands[SAVED_MOMENTS].dtype = NORMKIT_ABSENT;
    }
}

/* The library's own moments of x, which the oracle then takes as exact. */
static void measure_given_moments(const fixture *f) {
    normkit_forward_args args = {
        .size = sizeof args, .x = *view_of(f, X), .saved.moments = *view_of(f, GIVEN_MOMENTS)};
    EXPECT(tested_backend.forward(f->scenario.op, &args, NULL) == NORMKIT_OK);
}

static void check_input(const hard_input *input, variant v, usage how) {
    int type = v.dtype - NORMKIT_F32;
    scenario s = shaped(v, input->name, input->groups, input->size);
    if (input->no_eps) s.op.eps = 0;
    adapt(&s, how);
    fixture *f = described(&s);
    fill_groups(f, X, input->value_at,
                &(values){v.dtype, input->center[type], input->spread[type]});
    if (input->gamma[type] != 0) multiply(view_of(f, GAMMA), input->gamma[type]);
    if (input->dy[type] != 0) multiply(view_of(f, DY), input->dy[type]);
    if (v.kind == MEAN_ONLY && input->value_at == two_up_one_down && v.dtype == NORMKIT_F64) {
        /* The bounds ask that xhat, here x - mean, and backward's sums stay in f64's range. */
        multiply(view_of(f, X), 0.75);
        multiply(view_of(f, DY), 0x1p-16);
    }
    if (input->constant_dy) fill(view_of(f, DY), 0.1);
    if (how == INFERENCE) measure_given_moments(f);
    bool constant = input->value_at == bell && input->spread[type] == 0 && how != MASKED;
    if (check_fixture(&tested_backend, f) && constant && v.kind < RMS) expect_beta(f);
    fixture_free(f);
}

static double opposite_in_turn(site *at, const void *settings) {
    double size =
        at->group % 3 ? ((const values *)settings)->spread : ((const values *)settings)->center;
    return at->position % 2 ? -size : size;
}

/* In every third group dy is 0. In the others it is so small that f32 sums of it, and of its
 * products with x, are 0 too, though dx is not. The groups fill several vectors. */
static void check_vanishing_dy(variant v) {
    if (v.dtype != NORMKIT_F32 && v.dtype != NORMKIT_BF16) return;
    for (int has_gamma = 0; has_gamma < 2; has_gamma++) {
        scenario s = shaped(v, "vanishing-dy", 42, 40);
        s.op.eps = 0;
        if (!has_gamma) drop_parameters(&s);
        fixture *f = described(&s);
        fill_groups(f, X, opposite_in_turn, &(values){v.dtype, 1e-10, 1e-10});
        fill_groups(f, DY, opposite_in_turn, &(values){v.dtype, 0, 1e-37});
        check_fixture(&tested_backend, f);
        fixture_free(f);
    }
}

/* ---- Mirrored inputs ------------------------------------------------------------------------ */

/* Pairs at 1 or 2 either side of 64. Every sum of them is exact in any order. */
static double mirrored(site *at, const void *settings) {
    (void)settings;
    rng pair = rng_of((uint64_t)at->group, (uint64_t)at->position / 2);
    return 64 + (at->position % 2 ? 1 : -1) * (1 + random_below(&pair, 2));
}

/* One element dropped or taken twice moves a sum by 1 or more, which could hide in the bounds. */
static void check_mirrored(variant v) {
    rng r = rng_of(case_seed(), 0);
    scenario s = shaped(v, "mirrored", 2, 2 * (2000 + random_below(&r, 6000)));
    s.operands[DBETA].dtype = NORMKIT_F64;
    fixture *f = described(&s);
    fill_groups(f, X, mirrored, NULL);
    fill(view_of(f, DY), 1);
    normkit_forward_args args = forward_args_of(f);
    args.y.dtype = NORMKIT_ABSENT;
    forward_result exact = oracle_forward(s.op, &args);
    if (run_fixture(&tested_backend, f)) {
        for (int64_t i = 0; i < exact.group_count; i++) {
            oracle_group got = group_of_moments(view_of(f, SAVED_MOMENTS), i);
            wide mean = v.kind < RMS ? 64 : 0;
            wide least_square = v.kind < RMS ? 1 : 62 * 62;
            EXPECT(got.count == f->geometry.group_size);
            EXPECT(fabsl(got.pivot - mean + got.offset) * got.count < 0.25);
            EXPECT(fabsl(got.squares - exact.groups[i].squares) < 0.25 * least_square);
        }
        const normkit_view *dbeta = view_of(f, DBETA);
        int64_t terms = element_count(view_of(f, X)) / element_count(dbeta);
        for (cursor c = first_of(dbeta); !c.done; advance(&c)) {
            if (!EXPECT(load(dbeta, c.offset) == terms)) break;
        }
    }
    free_forward_result(&exact);
    fixture_free(f);
}

/* ---- Shapes and layouts --------------------------------------------------------------------- */

static void add_running(scenario *s) {
    s->operands[RUNNING_MEAN].dtype = s->operands[RUNNING_VAR].dtype = s->operands[GAMMA].dtype;
    if (scenario_geometry(s).kept & 1) {
        s->operands[RUNNING_MEAN].form = s->operands[RUNNING_VAR].form = FULL_RANK;
        s->operands[RUNNING_MEAN].shared_axes = s->operands[RUNNING_VAR].shared_axes = 1;
    }
}

/* The oracle's bounds are 0 here: gradients must be 0, and running statistics as they were. */
static void check_empty_batch(variant v) {
    scenario s = shaped(v, "empty-batch", 6, 20);
    s.shape[0] = 0;
    add_running(&s);
    check_scenario(&tested_backend, &s);
}

static void check_groups_of_one(variant v) {
    scenario s = shaped(v, "groups-of-one", 22, 1);
    add_running(&s);
    fixture *f = described(&s);
    if (check_fixture(&tested_backend, f) && v.kind < RMS) expect_beta(f);
    fixture_free(f);
}

static void check_odd_strides(variant v) {
    for (layout order = SLICED; order <= REVERSED; order++) {
        scenario s = shaped(v, "broadcast-dy", 6, 100);
        s.operands[X].layout = order;
        s.operands[DY].layout = BROADCAST;
        fixture *f = described(&s);
        for (int axis = 0; order == REVERSED && axis < s.rank; axis++) {
            f->tensors[DY].view.strides[axis] = 0;
        }
        check_fixture(&tested_backend, f);
        fixture_free(f);
    }
}

static void check_in_place(variant v) {
    scenario s = shaped(v, "in-place", 6, 300);
    fixture *apart = fixture_make(&s);
    s.overwrites[Y] = X;
    s.overwrites[DX] = DY;
    fixture *over = described(&s);
    if (run_fixture(&tested_backend, apart) && run_fixture(&tested_backend, over)) {
        expect_same_outputs(apart, over, "in place");
    }
    fixture_free(over);
    fixture_free(apart);
}

/* One sequence is whole, one is cut short, and one is empty. */
static void check_padded_sequences(variant v) {
    const int64_t lengths[] = {50, 17, 0};
    scenario s = training_scenario(v.kind, v.dtype, v.order, 3, (const int64_t[]){3, 6, 50});
    s.name = "padded-sequences";
    s.center = 5;
    add_running(&s);
    fixture *f = described(&s);
    normkit_view mask = normkit_contiguous(NULL, NORMKIT_BOOL, 3, (const int64_t[]){3, 1, 50});
    f->tensors[MASK] = tensor_make(mask, GUARD_AFTER, MASK);
    for (int n = 0; n < 3; n++) {
        normkit_view valid = slice(*view_of(f, MASK), 0, n, n + 1);
        fill(&valid, 0);
        valid = slice(valid, 2, 0, lengths[n]);
        fill(&valid, 1);
        normkit_view padding = slice(slice(*view_of(f, X), 0, n, n + 1), 2, lengths[n], 50);
        fill(&padding, 0);
    }
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* A sum kept in 16 bits would stop at 256 or 2048. */
static void check_narrow_dbeta(normkit_dtype dtype) {
    scenario s = training_scenario(LAYER, dtype, DENSE, 2, (const int64_t[]){4096, 64});
    for (role r = X; r < ROLES; r++) {
        if (s.operands[r].dtype == NORMKIT_F32) s.operands[r].dtype = dtype;
    }
    fixture *f = described(&s);
    fill(view_of(f, DY), 1);
    check_fixture(&tested_backend, f);
    for (int i = 0; i < 64; i++) EXPECT(load(view_of(f, DBETA), i) == 4096);
    fixture_free(f);
}

static void check_offset_group_norm(void) {
    scenario s =
        training_scenario(GROUP, NORMKIT_F32, CHANNELS_LAST, 4, (const int64_t[]){2, 32, 32, 32});
    s.op.groups = 8;
    s.center = 100;
    s.spread = 0.01;
    check_scenario(&tested_backend, &s);
}

static void check_variant(variant v) {
    static void (*const checks[])(variant) = {
        check_mirrored, check_empty_batch,      check_groups_of_one, check_odd_strides,
        check_in_place, check_padded_sequences, check_vanishing_dy};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        /* The long inputs cost the most, so they go only where the lengths of sums differ. */
        bool is_long = inputs[i].groups * inputs[i].size > 2000;
        if (is_long && v.order == SCRAMBLED) continue;
        usage last = is_long || v.order == SCRAMBLED ? TRAINING : INFERENCE;
        for (usage how = TRAINING; how <= last; how++) {
            if (next_sampled_case()) check_input(&inputs[i], v, how);
        }
    }
    for (int i = 0; i < COUNT_OF(checks); i++) {
        if (next_sampled_case()) checks[i](v);
    }
}

/* Coefficients are formed several channels at a time. Each place must notice one that f32 lacks. */
static void check_one_huge_gamma(layout order, int64_t channels, int64_t odd) {
    scenario s =
        training_scenario(GROUP, NORMKIT_F32, order, 3, (const int64_t[]){2, 2 * channels, 40});
    s.op.eps = 0;
    s.spread = 1e-3;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    ((float *)view_of(f, GAMMA)->data)[odd] = 1e37F;
    multiply(view_of(f, DY), 1e-6);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const layout orders[] = {DENSE, CHANNELS_LAST, SCRAMBLED};
    for (int type = 0; type < FLOAT_TYPES; type++) {
        normkit_dtype dtype = float_types[type];
        for (layer kind = BATCH; kind < LAYERS; kind++) {
            for (int i = 0; i < COUNT_OF(orders); i++)
                check_variant((variant){kind, dtype, orders[i]});
        }
        hard_input two_columns = long_inputs[0];
        two_columns.groups = 2;
        if (next_sampled_case())
            check_input(&long_inputs[0], (variant){LAYER, dtype, DENSE}, TRAINING);
        if (next_sampled_case())
            check_input(&two_columns, (variant){BATCH, dtype, CHANNELS_LAST}, TRAINING);
        if (element_size(dtype) == 2 && next_sampled_case()) check_narrow_dbeta(dtype);
    }
    if (next_case()) check_offset_group_norm();
    for (int64_t channels = 7; channels <= 11; channels++)
        for (int64_t odd = 0; odd < 2 * channels; odd++)
            if (next_sampled_case()) check_one_huge_gamma(orders[odd % 2], channels, odd);
    if (next_case() && scaled(2) > 1)
        check_input(&long_inputs[1], (variant){INSTANCE, NORMKIT_F32, DENSE}, FORWARD_ONLY);
    return finish_tests();
}
