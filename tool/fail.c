/* Prints an error and exits. */
#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("normkit: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs(status == BAD_USAGE ? "\nTry 'normkit --help'.\n" : "\n", stderr);
    exit(status);
}
