/* Tensors of more than 2^31 elements, and outliers in groups of 2^26. It needs 11 GB of memory.
 *
 * A large tensor is a small one repeated along axis 0, which leaves every mean and variance as it
 * was. So the oracle judges the first copy of an output, and all the others must have its bits. */
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MANY (INT64_C(1) << 31)

typedef enum extra {
    PLAIN,
    STAGED, /* A residual, an activation and a dy in another layout. */
    GATED,
    SCALED /* An FP8 y with a y_scale, and so no backward. */
} extra;

/* Each has a whole number of 64 KiB pages, so that it can be mapped many times, and an odd factor,
 * so that an offset that wraps around finds other values. */
static const struct large_case {
    layer kind;
    normkit_dtype dtype;
    layout order;
    extra extra;
    int64_t shape[3];
} cases[] = {
    {LAYER, NORMKIT_F32, DENSE, PLAIN, {64, 2, 3840}},                /* Crossed rows. */
    {LAYER_OVER_CHANNELS, NORMKIT_BF16, DENSE, PLAIN, {8, 120, 512}}, /* Crossed columns. */
    {INSTANCE, NORMKIT_F16, DENSE, PLAIN, {8, 15, 4096}},             /* Folded rows. */
    {BATCH, NORMKIT_F32, CHANNELS_LAST, PLAIN, {8, 96, 640}},         /* Folded columns. */
    {BATCH, NORMKIT_F32, DENSE, PLAIN, {120, 1, 4096}},               /* One group. */
    {BATCH, NORMKIT_BF16, DENSE, PLAIN, {256, 128, 49}},              /* Short runs. */
    {GROUP, NORMKIT_F16, CHANNELS_LAST, STAGED, {8, 60, 1024}},       /* Staging. */
    {L2, NORMKIT_BF16, DENSE, PLAIN, {480, 1024, 1}}, /* As many groups as elements. */
    {RMS, NORMKIT_BF16, DENSE, GATED, {64, 2, 3840}}, /* Buffered rows. */
    {RMS, NORMKIT_BF16, DENSE, SCALED, {64, 2, 3840}},
};

static size_t bytes_of(const normkit_view *view) {
    return (size_t)element_count(view) * element_size(view->dtype);
}

static void *require_mapped(void *memory) {
    if (memory != MAP_FAILED) return memory;
    perror("mmap");
    exit(EXIT_FAILURE);
}

