/* Backward that takes dy through a costly activation once, and keeps that in dx between its passes.
 * In place it cannot, which must change no bit. */
#include "kept_dz.h"

#include "checked.h"
#include "harness.h"

static const struct {
    layer kind;
    layout order;
    int64_t shape[3];
} subjects[] = {{BATCH, DENSE, {3, 7, 100}},          {BATCH, DENSE, {9, 20, 49}},
                {BATCH, CHANNELS_LAST, {3, 40, 900}}, {BATCH, CHANNELS_LAST, {2, 3, 1001}},
                {INSTANCE, DENSE, {1, 3, 66001}},     {GROUP, DENSE, {3, 12, 132}},
                {GROUP, CHANNELS_LAST, {2, 20, 300}}};

enum usage {
    PLAIN,
    MIXED,
    HUGE_DY,
    MASKED,
    WITH_SKIP,
    WITH_DSUM,
    ACCUMULATED, /* From here on, dx cannot hold it. */
    GIVEN,       /* That is done in f64. */
    NARROW_DX,
    USAGES
};

static scenario scenario_of(int subject, enum usage how) {
    scenario s = training_scenario(subjects[subject].kind, NORMKIT_F32, subjects[subject].order, 3,
                                   subjects[subject].shape);
    operand *o = s.operands;
    s.op.activation = normkit_activation_of(case_seed() % 2 ? NORMKIT_SILU : NORMKIT_GELU);
    s.mixed = how == MIXED;
    if (how == MASKED) o[MASK] = (operand){NORMKIT_BOOL, subjects[subject].order, FULL_RANK, 0};
    if (how == WITH_SKIP) o[SKIP] = o[DSKIP] = o[X];
    if (how == WITH_DSUM) o[DSUM] = o[X];
    if (how == GIVEN) give_statistics(&s);
    if (how == ACCUMULATED) s.accumulate = NORMKIT_ACCUMULATE_DX;
    if (how == NARROW_DX) o[DX].dtype = NORMKIT_BF16;
    s.threads = 1 + (int)(case_seed() / 2 % 3);
    return s;
}

static fixture *fixture_for(const scenario *s, enum usage how) {
    fixture *f = fixture_make(s);
    if (how == HUGE_DY) fill_groups(f, DY, huge_in_odd_groups, NULL);
    return f;
}

static void check_usage(int subject, enum usage how) {
    scenario s = scenario_of(subject, how);
    describe_scenario(&s);
    fixture *apart = fixture_for(&s, how);
    EXPECT(checked_route(apart, BACKWARD).keeps_dz == (how < ACCUMULATED));
    check_fixture(&tested_backend, apart);
    for (int over_x = 0; how < ACCUMULATED && over_x < 2; over_x++) {
        s.overwrites[DX] = over_x ? X : DY;
        fixture *in_place = fixture_for(&s, how);
        run_fixture(&tested_backend, in_place);
        expect_same_outputs(apart, in_place, "in place");
        fixture_free(in_place);
    }
    fixture_free(apart);
}

void check_kept_dz(void) {
    for (int i = 0; i < COUNT_OF(subjects); i++)
        for (enum usage how = PLAIN; how < USAGES; how++)
            if (next_sampled_case()) check_usage(i, how);
}
