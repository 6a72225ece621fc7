/* Each refusal: its status, its message, and that nothing is written. Every check spoils one thing
 * in a call that is otherwise accepted. */
#include "harness.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FORWARD = 1, BACKWARD = 2, BOTH = FORWARD | BACKWARD, FOLD = 4 };
enum { N = 2, C = 6, L = 5, SLOTS = 24, SLOT_SIZE = 128 };

static unsigned char untouched[SLOTS * SLOT_SIZE * sizeof(double)];
static double memory[SLOTS][SLOT_SIZE];
static int slots_used;

static normkit_op op;
static char message[NORMKIT_MESSAGE_SIZE];
/* Each struct is followed by a field from a later version. */
static struct {
    normkit_forward_args forward;
    size_t newer_forward;
    normkit_backward_args backward;
    size_t newer_backward;
    normkit_fold_args fold;
    size_t newer_fold;
    normkit_context context;
    size_t newer_context;
} call;
static normkit_forward_args *const forward = &call.forward;
static normkit_backward_args *const backward = &call.backward;
static normkit_fold_args *const fold = &call.fold;
static normkit_context *const context = &call.context;

static void *slot(void) { return memory[slots_used++]; }
static normkit_view tensor(int64_t n, int64_t c, int64_t l) {
    return normkit_contiguous(slot(), NORMKIT_F32, 3, (const int64_t[]){n, c, l});
}
static normkit_view data(void) { return tensor(N, C, L); }
static normkit_view vector(int64_t length) { return normkit_vector(slot(), NORMKIT_F32, length); }
static normkit_view moments(int64_t count) { return normkit_moments_view(slot(), count); }
static normkit_view sums(int64_t count) { return normkit_sums_view(slot(), count); }

static normkit_view retyped(normkit_view view, normkit_dtype dtype) {
    view.dtype = dtype;
    return view;
}

static const normkit_view absent;

static void reset(void) {
    memset(memory, 0x3C, sizeof memory);
    memset(&call, 0, sizeof call);
    slots_used = 0;
    op = normkit_batch_norm();
    *context = (normkit_context){
        .size = sizeof *context, .message = message, .message_size = sizeof message};
    *forward = (normkit_forward_args){.size = sizeof *forward};
    *backward = (normkit_backward_args){.size = sizeof *backward};
    *fold = (normkit_fold_args){.size = sizeof *fold, .channel_axis = 1};
    forward->x = backward->x = fold->weights = data();
    forward->y = backward->dx = fold->folded_weights = data();
    forward->gamma = backward->gamma = fold->gamma = vector(C);
    forward->beta = backward->beta = fold->beta = vector(C);
    forward->running_mean = backward->dgamma = fold->folded_bias = vector(C);
    forward->running_var = backward->dbeta = fold->bias = vector(C);
    backward->dy = data();
    fold->given.mean = vector(C);
    fold->given.var = vector(C);
}

static normkit_status run(int verb) {
    strcpy(message, "stale");
    if (verb == FOLD) return normkit_fold_batch_norm(op, fold, context);
    return verb == FORWARD ? normkit_forward(op, forward, context)
                           : normkit_backward(op, backward, context);
}

/* A refusal's message has to contain `words`; an acceptance's is empty. */
static void expect_outcome(int verbs, normkit_status expected, const char *words) {
    for (int verb = FORWARD; verb <= FOLD; verb *= 2) {
        if (!(verbs & verb) || !next_case()) continue;
        describe_case("%s is %s: \"%s\"",
                      verb == FOLD      ? "fold"
                      : verb == FORWARD ? "forward"
                                        : "backward",
                      normkit_status_name(expected), words);
        memcpy(untouched, memory, sizeof memory);
        for (int pass = 0; pass < 2; pass++) {
            /* The first pass only checks, unless the call has a setting of its own. */
            int32_t setting = context->check_only;
            if (!setting) context->check_only = pass == 0;
            normkit_status status = run(verb);
            context->check_only = setting;
            if (status != expected || !strstr(message, words) || (!status && message[0])) {
                fail("pass %d got %s: \"%s\"", pass, normkit_status_name(status), message);
            }
            bool written = memcmp(untouched, (const unsigned char *)memory, sizeof memory) != 0;
            EXPECT(written == (pass == 1 && expected == NORMKIT_OK));
        }
    }
    reset();
}

