/* Holds random calls to NORMKIT_STACK_BYTES, and prints the most that each verb used. */
#include "fixture.h"
#include "harness.h"
#include "prepared.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STACK_SIZE = NORMKIT_STACK_BYTES + 192 * 1024, PAINT = 0x5a };

static _Alignas(4096) char stack[STACK_SIZE];
static ptrdiff_t most_forward, most_backward, most_fold, most_run, most_lrn;

typedef struct probe {
    normkit_op op;
    const normkit_forward_args *forward;
    const normkit_backward_args *backward;
    const normkit_fold_args *fold;
    const prepared_call *prepared;
    const normkit_lrn_backward_args *lrn;
    const normkit_context *context;
    normkit_status status;
    const char *entry;
} probe;

static void *call(void *argument) {
    probe *p = argument;
    p->entry = __builtin_frame_address(0);
    if (p->forward) p->status = normkit_forward(p->op, p->forward, p->context);
    if (p->backward) p->status = normkit_backward(p->op, p->backward, p->context);
    if (p->fold) p->status = normkit_fold_batch_norm(p->op, p->fold, p->context);
    if (p->prepared) p->status = run_call(p->prepared, 0, 1, p->context);
    if (p->lrn) p->status = normkit_lrn_backward(normkit_lrn_within_channel(3), p->lrn, NULL);
    return NULL;
}

/* Runs the call on a painted stack, and sees how much paint is left. */
static normkit_status measure(probe p, ptrdiff_t *most) {
    memset(stack, PAINT, sizeof stack);
    pthread_attr_t attributes;
    pthread_t thread;
    if (!EXPECT(!pthread_attr_init(&attributes) &&
                !pthread_attr_setstack(&attributes, stack, sizeof stack) &&
                !pthread_create(&thread, &attributes, call, &p) && !pthread_join(thread, NULL)))
        return NORMKIT_OUT_OF_MEMORY;
    pthread_attr_destroy(&attributes);
    const char *deepest = stack;
    while (*deepest == PAINT) deepest++;
    ptrdiff_t used = p.entry - deepest;
    if (used > NORMKIT_STACK_BYTES) fail("the call used %td bytes", used);
    if (used > *most) *most = used;
    return p.status;
}

static normkit_status forward(normkit_op op, const normkit_forward_args *args,
                              const normkit_context *context) {
    return measure((probe){.op = op, .forward = args, .context = context}, &most_forward);
}

static normkit_status backward(normkit_op op, const normkit_backward_args *args,
                               const normkit_context *context) {
    return measure((probe){.op = op, .backward = args, .context = context}, &most_backward);
}

static normkit_status measure_run(prepared_call call, normkit_context context) {
    context.workspace_size = normkit_prepared_workspace(&call.prepared);
    context.workspace = allocate((int64_t)context.workspace_size, 1);
    normkit_status status = measure((probe){.prepared = &call, .context = &context}, &most_run);
    free(context.workspace);
    return status;
}

static normkit_status run_forward(normkit_op op, const normkit_forward_args *args,
                                  const normkit_context *context) {
    return measure_run(prepare_call(op, args, NULL), *context);
}

static normkit_status run_backward(normkit_op op, const normkit_backward_args *args,
                                   const normkit_context *context) {
    return measure_run(prepare_call(op, NULL, args), *context);
}

static void check_calls(fixture *f) {
    const backend measured = {forward, backward, normkit_forward_workspace,
                              normkit_backward_workspace};
    run_fixture(&measured, f);
    run_fixture(&(backend){.forward = run_forward, .backward = run_backward}, f);
    fixture_free(f);
}

/* Outputs of another type and layout are staged, which goes deepest. */
static void check_fold(void) {
    describe_case("fold");
    static double weights[6][5], ones[6] = {1, 1, 1, 1, 1, 1};
    static float folded[5][6], bias[6];
    normkit_view statistic = normkit_vector(ones, NORMKIT_F64, 6);
    normkit_fold_args args = {.size = sizeof args,
                              .weights = normkit_matrix(weights, NORMKIT_F64, 6, 5),
                              .folded_weights = normkit_strided(
                                  folded, NORMKIT_F32, 2, (int64_t[]){6, 5}, (int64_t[]){1, 6}),
                              .folded_bias = normkit_vector(bias, NORMKIT_F32, 6),
                              .given = {.mean = statistic, .var = statistic}};
    EXPECT(measure((probe){.op = normkit_batch_norm(), .fold = &args}, &most_fold) == NORMKIT_OK);
}

/* Rows with gaps are staged, and an extreme value is summed along each axis in turn. */
static void check_lrn(void) {
    describe_case("local response normalization");
    static float x[2][2][2][2] = {{{{1e30F}}}}, dx[2][2][2];
    const int64_t shape[] = {1, 1, 2, 2, 2};
    normkit_view in = normkit_strided(x, NORMKIT_F32, 5, shape, (int64_t[]){0, 0, 8, 4, 2});
    normkit_lrn_backward_args args = {sizeof args, in, in,
                                      normkit_contiguous(dx, NORMKIT_F32, 5, shape)};
    EXPECT(measure((probe){.lrn = &args}, &most_lrn) == NORMKIT_OK);
}

int main(int argc, char **argv) {
#ifndef NDEBUG
    puts("The stack limit is for optimized builds");
    return 77;
#endif
    start_tests(argc, argv);
    if (next_case()) check_fold();
    if (next_case()) check_lrn();
    if (next_case()) check_calls(fixture_of_deep_calls(1));
    for (int64_t i = 0; i < 40 + scaled(200); i++) {
        if (!next_case()) continue;
        /* Groups of several chunks go deepest. */
        scenario s = random_scenario(i % 4 ? 2000 : 70000);
        s.threads = 1;
        describe_scenario(&s);
        check_calls(fixture_make(&s));
    }
    printf("Of %d bytes, forward used %td, backward %td, folding %td, prepared runs %td and "
           "LRN %td\n",
           NORMKIT_STACK_BYTES, most_forward, most_backward, most_fold, most_run, most_lrn);
    return finish_tests();
}
