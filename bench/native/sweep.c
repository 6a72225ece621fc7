/* Varies one thing at a time, at a constant size, and lists the cliffs: points whose time per byte
 * is twice a neighbour's. A series is named like group_backward_nhwc_bf16_channels. */
#include "modes.h"

#include "timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Large enough to thread, and small enough that the cache hides no slow kernel. */
enum { ELEMENTS = 1 << 20, MOST_POINTS = 64, RETIMINGS = 3 };

static const double CLIFF = 2;

typedef enum quantity { WIDTH, CHANNELS, PLANE, MISALIGNMENT, THREADS, QUANTITIES } quantity;

static const int64_t widths[] = {1,    2,    3,    4,    5,    7,    8,     9,     12,   15,   16,
                                 17,   24,   31,   32,   33,   48,   63,    64,    65,   96,   127,
                                 128,  129,  192,  255,  256,  257,  384,   512,   768,  1000, 1024,
                                 1025, 2048, 4095, 4096, 4097, 8192, 16384, 32768, 65537};
static const int64_t channels[] = {1,  2,  3,  4,  5,  7,  8,   9,   12,  15,  16,  17,   24,  31,
                                   32, 33, 48, 64, 65, 96, 128, 160, 256, 257, 512, 1024, 2048};
static const int64_t planes[] = {2,   3,    4,    6,    8,    9,    15,   16,   17,  25,
                                 32,  36,   49,   64,   65,   100,  196,  256,  257, 400,
                                 784, 1024, 2048, 3136, 4096, 4097, 8192, 16384};
static const int64_t misalignments[] = {0, 1, 2, 3, 4, 8, 15, 16};
static const int64_t thread_counts[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};

static const struct {
    const char *name;
    const int64_t *values;
    int count;
} quantities[] = {{"width", widths, COUNT(widths)},
                  {"channels", channels, COUNT(channels)},
                  {"plane", planes, COUNT(planes)},
                  {"misalignment", misalignments, COUNT(misalignments)},
                  {"threads", thread_counts, COUNT(thread_counts)}};

typedef struct series {
    const char *layer, *phase, *layout, *dtype;
    bool rows;
    quantity varied;
    char name[64];
} series;

typedef struct point {
    bench_case spec;
    int threads;
    double time; /* Nanoseconds for each KB of x. */
} point;

static bool place(point *at, const series *line, int64_t value, int threads) {
    int64_t c = line->varied <= CHANNELS ? value : line->rows ? 768 : 64;
    int64_t plane = line->rows ? 1 : line->varied == PLANE ? value : 196;
    int64_t groups = 1; /* Group norm takes four channels to a group, or as near as divides. */
    for (int64_t size = 1; size <= 4; size++)
        if (c % size == 0) groups = c / size;
    char space[32] = "", row[256];
    if (!line->rows) snprintf(space, sizeof space, "x%" PRId64, plane);
    snprintf(row, sizeof row, "%s=%" PRId64 " %s %s %ldx%" PRId64 "%s %s %" PRId64 " %s none",
             line->name, value, line->layer, line->phase, lround(ELEMENTS / (double)(c * plane)), c,
             space, line->layout, groups, line->dtype);
    *at = (point){.threads = line->varied == THREADS ? (int)value : threads, .time = NAN};
    const char *fault = bench_parse_case(row, &at->spec);
    if (fault) fprintf(stderr, "%s: %s\n", row, fault);
    if (line->varied == MISALIGNMENT) at->spec.misalignment = value;
    return !fault;
}

static bool time_point(point *at, double seconds) {
    bench_trial trial;
    if (!bench_open_trial(&trial, &at->spec, at->threads)) return false;
    double time = timing_measure(contender_run, trial.call, seconds);
    at->time = fmin(at->time, 1e9 * time * 1024 / (double)bench_bytes(&at->spec));
    bench_close_trial(&trial);
    return true;
}

