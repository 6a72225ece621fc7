/* The fused loops sum in f32 where they can show that to be safe. These groups lie on both sides of
 * that line, side by side. Each must be within the bounds, and keep its bits among other groups. */
#include "adversarial/groups.h"
#include "adversarial/roundings.h"
#include "fixture.h"
#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ENDLESS = 1 << 20 };
static const int chain_steps[] = {4, 8, 16, 32, 64, ENDLESS};

/* x and dy, group after group. */
typedef struct values {
    double *x, *dy;
} values;

typedef struct trial {
    scenario scenario;
    int64_t groups;
    group_plan group;
    x_pattern x;
    dy_pattern dy;
    int across_steps; /* In a chain that runs across the groups. */
    double gamma_size;
    bool tries_others;
} trial;

/* A pattern equal to their count mixes them all. Like groups then come in runs, since a kernel may
 * expect a group to be like those before it. */
static values draw_values(const trial *t, x_pattern x, dy_pattern dy, rng *r) {
    int64_t size = t->group.size;
    values v = {allocate(t->groups * size, sizeof *v.x), allocate(t->groups * size, sizeof *v.dy)};
    x_pattern own_x = PLAIN_X;
    dy_pattern own_dy = PLAIN_DY;
    int change = random_chance(r, 50) ? 100 : 15;
    for (int64_t i = 0; i < t->groups; i++) {
        if (i == 0 || random_chance(r, change)) {
            own_x = x == X_PATTERNS ? (x_pattern)random_below(r, X_PATTERNS) : x;
            own_dy = dy == DY_PATTERNS ? (dy_pattern)random_below(r, DY_PATTERNS) : dy;
        }
        draw_x(v.x + i * size, own_x, t->group, r);
        draw_dy(v.dy + i * size, v.x + i * size, own_dy, t->group, i % t->across_steps == 0, r);
    }
    return v;
}

static fixture *fixture_with(const trial *t, values v) {
    fixture *f = fixture_make(&t->scenario);
    fill_groups(f, X, look_up, v.x);
    if (view_of(f, DY)->dtype) fill_groups(f, DY, look_up, v.dy);
    /* The sum then has the values that were chosen. */
    fill(view_of(f, RESIDUAL), 0);
    if (t->dy == LOSSY_DY || t->dy == LIKE_X)
        fill(view_of(f, GAMMA), t->scenario.op.flags & NORMKIT_GAMMA_PLUS_ONE ? 0 : 1);
    multiply(view_of(f, GAMMA), t->gamma_size);
    return f;
}

static void expect_same_groups(const fixture *a, const fixture *b, role r, const bool *kept) {
    const normkit_view *first = view_of(a, r), *second = view_of(b, r);
    stretched groups = stretch_numbers(first, a->geometry.statistic);
    for (cursor c = first_of(first); !c.done; advance(&c)) {
        int64_t group = stretched_offset(&groups, c.index);
        if (!kept[group] || !memcmp(element_at(first, c.offset), element_at(second, c.offset),
                                    element_size(first->dtype)))
            continue;
        fail("among other groups, group %" PRId64 " has other bits in %s[%" PRId64 "]", group,
             role_names[r], c.number);
        return;
    }
}

static void check_among_others(const trial *t, const fixture *first, values v, rng *r) {
    const x_pattern neighbours[] = {PLAIN_X, SLIGHT_OFFSET, LARGE_OFFSET, ANY_SIZE_OF_X};
    values other = draw_values(t, neighbours[random_below(r, COUNT_OF(neighbours))],
                               random_chance(r, 50) ? PLAIN_DY : DY_PATTERNS, r);
    bool *kept = allocate(t->groups, sizeof *kept);
    size_t bytes = (size_t)t->group.size * sizeof(double);
    for (int64_t i = random_below(r, 3); i < t->groups; i += 1 + random_below(r, 5)) {
        kept[i] = true;
        memcpy(other.x + i * t->group.size, v.x + i * t->group.size, bytes);
        memcpy(other.dy + i * t->group.size, v.dy + i * t->group.size, bytes);
    }
    fixture *second = fixture_with(t, other);
    if (run_fixture(&tested_backend, second)) {
        expect_same_groups(first, second, Y, kept);
        if (view_of(first, DX)->dtype) expect_same_groups(first, second, DX, kept);
    }
    fixture_free(second);
    free(kept);
    free(other.x);
    free(other.dy);
}

