/* Shapes of real models and of extreme proportions, large enough for many blocks and threads. */
#include "fixture.h"
#include "harness.h"

#include <stdlib.h>

static const struct {
    layer kind;
    layout order;
    int64_t shape[4];
} shapes[] = {
    {BATCH, DENSE, {8, 512, 7, 7}},
    {BATCH, CHANNELS_LAST, {4, 2048, 7, 7}},
    {BATCH, DENSE, {5, 3, 128, 127}},
    {BATCH, CHANNELS_LAST, {4, 3, 128, 127}},
    {BATCH, DENSE, {33, 5000, 1, 1}},
    {BATCH, DENSE, {9000, 20, 1, 1}},
    {BATCH, PADDED, {4, 16, 56, 55}},
    {INSTANCE, DENSE, {4, 1024, 7, 7}},
    {INSTANCE, CHANNELS_LAST, {1, 3, 256, 255}},
    {INSTANCE, CHANNELS_LAST, {2, 32, 56, 56}},
    {GROUP, DENSE, {2, 64, 40, 40}},
    {GROUP, CHANNELS_LAST, {2, 320, 16, 16}},
    {MVN_ACROSS, DENSE, {1, 3, 256, 255}},
    {LAYER, DENSE, {2, 1, 1, 100003}},
    {LAYER, DENSE, {2, 128, 1, 768}},
    {LAYER, DENSE, {2, 1000, 1, 96}},
    {LAYER, DENSE, {50000, 1, 1, 3}},
    {LAYER, DENSE, {70000, 1, 1, 1}},
    {LAYER_OVER_CHANNELS, DENSE, {2, 96, 28, 28}},
    {RMS, DENSE, {1, 40, 1, 4096}},
    {L2, DENSE, {1, 1, 1, 150001}},
    /* A group's planes make one chunk, two of whole planes, and two that cut one. */
    {GROUP, DENSE, {1, 20, 64, 65}},
    {GROUP, DENSE, {1, 12, 111, 112}},
    {GROUP, DENSE, {1, 10, 111, 127}},
    /* Each sample has more of a group's rows than a tile takes. */
    {BATCH, PADDED, {3, 2, 150, 100}},
};

static void check_shape(int i, normkit_dtype dtype, bool inference) {
    scenario s = training_scenario(shapes[i].kind, dtype, shapes[i].order, 4, shapes[i].shape);
    if (shapes[i].kind == GROUP) s.op.groups = shapes[i].shape[1] < 32 ? 2 : 32;
    if (inference) {
        give_statistics(&s);
        drop_backward(&s);
    }
    s.center = 3;
    s.threads = 2;
    s.workspace = true;
    s.placement = GUARD_AFTER;
    check_scenario(&tested_backend, &s);
}

/* Some of each sample's channels, as after a split, do not adjoin those of the next. */
static void check_gaps_between_samples(void) {
    enum { SAMPLES = 3, CHANNELS = 20, PLANE = 256, SAMPLE = CHANNELS * PLANE };
    describe_case("gaps between samples");
    float *x = allocate(2 * SAMPLES * SAMPLE, sizeof *x), gamma[CHANNELS];
    float *y = allocate(SAMPLES * SAMPLE, sizeof *y);
    for (int i = 0; i < 2 * SAMPLES * SAMPLE; i++) {
        int mean = i / SAMPLE;
        x[i] = (float)(i % 2 ? mean + 1 : mean - 1);
    }
    for (int i = 0; i < CHANNELS; i++) gamma[i] = 2;
    normkit_op op = normkit_instance_norm();
    op.eps = 0;
    const int64_t shape[] = {SAMPLES, CHANNELS, PLANE};
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_contiguous(x, NORMKIT_F32, 3, shape),
                                 .y = normkit_contiguous(y, NORMKIT_F32, 3, shape)};
    args.x.strides[0] = 2 * SAMPLE;
    args.gamma = normkit_parameter_view(gamma, NORMKIT_F32, op, args.x);
    const normkit_context one_thread = {.size = sizeof one_thread, .threads = 1};
    EXPECT(normkit_forward(op, &args, &one_thread) == NORMKIT_OK);
    int wrong = 0;
    for (int i = 0; i < SAMPLES * SAMPLE; i++) wrong += y[i] != (i % 2 ? 2.0F : -2.0F);
    EXPECT(wrong == 0);
    free(x);
    free(y);
}

/* A walk steps from one sample to the next only while all of its operands keep pace. */
static void check_one_padded(role padded, bool fused) {
    scenario s = training_scenario(BATCH, NORMKIT_F32, DENSE, 3, (const int64_t[]){3, 96, 400});
    if (fused) {
        s.operands[SKIP] = s.operands[DSKIP] = s.operands[DSUM] = s.operands[X];
        s.op.activation = normkit_activation_of(NORMKIT_RELU);
    }
    s.operands[padded].layout = PADDED;
    s.threads = 1;
    check_scenario(&tested_backend, &s);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_F64,
                                       i % 2 ? NORMKIT_F16 : NORMKIT_BF16};
        for (int type = 0; type < COUNT_OF(types); type++) {
            if (i + type == 0 ? next_case() : next_sampled_case())
                check_shape(i, types[type], false);
            if (shapes[i].kind == BATCH && next_sampled_case()) check_shape(i, types[type], true);
        }
    }
    if (next_case()) check_gaps_between_samples();
    const role data[] = {X, Y, DY, DX, SKIP, DSKIP, DSUM};
    for (int i = 0; i < COUNT_OF(data); i++) {
        if (i < 4 && next_sampled_case()) check_one_padded(data[i], false);
        if (next_sampled_case()) check_one_padded(data[i], true);
    }
    return finish_tests();
}
