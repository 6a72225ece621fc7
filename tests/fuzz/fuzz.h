/* What libFuzzer's targets share: its entry point, and claims that end the run if they fail. */
#ifndef NORMKIT_TESTS_FUZZ_H
#define NORMKIT_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline void require(bool holds, const char *claim, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, claim);
    abort();
}
#define REQUIRE(claim) require(claim, #claim, __FILE__, __LINE__)

#endif
