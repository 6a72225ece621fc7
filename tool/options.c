/* Parses the command line against the table of options, and turns its text into values. */
#include "options.h"

#include "fail.h"

#include <errno.h>
#include <float.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_option(const command_line *line, command_bit command, const char *command_name,
                         option_id id) {
    const option_spec *spec = &option_specs[id], *needed = &option_specs[spec->needs];
    if (!(spec->commands & command))
        fail(BAD_USAGE, "%s has no option --%s", command_name, spec->name);
    if (spec->value && !*line->text[id]) fail(BAD_USAGE, "--%s needs a value", spec->name);
    if ((needed->commands & command) && !line->text[spec->needs])
        fail(BAD_USAGE, "--%s needs --%s", spec->name, needed->name);
    for (size_t i = 0; i < sizeof spec->excludes / sizeof *spec->excludes; i++)
        if (line->text[spec->excludes[i]])
            fail(BAD_USAGE, "--%s cannot go with --%s", spec->name,
                 option_specs[spec->excludes[i]].name);
}

command_line parse_command_line(command_bit command, int argc, char **argv) {
    enum { FIRST_CODE = 256 }; /* Above every letter. */
    /* These short forms were unambiguous in version 0.1.0, and keep their meaning. */
    enum { KEPT_FORMS = 5 };
    struct option table[KEPT_FORMS + OPTION_COUNT] = {
        {"dg", required_argument, NULL, FIRST_CODE + OPT_DGAMMA},
        {"dga", required_argument, NULL, FIRST_CODE + OPT_DGAMMA},
        {"w", required_argument, NULL, FIRST_CODE + OPT_WITH},
        {"wi", required_argument, NULL, FIRST_CODE + OPT_WITH},
        {"wit", required_argument, NULL, FIRST_CODE + OPT_WITH}};
    struct option *entry = table + KEPT_FORMS;
    /* Other commands' options are listed too, or --mean would pass as short for --mean-only. */
    for (int id = 0; id < OPTION_COUNT; id++) {
        const option_spec *spec = &option_specs[id];
        /* --beta is a number for lrn, and a file for the others. */
        if (spec->name && id != (command == LRN ? OPT_BETA : OPT_LRN_BETA))
            *entry++ = (struct option){spec->name, spec->value ? required_argument : no_argument,
                                       NULL, FIRST_CODE + id};
    }

    command_line line = {0};
    for (int code; (code = getopt_long(argc, argv, ":ho:", table, NULL)) != -1;) {
        if (code == ':') fail(BAD_USAGE, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt >= FIRST_CODE)
            fail(BAD_USAGE, "--%s takes no value", option_specs[optopt - FIRST_CODE].name);
        if (code == '?' && optopt) fail(BAD_USAGE, "unknown option -%c", optopt);
        if (code == '?') fail(BAD_USAGE, "unknown or ambiguous option %s", argv[optind - 1]);
        const int id = code == 'o' ? OPT_OUTPUT : code == 'h' ? OPT_HELP : code - FIRST_CODE;
        /* The second would silently replace the first, and an output would go unwritten. */
        if (line.text[id] && option_specs[id].value)
            fail(BAD_USAGE, "--%s is given twice", option_specs[id].name);
        line.text[id] = option_specs[id].value ? optarg : "";
    }
    for (int id = 0; id < OPTION_COUNT && !line.text[OPT_HELP]; id++)
        if (line.text[id]) check_option(&line, command, argv[0], (option_id)id);
    line.arguments = argv + optind;
    line.argument_count = argc - optind;
    return line;
}

double option_number(const command_line *line, option_id id, double min, double max,
                     double fallback) {
    const char *text = line->text[id];
    if (!text) return fallback;
    char *end;
    const double value = strtod(text, &end);
    if (!*end && value >= min && value <= max) return value;
    const char *name = option_specs[id].name;
    if (max < DBL_MAX)
        fail(BAD_USAGE, "--%s is '%s', but must be a number from %g to %g", name, text, min, max);
    fail(BAD_USAGE, "--%s is '%s', but must be a finite number %s", name, text,
         min > 0 ? "above 0" : "of 0 or more");
}

int option_integers(const command_line *line, option_id id, char separator, int64_t min,
                    int64_t max, int64_t *values, int capacity) {
    const char *name = option_specs[id].name, *text = line->text[id], *at = text;
    for (int count = 0; count < capacity; count++) {
        char *end;
        errno = 0;
        values[count] = strtoll(at, &end, 10);
        if (end == at || errno || values[count] < min || values[count] > max) break;
        if (!*end) return count + 1;
        if (*end != separator) break;
        at = end + 1;
    }
    if (capacity == 1)
        fail(BAD_USAGE, "--%s is '%s', but must be a whole number from %" PRId64 " to %" PRId64,
             name, text, min, max);
    fail(BAD_USAGE,
         "--%s is '%s', but must be up to %d whole numbers from %" PRId64 " to %" PRId64
         ", joined by '%c'",
         name, text, capacity, min, max, separator);
}

int64_t option_integer(const command_line *line, option_id id, int64_t min, int64_t max,
                       int64_t fallback) {
    int64_t value = fallback;
    if (line->text[id]) option_integers(line, id, ',', min, max, &value, 1);
    return value;
}

int choose(const char *what, const char *text, const char *stops, const char *const *choices) {
    const size_t length = strcspn(text, stops);
    char list[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (strlen(choices[i]) == length && strncmp(text, choices[i], length) == 0) return i;
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", choices[i]);
    }
    fail(BAD_USAGE, "'%.*s' is not a choice for %s; the choices are %s", (int)length, text, what,
         list);
}

static int choose_for(option_id id, const char *text, const char *stops,
                      const char *const *choices) {
    char flag[32];
    snprintf(flag, sizeof flag, "--%s", option_specs[id].name);
    return choose(flag, text, stops, choices);
}

int option_choice(const command_line *line, option_id id, const char *const *choices,
                  int fallback) {
    return line->text[id] ? choose_for(id, line->text[id], "", choices) : fallback;
}

unsigned option_set(const command_line *line, option_id id, const char *const *choices) {
    unsigned set = 0;
    for (const char *at = line->text[id]; at;) {
        set |= 1U << choose_for(id, at, ",", choices);
        at = strchr(at, ',');
        if (at) at++;
    }
    return set;
}
