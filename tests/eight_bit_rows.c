/* The rows kernel for s8 and u8. Its last register of a row overlaps the one before, it keeps
 * parameters in the scratch, and only some rows have a pivot. */
#include "harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { GAP = 3, UNTOUCHED = 0xa5 };

/* Steps are held as u8 would have them. */
typedef struct layer_call {
    normkit_op op;
    normkit_dtype type;
    int64_t rows, length;
    int x_zero, y_zero;
    double x_scale, y_scale;
    uint8_t *x; /* With a gap after each row. */
    float *gamma, *beta;
} layer_call;

static int flip_of(const layer_call *c) { return c->type == NORMKIT_S8 ? 0x80 : 0; }
static int64_t pitch_of(const layer_call *c) { return c->length + GAP; }

static normkit_view rows_at(const layer_call *c, const uint8_t *data, int64_t rows, double scale,
                            int zero) {
    normkit_view view = normkit_matrix(data, c->type, rows, c->length);
    view.strides[0] = pitch_of(c);
    return normkit_quantized(view, scale, zero - flip_of(c));
}

/* `statistics` is NULL, or takes the means and then the vars. */
static void normalize(const layer_call *c, const uint8_t *x, uint8_t *y, int64_t rows,
                      double *statistics) {
    normkit_forward_args args = {.size = sizeof args,
                                 .x = rows_at(c, x, rows, c->x_scale, c->x_zero),
                                 .y = rows_at(c, y, rows, c->y_scale, c->y_zero)};
    if (c->gamma) args.gamma = normkit_vector(c->gamma, NORMKIT_F32, c->length);
    if (c->beta) args.beta = normkit_vector(c->beta, NORMKIT_F32, c->length);
    if (statistics) {
        args.saved.mean = normkit_vector(statistics, NORMKIT_F64, rows);
        args.saved.var = normkit_vector(statistics + rows, NORMKIT_F64, rows);
    }
    EXPECT(normkit_forward(c->op, &args, NULL) == NORMKIT_OK);
}

/* From constant, through deviations on both sides of the limit for a pivot, to the full range. */
static void fill_row(const layer_call *c, uint8_t *row, rng *r) {
    static const double deviations[] = {0, 0, 0.3, 2, 4, 8, 60};
    double deviation = deviations[random_below(r, COUNT_OF(deviations))];
    const int centers[] = {0, 255, c->x_zero, random_below(r, 256)};
    double center = centers[random_below(r, COUNT_OF(centers))];
    for (int64_t i = 0; i < c->length; i++)
        row[i] = (uint8_t)fmin(255, fmax(0, round(center + deviation * random_bell(r))));
    if (random_below(r, 2)) row[random_below(r, (int)c->length)] ^= 1;
    for (int64_t i = 0; i < c->length; i++) row[i] ^= (uint8_t)flip_of(c);
}

static float *random_parameter(const layer_call *c, rng *r) {
    if (!random_below(r, 4)) return NULL;
    float *values = allocate(c->length, sizeof *values);
    for (int64_t i = 0; i < c->length; i++) values[i] = (float)(30 * c->y_scale * random_bell(r));
    return values;
}

static layer_call random_call(int64_t rows, int64_t length) {
    rng r = rng_of(case_seed(), 0);
    const normkit_op ops[] = {normkit_layer_norm(), normkit_layer_norm(), normkit_rms_norm(),
                              normkit_l2_norm()};
    layer_call c = {.op = ops[random_below(&r, COUNT_OF(ops))], .rows = rows, .length = length};
    c.op.eps = random_below(&r, 2) ? 0 : 1e-5;
    c.op.eps_mode = NORMKIT_EPS_INSIDE;
    c.type = random_below(&r, 2) ? NORMKIT_S8 : NORMKIT_U8;
    c.x_zero = random_below(&r, 256);
    c.y_zero = random_below(&r, 256);
    c.x_scale = ldexp(0.1, random_below(&r, 40) - 20);
    c.y_scale = 0.03;
    c.gamma = random_parameter(&c, &r);
    c.beta = random_parameter(&c, &r);
    if (c.gamma && !random_below(&r, 3)) c.op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    c.x = memset(allocate(rows, (size_t)pitch_of(&c)), UNTOUCHED, (size_t)(rows * pitch_of(&c)));
    for (int64_t row = 0; row < rows; row++) fill_row(&c, c.x + row * pitch_of(&c), &r);
    return c;
}

