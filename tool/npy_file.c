/* The bytes of a .npy file: the magic string, the version, the header's length, then the data. */
#include "npy_format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1 };

/* A stream, or else memory. `left` is SIZE_MAX for a stream of unknown length, such as a pipe. */
typedef struct source {
    FILE *file;
    const unsigned char *bytes;
    size_t left;
} source;

static size_t take(source *from, void *into, size_t size) {
    if (size > from->left) size = from->left;
    if (from->file) {
        size = fread(into, 1, size, from->file);
    } else if (size > 0) {
        memcpy(into, from->bytes, size);
        from->bytes += size;
    }
    if (from->left != SIZE_MAX) from->left -= size;
    return size;
}

static bool truncated(const source *from, const char *part, size_t needed, size_t found,
                      npy_error *error) {
    if (from->file && ferror(from->file))
        npy_set_error(error, "%s", strerror(errno));
    else
        npy_set_error(error, "truncated: its %s needs %zu bytes but the file has only %zu left",
                      part, needed, found);
    return false;
}

static bool take_all(source *from, void *into, size_t size, const char *part, npy_error *error) {
    const size_t found = take(from, into, size);
    return found == size || truncated(from, part, size, found, error);
}

static bool read_magic(source *from, npy_error *error) {
    char start[MAGIC_BYTES] = {0};
    const size_t found = take(from, start, sizeof start);
    if (memcmp(start, magic, found) == 0)
        return found == sizeof start || truncated(from, "magic string", sizeof start, found, error);
    npy_set_error(error, "not a .npy file: %s",
                  memcmp(start, "PK", 2) == 0
                      ? "it is a zip archive, such as .npz; save one array with numpy.save"
                      : "it does not start with \\x93NUMPY");
    return false;
}

static bool read_header(source *from, npy_header *header, npy_error *error) {
    unsigned char version[2] = {0}, digits[4] = {0};
    if (!read_magic(from, error) || !take_all(from, version, 2, "version", error)) return false;
    if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
        npy_set_error(error, "unsupported format version %d.%d; the versions are 1.0, 2.0 and 3.0",
                      version[0], version[1]);
        return false;
    }
    if (!take_all(from, digits, version[0] == 1 ? 2 : 4, "header length", error)) return false;
    size_t length = 0;
    for (int i = 3; i >= 0; i--) length = length << 8 | digits[i];
    if (length > NPY_MAX_HEADER_BYTES) {
        npy_set_error(error, "its header of %zu bytes is over the limit of 1 MiB", length);
        return false;
    }

    char *text = calloc(length + 1, 1);
    if (!text) npy_set_error(error, "not enough memory for its header");
    const bool ok = text && take_all(from, text, length, "header", error) &&
                    npy_parse_header(text, length, header, error);
    free(text);
    return ok;
}

static void swap_bytes(unsigned char *data, size_t bytes, size_t size) {
    for (unsigned char *element = data; element < data + bytes; element += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            const unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

/* Reordering, where strides would do, gives a Fortran-ordered file the bits of its plain twin. */
static bool make_row_major(npy_array *array, npy_error *error) {
    npy_array ordered = *array;
    if (!npy_allocate(&ordered, error)) return false;
    const normkit_view view = npy_view(&ordered);
    const size_t size = npy_type_size(array->type);
    const int64_t count = npy_count(array);
    int64_t index[NORMKIT_MAX_RANK] = {0}, offset = 0;
    for (int64_t i = 0; i < count; i++) {
        memcpy((char *)ordered.data + offset * size, (char *)array->data + i * size, size);
        for (int axis = 0; axis < view.rank; axis++) {
            offset += view.strides[axis];
            if (++index[axis] < view.shape[axis]) break;
            offset -= view.strides[axis] * view.shape[axis];
            index[axis] = 0;
        }
    }
    free(array->data);
    array->data = ordered.data;
    return true;
}

static bool read_array(source *from, npy_array *array, npy_error *error) {
    npy_header header;
    size_t bytes;
    *array = (npy_array){0};
    if (!read_header(from, &header, error) || !npy_data_size(&header.array, &bytes, error))
        return false;
    if (bytes > from->left) return truncated(from, "shape", bytes, from->left, error);

    *array = header.array;
    bool ok = npy_allocate(array, error) && take_all(from, array->data, bytes, "shape", error);
    if (ok && header.swapped) swap_bytes(array->data, bytes, npy_type_size(array->type));
    if (ok && header.fortran_order) ok = make_row_major(array, error);
    if (!ok) npy_free(array);
    return ok;
}

bool npy_parse(const void *bytes, size_t size, npy_array *array, npy_error *error) {
    source from = {.bytes = bytes, .left = size};
    return read_array(&from, array, error);
}

bool npy_read(FILE *file, npy_array *array, npy_error *error) {
    source from = {.file = file, .left = SIZE_MAX};
    const long start = ftell(file);
    if (start >= 0 && fseek(file, 0, SEEK_END) == 0) {
        const long end = ftell(file);
        if (fseek(file, start, SEEK_SET) == 0 && end > start) from.left = (size_t)(end - start);
    }
    return read_array(&from, array, error);
}

bool npy_load(const char *path, npy_array *array, npy_error *error) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        *array = (npy_array){0};
        npy_set_error(error, "%s", strerror(errno));
        return false;
    }
    const bool ok = npy_read(file, array, error);
    fclose(file);
    return ok;
}

bool npy_write(FILE *file, const npy_array *array) {
    enum { PREFIX_BYTES = MAGIC_BYTES + 4, ALIGNMENT = 64 };
    const size_t size = npy_type_size(array->type), count = (size_t)npy_count(array);
    char text[320]; /* Eight extents of 19 digits take 230 bytes with the rest. */
    int length = snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                          size == 1 ? '|' : npy_native_order(), npy_type_code(array->type));
    for (int axis = 0; axis < array->rank; axis++)
        length += snprintf(text + length, sizeof text - length, "%s%" PRId64, axis ? ", " : "",
                           array->shape[axis]);
    length += snprintf(text + length, sizeof text - length, "%s), }", array->rank == 1 ? "," : "");

    /* Spaces and a newline pad the header so that the data is aligned. */
    const int padded = ((PREFIX_BYTES + length) / ALIGNMENT + 1) * ALIGNMENT - PREFIX_BYTES;
    return fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 255, padded >> 8, padded - 1,
                   text) > 0 &&
           fwrite(array->data, size, count, file) == count && fflush(file) == 0;
}
