/* Runs a fixture's calls on a backend, and checks what they wrote and what they left alone. */
#include "apart.h"
#include "executors.h"
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

#include <inttypes.h>
#include <stdlib.h>

/* One call, which may write the roles from `first_output` to `last_output`. */
typedef struct call {
    const fixture *fixture;
    const char *verb;
    role first_output, last_output;
    uint64_t checksums[ROLES];
    rng shuffler;
    tensor workspace;
    normkit_context context;
    char message[NORMKIT_MESSAGE_SIZE];
} call;

static bool is_output(const call *c, role r) { return r >= c->first_output && r <= c->last_output; }

static void prepare(call *c) {
    const scenario *s = &c->fixture->scenario;
    for (role r = X; r < ROLES; r++) {
        if (!is_output(c, r)) c->checksums[r] = tensor_checksum(&c->fixture->tensors[r]);
        if (is_output(c, r) && s->overwrites[r]) {
            copy_elements(view_of(c->fixture, r), view_of(c->fixture, s->overwrites[r]));
        }
    }
    c->shuffler = rng_of(s->seed, (uint64_t)s->threads);
    c->context = (normkit_context){.size = sizeof c->context,
                                   .threads = s->threads,
                                   .executor = s->shuffled ? run_shuffled : NULL,
                                   .pool = s->shuffled ? &c->shuffler : NULL,
                                   .message = c->message,
                                   .message_size = sizeof c->message};
}

static void lend_workspace(call *c, size_t size) {
    normkit_view bytes = normkit_vector(NULL, NORMKIT_BOOL, (int64_t)size);
    c->workspace = tensor_make(bytes, c->fixture->scenario.placement, 0);
    c->context.workspace = c->workspace.view.data;
    c->context.workspace_size = size;
}

static bool conclude(call *c, normkit_status status) {
    if (status != NORMKIT_OK) fail("%s: %s: %s", c->verb, normkit_status_name(status), c->message);
    for (role r = X; r < ROLES; r++) {
        const tensor *t = &c->fixture->tensors[r];
        if (!t->view.dtype) continue;
        if (is_output(c, r) ? !padding_intact(t) : tensor_checksum(t) != c->checksums[r]) {
            fail("%s wrote %s %s", c->verb, is_output(c, r) ? "outside" : "to", role_names[r]);
        }
    }
    if (c->workspace.block && !padding_intact(&c->workspace)) {
        fail("%s wrote outside the workspace", c->verb);
    }
    tensor_free(&c->workspace);
    return status == NORMKIT_OK;
}

static partition partition_of(const scenario *s) {
    rng r = rng_of(s->seed, PARTS);
    partition cut = {.axis = s->apart_axis};
    int64_t extent = s->shape[cut.axis];
    for (int i = 1; i < PARTS; i++) {
        cut.edges[i] = cut.edges[i - 1] + random_below(&r, (int)(extent - cut.edges[i - 1] + 1));
    }
    cut.edges[PARTS] = extent;
    return cut;
}

/* What the backend makes of x and a gate that comes first, which is held to its own bound here. A
 * mean of 0 and no spread leave that product as it is. */
static tensor product_of(const backend *b, normkit_op op, normkit_forward_args inputs) {
    if (!inputs.gate.dtype || !(op.flags & NORMKIT_GATE_FIRST)) return (tensor){0};
    normkit_view dense = normkit_contiguous(NULL, NORMKIT_F64, inputs.x.rank, inputs.x.shape);
    tensor product = tensor_make(dense, ALIGNED, 0), sum = {0};
    dense.dtype = inputs.sum.dtype;
    if (dense.dtype) sum = tensor_make(dense, ALIGNED, 0);
    op.method = NORMKIT_MEAN_ONLY;
    op.activation.kind = NORMKIT_NO_ACTIVATION;
    const double zero = 0;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = inputs.x,
                                 .y = product.view,
                                 .given.mean = normkit_scalar(&zero, NORMKIT_F64),
                                 .residual = inputs.residual,
                                 .sum = sum.view,
                                 .gate = inputs.gate};
    EXPECT(b->forward(op, &args, NULL) == NORMKIT_OK);
    estimate *expected = oracle_product(op, &args);
    compare("x times its gate", data_type_of(&args), &product.view, expected);
    free(expected);
    tensor_free(&sum);
    return product;
}

