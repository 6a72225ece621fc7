/* Runs the first batch norm of a pretrained ResNet-18, and compares it with PyTorch's output. */
#include "npy.h"
#include "timing.h"

#include <math.h>
#include <stdlib.h>

enum { X, TORCH_Y, GAMMA, BETA, MEAN, VAR, EPS, FILE_COUNT };

typedef struct layer {
    normkit_op op;
    normkit_forward_args args;
    normkit_context context;
} layer;

static void run_layer(void *argument) {
    const layer *norm = argument;
    if (normkit_forward(norm->op, &norm->args, &norm->context) == NORMKIT_OK) return;
    fprintf(stderr, "normkit: %s\n", norm->context.message);
    exit(1);
}

static void load_all(const char *folder, npy_array *arrays) {
    static const char *const names[] = {"x", "y", "gamma", "beta", "mean", "var", "eps"};
    for (int i = 0; i < FILE_COUNT; i++) {
        char path[4096];
        npy_error error;
        snprintf(path, sizeof path, "%s/%s.npy", folder, names[i]);
        if (npy_load(path, &arrays[i], &error)) continue;
        fprintf(stderr, "%s: %s\n", path, error.text);
        exit(1);
    }
    if (arrays[EPS].rank != 0 || arrays[TORCH_Y].type != NPY_F32) {
        fprintf(stderr, "%s: eps.npy must be a scalar, and y.npy must hold float32\n", folder);
        exit(1);
    }
}

/* NaN if any element is. */
static double largest_difference(const npy_array *a, const npy_array *b) {
    double largest = 0;
    for (int64_t i = 0; i < npy_count(a); i++) {
        const double difference = fabs(npy_element(a, i) - (b ? npy_element(b, i) : 0));
        if (difference > largest || isnan(difference)) largest = difference;
    }
    return largest;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "Usage: normkit_demo examples/demo/data\n");
        return 2;
    }
    npy_array in[FILE_COUNT];
    load_all(argv[1], in);
    npy_array y = in[TORCH_Y];
    const size_t bytes = (size_t)npy_count(&y) * sizeof(float);
    y.data = timing_allocate(bytes);

    char message[NORMKIT_MESSAGE_SIZE];
    layer norm = {.op = normkit_batch_norm(),
                  .args = {.size = sizeof norm.args,
                           .x = npy_view(&in[X]),
                           .y = npy_view(&y),
                           .gamma = npy_view(&in[GAMMA]),
                           .beta = npy_view(&in[BETA]),
                           .given = {.mean = npy_view(&in[MEAN]), .var = npy_view(&in[VAR])}},
                  .context = {.size = sizeof norm.context,
                              .message = message,
                              .message_size = sizeof message}};
    norm.op.eps = npy_element(&in[EPS], 0);
    run_layer(&norm);

    const double difference = largest_difference(&y, &in[TORCH_Y]);
    const double largest = largest_difference(&in[TORCH_Y], NULL);
    const int threads = normkit_default_threads();
    const double time = timing_measure(run_layer, &norm, 0.3);
    const double copy = timing_floor(bytes, 1, threads, 0.3);

    printf("The first batch norm of ResNet-18, on a photograph: ");
    for (int axis = 0; axis < y.rank; axis++)
        printf("%s%lld", axis ? "x" : "", (long long)y.shape[axis]);
    printf(" f32\n");
    printf("  difference from PyTorch  %.2g at most, on values up to %.3g\n", difference, largest);
    printf("  instruction set          %s\n", normkit_isa());
    printf("  threads                  %d\n", threads);
    printf("  speed                    %.1f us, %.1f GB/s, %.2fx the time of a copy\n", time * 1e6,
           2e-9 * (double)bytes / time, time / copy);

    npy_free(&y);
    for (int i = 0; i < FILE_COUNT; i++) npy_free(&in[i]);
    /* Each side rounds a few times in f32. */
    if (difference <= 16 * 0x1p-24 * largest) return 0;
    fprintf(stderr, "The difference is more than rounding explains.\n");
    return 1;
}
