/* What a caller may ask of this build: its version, instruction set and threads. */
#include "cpu/machine.h"
#include "cpu/threads.h"

#define TEXT_OF(token) #token
#define TEXT(macro) TEXT_OF(macro)

const char *normkit_version(void) {
    return TEXT(NORMKIT_VERSION_MAJOR) "." TEXT(NORMKIT_VERSION_MINOR) "." TEXT(
        NORMKIT_VERSION_PATCH);
}

const char *normkit_isa(void) { return normkit_kernels()->name; }

int32_t normkit_default_threads(void) { return normkit_openmp_threads(); }
