/* Runs the checks of one register layer in one working type. The optional argument is the number
 * of random points for each activation. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */
#include "check.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SKIPPED = 77, PRINTED_FAILURES = 20, DEFAULT_POINTS = 50000 };

static long failures;
static size_t page_size;
static char *pages; /* Odd pages are usable, and even ones fault. */

void fail(const char *format, ...) {
    if (++failures > PRINTED_FAILURES) return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

/* Knuth's MMIX generator, with its strong high bits folded over the weak low ones. */
uint64_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state ^ state >> 32;
}

double random_between(double low, double high) {
    return low + (high - low) * 0x1p-53 * (double)(random_bits() >> 11);
}

bool same_value(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

void *fenced(int slot, size_t bytes, bool at_end) {
    return pages + (2 * (size_t)(FENCE_SLOTS - slot) - 1) * page_size +
           (at_end ? page_size - bytes : 0);
}

#ifdef __wasi__

/* WebAssembly cannot protect a page, but traps past the end of its memory. Slot 0 ends there. */
static bool build_fences(void) {
    page_size = 1 << 16;
    pages = sbrk(2 * FENCE_SLOTS * (intptr_t)page_size);
    return (intptr_t)pages != -1;
}

#else

#include <sys/mman.h>

static bool build_fences(void) {
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = (2 * FENCE_SLOTS + 1) * page_size;
    pages = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return false;
    for (int slot = 0; slot < FENCE_SLOTS; slot++) {
        if (mprotect(fenced(slot, 0, false), page_size, PROT_READ | PROT_WRITE)) return false;
    }
    return true;
}

#endif

static bool cpu_has_layer(void) {
#ifdef __x86_64__
    if (layer_converts_bf16 && !__builtin_cpu_supports("avx512bf16")) return false;
    if (strstr(layer_header, "avx2")) {
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    }
    if (strstr(layer_header, "avx512")) {
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    }
#endif
    return true;
}

int main(int argc, char **argv) {
    if (!cpu_has_layer()) {
        puts("skipped: this CPU lacks the instruction set");
        return SKIPPED;
    }
    if (!build_fences()) {
        perror("guard pages");
        return EXIT_FAILURE;
    }
    check_contract();
    check_activations(argc > 1 ? atoi(argv[1]) : DEFAULT_POINTS);
    printf("%ld failures\n", failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
