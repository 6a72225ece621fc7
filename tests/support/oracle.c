/* The oracle's values and bounds, forward and backward. */
#include "oracle.h"

#include "activation.h"
#include "geometry.h"
#include "harness.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

bool oracle_covers(normkit_dtype dtype) {
    bool covers = dtype != NORMKIT_F64 || (LDBL_MANT_DIG >= 64 && LDBL_MAX_EXP > 4 * DBL_MAX_EXP);
    if (!covers) skip_case("long double is too narrow here to judge f64 data");
    return covers;
}

normkit_dtype data_type_of(const normkit_forward_args *args) {
    if (args->sum.dtype) return args->sum.dtype;
    return args->residual.dtype && is_quantized(args->x.dtype) ? NORMKIT_F32 : args->x.dtype;
}

/* A compensated sum, whose error does not grow with the number of terms. */
typedef struct total {
    wide sum, lost;
} total;

static void add(total *t, wide term) {
    wide corrected = term - t->lost;
    wide sum = t->sum + corrected;
    t->lost = (sum - t->sum) - corrected;
    t->sum = sum;
}

/* What both directions read. */
typedef struct problem {
    normkit_op op;
    geometry geometry;
    stretched gamma, beta, residual, skip, mask, gate, product, group_numbers;
    bool gates_first, gates_last;
    normkit_dtype data_type, compute;
    wide u;
    wide underflow;      /* What roundings among the compute type's subnormals may lose. */
    wide gradient_share; /* Of a term's size, that a gradient may be off by. */
    bool given;
    oracle_group *groups;
} problem;

static problem problem_of(normkit_op op, const normkit_forward_args *args, normkit_view product) {
    const normkit_view *x = &args->x;
    problem p = {.op = op, .geometry = geometry_of(op, *x)};
    p.gamma = stretch(x, parameter_at_rank(&p.geometry, args->gamma));
    p.beta = stretch(x, parameter_at_rank(&p.geometry, args->beta));
    p.residual = stretch(x, args->residual);
    p.skip = stretch(x, args->skip);
    p.mask = stretch(x, args->mask);
    p.gate = stretch(x, args->gate);
    p.product = stretch(x, product);
    p.gates_first = args->gate.dtype && op.flags & NORMKIT_GATE_FIRST;
    p.gates_last = args->gate.dtype && !p.gates_first;
    p.group_numbers = stretch_numbers(x, p.geometry.statistic);
    p.data_type = data_type_of(args);
    p.compute = compute_type(p.data_type);
    p.u = unit_of(p.data_type);
    p.gradient_share = 32 * p.u;
    p.underflow = 4 * half_ulp(p.compute, 0);
    p.groups = allocate(p.geometry.group_count, sizeof *p.groups);
    return p;
}

static bool is_masked(const problem *p, const cursor *c) {
    return stretched_load(&p->mask, c->index, 1) == 0;
}

static int64_t group_of(const problem *p, const cursor *c) {
    return stretched_offset(&p->group_numbers, c->index);
}

static bool takes_mean(const problem *p) {
    return p->op.method == NORMKIT_MEAN_VARIANCE || p->op.method == NORMKIT_MEAN_ONLY;
}

/* x, or its sum with the residual as that is stored. */
static wide ungated_at(const problem *p, const cursor *c) {
    wide x = load(&p->geometry.x, c->offset);
    if (!p->residual.view.dtype) return x;
    wide residual = stretched_load(&p->residual, c->index, 0);
    if (p->geometry.x.dtype == NORMKIT_F64 || p->residual.view.dtype == NORMKIT_F64) {
        return round_to(p->data_type, (double)x + (double)residual);
    }
    return round_to(p->data_type, (float)((float)x + (float)residual));
}

/* Rounded once, in the compute type. */
static estimate product_of(const problem *p, estimate a, estimate b) {
    wide value = a.value * b.value;
    wide carried = fabsl(a.value) * b.bound + a.bound * (fabsl(b.value) + b.bound);
    return (estimate){value, carried + unit_of(p->compute) * fabsl(value) + p->underflow};
}