static void judge_row(const layer_call *c, int64_t row, const uint8_t *y, const double *saved) {
    const uint8_t *x = c->x + row * pitch_of(c);
    double length = (double)c->length, center = 0, squares = 0;
    for (int64_t i = 0; i < c->length; i++) center += x[i] ^ flip_of(c);
    center = c->op.method == NORMKIT_MEAN_VARIANCE ? center / length : c->x_zero;
    for (int64_t i = 0; i < c->length; i++) squares += pow((x[i] ^ flip_of(c)) - center, 2);
    double var = squares * c->x_scale * c->x_scale / (c->op.method == NORMKIT_L2 ? 1 : length);
    double slope = squares > 0 ? c->x_scale / sqrt(var + c->op.eps) : 0;
    EXPECT(fabs(saved[row] / c->x_scale + c->x_zero - center) < 1e-12);
    /* Rows that go as tiles may cancel 20 bits of it. */
    EXPECT(fabs(saved[c->rows + row] - var) <= 0x1p-30 * var);
    for (int64_t i = 0; i < c->length; i++) {
        double gamma = c->gamma ? c->gamma[i] : 1, beta = c->beta ? c->beta[i] : 0;
        if (c->op.flags & NORMKIT_GAMMA_PLUS_ONE) gamma += 1;
        double xhat = ((x[i] ^ flip_of(c)) - center) * slope, s = sqrt(squares / length) * slope;
        double steps = (xhat * gamma + beta) / c->y_scale + c->y_zero;
        double wanted = isnan(steps) ? c->y_zero : fmin(255, fmax(0, steps));
        double bound = 0x1p-15 * (fabs(gamma) * (fabs(xhat) + s) + fabs(beta)) / c->y_scale;
        int found = y[i] ^ flip_of(c);
        if (fabs(found - wanted) <= 0.5 + (isnan(steps) ? 0 : bound)) continue;
        fail("element %g of row %g is %d, not %.6f", (double)i, (double)row, found, wanted);
        return;
    }
}

/* An odd beta must be noticed wherever it is, before x is overwritten. */
static void check_rows(int64_t rows, int64_t length, float odd_beta) {
    describe_case("%g rows of %g, with a beta of %g", (double)rows, (double)length, odd_beta);
    layer_call c = random_call(rows, length);
    if (c.beta) c.beta[case_seed() % 2 ? 0 : length - 1] = odd_beta;
    int64_t pitch = pitch_of(&c);
    size_t bytes = (size_t)(rows * pitch);
    uint8_t *y = memset(allocate(1, bytes), UNTOUCHED, bytes), *again = allocate(1, bytes);
    double *statistics = allocate(2 * rows, sizeof *statistics);
    normalize(&c, c.x, y, rows, statistics);
    for (int64_t row = 0; row < rows; row++) judge_row(&c, row, y + row * pitch, statistics);

    /* In place, as a whole and row by row. These keep x's gaps, so y must have kept its own. */
    for (int64_t at_once = rows; at_once; at_once = at_once > 1) {
        memcpy(again, c.x, bytes);
        for (uint8_t *row = again; row < again + bytes; row += at_once * pitch)
            normalize(&c, row, row, at_once, NULL);
        EXPECT(memcmp(again, y, bytes) == 0);
    }
    void *memory[] = {y, again, statistics, c.x, c.gamma, c.beta};
    for (int i = 0; i < COUNT_OF(memory); i++) free(memory[i]);
}

/* A single step's difference far from 0 is where x * a + b cancels most. Each y is a hundredth of a
 * step from a tie, and its bound is under half of that. */
static void check_cancellation(normkit_dtype type, int step) {
    describe_case("a row of %s near %d", normkit_dtype_name(type), step);
    enum { LENGTH = 6144 };
    layer_call c = {.op = normkit_layer_norm(),
                    .type = type,
                    .rows = 1,
                    .length = LENGTH,
                    .y_zero = 128,
                    .x_scale = 1,
                    .y_scale = 1};
    c.op.eps = 0;
    c.x = allocate(LENGTH + GAP, 1);
    c.gamma = allocate(LENGTH, sizeof *c.gamma);
    c.beta = allocate(LENGTH, sizeof *c.beta);
    memset(c.x, step ^ flip_of(&c), LENGTH);
    c.x[0] ^= 1;
    double xhat = (step % 2 ? 1 : -1) / sqrt(LENGTH - 1);
    for (int i = 0; i < LENGTH; i++) {
        c.gamma[i] = 150;
        c.beta[i] = (float)((i % 2 ? 0.49 : 0.51) - 150 * xhat);
    }
    uint8_t *y = allocate(LENGTH + GAP, 1);
    double statistics[2];
    normalize(&c, c.x, y, 1, statistics);
    judge_row(&c, 0, y, statistics);
    void *memory[] = {y, c.x, c.gamma, c.beta};
    for (int i = 0; i < COUNT_OF(memory); i++) free(memory[i]);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const int64_t counts[] = {1, 2, 15, 16, 17, 31, 32, 33, 50, 300};
    for (int length = 62; length <= 330; length++)
        if (next_sampled_case()) check_rows(counts[length % COUNT_OF(counts)], length, 0);
    /* About the longest rows that it takes, with either size of stack. */
    const int64_t limits[] = {768, 1024, 1536, 3072, 6144};
    for (int i = 0; i < 9 * COUNT_OF(limits); i++)
        if (next_sampled_case()) check_rows(i % 3 ? 18 : 260, limits[i / 9] + i / 3 % 3 - 1, 0);
    const float odd_betas[] = {0, 3e7F, -1e8F, 1e30F, NAN};
    const int64_t lengths[] = {64, 768, 4096, 8191};
    for (int i = 0; i < 2 * COUNT_OF(odd_betas) * COUNT_OF(lengths); i++)
        if (next_sampled_case())
            check_rows(18, lengths[i % COUNT_OF(lengths)], odd_betas[i % COUNT_OF(odd_betas)]);
    for (int step = 0; step < 256; step += 15)
        if (next_sampled_case()) check_cancellation(step % 4 < 2 ? NORMKIT_S8 : NORMKIT_U8, step);
    return finish_tests();
}
