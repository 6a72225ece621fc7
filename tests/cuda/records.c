/* Either library takes the moments and sums that the other made. */
#include "records.h"
#include "fixture.h"
#include "harness.h"

/* Each hands its calls to the two libraries in turn, so passes called apart cross between them. */
static int calls;

static normkit_status forward_in_turn(normkit_op op, const normkit_forward_args *args,
                                      const normkit_context *context) {
    return (calls++ % 2 ? normkit_forward : tested_backend.forward)(op, args, context);
}

static normkit_status backward_in_turn(normkit_op op, const normkit_backward_args *args,
                                       const normkit_context *context) {
    return (calls++ % 2 ? normkit_backward : tested_backend.backward)(op, args, context);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) check_moments_serve_rms(&tested_backend);
    const backend in_turn = {forward_in_turn, backward_in_turn, NULL, NULL};
    const layer kinds[] = {BATCH, INSTANCE, MVN_ACROSS, MEAN_ONLY, LAYER, RMS, L2};
    for (int kind = 0; kind < COUNT_OF(kinds); kind++) {
        for (int i = 0; i < 4 * FLOAT_TYPES; i++) {
            if (!next_sampled_case()) continue;
            scenario s = training_scenario(kinds[kind], float_types[i / 4], DENSE, 3,
                                           (const int64_t[]){2, 8, 50});
            /* Huge and tiny f64 groups give records with an exponent. */
            s.mixed = true;
            s.apart = i & 2;
            s.apart_axis = 2;
            s.operands[DGAMMA].dtype = s.operands[DBETA].dtype = NORMKIT_F64;
            calls = i & 1;
            check_scenario(&in_turn, &s);
        }
    }
    return finish_tests();
}