/* Half are the calls that have kernels of their own. */
static void draw_usage(scenario *s, rng *r) {
    operand *o = s->operands;
    if (s->op.method != NORMKIT_MEAN_VARIANCE) o[BETA].dtype = o[DBETA].dtype = NORMKIT_ABSENT;
    if (random_chance(r, 50)) s->op.eps = 0;
    if (random_chance(r, 30)) s->recall = MEASURE_AGAIN;
    if (random_chance(r, 30)) o[SAVED_VAR].dtype = o[SAVED_RSTD].dtype = NORMKIT_F32;
    s->placement = (placement)random_below(r, PLACEMENTS);
    switch (random_below(r, 12)) {
    case 0: s->op.flags |= NORMKIT_GAMMA_PLUS_ONE; break;
    case 1: drop_parameters(s); break;
    case 2:
        o[GAMMA].dtype = o[X].dtype;
        if (o[BETA].dtype) o[BETA].dtype = o[X].dtype;
        break;
    case 3:
        if (is_quantized(o[X].dtype)) break;
        o[RESIDUAL] = o[SUM] = o[DSUM] = o[X];
        s->from_sum = random_chance(r, 60);
        if (!s->from_sum) o[SUM].dtype = NORMKIT_ABSENT;
        break;
    case 4:
        s->overwrites[Y] = X;
        s->overwrites[DX] = DY;
        break;
    case 5: s->op.activation = normkit_activation_of(NORMKIT_RELU); break;
    default: break;
    }
    if (is_quantized(o[X].dtype)) drop_backward(s);
}

static void check_trial(trial t, rng *r) {
    char name[80];
    snprintf(name, sizeof name, "%s, %s x, %s dy,", t.scenario.name,
             t.x == X_PATTERNS ? "mixed" : x_pattern_names[t.x],
             t.dy == DY_PATTERNS ? "mixed" : dy_pattern_names[t.dy]);
    t.scenario.name = name;
    describe_scenario(&t.scenario);
    values v = draw_values(&t, t.x, t.dy, r);
    fixture *f = fixture_with(&t, v);
    if (check_fixture(&tested_backend, f) && t.tries_others) check_among_others(&t, f, v, r);
    fixture_free(f);
    free(v.x);
    free(v.dy);
}

static trial lossy_trial(everyday_layer subject, normkit_dtype dtype, int64_t groups,
                         int64_t size) {
    /* That level has no other kernels of its own. */
    if (strcmp(tested_level(), "avx512bf16") == 0) dtype = NORMKIT_BF16;
    return (trial){.scenario =
                       scenario_with_groups(subject.kind, dtype, subject.order, groups, size),
                   .groups = groups,
                   .group = {dtype, size, {lanes_of(subject.loop), ENDLESS}},
                   .x = LOSSY_X,
                   .dy = LOSSY_DY,
                   .across_steps = 1,
                   .gamma_size = 1};
}

static void check_drawn(everyday_layer subject, normkit_dtype dtype, int64_t groups, int64_t size,
                        x_pattern x) {
    rng r = rng_of(case_seed(), 2);
    trial t = lossy_trial(subject, dtype, groups, size);
    dtype = t.group.dtype;
    t.x = x;
    t.dy = random_chance(&r, 50) ? DY_PATTERNS : (dy_pattern)random_below(&r, DY_PATTERNS);
    if (random_chance(&r, 15)) t.group.along.lanes = 1 << random_below(&r, 6);
    t.group.along.steps = chain_steps[random_below(&r, COUNT_OF(chain_steps))];
    t.across_steps = 1 << 2 * random_below(&r, 4);
    if ((dtype == NORMKIT_F32 || dtype == NORMKIT_BF16) && random_chance(&r, 15))
        t.gamma_size = ldexp(1, random_below(&r, 181) - 90);
    t.tries_others = random_chance(&r, 50);
    draw_usage(&t.scenario, &r);
    check_trial(t, &r);
}

/* Whatever the length of a kernel's chains, one of these meets it. */
static void check_chains(everyday_layer subject) {
    for (int i = 0; i < COUNT_OF(chain_steps); i++) {
        int steps = chain_steps[i], longest = steps == ENDLESS ? 128 : steps;
        if (next_sampled_case()) {
            trial t = lossy_trial(subject, NORMKIT_F32, 9, 2 * longest * lanes_of(subject.loop));
            t.group.along.steps = steps;
            check_trial(t, &(rng){case_seed()});
        }
        /* Parameter gradients are summed across such groups. */
        if (subject.kind >= LAYER && steps > 16 && next_sampled_case()) {
            trial t = lossy_trial(subject, NORMKIT_F32, 2048, 3);
            t.across_steps = longest;
            check_trial(t, &(rng){case_seed()});
        }
    }
}

