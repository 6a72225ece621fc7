/* Collects the outputs that several groups feed. */
#include "cpu/totals.h"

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
    bool contiguous = is_contiguous(collection);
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
