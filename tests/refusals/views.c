/* Refusals of a view's type, pointer, shape or strides. */
#include "call.h"

#include <math.h>
#include <stdio.h>

static void set_x(normkit_view x) { forward->x = backward->x = x; }

static void check_x(void) {
    set_x(absent);
    invalid(BOTH, "x is absent");
    set_x(normkit_scalar(slot(), NORMKIT_F32));
    invalid(BOTH, "x has rank 0");
    set_x(normkit_contiguous(slot(), NORMKIT_F32, 9, (const int64_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1}));
    invalid(BOTH, "x has rank 9");
    set_x(tensor(N, C, -5));
    invalid(BOTH, "negative extent -5 on axis 2");
    set_x(tensor(INT64_C(1) << 40, C, INT64_C(1) << 40));
    invalid(BOTH, "(1099511627776, 6, 1099511627776), which overflows");
    forward->x.strides[0] = backward->x.strides[2] = INT64_MIN;
    invalid(BOTH, "overflow an address");
    forward->x = normkit_quantized(retyped(data(), NORMKIT_S8), 0, 0);
    invalid(FORWARD, "x has the scale 0, which must be positive");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_S8), -2, 0);
    invalid(FORWARD, "y has the scale -2");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_S16), INFINITY, 0);
    invalid(FORWARD, "y has the scale inf");
    forward->gamma = normkit_quantized(retyped(vector(C), NORMKIT_U8), NAN, 0);
    invalid(FORWARD, "gamma has the scale");
    forward->x = normkit_quantized(retyped(data(), NORMKIT_S8), 1, 128);
    invalid(FORWARD, "zero point 128, outside its type's -128 to 127");
    forward->y = normkit_quantized(retyped(data(), NORMKIT_U8), 1, -1);
    invalid(FORWARD, "zero point -1, outside its type's 0 to 255");
    backward->x = normkit_quantized(retyped(data(), NORMKIT_S8), 1, 0);
    unsupported(BACKWARD, "x is quantized");
    forward->running_var = normkit_quantized(retyped(vector(C), NORMKIT_S8), 1, 0);
    unsupported(FORWARD, "running_var is quantized");
    fold->weights = normkit_quantized(retyped(data(), NORMKIT_S8), 1, 0);
    unsupported(FOLD, "weights is quantized");
}

/* A call with all the views that can go together. */
static void fill_call(void) {
    forward->saved = (normkit_statistics){vector(C), vector(C), vector(C), moments(C)};
    forward->residual = backward->residual = data();
    forward->sum = backward->dskip = data();
    forward->skip = backward->skip = data();
    forward->mask = backward->mask = retyped(data(), NORMKIT_BOOL);
    forward->gate = backward->gate = data();
    backward->dsum = data();
    backward->dgate = data();
    backward->saved.moments = forward->saved.moments;
    backward->partial_sums = sums(C);
}

static void invalid_view(int verb, const char *name, const char *words) {
    char text[NORMKIT_MESSAGE_SIZE];
    snprintf(text, sizeof text, "%s %s", name, words);
    invalid(verb, text);
    fill_call();
}

static void check_view(int verb, const char *name, normkit_view *view) {
    fill_call();
    view->dtype = 11;
    invalid_view(verb, name, "has dtype 11");
    view->rank = -1;
    invalid_view(verb, view == &fold->weights ? "for weights" : name,
                 view == &fold->weights ? "of rank -1" : "has rank -1");
    view->data = NULL;
    invalid_view(verb, name, "is not empty but its data is NULL");
    if (view->dtype != NORMKIT_BOOL) {
        view->data = (char *)view->data + 2;
        invalid_view(verb, name, "is not aligned");
        view->dtype = NORMKIT_BOOL;
        invalid_view(verb, name, "has the type bool");
    }
    if (view != &forward->x && view != &backward->x && view != &fold->weights) {
        view->shape[view->rank - 1]--;
        invalid_view(verb, name, "has ");
    }
    view->reserved[2] = 1;
    unsupported(verb, "has reserved fields that are not 0");
}

#define MEMBER(args, member) #member, &(args)->member

static void check_views(void) {
    fill_call();
    accepted(FORWARD);
    const struct {
        int verb;
        const char *name;
        normkit_view *view;
    } views[] = {{FORWARD, MEMBER(forward, x)},
                 {FORWARD, MEMBER(forward, y)},
                 {FORWARD, MEMBER(forward, gamma)},
                 {FORWARD, MEMBER(forward, beta)},
                 {FORWARD, MEMBER(forward, saved.mean)},
                 {FORWARD, MEMBER(forward, saved.var)},
                 {FORWARD, MEMBER(forward, saved.rstd)},
                 {FORWARD, MEMBER(forward, saved.moments)},
                 {FORWARD, MEMBER(forward, running_mean)},
                 {FORWARD, MEMBER(forward, running_var)},
                 {FORWARD, MEMBER(forward, residual)},
                 {FORWARD, MEMBER(forward, sum)},
                 {FORWARD, MEMBER(forward, skip)},
                 {FORWARD, MEMBER(forward, mask)},
                 {FORWARD, MEMBER(forward, gate)},
                 {BACKWARD, MEMBER(backward, x)},
                 {BACKWARD, MEMBER(backward, dy)},
                 {BACKWARD, MEMBER(backward, dx)},
                 {BACKWARD, MEMBER(backward, gamma)},
                 {BACKWARD, MEMBER(backward, beta)},
                 {BACKWARD, MEMBER(backward, dgamma)},
                 {BACKWARD, MEMBER(backward, dbeta)},
                 {BACKWARD, MEMBER(backward, saved.moments)},
                 {BACKWARD, MEMBER(backward, residual)},
                 {BACKWARD, MEMBER(backward, dsum)},
                 {BACKWARD, MEMBER(backward, skip)},
                 {BACKWARD, MEMBER(backward, dskip)},
                 {BACKWARD, MEMBER(backward, mask)},
                 {BACKWARD, MEMBER(backward, partial_sums)},
                 {BACKWARD, MEMBER(backward, gate)},
                 {BACKWARD, MEMBER(backward, dgate)},
                 {FOLD, MEMBER(fold, weights)},
                 {FOLD, MEMBER(fold, bias)},
                 {FOLD, MEMBER(fold, folded_weights)},
                 {FOLD, MEMBER(fold, folded_bias)},
                 {FOLD, MEMBER(fold, gamma)},
                 {FOLD, MEMBER(fold, beta)},
                 {FOLD, MEMBER(fold, given.mean)},
                 {FOLD, MEMBER(fold, given.var)}};
    for (int i = 0; i < COUNT_OF(views); i++)
        check_view(views[i].verb, views[i].name, views[i].view);
}