static void accepted(int verbs) { expect_outcome(verbs, NORMKIT_OK, ""); }
static void invalid(int verbs, const char *words) { expect_outcome(verbs, NORMKIT_INVALID, words); }
static void unsupported(int verbs, const char *words) {
    expect_outcome(verbs, NORMKIT_UNSUPPORTED, words);
}

static void check_settings(void) {
    op.eps = -0.5;
    invalid(BOTH | FOLD, "eps is -0.5 but must be finite and 0 or more");
    op.eps = NAN;
    invalid(BOTH | FOLD, "nan but must be finite");
    op.eps = INFINITY;
    invalid(BOTH | FOLD, "eps is inf");
    op.momentum = 1.5;
    invalid(BOTH, "momentum is 1.5 but must be from 0 to 1");
    op.momentum = -0.5;
    invalid(BOTH, "momentum is -0.5");
    op.momentum = NAN;
    invalid(BOTH, "nan but must be from 0 to 1");
    op.method = 4;
    invalid(BOTH, "method is 4");
    op.eps_mode = -1;
    invalid(BOTH | FOLD, "eps_mode is -1");
    op.flags = 1U << 20;
    unsupported(BOTH | FOLD, "unknown bits 0x100000");
    op.reserved[6] = 1;
    unsupported(BOTH | FOLD, "reserved fields must be 0");
    op.activation.reserved = 1;
    unsupported(BOTH, "reserved fields must be 0");
    op.activation.kind = 12;
    invalid(BOTH, "activation.kind is 12");
    op.activation = normkit_clamp(6, 0);
    invalid(BOTH, "minimum, 6, must not be above its maximum, 0");
    op.activation = normkit_clamp(0, NAN);
    invalid(BOTH, "clamp's minimum");
    op.activation = (normkit_activation){.kind = NORMKIT_LEAKY_RELU, .a = INFINITY};
    invalid(BOTH, "activation.a is inf");
    op.activation = (normkit_activation){.kind = NORMKIT_SELU, .a = 1, .b = -INFINITY};
    invalid(BOTH, "activation.b is -inf");
    op.activation = (normkit_activation){.kind = NORMKIT_RELU, .a = NAN, .b = NAN};
    accepted(FORWARD);
}

static void check_axes(void) {
    op.axes = normkit_axes_of(2, (const int32_t[]){2, -1});
    invalid(BOTH, "axes names axis 2 twice");
    op.axes = normkit_axes_of(1, (const int32_t[]){3});
    invalid(BOTH, "axis 3, which is out of range for x of rank 3");
    op.parameter_axes = normkit_axes_except(1, (const int32_t[]){-4});
    invalid(BOTH, "parameter_axes names axis -4");
    op.axes = normkit_last_axes(9);
    invalid(BOTH, "axes lists 9 axes");
    op.axes = normkit_axes_of(1, NULL);
    invalid(BOTH, "axes lists -1 axes");
    op.axes.complement = 2;
    invalid(BOTH, "axes.complement is 2");
    op = normkit_group_norm(4);
    invalid(BOTH, "4 groups do not divide the 6 channels");
    op = normkit_group_norm(0);
    invalid(BOTH, "groups is 0");
    op.groups = 2;
    invalid(BOTH, "cutting axis 1 into 2 groups needs it among the axes");
}

static void set_x(normkit_view x) { forward->x = backward->x = x; }

