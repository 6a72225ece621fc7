/* What a host can count on: a guard page that holds, its pool of threads, and life after fork. */
#include "fixture.h"
#include "guest/threads.h"
#include "harness.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef NDEBUG

typedef struct probe {
    normkit_op op;
    normkit_forward_args forward;
    normkit_backward_args backward;
    char *entry;
} probe;

/* Uses up the stack down to the probe's entry first. */
static void *call_from_entry(void *argument) {
    static const normkit_context context = {.size = sizeof context, .threads = 1};
    const probe *p = argument;
    volatile char *used = __builtin_alloca((size_t)((char *)__builtin_frame_address(0) - p->entry));
    *used = 0;
    EXPECT(normkit_forward(p->op, &p->forward, &context) == NORMKIT_OK);
    EXPECT(normkit_backward(p->op, &p->backward, &context) == NORMKIT_OK);
    return *used ? argument : NULL;
}

/* A call that is begun just above a guard page must end there, and not reach the memory below. */
static void check_overrun(void) {
    enum { BELOW = 256 * 1024, STACK = 256 * 1024, LEFT = 8 * 1024, PAINT = 0x5a };
    if (!HAS_STACK_PROBES) {
        skip_case("the compiler cannot probe the stack");
        return;
    }
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *memory =
        mmap(NULL, BELOW + page + STACK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!EXPECT(memory != MAP_FAILED)) return;
    memset(memory, PAINT, BELOW);
    fixture *f = fixture_of_deep_calls(1);
    pid_t id = fork();
    if (id == 0) {
        probe p = {f->scenario.op, forward_args_of(f), backward_args_of(f), NULL};
        p.entry = memory + BELOW + page + LEFT;
        pthread_attr_t attributes;
        pthread_t thread;
        signal(SIGSEGV, SIG_DFL);
        _exit(setrlimit(RLIMIT_CORE, &(struct rlimit){0}) ||
              mprotect(memory + BELOW, page, PROT_NONE) || pthread_attr_init(&attributes) ||
              pthread_attr_setstack(&attributes, memory + BELOW + page, STACK) ||
              pthread_create(&thread, &attributes, call_from_entry, &p) ||
              pthread_join(thread, NULL));
    }
    int status = 0;
    EXPECT(id > 0 && waitpid(id, &status, 0) == id);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    int changed = 0;
    for (int i = 0; i < BELOW; i++) changed += memory[i] != PAINT;
    EXPECT(changed == 0);
    munmap(memory, BELOW + page + STACK);
    fixture_free(f);
}

#else

static void check_overrun(void) { skip_case("frames are known only in optimized builds"); }

#endif

/* A thread that is ended and created again gets a new number. */
static int count_new_threads(struct threads *known) {
    struct threads now = list_threads();
    int created = now.count;
    for (int i = 0; i < now.count; i++)
        for (int j = 0; j < known->count; j++) created -= now.numbers[i] == known->numbers[j];
    *known = now;
    return created;
}

/* The host shares OpenMP's pool, so a call that needs few threads must not shrink it. */
static void check_pool(void) {
    static float values[512 * 768];
    describe_case("calls of many sizes");
    struct threads known = {0};
    int created = 0;
    for (int turn = 0; turn < 40; turn++) {
        normkit_view x = normkit_matrix(values, NORMKIT_F32, turn % 2 ? 16 + turn : 512, 768);
        normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
        EXPECT(normkit_forward(normkit_layer_norm(), &args, NULL) == NORMKIT_OK);
        if (!turn) known = list_threads();
        created += count_new_threads(&known);
    }
    EXPECT(known.count >= normkit_default_threads() || known.count == COUNT_OF(known.numbers));
    if (created) fail("%d threads were created after the first call", created);
    const char *limit = getenv("OMP_THREAD_LIMIT");
    EXPECT(!limit || normkit_default_threads() <= strtol(limit, NULL, 10));
}

/* The child has none of the threads that its parent's calls started. */
static void check_fork(void) {
    fixture *parent = fixture_of_deep_calls(0), *child = fixture_of_deep_calls(0);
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
    if (next_case()) check_overrun();
    if (next_case()) check_pool();
    if (next_case()) check_fork();
    return finish_tests();
}
