/* Reads backward's tiles: x, and dy taken back through the activation and the mask. */
#ifndef NORMKIT_CPU_DY_H
#define NORMKIT_CPU_DY_H

#include "cpu/cells.h"

/* In backward, a worker's `pass` is one of these, or starts with one. */
struct dy_reader {
    _Alignas(64) double coefficients[GRADIENT_COEFFICIENTS * F64_PITCH];
    enum role source; /* Where dy is read from. */
    enum role keeper; /* Where it is left once through the activation; DY for nowhere. */
};

/* Forms the coefficients of the activation's input and of xhat, and those of dx if `with_dx`. */
void normkit_prepare_reading(struct worker *worker, const struct segment *segment,
                             unsigned precision, bool with_dx);

/* Starts a walk that meets the caller's `needs` as well as those of reading. Returns the type that
 * the kernels see: unless `needs` names one, the stored one if no step comes before or after them.
 */
normkit_dtype normkit_start_reading(struct walk *walk, struct worker *worker,
                                    const struct segment *segment, unsigned precision,
                                    struct needs needs);

/* Sets the tile's x, dy, gamma, mask and coefficients. */
void normkit_read_tile(struct worker *worker, struct walk *walk, normkit_dtype type,
                       unsigned precision);

#endif