static void check_x(void) {
    set_x(absent);
    invalid(BOTH, "x is absent");
    set_x(normkit_scalar(slot(), NORMKIT_F32));
    invalid(BOTH, "x has rank 0");
    set_x(normkit_contiguous(slot(), NORMKIT_F32, 9, (const int64_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1}));
    invalid(BOTH, "x has rank 9");
    set_x(tensor(N, C, -5));
    invalid(BOTH, "negative extent -5 on axis 2");
    set_x(tensor(INT64_C(1) << 40, C, INT64_C(1) << 40));
    invalid(BOTH, "(1099511627776, 6, 1099511627776), which overflows");
    forward->x.strides[0] = backward->x.strides[2] = INT64_MIN;
    invalid(BOTH, "overflow an address");
    forward->x = normkit_quantized(retyped(data(), NORMKIT_S8), 0, 0);
    invalid(FORWARD, "x has the scale 0, which must be positive");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_S8), -2, 0);
    invalid(FORWARD, "y has the scale -2");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_S16), INFINITY, 0);
    invalid(FORWARD, "y has the scale inf");
    forward->gamma = normkit_quantized(retyped(vector(C), NORMKIT_U8), NAN, 0);
    invalid(FORWARD, "gamma has the scale");
    forward->x = normkit_quantized(retyped(data(), NORMKIT_S8), 1, 128);
    invalid(FORWARD, "zero point 128, outside its type's -128 to 127");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_U8), 1, -1);
    invalid(FORWARD, "zero point -1, outside its type's 0 to 255");
    backward->x = normkit_quantized(retyped(data(), NORMKIT_S8), 1, 0);
    unsupported(BACKWARD, "x is quantized");
    forward->running_var = normkit_quantized(retyped(vector(C), NORMKIT_S8), 1, 0);
    unsupported(FORWARD, "running_var is quantized");
    fold->weights = normkit_quantized(retyped(data(), NORMKIT_S8), 1, 0);
    unsupported(FOLD, "weights is quantized");
}

/* A call with all the views that can go together. */
static void fill_call(void) {
    forward->saved = (normkit_statistics){vector(C), vector(C), vector(C), moments(C)};
    forward->residual = backward->residual = data();
    forward->sum = backward->dskip = data();
    forward->skip = backward->skip = data();
    forward->mask = backward->mask = retyped(data(), NORMKIT_BOOL);
    backward->dsum = data();
    backward->saved.moments = forward->saved.moments;
    backward->partial_sums = sums(C);
}

static void invalid_view(int verb, const char *name, const char *words) {
    char text[NORMKIT_MESSAGE_SIZE];
    snprintf(text, sizeof text, "%s %s", name, words);
    invalid(verb, text);
    fill_call();
}

static void check_view(int verb, const char *name, normkit_view *view) {
    fill_call();
    view->dtype = 9;
    invalid_view(verb, name, "has dtype 9");
    view->rank = -1;
    invalid_view(verb, view == &fold->weights ? "for weights" : name,
                 view == &fold->weights ? "of rank -1" : "has rank -1");
    view->data = NULL;
    invalid_view(verb, name, "is not empty but its data is NULL");
    if (view->dtype != NORMKIT_BOOL) {
        view->data = (char *)view->data + 2;
        invalid_view(verb, name, "is not aligned");
        view->dtype = NORMKIT_BOOL;
        invalid_view(verb, name, "has the type bool");
    }
    if (view != &forward->x && view != &backward->x && view != &fold->weights) {
        view->shape[view->rank - 1]--;
        invalid_view(verb, name, "has ");
    }
    view->reserved[2] = 1;
    unsupported(verb, "has reserved fields that are not 0");
}

#define MEMBER(args, member) #member, &(args)->member

static void check_views(void) {
    fill_call();
    accepted(FORWARD);
    const struct {
        int verb;
        const char *name;
        normkit_view *view;
    } views[] = {{FORWARD, MEMBER(forward, x)},
                 {FORWARD, MEMBER(forward, y)},
                 {FORWARD, MEMBER(forward, gamma)},
                 {FORWARD, MEMBER(forward, beta)},
                 {FORWARD, MEMBER(forward, saved.mean)},
                 {FORWARD, MEMBER(forward, saved.var)},
                 {FORWARD, MEMBER(forward, saved.rstd)},
                 {FORWARD, MEMBER(forward, saved.moments)},
                 {FORWARD, MEMBER(forward, running_mean)},
                 {FORWARD, MEMBER(forward, running_var)},
                 {FORWARD, MEMBER(forward, residual)},
                 {FORWARD, MEMBER(forward, sum)},
                 {FORWARD, MEMBER(forward, skip)},
                 {FORWARD, MEMBER(forward, mask)},
                 {BACKWARD, MEMBER(backward, x)},
                 {BACKWARD, MEMBER(backward, dy)},
                 {BACKWARD, MEMBER(backward, dx)},
                 {BACKWARD, MEMBER(backward, gamma)},
                 {BACKWARD, MEMBER(backward, beta)},
                 {BACKWARD, MEMBER(backward, dgamma)},
                 {BACKWARD, MEMBER(backward, dbeta)},
                 {BACKWARD, MEMBER(backward, saved.moments)},
                 {BACKWARD, MEMBER(backward, residual)},
                 {BACKWARD, MEMBER(backward, dsum)},
                 {BACKWARD, MEMBER(backward, skip)},
                 {BACKWARD, MEMBER(backward, dskip)},
                 {BACKWARD, MEMBER(backward, mask)},
                 {BACKWARD, MEMBER(backward, partial_sums)},
                 {FOLD, MEMBER(fold, weights)},
                 {FOLD, MEMBER(fold, bias)},
                 {FOLD, MEMBER(fold, folded_weights)},
                 {FOLD, MEMBER(fold, folded_bias)},
                 {FOLD, MEMBER(fold, gamma)},
                 {FOLD, MEMBER(fold, beta)},
                 {FOLD, MEMBER(fold, given.mean)},
                 {FOLD, MEMBER(fold, given.var)}};
    for (int i = 0; i < COUNT_OF(views); i++)
        check_view(views[i].verb, views[i].name, views[i].view);
}

