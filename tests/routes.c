/* Which loop and kernels a call takes, so that the oracle is known to judge the fused ones, and
 * what must hold of every route. routes/probe.c asks the engine. */
#include "fixture.h"
#include "harness.h"
#include "routes/checked.h"
#include "routes/dealing.h"
#include "routes/doubts.h"
#include "routes/kept_dz.h"
#include "routes/overlaps.h"
#include "routes/probe.h"
#include "routes/quick_moments.h"
#include "routes/quick_z.h"
#include "routes/recast.h"
#include "routes/short_planes.h"

#include <string.h>

static const char *const loop_names[LOOPS] = {"rows", "planes", "columns", "across"};

static bool is_tuned(void) { return strcmp(normkit_isa(), "portable") != 0; }

static int directions_of(const scenario *s) { return s->operands[DY].dtype ? DIRECTIONS : 1; }

/* ---- Every route ---------------------------------------------------------------------------- */

/* The calls that go unstaged through each loop's kernels. */
typedef struct census {
    int calls[LOOPS][NORMKIT_BOOL + 1][DIRECTIONS];
    int overlaps[NORMKIT_BOOL + 1], quick_z;
    int short_rows[2]; /* By whether their kernel reads the moments itself. */
} census;

static void survey(census *counts, const scenario *s) {
    describe_scenario(s);
    fixture *f = fixture_outline(s);
    for (int direction = 0; direction < directions_of(s); direction++) {
        route_facts route = checked_route(f, direction);
        if (!counts || route.staged || element_count(view_of(f, X)) == 0) continue;
        for (fused_loop loop = 0; loop < LOOPS; loop++)
            counts->calls[loop][route.kernel_type][direction] +=
                strcmp(route.loop, loop_names[loop]) == 0;
        counts->overlaps[route.kernel_type] += route.overlaps && direction == FORWARD;
        counts->quick_z += route.quick_z;
        counts->short_rows[route.reads_moments] += route.short_rows;
    }
    fixture_free(f);
}

static void expect_all_reached(const census *counts, normkit_dtype last_type, const char *cases) {
    describe_case("the kernels that %s reach", cases);
    for (normkit_dtype type = NORMKIT_F32; type <= last_type; type++) {
        const char *name = normkit_dtype_name(type);
        for (fused_loop loop = 0; loop < LOOPS; loop++) {
            if (!(loop == ROWS_LOOP ? has_rows_kernels(type) : has_kernels(type))) continue;
            for (int direction = 0; direction < (is_quantized(type) ? 1 : DIRECTIONS); direction++)
                if (!counts->calls[loop][type][direction])
                    fail("none takes %s, %s, %s", loop_names[loop], name,
                         direction_names[direction]);
        }
        if (has_rows_kernels(type) && !is_quantized(type) && !counts->overlaps[type])
            fail("none measures %s planes while it writes others", name);
    }
}

/* These must be the first cases, to be drawn with the seeds of that program's. */
static void survey_cross_product(void) {
    census counts = {0};
    int64_t surveyed = 0;
    for (int64_t number = 0; number < CROSS_PRODUCT_CASES; number++) {
        if (!next_case()) continue;
        scenario s = cross_product_scenario(number);
        survey(&counts, &s);
        surveyed++;
    }
    if (surveyed < CROSS_PRODUCT_CASES) return;
    expect_all_reached(&counts, NORMKIT_BF16, "cross_product's cases");
    if (!counts.quick_z) fail("none goes from statistics to z the quick way");
    if (has_rows_kernels(NORMKIT_F32) && !(counts.short_rows[false] && counts.short_rows[true]))
        fail("none takes the kernel for short rows, with moments or without");
}

/* Each line of a block needs the most in f64, with a mask, in backward. */
static void survey_needy_lines(layer kind, layout order, int64_t channels, int64_t run) {
    scenario s = training_scenario(kind, NORMKIT_F64, order, 4,
                                   (const int64_t[]){case_seed() % 2 ? 9 : 5000, channels, 1, run});
    if (kind == GROUP) s.op.groups = channels % 2 ? 1 : 2;
    s.operands[MASK] = (operand){NORMKIT_BOOL, order, FULL_RANK, 0};
    survey(NULL, &s);
}

