/* Parses the Python literal in which a .npy file gives its type, order and shape. */
#include "npy_format.h"

#include <string.h>

/* Each take_ function skips blanks, then moves `*at` past what it names if that comes next. */

static void skip_blanks(const char **at) { *at += strspn(*at, " \t\r\n"); }

static bool take_word(const char **at, const char *word) {
    skip_blanks(at);
    const size_t length = strlen(word);
    if (strncmp(*at, word, length) != 0) return false;
    *at += length;
    return true;
}

/* A string too long for `text` is cut, and then matches no key or type. */
static bool take_string(const char **at, char *text, size_t capacity) {
    skip_blanks(at);
    const char quote = **at;
    if (quote != '\'' && quote != '"') return false;
    const char *start = *at + 1, *end = strchr(start, quote);
    if (!end) return false;
    snprintf(text, capacity, "%.*s", (int)(end - start), start);
    *at = end + 1;
    return true;
}

/* Saturates, so that the check of the array's size refuses an extent of any length. */
static bool take_extent(const char **at, int64_t *extent) {
    skip_blanks(at);
    const char *start = *at;
    for (*extent = 0; **at >= '0' && **at <= '9'; ++*at) {
        const int digit = **at - '0';
        *extent = *extent > (INT64_MAX - digit) / 10 ? INT64_MAX : *extent * 10 + digit;
    }
    if (*at == start) return false;
    take_word(at, "L"); /* As Python 2 printed long integers. */
    return true;
}

static bool malformed(const char *at, const char *expected, npy_error *error) {
    npy_set_error(error, "malformed header: expected %s at \"%.*s\"", expected,
                  (int)(strcspn(at, "\n") < 24 ? strcspn(at, "\n") : 24), at);
    return false;
}

static bool take_type(const char **at, npy_header *header, npy_error *error) {
    static const char supported[] =
        "the types are float16, bfloat16, float32, float64, integers and bool";
    char descr[32];
    if (take_word(at, "[")) {
        npy_set_error(error, "unsupported type: a structured array; %s", supported);
        return false;
    }
    if (!take_string(at, descr, sizeof descr)) return malformed(*at, "a type", error);

    const char *code = descr[0] && strchr("<>|=", descr[0]) ? descr + 1 : descr;
    header->swapped = (descr[0] == '<' || descr[0] == '>') && descr[0] != npy_native_order();
    for (int type = 0; type <= NPY_BOOL; type++) {
        header->array.type = (npy_type)type;
        if (strcmp(code, npy_type_code((npy_type)type)) == 0) return true;
    }
    npy_set_error(error, "unsupported type '%s'; %s", descr, supported);
    return false;
}

static bool take_order(const char **at, npy_header *header, npy_error *error) {
    header->fortran_order = take_word(at, "True");
    return header->fortran_order || take_word(at, "False") ||
           malformed(*at, "True or False", error);
}

static bool take_shape(const char **at, npy_header *header, npy_error *error) {
    npy_array *array = &header->array;
    if (!take_word(at, "(")) return malformed(*at, "a shape", error);
    for (array->rank = 0; !take_word(at, ")"); array->rank++) {
        int64_t extent;
        if (!take_extent(at, &extent)) return malformed(*at, "an extent of 0 or more", error);
        if (array->rank == NORMKIT_MAX_RANK) {
            npy_set_error(error, "it has more than %d axes, which is the limit", NORMKIT_MAX_RANK);
            return false;
        }
        array->shape[array->rank] = extent;
        if (!take_word(at, ",") && **at != ')') return malformed(*at, "',' or ')'", error);
    }
    return true;
}

bool npy_parse_header(const char *text, size_t length, npy_header *header, npy_error *error) {
    static const struct {
        const char *key;
        bool (*take)(const char **at, npy_header *header, npy_error *error);
    } fields[] = {{"descr", take_type}, {"fortran_order", take_order}, {"shape", take_shape}};
    enum { FIELD_COUNT = sizeof fields / sizeof *fields };
    bool seen[FIELD_COUNT] = {false};
    const char *at = text;

    *header = (npy_header){0};
    if (!take_word(&at, "{")) return malformed(at, "'{'", error);
    while (!take_word(&at, "}")) {
        const char *start = at;
        char key[32];
        if (!take_string(&at, key, sizeof key)) return malformed(at, "a key or '}'", error);
        int field = 0;
        while (field < FIELD_COUNT && strcmp(key, fields[field].key) != 0) field++;
        if (field == FIELD_COUNT || seen[field])
            return malformed(start, "descr, fortran_order and shape, once each,", error);
        seen[field] = true;
        if (!take_word(&at, ":")) return malformed(at, "':'", error);
        if (!fields[field].take(&at, header, error)) return false;
        if (!take_word(&at, ",") && *at != '}') return malformed(at, "',' or '}'", error);
    }
    skip_blanks(&at);
    if (at != text + length) return malformed(at, "only spaces after '}'", error);
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (seen[field]) continue;
        npy_set_error(error, "malformed header: '%s' is missing", fields[field].key);
        return false;
    }
    return true;
}
