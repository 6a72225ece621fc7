/* Seeded random numbers that are the same on every platform. */
#ifndef NORMKIT_TESTS_RANDOM_H
#define NORMKIT_TESTS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct rng {
    uint64_t state;
} rng;

/* Independent streams for each pair. */
rng rng_of(uint64_t seed, uint64_t stream);
uint64_t random_bits(rng *r);
/* From 0 to limit - 1. */
int random_below(rng *r, int limit);
/* At least 0, and under 1. */
double random_fraction(rng *r);
bool random_chance(rng *r, int percent);
/* From 1 to limit, each power of two being as likely as the next. */
int64_t random_magnitude(rng *r, int64_t limit);
/* Bell-shaped, with mean 0 and variance 1, and never beyond 3. */
double random_bell(rng *r);

#endif