static estimate times_gate(const problem *p, const cursor *c, estimate factor) {
    wide gate = stretched_load(&p->gate, c->index, 0);
    return product_of(p, factor, gate_value(p->op.flags, gate, p->compute));
}

/* What is normalized. */
static wide input_at(const problem *p, const cursor *c) {
    if (!p->gates_first) return ungated_at(p, c);
    if (p->product.view.dtype) return stretched_load(&p->product, c->index, 0);
    return times_gate(p, c, (estimate){ungated_at(p, c), 0}).value;
}

static wide gamma_at(const problem *p, const cursor *c) {
    wide one = p->op.flags & NORMKIT_GAMMA_PLUS_ONE ? 1 : 0;
    return one + stretched_load(&p->gamma, c->index, 1 - one);
}

/* ---- Statistics ----------------------------------------------------------------------------- */

static wide rstd_of(normkit_op op, wide var) {
    if (op.method == NORMKIT_MEAN_ONLY) return 1;
    wide divisor = op.eps_mode == NORMKIT_EPS_INSIDE    ? sqrtl(var + op.eps)
                   : op.eps_mode == NORMKIT_EPS_OUTSIDE ? sqrtl(var) + op.eps
                                                        : fmaxl(sqrtl(var), op.eps);
    return divisor == 0 ? 0 : 1 / divisor;
}

/* What a sum over the group is divided by. */
static wide divisor_of(normkit_op op, const oracle_group *group) {
    return op.method == NORMKIT_L2 || group->count == 0 ? 1 : group->count;
}

static void finish_group(normkit_op op, oracle_group *group) {
    group->var = group->squares / divisor_of(op, group);
    group->rstd = rstd_of(op, group->var);
}

/* The first pass finds a pivot next to the mean, so that nothing cancels in the second. */
static void measure(problem *p) {
    int64_t group_count = p->geometry.group_count;
    struct {
        total values, differences, squares;
    } *totals = allocate(group_count, sizeof *totals);
    for (cursor c = first_of(&p->geometry.x); !c.done; advance(&c)) {
        if (is_masked(p, &c)) continue;
        int64_t i = group_of(p, &c);
        p->groups[i].count++;
        if (takes_mean(p)) add(&totals[i].values, input_at(p, &c));
    }
    for (int64_t i = 0; i < group_count; i++) {
        p->groups[i].pivot = totals[i].values.sum / divisor_of(p->op, &p->groups[i]);
    }
    for (cursor c = first_of(&p->geometry.x); !c.done; advance(&c)) {
        if (is_masked(p, &c)) continue;
        int64_t i = group_of(p, &c);
        wide difference = input_at(p, &c) - p->groups[i].pivot;
        if (takes_mean(p)) add(&totals[i].differences, difference);
        add(&totals[i].squares, difference * difference);
    }
    for (int64_t i = 0; i < group_count; i++) {
        oracle_group *group = &p->groups[i];
        group->offset = totals[i].differences.sum / divisor_of(p->op, group);
        group->squares = totals[i].squares.sum - group->offset * totals[i].differences.sum;
        finish_group(p->op, group);
    }
    free(totals);
}

oracle_group group_of_moments(const normkit_view *view, int64_t i) {
    const normkit_moments *moments = (const normkit_moments *)view->data + i;
    wide unit = isfinite(moments->exponent) ? ldexpl(1, (int)moments->exponent) : NAN;
    return (oracle_group){.count = moments->count,
                          .pivot = moments->mean_hi * unit,
                          .offset = moments->mean_lo * unit,
                          .squares =
                              ((wide)moments->squares_hi + moments->squares_lo) * unit * unit};
}

static bool is_plain(const normkit_statistics *s) {
    return s->mean.dtype || s->var.dtype || s->rstd.dtype;
}

static bool is_present(const normkit_statistics *s) { return is_plain(s) || s->moments.dtype; }

