/* Reads, writes and rounds single elements of any type, independently of the library. */
#include "element.h"

const element_format element_formats[] = {
    [NORMKIT_F32] = {4, -FLT_MAX, FLT_MAX, FLT_MIN, 0x1p-24},
    [NORMKIT_F64] = {8, -DBL_MAX, DBL_MAX, DBL_MIN, 0x1p-53},
    [NORMKIT_F16] = {2, -65504, 65504, 0x1p-14, 0x1p-11},
    [NORMKIT_BF16] = {2, -0x1.FEp127, 0x1.FEp127, FLT_MIN, 0x1p-8},
    [NORMKIT_S8] = {1, INT8_MIN, INT8_MAX, 0, 0},
    [NORMKIT_U8] = {1, 0, UINT8_MAX, 0, 0},
    [NORMKIT_S16] = {2, INT16_MIN, INT16_MAX, 0, 0},
    [NORMKIT_BOOL] = {1, 0, UINT8_MAX, 0, 0},
    [NORMKIT_F8_E4M3FN] = {1, -448, 448, 0x1p-6, 0x1p-4},
    [NORMKIT_F8_E5M2] = {1, -57344, 57344, 0x1p-14, 0x1p-3},
};

double round_to(normkit_dtype dtype, double value) {
    if (dtype == NORMKIT_F64 || !isfinite(value)) return value;
    if (dtype == NORMKIT_F32) return (float)value;
    double step = (double)(2 * half_ulp(dtype, value));
    double rounded = rint(value / step) * step;
    return fabs(rounded) > largest_of(dtype) ? copysign(INFINITY, value) : rounded;
}

typedef union single {
    float value;
    uint32_t bits;
} single;

static double decode_f16(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double magnitude = fraction * 0x1p-24;
    if (exponent == 31) {
        magnitude = fraction ? NAN : INFINITY;
    } else if (exponent > 0) {
        magnitude = (1024 + fraction) * 0x1p-25 * (1 << exponent);
    }
    return bits >> 15 ? -magnitude : magnitude;
}

/* `value` is already an f16. */
static uint16_t encode_f16(double value) {
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    single magnitude = {.value = (float)fabs(value)};
    if (!isfinite(value)) return (uint16_t)(sign | (isnan(value) ? 0x7E00 : 0x7C00));
    if (magnitude.value < 0x1p-14) return (uint16_t)(sign | (uint32_t)(magnitude.value * 0x1p24));
    return (uint16_t)(sign | ((magnitude.bits >> 13) - ((127 - 15) << 10)));
}

static double decode_f8(normkit_dtype dtype, int bits) {
    if (dtype == NORMKIT_F8_E5M2) return decode_f16((uint16_t)(bits << 8));
    int exponent = bits >> 3 & 15;
    int fraction = bits & 7;
    double magnitude = exponent ? (8 + fraction) * 0x1p-10 * (1 << exponent) : fraction * 0x1p-9;
    if ((bits & 0x7F) == 0x7F) magnitude = NAN;
    return bits >> 7 ? -magnitude : magnitude;
}

static int encode_f8(normkit_dtype dtype, double value) {
    if (isnan(value)) return 0x7F;
    double magnitude = round_to(dtype, fmin(fabs(value), largest_of(dtype)));
    int bits = 0;
    for (int step = 64; step; step /= 2) {
        if (decode_f8(dtype, bits + step) <= magnitude) bits += step;
    }
    return bits | (signbit(value) ? 0x80 : 0);
}

static int quantize(const normkit_view *view, double value) {
    if (isnan(value)) return view->zero_point;
    double level = rint(value / view->scale) + view->zero_point;
    return (int)fmin(fmax(level, lowest_of(view->dtype)), largest_of(view->dtype));
}

double load_narrow(const normkit_view *view, int64_t offset) {
    const void *at = element_at(view, offset);
    switch (view->dtype) {
    case NORMKIT_F16: return decode_f16(*(const uint16_t *)at);
    case NORMKIT_BF16: return (single){.bits = (uint32_t)(*(const uint16_t *)at) << 16}.value;
    case NORMKIT_S8: return (double)((*(const int8_t *)at - view->zero_point) * view->scale);
    case NORMKIT_U8: return (double)((*(const uint8_t *)at - view->zero_point) * view->scale);
    case NORMKIT_S16: return (double)((*(const int16_t *)at - view->zero_point) * view->scale);
    case NORMKIT_F8_E4M3FN:
    case NORMKIT_F8_E5M2: return decode_f8(view->dtype, *(const uint8_t *)at) * view->scale;
    default: return *(const uint8_t *)at;
    }
}

void store(const normkit_view *view, int64_t offset, double value) {
    void *at = element_at(view, offset);
    switch (view->dtype) {
    case NORMKIT_F32: *(float *)at = (float)value; break;
    case NORMKIT_F64: *(double *)at = value; break;
    case NORMKIT_F16: *(uint16_t *)at = encode_f16(round_to(NORMKIT_F16, value)); break;
    case NORMKIT_BF16: {
        single rounded = {.value = (float)round_to(NORMKIT_BF16, value)};
        *(uint16_t *)at = (uint16_t)(rounded.bits >> 16);
        break;
    }
    case NORMKIT_S8: *(int8_t *)at = (int8_t)quantize(view, value); break;
    case NORMKIT_U8: *(uint8_t *)at = (uint8_t)quantize(view, value); break;
    case NORMKIT_S16: *(int16_t *)at = (int16_t)quantize(view, value); break;
    case NORMKIT_F8_E4M3FN:
    case NORMKIT_F8_E5M2:
        *(uint8_t *)at = (uint8_t)encode_f8(view->dtype, value / view->scale);
        break;
    default: *(uint8_t *)at = (uint8_t)value; break;
    }
}
