/* Formats messages where there is no stdio. An embedded C library's vsnprintf brings in its heap.
 */
#ifndef NORMKIT_PLAN_FORMAT_H
#define NORMKIT_PLAN_FORMAT_H

#include <stdarg.h>
#include <stddef.h>

/* As vsnprintf, with a `size` of 1 or more, for %s, %g, and %d, %u and %x with up to two l's. There
 * are no flags or widths, and the last digit of a %g may be off by one. */
void normkit_format(char *text, size_t size, const char *format, va_list values);

#endif
