/* Prints a command's options, under their headings. */
#include "options.h"

#include <stdio.h>

/* Each heading stands at the first option under it. */
static const char *const headings[OPTION_COUNT] = {
    [OPT_SHAPE] = "What to time",
    [OPT_LAYOUT] = "The layer",
    [OPT_GAMMA] = "Inputs, each a .npy file",
    [OPT_OUTPUT] = "Outputs, written all or none",
    [OPT_TRAINING] = "Training",
    [OPT_DY] = "Backward",
    [OPT_TYPE] = "Types: f32, f64, f16 and bf16, or quantized s8, u8, s16, f8_e4m3fn and f8_e5m2",
    [OPT_THREADS] = "General",
};

void print_options(command_bit command) {
    const char *heading = NULL;
    for (int id = 0; id < OPTION_COUNT; id++) {
        const option_spec *spec = &option_specs[id];
        if (headings[id]) heading = headings[id];
        if (!(spec->commands & command)) continue;
        if (heading) printf("\n%s:\n", heading);
        heading = NULL;
        const char *letter = id == OPT_OUTPUT ? "-o, " : id == OPT_HELP ? "-h, " : "";
        const int width = printf("  %s--%s %s", letter, spec->name, spec->value ? spec->value : "");
        printf("%*s%s\n", 29 - width, "", spec->help);
    }
}
