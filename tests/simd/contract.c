/* Checks each function that simd.h lists against scalar arithmetic. */
#include "check.h"

#include "cpu/simd/simd.h"

#include <fenv.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#define IS_VECTOR_F32 (NORMKIT_TUNED && !NORMKIT_WIDE)

enum { REG_BYTES = sizeof(reg), TRIALS = 2000, UNTOUCHED = 0xa5 };

const char layer_header[] = NORMKIT_SIMD_HEADER;
#ifdef __AVX512BF16__
const bool layer_converts_bf16 = true;
#else
const bool layer_converts_bf16 = false;
#endif

typedef struct lanes {
    real at[REG_LANES];
} lanes;

static lanes lanes_of(reg v) {
    lanes result;
    reg_store(result.at, v);
    return result;
}

static void expect(const char *name, double found, double wanted) {
    if (!same_value(found, wanted)) fail("%s gave %a, not %a", name, found, wanted);
}

/* Each lane is, one time in three, a value that arithmetic treats specially. */
static lanes random_lanes(void) {
    static const real special[] = {0,
                                   1,
                                   INFINITY,
                                   NAN,
                                   NORMKIT_WIDE ? DBL_MAX : FLT_MAX,
                                   NORMKIT_WIDE ? DBL_TRUE_MIN : FLT_TRUE_MIN};
    lanes result;
    for (int i = 0; i < REG_LANES; i++) {
        uint64_t choice = random_bits() % (3 * sizeof special / sizeof *special);
        real size = choice % 3 ? (real)random_between(0, 4) : special[choice / 3];
        result.at[i] = random_bits() & 1 ? size : -size;
    }
    return result;
}

static void check_arithmetic(void) {
    lanes a = random_lanes(), b = random_lanes(), c = random_lanes(), d = random_lanes();
    reg ra = reg_load(a.at), rb = reg_load(b.at), rc = reg_load(c.at), rd = reg_load(d.at);
    for (int i = 0; i < REG_LANES; i++) {
        real x = a.at[i], y = b.at[i], z = c.at[i];
        expect("reg_splat", lanes_of(reg_splat(x)).at[i], x);
        expect("reg_add", lanes_of(reg_add(ra, rb)).at[i], (real)(x + y));
        expect("reg_sub", lanes_of(reg_sub(ra, rb)).at[i], (real)(x - y));
        expect("reg_mul", lanes_of(reg_mul(ra, rb)).at[i], (real)(x * y));
        expect("reg_div", lanes_of(reg_div(ra, rb)).at[i], (real)(x / y));
        expect("reg_abs", lanes_of(reg_abs(ra)).at[i], fabs((double)x));
        expect("reg_if_less", lanes_of(reg_if_less(ra, rb, rc, rd)).at[i], x < y ? z : d.at[i]);
        real found = lanes_of(reg_fma(ra, rb, rc)).at[i];
        real fused = _Generic(x, float : fmaf, double : fma)(x, y, z);
        if (!same_value(found, fused)) expect("reg_fma", found, (real)(x * y + z));
        if (isnan(x)) continue;
        /* Adding 0 hides which zero a layer takes for the smaller. */
        expect("reg_min", lanes_of(reg_min(ra, rb)).at[i] + 0.0, (x < y ? x : y) + 0.0);
        expect("reg_max", lanes_of(reg_max(ra, rb)).at[i] + 0.0, (x > y ? x : y) + 0.0);
    }
}

static void check_powers_of_two(void) {
    int bias = (NORMKIT_WIDE ? DBL_MAX_EXP : FLT_MAX_EXP) - 1;
    for (int n = -bias; n <= bias + 1; n++) {
        lanes exponents = {{0}};
        int lane = (n + bias) % REG_LANES;
        exponents.at[lane] = (real)n;
        lanes found = lanes_of(reg_power_of_two(reg_load(exponents.at)));
        real power = n == -bias ? 0 : n > bias ? INFINITY : (real)ldexp(1, n);
        for (int i = 0; i < REG_LANES; i++) {
            expect("reg_power_of_two", found.at[i], i == lane ? power : 1);
        }
    }
}

static real next_toward(real value, real target) {
    return NORMKIT_WIDE ? (real)nextafter(value, target) : nextafterf((float)value, (float)target);
}

