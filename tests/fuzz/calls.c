/* Makes any call, right or wrong. Each struct, tensor, workspace and message lies in a block of
 * exactly its size, so that AddressSanitizer sees any step beyond it. A call is only checked if it
 * is too large to run. */
#include "decode.h"
#include "fuzz.h"

#include <math.h>
#include <string.h>

enum {
    MOST_BYTES = 1 << 19,
    MOST_ELEMENTS = 1 << 17,
    MOST_TERMS = 1 << 20,
    LONGEST_STRUCT = 1 << 15
};

typedef struct block {
    unsigned char *bytes, *before;
    size_t size;
} block;

/* Ordinary values in any floating-point type, or any bits at all, or one byte throughout. */
static void fill(const block *b, uint8_t values) {
    uint64_t state = values;
    for (size_t i = 0; i < b->size; i += sizeof state) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint64_t word = values < 128   ? (state & 0x81ff81ff81ff81ffU) | 0x3e003e003e003e00U
                        : values < 192 ? state
                                       : (uint8_t)(values * 4 + 3) * 0x0101010101010101U;
        memcpy(b->bytes + i, &word, b->size - i < sizeof word ? b->size - i : sizeof word);
    }
}

/* Counts are in floating point, which cannot overflow and is exact for those that matter. */
typedef struct reach {
    double elements, before, span;
} reach;

static reach reach_of(const normkit_view *view) {
    reach r = {.elements = 1, .span = 1};
    for (int axis = 0; axis < view->rank && axis < NORMKIT_MAX_RANK; axis++) {
        if (view->shape[axis] <= 0) return (reach){0};
        double distance = (double)view->strides[axis] * (double)(view->shape[axis] - 1);
        r.elements *= (double)view->shape[axis];
        r.before += distance < 0 ? -distance : 0;
        r.span += distance < 0 ? -distance : distance;
    }
    return r;
}

/* Returns whether the view is small enough to be used. If not, its block is empty. */
static bool give_memory(call *c, int index, block *b) {
    normkit_view *view = &c->views[index];
    enum memory memory = c->uses[index].memory;
    view->data = NULL;
    if (memory == SAME_VIEW) *view = c->views[c->uses[index].earlier];
    if (memory == SAME_VIEW || memory == NO_MEMORY || !view->dtype) return true;

    reach r = reach_of(view);
    size_t element = normkit_dtype_size(view->dtype), shift = memory == MISALIGNED;
    bool small =
        r.elements <= MOST_ELEMENTS && r.span * (double)(element ? element : 1) <= MOST_BYTES;
    b->size = small ? (size_t)r.span * element + shift : 0;
    b->bytes = malloc(b->size); // NOLINT(*.UnixAPI): a block of no bytes faults on any access
    b->before = malloc(b->size + 1);
    REQUIRE(b->bytes && b->before);
    fill(b, c->values);
    memcpy(b->before, b->bytes, b->size);
    view->data = b->bytes + (small ? (size_t)r.before * element + shift : 0);
    return small;
}

/* Local response normalization of extreme values sums a window for each element, and in backward
 * one for each place of that. */
static bool has_few_terms(const call *c) {
    if (c->verb < LRN_FORWARD) return true;
    const normkit_axes *axes = &c->lrn.axes;
    double elements = reach_of(&c->views[0]).elements;
    double count = axes->complement ? (double)c->views[0].rank - axes->count : axes->count;
    double places = fmin(pow((double)c->lrn.window_size, count), elements);
    return elements * places * (c->verb == LRN_BACKWARD ? places : 1) <= MOST_TERMS;
}

/* As the caller that its `size` describes would hold it. */
static void *as_sized(const void *fields, size_t full_size, uint8_t surplus) {
    size_t size = *(const size_t *)fields;
    if (size < sizeof size || size > LONGEST_STRUCT) size = sizeof size;
    if (*(const size_t *)fields > LONGEST_STRUCT) size = full_size;
    unsigned char *copy = calloc(size, 1);
    REQUIRE(copy);
    memcpy(copy, fields, size < full_size ? size : full_size);
    if (size > full_size) copy[size - 1] = surplus;
    return copy;
}

static void run_backwards(void *pool, int64_t count, normkit_task task, void *work) {
    (void)pool;
    while (count--) task(work, count);
}

/* Calls the verb, or its query if there are `bytes` to set. */
static normkit_status invoke(const call *c, normkit_context settings, size_t *bytes) {
    void *args = as_sized(&c->args, c->full_size, c->surplus);
    if (settings.message_size > NORMKIT_MESSAGE_SIZE) settings.message_size = NORMKIT_MESSAGE_SIZE;
    settings.message = settings.message_size ? calloc(settings.message_size, 1) : NULL;
    normkit_context *context = as_sized(&settings, sizeof settings, c->surplus);
    normkit_status status = NORMKIT_OK;
    if (c->verb == FORWARD)
        status = bytes ? normkit_forward_workspace(c->op, args, bytes, context)
                       : normkit_forward(c->op, args, context);
    if (c->verb == BACKWARD)
        status = bytes ? normkit_backward_workspace(c->op, args, bytes, context)
                       : normkit_backward(c->op, args, context);
    if (c->verb == FOLD && !bytes) status = normkit_fold_batch_norm(c->op, args, context);
    if (c->verb == LRN_FORWARD && !bytes) status = normkit_lrn_forward(c->lrn, args, context);
    if (c->verb == LRN_BACKWARD && !bytes) status = normkit_lrn_backward(c->lrn, args, context);

    REQUIRE(status == NORMKIT_OK || status == NORMKIT_INVALID || status == NORMKIT_UNSUPPORTED);
    if (settings.size == sizeof settings && settings.message_size == NORMKIT_MESSAGE_SIZE) {
        size_t length = strlen(settings.message);
        REQUIRE((length == 0) == (status == NORMKIT_OK) && length < NORMKIT_MESSAGE_SIZE - 1);
    }
    free(context);
    free(settings.message);
    free(args);
    return status;
}

