/* Outputs larger than the cache bypass it, and have the bits of those that do not. Small tensors
 * serve, since the linker sends the static library's question about the cache's size here. */
#include "cpu/machine.h"
#include "fixture.h"
#include "harness.h"
#include "streaming/watch.h"

#include <string.h>

static struct caches caches = {.first = 32 << 10, .second = 512 << 10};

// NOLINTNEXTLINE(*-reserved-identifier): the linker's name
struct caches __wrap_normkit_caches(void) {
    return caches;
}

static const fixture *current;
static first_stores forward_stores, dx_stores;
/* The output that forward_stores counts. */
static int watched = Y;

static normkit_status forward(normkit_op op, const normkit_forward_args *args,
                              const normkit_context *context) {
    start_watching(current->tensors[watched].block, current->tensors[watched].block_size);
    normkit_status status = normkit_forward(op, args, context);
    forward_stores = stop_watching();
    return status;
}

static normkit_status backward(normkit_op op, const normkit_backward_args *args,
                               const normkit_context *context) {
    start_watching(current->tensors[DX].block, current->tensors[DX].block_size);
    normkit_status status = normkit_backward(op, args, context);
    dx_stores = stop_watching();
    return status;
}

static fixture *run_watched(const scenario *s, int64_t cache) {
    fixture *f = fixture_make(s);
    current = f;
    caches.last = cache;
    forward_stores = dx_stores = (first_stores){0};
    run_fixture(&(backend){.forward = forward, .backward = backward}, f);
    return f;
}

/* The edges of a run may be stored as usual. */
static void expect_streamed(const char *output, first_stores stores) {
    if (stores.streamed > stores.ordinary) return;
    fail("%d of %s's %d pages were streamed", stores.streamed, output,
         stores.streamed + stores.ordinary);
}

/* Rows take dy through an activation into dx, whose lines are then in the cache. */
static bool holds_dy_first(const scenario *s) {
    const operand *o = s->operands;
    const normkit_axes last_axis = normkit_layer_norm().axes;
    normkit_activation_kind kind = s->op.activation.kind;
    bool is_rows = memcmp(&s->op.axes, &last_axis, sizeof last_axis) == 0;
    return is_rows && kind && !o[SKIP].dtype && !o[GIVEN_VAR].dtype && o[X].dtype != NORMKIT_F64 &&
           (kind == NORMKIT_CLAMP || o[X].dtype == NORMKIT_F32);
}

static void check_streamed(const scenario *s, bool should_stream) {
    describe_scenario(s);
    fixture *cached = run_watched(s, INT64_MAX);
    EXPECT(forward_stores.ordinary > 0 && forward_stores.streamed == 0 && dx_stores.streamed == 0);
    /* Data that fills half of the cache is prefetched, and mostly not streamed. For backward of
     * rows, an eighth does that. */
    const normkit_view *x = view_of(cached, X);
    for (int64_t times = 4; times <= 8; times *= 2) {
        fixture *fetched =
            run_watched(s, times * element_count(x) * (int64_t)element_size(x->dtype));
        expect_same_outputs(cached, fetched, "when prefetched");
        fixture_free(fetched);
    }
    fixture *streamed = run_watched(s, 0);
    expect_same_outputs(cached, streamed, "when streamed");
    /* The f64 kernels lack SiLU, which then goes through a buffer. So does its gradient, in f32
     * or with given statistics. */
    bool silu = s->op.activation.kind == NORMKIT_SILU;
    if (should_stream && !(silu && s->operands[X].dtype == NORMKIT_F64)) {
        expect_streamed("y", forward_stores);
        bool staged = silu && (s->operands[X].dtype == NORMKIT_F32 || s->operands[GIVEN_VAR].dtype);
        if (holds_dy_first(s) || staged)
            EXPECT(dx_stores.streamed == 0);
        else if (s->operands[DX].dtype && !s->accumulate)
            expect_streamed("dx", dx_stores);
    }
    if (s->accumulate) EXPECT(dx_stores.streamed == 0);
    fixture_free(cached);
    fixture_free(streamed);
}

enum step { NO_STEP, WITH_SKIP, WITH_SUM, ACCUMULATED, GIVEN, MANY_BLOCKS, STEPS };

