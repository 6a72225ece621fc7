/* `normkit lrn`: local response normalization, forward, backward or both. */
#include "commands.h"

#include "fail.h"
#include "files.h"

#include <float.h>

static normkit_lrn_op op_from_options(const command_line *line) {
    const char *const *text = line->text;
    if (!text[OPT_SIZE]) fail(BAD_USAGE, "lrn needs --size");
    const int64_t size = option_integer(line, OPT_SIZE, 1, INT32_MAX, 0);
    normkit_lrn_op op = text[OPT_WITHIN_CHANNEL] ? normkit_lrn_within_channel(size)
                                                 : normkit_lrn_across_channels(size);
    op.alpha = option_number(line, OPT_ALPHA, 0, DBL_MAX, op.alpha);
    op.beta = option_number(line, OPT_LRN_BETA, 0, DBL_MAX, op.beta);
    op.k = option_number(line, OPT_K, 0, DBL_MAX, op.k);
    if (text[OPT_EXTRA_AFTER]) op.flags |= NORMKIT_LRN_EXTRA_AFTER;
    return op;
}

void lrn_command(command_line *line) {
    const char **text = line->text;
    if (line->argument_count != 1) fail(BAD_USAGE, "lrn takes one argument, X.npy");
    if (text[OPT_DY] && !text[OPT_DX]) fail(BAD_USAGE, "--dy needs --dx");
    if (!text[OPT_OUTPUT] && !text[OPT_DX]) fail(BAD_USAGE, "lrn needs -o, or --dy and --dx");
    normkit_lrn_op op = op_from_options(line);
    text[OPT_X] = line->arguments[0];

    /* The layer serves only to turn the file's axes into logical ones. */
    layer_call call;
    call_begin(&call, line, "instance");
    if (!npy_is_float(call_type_option(&call, OPT_TYPE, NPY_F32)))
        fail(BAD_USAGE, "--type must be a float type");
    read_inputs(&call);
    layer_set_rank(&call.layer, call.arrays[OPT_X].rank);
    if (text[OPT_AXES]) op.axes = call.layer.op.axes;

    const normkit_view x = call_view(&call, OPT_X);
    if (text[OPT_OUTPUT]) {
        call_add_output(&call, OPT_OUTPUT);
        const normkit_lrn_forward_args args = {sizeof args, x, call_view(&call, OPT_OUTPUT)};
        call_check(&call, normkit_lrn_forward(op, &args, &call.context));
    }
    if (text[OPT_DX]) {
        call_add_output(&call, OPT_DX);
        const normkit_lrn_backward_args args = {sizeof args, x, call_view(&call, OPT_DY),
                                                call_view(&call, OPT_DX)};
        call_check(&call, normkit_lrn_backward(op, &args, &call.context));
    }
    write_outputs(line, call.arrays);
    call_end(&call);
}
