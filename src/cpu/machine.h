/* What the library learns of the CPU that it runs on, once. */
#ifndef NORMKIT_CPU_MACHINE_H
#define NORMKIT_CPU_MACHINE_H

#include "cpu/kernels/table.h"

const struct kernels *normkit_kernels(void);
/* The place of their instruction set among those of this build, lowest first. */
int normkit_isa_level(void);

enum cache { FIRST_CACHE, LAST_CACHE };
/* What a core can use of it for data; huge if unknown, so that nothing streams. Such cores, as
 * Arm's are, mostly have a large first cache. */
int64_t normkit_cache_bytes(enum cache which);

#endif
