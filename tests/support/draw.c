/* Draws scenarios at random from all that the header allows. */
#include "harness.h"
#include "scenario.h"

#include <math.h>

/* An everyday call has dense data of one type and the usual parameters, as the fast paths do. */
typedef struct draw {
    rng r;
    bool everyday;
    scenario s;
} draw;

static int below(draw *d, int limit) { return random_below(&d->r, limit); }
static bool chance(draw *d, int percent) { return random_chance(&d->r, percent); }

/* One chance for everyday calls, and another for the rest. */
static bool odds(draw *d, int everyday, int other) {
    return chance(d, d->everyday ? everyday : other);
}

static bool has(const draw *d, role r) { return d->s.operands[r].dtype != NORMKIT_ABSENT; }
static void drop(draw *d, role r) { d->s.operands[r].dtype = NORMKIT_ABSENT; }

static normkit_dtype any_float(draw *d) {
    static const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_F32, NORMKIT_F64, NORMKIT_F16,
                                          NORMKIT_BF16};
    return types[below(d, COUNT_OF(types))];
}

static normkit_dtype any_quantized(draw *d) {
    return chance(d, 80) ? NORMKIT_S8 + below(d, 3) : NORMKIT_F8_E4M3FN + below(d, 2);
}

static int64_t draw_extent(draw *d, int64_t limit) {
    static const int64_t common[] = {1,  2,  3,  3,  4,  7,   8,   10,  14,
                                     16, 32, 49, 64, 96, 128, 768, 2048};
    int64_t extent = common[below(d, COUNT_OF(common))];
    return extent <= limit && chance(d, 50) ? extent : random_magnitude(&d->r, limit);
}

/* Axes take their share in a random order, and the last takes what is left. */
static void draw_shape(draw *d, int rank, int64_t *shape, int64_t elements) {
    int open = rank;
    if (rank == 4 && elements >= 49 && chance(d, 20)) {
        shape[2] = shape[3] = 7;
        elements /= 49;
        open -= 2;
    }
    for (; open > 0; open--) {
        int axis = below(d, rank);
        while (shape[axis]) axis = (axis + 1) % rank;
        int64_t limit = open > 2 ? (int64_t)sqrt((double)elements) : elements;
        shape[axis] = open == 1 ? elements : draw_extent(d, limit);
        elements /= shape[axis];
    }
    if (odds(d, 0, 3)) shape[below(d, rank)] = 0;
}

/* Names a set of axes in any of the ways that mean it. */
static normkit_axes spell_axes(draw *d, unsigned set) {
    normkit_axes axes = {.complement = chance(d, 30)};
    int rank = d->s.rank;
    int first = below(d, rank);
    for (int i = 0; i < rank; i++) {
        int axis = (first + i) % rank;
        if ((int)(set >> axis & 1) == axes.complement) continue;
        axes.axis[axes.count++] = chance(d, 50) ? axis : axis - rank;
    }
    return axes;
}

static unsigned any_axes(draw *d) { return (unsigned)below(d, 1 << d->s.rank); }

static void draw_groups(draw *d) {
    int64_t channels = d->s.shape[1];
    int64_t groups = chance(d, 30) ? 32 : random_magnitude(&d->r, channels > 0 ? channels : 1);
    while (channels % groups) groups--;
    d->s.op.groups = groups;
    if (odds(d, 0, 30)) d->s.op.flags |= NORMKIT_PARAMETERS_PER_GROUP;
}

static normkit_activation draw_activation(draw *d) {
    if (odds(d, 50, 0)) return normkit_activation_of(chance(d, 60) ? NORMKIT_RELU : NORMKIT_SILU);
    normkit_activation f = normkit_activation_of(1 + below(d, NORMKIT_HARD_SWISH));
    if (chance(d, 50)) return f;
    static const double limits[][2] = {
        {0, 6}, {-0.3, 0.7}, {-INFINITY, 0.1}, {-1, INFINITY}, {1, 1}};
    static const double slopes[] = {0.2, 0.1, 1.6733, 0, -0.5, 3};
    const double *limit = limits[below(d, COUNT_OF(limits))];
    if (f.kind == NORMKIT_CLAMP) return normkit_clamp(limit[0], limit[1]);
    f.a = slopes[below(d, COUNT_OF(slopes))];
    f.b = chance(d, 50) ? 1.0507 : 2.5;
    return f;
}

