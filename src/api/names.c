/* The names of the header's constants. */
#include "plan/plan.h"

const char *normkit_status_name(normkit_status status) {
    static const char *const names[] = {
        "ok", "invalid", "unsupported", "out of memory", "device error", "remote error"};
    return status >= NORMKIT_OK && status <= NORMKIT_REMOTE_ERROR ? names[status] : "unknown";
}

const char *normkit_dtype_name(normkit_dtype dtype) {
    return dtype >= NORMKIT_F32 && dtype <= LAST_TYPE ? name_of(dtype) : NULL;
}

size_t normkit_dtype_size(normkit_dtype dtype) {
    return normkit_dtype_name(dtype) ? (size_t)size_of(dtype) : 0;
}

const char *normkit_activation_name(normkit_activation_kind kind) {
    static const char *const names[] = {"none", "relu", "clamp",     "leaky_relu",
                                        "elu",  "selu", "tanh",      "sigmoid",
                                        "silu", "gelu", "gelu_tanh", "hard_swish"};
    return kind >= NORMKIT_NO_ACTIVATION && kind <= NORMKIT_HARD_SWISH ? names[kind] : NULL;
}