static void adopt(problem *p, const normkit_statistics *s) {
    const normkit_view *all = &p->geometry.statistic;
    stretched mean = stretch(all, statistic_at_rank(&p->geometry, s->mean));
    stretched var = stretch(all, statistic_at_rank(&p->geometry, s->var));
    stretched rstd = stretch(all, statistic_at_rank(&p->geometry, s->rstd));
    for (cursor c = first_of(all); !c.done; advance(&c)) {
        oracle_group *group = &p->groups[c.number];
        if (s->moments.dtype) {
            *group = group_of_moments(&s->moments, c.number);
            finish_group(p->op, group);
        } else {
            group->pivot = stretched_load(&mean, c.index, 0);
            group->var = stretched_load(&var, c.index, 0);
            group->rstd = stretched_load(&rstd, c.index, rstd_of(p->op, group->var));
        }
    }
}

wide mean_bound(const oracle_group *group, wide u) {
    return group->count == 0 ? 0 : 8 * u * sqrtl(group->squares / group->count);
}

static estimate mean_of(const oracle_group *group, wide u) {
    wide mean = group->pivot + group->offset;
    return (estimate){mean, mean_bound(group, u) + 2 * half_ulp(NORMKIT_F64, mean)};
}

static estimate relative(wide value, wide share) {
    return (estimate){value, share * fabsl(value) + 2 * half_ulp(NORMKIT_F64, 0)};
}

static estimate *estimates_for(const normkit_view *output) {
    return output->dtype ? allocate(element_count(output), sizeof(estimate)) : NULL;
}

static estimate running_term(const problem *p, const oracle_group *group, bool of_var) {
    if (!of_var) return mean_of(group, p->u);
    bool unbiased =
        takes_mean(p) && !(p->op.flags & NORMKIT_BIASED_RUNNING_VAR) && group->count > 1;
    return relative(group->var * (unbiased ? group->count / (group->count - 1) : 1), 16 * p->u);
}

static estimate *update_running(const problem *p, const normkit_view *running, bool of_var) {
    estimate *updated = estimates_for(running);
    if (!updated) return NULL;
    const normkit_view *all = &p->geometry.statistic;
    stretched numbers = stretch_numbers(all, statistic_at_rank(&p->geometry, *running));
    struct {
        total values;
        wide bounds, count;
    } *shared = allocate(element_count(running), sizeof *shared);
    for (cursor c = first_of(all); !c.done; advance(&c)) {
        if (p->groups[c.number].count == 0) continue;
        estimate term = running_term(p, &p->groups[c.number], of_var);
        int64_t i = stretched_offset(&numbers, c.index);
        add(&shared[i].values, term.value);
        shared[i].bounds += term.bound + 16 * p->u * fabsl(term.value);
        shared[i].count++;
    }
    for (cursor c = first_of(running); !c.done; advance(&c)) {
        wide old = load(running, c.offset);
        updated[c.number].value = old;
        if (shared[c.number].count == 0) continue;
        wide weight = p->op.momentum / shared[c.number].count;
        updated[c.number] =
            (estimate){(1 - (wide)p->op.momentum) * old + weight * shared[c.number].values.sum,
                       weight * shared[c.number].bounds + 4 * unit_of(NORMKIT_F64) * fabsl(old)};
    }
    free(shared);
    return updated;
}

/* ---- Forward -------------------------------------------------------------------------------- */

static wide xhat_at(const problem *p, const cursor *c, const oracle_group *group) {
    return (input_at(p, c) - group->pivot - group->offset) * group->rstd;
}

/* The bounds' s, which is rms(xhat), for each group. */
static wide *spreads_of(const problem *p) {
    wide *spreads = allocate(p->geometry.group_count, sizeof *spreads);
    for (int64_t i = 0; i < p->geometry.group_count && !p->given; i++) {
        const oracle_group *group = &p->groups[i];
        if (group->count > 0) spreads[i] = sqrtl(group->squares / group->count) * group->rstd;
    }
    return spreads;
}

