/* What the library learns of the CPU that it runs on, once. */
#ifndef NORMKIT_CPU_MACHINE_H
#define NORMKIT_CPU_MACHINE_H

#include "cpu/kernels/table.h"

const struct kernels *normkit_kernels(void);
/* The place of their instruction set among those of this build, lowest first. */
int normkit_isa_level(void);

/* The bytes of data that a core can keep in each; huge if unknown, so that nothing streams. Such
 * cores, as Arm's are, mostly have a large first cache. */
struct caches {
    int64_t first, second, last;
    bool last_spans_socket; /* As on Intel's servers, where it is far from every core. */
};
struct caches normkit_caches(void);

#endif
