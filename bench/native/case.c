/* Reads benchmark cases from their table. */
#include "case.h"

#include "timing.h"

#include <assert.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ELEMENTS (INT64_C(1) << 32)

enum { OPTIONS_COLUMN = 9 };

static int index_of(const char *word, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (strcmp(word, words[i]) == 0) return i;
    return -1;
}

static bool parse_shape(const char *text, bench_case *parsed) {
    for (int64_t elements = 1; parsed->rank < NORMKIT_MAX_RANK;) {
        char *end;
        int64_t extent = strtoll(text, &end, 10);
        if (extent < 1 || extent > MAX_ELEMENTS / elements) return false;
        elements *= extent;
        parsed->shape[parsed->rank++] = extent;
        if (*end != 'x') return *end == '\0' && parsed->rank >= 2;
        text = end + 1;
    }
    return false;
}

static int64_t channel_runs(const bench_case *spec, int64_t groups) {
    switch (spec->layer) {
    case BENCH_BATCH:
    case BENCH_INSTANCE: return spec->shape[1];
    case BENCH_GROUP: return groups;
    case BENCH_MVN: return groups == 1 ? 1 : spec->shape[1];
    default: return 1;
    }
}

/* Only tabs set the options apart, since the model before them may have spaces. */
static bool parse_options(const char *row, bench_case *parsed) {
    static const char *const names[] = {"residual",     "typed_gamma",   "plus_one",     "mask",
                                        "x_transposed", "dy_transposed", "dy_broadcast", "offset",
                                        "after_relu",   "padded",        "from_malloc",  NULL};
    static_assert(1 << (sizeof names / sizeof *names - 2) == BENCH_FROM_MALLOC,
                  "a name for each bit");
    for (int column = 0; column < OPTIONS_COLUMN; column++) {
        row = strchr(row, '\t');
        if (!row++) return true;
    }
    char list[256], *rest;
    snprintf(list, sizeof list, "%.*s", (int)strcspn(row, "\t\r\n"), row);
    if (strcmp(list, "-") == 0) return true;
    for (char *word = strtok_r(list, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        int bit = index_of(word, names);
        if (bit < 0) return false;
        parsed->options |= 1U << bit;
    }
    return true;
}

static const char *contradiction_in(const bench_case *spec) {
    bool backward = spec->phase == BENCH_BACKWARD, quantized = bench_is_quantized(spec->dtype);
    unsigned of_dy = spec->options & (BENCH_DY_TRANSPOSED | BENCH_DY_BROADCAST);
    if (spec->runs < 1 || spec->shape[1] % spec->runs) return "groups does not divide C";
    if (spec->phase == BENCH_INFER && spec->layer != BENCH_BATCH)
        return "only batch has the phase infer";
    if (backward && spec->activation) return "backward is timed without an activation";
    if (backward && quantized) return "s8 and u8 have no backward";
    if (backward && spec->options & BENCH_RESIDUAL_AND_SUM)
        return "backward is timed without a residual";
    if (quantized && spec->options & (BENCH_RESIDUAL_AND_SUM | BENCH_TYPED_GAMMA))
        return "residual and typed_gamma need a floating-point dtype";
    if (spec->layer == BENCH_MVN && spec->options & (BENCH_TYPED_GAMMA | BENCH_PLUS_ONE))
        return "mvn has no gamma";
    if (of_dy && !backward) return "only backward has a dy";
    if (of_dy & (of_dy - 1)) return "dy cannot be both transposed and broadcast";
    return NULL;
}

const char *bench_parse_case(const char *row, bench_case *parsed) {
    static const char *const layers[] = {"batch", "instance", "group", "mvn", "layer", "rms", NULL};
    static const char *const phases[] = {"infer", "forward", "backward", NULL};
    static const char *const layouts[] = {"nchw", "nhwc", NULL};
    static const char *const dtypes[] = {"f32", "f64", "f16", "bf16", "s8", "u8", NULL};
    static const char *const activations[] = {"none", "relu", "silu", NULL};
    static const normkit_dtype dtype_of[] = {NORMKIT_F32,  NORMKIT_F64, NORMKIT_F16,
                                             NORMKIT_BF16, NORMKIT_S8,  NORMKIT_U8};
    static const normkit_activation_kind kind_of[] = {NORMKIT_NO_ACTIVATION, NORMKIT_RELU,
                                                      NORMKIT_SILU};

    char column[7][64];
    *parsed = (bench_case){0};
    if (sscanf(row, "%63s %63s %63s %63s %63s %63s %63s %63s", parsed->name, column[0], column[1],
               column[2], column[3], column[4], column[5], column[6]) != 8)
        return "a row needs name, op, phase, shape, layout, groups, dtype and act";
    int layer = index_of(column[0], layers), phase = index_of(column[1], phases);
    int layout = index_of(column[3], layouts), dtype = index_of(column[5], dtypes);
    int activation = index_of(column[6], activations);
    if (layer < 0) return "op is not batch, instance, group, mvn, layer or rms";
    if (phase < 0) return "phase is not infer, forward or backward";
    if (layout < 0) return "layout is not nchw or nhwc";
    if (dtype < 0) return "dtype is not f32, f64, f16, bf16, s8 or u8";
    if (activation < 0) return "act is not none, relu or silu";
    if (!parse_shape(column[2], parsed))
        return "shape is not 2 to 8 positive extents joined by x, of 2^32 elements at most";
    if (!parse_options(row, parsed))
        return "an option is not residual, typed_gamma, plus_one, mask, x_transposed, "
               "dy_transposed, dy_broadcast, offset, after_relu, padded or from_malloc";
    parsed->layer = (bench_layer)layer;
    parsed->phase = (bench_phase)phase;
    parsed->channels_last = layout == 1;
    parsed->dtype = dtype_of[dtype];
    parsed->activation = kind_of[activation];
    parsed->runs = channel_runs(parsed, strtoll(column[4], NULL, 10));
    return contradiction_in(parsed);
}

bool bench_matches(const char *name, char *const *patterns, int pattern_count) {
    for (int i = 0; i < pattern_count; i++)
        if (fnmatch(patterns[i], name, 0) == 0) return true;
    return pattern_count == 0;
}

bool bench_read_cases(const char *path, char *const *patterns, int pattern_count,
                      bench_table *table) {
    *table = (bench_table){0};
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        return false;
    }
    char *row = NULL;
    size_t row_size = 0, line = 0;
    const char *fault = NULL;
    while (!fault && getline(&row, &row_size, file) > 0) {
        if (++line == 1 || row[strspn(row, " \t\r\n")] == '\0') continue;
        bench_case spec;
        fault = bench_parse_case(row, &spec);
        if (fault || !bench_matches(spec.name, patterns, pattern_count)) continue;
        bench_case *longer = realloc(table->cases, (table->count + 1) * sizeof spec);
        if (longer) {
            longer[table->count++] = spec;
            table->cases = longer;
        } else {
            fault = "out of memory";
        }
    }
    free(row);
    fclose(file);
    if (fault) fprintf(stderr, "%s:%zu: %s\n", path, line, fault);
    return !fault;
}

bool bench_twin_of(const bench_case *spec, bench_case *twin) {
    *twin = *spec;
    twin->options &= BENCH_RESIDUAL_AND_SUM | BENCH_TYPED_GAMMA | BENCH_PLUS_ONE;
    if (bench_is_quantized(spec->dtype)) twin->dtype = NORMKIT_F32;
    return twin->options != spec->options || twin->dtype != spec->dtype;
}

double bench_floor_of(const bench_case *spec, int threads, double seconds) {
    size_t writes = spec->options & BENCH_RESIDUAL_AND_SUM ? 2 : 1;
    bool reads_dy = spec->phase == BENCH_BACKWARD && !(spec->options & BENCH_DY_BROADCAST);
    return timing_floor(writes * bench_bytes(spec), reads_dy ? 2 : 1, threads, seconds);
}

int64_t bench_elements(const bench_case *spec) {
    int64_t elements = 1;
    for (int32_t axis = 0; axis < spec->rank; axis++) elements *= spec->shape[axis];
    return elements;
}

size_t bench_bytes(const bench_case *spec) {
    return (size_t)bench_elements(spec) * normkit_dtype_size(spec->dtype);
}