static inline estimate before_activation(const problem *p, const cursor *c, wide xhat, wide s) {
    wide gamma = gamma_at(p, c);
    wide beta = stretched_load(&p->beta, c->index, 0);
    wide skip = stretched_load(&p->skip, c->index, 0);
    wide size = fabsl(gamma) * (fabsl(xhat) + s) + fabsl(beta) + fabsl(skip);
    return (estimate){gamma * xhat + beta + skip, size > 0 ? 8 * p->u * size + p->underflow : 0};
}

estimate *oracle_product(normkit_op op, const normkit_forward_args *args) {
    problem p = problem_of(op, args, (normkit_view){0});
    estimate *products = estimates_for(&args->x);
    for (cursor c = first_of(&args->x); !c.done; advance(&c))
        products[c.number] = times_gate(&p, &c, (estimate){ungated_at(&p, &c), 0});
    free(p.groups);
    return products;
}

forward_result oracle_forward(normkit_op op, const normkit_forward_args *args) {
    return oracle_forward_from((normkit_view){0}, op, args);
}

forward_result oracle_forward_from(normkit_view product, normkit_op op,
                                   const normkit_forward_args *args) {
    problem p = problem_of(op, args, product);
    p.given = is_present(&args->given);
    if (p.given) {
        adopt(&p, &args->given);
    } else {
        measure(&p);
    }
    forward_result result = {.group_count = p.geometry.group_count,
                             .groups = p.groups,
                             .y = estimates_for(&args->y),
                             .sum = estimates_for(&args->sum),
                             .mean = estimates_for(&args->saved.mean),
                             .var = estimates_for(&args->saved.var),
                             .rstd = estimates_for(&args->saved.rstd),
                             .running_mean = update_running(&p, &args->running_mean, false),
                             .running_var = update_running(&p, &args->running_var, true)};
    for (int64_t i = 0; i < result.group_count; i++) {
        if (result.mean) result.mean[i] = mean_of(&p.groups[i], p.u);
        if (result.var) result.var[i] = relative(p.groups[i].var, 16 * p.u);
        if (result.rstd) result.rstd[i] = relative(p.groups[i].rstd, 8 * p.u);
    }
    wide *spreads = spreads_of(&p);
    for (cursor c = first_of(&args->x); !c.done; advance(&c)) {
        if (result.sum) result.sum[c.number].value = ungated_at(&p, &c);
        if (!result.y || is_masked(&p, &c)) continue;
        int64_t i = group_of(&p, &c);
        estimate z = before_activation(&p, &c, xhat_at(&p, &c, &p.groups[i]), spreads[i]);
        result.y[c.number] = activate(op.activation, z, p.compute);
        if (p.gates_last) result.y[c.number] = times_gate(&p, &c, result.y[c.number]);
    }
    free(spreads);
    return result;
}

/* ---- Backward ------------------------------------------------------------------------------- */

/* A sum of terms that each have a bound. */
typedef struct tally {
    total values;
    wide bounds;
} tally;

static void count_in(tally *t, wide value, wide bound) {
    add(&t->values, value);
    t->bounds += bound;
}

typedef struct group_sums {
    tally g, g_xhat;
    /* What dx loses to the mean, and to the spread for each unit of xhat. The second has one bound
     * for each unit of |xhat|, and one for each unit of |xhat| + s. */
    estimate of_mean, of_spread;
    wide bound_per_h;
} group_sums;

/* The weight of dx's last term. `rounded_rstd` is the type of a saved rstd, if that is all there
 * is to tell the spread. */
