/* Checks a call of local response normalization, and puts it in canonical form. */
#include "plan/lrn.h"

#include "plan/operands.h"
#include "plan/sized.h"

#include <math.h>

/* The power multiplies each rounding error by beta. */
enum { MAX_BETA = 100 };

#define VIEW(direction, member, use)                                                               \
    {                                                                                              \
        .name = #member, .offset = offsetof(normkit_lrn_##direction##_args, member),               \
        .rule = AS_DATA, .access = (use), .quantizable = true                                      \
    }

/* In the order of lrn_tensor. Quantized views pass the common checks, to be refused here. */
static const struct field forward_fields[] = {VIEW(forward, x, READ), VIEW(forward, y, WRITTEN)};
static const struct field backward_fields[] = {VIEW(backward, x, READ), VIEW(backward, dx, WRITTEN),
                                               VIEW(backward, dy, READ)};

static normkit_status check_settings(const normkit_lrn_op *op, const normkit_context *context) {
    uint32_t reserved = 0;
    for (size_t i = 0; i < sizeof op->reserved / sizeof *op->reserved; i++)
        reserved |= op->reserved[i];
    normkit_status status = check_known(reserved, op->flags, NORMKIT_LRN_EXTRA_AFTER, context);
    if (status) return status;
    if (op->window_size < 1)
        return INVALID(context, "the window's size is %lld but must be 1 or more",
                       (long long)op->window_size);
    if (!(op->alpha >= 0 && isfinite(op->alpha)))
        return INVALID(context, "alpha is %g but must be finite and 0 or more", op->alpha);
    if (!(op->beta >= 0 && op->beta <= MAX_BETA))
        return INVALID(context, "beta is %g but must be from 0 to %d", op->beta, MAX_BETA);
    if (!(op->k >= 0 && isfinite(op->k)))
        return INVALID(context, "k is %g but must be finite and 0 or more", op->k);
    return NORMKIT_OK;
}

/* A task holds the sums under a window on its stack: see LRN_BUFFER_BYTES. */
static int largest_window(int axes) {
#if NORMKIT_STACK_BYTES < 48 * 1024
    static const int sizes[MAX_WINDOW_AXES] = {256, 15, 5};
#else
    static const int sizes[MAX_WINDOW_AXES] = {512, 25, 7};
#endif
    return sizes[axes - 1];
}

/* The axes that the window spans become the frame's reduced ones. */
static normkit_status resolve_window(struct lrn_plan *plan, struct frame *frame,
                                     const normkit_view *x, const normkit_context *context) {
    normkit_op over_axes = {.axes = plan->op->axes, .groups = 1};
    normkit_status status = normkit_resolve(frame, &over_axes, x, "x", context);
    if (status) return status;
    int64_t size = plan->op->window_size, extents[NORMKIT_MAX_RANK];
    int count = select_axes(extents, x->shape, frame->reduced);
    if (count == 0) return INVALID(context, "the window spans none of x's %d axes", (int)x->rank);
    if (count > MAX_WINDOW_AXES)
        return UNSUPPORTED(context, "the window spans %d of x's %d axes but may span at most %d",
                           count, (int)x->rank, MAX_WINDOW_AXES);
    if (size > largest_window(count))
        return UNSUPPORTED(context, "the window's size is %lld but may be at most %d along %d %s",
                           (long long)size, largest_window(count), count,
                           count == 1 ? "axis" : "axes");
    for (plan->places = 1; count; count--) plan->places *= size;
    return NORMKIT_OK;
}

static normkit_status check_like_x(const char *name, const normkit_view *view,
                                   const normkit_view *x, const normkit_context *context) {
    struct shape_text seen, wanted;
    if (!same_shape(view, x->rank, x->shape))
        return INVALID(context, "%s has shape %s but x has %s", name,
                       normkit_shape_text(&seen, view->rank, view->shape),
                       normkit_shape_text(&wanted, x->rank, x->shape));
    if (!is_float(view->dtype))
        return UNSUPPORTED(context, "%s has the type %s but must have f32, f64, f16 or bf16", name,
                           name_of(view->dtype));
    if (view->dtype != x->dtype)
        return UNSUPPORTED(context, "%s has the type %s but must have x's, %s", name,
                           name_of(view->dtype), name_of(x->dtype));
    return NORMKIT_OK;
}

