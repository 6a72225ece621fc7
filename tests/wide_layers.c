/* Layers of hundreds to thousands of channels that lie side by side, where the width of a block
 * follows the threads. Each is held to the oracle on one thread, and to those bits on more. */
#include "fixture.h"
#include "harness.h"

static const struct {
    layer kind;
    layout order;
    int64_t shape[3], groups;
} shapes[] = {
    {BATCH, CHANNELS_LAST, {2, 300, 70}, 1},
    {BATCH, CHANNELS_LAST, {3, 1030, 11}, 1},
    {BATCH, CHANNELS_LAST, {1, 520, 530}, 1},
    {BATCH, DENSE, {37, 2100, 1}, 1},
    {BATCH, DENSE, {9, 310, 9}, 1},
    {INSTANCE, PADDED_CHANNELS_LAST, {2, 1025, 19}, 1},
    {GROUP, CHANNELS_LAST, {2, 640, 41}, 32},
    {GROUP, CHANNELS_LAST, {1, 2100, 25}, 700},
    {GROUP, CHANNELS_LAST, {1, 640, 530}, 5},
    {GROUP, CHANNELS_LAST, {2, 1280, 33}, 5},
    {LAYER_OVER_CHANNELS, DENSE, {1, 21, 2100}, 1},
};

enum variant { PLAIN, INFERENCE, MIXED, EXTREME, EXTREME_AND_FUSED, WIDE_RESIDUAL, VARIANTS };

static scenario scenario_of(int i, enum variant variant) {
    /* Extremes take the f64 path only from types that compute in f32, and do not fit f16. */
    normkit_dtype dtype = variant < EXTREME ? float_types[case_seed() % FLOAT_TYPES]
                          : case_seed() % 3 ? NORMKIT_F32
                                            : NORMKIT_BF16;
    scenario s = training_scenario(shapes[i].kind, dtype, shapes[i].order, 3, shapes[i].shape);
    if (shapes[i].kind == GROUP) s.op.groups = shapes[i].groups;
    if (variant == INFERENCE) give_statistics(&s);
    s.mixed = variant == MIXED;
    if (variant == EXTREME || variant == EXTREME_AND_FUSED) s.spread = 1e38;
    /* Staging it takes twice the room, which shortens a tile. */
    if (variant == WIDE_RESIDUAL)
        s.operands[RESIDUAL] = (operand){.dtype = NORMKIT_F64, .layout = shapes[i].order};
    if (variant == EXTREME_AND_FUSED) {
        s.operands[GAMMA].layout = s.operands[DBETA].layout = SLICED;
        s.operands[BETA].dtype = NORMKIT_F16;
        s.operands[MASK] = (operand){NORMKIT_BOOL, shapes[i].order, FULL_RANK, 0};
        s.op.activation = normkit_activation_of(NORMKIT_SILU);
    }
    s.threads = 1;
    s.placement = GUARD_AFTER;
    return s;
}

static void check_layer(scenario s) {
    describe_scenario(&s);
    fixture *alone = fixture_make(&s);
    check_fixture(&tested_backend, alone);
    const int threads[] = {2, 5, 64};
    for (int i = 0; i < COUNT_OF(threads); i++) {
        s.threads = threads[i];
        s.shuffled = s.workspace = i > 0;
        describe_scenario(&s);
        fixture *other = fixture_make(&s);
        run_fixture(&tested_backend, other);
        expect_same_outputs(alone, other, "with more threads");
        fixture_free(other);
    }
    fixture_free(alone);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (enum variant variant = PLAIN; variant < VARIANTS; variant++)
            if (i + variant == 0 ? next_case() : next_sampled_case())
                check_layer(scenario_of(i, variant));
    /* Here the width of the last tile follows the threads, and the length of its sums must not. */
    if (next_sampled_case()) {
        scenario s = training_scenario(BATCH, NORMKIT_F32, DENSE, 2, (const int64_t[]){64, 3856});
        s.operands[RESIDUAL].dtype = NORMKIT_F64;
        s.threads = 1;
        check_layer(s);
    }
    /* Here the blocks decide the order of dgamma's sums, which f64 shows. */
    if (next_sampled_case()) {
        scenario s = training_scenario(LAYER_OVER_CHANNELS, NORMKIT_F32, DENSE, 3,
                                       (const int64_t[]){1, 5, 40000});
        s.operands[DGAMMA].dtype = NORMKIT_F64;
        s.threads = 1;
        check_layer(s);
    }
    return finish_tests();
}
