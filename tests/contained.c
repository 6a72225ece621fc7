/* A NaN or an infinity in x makes its own group NaN, and changes no bit that it does not feed. */
#include "fixture.h"
#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double poisons[] = {NAN, INFINITY, -INFINITY};

/* Two runs that differ in one element of x. */
typedef struct trial {
    fixture *clean, *spoiled;
    stretched groups, mask;
    int64_t element, group;
    double poison;
    bool given;
} trial;

static bool is_reached(const trial *t, const cursor *c, role r) {
    /* A group shares its scale, whatever its statistics and its mask. */
    if (t->clean->scenario.operands[Y_SCALE].dtype && (r == Y || r == Y_SCALE))
        return stretched_offset(&t->groups, c->index) == t->group;
    if (stretched_load(&t->mask, c->index, 1) == 0) return false;
    return t->given ? c->number == t->element : stretched_offset(&t->groups, c->index) == t->group;
}

/* Maps x's indices to the output's elements, or to its records. */
static stretched numbers_of(const trial *t, role r) {
    const geometry *g = &t->clean->geometry;
    normkit_view view = *view_of(t->clean, r);
    if (r == SAVED_MOMENTS || r == SUMS) return t->groups;
    if (r == DGAMMA || r == DBETA) view = parameter_at_rank(g, view);
    if (r >= Y_SCALE && r <= RUNNING_VAR) view = statistic_at_rank(g, view);
    return stretch_numbers(&g->x, view);
}

static bool must_be_nan(const trial *t, role r) {
    if (r == Y || r == Y_SCALE) return !t->given || isnan(t->poison);
    return r == DX && !t->given && t->clean->scenario.op.method != NORMKIT_MEAN_ONLY;
}

static void check_output(const trial *t, role r) {
    const normkit_view *clean = view_of(t->clean, r);
    const normkit_view *spoiled = view_of(t->spoiled, r);
    stretched numbers = numbers_of(t, r);
    bool *fed = allocate(element_count(clean), sizeof *fed);
    for (cursor c = first_of(view_of(t->clean, X)); !c.done; advance(&c)) {
        if (is_reached(t, &c, r)) fed[stretched_offset(&numbers, c.index)] = true;
    }
    int64_t record = r == SAVED_MOMENTS || r == SUMS ? clean->shape[1] : 1;
    for (cursor c = first_of(clean); !c.done; advance(&c)) {
        wide value = load(spoiled, c.offset);
        bool is_nan =
            is_quantized(spoiled->dtype) && !is_f8(spoiled->dtype) ? value == 0 : isnan(value);
        bool same = memcmp(element_at(clean, c.offset), element_at(spoiled, c.offset),
                           element_size(clean->dtype)) == 0;
        if (fed[c.number / record] ? is_nan || !must_be_nan(t, r) : same) continue;
        fail("with %g at x[%" PRId64 "], %s[%" PRId64 "] is %.17Lg (%s %.17Lg)", t->poison,
             t->element, role_names[r], c.number, value,
             fed[c.number / record] ? "not NaN; it was" : "it was", load(clean, c.offset));
        break;
    }
    free(fed);
}

/* Often the first or last element, where pivots and tails are. */
static bool spoil(trial *t) {
    const normkit_view *x = view_of(t->spoiled, X);
    rng r = rng_of(case_seed(), 2);
    int64_t count = element_count(x);
    if (count == 0) return false;
    int64_t from = random_chance(&r, 20)   ? 0
                   : random_chance(&r, 20) ? count - 1
                                           : random_below(&r, (int)count);
    for (cursor c = first_of(x); !c.done; advance(&c)) {
        if (c.number < from || stretched_load(&t->mask, c.index, 1) == 0) continue;
        t->element = c.number;
        t->group = stretched_offset(&t->groups, c.index);
        t->poison = poisons[random_below(&r, COUNT_OF(poisons))];
        store(x, c.offset, t->poison);
        return true;
    }
    return false;
}

static void check_containment(scenario s, double dy_size) {
    if (is_quantized(s.operands[X].dtype)) s.operands[X].dtype = NORMKIT_F32;
    if (s.operands[X].layout == BROADCAST) s.operands[X].layout = DENSE;
    describe_scenario(&s);
    trial t = {.clean = fixture_make(&s), .spoiled = fixture_make(&s)};
    multiply(view_of(t.clean, DY), dy_size);
    multiply(view_of(t.spoiled, DY), dy_size);
    t.groups = stretch_numbers(view_of(t.clean, X), t.clean->geometry.statistic);
    t.mask = stretch(view_of(t.clean, X), *view_of(t.clean, MASK));
    for (role r = GIVEN_MEAN; r <= GIVEN_MOMENTS; r++) t.given |= s.operands[r].dtype != 0;
    if (spoil(&t) && run_fixture(&tested_backend, t.clean) &&
        run_fixture(&tested_backend, t.spoiled)) {
        for (role r = Y; r < ROLES; r++) {
            if (s.operands[r].dtype) check_output(&t, r);
        }
    }
    fixture_free(t.spoiled);
    fixture_free(t.clean);
}