/* Ragged rows are multiples of 16 bytes, but not of a cache line or a kernel's whole step. */
static scenario scenario_of(everyday_layer subject, normkit_dtype dtype, enum step step,
                            bool ragged) {
    int64_t channels = step == MANY_BLOCKS ? 800 : ragged ? 24 : 32;
    int64_t samples = step == MANY_BLOCKS && subject.kind != BATCH ? 1 : 2;
    const int64_t shape[] = {samples, channels, ragged ? 104 : 128};
    scenario s = training_scenario(subject.kind, dtype, subject.order, 3, shape);
    if (subject.kind == GROUP) s.op.groups = channels / 4;
    operand data = s.operands[X];
    if (step == WITH_SKIP) s.operands[SKIP] = s.operands[DSKIP] = data;
    if (step == WITH_SUM) s.operands[RESIDUAL] = s.operands[SUM] = s.operands[DSUM] = data;
    s.from_sum = step == WITH_SUM;
    if (step == ACCUMULATED) s.accumulate = NORMKIT_ACCUMULATE_DX;
    if (step == GIVEN) give_statistics(&s);
    if (step == MANY_BLOCKS) drop_backward(&s);
    if (case_seed() % 2) s.operands[DBETA].dtype = NORMKIT_ABSENT;
    s.placement = case_seed() / 2 % 2 ? GUARD_BEFORE : GUARD_AFTER;
    s.threads = 1;
    return s;
}

/* AVX2 streams 16 bits only in whole cache lines. */
static bool can_stream(normkit_dtype dtype, bool ragged) {
    if (strcmp(normkit_isa(), "avx2") == 0) return !ragged || element_size(dtype) > 2;
    return strncmp(normkit_isa(), "avx", 3) == 0;
}

/* Blocks of columns may share cache lines if rows are ragged, or if a small stack keeps them
 * narrow. Given statistics with a gamma that varies within a group are staged in f64. */
static bool must_stream(everyday_layer subject, normkit_dtype dtype, enum step step, bool ragged) {
    bool cuts_lines = ragged || has_small_stack();
    return can_stream(dtype, ragged) && (!cuts_lines || subject.loop <= PLANES_LOOP) &&
           (step != GIVEN || subject.kind <= INSTANCE);
}

static void check_layer(everyday_layer subject, normkit_dtype dtype) {
    const normkit_activation_kind kinds[] = {NORMKIT_NO_ACTIVATION, NORMKIT_CLAMP, NORMKIT_SILU};
    for (int ragged = 0; ragged < 2; ragged++) {
        if (!next_case()) continue;
        scenario s = scenario_of(subject, dtype, NO_STEP, ragged);
        check_streamed(&s, must_stream(subject, dtype, NO_STEP, ragged));
    }
    /* Rows that would be whole cache lines, but start inside one. */
    for (int i = 0; i < 2 * COUNT_OF(kinds); i++) {
        if (!next_sampled_case()) continue;
        enum step step = i % 2 && subject.loop == PLANES_LOOP ? MANY_BLOCKS : NO_STEP;
        scenario s = scenario_of(subject, dtype, step, false);
        s.op.activation = normkit_activation_of(kinds[i / 2]);
        s.placement = AS_MALLOC;
        if (i % 2) s.center = 5;
        check_streamed(&s, must_stream(subject, dtype, step, true));
    }
    for (enum step step = NO_STEP; step < STEPS; step++) {
        /* Only planes measure one block while they write another. */
        int count = step != MANY_BLOCKS ? COUNT_OF(kinds) : subject.loop == PLANES_LOOP ? 2 : 0;
        for (int i = step == NO_STEP; i < count; i++) {
            if (!next_sampled_case()) continue;
            bool ragged = case_seed() / 4 % 3;
            scenario s = scenario_of(subject, dtype, step, ragged);
            s.op.activation = normkit_activation_of(kinds[i]);
            check_streamed(&s, must_stream(subject, dtype, step, ragged));
        }
    }
}

static void check_buffered_rows(normkit_dtype dtype, int fused, bool ragged) {
    scenario s = scenario_of(everyday_layers[case_seed() % 3], dtype, NO_STEP, ragged);
    s.from_y = fused == 0;
    if (!s.from_y) s.operands[GATE] = s.operands[DGATE] = s.operands[X];
    if (fused == 2) s.op.flags |= NORMKIT_GATE_FIRST;
    check_streamed(&s, can_stream(dtype, ragged) && dtype != NORMKIT_F64);
}

