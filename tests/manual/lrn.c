/* Runs the example of docs/lrn.md. */
#include <normkit/normkit.h>

#include <math.h>

int main(void) {
    enum { H = 1, W = 2, C = 3 };
    /* Each pixel's base is 2 + 1e-4 / 5 * 700000, which is 16. */
    const float x[H * W * C] = {800, 200, sqrtf(20000), 600, 500, 300};
    float y[H * W * C] = {0};
#include "lrn.inc"
    int wrong = status != NORMKIT_OK;
    for (int i = 0; !wrong && i < H * W * C; i++) wrong = !(fabsf(y[i] - x[i] / 8) < 1e-4F);
    return wrong;
}
