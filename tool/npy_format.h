/* What the parts of the .npy library share about the format. */
#ifndef NORMKIT_TOOL_NPY_FORMAT_H
#define NORMKIT_TOOL_NPY_FORMAT_H

#include "npy.h"

/* What a header says. `array` has no data yet. */
typedef struct npy_header {
    npy_array array;
    bool swapped;
    bool fortran_order;
} npy_header;

/* `text` is a Python dict literal of `length` bytes, followed by a NUL. */
bool npy_parse_header(const char *text, size_t length, npy_header *header, npy_error *error);

/* NumPy's code for a type, such as "f4", and its mark for this machine's byte order. */
const char *npy_type_code(npy_type type);
char npy_native_order(void);

/* The size of the array's data. Fails if that, or any stride, is beyond the address space. */
bool npy_data_size(const npy_array *array, size_t *bytes, npy_error *error);

void npy_set_error(npy_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