/* Ties, their neighbours and other fractions, at every size that is allowed. */
static void check_whole_numbers(int mode) {
    lanes v;
    for (int i = 0; i < REG_LANES; i++) {
        double size = exp2(random_between(-3, 21.9));
        real tie = (real)(floor(size) + 0.5);
        const real choices[] = {(real)size, tie, next_toward(tie, 0), next_toward(tie, INFINITY)};
        v.at[i] = choices[random_bits() % 4] * (random_bits() & 1 ? 1.0F : -1.0F);
    }
    /* Volatile, so that the compiler cannot move the rounding out of its mode. */
    volatile lanes argument = v, result;
    if (fesetround(mode)) fail("rounding mode %d cannot be set", mode);
    lanes copy = argument;
    result = lanes_of(reg_round(reg_load(copy.at)));
    fesetround(FE_TONEAREST);
    for (int i = 0; i < REG_LANES; i++) {
        double found = result.at[i];
        if (found != floor(found) || v.at[i] < found - 0.5 || v.at[i] > found + 0.5)
            fail("reg_round(%a) gave %a in mode %d", v.at[i], found, mode);
    }
}

static void check_first(int count) {
    lanes v = random_lanes(), found = lanes_of(reg_first(reg_load(v.at), count));
    for (int i = 0; i < REG_LANES; i++) expect("reg_first", found.at[i], i < count ? v.at[i] : 0);
}

static void check_keep(void) {
    uint8_t *mask = fenced(0, REG_LANES, true);
    for (int i = 0; i < REG_LANES; i++) mask[i] = (uint8_t)(1U << random_bits() % 16);
    lanes v = random_lanes(), found = lanes_of(reg_keep(reg_load(v.at), mask));
    for (int i = 0; i < REG_LANES; i++) expect("reg_keep", found.at[i], mask[i] ? v.at[i] : 0);
}

/* The sum of the lanes as a balanced tree, which pairs near neighbours first or last. */
static real tree_sum(const real *values, bool neighbours_first) {
    real sums[REG_LANES];
    memcpy(sums, values, sizeof sums);
    for (int half = REG_LANES / 2; half; half /= 2) {
        for (int i = 0; i < half; i++) {
            sums[i] = neighbours_first ? sums[2 * i] + sums[2 * i + 1] : sums[i] + sums[i + half];
        }
    }
    return sums[0];
}

static void check_sum(void) {
    lanes v;
    for (int i = 0; i < REG_LANES; i++) v.at[i] = (real)random_between(-4, 1);
    real sum = reg_sum(reg_load(v.at));
    if (sum != tree_sum(v.at, true)) {
        expect("reg_sum", sum, tree_sum(v.at, false));
    }
}

static void randomize(uint8_t *bytes, int count) {
    for (int i = 0; i < count; i++) bytes[i] = (uint8_t)random_bits();
}

/* A load or a store of part of a register, right against a guard page. */
static void check_partial(int bytes, bool at_end) {
    uint8_t *memory = fenced(0, (size_t)bytes, at_end);
    uint8_t wanted[REG_BYTES] = {0}, found[REG_BYTES];
    randomize(wanted, bytes);
    reg_store(found, reg_load_bytes(memcpy(memory, wanted, (size_t)bytes), bytes));
    if (memcmp(found, wanted, REG_BYTES) != 0) fail("reg_load_bytes is wrong for %d", bytes);
    if (bytes) reg_store(found, reg_load_16((const void *)memory, bytes / 2));
    if (memcmp(found, wanted, REG_BYTES) != 0) fail("reg_load_16 is wrong for %d", bytes / 2);
    randomize(wanted, REG_BYTES);
    reg_store_bytes(memory, reg_load(wanted), bytes);
    if (memcmp(memory, wanted, (size_t)bytes) != 0) fail("reg_store_bytes is wrong for %d", bytes);
}

