/* What the board and the application know of each other. */
#ifndef NORMKIT_EXAMPLES_BOARD_H
#define NORMKIT_EXAMPLES_BOARD_H

#include <stdbool.h>

/* Sends a line to the debugger or the emulator. */
void board_print(const char *line);

/* Returns whether every result was right. */
bool run_inference(void);

#endif
