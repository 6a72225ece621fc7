/* Backward's first pass: the sums of g and g * xhat over each group. */
#include "cpu/gradient_sums.h"

#include "cpu/dy.h"
#include "cpu/totals.h"

enum quantity { GRADIENTS, MAGNITUDES };

/* Returns totals with one sum for each entry. */
static struct totals sum_entries(const struct part *piece, unsigned precision,
                                 enum quantity quantity, enum area area) {
    const struct job *job = piece->block->job;
    struct totals totals = zeroed_totals(job, area_of(piece, area), line_count(piece), 2);
    struct reader reader;
    normkit_start_reading(&reader, piece, precision, (struct demand){.sums = true});
    reader.walk.tile.magnitudes = quantity == MAGNITUDES;
    /* A slope could hide a small dy, though a clamp's cannot. */
    if (quantity == MAGNITUDES) reader.activates_apart = false;
    while (normkit_read_next(&reader)) {
        struct totals own = totals_from(totals, reader.walk.first_line);
        typed_of(job, reader.type)->sum_gradients(&reader.walk.tile, &own);
    }
    common_of(job)->collapse(&totals, piece->groups * entries_in_a_group(piece),
                             lines_in_an_entry(piece), piece->join);
    return totals;
}

/* Notes the groups whose f32 sums came near overflow or underflow, and returns whether any did.
 * Products that sum to 0 usually mean padding or a dead channel, which the magnitudes then show. */
static bool find_misfits(const struct part *piece, const struct totals *sums) {
    int64_t entries = entries_in_a_group(piece), count = piece->groups * entries;
    if (common_of(piece->block->job)->all_fit_f32(sums, count)) return false;
    const double *g = total_of(sums, TERMS), *g_xhat = total_of(sums, PRODUCTS);
    struct totals sizes = {.data = NULL};
    bool found = false;
    for (int64_t i = 0; i < count; i++) {
        if (fits_f32(g[i], g_xhat[i])) continue;
        if (g_xhat[i] == 0 && !sizes.data) sizes = sum_entries(piece, 0, MAGNITUDES, SPARE_PAIR);
        if (g_xhat[i] == 0 && (total_of(&sizes, TERMS)[i] == 0 ||
                               (total_of(&sizes, PRODUCTS)[i] == 0 && terms_fit_f32(fabs(g[i])))))
            continue;
        needs_of(piece)[i / entries] |= WIDE_GRADIENT;
        found = true;
    }
    return found;
}

/* A NaN in x also sends sums here, but must not change how the other elements are computed. */
static void redo_misfits(const struct part *piece, const struct totals *sums,
                         const struct totals *groups) {
    int64_t entries = entries_in_a_group(piece);
    unsigned precision;
    for (struct part some = none_of(piece); normkit_next_alike(&some, piece, &precision);) {
        if (!needs_of(&some)[0]) continue;
        normkit_prepare_reading(&some, precision, false);
        struct totals wide = sum_entries(&some, precision, GRADIENTS, SPARE_PAIR);
        for (int sum = PRODUCTS; sum <= TERMS; sum++)
            memcpy(total_of(sums, sum) + some.first * entries, total_of(&wide, sum),
                   (size_t)(some.groups * entries) * sizeof(double));
        for (int64_t i = 0; i < some.groups * entries; i++)
            total_of(groups, TALLY)[some.first + i / entries] +=
                isfinite(total_of(&wide, PRODUCTS)[i]) != 0;
    }
}

static void add_to_slot(const struct part *piece, const struct totals *sums) {
    const struct job *job = piece->block->job;
    struct region region = normkit_entry_region(piece, TOTAL_INDEX);
    const struct range *entries = &region.columns;
    struct totals slot =
        totals_from(normkit_slot_totals(piece->block, piece->chunk), region.offset);
    bool adjoining = is_linear(entries->space, TOTAL_INDEX) &&
                     step_of(job->plan, entries->space, TOTAL_INDEX) == 1;
    int64_t run = adjoining ? entries->count : 1;
    for (int64_t i = 0; i < entries->count; i += run) {
        struct totals from = totals_from(*sums, i);
        struct totals to = totals_from(
            slot, offset_of(job->plan, entries->space, TOTAL_INDEX, entries->first + i));
        common_of(job)->add_totals(&to, &from, run);
    }
}

static void add_to_groups(const struct part *piece, const struct totals *sums,
                          const struct totals *groups) {
    const struct job *job = piece->block->job;
    int64_t entries = entries_in_a_group(piece), count = piece->groups * entries;
    if (has(job->plan, GAMMA) && !job->route.crossed) {
        const double *gamma = normkit_read_folded(piece, GAMMA);
        for (int array = 0; array < stored_arrays(&job->route, 2); array++)
            for (int64_t i = 0; i < count; i++) total_of(sums, array)[i] *= gamma[i];
    }
    common_of(job)->collapse(sums, piece->groups, entries, 1);
    common_of(job)->add_totals(groups, sums, piece->groups);
}

void normkit_sum_gradients(const struct part *part, const struct totals *totals) {
    const struct job *job = part->block->job;
    unsigned precision = job->route.precision;
    for (struct part piece = none_of(part); normkit_next_piece(&piece, part);) {
        bool misfits = normkit_prepare_reading(&piece, precision, false);
        struct totals sums = sum_entries(&piece, precision, GRADIENTS, LINE_TOTALS);
        if (!precision) misfits |= find_misfits(&piece, &sums);
        if (misfits) redo_misfits(&piece, &sums, totals);
        if (job->totals && !job->route.crossed) add_to_slot(&piece, &sums);
        add_to_groups(&piece, &sums, totals);
    }
}
