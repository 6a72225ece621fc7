/* Folding a batch norm into weights and a bias, in random shapes, layouts and types. */
#include "fixture.h"
#include "harness.h"
#include "oracle.h"

enum { WEIGHTS, BIAS, FOLD_GAMMA, FOLD_BETA, MEAN, SPREAD, NEW_WEIGHTS, NEW_BIAS, TENSORS };

typedef struct fold {
    normkit_op op;
    normkit_fold_args args;
    int axis;
    tensor tensors[TENSORS];
} fold;

static tensor random_tensor(rng *r, int variant, normkit_dtype usual, int rank,
                            const int64_t *shape) {
    normkit_dtype dtype = random_chance(r, 75) ? usual : float_types[random_below(r, FLOAT_TYPES)];
    layout order = random_chance(r, 60) ? DENSE : (layout)random_below(r, BROADCAST);
    normkit_view view =
        laid_out(normkit_contiguous(NULL, dtype, rank, shape), order, random_bits(r));
    tensor t = tensor_make(view, (placement)random_below(r, PLACEMENTS), variant);
    for (cursor c = first_of(&t.view); variant < NEW_WEIGHTS && !c.done; advance(&c)) {
        /* The bias and mean nearly cancel. */
        double center = variant == SPREAD ? 3.5 : variant == BIAS || variant == MEAN ? 100 : 0;
        store(&t.view, c.offset, center + random_bell(r));
    }
    return t;
}

static fold random_fold(void) {
    rng r = rng_of(case_seed(), 0);
    int rank = 1 + random_below(&r, 5);
    fold f = {.op = normkit_batch_norm(), .axis = random_below(&r, rank)};
    f.op.eps_mode = random_below(&r, 3);
    f.op.eps = random_chance(&r, 50) ? 1e-5 : random_below(&r, 3);
    if (random_chance(&r, 20)) f.op.flags = NORMKIT_GAMMA_PLUS_ONE;
    int64_t shape[NORMKIT_MAX_RANK] = {0};
    int64_t elements = random_chance(&r, 2) ? 300000 : 3000;
    for (int i = 0; i < rank; i++) {
        int axis = (f.axis + i) % rank;
        shape[axis] = random_magnitude(&r, elements);
        elements /= shape[axis];
    }
    if (random_chance(&r, 3)) shape[random_below(&r, rank)] = 0;
    normkit_dtype dtype = float_types[random_below(&r, FLOAT_TYPES)];
    tensor *t = f.tensors;
    for (int i = 0; i < TENSORS; i++) {
        bool optional = i == BIAS || i == FOLD_GAMMA || i == FOLD_BETA;
        if (optional && random_chance(&r, 25)) continue;
        t[i] = i == WEIGHTS || i == NEW_WEIGHTS ? random_tensor(&r, i, dtype, rank, shape)
                                                : random_tensor(&r, i, dtype, 1, &shape[f.axis]);
    }
    bool in_place = random_chance(&r, 30);
    f.args = (normkit_fold_args){.size = sizeof f.args,
                                 .channel_axis = random_chance(&r, 50) ? f.axis : f.axis - rank,
                                 .weights = t[WEIGHTS].view,
                                 .bias = t[BIAS].view,
                                 .folded_weights = t[in_place ? WEIGHTS : NEW_WEIGHTS].view,
                                 .folded_bias = t[in_place && t[BIAS].block ? BIAS : NEW_BIAS].view,
                                 .gamma = t[FOLD_GAMMA].view,
                                 .beta = t[FOLD_BETA].view,
                                 .given.mean = t[MEAN].view};
    *(random_chance(&r, 70) ? &f.args.given.var : &f.args.given.rstd) = t[SPREAD].view;
    describe_case("fold %s weights of rank %d along axis %d%s",
                  normkit_dtype_name(f.args.weights.dtype), rank, f.args.channel_axis,
                  in_place ? ", in place" : "");
    return f;
}

/* Both outputs are a batch norm: of the weights with no mean or beta, and of the bias. */
static forward_result expect_normalized(const fold *f, normkit_view x, int axis, bool shifts) {
    normkit_op op = f->op;
    op.axes = normkit_axes_except(1, &axis);
    op.parameter_axes = normkit_axes_of(1, &axis);
    normkit_forward_args args = {.x = x, .y = x, .gamma = f->args.gamma, .given = f->args.given};
    if (shifts) {
        args.beta = f->args.beta;
    } else {
        args.given.mean = (normkit_view){0};
    }
    return oracle_forward(op, &args);
}

static void check_fold(void) {
    fold f = random_fold();
    const union {
        double f64;
        float f32;
        uint16_t narrow;
    } zero = {0};
    normkit_view bias = f.args.bias;
    if (!bias.dtype) {
        bias = normkit_strided(&zero, f.args.folded_bias.dtype, 1, f.args.folded_bias.shape,
                               (const int64_t[]){0});
    }
    forward_result weights = expect_normalized(&f, f.args.weights, f.axis, false);
    forward_result shift = expect_normalized(&f, bias, 0, true);
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = {
        .size = sizeof context, .message = message, .message_size = sizeof message};
    if (normkit_fold_batch_norm(f.op, &f.args, &context) != NORMKIT_OK) {
        fail("refused: %s", message);
    } else if (oracle_covers(f.args.weights.dtype) && oracle_covers(bias.dtype)) {
        compare("folded weights", f.args.weights.dtype, &f.args.folded_weights, weights.y);
        compare("folded bias", bias.dtype, &f.args.folded_bias, shift.y);
    }
    free_forward_result(&shift);
    free_forward_result(&weights);
    for (int i = 0; i < TENSORS; i++) {
        if (f.tensors[i].block) EXPECT(padding_intact(&f.tensors[i]));
        tensor_free(&f.tensors[i]);
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t number = 0; number < scaled(600); number++) {
        if (next_case()) check_fold();
    }
    return finish_tests();
}
