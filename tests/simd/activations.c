/* Checks each activation and its derivative against long double, at the bounds in activation.h. */
#include "check.h"

#include "cpu/kernels/activation.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define UNIT (NORMKIT_WIDE ? 0x1p-53L : 0x1p-24L)
#define SMALLEST (NORMKIT_WIDE ? DBL_TRUE_MIN : FLT_TRUE_MIN)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { VALUE_BOUND = 8, SLOPE_BOUND = 16, BATCH = 100 };

typedef struct subject {
    const char *name;
    normkit_activation activation;
} subject;

static const subject subjects[] = {
    {"none", {NORMKIT_NO_ACTIVATION, 0, 5, 7}},
    {"relu", {NORMKIT_RELU, 0, 5, 7}},
    {"clamp(-1, 6)", {NORMKIT_CLAMP, 0, -1, 6}},
    {"clamp(1, 1)", {NORMKIT_CLAMP, 0, 1, 1}},
    {"clamp(-inf, 3)", {NORMKIT_CLAMP, 0, -INFINITY, 3}},
    {"clamp(-3, inf)", {NORMKIT_CLAMP, 0, -3, INFINITY}},
    {"leaky_relu(0.01)", {NORMKIT_LEAKY_RELU, 0, 0.01, 7}},
    {"leaky_relu(0)", {NORMKIT_LEAKY_RELU, 0, 0, 7}},
    {"leaky_relu(-2.3)", {NORMKIT_LEAKY_RELU, 0, -2.3, 7}},
    {"elu(1)", {NORMKIT_ELU, 0, 1, 7}},
    {"elu(0)", {NORMKIT_ELU, 0, 0, 7}},
    {"elu(100.1)", {NORMKIT_ELU, 0, 100.1, 7}},
    {"selu", {NORMKIT_SELU, 0, 1.6732632423543772, 1.0507009873554805}},
    {"selu(2, 0)", {NORMKIT_SELU, 0, 2, 0}},
    {"tanh", {NORMKIT_TANH, 0, 5, 7}},
    {"sigmoid", {NORMKIT_SIGMOID, 0, 5, 7}},
    {"silu", {NORMKIT_SILU, 0, 5, 7}},
    {"gelu", {NORMKIT_GELU, 0, 5, 7}},
    {"gelu_tanh", {NORMKIT_GELU_TANH, 0, 5, 7}},
    {"hard_swish", {NORMKIT_HARD_SWISH, 0, 5, 7}},
};

typedef struct point {
    long double value, slope;
} point;

/* A product in which 0 wins over an infinity, as it does in each limit here. */
static long double times(long double a, long double b) { return a == 0 || b == 0 ? 0 : a * b; }

static point exact_clamp(long double low, long double high, long double z) {
    if (z <= low && isfinite(low)) return (point){low, 0};
    if (z >= high && isfinite(high)) return (point){high, 0};
    return (point){z, 1};
}

static point exact_selu(long double alpha, long double lambda, long double z) {
    if (z > 0) return (point){times(lambda, z), lambda};
    return (point){alpha * lambda * expm1l(z), alpha * lambda * expl(z)};
}

static point exact_sigmoid(long double z) {
    long double value = 1 / (1 + expl(-z));
    return (point){value, value / (1 + expl(z))};
}

/* z times a gate whose argument changes at `rate`. */
static point exact_gated(long double z, point gate, long double rate) {
    return (point){times(z, gate.value), gate.value + times(z * rate, gate.slope)};
}

static point exact(const normkit_activation *f, long double z) {
    const long double pi = 3.14159265358979323846264338327950288L;
    switch (f->kind) {
    case NORMKIT_RELU: return exact_clamp(0, INFINITY, z);
    case NORMKIT_CLAMP: return exact_clamp(f->a, f->b, z);
    case NORMKIT_LEAKY_RELU: return z > 0 ? (point){z, 1} : (point){times(f->a, z), f->a};
    case NORMKIT_ELU: return exact_selu(f->a, 1, z);
    case NORMKIT_SELU: return exact_selu(f->a, f->b, z);
    case NORMKIT_TANH: return (point){tanhl(z), 1 / (coshl(z) * coshl(z))};
    case NORMKIT_SIGMOID: return exact_sigmoid(z);
    case NORMKIT_SILU: return exact_gated(z, exact_sigmoid(z), 1);
    case NORMKIT_GELU:
        return exact_gated(z, (point){erfcl(-z / sqrtl(2)) / 2, expl(-z * z / 2) / sqrtl(2 * pi)},
                           1);
    case NORMKIT_GELU_TANH:
        return exact_gated(z, exact_sigmoid(sqrtl(8 / pi) * (z + 0.044715L * z * z * z)),
                           sqrtl(8 / pi) * (1 + 3 * 0.044715L * z * z));
    case NORMKIT_HARD_SWISH: {
        point gate = exact_clamp(-3, 3, z);
        return exact_gated(z, (point){(gate.value + 3) / 6, gate.slope / 6}, 1);
    }
    default: return (point){z, 1};
    }
}

/* In units of u `scale`, after allowing for the rounding of a subnormal result. */
static double error_of(real found, long double wanted, long double scale) {
    if (found == (real)wanted && isinf(found)) return 0;
    long double excess = fabsl(found - wanted) - SMALLEST;
    return excess <= 0 ? 0 : (double)(excess / scale / UNIT);
}

