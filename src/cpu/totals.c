/* The outputs that several groups feed: parameter gradients and running statistics. */
#include "cpu/totals.h"

#include "cpu/threads.h"
#include "plan/operation.h"

/* Forward's arrays. A group of no elements has zeros in all three. */
enum { NEW_MEAN, NEW_VAR, PRESENCE, RUNNING_ARRAYS };

static int64_t slot_count(const struct job *job) {
    return job->plan->backward ? job->geometry.bands * job->geometry.chunk_slots : 1;
}

static int64_t slot_doubles(const struct job *job) {
    const struct plan *plan = job->plan;
    if (!plan->backward) return plan->totals * RUNNING_ARRAYS;
    return plan->totals * (1 + has(plan, DBETA)) * (1 + job->compensated);
}

int64_t normkit_total_doubles(const struct job *job) { return slot_count(job) * slot_doubles(job); }

static struct totals slot_totals(const struct job *job, int64_t slot) {
    struct totals totals = {{NULL}, {NULL}};
    double *next = job->totals + slot * slot_doubles(job);
    for (int which = has(job->plan, DBETA) ? FIRST : SECOND; which <= SECOND; which++) {
        totals.hi[which] = next;
        if (job->compensated) totals.lo[which] = next + job->plan->totals;
        next += job->plan->totals * (1 + job->compensated);
    }
    return totals;
}

struct totals normkit_gradient_totals(const struct job *job, const struct segment *segment) {
    int64_t slots = job->geometry.chunk_slots;
    return slot_totals(job, segment->panel->band * slots + (slots > 1 ? segment->chunk : 0));
}

static int threads_for_totals(const struct job *job) {
    return normkit_threads_for(job->context, normkit_total_doubles(job) * (int64_t)sizeof(double));
}

static void clear_slots(const void *work, int64_t first, int64_t end) {
    const struct job *job = work;
    fill(job->totals + first * slot_doubles(job), (end - first) * slot_doubles(job), 0);
}

void normkit_clear_gradient_totals(const struct job *job) {
    if (job->totals)
        normkit_parallel(job->context, threads_for_totals(job), slot_count(job), clear_slots, job);
}

/* An output's own dims, and those of TOTAL_INDEX that it is summed over. */
struct collection {
    const struct job *job;
    enum role role;
    struct space own, summed;
};

static struct collection collection_of(const struct job *job, enum role role) {
    const struct plan *plan = job->plan;
    uint32_t own = plan->operands[role].varies;
    return (struct collection){job, role, normkit_space(plan, own),
                               normkit_space(plan, plan->operands[TOTAL_INDEX].varies & ~own)};
}

static struct region piece_of(const struct collection *collection, int64_t piece) {
    int64_t first = piece * MAX_LINES;
    return (struct region){
        0,
        {NULL, 0, 1},
        {&collection->own, first, least(MAX_LINES, collection->own.extent - first)}};
}

/* Adds to `sums` everything in `totals` that feeds the piece's elements. */
static void collect(const struct collection *collection, const struct range *piece,
                    const double *totals, const struct totals *sums) {
    const struct plan *plan = collection->job->plan;
    const struct space *own = &collection->own;
    bool contiguous = is_linear(own, TOTAL_INDEX) && step_of(plan, own, TOTAL_INDEX) == 1;
    for (int64_t index = 0; index < collection->summed.extent; index++) {
        const double *row = totals + offset_of(plan, &collection->summed, TOTAL_INDEX, index);
        if (contiguous && !sums->lo[FIRST]) {
            collection->job->kernels->typed[NORMKIT_F64]->add(
                NULL, sums->hi[FIRST], row + piece->first, sums->hi[FIRST], piece->count);
            continue;
        }
        for (int64_t i = 0; i < piece->count; i++)
            add_to_total(sums, FIRST, i, row[offset_of(plan, own, TOTAL_INDEX, piece->first + i)]);
    }
}

static void write_gradient_pieces(const void *work, int64_t first, int64_t end) {
    const struct collection *collection = work;
    const struct job *job = collection->job;
    int which = collection->role == DBETA ? FIRST : SECOND;
    double hi[MAX_LINES], lo[MAX_LINES];
    struct totals sums = {{hi}, {job->compensated ? lo : NULL}};
    for (int64_t piece = first; piece < end; piece++) {
        struct region region = piece_of(collection, piece);
        int64_t count = region.columns.count;
        fill(hi, count, 0);
        fill(lo, count, 0);
        if (job->plan->accumulate &
            (which == FIRST ? NORMKIT_ACCUMULATE_DBETA : NORMKIT_ACCUMULATE_DGAMMA))
            normkit_gather(job, collection->role, &region, NORMKIT_F64, hi);
        for (int64_t slot = 0; job->totals && slot < slot_count(job); slot++) {
            struct totals totals = slot_totals(job, slot);
            collect(collection, &region.columns, totals.hi[which], &sums);
            if (totals.lo[which])
                collect(collection, &region.columns, totals.lo[which],
                        &(struct totals){{lo}, {NULL}});
        }
        round_totals(&sums, count);
        normkit_scatter(job, collection->role, &region, NORMKIT_F64, hi);
    }
}

