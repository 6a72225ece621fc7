/* A transformer block's residual add and RMS norm, in one call, on bf16 data. */
#include "example.h"

#include <string.h>

enum { TOKENS = 3, WIDTH = 96 };

/* A bf16 is the upper half of an f32. */
static uint16_t truncate_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static double widen(uint16_t half) {
    const uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

int main(void) {
    uint16_t attended[TOKENS][WIDTH], stream[TOKENS][WIDTH], y[TOKENS][WIDTH] = {{0}};
    double exact_sum[TOKENS][WIDTH];
    float gamma[WIDTH];
    fill(gamma, WIDTH, 0.5F, 1.5F);
    for (int t = 0; t < TOKENS; t++) {
        for (int i = 0; i < WIDTH; i++) {
            attended[t][i] = truncate_to_bf16(uniform(-1, 1));
            stream[t][i] = truncate_to_bf16(uniform(-8, 8));
            exact_sum[t][i] = widen(attended[t][i]) + widen(stream[t][i]);
        }
    }

    /* stream += attended; y = rms_norm(stream) * gamma */
    const normkit_op op = normkit_rms_norm();
    const normkit_view residual = normkit_matrix(stream, NORMKIT_BF16, TOKENS, WIDTH);
    const normkit_forward_args args = {
        .size = sizeof args,
        .x = normkit_matrix(attended, NORMKIT_BF16, TOKENS, WIDTH),
        .residual = residual,
        .sum = residual,
        .gamma = normkit_vector(gamma, NORMKIT_F32, WIDTH),
        .y = normkit_matrix(y, NORMKIT_BF16, TOKENS, WIDTH),
    };
    check(normkit_forward(op, &args, NULL));

    const double one_rounding = 1.01 * 0x1p-8;
    for (int t = 0; t < TOKENS; t++) {
        double squares = 0;
        for (int i = 0; i < WIDTH; i++) squares += pow(widen(stream[t][i]), 2);
        for (int i = 0; i < WIDTH; i++) {
            const double sum = widen(stream[t][i]);
            const double wanted = sum / sqrt(squares / WIDTH + op.eps) * gamma[i];
            expect_near("sum", sum, exact_sum[t][i], one_rounding * fabs(exact_sum[t][i]));
            expect_near("y", widen(y[t][i]), wanted, one_rounding * fabs(wanted) + 1e-4);
        }
    }
    return 0;
}
