/* The commands. Each returns on success and exits on failure. */
#ifndef NORMKIT_TOOL_COMMANDS_H
#define NORMKIT_TOOL_COMMANDS_H

#include "options.h"

void run_command(command_line *line);
void bench_command(command_line *line);
void merge_command(command_line *line);
void fold_command(command_line *line);
void lrn_command(command_line *line);

#endif
