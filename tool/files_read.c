/* Reads inputs, and decides what their types mean. */
#include "files.h"

#include "fail.h"

npy_array read_array(const char *path) {
    npy_array array;
    npy_error error;
    if (!npy_load(path, &array, &error)) fail(BAD_INPUT, "%s: %s", path, error.text);
    return array;
}

/* An additive mask of 0 and -inf would otherwise be read as its opposite. */
static void check_mask(const npy_array *mask, const char *path) {
    for (int64_t i = 0, count = npy_count(mask); npy_is_float(mask->type) && i < count; i++) {
        const double value = npy_element(mask, i);
        if (value != 0 && value != 1)
            fail(BAD_INPUT, "%s: a mask of floats may hold only 0 and 1, not %g", path, value);
    }
}

void read_tensor(layer_call *call, option_id id) {
    const option_spec *spec = &option_specs[id];
    const char *const *text = call->line->text;
    call->arrays[id] = read_array(text[id]);
    const npy_type type = call->arrays[id].type;
    const bool floating = npy_is_float(type);

    if (spec->role == MASK) {
        check_mask(&call->arrays[id], text[id]);
        call_convert(call, id, NPY_BOOL);
    } else if (text[spec->scale]) {
        if (type != NPY_S8 && type != NPY_U8 && type != NPY_S16)
            fail(BAD_INPUT, "%s: --%s needs a file of int8, uint8 or int16", text[id],
                 option_specs[spec->scale].name);
    } else if (spec->scale && text[OPT_SCALE] && !floating) {
        fail(BAD_INPUT, "%s: it holds integers and x is quantized, so it needs --%s", text[id],
             option_specs[spec->scale].name);
    } else if (spec->role == DATA && spec->flow == INPUT) {
        call_convert(call, id, call_type_option(call, OPT_TYPE, floating ? type : NPY_F32));
    } else if (!floating) {
        call_convert(call, id, call_wide_type(call));
    }
}

void read_inputs(layer_call *call) {
    for (int id = OPT_X; id < OPTION_COUNT; id++)
        if (call->line->text[id] && option_specs[id].role && option_specs[id].flow == INPUT)
            read_tensor(call, (option_id)id);
}
