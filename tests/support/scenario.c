/* The named layers as scenarios, and a scenario in one line. */
#include "scenario.h"

#include "estimate.h"
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *const role_names[ROLES] = {"",
                                       "x",
                                       "residual",
                                       "skip",
                                       "gate",
                                       "dy",
                                       "dsum",
                                       "mask",
                                       "gamma",
                                       "beta",
                                       "given.mean",
                                       "given.var",
                                       "given.rstd",
                                       "given.moments",
                                       "y",
                                       "sum",
                                       "y_scale",
                                       "saved.mean",
                                       "saved.var",
                                       "saved.rstd",
                                       "saved.moments",
                                       "running_mean",
                                       "running_var",
                                       "dx",
                                       "dskip",
                                       "dgate",
                                       "dgamma",
                                       "dbeta",
                                       "sums"};

const normkit_dtype float_types[FLOAT_TYPES] = {NORMKIT_F32, NORMKIT_F64, NORMKIT_F16,
                                                NORMKIT_BF16};

const everyday_layer everyday_layers[EVERYDAY_LAYERS] = {
    {LAYER, DENSE, ROWS_LOOP},
    {RMS, DENSE, ROWS_LOOP},
    {L2, DENSE, ROWS_LOOP},
    {BATCH, DENSE, PLANES_LOOP},
    {INSTANCE, DENSE, PLANES_LOOP},
    {GROUP, DENSE, PLANES_LOOP},
    {BATCH, CHANNELS_LAST, COLUMNS_LOOP},
    {GROUP, CHANNELS_LAST, COLUMNS_LOOP},
    {LAYER_OVER_CHANNELS, DENSE, ACROSS_LOOP},
};

static normkit_op op_of(layer kind) {
    normkit_op op = normkit_mvn();
    switch (kind) {
    case BATCH: return normkit_batch_norm();
    case INSTANCE: return normkit_instance_norm();
    case GROUP: return normkit_group_norm(2);
    case MVN_ACROSS: return normkit_mvn_across_channels();
    case MEAN_ONLY: op.method = NORMKIT_MEAN_ONLY; return op;
    case LAYER: return normkit_layer_norm();
    case LAYER_OVER_CHANNELS:
        return normkit_over(normkit_layer_norm(), normkit_axes_of(1, (const int32_t[]){1}));
    case RMS: return normkit_rms_norm();
    case L2: return normkit_l2_norm();
    default: return op;
    }
}

normkit_dtype parameter_type(normkit_dtype dtype) { return compute_type(dtype); }

scenario training_scenario(layer kind, normkit_dtype dtype, layout order, int rank,
                           const int64_t *shape) {
    static const char *const names[LAYERS] = {
        "batch",      "instance",  "group", "mvn",
        "mvn-across", "mean-only", "layer", "layer-over-channels",
        "rms",        "l2"};
    scenario s = {
        .name = names[kind], .seed = case_seed(), .op = op_of(kind), .rank = rank, .spread = 1};
    for (int axis = 0; axis < rank; axis++) s.shape[axis] = shape[axis];
    operand data = {.dtype = dtype, .layout = order};
    operand parameter = {.dtype = parameter_type(dtype)};
    s.operands[X] = s.operands[Y] = s.operands[DY] = s.operands[DX] = data;
    s.operands[GAMMA] = s.operands[BETA] = s.operands[DGAMMA] = s.operands[DBETA] = parameter;
    s.operands[SAVED_MOMENTS].dtype = NORMKIT_F64;
    return s;
}

scenario scenario_with_groups(layer kind, normkit_dtype dtype, layout order, int64_t group_count,
                              int64_t group_size) {
    int64_t samples = group_count % 2 ? 1 : 2;
    int64_t runs = group_size % 4 ? 1 : 4;
    int64_t per_sample = group_count / samples;
    scenario s = training_scenario(kind, dtype, order, 3,
                                   (const int64_t[]){samples, per_sample, group_size});
    const int64_t shapes[LAYERS][3] = {[BATCH] = {runs, group_count, group_size / runs},
                                       [GROUP] = {samples, per_sample * runs, group_size / runs},
                                       [MVN_ACROSS] = {group_count, runs, group_size / runs},
                                       [LAYER_OVER_CHANNELS] = {samples, group_size, per_sample}};
    if (shapes[kind][0]) memcpy(s.shape, shapes[kind], sizeof shapes[kind]);
    if (kind == GROUP) s.op.groups = per_sample;
    return s;
}

void drop_backward(scenario *s) {
    s->operands[DY].dtype = s->operands[DSUM].dtype = NORMKIT_ABSENT;
    for (role r = DX; r < ROLES; r++) s->operands[r].dtype = NORMKIT_ABSENT;
}

