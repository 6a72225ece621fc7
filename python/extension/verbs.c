/* The library's verbs as Python functions: verb(keywords: dict, /, **more_keywords).
 *
 * A keyword is an option or a view of the verb's argument struct, and None means absent. */
#include "extension.h"

#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

enum { OUTPUT = 1 << 0, RECORDS = 1 << 1, DATA = 1 << 2, STATISTIC = 1 << 3 };

typedef struct view_field {
    const char *name;
    size_t offset;
    int roles;
} view_field;

#define FORWARD(member) offsetof(normkit_forward_args, member)
static const view_field forward_fields[] = {
    {"x", FORWARD(x), 0},
    {"out", FORWARD(y), OUTPUT | DATA},
    {"gamma", FORWARD(gamma), 0},
    {"beta", FORWARD(beta), 0},
    {"given_mean", FORWARD(given.mean), STATISTIC},
    {"given_var", FORWARD(given.var), STATISTIC},
    {"given_rstd", FORWARD(given.rstd), STATISTIC},
    {"given_moments", FORWARD(given.moments), RECORDS},
    {"saved_mean", FORWARD(saved.mean), OUTPUT | STATISTIC},
    {"saved_var", FORWARD(saved.var), OUTPUT | STATISTIC},
    {"saved_rstd", FORWARD(saved.rstd), OUTPUT | STATISTIC},
    {"saved_moments", FORWARD(saved.moments), OUTPUT | RECORDS},
    {"running_mean", FORWARD(running_mean), OUTPUT | STATISTIC},
    {"running_var", FORWARD(running_var), OUTPUT | STATISTIC},
    {"residual", FORWARD(residual), 0},
    {"sum_out", FORWARD(sum), OUTPUT},
    {"skip", FORWARD(skip), 0},
    {"mask", FORWARD(mask), 0},
    {"gate", FORWARD(gate), 0},
    {"scale_out", FORWARD(y_scale), OUTPUT | STATISTIC},
};

#define BACKWARD(member) offsetof(normkit_backward_args, member)
static const view_field backward_fields[] = {
    {"x", BACKWARD(x), 0},
    {"dy", BACKWARD(dy), 0},
    {"dx", BACKWARD(dx), OUTPUT | DATA},
    {"gamma", BACKWARD(gamma), 0},
    {"beta", BACKWARD(beta), 0},
    {"dgamma", BACKWARD(dgamma), OUTPUT},
    {"dbeta", BACKWARD(dbeta), OUTPUT},
    {"given_mean", BACKWARD(given.mean), STATISTIC},
    {"given_var", BACKWARD(given.var), STATISTIC},
    {"given_rstd", BACKWARD(given.rstd), STATISTIC},
    {"given_moments", BACKWARD(given.moments), RECORDS},
    {"saved_mean", BACKWARD(saved.mean), STATISTIC},
    {"saved_var", BACKWARD(saved.var), STATISTIC},
    {"saved_rstd", BACKWARD(saved.rstd), STATISTIC},
    {"saved_moments", BACKWARD(saved.moments), RECORDS},
    {"residual", BACKWARD(residual), 0},
    {"dsum", BACKWARD(dsum), 0},
    {"skip", BACKWARD(skip), 0},
    {"dskip", BACKWARD(dskip), OUTPUT | DATA},
    {"mask", BACKWARD(mask), 0},
    {"y", BACKWARD(y), 0},
    {"partial_sums", BACKWARD(partial_sums), OUTPUT | RECORDS},
    {"total_sums", BACKWARD(total_sums), RECORDS},
    {"gate", BACKWARD(gate), 0},
    {"dgate", BACKWARD(dgate), OUTPUT | DATA},
};

#define FOLD(member) offsetof(normkit_fold_args, member)
static const view_field fold_fields[] = {
    {"weights", FOLD(weights), 0},
    {"bias", FOLD(bias), 0},
    {"folded_weights", FOLD(folded_weights), OUTPUT},
    {"folded_bias", FOLD(folded_bias), OUTPUT},
    {"gamma", FOLD(gamma), 0},
    {"beta", FOLD(beta), 0},
    {"mean", FOLD(given.mean), 0},
    {"var", FOLD(given.var), 0},
};

enum { MOST_FIELDS = COUNT_OF(backward_fields) };

typedef struct verb_table {
    const view_field *fields;
    int field_count;
    PyObject *slots; /* From a keyword to its place in call.values. */
} verb_table;

static verb_table forward_verb = {forward_fields, COUNT_OF(forward_fields), NULL};
static verb_table backward_verb = {backward_fields, COUNT_OF(backward_fields), NULL};
static verb_table fold_verb = {fold_fields, COUNT_OF(fold_fields), NULL};

