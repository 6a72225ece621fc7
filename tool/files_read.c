/* Reads inputs, and decides what their types mean. */
#include "files.h"

#include "fail.h"

#include <math.h>

npy_array read_array(const char *path) {
    npy_array array;
    npy_error error;
    if (!(names_standard_stream(path) ? npy_read(stdin, &array, &error)
                                      : npy_load(path, &array, &error)))
        fail(BAD_INPUT, "%s: %s", path, error.text);
    return array;
}

/* Exits at the first of every `step` elements that breaks a rule. */
static void require(const npy_array *array, const char *path, int64_t step,
                    bool (*obeys)(double value), const char *rule) {
    for (int64_t i = 0, count = npy_count(array); i < count; i += step) {
        const double value = npy_element(array, i);
        if (!obeys(value)) fail(BAD_INPUT, "%s: it holds %.10g, but %s", path, value, rule);
    }
}

static bool is_not_negative(double value) { return !(value < 0); }
static bool is_zero_or_one(double value) { return value == 0 || value == 1; }
static bool is_count(double value) { return value >= 0 && fmod(value, 1) == 0; }
static bool fits_f32(double value) { return (float)value == value; }

void check_moments(const npy_array *array, const char *path) {
    if (array->rank == 2 && array->shape[1] == MOMENTS_WIDTH)
        require(array, path, MOMENTS_WIDTH, is_count, "each row of moments starts with a count");
}

/* The library would take these, and give NaN or a wrong answer with no word of why. */
static void check_values(const command_line *line, option_id id, const npy_array *array) {
    const char *path = line->text[id];
    const bool floating = npy_is_float(array->type);
    if (id == OPT_MOMENTS) check_moments(array, path);
    if (id == OPT_VAR || id == OPT_RSTD)
        require(array, path, 1, is_not_negative, "a variance or rstd cannot be negative");
    /* An additive mask, of 0 and -inf or -10000, would be read as its opposite. */
    if (id == OPT_MASK)
        require(array, path, 1, floating ? is_zero_or_one : is_not_negative,
                "a mask is 1 where x counts and 0 where it is left out");
    if (option_specs[id].role == DATA && !floating && npy_type_size(array->type) > 2 &&
        !line->text[OPT_TYPE] && !line->text[option_specs[id].scale])
        require(array, path, 1, fits_f32,
                "f32 would round that; choose with --type f64 or --type f32");
}

void read_tensor(layer_call *call, option_id id) {
    const option_spec *spec = &option_specs[id];
    const char *const *text = call->line->text;
    call->arrays[id] = read_array(text[id]);
    check_values(call->line, id, &call->arrays[id]);
    const npy_type type = call->arrays[id].type;
    const bool floating = npy_is_float(type);

    if (spec->role == MASK) {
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