void normkit_write_parameter_gradients(const struct job *job) {
    for (enum role role = DGAMMA; role <= DBETA; role++) {
        if (!has(job->plan, role)) continue;
        struct collection collection = collection_of(job, role);
        normkit_parallel(job->context, threads_for_totals(job),
                         parts_of(collection.own.extent, MAX_LINES), write_gradient_pieces,
                         &collection);
    }
}

void normkit_note_running(const struct job *job, const struct panel *panel) {
    const struct plan *plan = job->plan;
    const struct groups *groups = &panel->groups;
    bool unbiased = takes_mean(plan->op) && !(plan->op->flags & NORMKIT_BIASED_RUNNING_VAR);
    double *corner = job->totals + outer_offset(job, TOTAL_INDEX, &panel->corner);
    for (int64_t i = 0; i < groups->count; i++) {
        double *totals = corner + offset_of(plan, &job->geometry.spaces[KEPT], TOTAL_INDEX,
                                            panel->corner.index[KEPT] + i);
        double count = field_of(groups, COUNT)[i];
        double unit = panel->shifted ? 1 / field_of(groups, GROUP_SCALE)[i] : 1;
        double factor = unbiased && count > 1 ? count / (count - 1) : 1;
        totals[NEW_MEAN * plan->totals] = field_of(groups, MEAN_HI)[i] * unit;
        totals[NEW_VAR * plan->totals] = field_of(groups, SPREAD)[i] * factor * unit * unit;
        totals[PRESENCE * plan->totals] = count > 0;
    }
}

/* Clears the presence of each value that would not be finite once stored. */
static void drop_nonfinite(const struct job *job, enum role role, const double *values,
                           double *presence, int64_t count) {
    double stored[MAX_LINES], rounded[MAX_LINES];
    normkit_dtype type = job->plan->operands[role].dtype;
    convert_array(job, stored, type, values, NORMKIT_F64, count);
    convert_array(job, rounded, NORMKIT_F64, stored, type, count);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(rounded[i])) presence[i] = 0;
}

static void update_running_piece(const struct collection *collection, const struct region *region) {
    const struct job *job = collection->job;
    const struct plan *plan = job->plan;
    double momentum = plan->op->momentum;
    int64_t count = region->columns.count;
    double sums[RUNNING_ARRAYS][MAX_LINES], old[2][MAX_LINES], lo[MAX_LINES];
    for (int array = 0; array < RUNNING_ARRAYS; array++) {
        struct totals totals = {{sums[array]}, {job->compensated ? lo : NULL}};
        fill(sums[array], count, 0);
        fill(lo, count, 0);
        collect(collection, &region->columns, job->totals + array * plan->totals, &totals);
        round_totals(&totals, count);
    }
    double *presence = sums[PRESENCE];
    for (int array = NEW_MEAN; array <= NEW_VAR; array++) {
        if (!has(plan, RUNNING_MEAN + array)) continue;
        normkit_gather(job, RUNNING_MEAN + array, region, NORMKIT_F64, old[array]);
        for (int64_t i = 0; i < count; i++)
            sums[array][i] = (1 - momentum) * old[array][i] +
                             momentum * (sums[array][i] / (presence[i] > 1 ? presence[i] : 1));
        if (plan->op->flags & NORMKIT_SKIP_NONFINITE)
            drop_nonfinite(job, RUNNING_MEAN + array, sums[array], presence, count);
    }
    for (int array = NEW_MEAN; array <= NEW_VAR; array++) {
        if (!has(plan, RUNNING_MEAN + array)) continue;
        for (int64_t i = 0; i < count; i++)
            if (presence[i] == 0) sums[array][i] = old[array][i];
        normkit_scatter(job, RUNNING_MEAN + array, region, NORMKIT_F64, sums[array]);
    }
}

void normkit_update_running(const struct job *job) {
    if (!job->totals) return;
    struct collection collection =
        collection_of(job, has(job->plan, RUNNING_MEAN) ? RUNNING_MEAN : RUNNING_VAR);
    for (int64_t piece = 0; piece < parts_of(collection.own.extent, MAX_LINES); piece++) {
        struct region region = piece_of(&collection, piece);
        update_running_piece(&collection, &region);
    }
}
