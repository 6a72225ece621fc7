/* Random structs would fail the first check, so this lays out a call that is likely to be right,
 * and then overwrites a few of its words with values at the edges of their types. */
#include "decode.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef struct reader {
    const uint8_t *next, *end;
} reader;

static int take(reader *r, size_t choices) {
    return r->next < r->end ? (int)(*r->next++ % choices) : 0;
}

/* Mostly small. The rest are within 2 of a power of two, of either sign. */
static int64_t take_integer(reader *r) {
    int choice = take(r, 256);
    if (choice < 200) return choice < 160 ? (choice + 2) % 10 : choice - 150;
    uint64_t number = UINT64_C(1) << take(r, 64);
    number += (uint64_t)(choice % 5 - 2);
    return (int64_t)(choice < 240 ? number : -number);
}

static double take_real(reader *r) {
    static const double reals[] = {0,     -0.0,    1,        -1,           0.5,     6,
                                   1e-40, FLT_MIN, FLT_MAX,  DBL_TRUE_MIN, DBL_MAX, -DBL_MAX,
                                   1e300, NAN,     INFINITY, -INFINITY};
    return reals[take(r, COUNT_OF(reals))];
}

static normkit_axes take_axes(reader *r) {
    int32_t axes[NORMKIT_MAX_RANK];
    int count = take(r, NORMKIT_MAX_RANK + 1);
    for (int i = 0; i < count; i++) axes[i] = take(r, 2 * NORMKIT_MAX_RANK) - NORMKIT_MAX_RANK;
    return take(r, 2) ? normkit_axes_except(count, axes) : normkit_axes_of(count, axes);
}

static normkit_op take_op(reader *r) {
    const normkit_op layers[] = {
        normkit_batch_norm(), normkit_instance_norm(), normkit_group_norm(take_integer(r)),
        normkit_mvn(),        normkit_layer_norm(),    normkit_rms_norm(),
        normkit_l2_norm()};
    normkit_op op = layers[take(r, COUNT_OF(layers))];
    int changes = take(r, 32);
    if (changes & 1) op.axes = take_axes(r);
    if (changes & 2) op.parameter_axes = take_axes(r);
    if (changes & 4) op.method = take(r, NORMKIT_L2 + 1);
    if (changes & 8) op.activation = normkit_activation_of(take(r, NORMKIT_HARD_SWISH + 1));
    if (changes & 16) op.flags = (uint32_t)take(r, 2 * NORMKIT_GATE_SIGMOID);
    return op;
}

static normkit_lrn_op take_lrn(reader *r) {
    int64_t size = take_integer(r);
    normkit_lrn_op op =
        take(r, 2) ? normkit_lrn_within_channel(size) : normkit_lrn_across_channels(size);
    int changes = take(r, 32);
    if (changes & 1) op.axes = take_axes(r);
    if (changes & 2) op.alpha = take_real(r);
    if (changes & 4) op.beta = take_real(r);
    if (changes & 8) op.k = take_real(r);
    if (changes & 16) op.flags = NORMKIT_LRN_EXTRA_AFTER;
    return op;
}

/* The axes in any order, each with any gap and direction, or broadcast. */
static void take_strides(reader *r, normkit_view *view) {
    static const int64_t steps[] = {1, 1, 1, 1, -1, 2, -3, 0};
    bool placed[NORMKIT_MAX_RANK] = {false};
    uint64_t reach = 1;
    for (int i = 0; i < view->rank; i++) {
        int axis = take(r, (size_t)view->rank);
        while (placed[axis]) axis = (axis + 1) % view->rank;
        placed[axis] = true;
        int64_t step = steps[take(r, COUNT_OF(steps))];
        view->strides[axis] = (int64_t)(reach * (uint64_t)step);
        if (step) reach *= (uint64_t)view->shape[axis] * (uint64_t)(step < 0 ? -step : step);
    }
}

/* A letter for each view of a verb's struct, a capital for an output: data, parameter, statistic,
 * moments, gradient sums (g) or mask (k). */
static const char *const letters[VERBS] = {[FORWARD] = "dDppsssmSSSMSSdDdkdS",
                                           [BACKWARD] = "ddDppPPsssmsssmdddDkdGgdD",
                                           [FOLD] = "dpDPppsssm",
                                           [LRN_FORWARD] = "dD",
                                           [LRN_BACKWARD] = "ddD"};

static normkit_view usual_view(char letter, normkit_op op, normkit_view x) {
    switch (tolower(letter)) {
    case 'p': return normkit_parameter_view(NULL, x.dtype, op, x);
    case 's': return normkit_statistic_view(NULL, x.dtype, op, x);
    case 'm': return normkit_moments_view(NULL, normkit_group_count(op, x));
    case 'g': return normkit_sums_view(NULL, normkit_group_count(op, x));
    case 'k': x.dtype = NORMKIT_BOOL; return x;
    default: return x;
    }
}

