/* Each activation and its derivative over the whole range of z, with z exact. */
#include "activation.h"
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

#include <math.h>
#include <stdlib.h>

enum { SPECIAL_POINTS = 32 };

static double next_value(normkit_dtype dtype, double value, double toward) {
    return dtype == NORMKIT_F32 ? nextafterf((float)value, (float)toward)
                                : nextafter(value, toward);
}

/* The kinks and their neighbours, NaN and the extremes, then z near 0 and at every exponent. */
static void fill_points(const normkit_view *z) {
    const double kinks[] = {0, -1, 1, -3, 3, 6, -0.25};
    int64_t i = 0;
    for (int kink = 0; kink < COUNT_OF(kinks); kink++) {
        store(z, i++, kinks[kink]);
        store(z, i++, next_value(z->dtype, kinks[kink], -INFINITY));
        store(z, i++, next_value(z->dtype, kinks[kink], INFINITY));
    }
    store(z, i++, NAN);
    store(z, i++, largest_of(z->dtype));
    store(z, i++, lowest_of(z->dtype));
    rng r = rng_of(case_seed(), 0);
    int exponents = ilogb(largest_of(z->dtype)) - 2;
    for (; i < z->shape[0]; i++) {
        int exponent =
            i % 4 ? random_below(&r, 14) - 4 : random_below(&r, 2 * exponents) - exponents;
        store(z, i, ldexp(random_bell(&r), exponent));
    }
}

/* With a given mean of 0 and rstd of 1, z is x, and dx for a dy of 1 is the derivative. */
static void check_activation(normkit_activation activation, normkit_dtype dtype) {
    const char *name = normkit_activation_name(activation.kind);
    describe_case("%s(%g,%g) %s", name, activation.a, activation.b, normkit_dtype_name(dtype));
    if (!oracle_covers(dtype)) return;
    int64_t count = SPECIAL_POINTS + scaled(20000);
    tensor tensors[4];
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        tensors[i] = tensor_make(normkit_vector(NULL, dtype, count), GUARD_AFTER, i);
    }
    normkit_view z = tensors[0].view;
    fill_points(&z);
    fill(&tensors[2].view, 1);
    const double zero = 0;
    const double one = 1;
    normkit_statistics identity = {.mean = normkit_scalar(&zero, NORMKIT_F64),
                                   .rstd = normkit_scalar(&one, NORMKIT_F64)};
    normkit_op op = normkit_layer_norm();
    op.activation = activation;
    normkit_forward_args forward = {
        .size = sizeof forward, .x = z, .y = tensors[1].view, .given = identity};
    normkit_backward_args backward = {.size = sizeof backward,
                                      .x = z,
                                      .dy = tensors[2].view,
                                      .dx = tensors[3].view,
                                      .given = identity};
    EXPECT(tested_backend.forward(op, &forward, NULL) == NORMKIT_OK);
    EXPECT(tested_backend.backward(op, &backward, NULL) == NORMKIT_OK);

    estimate *values = allocate(count, sizeof *values);
    estimate *slopes = allocate(count, sizeof *slopes);
    for (int64_t i = 0; i < count; i++) {
        estimate exact = {load(&z, i), 0};
        values[i] = activate(activation, exact, dtype);
        values[i].bound += 2 * half_ulp(dtype, 0);
        slopes[i] = activation_slope(activation, exact, dtype, 0, NORMKIT_ABSENT);
        /* Nothing is promised of the derivative at NaN. */
        if (isnan(exact.value)) slopes[i].value = load(&backward.dx, i);
    }
    compare(name, dtype, &forward.y, values);
    compare("derivatives", dtype, &backward.dx, slopes);
    free(slopes);
    free(values);
    for (int i = 0; i < COUNT_OF(tensors); i++) tensor_free(&tensors[i]);
}

/* The skip puts each z within a rounding or two of the kink, on a side that only forward knows. */
static void check_agreement_at_kink(layer kind, normkit_dtype dtype, layout order) {
    scenario s = scenario_with_groups(kind, dtype, order, 10, 60);
    s.name = "at-the-kink";
    s.center = 3;
    s.operands[SKIP] = s.operands[DSKIP] = s.operands[X];
    s.recall = case_seed() % 2 ? FROM_MOMENTS : MEASURE_AGAIN;
    fixture *f = fixture_make(&s);
    const normkit_view *skip = view_of(f, SKIP);
    fill(skip, 0);
    normkit_forward_args args = forward_args_of(f);
    forward_result z = oracle_forward(s.op, &args);
    const normkit_activation kinked[] = {normkit_activation_of(NORMKIT_RELU), normkit_clamp(0, 6),
                                         normkit_activation_of(NORMKIT_LEAKY_RELU),
                                         normkit_activation_of(NORMKIT_SELU)};
    f->scenario.op.activation = kinked[case_seed() / 2 % COUNT_OF(kinked)];
    describe_scenario(&f->scenario);
    for (cursor c = first_of(skip); !c.done; advance(&c))
        store(skip, c.offset, -(double)z.y[c.number].value);
    check_fixture(&tested_backend, f);
    free_forward_result(&z);
    fixture_free(f);
}