static void draw_op(draw *d, layer kind) {
    static const double eps[] = {0, 1e-12, 1e-5, 1e-3, 0.25, 1};
    static const double momenta[] = {0, 0.01, 0.5, 1};
    normkit_op *op = &d->s.op;
    if (kind == GROUP) {
        draw_groups(d);
    } else if (d->s.rank == 1 || odds(d, 0, 45)) {
        d->s.name = "any-axes";
        unsigned axes = any_axes(d);
        op->axes = spell_axes(d, axes);
        op->parameter_axes = spell_axes(d, chance(d, 40) ? axes : any_axes(d));
        if (axes >> 1 & 1 && chance(d, 30)) draw_groups(d);
    } else if (kind >= LAYER && kind != LAYER_OVER_CHANNELS && chance(d, 25)) {
        *op = normkit_over(*op, normkit_last_axes(1 + below(d, d->s.rank)));
    }
    if (odds(d, 0, 25)) op->method = below(d, 4);
    if (odds(d, 0, 40)) op->eps_mode = below(d, 3);
    if (odds(d, 5, 50)) op->eps = eps[below(d, COUNT_OF(eps))];
    if (odds(d, 0, 40)) op->momentum = momenta[below(d, COUNT_OF(momenta))];
    if (odds(d, 25, 50)) op->activation = draw_activation(d);
    if (odds(d, 5, 20)) op->flags |= NORMKIT_GAMMA_PLUS_ONE;
    if (odds(d, 5, 40)) op->flags |= NORMKIT_BIASED_RUNNING_VAR;
    if (odds(d, 3, 12)) op->flags |= NORMKIT_FROZEN_STATISTICS;
}

/* Mostly like x. Gradients are never quantized, and outputs never broadcast. */
static operand draw_data(draw *d, role r) {
    operand o = d->s.operands[X];
    bool may_quantize = r == X || r == Y || r == RESIDUAL || r == SKIP || r == GATE;
    if (odds(d, 0, 30) || (is_quantized(o.dtype) && !may_quantize)) o.dtype = any_float(d);
    if (may_quantize && odds(d, 0, 10)) o.dtype = any_quantized(d);
    if (odds(d, 0, r == X ? 75 : 30)) o.layout = (layout)below(d, LAYOUTS);
    if (r >= Y && o.layout == BROADCAST) o.layout = DENSE;
    return o;
}

static operand draw_small(draw *d, role r) {
    normkit_dtype dtype = d->s.operands[X].dtype;
    operand o = {.dtype = is_quantized(dtype) || chance(d, 70) ? parameter_type(dtype) : dtype};
    if (odds(d, 0, 40)) o.dtype = any_float(d);
    if (r < Y && odds(d, 0, 4)) o.dtype = any_quantized(d);
    if (odds(d, 0, 30)) o.layout = (layout)below(d, r >= Y ? BROADCAST : LAYOUTS);
    if (odds(d, 5, 40)) o.form = FULL_RANK;
    if (r >= SAVED_MEAN && r <= SAVED_RSTD) return o;
    if (o.form == FULL_RANK) o.shared_axes = any_axes(d);
    if (odds(d, 0, 10)) o.form = SCALAR;
    return o;
}

/* One that is given or running, which groups may share. */
static operand draw_shared_statistic(draw *d, role r) {
    operand o = draw_small(d, r);
    geometry g = scenario_geometry(&d->s);
    bool parameters_kept = d->s.op.groups == 1 && (g.parameter_axes & ~g.kept) == 0;
    if (o.form == USUAL && parameters_kept && chance(d, 50)) o.form = AS_PARAMETERS;
    return o;
}

static operand shaped_as(operand o, operand model) {
    o.form = model.form;
    o.shared_axes = model.shared_axes;
    return o;
}

static bool takes_mean(const draw *d) { return d->s.op.method <= NORMKIT_MEAN_ONLY; }