static estimate k_of(const problem *p, const oracle_group *group, normkit_dtype rounded_rstd) {
    normkit_op op = p->op;
    if (op.method == NORMKIT_MEAN_ONLY) return (estimate){0, 0};
    if (op.eps_mode == NORMKIT_EPS_INSIDE || op.eps == 0) return (estimate){1, 0};
    if (rounded_rstd) {
        wide doubt = 4 * half_ulp(rounded_rstd, group->rstd) / group->rstd;
        wide sd_share = 1 - op.eps * group->rstd;
        if (op.eps_mode == NORMKIT_EPS_FLOOR) return (estimate){sd_share > doubt, 0};
        if (sd_share <= 2 * doubt) return (estimate){0, FLT_MAX};
        return (estimate){1 / sd_share, 2 * doubt / (sd_share * sd_share)};
    }
    wide sd = sqrtl(group->var);
    if (op.eps_mode == NORMKIT_EPS_OUTSIDE) return (estimate){sd > 0 ? 1 + op.eps / sd : 0, 0};
    if (fabsl(sd - op.eps) <= 8 * p->u * sd) return (estimate){0.5, 0.5};
    return (estimate){sd > op.eps, 0};
}

static void finish_sums(const problem *p, const oracle_group *group, estimate k, group_sums *sums) {
    wide divisor = divisor_of(p->op, group), projection = sums->g_xhat.values.sum / divisor;
    sums->of_mean = (estimate){takes_mean(p) ? sums->g.values.sum / group->count : 0,
                               sums->g.bounds / group->count};
    sums->of_spread = (estimate){k.value * projection, k.bound * fabsl(projection)};
    sums->bound_per_h = (k.value + k.bound) * sums->g_xhat.bounds / divisor;
}

/* Adds an operand to a gradient, which costs one more rounding. */
static void add_operand(const problem *p, estimate *gradient, wide operand) {
    gradient->bound += unit_of(p->compute) * (fabsl(gradient->value) + 2 * fabsl(operand));
    gradient->value += operand;
}

static void add_view(const problem *p, estimate *gradients, const normkit_view *operand) {
    if (!gradients || !operand->dtype) return;
    for (cursor c = first_of(operand); !c.done; advance(&c)) {
        add_operand(p, &gradients[c.number], load(operand, c.offset));
    }
}

typedef struct parameter_gradient {
    stretched numbers;
    tally *tallies;
} parameter_gradient;

static parameter_gradient start_gradient(const problem *p, normkit_view output) {
    return (parameter_gradient){
        stretch_numbers(&p->geometry.x, parameter_at_rank(&p->geometry, output)),
        allocate(element_count(&output), sizeof(tally))};
}

static tally *tally_at(const parameter_gradient *gradient, const cursor *c) {
    return &gradient->tallies[stretched_offset(&gradient->numbers, c->index)];
}

static estimate estimate_of(const problem *p, const tally *t) {
    return (estimate){t->values.sum, t->bounds > 0 ? t->bounds + p->underflow : 0};
}

static estimate *finish_gradient(const problem *p, parameter_gradient *gradient,
                                 const normkit_view *output) {
    estimate *estimates = estimates_for(output);
    for (int64_t i = 0; estimates && i < element_count(output); i++) {
        estimates[i] = estimate_of(p, &gradient->tallies[i]);
    }
    free(gradient->tallies);
    return estimates;
}

static wide xhat_from_y(const problem *p, const cursor *c) {
    wide gamma = gamma_at(p, c);
    return gamma == 0 ? 0 : (input_at(p, c) - stretched_load(&p->beta, c->index, 0)) / gamma;
}

/* Fills p->groups, and returns each element's xhat. Counts and squares come to describe the
 * xhat that is used, even where the statistics are not exactly x's. */
static wide *normalize_for_backward(problem *p, const normkit_backward_args *args) {
    bool from_y = !args->x.dtype;
    bool adopted = p->given || from_y || is_plain(&args->saved);
    if (adopted) {
        adopt(p, p->given ? &args->given : &args->saved);
        for (int64_t i = 0; i < p->geometry.group_count; i++) {
            p->groups[i].count = p->groups[i].squares = 0;
        }
    } else {
        measure(p);
    }
    wide *xhat = allocate(element_count(&p->geometry.x), sizeof *xhat);
    for (cursor c = first_of(&p->geometry.x); !c.done; advance(&c)) {
        if (is_masked(p, &c)) continue;
        oracle_group *group = &p->groups[group_of(p, &c)];
        xhat[c.number] = from_y ? xhat_from_y(p, &c) : xhat_at(p, &c, group);
        if (!adopted) continue;
        group->count++;
        wide difference = group->rstd == 0 ? 0 : xhat[c.number] / group->rstd;
        group->squares += difference * difference;
    }
    return xhat;
}

