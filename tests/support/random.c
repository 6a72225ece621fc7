/* Seeded random numbers that are the same on every platform. */
#include "random.h"

/* The SplitMix64 generator of Steele, Lea and Flood. */
uint64_t random_bits(rng *r) {
    r->state += UINT64_C(0x9E3779B97F4A7C15);
    uint64_t bits = r->state;
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

rng rng_of(uint64_t seed, uint64_t stream) {
    rng first = {seed};
    rng second = {random_bits(&first) ^ stream};
    return (rng){random_bits(&second)};
}

int random_below(rng *r, int limit) { return (int)(random_bits(r) % (uint64_t)limit); }

double random_fraction(rng *r) { return (double)(random_bits(r) >> 11) * 0x1p-53; }

bool random_chance(rng *r, int percent) { return random_below(r, 100) < percent; }

int64_t random_magnitude(rng *r, int64_t limit) {
    int powers = 1;
    while (limit >> powers) powers++;
    int64_t low = INT64_C(1) << random_below(r, powers);
    int64_t choices = 2 * low - 1 < limit ? low : limit - low + 1;
    return low + (int64_t)(random_bits(r) % (uint64_t)choices);
}

double random_bell(rng *r) {
    uint64_t bits = random_bits(r);
    uint64_t top = (1 << 21) - 1;
    int sum = (int)((bits & top) + (bits >> 21 & top) + (bits >> 42 & top));
    /* Dividing by an odd number fills all of a double's digits. */
    return (2.0 * sum - 3.0 * (double)top) / (double)top;
}
