/* Backward's kernel for f32 rows of up to 64 elements. It reads saved moments itself, and has range
 * checks of its own. So have batches of longer rows, and single ones. */
#include "fixture.h"
#include "harness.h"

#include <math.h>
#include <string.h>

typedef struct sizes {
    int exponent; /* Of every third row's spread. */
    double offset;
} sizes;

/* Ordinary rows and padding lie between the odd ones. */
static double row_values(site *at, const void *settings) {
    const sizes *odd = settings;
    double bell = random_bell(&at->r);
    if (at->group % 3 == 1) return ldexp(bell + odd->offset, odd->exponent);
    return at->group % 7 == 2 ? 0 : bell;
}

static void check_magnitudes(void) {
    rng r = rng_of(case_seed(), 0);
    const layer kinds[] = {LAYER, LAYER, RMS, L2};
    /* The shortest and the longest row. Batches of the pipeline need a range of their own. */
    const int ranges[][2] = {{2, 16}, {2, 16}, {2, 32}, {2, 64}, {65, 96}, {65, 96}, {2, 300}};
    const int *range = ranges[random_below(&r, COUNT_OF(ranges))];
    const int64_t shape[] = {1 + random_below(&r, 5), 2 + random_below(&r, 20),
                             range[0] + random_below(&r, range[1] - range[0] + 1)};
    layout order = random_chance(&r, 30) ? PERMUTED : random_chance(&r, 50) ? PADDED : DENSE;
    scenario s = training_scenario(kinds[random_below(&r, 4)], NORMKIT_F32, order, 3, shape);
    if (random_chance(&r, 50)) s.op.eps = random_chance(&r, 50) ? 0 : 1;
    if (random_chance(&r, 20)) s.op.eps_mode = (normkit_eps_mode)random_below(&r, 3);
    if (random_chance(&r, 20)) s.recall = MEASURE_AGAIN;
    if (random_chance(&r, 50)) s.overwrites[DX] = DY;
    s.placement = (placement)random_below(&r, PLACEMENTS);
    sizes x = {random_below(&r, 240) - 140, random_chance(&r, 30) ? 1e5 : 0};
    sizes dy = {random_below(&r, 240) - 140, 0};
    if (random_chance(&r, 20)) x.exponent = 0;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, X, row_values, &x);
    fill_groups(f, DY, row_values, &dy);
    check_fixture(&tested_backend, f);
    fixture_free(f);
}

static double scaled_bell(site *at, const void *exponent) {
    return ldexp(random_bell(&at->r), *(const int *)exponent);
}

/* Its sum is exactly 0. */
static double alternating(site *at, const void *exponent) {
    return ldexp(at->position % 2 ? -1 : 1, *(const int *)exponent);
}

/* Where just one of the checks sees the trouble. */
static const struct {
    int x, dy; /* Exponents. */
    double eps;
    bool cancels;
} corners[] = {{-143, 100, 0.3, false}, /* xhat is subnormal. */
               {39, -58, 0, false},     /* So is dx's slope. */
               {-23, -130, 0, true}};   /* The products underflow, and look like padding. */

static void check_corner(int i, layer kind, int64_t length) {
    scenario s = training_scenario(kind, NORMKIT_F32, DENSE, 2, (const int64_t[]){20, length});
    s.op.eps = corners[i].eps;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, X, scaled_bell, &corners[i].x);
    fill_groups(f, DY, corners[i].cancels ? alternating : scaled_bell, &corners[i].dy);
    fill(view_of(f, GAMMA), 1);
    EXPECT(check_fixture(&tested_backend, f));
    fixture_free(f);
}

enum { ROWS = 20, LENGTH = 8, ODD_ROW = 17 };
typedef enum oddity { AN_EXPONENT, TWICE_THE_COUNT, A_MEAN, ODDITIES } oddity;

/* Records that forward would not have saved for this call. A dsum of zeros sends the same call to
 * the other loops. */
