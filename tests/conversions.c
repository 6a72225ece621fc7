/* Loads and stores of the narrow types: every value, every tie, and saturation. */
#include "fixture.h"
#include "harness.h"

#include <inttypes.h>
#include <math.h>

/* Ways to make y equal x, which between them reach the loops that convert. */
typedef enum route { ALONG_A_ROW, ACROSS_COLUMNS, STRIDED, THROUGH_GAMMA, ROUTES } route;

static const char *const route_names[ROUTES] = {"along a row", "across columns", "strided",
                                                "through gamma"};

static tensor vector_for(route way, normkit_view model, int64_t length) {
    normkit_view view = normkit_vector(NULL, model.dtype, length);
    if (is_quantized(model.dtype)) view = normkit_quantized(view, model.scale, model.zero_point);
    return tensor_make(laid_out(view, way == STRIDED ? SLICED : DENSE, 0), GUARD_AFTER,
                       model.dtype);
}

static normkit_view of_type(normkit_dtype dtype) { return (normkit_view){.dtype = dtype}; }

static void convert(route way, const normkit_view *from, const normkit_view *to) {
    const double zero = 0;
    const double one = 1;
    normkit_op op = normkit_layer_norm();
    if (way == ACROSS_COLUMNS) op.axes = normkit_axes_of(0, NULL);
    normkit_forward_args args = {.size = sizeof args,
                                 .x = *from,
                                 .y = *to,
                                 .given = {.mean = normkit_scalar(&zero, NORMKIT_F64),
                                           .rstd = normkit_scalar(&one, NORMKIT_F64)}};
    tensor ones = {0};
    if (way == THROUGH_GAMMA) {
        /* Data of y's type takes the paths that have no tile; f64 values need f64 data. */
        bool narrow = from->dtype != NORMKIT_F64 && !is_quantized(to->dtype);
        ones = vector_for(way, of_type(narrow ? to->dtype : parameter_type(from->dtype)),
                          from->shape[0]);
        fill(&ones.view, 1);
        args.x = ones.view;
        args.gamma = *from;
    }
    EXPECT(tested_backend.forward(op, &args, NULL) == NORMKIT_OK);
    tensor_free(&ones);
}

static double at(const tensor *t, int64_t i) {
    return (double)load(&t->view, i * t->view.strides[0]);
}
static void put(const tensor *t, int64_t i, double value) {
    store(&t->view, i * t->view.strides[0], value);
}

static bool expect_value(const tensor *from, const tensor *to, int64_t i, double expected) {
    if (at(to, i) == expected || (isnan(at(to, i)) && isnan(expected))) return true;
    fail("element %" PRId64 ": %a became %a, not %a", i, at(from, i), at(to, i), expected);
    return false;
}

static void describe(const char *what, normkit_dtype from, normkit_dtype to, route way) {
    describe_case("%s: %s to %s, %s", what, normkit_dtype_name(from), normkit_dtype_name(to),
                  route_names[way]);
}

/* Each bit pattern of a type of one or two bytes. */
static void check_every_value(normkit_view model, normkit_dtype to_type, route way) {
    describe("every value", model.dtype, to_type, way);
    int64_t count = element_size(model.dtype) == 1 ? 256 : 65536;
    tensor from = vector_for(way, model, count);
    tensor to = vector_for(way, of_type(to_type), count);
    for (int64_t i = 0; i < count; i++) {
        void *element = element_at(&from.view, i * from.view.strides[0]);
        if (count == 256) {
            *(uint8_t *)element = (uint8_t)i;
        } else {
            *(uint16_t *)element = (uint16_t)i;
        }
    }
    convert(way, &from.view, &to.view);
    for (int64_t i = 0; i < count; i++) {
        /* An infinite gamma times a mean of 0 may be NaN. */
        if (way == THROUGH_GAMMA && isinf(at(&from, i))) continue;
        if (!expect_value(&from, &to, i, round_to(to_type, at(&from, i)))) break;
    }
    tensor_free(&to);
    tensor_free(&from);
}

static double value_of_bits(normkit_dtype dtype, int bits) {
    uint16_t pattern = (uint16_t)bits;
    return (double)load(&(normkit_view){.data = &pattern, .dtype = dtype}, 0);
}

/* The tie itself for a side of 0, else the nearest number of the type that is nearer to 0 or
 * further from it. From f64, a rounding by way of f32 would turn those into ties. */
static double beside(normkit_dtype dtype, double tie, int side) {
    return tie + side * copysign(2 * (double)half_ulp(dtype, tie), tie);
}

static void check_float_ties(normkit_dtype from_type, normkit_dtype to_type, route way) {
    describe("every tie", from_type, to_type, way);
    int finite_values = to_type == NORMKIT_F16 ? 0x7C00 : 0x7F80;
    int64_t count = 6 * (int64_t)finite_values;
    tensor from = vector_for(way, of_type(from_type), count);
    tensor to = vector_for(way, of_type(to_type), count);
    for (int i = 0; i < count; i++) {
        double below = value_of_bits(to_type, i / 6);
        double tie = below + (double)half_ulp(to_type, below);
        put(&from, i, beside(from_type, i % 2 ? -tie : tie, i / 2 % 3 - 1));
    }
    convert(way, &from.view, &to.view);
    for (int i = 0; i < count; i++) {
        int side = i / 2 % 3 - 1;
        int bits = i / 6 + (side > 0 || (side == 0 && i / 6 % 2));
        double expected = value_of_bits(to_type, i % 2 ? bits | 0x8000 : bits);
        /* This holds the tests' own rounding to the same table. */
        if (!EXPECT(round_to(to_type, at(&from, i)) == expected)) break;
        if (!expect_value(&from, &to, i, expected)) break;
    }
    tensor_free(&to);
    tensor_free(&from);
}

