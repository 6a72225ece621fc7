/* Puts the reason for a refusal into words. */
#include "plan/report.h"

#include "plan/features.h"

#include <stdarg.h>
#include <string.h>

#if NORMKIT_WITH_OS
#include <stdio.h>
#define FORMAT (void)vsnprintf
#else
#include "plan/format.h"
#define FORMAT normkit_format
#endif

void normkit_explain(const normkit_context *context, const char *format, ...) {
    if (!context->message || !context->message_size) return;
    va_list values;
    va_start(values, format);
    FORMAT(context->message, context->message_size, format, values);
    va_end(values);
}

const char *normkit_shape_text(struct shape_text *buffer, int rank, const int64_t *shape) {
    char *end = buffer->text;
    *end++ = '(';
    for (int axis = 0; axis < rank; axis++) {
        normkit_context rest = {.message = end,
                                .message_size = (size_t)(buffer->text + sizeof buffer->text - end)};
        normkit_explain(&rest, "%s%lld", axis ? ", " : "", (long long)shape[axis]);
        end += strlen(end);
    }
    memcpy(end, ")", 2);
    return buffer->text;
}
