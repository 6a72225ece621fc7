/* Constructors, names, shapes on request, merging, workspace queries and the executor. */
#include "executors.h"
#include "fixture.h"
#include "harness.h"
#include "oracle.h"
#include "records.h"

#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is(const char *name, const char *expected) {
    return name && strcmp(name, expected) == 0;
}

static void check_names(void) {
    describe_case("names");
    const char *const types[] = {"f32", "f64", "f16",  "bf16",      "s8",
                                 "u8",  "s16", "bool", "f8_e4m3fn", "f8_e5m2"};
    for (int i = 0; i < COUNT_OF(types); i++) {
        EXPECT(is(normkit_dtype_name(i + 1), types[i]));
        EXPECT(normkit_dtype_size(i + 1) == element_size(i + 1));
    }
    EXPECT(!normkit_dtype_name(0) && !normkit_dtype_name(11) && !normkit_dtype_name(-1));
    EXPECT(normkit_dtype_size(0) == 0 && normkit_dtype_size(11) == 0);
    const char *const kinds[] = {"none", "relu", "clamp",     "leaky_relu",
                                 "elu",  "selu", "tanh",      "sigmoid",
                                 "silu", "gelu", "gelu_tanh", "hard_swish"};
    for (int i = 0; i < COUNT_OF(kinds); i++) EXPECT(is(normkit_activation_name(i), kinds[i]));
    EXPECT(!normkit_activation_name(COUNT_OF(kinds)) && !normkit_activation_name(-1));
    EXPECT(is(normkit_status_name(NORMKIT_OK), "ok"));
    EXPECT(is(normkit_status_name(NORMKIT_UNSUPPORTED), "unsupported"));
    EXPECT(is(normkit_status_name(-1), "unknown") && is(normkit_status_name(6), "unknown"));
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", NORMKIT_VERSION_MAJOR, NORMKIT_VERSION_MINOR,
             NORMKIT_VERSION_PATCH);
    EXPECT(is(normkit_version(), version));
    EXPECT(normkit_default_threads() >= 1);
}

static bool has_shape(normkit_view view, int rank, const int64_t *shape) {
    return view.rank == rank && memcmp(view.shape, shape, (size_t)rank * sizeof *shape) == 0;
}

static bool has_layout(normkit_view view, int rank, const int64_t *shape, const int64_t *strides) {
    return has_shape(view, rank, shape) &&
           memcmp(view.strides, strides, (size_t)rank * sizeof *strides) == 0;
}

static void check_views(void) {
    describe_case("views");
    const int64_t shape[] = {2, 3, 5, 7};
    const int64_t planar[] = {105, 35, 7, 1};
    const int64_t interleaved[] = {105, 1, 21, 3};
    EXPECT(has_layout(normkit_contiguous(NULL, NORMKIT_F32, 4, shape), 4, shape, planar));
    EXPECT(has_layout(normkit_nchw(NULL, NORMKIT_F32, 2, 3, 5, 7), 4, shape, planar));
    EXPECT(has_layout(normkit_channels_last(NULL, NORMKIT_F32, 4, shape), 4, shape, interleaved));
    EXPECT(has_layout(normkit_nhwc(NULL, NORMKIT_F32, 2, 5, 7, 3), 4, shape, interleaved));
    EXPECT(has_layout(normkit_strided(NULL, NORMKIT_F32, 4, shape, interleaved), 4, shape,
                      interleaved));
    EXPECT(has_layout(normkit_matrix(NULL, NORMKIT_F32, 5, 7), 2, shape + 2, planar + 2));
    EXPECT(has_layout(normkit_channels_last(NULL, NORMKIT_F32, 2, shape + 2), 2, shape + 2,
                      planar + 2));
    EXPECT(has_layout(normkit_vector(NULL, NORMKIT_F32, 7), 1, shape + 3, planar + 3));
    normkit_view q = normkit_quantized(normkit_scalar(shape, NORMKIT_U8), 0.5, 3);
    EXPECT(q.data == shape && q.dtype == NORMKIT_U8 && q.rank == 0 && q.scale == 0.5 &&
           q.zero_point == 3);
}

