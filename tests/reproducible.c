/* Bits do not depend on threads, task order, alignment, the workspace, or the batch around a
 * sample. */
#include "apart.h"
#include "fixture.h"
#include "harness.h"

#include <inttypes.h>

enum { MOVED_GROUP = 17 };

static const struct {
    const char *name;
    int threads;
    bool shuffled, workspace;
    placement placement;
} ways[] = {
    {"one thread", 1, false, false, ALIGNED},
    {"2 threads, unaligned", 2, false, false, UNALIGNED},
    {"2 threads, shuffled", 2, true, true, ALIGNED},
    {"7 threads, shuffled, ending at a page", 7, true, true, GUARD_AFTER},
    {"64 threads, shuffled, unaligned", 64, true, true, UNALIGNED},
};

static fixture *run_in_way(scenario s, int way) {
    s.threads = ways[way].threads;
    s.shuffled = ways[way].shuffled;
    s.workspace = ways[way].workspace;
    s.placement = ways[way].placement;
    fixture *f = fixture_make(&s);
    run_fixture(&tested_backend, f);
    return f;
}

static void check_ways(const scenario *s) {
    describe_scenario(s);
    fixture *first = run_in_way(*s, 0);
    for (int way = 1; way < COUNT_OF(ways); way++) {
        fixture *other = run_in_way(*s, way);
        expect_same_outputs(first, other, ways[way].name);
        fixture_free(other);
    }
    fixture_free(first);
}

static void expect_same_sample(const fixture *f, role r, const normkit_view *alone,
                               int64_t sample) {
    normkit_view in_batch = slice(*view_of(f, r), 0, sample, sample + 1);
    int64_t i = alone->dtype ? first_difference(&in_batch, alone) : -1;
    if (i >= 0)
        fail("sample %" PRId64 " alone: other bits in %s[%" PRId64 "]", sample, role_names[r], i);
}

static void check_sample_alone(scenario s) {
    for (role r = GIVEN_MEAN; r <= GIVEN_MOMENTS; r++) s.operands[r].dtype = NORMKIT_ABSENT;
    for (role r = SAVED_MEAN; r <= RUNNING_VAR; r++) s.operands[r].dtype = NORMKIT_ABSENT;
    for (role r = X; r < ROLES; r++) s.overwrites[r] = NO_ROLE;
    s.operands[SAVED_MOMENTS] = (operand){.dtype = NORMKIT_F64};
    s.operands[SUMS].dtype = NORMKIT_ABSENT;
    s.recall = FROM_MOMENTS;
    s.apart = false;
    describe_scenario(&s);
    fixture *batch = fixture_make(&s);
    fixture *alone = fixture_make(&s);
    run_fixture(&tested_backend, batch);

    int64_t sample = (int64_t)(s.seed % (uint64_t)s.shape[0]);
    int64_t groups = batch->geometry.group_count / s.shape[0];
    normkit_forward_args whole_forward = forward_args_of(alone);
    normkit_forward_args forward = forward_part(s.op, &whole_forward, 0, sample, sample + 1);
    forward.saved.moments = slice(forward.saved.moments, 0, 0, groups);
    forward.y_scale = slice(forward.y_scale, 0, sample, sample + 1);
    EXPECT(tested_backend.forward(s.op, &forward, NULL) == NORMKIT_OK);
    expect_same_sample(batch, Y, &forward.y, sample);
    expect_same_sample(batch, Y_SCALE, &forward.y_scale, sample);
    if (s.operands[DX].dtype) {
        normkit_backward_args whole_backward = backward_args_of(alone);
        normkit_backward_args backward =
            backward_part(s.op, &whole_backward, 0, sample, sample + 1);
        backward.saved.moments = forward.saved.moments;
        EXPECT(tested_backend.backward(s.op, &backward, NULL) == NORMKIT_OK);
        expect_same_sample(batch, DX, &backward.dx, sample);
        expect_same_sample(batch, DGATE, &backward.dgate, sample);
    }
    fixture_free(alone);
    fixture_free(batch);
}

static double last_group_shifted(site *at, const void *shift) {
    return random_bell(&at->r) + (at->group == MOVED_GROUP ? *(const double *)shift : 0);
}

