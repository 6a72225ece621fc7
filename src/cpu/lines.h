/* Forms the coefficients of a part's lines, and finds the groups that need more precision. */
#ifndef NORMKIT_CPU_LINES_H
#define NORMKIT_CPU_LINES_H

#include "cpu/tiles.h"

/* Each of these two starts from `none_of` the part. */

/* Moves `piece` to the part's next positions that have one set of coefficients. None of its groups
 * is yet known to need more precision. */
bool normkit_next_piece(struct part *piece, const struct part *part);
/* Moves `some` to the piece's next groups that need one precision. Extreme groups are rare, and
 * must not change their neighbours' bits, so they are prepared again by themselves. */
bool normkit_next_alike(struct part *some, const struct part *piece, unsigned *precision);

static inline struct part none_of(const struct part *part) {
    struct part none = *part;
    none.end = none.start;
    none.groups = 0;
    return none;
}

/* Both return whether they found a group that needs more than `precision`. */
bool normkit_prepare_z(const struct part *piece, unsigned precision);
/* The coefficients of xhat, or `with_dx` those of dx. That adds xhat's in f64, or if crossed. */
bool normkit_prepare_gradient(const struct part *piece, unsigned precision, bool with_dx);
/* Copies the coefficients from `first` to `end`, of each group's `entries`, to their lines. */
void normkit_spread_to_lines(const struct part *piece, struct coefficients set, int64_t entries,
                             int first, int end, bool wide);

static inline int64_t line_count(const struct part *part) {
    return part->groups * part->lines * part->join;
}

static inline struct coefficients set_of(const struct part *part, enum area area) {
    return (struct coefficients){area_of(part, area), pitch_for(line_count(part))};
}

static inline uint8_t *needs_of(const struct part *part) {
    return (uint8_t *)area_of(part, NEEDS) + part->first;
}

/* An *entry* is the lines of a group that share one folded gamma and beta. */
static inline int64_t entries_in_a_group(const struct part *piece) {
    return piece->block->job->route.line_parameters ? piece->lines : 1;
}

static inline int64_t lines_in_an_entry(const struct part *piece) {
    return piece->block->job->route.line_parameters ? 1 : piece->lines;
}

/* Puts the gamma or beta of each entry in `values`, which it returns. */
const double *normkit_read_folded(const struct part *piece, enum role role, double *values);
/* Where a piece's entries lie in a parameter, or in TOTAL_INDEX. */
struct region normkit_entry_region(const struct part *piece, enum role role);

/* Sets the tile's x and skip, and all else that z is formed from. */
void normkit_read_z(struct walk *walk, normkit_dtype type);
/* Forms z in the skip buffer, by the same steps in both directions. */
struct strip normkit_form_z(struct walk *walk, normkit_dtype type);

#endif
