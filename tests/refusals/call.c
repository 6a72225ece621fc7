/* Holds the call that the checks spoil, runs it, and judges the outcome. */
#include "call.h"

#include <string.h>

enum { SLOTS = 24, SLOT_SIZE = 128 };

static unsigned char untouched[SLOTS * SLOT_SIZE * sizeof(double)];
static double memory[SLOTS][SLOT_SIZE];
static int slots_used;

normkit_op op;
char message[NORMKIT_MESSAGE_SIZE];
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
normkit_forward_args *const forward = &call.forward;
normkit_backward_args *const backward = &call.backward;
normkit_fold_args *const fold = &call.fold;
normkit_context *const context = &call.context;

void *slot(void) { return memory[slots_used++]; }
normkit_view tensor(int64_t n, int64_t c, int64_t l) {
    return normkit_contiguous(slot(), NORMKIT_F32, 3, (const int64_t[]){n, c, l});
}
normkit_view data(void) { return tensor(N, C, L); }
normkit_view vector(int64_t length) { return normkit_vector(slot(), NORMKIT_F32, length); }
normkit_view moments(int64_t count) { return normkit_moments_view(slot(), count); }
normkit_view sums(int64_t count) { return normkit_sums_view(slot(), count); }

normkit_view retyped(normkit_view view, normkit_dtype dtype) {
    view.dtype = dtype;
    return view;
}

const normkit_view absent = {0};

void reset(void) {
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

void grow_args(size_t newer) {
    forward->size += sizeof newer;
    backward->size += sizeof newer;
    fold->size += sizeof newer;
    call.newer_forward = call.newer_backward = call.newer_fold = newer;
}

void grow_context(size_t newer) {
    context->size += sizeof newer;
    call.newer_context = newer;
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

void accepted(int verbs) { expect_outcome(verbs, NORMKIT_OK, ""); }
void invalid(int verbs, const char *words) { expect_outcome(verbs, NORMKIT_INVALID, words); }
void unsupported(int verbs, const char *words) {
    expect_outcome(verbs, NORMKIT_UNSUPPORTED, words);
}
