/* Changes the type of one of a call's tensors. */
#include "call.h"

/* Subtracting a mean of 0 is a conversion, with the library's own rounding. */
static void convert_in_library(layer_call *call, const npy_array *from, const npy_array *to) {
    static const double zero = 0;
    normkit_op op = normkit_layer_norm();
    op.method = NORMKIT_MEAN_ONLY;
    const npy_array x = {from->data, from->type, 1, {npy_count(from)}};
    const npy_array y = {to->data, to->type, 1, {npy_count(to)}};
    const normkit_forward_args args = {.size = sizeof args,
                                       .x = npy_view(&x),
                                       .y = npy_view(&y),
                                       .given.mean = normkit_scalar(&zero, NORMKIT_F64)};
    call_check(call, normkit_forward(op, &args, &call->context));
}

static void convert_once(layer_call *call, option_id id, npy_type type) {
    npy_array *from = &call->arrays[id], to = *from;
    if (from->type == type) return;
    to.type = type;
    call_allocate(call, id, &to);
    if (type == NPY_F32 || type == NPY_F64 || type == NPY_BOOL) {
        for (int64_t i = 0, count = npy_count(from); i < count; i++) {
            const double value = npy_element(from, i);
            if (type == NPY_F32) ((float *)to.data)[i] = (float)value;
            if (type == NPY_F64) ((double *)to.data)[i] = value;
            if (type == NPY_BOOL) ((uint8_t *)to.data)[i] = value != 0;
        }
    } else {
        convert_in_library(call, from, &to);
    }
    npy_free(from);
    *from = to;
}

void call_convert(layer_call *call, option_id id, npy_type type) {
    /* The library takes no wide integers, but f64 holds them. */
    if (!npy_is_float(call->arrays[id].type) && (type == NPY_F16 || type == NPY_BF16))
        convert_once(call, id, NPY_F64);
    convert_once(call, id, type);
}