static void take_view(reader *r, call *c, int index, normkit_view x) {
    normkit_view *view = &c->views[index];
    *view = usual_view(letters[c->verb][index], c->op, x);
    int changes = take(r, 32);
    if (changes & 1) view->dtype = NORMKIT_F32 + take(r, NORMKIT_F8_E5M2);
    if (changes & 2) {
        int ones = take(r, 256);
        for (int axis = 0; axis < x.rank; axis++)
            x.shape[axis] = ones >> axis & 1 ? 1 : x.shape[axis];
        if (take(r, 4) == 1) x.shape[1] = c->op.groups;
        *view = normkit_contiguous(NULL, view->dtype, ones == 255 ? 0 : x.rank, x.shape);
    }
    if (changes & 4) take_strides(r, view);
    if (changes >= 24 && index) {
        c->uses[index].memory = take(r, 8) < 6 ? SAME_VIEW : MISALIGNED + take(r, 2);
        c->uses[index].earlier = take(r, (size_t)index);
    }
}

static void overwrite_word(reader *r, void *bytes, size_t size) {
    int kind = take(r, 3);
    size_t width = kind ? 8 : 4;
    char *word = (char *)bytes + (size_t)take(r, size / width) * width;
    if (kind == 0) memcpy(word, &(uint32_t){(uint32_t)take_integer(r)}, width);
    if (kind == 1) memcpy(word, &(int64_t){take_integer(r)}, width);
    if (kind == 2) memcpy(word, &(double){take_real(r)}, width);
}

static void spoil(reader *r, call *c, size_t header) {
    switch (take(r, 8)) {
    case 0:
        if (c->verb >= LRN_FORWARD)
            overwrite_word(r, &c->lrn, sizeof c->lrn);
        else
            overwrite_word(r, &c->op, sizeof c->op);
        break;
    case 1: overwrite_word(r, &c->context, sizeof c->context); break;
    case 2: overwrite_word(r, &c->args, header); break;
    case 3: c->args.forward.size = header + (size_t)take(r, 32) * sizeof(normkit_view); break;
    case 4: c->surplus = (uint8_t)take(r, 256); break;
    default: overwrite_word(r, &c->views[take(r, (size_t)c->view_count)], sizeof(normkit_view));
    }
}

void decode(call *c, const uint8_t *bytes, size_t size) {
    static const size_t headers[VERBS] = {
        offsetof(normkit_forward_args, x), offsetof(normkit_backward_args, x),
        offsetof(normkit_fold_args, weights), offsetof(normkit_lrn_forward_args, x),
        offsetof(normkit_lrn_backward_args, x)};
    /* A bit for each view of the verb's simplest call. */
    static const uint32_t usual_views[VERBS] = {0x3, 0x7, 0xcd, 0x3, 0x7};
    reader *r = &(reader){bytes, bytes + size};
    memset(c, 0, sizeof *c);
    c->verb = (enum verb)take(r, VERBS);
    if (c->verb >= LRN_FORWARD)
        c->lrn = take_lrn(r);
    else
        c->op = take_op(r);
    c->values = (uint8_t)take(r, 256);
    c->lends = take(r, 2);
    c->context = (normkit_context){
        .size = sizeof c->context, .threads = take(r, 8), .message_size = NORMKIT_MESSAGE_SIZE};

    c->views = (void *)((char *)&c->args + headers[c->verb]);
    c->view_count = (int)strlen(letters[c->verb]);
    c->full_size = headers[c->verb] + (size_t)c->view_count * sizeof(normkit_view);
    c->args.forward.size = c->full_size;
    if (c->verb == BACKWARD) c->args.backward.accumulate = (uint32_t)take(r, 32);
    if (c->verb == FOLD) c->args.fold.channel_axis = 1;

    int64_t shape[NORMKIT_MAX_RANK];
    int rank = 1 + (take(r, NORMKIT_MAX_RANK) + 2) % NORMKIT_MAX_RANK;
    for (int axis = 0; axis < rank; axis++) shape[axis] = take_integer(r);
    normkit_view x = normkit_contiguous(NULL, NORMKIT_F32 + take(r, NORMKIT_BF16), rank, shape);
    if (take(r, 2)) x = normkit_channels_last(NULL, x.dtype, rank, shape);

    uint32_t present = usual_views[c->verb];
    for (int changes = take(r, 12); changes; changes--)
        present ^= UINT32_C(1) << take(r, (size_t)c->view_count);
    for (int index = 0; index < c->view_count; index++) {
        c->uses[index].written = isupper(letters[c->verb][index]);
        if (present >> index & 1) take_view(r, c, index, x);
    }
    for (int faults = take(r, 4); faults; faults--) spoil(r, c, headers[c->verb]);
}
