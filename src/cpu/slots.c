/* Clears and merges the slots, and writes dgamma and dbeta from them. */
#include "cpu/slots.h"

#include "cpu/totals.h"

static int64_t slot_count(const struct job *job) {
    return job->route.slots * job->route.chunk_slots;
}

static int slot_arrays(const struct job *job) { return has(job->plan, DBETA) ? 2 : 1; }

/* Whole cache lines, so that tasks do not share one. */
static int64_t slot_pitch(const struct job *job) { return (job->plan->totals + 7) & ~INT64_C(7); }

static int64_t one_slot_doubles(const struct job *job) {
    return slot_pitch(job) * stored_arrays(&job->route, slot_arrays(job));
}

int64_t normkit_slot_doubles(const struct job *job) {
    return slot_count(job) * one_slot_doubles(job);
}

static struct totals slot_at(const struct job *job, int64_t slot) {
    return (struct totals){job->totals + slot * one_slot_doubles(job), slot_pitch(job),
                           slot_arrays(job), is_paired(&job->route)};
}

struct totals normkit_slot_totals(const struct block *block, int64_t chunk) {
    int64_t slots = block->job->route.chunk_slots;
    return slot_at(block->job, block->slot * slots + (slots > 1 ? chunk : 0));
}

void normkit_clear_slots(const void *work, int64_t task, int64_t first, int64_t end) {
    (void)task;
    const struct job *job = work;
    int64_t doubles = one_slot_doubles(job) * job->route.chunk_slots;
    memset(job->totals + first * doubles, 0, (size_t)((end - first) * doubles) * sizeof(double));
}

void normkit_clear_all_slots(const struct job *job) {
    normkit_parallel(job->context, crew_over(job, normkit_slot_doubles(job)), job->route.slots,
                     normkit_clear_slots, job);
}

/* Adds some columns of the slots up as a tree, as far as that lies between `first` and `end`. */
static void merge(const struct job *job, int64_t first, int64_t end, int64_t left, int64_t right,
                  bool marks) {
    int64_t each = job->route.chunk_slots, count = slot_count(job);
    first *= each;
    end *= each;
    for (int64_t step = 1; step < end - first; step *= 2)
        for (int64_t slot = parts_of(first, 2 * step) * 2 * step;
             slot + step < end && least(slot + 2 * step, count) <= end; slot += 2 * step) {
            if (each == 1 && job->merging->merged[slot + step]) continue;
            struct totals to = totals_from(slot_at(job, slot), left);
            struct totals from = totals_from(slot_at(job, slot + step), left);
            common_of(job)->add_totals(&to, &from, right - left);
            if (marks) job->merging->merged[slot + step] = true;
        }
}

void normkit_merge_slots(const struct job *job, int64_t task, int64_t first, int64_t end) {
    if (job->route.chunk_slots > 1) return;
    struct merging *merging = job->merging;
    if (first == merging->end[task])
        first = merging->first[task];
    else if (end == merging->first[task])
        end = merging->end[task];
    merging->first[task] = (uint8_t)first;
    merging->end[task] = (uint8_t)end;
    merge(job, first, end, 0, job->plan->totals, true);
}

static void merge_columns(const void *work, int64_t task, int64_t first, int64_t end) {
    (void)task;
    const struct job *job = work;
    merge(job, 0, job->route.slots, first * COLLECTED, least(end * COLLECTED, job->plan->totals),
          false);
}

static void write_gradient(const struct collection *collection, const struct region *region) {
    const struct job *job = collection->job;
    bool is_dbeta = collection->role == DBETA, paired = is_paired(&job->route);
    int64_t count = region->columns.count;
    bool accumulates =
        job->plan->accumulate & (is_dbeta ? NORMKIT_ACCUMULATE_DBETA : NORMKIT_ACCUMULATE_DGAMMA);
    const struct totals totals = job->totals ? slot_at(job, 0) : (struct totals){.data = NULL};
    int sum = is_dbeta ? TERMS : PRODUCTS;
    if (job->totals && !accumulates && !paired && collection->summed.extent == 1 &&
        is_contiguous(collection)) {
        normkit_scatter(job, collection->role, region, NORMKIT_F64,
                        total_of(&totals, sum) + region->columns.first);
        return;
    }
    double hi[COLLECTED], lo[COLLECTED];
    memset(hi, 0, sizeof hi);
    if (paired) memset(lo, 0, sizeof lo);
    if (accumulates) normkit_gather(job, collection->role, region, NORMKIT_F64, hi);
    if (job->totals) {
        normkit_collect(collection, region, total_of(&totals, sum), hi, paired ? lo : NULL);
        if (paired) normkit_collect(collection, region, dropped_from(&totals, sum), lo, NULL);
    }
    for (int64_t i = 0; paired && i < count; i++) hi[i] = pair_value(hi[i], lo[i]);
    normkit_scatter(job, collection->role, region, NORMKIT_F64, hi);
}

void normkit_write_parameter_gradients(const struct job *job) {
    int64_t unmerged = job->totals ? slot_count(job) : 0;
    for (int64_t slot = 0; slot < job->route.slots; slot++) unmerged -= job->merging->merged[slot];
    if (unmerged > 1)
        normkit_parallel(job->context, crew_over(job, (unmerged - 1) * one_slot_doubles(job)),
                         parts_of(job->plan->totals, COLLECTED), merge_columns, job);
    for (enum role role = DGAMMA; role <= DBETA; role++)
        if (has(job->plan, role)) normkit_collect_output(job, role, write_gradient);
}
