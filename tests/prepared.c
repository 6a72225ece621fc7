/* Prepared runs, whole and in parts and with fewer rows, give the bits of the verb on views that
 * are cut to those rows. The scenarios are those that cross_product holds to the oracle. */
#include "prepared.h"
#include "fixture.h"
#include "harness.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const scenario *current;
static int64_t split_calls, cut_calls;

static void cut_all(normkit_view *const *views, int64_t rows) {
    for (; *views; views++) (*views)->shape[0] = rows;
}

/* These may also be shared between the rows. */
static void cut_unless_shared(normkit_view *view, normkit_view at_rank, int64_t rows) {
    if (at_rank.shape[0] > 1) at_rank.shape[0] = rows;
    if (view->dtype) *view = at_rank;
}

static void cut_parameters(const geometry *g, normkit_view *const *views, int64_t rows) {
    for (; *views; views++) cut_unless_shared(*views, parameter_at_rank(g, **views), rows);
}

static void cut_shared_statistics(const geometry *g, normkit_view *const *views, int64_t rows) {
    for (; *views; views++) cut_unless_shared(*views, statistic_at_rank(g, **views), rows);
}

static void cut_statistics(const geometry *g, normkit_statistics *given, normkit_statistics *saved,
                           int64_t rows) {
    int64_t groups = g->group_count / g->x.shape[0] * rows;
    cut_shared_statistics(g, (normkit_view *[]){&given->mean, &given->var, &given->rstd, NULL},
                          rows);
    cut_all((normkit_view *[]){&saved->mean, &saved->var, &saved->rstd, NULL}, rows);
    cut_all((normkit_view *[]){&given->moments, &saved->moments, NULL}, groups);
}

static normkit_forward_args cut_forward(normkit_op op, normkit_forward_args a, int64_t rows) {
    geometry g = geometry_of(op, a.x);
    if (rows == a.x.shape[0]) return a;
    cut_all((normkit_view *[]){&a.x, &a.y, &a.residual, &a.sum, &a.skip, &a.gate, &a.y_scale, NULL},
            rows);
    cut_parameters(&g, (normkit_view *[]){&a.gamma, &a.beta, &a.mask, NULL}, rows);
    cut_shared_statistics(&g, (normkit_view *[]){&a.running_mean, &a.running_var, NULL}, rows);
    cut_statistics(&g, &a.given, &a.saved, rows);
    return a;
}

static normkit_backward_args cut_backward(normkit_op op, normkit_backward_args a, int64_t rows) {
    geometry g = geometry_of(op, a.dy);
    if (rows == a.dy.shape[0]) return a;
    cut_all((normkit_view *[]){&a.x, &a.dy, &a.dx, &a.residual, &a.dsum, &a.skip, &a.dskip, &a.y,
                               &a.gate, &a.dgate, NULL},
            rows);
    cut_parameters(&g, (normkit_view *[]){&a.gamma, &a.beta, &a.dgamma, &a.dbeta, &a.mask, NULL},
                   rows);
    cut_statistics(&g, &a.given, &a.saved, rows);
    a.partial_sums.shape[0] = g.group_count / g.x.shape[0] * rows;
    return a;
}

static bool takes_fewer_rows(normkit_op op, const normkit_forward_args *forward, normkit_view x) {
    const normkit_statistics *given = forward ? &forward->given : &(normkit_statistics){0};
    bool constants = given->mean.dtype || given->var.dtype || given->rstd.dtype;
    return geometry_of(op, x).kept & 1 || (constants && !forward->y_scale.dtype);
}

/* The same in both directions. Passes that are called apart merge the records of all rows. */
static int64_t draw_rows(normkit_op op, const normkit_forward_args *forward, normkit_view x) {
    rng r = rng_of(current->seed, ROLES);
    if (current->apart || !x.shape[0] || !takes_fewer_rows(op, forward, x) || random_chance(&r, 35))
        return x.shape[0];
    if (random_chance(&r, 30)) return random_chance(&r, 70);
    return 1 + (int64_t)(random_bits(&r) % (uint64_t)x.shape[0]);
}

static normkit_status verb_forward(normkit_op op, const normkit_forward_args *args,
                                   const normkit_context *context) {
    normkit_forward_args cut = cut_forward(op, *args, draw_rows(op, args, args->x));
    return normkit_forward(op, &cut, context);
}

static normkit_status verb_backward(normkit_op op, const normkit_backward_args *args,
                                    const normkit_context *context) {
    normkit_backward_args cut = cut_backward(op, *args, draw_rows(op, NULL, args->dy));
    return normkit_backward(op, &cut, context);
}

