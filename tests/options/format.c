/* The formatter for builds with no stdio, against the C library's. */
#include "plan/format.h"
#include "harness.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* At every size of buffer, and with what lies past it left alone. */
static PRINTF_LIKE void compare(const char *format, ...) {
    if (!next_case()) return;
    describe_case("%s", format);
    for (size_t size = 1; size < 128; size++) {
        char ours[128], theirs[128];
        memset(ours, '#', sizeof ours);
        memset(theirs, '#', sizeof theirs);
        va_list values, copy;
        va_start(values, format);
        va_copy(copy, values);
        normkit_format(ours, size, format, values);
        vsnprintf(theirs, size, format, copy);
        va_end(copy);
        va_end(values);
        if (memcmp(ours, theirs, sizeof ours) == 0) continue;
        fail("in %zu bytes, '%.128s' is not '%.128s'", size, ours, theirs);
        return;
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    compare("plain");
    compare("%s has %s%s", "gamma", "", "100%s");
    compare("%d %d %d %d %u", 0, -10, INT_MIN, INT_MAX, UINT_MAX);
    compare("%ld %ld %lu", LONG_MIN, LONG_MAX, ULONG_MAX);
    compare("%lld %d %lld %llu %s", LLONG_MIN, 7, LLONG_MAX, ULLONG_MAX, "end");
    compare("%x 0x%lx %lx %llx.", 0U, 0x80UL, 0xa0f1UL, ULLONG_MAX);
    compare("%g %g %g %g %g", 0.0, -0.0, INFINITY, -INFINITY, NAN);
    compare("%g %g %g", DBL_MAX, DBL_MIN, DBL_TRUE_MIN);
    const double digits[] = {1, -1.5, 1.00001, 3.14159265, 9.99999, 9.999994, 9.999996};
    for (int exponent = -120; exponent <= 120; exponent++)
        for (int i = 0; i < COUNT_OF(digits); i++) compare("%g", digits[i] * pow(10, exponent));
    return finish_tests();
}
