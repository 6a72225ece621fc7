/* Measures the moments of a block's groups.
 *
 * One pass sums x and x^2. That is exact enough unless a group's mean dwarfs its spread, or its
 * squares leave the working range, and the sums themselves show when. Such a group gets a pivot or
 * a scale, and the pass is repeated; the other groups come out as before, bit for bit. */
#include "cpu/measure.h"

#include "cpu/derived.h"
#include "cpu/lines.h"
#include "cpu/tasks.h"
#include "plan/operation.h"

/* A scale, and pivots that each gain at least the working precision, settle within this many. */
enum { MAX_PASSES = 6 };

static bool is_wide(const struct job *job) { return job->route.measured_type == NORMKIT_F64; }
static bool is_in_steps(const struct job *job) { return is_quantized(job->route.measured_type); }

/* f64 sums have 29 bits to spare, less what the length of a sum uses up. */
static double amplification_in_f64(const struct job *job) {
    double size = (double)job->plan->group_size;
    if (size < 0x1p12) return 0x1p24 / (size + 1);
    return size > 0x1p23 ? 0.25 + 0x1p35 / size : EXACT_AMPLIFICATION;
}

/* bf16 may be as far off center as f16, or as its f64 totals allow: see kernels/sums.h. That holds
 * only about 0, but a pivot is then so near the mean that its pass has little left to cancel. */
struct trust normkit_trust_of(const struct job *job) {
    bool centered = takes_mean(job->plan->op);
    switch (job->route.measured_type) {
    case NORMKIT_F64: return (struct trust){centered, 0.25, 0x1p-800, MOST_SQUARES};
    case NORMKIT_F32: return (struct trust){centered, amplification_in_f64(job), 0, MOST_SQUARES};
    case NORMKIT_F16: return (struct trust){centered, SHORT_AMPLIFICATION, 0, MOST_SQUARES};
    case NORMKIT_BF16: {
        double most = amplification_in_f64(job);
        return (struct trust){centered, most > SHORT_AMPLIFICATION ? most : SHORT_AMPLIFICATION,
                              0x1p-80, 0x1p120};
    }
    default: return (struct trust){centered, 0x1p20, 0, MOST_SQUARES}; /* The sums are exact. */
    }
}

/* How many sums a group has before they are added up. */
static int64_t summed_lines(const struct part *part) {
    int64_t merged = part->block->job->route.planes_in_a_row;
    return merged > 1 ? part->lines / merged : part->lines;
}

struct totals normkit_open_lines(const struct part *part, const struct totals *totals) {
    if (summed_lines(part) * part->join == 1) return *totals;
    const struct job *job = part->block->job;
    return zeroed_totals(job, area_of(part, LINE_TOTALS),
                         part->groups * summed_lines(part) * part->join,
                         has(job->plan, MASK) ? 3 : 2);
}

void normkit_close_lines(const struct part *part, const struct totals *totals,
                         const struct totals *lines) {
    if (summed_lines(part) * part->join == 1) return;
    const struct common_kernels *kernels = common_of(part->block->job);
    kernels->collapse(lines, part->groups, summed_lines(part), part->join);
    kernels->add_totals(totals, lines, part->groups);
}

static void spread_field(const struct part *piece, enum group_field field, enum coefficient which) {
    const struct job *job = piece->block->job;
    normkit_dtype type = working_type(is_wide(job));
    struct coefficients set = set_of(piece, Z_SET);
    void *values = (char *)set.data + which * set.pitch * size_of(type);
    convert_array(job, values, type, field_of(&piece->block->groups, field), NORMKIT_F64,
                  piece->groups);
    typed_of(job, type)->spread(values, piece->groups, summed_lines(piece), piece->join);
}

static void merge_rows(struct tile *tile, int64_t count) {
    tile->rows /= count;
    tile->columns *= count;
    tile->x.stride *= count;
}

void normkit_sum_powers(const struct part *piece, const struct totals *lines) {
    const struct job *job = piece->block->job;
    normkit_dtype type = job->route.measured_type;
    struct walk walk;
    normkit_start_walk(
        &walk, piece,
        (struct demand){.type = type, .roles = BIT(job->route.value) | BIT(MASK), .sums = true});
    walk.tile.steps = steps_of(&job->plan->operands[X]);
    walk.tile.shifted = piece->block->shifted || has(job->plan, MASK);
    if (walk.tile.shifted) {
        spread_field(piece, MEAN_HI, PIVOT);
        spread_field(piece, GROUP_SCALE, SCALE);
    }
    int64_t merged = job->route.planes_in_a_row;
    if (merged > 1) walk.capacity -= walk.capacity % (merged * job->route.spaces[ALONG].extent);
    while (normkit_next_tile(&walk)) {
        int64_t first = merged > 1 ? walk.first_line / merged : walk.first_line;
        struct totals own = totals_from(*lines, first);
        walk.tile.z = coefficients_from(set_of(piece, Z_SET), first, is_wide(job));
        walk.tile.x = read_value(&walk, type);
        if (merged > 1) merge_rows(&walk.tile, merged);
        do typed_of(job, type)->sum_powers(&walk.tile, &own);
        while (normkit_next_slab(&walk));
        if (walk.tile.mask) common_of(job)->count_unmasked(&walk.tile, &own);
    }
}

