/* Refusals, and the sized structs that every verb starts by reading. */
#ifndef NORMKIT_PLAN_REPORT_H
#define NORMKIT_PLAN_REPORT_H

#include <normkit/normkit.h>

/* Writes the reason to the context's message buffer, if it has one. The core keeps to the
 * conversions that format.h lists. */
__attribute__((format(printf, 2, 3), cold)) void normkit_explain(const normkit_context *context,
                                                                 const char *format, ...);

#define INVALID(context, ...) (normkit_explain(context, __VA_ARGS__), NORMKIT_INVALID)
#define UNSUPPORTED(context, ...) (normkit_explain(context, __VA_ARGS__), NORMKIT_UNSUPPORTED)

/* "(2, 3, 4)". Room for eight extents of twenty characters. */
struct shape_text {
    char text[NORMKIT_MAX_RANK * 22 + 2];
};
const char *normkit_shape_text(struct shape_text *buffer, int rank, const int64_t *shape);

/* Copies the caller's context, of any version or NULL, into one of this version. */
normkit_status normkit_read_context(normkit_context *context, const normkit_context *callers);

static inline normkit_status check_workspace_size(const normkit_context *context, uint64_t needed) {
    size_t bytes = context->workspace ? context->workspace_size : 0;
    if (bytes >= needed) return NORMKIT_OK;
    return INVALID(context, "the workspace has %llu bytes but this call needs %llu",
                   (unsigned long long)bytes, (unsigned long long)needed);
}

/* Checks the `size` that a struct of views or pointers starts with. This version's has `full`
 * bytes: `header` of them, then members of `member` bytes, the first two of which are required. */
normkit_status normkit_check_size(const char *name, const void *sized, size_t header, size_t member,
                                  size_t full, const normkit_context *context);

#endif