static normkit_status check_views(const struct field *fields, const normkit_view *const *views,
                                  int count, const normkit_context *context) {
    struct footprint footprints[LRN_TENSORS];
    for (int i = 0; i < count; i++) {
        if (!views[i]) return INVALID(context, "%s is absent", fields[i].name);
        normkit_status status =
            normkit_check_view(&footprints[i], &fields[i], views[i], true, context);
        if (!status) status = check_like_x(fields[i].name, views[i], views[LRN_X], context);
        if (status) return status;
    }
    for (int i = 0; i < count; i++)
        if (i != LRN_OUT && collide(&footprints[LRN_OUT], &footprints[i]))
            return INVALID(context,
                           "%s overlaps %s, but local response normalization cannot work in place",
                           fields[LRN_OUT].name, fields[i].name);
    return NORMKIT_OK;
}

static bool can_join(const struct lrn_dim *outer, const struct lrn_dim *inner) {
    for (int i = 0; i < LRN_TENSORS; i++) {
        int64_t whole;
        if (__builtin_mul_overflow(inner->strides[i], inner->extent, &whole) ||
            outer->strides[i] != whole)
            return false;
    }
    return !has_window(outer) && !has_window(inner);
}

static void add_dim(struct lrn_plan *plan, struct lrn_dim dim, bool windowed) {
    int64_t reach = windowed ? plan->op->window_size - 1 : 0;
    int64_t before = plan->op->flags & NORMKIT_LRN_EXTRA_AFTER ? reach / 2 : reach - reach / 2;
    dim.before = before < dim.extent ? before : dim.extent - 1;
    dim.after = reach - before < dim.extent ? reach - before : dim.extent - 1;
    if (plan->rank && can_join(&plan->dims[plan->rank - 1], &dim))
        dim.extent *= plan->dims[--plan->rank].extent;
    plan->dims[plan->rank++] = dim;
}

static void set_dims(struct lrn_plan *plan, const struct frame *frame,
                     const normkit_view *const *views, int count) {
    const normkit_view *x = views[LRN_X];
    int order[NORMKIT_MAX_RANK], sorted = sort_axes(order, frame);
    for (int place = 0; place < sorted; place++) {
        int axis = order[place];
        struct lrn_dim dim = {.extent = x->shape[axis]};
        for (int i = 0; i < count; i++)
            dim.strides[i] = views[i]->strides[axis] * size_of(x->dtype);
        add_dim(plan, dim, frame->reduced & BIT(axis));
    }
    if (!sorted) add_dim(plan, (struct lrn_dim){.extent = 1}, false);
}

normkit_status normkit_plan_lrn(struct lrn_plan *plan, bool backward, const normkit_lrn_op *op,
                                const void *args, const normkit_context *context) {
    if (backward && !NORMKIT_WITH_BACKWARD)
        return UNSUPPORTED(context, "this build leaves out the backward passes");
    const struct field *fields = backward ? backward_fields : forward_fields;
    int count = backward ? LRN_TENSORS : LRN_DY;
    size_t size = backward ? sizeof(normkit_lrn_backward_args) : sizeof(normkit_lrn_forward_args);
    normkit_status status =
        normkit_check_size("args", args, fields[LRN_X].offset, sizeof(normkit_view), size, context);
    if (!status) status = check_settings(op, context);
    if (status) return status;

    const normkit_view *views[LRN_TENSORS] = {NULL};
    for (int i = 0; i < count; i++) views[i] = present_view(args, &fields[i]);
    const normkit_view *x = views[LRN_X];
    if (!x) return INVALID(context, "x is absent");
    *plan = (struct lrn_plan){.op = op, .backward = backward, .dtype = x->dtype, .elements = 1};
    struct frame frame;
    status = resolve_window(plan, &frame, x, context);
    if (!status) status = check_views(fields, views, count, context);
    if (status) return status;

    for (int i = 0; i < count; i++) plan->data[i] = views[i]->data;
    for (int axis = 0; axis < x->rank; axis++) plan->elements *= x->shape[axis];
    if (plan->elements) set_dims(plan, &frame, views, count);
    return NORMKIT_OK;
}
