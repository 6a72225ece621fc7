/* normkit_lrn_bench [WORD...]: times local response normalization beside oneDNN's, in the cases
 * whose line holds all the words. It fails if their results differ. */
#include "onednn.h"

#include "../elements.h"
#include "timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 7 };
#define SECONDS_PER_ROUND 0.02

static const struct layer {
    const char *name;
    bool within;
    int size;
    double beta;
    normkit_dtype dtype;
    int64_t shape[4];
} layers[] = {
    {"alexnet_1", false, 5, 0.75, NORMKIT_F32, {1, 96, 55, 55}},
    {"alexnet_2", false, 5, 0.75, NORMKIT_F32, {8, 256, 27, 27}},
    {"googlenet_1", false, 5, 0.75, NORMKIT_F32, {1, 64, 56, 56}},
    {"googlenet_2", false, 5, 0.75, NORMKIT_F32, {16, 192, 56, 56}},
    {"alexnet_2", false, 5, 0.75, NORMKIT_BF16, {8, 256, 27, 27}},
    {"other_beta", false, 9, 0.6, NORMKIT_F32, {1, 64, 56, 56}},
    {"cifar_within", true, 3, 0.75, NORMKIT_F32, {32, 32, 16, 16}},
    {"zfnet_within", true, 3, 0.75, NORMKIT_F32, {1, 96, 110, 110}},
    {"wider_within", true, 5, 0.75, NORMKIT_F32, {1, 96, 55, 55}},
};

typedef struct call {
    normkit_lrn_op op;
    lrn_phase phase;
    normkit_lrn_forward_args forward;
    normkit_lrn_backward_args backward;
} call;

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "normkit_lrn_bench: %s\n", otherwise);
    exit(EXIT_FAILURE);
}

static void run_normkit(void *argument) {
    const call *c = argument;
    if (c->phase != BACKWARD)
        require(!normkit_lrn_forward(c->op, &c->forward, NULL), "forward was refused");
    if (c->phase != INFERENCE)
        require(!normkit_lrn_backward(c->op, &c->backward, NULL), "backward was refused");
}

/* From 0 to `largest`, with half of them 0, as after a ReLU. */
static void fill(const normkit_view *view, int64_t count, float largest, uint32_t state) {
    for (int64_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        store(view, i, fmaxf(0, largest * ((float)(state >> 8) * 0x1p-23F - 1)));
    }
}

static bool compare(const char *label, const struct layer *layer, bool channels_last,
                    lrn_phase phase) {
    enum { KEPT = TENSORS, ARRAYS };
    int out = phase == INFERENCE ? Y : DX;
    const int64_t *shape = layer->shape, count = shape[0] * shape[1] * shape[2] * shape[3];
    size_t bytes = (size_t)count * normkit_dtype_size(layer->dtype);
    normkit_view views[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        views[i] = (channels_last ? normkit_channels_last : normkit_contiguous)(
            timing_allocate(bytes), layer->dtype, 4, shape);
        require(views[i].data, "out of memory");
    }
    fill(&views[X], count, 200, 1);
    fill(&views[DY], count, 1, 2);
    call own = {
        (layer->within ? normkit_lrn_within_channel : normkit_lrn_across_channels)(layer->size),
        phase,
        {sizeof own.forward, views[X], views[Y]},
        {sizeof own.backward, views[X], views[DY], views[DX]}};
    own.op.beta = layer->beta;
    onednn_lrn *peer = onednn_lrn_make(own.op, layer->within, phase, views);
    run_normkit(&own);
    memcpy(views[KEPT].data, views[out].data, bytes);
    memset(views[out].data, 0xff, bytes);
    onednn_lrn_run(peer);
    bool agree = true;
    for (int64_t i = 0; i < count; i++) {
        double ours = load(&views[KEPT], i), theirs = load(&views[out], i);
        agree &=
            fabs(ours - theirs) <= (layer->dtype == NORMKIT_F32 ? 1e-5 : 2e-2) * (1 + fabs(ours));
    }

    double ours[ROUNDS], theirs[ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = timing_measure(run_normkit, &own, SECONDS_PER_ROUND);
        /* Its reference code takes up to a second a call, and loses by far more than the noise. */
        theirs[round] = round && theirs[0] > 20 * ours[0]
                            ? theirs[0]
                            : timing_measure(onednn_lrn_run, peer, SECONDS_PER_ROUND);
        ratios[round] = theirs[round] / ours[round];
    }
    printf("%s %9.1f %9.1f %7.2f  %s%s\n", label, 1e6 * timing_median(ours, ROUNDS),
           1e6 * timing_median(theirs, ROUNDS), timing_median(ratios, ROUNDS),
           onednn_lrn_name(peer), agree ? "" : "  DIFFERENT");
    onednn_lrn_free(peer);
    for (int i = 0; i < ARRAYS; i++) free(views[i].data);
    return agree;
}

int main(int argc, char **argv) {
    printf("Microseconds with %s, on %d threads\n%43s %9s %7s\n", normkit_isa(),
           (int)normkit_default_threads(), "normkit", "oneDNN", "ratio");
    bool agree = true, matched = false;
    static const char *const phases[] = {"inference", "backward", "training"};
    for (size_t i = 0; i < 2 * PHASES * (sizeof layers / sizeof *layers); i++) {
        const struct layer *layer = &layers[i / PHASES / 2];
        lrn_phase phase = i % PHASES;
        bool channels_last = i / PHASES % 2, wanted = true;
        char label[64];
        snprintf(label, sizeof label, "%-13s %-4s %s %-9s", layer->name,
                 normkit_dtype_name(layer->dtype), channels_last ? "nhwc" : "nchw", phases[phase]);
        for (int word = 1; word < argc; word++) wanted &= strstr(label, argv[word]) != NULL;
        if (wanted) agree &= compare(label, layer, channels_last, phase);
        matched |= wanted;
    }
    require(matched, "no case has all of those words");
    return !agree;
}
