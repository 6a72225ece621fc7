/* Turns the options that describe a layer into the library's operation. */
#ifndef NORMKIT_TOOL_LAYER_H
#define NORMKIT_TOOL_LAYER_H

#include "options.h"

#include <normkit/normkit.h>

typedef struct layer_spec {
    normkit_op op;
    bool is_batch;      /* Its statistics are given unless it is training. */
    bool channels_last; /* Arrays are stored as (N, spatial..., C). */
    bool has_gamma;     /* In most models, and so in `bench`. */
    bool has_beta;
    bool stored_axes; /* op.axes count an array's axes as stored, until layer_set_rank. */
    bool stored_parameter_axes;
} layer_spec;

/* Exits on wrong usage, before any file is read. */
layer_spec layer_from_options(const command_line *line, const char *name);
/* Makes the operation's axes logical, which takes x's rank. Call it once. */
void layer_set_rank(layer_spec *layer, int32_t rank);

/* The place in (N, C, spatial...) of a stored axis. One out of range comes back as it is. */
int32_t logical_axis(const layer_spec *layer, int32_t rank, int32_t axis);

#endif
