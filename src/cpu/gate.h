/* The gate, on tiles. */
#ifndef NORMKIT_CPU_GATE_H
#define NORMKIT_CPU_GATE_H

#include "cpu/tiles.h"

/* out = values * G(gate). */
void normkit_gate(const struct walk *walk, normkit_dtype type, struct strip values,
                  struct strip out);

/* Takes the gradient of gated * G(gate) back to that of `gated`, in `out`, and writes dgate. It may
 * overwrite the gate's two buffers, though they may hold its inputs. */
void normkit_gate_backward(const struct walk *walk, normkit_dtype type, struct strip gated,
                           struct strip gradient, struct strip out);

#endif
