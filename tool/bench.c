/* `normkit bench`: times a layer on made-up data, beside a copy of the same bytes. */
#include "commands.h"

#include "call.h"
#include "fail.h"
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    WITH_RESIDUAL = 1,
    WITH_SUM = 2,
    WITH_SKIP = 4,
    WITH_MASK = 8,
    WITH_GATE = 16,
    WITH_Y_SCALE = 32
};
static const char *const fusion_names[] = {"residual", "sum",     "skip", "mask",
                                           "gate",     "y-scale", NULL};

typedef struct timed_call {
    layer_call call;
    normkit_forward_args forward;
    normkit_backward_args backward;
} timed_call;

static void forward_once(void *argument) {
    const timed_call *timed = argument;
    const layer_call *call = &timed->call;
    call_check(call, normkit_forward(call->layer.op, &timed->forward, &call->context));
}

static void backward_once(void *argument) {
    const timed_call *timed = argument;
    const layer_call *call = &timed->call;
    call_check(call, normkit_backward(call->layer.op, &timed->backward, &call->context));
}

/* Seeded values from 0.5 to 1.5, which suit a variance too, or from -4 to 4 for data. */
static void fill(layer_call *call, option_id id, npy_type type) {
    const tensor_role role = option_specs[id].role;
    float *values = call->arrays[id].data;
    uint32_t state = id;
    for (int64_t i = 0, count = npy_count(&call->arrays[id]); i < count; i++) {
        state = state * 1664525 + 1013904223;
        const float unit = (float)(state >> 8) * 0x1p-24F;
        values[i] = role == MASK ? (float)(i % 64 < 48) : role == DATA ? 8 * unit - 4 : unit + 0.5F;
    }
    call_convert(call, id, type);
}

static void add_input(layer_call *call, option_id id, npy_type type) {
    call_add(call, id, NPY_F32);
    fill(call, id, type);
}

static void add_x(layer_call *call, npy_type type) {
    int64_t shape[NORMKIT_MAX_RANK];
    npy_array *x = &call->arrays[OPT_X];
    *x = (npy_array){.type = NPY_F32};
    x->rank = option_integers(call->line, OPT_SHAPE, 'x', 1, INT64_MAX, shape, NORMKIT_MAX_RANK);
    double count = 1;
    for (int32_t axis = 0; axis < x->rank; axis++) {
        x->shape[axis] = shape[logical_axis(&call->layer, x->rank, axis)];
        count *= (double)shape[axis];
    }
    /* The system would grant the memory, and end the process once it was used. */
    const double limit = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / 10;
    const double bytes = count * (double)npy_type_size(type);
    if (bytes > limit)
        fail(BAD_INPUT, "--shape %s takes %.3g GB; the limit is a tenth of the memory, %.3g GB",
             call->line->text[OPT_SHAPE], bytes * 1e-9, limit * 1e-9);
    npy_error error;
    if (!npy_allocate(x, &error)) fail(BAD_INPUT, "--shape: %s", error.text);
    fill(call, OPT_X, type);
}

static void add_forward_tensors(layer_call *call, unsigned with, bool training) {
    const npy_type type = call->arrays[OPT_X].type, wide = call_wide_type(call);
    const layer_spec *layer = &call->layer;
    call_add_output(call, OPT_OUTPUT);
    if (layer->has_gamma) add_input(call, OPT_GAMMA, wide);
    if (layer->has_beta) add_input(call, OPT_BETA, wide);
    if (layer->is_batch) add_input(call, training ? OPT_NEW_MEAN : OPT_MEAN, wide);
    if (layer->is_batch && layer->op.method != NORMKIT_MEAN_ONLY)
        add_input(call, training ? OPT_NEW_VAR : OPT_VAR, wide);
    if (training) call_add_output(call, OPT_SAVED_MOMENTS);
    if (with & (WITH_RESIDUAL | WITH_SUM)) add_input(call, OPT_RESIDUAL, type);
    if (with & WITH_SUM) call_add_output(call, OPT_SUM);
    if (with & WITH_SKIP) add_input(call, OPT_SKIP, type);
    if (with & WITH_GATE) add_input(call, OPT_GATE, type);
    if (with & WITH_Y_SCALE) call_add_output(call, OPT_Y_SCALE);
    if (with & WITH_MASK) add_input(call, OPT_MASK, NPY_BOOL);
}

