/* A call fails each of its allocations in turn, and must return a status, leak nothing and write
 * nothing. With a workspace it must allocate nothing. The linker sends the static library's calls
 * of the allocator here. */
#include "executors.h"
#include "fixture.h"
#include "harness.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_int requests, unfreed;
static int failing_request; /* Counted from 1, so 0 fails none. */

static bool grants(void) { return ++requests != failing_request; }

static void *counted(void *memory) {
    unfreed += memory != NULL;
    return memory;
}

// NOLINTBEGIN(*-reserved-identifier): the linker's names
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void __real_free(void *memory);

void *__wrap_malloc(size_t bytes) { return grants() ? counted(__real_malloc(bytes)) : NULL; }

void *__wrap_calloc(size_t count, size_t size) {
    return grants() ? counted(__real_calloc(count, size)) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return grants() ? counted(__real_aligned_alloc(alignment, bytes)) : NULL;
}

void __wrap_free(void *memory) {
    unfreed -= memory != NULL;
    __real_free(memory);
}
// NOLINTEND(*-reserved-identifier)

static const fixture *current;
static int refusals[2];

static uint64_t checksum_of_all(void) {
    uint64_t checksum = 0;
    for (role r = X; r < ROLES; r++)
        checksum = checksum * 31 + tensor_checksum(&current->tensors[r]);
    return checksum;
}

/* Fails the first allocation, then the second and so on, until the call needs no more. */
static normkit_status persist(normkit_op op, const normkit_forward_args *forward,
                              const normkit_backward_args *backward, normkit_context context) {
    /* The scenario's own executor allocates. */
    if (context.executor) context.executor = run_in_order;
    context.pool = NULL;
    uint64_t before = checksum_of_all();
    for (int doomed = 1;; doomed++) {
        requests = unfreed = 0;
        failing_request = doomed;
        normkit_status status = forward ? normkit_forward(op, forward, &context)
                                        : normkit_backward(op, backward, &context);
        failing_request = 0;
        EXPECT(unfreed == 0);
        if (context.workspace) EXPECT(requests == 0);
        if (requests < doomed) return status;
        EXPECT(status == NORMKIT_OUT_OF_MEMORY &&
               strstr(context.message, "could not be allocated"));
        EXPECT(checksum_of_all() == before);
        refusals[backward != NULL]++;
    }
}

static normkit_status forward(normkit_op op, const normkit_forward_args *args,
                              const normkit_context *context) {
    return persist(op, args, NULL, *context);
}

static normkit_status backward(normkit_op op, const normkit_backward_args *args,
                               const normkit_context *context) {
    return persist(op, NULL, args, *context);
}

/* A call that has been refused must give the same bits as one that has its memory at once. */
static void check_calls(scenario s) {
    const backend starved = {forward, backward, normkit_forward_workspace,
                             normkit_backward_workspace};
    fixture *runs[2];
    s.apart = false;
    for (int lends = 0; lends < 2; lends++) {
        s.workspace = lends;
        describe_scenario(&s);
        current = runs[lends] = fixture_make(&s);
        run_fixture(&starved, current);
    }
    expect_same_outputs(runs[0], runs[1], "after failed allocations");
    fixture_free(runs[0]);
    fixture_free(runs[1]);
}

/* Running statistics that samples share need memory, and so do parameter gradients. */
static void check_needy_calls(layout order, int threads) {
    scenario s = training_scenario(INSTANCE, NORMKIT_F32, order, 3, (const int64_t[]){2, 3, 30000});
    s.operands[RUNNING_MEAN] = (operand){.dtype = NORMKIT_F32, .form = AS_PARAMETERS};
    s.threads = threads;
    s.shuffled = true;
    refusals[0] = refusals[1] = 0;
    check_calls(s);
    EXPECT(refusals[0] > 0 && refusals[1] > 0);
}

static void check_folding(void) {
    describe_case("folding");
    enum { CHANNELS = 2, INPUTS = 100000 };
    float *weights = allocate(CHANNELS * INPUTS, sizeof *weights);
    float bias[CHANNELS], ones[CHANNELS] = {1, 1};
    normkit_fold_args args = {.size = sizeof args,
                              .weights = normkit_matrix(weights, NORMKIT_F32, CHANNELS, INPUTS),
                              .folded_bias = normkit_vector(bias, NORMKIT_F32, CHANNELS)};
    args.folded_weights = args.weights;
    args.given.mean = args.given.var = normkit_vector(ones, NORMKIT_F32, CHANNELS);
    normkit_context context = {.size = sizeof context, .threads = 7, .executor = run_in_order};
    requests = 0;
    EXPECT(normkit_fold_batch_norm(normkit_batch_norm(), &args, &context) == NORMKIT_OK);
    EXPECT(requests == 0);
    free(weights);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (layout order = DENSE; order <= CHANNELS_LAST; order++)
        for (int threads = 1; threads < 8; threads += 6)
            if (next_case()) check_needy_calls(order, threads);
    if (next_case()) check_folding();
    for (int64_t number = 0; number < scaled(200); number++) {
        if (!next_case()) continue;
        check_calls(random_scenario(1 + (int64_t)(case_seed() % (number % 10 ? 3000 : 200000))));
    }
    return finish_tests();
}