static normkit_status run_whole(const prepared_call *call, normkit_context context, bool lends) {
    size_t bytes = normkit_prepared_workspace(&call->prepared);
    if (!lends && call->splits) return run_call(call, 0, 1, &context);
    tensor workspace =
        tensor_make(normkit_vector(NULL, NORMKIT_BOOL, (int64_t)bytes), current->placement, 0);
    context.workspace = workspace.view.data;
    context.workspace_size = bytes;
    normkit_status status = run_call(call, 0, 1, &context);
    EXPECT(padding_intact(&workspace));
    tensor_free(&workspace);
    return status;
}

/* The value that runs is a copy, whose original is gone. */
static normkit_status run_drawn(prepared_call *original, int64_t rows,
                                const normkit_context *context) {
    prepared_call call = *original;
    memset(original, 0xff, sizeof *original);
    cut_calls += rows < call.rows;
    call.rows = rows;
    rng r = rng_of(current->seed, ROLES + 1 + call.backward.size);
    if (!call.splits || random_chance(&r, 40))
        return run_whole(&call, *context, random_chance(&r, 50));
    split_calls++;
    int32_t parts = 1 + (int32_t)random_magnitude(&r, 70), first = random_below(&r, parts);
    normkit_status status = NORMKIT_OK;
    for (int32_t done = 0; done < parts && !status; done++)
        status = run_call(&call, (first + parts - done) % parts, parts, done % 2 ? context : NULL);
    return status;
}

static normkit_status prepared_forward(normkit_op op, const normkit_forward_args *args,
                                       const normkit_context *context) {
    prepared_call call = prepare_call(op, args, NULL);
    return run_drawn(&call, draw_rows(op, args, args->x), context);
}

static normkit_status prepared_backward(normkit_op op, const normkit_backward_args *args,
                                        const normkit_context *context) {
    prepared_call call = prepare_call(op, NULL, args);
    EXPECT(call.splits == (!args->dgamma.dtype && !args->dbeta.dtype));
    return run_drawn(&call, draw_rows(op, NULL, args->dy), context);
}

static void compare_with_verbs(const scenario *s) {
    describe_scenario(current = s);
    fixture *by_verbs = fixture_make(s), *by_runs = fixture_make(s);
    run_fixture(&(backend){.forward = verb_forward, .backward = verb_backward}, by_verbs);
    run_fixture(&(backend){.forward = prepared_forward, .backward = prepared_backward}, by_runs);
    expect_same_outputs(by_verbs, by_runs, "prepared");
    fixture_free(by_verbs);
    fixture_free(by_runs);
}

/* A verb may need more for fewer rows; for none it has other strides than a run. These tensors are
 * only outlines, so they can be large. */
static void check_workspace(const scenario *s) {
    describe_scenario(s);
    fixture *f = fixture_outline(s);
    normkit_forward_args forward = forward_args_of(f);
    normkit_backward_args backward = backward_args_of(f);
    for (int back = 0; back <= (backward.dy.dtype != NORMKIT_ABSENT); back++) {
        if (!takes_fewer_rows(s->op, back ? NULL : &forward, forward.x)) continue;
        prepared_call call = prepare_call(s->op, back ? NULL : &forward, back ? &backward : NULL);
        size_t most = normkit_prepared_workspace(&call.prepared), bytes = 0;
        for (int64_t rows = call.rows; rows > 0; rows -= 1 + rows / 24) {
            normkit_forward_args cut = back ? forward : cut_forward(s->op, forward, rows);
            normkit_backward_args cut_back = back ? cut_backward(s->op, backward, rows) : backward;
            EXPECT(!(back ? normkit_backward_workspace(s->op, &cut_back, &bytes, NULL)
                          : normkit_forward_workspace(s->op, &cut, &bytes, NULL)));
            if (bytes > most)
                fail("%" PRId64 " rows need %zu bytes, but %zu were prepared", rows, bytes, most);
        }
    }
    fixture_free(f);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    int64_t compared = 0;
    for (int64_t number = 0; number < scaled(CROSS_PRODUCT_CASES / 2); number++) {
        if (!next_case()) continue;
        scenario s = cross_product_scenario(number);
        compare_with_verbs(&s);
        compared++;
    }
    EXPECT(compared < 100 || (split_calls > compared / 4 && cut_calls > compared / 10));
    for (int64_t number = 0; number < scaled(2000); number++) {
        if (!next_case()) continue;
        scenario s = random_scenario(INT64_C(1000) << number % 14);
        if (number % 2) s.shape[0] = 2 + (int64_t)(case_seed() % 200);
        check_workspace(&s);
    }
    return finish_tests();
}
