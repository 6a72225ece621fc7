/* A call of the library: its layer, and its tensors under the options that name them. */
#ifndef NORMKIT_TOOL_CALL_H
#define NORMKIT_TOOL_CALL_H

#include "layer.h"
#include "npy.h"

/* The columns of an array of records. */
enum {
    MOMENTS_WIDTH = sizeof(normkit_moments) / sizeof(double),
    SUMS_WIDTH = sizeof(normkit_sums) / sizeof(double)
};

typedef struct layer_call {
    const command_line *line;
    layer_spec layer;
    npy_array arrays[OPTION_COUNT]; /* With their axes as stored. Absent ones have no data. */
    double scales[OPTION_COUNT];
    int32_t zero_points[OPTION_COUNT];
    normkit_context context;
    char message[NORMKIT_MESSAGE_SIZE];
} layer_call;

/* Every function here exits on failure. */

void call_begin(layer_call *call, const command_line *line, const char *layer_name);
/* Once x is there: fixes the layer's axes, and checks them against it. */
void call_fit_layer(layer_call *call);
void call_end(layer_call *call);

/* Makes a tensor that is to be written, in the shape and type that x and the options give it. */
void call_add_output(layer_call *call, option_id id);
/* Makes a tensor of zeros, in the usual shape for its role. */
void call_add(layer_call *call, option_id id, npy_type type);
/* Gives `array` zeros for its data. `id` names it in an error. */
void call_allocate(const layer_call *call, option_id id, npy_array *array);
/* Changes a tensor's type, rounding once. */
void call_convert(layer_call *call, option_id id, npy_type type);
/* f64 if x is, otherwise f32: the type of parameters and statistics that have no file. */
npy_type call_wide_type(const layer_call *call);
/* The type named by an option such as --type, or `fallback`. */
npy_type call_type_option(const layer_call *call, option_id id, npy_type fallback);

/* A tensor as the library sees it: with logical axes, and with its scale and zero point. */
normkit_view call_view(const layer_call *call, option_id id);
normkit_statistics call_given(const layer_call *call);
normkit_forward_args call_forward_args(const layer_call *call);
normkit_backward_args call_backward_args(const layer_call *call);
/* Exits with the library's message unless the status is NORMKIT_OK. */
void call_check(const layer_call *call, normkit_status status);

#endif