/* Each store that is allowed at `offset` from a cache line changes its own bytes and no others. */
static void check_stores(int offset, bool streams) {
    enum { SPAN = 3 * 64 };
    uint8_t *memory = fenced(0, SPAN, false), *source = fenced(1, SPAN, false), wanted[SPAN];
    for (int bytes = 0; bytes <= REG_BYTES; bytes += streams ? 16 : 2) {
        randomize(source + offset, REG_BYTES);
        memset(memory, UNTOUCHED, SPAN);
        memset(wanted, UNTOUCHED, SPAN);
        memcpy(wanted + offset, source + offset, (size_t)bytes);
        if (streams) {
            if (bytes == REG_BYTES) reg_stream(memory + offset, reg_load(source + offset));
            for (int done = 0; bytes < REG_BYTES && done < bytes; done += 16)
                reg_stream_16(memory + offset + done, source + offset + done);
            reg_stream_fence();
        } else if (bytes == REG_BYTES) {
            reg_store(memory + offset, reg_load(source + offset));
        } else {
            reg_store_bytes(memory + offset, reg_load_bytes(source + offset, bytes), bytes);
        }
        if (memcmp(memory, wanted, SPAN) != 0)
            fail("%s %d is wrong at %d", streams ? "stream" : "store", bytes, offset);
    }
}

#if !NORMKIT_WIDE

typedef struct half_type {
    const char *name;
    int fraction_bits, bias;
    unsigned infinity;
} half_type;

static const half_type f16 = {"f16", 10, 15, 0x7c00}, bf16 = {"bf16", 7, 127, 0x7f80};

/* Carries on past the largest value, so that the last tie is like the rest. */
static double half_magnitude(const half_type *type, unsigned bits) {
    int exponent = (int)(bits >> type->fraction_bits);
    unsigned unit = 1U << type->fraction_bits, significand = bits % unit + (exponent ? unit : 0);
    return ldexp(significand, (exponent ? exponent : 1) - type->bias - type->fraction_bits);
}

static double half_value(const half_type *type, unsigned bits) {
    unsigned size = bits & 0x7fff;
    if (size > type->infinity) return NAN;
    return copysign(size < type->infinity ? half_magnitude(type, size) : INFINITY,
                    bits & 0x8000 ? -1 : 1);
}

static void check_widening(const half_type *type) {
    uint16_t *halves = fenced(0, REG_BYTES, true);
    for (unsigned first = 0; first <= UINT16_MAX; first += 2 * REG_LANES) {
        for (unsigned i = 0; i < 2 * REG_LANES; i++) halves[i] = (uint16_t)(first + i);
        for (int half = 0; half < 2; half++) {
            const uint16_t *from = halves + half * REG_LANES;
            lanes found = lanes_of(type == &f16 ? reg_load_f16(from) : reg_load_bf16(halves, half));
            for (int i = 0; i < REG_LANES; i++)
                expect(type->name, found.at[i], half_value(type, from[i]));
        }
    }
}

/* `size` rounds to `bits`, and its negative likewise. Each call uses the next pair of lanes. */
static void expect_rounding(const half_type *type, float size, unsigned bits) {
    static unsigned turn;
    unsigned lane = turn++ % (2 * REG_LANES), other = (lane + 1) % (2 * REG_LANES);
    float values[2 * REG_LANES] = {0};
    uint16_t found[2 * REG_LANES];
    values[lane] = size;
    values[other] = -size;
    reg low = reg_load(values), high = reg_load(values + REG_LANES);
    reg_store(found, type == &f16 ? reg_pack_f16(low, high) : reg_pack_bf16(low, high));
    bool right = isnan(size)
                     ? isnan(half_value(type, found[lane])) && isnan(half_value(type, found[other]))
                     : found[lane] == bits && found[other] == (bits | 0x8000);
    if (!right) fail("%a as %s is %x, not %x", size, type->name, found[lane], bits);
#if REG_STORES_F16
    uint16_t half[REG_LANES];
    reg_store_f16(half, low);
    for (int i = 0; type == &f16 && i < REG_LANES; i++) expect("reg_store_f16", half[i], found[i]);
#endif
#if REG_PACKS_ALTERNATE
    if (type == &f16) return;
    uint16_t alternate[2 * REG_LANES];
    reg_store(alternate, reg_pack_alternate_bf16(low, high));
    for (int i = 0; i < 2 * REG_LANES; i++)
        if (alternate[i] != found[i % 2 * REG_LANES + i / 2])
            fail("%a has other bits from reg_pack_alternate_bf16, at %d", size, i);
#endif
}