/* The table in the header, on x of rank 4. Axis i is bit i. */
static void check_layers(void) {
    describe_case("named layers");
    const struct {
        normkit_op op;
        unsigned kept, parameter_axes;
        normkit_method method;
        normkit_eps_mode eps_mode;
        double eps;
    } layers[] = {
        {normkit_batch_norm(), 2, 2, NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_INSIDE, 1e-5},
        {normkit_instance_norm(), 3, 2, NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_INSIDE, 1e-5},
        {normkit_group_norm(2), 3, 2, NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_INSIDE, 1e-5},
        {normkit_mvn(), 3, 2, NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_OUTSIDE, 1e-9},
        {normkit_mvn_across_channels(), 1, 2, NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_OUTSIDE, 1e-9},
        {normkit_layer_norm(), 7, 8, NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_INSIDE, 1e-5},
        {normkit_rms_norm(), 7, 8, NORMKIT_RMS, NORMKIT_EPS_INSIDE, 1e-6},
        {normkit_l2_norm(), 7, 8, NORMKIT_L2, NORMKIT_EPS_FLOOR, 1e-12},
        {normkit_over(normkit_rms_norm(), normkit_last_axes(2)), 3, 12, NORMKIT_RMS,
         NORMKIT_EPS_INSIDE, 1e-6}};
    for (int i = 0; i < COUNT_OF(layers); i++) {
        normkit_op op = layers[i].op;
        geometry g = geometry_of(op, normkit_nchw(NULL, NORMKIT_F32, 2, 6, 5, 7));
        EXPECT(g.kept == layers[i].kept && g.parameter_axes == layers[i].parameter_axes);
        EXPECT(op.method == layers[i].method && op.eps_mode == layers[i].eps_mode);
        EXPECT(op.eps == layers[i].eps && op.momentum == 0.1 && !op.activation.kind && !op.flags);
        EXPECT(op.groups == (i == 2 ? 2 : 1));
    }
    EXPECT(normkit_activation_of(NORMKIT_CLAMP).a == -1 &&
           normkit_activation_of(NORMKIT_CLAMP).b == 1);
}

static void forget_pointers(void *args, size_t first_view, size_t size) {
    for (size_t at = first_view; at < size; at += sizeof(normkit_view)) {
        ((normkit_view *)((char *)args + at))->data = NULL;
    }
}

static void check_queries(void) {
    scenario s = random_scenario(1 + (int64_t)(case_seed() % 3000));
    scenario usual = s;
    usual.operands[GAMMA] = usual.operands[SAVED_MEAN] = (operand){.dtype = NORMKIT_F32};
    fixture *shapes = fixture_make(&usual);
    normkit_view x = *view_of(shapes, X);
    const normkit_view *gamma = view_of(shapes, GAMMA);
    const normkit_view *mean = view_of(shapes, SAVED_MEAN);
    describe_scenario(&s);
    EXPECT(normkit_group_count(s.op, x) == shapes->geometry.group_count);
    EXPECT(
        has_shape(normkit_parameter_view(NULL, NORMKIT_F32, s.op, x), gamma->rank, gamma->shape));
    EXPECT(has_shape(normkit_statistic_view(NULL, NORMKIT_F32, s.op, x), mean->rank, mean->shape));
    fixture_free(shapes);

    fixture *f = fixture_make(&s);
    normkit_forward_args forward = forward_args_of(f);
    normkit_backward_args backward = backward_args_of(f);
    size_t sizes[2][2] = {{1, 1}, {1, 1}};
    for (int i = 0; i < 2; i++) {
        normkit_context context = {.size = sizeof context, .threads = i ? 64 : 1};
        EXPECT(normkit_forward_workspace(s.op, &forward, &sizes[i][0], &context) == NORMKIT_OK);
        EXPECT(!backward.dy.dtype ||
               normkit_backward_workspace(s.op, &backward, &sizes[i][1], &context) == NORMKIT_OK);
        forget_pointers(&forward, offsetof(normkit_forward_args, x), sizeof forward);
        forget_pointers(&backward, offsetof(normkit_backward_args, x), sizeof backward);
    }
    EXPECT(sizes[0][0] == sizes[1][0] && sizes[0][1] == sizes[1][1]);
    fixture_free(f);
}

