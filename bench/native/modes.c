/* What the modes share: going through tables, and running a case once to check it. */
#include "modes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool bench_visit_tables(const bench_options *options, bench_visitor *visit, void *state) {
    bench_table tables[BENCH_MOST_TABLES] = {0};
    bool readable = true, right = true;
    size_t matches = 0;
    for (int i = 0; i < options->table_count; i++) {
        readable &= bench_read_cases(options->tables[i], options->patterns, options->pattern_count,
                                     &tables[i]);
        matches += tables[i].count;
    }
    if (readable && !matches) fputs("no case has such a name\n", stderr);
    for (int i = 0; i < options->table_count; i++) {
        const char *slash = strrchr(options->tables[i], '/');
        if (readable && tables[i].count)
            right &= visit(&tables[i], slash ? slash + 1 : options->tables[i], state);
        free(tables[i].cases);
    }
    return readable && matches && right;
}

bool bench_open_trial(bench_trial *trial, const bench_case *spec, int threads) {
    trial->problem = bench_open_problem(spec);
    trial->call = trial->problem ? contender_prepare(trial->problem, threads) : NULL;
    if (trial->call && bench_outputs_are_right(trial->problem)) return true;
    fprintf(stderr, "%s: %s\n", spec->name,
            trial->call      ? "wrong output"
            : trial->problem ? "did not run"
                             : "out of memory");
    bench_close_trial(trial);
    return false;
}

void bench_close_trial(const bench_trial *trial) {
    contender_release(trial->call);
    bench_close_problem(trial->problem);
}
