/* Planes that are summed in the loop that writes the block before, against separate loops. */
#include "overlaps.h"

#include "fixture.h"
#include "harness.h"
#include "probe.h"

#include <string.h>

typedef struct planes {
    layer kind;
    int64_t shape[3], groups;
} planes;

/* With fewer than 16 groups in a sample, a block would span samples, which may not overlap. */
static const planes subjects[] = {
    {BATCH, {3, 7, 100}, 0},     /* Slabs. */
    {BATCH, {5, 3, 14000}, 0},   /* Chunks that cut them. */
    {INSTANCE, {3, 17, 260}, 0}, /* A slot for each sample, and blocks that may be unequal. */
    {INSTANCE, {9, 48, 96}, 0},  /* Slots of several samples. */
    {INSTANCE, {1, 3, 66001}, 0}, {GROUP, {3, 48, 132}, 16},
    {GROUP, {1, 9, 12000}, 3}, /* Several pieces. */
    {GROUP, {1, 150, 400}, 3}  /* More rows in a group than a tile takes. */
};

enum usage {
    PLAIN,
    OFF_CENTER,
    MIXED,
    HUGE_DY,
    IN_PLACE,
    PADDED_DY,
    REMEASURED,
    FROZEN_AFFINE,
    ACCUMULATED, /* From here on, the loop cannot serve backward. */
    CLAMPED,
    WITH_SKIP,
    GIVEN,
    USAGES
};

static fixture *fixture_for(const scenario *s, enum usage how) {
    fixture *f = fixture_make(s);
    if (how == HUGE_DY) fill_groups(f, DY, huge_in_odd_groups, NULL);
    return f;
}

static scenario scenario_of(planes subject, enum usage how) {
    scenario s = training_scenario(subject.kind, NORMKIT_F32, DENSE, 3, subject.shape);
    if (subject.kind == GROUP) s.op.groups = subject.groups;
    if (how == OFF_CENTER) s.center = 50;
    s.mixed = how == MIXED;
    if (how == IN_PLACE) s.overwrites[DX] = case_seed() % 2 ? DY : X;
    if (how == PADDED_DY) s.operands[DY].layout = PADDED;
    if (how == ACCUMULATED) s.accumulate = NORMKIT_ACCUMULATE_DX;
    if (how == CLAMPED) s.op.activation = normkit_activation_of(NORMKIT_RELU);
    if (how == WITH_SKIP) s.operands[SKIP] = s.operands[DSKIP] = s.operands[X];
    if (how == GIVEN) give_statistics(&s);
    if (how == REMEASURED) s.recall = MEASURE_AGAIN;
    if (how == FROZEN_AFFINE) s.operands[DGAMMA].dtype = s.operands[DBETA].dtype = NORMKIT_ABSENT;
    s.placement = case_seed() / 2 % PLACEMENTS;
    s.threads = 1;
    return s;
}

static void check_planes(planes subject, enum usage how) {
    scenario s = scenario_of(subject, how);
    describe_scenario(&s);
    fixture *apart = fixture_for(&s, how);
    feigned_traffic = (traffic){.never_overlaps = true};
    unwritten_blocks = 0;
    check_fixture(&tested_backend, apart);
    EXPECT(unwritten_blocks == 0);
    for (int trial = 0; trial < 6; trial++) {
        s.threads = trial < 4 ? 1 : trial - 2;
        s.shuffled = trial == 5;
        feigned_traffic = (traffic){.block_groups = 1 + trial / 2, .is_far = trial % 2};
        fixture *together = fixture_for(&s, how);
        run_fixture(&tested_backend, together);
        expect_same_outputs(apart, together, "where blocks overlap");
        fixture_free(together);
    }
    bool pays = subject.kind != BATCH || strncmp(normkit_isa(), "avx512", 6) != 0;
    /* A small stack has no room for two blocks. */
    if (has_rows_kernels(NORMKIT_F32) && !has_small_stack())
        EXPECT((unwritten_blocks > 0) == (how < ACCUMULATED && pays));
    feigned_traffic = (traffic){0};
    fixture_free(apart);
}

void check_overlaps(void) {
    for (int i = 0; i < COUNT_OF(subjects); i++)
        for (enum usage how = PLAIN; how < USAGES; how++)
            if (next_sampled_case()) check_planes(subjects[i], how);
}