static void check_shapes(void) {
    forward->gamma = backward->gamma = vector(12);
    invalid(BOTH, "gamma has 12 elements but x has 6 channels");
    forward->beta = backward->beta = vector(1);
    invalid(BOTH, "beta has 1 elements but x has 6 channels");
    op = normkit_group_norm(3);
    op.flags = NORMKIT_PARAMETERS_PER_GROUP;
    invalid(BOTH, "gamma has 6 elements but x has 3 groups");
    op = normkit_layer_norm();
    invalid(BOTH, "gamma has shape (6) but x's parameter axes have (5)");
    forward->y = tensor(N, L, C);
    invalid(FORWARD, "y has shape (2, 5, 6) but x has (2, 6, 5)");
    forward->residual = backward->residual = tensor(1, C, L);
    invalid(BOTH, "residual has shape (1, 6, 5)");
    forward->mask = backward->mask = normkit_matrix(slot(), NORMKIT_BOOL, N, L);
    invalid(BOTH, "mask has shape (2, 5) but x has (2, 6, 5)");
    forward->mask = backward->mask = data();
    invalid(BOTH, "mask must have the type bool");
    op = normkit_instance_norm();
    forward->saved.mean = vector(C);
    invalid(FORWARD, "saved.mean has shape (6) but x's kept axes have (2, 6)");
    forward->saved.moments = backward->saved.moments = moments(5);
    invalid(BOTH, "saved.moments has shape (5, 6) but must be contiguous with shape (6, 6)");
    forward->saved.moments = moments(C);
    forward->saved.moments.strides[0]++;
    invalid(FORWARD, "must be contiguous");
    forward->saved.moments = retyped(moments(C), NORMKIT_F32);
    invalid(FORWARD, "saved.moments must have the type f64");
    forward->running_var = normkit_scalar(slot(), NORMKIT_F32);
    invalid(FORWARD, "running_mean and running_var are shared by different groups");
    backward->dgamma = tensor(1, C, 1);
    invalid(BACKWARD, "dgamma has shape (1, 6, 1) but gamma has (6)");
    backward->dbeta = normkit_scalar(slot(), NORMKIT_F32);
    invalid(BACKWARD, "dbeta has shape () but beta has (6)");
    op = normkit_group_norm(1);
    forward->running_mean = forward->running_var = absent;
    forward->saved.mean = normkit_matrix(slot(), NORMKIT_F32, N, 1);
    forward->saved.rstd = vector(N);
    accepted(FORWARD);
}

static void give(bool mean, bool var, bool rstd) {
    forward->running_mean = forward->running_var = absent;
    if (mean) forward->given.mean = vector(C);
    if (var) forward->given.var = vector(C);
    if (rstd) forward->given.rstd = vector(C);
    backward->given = forward->given;
}