static void draw_statistics(draw *d, layer kind) {
    operand *o = d->s.operands;
    drop(d, SAVED_MOMENTS);
    if (chance(d, kind == BATCH ? 40 : d->everyday ? 0 : 15)) {
        if (takes_mean(d)) o[GIVEN_MEAN] = draw_shared_statistic(d, GIVEN_MEAN);
        role spread = chance(d, 70) ? GIVEN_VAR : GIVEN_RSTD;
        if (d->s.op.method != NORMKIT_MEAN_ONLY) o[spread] = draw_shared_statistic(d, spread);
        return;
    }
    if (odds(d, 0, 10)) o[GIVEN_MOMENTS].dtype = NORMKIT_F64;
    if (chance(d, 70)) o[SAVED_MOMENTS].dtype = NORMKIT_F64;
    for (role r = SAVED_MEAN; r <= SAVED_RSTD; r++) {
        if (odds(d, 15, 35)) o[r] = draw_small(d, r);
    }
    if (chance(d, kind <= INSTANCE ? 60 : 10)) {
        o[RUNNING_MEAN] = draw_shared_statistic(d, RUNNING_MEAN);
        o[RUNNING_VAR] = shaped_as(draw_small(d, RUNNING_VAR), o[RUNNING_MEAN]);
        if (odds(d, 0, 30)) drop(d, chance(d, 50) ? RUNNING_MEAN : RUNNING_VAR);
    }
}

static void draw_gate(draw *d) {
    d->s.operands[GATE] = draw_data(d, GATE);
    if (chance(d, 50)) d->s.op.flags |= NORMKIT_GATE_FIRST;
    if (chance(d, 25)) d->s.op.flags |= NORMKIT_GATE_SIGMOID;
    if (chance(d, 20)) d->s.gate_spread = 40;
}

static void draw_y_scale(draw *d) {
    operand *o = d->s.operands;
    o[Y].dtype = chance(d, 40) ? NORMKIT_S8 : NORMKIT_F8_E4M3FN + below(d, 2);
    o[Y_SCALE] = draw_small(d, SAVED_MEAN);
    o[Y_SCALE].dtype = NORMKIT_F32;
}

static void draw_forward(draw *d, layer kind) {
    operand *o = d->s.operands;
    o[X] = draw_data(d, X);
    o[Y] = draw_data(d, Y);
    o[GAMMA] = draw_small(d, GAMMA);
    o[BETA] = odds(d, 100, 50) ? o[GAMMA] : draw_small(d, BETA);
    if (chance(d, 20)) drop(d, GAMMA);
    if (chance(d, has(d, GAMMA) ? 20 : 70)) drop(d, BETA);
    if (odds(d, 12, 25)) o[RESIDUAL] = draw_data(d, RESIDUAL);
    if (has(d, RESIDUAL) && chance(d, 60)) o[SUM] = draw_data(d, SUM);
    if (odds(d, 8, 25)) o[SKIP] = draw_data(d, SKIP);
    if (odds(d, kind >= LAYER ? 30 : 4, 15)) draw_gate(d);
    if (odds(d, kind >= LAYER ? 15 : 2, 8)) draw_y_scale(d);
    if (odds(d, 5, 25)) {
        o[MASK] = (operand){NORMKIT_BOOL, DENSE, FULL_RANK, 1U << 1};
        if (odds(d, 0, 70)) o[MASK].shared_axes = any_axes(d);
        if (odds(d, 0, 40)) o[MASK].layout = (layout)below(d, LAYOUTS);
    }
}

static bool is_given(const draw *d) {
    return has(d, GIVEN_MEAN) || has(d, GIVEN_VAR) || has(d, GIVEN_RSTD) || has(d, GIVEN_MOMENTS);
}

static void draw_gradient(draw *d, role gradient, role parameter) {
    operand *o = d->s.operands;
    o[gradient] = draw_small(d, gradient);
    if (has(d, parameter)) o[gradient] = shaped_as(o[gradient], o[parameter]);
    if (!odds(d, has(d, parameter) ? 90 : 0, has(d, parameter) ? 75 : 30)) drop(d, gradient);
}