static void survey_extreme_shapes(void) {
    for (int64_t number = 0; number < scaled(10000); number++) {
        if (!next_case()) continue;
        rng r = rng_of(case_seed(), 1);
        scenario s = random_scenario(random_magnitude(&r, 1 << 24));
        survey(NULL, &s);
    }
    const int64_t channels[] = {1, 2, 3, 8, 16, 32, 33, 64, 128, 130, 256, 512, 4096};
    for (layer kind = BATCH; kind <= GROUP; kind++)
        for (layout order = DENSE; order <= CHANNELS_LAST; order++)
            for (int i = 0; i < COUNT_OF(channels); i++)
                for (int64_t run = 1; run <= 100; run++)
                    if (next_sampled_case()) survey_needy_lines(kind, order, channels[i], run);
}

/* ---- Everyday calls ------------------------------------------------------------------------- */

static bool suits_8_bit_rows(const scenario *s) {
    normkit_dtype gamma = s->operands[GAMMA].dtype;
    int64_t length = scenario_geometry(s).group_size;
    int64_t longest = has_small_stack() ? 1536 : 6144;
    if (!gamma || s->op.flags & NORMKIT_GAMMA_PLUS_ONE) longest /= 2;
    return length >= 64 && length <= longest && !is_quantized(gamma);
}

/* Plain C has kernels for f32 and f64 only, and takes rows as planes. */
static void expect_fused(const scenario *s, fused_loop loop) {
    normkit_dtype type = s->operands[X].dtype;
    bool lacks_rows = !(is_tuned() && type != NORMKIT_F64) && !has_rows_kernels(type);
    bool odd_steps = is_quantized(type) && !suits_8_bit_rows(s);
    if (loop == ROWS_LOOP && (lacks_rows || odd_steps)) loop = PLANES_LOOP;
    bool direct = is_tuned() || has_kernels(type);
    describe_scenario(s);
    fixture *f = fixture_outline(s);
    for (int direction = 0; direction < directions_of(s); direction++) {
        route_facts route = checked_route(f, direction);
        if (strcmp(route.loop, loop_names[loop]) == 0 &&
            (!direct || (route.kernel_type == type && !route.staged)))
            continue;
        fail("%s takes %s in %s%s, not %s", direction_names[direction], route.loop,
             normkit_dtype_name(route.kernel_type), route.staged ? ", staged" : "",
             loop_names[loop]);
    }
    fixture_free(f);
}

static const struct {
    layer kind;
    layout order;
    int64_t shape[4];
    fused_loop loop;
} models[] = {
    {LAYER, DENSE, {8, 1, 128, 768}, ROWS_LOOP},
    {LAYER, DENSE, {1, 1, 1, 16}, ROWS_LOOP},
    {LAYER, DENSE, {1, 1, 65536, 100}, ROWS_LOOP},
    {LAYER, PADDED, {1, 1, 197, 196}, ROWS_LOOP},
    {RMS, DENSE, {1, 1, 1, 4096}, ROWS_LOOP},
    {RMS, DENSE, {1, 1, 2048, 16384}, ROWS_LOOP},
    {RMS, DENSE, {4, 32, 512, 64}, ROWS_LOOP},
    {L2, DENSE, {1, 1, 1000, 384}, ROWS_LOOP},
    {LAYER, DENSE, {1, 1, 2, 1000000}, PLANES_LOOP}, /* Long enough for threads to share. */
    {BATCH, DENSE, {32, 64, 56, 56}, PLANES_LOOP},
    {BATCH, DENSE, {32, 1024, 14, 14}, PLANES_LOOP},
    {BATCH, DENSE, {32, 512, 2, 2}, COLUMNS_LOOP}, /* Too short to be worth a row. */
    {BATCH, DENSE, {256, 1024, 1, 1}, COLUMNS_LOOP},
    {BATCH, CHANNELS_LAST, {8, 64, 56, 56}, COLUMNS_LOOP},
    {INSTANCE, DENSE, {1, 3, 1080, 1920}, PLANES_LOOP},
    {INSTANCE, CHANNELS_LAST, {1, 3, 1080, 1920}, COLUMNS_LOOP},
    {GROUP, DENSE, {2, 320, 64, 64}, PLANES_LOOP},
    {GROUP, CHANNELS_LAST, {2, 320, 64, 64}, COLUMNS_LOOP},
    {LAYER_OVER_CHANNELS, DENSE, {8, 96, 56, 56}, ACROSS_LOOP},
    {LAYER_OVER_CHANNELS, CHANNELS_LAST, {8, 96, 56, 56}, ROWS_LOOP},
};