/* Registers may hold a whole row's coefficients, which differ throughout only at this width. */
static void check_narrow_columns(bool off_center, placement where) {
    const everyday_layer subject = {BATCH, CHANNELS_LAST, COLUMNS_LOOP};
    const int64_t shape[] = {2, 64, 99};
    scenario s = training_scenario(subject.kind, NORMKIT_F32, subject.order, 3, shape);
    if (off_center) s.center = 5;
    s.placement = where;
    s.threads = 1;
    check_streamed(&s, must_stream(subject, NORMKIT_F32, NO_STEP, false));
}

/* Two bands of rows are streamed side by side, and must not be whole pages apart. That leaves rows
 * over, or all of them where a row is a page. */
static void check_bands(int64_t rows, int64_t channels) {
    const everyday_layer subject = {BATCH, CHANNELS_LAST, COLUMNS_LOOP};
    scenario s = training_scenario(subject.kind, NORMKIT_F32, subject.order, 3,
                                   (const int64_t[]){1, channels, rows});
    s.placement = GUARD_AFTER;
    s.threads = 1;
    check_streamed(&s, must_stream(subject, NORMKIT_F32, NO_STEP, false));
}

/* The first sample's planes are whole cache lines, but a gap moves the others off their edges. */
static void check_gaps_between_samples(int gap) {
    enum { SAMPLES = 4, PLANE = 512, SAMPLE = 2 * PLANE, MOST_GAP = 8 };
    static _Alignas(64) float x[SAMPLES * (SAMPLE + MOST_GAP)], y[COUNT_OF(x)];
    describe_case("a gap of %d between samples", gap);
    for (int i = 0; i < COUNT_OF(x); i++) x[i] = i % 2 ? 4 : 2, y[i] = 0;
    normkit_op op = normkit_batch_norm();
    op.eps = 0;
    const int64_t shape[] = {SAMPLES, 2, PLANE};
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_contiguous(x, NORMKIT_F32, 3, shape),
                                 .y = normkit_contiguous(y, NORMKIT_F32, 3, shape)};
    args.x.strides[0] = args.y.strides[0] = SAMPLE + gap;
    caches.last = 0;
    EXPECT(normkit_forward(op, &args, NULL) == NORMKIT_OK);
    int wrong = 0;
    for (int i = 0; i < SAMPLES * (SAMPLE + gap); i++)
        wrong += y[i] != (i % (SAMPLE + gap) < SAMPLE ? x[i] - 3 : 0);
    EXPECT(wrong == 0);
}

/* Backward's kernel for short rows streams whole cache lines at once, and gathers other rows. */
static void check_short_rows(int64_t length) {
    scenario s = training_scenario(LAYER, NORMKIT_F32, DENSE, 2, (const int64_t[]){500, length});
    s.placement = GUARD_AFTER;
    s.threads = 1;
    check_streamed(&s, can_stream(NORMKIT_F32, false) && !has_small_stack());
}

/* The moments of short groups are larger than y. */
static void check_moments(layer kind) {
    const int64_t shape[] = {kind == BATCH ? 2 : 2048, kind == BATCH ? 2048 : 4};
    scenario s = training_scenario(kind, NORMKIT_F32, DENSE, 2, shape);
    s.placement = GUARD_AFTER;
    s.threads = 1;
    describe_scenario(&s);
    watched = SAVED_MOMENTS;
    fixture *cached = run_watched(&s, INT64_MAX);
    EXPECT(forward_stores.ordinary > 0 && forward_stores.streamed == 0);
    fixture *streamed = run_watched(&s, 0);
    watched = Y;
    expect_same_outputs(cached, streamed, "when streamed");
    if (can_stream(NORMKIT_F32, false) && !has_small_stack())
        expect_streamed("saved.moments", forward_stores);
    fixture_free(cached);
    fixture_free(streamed);
}

/* With a large first cache, a long row is written before the next is summed. With a small one, two
 * may be written at once, or the sums may start late. */
static void check_first_cache(layer kind, int64_t length, int64_t last_cache, double center,
                              layout order, bool in_place) {
    scenario s = training_scenario(kind, NORMKIT_F32, order, 2, (const int64_t[]){11, length});
    if (in_place) s.overwrites[Y] = X;
    s.center = center;
    if (kind == RMS) s.operands[BETA].dtype = NORMKIT_ABSENT;
    drop_backward(&s);
    s.placement = GUARD_AFTER;
    s.threads = 1;
    describe_scenario(&s);
    caches.first = 48 << 10;
    fixture *apart = run_watched(&s, last_cache);
    caches.first = 32 << 10;
    fixture *together = run_watched(&s, last_cache);
    EXPECT(forward_stores.streamed == 0); /* Or both would have taken the loop that asks. */
    expect_same_outputs(together, apart, "with a larger first cache");
    fixture_free(apart);
    fixture_free(together);
}

