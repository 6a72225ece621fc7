/* base^-beta on registers, where the base and the result are positive and normal. Other lanes get
 * any value. */
#ifndef NORMKIT_CPU_KERNELS_POWER_H
#define NORMKIT_CPU_KERNELS_POWER_H

#include "cpu/kernels/elementary.h"

#if NORMKIT_WIDE
typedef uint64_t word;
#define FRACTION_BITS 52
#else
typedef uint32_t word;
#define FRACTION_BITS 23
#endif

/* A register as integers, on which C's operators work lane by lane. */
typedef union {
    reg value;
    word bits __attribute__((vector_size(REG_LANES * sizeof(word))));
} reg_words;

/* Read as an integer, a number is a line through the logarithms of the powers of two, so this gives
 * about 2^logarithm. */
#define BITS_NEAR(logarithm)                                                                       \
    ((word)((EXPONENT_BIAS + (logarithm)) * (double)((word)1 << FRACTION_BITS)))

/* The series of atanh(z) / z in z^2, as far as it matters for z^2 < 0.03. */
static const real atanh_terms[] = {
#if NORMKIT_WIDE
    1. / 19,        1. / 17,        1. / 15,        1. / 13,        1. / 11,
#endif
    (real)(1. / 9), (real)(1. / 7), (real)(1. / 5), (real)(1. / 3), 1};

/* beta_hi + beta_lo is beta. Since beta_hi times the base's exponent is exact, the relative error
 * does not grow with the exponent: it is below (4 + 4 beta) u. */
INLINE reg inverse_power(reg base, reg beta, reg beta_hi, reg beta_lo) {
    /* base = 2^exponent * fraction, with the fraction between about sqrt(1/2) and sqrt(2). */
    const word least_fraction = BITS_NEAR(-0.5859375), whole_numbers = BITS_NEAR(FRACTION_BITS);
    reg_words fraction = {base}, biased;
    fraction.bits += BITS_NEAR(0) - least_fraction;
    biased.bits = fraction.bits >> FRACTION_BITS | whole_numbers;
    fraction.bits = (fraction.bits & (((word)1 << FRACTION_BITS) - 1)) + least_fraction;
    reg negated_exponent =
        reg_sub(constant((double)((word)1 << FRACTION_BITS) + EXPONENT_BIAS), biased.value);

    reg z = reg_div(reg_sub(fraction.value, constant(1)), reg_add(fraction.value, constant(1)));
    reg half_log = reg_mul(z, polynomial(atanh_terms, TERM_COUNT(atanh_terms), reg_mul(z, z)));

    /* The result is 2^(exact + rest). */
    reg exact = reg_mul(beta_hi, negated_exponent);
    reg rest =
        reg_fma(reg_mul(beta, constant(-2 / LN_2)), half_log, reg_mul(beta_lo, negated_exponent));
    reg whole = reg_round(reg_add(exact, rest));
    reg r = reg_mul(reg_sub(reg_sub(whole, exact), rest), constant(LN_2));
    reg slope = polynomial(decay_minus_one_terms, TERM_COUNT(decay_minus_one_terms), r);
    return reg_mul(reg_fma(slope, r, constant(1)), reg_power_of_two(whole));
}

#if REG_HAS_ROOT_ESTIMATE

/* base^(-3/4) in f32, within 7u. With an estimate q of base^(-1/4), base * q^4 is some 1 + e, and
 * the result is q^3 (1 + e)^(-3/4). Since |e| < 6 * 2^-14, the series may stop at 1 - 3/4 e. */
INLINE reg inverse_three_quarters(reg base) {
    reg inverse_root = reg_estimate_inverse_root(base);
    reg q = reg_mul(inverse_root, reg_estimate_inverse_root(inverse_root)), square = reg_mul(q, q);
    return reg_mul(reg_mul(square, q), reg_fma(reg_mul(base, constant(-0.75)),
                                               reg_mul(square, square), constant(1.75)));
}

#else

/* (1 + e)^(-3/4), within 3u: it is interpolated at the six Chebyshev points of |e| <= 1/8. */
static const real correction_terms[] = {-0x1.185a88p-1F, 0x1.270398p-1F,  -0x1.33f6e6p-1F,
                                        0x1.4ff690p-1F,  -0x1.800002p-1F, 0x1.000002p+0F};

/* base^(-3/4) in f32, within 8u, with no root or division. A quarter of the base's bits gives a
 * guess q at base^(-1/4). Then base * q^4 is some 1 + e, and the result is q^3 (1 + e)^(-3/4). */
INLINE reg inverse_three_quarters(reg base) {
    reg_words guess = {base};
    guess.bits = BITS_NEAR(EXPONENT_BIAS / 4. - 1. / 16) - (guess.bits >> 2);
    reg square = reg_mul(guess.value, guess.value);
    reg e = reg_fma(base, reg_mul(square, square), constant(-1));
    return reg_mul(reg_mul(square, guess.value),
                   polynomial(correction_terms, TERM_COUNT(correction_terms), e));
}

#endif

#endif