static void check_rounding(const half_type *type) {
    for (unsigned bits = 0; bits < type->infinity; bits++) {
        double value = half_magnitude(type, bits);
        float tie = (float)((value + half_magnitude(type, bits + 1)) / 2);
        expect_rounding(type, (float)value, bits);
        expect_rounding(type, nextafterf((float)value, INFINITY), bits);
        expect_rounding(type, nextafterf(tie, 0), bits);
        expect_rounding(type, tie, bits + bits % 2);
        expect_rounding(type, nextafterf(tie, INFINITY), bits + 1);
    }
    for (int exponent = type->bias + 1; exponent <= FLT_MAX_EXP; exponent++) {
        expect_rounding(type, ldexpf(1.5F, exponent), type->infinity);
    }
    expect_rounding(type, FLT_MAX, type->infinity);
    /* Payloads that fill from the top, up to the one whose rounding would carry furthest. */
    for (int zeros = 0; zeros <= 22; zeros++) {
        uint32_t bits = UINT32_C(0x7fffffff) >> zeros << zeros;
        float quiet_nan;
        memcpy(&quiet_nan, &bits, sizeof bits);
        expect_rounding(type, quiet_nan, type->infinity + 1);
    }
}

/* An f16 subnormal is a normal f32, so flushing subnormals to zero must change nothing. */
static void check_flushing(void) {
#ifdef __SSE2__
    enum { FLUSH_INPUTS = 0x40, FLUSH_RESULTS = 0x8000 };
    unsigned saved = _mm_getcsr();
    _mm_setcsr(saved | FLUSH_INPUTS | FLUSH_RESULTS);
    check_widening(&f16);
    check_rounding(&f16);
    _mm_setcsr(saved);
#endif
}

enum { DREG_LANES = REG_LANES / 2 };

static double lane_of(dreg v, int lane) {
    double *doubles = fenced(2, REG_BYTES, true);
    dreg_store(doubles, v);
    return doubles[lane];
}

static void check_doubles(void) {
    lanes v = random_lanes();
    float *floats = memcpy(fenced(0, REG_BYTES / 2, true), v.at, REG_BYTES / 2);
    double *wholes = fenced(1, REG_BYTES, true), sum = 0;
    for (int i = 0; i < DREG_LANES; i++) sum += wholes[i] = (double)(random_bits() >> 20);
    dreg low = dreg_low(reg_load(v.at)), high = dreg_high(reg_load(v.at)), c = dreg_load(wholes);
    expect("dreg_sum", dreg_sum(c), sum);
    for (int i = 0; i < DREG_LANES; i++) {
        double a = v.at[i], b = v.at[DREG_LANES + i];
        expect("dreg_splat", lane_of(dreg_splat(a), i), a);
        expect("dreg_low", lane_of(low, i), a);
        expect("dreg_high", lane_of(high, i), b);
        expect("dreg_load", lane_of(c, i), wholes[i]);
        expect("dreg_load_f32", lane_of(dreg_load_f32(floats), i), a);
        expect("dreg_add", lane_of(dreg_add(low, c), i), a + wholes[i]);
        expect("dreg_mul", lane_of(dreg_mul(low, c), i), a * wholes[i]);
        /* A product of floats is exact, so fusing makes no difference. */
        expect("dreg_fma", lane_of(dreg_fma(low, high, c), i), a * b + wholes[i]);
    }
}

/* The terms differ in size, so another order of adding gives other bits. */
static void check_transposed_sums(void) {
    dreg rows[DREG_LANES];
    for (int row = 0; row < DREG_LANES; row++) {
        double terms[DREG_LANES];
        for (int i = 0; i < DREG_LANES; i++)
            terms[i] = random_between(-1, 1) * exp2(random_between(0, 8));
        rows[row] = dreg_load(terms);
    }
    for (int row = 0; row < DREG_LANES; row++)
        expect("dreg_sums", lane_of(dreg_sums(rows), row), dreg_sum(rows[row]));
}

#endif
#if IS_VECTOR_F32

/* One term is 1 and the others too small to change it, so a chain would lose more than a tree. A
 * row's sum must not depend on its place among the rows. */
static void check_row_sums(void) {
    reg rows[REG_LANES], turned[REG_LANES];
    double exact[REG_LANES];
    for (int row = 0; row < REG_LANES; row++) {
        lanes terms;
        double size = random_bits() & 1 ? 0x1p-24 : 1;
        for (int i = 0; i < REG_LANES; i++) terms.at[i] = (float)(size * random_between(0.8, 1));
        terms.at[random_bits() % REG_LANES] = 1;
        exact[row] = 0;
        for (int i = 0; i < REG_LANES; i++) exact[row] += terms.at[i];
        rows[row] = turned[(row + 1) % REG_LANES] = reg_load(terms.at);
    }
    lanes sums = lanes_of(reg_sums(rows)), moved = lanes_of(reg_sums(turned));
    for (int row = 0; row < REG_LANES; row++) {
        if (!(fabs(sums.at[row] - exact[row]) <= log2(REG_LANES) * 0x1p-24 * exact[row]))
            fail("reg_sums gave %a, not about %a", sums.at[row], exact[row]);
        expect("reg_sums in another lane", moved.at[(row + 1) % REG_LANES], sums.at[row]);
    }
}

