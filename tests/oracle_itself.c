/* The oracle against worked values, and its gradients against finite differences. */
#include "activation.h"
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

#include <inttypes.h>
#include <math.h>

/* The loss whose gradients with respect to y and the stored sum are dy and dsum. */
static wide loss_of(const fixture *f) {
    normkit_forward_args args = forward_args_of(f);
    forward_result result = oracle_forward(f->scenario.op, &args);
    wide loss = 0;
    for (cursor c = first_of(view_of(f, DY)); !c.done; advance(&c)) {
        loss += load(view_of(f, DY), c.number) * result.y[c.number].value;
        if (result.sum) loss += load(view_of(f, DSUM), c.number) * result.sum[c.number].value;
    }
    free_forward_result(&result);
    return loss;
}

static wide difference_quotient(const fixture *f, double *value, double step) {
    double middle = *value;
    *value = middle + step;
    wide above = loss_of(f);
    *value = middle - step;
    wide below = loss_of(f);
    *value = middle;
    return (above - below) / (2 * step);
}

static void check_gradient(const fixture *f, role input, const estimate *gradient) {
    const normkit_view *view = view_of(f, input);
    const double step = 0x1p-22;
    for (int64_t i = 0; view->dtype && i < element_count(view); i++) {
        /* Two steps cancel the error of the second order, which is large in a tight group. */
        double *value = element_at(view, i);
        wide slope =
            (4 * difference_quotient(f, value, step) - difference_quotient(f, value, 2 * step)) / 3;
        double ratio = (double)(fabsl(slope - gradient[i].value) / (1e-6 * (1 + fabsl(slope))));
        note_ratio("finite differences", NORMKIT_F64, ratio);
        if (ratio <= 1) continue;
        fail("the gradient of %s[%" PRId64 "] is %.12Lg, but differences give %.12Lg",
             role_names[input], i, gradient[i].value, slope);
        return;
    }
}

/* Any operation, on dense f64 tensors, with all of its gradients. */
static scenario differentiable_scenario(void) {
    scenario drawn = random_scenario(1 + (int64_t)(case_seed() % 24));
    scenario s = training_scenario(LAYER, NORMKIT_F64, DENSE, drawn.rank, drawn.shape);
    s.name = drawn.name;
    s.op = drawn.op;
    s.op.flags &= ~(uint32_t)NORMKIT_FROZEN_STATISTICS;
    s.recall = MEASURE_AGAIN;
    operand *o = s.operands;
    const role copied[] = {GATE, RESIDUAL,   SKIP,      MASK,       GAMMA,
                           BETA, GIVEN_MEAN, GIVEN_VAR, GIVEN_RSTD, GIVEN_MOMENTS};
    for (int i = 0; i < COUNT_OF(copied); i++) {
        operand *copy = &o[copied[i]];
        *copy = drawn.operands[copied[i]];
        copy->layout = DENSE;
        if (copy->dtype && copied[i] != MASK) copy->dtype = NORMKIT_F64;
    }
    o[SUM] = o[DSUM] = o[RESIDUAL];
    o[DSKIP] = o[SKIP];
    o[DGATE] = o[GATE];
    o[DGAMMA] = o[GAMMA];
    o[DBETA] = o[BETA];
    return s;
}

static double bell(site *at, const void *settings) {
    (void)settings;
    return random_bell(&at->r);
}

static void check_differences(void) {
    scenario s = differentiable_scenario();
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    /* The loss reads what lies under the mask. */
    for (role r = X; r <= DY; r++) {
        if (s.operands[r].dtype) fill_groups(f, r, bell, NULL);
    }
    normkit_backward_args args = backward_args_of(f);
    backward_result result = oracle_backward(s.op, &args, (normkit_view){0});
    check_gradient(f, X, result.dx);
    check_gradient(f, RESIDUAL, result.dx);
    check_gradient(f, SKIP, result.dskip);
    check_gradient(f, GATE, result.dgate);
    check_gradient(f, GAMMA, result.dgamma);
    check_gradient(f, BETA, result.dbeta);
    free_backward_result(&result);
    fixture_free(f);
}

