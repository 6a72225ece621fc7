/* What this build leaves out is refused, with a message and before any write. What it keeps is
 * held to the oracle. */
#include "fixture.h"
#include "harness.h"

#include <stdio.h>
#include <string.h>

static char message[NORMKIT_MESSAGE_SIZE];
static const normkit_context context = {
    .size = sizeof context, .message = message, .message_size = sizeof message};

static bool is_kept(normkit_dtype type) {
    static const bool left_out[] = {[NORMKIT_F16] = !HAS_F16,       [NORMKIT_BF16] = !HAS_BF16,
                                    [NORMKIT_S8] = !HAS_QUANTIZED,  [NORMKIT_U8] = !HAS_QUANTIZED,
                                    [NORMKIT_S16] = !HAS_QUANTIZED, [NORMKIT_F8_E4M3FN] = !HAS_F8,
                                    [NORMKIT_F8_E5M2] = !HAS_F8};
    return !left_out[type];
}

static void expect_outcome(normkit_status status, bool kept, normkit_status refusal,
                           const char *reason) {
    if (status != (kept ? NORMKIT_OK : refusal) || strcmp(message, kept ? "" : reason) != 0)
        fail("the status is %s, with the message '%s'", normkit_status_name(status), message);
}

static void check_type(normkit_dtype type, int place) {
    static const char *const names[] = {"x", "y", "gamma"};
    describe_case("%s in %s", names[place], normkit_dtype_name(type));
    double x[4] = {0}, gamma[4] = {0}, y[4];
    memset(y, 0x11, sizeof y);
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_vector(x, place == 0 ? type : NORMKIT_F32, 4),
                                 .y = normkit_vector(y, place == 1 ? type : NORMKIT_F32, 4),
                                 .gamma =
                                     normkit_vector(gamma, place == 2 ? type : NORMKIT_F32, 4)};
    char reason[NORMKIT_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s has the type %s, which this build leaves out", names[place],
             normkit_dtype_name(type));
    size_t bytes;
    expect_outcome(normkit_forward_workspace(normkit_layer_norm(), &args, &bytes, &context),
                   is_kept(type), NORMKIT_UNSUPPORTED, reason);
    expect_outcome(normkit_forward(normkit_layer_norm(), &args, &context), is_kept(type),
                   NORMKIT_UNSUPPORTED, reason);
    EXPECT((*(char *)y != 0x11) == is_kept(type));
}

static void check_backward(void) {
    describe_case("backward");
    const char *reason = "this build leaves out the backward passes";
    float x[] = {1, 2, 4}, dx[] = {7, 7, 7};
    normkit_backward_args args = {.size = sizeof args,
                                  .x = normkit_vector(x, NORMKIT_F32, 3),
                                  .dy = normkit_vector(x, NORMKIT_F32, 3),
                                  .dx = normkit_vector(dx, NORMKIT_F32, 3)};
    size_t bytes;
    expect_outcome(normkit_backward_workspace(normkit_layer_norm(), &args, &bytes, &context),
                   HAS_BACKWARD, NORMKIT_UNSUPPORTED, reason);
    expect_outcome(normkit_backward(normkit_layer_norm(), &args, &context), HAS_BACKWARD,
                   NORMKIT_UNSUPPORTED, reason);
    EXPECT((dx[0] != 7) == HAS_BACKWARD);
}

static void check_gate(void) {
    describe_case("the gate");
    float x[] = {1, 2, 4}, y[] = {7, 7, 7};
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_vector(x, NORMKIT_F32, 3),
                                 .y = normkit_vector(y, NORMKIT_F32, 3),
                                 .gate = normkit_vector(x, NORMKIT_F32, 3)};
    expect_outcome(normkit_forward(normkit_rms_norm(), &args, &context), HAS_GATE,
                   NORMKIT_UNSUPPORTED, "this build leaves out the gate");
    EXPECT((y[0] != 7) == HAS_GATE);
}

