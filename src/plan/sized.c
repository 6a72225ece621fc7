/* Reads the structs that start with their size, from a caller of any version. */
#include "plan/sized.h"

#include <string.h>

/* No version will be this large; the limit keeps a garbage size from being scanned. */
enum { MAX_STRUCT_SIZE = 1 << 14 };

static normkit_status check_newer_fields(const char *name, const void *fields, size_t size,
                                         size_t known, const normkit_context *context) {
    if (size > MAX_STRUCT_SIZE)
        return INVALID(context, "%s.size is %llu; set it to the struct's sizeof, %llu", name,
                       (unsigned long long)size, (unsigned long long)known);
    for (size_t byte = known; byte < size; byte++)
        if (((const char *)fields)[byte])
            return UNSUPPORTED(context, "%s sets a field at byte %d, but this version knows %d",
                               name, (int)byte, (int)known);
    return NORMKIT_OK;
}

normkit_status normkit_read_context(normkit_context *context, const normkit_context *callers) {
    if (callers && callers->size == sizeof *context) {
        *context = *callers;
    } else {
        *context = (normkit_context){0};
        if (!callers) return NORMKIT_OK;
        if (callers->size == 0 || callers->size % sizeof(size_t)) return NORMKIT_INVALID;
        memcpy(context, callers, callers->size < sizeof *context ? callers->size : sizeof *context);
    }
    if (context->message && context->message_size) context->message[0] = '\0';

    if (context->check_only != 0 && context->check_only != 1)
        return UNSUPPORTED(context, "context.check_only is %d but must be 0 or 1",
                           (int)context->check_only);
    if (context->threads < 0)
        return INVALID(context, "context.threads is %d but must be 0 or more",
                       (int)context->threads);
    if (callers->size <= sizeof *context) return NORMKIT_OK;
    return check_newer_fields("context", callers, callers->size, sizeof *context, context);
}

normkit_status normkit_check_size(const char *name, const void *sized, size_t header, size_t member,
                                  size_t full, const normkit_context *context) {
    if (!sized) return INVALID(context, "%s is NULL", name);
    size_t size = *(const size_t *)sized;
    if (size == full) return NORMKIT_OK;
    if (size < full && (size < header + 2 * member || (size - header) % member))
        return INVALID(context, "%s.size is %llu; set it to the struct's sizeof, %llu", name,
                       (unsigned long long)size, (unsigned long long)full);
    return check_newer_fields(name, sized, size, full, context);
}
