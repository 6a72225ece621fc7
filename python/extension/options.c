/* Builds an operation from keyword values. Defaults and range checks are left to the library. */
#include "extension.h"

#include <stdio.h>

const char *const option_names[OPTION_COUNT] = {
    [OPTION_LAYER] = "layer",
    [OPTION_GROUPS] = "groups",
    [OPTION_AXES] = "axes",
    [OPTION_LAST_AXES] = "last_axes",
    [OPTION_PARAMETER_AXES] = "parameter_axes",
    [OPTION_CHANNEL_AXIS] = "channel_axis",
    [OPTION_METHOD] = "method",
    [OPTION_EPS] = "eps",
    [OPTION_EPS_MODE] = "eps_mode",
    [OPTION_MOMENTUM] = "momentum",
    [OPTION_ACTIVATION] = "activation",
    [OPTION_GAMMA_PLUS_ONE] = "gamma_plus_one",
    [OPTION_PARAMETERS_PER_GROUP] = "parameters_per_group",
    [OPTION_BIASED_RUNNING_VAR] = "biased_running_var",
    [OPTION_SKIP_NONFINITE] = "skip_nonfinite",
    [OPTION_FROZEN_STATISTICS] = "frozen_statistics",
    [OPTION_GATE_FIRST] = "gate_first",
    [OPTION_GATE_ACTIVATION] = "gate_activation",
    [OPTION_THREADS] = "threads",
    [OPTION_CHECK_ONLY] = "check_only",
    [OPTION_ACCUMULATE] = "accumulate",
    [OPTION_EXCHANGE] = "exchange",
    [OPTION_CUDA] = "cuda",
};

static normkit_op one_group_norm(void) { return normkit_group_norm(1); }

static const struct {
    const char *name;
    normkit_op (*make)(void);
} layers[] = {
    {"layer", normkit_layer_norm}, {"rms", normkit_rms_norm},
    {"batch", normkit_batch_norm}, {"instance", normkit_instance_norm},
    {"group", one_group_norm},     {"l2", normkit_l2_norm},
    {"mvn", normkit_mvn},          {"mvn_across_channels", normkit_mvn_across_channels},
};

static const struct {
    int option;
    uint32_t bit;
} flags[] = {
    {OPTION_GAMMA_PLUS_ONE, NORMKIT_GAMMA_PLUS_ONE},
    {OPTION_PARAMETERS_PER_GROUP, NORMKIT_PARAMETERS_PER_GROUP},
    {OPTION_BIASED_RUNNING_VAR, NORMKIT_BIASED_RUNNING_VAR},
    {OPTION_SKIP_NONFINITE, NORMKIT_SKIP_NONFINITE},
    {OPTION_FROZEN_STATISTICS, NORMKIT_FROZEN_STATISTICS},
    {OPTION_GATE_FIRST, NORMKIT_GATE_FIRST},
};

/* Names the choice of that number, or gives NULL past the last. */
typedef const char *(*namer)(int32_t choice);

static const char *layer_name(int32_t choice) {
    return choice < COUNT_OF(layers) ? layers[choice].name : NULL;
}

static const char *method_name(int32_t method) {
    static const char *const names[] = {"mean_variance", "mean_only", "rms", "l2", NULL};
    return names[method];
}

static const char *eps_mode_name(int32_t mode) {
    static const char *const names[] = {"inside", "outside", "floor", NULL};
    return names[mode];
}

static const char *gate_activation_name(int32_t is_sigmoid) {
    static const char *const names[] = {"silu", "sigmoid", NULL};
    return names[is_sigmoid];
}

static bool refuse_type(int option, const char *expected, PyObject *value) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s must be %s, not %R", option_names[option], expected, value);
    return false;
}

static bool read_choice(PyObject *value, int option, namer name_of, int32_t *choice) {
    if (!value) return true;
    if (!PyUnicode_Check(value)) return refuse_type(option, "a name", value);
    for (*choice = 0; name_of(*choice); ++*choice)
        if (PyUnicode_CompareWithASCIIString(value, name_of(*choice)) == 0) return true;
    char known[256];
    size_t used = 0;
    for (int32_t i = 0; name_of(i) && used < sizeof known; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, i ? ", %s" : "%s", name_of(i));
    PyErr_Format(PyExc_ValueError, "%s is %R but must be one of %s", option_names[option], value,
                 known);
    return false;
}

static bool read_number(PyObject *value, int option, double *number) {
    if (!value) return true;
    *number = PyFloat_AsDouble(value);
    return *number != -1.0 || !PyErr_Occurred() || refuse_type(option, "a number", value);
}

static bool read_integer(PyObject *value, int option, int64_t limit, int64_t *integer) {
    if (!value) return true;
    int overflow;
    *integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (*integer == -1 && PyErr_Occurred()) return refuse_type(option, "an integer", value);
    if (!overflow && *integer <= limit && *integer >= -limit) return true;
    PyErr_Format(PyExc_ValueError, "%s is %S, which is out of range", option_names[option], value);
    return false;
}

