/* Rows with a gate, a y_scale or parameters to undo, at the lengths and with the values that the
 * random cases seldom draw, and the results that the manual states outright. */
#include "fixture.h"
#include "harness.h"

#include <float.h>
#include <math.h>

enum { GATE_LAST = 1, GATE_FIRST = 2, SCALED = 4, FROM_Y = 8 };
static const int usages[] = {GATE_LAST,          GATE_FIRST,          SCALED,
                             GATE_LAST | SCALED, GATE_FIRST | SCALED, FROM_Y};

static scenario rows_with(int usage, normkit_dtype type, int64_t rows, int64_t length) {
    rng r = rng_of(case_seed(), 1);
    static const layer kinds[] = {RMS, RMS, LAYER, L2};
    scenario s = training_scenario(kinds[random_below(&r, COUNT_OF(kinds))], type,
                                   random_chance(&r, 70) ? DENSE : PADDED, 2,
                                   (const int64_t[]){rows, length});
    operand *o = s.operands, data = o[X];
    if (usage & (GATE_LAST | GATE_FIRST)) o[GATE] = o[DGATE] = data;
    if (usage & GATE_FIRST) s.op.flags |= NORMKIT_GATE_FIRST;
    if (random_chance(&r, 25)) s.op.flags |= NORMKIT_GATE_SIGMOID;
    if (random_chance(&r, 25)) s.op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    if (random_chance(&r, 50)) o[GAMMA].dtype = o[BETA].dtype = type;
    if (random_chance(&r, 50)) o[BETA].dtype = o[DBETA].dtype = NORMKIT_ABSENT;
    s.from_y = usage == FROM_Y;
    if (!s.from_y && random_chance(&r, 50)) {
        o[RESIDUAL] = data;
        s.from_sum = random_chance(&r, 70);
        if (s.from_sum) o[SUM] = o[DSUM] = data;
        if (s.from_sum && random_chance(&r, 50)) s.overwrites[SUM] = RESIDUAL;
    }
    if (usage & SCALED) {
        o[Y].dtype = random_chance(&r, 40) ? NORMKIT_S8 : NORMKIT_F8_E4M3FN + random_below(&r, 2);
        o[Y_SCALE].dtype = NORMKIT_F32;
        drop_backward(&s);
    } else if (random_chance(&r, 40)) {
        s.overwrites[Y] = o[GATE].dtype && random_chance(&r, 50) ? GATE : X;
        s.overwrites[DX] = DY;
    }
    s.center = random_chance(&r, 30) ? 20 : 0;
    s.mixed = !o[RESIDUAL].dtype && !s.from_y && random_chance(&r, 25);
    s.placement = GUARD_BEFORE + random_below(&r, 2);
    return s;
}

/* The buffer holds 7,328 elements, or 2,464 with a small stack. */
static void check_lengths(int usage, normkit_dtype type) {
    static const int64_t shapes[][2] = {{35, 1},   {35, 15},  {35, 17},  {35, 33},
                                        {35, 128}, {19, 255}, {19, 257}, {5, 1024},
                                        {3, 2465}, {2, 7328}, {2, 7329}, {2, 15000}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        if (!next_sampled_case()) continue;
        scenario s = rows_with(usage, type, shapes[i][0], shapes[i][1]);
        check_scenario(&tested_backend, &s);
    }
}

/* From far below where a gate underflows, in rows that are all shut to much the same degree. */
static double ranging_gate(site *at, const void *step) {
    return *(const double *)step * (double)(at->group - 30) + random_bell(&at->r);
}

