/* Lets the shell tests make a .npy file from numbers, or check one against them.
 *
 *     test_array make|expect FILE TYPE SHAPE VALUE...
 *
 * TYPE is NumPy's code, such as f4. SHAPE is like 2x3, or - for a scalar. Values repeat to fill
 * the array. */
#include "npy_format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static npy_array describe(const char *type, char *shape) {
    npy_array array = {0};
    while (array.type < NPY_BOOL && strcmp(type, npy_type_code(array.type)) != 0) array.type++;
    while (*shape && *shape != '-') {
        array.shape[array.rank++] = strtoll(shape, &shape, 10);
        shape += *shape == 'x';
    }
    return array;
}

static bool make(const char *path, npy_array *array, char **values, int count) {
    npy_error error;
    if (!npy_allocate(array, &error)) return false;
    for (int64_t i = 0; i < npy_count(array); i++) {
        const double value = strtod(values[i % count], NULL);
        switch (array->type) {
        case NPY_F32: ((float *)array->data)[i] = (float)value; break;
        case NPY_F64: ((double *)array->data)[i] = value; break;
        case NPY_S64: ((int64_t *)array->data)[i] = (int64_t)value; break;
        case NPY_S8:
        case NPY_U8:
        case NPY_BOOL: ((uint8_t *)array->data)[i] = (uint8_t)(int)value; break;
        default: return false;
        }
    }
    FILE *file = fopen(path, "wb");
    const bool written = file && npy_write(file, array);
    return file && fclose(file) == 0 && written;
}

static bool expect(const char *path, npy_array *array, char **values, int count) {
    const npy_array wanted = *array;
    npy_error error;
    if (!npy_load(path, array, &error)) {
        fprintf(stderr, "%s\n", error.text);
        return false;
    }
    bool same = array->type == wanted.type && array->rank == wanted.rank &&
                memcmp(array->shape, wanted.shape, sizeof wanted.shape) == 0;
    const double tolerance = array->type == NPY_F32 ? 1e-6 : 1e-14;
    for (int64_t i = 0; same && i < npy_count(array); i++) {
        const double value = strtod(values[i % count], NULL);
        same = fabs(npy_element(array, i) - value) <= tolerance * (1 + fabs(value));
    }
    if (same) return true;
    fprintf(stderr, "found %s ", npy_type_code(array->type));
    for (int axis = 0; axis < array->rank; axis++)
        fprintf(stderr, "%s%lld", axis ? "x" : "", (long long)array->shape[axis]);
    for (int64_t i = 0; i < npy_count(array); i++) fprintf(stderr, " %.9g", npy_element(array, i));
    fprintf(stderr, "\n");
    return false;
}

int main(int argc, char **argv) {
    if (argc < 6) return 2;
    npy_array array = describe(argv[3], argv[4]);
    const bool ok =
        (strcmp(argv[1], "make") == 0 ? make : expect)(argv[2], &array, argv + 5, argc - 5);
    npy_free(&array);
    return !ok;
}
