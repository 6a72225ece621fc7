/* The outputs that several groups feed, and parameter gradients in particular. */
#include "cpu/totals.h"

#include "cpu/tasks.h"
#include "cpu/threads.h"

static struct crew crew_over(const struct job *job, int64_t doubles) {
    int threads = normkit_threads_for(job->context, doubles * (int64_t)sizeof(double));
    return normkit_crew_for(job->context, threads, 0);
}

struct collecting {
    struct collection collection;
    collecting_step *finish;
};

static void collect_regions(const void *work, int64_t task, int64_t first, int64_t end) {
    (void)task;
    const struct collecting *collecting = work;
    const struct space *own = &collecting->collection.own;
    for (int64_t start = first * COLLECTED; start < end * COLLECTED; start += COLLECTED) {
        struct range columns = {own, start, least(COLLECTED, own->extent - start)};
        collecting->finish(&collecting->collection, &(struct region){0, {NULL, 0, 1}, columns});
    }
}

void normkit_collect_output(const struct job *job, enum role role, collecting_step *finish) {
    const struct plan *plan = job->plan;
    uint32_t own = plan->operands[role].varies, all = plan->operands[TOTAL_INDEX].varies;
    struct collecting collecting = {{job, role, space_of(plan, own), space_of(plan, all & ~own)},
                                    finish};
    normkit_parallel(job->context, crew_over(job, plan->totals),
                     parts_of(collecting.collection.own.extent, COLLECTED), collect_regions,
                     &collecting);
}

void normkit_collect(const struct collection *collection, const struct region *region,
                     const double *totals, double *hi, double *lo) {
    const struct plan *plan = collection->job->plan;
    const struct space *own = &collection->own;
    int64_t first = region->columns.first, count = region->columns.count;
    bool contiguous = is_linear(own, TOTAL_INDEX) && step_of(plan, own, TOTAL_INDEX) == 1;
    for (int64_t index = 0; index < collection->summed.extent; index++) {
        const double *row = totals + offset_of(plan, &collection->summed, TOTAL_INDEX, index);
        if (contiguous && !lo) {
            typed_of(collection->job, NORMKIT_F64)->add(NULL, hi, row + first, hi, count);
            continue;
        }
        for (int64_t i = 0; i < count; i++) {
            double term = row[offset_of(plan, own, TOTAL_INDEX, first + i)];
            if (lo)
                add_exactly(hi + i, lo + i, term);
            else
                hi[i] += term;
        }
    }
}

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

bool normkit_tasks_own_slots(const struct job *job) {
    return job->totals && job->plan->backward && job->dealing == WHOLE_BLOCKS &&
           job->route.positions && normkit_independent_ranges(&job->route) == job->route.slots;
}

void normkit_clear_slots(const void *work, int64_t task, int64_t first, int64_t end) {
    (void)task;
    const struct job *job = work;
    int64_t doubles = one_slot_doubles(job) * job->route.chunk_slots;
    memset(job->totals + first * doubles, 0, (size_t)((end - first) * doubles) * sizeof(double));
}

void normkit_start_slots(const struct job *job) {
    memset(job->merging, 0, sizeof *job->merging);
    if (job->totals && !normkit_tasks_own_slots(job))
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
    double hi[COLLECTED], lo[COLLECTED];
    memset(hi, 0, sizeof hi);
    if (paired) memset(lo, 0, sizeof lo);
    if (job->plan->accumulate & (is_dbeta ? NORMKIT_ACCUMULATE_DBETA : NORMKIT_ACCUMULATE_DGAMMA))
        normkit_gather(job, collection->role, region, NORMKIT_F64, hi);
    if (job->totals) {
        struct totals totals = slot_at(job, 0);
        int sum = is_dbeta ? TERMS : PRODUCTS;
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
