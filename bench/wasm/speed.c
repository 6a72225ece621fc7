/* Times a few forward calls on one thread, with no more of the system than WASI has. Each line is
 * a name and microseconds. The optional argument is the seconds to spend on each. */
#include "timing.h"

#include <normkit/normkit.h>

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 64 * 56 * 56, MOST_PARAMETERS = 4096 };

typedef struct call {
    normkit_op op;
    normkit_forward_args args;
} call;

static double seconds = 0.2;

static void run(void *argument) {
    const call *c = argument;
    if (normkit_forward(c->op, &c->args, NULL) != NORMKIT_OK) abort();
}

/* Every 16 bits of x, whatever its type, are those of a float between 2^-7 and 2 in size. */
static void time_call(const char *name, normkit_op op, normkit_view shape) {
    static _Alignas(64) uint16_t x[2 * MOST_ELEMENTS], y[2 * MOST_ELEMENTS];
    static float parameters[MOST_PARAMETERS];
    for (uint32_t i = 0; i < 2 * MOST_ELEMENTS; i++)
        x[i] = 0x3c00 | (i * 2654435761U >> 16 & 0x83ff);
    for (int i = 0; i < MOST_PARAMETERS; i++) parameters[i] = 0.5F;

    call c = {op, {.size = sizeof c.args, .x = shape, .y = shape}};
    c.args.x.data = x;
    c.args.y.data = y;
    c.args.gamma = normkit_parameter_view(parameters, NORMKIT_F32, op, shape);
    if (op.method != NORMKIT_RMS) c.args.beta = c.args.gamma;
    printf("%s\t%.3f\n", name, 1e6 * timing_measure(run, &c, seconds));
}

int main(int argc, char **argv) {
    if (argc > 1) seconds = strtod(argv[1], NULL);
    normkit_op rms = normkit_rms_norm(), layer = normkit_layer_norm();
    normkit_op group = normkit_group_norm(32), instance = normkit_instance_norm();
    group.activation = normkit_activation_of(NORMKIT_SILU);
    time_call("RMS norm, f32 1x4096", rms, normkit_matrix(NULL, NORMKIT_F32, 1, 4096));
    time_call("RMS norm, bf16 32x4096", rms, normkit_matrix(NULL, NORMKIT_BF16, 32, 4096));
    time_call("layer norm, f32 128x768", layer, normkit_matrix(NULL, NORMKIT_F32, 128, 768));
    time_call("layer norm, f16 128x768", layer, normkit_matrix(NULL, NORMKIT_F16, 128, 768));
    time_call("instance norm, f32 NHWC 1x64x56x56", instance,
              normkit_nhwc(NULL, NORMKIT_F32, 1, 56, 56, 64));
    time_call("group norm with SiLU, f32 NCHW 1x64x56x56", group,
              normkit_nchw(NULL, NORMKIT_F32, 1, 64, 56, 56));
    return 0;
}