static void check_model(int i, normkit_dtype type) {
    scenario s = training_scenario(models[i].kind, type, models[i].order, 4, models[i].shape);
    if (models[i].kind == GROUP) s.op.groups = 32;
    if (is_quantized(type)) drop_backward(&s);
    expect_fused(&s, models[i].loop);
}

typedef enum usage {
    TRAINING,
    INFERENCE,
    NO_PARAMETERS,
    PARAMETERS_LIKE_X,
    GAMMA_PLUS_ONE,
    STORED_SUM,
    /* The rows kernels have none of these. */
    GIVEN,
    SKIP_AND_RELU,
    SILU,
    USAGES
} usage;

/* Without parameters a layer may suit a simpler loop, and a given mean with crossed ones needs f64.
 */
static bool has_fused_kernels(usage how, fused_loop loop, normkit_dtype type) {
    if (loop == ROWS_LOOP ? how >= GIVEN : how == NO_PARAMETERS) return false;
    if (how == GIVEN) return loop != ACROSS_LOOP;
    if (how == SILU) return is_tuned() && type != NORMKIT_F64;
    return !is_quantized(type) || (how != STORED_SUM && how != SKIP_AND_RELU);
}

static void adapt(scenario *s, usage how) {
    operand data = s->operands[X];
    if (how == INFERENCE) s->operands[SAVED_MOMENTS].dtype = NORMKIT_ABSENT;
    if (how == NO_PARAMETERS) drop_parameters(s);
    if (how == PARAMETERS_LIKE_X) s->operands[GAMMA].dtype = s->operands[BETA].dtype = data.dtype;
    if (how == GAMMA_PLUS_ONE) s->op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    if (how == STORED_SUM) s->operands[RESIDUAL] = s->operands[SUM] = s->operands[DSUM] = data;
    if (is_quantized(data.dtype)) s->operands[SUM].dtype = NORMKIT_ABSENT;
    s->from_sum = how == STORED_SUM;
    if (how == GIVEN) give_statistics(s);
    if (how == SKIP_AND_RELU) s->operands[SKIP] = s->operands[DSKIP] = data;
    if (how > GIVEN)
        s->op.activation = normkit_activation_of(how == SILU ? NORMKIT_SILU : NORMKIT_RELU);
    if (how == INFERENCE || how == GIVEN || is_quantized(data.dtype)) drop_backward(s);
}

static void check_usage(census *counts, everyday_layer subject, normkit_dtype type, usage how) {
    scenario s = scenario_with_groups(subject.kind, type, subject.order, 6, 404);
    s.center = 1;
    adapt(&s, how);
    scenario fused = s;
    /* routes/kept_dz.c has that. */
    if (how == SILU && type == NORMKIT_F32) drop_backward(&fused);
    if (has_fused_kernels(how, subject.loop, type)) expect_fused(&fused, subject.loop);
    survey(counts, &s);
    check_scenario(&tested_backend, &s);
}

/* A block of some of a large image's channels would read memory in short pieces. Staged calls
 * give room to their buffers first, and wait for arithmetic. */
static void expect_whole_pixels(layer kind, int64_t channels, normkit_dtype type, usage how) {
    const int64_t shape[] = {32, channels, 56, 56};
    scenario s = training_scenario(kind, type, CHANNELS_LAST, 4, shape);
    if (kind == GROUP) s.op.groups = 32;
    adapt(&s, how);
    describe_scenario(&s);
    fixture *f = fixture_outline(&s);
    for (int direction = 0; direction < directions_of(&s); direction++) {
        route_facts route = checked_route(f, direction);
        EXPECT(route.staged || !route.cuts_columns);
    }
    fixture_free(f);
}