static double scaled_wave(site *at, const void *largest) {
    double scale = at->group % 9 == 4 ? *(const double *)largest : 1 + (double)at->group / 7;
    return scale * (2 + sin((double)at->position));
}

/* With no skip, backward's rows take dy through the activation in a pass of its own. Rows that are
 * multiples of each other let one beta put them all at the kink, the extreme ones too. */
static void check_rows_at_kink(layer kind, normkit_dtype dtype, normkit_activation_kind kinked) {
    scenario s = scenario_with_groups(kind, dtype, DENSE, 38, case_seed() % 2 ? 14 : 300);
    s.name = "rows-at-the-kink";
    s.op.eps = 0;
    s.operands[BETA] = s.operands[GAMMA];
    fixture *f = fixture_make(&s);
    const normkit_view *beta = view_of(f, BETA);
    fill_groups(f, X, scaled_wave, &(double){(double)largest_of(dtype) / 4});
    fill(beta, 0);
    normkit_forward_args args = forward_args_of(f);
    forward_result z = oracle_forward(s.op, &args);
    for (cursor c = first_of(beta); !c.done; advance(&c))
        store(beta, c.offset, -(double)z.y[c.number].value);
    f->scenario.op.activation = normkit_activation_of(kinked);
    describe_scenario(&f->scenario);
    check_fixture(&tested_backend, f);
    free_forward_result(&z);
    fixture_free(f);
}

static double negative_bell(site *at, const void *size) {
    return -(1 + random_bell(&at->r) / 4) * *(const double *)size;
}

