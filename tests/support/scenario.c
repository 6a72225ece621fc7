/* The named layers as scenarios. */
#include "scenario.h"

#include "estimate.h"
#include "harness.h"

#include <string.h>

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