static bool run_forward(const backend *b, const fixture *f, bool judged) {
    const scenario *s = &f->scenario;
    call c = {.fixture = f, .verb = "forward", .first_output = Y, .last_output = RUNNING_VAR};
    prepare(&c);
    normkit_forward_args args = forward_args_of(f);
    forward_result expected = {0};
    if (judged) {
        tensor product = product_of(b, s->op, args);
        expected = oracle_forward_from(product.view, s->op, &args);
        tensor_free(&product);
    }
    size_t size = 0;
    if (s->workspace && !s->apart && b->forward_workspace &&
        EXPECT(b->forward_workspace(s->op, &args, &size, NULL) == NORMKIT_OK)) {
        lend_workspace(&c, size);
    }
    partition cut = partition_of(s);
    bool done = conclude(&c, s->apart ? forward_apart(b, s->op, &args, &c.context, &cut)
                                      : b->forward(s->op, &args, &c.context));
    if (done && judged) check_forward(s->op, &args, &expected);
    free_forward_result(&expected);
    return done;
}

/* Forward's y, if backward has what it needs to find the same side of each kink. */
static normkit_view y_to_agree_with(const fixture *f) {
    const scenario *s = &f->scenario;
    bool rounded = s->recall == FROM_VAR || s->recall == FROM_RSTD;
    return *view_of(f, rounded ? NO_ROLE : Y);
}

static bool run_backward(const backend *b, const fixture *f, bool judged) {
    const scenario *s = &f->scenario;
    call c = {.fixture = f, .verb = "backward", .first_output = DX, .last_output = SUMS};
    prepare(&c);
    normkit_backward_args args = backward_args_of(f);
    backward_result expected = {0};
    if (judged) {
        tensor product = product_of(
            b, s->op,
            (normkit_forward_args){.x = args.x, .residual = args.residual, .gate = args.gate});
        expected = oracle_backward_from(product.view, s->op, &args, y_to_agree_with(f));
        tensor_free(&product);
    }
    size_t size = 0;
    if (s->workspace && !s->apart && b->backward_workspace &&
        EXPECT(b->backward_workspace(s->op, &args, &size, NULL) == NORMKIT_OK)) {
        lend_workspace(&c, size);
    }
    partition cut = partition_of(s);
    bool done = conclude(&c, s->apart ? backward_apart(b, s->op, &args, &c.context, &cut)
                                      : b->backward(s->op, &args, &c.context));
    if (done && judged) check_backward(s->op, &args, &expected);
    free_backward_result(&expected);
    return done;
}

static bool run(const backend *b, const fixture *f, bool judged) {
    return run_forward(b, f, judged) && (!view_of(f, DY)->dtype || run_backward(b, f, judged));
}

bool run_fixture(const backend *b, const fixture *f) { return run(b, f, false); }

bool check_fixture(const backend *b, const fixture *f) {
    normkit_forward_args args = forward_args_of(f);
    bool judged =
        oracle_covers(data_type_of(&args)) && (!f->scenario.from_y || oracle_covers(args.y.dtype));
    return run(b, f, judged) && judged;
}

void check_scenario(const backend *b, const scenario *s) {
    describe_scenario(s);
    fixture *f = fixture_make(s);
    check_fixture(b, f);
    fixture_free(f);
}

void expect_same_outputs(const fixture *a, const fixture *b, const char *difference) {
    for (role r = Y; r < ROLES; r++) {
        int64_t i = view_of(a, r)->dtype ? first_difference(view_of(a, r), view_of(b, r)) : -1;
        if (i >= 0) fail("%s: other bits in %s[%" PRId64 "]", difference, role_names[r], i);
    }
}