static void add_backward_tensors(layer_call *call) {
    const npy_array *arrays = call->arrays;
    add_input(call, OPT_DY, arrays[OPT_OUTPUT].type);
    call_add_output(call, OPT_DX);
    if (arrays[OPT_GAMMA].data) call_add_output(call, OPT_DGAMMA);
    if (arrays[OPT_BETA].data) call_add_output(call, OPT_DBETA);
    if (arrays[OPT_SUM].data) add_input(call, OPT_DSUM, arrays[OPT_SUM].type);
    if (arrays[OPT_SKIP].data) call_add_output(call, OPT_DSKIP);
    if (arrays[OPT_GATE].data) call_add_output(call, OPT_DGATE);
}

/* Runtimes align their tensors to cache lines, and so does the copy. */
static void align(npy_array *array) {
    const size_t bytes = (size_t)npy_count(array) * npy_type_size(array->type);
    void *aligned = timing_allocate(bytes);
    if (!aligned) fail(BAD_INPUT, "not enough memory for a tensor of %zu bytes", bytes);
    memcpy(aligned, array->data, bytes);
    free(array->data);
    array->data = aligned;
}

/* The bytes of data that the timed call must read or write, each counted once. */
static size_t traffic(const timed_call *timed, bool backward) {
    const normkit_forward_args *f = &timed->forward;
    const normkit_backward_args *b = &timed->backward;
    const bool activated = timed->call.layer.op.activation.kind != NORMKIT_NO_ACTIVATION;
    const normkit_dtype types[2][9] = {
        {f->x.dtype, f->y.dtype, f->residual.dtype, f->sum.dtype, f->skip.dtype, f->gate.dtype},
        {b->x.dtype, b->dy.dtype, b->dx.dtype, b->residual.dtype, b->dsum.dtype, b->dskip.dtype,
         b->gate.dtype, b->dgate.dtype, activated ? b->skip.dtype : NORMKIT_ABSENT}};
    size_t bytes = 0;
    for (size_t i = 0; i < sizeof *types / sizeof **types; i++)
        bytes += normkit_dtype_size(types[backward][i]);
    return bytes * (size_t)npy_count(&timed->call.arrays[OPT_X]);
}

static void print_time(const char *label, double seconds, size_t bytes) {
    printf("%-8s %12.3f us %9.2f GB/s\n", label, seconds * 1e6, (double)bytes / seconds * 1e-9);
}

void bench_command(command_line *line) {
    if (line->argument_count != 1) fail(BAD_USAGE, "bench takes one argument, OP");
    if (!line->text[OPT_SHAPE]) fail(BAD_USAGE, "bench needs --shape, such as 32x64x56x56");
    const bool backward = line->text[OPT_BACKWARD] != NULL;
    const bool training = backward || line->text[OPT_TRAINING];
    const unsigned with = option_set(line, OPT_WITH, fusion_names);
    const double seconds = option_number(line, OPT_SECONDS, 0.001, 3600, 0.5);
    if (line->text[OPT_SUM_TYPE] && !(with & WITH_SUM))
        fail(BAD_USAGE, "--sum-type needs --with sum");

    timed_call timed;
    layer_call *call = &timed.call;
    call_begin(call, line, line->arguments[0]);
    add_x(call, call_type_option(call, OPT_TYPE, NPY_F32));
    call_fit_layer(call);
    add_forward_tensors(call, with, training);
    if (backward) add_backward_tensors(call);
    for (int id = 0; id < OPTION_COUNT; id++)
        if (call->arrays[id].data) align(&call->arrays[id]);
    timed.forward = call_forward_args(call);
    timed.backward = call_backward_args(call);

    forward_once(&timed); /* Backward needs its moments. */
    const double time = timing_measure(backward ? backward_once : forward_once, &timed, seconds);
    const size_t bytes = traffic(&timed, backward);
    call_end(call);
    /* The library takes no more than its default, so neither may the copy. */
    const int asked = call->context.threads, most = normkit_default_threads();
    const int threads = asked && asked < most ? asked : most;
    const int reads = backward ? 2 : 1;
    const double copy = timing_floor(bytes / (reads + 1), reads, threads, seconds);
    if (isnan(copy)) fail(BAD_INPUT, "not enough memory for a copy of %zu bytes", bytes);

    printf("%s %s, %s %s %s, %s, %d thread%s, %zu bytes moved\n", line->arguments[0],
           backward   ? "backward"
           : training ? "training"
                      : "inference",
           line->text[OPT_SHAPE], call->layer.channels_last ? "nhwc" : "nchw",
           normkit_dtype_name(timed.forward.x.dtype), normkit_isa(), threads,
           threads == 1 ? "" : "s", bytes);
    print_time("normkit", time, bytes);
    print_time("copy", copy, bytes);
    printf("%-8s %12.2f x the copy's time\n", "ratio", time / copy);
}