static void check_whole_pixels(normkit_dtype type, usage how) {
    for (int64_t channels = 8; channels <= 512; channels += 8)
        expect_whole_pixels(BATCH, channels, type, how);
    expect_whole_pixels(GROUP, 1280, type, how);
}

static scenario wide_groups(normkit_dtype type, int64_t groups, int64_t width, int64_t pixels) {
    scenario s = training_scenario(GROUP, type, CHANNELS_LAST, 3,
                                   (const int64_t[]){2, groups * width, pixels});
    s.op.groups = groups;
    s.center = 1;
    return s;
}

static const struct {
    int64_t groups, width, pixels;
    bool relu, as_columns[DIRECTIONS];
} wide_shapes[] = {
    {3, 100, 9, false, {false, false}},  {3, 100, 16, false, {true, true}},
    {2, 128, 600, true, {true, true}},   {2, 129, 20, false, {true, false}},
    {2, 129, 20, true, {false, false}},  {3, 256, 17, false, {true, false}},
    {2, 257, 81, false, {false, false}}, {1, 96, 95, false, {false, false}},
    {1, 96, 96, false, {true, true}},
};

/* A channels-last group that cannot be columns must not go pixel by pixel. */
static void check_wide_groups(normkit_dtype type, int i) {
    scenario s =
        wide_groups(type, wide_shapes[i].groups, wide_shapes[i].width, wide_shapes[i].pixels);
    if (wide_shapes[i].relu) s.op.activation.kind = NORMKIT_RELU;
    describe_scenario(&s);
    fixture *f = fixture_outline(&s);
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        route_facts route = checked_route(f, direction);
        bool as_columns = wide_shapes[i].as_columns[direction] && !has_small_stack();
        EXPECT(strcmp(route.loop, loop_names[as_columns ? COLUMNS_LOOP : PLANES_LOOP]) == 0);
        EXPECT(route.lines_of_a_group >= 9);
    }
    fixture_free(f);
    check_scenario(&tested_backend, &s);
}

/* The widest columns leave the least stage, which a mask, a skip and a residual all need. */
static void check_crowded_stage(normkit_dtype type, int64_t width) {
    scenario s = wide_groups(type, 2, width, 40);
    operand *o = s.operands;
    o[MASK] = (operand){NORMKIT_BOOL, CHANNELS_LAST, FULL_RANK, 0};
    o[SKIP] = o[DSKIP] = o[RESIDUAL] = o[X];
    o[SKIP].layout = o[DY].layout = DENSE;
    survey(NULL, &s);
    check_scenario(&tested_backend, &s);
}

/* The rows kernel's bounds count on a length below 2^15, though a longer plane may be one chunk. */
static void check_longest_row(int64_t length, fused_loop loop) {
    scenario s = training_scenario(LAYER, NORMKIT_F32, DENSE, 2, (const int64_t[]){2, length});
    drop_parameters(&s);
    expect_fused(&s, loop);
}

/* Mamba-2's groups have parameters of their own. */
static void check_buffered_rows(normkit_dtype type, int64_t groups, int fused) {
    scenario s = training_scenario(RMS, type, DENSE, 2, (const int64_t[]){512, 4096});
    operand *o = s.operands;
    s.op.groups = groups;
    s.from_y = fused == 0;
    if (fused & 1) o[GATE] = o[DGATE] = o[X];
    if (fused & 2) {
        o[Y].dtype = NORMKIT_F8_E4M3FN;
        o[Y_SCALE].dtype = NORMKIT_F32;
        o[RESIDUAL] = o[SUM] = o[X];
        drop_backward(&s);
    }
    describe_scenario(&s);
    fixture *f = fixture_outline(&s);
    for (int direction = 0; direction < directions_of(&s); direction++)
        EXPECT(strcmp(checked_route(f, direction).loop, loop_names[ROWS_LOOP]) == 0);
    fixture_free(f);
}

/* A dy of another layout is copied to dx first, unless dsum lies there. 1 + gamma is formed in the
 * stage, which the rows in doubt use too. */
