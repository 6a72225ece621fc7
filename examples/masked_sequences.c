/* Batch norm over padded sequences: a mask keeps the padding out of the statistics. */
#include "example.h"

int main(void) {
    enum { N = 2, C = 2, T = 4 };
    /* Sequences of three frames and of one. The padding may hold anything. */
    const float x[N][C][T] = {{{1, 1, 3, NAN}, {10, 30, 10, NAN}},
                              {{3, NAN, NAN, NAN}, {30, NAN, NAN, NAN}}};
    const uint8_t valid[N][T] = {{1, 1, 1, 0}, {1, 0, 0, 0}};
    float y[N][C][T] = {{{0}}}, mean[C] = {0};

    const int64_t shape[] = {N, C, T}, mask_shape[] = {N, 1, T};
    const normkit_forward_args args = {
        .size = sizeof args,
        .x = normkit_contiguous(x, NORMKIT_F32, 3, shape),
        .y = normkit_contiguous(y, NORMKIT_F32, 3, shape),
        .mask = normkit_contiguous(valid, NORMKIT_BOOL, 3, mask_shape),
        .saved.mean = normkit_vector(mean, NORMKIT_F32, C),
    };
    check(normkit_forward(normkit_batch_norm(), &args, NULL));

    const float wanted[N][C][T] = {{{-1, -1, 1, 0}, {-1, 1, -1, 0}}, {{1, 0, 0, 0}, {1, 0, 0, 0}}};
    for (int n = 0; n < N; n++)
        for (int c = 0; c < C; c++)
            for (int t = 0; t < T; t++) expect_near("y", y[n][c][t], wanted[n][c][t], 1e-5);
    expect_near("mean", mean[0], 2, 1e-6);
    expect_near("mean", mean[1], 20, 1e-5);
    return 0;
}
