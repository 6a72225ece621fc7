/* Calls made at once, from threads and from inside a parallel region, tasks run by an executor of
 * plain pthreads, and the parts of a prepared call, give the bits of a call made alone.
 * ThreadSanitizer finds the races that do not. */
#include "fixture.h"
#include "harness.h"
#include "prepared.h"

#include <pthread.h>
#include <stdlib.h>

enum { CALLERS = 4, WORKERS = 3 };

/* Breaks the executor's contract by running every task on every worker, to show that a race between
 * tasks would be reported. */
static bool repeats_tasks;

static void on_threads(int count, void *(*start)(void *), void *items, size_t item_size) {
    pthread_t threads[CALLERS + WORKERS];
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, start, (char *)items + (size_t)i * item_size))
            abort();
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

typedef struct worker {
    int64_t first, step, count;
    normkit_task task;
    void *work;
} worker;

static void *run_tasks(void *argument) {
    const worker *w = argument;
    for (int64_t i = w->first; i < w->count; i += w->step) w->task(w->work, i);
    return NULL;
}

/* Neighbouring tasks go to different threads, with no queue between them whose lock could hide a
 * race. `pool` counts the tasks. */
static void execute(void *pool, int64_t count, normkit_task task, void *work) {
    worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        workers[i] =
            (worker){repeats_tasks ? 0 : i, repeats_tasks ? 1 : WORKERS, count, task, work};
    on_threads(WORKERS, run_tasks, workers, sizeof *workers);
    *(int64_t *)pool += count;
}

/* The harness is for one thread, so a caller only notes what happened. */
typedef struct caller {
    fixture *own;
    const fixture *inputs; /* All callers read the same ones. */
    normkit_context context;
    int64_t tasks;
    pthread_barrier_t *start;
    normkit_status status;
} caller;

static void *call(void *argument) {
    caller *c = argument;
    fixture f = *c->own;
    for (role r = X; r < Y; r++) f.tensors[r] = c->inputs->tensors[r];
    normkit_forward_args forward = forward_args_of(&f);
    normkit_backward_args backward = backward_args_of(&f);
    c->context.size = sizeof c->context;
    c->context.pool = &c->tasks;
    if (c->start) pthread_barrier_wait(c->start);
    c->status = normkit_forward(f.scenario.op, &forward, &c->context);
    if (!c->status && backward.dy.dtype)
        c->status = normkit_backward(f.scenario.op, &backward, &c->context);
    return NULL;
}

static void make_callers(caller *callers, int count, const scenario *s) {
    for (int i = 0; i < count; i++) {
        callers[i] = (caller){.own = fixture_make(s)};
        callers[i].inputs = callers[0].own;
        for (role r = Y; r < ROLES; r++)
            if (s->overwrites[r])
                copy_elements(view_of(callers[i].own, r),
                              view_of(callers[i].own, s->overwrites[r]));
    }
}

static void judge_callers(caller *callers, int count, const scenario *s, const char *way) {
    describe_scenario(s);
    caller alone;
    make_callers(&alone, 1, s);
    alone.context.threads = 1;
    call(&alone);
    for (int i = 0; i < count; i++) {
        EXPECT(callers[i].status == NORMKIT_OK);
        expect_same_outputs(alone.own, callers[i].own, way);
        fixture_free(callers[i].own);
    }
    fixture_free(alone.own);
}

/* Some use the default threads, one an executor, and one no threads. */
static void call_at_once(caller *callers, const scenario *s) {
    pthread_barrier_t start;
    if (pthread_barrier_init(&start, NULL, CALLERS)) abort();
    make_callers(callers, CALLERS, s);
    for (int i = 0; i < CALLERS; i++) callers[i].start = &start;
    callers[0].context.threads = 1;
    callers[1].context.executor = execute;
    on_threads(CALLERS, call, callers, sizeof *callers);
    pthread_barrier_destroy(&start);
}

static void check_at_once(const scenario *s) {
    caller callers[CALLERS];
    call_at_once(callers, s);
    judge_callers(callers, CALLERS, s, "called at once");
}

static void check_in_parallel_region(const scenario *s) {
#ifdef _OPENMP
    caller callers[CALLERS];
    make_callers(callers, CALLERS, s);
    callers[0].context.executor = execute;
    callers[1].context.threads = WORKERS;
#pragma omp parallel for num_threads(CALLERS)
    for (int i = 0; i < CALLERS; i++) call(&callers[i]);
    judge_callers(callers, CALLERS, s, "called inside a parallel region");
#else
    (void)s;
    skip_case("this build has no OpenMP");
#endif
}

