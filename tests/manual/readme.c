/* Runs the example of README.md. */
#include <normkit/normkit.h>

#include <math.h>

int main(void) {
    enum { H = 1, W = 2, C = 2 };
    /* Each channel normalizes to -1 and 1, which the clamp makes 0 and 1. */
    float pixels[H * W * C] = {10, 1000002, 30, 1000000};
    const float wanted[H * W * C] = {0, 1, 1, 0};
#include "README.inc"
    int wrong = status != NORMKIT_OK;
    for (int i = 0; i < H * W * C; i++) wrong += !(fabsf(pixels[i] - wanted[i]) < 1e-4F);
    return wrong;
}
