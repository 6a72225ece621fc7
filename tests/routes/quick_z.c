/* The usual batch norm's quick way to z, against the steps that serve any statistics. */
#include "quick_z.h"

#include "checked.h"
#include "harness.h"

#include <math.h>
#include <string.h>

enum { SAMPLES = 2, CHANNELS = 40, PIXELS_IN_A_PLANE = 6, ODD_CHANNEL = 21 };

/* One channel's mean, var, gamma and beta. All but the first three need f64. */
static const float odd_channels[][4] = {
    {1, 2, 3, 4},         {0, 1, -1, -0.0F}, {-0.0F, 1, 1, -0.0F},      {0, 0, 1, 1},
    {-3e38F, 4e4F, 1, 0}, {0, 1e-40F, 1, 0}, {0, 1e-6F, 3e38F, 0},      {0, 1e20F, 1e-35F, 0},
    {0, 3e38F, 1e19F, 0}, {0, NAN, 1, 0},    {1e3F, 7, 9e35F, 3.3e38F}, {1e15F, 1e20F, 1e-32F, 0}};

static normkit_view statistics_in(const void *values, normkit_dtype dtype, bool per_sample) {
    return per_sample ? normkit_matrix(values, dtype, SAMPLES, CHANNELS)
                      : normkit_vector(values, dtype, CHANNELS);
}

/* A var in f64 takes the steps that serve any statistics, and the bits must be the same. Those
 * steps subtract no pivot where every mean is 0. */
static void check_inference(const float *odd, bool channels_last, bool per_sample) {
    describe_case("inference with a channel of %g, %g, %g and %g", odd[0], odd[1], odd[2], odd[3]);
    rng r = rng_of(case_seed(), 0);
    float x[SAMPLES * CHANNELS * PIXELS_IN_A_PLANE], y[2][COUNT_OF(x)],
        given[4][SAMPLES * CHANNELS];
    double wide_var[SAMPLES * CHANNELS];
    for (int i = 0; i < COUNT_OF(x); i++) x[i] = i % 7 ? (float)random_bell(&r) * 1e-4F : 0;
    for (int i = 0; i < SAMPLES * CHANNELS; i++) {
        for (int k = 0; k < 4; k++)
            given[k][i] = i == ODD_CHANNEL ? odd[k] : (float)random_bell(&r);
        if (odd[0] == 0 && signbit(odd[0])) given[0][i] = odd[0];
        wide_var[i] = given[1][i] = fabsf(given[1][i]);
    }
    x[channels_last ? ODD_CHANNEL : ODD_CHANNEL * PIXELS_IN_A_PLANE] =
        odd[0] == 0 ? -0.0F : -odd[0];
    normkit_op op = per_sample ? normkit_instance_norm() : normkit_batch_norm();
    op.eps = case_seed() % 2 ? 0 : 1e-30;
    op.eps_mode = (normkit_eps_mode)(case_seed() % 3);
    normkit_forward_args args = {.size = sizeof args,
                                 .x = (channels_last ? normkit_nhwc : normkit_nchw)(
                                     x, NORMKIT_F32, SAMPLES, channels_last ? 1 : CHANNELS,
                                     PIXELS_IN_A_PLANE, channels_last ? CHANNELS : 1),
                                 .gamma = normkit_vector(given[2], NORMKIT_F32, CHANNELS),
                                 .beta = normkit_vector(given[3], NORMKIT_F32, CHANNELS),
                                 .given.mean = statistics_in(given[0], NORMKIT_F32, per_sample)};
    for (int in_f64 = 0; in_f64 < 2; in_f64++) {
        args.y = args.x;
        args.y.data = y[in_f64];
        args.given.var = in_f64 ? statistics_in(wide_var, NORMKIT_F64, per_sample)
                                : statistics_in(given[1], NORMKIT_F32, per_sample);
        EXPECT(probe_route((probed_call){op, &args, NULL}).quick_z == !in_f64);
        EXPECT(normkit_forward(op, &args, NULL) == NORMKIT_OK);
    }
    EXPECT(memcmp((char *)y[0], (char *)y[1], sizeof x) == 0);
}

/* One group's data and gamma. Its beta is 0. Only the first is always ordinary. */
typedef struct oddity {
    double center, spread, gamma;
    bool balanced; /* Its values take turns on each side of the center, so their sum is exact. */
} oddity;

static const oddity oddities[] = {
    {0, 1, 1, false},       {0, 0, 1, false},       {1e4, 1, 1, false},  {3, 0, 1, false},
    {0, 3e12, 1, false},    {0, 1e-20, 1, false},   {0, 1e-30, 1, true}, {0, 1e-15, 1, false},
    {0, 1e-3, 3e38, false}, {1e30, 1e24, 1, false}, {NAN, 1, 1, false},  {0, 1e10, 1e-30, false}};

