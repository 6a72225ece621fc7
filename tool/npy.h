/* Reads and writes NumPy's .npy files, with nothing but the C standard library. */
#ifndef NORMKIT_TOOL_NPY_H
#define NORMKIT_TOOL_NPY_H

#include <normkit/normkit.h>

#include <stdbool.h>
#include <stdio.h>

#define NPY_MAX_HEADER_BYTES (1 << 20)

typedef enum npy_type {
    NPY_F16,
    NPY_BF16, /* NumPy has no such type: it saves that of ml_dtypes as two raw bytes, 'V2'. */
    NPY_F32,
    NPY_F64,
    NPY_S8,
    NPY_S16,
    NPY_S32,
    NPY_S64,
    NPY_U8,
    NPY_U16,
    NPY_U32,
    NPY_U64,
    NPY_BOOL,
    /* These are only written: as one raw byte, 'V1', which does not tell them apart. */
    NPY_F8_E4M3FN,
    NPY_F8_E5M2,
    NPY_TYPE_COUNT
} npy_type;

/* An array in row-major order and this machine's byte order, however its file was saved. */
typedef struct npy_array {
    void *data; /* From malloc, and never NULL, even with no elements. */
    npy_type type;
    int32_t rank;
    int64_t shape[NORMKIT_MAX_RANK];
} npy_array;

/* Why a file was refused: printable text, to follow the file's name. */
typedef struct npy_error {
    char text[256];
} npy_error;

/* Each reads one array of format version 1 to 3 and, like NumPy, ignores whatever follows it. On
 * failure the array is zeroed and there is nothing to free. */
bool npy_parse(const void *bytes, size_t size, npy_array *array, npy_error *error);
bool npy_read(FILE *file, npy_array *array, npy_error *error);
bool npy_load(const char *path, npy_array *array, npy_error *error);

/* Writes format version 1. On failure, errno has the cause. */
bool npy_write(FILE *file, const npy_array *array);

/* Gives zeroed data to an array whose type and shape are set. */
bool npy_allocate(npy_array *array, npy_error *error);
void npy_free(npy_array *array);

int64_t npy_count(const npy_array *array);
size_t npy_type_size(npy_type type);
bool npy_is_float(npy_type type);
/* The element at a row-major index, of a type that can be read. */
double npy_element(const npy_array *array, int64_t index);

/* NORMKIT_ABSENT for an integer type that normkit lacks. */
normkit_dtype npy_dtype(npy_type type);
/* NPY_TYPE_COUNT for a value that is not a type. */
npy_type npy_type_of(normkit_dtype dtype);
/* The array's axes in its own order. Integer types get scale 1 and zero point 0. */
normkit_view npy_view(const npy_array *array);

#endif
