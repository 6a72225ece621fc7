/* Puts the reason for a refusal into words. */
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

/* `reserved` is all of an operation's reserved words, ORed together. */
static inline normkit_status check_known(uint32_t reserved, uint32_t flags, uint32_t known_flags,
                                         const normkit_context *context) {
    if (reserved) return UNSUPPORTED(context, "the operation's reserved fields must be 0");
    if (!(flags & ~known_flags)) return NORMKIT_OK;
    return UNSUPPORTED(context, "flags has the unknown bits 0x%lx",
                       (unsigned long)(flags & ~known_flags));
}

static inline normkit_status check_workspace_size(const normkit_context *context, uint64_t needed) {
    size_t bytes = context->workspace ? context->workspace_size : 0;
    if (bytes >= needed) return NORMKIT_OK;
    return INVALID(context, "the workspace has %llu bytes but this call needs %llu",
                   (unsigned long long)bytes, (unsigned long long)needed);
}

#endif
