/* The kernels from s8 to s8 and from u8 to u8 form y in steps, sum in integers, and leave out the
 * clamp where they can. These are the inputs for which each would go wrong. */
#include "harness.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 48, ODD = 37, ZERO_POINT = 101 };

/* One gamma and beta among ordinary ones, and y's scale. */
static const float odd_parameters[][3] = {
    {1e12F, 0, 0.05F},     {1, 1e12F, 0.05F},        {1, -1e12F, 0.05F}, {3e38F, 1e30F, 1e-10F},
    {1, 1e30F, 1e-10F},    {-3e38F, -1e30F, 1e-10F}, {NAN, 0, 0.05F},    {1, NAN, 0.05F},
    {1, -INFINITY, 0.05F}, {3e4F, 0, 0.05F},         {1, 1e6F, 0.05F},   {1, 2e8F, 0.05F}};

typedef struct square {
    normkit_dtype type;
    normkit_op op;
    bool by_row, along_rows; /* Groups are rows; the parameters are indexed by the column. */
    uint8_t x[SIDE][SIDE];
    float gamma[SIDE], beta[SIDE];
    double scale;
} square;

/* Steps are held as u8 would have them. */
static int flip_of(normkit_dtype type) { return type == NORMKIT_S8 ? 0x80 : 0; }

static normkit_view quantized(normkit_view view, double scale) {
    return normkit_quantized(view, scale, ZERO_POINT - flip_of(view.dtype));
}

static void normalize(const square *s, uint8_t (*y)[SIDE]) {
    const int64_t shape[] = {1, SIDE, SIDE};
    normkit_forward_args args = {.size = sizeof args,
                                 .gamma = normkit_vector(s->gamma, NORMKIT_F32, SIDE),
                                 .beta = normkit_vector(s->beta, NORMKIT_F32, SIDE)};
    normkit_view x =
        (s->by_row ? normkit_contiguous : normkit_channels_last)(s->x, s->type, 3, shape);
    args.x = quantized(x, 0.1);
    args.y = quantized(x, s->scale);
    args.y.data = y;
    EXPECT(normkit_forward(s->op, &args, NULL) == NORMKIT_OK);
}

/* Before it is rounded. */
static double exact_steps(const square *s, int group, int member) {
    double x[SIDE], mean = 0, var = 0;
    for (int i = 0; i < SIDE; i++) {
        x[i] = 0.1 * ((s->by_row ? s->x[group][i] : s->x[i][group]) ^ flip_of(s->type));
        mean += x[i] / SIDE;
    }
    for (int i = 0; i < SIDE; i++) var += (x[i] - mean) * (x[i] - mean) / SIDE;
    int parameter = s->along_rows ? member : group;
    double y =
        (x[member] - mean) / sqrt(var + s->op.eps) * s->gamma[parameter] + s->beta[parameter];
    if (isnan(y)) return ZERO_POINT;
    if (s->op.activation.kind) y = fmin(s->op.activation.b, fmax(s->op.activation.a, y));
    return fmin(255, fmax(0, y / s->scale + ZERO_POINT));
}

static void check_square(const float *odd, int form, double least_y) {
    square s = {.type = form % 2 ? NORMKIT_S8 : NORMKIT_U8,
                .by_row = form / 2 % 2,
                .along_rows = form / 4,
                .scale = odd[2]};
    describe_case("form %d, with a gamma of %g and a beta of %g", form, odd[0], odd[1]);
    s.op = s.along_rows ? normkit_layer_norm() : normkit_instance_norm();
    if (least_y > -INFINITY) s.op.activation = normkit_clamp(least_y, INFINITY);
    rng r = rng_of(case_seed(), 0);
    for (int i = 0; i < SIDE; i++) {
        for (int j = 0; j < SIDE; j++) s.x[i][j] = (uint8_t)random_below(&r, 256);
        s.gamma[i] = (float)(40 * s.scale * random_bell(&r));
        s.beta[i] = (float)(20 * s.scale * random_bell(&r));
    }
    uint8_t ordinary[SIDE][SIDE], y[SIDE][SIDE];
    normalize(&s, ordinary);
    s.gamma[ODD] = odd[0];
    s.beta[ODD] = odd[1];
    normalize(&s, y);
    for (int group = 0; group < SIDE; group++) {
        for (int member = 0; member < SIDE; member++) {
            int row = s.by_row ? group : member, column = s.by_row ? member : group;
            double wanted = exact_steps(&s, group, member);
            int found = y[row][column] ^ flip_of(s.type);
            /* 8u of the terms, which are under 10^6 steps wherever y is in range. */
            bool is_odd = (s.along_rows ? member : group) == ODD;
            if (!(fabs(found - wanted) <= 0.5 + (is_odd ? 0.5 : 1e-3)))
                fail("element %d of group %d is %d, not %g", member, group, found, wanted);
            if (!is_odd) EXPECT(y[row][column] == ordinary[row][column]);
        }
    }
}