/* A conversion to bf16 may flush subnormals, and the row is then written again. In place it cannot
 * be, so that call is the reference. One row in the middle has such a y. */
static void check_subnormal_y(layer kind, int64_t width) {
    enum { GROUPS = 70, TINY_GROUP = 21, TINY_COLUMN = 5 };
    scenario s = scenario_with_groups(kind, NORMKIT_BF16, DENSE, GROUPS, width);
    s.name = "subnormal y";
    drop_backward(&s);
    if (kind == RMS) s.operands[BETA].dtype = NORMKIT_ABSENT;
    describe_scenario(&s);
    double *x = allocate(GROUPS * width, sizeof *x);
    for (int64_t i = 0; i < GROUPS * width; i++) x[i] = i % 2 ? 1 : -1;
    x[TINY_GROUP * width + TINY_COLUMN] = 0x1p-20;
    x[TINY_GROUP * width + TINY_COLUMN + 1] = -0x1p-20;
    fixture *runs[2];
    for (int in_place = 0; in_place < 2; in_place++) {
        s.overwrites[Y] = in_place ? X : NO_ROLE;
        fixture *f = runs[in_place] = fixture_make(&s);
        fill_groups(f, X, look_up, x);
        fill(view_of(f, GAMMA), 0x1p-110);
        fill(view_of(f, BETA), 0);
        check_fixture(&tested_backend, f);
    }
    expect_same_outputs(runs[0], runs[1], "in place");
    fixture_free(runs[0]);
    fixture_free(runs[1]);
    free(x);
}

/* Rows that are off centre change how the next one is summed, which must not reach its signs. */
static void check_negative_zeros(normkit_dtype dtype) {
    enum { GROUPS = 3, WIDTH = 1024 };
    scenario s = scenario_with_groups(LAYER, dtype, DENSE, GROUPS, WIDTH);
    s.name = "negative zeros";
    drop_parameters(&s);
    drop_backward(&s);
    describe_scenario(&s);
    fixture *runs[2];
    for (int off_center = 0; off_center < 2; off_center++) {
        double x[GROUPS * WIDTH];
        for (int i = 0; i < GROUPS * WIDTH; i++)
            x[i] = i / WIDTH == GROUPS - 1 ? -0.0 : 8 * off_center + i % 3 - 1;
        fixture *f = runs[off_center] = fixture_make(&s);
        fill_groups(f, X, look_up, x);
        check_fixture(&tested_backend, f);
    }
    expect_same_groups(runs[0], runs[1], Y, (const bool[GROUPS]){[GROUPS - 1] = true});
    fixture_free(runs[0]);
    fixture_free(runs[1]);
}

/* A block of planes is measured in the loop that writes the one before, unless that has extremes.
 */
static void check_blocks_of_extremes(void) {
    scenario s = scenario_with_groups(INSTANCE, NORMKIT_F32, DENSE, 801, 50);
    drop_backward(&s);
    s.mixed = true;
    s.threads = 1;
    check_scenario(&tested_backend, &s);
}

/* The next block may be the next sample's first. */
static void check_blocks_across_samples(layer kind, int64_t channels) {
    scenario s = training_scenario(kind, NORMKIT_F32, DENSE, 3, (const int64_t[]){5, channels, 90});
    if (kind == GROUP) s.op.groups = channels / 2;
    drop_backward(&s);
    s.mixed = case_seed() % 2;
    s.threads = 1 + (int)(case_seed() / 2 % 2);
    check_scenario(&tested_backend, &s);
}

