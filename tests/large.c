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

/* Each has a whole number of 64 KiB pages, so that it can be mapped many times, and an odd factor,
 * so that an offset that wraps around finds other values. */
static const struct large_case {
    layer kind;
    normkit_dtype dtype;
    layout order;
    bool fused; /* With a residual, an activation and a dy in another layout, which is staged. */
    int64_t shape[3];
} cases[] = {
    {LAYER, NORMKIT_F32, DENSE, false, {64, 2, 3840}},                /* Crossed rows. */
    {LAYER_OVER_CHANNELS, NORMKIT_BF16, DENSE, false, {8, 120, 512}}, /* Crossed columns. */
    {INSTANCE, NORMKIT_F16, DENSE, false, {8, 15, 4096}},             /* Folded rows. */
    {BATCH, NORMKIT_F32, CHANNELS_LAST, false, {8, 96, 640}},         /* Folded columns. */
    {BATCH, NORMKIT_F32, DENSE, false, {120, 1, 4096}},               /* One group. */
    {BATCH, NORMKIT_BF16, DENSE, false, {256, 128, 49}},              /* Short runs. */
    {GROUP, NORMKIT_F16, CHANNELS_LAST, true, {8, 60, 1024}},         /* Staging. */
    {L2, NORMKIT_BF16, DENSE, false, {480, 1024, 1}}, /* As many groups as elements. */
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
    for (cursor c = first_of(view); !c.done; advance(&c))
        store(view, c.offset, (double)(load(view, c.offset) / divisor));
}

static scenario scenario_of(const struct large_case *c) {
    scenario s = training_scenario(c->kind, c->dtype, c->order, 3, c->shape);
    s.operands[SAVED_MOMENTS].dtype = NORMKIT_ABSENT;
    s.operands[DGAMMA].dtype = s.operands[DBETA].dtype = NORMKIT_F64;
    s.recall = MEASURE_AGAIN;
    if (c->fused) {
        s.operands[RESIDUAL] = s.operands[X];
        s.operands[DY].layout = DENSE;
        s.op.activation = normkit_activation_of(NORMKIT_RELU);
    }
    return s;
}

static void check_large(const struct large_case *c) {
    scenario s = scenario_of(c);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    /* An eighth lies past 2^31, and with 16-bit types past 2^32 bytes too. */
    int64_t copies = (MANY + MANY / 8) / element_count(view_of(f, X));

    const normkit_forward_args small_forward = forward_args_of(f);
    normkit_forward_args forward = small_forward;
    forward.x = repeated(forward.x, copies);
    forward.residual = repeated(forward.residual, copies);
    forward.y = enlarged(forward.y, copies);
    forward_result y = oracle_forward(s.op, &small_forward);
    EXPECT(normkit_forward(s.op, &forward, NULL) == NORMKIT_OK);
    take_output("y", &small_forward.y, forward.y.data, copies);
    check_forward(s.op, &small_forward, &y);

    const normkit_backward_args small_backward = backward_args_of(f);
    normkit_backward_args backward = small_backward;
    backward.x = forward.x;
    backward.residual = forward.residual;
    backward.dy = repeated(backward.dy, copies);
    backward.dx = forward.y;
    backward_result gradients = oracle_backward(s.op, &small_backward, small_forward.y);
    EXPECT(normkit_backward(s.op, &backward, NULL) == NORMKIT_OK);
    take_output("dx", &small_backward.dx, backward.dx.data, copies);
    divide(&backward.dgamma, copies);
    divide(&backward.dbeta, copies);
    check_backward(s.op, &small_backward, &gradients);

    release(&backward.x);
    release(&backward.residual);
    release(&backward.dy);
    release(&backward.dx);
    free_forward_result(&y);
    free_backward_result(&gradients);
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
    for (int i = 0; i < FLOAT_TYPES; i++)
        if (next_case()) check_outlier(float_types[i], i == 1 ? 1e15 : 6e4);
    return finish_tests();
}
