/* Every length of the innermost run, ending at a guard page, and lengths around block sizes. */
#include "fixture.h"
#include "harness.h"

/* One for each inner loop: the run is within a group or across groups, and gamma varies along it
 * or does not. */
static const struct {
    layer kind;
    layout order;
    int axis;
} loops[] = {{INSTANCE, DENSE, 2},
             {BATCH, DENSE, 2},
             {LAYER, DENSE, 2},
             {RMS, DENSE, 2},
             {BATCH, CHANNELS_LAST, 1},
             {GROUP, CHANNELS_LAST, 1},
             {LAYER_OVER_CHANNELS, DENSE, 2}};

typedef enum variant { PLAIN, GAPS, GIVEN, IN_PLACE, FUSED, VARIANTS } variant;

static void check_length(int loop, normkit_dtype dtype, int64_t length, variant kind) {
    int64_t shape[] = {2, 3, 3};
    shape[loops[loop].axis] = length;
    layout order = loops[loop].order;
    if (kind == GAPS) order = order == DENSE ? PADDED : PADDED_CHANNELS_LAST;
    scenario s = training_scenario(loops[loop].kind, dtype, order, 3, shape);
    if (loops[loop].kind == GROUP) s.op.groups = length % 3 == 0 ? length / 3 : length % 2 ? 1 : 2;
    if (kind == GIVEN) give_statistics(&s);
    if (kind == FUSED) {
        s.op.activation = normkit_activation_of(length % 2 ? NORMKIT_RELU : NORMKIT_LEAKY_RELU);
        s.operands[RESIDUAL] = s.operands[SUM] = s.operands[DSUM] = s.operands[X];
        s.operands[SKIP] = s.operands[DSKIP] = s.operands[X];
        s.from_sum = true;
        if (case_seed() % 2) s.operands[MASK] = (operand){NORMKIT_BOOL, order, FULL_RANK, 0};
    }
    if (kind == IN_PLACE) s.overwrites[Y] = X;
    if (kind == IN_PLACE || is_quantized(dtype)) drop_backward(&s);
    s.center = 2;
    s.placement = GUARD_AFTER;
    s.workspace = true;
    check_scenario(&tested_backend, &s);
}

/* A mask's elements are counted in bytes, a few hundred at a time. */
static void check_long_mask(layer kind, int64_t length, int64_t lines) {
    const int64_t shape[] = {1, kind == INSTANCE ? lines : length,
                             kind == INSTANCE ? length : lines};
    scenario s = training_scenario(kind, NORMKIT_F32, DENSE, 3, shape);
    s.operands[MASK] = (operand){NORMKIT_BOOL, DENSE, FULL_RANK, 0};
    s.placement = GUARD_AFTER;
    check_scenario(&tested_backend, &s);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    /* Four vectors of 16, one more, and a tail. */
    const int64_t longest_tail = 81;
    for (int loop = 0; loop < COUNT_OF(loops); loop++) {
        for (int type = 0; type < FLOAT_TYPES; type++) {
            for (int64_t length = 1; length <= longest_tail; length++) {
                for (variant kind = PLAIN; kind < VARIANTS; kind++) {
                    if (next_sampled_case()) check_length(loop, float_types[type], length, kind);
                }
            }
            for (int64_t block = 128; block <= 4096; block *= 2) {
                for (int64_t length = block - 1; length <= block + 1; length += 2) {
                    if (!next_sampled_case()) continue;
                    check_length(loop, float_types[type], length,
                                 (variant)(case_seed() >> 1) % VARIANTS);
                }
            }
        }
        for (int64_t length = 1; length <= longest_tail; length++) {
            for (variant kind = PLAIN; kind < FUSED; kind++) {
                if (next_sampled_case())
                    check_length(loop, case_seed() % 2 ? NORMKIT_S8 : NORMKIT_U8, length, kind);
            }
        }
    }
    const int64_t mask_lengths[] = {255, 256, 479, 480, 481, 961, 2000};
    for (int i = 0; i < 2 * COUNT_OF(mask_lengths); i++)
        if (next_case())
            check_long_mask(i % 2 ? INSTANCE : LAYER_OVER_CHANNELS, mask_lengths[i / 2], 5);
    return finish_tests();
}
