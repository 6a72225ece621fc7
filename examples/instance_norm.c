/* Instance norm with a clamp, in place, on a channels-last image. */
#include "example.h"

int main(void) {
    enum { H = 2, W = 2, C = 3 };
    /* Red varies by row, green by column on a large offset, and blue not at all. */
    float pixels[H][W][C] = {{{10, 1000000, 7}, {10, 1000002, 7}},
                             {{30, 1000000, 7}, {30, 1000002, 7}}};

    normkit_view x = normkit_nhwc(pixels, NORMKIT_F32, 1, H, W, C);
    normkit_op op = normkit_instance_norm();
    op.activation = normkit_clamp(0, 6);
    normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
    check(normkit_forward(op, &args, NULL));

    for (int h = 0; h < H; h++) {
        for (int w = 0; w < W; w++) {
            expect_near("red", pixels[h][w][0], h, 1e-5);
            expect_near("green", pixels[h][w][1], w, 1e-5);
            expect_near("blue", pixels[h][w][2], 0, 0);
        }
    }
    return 0;
}
