/* Backward's first pass: the sums of g and g * xhat over each group. */
#include "cpu/gradient_sums.h"

#include "cpu/dy.h"
#include "cpu/gradient_outputs.h"
#include "cpu/slots.h"
#include "cpu/tasks.h"
#include "cpu/totals.h"

enum quantity { GRADIENTS, MAGNITUDES };

static struct totals no_sums(const struct part *piece, enum area area) {
    return zeroed_totals(piece->block->job, area_of(piece, area), line_count(piece), 2);
}

/* Leaves one sum for each entry in `totals`, which have a 0 for each line. It also writes the like
 * tiles of any `writer`. */
static struct totals sum_entries(const struct part *piece, unsigned precision,
                                 enum quantity quantity, struct totals totals,
                                 struct reader *writer) {
    const struct job *job = piece->block->job;
    struct reader reader;
    normkit_start_reading(&reader, piece, precision, (struct demand){.sums = true});
    reader.walk.tile.magnitudes = quantity == MAGNITUDES;
    /* A slope could hide a small dy, though a clamp's cannot. */
    if (quantity == MAGNITUDES) reader.activates_apart = reader.walk.tile.silu = false;
    while (normkit_read_next(&reader)) {
        struct totals own = totals_from(totals, reader.walk.first_line);
        const struct typed_kernels *kernels = typed_of(job, reader.type);
        if (writer && normkit_read_next(writer)) {
            aim_at_output(&writer->walk, reader.type);
            do kernels->input_gradient_and_sum(&writer->walk.tile, &reader.walk.tile, &own);
            while (has_like_slab(&reader.walk) && normkit_next_slab(&writer->walk) &&
                   normkit_next_slab(&reader.walk));
        } else {
            do kernels->sum_gradients(&reader.walk.tile, &own);
            while (normkit_next_slab(&reader.walk));
        }
    }
    common_of(job)->collapse(&totals, piece->groups * entries_in_a_group(piece),
                             lines_in_an_entry(piece), piece->join);
    return totals;
}

/* The sums of |dy| and |d| for `count` of the piece's groups, from `first` on. */
static struct totals sum_magnitudes(const struct part *piece, int64_t first, int64_t count) {
    struct part some = *piece;
    some.first += first;
    some.groups = count;
    if (count < piece->groups) normkit_prepare_reading(&some, 0, false);
    return sum_entries(&some, 0, MAGNITUDES, no_sums(&some, SPARE_PAIR), NULL);
}

/* Notes the groups whose f32 sums came near overflow or underflow, and returns whether any did.
 * Products that sum to 0 usually mean padding or a dead channel, which the magnitudes then show. */
static bool find_misfits(const struct part *piece, const struct totals *sums) {
    int64_t entries = entries_in_a_group(piece), count = piece->groups * entries;
    if (common_of(piece->block->job)->all_fit_f32(sums, count)) return false;
    const double *g = total_of(sums, TERMS), *g_xhat = total_of(sums, PRODUCTS);
    int64_t span = piece->join > 1 ? piece->groups : parts_of(MAX_LANES, piece->lines);
    int64_t first = 0, end = 0; /* The groups that `sizes` covers. */
    struct totals sizes = {.data = NULL};
    bool found = false;
    for (int64_t i = 0; i < count; i++) {
        if (fits_f32(g[i], g_xhat[i])) continue;
        if (g_xhat[i] == 0) {
            if (i / entries >= end) {
                first = i / entries / span * span;
                end = least(first + span, piece->groups);
                sizes = sum_magnitudes(piece, first, end - first);
            }
            struct totals size = totals_from(sizes, i - first * entries);
            if (*total_of(&size, TERMS) == 0 ||
                (*total_of(&size, PRODUCTS) == 0 && terms_fit_f32(fabs(g[i]))))
                continue;
        }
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
        struct totals wide =
            sum_entries(&some, precision, GRADIENTS, no_sums(&some, SPARE_PAIR), NULL);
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
    bool adjoining = step_of(job->plan, entries->space, TOTAL_INDEX) == 1;
    for (int64_t i = 0, run = 1; i < entries->count; i += run) {
        if (adjoining)
            run = even_run(job->plan, entries->space, TOTAL_INDEX, entries->first + i,
                           entries->count - i);
        struct totals from = totals_from(*sums, i);
        struct totals to = totals_from(
            slot, offset_of(job->plan, entries->space, TOTAL_INDEX, entries->first + i));
        common_of(job)->add_totals(&to, &from, run);
    }
}

/* Takes sums of dy to their slot, and makes them sums of g. `spare` has room for the entries. */
static void apply_parameters(const struct part *piece, const struct totals *sums, double *spare) {
    const struct job *job = piece->block->job;
    if (job->totals) add_to_slot(piece, sums);
    if (!has(job->plan, GAMMA)) return;
    int64_t count = piece->groups * entries_in_a_group(piece);
    const double *gamma = normkit_read_folded(piece, GAMMA, spare);
    common_of(job)->weigh_totals(sums, gamma, count);
}

/* Also writes the same piece of the earlier block: in the same loop, unless a group is extreme. */
static __attribute__((noinline)) void sum_and_write(const struct part *piece, struct totals sums) {
    struct part earlier = *piece;
    earlier.block = piece->block->earlier;
    earlier.scratch = earlier.block->scratch;
    memset(needs_of(&earlier), 0, (size_t)earlier.groups);
    struct reader writer;
    bool extreme = normkit_prepare_reading(&earlier, 0, true);
    if (extreme)
        normkit_write_gradients(&earlier);
    else
        normkit_start_reading(&writer, &earlier, 0, (struct demand){.roles = BIT(OUT)});
    sum_entries(piece, 0, GRADIENTS, sums, extreme ? NULL : &writer);
}

static void sum_chunk(const struct part *part, const struct totals *totals) {
    const struct job *job = part->block->job;
    unsigned precision = job->route.precision;
    /* The part is then one piece, whose lines are its groups. */
    bool is_direct = !varies_in_groups(job->plan) && line_count(part) == part->groups;
    for (struct part piece = none_of(part); normkit_next_piece(&piece, part);) {
        bool misfits = normkit_prepare_reading(&piece, precision, false);
        struct totals sums = is_direct ? *totals : no_sums(&piece, LINE_TOTALS);
        if (part->block->preceded)
            sum_and_write(&piece, sums);
        else
            sum_entries(&piece, precision, GRADIENTS, sums, NULL);
        if (!precision) misfits |= find_misfits(&piece, &sums);
        if (misfits) redo_misfits(&piece, &sums, totals);
        if (is_direct) return;
        if (!job->route.crossed && varies_in_groups(job->plan))
            apply_parameters(&piece, &sums, area_of(&piece, SPARE_PAIR));
        common_of(job)->collapse(&sums, piece.groups, entries_in_a_group(&piece), 1);
        common_of(job)->add_totals(totals, &sums, piece.groups);
    }
}

/* Apart, so that its array is on the stack only when it is needed. */
static __attribute__((noinline)) void apply_to_whole_groups(const struct block *block) {
    double spare[COLLECTED];
    for (int64_t first = 0; first < block->groups.count; first += COLLECTED) {
        struct part some = {.block = block,
                            .first = first,
                            .groups = least(COLLECTED, block->groups.count - first)};
        struct totals sums = totals_from(block->totals, first);
        apply_parameters(&some, &sums, spare);
    }
}

void normkit_sum_gradients(struct block *block) {
    normkit_sum_chunks(block, sum_chunk);
    if (!varies_in_groups(block->job->plan)) apply_to_whole_groups(block);
}