static void draw_recall(draw *d) {
    scenario *s = &d->s;
    operand *o = s->operands;
    s->recall = has(d, SAVED_MOMENTS) ? FROM_MOMENTS : MEASURE_AGAIN;
    /* Backward rounds x + residual to x's type, so a sum of another type has to stand for them. */
    bool retyped = has(d, SUM) && o[SUM].dtype != o[X].dtype;
    s->from_sum = retyped || (has(d, SUM) && chance(d, 60));
    if (retyped || is_given(d) || s->mixed) return;
    if (odds(d, 10, 20)) {
        s->recall = chance(d, 50) ? FROM_VAR : FROM_RSTD;
        /* Beside an eps outside the root, a rounded mean would swamp a constant group. */
        bool exact = s->op.eps_mode != NORMKIT_EPS_INSIDE || chance(d, 20);
        o[SAVED_MEAN].dtype = exact ? NORMKIT_F64 : parameter_type(o[X].dtype);
        o[s->recall == FROM_VAR ? SAVED_VAR : SAVED_RSTD].dtype = parameter_type(o[X].dtype);
    }
    bool bare = !has(d, RESIDUAL) && !has(d, SKIP) && !has(d, GATE) && !s->op.activation.kind &&
                !is_quantized(o[Y].dtype);
    s->from_y = bare && s->recall != MEASURE_AGAIN && odds(d, 25, 60);
}

static void draw_backward(draw *d) {
    scenario *s = &d->s;
    operand *o = s->operands;
    drop_backward(s);
    for (role r = X; r < Y; r++) {
        if (is_quantized(o[r].dtype)) return;
    }
    if (chance(d, 20)) return;
    o[DY] = draw_data(d, DY);
    draw_recall(d);
    draw_gradient(d, DGAMMA, GAMMA);
    draw_gradient(d, DBETA, BETA);
    if (chance(d, 90) || (!has(d, DGAMMA) && !has(d, DBETA))) o[DX] = draw_data(d, DX);
    if (has(d, RESIDUAL) && has(d, DX) && chance(d, 60)) o[DSUM] = draw_data(d, DSUM);
    if (has(d, SKIP) && chance(d, 80)) o[DSKIP] = draw_data(d, DSKIP);
    if (has(d, GATE) && chance(d, 85)) o[DGATE] = draw_data(d, DGATE);
    if (s->recall == FROM_MOMENTS && !is_given(d) && !(s->op.flags & NORMKIT_FROZEN_STATISTICS) &&
        odds(d, 0, 20)) {
        o[SUMS].dtype = NORMKIT_F64;
    }
    const role accumulated[] = {DX, DGAMMA, DBETA, DSKIP, DGATE}; /* In the order of their bits. */
    for (int bit = 0; bit < COUNT_OF(accumulated); bit++) {
        if (has(d, accumulated[bit]) && odds(d, 8, 25)) s->accumulate |= 1U << bit;
    }
}

static void draw_values(draw *d) {
    static const double regimes[][2] = {{0, 1},      {0, 1},   {0.5, 2},  {-3, 0.25},
                                        {100, 0.01}, {1e4, 1}, {0, 0.01}, {-50, 30}};
    const double *regime =
        regimes[below(d, is_quantized(d->s.operands[X].dtype) ? 4 : COUNT_OF(regimes))];
    d->s.center = regime[0];
    d->s.spread = regime[1];
    d->s.mixed = !is_given(d) && !has(d, RESIDUAL) && !has(d, RUNNING_MEAN) &&
                 !has(d, RUNNING_VAR) && !is_quantized(d->s.operands[X].dtype) && chance(d, 20);
}

static void draw_overwrite(draw *d, role output, role input) {
    scenario *s = &d->s;
    operand o = s->operands[input];
    bool retypes = o.dtype != s->operands[output].dtype && (output == SUM || s->from_y);
    if (output == Y && has(d, Y_SCALE)) return;
    if (!has(d, output) || !o.dtype || o.layout == BROADCAST || retypes) return;
    if (s->overwrites[SUM] == input || s->overwrites[DSKIP] == input || !chance(d, 25)) return;
    s->operands[output] = o;
    s->overwrites[output] = input;
}

