/* Every option: its help, the commands that take it, and how it goes with the others. */
#include "options.h"

#include <stddef.h>
#include <stdio.h>

enum { LAYERS = RUN | BENCH };

/* clang-format off */
const option_spec option_specs[OPTION_COUNT] = {
    [OPT_X] = {.role = DATA, .scale = OPT_SCALE, .zero_point = OPT_ZERO_POINT},

    [OPT_SHAPE] = {"shape", "NxCx...", "extents in this order, whatever the layout",
        .commands = BENCH},
    [OPT_BACKWARD] = {"backward", NULL, "time backward, from saved moments",
        .commands = BENCH},
    [OPT_WITH] = {"with", "LIST", "also fuse any of residual,sum,skip,mask,gate,y-scale",
        .commands = BENCH},
    [OPT_SECONDS] = {"seconds", "S", "how long to time the layer, and the copy (0.5)",
        .commands = BENCH},

    [OPT_LAYOUT] = {"layout", "nchw|nhwc", "channels are axis 1 (the default), or the last axis",
        .commands = LAYERS},
    [OPT_AXES] = {"axes", "A,B...", "the axes that a group spans, as stored; -1 is last",
        .commands = LAYERS},
    [OPT_PARAMETER_AXES] = {"parameter-axes", "A,B...", "the axes that gamma and beta lie along",
        .commands = LAYERS},
    [OPT_CHANNEL_AXIS] = {"channel-axis", "A", "the weights' axis of output channels (0)",
        .commands = FOLD},
    [OPT_GROUPS] = {"groups", "G", "cut the channels into G equal runs",
        .commands = LAYERS},
    [OPT_PARAMETERS_PER_GROUP] = {"parameters-per-group", NULL, "gamma and beta have G elements",
        .commands = LAYERS, .needs = OPT_GROUPS},
    [OPT_ACROSS_CHANNELS] = {"across-channels", NULL, "mvn: a group is a whole sample",
        .commands = LAYERS, .excludes = {OPT_AXES}},
    [OPT_MEAN_ONLY] = {"mean-only", NULL, "subtract the mean, and leave the variance alone",
        .commands = LAYERS},
    [OPT_EPS] = {"eps", "E", "0 or more; each layer has its own default",
        .commands = LAYERS | FOLD},
    [OPT_EPS_MODE] = {"eps-mode", "MODE", "inside or outside the root, or a floor under it",
        .commands = LAYERS | FOLD},
    [OPT_GAMMA_PLUS_ONE] = {"gamma-plus-one", NULL, "scale by 1 + gamma",
        .commands = LAYERS | FOLD},
    [OPT_ACTIVATION] = {"activation", "NAME[:A[,B]]", "such as relu, leaky_relu:0.2 or clamp:0,6",
        .commands = LAYERS},
    [OPT_GATE_FIRST] = {"gate-first", NULL, "normalize x * silu(gate), in place of gating y",
        .commands = LAYERS, .needs = OPT_GATE},
    [OPT_GATE_SIGMOID] = {"gate-sigmoid", NULL, "sigmoid(gate), in place of silu(gate)",
        .commands = LAYERS, .needs = OPT_GATE},

    [OPT_GAMMA] = {"gamma", "FILE", "the scale",
        .commands = RUN | FOLD, .role = PARAMETER},
    [OPT_BETA] = {"beta", "FILE", "the shift",
        .commands = RUN | FOLD, .role = PARAMETER},
    [OPT_MEAN] = {"mean", "FILE", "a mean to use in place of measuring one",
        .commands = RUN | FOLD, .role = STATISTIC},
    [OPT_VAR] = {"var", "FILE", "a variance to use, without eps",
        .commands = RUN | FOLD, .role = STATISTIC},
    [OPT_RSTD] = {"rstd", "FILE", "a ready 1 / sqrt(var + eps), in place of --var",
        .commands = RUN | FOLD, .role = STATISTIC,
        .excludes = {OPT_VAR, OPT_TRAINING, OPT_MOMENTS}},
    [OPT_MOMENTS] = {"moments", "FILE", "moments measured before, and perhaps merged",
        .commands = RUN, .role = MOMENTS},
    [OPT_RESIDUAL] = {"residual", "FILE", "added to x first",
        .commands = RUN, .role = DATA,
        .scale = OPT_RESIDUAL_SCALE, .zero_point = OPT_RESIDUAL_ZERO_POINT},
    [OPT_SKIP] = {"skip", "FILE", "added just before the activation",
        .commands = RUN, .role = DATA, .scale = OPT_SKIP_SCALE, .zero_point = OPT_SKIP_ZERO_POINT},
    [OPT_GATE] = {"gate", "FILE", "y is multiplied by silu(gate)",
        .commands = RUN, .role = DATA, .scale = OPT_GATE_SCALE, .zero_point = OPT_GATE_ZERO_POINT},
    [OPT_MASK] = {"mask", "FILE", "where it is 0, x is left out and y is 0",
        .commands = RUN, .role = MASK},
    [OPT_BIAS] = {"bias", "FILE", "the bias that goes with the weights",
        .commands = FOLD, .role = PARAMETER},

    [OPT_OUTPUT] = {"output", "FILE", "the result",
        .commands = RUN | MERGE | FOLD, .role = DATA, .flow = FORWARD_OUTPUT,
        .scale = OPT_OUTPUT_SCALE, .zero_point = OPT_OUTPUT_ZERO_POINT},
    [OPT_SUM] = {"sum", "FILE", "x + residual",
        .commands = RUN, .role = DATA, .flow = FORWARD_OUTPUT, .needs = OPT_RESIDUAL},
    [OPT_Y_SCALE] = {"y-scale", "FILE", "a scale found for each group of a quantized y",
        .commands = RUN, .role = STATISTIC, .flow = FORWARD_OUTPUT, .needs = OPT_OUTPUT_TYPE,
        .excludes = {OPT_OUTPUT_SCALE}},
    [OPT_SAVED_MEAN] = {"saved-mean", "FILE", "each group's mean",
        .commands = RUN, .role = STATISTIC, .flow = FORWARD_OUTPUT},
    [OPT_SAVED_VAR] = {"saved-var", "FILE", "each group's biased variance",
        .commands = RUN, .role = STATISTIC, .flow = FORWARD_OUTPUT},
    [OPT_SAVED_RSTD] = {"saved-rstd", "FILE", "each group's rstd",
        .commands = RUN, .role = STATISTIC, .flow = FORWARD_OUTPUT},
    [OPT_SAVED_MOMENTS] = {"saved-moments", "FILE", "each group's moments, for merge and --moments",
        .commands = RUN, .role = MOMENTS, .flow = FORWARD_OUTPUT},
    [OPT_FOLDED_BIAS] = {"folded-bias", "FILE", "the new bias",
        .commands = FOLD, .role = PARAMETER, .flow = FORWARD_OUTPUT},

    [OPT_TRAINING] = {"training", NULL, "measure x, and keep running statistics",
        .commands = LAYERS},
    [OPT_NEW_MEAN] = {"new-mean", "FILE", "out: the running mean, from --mean or from 0",
        .commands = RUN, .role = STATISTIC, .flow = FORWARD_OUTPUT, .needs = OPT_TRAINING},
    [OPT_NEW_VAR] = {"new-var", "FILE", "out: the running variance, from --var or from 1",
        .commands = RUN, .role = STATISTIC, .flow = FORWARD_OUTPUT, .needs = OPT_TRAINING},
    [OPT_MOMENTUM] = {"momentum", "M", "the weight of this batch, 0 to 1 (0.1)",
        .commands = LAYERS},
    [OPT_BIASED] = {"biased", NULL, "no factor n / (n - 1) in the running variance",
        .commands = LAYERS},
    [OPT_SKIP_NONFINITE] = {"skip-nonfinite", NULL,
        "keep old running values if new ones are not finite",
        .commands = LAYERS},

    [OPT_DY] = {"dy", "FILE", "in: the gradient of y",
        .commands = RUN, .role = DATA},
    [OPT_DSUM] = {"dsum", "FILE", "in: the gradient of x + residual, added to dx",
        .commands = RUN, .role = DATA, .needs = OPT_DX},
    [OPT_DX] = {"dx", "FILE", "out: the gradient of x, and of the residual",
        .commands = RUN, .role = DATA, .flow = BACKWARD_OUTPUT, .needs = OPT_DY},
    [OPT_DGAMMA] = {"dgamma", "FILE", "out: the gradient of gamma",
        .commands = RUN, .role = PARAMETER, .flow = BACKWARD_OUTPUT, .needs = OPT_DY},
    [OPT_DBETA] = {"dbeta", "FILE", "out: the gradient of beta",
        .commands = RUN, .role = PARAMETER, .flow = BACKWARD_OUTPUT, .needs = OPT_DY},
    [OPT_DSKIP] = {"dskip", "FILE", "out: the gradient of the skip",
        .commands = RUN, .role = DATA, .flow = BACKWARD_OUTPUT, .needs = OPT_DY},
    [OPT_DGATE] = {"dgate", "FILE", "out: the gradient of the gate",
        .commands = RUN, .role = DATA, .flow = BACKWARD_OUTPUT, .needs = OPT_DY},
    [OPT_ACCUMULATE] = {"accumulate", "LIST", "add to the files of dx,dgamma,dbeta,dskip,dgate",
        .commands = RUN},
    [OPT_FROZEN_STATISTICS] = {"frozen-statistics", NULL, "treat measured statistics as constants",
        .commands = LAYERS},
    [OPT_FROM_Y] = {"from-y", NULL, "X.npy holds y; the statistics are those saved",
        .commands = RUN, .needs = OPT_DY, .excludes = {OPT_TRAINING}},
    [OPT_PARTIAL_SUMS] = {"partial-sums", "FILE", "out: this part's sums, for merge",
        .commands = RUN, .role = SUMS, .flow = BACKWARD_OUTPUT, .needs = OPT_DY},
    [OPT_TOTAL_SUMS] = {"total-sums", "FILE", "in: the merged sums of all parts",
        .commands = RUN, .role = SUMS, .needs = OPT_DX},

    [OPT_TYPE] = {"type", "TYPE", "the type that the data is held in",
        .commands = LAYERS},
    [OPT_OUTPUT_TYPE] = {"output-type", "TYPE", "the type of y (that of x)",
        .commands = LAYERS, .needs = OPT_OUTPUT},
    [OPT_SUM_TYPE] = {"sum-type", "TYPE", "the type of x + residual (that of x)",
        .commands = LAYERS, .needs = OPT_SUM},
    [OPT_SCALE] = {"scale", "S", "x is quantized: q means (q - Z) * S",
        .commands = RUN, .excludes = {OPT_DY}},
    [OPT_ZERO_POINT] = {"zero-point", "Z", "its zero point (0)",
        .commands = RUN, .needs = OPT_SCALE},
    [OPT_OUTPUT_SCALE] = {"output-scale", "S", "y is quantized",
        .commands = RUN, .needs = OPT_OUTPUT},
    [OPT_OUTPUT_ZERO_POINT] = {"output-zero-point", "Z", "its zero point (0)",
        .commands = RUN, .needs = OPT_OUTPUT_SCALE},
    [OPT_RESIDUAL_SCALE] = {"residual-scale", "S", "the residual is quantized",
        .commands = RUN, .needs = OPT_RESIDUAL},
    [OPT_RESIDUAL_ZERO_POINT] = {"residual-zero-point", "Z", "its zero point (0)",
        .commands = RUN, .needs = OPT_RESIDUAL_SCALE},
    [OPT_SKIP_SCALE] = {"skip-scale", "S", "the skip is quantized",
        .commands = RUN, .needs = OPT_SKIP},
    [OPT_SKIP_ZERO_POINT] = {"skip-zero-point", "Z", "its zero point (0)",
        .commands = RUN, .needs = OPT_SKIP_SCALE},
    [OPT_GATE_SCALE] = {"gate-scale", "S", "the gate is quantized",
        .commands = RUN, .needs = OPT_GATE},
    [OPT_GATE_ZERO_POINT] = {"gate-zero-point", "Z", "its zero point (0)",
        .commands = RUN, .needs = OPT_GATE_SCALE},

    [OPT_THREADS] = {"threads", "N", "the most threads to use ('info' has the default)",
        .commands = LAYERS | FOLD},
    [OPT_HELP] = {"help", NULL, "show this help",
        .commands = LAYERS | MERGE | FOLD | INFO},
};
/* clang-format on */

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