static void check_arithmetic_on_doubles(void) {
    lanes v = random_lanes();
    double first[DREG_LANES], second[DREG_LANES], third[DREG_LANES];
    for (int i = 0; i < DREG_LANES; i++) {
        first[i] = v.at[i] * random_between(0.5, 2);
        second[i] = random_bits() % 8 ? v.at[DREG_LANES + i] : first[i];
        third[i] = random_between(-1, 1);
    }
    dreg a = dreg_load(first), b = dreg_load(second), c = dreg_load(third);
    float *floats = fenced(0, REG_BYTES / 2, true);
    dreg_store_f32(floats, a);
    unsigned less = 0;
    for (int i = 0; i < DREG_LANES; i++) {
        double x = first[i], y = second[i];
        less |= (unsigned)(x < y) << i;
        expect("dreg_sub", lane_of(dreg_sub(a, b), i), x - y);
        expect("dreg_div", lane_of(dreg_div(a, b), i), x / y);
        expect("dreg_sqrt", lane_of(dreg_sqrt(a), i), sqrt(x));
        expect("dreg_abs", lane_of(dreg_abs(a), i), fabs(x));
        expect("dreg_if_less", lane_of(dreg_if_less(a, b, c, a), i), x < y ? third[i] : x);
        expect("reg_narrowed", lane_of(dreg_low(reg_narrowed(a, c)), i), (float)x);
        expect("reg_narrowed", lane_of(dreg_high(reg_narrowed(a, c)), i), (float)third[i]);
        expect("dreg_store_f32", floats[i], (float)x);
        if (!isnan(x)) expect("dreg_max", lane_of(dreg_max(a, b), i) + 0.0, (x > y ? x : y) + 0.0);
    }
    expect("dreg_less", dreg_less(a, b), less);

    lanes w = random_lanes(), roots = lanes_of(reg_sqrt(reg_load(v.at)));
    less = 0;
    for (int i = 0; i < REG_LANES; i++) {
        less |= (unsigned)(v.at[i] < w.at[i]) << i;
        expect("reg_sqrt", roots.at[i], sqrtf(v.at[i]));
    }
    expect("reg_less", reg_less(reg_load(v.at), reg_load(w.at)), less);
#if REG_HAS_ROOT_ESTIMATE
    lanes estimates = lanes_of(reg_estimate_inverse_root(reg_abs(reg_load(v.at))));
    for (int i = 0; i < REG_LANES; i++)
        if (isnormal(v.at[i]))
            expect("reg_estimate_inverse_root",
                   fabs(estimates.at[i] * sqrt(fabs((double)v.at[i])) - 1) <= 0x1p-14, 1);
#endif
}

static void check_pair_loads(void) {
    for (int step = -6; step <= 6; step++) {
        double values[12 * DREG_LANES], *from = values + 6 * DREG_LANES;
        for (int i = 0; i < 12 * DREG_LANES; i++) values[i] = random_between(-1, 1);
        dreg first, second;
        dreg_load_pairs(from, step, &first, &second);
        for (int i = 0; i < DREG_LANES; i++) {
            expect("dreg_load_pairs", lane_of(first, i), from[i * step]);
            expect("dreg_load_pairs", lane_of(second, i), from[i * step + 1]);
        }
    }
}

static void check_alternate_loads(void) {
    uint16_t *halves = fenced(0, REG_BYTES, true);
    randomize((uint8_t *)halves, REG_BYTES);
    for (int odd = 0; odd < 2; odd++) {
        lanes found = lanes_of(reg_load_alternate_bf16(halves, odd));
        for (int i = 0; i < REG_LANES; i++)
            expect("reg_load_alternate_bf16", found.at[i], half_value(&bf16, halves[2 * i + odd]));
    }
}

#if REG_HAS_BF16