static bool may_write(const call *c, int index) {
    for (int other = index; other < c->view_count; other++)
        if (c->uses[other].written && c->views[other].data == c->views[index].data) return true;
    return false;
}

/* Prepares a call that the verb took, and runs it with all rows and with fewer, in parts if it can
 * be split. A struct of pointers has them in the order of the views. */
static void try_prepared(const call *c) {
    normkit_prepared *prepared = malloc(sizeof *prepared);
    void *args = as_sized(&c->args, c->full_size, c->surplus);
    normkit_status status = NORMKIT_UNSUPPORTED;
    int32_t parts = 0;
    for (int split = c->values % 2; split >= 0 && status == NORMKIT_UNSUPPORTED; split--) {
        uint32_t flags = split ? NORMKIT_PREPARE_IN_PARTS : 0;
        parts = split ? 3 : 1;
        status = c->verb == FORWARD ? normkit_prepare_forward(prepared, c->op, args, flags, NULL)
                                    : normkit_prepare_backward(prepared, c->op, args, flags, NULL);
    }
    REQUIRE(status == NORMKIT_OK);
    struct {
        size_t size;
        void *data[MOST_VIEWS];
    } listed = {.size = sizeof listed.size + (size_t)c->view_count * sizeof(void *)};
    int64_t most_rows = -1;
    for (int i = 0; i < c->view_count; i++) {
        const normkit_view *view = &c->views[i];
        if ((size_t)((const char *)view - (const char *)&c->args) >= *(size_t *)args) break;
        if (!view->dtype) continue;
        listed.data[i] = view->data;
        /* The first view of either struct is data. */
        if (most_rows < 0) most_rows = view->shape[0];
    }
    REQUIRE(listed.size <= sizeof listed);
    void *pointers = as_sized(&listed, listed.size, 0);
    normkit_context context = {.size = sizeof context, .executor = run_backwards};
    context.workspace_size = normkit_prepared_workspace(prepared);
    context.workspace = context.workspace_size ? malloc(context.workspace_size) : NULL;
    const int64_t counts[] = {most_rows, most_rows ? c->values / 2 % most_rows : 0};
    for (int i = 0; i < 2 * parts; i++) {
        int64_t rows = counts[i / parts];
        status = c->verb == FORWARD
                     ? normkit_run_forward(prepared, pointers, rows, i % parts, parts, &context)
                     : normkit_run_backward(prepared, pointers, rows, i % parts, parts, &context);
        REQUIRE(status == NORMKIT_OK || (status == NORMKIT_INVALID && rows < most_rows));
    }
    free(context.workspace);
    free(pointers);
    free(args);
    free(prepared);
}

/* Returns whether the call ran, and so may have written its outputs. */
static bool try_call(const call *c, bool small) {
    normkit_context context = c->context;
    context.executor = run_backwards;
    context.pool = context.workspace = NULL;
    context.workspace_size = 0;
    size_t needed = 0;
    normkit_status asked = invoke(c, context, &needed);

    bool can_check = context.size >= offsetof(normkit_context, executor);
    normkit_context checking = context;
    checking.check_only = context.check_only ? context.check_only : 1;
    normkit_status checked = can_check ? invoke(c, checking, NULL) : NORMKIT_OK;
    if (can_check && checked == NORMKIT_OK) REQUIRE(asked == NORMKIT_OK);
    if (!small || needed > 64 * (size_t)MOST_BYTES) return false;

    if (c->lends && needed) {
        context.workspace = malloc(needed);
        context.workspace_size = needed;
    }
    normkit_status status = invoke(c, context, NULL);
    if (can_check) REQUIRE(status == checked);
    free(context.workspace);
    bool ran = status == NORMKIT_OK && !(can_check && context.check_only);
    if (ran && c->verb <= BACKWARD) try_prepared(c);
    return ran;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static call c;
    decode(&c, bytes, size);
    static block blocks[MOST_VIEWS];
    memset(blocks, 0, sizeof blocks);
    bool small = true;
    for (int index = 0; index < c.view_count; index++)
        small &= give_memory(&c, index, &blocks[index]);
    bool ran = try_call(&c, small && has_few_terms(&c));
    for (int index = 0; index < MOST_VIEWS; index++) {
        const block *b = &blocks[index];
        if (b->size && !(ran && may_write(&c, index)))
            REQUIRE(memcmp(b->bytes, b->before, b->size) == 0);
        free(b->bytes);
        free(b->before);
    }
    return 0;
}