static long double steepness(const normkit_activation *f) {
    if (f->kind == NORMKIT_SELU) return fmaxl(1, fabsl((long double)f->a * f->b));
    return f->kind == NORMKIT_ELU || f->kind == NORMKIT_LEAKY_RELU ? fmaxl(1, fabsl(f->a)) : 1;
}

static void check_points(const subject *s, const real *z, int count, point *worst) {
    real y[BATCH], dy[BATCH] = {0}, dz[BATCH];
    for (int i = 0; i < count; i++) dy[i] = (real)ldexp(i % 2 ? -1 : 1, i % 5);
    activate(&s->activation, z, y, count);
    activate_backward(&s->activation, z, dy, dz, count);
    for (int i = 0; i < count; i++) {
        point wanted = exact(&s->activation, z[i]);
        double value = error_of(y[i], wanted.value, fabsl(wanted.value) + fminl(fabsl(z[i]), 1));
        double slope = error_of(dz[i] / dy[i], wanted.slope, steepness(&s->activation));
        if (!(value <= VALUE_BOUND)) fail("%s(%a) = %a: %g u", s->name, z[i], y[i], value);
        if (!(slope <= SLOPE_BOUND)) fail("%s'(%a) is off by %g u", s->name, z[i], slope);
        *worst = (point){fmaxl(worst->value, value), fmaxl(worst->slope, slope)};
    }
}

/* Half lie where the curves bend; the rest cover small arguments, the tails and all exponents. */
static real random_argument(int i) {
    double sign = random_bits() & 1 ? 1 : -1;
    switch (i % 6) {
    case 0: return (real)(sign * exp2(random_between(-30, 0)));
    case 1: return (real)(sign * exp2(random_between(2, 10)));
    case 2: return (real)(sign * exp2(random_between(-EXPONENT_BIAS - 20, EXPONENT_BIAS + 0.99)));
    case 3: return (real)random_between(-1, 1);
    default: return (real)random_between(-6, 6);
    }
}

static void check_bounds(const subject *s, int points) {
    static const real landmarks[] = {
        0,       SMALLEST, 1, 3, 6, GELU_REACH, (real)DECAY_FIRST, (real)DECAY_LAST, LARGEST_REAL,
        INFINITY};
    point worst = {0, 0};
    for (int i = 0; i < COUNT(landmarks); i++) {
        real at = landmarks[i];
        real below = at * (real)(1 - UNIT), above = at * (real)(1 + 2 * UNIT);
        real z[] = {at, below, above, -at, -below, -above};
        check_points(s, z, COUNT(z), &worst);
    }
    for (int done = 0; done < points; done += BATCH) {
        real z[BATCH];
        for (int i = 0; i < BATCH; i++) z[i] = random_argument(i);
        check_points(s, z, BATCH, &worst);
    }
    printf("%-18s value %5.2f u, slope %5.2f u\n", s->name, (double)worst.value,
           (double)worst.slope);
}

static real value_at(const subject *s, real z) {
    activate(&s->activation, &z, &z, 1);
    return z;
}

static real gradient_at(const subject *s, real z, real dy) {
    activate_backward(&s->activation, &z, &dy, &z, 1);
    return z;
}

/* The bounds leave room at the limits, and say nothing of NaN. */
static void check_exact_cases(const subject *s) {
    for (int sign = -1; sign <= 1; sign += 2) {
        real not_a_number = (real)copysign(NAN, sign), z = (real)sign * INFINITY;
        if (!isnan(value_at(s, not_a_number))) fail("%s(NaN) is a number", s->name);
        if (!isnan(gradient_at(s, not_a_number, 1))) fail("%s'(NaN) is a number", s->name);
        point limit = exact(&s->activation, z);
        if (value_at(s, z) != (real)limit.value || gradient_at(s, z, 1) != (real)limit.slope) {
            fail("%s misses its limit at %g", s->name, z);
        }
        bool clamps = s->activation.kind == NORMKIT_RELU || s->activation.kind == NORMKIT_CLAMP;
        if (clamps && limit.slope == 0 && gradient_at(s, z, NAN) != 0) {
            fail("%s lets dy through where it is flat", s->name);
        }
    }
}

/* Each length, against a guard page and in place, gives the bits that one element alone does. */
static void check_lengths(const subject *s) {
    for (int count = 0; count <= 5 * REG_LANES + 1; count++) {
        size_t bytes = (size_t)count * sizeof(real);
        real *z = fenced(0, bytes, true), *dy = fenced(1, bytes, true);
        real *out = fenced(2, bytes, true);
        real y[BATCH], dz[BATCH];
        for (int i = 0; i < count; i++) {
            z[i] = random_argument(i);
            dy[i] = (real)random_between(-2, 2);
            y[i] = value_at(s, z[i]);
            dz[i] = gradient_at(s, z[i], dy[i]);
        }
        activate(&s->activation, z, out, count);
        bool agree = !memcmp(out, y, bytes);
        activate(&s->activation, memcpy(out, z, bytes), out, count);
        agree &= !memcmp(out, y, bytes);
        activate_backward(&s->activation, memcpy(out, z, bytes), dy, out, count);
        agree &= !memcmp(out, dz, bytes);
        activate_backward(&s->activation, z, dy, dy, count);
        agree &= !memcmp(dy, dz, bytes);
        if (!agree) fail("%s of %d elements differs from each alone", s->name, count);
    }
}

void check_activations(int points) {
    for (int i = 0; i < COUNT(subjects); i++) {
        check_bounds(&subjects[i], points);
        check_exact_cases(&subjects[i]);
        check_lengths(&subjects[i]);
    }
}
