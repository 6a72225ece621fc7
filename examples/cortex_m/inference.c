/* Three layers of a small model, with no heap, threads or stdio, each checked against its formula.
 */
#include "board.h"

#include <math.h>
#include <normkit/normkit.h>

enum { FRAMES = 25, CHANNELS = 20, COUNT = FRAMES * CHANNELS };

static float x[COUNT], y[COUNT], gains[CHANNELS], shifts[CHANNELS];
static char message[NORMKIT_MESSAGE_SIZE];

/* On one thread, forward needs a workspace only to update running statistics. */
static const normkit_context context = {
    .size = sizeof context, .message = message, .message_size = sizeof message};

/* Kept off the stack: an argument struct is 3 KB. */
static normkit_forward_args args;

static bool forward(normkit_op op, normkit_view from, normkit_view to) {
    args.size = sizeof args;
    args.x = from;
    args.y = to;
    args.gamma = normkit_vector(gains, NORMKIT_F32, CHANNELS);
    args.beta = normkit_vector(shifts, NORMKIT_F32, CHANNELS);
    if (normkit_forward(op, &args, &context) == NORMKIT_OK) return true;
    board_print(message);
    return false;
}

/* What x[i] should become, in a group of `count` elements that lie `step` apart from `first` on. */
static double expected(int i, const float *first, int count, int step) {
    double mean = 0, var = 0;
    for (int j = 0; j < count; j++) mean += first[j * step] / (double)count;
    for (int j = 0; j < count; j++) var += (first[j * step] - mean) * (first[j * step] - mean);
    return (x[i] - mean) / sqrt(var / count + 1e-5) * gains[i % CHANNELS] + shifts[i % CHANNELS];
}

static normkit_view image(const float *data) {
    return normkit_nhwc(data, NORMKIT_F32, 1, FRAMES, 1, CHANNELS);
}

static bool instance_norm_with_hard_swish(void) {
    normkit_op op = normkit_instance_norm();
    op.activation = normkit_activation_of(NORMKIT_HARD_SWISH);
    bool right = forward(op, image(x), image(y));
    for (int i = 0; i < COUNT; i++) {
        double z = expected(i, x + i % CHANNELS, FRAMES, CHANNELS);
        right &= fabs(y[i] - (z < -3 ? 0 : z > 3 ? z : z * (z + 3) / 6)) < 1e-5;
    }
    return right;
}

static bool batch_norm_with_relu(void) {
    static const float mean = 100, var = 4;
    normkit_op op = normkit_batch_norm();
    op.eps = 0;
    op.activation = normkit_activation_of(NORMKIT_RELU);
    args.given.mean = normkit_scalar(&mean, NORMKIT_F32);
    args.given.var = normkit_scalar(&var, NORMKIT_F32);
    bool right = forward(op, image(x), image(y));
    args.given = (normkit_statistics){0};
    for (int i = 0; i < COUNT; i++) {
        double z = (x[i] - mean) / 2.0 * gains[i % CHANNELS] + shifts[i % CHANNELS];
        right &= fabs(y[i] - (z < 0 ? 0 : z)) < 1e-5;
    }
    return right;
}

static bool layer_norm_in_int8(void) {
    static int8_t tokens[COUNT];
    for (int i = 0; i < COUNT; i++) tokens[i] = (int8_t)((x[i] - 100) * 8);
    normkit_view view = normkit_matrix(tokens, NORMKIT_S8, FRAMES, CHANNELS);
    bool right = forward(normkit_layer_norm(), normkit_quantized(view, 0.125, 0),
                         normkit_quantized(view, 0.0625, 3));
    for (int i = 0; i < COUNT; i++) {
        double z = expected(i, x + i / CHANNELS * CHANNELS, CHANNELS, 1);
        right &= fabs(tokens[i] - 3 - z / 0.0625) <= 0.501;
    }
    return right;
}

static bool report(bool right, const char *if_right, const char *if_wrong) {
    board_print(right ? if_right : if_wrong);
    return right;
}

bool run_inference(void) {
    for (int i = 0; i < COUNT; i++) x[i] = 100 + (float)(i * i % 97 - 48) / 8;
    for (int c = 0; c < CHANNELS; c++) {
        gains[c] = 1 + (float)c / 32;
        shifts[c] = (float)c / 16;
    }
    return report(instance_norm_with_hard_swish(), "instance norm: right", "instance norm: WRONG") &
           report(batch_norm_with_relu(), "batch norm: right", "batch norm: WRONG") &
           report(layer_norm_in_int8(), "int8 layer norm: right", "int8 layer norm: WRONG");
}
