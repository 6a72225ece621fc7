/* Runs the example of docs/prepared.md. */
#include <normkit/normkit.h>

#include <math.h>

int main(void) {
    enum { MOST_TOKENS = 8, WIDTH = 2 };
    const int tokens = 1;
    const float attended[WIDTH] = {1, -9}, weights[WIDTH] = {10, 5};
    float stream[WIDTH] = {0, 2}, y[WIDTH] = {0};
#include "prepared.inc"
    /* The sum is (1, -7), whose root mean square is 5. */
    return status != NORMKIT_OK || stream[1] != -7 || !(fabsf(y[0] - 2) < 1e-5F) ||
           !(fabsf(y[1] + 7) < 1e-5F);
}