/* Only a subnormal may differ from reg_pack_bf16, and then it shows as a zero. */
static void check_hasty_pack(void) {
    float values[2 * REG_LANES];
    uint16_t before[2 * REG_LANES], found[2 * REG_LANES], wanted[2 * REG_LANES];
    uint16_t least[2 * REG_LANES];
    for (int i = 0; i < 2 * REG_LANES; i++) {
        float scale = random_bits() % REG_LANES ? 1 : random_bits() % 2 ? 0x1p-127F : 0;
        values[i] = (float)random_between(-4, 4) * scale;
        before[i] = (uint16_t)random_bits() & 0x7fff;
    }
    reg low = reg_load(values), high = reg_load(values + REG_LANES);
    reg bits = reg_pack_bf16_flushing(low, high);
    reg_store(found, bits);
    reg_store(wanted, reg_pack_bf16(low, high));
    reg_store(least, reg_least_bf16(reg_load(before), bits));
    bool any_zero = false;
    for (int i = 0; i < 2 * REG_LANES; i++) {
        bool normal = fabsf(values[i]) >= FLT_MIN;
        int size = found[i] & 0x7fff;
        any_zero |= !normal;
        expect("reg_pack_bf16_flushing", found[i], normal ? wanted[i] : wanted[i] & 0x8000);
        expect("reg_least_bf16", least[i], size < before[i] ? size : before[i]);
    }
    expect("reg_has_zero_bf16", reg_has_zero_bf16(bits), any_zero);
}

/* Sizes are from 2^-7 to 2, so nothing is subnormal. Either product may be added first. */
static void check_dot(void) {
    uint16_t a[2 * REG_LANES], b[2 * REG_LANES];
    lanes sums;
    for (int i = 0; i < 2 * REG_LANES; i++) {
        a[i] = (uint16_t)(0x3c00 | (random_bits() & 0x83ff));
        b[i] = (uint16_t)(0x3c00 | (random_bits() & 0x83ff));
        sums.at[i / 2] = (float)random_between(-4, 4);
    }
    lanes found = lanes_of(reg_dot_bf16(reg_load(a), reg_load(b), reg_load(sums.at)));
    for (int i = 0; i < REG_LANES; i++) {
        float even = (float)(half_value(&bf16, a[2 * i]) * half_value(&bf16, b[2 * i]));
        float odd = (float)(half_value(&bf16, a[2 * i + 1]) * half_value(&bf16, b[2 * i + 1]));
        if (found.at[i] != sums.at[i] + even + odd)
            expect("reg_dot_bf16", found.at[i], sums.at[i] + odd + even);
    }
}

#endif

#if REG_TRANSPOSES
static void check_fours(void) {
    enum { STEP = 7 };
    float values[4 * STEP];
    for (int i = 0; i < 4 * STEP; i++) values[i] = (float)random_between(-1, 1);
    reg a = reg_load_fours(values, STEP), b = reg_load_fours(values + 1, STEP);
    for (int i = 0; i < REG_LANES; i++) {
        const float *four = values + i / 4 * STEP;
        expect("reg_load_fours", lanes_of(a).at[i], four[i % 4]);
        for (int upper = 0; upper < 2; upper++)
            expect("reg_mix_fours", lanes_of(reg_mix_fours(a, b, upper)).at[i],
                   four[2 * upper + i % 4 / 2 + i % 2]);
    }
}
#endif

static void check_loads_of_8_bits(void) {
    uint8_t *bytes = fenced(0, REG_LANES, true);
    randomize(bytes, REG_LANES);
    lanes as_signed = lanes_of(reg_load_8(bytes, 0x80)),
          as_unsigned = lanes_of(reg_load_8(bytes, 0));
    for (int i = 0; i < REG_LANES; i++) {
        expect("reg_load_8", as_signed.at[i], 0x1p23 + (bytes[i] ^ 0x80));
        expect("reg_load_8", as_unsigned.at[i], 0x1p23 + bytes[i]);
        expect("reg_convert_8", lanes_of(reg_convert_8(bytes, true)).at[i],
               (bytes[i] ^ 0x80) - 128);
        expect("reg_convert_8", lanes_of(reg_convert_8(bytes, false)).at[i], bytes[i]);
    }
}