/* Models that fill the memory must still run: the scratch is a small share of a large tensor. */
static void check_workspace_is_small(layer kind, layout order) {
    scenario s =
        training_scenario(kind, NORMKIT_F32, order, 4, (const int64_t[]){64, 256, 128, 128});
    describe_scenario(&s);
    normkit_view x = laid_out(scenario_geometry(&s).x, order, 0);
    normkit_view parameter = normkit_parameter_view(NULL, NORMKIT_F32, s.op, x);
    normkit_forward_args forward = {.size = sizeof forward, .x = x, .y = x, .gamma = parameter};
    normkit_backward_args backward = {.size = sizeof backward,
                                      .x = x,
                                      .dy = x,
                                      .dx = x,
                                      .gamma = parameter,
                                      .dgamma = parameter,
                                      .dbeta = parameter};
    size_t limit = (size_t)element_count(&x) * sizeof(float) / 32;
    size_t bytes = SIZE_MAX;
    EXPECT(normkit_forward_workspace(s.op, &forward, &bytes, NULL) == NORMKIT_OK && bytes < limit);
    EXPECT(normkit_backward_workspace(s.op, &backward, &bytes, NULL) == NORMKIT_OK &&
           bytes < limit);
}

/* Merged one element at a time, so that any loss in a merge adds up. */
static void check_merged_moments(double center, double spread) {
    describe_case("merging moments of %g+-%g", center, spread);
    if (!oracle_covers(NORMKIT_F64)) return;
    enum { COUNT = 4096 };
    double *x = allocate(COUNT, sizeof *x);
    normkit_moments *parts = allocate(COUNT, sizeof *parts);
    rng r = rng_of(case_seed(), 0);
    for (int i = 0; i < COUNT; i++) x[i] = center + spread * random_bell(&r);
    normkit_op op = normkit_layer_norm();
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_matrix(x, NORMKIT_F64, COUNT, 1),
                                 .saved.moments = normkit_moments_view(parts, COUNT)};
    EXPECT(normkit_forward(op, &args, NULL) == NORMKIT_OK);
    const normkit_moments nothing = {0};
    normkit_moments total = nothing;
    for (int i = 0; i < COUNT; i++) {
        normkit_merge_moments(&total, &parts[i], 1);
        normkit_merge_moments(&total, &nothing, 1);
    }
    args.x = normkit_vector(x, NORMKIT_F64, COUNT);
    args.saved.moments = normkit_moments_view(&total, 1);
    forward_result expected = oracle_forward(op, &args);
    check_forward(op, &args, &expected);
    free_forward_result(&expected);
    free(parts);
    free(x);
}

static void check_merged_sums(void) {
    describe_case("merging sums");
    normkit_sums totals[2] = {{1, 0, -4, 0}, {0, 0, 0, 0}};
    const normkit_sums parts[2] = {{0x1p-60, 0, 0x1p-61, 0x1p-61}, {1, 0, 2, 0}};
    for (int i = 0; i < 1024; i++) normkit_merge_sums(totals, parts, 2);
    EXPECT((totals[0].g_hi - 1) + totals[0].g_lo == 0x1p-50);
    EXPECT((totals[0].g_xhat_hi + 4) + totals[0].g_xhat_lo == 0x1p-50);
    EXPECT(totals[1].g_hi + totals[1].g_lo == 1024 &&
           totals[1].g_xhat_hi + totals[1].g_xhat_lo == 2048);

    /* Where the high parts cancel, the low parts of both are all that is left. */
    normkit_sums rest = {1, 0x1p-70, 3, 0x1p-80};
    normkit_merge_sums(&rest, &(normkit_sums){-1, 0x1p-71, -3, 0x1p-82}, 1);
    EXPECT(rest.g_hi + rest.g_lo == 0x3p-71 && rest.g_xhat_hi + rest.g_xhat_lo == 0x5p-82);
}

