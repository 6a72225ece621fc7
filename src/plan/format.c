/* Formats messages where there is no stdio. */
#include "plan/format.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

struct output {
    char *next, *last;
};

static void put(struct output *output, char character) {
    if (output->next < output->last) *output->next++ = character;
}

static void put_text(struct output *output, const char *text) {
    while (*text) put(output, *text++);
}

/* Writes value / 10^decimals, without zeros at the end of its fraction. */
static void put_decimal(struct output *output, uint64_t value, int decimals) {
    for (; decimals && value % 10 == 0; decimals--) value /= 10;
    char digits[20];
    int count = 0;
    for (; value || count <= decimals; value /= 10) digits[count++] = (char)('0' + value % 10);
    while (count--) {
        put(output, digits[count]);
        if (count && count == decimals) put(output, '.');
    }
}

static void put_integer(struct output *output, long long value) {
    if (value < 0) put(output, '-');
    put_decimal(output, value < 0 ? -(uint64_t)value : (uint64_t)value, 0);
}

static void put_hexadecimal(struct output *output, uint64_t value) {
    int shift = 60;
    while (shift && !(value >> shift)) shift -= 4;
    for (; shift >= 0; shift -= 4) put(output, "0123456789abcdef"[value >> shift & 15]);
}

static void put_real(struct output *output, double value) {
    if (signbit(value)) put(output, '-');
    value = fabs(value);
    if (!isfinite(value) || value == 0) {
        put_text(output, value == 0 ? "0" : isnan(value) ? "nan" : "inf");
        return;
    }
    /* Six digits, the first of which is worth 10^exponent. */
    int exponent = 5;
    for (; value < 99999.95; exponent--) value *= 10;
    for (; value >= 999999.5; exponent++) value /= 10;
    bool plain = exponent >= -4 && exponent <= 5;
    uint32_t digits = (uint32_t)(value + 0.5); // NOLINT(*-incorrect-roundings): it is positive
    put_decimal(output, digits, plain ? 5 - exponent : 5);
    if (plain) return;
    put_text(output, exponent < 0 ? "e-" : "e+");
    if (exponent > -10 && exponent < 10) put(output, '0');
    put_integer(output, exponent < 0 ? -exponent : exponent);
}

void normkit_format(char *text, size_t size, const char *format, va_list values) {
    struct output output = {text, text + size - 1};
    for (; *format; format++) {
        if (*format != '%') {
            put(&output, *format);
            continue;
        }
        int longs = 0;
        while (*++format == 'l') longs++;
        // NOLINTBEGIN(bugprone-branch-clone): it does not see the type that va_arg takes
        if (*format == 's')
            put_text(&output, va_arg(values, const char *));
        else if (*format == 'g')
            put_real(&output, va_arg(values, double));
        else if (*format == 'd')
            put_integer(&output, longs == 2 ? va_arg(values, long long)
                                 : longs    ? va_arg(values, long)
                                            : va_arg(values, int));
        else if (*format == 'u' || *format == 'x') {
            uint64_t value = longs == 2 ? va_arg(values, unsigned long long)
                             : longs    ? va_arg(values, unsigned long)
                                        : va_arg(values, unsigned);
            if (*format == 'u')
                put_decimal(&output, value, 0);
            else
                put_hexadecimal(&output, value);
        } else
            break;
        // NOLINTEND(bugprone-branch-clone)
    }
    *output.next = '\0';
}
