/* normkit_bench: the part of the benchmark that needs no peer and no Python, for tuning. */
#include "modes.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "usage: normkit_bench [OPTION...] [PATTERN...]\n"
    "Checks normkit's output on the cases whose names match, and times it beside the floor.\n"
    "\n"
    "      --sweep      instead, vary widths, channels, planes, alignment and threads, and list\n"
    "                   the cliffs; patterns match series like group_backward_nhwc_bf16_channels\n"
    "      --tasks      instead, count the tasks of each case\n"
    "      --once       instead, check each case and call it once more, for a profiler to see\n"
    "  -a, --against SO also time this other build of libnormkit.so, in alternating rounds\n"
    "  -t, --threads N  by default all, or 64 for --tasks\n"
    "  -r, --rounds N   how often to time each, keeping the best\n"
    "  -s, --seconds S  the length of one timing\n"
    "  -n, --no-floor   do not time the floor\n"
    "  -v, --verbose    print every point of a sweep\n"
    "      --cases TSV  a table in place of bench/cases.tsv and variants.tsv; may be repeated\n";

static double positive(const char *option, const char *text, bool whole) {
    char *end;
    double value = whole ? (double)strtol(text, &end, 10) : strtod(text, &end);
    if (*end == '\0' && value > 0 && value <= 4096) return value;
    fprintf(stderr, "normkit_bench: --%s takes a positive %s up to 4096, not '%s'\n", option,
            whole ? "integer" : "number", text);
    exit(2);
}

static void add_table(bench_options *options, const char *path) {
    if (options->table_count == BENCH_MOST_TABLES) {
        fprintf(stderr, "normkit_bench: --cases may be given %d times at most\n",
                BENCH_MOST_TABLES);
        exit(2);
    }
    options->tables[options->table_count++] = path;
}

int main(int argc, char **argv) {
    static const struct option flags[] = {
        {"sweep", no_argument, NULL, 'S'},        {"tasks", no_argument, NULL, 'T'},
        {"once", no_argument, NULL, 'O'},         {"threads", required_argument, NULL, 't'},
        {"rounds", required_argument, NULL, 'r'}, {"seconds", required_argument, NULL, 's'},
        {"no-floor", no_argument, NULL, 'n'},     {"verbose", no_argument, NULL, 'v'},
        {"cases", required_argument, NULL, 'C'},  {"against", required_argument, NULL, 'a'},
        {"help", no_argument, NULL, 'h'},         {0}};
    bench_options options = {0};
    bool (*mode)(const bench_options *) = bench_time_cases;
    for (int flag; (flag = getopt_long(argc, argv, "a:t:r:s:nvh", flags, NULL)) != -1;) {
        switch (flag) {
        case 'S': mode = bench_sweep; break;
        case 'O': mode = bench_call_once; break;
        case 'T': mode = bench_count_tasks; break;
        case 't': options.threads = (int)positive("threads", optarg, true); break;
        case 'r': options.rounds = (int)positive("rounds", optarg, true); break;
        case 's': options.seconds = positive("seconds", optarg, false); break;
        case 'n': options.skip_floor = true; break;
        case 'v': options.verbose = true; break;
        case 'a': options.against = optarg; break;
        case 'C': add_table(&options, optarg); break;
        case 'h': fputs(usage, stdout); return 0;
        default: fputs(usage, stderr); return 2;
        }
    }
    if (options.against && mode != bench_time_cases) {
        fputs("normkit_bench: --against serves only the timing of cases\n", stderr);
        return 2;
    }
    if (options.table_count == 0) {
        add_table(&options, BENCH_DIRECTORY "/cases.tsv");
        add_table(&options, BENCH_DIRECTORY "/variants.tsv");
    }
    options.patterns = argv + optind;
    options.pattern_count = argc - optind;
    setvbuf(stdout, NULL, _IOLBF, 0);
    return mode(&options) ? 0 : 1;
}
