/* Shapes that reach each of the route's outcomes, held to the oracle in each arithmetic. */
#include "fixture.h"
#include "harness.h"
#include "loops.h"

static const struct {
    const char *name;
    layer kind;
    layout order;
    int64_t shape[4];
    fused_loop loop; /* With no further steps, and in f32. */
} shapes[] = {
    {"rows-within-a-warp", LAYER, DENSE, {3, 13, 1, 96}, ROWS_LOOP},
    {"rows-of-several-warps", RMS, DENSE, {1, 3, 1, 4096}, ROWS_LOOP},
    {"rows-in-splits", LAYER, DENSE, {1, 1, 1, 40009}, PLANES_LOOP},
    {"rows-of-vectors-in-splits", LAYER, DENSE, {1, 1, 1, 50000}, PLANES_LOOP},
    {"rows-in-turn", LAYER, DENSE, {1, 67, 1, 520}, ROWS_LOOP},
    {"ragged-rows", LAYER, DENSE, {1, 5, 1, 2501}, PLANES_LOOP},
    {"short-planes", BATCH, DENSE, {8, 12, 7, 7}, PLANES_LOOP},
    {"planes-in-splits", BATCH, DENSE, {6, 1, 88, 88}, PLANES_LOOP},
    {"planes-of-channels", GROUP, DENSE, {2, 6, 12, 12}, PLANES_LOOP},
    {"planes-of-channels-in-splits", GROUP, DENSE, {1, 6, 128, 136}, PLANES_LOOP},
    {"planes-with-a-parameter-pass", GROUP, DENSE, {2, 24, 4, 4}, PLANES_LOOP},
    {"columns-of-short-planes", BATCH, DENSE, {33, 8, 3, 3}, COLUMNS_LOOP},
    {"columns-on-chip", INSTANCE, CHANNELS_LAST, {2, 72, 6, 6}, COLUMNS_LOOP},
    {"columns-in-splits", BATCH, CHANNELS_LAST, {5, 64, 13, 13}, COLUMNS_LOOP},
    {"columns-of-an-image", INSTANCE, CHANNELS_LAST, {1, 3, 70, 70}, COLUMNS_LOOP},
    {"columns-of-channels", GROUP, CHANNELS_LAST, {2, 20, 9, 9}, COLUMNS_LOOP},
    {"across", LAYER_OVER_CHANNELS, DENSE, {2, 24, 8, 9}, ACROSS_LOOP},
    {"many-groups-to-a-parameter", INSTANCE, DENSE, {600, 2, 1, 5}, PLANES_LOOP},
};

static void expect_loop(const scenario *s, fused_loop loop) {
    fixture *f = fixture_outline(s);
    EXPECT(forward_loop(s->op, forward_args_of(f)) == (int)loop);
    EXPECT(backward_loop(s->op, backward_args_of(f)) == (int)loop);
    fixture_free(f);
}

/* Everything that a call can read or write besides, and in place. */
static void fuse_everything(scenario *s) {
    operand *o = s->operands;
    o[RESIDUAL] = o[SUM] = o[SKIP] = o[DSUM] = o[DSKIP] = o[X];
    o[MASK] = (operand){NORMKIT_BOOL, DENSE, FULL_RANK, 1U << 1};
    o[SUMS].dtype = NORMKIT_F64;
    o[RUNNING_MEAN] = o[RUNNING_VAR] = (operand){o[GAMMA].dtype, DENSE, FULL_RANK, 1U << 0};
    s->op.activation = normkit_activation_of(NORMKIT_RELU);
    s->overwrites[SUM] = X;
    s->overwrites[Y] = RESIDUAL;
    s->overwrites[DX] = DY;
    s->from_sum = true;
}

/* Each run lies far from the mean of those before it, from which its pivot comes. */
static double growing(site *at, const void *unused) {
    (void)unused;
    double share = (double)at->position / (double)at->group_size;
    return (share < 0.02 ? -300 : 1000 * share * share) + 0.01 * random_bell(&at->r);
}

static void check_growing(const scenario *s) {
    fixture *f = fixture_make(s);
    fill_groups(f, X, growing, NULL);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* Unaligned data cannot take forward's lean loop, and nor can a warp with a subnormal slope. */
static void check_activated(scenario s) {
    s.op.activation = normkit_activation_of(case_seed() % 2 ? NORMKIT_SILU : NORMKIT_RELU);
    drop_backward(&s);
    describe_scenario(&s);
    fixture *fixtures[2];
    for (int i = 0; i < 2; i++) {
        s.placement = i ? UNALIGNED : ALIGNED;
        fixture *f = fixtures[i] = fixture_make(&s);
        if (case_seed() / 2 % 2) {
            store(view_of(f, GAMMA), 0, 1e-37);
            store(view_of(f, BETA), 0, 0);
            multiply(view_of(f, X), 1000);
        }
        (i ? run_fixture : check_fixture)(&tested_backend, f);
    }
    expect_same_outputs(fixtures[0], fixtures[1], "unaligned");
    for (int i = 0; i < 2; i++) fixture_free(fixtures[i]);
}

enum { PLAIN, FUSED, GIVEN, MIXED, GROWING, ACTIVATED, VARIANTS };

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_F64,
                                       i % 2 ? NORMKIT_F16 : NORMKIT_BF16};
        for (int type = 0; type < COUNT_OF(types); type++) {
            for (int variant = PLAIN; variant < VARIANTS; variant++) {
                /* At any effort, each shape meets each arithmetic, and three of the variants. */
                if (!((i + 2 * type) % VARIANTS == variant ? next_case() : next_sampled_case()))
                    continue;
                scenario s = training_scenario(shapes[i].kind, types[type], shapes[i].order, 4,
                                               shapes[i].shape);
                s.name = shapes[i].name;
                s.center = 3;
                describe_scenario(&s);
                if (types[type] == NORMKIT_F32) expect_loop(&s, shapes[i].loop);
                s.mixed = variant == MIXED;
                if (variant == FUSED) fuse_everything(&s);
                if (variant == GIVEN) give_statistics(&s);
                if (variant == GROWING)
                    check_growing(&s);
                else if (variant == ACTIVATED)
                    check_activated(s);
                else
                    check_scenario(&tested_backend, &s);
            }
        }
    }
    return finish_tests();
}
