/* What preparation and runs refuse: a status, a message that names the cause, and no write. */
#include "harness.h"

#include <string.h>

enum { ROWS = 3, WIDTH = 8 };

static char message[NORMKIT_MESSAGE_SIZE];
static const normkit_context context = {
    .size = sizeof context, .message = message, .message_size = sizeof message};
static const float x[ROWS * WIDTH + 1] = {1, 2, 3}, weights[WIDTH + 1] = {1, 1, 1};
static float y[ROWS * WIDTH + 1], dgamma[WIDTH];

static bool is_untouched(void) {
    bool untouched = true;
    for (int i = 0; i < COUNT_OF(y); i++) untouched &= y[i] == 7;
    return untouched;
}

static void start(const char *name) {
    describe_case("%s", name);
    for (int i = 0; i < COUNT_OF(y); i++) y[i] = dgamma[i % WIDTH] = 7;
}

static void expect_refusal(normkit_status status, normkit_status wanted, const char *reason) {
    if (status != wanted || !strstr(message, reason))
        fail("%s with \"%s\", not %s with \"%s\"", normkit_status_name(status), message,
             normkit_status_name(wanted), reason);
    EXPECT(is_untouched());
}

static normkit_forward_args forward_args(void) {
    normkit_view rows = normkit_matrix(NULL, NORMKIT_F32, ROWS, WIDTH);
    return (normkit_forward_args){.size = sizeof(normkit_forward_args),
                                  .x = rows,
                                  .y = rows,
                                  .gamma = normkit_vector(NULL, NORMKIT_F32, WIDTH)};
}

static const normkit_forward_pointers right = {
    .size = sizeof right, .x = x, .y = y, .gamma = weights};

static normkit_prepared prepare(normkit_op op, uint32_t flags) {
    normkit_prepared prepared;
    normkit_forward_args args = forward_args();
    EXPECT(normkit_prepare_forward(&prepared, op, &args, flags, &context) == NORMKIT_OK);
    return prepared;
}

/* With no context, a run of one row takes a way of its own. */
static void expect_run_refused(const normkit_prepared *prepared,
                               const normkit_forward_pointers *pointers, int64_t rows, int32_t part,
                               int32_t parts, const char *reason) {
    EXPECT(normkit_run_forward(prepared, pointers, rows, part, parts, NULL) == NORMKIT_INVALID);
    expect_refusal(normkit_run_forward(prepared, pointers, rows, part, parts, &context),
                   NORMKIT_INVALID, reason);
}

static void check_preparation(void) {
    start("preparation");
    const normkit_op op = normkit_rms_norm();
    normkit_forward_args args = forward_args();
    expect_refusal(normkit_prepare_forward(NULL, op, &args, 0, &context), NORMKIT_INVALID,
                   "prepared is NULL");
    normkit_prepared prepared = prepare(op, 0);
    expect_refusal(normkit_prepare_forward(&prepared, op, &args, 6, &context), NORMKIT_UNSUPPORTED,
                   "unknown bits 0x6");
    expect_run_refused(&prepared, &right, 1, 0, 1, "holds no call");
    expect_refusal(normkit_prepare_forward(&prepared, op, NULL, 0, &context), NORMKIT_INVALID,
                   "args is NULL");
    args.gamma.shape[0]++;
    expect_refusal(normkit_prepare_forward(&prepared, op, &args, 0, &context), NORMKIT_INVALID,
                   "gamma has 9 elements but x has 8");
    args = forward_args();
    args.running_var = normkit_scalar(NULL, NORMKIT_F32);
    expect_refusal(
        normkit_prepare_forward(&prepared, op, &args, NORMKIT_PREPARE_IN_PARTS, &context),
        NORMKIT_UNSUPPORTED, "cannot run in parts, since running_var");
    EXPECT(normkit_prepared_workspace(&prepared) == 0 && normkit_prepared_workspace(NULL) == 0);
    /* In batch norm, each group has its own. */
    args.running_var = args.gamma;
    EXPECT(!normkit_prepare_forward(&prepared, normkit_batch_norm(), &args,
                                    NORMKIT_PREPARE_IN_PARTS, NULL));
}

