/* Reads what is normalized, which may not be in memory: the input times a gate, or xhat from y. */
#ifndef NORMKIT_CPU_DERIVED_H
#define NORMKIT_CPU_DERIVED_H

#include "cpu/tiles.h"

/* It uses the gate's two buffers. */
struct strip normkit_derive_value(const struct walk *walk, normkit_dtype type);

/* The tile of what is normalized. */
static inline struct strip read_value(const struct walk *walk, normkit_dtype type) {
    return (NORMKIT_WITH_GATE || NORMKIT_WITH_BACKWARD) && walk->job->route.derived
               ? normkit_derive_value(walk, type)
               : read_input(walk, type);
}

#endif
