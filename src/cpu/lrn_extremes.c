/* Local response normalization of one element, in numbers that cannot overflow or underflow. */
#include "cpu/lrn_extremes.h"

#include "cpu/machine.h"
#include "cpu/space.h"
#include "plan/features.h"

#include <math.h>

/* fraction * 2^exponent, with a fraction of 0 or of a size from 2^-300 to 2^300. */
typedef struct {
    double fraction;
    int exponent;
} unbounded;

/* With a fraction of a size from 1 to 2. */
static unbounded tightened(unbounded nonzero) {
    int own = ilogb(nonzero.fraction);
    return (unbounded){ldexp(nonzero.fraction, -own), nonzero.exponent + own};
}

static unbounded unbounded_of(double finite, int exponent) {
    bool fits = fabs(finite) <= 0x1p300 && (fabs(finite) >= 0x1p-300 || finite == 0);
    return fits ? (unbounded){finite, exponent} : tightened((unbounded){finite, exponent});
}

static unbounded times(unbounded a, unbounded b) {
    return unbounded_of(a.fraction * b.fraction, a.exponent + b.exponent);
}

static unbounded over(unbounded a, unbounded b) {
    return unbounded_of(a.fraction / b.fraction, a.exponent - b.exponent);
}

static unbounded plus(unbounded a, unbounded b) {
    if (a.fraction == 0 || b.fraction == 0) return b.fraction == 0 ? a : b;
    if (a.exponent == b.exponent) return unbounded_of(a.fraction + b.fraction, a.exponent);
    int exponent = (int)most(a.exponent, b.exponent);
    return unbounded_of(ldexp(a.fraction, a.exponent - exponent) +
                            ldexp(b.fraction, b.exponent - exponent),
                        exponent);
}

/* base^-beta. As elsewhere in the library, what would be 1 / 0 is 0. */
static unbounded inverse_power(unbounded base, double beta) {
    if (base.fraction == 0) return unbounded_of(beta == 0, 0);
    base = tightened(base);
    /* Its product with the exponent is exact. */
    double beta_hi = (float)beta, exact = beta_hi * base.exponent;
    int whole = (int)exact;
    double rest = exact - whole + (beta - beta_hi) * base.exponent;
    return unbounded_of(pow(base.fraction, -beta) * pow(2, -rest), -whole);
}

struct element {
    const struct lrn_plan *plan;
    const struct lrn_dim *dims;
    char *const *data;
    const struct common_kernels *kernels;
    bool spoiled; /* A NaN or an infinity has been read. */
};

static char *address(const struct element *element, enum lrn_tensor tensor, const int64_t *index) {
    int64_t offset = 0;
    for (int dim = 0; dim < INNER_DIMS; dim++)
        offset += index[dim] * element->dims[dim].strides[tensor];
    return element->data[tensor] + offset;
}

static double load(const struct element *element, enum lrn_tensor tensor, const int64_t *index) {
    double value;
    element->kernels->convert(&value, (struct format){.dtype = NORMKIT_F64},
                              address(element, tensor, index),
                              (struct format){.dtype = element->plan->dtype}, 1);
    return value;
}

static unbounded input(struct element *element, enum lrn_tensor tensor, const int64_t *index) {
    double value = load(element, tensor, index);
    element->spoiled |= !isfinite(value);
    return unbounded_of(element->spoiled ? 0 : value, 0);
}

typedef unbounded term_at(struct element *element, const int64_t *index);

/* The sum over the window around `centre`, or if `mirrored` over the elements whose windows hold
 * it. It takes one dim at a time, from `dim` on, so that roundings add up as in the kernels. */
// NOLINTNEXTLINE(misc-no-recursion): one level for each dim
static unbounded sum_around(struct element *element, const int64_t *centre, int dim, bool mirrored,
                            term_at *term) {
    while (dim < INNER_DIMS && !has_window(&element->dims[dim])) dim++;
    if (dim == INNER_DIMS) return term(element, centre);
    const struct lrn_dim *along = &element->dims[dim];
    int64_t index[INNER_DIMS] = {centre[WALK], centre[SHEET], centre[ROW], centre[COLUMN]};
    int64_t first = centre[dim] - (mirrored ? along->after : along->before);
    int64_t end = least(first + window_of(along), along->extent);
    unbounded sum = {0, 0};
    for (index[dim] = most(first, 0); index[dim] < end && !element->spoiled; index[dim]++)
        sum = plus(sum, sum_around(element, index, dim + 1, mirrored, term));
    return sum;
}

static unbounded square_at(struct element *element, const int64_t *index) {
    unbounded x = input(element, LRN_X, index);
    return times(x, x);
}

static unbounded scale_of(const struct lrn_plan *plan) {
    return over(unbounded_of(plan->op->alpha, 0), unbounded_of((double)plan->places, 0));
}

static unbounded base_at(struct element *element, const int64_t *index) {
    unbounded squares = sum_around(element, index, 0, false, square_at);
    return plus(unbounded_of(element->plan->op->k, 0), times(scale_of(element->plan), squares));
}

/* The tensor's element, over base^beta. */
static unbounded normalized(struct element *element, enum lrn_tensor tensor, const int64_t *index,
                            unbounded base) {
    return times(input(element, tensor, index), inverse_power(base, element->plan->op->beta));
}

static unbounded share_at(struct element *element, const int64_t *index) {
    unbounded base = base_at(element, index), direct = normalized(element, LRN_DY, index, base);
    if (base.fraction == 0) return base;
    return times(direct, over(input(element, LRN_X, index), base));
}

static unbounded result_at(struct element *element, const int64_t *index) {
    const struct lrn_plan *plan = element->plan;
    unbounded base = base_at(element, index);
    if (!NORMKIT_WITH_BACKWARD || !plan->backward) return normalized(element, LRN_X, index, base);
    unbounded weight = times(scale_of(plan), unbounded_of(-plan->op->beta, 1));
    weight = times(weight, input(element, LRN_X, index));
    unbounded shares = sum_around(element, index, 0, true, share_at);
    return plus(normalized(element, LRN_DY, index, base), times(weight, shares));
}

void normkit_mend_lrn(const struct lrn_plan *plan, const struct lrn_route *route,
                      char *const data[LRN_TENSORS], const int64_t index[INNER_DIMS]) {
    struct element element = {plan, route->dims, data, normkit_kernels()->common, false};
    if (!isnan(load(&element, LRN_OUT, index))) return;
    unbounded result = result_at(&element, index);
    double value = element.spoiled ? NAN : ldexp(result.fraction, result.exponent);
    element.kernels->convert(address(&element, LRN_OUT, index),
                             (struct format){.dtype = plan->dtype}, &value,
                             (struct format){.dtype = NORMKIT_F64}, 1);
}
