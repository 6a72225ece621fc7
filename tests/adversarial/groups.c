/* Draws the patterns of groups.h. */
#include "groups.h"

#include <math.h>
#include <string.h>

enum { MOST_LANES = 32, CANDIDATES = 12 };

const char *const x_pattern_names[X_PATTERNS] = {"plain",    "slight-offset", "large-offset",
                                                 "lossy",    "rectified",     "zero",
                                                 "constant", "outlier",       "any-size"};
const char *const dy_pattern_names[DY_PATTERNS] = {"plain",  "constant", "lossy",
                                                   "like-x", "zero",     "any-size"};

static double any_sign(rng *r) { return random_chance(r, 50) ? 1 : -1; }

/* Each power of two is as likely as the next. */
static double between(rng *r, double low, double high) {
    return low * pow(high / low, random_fraction(r));
}

static bool starts_a_chain(chains along, int64_t i) { return i / along.lanes % along.steps == 0; }

/* Makes the mean `offset` deviations, as nearly as rounding allows. */
static void set_offset(double *x, int64_t size, double offset) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < size; i++) sum += x[i];
    double mean = sum / (double)size;
    for (int64_t i = 0; i < size; i++) squares += (x[i] - mean) * (x[i] - mean);
    for (int64_t i = 0; i < size; i++) x[i] += offset * sqrt(squares / (double)size) - mean;
}

/* A rounding is largest beside its sum where that is just above a power of two. So chains start
 * with such a value, of either sign, and the other terms leave it there or else set the mean. */
static void shape_chains(double *x, group_plan group, rng *r) {
    double rest = random_chance(r, 60) ? between(r, 4e-3, 0.2) : 1;
    double bias = random_chance(r, 30) ? 0 : between(r, 0.05, 1);
    double first_balance = 0, rest_balance = 0;
    for (int64_t i = 0; i < group.size; i++) {
        bool first = starts_a_chain(group.along, i);
        double *balance = first ? &first_balance : &rest_balance;
        double sign = *balance + bias >= 0 ? 1 : -1;
        *balance += bias - sign;
        x[i] = sign * (first ? 1 : rest);
    }
}

/* Moves each value a little, to where its chain's roundings most harm var = mean(x^2) - mean^2. */
static void make_roundings_losses(double *x, group_plan group, rng *r) {
    double mean = 0, way = any_sign(r);
    for (int64_t i = 0; i < group.size; i++) mean += x[i] / (double)group.size;
    /* At times it is the mean that is harmed. */
    double weight = random_chance(r, 25) ? 100 : 2 * mean;
    double reach = fmax(0x1p-6, 16 * (double)half_ulp(group.dtype, 1));
    float sums[MOST_LANES] = {0}, squares[MOST_LANES] = {0};
    for (int64_t i = 0; i < group.size; i++) {
        float *sum = &sums[i % group.along.lanes], *square = &squares[i % group.along.lanes];
        if (starts_a_chain(group.along, i)) *sum = *square = 0;
        double target = x[i], worst = -INFINITY;
        for (int candidate = 0; candidate < CANDIDATES; candidate++) {
            double value = (float)(target * (1 + reach * random_fraction(r)));
            if (group.dtype != NORMKIT_F32) value = round_to(group.dtype, value);
            double exact_sum = *sum + value, exact_square = *square + value * value;
            double harm = way * (((float)exact_square - exact_square) -
                                 weight * ((float)exact_sum - exact_sum));
            if (harm <= worst) continue;
            worst = harm;
            x[i] = value;
        }
        *sum = (float)(*sum + x[i]);
        *square = (float)(*square + x[i] * x[i]);
    }
}

static void scale(double *values, int64_t size, double factor) {
    for (int64_t i = 0; i < size; i++) values[i] *= factor;
}

static double largest_size(const double *values, int64_t size) {
    double largest = 0;
    for (int64_t i = 0; i < size; i++) largest = fmax(largest, fabs(values[i]));
    return largest;
}