static void check_statistics(void) {
    give(true, false, false);
    invalid(BOTH, "given needs exactly one of var and rstd");
    give(true, true, true);
    invalid(BOTH, "given needs exactly one of var and rstd");
    give(false, true, false);
    invalid(BOTH, "given.mean is absent");
    give(true, true, false);
    op.method = NORMKIT_RMS;
    invalid(BOTH, "RMS and L2 take no mean");
    give(true, false, true);
    op.method = NORMKIT_MEAN_ONLY;
    invalid(BOTH, "mean-only takes neither");
    forward->given.moments = moments(C);
    give(true, true, false);
    invalid(BOTH, "given.moments cannot go with a mean, var or rstd");
    give(true, true, false);
    forward->running_mean = vector(C);
    invalid(FORWARD, "cannot go with a given mean");
    give(true, true, false);
    forward->saved.rstd = vector(C);
    invalid(FORWARD, "cannot go with a given mean");
    give(true, true, false);
    backward->saved.moments = moments(C);
    invalid(BACKWARD, "given and saved statistics are both present");
    backward->saved.mean = vector(C);
    invalid(BACKWARD, "saved needs exactly one of var and rstd");
    backward->total_sums = sums(C);
    invalid(BACKWARD, "total_sums needs the merged moments");
    backward->given.moments = moments(C);
    backward->total_sums = sums(C);
    invalid(BACKWARD, "total_sums cannot go with given statistics");
}

static void use_y(void) {
    backward->y = backward->x;
    backward->x = backward->gamma = backward->beta = backward->dgamma = backward->dbeta = absent;
    backward->saved.rstd = vector(C);
}

static void check_combinations(void) {
    forward->y = forward->running_mean = forward->running_var = absent;
    invalid(FORWARD, "y is absent, and no statistics are asked for");
    forward->sum = data();
    invalid(FORWARD, "sum is present but residual is absent");
    backward->dy = absent;
    invalid(BACKWARD, "dy is absent");
    backward->dx = backward->dgamma = backward->dbeta = absent;
    invalid(BACKWARD, "no gradient is asked for");
    backward->y = data();
    invalid(BACKWARD, "x and y are both present");
    use_y();
    accepted(BACKWARD);
    use_y();
    backward->saved.rstd = absent;
    invalid(BACKWARD, "backward from y needs the saved statistics");
    use_y();
    backward->gamma = vector(C);
    unsupported(BACKWARD, "backward from y cannot undo");
    use_y();
    op.activation.kind = NORMKIT_RELU;
    unsupported(BACKWARD, "backward from y cannot undo");
}

static void check_overlaps(void) {
    forward->y.strides[0] = backward->dx.strides[0] = 0;
    invalid(BOTH, "its strides (0, 5, 1) make its elements overlap");
    forward->y.strides[1] = 4;
    forward->y.strides[0] = 24;
    invalid(FORWARD, "make its elements overlap");
    forward->y.data = (float *)forward->x.data + 1;
    invalid(FORWARD, "y overlaps x without being exactly the same view");
    forward->y = normkit_channels_last(forward->x.data, NORMKIT_F32, 3, forward->x.shape);
    invalid(FORWARD, "y overlaps x without being exactly the same view");
    forward->y = retyped(forward->x, NORMKIT_F16);
    invalid(FORWARD, "y overlaps x without being exactly the same view");
    forward->gamma.data = (float *)forward->y.data + 7;
    invalid(FORWARD, "y overlaps gamma");
    forward->running_var = forward->running_mean;
    invalid(FORWARD, "running_mean overlaps running_var");
    forward->residual = data();
    forward->sum = forward->y;
    invalid(FORWARD, "y overlaps sum");
    backward->dx = backward->x;
    invalid(BACKWARD, "dx overlaps x");
    backward->dx = backward->dy;
    backward->accumulate = NORMKIT_ACCUMULATE_DX;
    invalid(BACKWARD, "dx overlaps dy but accumulates");
    backward->dskip = backward->dy;
    backward->accumulate = NORMKIT_ACCUMULATE_DSKIP;
    invalid(BACKWARD, "dskip overlaps dy but accumulates");
    backward->dskip = backward->dx = backward->dy;
    invalid(BACKWARD, "dx overlaps dskip");
    /* Interleaved views share no element. */
    for (int axis = 0; axis < 3; axis++) forward->x.strides[axis] *= 2;
    forward->y = forward->x;
    forward->y.data = (float *)forward->x.data + 1;
    accepted(FORWARD);
}

static void check_folding(void) {
    op.activation.kind = NORMKIT_RELU;
    invalid(FOLD, "only a batch norm with no activation can be folded");
    op.method = NORMKIT_RMS;
    invalid(FOLD, "only a batch norm");
    fold->folded_bias = absent;
    invalid(FOLD, "must all be present");
    fold->given.mean = absent;
    invalid(FOLD, "folding needs given.mean");
    fold->given.var = absent;
    invalid(FOLD, "exactly one of var and rstd");
    fold->channel_axis = 3;
    invalid(FOLD, "channel_axis is 3, which is out of range for weights of rank 3");
    fold->channel_axis = -1;
    invalid(FOLD, "bias has shape (6) but the weights call for (5)");
    fold->folded_bias = fold->given.mean;
    invalid(FOLD, "folded_bias overlaps given.mean");
    fold->reserved = 1;
    unsupported(FOLD, "args.reserved must be 0");
}