/* Returns how many tasks there were. */
static int64_t check_executor(const scenario *s, int threads) {
    describe_scenario(s);
    caller c;
    make_callers(&c, 1, s);
    c.context = (normkit_context){.threads = threads, .executor = execute};
    call(&c);
    judge_callers(&c, 1, s, "on an executor's threads");
    return c.tasks;
}

typedef struct part_taker {
    const prepared_call *call;
    int32_t part;
    normkit_status status;
} part_taker;

static void *take_part(void *argument) {
    part_taker *taker = argument;
    taker->status = run_call(taker->call, taker->part, WORKERS, NULL);
    return NULL;
}

/* Threads share one prepared value and its pointers, and each runs a part. */
static normkit_status call_in_parts(normkit_op op, const normkit_forward_args *forward,
                                    const normkit_backward_args *backward) {
    const prepared_call call = prepare_call(op, forward, backward);
    if (!call.splits)
        return forward ? normkit_forward(op, forward, NULL) : normkit_backward(op, backward, NULL);
    part_taker takers[WORKERS];
    for (int32_t i = 0; i < WORKERS; i++) takers[i] = (part_taker){.call = &call, .part = i};
    on_threads(WORKERS, take_part, takers, sizeof *takers);
    normkit_status status = NORMKIT_OK;
    for (int i = 0; i < WORKERS; i++) status |= takers[i].status;
    return status;
}

static void check_parts(const scenario *s) {
    describe_scenario(s);
    caller c;
    make_callers(&c, 1, s);
    normkit_forward_args forward = forward_args_of(c.own);
    normkit_backward_args backward = backward_args_of(c.own);
    c.status = call_in_parts(s->op, &forward, NULL);
    if (!c.status && backward.dy.dtype) c.status = call_in_parts(s->op, NULL, &backward);
    judge_callers(&c, 1, s, "in parts at once");
}

/* Many groups, which are dealt out to tasks, or a few long ones, which tasks share. */
static scenario threaded_scenario(layer kind, layout order, bool long_groups) {
    scenario s = scenario_with_groups(kind, NORMKIT_F32, order, long_groups ? 2 : 300,
                                      long_groups ? 24000 : 160);
    s.operands[RUNNING_MEAN].dtype = s.operands[RUNNING_VAR].dtype = NORMKIT_F32;
    return s;
}

int main(int argc, char **argv) {
    /* The library's first calls learn about the CPU, and the harness would make one. */
    caller first[CALLERS];
    const scenario first_scenario = threaded_scenario(BATCH, CHANNELS_LAST, true);
    call_at_once(first, &first_scenario);
    start_tests(argc, argv);
    next_case();
    judge_callers(first, CALLERS, &first_scenario, "as the first calls");

    if (getenv("NORMKIT_TEST_RACE")) {
        scenario s = scenario_with_groups(LAYER, NORMKIT_F32, DENSE, 300, 160);
        drop_backward(&s);
        s.operands[SAVED_MOMENTS].dtype = NORMKIT_ABSENT; /* So only kernels write. */
        repeats_tasks = true;
        check_executor(&s, WORKERS);
        return finish_tests();
    }
    const layer kinds[] = {BATCH, GROUP, LAYER, LAYER_OVER_CHANNELS};
    for (int i = 0; i < 4 * COUNT_OF(kinds); i++) {
        if (!next_case()) continue;
        scenario s = threaded_scenario(kinds[i / 4], i & 1 ? CHANNELS_LAST : DENSE, i & 2);
        EXPECT(check_executor(&s, WORKERS) > 1);
        s.operands[RUNNING_MEAN].dtype = s.operands[RUNNING_VAR].dtype = NORMKIT_ABSENT;
        s.operands[DGAMMA].dtype = s.operands[DBETA].dtype = NORMKIT_ABSENT;
        check_parts(&s);
    }
    for (int64_t number = 0; number < scaled(60); number++) {
        if (!next_case()) continue;
        scenario s = random_scenario(30000 + (int64_t)(case_seed() % 60000));
        if (number % 6 == 0)
            check_at_once(&s);
        else if (number % 6 == 1)
            check_in_parallel_region(&s);
        else
            check_executor(&s, 2 + (int)(number % 7));
        if (number % 6 == 2) check_parts(&s);
    }
    return finish_tests();
}
