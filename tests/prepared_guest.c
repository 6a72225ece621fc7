/* A prepared run allocates nothing, and starts no thread unless it is asked to. The linker sends
 * the static library's calls of malloc here. */
#include "executors.h"
#include "fixture.h"
#include "guest/threads.h"
#include "harness.h"
#include "prepared.h"

#include <stdlib.h>

static _Atomic int allocations;

// NOLINTBEGIN(*-reserved-identifier): the linker's names
void *__real_malloc(size_t bytes);

void *__wrap_malloc(size_t bytes) {
    allocations++;
    return __real_malloc(bytes);
}
// NOLINTEND(*-reserved-identifier)

/* How the backend below runs its calls. */
static normkit_context asked;
static int32_t parts;

static normkit_status run_frugally(normkit_op op, const normkit_forward_args *forward,
                                   const normkit_backward_args *backward) {
    allocations = 0;
    prepared_call call = prepare_call(op, forward, backward);
    EXPECT(allocations == 0);
    normkit_context context = asked;
    context.size = sizeof context;
    if (!call.splits) {
        context.workspace_size = normkit_prepared_workspace(&call.prepared);
        context.workspace = allocate((int64_t)context.workspace_size, 1);
    }
    allocations = 0;
    int32_t count = call.splits ? parts : 1;
    bool is_default = call.splits && !context.threads && !context.executor;
    normkit_status status = NORMKIT_OK;
    for (int32_t part = 0; part < count && !status; part++)
        status = run_call(&call, part, count, is_default ? NULL : &context);
    EXPECT(allocations == 0);
    free(context.workspace);
    return status;
}

static normkit_status forward(normkit_op op, const normkit_forward_args *args,
                              const normkit_context *context) {
    (void)context;
    return run_frugally(op, args, NULL);
}

static normkit_status backward(normkit_op op, const normkit_backward_args *args,
                               const normkit_context *context) {
    (void)context;
    return run_frugally(op, NULL, args);
}

static void run_scenario(const scenario *s, normkit_context context, int32_t count) {
    asked = context;
    parts = count;
    describe_scenario(s);
    fixture *f = fixture_make(s);
    run_fixture(&(backend){.forward = forward, .backward = backward}, f);
    fixture_free(f);
}

/* The verb would allocate for the chunks of this one group, and deal them to threads. */
static scenario one_long_group(void) {
    scenario s = scenario_with_groups(LAYER, NORMKIT_F32, DENSE, 1, 300000);
    drop_backward(&s);
    return s;
}

static void check_verb_allocates(void) {
    scenario s = one_long_group();
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    normkit_forward_args args = forward_args_of(f);
    int64_t tasks = 0;
    normkit_context context = {.size = sizeof context, .executor = run_in_order, .pool = &tasks};
    allocations = 0;
    EXPECT(normkit_forward(s.op, &args, &context) == NORMKIT_OK && allocations > 0);
    fixture_free(f);
    run_scenario(&s, context, 1);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const int at_first = list_threads().count;
    if (next_case()) check_verb_allocates();
    int64_t tasks = 0;
    for (int64_t number = 0; number < scaled(90); number++) {
        if (!next_case()) continue;
        scenario s = random_scenario(1 + (int64_t)(case_seed() % (number % 4 ? 3000 : 200000)));
        normkit_context context = {0};
        if (number % 3 == 1) context = (normkit_context){.executor = run_in_order, .pool = &tasks};
        run_scenario(&s, context, number % 3 == 2 ? 3 : 1);
        EXPECT(list_threads().count == at_first);
    }
    if (next_case()) {
        scenario s = scenario_with_groups(LAYER, NORMKIT_F32, DENSE, 600, 512);
        drop_backward(&s);
        tasks = 0;
        run_scenario(&s, (normkit_context){.executor = run_in_order, .pool = &tasks}, 2);
        run_scenario(&s, (normkit_context){.threads = 2}, 2);
        run_scenario(&s, (normkit_context){0}, 1);
        EXPECT(tasks == 0 && list_threads().count == at_first);
        run_scenario(&s, (normkit_context){.executor = run_in_order, .pool = &tasks}, 1);
        run_scenario(&s, (normkit_context){.threads = 2}, 1);
        EXPECT(tasks > 1 && (list_threads().count > at_first) == (normkit_default_threads() > 1));
    }
    return finish_tests();
}