/* A group that needs a pivot has its whole block measured again, by another loop. */
static void check_moved_neighbour(everyday_layer subject, normkit_dtype dtype) {
    scenario s = scenario_with_groups(subject.kind, dtype, subject.order, MOVED_GROUP + 1, 404);
    drop_backward(&s);
    describe_scenario(&s);
    fixture *both[2];
    normkit_view others[2];
    for (int moved = 0; moved < 2; moved++) {
        both[moved] = fixture_make(&s);
        fill_groups(both[moved], X, last_group_shifted, &(double){moved * 1000});
        run_fixture(&tested_backend, both[moved]);
        others[moved] = slice(*view_of(both[moved], SAVED_MOMENTS), 0, 0, MOVED_GROUP);
    }
    EXPECT(first_difference(&others[0], &others[1]) == -1);
    fixture_free(both[0]);
    fixture_free(both[1]);
}

/* Groups as wide as columns can be leave less room to stage in, and that shapes their sums. */
static void check_crowded_stage(int64_t channels) {
    scenario s =
        training_scenario(GROUP, NORMKIT_F32, CHANNELS_LAST, 3, (const int64_t[]){4, channels, 60});
    s.op.groups = 4;
    s.operands[MASK] = (operand){NORMKIT_BOOL, CHANNELS_LAST, FULL_RANK, 0};
    s.operands[RESIDUAL] = s.operands[X];
    check_ways(&s);
}

/* Narrow rows are summed in their order: by one loop if a tile has them whole, and by another if
 * threads cut them or a neighbour needs a pivot. dgamma in f64 shows the order of its sums. */
static void check_narrow_rows(int64_t channels, int64_t rows, double center) {
    scenario s = training_scenario(BATCH, NORMKIT_F32, DENSE, 2, (const int64_t[]){rows, channels});
    s.operands[DGAMMA].dtype = NORMKIT_F64;
    s.center = center;
    check_ways(&s);
    check_scenario(&tested_backend, &s);
}

/* Training stores the sum, or forms it before the call, and must get the y of inference. */
static void check_sum_stored_or_not(int64_t plane) {
    scenario s = training_scenario(GROUP, NORMKIT_F64, DENSE, 3, (const int64_t[]){6, 8, plane});
    s.op.groups = 2;
    s.operands[RESIDUAL] = s.operands[X];
    drop_backward(&s);
    describe_scenario(&s);
    fixture *unstored = run_in_way(s, 0);
    s.operands[SUM] = s.operands[X];
    fixture *stored = run_in_way(s, 0);
    EXPECT(first_difference(view_of(unstored, Y), view_of(stored, Y)) == -1);
    normkit_forward_args added = forward_args_of(stored);
    added.x = added.sum;
    added.residual = added.sum = (normkit_view){0};
    EXPECT(tested_backend.forward(s.op, &added, NULL) == NORMKIT_OK);
    EXPECT(first_difference(view_of(unstored, Y), view_of(stored, Y)) == -1);
    fixture_free(unstored);
    fixture_free(stored);
}

static void check_both(const scenario *s) {
    check_ways(s);
    if (scenario_geometry(s).kept & 1 && s->shape[0] > 1) check_sample_alone(*s);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t number = 0; number < scaled(500); number++) {
        if (!next_case()) continue;
        rng r = rng_of(case_seed(), 1);
        scenario s = random_scenario(1 + random_below(&r, number % 20 == 19 ? 250000 : 4000));
        check_both(&s);
    }
    /* Few long groups are cut between threads, and many short ones are dealt out to them. */
    const int64_t shapes[][4] = {{2, 6, 90, 91}, {24, 80, 7, 7}};
    for (layer kind = BATCH; kind < LAYERS; kind++) {
        for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
            if (!next_sampled_case()) continue;
            /* The sums of f64 data have no spare digits to hide a change of order in. */
            normkit_dtype dtype =
                case_seed() % 2 ? NORMKIT_F64 : float_types[case_seed() / 2 % FLOAT_TYPES];
            scenario s =
                training_scenario(kind, dtype, i % 2 ? CHANNELS_LAST : DENSE, 4, shapes[i / 2]);
            check_both(&s);
        }
    }
    for (int64_t channels = 512; channels <= 1024; channels *= 2)
        if (next_case()) check_crowded_stage(channels);
    for (int i = 0; i < EVERYDAY_LAYERS * FLOAT_TYPES; i++)
        if (next_case())
            check_moved_neighbour(everyday_layers[i / FLOAT_TYPES], float_types[i % FLOAT_TYPES]);
    const int64_t narrow[][2] = {{32, 1101}, {64, 203}, {96, 37}, {96, 1101}, {256, 203}};
    for (int i = 0; i < 2 * COUNT_OF(narrow); i++)
        if (next_case()) check_narrow_rows(narrow[i / 2][0], narrow[i / 2][1], i % 2 * 5);
    for (int64_t plane = 20; plane <= 180; plane *= 3)
        if (next_case()) check_sum_stored_or_not(plane);
    return finish_tests();
}