/* Parameters beyond f32's range, on a z that brings y back within it. */
static void check_extreme_parameters(normkit_activation activation, normkit_dtype dtype,
                                     everyday_layer subject) {
    scenario s = scenario_with_groups(subject.kind, dtype, subject.order, 6, 40);
    s.name = "extreme-activation";
    s.op.activation = activation;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    double size = fabs(activation.a) > 1 ? 1e-10 : 1e10;
    fill(view_of(f, GAMMA), size);
    fill(view_of(f, BETA), 0);
    fill_groups(f, DY, negative_bell, &size);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* dy times the slope underflows f32, and rstd brings dx back into range. */
static void check_vanishing_product(void) {
    describe_case("leaky_relu with a dy of 1e-44");
    const float x = -1e-10F, dy = 1e-44F, mean = 0, rstd = 1e10F;
    float dx = 0;
    normkit_op op = normkit_batch_norm();
    op.activation = normkit_activation_of(NORMKIT_LEAKY_RELU);
    normkit_backward_args args = {.size = sizeof args,
                                  .x = normkit_matrix(&x, NORMKIT_F32, 1, 1),
                                  .dy = normkit_matrix(&dy, NORMKIT_F32, 1, 1),
                                  .dx = normkit_matrix(&dx, NORMKIT_F32, 1, 1),
                                  .given = {.mean = normkit_scalar(&mean, NORMKIT_F32),
                                            .rstd = normkit_scalar(&rstd, NORMKIT_F32)}};
    EXPECT(tested_backend.backward(op, &args, NULL) == NORMKIT_OK);
    wide exact = (wide)dy * op.activation.a * rstd;
    compare("dx", NORMKIT_F32, &args.dx, &(estimate){exact, 32 * unit_of(NORMKIT_F32) * exact});
}

/* Likewise in a layer. With measured statistics, only the gradient's sums can show it. */
static void check_vanishing_products(normkit_activation_kind kind, everyday_layer subject,
                                     bool given) {
    scenario s = scenario_with_groups(subject.kind, NORMKIT_F32, subject.order, 6, 40);
    s.name = "vanishing-product";
    s.op.activation = normkit_activation_of(kind);
    s.op.eps = 0;
    s.spread = 1e-10;
    if (given) give_statistics(&s);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, DY, negative_bell, &(double){1e-44});
    /* Every z is below the kink, so every product underflows. */
    if (case_seed() % 2) fill(view_of(f, BETA), -20);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

static void check_extremes(everyday_layer subject) {
    const normkit_activation extreme[] = {
        {NORMKIT_LEAKY_RELU, 0, 1e39, 0}, {NORMKIT_LEAKY_RELU, 0, -1e-46, 0},
        {NORMKIT_ELU, 0, 1e39, 0},        {NORMKIT_SELU, 0, 1e20, 1e20},
        {NORMKIT_SELU, 0, 1e39, 1e-2},    {NORMKIT_SELU, 0, 1e-2, 1e-46}};
    for (int i = 0; i < COUNT_OF(extreme); i++) {
        if (next_sampled_case()) check_extreme_parameters(extreme[i], NORMKIT_F32, subject);
        if (next_sampled_case()) check_extreme_parameters(extreme[i], NORMKIT_BF16, subject);
    }
    for (normkit_activation_kind kind = NORMKIT_RELU; kind <= NORMKIT_HARD_SWISH; kind++)
        for (int given = 0; given < 2; given++)
            if (next_sampled_case()) check_vanishing_products(kind, subject, given);
}

enum { WITH_SKIP = 1, WITH_DSKIP = 2, FROZEN = 4, WITHOUT_DX = 8, EVERY_EXTRA = 15 };

/* Backward through a clamp has loops of its own, which take each of these or hand the tile on. */
static void check_clamp_with(unsigned extras, normkit_dtype dtype, layout order) {
    scenario s = training_scenario(BATCH, dtype, order, 3, (const int64_t[]){2, 24, 93});
    s.op.activation = normkit_activation_of(NORMKIT_RELU);
    if (extras & WITH_SKIP) s.operands[SKIP] = s.operands[X];
    if (extras & WITH_DSKIP) s.operands[DSKIP] = s.operands[X];
    if (extras & FROZEN) give_statistics(&s);
    if (extras & WITHOUT_DX) s.operands[DX].dtype = NORMKIT_ABSENT;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    check_fixture(&tested_backend, f);
    if ((extras & (FROZEN | WITHOUT_DX)) == FROZEN) {
        /* With given statistics, x only decides whether dy passes. */
        store(view_of(f, X), 0, INFINITY);
        run_fixture(&tested_backend, f);
        EXPECT(isfinite(load(view_of(f, DX), 0)));
    }
    fixture_free(f);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const normkit_activation adjusted[] = {{NORMKIT_CLAMP, 0, 0, 6},
                                           {NORMKIT_CLAMP, 0, -0.25, INFINITY},
                                           {NORMKIT_CLAMP, 0, -INFINITY, INFINITY},
                                           {NORMKIT_LEAKY_RELU, 0, 0.2, 0},
                                           {NORMKIT_LEAKY_RELU, 0, -0.5, 0},
                                           {NORMKIT_ELU, 0, 0.1, 0},
                                           {NORMKIT_SELU, 0, 3, 0.7}};
    for (normkit_dtype dtype = NORMKIT_F32; dtype <= NORMKIT_F64; dtype++) {
        for (normkit_activation_kind kind = NORMKIT_RELU; kind <= NORMKIT_HARD_SWISH; kind++) {
            if (next_case()) check_activation(normkit_activation_of(kind), dtype);
        }
        for (int i = 0; i < COUNT_OF(adjusted); i++) {
            if (next_case()) check_activation(adjusted[i], dtype);
        }
        for (layer kind = BATCH; kind < LAYERS; kind++) {
            for (layout order = DENSE; order < BROADCAST; order++) {
                if (next_sampled_case()) check_agreement_at_kink(kind, dtype, order);
            }
        }
        for (int i = 0; i < 4; i++)
            if (next_case())
                check_rows_at_kink(i % 2 ? RMS : LAYER, dtype, i / 2 ? NORMKIT_SELU : NORMKIT_RELU);
    }
    if (next_case()) check_vanishing_product();
    for (int i = 0; i < EVERYDAY_LAYERS; i++) check_extremes(everyday_layers[i]);
    for (int i = 0; i < 2 * FLOAT_TYPES; i++)
        for (unsigned extras = 0; extras <= EVERY_EXTRA; extras++)
            if (next_sampled_case())
                check_clamp_with(extras, float_types[i / 2], i % 2 ? CHANNELS_LAST : DENSE);
    return finish_tests();
}