typedef struct call_state {
    const verb_table *verb;
    void *args;
    /* The options, then the verb's fields. Held, since the caller's dict is not ours to trust
     * once the GIL is released. */
    PyObject *values[OPTION_COUNT + MOST_FIELDS];
    view_owner owners[MOST_FIELDS];
    realigned realigned[MOST_FIELDS];
    normkit_op op;
    normkit_context context;
    cuda_target cuda;
} call_state;

static atomic_ullong calls_completed;

static bool prepare_verb(verb_table *verb) {
    verb->slots = PyDict_New();
    bool ok = verb->slots != NULL;
    for (int slot = 0; ok && slot < OPTION_COUNT + verb->field_count; slot++) {
        PyObject *number = PyLong_FromLong(slot);
        const char *name =
            slot < OPTION_COUNT ? option_names[slot] : verb->fields[slot - OPTION_COUNT].name;
        ok = number && PyDict_SetItemString(verb->slots, name, number) == 0;
        Py_XDECREF(number);
    }
    return ok;
}

bool prepare_verbs(void) {
    return prepare_verb(&forward_verb) && prepare_verb(&backward_verb) && prepare_verb(&fold_verb);
}

static bool take_keyword(call_state *call, PyObject *name, PyObject *value) {
    if (value == Py_None) return true;
    PyObject *slot = PyDict_GetItem(call->verb->slots, name);
    PyObject **place = slot ? &call->values[PyLong_AsLong(slot)] : NULL;
    if (!place || *place) {
        PyErr_Format(PyExc_TypeError,
                     place ? "%R is given twice" : "unexpected keyword argument %R", name);
        return false;
    }
    *place = Py_NewRef(value);
    return true;
}

static bool take_keywords(call_state *call, PyObject *const *args, Py_ssize_t count,
                          PyObject *names) {
    if (count != 1 || !PyDict_Check(args[0])) {
        PyErr_SetString(PyExc_TypeError, "expected one dict, then keywords");
        return false;
    }
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(args[0], &position, &name, &value);)
        if (!take_keyword(call, name, value)) return false;
    Py_ssize_t name_count = names ? PyTuple_Size(names) : 0;
    for (Py_ssize_t i = 0; i < name_count; i++)
        if (args[1 + i] != Py_None && !take_keyword(call, PyTuple_GetItem(names, i), args[1 + i]))
            return false;
    return true;
}

bool read_op_dict(PyObject *keywords, normkit_op *op) {
    PyObject *options[OPTION_COUNT] = {0}, *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(keywords, &position, &name, &value);) {
        PyObject *slot = value == Py_None ? NULL : PyDict_GetItem(forward_verb.slots, name);
        long option = slot ? PyLong_AsLong(slot) : OPTION_COUNT;
        if (option < OPTION_COUNT) options[option] = value;
    }
    return read_op(options, op);
}

void count_call(void) { calls_completed++; }

static normkit_view *view_in(const call_state *call, int index) {
    return (normkit_view *)((char *)call->args + call->verb->fields[index].offset);
}

static bool read_views(call_state *call) {
    PyObject *capsule = call->values[OPTION_EXCHANGE];
    const dlpack_exchange *exchange = capsule ? exchange_in(capsule) : NULL;
    if (capsule && !exchange) return false;
    if (exchange) use_pytorch_threads(&call->context);
    PyObject *cuda = exchange && call->verb != &fold_verb ? call->values[OPTION_CUDA] : NULL;
    if (cuda && !read_cuda_target(cuda, &call->cuda)) return false;
    for (int i = 0; i < call->verb->field_count; i++) {
        PyObject *object = call->values[OPTION_COUNT + i];
        const view_field *field = &call->verb->fields[i];
        if (!object) continue;
        if (cuda) {
            if (!view_of_cuda_tensor(object, field->name, exchange, &call->cuda, view_in(call, i)))
                return false;
        } else if (!(exchange ? view_of_tensor(object, field->name, exchange, view_in(call, i))
                              : view_of_array(object, field->name, field->roles & OUTPUT,
                                              &call->owners[i], view_in(call, i))) ||
                   !realign(view_in(call, i), field->roles & OUTPUT, &call->realigned[i])) {
            return false;
        }
        /* normkit.torch passes only results that it has just made. */
        if (exchange && !cuda && field->roles == (OUTPUT | DATA))
            prefer_huge_pages(view_in(call, i));
    }
    return true;
}

