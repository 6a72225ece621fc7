/* The named layers, and the options that adjust them. */
#include "layer.h"

#include "fail.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH, INSTANCE, MVN, GROUP, LAYER, RMS, L2 };

static normkit_op named_op(int name, const command_line *line) {
    const bool across = line->text[OPT_ACROSS_CHANNELS] != NULL;
    if (across && name != MVN) fail(BAD_USAGE, "--across-channels is only for mvn");
    if (line->text[OPT_MEAN_ONLY] && (name == RMS || name == L2))
        fail(BAD_USAGE, "--mean-only cannot go with rms or l2, which take no mean");
    if (name == GROUP && !line->text[OPT_GROUPS]) fail(BAD_USAGE, "group needs --groups");
    switch (name) {
    case BATCH: return normkit_batch_norm();
    case INSTANCE: return normkit_instance_norm();
    case MVN: return across ? normkit_mvn_across_channels() : normkit_mvn();
    case GROUP: return normkit_group_norm(1);
    case LAYER: return normkit_layer_norm();
    case RMS: return normkit_rms_norm();
    default: return normkit_l2_norm();
    }
}

static normkit_axes axes_from_option(const command_line *line, option_id id,
                                     normkit_axes fallback) {
    if (!line->text[id]) return fallback;
    int64_t values[NORMKIT_MAX_RANK];
    normkit_axes axes = {.count = option_integers(line, id, ',', -NORMKIT_MAX_RANK,
                                                  NORMKIT_MAX_RANK - 1, values, NORMKIT_MAX_RANK)};
    for (int i = 0; i < axes.count; i++) axes.axis[i] = (int32_t)values[i];
    return axes;
}

static normkit_activation parse_activation(const char *text) {
    enum { MOST_KINDS = 32 };
    static const int parameter_counts[MOST_KINDS] = {
        [NORMKIT_CLAMP] = 2, [NORMKIT_LEAKY_RELU] = 1, [NORMKIT_ELU] = 1, [NORMKIT_SELU] = 2};
    const char *names[MOST_KINDS + 1] = {NULL};
    for (int kind = 0; kind < MOST_KINDS; kind++) names[kind] = normkit_activation_name(kind);

    const int kind = choose("--activation", text, ":", names), most = parameter_counts[kind];
    normkit_activation activation = normkit_activation_of(kind);
    const char *at = text + strlen(names[kind]);
    for (int i = 0; i < most && *at == (i ? ',' : ':'); i++) {
        char *end;
        *(i ? &activation.b : &activation.a) = strtod(at + 1, &end);
        if (end == at + 1) break;
        at = end;
    }
    static const char *const forms[] = {"takes no numbers", "takes one number, as NAME:A",
                                        "takes up to two numbers, as NAME:A,B"};
    if (*at) fail(BAD_USAGE, "--activation is '%s', but %s %s", text, names[kind], forms[most]);
    /* Whoever writes clamp:0 does not mean the default maximum of 1. */
    if (kind == NORMKIT_CLAMP && strchr(text, ':') && !strchr(text, ','))
        fail(BAD_USAGE, "--activation is '%s', but clamp takes both ends, such as 0,6 or 0,inf",
             text);
    return activation;
}

static uint32_t flags_from_options(const command_line *line) {
    static const uint32_t flags[OPTION_COUNT] = {
        [OPT_GAMMA_PLUS_ONE] = NORMKIT_GAMMA_PLUS_ONE,
        [OPT_PARAMETERS_PER_GROUP] = NORMKIT_PARAMETERS_PER_GROUP,
        [OPT_GATE_FIRST] = NORMKIT_GATE_FIRST,
        [OPT_GATE_SIGMOID] = NORMKIT_GATE_SIGMOID,
        [OPT_BIASED] = NORMKIT_BIASED_RUNNING_VAR,
        [OPT_SKIP_NONFINITE] = NORMKIT_SKIP_NONFINITE,
        [OPT_FROZEN_STATISTICS] = NORMKIT_FROZEN_STATISTICS,
    };
    uint32_t set = 0;
    for (int id = 0; id < OPTION_COUNT; id++)
        if (line->text[id]) set |= flags[id];
    return set;
}

layer_spec layer_from_options(const command_line *line, const char *name) {
    static const char *const names[] = {"batch", "instance", "mvn", "group",
                                        "layer", "rms",      "l2",  NULL};
    static const char *const layouts[] = {"nchw", "nhwc", NULL};
    static const char *const eps_modes[] = {[NORMKIT_EPS_INSIDE] = "inside",
                                            [NORMKIT_EPS_OUTSIDE] = "outside",
                                            [NORMKIT_EPS_FLOOR] = "floor",
                                            NULL};
    const int named = choose("OP", name, "", names);
    /* These three know nothing of channels: their parameters follow their axes. */
    const bool by_axes = named == LAYER || named == RMS || named == L2;

    normkit_op op = named_op(named, line);
    op.axes = axes_from_option(line, OPT_AXES, op.axes);
    op.parameter_axes =
        axes_from_option(line, OPT_PARAMETER_AXES, by_axes ? op.axes : op.parameter_axes);
    op.groups = option_integer(line, OPT_GROUPS, 1, INT64_MAX, op.groups);
    if (line->text[OPT_MEAN_ONLY]) op.method = NORMKIT_MEAN_ONLY;
    op.eps = option_number(line, OPT_EPS, 0, DBL_MAX, op.eps);
    op.eps_mode = option_choice(line, OPT_EPS_MODE, eps_modes, op.eps_mode);
    op.momentum = option_number(line, OPT_MOMENTUM, 0, 1, op.momentum);
    if (line->text[OPT_ACTIVATION]) op.activation = parse_activation(line->text[OPT_ACTIVATION]);
    op.flags |= flags_from_options(line);

    return (layer_spec){.op = op,
                        .is_batch = named == BATCH,
                        .channels_last = option_choice(line, OPT_LAYOUT, layouts, 0) == 1,
                        .has_gamma = named != MVN && named != L2,
                        .has_beta = named != MVN && named != L2 && named != RMS,
                        .stored_axes = by_axes || line->text[OPT_AXES],
                        .stored_parameter_axes = by_axes || line->text[OPT_PARAMETER_AXES]};
}

int32_t logical_axis(const layer_spec *layer, int32_t rank, int32_t axis) {
    if (axis < -rank || axis >= rank) return axis;
    if (axis < 0) axis += rank;
    if (!layer->channels_last || axis == 0) return axis;
    return axis == rank - 1 ? 1 : axis + 1;
}

static void make_logical(const layer_spec *layer, int32_t rank, normkit_axes *axes) {
    for (int i = 0; i < axes->count; i++) axes->axis[i] = logical_axis(layer, rank, axes->axis[i]);
}

void layer_set_rank(layer_spec *layer, int32_t rank) {
    if (layer->stored_axes) make_logical(layer, rank, &layer->op.axes);
    if (layer->stored_parameter_axes) make_logical(layer, rank, &layer->op.parameter_axes);
}
