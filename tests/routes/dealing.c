/* Two threads that write short pieces between each other's can be slower than one. These calls go
 * by chunks instead, with whole rows, and for the bits that one thread gives. */
#include "dealing.h"

#include "checked.h"
#include "harness.h"

enum statistics { SAVED, MEASURED_AGAIN, GIVEN };

static const struct {
    layer kind;
    layout order;
    int64_t shape[3];
    enum statistics statistics;
    bool forward, backward; /* Whether each is dealt by chunks. */
} subjects[] = {
    {BATCH, DENSE, {256, 512, 1}, SAVED, true, true},
    {BATCH, CHANNELS_LAST, {3, 520, 49}, MEASURED_AGAIN, true, true},
    {BATCH, DENSE, {130, 128, 4}, SAVED, true, true},
    {BATCH, DENSE, {64, 1024, 1}, SAVED, false, false}, /* Too many sums for so few rows. */
    {BATCH, DENSE, {64, 1024, 1}, GIVEN, true, false},
    {BATCH, DENSE, {100, 100, 1}, SAVED, false, false}, /* Too small for a second launch. */
    {GROUP, CHANNELS_LAST, {1, 640, 196}, SAVED, true, false},
    {GROUP, CHANNELS_LAST, {2, 640, 64}, SAVED, false, false}, /* Each takes a sample. */
    {LAYER_OVER_CHANNELS, DENSE, {1, 384, 196}, SAVED, true, false},
    {BATCH, DENSE, {33, 20, 144}, GIVEN, true, false},
    {BATCH, DENSE, {3, 64, 400}, GIVEN, false, false}, /* Its samples do not halve. */
    {BATCH, DENSE, {2, 144, 49}, GIVEN, true, false},
    {BATCH, CHANNELS_LAST, {1, 256, 49}, GIVEN, true, false},
    {BATCH, DENSE, {40, 208, 1}, GIVEN, true, false},
    {BATCH, DENSE, {16, 1024, 1}, GIVEN, false, false}, /* Each would form every coefficient. */
};

static void check_routes(const fixture *f, int subject) {
    route_facts routes[] = {checked_route(f, FORWARD), checked_route(f, BACKWARD)};
    EXPECT(routes[FORWARD].deals_chunks == subjects[subject].forward);
    EXPECT(routes[BACKWARD].deals_chunks == subjects[subject].backward);
    for (int i = 0; i < COUNT_OF(routes); i++)
        EXPECT(!routes[i].deals_chunks || routes[i].staged || !routes[i].cuts_columns);
}

static void check_subject(int subject, normkit_dtype type) {
    scenario s = training_scenario(subjects[subject].kind, type, subjects[subject].order, 3,
                                   subjects[subject].shape);
    if (subjects[subject].kind == GROUP) s.op.groups = 32;
    if (subjects[subject].statistics == GIVEN) give_statistics(&s);
    if (subjects[subject].statistics == MEASURED_AGAIN)
        s.operands[SAVED_MOMENTS].dtype = NORMKIT_ABSENT;
    s.mixed = case_seed() % 2;
    s.threads = 1;
    describe_scenario(&s);
    fixture *alone = fixture_make(&s);
    /* A smaller stack takes some of these by other loops. */
    if (!has_small_stack()) check_routes(alone, subject);
    check_fixture(&tested_backend, alone);
    s.threads = 2;
    s.shuffled = s.workspace = true;
    fixture *shared = fixture_make(&s);
    run_fixture(&tested_backend, shared);
    expect_same_outputs(alone, shared, "on two threads");
    fixture_free(shared);
    fixture_free(alone);
}

/* Calls that would only lose by more tasks, and like ones that gain. */
static const struct {
    layer kind;
    layout order;
    int64_t shape[3], ranges[DIRECTIONS];
} small_calls[] = {
    {BATCH, DENSE, {40, 512, 1}, {1, 1}},
    {BATCH, DENSE, {40, 544, 1}, {17, 17}},
    {INSTANCE, CHANNELS_LAST, {3, 128, 49}, {3, 2}},
    {GROUP, CHANNELS_LAST, {1, 512, 256}, {16, 1}}, /* Only forward is halved. */
    {GROUP, CHANNELS_LAST, {1, 512, 400}, {16, 16}},
    {LAYER, DENSE, {1, 200, 64}, {200, 1}},
    {LAYER, DENSE, {1, 200, 1024}, {200, 6}},
};

static void check_small_call(int i) {
    scenario s = training_scenario(small_calls[i].kind, NORMKIT_F32, small_calls[i].order, 3,
                                   small_calls[i].shape);
    if (small_calls[i].kind == GROUP) s.op.groups = 32;
    describe_scenario(&s);
    fixture *f = fixture_outline(&s);
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        int64_t ranges = checked_route(f, direction).ranges;
        if (ranges != small_calls[i].ranges[direction])
            fail("%s has %d ranges", direction_names[direction], (int)ranges);
    }
    fixture_free(f);
}

void check_dealing(void) {
    for (int i = 0; i < COUNT_OF(small_calls); i++)
        if (next_case()) check_small_call(i);
    for (int subject = 0; subject < COUNT_OF(subjects); subject++) {
        if (next_case()) check_subject(subject, NORMKIT_F32);
        if (next_sampled_case()) check_subject(subject, NORMKIT_BF16);
    }
}