static void check_staged_operands(normkit_dtype type, layout dy_order, bool over_dsum) {
    scenario s = scenario_with_groups(over_dsum ? RMS : LAYER, type, DENSE, 150, 136);
    s.operands[DY].layout = dy_order;
    s.op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    s.mixed = case_seed() % 2;
    if (over_dsum) {
        s.operands[DSUM] = s.operands[DX];
        s.overwrites[DX] = DSUM;
    }
    describe_scenario(&s);
    fixture *f = fixture_outline(&s);
    for (int direction = 0; direction < DIRECTIONS; direction++)
        EXPECT(strcmp(checked_route(f, direction).loop, loop_names[ROWS_LOOP]) == 0);
    fixture_free(f);
    check_scenario(&tested_backend, &s);
}

/* Backward's rows kernel takes over once dy is through the activation, if dx can hold it. */
static void check_activated_rows(normkit_dtype type, normkit_activation_kind kind, bool dense_dy) {
    scenario s = scenario_with_groups(case_seed() % 2 ? RMS : LAYER, type, DENSE, 150, 136);
    s.op.activation = normkit_activation_of(kind);
    s.mixed = true;
    if (!dense_dy) s.operands[DY].layout = CHANNELS_LAST;
    if (kind == NORMKIT_CLAMP && dense_dy) s.operands[DSUM] = s.operands[DX];
    describe_scenario(&s);
    fixture *f = fixture_outline(&s);
    bool fits =
        has_rows_kernels(type) && (kind <= NORMKIT_CLAMP || (type == NORMKIT_F32 && dense_dy));
    EXPECT(strcmp(checked_route(f, BACKWARD).loop, loop_names[fits ? ROWS_LOOP : PLANES_LOOP]) ==
           0);
    fixture_free(f);
    check_scenario(&tested_backend, &s);
}

static void check_everyday_calls(void) {
    census counts = {0};
    int judged = 0;
    for (normkit_dtype type = NORMKIT_F32; type <= NORMKIT_U8; type++) {
        for (int i = 0; i < COUNT_OF(models); i++)
            if (next_case()) check_model(i, type);
        for (int i = 0; i < COUNT_OF(wide_shapes) && !is_quantized(type); i++)
            if (type == NORMKIT_F32 ? next_case() : next_sampled_case()) check_wide_groups(type, i);
        for (int kind = NORMKIT_RELU; kind <= NORMKIT_HARD_SWISH && !is_quantized(type); kind++)
            for (int dense_dy = 0; dense_dy < 2; dense_dy++)
                if (next_case()) check_activated_rows(type, kind, dense_dy);
        for (int64_t width = 128; width <= 256 && !is_quantized(type); width *= 2)
            if (next_case()) check_crowded_stage(type, width);
        for (usage how = TRAINING; how < USAGES; how++)
            if (next_case() && !has_small_stack()) check_whole_pixels(type, how);
        for (int i = 0; i < EVERYDAY_LAYERS; i++)
            for (usage how = TRAINING; how < USAGES; how++) {
                if (!(how == TRAINING ? next_case() : next_sampled_case())) continue;
                check_usage(&counts, everyday_layers[i], type, how);
                judged++;
            }
    }
    /* One case that is run alone cannot reach them all. */
    if (judged > 1) expect_all_reached(&counts, NORMKIT_U8, "everyday calls");
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    survey_cross_product();
    survey_extreme_shapes();
    check_everyday_calls();
    if (next_case()) check_longest_row(32767, ROWS_LOOP);
    if (next_case()) check_longest_row(32768, PLANES_LOOP);
    check_quick_z();
    check_quick_moments();
    check_short_planes();
    check_overlaps();
    check_kept_dz();
    check_dealing();
    check_recast_shapes();
    check_doubts();
    for (int type = 0; type < FLOAT_TYPES; type++) {
        if (!has_rows_kernels(float_types[type])) continue;
        for (int i = 0; i < 8; i++)
            if (next_case()) check_buffered_rows(float_types[type], i < 4 ? 1 : 8, i % 4);
        for (int i = 0; i < 2 * LAYOUTS; i++)
            if (next_sampled_case()) check_staged_operands(float_types[type], i / 2, i % 2);
    }
    if (next_case()) {
        describe_case("the level's own bf16 kernels");
        EXPECT(uses_bf16_instruction() == (strcmp(tested_level(), "avx512bf16") == 0));
    }
    return finish_tests();
}
