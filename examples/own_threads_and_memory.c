/* Runs normkit on the host's threads and in the host's memory, and reads its error message. */
#include "example.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 3, N = 8, C = 32, H = 40, W = 40, COUNT = N * C * H * W };

typedef struct host_pool {
    normkit_task task;
    void *work;
    int64_t count;
    atomic_llong next;
    int64_t tasks_run;
} host_pool;

static void *take_tasks(void *argument) {
    host_pool *pool = argument;
    for (int64_t i; (i = atomic_fetch_add(&pool->next, 1)) < pool->count;)
        pool->task(pool->work, i);
    return NULL;
}

/* A blocking parallel-for is all that normkit asks. A real host would keep its threads alive. */
static void execute(void *argument, int64_t count, normkit_task task, void *work) {
    host_pool *pool = argument;
    pool->task = task;
    pool->work = work;
    pool->count = count;
    atomic_store(&pool->next, 0);
    pthread_t threads[THREADS - 1];
    int started = 0;
    while (started < THREADS - 1 && !pthread_create(&threads[started], NULL, take_tasks, pool))
        started++;
    take_tasks(pool);
    while (started > 0) pthread_join(threads[--started], NULL);
    pool->tasks_run += count;
}

int main(void) {
    static float x[COUNT], y[COUNT], y_by_default[COUNT];
    fill(x, COUNT, -1, 1);
    const normkit_op op = normkit_batch_norm();
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_nchw(x, NORMKIT_F32, N, C, H, W),
                                 .y = normkit_nchw(y, NORMKIT_F32, N, C, H, W)};

    host_pool pool = {0};
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = {.size = sizeof context,
                               .executor = execute,
                               .pool = &pool,
                               .threads = THREADS,
                               .message = message,
                               .message_size = sizeof message};
    /* Ask once, when the model is loaded. Calls with this workspace allocate nothing. */
    check(normkit_forward_workspace(op, &args, &context.workspace_size, &context));
    context.workspace = malloc(context.workspace_size);
    check(normkit_forward(op, &args, &context));
    printf("%lld tasks, %zu bytes of workspace\n", (long long)pool.tasks_run,
           context.workspace_size);
    expect_near("whether the pool was used", pool.tasks_run > 0, 1, 0);

    /* The context never changes a bit of the result. */
    args.y.data = y_by_default;
    check(normkit_forward(op, &args, NULL));
    for (int i = 0; i < COUNT; i++) expect_near("y", y[i], y_by_default[i], 0);

    args.gamma = normkit_vector(x, NORMKIT_F32, C + 1);
    expect_near("the status", normkit_forward(op, &args, &context), NORMKIT_INVALID, 0);
    printf("A wrong gamma is refused: %s\n", message);
    free(context.workspace);
    return 0;
}