/* How many of its neighbours a point is twice as slow as. More threads are meant to be faster. */
static int drops(const series *line, const point *points, int count, int i) {
    return (i > 0 && points[i].time >= CLIFF * points[i - 1].time) +
           (i + 1 < count && line->varied != THREADS &&
            points[i].time >= CLIFF * points[i + 1].time);
}

typedef struct findings {
    int series, spikes, steps;
    bool right;
} findings;

static void sweep_series(const series *line, const bench_options *options, findings *found) {
    const int64_t *values = quantities[line->varied].values;
    int threads = options->threads ? options->threads : normkit_default_threads();
    double seconds = options->seconds > 0 ? options->seconds : 0.004;
    point points[MOST_POINTS];
    int count = 0;
    for (; count < quantities[line->varied].count; count++) {
        if (line->varied == THREADS && values[count] > threads) break;
        found->right &= place(&points[count], line, values[count], threads) &&
                        time_point(&points[count], seconds);
    }
    /* Noise only ever adds time, so a true cliff survives being timed again. */
    for (int round = 0; round < (options->rounds ? options->rounds : RETIMINGS); round++)
        for (int i = 0; i < count; i++)
            if (drops(line, points, count, i)) found->right &= time_point(&points[i], seconds);

    found->series++;
    if (options->verbose) {
        printf("%s:", line->name);
        for (int i = 0; i < count; i++) printf(" %" PRId64 "=%.0f", values[i], points[i].time);
        putchar('\n');
    }
    for (int i = 0; i < count; i++) {
        int sides = drops(line, points, count, i);
        if (!sides) continue;
        *(sides == 2 ? &found->spikes : &found->steps) += 1;
        printf("%-5s %-44s", sides == 2 ? "spike" : "step", points[i].spec.name);
        for (int j = i > 0 ? i - 1 : 0; j <= i + 1 && j < count; j++)
            printf(" %6" PRId64 ": %-6.0f", values[j], points[j].time);
        putchar('\n');
    }
}

static void sweep_layer(series line, const bench_options *options, findings *found) {
    static const char *const dtypes[] = {"f32", "bf16", "f64"};
    for (int dtype = 0; dtype < COUNT(dtypes); dtype++) {
        line.dtype = dtypes[dtype];
        for (line.varied = 0; line.varied < QUANTITIES; line.varied++) {
            if (line.varied <= PLANE && line.rows != (line.varied == WIDTH)) continue;
            snprintf(line.name, sizeof line.name, "%s_%s_%s_%s_%s", line.layer, line.phase,
                     line.layout, line.dtype, quantities[line.varied].name);
            if (bench_matches(line.name, options->patterns, options->pattern_count))
                sweep_series(&line, options, found);
        }
    }
}

bool bench_sweep(const bench_options *options) {
    static const char *const phases[] = {"infer", "forward", "backward"};
    static const series layers[] = {
        {.layer = "batch", .layout = "nchw"},
        {.layer = "batch", .layout = "nhwc"},
        {.layer = "instance", .layout = "nchw"},
        {.layer = "instance", .layout = "nhwc"},
        {.layer = "group", .layout = "nchw"},
        {.layer = "group", .layout = "nhwc"},
        {.layer = "layer", .layout = "nchw", .rows = true},
        {.layer = "rms", .layout = "nchw", .rows = true},
    };
    findings found = {.right = true};
    puts("Nanoseconds for each KB of x. A spike is twice both its neighbours, a step twice one.");
    for (int i = 0; i < COUNT(layers); i++) {
        series line = layers[i];
        bool infers = strcmp(line.layer, "batch") == 0;
        for (int phase = infers ? BENCH_INFER : BENCH_FORWARD; phase < COUNT(phases); phase++) {
            line.phase = phases[phase];
            sweep_layer(line, options, &found);
        }
    }
    if (found.series)
        printf("%d spikes and %d steps in %d series\n", found.spikes, found.steps, found.series);
    else
        fputs("no series has such a name; one is group_backward_nhwc_bf16_channels\n", stderr);
    return found.right && found.series;
}
