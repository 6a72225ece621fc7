/* Gradient sums that start with 1, and go on with terms too small to change it one at a time.
 * Random terms' roundings cancel, but here every one is a loss, so a run that is too long or a
 * total that is not compensated breaks the bound. */
#include "estimate.h"
#include "fixture.h"
#include "harness.h"

/* Each way that a parameter's gradient is added up. */
static const struct {
    layer kind;
    layout order;
    int64_t shape[3];
    double center;
} shapes[] = {
    {BATCH, DENSE, {1, 1, 40000}, 0},               /* Along a row. */
    {BATCH, CHANNELS_LAST, {1, 17, 5000}, 0},       /* Down columns. */
    {BATCH, CHANNELS_LAST, {1, 64, 2000}, 0},       /* Down as many as registers hold. */
    {BATCH, CHANNELS_LAST, {1, 64, 2000}, 5},       /* The same, about a pivot. */
    {INSTANCE, DENSE, {30000, 1, 4}, 0},            /* Over many groups. */
    {LAYER, DENSE, {60000, 1, 2}, 0},               /* Across short rows. */
    {LAYER, DENSE, {20000, 1, 33}, 0},              /* And those of several steps. */
    {LAYER, DENSE, {10000, 1, 65}, 0},              /* And those of the pipeline. */
    {LAYER_OVER_CHANNELS, DENSE, {1, 2, 60000}, 0}, /* Across columns. */
};

static void check_sums(int i, normkit_dtype dtype, double share_of_u) {
    scenario s = training_scenario(shapes[i].kind, dtype, shapes[i].order, 3, shapes[i].shape);
    s.center = shapes[i].center;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill(view_of(f, DY), share_of_u * (double)unit_of(dtype));
    store(view_of(f, DY), 0, 1);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        for (normkit_dtype dtype = NORMKIT_F32; dtype <= NORMKIT_F64; dtype++) {
            if (i == 0 ? next_case() : next_sampled_case()) check_sums(i, dtype, 0.99);
            /* Columns add four rows at a time, whose sum this keeps just too small. */
            if (shapes[i].order == CHANNELS_LAST && next_case()) check_sums(i, dtype, 0.24);
            /* Now the sum of a short run is lost too. */
            if (next_sampled_case()) check_sums(i, dtype, 0.05);
        }
    }
    return finish_tests();
}