static bool read_int32(PyObject *value, int option, int32_t *narrow) {
    int64_t wide = *narrow;
    if (!read_integer(value, option, INT32_MAX, &wide)) return false;
    *narrow = (int32_t)wide;
    return true;
}

bool read_int32_option(PyObject *const *options, int option, int32_t *value) {
    return read_int32(options[option], option, value);
}

static bool read_axes(PyObject *value, int option, normkit_axes *axes) {
    *axes = (normkit_axes){.count = 1};
    PyObject *items = PyLong_Check(value) ? NULL : PySequence_Tuple(value);
    if (!items) {
        PyErr_Clear();
        return read_int32(value, option, &axes->axis[0]);
    }
    Py_ssize_t count = PyTuple_Size(items);
    bool ok = count <= NORMKIT_MAX_RANK;
    if (!ok)
        PyErr_Format(PyExc_ValueError, "%s names %zd axes but the limit is %d",
                     option_names[option], count, NORMKIT_MAX_RANK);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = read_int32(PyTuple_GetItem(items, i), option, &axes->axis[i]);
    axes->count = (int32_t)count;
    Py_DECREF(items);
    return ok;
}

static int parameter_count(normkit_activation_kind kind) {
    if (kind == NORMKIT_CLAMP || kind == NORMKIT_SELU) return 2;
    return kind == NORMKIT_LEAKY_RELU || kind == NORMKIT_ELU;
}

/* A name, or a tuple of a name and its first parameters. */
static bool read_activation(PyObject *value, normkit_activation *activation) {
    if (!value) return true;
    Py_ssize_t items = PyTuple_Check(value) ? PyTuple_Size(value) : 0;
    PyObject *name = items ? PyTuple_GetItem(value, 0) : value;
    if (!PyUnicode_Check(name))
        return refuse_type(OPTION_ACTIVATION, "a name, or a tuple such as ('clamp', 0, 6)", value);
    normkit_activation_kind kind = NORMKIT_NO_ACTIVATION;
    if (!read_choice(name, OPTION_ACTIVATION, normkit_activation_name, &kind)) return false;
    if (items - 1 > parameter_count(kind)) {
        PyErr_Format(PyExc_ValueError, "activation %R has %d parameters but was given %zd", name,
                     parameter_count(kind), items - 1);
        return false;
    }
    *activation = normkit_activation_of(kind);
    return read_number(items > 1 ? PyTuple_GetItem(value, 1) : NULL, OPTION_ACTIVATION,
                       &activation->a) &&
           read_number(items > 2 ? PyTuple_GetItem(value, 2) : NULL, OPTION_ACTIVATION,
                       &activation->b);
}

/* As normkit_over does, naming the axes makes them the parameter axes too. */
static bool read_op_axes(PyObject *const *options, normkit_op *op) {
    if (options[OPTION_LAST_AXES]) {
        int32_t count = 0;
        if (!read_int32_option(options, OPTION_LAST_AXES, &count)) return false;
        op->axes = op->parameter_axes = normkit_last_axes(count);
    }
    if (options[OPTION_AXES]) {
        if (!read_axes(options[OPTION_AXES], OPTION_AXES, &op->axes)) return false;
        op->parameter_axes = op->axes;
    }
    return !options[OPTION_PARAMETER_AXES] ||
           read_axes(options[OPTION_PARAMETER_AXES], OPTION_PARAMETER_AXES, &op->parameter_axes);
}

bool read_op(PyObject *const *options, normkit_op *op) {
    int32_t layer = 0;
    if (!read_choice(options[OPTION_LAYER] ? options[OPTION_LAYER] : Py_None, OPTION_LAYER,
                     layer_name, &layer))
        return false;
    *op = layers[layer].make();
    for (int i = 0; i < COUNT_OF(flags); i++) {
        int set = options[flags[i].option] ? PyObject_IsTrue(options[flags[i].option]) : 0;
        if (set < 0) return false;
        if (set) op->flags |= flags[i].bit;
    }
    int32_t is_sigmoid = 0;
    if (!read_choice(options[OPTION_GATE_ACTIVATION], OPTION_GATE_ACTIVATION, gate_activation_name,
                     &is_sigmoid))
        return false;
    if (is_sigmoid) op->flags |= NORMKIT_GATE_SIGMOID;
    return read_op_axes(options, op) &&
           read_integer(options[OPTION_GROUPS], OPTION_GROUPS, INT64_MAX, &op->groups) &&
           read_choice(options[OPTION_METHOD], OPTION_METHOD, method_name, &op->method) &&
           read_choice(options[OPTION_EPS_MODE], OPTION_EPS_MODE, eps_mode_name, &op->eps_mode) &&
           read_number(options[OPTION_EPS], OPTION_EPS, &op->eps) &&
           read_number(options[OPTION_MOMENTUM], OPTION_MOMENTUM, &op->momentum) &&
           read_activation(options[OPTION_ACTIVATION], &op->activation);
}
