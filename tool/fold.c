/* `normkit fold`: an inference batch norm, folded into the layer before it. */
#include "commands.h"

#include "fail.h"
#include "files.h"

void fold_command(command_line *line) {
    const char **text = line->text;
    if (line->argument_count != 1) fail(BAD_USAGE, "fold takes one argument, WEIGHTS.npy");
    if (!text[OPT_OUTPUT] || !text[OPT_FOLDED_BIAS])
        fail(BAD_USAGE, "fold needs -o and --folded-bias");
    if (!text[OPT_MEAN] || !(text[OPT_VAR] || text[OPT_RSTD]))
        fail(BAD_USAGE, "fold needs --mean, with --var or --rstd");
    const int32_t axis =
        (int32_t)option_integer(line, OPT_CHANNEL_AXIS, -NORMKIT_MAX_RANK, NORMKIT_MAX_RANK - 1, 0);
    text[OPT_X] = line->arguments[0];

    layer_call call;
    call_begin(&call, line, "batch");
    read_inputs(&call);
    call_add_output(&call, OPT_OUTPUT);
    npy_array *bias = &call.arrays[OPT_FOLDED_BIAS];
    const npy_array *weights = &call.arrays[OPT_X];
    *bias = (npy_array){.type = call.arrays[text[OPT_BIAS] ? OPT_BIAS : OPT_X].type, .rank = 1};
    /* The library refuses any other axis. */
    if (axis >= -weights->rank && axis < weights->rank)
        bias->shape[0] = weights->shape[axis < 0 ? axis + weights->rank : axis];
    call_allocate(&call, OPT_FOLDED_BIAS, bias);

    const normkit_fold_args args = {.size = sizeof args,
                                    .channel_axis = axis,
                                    .weights = call_view(&call, OPT_X),
                                    .bias = call_view(&call, OPT_BIAS),
                                    .folded_weights = call_view(&call, OPT_OUTPUT),
                                    .folded_bias = call_view(&call, OPT_FOLDED_BIAS),
                                    .gamma = call_view(&call, OPT_GAMMA),
                                    .beta = call_view(&call, OPT_BETA),
                                    .given = call_given(&call)};
    call_check(&call, normkit_fold_batch_norm(call.layer.op, &args, &call.context));
    write_outputs(line, call.arrays);
    call_end(&call);
}
