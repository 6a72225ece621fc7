/* `normkit run`: a layer, forward, backward or both, from files to files. */
#include "commands.h"

#include "fail.h"
#include "files.h"

/* In the order of the NORMKIT_ACCUMULATE_ bits. */
static const char *const gradient_names[] = {"dx", "dgamma", "dbeta", "dskip", "dgate", NULL};
static const option_id gradients[] = {OPT_DX, OPT_DGAMMA, OPT_DBETA, OPT_DSKIP, OPT_DGATE};
enum { GRADIENT_COUNT = sizeof gradients / sizeof *gradients };

static bool asks_for(const command_line *line, tensor_flow flow) {
    for (int id = 0; id < OPTION_COUNT; id++)
        if (line->text[id] && option_specs[id].flow == flow) return true;
    return false;
}

/* The library refuses these too, but in the words of its own structs. */
static void check_given_statistics(const layer_call *call) {
    const char *const *text = call->line->text;
    const normkit_method method = call->layer.op.method;
    const bool takes_mean = method == NORMKIT_MEAN_VARIANCE || method == NORMKIT_MEAN_ONLY;
    const bool spread = text[OPT_VAR] || text[OPT_RSTD];
    if (text[OPT_MOMENTS])
        fail(BAD_USAGE, "--moments cannot go with --mean or --var, except in --training");
    if (text[OPT_MEAN] && !takes_mean) fail(BAD_USAGE, "rms and l2 take no --mean");
    if (!text[OPT_MEAN] && takes_mean && !text[OPT_FROM_Y])
        fail(BAD_USAGE, "--%s needs --mean", text[OPT_VAR] ? "var" : "rstd");
    if (spread == (method == NORMKIT_MEAN_ONLY))
        fail(BAD_USAGE,
             spread ? "--mean-only takes no --var or --rstd" : "--mean needs --var or --rstd");
}

/* What the table of options cannot say. */
static void check_usage(const layer_call *call, unsigned accumulate) {
    const char *const *text = call->line->text;
    const bool forward = asks_for(call->line, FORWARD_OUTPUT);
    const bool backward = asks_for(call->line, BACKWARD_OUTPUT);
    if (text[OPT_DY] && !backward)
        fail(BAD_USAGE, "--dy needs a gradient to write, such as --dx, --dgamma or --dbeta");
    if (!forward && !backward) fail(BAD_USAGE, "run needs an output, such as -o Y.npy");
    if (text[OPT_FROM_Y] && forward) fail(BAD_USAGE, "--from-y can write only gradients");
    for (int i = 0; i < GRADIENT_COUNT; i++)
        if ((accumulate >> i & 1) && !text[gradients[i]])
            fail(BAD_USAGE, "--accumulate %s needs --%s", gradient_names[i], gradient_names[i]);

    const bool given = text[OPT_MEAN] || text[OPT_VAR] || text[OPT_RSTD];
    if (given && !text[OPT_TRAINING]) check_given_statistics(call);
    if (call->layer.is_batch && (text[OPT_OUTPUT] || backward) && !given && !text[OPT_MOMENTS] &&
        !text[OPT_TRAINING])
        fail(BAD_USAGE, "batch needs --training, or --mean with --var or --rstd");

    if (!npy_is_float(call_type_option(call, OPT_TYPE, NPY_F32)))
        fail(BAD_USAGE, "--type must be a float type; for a quantized file, give --scale");
    const bool quantized = !npy_is_float(call_type_option(call, OPT_OUTPUT_TYPE, NPY_F32));
    if (quantized && !text[OPT_OUTPUT_SCALE] && !text[OPT_Y_SCALE])
        fail(BAD_USAGE, "--output-type %s needs --output-scale or --y-scale",
             text[OPT_OUTPUT_TYPE]);
    if (text[OPT_OUTPUT_SCALE] && !quantized && (text[OPT_OUTPUT_TYPE] || !text[OPT_SCALE]))
        fail(BAD_USAGE, "--output-scale needs --output-type s8, u8, s16 or an 8-bit float");
}

/* In training, the file of a statistic is the old running value, which forward updates. */
static void start_running(layer_call *call, option_id old, option_id updated, double initial) {
    if (call->arrays[old].data) {
        call->arrays[updated] = call->arrays[old];
        call->arrays[old] = (npy_array){0};
    } else if (call->line->text[updated]) {
        npy_array *array = &call->arrays[updated];
        call_add(call, updated, NPY_F64);
        for (int64_t i = 0, count = npy_count(array); i < count; i++)
            ((double *)array->data)[i] = initial;
        call_convert(call, updated, call_wide_type(call));
    }
}

/* The library cannot tell that a part's own sums are not those of its whole groups. */
static void check_groups_are_whole(const layer_call *call) {
    const char *const *text = call->line->text;
    const npy_array *moments = &call->arrays[OPT_MOMENTS];
    if (!text[OPT_MOMENTS] || !text[OPT_DX] || text[OPT_TOTAL_SUMS] ||
        text[OPT_FROZEN_STATISTICS] || moments->rank != 2 || moments->shape[1] != MOMENTS_WIDTH)
        return;
    double measured = 0;
    for (int64_t row = 0; row < moments->shape[0]; row++)
        measured += npy_element(moments, row * MOMENTS_WIDTH);
    const double here = (double)npy_count(&call->arrays[OPT_X]);
    if (measured > here)
        fail(BAD_INPUT,
             "%s: these are moments of %.0f elements and %s has %.0f, so --dx needs --total-sums "
             "or --frozen-statistics",
             text[OPT_MOMENTS], measured, text[OPT_X], here);
}

void run_command(command_line *line) {
    if (line->argument_count != 2) fail(BAD_USAGE, "run takes two arguments, OP and X.npy");
    line->text[OPT_X] = line->arguments[1];
    layer_call call;
    call_begin(&call, line, line->arguments[0]);
    const unsigned accumulate = option_set(line, OPT_ACCUMULATE, gradient_names);
    check_usage(&call, accumulate);

    read_inputs(&call);
    call_fit_layer(&call);
    check_groups_are_whole(&call);
    if (line->text[OPT_TRAINING]) {
        start_running(&call, OPT_MEAN, OPT_NEW_MEAN, 0);
        start_running(&call, OPT_VAR, OPT_NEW_VAR, 1);
    }
    for (int i = 0; i < GRADIENT_COUNT; i++)
        if (accumulate >> i & 1) read_tensor(&call, gradients[i]);
    for (int id = 0; id < OPTION_COUNT; id++)
        if (line->text[id] && option_specs[id].flow != INPUT && !call.arrays[id].data)
            call_add_output(&call, (option_id)id);
    /* The library stores a sum only on its way to y. */
    if (line->text[OPT_SUM] && !line->text[OPT_OUTPUT]) call_add_output(&call, OPT_OUTPUT);

    if (asks_for(line, FORWARD_OUTPUT)) {
        const normkit_forward_args args = call_forward_args(&call);
        call_check(&call, normkit_forward(call.layer.op, &args, &call.context));
    }
    if (asks_for(line, BACKWARD_OUTPUT)) {
        normkit_backward_args args = call_backward_args(&call);
        args.accumulate = accumulate;
        call_check(&call, normkit_backward(call.layer.op, &args, &call.context));
    }
    write_outputs(line, call.arrays);
    call_end(&call);
}
