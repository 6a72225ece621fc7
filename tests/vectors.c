/* The outputs that five other implementations computed, reproduced from their inputs. */
#include "fixture.h"
#include "harness.h"
#include "npy.h"
#include "oracle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The keys of vectors/cases.json. */
typedef struct settings {
    const char *name, *op, *layout;
    double eps, momentum, clamp[2];
    int padding;
    bool training, frozen_statistics, unbiased, across_channels, normalize_variance;
} settings;

static const settings cases[] =
#include "vector_cases.inc"
    ;

enum { MOST_ARRAYS = 16 };

typedef struct folder {
    const settings *settings;
    npy_array arrays[MOST_ARRAYS];
    tensor outputs[MOST_ARRAYS];
    int array_count, output_count;
} folder;

/* Absent if the case has no such file. Data loses its padding and gets logical axes. */
static normkit_view read_view(folder *f, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s.npy", VECTORS, f->settings->name, name);
    npy_array *array = &f->arrays[f->array_count];
    npy_error error;
    if (access(path, F_OK) != 0) return (normkit_view){0};
    if (!npy_load(path, array, &error)) {
        fail("%s: %s", path, error.text);
        return (normkit_view){0};
    }
    f->array_count++;
    normkit_view stored = npy_view(array);
    if (stored.rank == 1) return stored;
    stored.shape[stored.rank - 1] -= f->settings->padding;
    normkit_view view = stored;
    for (int axis = 1; axis < view.rank && strcmp(f->settings->layout, "nhwc") == 0; axis++) {
        int stored_axis = axis == 1 ? view.rank - 1 : axis - 1;
        view.shape[axis] = stored.shape[stored_axis];
        view.strides[axis] = stored.strides[stored_axis];
    }
    return view;
}

static normkit_view output_like(folder *f, normkit_view model) {
    if (!model.dtype) return model;
    f->outputs[f->output_count] = tensor_make(model, GUARD_AFTER, f->output_count);
    return f->outputs[f->output_count++].view;
}

/* Those implementations round in their own ways, so agreement is to 16u of the largest value. */
static void expect_close(const char *quantity, const normkit_view *actual,
                         const normkit_view *theirs) {
    if (!theirs->dtype) return;
    estimate *expected = allocate(element_count(theirs), sizeof *expected);
    wide largest = 0;
    for (cursor c = first_of(theirs); !c.done; advance(&c))
        largest = fmaxl(largest, fabsl(load(theirs, c.offset)));
    for (cursor c = first_of(theirs); !c.done; advance(&c)) {
        expected[c.number] =
            (estimate){load(theirs, c.offset), 16 * unit_of(theirs->dtype) * largest};
    }
    compare(quantity, theirs->dtype, actual, expected);
    free(expected);
}

static normkit_op op_of(const settings *s) {
    normkit_op op = strcmp(s->op, "batch") == 0 ? normkit_batch_norm() : normkit_instance_norm();
    if (strcmp(s->op, "mvn") == 0) {
        op = s->across_channels ? normkit_mvn_across_channels() : normkit_mvn();
        if (!s->normalize_variance) op.method = NORMKIT_MEAN_ONLY;
    }
    op.eps = s->eps;
    op.momentum = s->momentum;
    if (s->clamp[0] < s->clamp[1]) op.activation = normkit_clamp(s->clamp[0], s->clamp[1]);
    if (!s->unbiased) op.flags |= NORMKIT_BIASED_RUNNING_VAR;
    if (s->frozen_statistics) op.flags |= NORMKIT_FROZEN_STATISTICS;
    return op;
}

static void check_gradients(folder *f, normkit_op op, const normkit_forward_args *forward) {
    normkit_view dy = read_view(f, "dy");
    if (!dy.dtype) return;
    normkit_view dx = read_view(f, "dx");
    normkit_view dgamma = read_view(f, "dgamma");
    normkit_view dbeta = read_view(f, "dbeta");
    normkit_backward_args args = {.size = sizeof args,
                                  .dy = dy,
                                  .dx = output_like(f, dx),
                                  .gamma = forward->gamma,
                                  .dgamma = output_like(f, dgamma),
                                  .dbeta = output_like(f, dbeta),
                                  .given = forward->given,
                                  .saved = forward->saved};
    /* Caffe's backward has only y. */
    if (strcmp(f->settings->op, "mvn") == 0) {
        args.y = forward->y;
    } else {
        args.x = forward->x;
    }
    EXPECT(dx.dtype && tested_backend.backward(op, &args, NULL) == NORMKIT_OK);
    expect_close("their dx", &args.dx, &dx);
    expect_close("their dgamma", &args.dgamma, &dgamma);
    expect_close("their dbeta", &args.dbeta, &dbeta);
}

static void check_case(const settings *s) {
    describe_case("%s", s->name);
    folder f = {.settings = s};
    normkit_op op = op_of(s);
    normkit_view y = read_view(&f, "y");
    normkit_forward_args args = {.size = sizeof args};
    args.x = read_view(&f, "x");
    args.y = output_like(&f, y);
    args.gamma = read_view(&f, "gamma");
    args.beta = read_view(&f, "beta");
    *(s->training ? &args.running_mean : &args.given.mean) = read_view(&f, "mean");
    *(s->training ? &args.running_var : &args.given.var) = read_view(&f, "var");
    args.given.rstd = read_view(&f, "rstd");
    if (!args.given.mean.dtype) {
        args.saved.moments =
            output_like(&f, normkit_moments_view(NULL, normkit_group_count(op, args.x)));
    }
    EXPECT(y.dtype && tested_backend.forward(op, &args, NULL) == NORMKIT_OK);
    expect_close("their y", &args.y, &y);
    if (s->training) {
        normkit_view mean = read_view(&f, "new_mean");
        normkit_view var = read_view(&f, "new_var");
        EXPECT(mean.dtype && var.dtype);
        expect_close("their running mean", &args.running_mean, &mean);
        expect_close("their running var", &args.running_var, &var);
    }
    check_gradients(&f, op, &args);
    for (int i = 0; i < f.array_count; i++) npy_free(&f.arrays[i]);
    for (int i = 0; i < f.output_count; i++) {
        EXPECT(padding_intact(&f.outputs[i]));
        tensor_free(&f.outputs[i]);
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        if (next_case()) check_case(&cases[i]);
    }
    return finish_tests();
}