/* Its pages take no memory until they are written. */
static normkit_view enlarged(normkit_view view, int64_t copies) {
    if (!view.dtype) return view;
    view.shape[0] *= copies;
    view.data = require_mapped(
        mmap(NULL, bytes_of(&view), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    return view;
}

static normkit_view repeated(normkit_view small, int64_t copies) {
    if (!small.dtype) return small;
    normkit_view view = enlarged(small, copies);
    size_t bytes = bytes_of(&small);
    FILE *file = tmpfile();
    if (!file || fwrite(small.data, bytes, 1, file) != 1 || fflush(file)) abort();
    for (char *copy = view.data; copies--; copy += bytes)
        require_mapped(mmap(copy, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, fileno(file), 0));
    fclose(file);
    return view;
}

static void release(const normkit_view *view) {
    if (view->dtype) munmap(view->data, bytes_of(view));
}

/* Moves the first copy to `small`, and spoils them all for the next call. */
static void take_output(const char *name, const normkit_view *small, char *copy, int64_t copies) {
    if (!small->dtype) return;
    size_t bytes = bytes_of(small);
    int64_t unequal = 0;
    memcpy(small->data, copy, bytes);
    for (int64_t i = 0; i < copies; i++, copy += bytes) {
        unequal += memcmp(small->data, copy, bytes) != 0;
        memset(copy, 0xff, bytes);
    }
    if (unequal) fail("%s: %" PRId64 " of %" PRId64 " copies differ", name, unequal, copies);
}

static void divide(const normkit_view *view, int64_t divisor) {
    if (!view->dtype) return;
    for (cursor c = first_of(view); !c.done; advance(&c))
        store(view, c.offset, (double)(load(view, c.offset) / divisor));
}

static scenario scenario_of(const struct large_case *c) {
    scenario s = training_scenario(c->kind, c->dtype, c->order, 3, c->shape);
    s.operands[SAVED_MOMENTS].dtype = NORMKIT_ABSENT;
    s.operands[DGAMMA].dtype = s.operands[DBETA].dtype = NORMKIT_F64;
    s.recall = MEASURE_AGAIN;
    if (c->extra == STAGED) {
        s.operands[RESIDUAL] = s.operands[X];
        s.operands[DY].layout = DENSE;
        s.op.activation = normkit_activation_of(NORMKIT_RELU);
    }
    if (c->extra == GATED) s.operands[GATE] = s.operands[DGATE] = s.operands[X];
    if (c->extra == SCALED) {
        s.operands[Y].dtype = NORMKIT_F8_E4M3FN;
        s.operands[Y_SCALE].dtype = NORMKIT_F32;
        drop_backward(&s);
    }
    return s;
}

/* An eighth lies past 2^31, and with 16-bit types past 2^32 bytes too. */
static int64_t copies_of(const normkit_view *x) { return (MANY + MANY / 8) / element_count(x); }

/* dx takes the memory of the large forward call's y. */
static void check_large_backward(const fixture *f, const normkit_forward_args *forward) {
    normkit_op op = f->scenario.op;
    int64_t copies = copies_of(view_of(f, X));
    const normkit_backward_args small = backward_args_of(f);
    normkit_backward_args large = small;
    large.x = forward->x;
    large.residual = forward->residual;
    large.gate = forward->gate;
    large.dy = repeated(small.dy, copies);
    large.dx = forward->y;
    large.dgate = enlarged(small.dgate, copies);
    backward_result expected = oracle_backward(op, &small, *view_of(f, Y));
    EXPECT(normkit_backward(op, &large, NULL) == NORMKIT_OK);
    take_output("dx", &small.dx, large.dx.data, copies);
    take_output("dgate", &small.dgate, large.dgate.data, copies);
    divide(&large.dgamma, copies);
    divide(&large.dbeta, copies);
    check_backward(op, &small, &expected);
    release(&large.dy);
    release(&large.dgate);
    free_backward_result(&expected);
}

static void check_large(const struct large_case *c) {
    scenario s = scenario_of(c);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    int64_t copies = copies_of(view_of(f, X));
    const normkit_forward_args small = forward_args_of(f);
    normkit_forward_args large = small;
    large.x = repeated(small.x, copies);
    large.residual = repeated(small.residual, copies);
    large.gate = repeated(small.gate, copies);
    large.y = enlarged(small.y, copies);
    large.y_scale = enlarged(small.y_scale, copies);
    forward_result expected = oracle_forward(s.op, &small);
    EXPECT(normkit_forward(s.op, &large, NULL) == NORMKIT_OK);
    take_output("y", &small.y, large.y.data, copies);
    take_output("y_scale", &small.y_scale, large.y_scale.data, copies);
    check_forward(s.op, &small, &expected);
    if (s.operands[DY].dtype) check_large_backward(f, &large);

    const normkit_view *views[] = {&large.x, &large.residual, &large.gate, &large.y,
                                   &large.y_scale};
    for (int i = 0; i < COUNT_OF(views); i++) release(views[i]);
    free_forward_result(&expected);
    fixture_free(f);
}

static normkit_status run_lrn(bool backward, normkit_view x, normkit_view dy, normkit_view out) {
    normkit_lrn_op op = normkit_lrn_across_channels(5);
    op.alpha = 1;
    normkit_lrn_forward_args forward_args = {sizeof forward_args, x, out};
    normkit_lrn_backward_args backward_args = {sizeof backward_args, x, dy, out};
    return backward ? normkit_lrn_backward(op, &backward_args, NULL)
                    : normkit_lrn_forward(op, &forward_args, NULL);
}

/* Each copy must have the bits of the small call, the like of which lrn.c holds to its oracle. */
static void check_large_lrn(layout order) {
    scenario s = training_scenario(BATCH, NORMKIT_F16, order, 3, (int64_t[]){8, 96, 640});
    describe_case("local response normalization, %s", layout_names[order]);
    fixture *f = fixture_make(&s);
    const normkit_view *expected = view_of(f, Y), *first = view_of(f, DX);
    int64_t copies = copies_of(first);
    normkit_view x = repeated(*view_of(f, X), copies), dy = repeated(*view_of(f, DY), copies);
    normkit_view out = enlarged(*first, copies);
    for (int backward = 0; backward < 2; backward++) {
        EXPECT(run_lrn(backward, *view_of(f, X), *view_of(f, DY), *expected) == NORMKIT_OK);
        EXPECT(run_lrn(backward, x, dy, out) == NORMKIT_OK);
        take_output(backward ? "dx" : "y", first, out.data, copies);
        EXPECT(memcmp(first->data, expected->data, bytes_of(first)) == 0);
    }
    release(&x);
    release(&dy);
    release(&out);
    fixture_free(f);
}

/* The outlier comes first, where a pivot would be taken. */
static void check_outlier(normkit_dtype dtype, double outlier) {
    scenario s = scenario_with_groups(INSTANCE, dtype, DENSE, 1, INT64_C(1) << 26);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    store(view_of(f, X), 0, outlier);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < COUNT_OF(cases); i++)
        if (next_case()) check_large(&cases[i]);
    if (next_case()) check_large_lrn(DENSE);
    if (next_case()) check_large_lrn(CHANNELS_LAST);
    for (int i = 0; i < FLOAT_TYPES; i++)
        if (next_case()) check_outlier(float_types[i], i == 1 ? 1e15 : 6e4);
    return finish_tests();
}