static void draw_floats(double *x, x_pattern pattern, group_plan group, rng *r) {
    int64_t size = group.size;
    bool is_f16 = group.dtype == NORMKIT_F16;
    for (int64_t i = 0; i < size; i++) x[i] = random_bell(r);
    switch (pattern) {
    case SLIGHT_OFFSET: set_offset(x, size, any_sign(r) * between(r, 0.1, 6)); break;
    case LARGE_OFFSET: set_offset(x, size, any_sign(r) * between(r, 6, 1e4)); break;
    case LOSSY_X:
        if (random_chance(r, 70))
            shape_chains(x, group, r);
        else
            set_offset(x, size, between(r, 0.1, 100));
        make_roundings_losses(x, group, r);
        break;
    case RECTIFIED: {
        double threshold = random_chance(r, 50) ? 0 : random_bell(r);
        for (int64_t i = 0; i < size; i++) x[i] = fmax(x[i] - threshold, 0);
        break;
    }
    case ZERO_X: scale(x, size, 0); break;
    case CONSTANT_X:
        for (int64_t i = 1; i < size; i++) x[i] = x[0];
        break;
    case OUTLIER:
        if (random_chance(r, 30)) scale(x, size, 0);
        x[random_chance(r, 50) ? 0 : random_below(r, (int)size)] =
            any_sign(r) * between(r, 10, is_f16 ? 3e4 : 1e9);
        break;
    case ANY_SIZE_OF_X:
        if (random_chance(r, 30)) set_offset(x, size, between(r, 0.1, 6));
        scale(x, size, is_f16 ? between(r, 1e-6, 2e3) : between(r, 1e-25, 1e25));
        break;
    default: break;
    }
    for (int64_t i = 0; i < size; i++) x[i] = round_to(group.dtype, x[i]);
}

/* A fixture's steps cover about -4 to 4. Fitted to that, a large offset leaves less than a step. */
void draw_x(double *x, x_pattern pattern, group_plan group, rng *r) {
    bool quantized = is_quantized(group.dtype);
    if (quantized) group.dtype = NORMKIT_F32;
    draw_floats(x, pattern, group, r);
    double largest = largest_size(x, group.size);
    if (quantized && largest > 0) scale(x, group.size, between(r, 0.5, 8) / largest);
}

void draw_dy(double *dy, const double *x, dy_pattern pattern, group_plan group, bool leads,
             rng *r) {
    double x_size = largest_size(x, group.size), size = 1;
    if (x_size == 0) x_size = 1;
    /* Just under half the last bit of 64. A long chain down a column may add four rows at a time.
     */
    double lost = 0.99 * 0x1p-18 / (group.along.lanes == 1 && group.along.steps > 64 ? 4 : 1);
    /* dx, of about dy / x, stays in range, and so does dgamma. */
    if (pattern == ANY_SIZE_OF_DY)
        size = group.dtype == NORMKIT_F16 ? between(r, 1e-6, 100)
                                          : between(r, 1e-42, fmin(1e34, 1e28 * x_size));
    for (int64_t i = 0; i < group.size; i++) {
        switch (pattern) {
        case CONSTANT_DY: dy[i] = 0.1; break;
        case LOSSY_DY: dy[i] = leads && starts_a_chain(group.along, i) ? 64 : lost; break;
        case LIKE_X: dy[i] = x[i] / x_size; break;
        case ZERO_DY: dy[i] = 0; break;
        default: dy[i] = size * random_bell(r);
        }
    }
}

/* A row is summed in two registers, and a column in one lane. */
int lanes_of(fused_loop loop) {
    const char *isa = normkit_isa();
    if (loop >= COLUMNS_LOOP) return 1;
    return strcmp(isa, "avx512") == 0 ? 32 : strcmp(isa, "avx2") == 0 ? 16 : 8;
}

double look_up(site *at, const void *table) {
    return ((const double *)table)[at->group * at->group_size + at->position];
}
