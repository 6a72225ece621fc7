/* Hands a call's tensors to the library, and reports its refusals. */
#include "call.h"

#include "fail.h"

#include <float.h>
#include <string.h>

void call_begin(layer_call *call, const command_line *line, const char *layer_name) {
    enum { MOST_THREADS = 1024 };
    *call = (layer_call){.line = line, .layer = layer_from_options(line, layer_name)};
    call->context =
        (normkit_context){.size = sizeof call->context,
                          .threads = (int32_t)option_integer(line, OPT_THREADS, 1, MOST_THREADS, 0),
                          .message = call->message,
                          .message_size = sizeof call->message};
    for (int id = 0; id < OPTION_COUNT; id++) {
        const option_spec *spec = &option_specs[id];
        call->scales[id] = option_number(line, spec->scale, DBL_MIN, DBL_MAX, 1);
        call->zero_points[id] =
            (int32_t)option_integer(line, spec->zero_point, INT16_MIN, INT16_MAX, 0);
    }
}

void call_fit_layer(layer_call *call) {
    layer_set_rank(&call->layer, call->arrays[OPT_X].rank);
    const normkit_view x = call_view(call, OPT_X);
    const normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
    size_t bytes;
    call_check(call, normkit_forward_workspace(call->layer.op, &args, &bytes, &call->context));
}

void call_end(layer_call *call) {
    for (int id = 0; id < OPTION_COUNT; id++) npy_free(&call->arrays[id]);
}

normkit_statistics call_given(const layer_call *call) {
    return (normkit_statistics){.mean = call_view(call, OPT_MEAN),
                                .var = call_view(call, OPT_VAR),
                                .rstd = call_view(call, OPT_RSTD),
                                .moments = call_view(call, OPT_MOMENTS)};
}

normkit_forward_args call_forward_args(const layer_call *call) {
    return (normkit_forward_args){.size = sizeof(normkit_forward_args),
                                  .x = call_view(call, OPT_X),
                                  .y = call_view(call, OPT_OUTPUT),
                                  .gamma = call_view(call, OPT_GAMMA),
                                  .beta = call_view(call, OPT_BETA),
                                  .given = call_given(call),
                                  .saved = {.mean = call_view(call, OPT_SAVED_MEAN),
                                            .var = call_view(call, OPT_SAVED_VAR),
                                            .rstd = call_view(call, OPT_SAVED_RSTD),
                                            .moments = call_view(call, OPT_SAVED_MOMENTS)},
                                  .running_mean = call_view(call, OPT_NEW_MEAN),
                                  .running_var = call_view(call, OPT_NEW_VAR),
                                  .residual = call_view(call, OPT_RESIDUAL),
                                  .sum = call_view(call, OPT_SUM),
                                  .skip = call_view(call, OPT_SKIP),
                                  .mask = call_view(call, OPT_MASK),
                                  .gate = call_view(call, OPT_GATE),
                                  .y_scale = call_view(call, OPT_Y_SCALE)};
}

normkit_backward_args call_backward_args(const layer_call *call) {
    normkit_backward_args args = {.size = sizeof args,
                                  .dy = call_view(call, OPT_DY),
                                  .dx = call_view(call, OPT_DX),
                                  .gamma = call_view(call, OPT_GAMMA),
                                  .beta = call_view(call, OPT_BETA),
                                  .dgamma = call_view(call, OPT_DGAMMA),
                                  .dbeta = call_view(call, OPT_DBETA),
                                  .dsum = call_view(call, OPT_DSUM),
                                  .skip = call_view(call, OPT_SKIP),
                                  .dskip = call_view(call, OPT_DSKIP),
                                  .mask = call_view(call, OPT_MASK),
                                  .partial_sums = call_view(call, OPT_PARTIAL_SUMS),
                                  .total_sums = call_view(call, OPT_TOTAL_SUMS),
                                  .gate = call_view(call, OPT_GATE),
                                  .dgate = call_view(call, OPT_DGATE)};
    const bool from_y = call->line->text[OPT_FROM_Y] != NULL;
    /* A stored sum is what forward normalized, rounding and all. */
    const bool from_sum = call->arrays[OPT_SUM].data != NULL;
    *(from_y ? &args.y : &args.x) = call_view(call, from_sum ? OPT_SUM : OPT_X);
    if (!from_sum) args.residual = call_view(call, OPT_RESIDUAL);

    if (from_y || call->arrays[OPT_MOMENTS].data)
        args.saved = call_given(call);
    else if (call->arrays[OPT_SAVED_MOMENTS].data)
        args.saved.moments = call_view(call, OPT_SAVED_MOMENTS);
    else
        args.given = call_given(call);
    return args;
}

/* The file of the argument that a message opens with, such as "gamma" or "given.mean". */
static const char *file_at_fault(const layer_call *call) {
    const char *end = call->message + strcspn(call->message, " '"), *word = end;
    while (word > call->message && word[-1] != '.' && word[-1] != '_') word--;
    for (int id = 0; id < OPTION_COUNT; id++) {
        const option_spec *spec = &option_specs[id];
        if (spec->name && spec->role && call->line->text[id] &&
            strlen(spec->name) == (size_t)(end - word) &&
            strncmp(spec->name, word, strlen(spec->name)) == 0)
            return call->line->text[id];
    }
    return call->line->text[OPT_X];
}

void call_check(const layer_call *call, normkit_status status) {
    if (status == NORMKIT_OK) return;
    const char *file = file_at_fault(call);
    fail(BAD_INPUT, "%s%s%s%s", file ? file : "", file ? ": " : "", call->message,
         call->layer.channels_last ? "\n(Axes and shapes here are in the order N, C, spatial...)"
                                   : "");
}