/* A dy whose sums f32 cannot be trusted with. With given statistics, a NaN in those sums must not
 * decide how the other elements are computed. */
static void check_extreme_dy(scenario s) {
    const double sizes[] = {1e-30, 1e30};
    const normkit_activation_kind kinds[] = {NORMKIT_NO_ACTIVATION, NORMKIT_RELU, NORMKIT_SILU};
    give_statistics(&s);
    for (int size = 0; size < COUNT_OF(sizes); size++)
        for (int kind = 0; kind < COUNT_OF(kinds); kind++) {
            if (!next_case()) continue;
            s.seed = case_seed();
            s.op.activation = normkit_activation_of(kinds[kind]);
            check_containment(s, sizes[size]);
        }
}

/* Channel 1 gets `value`, which spoils its statistics or takes them out of their type's range. */
static void check_running(scenario s, double value, bool skips) {
    s.operands[RUNNING_MEAN].form = s.operands[RUNNING_VAR].form = AS_PARAMETERS;
    drop_backward(&s);
    describe_scenario(&s);
    fixture *before = fixture_make(&s);
    fixture *clean = fixture_make(&s);
    if (skips) s.op.flags |= NORMKIT_SKIP_NONFINITE;
    describe_scenario(&s);
    fixture *spoiled = fixture_make(&s);
    const int64_t index[NORMKIT_MAX_RANK] = {1, 1, 7};
    store(view_of(spoiled, X), offset_of(view_of(spoiled, X), index), value);
    run_fixture(&tested_backend, clean);
    run_fixture(&tested_backend, spoiled);
    for (role r = RUNNING_MEAN; r <= RUNNING_VAR; r++) {
        for (int64_t channel = 0; channel < s.shape[1]; channel++) {
            wide after = load(view_of(spoiled, r), channel);
            if (channel != 1) {
                EXPECT(after == load(view_of(clean, r), channel));
            } else if (skips) {
                EXPECT(after == load(view_of(before, r), channel));
            } else {
                EXPECT(!isfinite(after) || (r == RUNNING_MEAN && isfinite(value)));
            }
        }
    }
    fixture_free(spoiled);
    fixture_free(clean);
    fixture_free(before);
}

static void check_all_running(layer kind, normkit_dtype dtype, layout order) {
    const double values[] = {NAN, INFINITY, -INFINITY, 6e4};
    for (int i = 0; i < 2 * COUNT_OF(values); i++) {
        if (!next_sampled_case()) continue;
        scenario s = training_scenario(kind, dtype, order, 3, (const int64_t[]){2, 19, 30});
        s.operands[RUNNING_MEAN].dtype = s.operands[RUNNING_VAR].dtype =
            isfinite(values[i / 2]) ? NORMKIT_F16 : parameter_type(dtype);
        check_running(s, values[i / 2], i % 2);
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t number = 0; number < scaled(1200); number++) {
        if (!next_case()) continue;
        rng r = rng_of(case_seed(), 1);
        check_containment(random_scenario(1 + random_below(&r, number % 60 == 59 ? 100000 : 2000)),
                          1);
    }
    for (int type = 0; type < FLOAT_TYPES; type++) {
        for (layout order = DENSE; order <= CHANNELS_LAST; order++) {
            check_all_running(BATCH, float_types[type], order);
            check_all_running(INSTANCE, float_types[type], order);
            for (layer kind = BATCH; kind < LAYERS; kind++) {
                if (!next_sampled_case()) continue;
                check_containment(scenario_with_groups(kind, float_types[type], order, 38, 52), 1);
            }
        }
    }
    check_extreme_dy(training_scenario(BATCH, NORMKIT_F32, DENSE, 2, (const int64_t[]){64, 1}));
    for (int i = 0; i < EVERYDAY_LAYERS; i++)
        check_extreme_dy(scenario_with_groups(everyday_layers[i].kind, NORMKIT_F32,
                                              everyday_layers[i].order, 6, 100));
    return finish_tests();
}
