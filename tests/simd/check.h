/* What the checks of one register layer share. Only main.c is compiled for the baseline CPU. */
#ifndef NORMKIT_TESTS_SIMD_CHECK_H
#define NORMKIT_TESTS_SIMD_CHECK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Counts a failure, and prints the first few. */
__attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

uint64_t random_bits(void);
double random_between(double low, double high);

/* Equal with the same sign, or both NaN. */
bool same_value(double a, double b);

/* Room for `bytes` bytes that ends at a page which faults, or with `at_end` false begins after
 * one. Each of the FENCE_SLOTS slots is separate memory. */
enum { FENCE_SLOTS = 3 };
void *fenced(int slot, size_t bytes, bool at_end);

extern const char layer_header[];
extern const bool layer_converts_bf16; /* With AVX-512's own instruction. */
void check_contract(void);
/* `points` is the number of random arguments for each activation. */
void check_activations(int points);

#endif