static void sum_chunk(const struct part *part, const struct totals *totals) {
    struct totals lines = normkit_open_lines(part, totals);
    normkit_sum_powers(part, &lines);
    normkit_close_lines(part, totals, &lines);
}

/* The pivot must be exact in the kernels, and a whole step keeps the sums of steps exact. */
static double as_pivot(const struct job *job, double mean) {
    if (is_in_steps(job)) return (double)(int32_t)(mean + (mean < 0 ? -0.5 : 0.5));
    return is_wide(job) ? mean : (float)mean;
}

/* Gives each doubtful group a better scale or pivot, and returns whether there was one to give. */
static bool refine(struct block *block, struct trust trust) {
    const struct groups *groups = &block->groups;
    double *pivots = field_of(groups, MEAN_HI), *scales = field_of(groups, GROUP_SCALE);
    double step = ldexp(1, is_wide(block->job) ? EXTREME_EXPONENT : 80);
    bool changed = false;
    for (int64_t i = 0; i < groups->count; i++) {
        double squares = total_of(&block->totals, PRODUCTS)[i], count = field_of(groups, COUNT)[i];
        double offset = field_of(groups, MEAN_LO)[i];
        double pivot = pivots[i], scale = scales[i];
        bool too_large = is_too_large(trust, squares);
        if (scale == 1 && (too_large || is_too_small(trust, pivot, squares, count))) {
            scale = too_large ? 1 / step : step;
            pivot *= scale;
        } else if (is_off_center(trust, offset, field_of(groups, SPREAD)[i], count)) {
            pivot = as_pivot(block->job, pivot + offset);
        }
        changed |= scale != scales[i] || pivot != pivots[i];
        pivots[i] = pivot;
        scales[i] = scale;
    }
    block->shifted |= changed;
    return changed;
}

/* Returns whether the block needs another pass. */
static bool settle(struct block *block, bool may_repeat) {
    const struct job *job = block->job;
    const struct totals *totals = &block->totals;
    int64_t count = block->groups.count;
    if (has(job->plan, MASK))
        memcpy(field_of(&block->groups, COUNT), total_of(totals, TALLY),
               (size_t)count * sizeof(double));
    round_totals(totals, count);
    struct trust trust = normkit_trust_of(job);
    return !common_of(job)->settle(&block->groups, totals, trust) && may_repeat &&
           refine(block, trust);
}

/* Turns a pivot and an offset into a proper pair, and drops each scale that f64 can do without. */
static void finish(struct block *block) {
    const struct groups *groups = &block->groups;
    double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    double *spreads = field_of(groups, SPREAD), *scales = field_of(groups, GROUP_SCALE);
    if (!block->shifted) {
        memcpy(hi, lo, (size_t)groups->count * sizeof *hi);
        memset(lo, 0, (size_t)groups->count * sizeof *lo);
        return;
    }
    for (int64_t i = 0; i < groups->count; i++) {
        double offset = lo[i];
        lo[i] = 0;
        add_exactly(hi + i, lo + i, offset);
        if (spreads[i] < 0) spreads[i] = 0;
        if (scales[i] == 1) continue;
        /* Still too large though scaled down: the group holds an infinity or a NaN. */
        if (!(total_of(&block->totals, PRODUCTS)[i] <= MOST_SQUARES))
            hi[i] = lo[i] = spreads[i] = NAN;
        if (is_wide(block->job) && (fabs(hi[i]) > 0 || spreads[i] > 0)) {
            block->scaled = true;
            continue;
        }
        hi[i] /= scales[i];
        lo[i] /= scales[i];
        spreads[i] = spreads[i] / scales[i] / scales[i];
        scales[i] = 1;
    }
}

static void leave_steps(const struct groups *groups, struct format x) {
    double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    for (int64_t i = 0; i < groups->count; i++) {
        hi[i] = field_of(groups, COUNT)[i] > 0 ? (hi[i] - x.zero_point) * x.scale : 0;
        lo[i] *= x.scale;
        field_of(groups, SPREAD)[i] *= x.scale * x.scale;
    }
}

void normkit_start_measuring(struct block *block) {
    block->shifted = false;
    if (!block->summed) normkit_sum_chunks(block, sum_chunk);
}

void normkit_measure(struct block *block) {
    const struct job *job = block->job;
    const struct groups *groups = &block->groups;
    struct format x = steps_of(&job->plan->operands[X]);
    /* With no mean to take, steps are measured about the one that stands for 0. */
    double pivot = is_in_steps(job) && !takes_mean(job->plan->op) ? x.zero_point : 0;
    block->shifted = pivot != 0;
    fill(field_of(groups, MEAN_HI), groups->count, pivot);
    fill(field_of(groups, GROUP_SCALE), groups->count, 1);
    fill(field_of(groups, COUNT), groups->count, (double)job->plan->group_size);
    int pass = 1;
    do {
        if (!block->summed) normkit_sum_chunks(block, sum_chunk);
        block->summed = false;
    } while (settle(block, pass++ < MAX_PASSES));
    finish(block);
    if (is_in_steps(job)) leave_steps(groups, x);
}
