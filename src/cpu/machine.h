/* What the library learns of the CPU that it runs on, once. */
#ifndef NORMKIT_CPU_MACHINE_H
#define NORMKIT_CPU_MACHINE_H

#include "cpu/kernels/table.h"

const struct kernels *normkit_kernels(void);
/* The place of their instruction set among those of this build, lowest first. */
int normkit_isa_level(void);

/* The size of the last cache that a core can use; huge if unknown, so that nothing streams. */
int64_t normkit_last_cache_bytes(void);

#endif
