/* Updates the running mean and var. */
#include "cpu/running.h"

#include "cpu/totals.h"
#include "plan/operation.h"

/* A group of no elements has zeros in all three. */
enum { NEW_MEAN, NEW_VAR, PRESENCE, ARRAYS };
_Static_assert(RUNNING_MEAN + NEW_VAR == RUNNING_VAR, "an array's index leads to its role");

enum { AT_ONCE = SMALL_STACK ? 16 : 128 };

/* The sums of the shares that some running statistics get. */
struct shares {
    double arrays[ARRAYS][AT_ONCE];
    bool all_present; /* Where that is known. */
};

static enum role any_running(const struct plan *plan) {
    return has(plan, RUNNING_MEAN) ? RUNNING_MEAN : RUNNING_VAR;
}

int64_t normkit_running_doubles(const struct plan *plan) {
    if (!has(plan, TOTAL_INDEX) ||
        plan->operands[any_running(plan)].varies == plan->operands[TOTAL_INDEX].varies)
        return 0;
    return (plan->totals * ARRAYS + 7) & ~INT64_C(7);
}

/* Clears the presence of each value that would not be finite once stored. */
static void drop_nonfinite(const struct job *job, enum role role, const double *values,
                           double *presence, int64_t count) {
    double stored[AT_ONCE], rounded[AT_ONCE];
    normkit_dtype type = job->plan->operands[role].dtype;
    convert_array(job, stored, type, values, NORMKIT_F64, count);
    convert_array(job, rounded, NORMKIT_F64, stored, type, count);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(rounded[i])) presence[i] = 0;
}

/* `regions` are those of the running mean and var. */
static void update(const struct job *job, const struct region *regions, struct shares *shares) {
    const struct plan *plan = job->plan;
    double momentum = plan->op->momentum, old[2][AT_ONCE];
    double *presence = shares->arrays[PRESENCE];
    for (int array = NEW_MEAN; array <= NEW_VAR; array++) {
        if (!has(plan, RUNNING_MEAN + array)) continue;
        double *values = shares->arrays[array];
        int64_t count = regions[array].columns.count;
        normkit_gather(job, RUNNING_MEAN + array, &regions[array], NORMKIT_F64, old[array]);
        for (int64_t i = 0; i < count; i++) values[i] = blended(old[array][i], values[i], momentum);
        if (plan->op->flags & NORMKIT_SKIP_NONFINITE)
            drop_nonfinite(job, RUNNING_MEAN + array, values, presence, count);
    }
    bool all_present = shares->all_present && !(plan->op->flags & NORMKIT_SKIP_NONFINITE);
    for (int array = NEW_MEAN; array <= NEW_VAR; array++) {
        if (!has(plan, RUNNING_MEAN + array)) continue;
        double *values = shares->arrays[array];
        int64_t count = regions[array].columns.count;
        for (int64_t i = 0; !all_present && i < count; i++)
            if (presence[i] == 0) values[i] = old[array][i];
        normkit_scatter(job, RUNNING_MEAN + array, &regions[array], NORMKIT_F64, values);
    }
}

/* From the var of a group of this size to the running var. */
static double running_correction(const normkit_op *op, double size) {
    double lost = takes_mean(op) && !(op->flags & NORMKIT_BIASED_RUNNING_VAR);
    return size > 1 ? size / (size - lost) : 1;
}

