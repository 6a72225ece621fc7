/* A program that uses normkit. It is compiled as C and as C++. */
#include <normkit/normkit.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Large enough to wake threads, so that the program needs their runtime. */
enum { ROWS = 4096, COLUMNS = 64 };

int main(void) {
    static float x[ROWS * COLUMNS];
    static normkit_forward_args args;
    for (int i = 0; i < ROWS * COLUMNS; i++) x[i] = i % 2 ? 1004.0F : 1000.0F;
    args.size = sizeof args;
    args.x = args.y = normkit_matrix(x, NORMKIT_F32, ROWS, COLUMNS);
    normkit_op op = normkit_layer_norm();

    /* -ffast-math would compile this refusal away. */
    op.eps = strtod("inf", NULL);
    int wrong = normkit_forward(op, &args, NULL) != NORMKIT_INVALID;
    op.eps = 0;
    wrong += normkit_forward(op, &args, NULL) != NORMKIT_OK;
    for (int i = 0; i < ROWS * COLUMNS; i++) wrong += x[i] != (i % 2 ? 1.0F : -1.0F);

    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", NORMKIT_VERSION_MAJOR, NORMKIT_VERSION_MINOR,
             NORMKIT_VERSION_PATCH);
    wrong += strcmp(version, normkit_version()) != 0;
    if (wrong) printf("%d results are wrong\n", wrong);
    return wrong != 0;
}