static void check_foreign_record(oddity odd) {
    describe_case("a record with oddity %d", odd);
    rng r = rng_of(case_seed(), 0);
    float x[ROWS * LENGTH], dy[ROWS * LENGTH], dx[2][ROWS * LENGTH], zeros[ROWS * LENGTH] = {0};
    for (int i = 0; i < ROWS * LENGTH; i++) {
        x[i] = (float)random_bell(&r) + 1;
        dy[i] = (float)random_bell(&r);
    }
    normkit_moments moments[ROWS], *record = moments + ODD_ROW;
    normkit_forward_args forward = {.size = sizeof forward,
                                    .x = normkit_matrix(x, NORMKIT_F32, ROWS, LENGTH),
                                    .saved.moments = normkit_moments_view(moments, ROWS)};
    EXPECT(normkit_forward(normkit_layer_norm(), &forward, NULL) == NORMKIT_OK);
    if (odd == AN_EXPONENT) record->exponent = 3;
    if (odd == TWICE_THE_COUNT) record->count *= 2;
    for (int with_dsum = 0; with_dsum < 2; with_dsum++) {
        normkit_backward_args args = {.size = sizeof args,
                                      .x = forward.x,
                                      .dy = normkit_matrix(dy, NORMKIT_F32, ROWS, LENGTH),
                                      .dx =
                                          normkit_matrix(dx[with_dsum], NORMKIT_F32, ROWS, LENGTH),
                                      .saved.moments = forward.saved.moments};
        if (with_dsum) args.dsum = normkit_matrix(zeros, NORMKIT_F32, ROWS, LENGTH);
        normkit_op op = odd == A_MEAN ? normkit_rms_norm() : normkit_layer_norm();
        EXPECT(normkit_backward(op, &args, NULL) == NORMKIT_OK);
    }
    for (int i = 0; i < ROWS * LENGTH; i++) EXPECT(fabsf(dx[0][i] - dx[1][i]) < 1e-4F);
}

/* The records of two kept axes lie in the other order than its rows. */
static void check_swapped_axes(int64_t outer, int64_t inner) {
    describe_case("%g by %g rows, with those axes swapped", (double)outer, (double)inner);
    enum { MOST_ROWS = 480 };
    rng r = rng_of(case_seed(), 0);
    float x[MOST_ROWS * LENGTH], dy[MOST_ROWS * LENGTH], dx[2][MOST_ROWS * LENGTH] = {{0}};
    for (int i = 0; i < MOST_ROWS * LENGTH; i++) {
        x[i] = (float)random_bell(&r);
        dy[i] = (float)random_bell(&r);
    }
    x[0] = 1e30F; /* The kernel starts again after such a row. */
    normkit_moments moments[MOST_ROWS];
    for (int swapped = 0; swapped < 2; swapped++) {
        const int64_t shape[] = {1, swapped ? inner : outer, swapped ? outer : inner, LENGTH};
        normkit_view view = normkit_contiguous(x, NORMKIT_F32, 4, shape);
        view.strides[1 + swapped] = inner * LENGTH;
        view.strides[2 - swapped] = LENGTH;
        normkit_forward_args forward = {.size = sizeof forward,
                                        .x = view,
                                        .saved.moments =
                                            normkit_moments_view(moments, outer * inner)};
        normkit_backward_args args = {.size = sizeof args,
                                      .x = view,
                                      .dy = view,
                                      .dx = view,
                                      .saved.moments = forward.saved.moments};
        args.dy.data = dy;
        args.dx.data = dx[swapped];
        EXPECT(normkit_forward(normkit_layer_norm(), &forward, NULL) == NORMKIT_OK);
        EXPECT(normkit_backward(normkit_layer_norm(), &args, NULL) == NORMKIT_OK);
    }
    EXPECT(memcmp((char *)dx[0], (char *)dx[1], sizeof *dx) == 0);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t i = 0; i < scaled(3000); i++)
        if (next_case()) check_magnitudes();
    const int64_t lengths[] = {8, 40, 64, 72, 300};
    for (int i = 0; i < 2 * COUNT_OF(corners); i++)
        for (int length = 0; length < COUNT_OF(lengths); length++)
            if (next_case()) check_corner(i / 2, i % 2 ? RMS : LAYER, lengths[length]);
    for (oddity odd = AN_EXPONENT; odd < ODDITIES; odd++)
        if (next_case()) check_foreign_record(odd);
    for (int inner = 1; inner <= 160; inner += 7)
        if (next_case()) check_swapped_axes(3, inner);
    return finish_tests();
}