static void check_y_scale(void) {
    describe_case("y_scale");
    float x[] = {1, 2, 4}, scale = 7;
    int8_t y[3];
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_vector(x, NORMKIT_F32, 3),
                                 .y = normkit_vector(y, NORMKIT_S8, 3),
                                 .y_scale = normkit_scalar(&scale, NORMKIT_F32)};
    bool kept = HAS_Y_SCALE && is_kept(NORMKIT_S8);
    expect_outcome(normkit_forward(normkit_rms_norm(), &args, &context), kept, NORMKIT_UNSUPPORTED,
                   HAS_QUANTIZED ? "this build leaves out y_scale"
                                 : "y has the type s8, which this build leaves out");
    EXPECT((scale != 7) == kept);
}

static void check_lrn(void) {
    describe_case("local response normalization");
    const char *reason = HAS_LRN ? "this build leaves out the backward passes"
                                 : "this build leaves out local response normalization";
    float x[] = {1, 2, 4}, y[] = {7, 7, 7}, dx[] = {7, 7, 7};
    normkit_view in = normkit_matrix(x, NORMKIT_F32, 1, 3);
    normkit_lrn_forward_args forward = {sizeof forward, in, normkit_matrix(y, NORMKIT_F32, 1, 3)};
    normkit_lrn_backward_args backward = {sizeof backward, in, in,
                                          normkit_matrix(dx, NORMKIT_F32, 1, 3)};
    normkit_lrn_op op = normkit_lrn_across_channels(3);
    expect_outcome(normkit_lrn_forward(op, &forward, &context), HAS_LRN, NORMKIT_UNSUPPORTED,
                   reason);
    expect_outcome(normkit_lrn_backward(op, &backward, &context), HAS_LRN && HAS_BACKWARD,
                   NORMKIT_UNSUPPORTED, reason);
    EXPECT((y[0] != 7) == HAS_LRN);
    EXPECT((dx[0] != 7) == (HAS_LRN && HAS_BACKWARD));
}

static void check_heap(void) {
    describe_case("a call that needs a workspace and has none");
    /* Two samples share the running mean. */
    float x[] = {0, 2, 2, 4}, running = 0;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_contiguous(x, NORMKIT_F32, 3, (int64_t[]){2, 1, 2}),
                                 .running_mean = normkit_scalar(&running, NORMKIT_F32)};
    size_t bytes = 0;
    EXPECT(normkit_forward_workspace(normkit_instance_norm(), &args, &bytes, NULL) == NORMKIT_OK);
    char reason[NORMKIT_MESSAGE_SIZE];
    snprintf(reason, sizeof reason,
             "a workspace of %zu bytes must be given, since this build has no heap", bytes);
    expect_outcome(normkit_forward(normkit_instance_norm(), &args, &context), HAS_OS,
                   NORMKIT_OUT_OF_MEMORY, reason);
    EXPECT(running == (HAS_OS ? 0.2F : 0));
}

static void check_what_is_kept(void) {
    scenario s = random_scenario(1 + (int64_t)(case_seed() % 3000));
    if (!HAS_BACKWARD) drop_backward(&s);
    if (!HAS_OS) s.workspace = true, s.apart = false;
    for (role r = X; r < ROLES; r++)
        if (!is_kept(s.operands[r].dtype)) s.operands[r].dtype = NORMKIT_F32;
    if (!HAS_Y_SCALE || !is_quantized(s.operands[Y].dtype))
        s.operands[Y_SCALE].dtype = NORMKIT_ABSENT;
    if (!HAS_GATE) s.operands[GATE].dtype = s.operands[DGATE].dtype = NORMKIT_ABSENT;
    if (!HAS_GATE && s.overwrites[Y] == GATE) s.overwrites[Y] = NO_ROLE;
    check_scenario(&tested_backend, &s);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (normkit_dtype type = NORMKIT_F32; type <= NORMKIT_F8_E5M2; type++)
        for (int place = 0; place < 3 && type != NORMKIT_BOOL; place++)
            if (next_case()) check_type(type, place);
    if (next_case()) check_backward();
    if (next_case()) check_gate();
    if (next_case()) check_y_scale();
    if (next_case()) check_lrn();
    if (next_case()) check_heap();
    for (int64_t i = 0; i < scaled(300); i++)
        if (next_case()) check_what_is_kept();
    return finish_tests();
}
