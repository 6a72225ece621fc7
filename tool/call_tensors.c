/* The shapes and types of a call's tensors, and the step from stored axes to logical ones. */
#include "call.h"

#include "fail.h"

/* Bit a stands for logical axis a. */
typedef unsigned axis_set;
enum { CHANNELS = 1 << 1 };

static axis_set set_of(normkit_axes axes, int32_t rank) {
    axis_set set = 0;
    for (int i = 0; i < axes.count; i++) {
        const int32_t axis = axes.axis[i] < 0 ? axes.axis[i] + rank : axes.axis[i];
        if (axis >= 0 && axis < rank) set |= 1U << axis;
    }
    return axes.complement ? set ^ ((1U << rank) - 1) : set;
}

/* Whether statistics count runs of channels. They do for --groups 1 too, to keep their rank. */
static bool is_cut(const layer_call *call) {
    return call->line->text[OPT_GROUPS] &&
           (set_of(call->layer.op.axes, call->arrays[OPT_X].rank) & CHANNELS);
}

/* The axes of x that a tensor lies along, in the usual shape for its role. */
static axis_set usual_axes(const layer_call *call, option_id id) {
    const normkit_op *op = &call->layer.op;
    const int32_t rank = call->arrays[OPT_X].rank;
    const axis_set all = (1U << rank) - 1, parameters = set_of(op->parameter_axes, rank);
    const axis_set kept = all ^ set_of(op->axes, rank);
    const bool running = id == OPT_NEW_MEAN || id == OPT_NEW_VAR;
    switch (option_specs[id].role) {
    case PARAMETER: return parameters;
    case STATISTIC:
        if (running && (parameters & ~kept) == 0) return parameters;
        return is_cut(call) ? kept | CHANNELS : kept;
    default: return all;
    }
}

/* The axes of x that an array of this tensor's rank lies along; none if no rule fits it. */
static axis_set actual_axes(const layer_call *call, option_id id) {
    const option_id forms[] = {OPT_X, id, OPT_MEAN, OPT_GAMMA};
    const tensor_role role = option_specs[id].role;
    const int form_count = role == STATISTIC ? 4 : role == MOMENTS || role == SUMS ? 0 : 2;
    for (int i = 0; i < form_count; i++) {
        const axis_set axes = usual_axes(call, forms[i]);
        if (__builtin_popcount(axes) == call->arrays[id].rank) return axes;
    }
    return 0;
}

normkit_view call_view(const layer_call *call, option_id id) {
    if (!call->arrays[id].data) return (normkit_view){0};
    const normkit_view stored = npy_view(&call->arrays[id]);
    normkit_view view = stored;
    /* Some exporters store a scalar as one element. */
    if (option_specs[id].role == PARAMETER && view.rank == 1 && view.shape[0] == 1) view.rank = 0;

    const axis_set axes = call->layer.channels_last && view.rank ? actual_axes(call, id) : 0;
    if (axes & CHANNELS) {
        const int place = (int)(axes & 1); /* Channels follow the batch axis, if there is one. */
        for (int axis = place; axis < view.rank; axis++) {
            const int from = axis == place ? view.rank - 1 : axis - 1;
            view.shape[axis] = stored.shape[from];
            view.strides[axis] = stored.strides[from];
        }
    }
    if (!call->line->text[option_specs[id].scale]) return view;
    return normkit_quantized(view, call->scales[id], call->zero_points[id]);
}

void call_allocate(const layer_call *call, option_id id, npy_array *array) {
    npy_error error;
    const char *file = call->line->text[id];
    if (!npy_allocate(array, &error))
        fail(BAD_INPUT, "%s: %s", file ? file : "a tensor", error.text);
}

void call_add(layer_call *call, option_id id, npy_type type) {
    const normkit_op *op = &call->layer.op;
    const tensor_role role = option_specs[id].role;
    const npy_array *x = &call->arrays[OPT_X];
    npy_array array = {.type = type};
    if (role == MOMENTS || role == SUMS) {
        array.rank = 2;
        array.shape[0] = normkit_group_count(*op, call_view(call, OPT_X));
        array.shape[1] = role == MOMENTS ? MOMENTS_WIDTH : SUMS_WIDTH;
    } else {
        const axis_set axes = usual_axes(call, id);
        /* A mask leaves out whole pixels or tokens, not single channels. */
        const axis_set flat = role == MASK ? usual_axes(call, OPT_GAMMA) : 0;
        const bool cut = role == STATISTIC
                             ? is_cut(call)
                             : role == PARAMETER && (op->flags & NORMKIT_PARAMETERS_PER_GROUP);
        for (int32_t stored = 0; stored < x->rank; stored++) {
            const axis_set axis = 1U << logical_axis(&call->layer, x->rank, stored);
            const int64_t extent = cut && axis == CHANNELS ? op->groups : x->shape[stored];
            if (axes & axis) array.shape[array.rank++] = flat & axis ? 1 : extent;
        }
    }
    call_allocate(call, id, &array);
    call->arrays[id] = array;
}

npy_type call_wide_type(const layer_call *call) {
    return call->arrays[OPT_X].type == NPY_F64 ? NPY_F64 : NPY_F32;
}

npy_type call_type_option(const layer_call *call, option_id id, npy_type fallback) {
    if (!call->line->text[id]) return fallback;
    static const normkit_dtype types[] = {NORMKIT_F32,  NORMKIT_F64,       NORMKIT_F16,
                                          NORMKIT_BF16, NORMKIT_S8,        NORMKIT_U8,
                                          NORMKIT_S16,  NORMKIT_F8_E4M3FN, NORMKIT_F8_E5M2};
    enum { COUNT = sizeof types / sizeof *types };
    const char *names[COUNT + 1] = {NULL};
    for (int i = 0; i < COUNT; i++) names[i] = normkit_dtype_name(types[i]);
    return npy_type_of(types[option_choice(call->line, id, names, 0)]);
}

static npy_type output_type(const layer_call *call, option_id id) {
    const npy_type x = call->arrays[OPT_X].type, floating = npy_is_float(x) ? x : NPY_F32;
    const char *const *text = call->line->text;
    if (id == OPT_OUTPUT)
        return call_type_option(call, OPT_OUTPUT_TYPE,
                                text[OPT_SCALE] && !text[OPT_OUTPUT_SCALE] ? floating : x);
    if (id == OPT_SUM) return call_type_option(call, OPT_SUM_TYPE, floating);
    if (id == OPT_Y_SCALE) return NPY_F32;
    const tensor_role role = option_specs[id].role;
    return role == DATA                      ? floating
           : role == MOMENTS || role == SUMS ? NPY_F64
                                             : call_wide_type(call);
}

void call_add_output(layer_call *call, option_id id) {
    static const option_id gradient_of[OPTION_COUNT] = {[OPT_DGAMMA] = OPT_GAMMA,
                                                        [OPT_DBETA] = OPT_BETA,
                                                        [OPT_DSKIP] = OPT_SKIP,
                                                        [OPT_DGATE] = OPT_GATE};
    if (call->arrays[gradient_of[id]].data) {
        call->arrays[id] = call->arrays[gradient_of[id]];
        call_allocate(call, id, &call->arrays[id]);
    } else {
        call_add(call, id, output_type(call, id));
    }
}