static void check_counts(void) {
    start("rows and parts");
    expect_run_refused(NULL, &right, 1, 0, 1, "prepared is NULL");
    normkit_prepared prepared;
    for (int byte = 0; byte < 256; byte += 51) {
        memset(&prepared, byte, sizeof prepared);
        expect_run_refused(&prepared, &right, 1, 0, 1, "holds no call");
    }
    prepared = prepare(normkit_rms_norm(), 0);
    expect_run_refused(&prepared, &right, ROWS + 1, 0, 1,
                       "rows is 4 but must be from 0 to the prepared 3");
    expect_run_refused(&prepared, &right, -1, 0, 1, "rows is -1");
    expect_run_refused(&prepared, &right, 1, 0, 2, "without NORMKIT_PREPARE_IN_PARTS");
    prepared = prepare(normkit_rms_norm(), NORMKIT_PREPARE_IN_PARTS);
    expect_run_refused(&prepared, &right, 1, 2, 2, "no part 2 of 2");
    expect_run_refused(&prepared, &right, 1, 1, 1, "no part 1 of 1");
    expect_run_refused(&prepared, &right, 1, -1, 2, "no part -1 of 2");
    expect_run_refused(&prepared, &right, 1, 0, 0, "no part 0 of 0");
    EXPECT(!normkit_run_forward(&prepared, &right, ROWS, INT32_MAX - 1, INT32_MAX, NULL));
    EXPECT(!normkit_run_forward(&prepared, &right, 1, 3, 4, NULL) && is_untouched());
    EXPECT(!normkit_run_forward(&prepared, &right, 1, 0, 4, NULL) && y[WIDTH - 1] == 0);
    start("rows of other calls");
    prepared = prepare(normkit_batch_norm(), 0);
    expect_run_refused(&prepared, &right, 1, 0, 1,
                       "rows is 1 but must be 3, since groups span axis 0");
    /* Given statistics free the rows from one another, but y_scale ties them again. */
    normkit_forward_args scaled = forward_args();
    scaled.given.mean = scaled.given.var = scaled.y_scale = scaled.gamma;
    scaled.y.dtype = NORMKIT_S8;
    EXPECT(!normkit_prepare_forward(&prepared, normkit_batch_norm(), &scaled, 0, NULL));
    expect_run_refused(&prepared, &right, 1, 0, 1, "rows is 1 but must be 3");

    /* One group, but not one row. */
    normkit_view vector = normkit_vector(NULL, NORMKIT_F32, WIDTH);
    normkit_forward_args args = {.size = sizeof args, .x = vector, .y = vector, .gamma = vector};
    EXPECT(!normkit_prepare_forward(&prepared, normkit_rms_norm(), &args, 0, NULL));
    expect_run_refused(&prepared, &right, 1, 0, 1, "rows is 1 but must be 8");
    EXPECT(!normkit_run_forward(&prepared, &right, WIDTH, 0, 1, NULL) && y[WIDTH - 1] == 0);
}

