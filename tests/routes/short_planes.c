/* The loop over near planes of a few steps, against the general ones, which far planes take. */
#include "short_planes.h"

#include "checked.h"
#include "harness.h"

enum usage { PLAIN, CLAMPED, IN_PLACE, PADDED_ROWS, MIXED, USAGES };

/* Blocks of 19 planes overlap, and end with fewer rows than a reduction takes. */
static void check_length(normkit_dtype type, int64_t length, enum usage how) {
    const int64_t shape[] = {1, 38, length};
    scenario s = training_scenario(INSTANCE, type, how == PADDED_ROWS ? PADDED : DENSE, 3, shape);
    if (how == CLAMPED) s.op.activation = normkit_clamp(-0.3, 0.7);
    if (how == IN_PLACE) {
        s.overwrites[Y] = X;
        s.overwrites[DX] = case_seed() % 2 ? DY : X;
    }
    s.mixed = how == MIXED;
    s.center = 2.5;
    s.placement = case_seed() / 2 % PLACEMENTS;
    s.threads = 1;
    describe_scenario(&s);
    fixture *near = fixture_make(&s), *far = fixture_make(&s);
    feigned_traffic = (traffic){.block_groups = 19};
    check_fixture(&tested_backend, near);
    feigned_traffic.is_far = true;
    run_fixture(&tested_backend, far);
    feigned_traffic = (traffic){0};
    expect_same_outputs(near, far, "where planes are far");
    fixture_free(near);
    fixture_free(far);
}

/* Each set's step, and its longest run, lie among these. */
void check_short_planes(void) {
    const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_BF16, NORMKIT_F16};
    const int64_t lengths[] = {7, 8, 15, 16, 17, 31, 32, 49, 63, 128, 129, 255, 256, 257, 512, 513};
    for (int type = 0; type < COUNT_OF(types); type++)
        for (int i = 0; i < COUNT_OF(lengths); i++)
            for (enum usage how = PLAIN; how < USAGES; how++)
                if (next_sampled_case()) check_length(types[type], lengths[i], how);
}