void drop_parameters(scenario *s) {
    s->operands[GAMMA].dtype = s->operands[DGAMMA].dtype = NORMKIT_ABSENT;
    s->operands[BETA].dtype = s->operands[DBETA].dtype = NORMKIT_ABSENT;
}

void give_statistics(scenario *s) {
    operand statistic = {.dtype = parameter_type(s->operands[X].dtype)};
    normkit_method method = s->op.method;
    if (method != NORMKIT_RMS && method != NORMKIT_L2) s->operands[GIVEN_MEAN] = statistic;
    if (method != NORMKIT_MEAN_ONLY) s->operands[GIVEN_VAR] = statistic;
    for (role r = SAVED_MEAN; r <= RUNNING_VAR; r++) s->operands[r].dtype = NORMKIT_ABSENT;
}

geometry scenario_geometry(const scenario *s) {
    normkit_view x = {.dtype = s->operands[X].dtype, .rank = s->rank};
    for (int axis = 0; axis < s->rank; axis++) x.shape[axis] = s->shape[axis];
    return geometry_of(s->op, x);
}

static void print_axes(FILE *line, const char *name, normkit_axes axes) {
    fprintf(line, " %s=%s{", name, axes.complement ? "except" : "");
    for (int i = 0; i < axes.count; i++) fprintf(line, "%s%d", i ? "," : "", axes.axis[i]);
    fprintf(line, "}");
}

static void print_op(FILE *line, normkit_op op) {
    static const char *const methods[] = {"", " mean-only", " rms", " l2"};
    static const char *const modes[] = {"", ":outside", ":floor"};
    static const char *const flags[] = {"1+gamma", "per-group",  "biased", "skip-nonfinite",
                                        "frozen",  "gate-first", "sigmoid"};
    print_axes(line, "axes", op.axes);
    print_axes(line, "parameters", op.parameter_axes);
    if (op.groups > 1) fprintf(line, " groups=%" PRId64, op.groups);
    fprintf(line, "%s eps=%g%s", methods[op.method], op.eps, modes[op.eps_mode]);
    if (op.activation.kind) {
        fprintf(line, " %s(%g,%g)", normkit_activation_name(op.activation.kind), op.activation.a,
                op.activation.b);
    }
    for (int bit = 0; bit < COUNT_OF(flags); bit++) {
        if (op.flags >> bit & 1) fprintf(line, " %s", flags[bit]);
    }
}

static void print_operand(FILE *line, const scenario *s, role r) {
    const operand *o = &s->operands[r];
    if (s->overwrites[r]) {
        fprintf(line, " %s=%s", role_names[r], role_names[s->overwrites[r]]);
        return;
    }
    fprintf(line, " %s:%s", role_names[r], normkit_dtype_name(o->dtype));
    if (o->layout != DENSE) fprintf(line, ":%s", layout_names[o->layout]);
    if (o->form == SCALAR) fprintf(line, ":scalar");
    if (o->form == AS_PARAMETERS) fprintf(line, ":as-parameters");
    if (o->form != FULL_RANK) return;
    fprintf(line, ":");
    for (int axis = 0; axis < s->rank; axis++) fputc(o->shared_axes >> axis & 1 ? '1' : 'n', line);
}

void describe_scenario(const scenario *s) {
    static const char *const recalls[] = {"", " from-var", " from-rstd", " measure-again"};
    char text[1024] = "";
    FILE *line = fmemopen(text, sizeof text - 1, "w");
    if (!EXPECT(line != NULL)) return;
    fprintf(line, "%s ", s->name);
    for (int axis = 0; axis < s->rank; axis++) {
        fprintf(line, "%s%" PRId64, axis ? "x" : "", s->shape[axis]);
    }
    print_op(line, s->op);
    fprintf(line, " |");
    for (role r = X; r < ROLES; r++) {
        if (s->operands[r].dtype) print_operand(line, s, r);
    }
    fprintf(line, s->mixed ? " | mixed" : " | %g+-%g", s->center, s->spread);
    if (s->gate_spread != 0) fprintf(line, " gate=+-%g", s->gate_spread);
    if (s->accumulate) fprintf(line, " accumulate=%u", s->accumulate);
    if (s->apart) fprintf(line, " apart=%d", s->apart_axis);
    fprintf(line, "%s%s%s %s threads=%d%s%s", recalls[s->recall], s->from_y ? " from-y" : "",
            s->from_sum ? " from-sum" : "", placement_names[s->placement], s->threads,
            s->shuffled ? " shuffled" : "", s->workspace ? " workspace" : "");
    fclose(line);
    describe_case("%s", text);
}
