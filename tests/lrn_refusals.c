/* What local response normalization refuses: the status, the message, and that nothing is written.
 */
#include "harness.h"
#include "lrn/oracle.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 24 };

static float x[COUNT], dy[COUNT], out[COUNT];
static char message[NORMKIT_MESSAGE_SIZE];
static normkit_context context;
static normkit_lrn_op op;
static normkit_lrn_forward_args forward;
static normkit_lrn_backward_args backward;

static normkit_view view_of(float *data) { return normkit_nchw(data, NORMKIT_F32, 1, 4, 2, 3); }

static void reset(void) {
    for (int i = 0; i < COUNT; i++) x[i] = 1, dy[i] = 2, out[i] = 7;
    context = (normkit_context){
        .size = sizeof context, .message = message, .message_size = sizeof message};
    op = normkit_lrn_across_channels(3);
    forward = (normkit_lrn_forward_args){sizeof forward, view_of(x), view_of(out)};
    backward = (normkit_lrn_backward_args){sizeof backward, view_of(x), view_of(dy), view_of(out)};
}

static void expect_untouched(normkit_status status, normkit_status wanted, const char *reason) {
    if (status != wanted || strcmp(message, reason) != 0)
        fail("the status is %s, with the message '%s'", normkit_status_name(status), message);
    for (int i = 0; i < COUNT; i++) EXPECT(x[i] == 1 && dy[i] == 2 && out[i] == 7);
}

#define CHECK(verb, change, status, reason)                                                        \
    do {                                                                                           \
        if (!next_case()) break;                                                                   \
        describe_case("%s", #verb " with " #change);                                               \
        reset();                                                                                   \
        change;                                                                                    \
        expect_untouched(normkit_lrn_##verb(op, &(verb), &context), NORMKIT_##status, reason);     \
    } while (0)

static void check_operations(void) {
    CHECK(forward, op.window_size = 0, INVALID, "the window's size is 0 but must be 1 or more");
    CHECK(backward, op.window_size = -3, INVALID, "the window's size is -3 but must be 1 or more");
    CHECK(forward, op.alpha = -1, INVALID, "alpha is -1 but must be finite and 0 or more");
    CHECK(forward, op.alpha = INFINITY, INVALID, "alpha is inf but must be finite and 0 or more");
    CHECK(forward, op.beta = -0.5, INVALID, "beta is -0.5 but must be from 0 to 100");
    CHECK(forward, op.beta = 101, INVALID, "beta is 101 but must be from 0 to 100");
    CHECK(forward, op.beta = NAN, INVALID, "beta is nan but must be from 0 to 100");
    CHECK(backward, op.k = -2, INVALID, "k is -2 but must be finite and 0 or more");
    CHECK(forward, op.flags = 6, UNSUPPORTED, "flags has the unknown bits 0x6");
    CHECK(forward, op.reserved[6] = 1, UNSUPPORTED, "the operation's reserved fields must be 0");
    CHECK(forward, op.axes.axis[0] = 4, INVALID,
          "axes names axis 4, which is out of range for x of rank 4");
    CHECK(forward, op.axes.count = 0, INVALID, "the window spans none of x's 4 axes");
    CHECK(forward, op.axes = normkit_last_axes(4), UNSUPPORTED,
          "the window spans 4 of x's 4 axes but may span at most 3");

    for (int axes = 1; axes <= 3; axes++) {
        int size = largest_window(axes);
        char reason[NORMKIT_MESSAGE_SIZE];
        snprintf(reason, sizeof reason, "the window's size is %d but may be at most %d along %d %s",
                 size + 1, size, axes, axes == 1 ? "axis" : "axes");
        CHECK(forward, (op.axes = normkit_last_axes(axes), op.window_size = size + 1), UNSUPPORTED,
              reason);
    }
}

static void check_views(void) {
    CHECK(forward, forward.x.dtype = NORMKIT_ABSENT, INVALID, "x is absent");
    CHECK(forward, forward.y.dtype = NORMKIT_ABSENT, INVALID, "y is absent");
    CHECK(backward, backward.dy.dtype = NORMKIT_ABSENT, INVALID, "dy is absent");
    CHECK(backward, backward.size -= sizeof(normkit_view), INVALID, "dx is absent");
    CHECK(forward, forward.x.rank = 9, INVALID, "x has rank 9 but must have 1 to 8");
    CHECK(forward, forward.x.shape[2] = -1, INVALID, "x has the negative extent -1 on axis 2");
    CHECK(forward, forward.y.shape[1] = 3, INVALID,
          "y has shape (1, 3, 2, 3) but x has (1, 4, 2, 3)");
    CHECK(backward, backward.dy.rank = 2, INVALID, "dy has shape (1, 4) but x has (1, 4, 2, 3)");
    CHECK(forward, forward.x.dtype = 99, INVALID, "x has dtype 99, which is no type");
    CHECK(forward, forward.x.dtype = forward.y.dtype = NORMKIT_S8, UNSUPPORTED,
          "x has the type s8 but must have f32, f64, f16 or bf16");
    CHECK(backward, backward.dx.dtype = NORMKIT_F16, UNSUPPORTED,
          "dx has the type f16 but must have x's, f32");
    CHECK(forward, forward.y.data = NULL, INVALID, "y is not empty but its data is NULL");
    CHECK(forward, forward.y.strides[1] = 0, INVALID,
          "y is an output, but its strides (24, 0, 3, 1) make its elements overlap");
    CHECK(forward, forward.y = forward.x, INVALID,
          "y overlaps x, but local response normalization cannot work in place");
    CHECK(backward, backward.dx = backward.dy, INVALID,
          "dx overlaps dy, but local response normalization cannot work in place");
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    check_operations();
    check_views();
    CHECK(forward, context.threads = -1, INVALID, "context.threads is -1 but must be 0 or more");
    CHECK(forward, context.check_only = 1, OK, "");
    CHECK(backward, context.check_only = 1, OK, "");
    CHECK(forward, forward.x.shape[1] = forward.y.shape[1] = 0, OK, "");
    if (next_case()) {
        reset();
        expect_untouched(normkit_lrn_forward(op, NULL, &context), NORMKIT_INVALID, "args is NULL");
    }
    return finish_tests();
}