/* Without this, the tests of task order could pass by never being given tasks. */
static void check_executor(layer kind, layout order, int64_t samples) {
    bool large = samples > 0;
    scenario s = training_scenario(kind, NORMKIT_F32, order, 4,
                                   large ? (const int64_t[]){samples, 8 / samples, 200, 200}
                                         : (const int64_t[]){1, 2, 4, 8});
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    normkit_forward_args forward = forward_args_of(f);
    normkit_backward_args backward = backward_args_of(f);
    int64_t tasks = 0;
    normkit_context context = {
        .size = sizeof context, .threads = 7, .executor = run_in_order, .pool = &tasks};
    EXPECT(normkit_forward(s.op, &forward, &context) == NORMKIT_OK);
    EXPECT(large ? tasks > 1 : tasks == 0);
    tasks = 0;
    EXPECT(normkit_backward(s.op, &backward, &context) == NORMKIT_OK);
    EXPECT(large ? tasks > 1 : tasks == 0);
    fixture_free(f);
}

/* Lets malloc fail under AddressSanitizer, as it does without. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
const char *__asan_default_options(void) { return "allocator_may_return_null=1"; }

/* A broadcast x has 2^50 groups in four bytes, and all feed one running mean. */
static void check_out_of_memory(void) {
    describe_case("a workspace that cannot be had");
    float x = 1;
    float running = 5;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_strided(&x, NORMKIT_F32, 2,
                                                      (const int64_t[]){INT64_C(1) << 50, 2},
                                                      (const int64_t[]){0, 0}),
                                 .running_mean = normkit_scalar(&running, NORMKIT_F32)};
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = {
        .size = sizeof context, .message = message, .message_size = sizeof message};
    size_t bytes = 0;
    normkit_status asked = normkit_forward_workspace(normkit_layer_norm(), &args, &bytes, &context);
    if (sizeof bytes < sizeof(int64_t)) {
        EXPECT(asked == NORMKIT_INVALID && strstr(message, "overflows an address"));
    }
    if (asked == NORMKIT_OK && !EXPECT((uint64_t)bytes >> 50)) return;
    EXPECT(normkit_forward(normkit_layer_norm(), &args, &context) == NORMKIT_OUT_OF_MEMORY);
    EXPECT(strstr(message, "could not be allocated") && running == 5);
}

static void check_rounding_mode_is_kept(void) {
#ifdef FE_UPWARD
    scenario s = random_scenario(500);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    EXPECT(fesetround(FE_UPWARD) == 0);
    run_fixture(&tested_backend, f);
    volatile float one = 1;
    volatile float sum = one + 1e-20F;
    EXPECT(fegetround() == FE_UPWARD && sum > 1);
    fesetround(FE_TONEAREST);
    fixture_free(f);
#else
    skip_case("this platform has only one rounding mode");
#endif
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) check_names();
    if (next_case()) check_views();
    if (next_case()) check_layers();
    if (next_case()) check_merged_sums();
    if (next_case()) check_moments_serve_rms(&tested_backend);
    if (next_case()) check_out_of_memory();
    const double regimes[][2] = {{0, 1}, {1e9, 1e-6}, {0, 1e300}, {1e-300, 1e-310}, {1234.567, 0}};
    for (int i = 0; i < COUNT_OF(regimes); i++) {
        if (next_case()) check_merged_moments(regimes[i][0], regimes[i][1]);
    }
    for (layer kind = BATCH; kind < LAYERS; kind++) {
        for (layout order = DENSE; order <= CHANNELS_LAST; order++) {
            if (next_case()) check_workspace_is_small(kind, order);
            if (next_case()) check_executor(kind, order, 0);
            if (next_sampled_case()) check_executor(kind, order, 1 + kind % 2);
        }
    }
    for (int64_t number = 0; number < scaled(300); number++) {
        if (next_case()) check_queries();
        if (next_case()) check_rounding_mode_is_kept();
    }
    return finish_tests();
}