static void grow_args(size_t newer) {
    forward->size += sizeof newer;
    backward->size += sizeof newer;
    fold->size += sizeof newer;
    call.newer_forward = call.newer_backward = call.newer_fold = newer;
}

static void check_struct_sizes(void) {
    forward->size = backward->size = fold->size = 0;
    invalid(BOTH | FOLD, "args.size is 0; set it to the struct's sizeof");
    forward->size = backward->size = fold->size = SIZE_MAX;
    invalid(BOTH | FOLD, "set it to the struct's sizeof");
    forward->size -= sizeof(size_t);
    invalid(FORWARD, "set it to the struct's sizeof");
    grow_args(1);
    unsupported(BOTH | FOLD, "args sets a field at byte");
    grow_args(0);
    accepted(BOTH | FOLD);
    forward->size = offsetof(normkit_forward_args, mask);
    backward->size = offsetof(normkit_backward_args, mask);
    forward->mask.dtype = backward->mask.dtype = 99;
    accepted(BOTH);
    backward->reserved = 1;
    unsupported(BACKWARD, "args.reserved");
    backward->accumulate = 1U << 4;
    unsupported(BACKWARD, "unknown bits of accumulate");
}

static void check_context(void) {
    context->threads = -1;
    invalid(BOTH | FOLD, "context.threads is -1");
    context->check_only = 2;
    unsupported(BOTH | FOLD, "context.check_only is 2 but must be 0 or 1");
    context->workspace_size = 64;
    invalid(BOTH, "context.workspace is NULL but workspace_size is 64");
    context->size += sizeof(size_t);
    call.newer_context = 1;
    unsupported(BOTH | FOLD, "context sets a field at byte");
    context->size += sizeof(size_t);
    accepted(BOTH | FOLD);
    /* A context of no size has no message buffer. */
    context->size = 0;
    invalid(BOTH | FOLD, "stale");
    op.eps = -1;
    context->message_size = 4;
    invalid(FORWARD, "eps");
    if (strlen(message) > 3) fail("the message was not cut: \"%s\"", message);

    size_t needed = 0;
    normkit_backward_workspace(op, backward, &needed, context);
    context->workspace = slot();
    context->workspace_size = needed - 1;
    invalid(BACKWARD, "bytes but this call needs");
}

static void check_null_arguments(void) {
    describe_case("null arguments, and refusals by the queries");
    size_t bytes = 77;
    EXPECT(normkit_forward(op, NULL, context) == NORMKIT_INVALID &&
           strstr(message, "args is NULL"));
    EXPECT(normkit_backward(op, NULL, NULL) == NORMKIT_INVALID);
    EXPECT(normkit_fold_batch_norm(op, NULL, NULL) == NORMKIT_INVALID);
    EXPECT(normkit_forward_workspace(op, forward, NULL, context) == NORMKIT_INVALID &&
           strstr(message, "bytes is NULL"));
    EXPECT(normkit_backward_workspace(op, backward, NULL, NULL) == NORMKIT_INVALID);
    op.groups = 2;
    EXPECT(normkit_forward_workspace(op, forward, &bytes, context) == NORMKIT_INVALID &&
           strstr(message, "2 groups"));
    EXPECT(normkit_backward_workspace(op, backward, &bytes, NULL) == NORMKIT_INVALID);
    EXPECT(bytes == 77);
    EXPECT(normkit_group_count(op, forward->x) == -1);
    EXPECT(normkit_parameter_view(NULL, NORMKIT_F32, op, forward->x).rank == -1);
    EXPECT(normkit_statistic_view(NULL, NORMKIT_F32, op, forward->x).rank == -1);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    reset();
    accepted(BOTH | FOLD);
    check_settings();
    check_axes();
    check_x();
    check_views();
    check_shapes();
    check_statistics();
    check_combinations();
    check_overlaps();
    check_folding();
    check_struct_sizes();
    check_context();
    if (next_case()) check_null_arguments();
    return finish_tests();
}