static void find_shares(struct shares *shares, const struct block *block, int64_t first,
                        int64_t count) {
    const normkit_op *op = block->job->plan->op;
    const struct groups *groups = &block->groups;
    const double *sizes = field_of(groups, COUNT) + first, *vars = field_of(groups, SPREAD) + first;
    memcpy(shares->arrays[NEW_MEAN], field_of(groups, MEAN_HI) + first,
           (size_t)count * sizeof(double));
    /* A division for each group would be most of this, and groups seldom differ in size. */
    bool alike = !memcmp(sizes, sizes + 1, (size_t)(count - 1) * sizeof *sizes);
    for (int64_t start = 0, run = alike ? count : 1; start < count; start += run) {
        double size = sizes[start], factor = running_correction(op, size);
        for (int64_t i = start; i < start + run; i++) {
            shares->arrays[NEW_VAR][i] = vars[i] * factor;
            shares->arrays[PRESENCE][i] = size > 0;
        }
    }
    shares->all_present = alike && sizes[0] > 0;
    for (int64_t i = 0; block->scaled && i < count; i++) {
        double unit = 1 / field_of(groups, GROUP_SCALE)[first + i];
        shares->arrays[NEW_MEAN][i] *= unit;
        shares->arrays[NEW_VAR][i] = shares->arrays[NEW_VAR][i] * unit * unit;
    }
}

/* Returns false unless the block is the usual one, whose statistics need no copy. */
static bool update_in_place(const struct block *block) {
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    if (job->totals || block->scaled || has(plan, MASK) || !plan->group_size ||
        plan->op->flags & NORMKIT_SKIP_NONFINITE || !job->route.measures ||
        !are_f32_arrays(&job->route, plan, plan->present & RUNNING_STATISTICS))
        return false;
    for (int array = NEW_MEAN; array <= NEW_VAR; array++)
        if (has(plan, RUNNING_MEAN + array))
            common_of(job)->blend(
                normkit_f32_array_of(block, RUNNING_MEAN + array),
                field_of(&block->groups, array == NEW_MEAN ? MEAN_HI : SPREAD),
                array == NEW_MEAN ? 1 : running_correction(plan->op, (double)plan->group_size),
                plan->op->momentum, block->groups.count);
    return true;
}

void normkit_note_running(const struct block *block) {
    if (update_in_place(block)) return;
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    const struct space *kept = &job->route.spaces[KEPT];
    struct shares shares;
    for (int64_t first = 0; first < block->groups.count; first += AT_ONCE) {
        struct range range = {kept, block->at[KEPT] + first,
                              least(AT_ONCE, block->groups.count - first)};
        find_shares(&shares, block, first, range.count);
        if (job->totals) {
            double *corner = job->totals + outer_offset(job, TOTAL_INDEX, block->at);
            for (int64_t i = 0; i < range.count; i++)
                for (int array = 0; array < ARRAYS; array++)
                    corner[offset_of(plan, kept, TOTAL_INDEX, range.first + i) +
                           array * plan->totals] = shares.arrays[array][i];
            continue;
        }
        struct region regions[2] = {{0, {NULL, 0, 1}, range}, {0, {NULL, 0, 1}, range}};
        for (int array = NEW_MEAN; array <= NEW_VAR; array++)
            if (has(plan, RUNNING_MEAN + array))
                regions[array].offset = outer_offset(job, RUNNING_MEAN + array, block->at);
        update(job, regions, &shares);
    }
}

static void update_from_totals(const struct collection *collection, const struct region *whole) {
    const struct job *job = collection->job;
    bool paired = is_paired(&job->route);
    struct shares shares;
    shares.all_present = false;
    struct region region = *whole;
    for (int64_t done = 0; done < whole->columns.count; done += AT_ONCE) {
        int64_t count = least(AT_ONCE, whole->columns.count - done);
        region.columns = (struct range){whole->columns.space, whole->columns.first + done, count};
        for (int array = ARRAYS - 1; array >= 0; array--) {
            double *hi = shares.arrays[array], lo[AT_ONCE] = {0};
            fill(hi, count, 0);
            normkit_collect(collection, &region, job->totals + array * job->plan->totals, hi,
                            paired ? lo : NULL);
            for (int64_t i = 0; array != PRESENCE && i < count; i++)
                hi[i] = pair_value(hi[i], lo[i]) / fmax(shares.arrays[PRESENCE][i], 1);
        }
        update(job, (struct region[]){region, region}, &shares);
    }
}

void normkit_update_shared_running(const struct job *job) {
    normkit_collect_output(job, any_running(job->plan), update_from_totals);
}