static bool check_overlap(const call_state *call) {
    const view_field *fields = call->verb->fields;
    for (int output = 0; output < call->verb->field_count; output++) {
        if (!(fields[output].roles & OUTPUT) || !view_in(call, output)->dtype) continue;
        for (int other = 0; other < call->verb->field_count; other++) {
            if (!view_in(call, other)->dtype ||
                !overlap_with_a_shift(view_in(call, output), view_in(call, other)))
                continue;
            PyErr_Format(PyExc_ValueError, "%s overlaps %s", fields[output].name,
                         fields[other].name);
            return false;
        }
    }
    return true;
}

static bool begin(call_state *call, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    call->context.size = sizeof call->context;
    return take_keywords(call, args, count, names) && read_op(call->values, &call->op) &&
           read_int32_option(call->values, OPTION_THREADS, &call->context.threads) &&
           read_int32_option(call->values, OPTION_CHECK_ONLY, &call->context.check_only) &&
           read_views(call) && check_overlap(call);
}

static void release(call_state *call) {
    for (int i = 0; i < call->verb->field_count; i++) {
        Py_XDECREF(call->owners[i].capsule);
        if (call->realigned[i].copy) PyMem_Free(call->realigned[i].copy);
    }
    for (int i = 0; i < COUNT_OF(call->values); i++) Py_XDECREF(call->values[i]);
}

static void move_to_second(int64_t *values, int32_t from) {
    int64_t moved = values[from];
    if (from == 0)
        values[0] = values[1];
    else
        memmove(values + 2, values + 1, (size_t)(from - 1) * sizeof *values);
    values[1] = moved;
}

static bool keeps_batch_axis(const normkit_axes *axes) {
    return axes->complement && axes->count > 0 && axes->axis[0] == 0;
}

/* The library has channels on axis 1, so each view of x's rank is permuted to put them there. */
static bool apply_channel_axis(call_state *call, int32_t rank) {
    int32_t asked = 1;
    if (!read_int32_option(call->values, OPTION_CHANNEL_AXIS, &asked)) return false;
    int32_t axis = asked < 0 ? asked + rank : asked;
    if (asked == 1 || axis == 1) return true;
    if (rank < 2 || axis < 0 || axis >= rank) {
        PyErr_Format(PyExc_ValueError, "channel_axis is %d but x has rank %d", asked, rank);
        return false;
    }
    /* Axes that the caller numbered would mean others once x is permuted. */
    if (!call->op.axes.complement || call->values[OPTION_PARAMETER_AXES]) {
        PyErr_SetString(PyExc_ValueError,
                        "channel_axis cannot go with axes or parameter_axes, or with layer, rms or "
                        "l2; move the channels to axis 1 with numpy.moveaxis instead");
        return false;
    }
    if (axis == 0 && keeps_batch_axis(&call->op.axes)) {
        PyErr_SetString(PyExc_ValueError,
                        "channel_axis is the batch axis, 0; pass a single sample as x[None]");
        return false;
    }
    for (int i = 0; i < call->verb->field_count; i++) {
        normkit_view *view = view_in(call, i);
        if (view->rank != rank || (call->verb->fields[i].roles & RECORDS)) continue;
        move_to_second(view->shape, axis);
        move_to_second(view->strides, axis);
    }
    return true;
}

static bool is_last_axis(const normkit_axes *axes, int32_t rank) {
    return !axes->complement && axes->count == 1 &&
           (axes->axis[0] == -1 || axes->axis[0] == rank - 1);
}

/* The library cuts axis 1 into groups. For the last axis of any other, each view that lies along it
 * gains an axis, which makes each run a row. */
static bool apply_row_groups(call_state *call, normkit_view x) {
    normkit_op *op = &call->op;
    int64_t groups = op->groups;
    if (groups < 2 || x.rank < 1 || x.rank == 2 || op->flags & NORMKIT_PARAMETERS_PER_GROUP ||
        !is_last_axis(&op->axes, x.rank) || !is_last_axis(&op->parameter_axes, x.rank))
        return true;
    int64_t width = x.shape[x.rank - 1];
    if (width % groups || x.rank == NORMKIT_MAX_RANK) {
        PyErr_Format(PyExc_ValueError,
                     "x, of rank %d and rows of %lld, cannot be cut into %lld groups", x.rank,
                     (long long)width, (long long)groups);
        return false;
    }
    for (int i = 0; i < call->verb->field_count; i++) {
        normkit_view *view = view_in(call, i);
        int32_t last = view->rank - 1;
        if (last < 0 || last >= x.rank || call->verb->fields[i].roles & (RECORDS | STATISTIC))
            continue;
        bool is_shared = view->rank == x.rank && view->shape[last] == 1;
        if (!is_shared && view->shape[last] != width) {
            PyErr_Format(PyExc_ValueError, "%s has rows of %lld but x has %lld",
                         call->verb->fields[i].name, (long long)view->shape[last],
                         (long long)width);
            return false;
        }
        cut_last_axis(view, is_shared ? 1 : groups);
    }
    op->groups = 1;
    op->axes = normkit_last_axes(1);
    op->parameter_axes = normkit_last_axes(2);
    return true;
}

