/* A decoder's residual add and RMS norm, prepared once and run at each step: first on the prompt,
 * shared between workers, and then on one token at a time. */
#include "example.h"

#include <string.h>

enum { MOST_TOKENS = 64, PROMPT = 37, WIDTH = 576, WORKERS = 4 };

static float attended[MOST_TOKENS][WIDTH], stream[MOST_TOKENS][WIDTH], y[MOST_TOKENS][WIDTH];
static float before[MOST_TOKENS][WIDTH], weights[WIDTH];

static void make_up_step(int tokens) {
    for (int t = 0; t < tokens; t++) {
        fill(attended[t], WIDTH, -1, 1);
        fill(stream[t], WIDTH, -8, 8);
    }
    memcpy(before, stream, sizeof before);
}

static void check_step(int tokens, double eps) {
    for (int t = 0; t < tokens; t++) {
        double squares = 0;
        for (int i = 0; i < WIDTH; i++) squares += (double)stream[t][i] * stream[t][i];
        for (int i = 0; i < WIDTH; i++) {
            expect_near("the sum", stream[t][i], (double)before[t][i] + attended[t][i], 1e-6);
            expect_near("y", y[t][i], stream[t][i] / sqrt(squares / WIDTH + eps) * weights[i],
                        2e-6);
        }
    }
    expect_near("the row after them", stream[tokens][0], before[tokens][0], 0);
}

int main(void) {
    fill(weights, WIDTH, 0.5F, 1.5F);

    /* When the model is loaded: stream += attended; y = rms_norm(stream) * weights */
    const normkit_op op = normkit_rms_norm();
    const normkit_view rows = normkit_matrix(NULL, NORMKIT_F32, MOST_TOKENS, WIDTH);
    const normkit_forward_args args = {.size = sizeof args,
                                       .x = rows,
                                       .residual = rows,
                                       .sum = rows,
                                       .y = rows,
                                       .gamma = normkit_vector(NULL, NORMKIT_F32, WIDTH)};
    normkit_prepared add_norm;
    check(normkit_prepare_forward(&add_norm, op, &args, NORMKIT_PREPARE_IN_PARTS, NULL));

    const normkit_forward_pointers at = {.size = sizeof at,
                                         .x = attended,
                                         .residual = stream,
                                         .sum = stream,
                                         .y = y,
                                         .gamma = weights};
    /* A runtime's workers would each make one of these calls, at once. */
    make_up_step(PROMPT);
    for (int worker = 0; worker < WORKERS; worker++)
        check(normkit_run_forward(&add_norm, &at, PROMPT, worker, WORKERS, NULL));
    check_step(PROMPT, op.eps);

    for (int step = 0; step < 3; step++) {
        make_up_step(1);
        check(normkit_run_forward(&add_norm, &at, 1, 0, 1, NULL));
        check_step(1, op.eps);
    }
    return 0;
}
