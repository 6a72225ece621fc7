/* Calls contender_run once for each case, after a first call has paid for any setting up, so that a
 * profiler can count one call. */
#include "modes.h"

#include <stdio.h>

static bool call_table(const bench_table *table, const char *name, void *state) {
    (void)name;
    const int *threads = state;
    bool right = true;
    for (const bench_case *spec = table->cases; spec < table->cases + table->count; spec++) {
        bench_trial trial;
        if (!bench_open_trial(&trial, spec, *threads)) {
            right = false;
            continue;
        }
        contender_run(trial.call);
        puts(spec->name);
        bench_close_trial(&trial);
    }
    return right;
}

bool bench_call_once(const bench_options *options) {
    int threads = options->threads ? options->threads : 1;
    printf("%s %s\n", BENCH_TOOLCHAIN, normkit_isa());
    return bench_visit_tables(options, call_table, &threads);
}