static void check_pointers(void) {
    start("pointers");
    const normkit_prepared prepared = prepare(normkit_rms_norm(), 0);
    expect_run_refused(&prepared, NULL, 1, 0, 1, "pointers is NULL");
    normkit_forward_pointers wrong = right;
    wrong.size = 0;
    expect_run_refused(&prepared, &wrong, 1, 0, 1, "pointers.size is 0");
    wrong.size = offsetof(normkit_forward_pointers, gamma);
    expect_run_refused(&prepared, &wrong, 1, 0, 1, "gamma was prepared, but its pointer is NULL");
    wrong = right;
    wrong.y = NULL;
    expect_run_refused(&prepared, &wrong, 1, 0, 1, "y was prepared, but its pointer is NULL");
    wrong = right;
    wrong.x = (const char *)x + 2;
    expect_run_refused(&prepared, &wrong, 1, 0, 1, "x is not aligned to its 4-byte type");
    wrong = right;
    wrong.beta = weights;
    expect_run_refused(&prepared, &wrong, 1, 0, 1, "beta has a pointer, but was not prepared");
    wrong = right;
    wrong.mask = weights;
    expect_run_refused(&prepared, &wrong, ROWS, 0, 1, "mask has a pointer, but was not prepared");

    struct {
        normkit_forward_pointers known;
        const void *newer;
    } longer = {right, x};
    longer.known.size = sizeof longer;
    expect_refusal(normkit_run_forward(&prepared, &longer.known, 1, 0, 1, &context),
                   NORMKIT_UNSUPPORTED, "pointers sets a field");
    normkit_context checking = {.size = sizeof checking, .check_only = 1};
    EXPECT(!normkit_run_forward(&prepared, &right, 1, 0, 1, &checking));
    EXPECT(normkit_run_forward(&prepared, &wrong, 1, 0, 1, &checking) == NORMKIT_INVALID);
    wrong = (normkit_forward_pointers){.size = sizeof wrong};
    EXPECT(!normkit_run_forward(&prepared, &wrong, 0, 0, 1, NULL) && is_untouched());

    /* Structs of a newer and of an older version. */
    longer.newer = NULL;
    EXPECT(!normkit_run_forward(&prepared, &longer.known, 1, 0, 1, NULL));
    EXPECT(y[WIDTH - 1] == 0 && y[WIDTH] == 7);
    wrong = right;
    wrong.size = offsetof(normkit_forward_pointers, beta);
    wrong.beta = wrong.residual = x;
    EXPECT(!normkit_run_forward(&prepared, &wrong, 2, 0, 1, NULL));
    EXPECT(y[WIDTH] == 0 && y[2 * WIDTH] == 7);

    start("a struct that lacks only its last pointers");
    wrong = right;
    wrong.size = offsetof(normkit_forward_pointers, mask);
    wrong.mask = wrong.skip = x;
    expect_run_refused(&prepared, &wrong, 1, 0, 1, "skip has a pointer, but was not prepared");
    wrong.skip = NULL;
    normkit_prepared masked;
    normkit_forward_args args = forward_args();
    args.mask = normkit_matrix(NULL, NORMKIT_BOOL, 1, WIDTH);
    EXPECT(!normkit_prepare_forward(&masked, normkit_rms_norm(), &args, 0, NULL));
    expect_run_refused(&masked, &wrong, 1, 0, 1, "mask was prepared, but its pointer is NULL");
    EXPECT(!normkit_run_forward(&prepared, &wrong, 1, 0, 1, NULL) && y[WIDTH - 1] == 0);
}

static void check_backward(void) {
    start("backward");
    const normkit_op op = normkit_rms_norm();
    normkit_forward_args like = forward_args();
    normkit_backward_args args = {
        .size = sizeof args, .x = like.x, .dy = like.x, .dx = like.x, .dgamma = like.gamma};
    normkit_backward_pointers pointers = {
        .size = sizeof pointers, .x = x, .dy = x, .dx = y, .dgamma = dgamma};
    normkit_prepared prepared = prepare(op, 0);
    expect_refusal(normkit_run_backward(&prepared, &pointers, 1, 0, 1, &context), NORMKIT_INVALID,
                   "prepared for forward, not backward");
    expect_refusal(
        normkit_prepare_backward(&prepared, op, &args, NORMKIT_PREPARE_IN_PARTS, &context),
        NORMKIT_UNSUPPORTED, "cannot run in parts, since dgamma");
    EXPECT(!normkit_prepare_backward(&prepared, op, &args, 0, &context));
    expect_run_refused(&prepared, &right, 1, 0, 1, "prepared for backward, not forward");

    static char memory[1 << 14];
    normkit_context lending = context;
    expect_refusal(normkit_run_backward(&prepared, &pointers, 1, 0, 1, &lending), NORMKIT_INVALID,
                   "the workspace has 0 bytes but this call needs");
    lending.workspace = memory;
    lending.workspace_size = normkit_prepared_workspace(&prepared) - 1;
    expect_refusal(normkit_run_backward(&prepared, &pointers, 1, 0, 1, &lending), NORMKIT_INVALID,
                   "but this call needs");
    if (!EXPECT(++lending.workspace_size <= sizeof memory)) return;
    pointers = (normkit_backward_pointers){.size = sizeof pointers};
    expect_refusal(normkit_run_backward(&prepared, &pointers, 0, 0, 1, &lending), NORMKIT_INVALID,
                   "dgamma was prepared, but its pointer is NULL");
    pointers.dgamma = dgamma;
    EXPECT(!normkit_run_backward(&prepared, &pointers, 0, 0, 1, &lending));
    EXPECT(dgamma[0] == 0 && dgamma[WIDTH - 1] == 0 && is_untouched());
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) check_preparation();
    if (next_case()) check_counts();
    if (next_case()) check_pointers();
    if (next_case()) check_backward();
    return finish_tests();
}
