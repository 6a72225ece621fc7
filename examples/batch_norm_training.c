/* One training step of batch norm: forward, with running statistics, then backward. */
#include "example.h"

int main(void) {
    enum { N = 4, C = 2 };
    /* Channel 0 has mean 5 and variance 4; channel 1 has mean 0 and variance 1. */
    const float x[N][C] = {{3, -1}, {3, 1}, {7, -1}, {7, 1}};
    const float gamma[C] = {2, 3}, beta[C] = {10, 20};
    float y[N][C] = {{0}}, running_mean[C] = {0, 0}, running_var[C] = {1, 1};
    normkit_moments moments[C] = {{0}}; /* What backward needs from forward. */

    const normkit_op op = normkit_batch_norm();
    const normkit_forward_args forward = {
        .size = sizeof forward,
        .x = normkit_matrix(x, NORMKIT_F32, N, C),
        .y = normkit_matrix(y, NORMKIT_F32, N, C),
        .gamma = normkit_vector(gamma, NORMKIT_F32, C),
        .beta = normkit_vector(beta, NORMKIT_F32, C),
        .saved.moments = normkit_moments_view(moments, C),
        .running_mean = normkit_vector(running_mean, NORMKIT_F32, C),
        .running_var = normkit_vector(running_var, NORMKIT_F32, C),
    };
    check(normkit_forward(op, &forward, NULL));
    expect_near("y", y[0][0], 10 - 2, 1e-4);
    expect_near("y", y[1][1], 20 + 3, 1e-4);
    expect_near("running mean", running_mean[0], 0.1 * 5, 1e-6);
    expect_near("running var", running_var[0], 0.9 * 1 + 0.1 * 4 * N / (N - 1), 1e-6);

    const float dy[N][C] = {{4, 1}, {0, 1}, {0, 1}, {0, 1}};
    float dx[N][C] = {{0}}, dgamma[C] = {0}, dbeta[C] = {0};
    const normkit_backward_args backward = {
        .size = sizeof backward,
        .x = forward.x,
        .gamma = forward.gamma,
        .saved = forward.saved,
        .dy = normkit_matrix(dy, NORMKIT_F32, N, C),
        .dx = normkit_matrix(dx, NORMKIT_F32, N, C),
        .dgamma = normkit_vector(dgamma, NORMKIT_F32, C),
        .dbeta = normkit_vector(dbeta, NORMKIT_F32, C),
    };
    check(normkit_backward(op, &backward, NULL));
    const float wanted_dx[N] = {2, -2, 0, 0};
    for (int n = 0; n < N; n++) {
        expect_near("dx", dx[n][0], wanted_dx[n], 1e-4);
        expect_near("dx under a constant dy", dx[n][1], 0, 1e-4);
    }
    expect_near("dgamma", dgamma[0], -4, 1e-4);
    expect_near("dbeta", dbeta[1], N, 0);
    return 0;
}
