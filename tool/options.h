/* The command line: one table of options, its parser and its help. */
#ifndef NORMKIT_TOOL_OPTIONS_H
#define NORMKIT_TOOL_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum command_bit {
    RUN = 1,
    BENCH = 2,
    MERGE = 4,
    FOLD = 8,
    INFO = 16,
    LRN = 32
} command_bit;

/* In the order of the help. An option that names a file also stands for the tensor in it. */
typedef enum option_id {
    OPT_NONE,
    OPT_X, /* Not a flag: the file that a command takes as an argument. */

    OPT_SHAPE,
    OPT_BACKWARD,
    OPT_WITH,
    OPT_SECONDS,

    OPT_LAYOUT,
    OPT_AXES,
    OPT_PARAMETER_AXES,
    OPT_CHANNEL_AXIS,
    OPT_GROUPS,
    OPT_PARAMETERS_PER_GROUP,
    OPT_ACROSS_CHANNELS,
    OPT_MEAN_ONLY,
    OPT_EPS,
    OPT_EPS_MODE,
    OPT_GAMMA_PLUS_ONE,
    OPT_ACTIVATION,
    OPT_SIZE,
    OPT_WITHIN_CHANNEL,
    OPT_EXTRA_AFTER,
    OPT_ALPHA,
    OPT_LRN_BETA,
    OPT_K,
    OPT_GATE_FIRST,
    OPT_GATE_SIGMOID,

    OPT_GAMMA,
    OPT_BETA,
    OPT_MEAN,
    OPT_VAR,
    OPT_RSTD,
    OPT_MOMENTS,
    OPT_RESIDUAL,
    OPT_SKIP,
    OPT_GATE,
    OPT_MASK,
    OPT_BIAS,

    OPT_OUTPUT,
    OPT_SUM,
    OPT_Y_SCALE,
    OPT_SAVED_MEAN,
    OPT_SAVED_VAR,
    OPT_SAVED_RSTD,
    OPT_SAVED_MOMENTS,
    OPT_FOLDED_BIAS,

    OPT_TRAINING,
    OPT_NEW_MEAN,
    OPT_NEW_VAR,
    OPT_MOMENTUM,
    OPT_BIASED,
    OPT_SKIP_NONFINITE,

    OPT_DY,
    OPT_DSUM,
    OPT_DX,
    OPT_DGAMMA,
    OPT_DBETA,
    OPT_DSKIP,
    OPT_DGATE,
    OPT_ACCUMULATE,
    OPT_FROZEN_STATISTICS,
    OPT_FROM_Y,
    OPT_PARTIAL_SUMS,
    OPT_TOTAL_SUMS,

    OPT_TYPE,
    OPT_OUTPUT_TYPE,
    OPT_SUM_TYPE,
    OPT_SCALE,
    OPT_ZERO_POINT,
    OPT_OUTPUT_SCALE,
    OPT_OUTPUT_ZERO_POINT,
    OPT_RESIDUAL_SCALE,
    OPT_RESIDUAL_ZERO_POINT,
    OPT_SKIP_SCALE,
    OPT_SKIP_ZERO_POINT,
    OPT_GATE_SCALE,
    OPT_GATE_ZERO_POINT,

    OPT_THREADS,
    OPT_HELP,
    OPTION_COUNT
} option_id;

/* Which of the library's rules gives a tensor its shape. */
typedef enum tensor_role { NO_TENSOR, DATA, PARAMETER, STATISTIC, MASK, MOMENTS, SUMS } tensor_role;
typedef enum tensor_flow { INPUT, FORWARD_OUTPUT, BACKWARD_OUTPUT } tensor_flow;

typedef struct option_spec {
    const char *name;
    const char *value; /* What the help calls its value, or NULL for a switch. */
    const char *help;
    unsigned commands;
    tensor_role role;
    tensor_flow flow;
    option_id scale, zero_point; /* The options that quantize this tensor. */
    option_id needs;             /* Must be given with it, by a command that takes both. */
    option_id excludes[3];
} option_spec;

extern const option_spec option_specs[OPTION_COUNT];

typedef struct command_line {
    const char *text[OPTION_COUNT]; /* NULL if the option is not given, "" for a switch. */
    char **arguments;
    int argument_count;
} command_line;

/* All that follow exit on wrong usage. argv[0] is the command's name. */
command_line parse_command_line(command_bit command, int argc, char **argv);
void print_options(command_bit command);

/* Each gives `fallback` for an option that is not given. */

/* A `max` of DBL_MAX goes with a `min` of 0, or of DBL_MIN for any positive number. */
double option_number(const command_line *line, option_id id, double min, double max,
                     double fallback);
int64_t option_integer(const command_line *line, option_id id, int64_t min, int64_t max,
                       int64_t fallback);
/* The index in `choices`, which ends with NULL. */
int option_choice(const command_line *line, option_id id, const char *const *choices, int fallback);

/* Bit i is set if choices[i] is in the option's comma-separated list. */
unsigned option_set(const command_line *line, option_id id, const char *const *choices);
/* Reads from 1 to `capacity` integers between separators, and returns how many there were. */
int option_integers(const command_line *line, option_id id, char separator, int64_t min,
                    int64_t max, int64_t *values, int capacity);
/* The index in `choices` of the start of `text`, up to any of `stops`. `what` is for the error. */
int choose(const char *what, const char *text, const char *stops, const char *const *choices);

#endif
