/* Prepares the coefficients of a segment's lines, and runs each group in a precision that fits it.
 */
#ifndef NORMKIT_CPU_CELLS_H
#define NORMKIT_CPU_CELLS_H

#include "cpu/tiles.h"

/* What a task keeps on its stack while it works through a segment. */
struct worker {
    const struct job *job;
    void *pass; /* Whatever else the pass needs. */
    int64_t group_cells, cell_lines;
    uint8_t needs[MAX_JOINED_LINES]; /* For each group, the precision that it was found to need. */
    bool needs_more;
    _Alignas(64) double z_coefficients[FORWARD_COEFFICIENTS * F64_PITCH];
    union {
        struct stage stage;
        /* Only while coefficients are being formed. */
        struct {
            double fields[GRADIENT_FIELDS * MAX_JOINED_LINES];
            double gamma[MAX_JOINED_LINES], beta[MAX_JOINED_LINES];
            int64_t extreme[MAX_JOINED_LINES];
        };
    };
};

/* `prepare` writes only to the worker, and reports groups that do not fit by normkit_need. */
struct stepper {
    void (*prepare)(struct worker *worker, const struct segment *segment, unsigned precision);
    void (*finish)(struct worker *worker, const struct segment *segment, unsigned precision);
};

/* Cuts a segment into parts that each have one set of coefficients and one precision. */
void normkit_step_through(struct worker *worker, const struct segment *segment,
                          struct stepper stepper);

void normkit_need(struct worker *worker, const struct segment *segment, int64_t group,
                  unsigned precision);

/* Fills z_coefficients. */
void normkit_prepare_z(struct worker *worker, const struct segment *segment, unsigned precision);
/* Fills `coefficients` for xhat, and for dx too if `with_dx`. */
void normkit_prepare_gradient(struct worker *worker, const struct segment *segment,
                              unsigned precision, bool with_dx, void *coefficients);

/* The gamma or beta of each cell, as it is folded. */
const double *normkit_read_folded(struct worker *worker, const struct segment *segment,
                                  enum role role);
/* Where a segment's cells lie in a parameter, or in TOTAL_INDEX. */
struct region normkit_cell_region(const struct worker *worker, const struct segment *segment,
                                  enum role role);

/* Normalizes the tile into the z buffer and adds the skip, by the same steps in both directions.
 * Leaves the tile of x set. */
struct strip normkit_preactivation(struct worker *worker, struct walk *walk, bool wide);

#endif
