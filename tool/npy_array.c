/* Arrays in memory: their types, sizes, elements and views. */
#include "npy_format.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *code;
    size_t size;
    normkit_dtype dtype;
} types[NPY_TYPE_COUNT] = {
    [NPY_F16] = {"f2", 2, NORMKIT_F16},         [NPY_BF16] = {"V2", 2, NORMKIT_BF16},
    [NPY_F32] = {"f4", 4, NORMKIT_F32},         [NPY_F64] = {"f8", 8, NORMKIT_F64},
    [NPY_S8] = {"i1", 1, NORMKIT_S8},           [NPY_S16] = {"i2", 2, NORMKIT_S16},
    [NPY_S32] = {"i4", 4, NORMKIT_ABSENT},      [NPY_S64] = {"i8", 8, NORMKIT_ABSENT},
    [NPY_U8] = {"u1", 1, NORMKIT_U8},           [NPY_U16] = {"u2", 2, NORMKIT_ABSENT},
    [NPY_U32] = {"u4", 4, NORMKIT_ABSENT},      [NPY_U64] = {"u8", 8, NORMKIT_ABSENT},
    [NPY_BOOL] = {"b1", 1, NORMKIT_BOOL},       [NPY_F8_E4M3FN] = {"V1", 1, NORMKIT_F8_E4M3FN},
    [NPY_F8_E5M2] = {"V1", 1, NORMKIT_F8_E5M2},
};

const char *npy_type_code(npy_type type) { return types[type].code; }
size_t npy_type_size(npy_type type) { return types[type].size; }
bool npy_is_float(npy_type type) { return type <= NPY_F64; }
normkit_dtype npy_dtype(npy_type type) { return types[type].dtype; }

npy_type npy_type_of(normkit_dtype dtype) {
    for (int type = 0; type < NPY_TYPE_COUNT; type++)
        if (dtype != NORMKIT_ABSENT && types[type].dtype == dtype) return (npy_type)type;
    return NPY_TYPE_COUNT;
}

char npy_native_order(void) {
    const uint16_t one = 1;
    return *(const unsigned char *)&one ? '<' : '>';
}

void npy_set_error(npy_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    /* Messages quote the file, whose bytes must not reach a terminal as control codes. */
    for (char *c = error->text; *c; c++)
        if (*c < ' ' || *c > '~') *c = '?';
}

int64_t npy_count(const npy_array *array) {
    int64_t count = 1;
    for (int axis = 0; axis < array->rank; axis++) count *= array->shape[axis];
    return count;
}

bool npy_data_size(const npy_array *array, size_t *bytes, npy_error *error) {
    int64_t span = (int64_t)npy_type_size(array->type);
    for (int axis = 0; axis < array->rank; axis++) {
        const int64_t extent = array->shape[axis];
        if (extent < 0 || extent > PTRDIFF_MAX / span) {
            npy_set_error(error, "its shape is too large: the size overflows at axis %d", axis);
            return false;
        }
        if (extent > 0) span *= extent;
    }
    *bytes = npy_count(array) ? (size_t)span : 0;
    return true;
}

bool npy_allocate(npy_array *array, npy_error *error) {
    size_t bytes;
    array->data = NULL;
    if (!npy_data_size(array, &bytes, error)) return false;
    array->data = calloc(bytes ? bytes : 1, 1);
    if (!array->data) npy_set_error(error, "not enough memory for its %zu bytes", bytes);
    return array->data != NULL;
}

void npy_free(npy_array *array) {
    free(array->data);
    *array = (npy_array){0};
}

static double from_f16(uint16_t bits) {
    const int exponent = (bits >> 10) & 31, fraction = bits & 1023;
    const double magnitude = exponent == 0   ? ldexp(fraction, -24)
                             : exponent < 31 ? ldexp(1024 + fraction, exponent - 25)
                             : fraction      ? (double)NAN
                                             : (double)INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static double from_bf16(uint16_t bits) {
    const uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

double npy_element(const npy_array *array, int64_t index) {
    const void *data = array->data;
    switch (array->type) {
    case NPY_F16: return from_f16(((const uint16_t *)data)[index]);
    case NPY_BF16: return from_bf16(((const uint16_t *)data)[index]);
    case NPY_F32: return ((const float *)data)[index];
    case NPY_F64: return ((const double *)data)[index];
    case NPY_S8: return ((const int8_t *)data)[index];
    case NPY_S16: return ((const int16_t *)data)[index];
    case NPY_S32: return ((const int32_t *)data)[index];
    case NPY_S64: return (double)((const int64_t *)data)[index];
    case NPY_U8: return ((const uint8_t *)data)[index];
    case NPY_U16: return ((const uint16_t *)data)[index];
    case NPY_U32: return ((const uint32_t *)data)[index];
    case NPY_U64: return (double)((const uint64_t *)data)[index];
    default: return ((const uint8_t *)data)[index] != 0;
    }
}

normkit_view npy_view(const npy_array *array) {
    normkit_view view = {.data = array->data, .dtype = npy_dtype(array->type), .rank = array->rank};
    if (!npy_is_float(array->type) && array->type != NPY_BOOL) view.scale = 1;
    int64_t stride = 1;
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        view.shape[axis] = array->shape[axis];
        view.strides[axis] = stride;
        stride *= array->shape[axis];
    }
    return view;
}
