/* What every test program shares: its options, numbered cases, failures and the closing report.
 *
 *     --seed N      other random cases (default 1)
 *     --effort F    scales the number and size of cases (default $NORMKIT_TEST_EFFORT; else 1,
 *                   or 0.2 where long double is emulated)
 *     --case N      runs that case alone
 *     --verbose     prints each case before it runs */
#ifndef NORMKIT_TESTS_HARNESS_H
#define NORMKIT_TESTS_HARNESS_H

#include "random.h"

#include <normkit/normkit.h>

#ifdef __GNUC__
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
#else
#define PRINTF_LIKE
#endif

/* Exits with status 77 if NORMKIT_ISA names an instruction set that the CPU lacks. */
void start_tests(int argc, char **argv);
/* normkit_isa(), or avx512bf16 where the library also uses AVX-512's bf16 conversion. */
const char *tested_level(void);
/* Whether the library was built for less than the default stack, and so has shorter blocks. */
bool has_small_stack(void);
/* Prints the worst ratio against each bound, and returns the exit status. */
int finish_tests(void);

/* `amount` times the effort, and at least 1. */
int64_t scaled(int64_t amount);

/* Each moves on to the next case, and says whether to run it. Below an effort of 1, the second
 * leaves out cases at random, so it suits long lists of similar ones. */
bool next_case(void);
bool next_sampled_case(void);
/* The same for each run of the current case. */
uint64_t case_seed(void);
/* The line that a failure or a crash of the current case prints. */
PRINTF_LIKE void describe_case(const char *format, ...);
/* Counts a case that this platform cannot check, for the report. */
void skip_case(const char *reason);

PRINTF_LIKE void fail(const char *format, ...);
bool expect(bool holds, const char *claim, const char *file, int line);
#define EXPECT(claim) expect(claim, #claim, __FILE__, __LINE__)

/* Records error / bound for a quantity computed from data of a type. */
void note_ratio(const char *quantity, normkit_dtype dtype, double ratio);

/* Zeroed, and never NULL. */
void *allocate(int64_t count, size_t size);

#endif
