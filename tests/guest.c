/* What a host can count on: no allocation with a workspace, a bounded stack, and life after fork.
 */
#include "harness.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 8, C = 32, SIDE = 24, ELEMENTS = N * C * SIDE * SIDE };

static atomic_int allocations;
static atomic_bool out_of_memory;

// NOLINTBEGIN(*-reserved-identifier): the linker's names
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes) {
    allocations++;
    return out_of_memory ? NULL : __real_malloc(bytes);
}
// NOLINTEND(*-reserved-identifier)

static float x[ELEMENTS], dx[ELEMENTS], gamma_values[C], dgamma[C];
static uint16_t dy[ELEMENTS];

/* The deepest calls: several chunks, an activation, and a dy of another type and layout. */
static normkit_op op;
static normkit_backward_args args;

static void describe_call(void) {
    for (int i = 0; i < ELEMENTS; i++) {
        x[i] = sinf((float)i);
        dy[i] = (uint16_t)(0x3c00 + i % 1000);
    }
    for (int i = 0; i < C; i++) gamma_values[i] = i ? 1 : 1e38F;
    op = normkit_batch_norm();
    op.activation = normkit_activation_of(NORMKIT_GELU);
    args = (normkit_backward_args){.size = sizeof args,
                                   .x = normkit_nhwc(x, NORMKIT_F32, N, SIDE, SIDE, C),
                                   .dy = normkit_nchw(dy, NORMKIT_F16, N, C, SIDE, SIDE),
                                   .dx = normkit_nhwc(dx, NORMKIT_F32, N, SIDE, SIDE, C),
                                   .gamma = normkit_vector(gamma_values, NORMKIT_F32, C),
                                   .dgamma = normkit_vector(dgamma, NORMKIT_F32, C)};
}

static void check_allocation(void) {
    describe_case("allocation");
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = {
        .size = sizeof context, .message = message, .message_size = sizeof message};
    out_of_memory = true;
    EXPECT(normkit_backward(op, &args, &context) == NORMKIT_OUT_OF_MEMORY);
    out_of_memory = false;
    EXPECT(strstr(message, "could not be allocated") != NULL && dx[1] == 0 && dgamma[1] == 0);

    for (int query = 0; query < 2; query++)
        EXPECT(normkit_backward_workspace(op, &args, &context.workspace_size, &context) ==
               NORMKIT_OK);
    context.workspace = allocate((int64_t)context.workspace_size, 1);
    allocations = 0;
    EXPECT(normkit_backward(op, &args, &context) == NORMKIT_OK);
    EXPECT(allocations == 0 && dx[1] != 0 && dgamma[1] != 0);
    free(context.workspace);
}

static void *call_alone(void *entry) {
    *(char **)entry = __builtin_frame_address(0);
    EXPECT(normkit_backward(op, &args,
                            &(normkit_context){.size = sizeof(normkit_context), .threads = 1}) ==
           NORMKIT_OK);
    return NULL;
}

static void check_stack(void) {
    describe_case("stack");
#ifdef NDEBUG
    enum { BYTES = 1 << 20, PAINT = 0x5a };
    static _Alignas(4096) char stack[BYTES];
    memset(stack, PAINT, BYTES);
    pthread_attr_t attributes;
    pthread_t thread;
    char *entry = NULL, *deepest = stack;
    EXPECT(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, BYTES) &&
           !pthread_create(&thread, &attributes, call_alone, &entry) &&
           !pthread_join(thread, NULL));
    while (*deepest == PAINT) deepest++;
    if (entry - deepest > NORMKIT_STACK_BYTES) fail("the call used %td bytes", entry - deepest);
#else
    (void)call_alone;
    skip_case("the stack limit is for optimized builds");
#endif
}

static void check_fork(void) {
    describe_case("fork");
    EXPECT(normkit_backward(op, &args, NULL) == NORMKIT_OK);
    float expected = dgamma[1];
    pid_t child = fork();
    if (child == 0) {
        alarm(60); /* Turns a wait for threads that are gone into a failure. */
        dgamma[1] = 0;
        _exit(normkit_backward(op, &args, NULL) != NORMKIT_OK || dgamma[1] != expected);
    }
    int status = -1;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    describe_call();
    if (next_case()) check_allocation();
    if (next_case()) check_stack();
    if (next_case()) check_fork();
    return finish_tests();
}