static bool covers(estimate range, wide value) { return fabsl(value - range.value) <= range.bound; }

/* What an activation says of an uncertain z has to cover both ends of z's range. */
static void check_carried_bounds(normkit_activation_kind kind) {
    describe_case("bounds carried through %s", normkit_activation_name(kind));
    normkit_activation f = normkit_activation_of(kind);
    for (int i = -400; i <= 400; i++) {
        estimate z = {i / 20.0L, 0.01L};
        for (int side = -1; side <= 1; side += 2) {
            estimate end = {z.value + side * 0.999L * z.bound, 0};
            if (!EXPECT(covers(activate(f, z, NORMKIT_F32), activate(f, end, NORMKIT_F32).value)) ||
                !EXPECT(covers(activation_slope(f, z, NORMKIT_F32, 0, NORMKIT_ABSENT),
                               activation_slope(f, end, NORMKIT_F32, 0, NORMKIT_ABSENT).value))) {
                return;
            }
        }
    }
}

/* With x = (1, 1, 7, 7), the mean is 4, the sd 3, the root mean square 5 and the norm 10. */
static void check_worked_values(void) {
    static const struct {
        normkit_method method;
        normkit_eps_mode eps_mode;
        double eps, last_y;
    } rows[] = {{NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_INSIDE, 7, 0.75},
                {NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_OUTSIDE, 5, 0.375},
                {NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_FLOOR, 2, 1},
                {NORMKIT_MEAN_VARIANCE, NORMKIT_EPS_FLOOR, 6, 0.5},
                {NORMKIT_MEAN_ONLY, NORMKIT_EPS_INSIDE, 7, 3},
                {NORMKIT_RMS, NORMKIT_EPS_INSIDE, 0, 1.4},
                {NORMKIT_L2, NORMKIT_EPS_FLOOR, 1, 0.7}};
    describe_case("worked values");
    const double x[] = {1, 1, 7, 7};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        normkit_op op = normkit_layer_norm();
        op.method = rows[i].method;
        op.eps_mode = rows[i].eps_mode;
        op.eps = rows[i].eps;
        normkit_forward_args args = {.x = normkit_vector(x, NORMKIT_F64, 4),
                                     .running_var = normkit_scalar(x, NORMKIT_F64)};
        args.y = args.x;
        forward_result result = oracle_forward(op, &args);
        EXPECT(fabsl(result.y[3].value - rows[i].last_y) < 1e-15);
        EXPECT(result.y[3].bound < 1e-14);
        EXPECT(i > 0 || fabsl(result.running_var[0].value - (0.9 + 0.1 * 12)) < 1e-15);
        free_forward_result(&result);
    }
}

/* Each kind at -1, with its default parameters. */
static void check_worked_activations(void) {
    const double values[] = {-1,
                             0,
                             -1,
                             -0.01,
                             -0.6321205588285577,
                             -1.1113307378125625,
                             -0.7615941559557649,
                             0.2689414213699951,
                             -0.2689414213699951,
                             -0.15865525393145707,
                             -0.1588080093917233,
                             -1.0 / 3};
    describe_case("worked activations");
    for (normkit_activation_kind kind = 0; kind < COUNT_OF(values); kind++) {
        estimate y = activate(normkit_activation_of(kind), (estimate){-1, 0}, NORMKIT_F64);
        EXPECT(fabsl(y.value - values[kind]) < 1e-15);
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) check_worked_values();
    if (next_case()) check_worked_activations();
    for (normkit_activation_kind kind = NORMKIT_RELU; kind <= NORMKIT_HARD_SWISH; kind++) {
        if (next_case()) check_carried_bounds(kind);
    }
    for (int64_t number = 0; number < scaled(1500); number++) {
        if (next_case()) check_differences();
    }
    return finish_tests();
}
