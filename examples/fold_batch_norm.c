/* Folds an inference batch norm into the linear layer before it, in place. */
#include "example.h"

enum { INPUTS = 5, OUTPUTS = 3 };

static void linear(const float *weights, const float *bias, const float *in, float *out) {
    for (int o = 0; o < OUTPUTS; o++) {
        out[o] = bias[o];
        for (int i = 0; i < INPUTS; i++) out[o] += weights[o * INPUTS + i] * in[i];
    }
}

int main(void) {
    float weights[OUTPUTS * INPUTS], bias[OUTPUTS] = {1, 0, -1}, in[INPUTS];
    const float mean[OUTPUTS] = {0.5F, -1, 2}, var[OUTPUTS] = {4, 0.25F, 1};
    const float gamma[OUTPUTS] = {1, 2, -3}, beta[OUTPUTS] = {0, 1, 2};
    fill(weights, OUTPUTS * INPUTS, -1, 1);
    fill(in, INPUTS, -1, 1);
    float before[OUTPUTS], after[OUTPUTS];
    linear(weights, bias, in, before);

    const normkit_op op = normkit_batch_norm();
    normkit_fold_args args = {
        .size = sizeof args,
        .channel_axis = 0,
        .weights = normkit_matrix(weights, NORMKIT_F32, OUTPUTS, INPUTS),
        .bias = normkit_vector(bias, NORMKIT_F32, OUTPUTS),
        .gamma = normkit_vector(gamma, NORMKIT_F32, OUTPUTS),
        .beta = normkit_vector(beta, NORMKIT_F32, OUTPUTS),
        .given.mean = normkit_vector(mean, NORMKIT_F32, OUTPUTS),
        .given.var = normkit_vector(var, NORMKIT_F32, OUTPUTS),
    };
    args.folded_weights = args.weights;
    args.folded_bias = args.bias;
    check(normkit_fold_batch_norm(op, &args, NULL));

    /* The one layer now does the work of both. */
    linear(weights, bias, in, after);
    for (int o = 0; o < OUTPUTS; o++) {
        const double normalized = (before[o] - mean[o]) / sqrt(var[o] + op.eps);
        expect_near("output", after[o], normalized * gamma[o] + beta[o], 1e-5);
    }
    return 0;
}