/* The width is that of the contiguous run, which for columns goes across the groups. */
static void check_width(int64_t width, bool f32_rows) {
    rng r = rng_of(case_seed(), 1);
    const normkit_dtype types[] = {NORMKIT_F32,  NORMKIT_F32,  NORMKIT_F32, NORMKIT_F16,
                                   NORMKIT_BF16, NORMKIT_BF16, NORMKIT_S8,  NORMKIT_U8};
    normkit_dtype dtype = f32_rows ? NORMKIT_F32 : types[random_below(&r, COUNT_OF(types))];
    everyday_layer subject = everyday_layers[f32_rows ? 0 : random_below(&r, EVERYDAY_LAYERS)];
    int64_t depth = 2 + random_below(&r, width > 5000 ? 2 : width > 300 ? 8 : width > 64 ? 36 : 80);
    const x_pattern favorites[] = {X_PATTERNS, X_PATTERNS, LOSSY_X, SLIGHT_OFFSET};
    x_pattern x = random_chance(&r, 75) ? favorites[random_below(&r, COUNT_OF(favorites))]
                                        : (x_pattern)random_below(&r, X_PATTERNS);
    if (subject.loop >= COLUMNS_LOOP && random_chance(&r, 50))
        check_drawn(subject, dtype, width, depth, x);
    else
        check_drawn(subject, dtype, depth, width, x);
}

static void check_shape(layer kind, fused_loop loop, normkit_dtype dtype, int64_t groups,
                        int64_t size) {
    for (int i = 0; i < EVERYDAY_LAYERS; i++)
        if (everyday_layers[i].kind == kind && everyday_layers[i].loop == loop &&
            next_sampled_case())
            check_drawn(everyday_layers[i], dtype, groups, size,
                        case_seed() % 2 ? X_PATTERNS : PLAIN_X);
}

/* Shapes that are taken in ways of their own, and their neighbours that are not. */
static void check_special_shapes(normkit_dtype dtype) {
    /* Rows that go in pairs, or whose parameters only just have room to be arranged. */
    const int64_t lengths[] = {2048, 3328, 3808, 4096, 6656, 7616, 8192};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        check_shape(RMS, ROWS_LOOP, dtype, 11, lengths[i]);
        check_shape(LAYER, ROWS_LOOP, dtype, 5, lengths[i]);
    }
    /* Long rows that go in batches, with whole trees and without. */
    const int64_t batched[] = {256, 272, 320, 384, 500, 512, 768, 1024};
    for (int i = 0; i < 2 * COUNT_OF(batched); i++) {
        check_shape(RMS, ROWS_LOOP, dtype, 21, batched[i / 2]);
        check_shape(LAYER, ROWS_LOOP, dtype, 43, batched[i / 2]);
    }
    /* Columns whose coefficients repeat after several rows, and narrow ones. */
    const int64_t channels[] = {32, 33, 40, 64, 72, 144, 288, 384, 400, 576};
    for (int i = 0; i < COUNT_OF(channels); i++)
        check_shape(BATCH, COLUMNS_LOOP, dtype, channels[i], channels[i] < 100 ? 277 : 37);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const int64_t long_widths[] = {511,  512,  513,  768,  1023, 1024, 1025,
                                   1056, 4095, 4096, 4097, 4128, 32767};
    for (int64_t round = 0; round < scaled(1); round++) {
        for (int turn = 0; turn < 3; turn++) {
            for (int64_t width = 1; width <= 300; width++)
                if (next_sampled_case()) check_width(width, turn == 0);
            for (int i = 0; i < COUNT_OF(long_widths); i++)
                if (next_sampled_case()) check_width(long_widths[i], turn == 0);
        }
        for (int i = 0; i < EVERYDAY_LAYERS; i++) check_chains(everyday_layers[i]);
        check_special_shapes(NORMKIT_F32);
        check_special_shapes(NORMKIT_F16);
        check_special_shapes(NORMKIT_BF16);
        /* Whatever the draws, each pattern meets each layer. */
        for (int i = 0; i < EVERYDAY_LAYERS; i++)
            for (x_pattern x = PLAIN_X; x <= X_PATTERNS; x++)
                if (next_sampled_case()) check_drawn(everyday_layers[i], NORMKIT_F32, 18, 256, x);
    }
    /* Rows that go in batches, and one by one. */
    for (int64_t width = 64; width <= 1024; width *= 16) {
        if (next_case()) check_subnormal_y(LAYER, width);
        if (next_case()) check_subnormal_y(RMS, width);
    }
    for (int i = 0; i < FLOAT_TYPES; i++)
        if (next_case()) check_negative_zeros(float_types[i]);
    check_worst_roundings();
    if (next_case()) check_blocks_of_extremes();
    for (int i = 0; i < 12; i++)
        if (next_case()) check_blocks_across_samples(i % 2 ? GROUP : INSTANCE, i < 4 ? 514 : 20);
    return finish_tests();
}
