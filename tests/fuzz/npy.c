/* Feeds any bytes to the .npy reader. It must refuse them in printable words, or give an array that
 * can be read to its end and that survives being written and read again. */
#include "npy.h"
#include "fuzz.h"

#include <string.h>

static size_t data_bytes(const npy_array *array) {
    return (size_t)npy_count(array) * npy_type_size(array->type);
}

static bool same_array(const npy_array *a, const npy_array *b) {
    return a->type == b->type && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0 &&
           memcmp(a->data, b->data, data_bytes(a)) == 0;
}

static void check_round_trip(const npy_array *array) {
    char *bytes = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&bytes, &size);
    REQUIRE(file && npy_write(file, array) && fclose(file) == 0);
    npy_array again;
    npy_error error;
    REQUIRE(npy_parse(bytes, size, &again, &error) && same_array(array, &again));
    npy_free(&again);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    npy_array array, streamed;
    npy_error error;
    bool accepted = npy_parse(bytes, size, &array, &error);
    if (accepted) {
        REQUIRE(data_bytes(&array) < size && npy_view(&array).rank == array.rank);
        if (npy_count(&array)) (void)npy_element(&array, npy_count(&array) - 1);
        check_round_trip(&array);
    } else {
        REQUIRE(!array.data && error.text[0]);
        for (const char *c = error.text; *c; c++) REQUIRE(*c >= ' ' && *c <= '~');
    }

    FILE *file = fmemopen((void *)bytes, size, "rb");
    REQUIRE(file && npy_read(file, &streamed, &error) == accepted);
    REQUIRE(!accepted || same_array(&array, &streamed));
    fclose(file);
    npy_free(&streamed);
    npy_free(&array);
    return 0;
}