static void draw_apart(draw *d) {
    scenario *s = &d->s;
    int axis = below(d, s->rank);
    if (scenario_geometry(s).kept >> axis & 1 || is_given(d) || !has(d, SAVED_MOMENTS)) return;
    if (has(d, SUM) && s->operands[SUM].dtype != s->operands[X].dtype) return;
    /* Each part would have scales of its own, and a dgate is taken with dx. */
    if (has(d, Y_SCALE) || (has(d, DGATE) && !has(d, DX))) return;
    if (s->recall != FROM_MOMENTS || s->op.flags & NORMKIT_FROZEN_STATISTICS || !odds(d, 15, 50))
        return;
    s->apart = true;
    s->apart_axis = axis;
    /* The parts' shares are added up in the gradients, where a narrow type would round each. */
    if (has(d, DGAMMA)) s->operands[DGAMMA].dtype = NORMKIT_F64;
    if (has(d, DBETA)) s->operands[DBETA].dtype = NORMKIT_F64;
}

static void draw_calls(draw *d) {
    static const int threads[] = {0, 0, 1, 2, 3, 64};
    static const role under_y[] = {X, X, RESIDUAL, SKIP, GATE};
    scenario *s = &d->s;
    draw_overwrite(d, SUM, chance(d, 50) ? X : RESIDUAL);
    draw_overwrite(d, Y, under_y[below(d, COUNT_OF(under_y))]);
    if (!(s->accumulate & NORMKIT_ACCUMULATE_DSKIP)) draw_overwrite(d, DSKIP, DY);
    if (!(s->accumulate & NORMKIT_ACCUMULATE_DX))
        draw_overwrite(d, DX, has(d, DSUM) && chance(d, 70) ? DSUM : DY);
    draw_apart(d);
    bool only_measures =
        has(d, SAVED_MOMENTS) && !has(d, DY) && !is_given(d) && !s->apart && chance(d, 15);
    if (only_measures) {
        const role unused[] = {Y, Y_SCALE, GAMMA, BETA, SKIP};
        for (int i = 0; i < COUNT_OF(unused); i++) drop(d, unused[i]);
        s->overwrites[Y] = NO_ROLE;
    }
    s->placement = (placement)below(d, PLACEMENTS);
    s->threads = threads[below(d, COUNT_OF(threads))];
    s->shuffled = s->threads > 2;
    s->workspace = chance(d, 50);
}

scenario random_scenario(int64_t elements) {
    static const layer layers[] = {BATCH,
                                   BATCH,
                                   BATCH,
                                   INSTANCE,
                                   INSTANCE,
                                   GROUP,
                                   GROUP,
                                   MVN,
                                   MVN_ACROSS,
                                   MEAN_ONLY,
                                   LAYER,
                                   LAYER,
                                   LAYER_OVER_CHANNELS,
                                   RMS,
                                   RMS,
                                   L2};
    draw d = {.r = rng_of(case_seed(), 0)};
    d.everyday = chance(&d, 50);
    layer kind = layers[below(&d, COUNT_OF(layers))];
    int rank = odds(&d, 0, 60)  ? 1 + below(&d, NORMKIT_MAX_RANK)
               : chance(&d, 50) ? 4
                                : 2 + below(&d, 4);
    bool spatial = kind == INSTANCE || kind == MVN || kind == MEAN_ONLY;
    if (d.everyday && spatial && rank == 2) rank = 3;
    if (kind == GROUP && rank == 1) rank = 2;
    int64_t shape[NORMKIT_MAX_RANK] = {0};
    draw_shape(&d, rank, shape, elements);
    bool channels_last = chance(&d, kind < LAYER || kind == LAYER_OVER_CHANNELS ? 50 : 10);
    d.s =
        training_scenario(kind, any_float(&d), channels_last ? CHANNELS_LAST : DENSE, rank, shape);
    draw_op(&d, kind);
    draw_forward(&d, kind);
    draw_statistics(&d, kind);
    draw_values(&d);
    draw_backward(&d);
    draw_calls(&d);
    return d.s;
}

scenario cross_product_scenario(int64_t number) {
    rng r = rng_of(case_seed(), 1);
    if (number % 600 == 299)
        return random_scenario(100000 + random_below(&r, (int)fmin((double)scaled(1500000), 4e6)));
    if (number % 25 == 14) return random_scenario(4000 + random_below(&r, 60000));
    return random_scenario(random_chance(&r, 20) ? random_magnitude(&r, 100)
                                                 : 1 + random_below(&r, 2500));
}