static void check_gate_range(int usage, normkit_dtype type) {
    scenario s = rows_with(usage, type, 40, 70);
    s.op.eps = 0;
    s.mixed = false;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    /* In f64, the product must stay normal for its gradient to be finite. */
    fill_groups(f, GATE, ranging_gate, &(double){type == NORMKIT_F64 ? 22 : 3.3});
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

static double padded(site *at, const void *unused) {
    (void)unused;
    return at->group % 3 ? random_bell(&at->r) : 0;
}

static void check_padding(int usage, normkit_dtype type, role padded_role) {
    scenario s = rows_with(usage, type, 20, 100);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    if (s.operands[padded_role].dtype) fill_groups(f, padded_role, padded, NULL);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

static void check_gamma_of_zero(layer kind, layout order, normkit_dtype type) {
    scenario s = scenario_with_groups(kind, type, order, 6, 40);
    s.from_y = true;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    store(view_of(f, GAMMA), 1, 0);
    if (check_fixture(&tested_backend, f)) EXPECT(load(view_of(f, DGAMMA), 1) == 0);
    fixture_free(f);
}

/* From 1 MiB of x on, the loops also fetch the rows that follow. */
static void check_fetched_rows(void) {
    scenario s = rows_with(GATE_FIRST, NORMKIT_F32, 256, 1024);
    check_scenario(&tested_backend, &s);
}

/* Threads would share the chunks of so long a group, but for its one scale. */
static void check_one_long_group(bool given) {
    scenario s = rows_with(SCALED, NORMKIT_F32, 1, 70000);
    s.mixed = false;
    if (given) give_statistics(&s);
    s.threads = 4;
    s.shuffled = true;
    check_scenario(&tested_backend, &s);
}

/* The first row has a root mean square of 2, and so a y of (2, 0, 0, 0) times gamma. */
static void check_stated_scales(normkit_dtype type, double gamma) {
    describe_case("the scales of zeros, NaN and infinity in %s, with a gamma of %g",
                  normkit_dtype_name(type), gamma);
    const float x[4][4] = {{4, 0, 0, 0}, {0, 0, 0, 0}, {1, NAN, 1, 1}, {1, 1, INFINITY, 1}};
    const float gammas[] = {(float)gamma, 1, 1, 1};
    uint8_t q[4][4];
    float scales[4] = {0};
    normkit_op op = normkit_rms_norm();
    op.eps = 0;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_matrix(x, NORMKIT_F32, 4, 4),
                                 .y = normkit_matrix(q, type, 4, 4),
                                 .gamma = normkit_vector(gammas, NORMKIT_F32, 4),
                                 .y_scale = normkit_vector(scales, NORMKIT_F32, 4)};
    if (!EXPECT(tested_backend.forward(op, &args, NULL) == NORMKIT_OK)) return;
    bool overflows = 2 * fabs(gamma) > FLT_MAX;
    double scale = fmax(2 * fabs((double)gammas[0]) / largest_of(type), FLT_MIN);
    EXPECT(overflows ? isnan(scales[0]) : scales[0] == (float)scale);
    if (!overflows && scale > FLT_MIN)
        EXPECT(load(&args.y, 0) == copysign(largest_of(type), gamma));
    EXPECT(scales[1] == 0 && isnan(scales[2]) && isnan(scales[3]));
    for (int i = 4; i < 16; i++)
        EXPECT(i < 8 || !is_f8(type) ? load(&args.y, i) == 0 : isnan(load(&args.y, i)));
}

static void check_worked_gates(void) {
    describe_case("worked gates");
    const double x[] = {1, 1, -1, -1}, gate[] = {1, -2, 3, -INFINITY};
    const double silu[] = {0.73105858, -0.23840584, 2.85772238, 0}, rms = 1.47968419;
    for (int first = 0; first < 2; first++) {
        double y[4] = {0};
        normkit_op op = normkit_rms_norm();
        op.eps = 0;
        op.flags = first ? NORMKIT_GATE_FIRST : 0;
        normkit_forward_args args = {.size = sizeof args,
                                     .x = normkit_vector(x, NORMKIT_F64, 4),
                                     .y = normkit_vector(y, NORMKIT_F64, 4),
                                     .gate = normkit_vector(gate, NORMKIT_F64, 4)};
        EXPECT(tested_backend.forward(op, &args, NULL) == NORMKIT_OK);
        for (int i = 0; i < 4; i++) EXPECT(fabs(y[i] - x[i] * silu[i] / (first ? rms : 1)) < 1e-7);
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int type = 0; type < FLOAT_TYPES; type++) {
        for (int i = 0; i < COUNT_OF(usages); i++) {
            check_lengths(usages[i], float_types[type]);
            if (usages[i] & (GATE_LAST | GATE_FIRST) && next_case())
                check_gate_range(usages[i], float_types[type]);
            if (next_case()) check_padding(usages[i], float_types[type], X);
            if (next_case()) check_padding(usages[i], float_types[type], DY);
        }
        for (int i = 0; i < EVERYDAY_LAYERS; i++)
            if (next_case())
                check_gamma_of_zero(everyday_layers[i].kind, everyday_layers[i].order,
                                    float_types[type]);
    }
    const normkit_dtype scaled_types[] = {NORMKIT_S8, NORMKIT_F8_E4M3FN, NORMKIT_F8_E5M2};
    const double gammas[] = {1, -3, 1e-38, 3e38};
    for (int type = 0; type < COUNT_OF(scaled_types); type++)
        for (int i = 0; i < COUNT_OF(gammas); i++)
            if (next_case()) check_stated_scales(scaled_types[type], gammas[i]);
    for (int given = 0; given < 2; given++)
        if (next_case()) check_one_long_group(given);
    if (next_case()) check_worked_gates();
    if (next_case()) check_fetched_rows();
    return finish_tests();
}
