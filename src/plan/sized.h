/* Reads the structs that start with their size, from a caller of any version. */
#ifndef NORMKIT_PLAN_SIZED_H
#define NORMKIT_PLAN_SIZED_H

#include "plan/report.h"

/* Copies the caller's context, of any version or NULL, into one of this version. */
normkit_status normkit_read_context(normkit_context *context, const normkit_context *callers);

/* Checks the `size` that a struct of views or pointers starts with. This version's has `full`
 * bytes: `header` of them, then members of `member` bytes, the first two of which are required. */
normkit_status normkit_check_size(const char *name, const void *sized, size_t header, size_t member,
                                  size_t full, const normkit_context *context);

#endif