/* Ties go to the even step from the zero point, whether that is odd or even. */
static void check_quantized_store(normkit_dtype from_type, normkit_view model, route way) {
    describe("ties and saturation", from_type, model.dtype, way);
    const double extremes[] = {NAN,    3e38, -3e38, 0x1p31,   -0x1p31,
                               0x1p32, 1e5,  -1e5,  INFINITY, -INFINITY};
    int lowest = (int)lowest_of(model.dtype) - model.zero_point;
    int largest = (int)largest_of(model.dtype) - model.zero_point;
    int ties = 3 * (largest - lowest + 4);
    int count = ties + COUNT_OF(extremes) - (way == THROUGH_GAMMA ? 2 : 0);
    tensor from = vector_for(way, of_type(from_type), count);
    tensor to = vector_for(way, model, count);
    for (int i = 0; i < count; i++) {
        int below = lowest - 2 + i / 3;
        put(&from, i,
            i < ties ? beside(from_type, (below + 0.5) * model.scale, i % 3 - 1)
                     : extremes[i - ties]);
    }
    convert(way, &from.view, &to.view);
    for (int i = 0; i < count; i++) {
        double steps = isnan(at(&from, i)) ? 0 : rint(at(&from, i) / model.scale);
        if (!expect_value(&from, &to, i, fmin(fmax(steps, lowest), largest) * model.scale)) break;
    }
    EXPECT(padding_intact(&to));
    tensor_free(&to);
    tensor_free(&from);
}

static double f8_value(const normkit_view *model, int bits) {
    uint8_t pattern = (uint8_t)bits;
    normkit_view view = *model;
    view.data = &pattern;
    return load_narrow(&view, 0);
}

/* Every finite value, the tie above it and both sides of that tie, with either sign. Past the
 * largest value all saturates. */
static void check_f8_store(normkit_dtype from_type, normkit_view model, route way) {
    describe("values, ties and saturation", from_type, model.dtype, way);
    const double extremes[] = {NAN, 3e38, -3e38, 1e-40, INFINITY, -INFINITY};
    int last = model.dtype == NORMKIT_F8_E4M3FN ? 0x7E : 0x7B, ties = 8 * (last + 1);
    const int extreme_bits[] = {0x7F, last, last | 0x80, 0, last, last | 0x80};
    int count = ties + COUNT_OF(extremes) - (way == THROUGH_GAMMA ? 2 : 0);
    tensor from = vector_for(way, of_type(from_type), count);
    tensor to = vector_for(way, model, count);
    for (int i = 0; i < ties; i++) {
        double value = f8_value(&model, i / 8);
        double tie = value + (double)half_ulp(model.dtype, value / model.scale) * model.scale;
        if (i / 2 % 4) value = beside(from_type, tie, i / 2 % 4 - 2);
        put(&from, i, i % 2 ? -value : value);
    }
    for (int i = ties; i < count; i++) put(&from, i, extremes[i - ties]);
    convert(way, &from.view, &to.view);
    for (int i = 0; i < count; i++) {
        int side = i / 2 % 4 - 2, bits = i / 8;
        bits += bits < last && (side > 0 || (side == 0 && bits % 2));
        bits = i < ties ? bits | (i % 2) << 7 : extreme_bits[i - ties];
        if (!expect_value(&from, &to, i, f8_value(&model, bits))) break;
    }
    EXPECT(padding_intact(&to));
    tensor_free(&to);
    tensor_free(&from);
}

static void check_route(route way) {
    static const normkit_view quantized[] = {
        {.dtype = NORMKIT_S8, .scale = 0.25, .zero_point = 0},
        {.dtype = NORMKIT_S8, .scale = 2, .zero_point = -127},
        {.dtype = NORMKIT_U8, .scale = 0.125, .zero_point = 128},
        {.dtype = NORMKIT_U8, .scale = 1, .zero_point = 255},
        {.dtype = NORMKIT_S16, .scale = 0x1p-10, .zero_point = 12345}};
    for (normkit_dtype narrow = NORMKIT_F16; narrow <= NORMKIT_BF16; narrow++) {
        for (int type = 0; type < FLOAT_TYPES; type++) {
            if (next_sampled_case()) check_every_value(of_type(narrow), float_types[type], way);
        }
        if (next_sampled_case()) check_float_ties(NORMKIT_F32, narrow, way);
        if (next_sampled_case()) check_float_ties(NORMKIT_F64, narrow, way);
    }
    for (int i = 0; i < 8; i++) {
        normkit_view model = {.dtype = NORMKIT_F8_E4M3FN + i % 2, .scale = i / 2 % 2 ? 0.25 : 1};
        if (next_case()) check_every_value(model, NORMKIT_F32 + i / 4, way);
        if (next_case()) check_f8_store(NORMKIT_F32 + i / 4, model, way);
    }
    for (int i = 0; i < COUNT_OF(quantized); i++) {
        for (normkit_dtype dtype = NORMKIT_F32; dtype <= NORMKIT_F64; dtype++) {
            bool short_list = element_size(quantized[i].dtype) == 1;
            if (short_list ? next_case() : next_sampled_case())
                check_every_value(quantized[i], dtype, way);
            if (short_list ? next_case() : next_sampled_case())
                check_quantized_store(dtype, quantized[i], way);
        }
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (route way = ALONG_A_ROW; way < ROUTES; way++) check_route(way);
    return finish_tests();
}
