/* How the command stops when something is wrong. */
#ifndef NORMKIT_TOOL_FAIL_H
#define NORMKIT_TOOL_FAIL_H

enum { BAD_INPUT = 1, BAD_USAGE = 2 };

/* Prints "normkit: " and the message to standard error, and exits with `status`. */
_Noreturn void fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