typedef struct odd_group {
    const oddity *values;
    int64_t index;
} odd_group;

/* Each group begins with two signs, so that its mean cannot dwarf its spread. Some need a pivot. */
static double x_of(site *at, const void *settings) {
    const odd_group *odd = settings;
    double bell = random_bell(&at->r);
    if (at->position < 2) bell = copysign(1 + fabs(bell), at->position ? -1 : 1);
    if (at->group != odd->index) return bell + (at->group % 5 ? 0 : 2.5);
    if (odd->values->balanced) bell = at->position % 2 ? -1 : 1;
    return odd->values->center + bell * odd->values->spread;
}

static const struct {
    layer kind;
    int64_t samples, pixels;
} trainings[] = {{BATCH, 2, 1}, {BATCH, 16, 1}, {BATCH, 37, 1},
                 {BATCH, 9, 4}, {BATCH, 3, 20}, {INSTANCE, 1, 256}};

static scenario training_of(int subject, normkit_dtype type, rng *r) {
    const int64_t shape[] = {trainings[subject].samples, 2 + random_below(r, 55),
                             trainings[subject].pixels};
    scenario s = training_scenario(trainings[subject].kind, type, DENSE, 3, shape);
    drop_backward(&s);
    s.threads = 1;
    s.op.eps_mode = (normkit_eps_mode)random_below(r, 3);
    if (random_chance(r, 50)) s.op.eps = 0;
    if (random_chance(r, 50)) s.op.activation = normkit_activation_of(NORMKIT_RELU);
    if (random_chance(r, 50)) s.op.flags |= NORMKIT_BIASED_RUNNING_VAR;
    if (random_chance(r, 20)) s.op.flags |= NORMKIT_SKIP_NONFINITE;
    if (random_chance(r, 50)) s.overwrites[Y] = X;
    for (role out = SAVED_MEAN; out <= RUNNING_VAR; out++)
        if (random_chance(r, out == SAVED_MOMENTS ? 20 : 40))
            s.operands[out].dtype = NORMKIT_ABSENT;
        else if (out != SAVED_MOMENTS)
            s.operands[out] =
                (operand){NORMKIT_F32, DENSE, out < RUNNING_MEAN ? USUAL : AS_PARAMETERS, 0};
    return s;
}

/* Vectors with gaps take the steps that serve any, and the bits must be the same. */
static void check_training(int subject, normkit_dtype type, const oddity *odd_values) {
    rng r = rng_of(case_seed(), 0);
    scenario s = training_of(subject, type, &r);
    const odd_group odd = {odd_values, random_chance(&r, 50) ? s.shape[1] - 1
                                                             : random_below(&r, (int)s.shape[1])};
    describe_scenario(&s);
    fixture *both[2];
    for (int gaps = 0; gaps < 2; gaps++) {
        operand *o = s.operands;
        if (gaps) o[GAMMA].layout = o[RUNNING_MEAN].layout = o[RUNNING_VAR].layout = SLICED;
        fixture *f = both[gaps] = fixture_make(&s);
        fill_groups(f, X, x_of, &odd);
        const normkit_view *gamma = view_of(f, GAMMA), *beta = view_of(f, BETA);
        ((float *)gamma->data)[odd.index * gamma->strides[0]] = (float)odd_values->gamma;
        ((float *)beta->data)[odd.index] = 0;
        bool is_quick = !gaps && has_rows_kernels(NORMKIT_F32);
        EXPECT(checked_route(f, FORWARD).quick_z == is_quick);
        general_measurings = 0;
        run_fixture(&tested_backend, f);
        if (odd_values == oddities) EXPECT((general_measurings == 0) == is_quick);
    }
    expect_same_outputs(both[0], both[1], "where vectors have gaps");
    fixture_free(both[0]);
    fixture_free(both[1]);
}

void check_quick_z(void) {
    for (int i = 0; i < 6 * COUNT_OF(odd_channels); i++)
        if (next_case()) check_inference(odd_channels[i / 6], i % 3 > 0, i % 3 == 2);
    const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_BF16, NORMKIT_F16};
    for (int subject = 0; subject < COUNT_OF(trainings); subject++)
        for (int i = 0; i < COUNT_OF(oddities); i++)
            for (int draw = 0; draw < 9; draw++)
                if (draw ? next_sampled_case() : next_case())
                    check_training(subject, types[draw % 3], &oddities[i]);
}
