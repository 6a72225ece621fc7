/* Kernels that bypass the cache give the bits of those that do not. They run only on tensors larger
 * than the cache, so the linker sends the static library's question about its size here. */
#include "fixture.h"
#include "harness.h"

static int64_t cache_bytes, questions;

// NOLINTNEXTLINE(*-reserved-identifier): the linker's name
int64_t __wrap_normkit_last_cache_bytes(void) {
    questions++;
    return cache_bytes;
}

static void check_streamed(const scenario *s) {
    describe_scenario(s);
    fixture *cached = fixture_make(s), *streamed = fixture_make(s);
    cache_bytes = INT64_MAX;
    run_fixture(&tested_backend, cached);
    cache_bytes = questions = 0;
    run_fixture(&tested_backend, streamed);
    EXPECT(questions > 0);
    expect_same_outputs(cached, streamed, "when streamed");
    fixture_free(cached);
    fixture_free(streamed);
}

enum step { NO_STEP, WITH_SKIP, WITH_SUM, ACCUMULATED, GIVEN, MANY_PANELS, STEPS };

/* Rows are multiples of 16 bytes, as streaming needs, but not of a kernel's whole step. */
static scenario scenario_of(layer kind, normkit_dtype dtype, layout order, enum step step) {
    const int64_t shape[] = {step == MANY_PANELS ? 110 : 3, 24, 40};
    scenario s = training_scenario(kind, dtype, order, 3, shape);
    operand data = s.operands[X];
    if (step == WITH_SKIP) s.operands[SKIP] = s.operands[DSKIP] = data;
    if (step == WITH_SUM) s.operands[RESIDUAL] = s.operands[SUM] = s.operands[DSUM] = data;
    s.from_sum = step == WITH_SUM;
    if (step == ACCUMULATED) s.accumulate = NORMKIT_ACCUMULATE_DX;
    if (step == GIVEN) give_statistics(&s);
    if (step == MANY_PANELS) drop_backward(&s);
    if (case_seed() % 2) s.operands[DBETA].dtype = NORMKIT_ABSENT;
    return s;
}

static void check_layer(layer kind, normkit_dtype dtype, layout order) {
    const normkit_activation_kind kinds[] = {NORMKIT_NO_ACTIVATION, NORMKIT_CLAMP, NORMKIT_SILU};
    for (enum step step = NO_STEP; step < STEPS; step++) {
        /* Only plain or clamped rows measure one panel while they write another. */
        int count = step != MANY_PANELS ? COUNT_OF(kinds) : order == DENSE ? 2 : 0;
        for (int i = 0; i < count; i++) {
            if (!(step + i == 0 ? next_case() : next_sampled_case())) continue;
            scenario s = scenario_of(kind, dtype, order, step);
            s.op.activation = normkit_activation_of(kinds[i]);
            check_streamed(&s);
        }
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const layer kinds[] = {BATCH, GROUP, LAYER, RMS};
    for (int kind = 0; kind < COUNT_OF(kinds); kind++)
        for (int type = 0; type < FLOAT_TYPES; type++)
            for (layout order = DENSE; order <= CHANNELS_LAST; order++)
                check_layer(kinds[kind], float_types[type], order);
    return finish_tests();
}