static void check_long_rows(layout order, bool in_place) {
    for (int i = 0; i < 8; i++)
        if (next_case())
            check_first_cache(i % 2 ? RMS : LAYER, i / 2 % 2 ? 2605 : 4096,
                              i / 4 ? INT64_MAX : 430 << 10, 0, order, in_place);
    for (int i = 0; i < 5; i++)
        if (next_case())
            check_first_cache(i < 3 ? RMS : LAYER, (int64_t[]){2048, 2347, 2560, 2048, 2101}[i],
                              INT64_MAX, 0, order, in_place);
    /* Rows on both sides of what f32 sums allow, and rows that need a pivot. */
    for (int i = 0; i < 8; i++)
        if (next_case())
            check_first_cache(LAYER, i / 4 ? 2112 : 2304, INT64_MAX,
                              (double[]){0, 0.7, 1, 5}[i % 4], order, in_place);
}

/* A small second cache shrinks far blocks of planes, but not those whose groups share dgamma. In
 * f64 that shows the order of its sums. The skip keeps layer norm from the rows kernel. */
static void check_second_cache(layer kind) {
    scenario s = training_scenario(kind, NORMKIT_F32, DENSE, 3, (const int64_t[]){2, 60, 360});
    s.op.activation = normkit_activation_of(NORMKIT_RELU);
    s.operands[SKIP] = s.operands[X];
    s.operands[DGAMMA].dtype = NORMKIT_F64;
    s.placement = GUARD_AFTER;
    s.threads = 1;
    describe_scenario(&s);
    caches.second = 16 << 10;
    fixture *small = run_watched(&s, 0);
    caches.second = 512 << 10;
    fixture *large = run_watched(&s, 0);
    expect_same_outputs(large, small, "with a smaller second cache");
    fixture_free(small);
    fixture_free(large);
}

/* Only some of a cache that spans a socket counts, in proportion to the second cache. */
static void check_share_of_socket(void) {
    const int64_t shape[] = {256, 512}, traffic = 2 * shape[0] * shape[1] * (int64_t)sizeof(float);
    scenario s = training_scenario(RMS, NORMKIT_F32, DENSE, 2, shape);
    drop_backward(&s);
    s.placement = GUARD_AFTER;
    s.threads = 1;
    describe_scenario(&s);
    caches.second = traffic / 16;
    fixture *cached = run_watched(&s, 2 * traffic);
    EXPECT(forward_stores.ordinary > 0 && forward_stores.streamed == 0);
    caches.last_spans_socket = true;
    fixture *streamed = run_watched(&s, 2 * traffic);
    expect_same_outputs(cached, streamed, "with a cache that spans a socket");
    if (can_stream(NORMKIT_F32, false)) expect_streamed("y", forward_stores);
    caches.second = traffic / 8;
    fixture_free(run_watched(&s, 2 * traffic));
    EXPECT(forward_stores.ordinary > 0 && forward_stores.streamed == 0);
    caches.last_spans_socket = false;
    fixture_free(cached);
    fixture_free(streamed);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < EVERYDAY_LAYERS; i++)
        for (int type = 0; type < FLOAT_TYPES; type++)
            check_layer(everyday_layers[i], float_types[type]);
    for (int i = 0; i < 6 * FLOAT_TYPES; i++)
        if (next_case()) check_buffered_rows(float_types[i / 6], i % 3, i % 2);
    for (int i = 0; i < 4; i++)
        if (next_case()) check_narrow_columns(i % 2, i / 2 ? AS_MALLOC : GUARD_AFTER);
    for (int64_t channels = 16; channels <= 1024; channels *= 4)
        if (next_case()) check_bands(256, channels);
    for (int gap = 1; gap <= 8; gap *= 2)
        if (next_case()) check_gaps_between_samples(gap);
    if (next_case()) check_moments(BATCH);
    if (next_case()) check_moments(LAYER);
    check_long_rows(DENSE, false);
    check_long_rows(PADDED, false);
    check_long_rows(DENSE, true);
    if (next_case()) check_second_cache(INSTANCE);
    if (next_case()) check_second_cache(LAYER);
    if (next_case()) check_share_of_socket();
    for (int64_t length = 12; length <= 64; length += 4)
        if (next_case()) check_short_rows(length);
    return finish_tests();
}
