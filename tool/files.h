/* Reads a call's inputs from their files, and writes its outputs to theirs. */
#ifndef NORMKIT_TOOL_FILES_H
#define NORMKIT_TOOL_FILES_H

#include "call.h"

#include <string.h>

static inline bool names_standard_stream(const char *path) { return strcmp(path, "-") == 0; }

/* Every function below exits on failure, with a message that names the file. */

npy_array read_array(const char *path);
/* Refuses a matrix that has the shape of moments but holds something else. */
void check_moments(const npy_array *array, const char *path);
/* Reads the file that an option names, and gives it a type that the library takes in its role. */
void read_tensor(layer_call *call, option_id id);
/* Reads x, then every other input that the command line names. */
void read_inputs(layer_call *call);

/* Writes arrays[id] for every output that the command line names. Either all the files are
 * replaced, each whole, or none is touched. */
void write_outputs(const command_line *line, const npy_array arrays[OPTION_COUNT]);

#endif