#if REG_PACKS_BY_FOURS
static void check_bytes_by_fours(void) {
    uint8_t bytes[REG_BYTES], again[REG_BYTES];
    randomize(bytes, REG_BYTES);
    reg quarters[4];
    for (int part = 0; part < 4; part++) {
        reg raised = reg_unpack_by_fours(reg_load(bytes), part);
        for (int i = 0; i < REG_LANES; i++)
            expect("reg_unpack_by_fours", lanes_of(raised).at[i],
                   0x1p23 + bytes[i / 4 * 16 + part * 4 + i % 4]);
        quarters[part] = reg_sub(raised, reg_splat(0x1p23F + 7));
    }
    reg_store(again, reg_pack_by_fours(quarters, 7, false));
    for (int i = 0; i < REG_BYTES; i++) expect("reg_pack_by_fours", again[i], bytes[i]);
}
#endif

/* Quarters, so that there are ties. */
static void check_packing_of_8_bits(void) {
    float values[4][REG_LANES];
    reg all[4];
    for (int part = 0; part < 4; part++) {
        for (int i = 0; i < REG_LANES; i++) {
            double most = random_bits() % 4 ? 300 : random_bits() % 2 ? 4e4 : 2e9;
            values[part][i] = (float)round(4 * random_between(-most, most)) / 4;
        }
        all[part] = reg_load(values[part]);
    }
    int below_0 = random_bits() % 2 ? 128 : 0, zero_step = (int)(random_bits() % 256);
    uint8_t bytes[4][REG_LANES];
    reg_store(bytes, reg_pack_8(all, zero_step - below_0, below_0));
    for (int part = 0; part < 4; part++)
        for (int i = 0; i < REG_LANES; i++)
            expect("reg_pack_8", bytes[part][i] ^ below_0,
                   fmin(255, fmax(0, (double)rintf(values[part][i]) + zero_step)));
}

/* The first trial has the largest sums. */
static void check_sums_of_bytes(int trial) {
    static uint8_t bytes[1 << 15];
    int count = trial ? trial % 9 * REG_BYTES : (int)sizeof bytes;
    memset(bytes, 255, (size_t)count);
    if (trial) randomize(bytes, count);
    double sum = 0, sum_of_squares = 0;
    for (int i = 0; i < count; i++) {
        sum += bytes[i];
        sum_of_squares += bytes[i] * bytes[i];
    }
    reg terms = reg_splat(0), squares = reg_splat(0);
    for (int i = 0; i < count; i += REG_BYTES) {
        terms = reg_add_bytes(terms, reg_load(bytes + i));
        squares = reg_add_byte_squares(squares, reg_load(bytes + i));
    }
    uint64_t totals = reg_byte_totals(terms, squares);
    expect("reg_add_bytes", (uint32_t)totals, sum);
    expect("reg_add_byte_squares", (uint32_t)(totals >> 32), sum_of_squares);
}

#endif

void check_contract(void) {
#ifdef FE_UPWARD
    const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
#else
    const int modes[] = {FE_TONEAREST};
#endif
    for (int trial = 0; trial < TRIALS; trial++) {
        check_arithmetic();
        check_keep();
        check_sum();
        for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) check_whole_numbers(modes[i]);
    }
    check_powers_of_two();
    for (int count = -2 * REG_LANES; count <= 70; count++) check_first(count);
    check_first(INT_MIN / 2);
    check_first(INT_MAX / 2);
    for (int bytes = 0; bytes < REG_BYTES + REG_HAS_MASKS; bytes += 2) {
        check_partial(bytes, true);
        check_partial(bytes, false);
    }
    for (int offset = 0; offset <= 64; offset++) check_stores(offset, false);
    for (int offset = 0; offset <= 64; offset += 16) check_stores(offset, true);
#if !NORMKIT_WIDE
    for (int trial = 0; trial < TRIALS; trial++) {
        check_doubles();
        check_transposed_sums();
    }
    check_widening(&f16);
    check_widening(&bf16);
    check_rounding(&f16);
    check_rounding(&bf16);
    check_flushing();
#endif
#if IS_VECTOR_F32
    for (int trial = 0; trial < TRIALS; trial++) {
        check_row_sums();
        check_arithmetic_on_doubles();
        check_pair_loads();
        check_alternate_loads();
#if REG_HAS_BF16
        check_dot();
        check_hasty_pack();
#endif
#if REG_TRANSPOSES
        check_fours();
#endif
        check_loads_of_8_bits();
        check_packing_of_8_bits();
#if REG_PACKS_BY_FOURS
        check_bytes_by_fours();
#endif
        check_sums_of_bytes(trial);
    }
#endif
}
