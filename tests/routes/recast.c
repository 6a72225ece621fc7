/* Small planes go as columns only where that is faster, and planes of another layout go together.
 * The wrong choice takes up to ten times as long, and is just as accurate. */
#include "recast.h"

#include "checked.h"
#include "harness.h"

#include <string.h>

enum usage {
    TRAINING,
    WITHOUT_RELU,
    INFERENCE,
    INFERENCE_WITH_SILU,
    F64,
    MASKED,
    MASKED_INFERENCE,
    OTHER_DY,
    OTHER_Y
};

static const struct {
    int64_t samples, side;
    enum usage how;
    bool forward, backward; /* Whether each takes columns. */
} batches[] = {
    {12, 7, TRAINING, true, true},
    {11, 7, TRAINING, false, false},
    {8, 5, TRAINING, true, true},
    {20, 7, INFERENCE, false, true},
    {20, 4, INFERENCE, false, true},
    {20, 3, INFERENCE, true, true},
    {20, 7, INFERENCE_WITH_SILU, true, true},
    {20, 4, F64, true, true},
    {20, 5, F64, false, false},
    {20, 7, MASKED, true, true},
    {20, 6, MASKED_INFERENCE, true, true},
    {20, 7, MASKED_INFERENCE, false, true},
    {20, 7, OTHER_DY, true, false},
    {20, 2, OTHER_Y, false, true},
    {22, 7, WITHOUT_RELU, true, false},
    {23, 7, WITHOUT_RELU, true, true},
};

static bool takes_columns(const fixture *f, int direction) {
    return strcmp(checked_route(f, direction).loop, "columns") == 0;
}

/* With a ReLU, the oracle also sees that the two loops agree at its kink. */
static void check_batch(int i) {
    enum usage how = batches[i].how;
    const int64_t shape[] = {batches[i].samples, 21, batches[i].side, batches[i].side};
    scenario s = training_scenario(BATCH, how == F64 ? NORMKIT_F64 : NORMKIT_F32, DENSE, 4, shape);
    s.op.activation =
        normkit_activation_of(how == INFERENCE_WITH_SILU ? NORMKIT_SILU : NORMKIT_RELU);
    if (how == WITHOUT_RELU) s.op.activation.kind = NORMKIT_NO_ACTIVATION;
    if (how == INFERENCE || how == INFERENCE_WITH_SILU || how == MASKED_INFERENCE)
        give_statistics(&s);
    if (how == MASKED || how == MASKED_INFERENCE)
        s.operands[MASK] = (operand){NORMKIT_BOOL, PADDED, FULL_RANK, 0};
    if (how == OTHER_DY) s.operands[DY].layout = CHANNELS_LAST;
    if (how == OTHER_Y) s.operands[Y].layout = CHANNELS_LAST;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    /* A smaller stack holds fewer columns. */
    if (!has_small_stack()) {
        EXPECT(takes_columns(f, FORWARD) == batches[i].forward);
        EXPECT(takes_columns(f, BACKWARD) == batches[i].backward);
    }
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

static void check_transposed_group(int64_t channels, int64_t pixels) {
    scenario s =
        training_scenario(GROUP, NORMKIT_F32, DENSE, 3, (const int64_t[]){1, 2 * channels, pixels});
    s.op.groups = 2;
    s.operands[DY].layout = CHANNELS_LAST;
    s.threads = 3;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    EXPECT(checked_route(f, BACKWARD).lines_of_a_group >= (channels < 16 ? channels : 16));
    EXPECT(!checked_route(f, BACKWARD).has_empty_chunk);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* Some groups need a pivot, and over 128 planes go in several tiles. */
static void check_merged_planes(normkit_dtype type, int64_t planes, layout order, bool is_staged) {
    const int64_t shape[] = {2, 3 * planes, 25};
    scenario s = training_scenario(GROUP, type, order, 3, shape);
    s.op.groups = 3;
    s.mixed = !is_quantized(type);
    if (is_staged) s.operands[RESIDUAL] = s.operands[X];
    if (is_quantized(type)) drop_backward(&s);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    EXPECT(checked_route(f, FORWARD).merges_planes == (order == DENSE));
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

void check_recast_shapes(void) {
    const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_F64, NORMKIT_BF16, NORMKIT_U8};
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (next_case()) check_merged_planes(types[i], 6, DENSE, false);
        if (next_case()) check_merged_planes(types[i], 90, DENSE, true);
        if (next_case()) check_merged_planes(types[i], 6, PADDED, false);
        if (next_sampled_case()) check_merged_planes(types[i], 1404, DENSE, false);
    }
    for (int i = 0; i < COUNT_OF(batches); i++)
        if (next_case()) check_batch(i);
    if (next_case()) check_transposed_group(8, 9001);
    if (next_case()) check_transposed_group(128, 576);
    if (next_sampled_case()) check_transposed_group(130, 600);
}