static bool fit_axes(call_state *call, const normkit_view *x) {
    return apply_channel_axis(call, x->rank) && apply_row_groups(call, *x);
}

static PyObject *raise_refusal(normkit_status status, const char *message) {
    PyErr_SetString(status == NORMKIT_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_ValueError,
                    message);
    return NULL;
}

static PyObject *run(call_state *call) {
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = call->context;
    context.message = message;
    context.message_size = sizeof message;
    if (call->cuda.allocate) {
        if (!run_on_cuda(&call->cuda, call->op, call->verb == &backward_verb, call->args, context))
            return NULL;
        if (!context.check_only) count_call();
        return Py_NewRef(Py_None);
    }

    PyThreadState *thread = PyEval_SaveThread();
    normkit_status status =
        call->verb == &forward_verb    ? normkit_forward(call->op, call->args, &context)
        : call->verb == &backward_verb ? normkit_backward(call->op, call->args, &context)
                                       : normkit_fold_batch_norm(call->op, call->args, &context);
    PyEval_RestoreThread(thread);

    if (status != NORMKIT_OK) return raise_refusal(status, message);
    if (context.check_only) return Py_NewRef(Py_None);
    for (int i = 0; i < call->verb->field_count; i++) {
        const realigned *memory = &call->realigned[i];
        if (memory->copy && (call->verb->fields[i].roles & OUTPUT))
            memcpy(memory->original, memory->copy, memory->bytes);
    }
    count_call();
    return Py_NewRef(Py_None);
}

PyObject *call_forward(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    (void)module;
    normkit_forward_args views = {.size = sizeof views};
    call_state call = {.verb = &forward_verb, .args = &views};
    bool ok = begin(&call, args, count, names) && fit_axes(&call, &views.x);
    PyObject *result = ok ? run(&call) : NULL;
    release(&call);
    return result;
}

PyObject *call_backward(PyObject *module, PyObject *const *args, Py_ssize_t count,
                        PyObject *names) {
    (void)module;
    normkit_backward_args views = {.size = sizeof views};
    call_state call = {.verb = &backward_verb, .args = &views};
    int32_t accumulate = 0;
    bool ok = begin(&call, args, count, names) && fit_axes(&call, &views.dy) &&
              read_int32_option(call.values, OPTION_ACCUMULATE, &accumulate);
    views.accumulate = (uint32_t)accumulate;
    PyObject *result = ok ? run(&call) : NULL;
    release(&call);
    return result;
}

PyObject *call_fold(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    (void)module;
    normkit_fold_args views = {.size = sizeof views};
    call_state call = {.verb = &fold_verb, .args = &views};
    bool ok = begin(&call, args, count, names) &&
              read_int32_option(call.values, OPTION_CHANNEL_AXIS, &views.channel_axis);
    PyObject *result = ok ? run(&call) : NULL;
    release(&call);
    return result;
}

/* The helpers on shapes give no reason for a refusal, but the workspace query does. */
static PyObject *measure_groups(const call_state *call, const normkit_forward_args *views,
                                bool as_shape) {
    normkit_view statistic = normkit_statistic_view(NULL, NORMKIT_F32, call->op, views->x);
    if (statistic.rank >= 0)
        return as_shape ? tuple_of(statistic.shape, statistic.rank)
                        : PyLong_FromLongLong(normkit_group_count(call->op, views->x));
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = {
        .size = sizeof context, .message = message, .message_size = sizeof message};
    size_t bytes;
    return raise_refusal(normkit_forward_workspace(call->op, views, &bytes, &context), message);
}

static PyObject *ask_of_groups(PyObject *const *args, Py_ssize_t count, PyObject *names,
                               bool as_shape) {
    normkit_forward_args views = {.size = sizeof views};
    call_state call = {.verb = &forward_verb, .args = &views};
    bool ok = begin(&call, args, count, names) && fit_axes(&call, &views.x);
    PyObject *result = ok ? measure_groups(&call, &views, as_shape) : NULL;
    release(&call);
    return result;
}

PyObject *call_group_count(PyObject *module, PyObject *const *args, Py_ssize_t count,
                           PyObject *names) {
    (void)module;
    return ask_of_groups(args, count, names, false);
}

PyObject *call_statistic_shape(PyObject *module, PyObject *const *args, Py_ssize_t count,
                               PyObject *names) {
    (void)module;
    return ask_of_groups(args, count, names, true);
}

PyObject *call_count(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromUnsignedLongLong(calls_completed);
}
