/* What a host can count on: a bounded stack, and life after fork. */
#include "fixture.h"
#include "harness.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The deepest calls: several chunks, an activation, an extreme gamma, and a dy of another type and
 * layout. */
static fixture *make_deep_calls(int threads) {
    scenario s =
        training_scenario(BATCH, NORMKIT_F32, CHANNELS_LAST, 4, (const int64_t[]){8, 32, 24, 24});
    s.op.activation = normkit_activation_of(NORMKIT_GELU);
    s.operands[DY] = (operand){.dtype = NORMKIT_F16};
    s.recall = MEASURE_AGAIN;
    s.threads = threads;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    store(view_of(f, GAMMA), 0, 1e38);
    return f;
}

#ifdef NDEBUG

typedef struct probe {
    normkit_op op;
    normkit_forward_args forward;
    normkit_backward_args backward;
    char *entry;
} probe;

static void *call_alone(void *argument) {
    static const normkit_context context = {.size = sizeof context, .threads = 1};
    probe *p = argument;
    p->entry = __builtin_frame_address(0);
    EXPECT(normkit_forward(p->op, &p->forward, &context) == NORMKIT_OK);
    EXPECT(normkit_backward(p->op, &p->backward, &context) == NORMKIT_OK);
    return NULL;
}

static void check_stack(void) {
    enum { BYTES = 1 << 20, PAINT = 0x5a };
    static _Alignas(4096) char stack[BYTES];
    memset(stack, PAINT, BYTES);
    fixture *f = make_deep_calls(1);
    probe p = {f->scenario.op, forward_args_of(f), backward_args_of(f), NULL};
    pthread_attr_t attributes;
    pthread_t thread;
    EXPECT(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, BYTES) &&
           !pthread_create(&thread, &attributes, call_alone, &p) && !pthread_join(thread, NULL));
    char *deepest = stack;
    while (*deepest == PAINT) deepest++;
    if (p.entry - deepest > NORMKIT_STACK_BYTES)
        fail("the calls used %td bytes", p.entry - deepest);
    fixture_free(f);
}

#else

static void check_stack(void) { skip_case("the stack limit is for optimized builds"); }

#endif

/* The child has none of the threads that its parent's calls started. */
static void check_fork(void) {
    fixture *parent = make_deep_calls(0), *child = make_deep_calls(0);
    run_fixture(&tested_backend, parent);
    pid_t id = fork();
    if (id == 0) {
        alarm(120); /* Turns a wait for those threads into a failure. */
        EXPECT(normkit_default_threads() == 1);
        if (run_fixture(&tested_backend, child)) expect_same_outputs(parent, child, "after fork");
        _exit(finish_tests());
    }
    int status = -1;
    EXPECT(id > 0 && waitpid(id, &status, 0) == id && status == 0);
    fixture_free(parent);
    fixture_free(child);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) check_stack();
    if (next_case()) check_fork();
    return finish_tests();
}
