/* `normkit merge`: the moments, or backward's sums, of several parts of the same groups. */
#include "commands.h"

#include "fail.h"
#include "files.h"

#include <inttypes.h>

static npy_array read_records(const char *path) {
    const npy_array array = read_array(path);
    if (array.type != NPY_F64 || array.rank != 2 ||
        (array.shape[1] != MOMENTS_WIDTH && array.shape[1] != SUMS_WIDTH))
        fail(BAD_INPUT, "%s: not moments or sums, which are float64 matrices of %d and %d columns",
             path, MOMENTS_WIDTH, SUMS_WIDTH);
    check_moments(&array, path);
    return array;
}

void merge_command(command_line *line) {
    if (line->argument_count < 1) fail(BAD_USAGE, "merge needs files to merge");
    if (!line->text[OPT_OUTPUT]) fail(BAD_USAGE, "merge needs -o");
    npy_array arrays[OPTION_COUNT] = {[OPT_OUTPUT] = read_records(line->arguments[0])};
    npy_array *total = &arrays[OPT_OUTPUT];
    const int64_t groups = total->shape[0], width = total->shape[1];

    for (int i = 1; i < line->argument_count; i++) {
        npy_array part = read_records(line->arguments[i]);
        if (part.shape[0] != groups || part.shape[1] != width)
            fail(BAD_INPUT,
                 "%s: its shape is %" PRId64 "x%" PRId64 " but that of %s is %" PRId64 "x%" PRId64,
                 line->arguments[i], part.shape[0], part.shape[1], line->arguments[0], groups,
                 width);
        if (width == MOMENTS_WIDTH)
            normkit_merge_moments(total->data, part.data, groups);
        else
            normkit_merge_sums(total->data, part.data, groups);
        npy_free(&part);
    }
    write_outputs(line, arrays);
    npy_free(total);
}