/* A constant group gives beta, in any rounding mode, and if its gamma sends it to f64. */
static void check_constant(float gamma, int mode) {
    describe_case("constant groups with a gamma of %g, in mode %d", gamma, mode);
    uint8_t x[256][4], y[256][4];
    for (int step = 0; step < 256; step++) memset(x[step], step, sizeof *x);
    const float beta = 5.25F / 0x1p13F;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = quantized(normkit_matrix(x, NORMKIT_U8, 256, 4), 0.1),
                                 .y = quantized(normkit_matrix(y, NORMKIT_U8, 256, 4), 0x1p-13),
                                 .gamma = normkit_scalar(&gamma, NORMKIT_F32),
                                 .beta = normkit_scalar(&beta, NORMKIT_F32)};
    fesetround(mode);
    normkit_status status = normkit_forward(normkit_layer_norm(), &args, NULL);
    fesetround(FE_TONEAREST);
    EXPECT(status == NORMKIT_OK);
    for (int step = 0; step < 256; step++)
        if (fabs(y[step][0] - ZERO_POINT - 5.25) > (mode == FE_TONEAREST ? 0.5 : 1))
            fail("the step %d gives %d", step, y[step][0]);
}

/* Nor may f32 round a beta that is nearly halfway between two steps to the other. The forms take
 * the rows kernel, and tiles with crossed and with folded parameters. */
static void check_halves(int form, double scale) {
    describe_case("constant groups in form %d, with betas near halves of %g", form, scale);
    enum { MOST = 100 };
    const int64_t side = form % 4 ? SIDE : MOST, shape[] = {1, side, side};
    normkit_dtype type = form / 4 ? NORMKIT_S8 : NORMKIT_U8;
    uint8_t x[MOST * MOST], y[MOST * MOST];
    memset(x, 77, sizeof x);
    float beta[MOST];
    for (int i = 0; i < MOST; i++) beta[i] = (float)((i - 20 + (i % 3 ? 0.5 : 0.25)) * scale);
    normkit_view view =
        (form % 4 == 2 ? normkit_channels_last : normkit_contiguous)(x, type, 3, shape);
    normkit_forward_args args = {.size = sizeof args,
                                 .x = quantized(view, 0.1),
                                 .y = quantized(view, scale),
                                 .beta = normkit_vector(beta, NORMKIT_F32, side)};
    args.y.data = y;
    normkit_op op = form % 4 == 3 ? normkit_instance_norm() : normkit_layer_norm();
    EXPECT(normkit_forward(op, &args, NULL) == NORMKIT_OK);
    for (int64_t i = 0; i < side * side; i++) {
        double wanted = rint(beta[form % 4 < 2 ? i % side : i / side] / scale) + ZERO_POINT;
        if ((y[i] ^ flip_of(type)) == wanted) continue;
        fail("element %d is %d, not %g", (int)i, y[i] ^ flip_of(type), wanted);
        return;
    }
}

/* The largest steps, whose squares fill 32 bits soonest. */
static void check_long_row(normkit_dtype type, int64_t length) {
    describe_case("a row of %g %s", (double)length, normkit_dtype_name(type));
    uint8_t *x = allocate(length, 1);
    memset(x, 255 ^ flip_of(type), (size_t)length);
    x[length / 2] = x[length - 1] = (uint8_t)(245 ^ flip_of(type));
    double mean = NAN, var = NAN, share = 2 / (double)length;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = quantized(normkit_matrix(x, type, 1, length), 1),
                                 .saved.mean = normkit_vector(&mean, NORMKIT_F64, 1),
                                 .saved.var = normkit_vector(&var, NORMKIT_F64, 1)};
    EXPECT(normkit_forward(normkit_layer_norm(), &args, NULL) == NORMKIT_OK);
    EXPECT(fabs(mean - (255 - ZERO_POINT - 10 * share)) < 1e-10);
    EXPECT(fabs(var / (100 * share * (1 - share)) - 1) < 1e-8);
    free(x);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int form = 0; form < 8; form++) {
        for (int i = 0; i < 2 * COUNT_OF(odd_parameters); i++)
            if (next_case()) check_square(odd_parameters[i / 2], form, i % 2 ? 0 : -INFINITY);
        if (next_case()) check_square((const float[]){1, 0, 0.05F}, form, 1e12);
    }
#ifdef FE_UPWARD
    const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
#else
    const int modes[] = {FE_TONEAREST};
#endif
    const float gammas[] = {1, 1e4F, 1e35F, 1e38F};
    for (int i = 0; i < COUNT_OF(modes) * COUNT_OF(gammas); i++)
        if (next_case()) check_constant(gammas[i % COUNT_OF(gammas)], modes[i / COUNT_OF(gammas)]);
    const double scales[] = {0.1, 0.03, 0.25, 7e-9};
    for (int i = 0; i < 8 * COUNT_OF(scales); i++)
        if (next_case()) check_halves(i % 8, scales[i / 8]);
    const int64_t lengths[] = {63, 64, 127, 128, 191, 32767, 100001, 5000003};
    for (int i = 0; i < 2 * COUNT_OF(lengths); i++)
        if (next_case()) check_long_row(i % 2 ? NORMKIT_S8 : NORMKIT_U8, lengths[i / 2]);
    return finish_tests();
}
