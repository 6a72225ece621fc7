/* Reads backward's tiles: x, and dy on its way back through the activation. */
#ifndef NORMKIT_CPU_DY_H
#define NORMKIT_CPU_DY_H

#include "cpu/lines.h"

/* Forms the coefficients of the activation's input and those of normkit_prepare_gradient.
 * Returns whether some group needs more than `precision`. */
bool normkit_prepare_reading(const struct part *piece, unsigned precision, bool with_dx);

struct reader {
    struct walk walk;
    normkit_dtype type, z_type; /* Of the kernels, and of the steps that form z. */
    bool activates_apart; /* And gates. Otherwise the kernels take dy back, if there is a clamp. */
    bool keeps_dz;        /* The result goes where dx will be. */
    enum role dy;         /* OUT, once it is there. */
};

/* Starts a walk that meets `demand` as well as the needs of reading, which set its type. */
void normkit_start_reading(struct reader *reader, const struct part *piece, unsigned precision,
                           struct demand demand);
/* Sets the next tile's inputs and coefficients. */
bool normkit_read_next(struct reader *reader);

/* For the rows kernel: puts dy, taken back through any activation, where dx will be. */
void normkit_gather_dy(const struct part *part);

#endif
