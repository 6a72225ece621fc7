/* Tiny cases that bring in the kernels a few at a time, so that a first run on a GPU fails early
 * and on something that is easy to follow. */
#include "fixture.h"
#include "harness.h"

static void infer(scenario *s) {
    give_statistics(s);
    drop_backward(s);
}

static void train(scenario *s) { (void)s; }

static void train_without_beta(scenario *s) {
    s->operands[BETA].dtype = s->operands[DBETA].dtype = NORMKIT_ABSENT;
}

/* An activation sends rows as planes, and dgamma and dbeta through a pass of their own. */
static void train_with_activation(scenario *s) {
    s->op.activation = normkit_activation_of(NORMKIT_RELU);
}

static void train_with_gate(scenario *s) {
    s->operands[GATE] = s->operands[DGATE] = s->operands[X];
}

static void train_with_running_statistics(scenario *s) {
    s->operands[RUNNING_MEAN] = s->operands[RUNNING_VAR] =
        (operand){s->operands[GAMMA].dtype, DENSE, FULL_RANK, 1U << 0};
}

static const struct {
    layer kind;
    layout order;
    void (*adapt)(scenario *);
} steps[] = {
    {BATCH, DENSE, infer},
    {LAYER, DENSE, drop_backward},
    {LAYER, DENSE, train},
    {RMS, DENSE, train_without_beta},
    {LAYER, DENSE, train_with_activation},
    {RMS, DENSE, train_with_gate},
    {LAYER_OVER_CHANNELS, DENSE, train},
    {BATCH, CHANNELS_LAST, train_with_running_statistics},
    {GROUP, CHANNELS_LAST, train},
};

int main(int argc, char **argv) {
    start_tests(argc, argv);
    /* Whole packs take the plain kernels, and ragged ones the general. */
    const int64_t shapes[][3] = {{2, 8, 8}, {2, 6, 3}};
    for (int step = 0; step < COUNT_OF(steps); step++) {
        for (int shape = 0; shape < COUNT_OF(shapes); shape++) {
            for (int type = 0; type < FLOAT_TYPES; type++) {
                if (!next_case()) continue;
                scenario s = training_scenario(steps[step].kind, float_types[type],
                                               steps[step].order, 3, shapes[shape]);
                steps[step].adapt(&s);
                check_scenario(&tested_backend, &s);
            }
        }
    }
    return finish_tests();
}
