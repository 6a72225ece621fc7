/* Times a decoder's step on one thread: a prepared run, the ordinary verb and the plain loop.
 *
 *     normkit_decoder_bench [SECONDS [ROWS [WIDTH...]]]     SECONDS is for each line of the table
 */
#include "loops.h"

#include "../elements.h"
#include "timing.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 21, MOST_ROWS = 4096, MOST_WIDTH = 1 << 20 };

typedef struct step {
    normkit_op op;
    normkit_forward_args args;
    normkit_prepared prepared;
    normkit_forward_pointers pointers;
    int64_t rows, width;
    row_loop *loop;
} step;

static void by_loop(void *argument) {
    const step *s = argument;
    s->loop(&s->pointers, s->width, (float)s->op.eps);
    if (s->rows == 1) return;
    normkit_forward_pointers at = s->pointers;
    size_t bytes = (size_t)s->width * normkit_dtype_size(s->args.x.dtype);
    for (int64_t row = 1; row < s->rows; row++) {
        at.x = (const char *)at.x + bytes;
        at.y = (char *)at.y + bytes;
        if (at.sum) at.residual = (const char *)at.residual + bytes;
        if (at.sum) at.sum = (char *)at.sum + bytes;
        s->loop(&at, s->width, (float)s->op.eps);
    }
}

static void by_run(void *argument) {
    const step *s = argument;
    if (normkit_run_forward(&s->prepared, &s->pointers, s->rows, 0, 1, NULL)) abort();
}

static void by_verb(void *argument) {
    static const normkit_context one_thread = {.size = sizeof one_thread, .threads = 1};
    const step *s = argument;
    if (normkit_forward(s->op, &s->args, &one_thread)) abort();
}

/* Tensors follow one another, at distances that are no multiple of a page. */
static normkit_view take(char **memory, normkit_view view, float low, float high) {
    int64_t count = view.shape[0] * (view.rank == 2 ? view.shape[1] : 1);
    view.data = *memory;
    *memory += ((size_t)count * normkit_dtype_size(view.dtype) / 64 + 11) * 64;
    static uint32_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        store(&view, i, low + (high - low) * (float)(state >> 8) * 0x1p-24F);
    }
    return view;
}

static void describe(step *s, char *memory, enum layer layer, normkit_dtype type) {
    normkit_view data = normkit_matrix(NULL, type, s->rows, s->width);
    normkit_view parameter = normkit_vector(NULL, NORMKIT_F32, s->width);
    normkit_forward_args *args = &s->args;
    s->op = layer == LAYER ? normkit_layer_norm() : normkit_rms_norm();
    s->loop = (type == NORMKIT_F32 ? loops_f32 : loops_bf16)[layer];
    args->size = sizeof *args;
    args->x = take(&memory, data, -1, 1.2F);
    args->y = take(&memory, data, 0, 0);
    args->gamma = take(&memory, parameter, 0.5F, 1.5F);
    if (layer == LAYER) args->beta = take(&memory, parameter, -1, 1);
    if (layer == ADD_RMS) args->residual = take(&memory, data, -1, 1);
    if (layer == ADD_RMS) args->sum = take(&memory, data, 0, 0);
    s->pointers = (normkit_forward_pointers){.size = sizeof s->pointers,
                                             .x = args->x.data,
                                             .y = args->y.data,
                                             .gamma = args->gamma.data,
                                             .beta = args->beta.data,
                                             .residual = args->residual.data,
                                             .sum = args->sum.data};
    if (normkit_prepare_forward(&s->prepared, s->op, args, 0, NULL)) abort();
}

/* Loosely: this finds a wrong operation. */
static bool agree(step *s, char *spare) {
    normkit_view wanted = s->args.y;
    size_t bytes = (size_t)(s->rows * s->width) * normkit_dtype_size(wanted.dtype);
    by_loop(s);
    wanted.data = memcpy(spare, s->args.y.data, bytes);
    memset(s->args.y.data, 0, bytes);
    by_run(s);
    for (int64_t i = 0; i < s->rows * s->width; i++)
        if (!(fabs(load(&s->args.y, i) - load(&wanted, i)) < 0.05)) return false;
    return true;
}

static bool time_case(enum layer layer, normkit_dtype type, int64_t rows, int64_t width,
                      double seconds) {
    static const char *const names[LAYERS] = {"RMS", "add + RMS", "layer"};
    size_t room = (size_t)(rows * width) * sizeof(float) + 1024;
    char *memory = timing_allocate(6 * room);
    if (!memory) {
        fputs("out of memory\n", stderr);
        return false;
    }
    step s = {.rows = rows, .width = width};
    describe(&s, memory, layer, type);
    bool right = agree(&s, memory + 5 * room);
    double loop[ROUNDS], run[ROUNDS], verb[ROUNDS], ratio[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        loop[round] = timing_measure(by_loop, &s, seconds / ROUNDS / 3);
        run[round] = timing_measure(by_run, &s, seconds / ROUNDS / 3);
        verb[round] = timing_measure(by_verb, &s, seconds / ROUNDS / 3);
        ratio[round] = run[round] / loop[round];
    }
    printf("%-10s %-5s %4lldx%-6lld %8.0f %8.0f %8.0f %11.2f%s\n", names[layer],
           normkit_dtype_name(type), (long long)rows, (long long)width,
           1e9 * timing_median(verb, ROUNDS), 1e9 * timing_median(run, ROUNDS),
           1e9 * timing_median(loop, ROUNDS), timing_median(ratio, ROUNDS), right ? "" : "  WRONG");
    free(memory);
    return right;
}

static double number_in(const char *text, double least, double most) {
    char *end;
    double number = strtod(text, &end);
    if (!*end && number >= least && number <= most) return number;
    fprintf(stderr, "'%s' is not a number from %g to %g\n", text, least, most);
    fputs("usage: normkit_decoder_bench [SECONDS [ROWS [WIDTH...]]]\n", stderr);
    exit(2);
}

int main(int argc, char **argv) {
    static const char *const usual[] = {"128", "576", "4096", "16384"};
    double seconds = argc > 1 ? number_in(argv[1], 1e-6, 60) : 0.2;
    int64_t rows = argc > 2 ? (int64_t)number_in(argv[2], 1, MOST_ROWS) : 1;
    const char *const *widths = argc > 3 ? (const char *const *)argv + 3 : usual;
    int count = argc > 3 ? argc - 3 : (int)(sizeof usual / sizeof *usual);
    printf("Nanoseconds with %s:%13s %8s %8s %11s\n", normkit_isa(), "verb", "run", "loop",
           "run / loop");
    bool right = true;
    for (enum layer layer = RMS; layer < LAYERS; layer++)
        for (int narrow = 0; narrow < 2; narrow++)
            for (int i = 0; i < count; i++)
                right &= time_case(layer, narrow ? NORMKIT_BF16 : NORMKIT_F32, rows,
                                   (int64_t)number_in(widths[i], 8, MOST_WIDTH), seconds);
    return !right;
}