static void check_shapes(void) {
    forward->gamma = backward->gamma = vector(12);
    invalid(BOTH, "gamma has 12 elements but x has 6 channels");
    forward->beta = backward->beta = vector(1);
    invalid(BOTH, "beta has 1 elements but x has 6 channels");
    op = normkit_group_norm(3);
    op.flags = NORMKIT_PARAMETERS_PER_GROUP;
    invalid(BOTH, "gamma has 6 elements but x has 3 groups");
    op = normkit_layer_norm();
    invalid(BOTH, "gamma has shape (6) but x's parameter axes have (5)");
    forward->y = tensor(N, L, C);
    invalid(FORWARD, "y has shape (2, 5, 6) but x has (2, 6, 5)");
    forward->residual = backward->residual = tensor(1, C, L);
    invalid(BOTH, "residual has shape (1, 6, 5)");
    forward->mask = backward->mask = normkit_matrix(slot(), NORMKIT_BOOL, N, L);
    invalid(BOTH, "mask has shape (2, 5) but x has (2, 6, 5)");
    forward->mask = backward->mask = data();
    invalid(BOTH, "mask must have the type bool");
    op = normkit_instance_norm();
    forward->saved.mean = vector(C);
    invalid(FORWARD, "saved.mean has shape (6) but x's kept axes have (2, 6)");
    forward->saved.moments = backward->saved.moments = moments(5);
    invalid(BOTH, "saved.moments has shape (5, 6) but must be contiguous with shape (6, 6)");
    forward->saved.moments = moments(C);
    forward->saved.moments.strides[0]++;
    invalid(FORWARD, "must be contiguous");
    forward->saved.moments = retyped(moments(C), NORMKIT_F32);
    invalid(FORWARD, "saved.moments must have the type f64");
    forward->running_var = normkit_scalar(slot(), NORMKIT_F32);
    invalid(FORWARD, "running_mean and running_var are shared by different groups");
    backward->dgamma = tensor(1, C, 1);
    invalid(BACKWARD, "dgamma has shape (1, 6, 1) but gamma has (6)");
    backward->dbeta = normkit_scalar(slot(), NORMKIT_F32);
    invalid(BACKWARD, "dbeta has shape () but beta has (6)");
    op = normkit_group_norm(1);
    forward->running_mean = forward->running_var = absent;
    forward->saved.mean = normkit_matrix(slot(), NORMKIT_F32, N, 1);
    forward->saved.rstd = vector(N);
    accepted(FORWARD);
}

static void check_overlaps(void) {
    forward->y.strides[0] = backward->dx.strides[0] = 0;
    invalid(BOTH, "its strides (0, 5, 1) make its elements overlap");
    forward->y.strides[1] = 4;
    forward->y.strides[0] = 24;
    invalid(FORWARD, "make its elements overlap");
    forward->y.data = (float *)forward->x.data + 1;
    invalid(FORWARD, "y overlaps x without being exactly the same view");
    forward->y = normkit_channels_last(forward->x.data, NORMKIT_F32, 3, forward->x.shape);
    invalid(FORWARD, "y overlaps x without being exactly the same view");
    forward->y = retyped(forward->x, NORMKIT_F16);
    invalid(FORWARD, "y overlaps x without being exactly the same view");
    forward->gamma.data = (float *)forward->y.data + 7;
    invalid(FORWARD, "y overlaps gamma");
    forward->running_var = forward->running_mean;
    invalid(FORWARD, "running_mean overlaps running_var");
    forward->residual = data();
    forward->sum = forward->y;
    invalid(FORWARD, "y overlaps sum");
    backward->dx = backward->x;
    invalid(BACKWARD, "dx overlaps x");
    backward->dx = backward->dy;
    backward->accumulate = NORMKIT_ACCUMULATE_DX;
    invalid(BACKWARD, "dx overlaps dy but accumulates");
    backward->dskip = backward->dy;
    backward->accumulate = NORMKIT_ACCUMULATE_DSKIP;
    invalid(BACKWARD, "dskip overlaps dy but accumulates");
    backward->dskip = backward->dx = backward->dy;
    invalid(BACKWARD, "dx overlaps dskip");
    /* Interleaved views share no element. */
    for (int axis = 0; axis < 3; axis++) forward->x.strides[axis] *= 2;
    forward->y = forward->x;
    forward->y.data = (float *)forward->x.data + 1;
    accepted(FORWARD);
}

void check_view_refusals(void) {
    check_x();
    check_views();
    check_shapes();
    check_overlaps();
}
