/* y_scale. A block's y is formed twice: to find each group's largest magnitude, and to be stored.
 */
#ifndef NORMKIT_CPU_SCALES_H
#define NORMKIT_CPU_SCALES_H

#include "cpu/tasks.h"
#include "cpu/tiles.h"

/* Makes the first of those passes with `form_y`, and stores the scales. */
void normkit_find_scales(struct block *block, writing_step *form_y);

/* Takes a tile of y from the skip buffer, in either pass. It uses the addend buffer too. */
void normkit_scale_tile(const struct walk *walk, normkit_dtype type);

#endif