/* dy, taken back through a gate that comes last, and the activation. */
static estimate dz_at(const problem *p, const cursor *c, const normkit_view *dy, wide xhat, wide s,
                      const stretched *y) {
    estimate incoming = {load(dy, offset_of(dy, c->index)), 0};
    if (p->gates_last) incoming = times_gate(p, c, incoming);
    if (!p->op.activation.kind) return incoming;
    estimate z = before_activation(p, c, xhat, s);
    estimate slope = activation_slope(p->op.activation, z, p->compute,
                                      stretched_load(y, c->index, 0), y->view.dtype);
    return (estimate){incoming.value * slope.value,
                      fabsl(incoming.value) * slope.bound +
                          incoming.bound * (fabsl(slope.value) + slope.bound)};
}

/* `gradient` is that of the gate's product with `gated`. */
static estimate dgate_at(const problem *p, const cursor *c, estimate gated, estimate gradient) {
    estimate slope = gate_slope(p->op.flags, stretched_load(&p->gate, c->index, 0), p->compute);
    return product_of(p, product_of(p, gated, slope), gradient);
}

/* Every gradient's bound is linear in this. */
static wide weight_of(const problem *p, estimate dz) {
    return p->gradient_share * fabsl(dz.value) + dz.bound;
}

static estimate dx_at(const problem *p, const cursor *c, estimate dz, wide xhat, wide s,
                      const group_sums *sums) {
    const oracle_group *group = &p->groups[group_of(p, c)];
    wide gamma = gamma_at(p, c);
    estimate dx = {gamma * dz.value, fabsl(gamma) * weight_of(p, dz)};
    if (!p->given && !(p->op.flags & NORMKIT_FROZEN_STATISTICS)) {
        dx.value -= sums->of_mean.value;
        dx.value -= sums->of_spread.value * xhat;
        dx.bound += sums->of_mean.bound + sums->of_spread.bound * fabsl(xhat) +
                    sums->bound_per_h * (fabsl(xhat) + s);
    }
    return (estimate){group->rstd * dx.value, group->rstd * dx.bound + p->underflow};
}

static estimate *sums_estimates(const problem *p, const normkit_view *output,
                                const group_sums *sums) {
    estimate *estimates = estimates_for(output);
    for (int64_t i = 0; estimates && i < p->geometry.group_count; i++) {
        estimates[2 * i] = estimate_of(p, &sums[i].g);
        estimates[2 * i + 1] = estimate_of(p, &sums[i].g_xhat);
    }
    return estimates;
}

backward_result oracle_backward(normkit_op op, const normkit_backward_args *args,
                                normkit_view forward_y) {
    return oracle_backward_from((normkit_view){0}, op, args, forward_y);
}

