/* Data built against one kernel's order of sums, to lose as much as can be found. */
#include "roundings.h"

#include "groups.h"
#include "harness.h"

#include <math.h>
#include <stdlib.h>

/* Three outliers lead chains in which each square rounds down and each product with dy rounds up.
 * dx has the saved rstd cubed, so the two errors add. The last bits come from a search. */
static void check_errors_of_both_passes(void) {
    enum { WIDTH = 28410, OUTLIERS = 3, STEPS = 16 };
    scenario s = scenario_with_groups(RMS, NORMKIT_F32, DENSE, 1, WIDTH);
    s.name = "errors of both passes";
    s.op.eps = 0;
    s.op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    const normkit_view *x = view_of(f, X), *dy = view_of(f, DY), *gamma = view_of(f, GAMMA);
    fill(x, 0);
    fill(dy, 0);
    fill(gamma, 0);
    int64_t lanes = lanes_of(ROWS_LOOP);
    for (int step = 0; step <= STEPS; step++) {
        /* The other register of the pair is added last. */
        int64_t at = step < STEPS ? step * lanes : lanes / 2;
        for (int i = 0; i < OUTLIERS; i++) store(x, at + i, step ? 0x1.fffp-13 : 0x1.000ffep0);
        store(dy, at, step ? 0x1.004p-12 : 0x1.0029eap0);
    }
    store(gamma, 0, 0x1.86c042p-14);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* A long row is summed as trees of eight registers. Where all its trees and lanes hold the same
 * values, their roundings cannot cancel, and an outlier at the end shows the error of rstd. */
static void check_repeated_trees(double offset) {
    enum { GROUPS = 100, WIDTH = 513, LEAVES = 8 };
    scenario s = scenario_with_groups(LAYER, NORMKIT_F32, DENSE, GROUPS, WIDTH);
    s.name = "repeated trees";
    drop_parameters(&s);
    drop_backward(&s);
    describe_scenario(&s);
    rng r = rng_of(case_seed(), 1);
    int register_lanes = lanes_of(ROWS_LOOP) / 2;
    double *x = allocate(GROUPS, WIDTH * sizeof *x);
    for (int64_t group = 0; group < GROUPS; group++) {
        double leaves[LEAVES], *row = x + group * WIDTH;
        for (int i = 0; i < LEAVES; i++)
            leaves[i] = 1.03 + (i % 2 ? 1 : -1) / offset + 0.003 * random_bell(&r);
        for (int i = 0; i < WIDTH; i++) row[i] = leaves[i / register_lanes % LEAVES];
        row[WIDTH - 1] = 1 + 8 / offset;
    }
    fixture *f = fixture_make(&s);
    fill_groups(f, X, look_up, x);
    check_fixture(&tested_backend, f);
    fixture_free(f);
    free(x);
}

/* Nearly all terms are one value with a full mantissa, whose squares round alike in every run. The
 * rare others are small, so that theirs have the lowest bits, and they alone make var. */
static double rarely_small(site *at, const void *settings) {
    double offset = *(const double *)settings, usual = 1 + (double)(at->group * 37 % 128 | 1) / 128;
    usual += (double)(at->group % 8) / 1024;
    /* The worst for bf16: in each run, one term has just too many bits for the total. */
    if (at->group % 3 == 2)
        return at->position % (60 + at->group / 3) ? 1 + (double)(at->group / 3 % 4) / 128
                                                   : 255. / 512;
    double share = at->group % 3 ? 0.5 : 0.998;
    int period = (int)(offset * offset * share * share) + 2;
    return at->position % period ? usual : usual * (1 - share * (1 + 0.001 * random_bell(&at->r)));
}

/* bf16 is summed in f32 with no pivot at offsets where f16 needs one. */
static void check_16_bit_offset(everyday_layer subject, normkit_dtype dtype, double offset) {
    scenario s = scenario_with_groups(subject.kind, dtype, subject.order, 24, 4096);
    s.name = "rarely small";
    s.operands[Y].dtype = case_seed() % 2 ? NORMKIT_F32 : dtype;
    s.operands[SAVED_VAR].dtype = NORMKIT_F64;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, X, rarely_small, &offset);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* Each f16 of a run along a plane is chosen so that adding its square rounds down the most. */
static void check_rounding_squares(double offset) {
    enum { GROUPS = 32, WIDTH = 2048, RUN = 16, CHOICES = 48 };
    scenario s = scenario_with_groups(INSTANCE, NORMKIT_F16, DENSE, GROUPS, WIDTH);
    s.name = "squares that round down";
    s.operands[SAVED_VAR].dtype = NORMKIT_F64;
    describe_scenario(&s);
    int lanes = lanes_of(PLANES_LOOP);
    double *x = allocate(GROUPS, WIDTH * sizeof *x);
    for (int64_t line = 0; line < GROUPS * WIDTH / RUN; line++) {
        int64_t first = line / lanes * lanes * RUN + line % lanes, group = first / WIDTH;
        double usual = (1.2 + (double)group / 40) * (1 + (line % 2 ? 1 : -1) / offset);
        double ulp = ldexp(1, ilogb(usual + 0.1) - 10), sum = 0;
        for (int64_t step = 0; step < RUN; step++) {
            double *best = x + first + step * lanes, worst = -1;
            for (int choice = -CHOICES / 2; choice < CHOICES / 2; choice++) {
                double value = (round(usual / ulp) + choice) * ulp, exact = sum + value * value;
                if (exact - (float)exact <= worst) continue;
                worst = exact - (float)exact;
                *best = value;
            }
            sum = (float)(sum + *best * *best);
        }
    }
    fixture *f = fixture_make(&s);
    fill_groups(f, X, look_up, x);
    check_fixture(&tested_backend, f);
    fixture_free(f);
    free(x);
}

/* Found by annealing, to lose the most of var down one run of a column, 7.48 deviations from 0. */
static double lossy_column(site *at, const void *unused) {
    (void)unused;
    static const double column[] = {
        1007.5, 1144,   1088,   1040,   1119,   1041,   1033,   1084,   1092,   1056,   1023.5,
        1000.5, 1059,   1117,   1015.5, 1176,   1070,   1102,   1037,   1024,   1057,   0.604,
        1094,   1004.5, 1079,   1012.5, 1091,   1115,   988.5,  1130,   1039,   1096,   1019.5,
        1012.5, 1059,   998.5,  1123,   1064,   1011.5, 964.5,  988.5,  1013.5, 1015.5, 1085,
        1021.5, 992.5,  1020.5, 1012.5, 1023.5, 1009.5, 1019.5, 1020.5, 1020.5, 1023.5, 1012.5,
        1003.5, 988.5,  999.5,  1009.5, 997.5,  1000.5, 988.5,  976.5,  1004.5};
    return column[at->position];
}

static void check_lossy_columns(void) {
    scenario s =
        training_scenario(BATCH, NORMKIT_F16, CHANNELS_LAST, 3, (const int64_t[]){1, 80, 64});
    s.name = "lossy columns";
    s.operands[Y].dtype = s.operands[DX].dtype = NORMKIT_F32;
    s.operands[SAVED_VAR].dtype = NORMKIT_F64;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, X, lossy_column, NULL);
    fill(view_of(f, BETA), 0);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

/* A short row's lanes are added in f32 too. Here each square that meets the first, down its lane
 * and across the others, is half of its last place, a little more or a little less. */
static void check_lossy_lanes(int64_t width, bool plus_one) {
    enum { GROUPS = 200 };
    scenario s = scenario_with_groups(RMS, NORMKIT_F32, DENSE, GROUPS, width);
    s.name = "lossy lanes";
    s.op.eps = 0;
    s.op.flags |= plus_one ? NORMKIT_GAMMA_PLUS_ONE : 0;
    s.operands[BETA].dtype = s.operands[DBETA].dtype = NORMKIT_ABSENT;
    describe_scenario(&s);
    int lanes = lanes_of(ROWS_LOOP);
    double *x = allocate(GROUPS * width, sizeof *x);
    for (int64_t group = 0; group < GROUPS; group++) {
        double *row = x + group * width, small = group % 2 ? 0x1.00001p-12 : 0x1.ffffep-13;
        for (int64_t i = 1; i < width; i++)
            row[i] = (i < lanes ? i & (i - 1) : i % lanes) ? 0 : small;
        row[0] = 1 + (double)group * 0x1.2345p-14;
    }
    fixture *f = fixture_make(&s);
    fill_groups(f, X, look_up, x);
    fill(view_of(f, GAMMA), plus_one ? 0x1.00001p-24 : 1);
    check_fixture(&tested_backend, f);
    fixture_free(f);
    free(x);
}

void check_worst_roundings(void) {
    if (next_case()) check_errors_of_both_passes();
    const double offsets[] = {0.7, 1.5, 2, 2.5, 3, 5};
    for (int i = 0; i < COUNT_OF(offsets); i++)
        if (next_case()) check_repeated_trees(offsets[i]);
    for (int i = 0; i < 2 * EVERYDAY_LAYERS; i++)
        for (int offset = 4; offset <= 64; offset = 2 * offset - 1)
            if (next_sampled_case())
                check_16_bit_offset(everyday_layers[i / 2], i % 2 ? NORMKIT_F16 : NORMKIT_BF16,
                                    offset);
    if (next_case()) check_rounding_squares(7.3);
    for (int offset = 10; offset <= 28; offset += 3)
        if (next_sampled_case()) check_rounding_squares(offset + 0.3);
    for (int i = 2; i < 18; i++)
        if (next_case()) check_lossy_lanes(i / 2 * lanes_of(ROWS_LOOP) - i / 2, i % 2);
    if (next_case()) check_lossy_columns();
}
