/* The usual batch norm's quick way to z. With small groups, the steps that serve any statistics
 * would be most of a call. */
#ifndef NORMKIT_CPU_QUICK_Z_H
#define NORMKIT_CPU_QUICK_Z_H

#include "cpu/job.h"

/* For a route that has `quick_z`. If every group is ordinary, it prepares z for the whole block,
 * and saves any moments. It sets and returns `has_z`. */
bool normkit_prepare_quick_z(struct block *block, double slack);
/* Where tasks share such a block, each copies z to its own scratch. */
void normkit_take_shared_z(const struct part *piece);

#endif