backward_result oracle_backward_from(normkit_view product, normkit_op op,
                                     const normkit_backward_args *args, normkit_view forward_y) {
    normkit_forward_args inputs = {.x = args->x.dtype ? args->x : args->y,
                                   .gamma = args->gamma,
                                   .beta = args->beta,
                                   .residual = args->residual,
                                   .skip = args->skip,
                                   .mask = args->mask,
                                   .gate = args->gate};
    problem p = problem_of(op, &inputs, product);
    if (args->y.dtype && (args->gamma.dtype || args->beta.dtype)) p.gradient_share = 40 * p.u;
    p.given = is_present(&args->given);
    wide *xhat = normalize_for_backward(&p, args);
    wide *spreads = spreads_of(&p);
    stretched y = stretch(&inputs.x, p.gates_last ? (normkit_view){0} : forward_y);
    estimate *dz = estimates_for(&args->dy);
    group_sums *sums = allocate(p.geometry.group_count, sizeof *sums);
    parameter_gradient dgamma = start_gradient(&p, args->dgamma);
    parameter_gradient dbeta = start_gradient(&p, args->dbeta);
    for (cursor c = first_of(&inputs.x); !c.done; advance(&c)) {
        if (is_masked(&p, &c)) continue;
        int64_t i = group_of(&p, &c);
        dz[c.number] = dz_at(&p, &c, &args->dy, xhat[c.number], spreads[i], &y);
        wide value = dz[c.number].value;
        wide weight = weight_of(&p, dz[c.number]);
        wide gamma = gamma_at(&p, &c);
        wide h = fabsl(xhat[c.number]) + spreads[i];
        if (args->dbeta.dtype) count_in(tally_at(&dbeta, &c), value, weight);
        if (args->dgamma.dtype) count_in(tally_at(&dgamma, &c), value * xhat[c.number], weight * h);
        count_in(&sums[i].g, gamma * value, fabsl(gamma) * weight);
        count_in(&sums[i].g_xhat, gamma * value * xhat[c.number], fabsl(gamma) * weight * h);
    }
    for (int64_t i = 0; i < p.geometry.group_count; i++) {
        finish_sums(&p, &p.groups[i], k_of(&p, &p.groups[i], args->saved.rstd.dtype), &sums[i]);
    }
    backward_result result = {.dx = estimates_for(&args->dx),
                              .dskip = estimates_for(&args->dskip),
                              .dgate = estimates_for(&args->dgate),
                              .dgamma = finish_gradient(&p, &dgamma, &args->dgamma),
                              .dbeta = finish_gradient(&p, &dbeta, &args->dbeta),
                              .sums = sums_estimates(&p, &args->partial_sums, sums)};
    for (cursor c = first_of(&inputs.x); !c.done; advance(&c)) {
        if (is_masked(&p, &c)) continue;
        int64_t i = group_of(&p, &c);
        estimate at = dz[c.number];
        estimate dx = dx_at(&p, &c, at, xhat[c.number], spreads[i], &sums[i]);
        if (result.dx) result.dx[c.number] = p.gates_first ? times_gate(&p, &c, dx) : dx;
        if (result.dgate && p.gates_first) {
            result.dgate[c.number] = dgate_at(&p, &c, (estimate){ungated_at(&p, &c), 0}, dx);
        } else if (result.dgate) {
            estimate z = before_activation(&p, &c, xhat[c.number], spreads[i]);
            estimate dy = {load(&args->dy, offset_of(&args->dy, c.index)), 0};
            result.dgate[c.number] = dgate_at(&p, &c, activate(op.activation, z, p.compute), dy);
        }
        if (!result.dskip) continue;
        /* dy, the slope and their product are each rounded to the compute type. */
        at.bound += 3 * unit_of(p.compute) * fabsl(at.value) + p.underflow;
        result.dskip[c.number] = at;
    }
    add_view(&p, result.dx, &args->dsum);
    if (args->accumulate & NORMKIT_ACCUMULATE_DX) add_view(&p, result.dx, &args->dx);
    if (args->accumulate & NORMKIT_ACCUMULATE_DSKIP) add_view(&p, result.dskip, &args->dskip);
    if (args->accumulate & NORMKIT_ACCUMULATE_DGATE) add_view(&p, result.dgate, &args->dgate);
    if (args->accumulate & NORMKIT_ACCUMULATE_DGAMMA) add_view(&p, result.dgamma, &args->dgamma);
    if (args->accumulate & NORMKIT_ACCUMULATE_DBETA) add_view(&p, result.dbeta, &args->dbeta);
    free(sums);
    free(dz);
    free(spreads);
    free(xhat);
    free(p.groups);
    return result;
}
