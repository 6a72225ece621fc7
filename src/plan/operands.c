/* Checks each view of a call and turns it into an operand. */
#include "plan/operands.h"

#include "plan/report.h"

#include <math.h>

static normkit_status check_quantization(const char *name, const normkit_view *view,
                                         const normkit_context *context) {
    if (!(view->scale > 0 && isfinite(view->scale)))
        return INVALID(context, "%s has the scale %g, which must be positive and finite", name,
                       view->scale);
    if (is_f8(view->dtype) && view->zero_point)
        return INVALID(context, "%s has the zero point %ld, but an 8-bit float's must be 0", name,
                       (long)view->zero_point);
    long steps = 1L << (8 * size_of(view->dtype));
    long lowest = view->dtype == NORMKIT_U8 ? 0 : -steps / 2;
    if (view->zero_point < lowest || view->zero_point >= lowest + steps)
        return INVALID(context, "%s has the zero point %ld, outside its type's %ld to %ld", name,
                       (long)view->zero_point, lowest, lowest + steps - 1);
    return NORMKIT_OK;
}

static normkit_status check_type(const struct field *field, const normkit_view *view,
                                 const normkit_context *context) {
    const char *name = field->name;
    if (view->dtype < NORMKIT_F32 || view->dtype > LAST_TYPE)
        return INVALID(context, "%s has dtype %d, which is no type", name, (int)view->dtype);
    if (field->rule == AS_MASK)
        return view->dtype == NORMKIT_BOOL ? NORMKIT_OK
                                           : INVALID(context, "%s must have the type bool", name);
    if (view->dtype == NORMKIT_BOOL)
        return INVALID(context, "%s has the type bool, which is for masks only", name);
    if (field->rule >= AS_MOMENTS && view->dtype != NORMKIT_F64)
        return INVALID(context, "%s must have the type f64", name);
    if (!is_built(view->dtype))
        return UNSUPPORTED(context, "%s has the type %s, which this build leaves out", name,
                           name_of(view->dtype));
    if (is_float(view->dtype)) return NORMKIT_OK;
    if (!field->quantizable)
        return UNSUPPORTED(context, "%s is quantized, which only forward's inputs and y may be",
                           name);
    return check_quantization(name, view, context);
}

static bool repeats_a_stride(const normkit_view *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 1) continue;
        if (view->strides[axis] == 0) return true;
        for (int other = 0; other < axis; other++)
            if (view->shape[other] > 1 &&
                magnitude(view->strides[other]) == magnitude(view->strides[axis]))
                return true;
    }
    return false;
}

normkit_status normkit_check_view(struct footprint *footprint, const struct field *field,
                                  const normkit_view *view, bool check_pointers,
                                  const normkit_context *context) {
    const char *name = field->name;
    if (view->reserved[0] | view->reserved[1] | view->reserved[2])
        return UNSUPPORTED(context, "%s has reserved fields that are not 0", name);
    normkit_status status = check_type(field, view, context);
    if (status) return status;
    if (view->rank < 0 || view->rank > NORMKIT_MAX_RANK)
        return INVALID(context, "%s has rank %d but must have 0 to %d", name, (int)view->rank,
                       NORMKIT_MAX_RANK);

    *footprint = (struct footprint){0};
    uint64_t size = (uint64_t)size_of(view->dtype);
    uint64_t span = 1, before = 0, elements = 1;
    bool overflows = false;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] <= 0) return NORMKIT_OK;
        uint64_t reach;
        overflows |= __builtin_mul_overflow(magnitude(view->strides[axis]),
                                            (uint64_t)view->shape[axis] - 1, &reach);
        overflows |= __builtin_add_overflow(span, reach, &span);
        if (view->strides[axis] < 0) before += reach;
        if (reach) elements *= (uint64_t)view->shape[axis];
    }
    struct shape_text shape, strides;
    /* A quarter of the range leaves room to form a stride times a whole extent. */
    if (overflows || span > INT64_MAX / 32 || span * size > PTRDIFF_MAX)
        return INVALID(context, "%s has shape %s and strides %s, which overflow an address", name,
                       normkit_shape_text(&shape, view->rank, view->shape),
                       normkit_shape_text(&strides, view->rank, view->strides));
    if (field->access == WRITTEN && (span < elements || repeats_a_stride(view)))
        return INVALID(context, "%s is an output, but its strides %s make its elements overlap",
                       name, normkit_shape_text(&strides, view->rank, view->strides));
    if (!check_pointers) return NORMKIT_OK;

    if (!view->data) return INVALID(context, "%s is not empty but its data is NULL", name);
    if ((uintptr_t)view->data & (size - 1))
        return INVALID(context, "%s is not aligned to its %d-byte type", name, (int)size);
    footprint->begin = (uintptr_t)view->data - (uintptr_t)(before * size);
    footprint->end = footprint->begin + (uintptr_t)(span * size);
    footprint->solid = span == elements;
    return NORMKIT_OK;
}

bool normkit_same_view(const normkit_view *a, const normkit_view *b) {
    if (a->data != b->data || a->dtype != b->dtype || !same_shape(a, b->rank, b->shape))
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return true;
}

/* A view laid against x's axes. It is broadcast along those that are not in `axes`. */
struct placement {
    uint32_t axes;
    int64_t strides[NORMKIT_MAX_RANK];
};

/* Succeeds if the view has exactly the extents that `shape` has on `axes`. */
static bool place_along(struct placement *placement, const normkit_view *view, const int64_t *shape,
                        uint32_t axes) {
    placement->axes = axes;
    int index = 0;
    for (; axes; axes &= axes - 1, index++) {
        int axis = __builtin_ctz(axes);
        if (index == view->rank || view->shape[index] != shape[axis]) return false;
        placement->strides[axis] = view->strides[index];
    }
    return index == view->rank;
}

/* Succeeds if the view has x's rank, with each extent 1 or that of `shape`. */
static bool place_broadcast(struct placement *placement, const normkit_view *view,
                            const int64_t *shape, int rank) {
    if (view->rank != rank) return false;
    placement->axes = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (view->shape[axis] == 1) continue;
        if (view->shape[axis] != shape[axis]) return false;
        placement->axes |= BIT(axis);
        placement->strides[axis] = view->strides[axis];
    }
    return true;
}

static bool place_statistic(struct placement *placement, const struct frame *frame,
                            const normkit_view *view, bool may_be_shared) {
    const int64_t *shape = frame->statistic_shape;
    int rank = frame->x->rank;
    if (place_along(placement, view, shape, frame->kept) ||
        place_along(placement, view, shape, BIT(rank) - 1))
        return true;
    /* A group norm's (N, G), where G is 1. */
    if (frame->reduced & BIT(1) && place_along(placement, view, shape, frame->kept | BIT(1)))
        return true;
    return may_be_shared && (place_along(placement, view, shape, 0) ||
                             place_broadcast(placement, view, shape, rank) ||
                             (!(frame->parameters & frame->reduced) &&
                              place_along(placement, view, shape, frame->parameters)));
}

static bool place_records(struct placement *placement, const struct frame *frame,
                          const normkit_view *view, int64_t groups, int64_t fields) {
    if (!same_shape(view, 2, (int64_t[]){groups, fields})) return false;
    if ((groups > 0 && view->strides[1] != 1) || (groups > 1 && view->strides[0] != fields))
        return false;
    placement->axes = frame->kept;
    for (int axis = frame->x->rank - 1; axis >= 0; axis--) {
        placement->strides[axis] = fields;
        fields *= frame->statistic_shape[axis];
    }
    return true;
}

static normkit_status refuse_shape(const struct frame *frame, const struct field *field,
                                   const normkit_view *view, const normkit_context *context) {
    const normkit_view *x = frame->x;
    bool is_parameter = field->rule == AS_PARAMETER;
    struct shape_text seen, wanted;
    normkit_shape_text(&seen, view->rank, view->shape);
    if (field->rule == AS_DATA || field->rule == AS_MASK)
        return INVALID(context, "%s has shape %s but x has %s%s", field->name, seen.text,
                       normkit_shape_text(&wanted, x->rank, x->shape),
                       field->rule == AS_MASK ? "; it needs x's rank, and extents 1 or x's" : "");
    uint32_t axes = is_parameter ? frame->parameters : frame->kept;
    const int64_t *full = is_parameter ? frame->parameter_shape : frame->statistic_shape;
    if (axes == BIT(1) && view->rank == 1)
        return INVALID(context, "%s has %lld elements but x has %lld %s", field->name,
                       (long long)view->shape[0], (long long)full[1],
                       full[1] == x->shape[1] ? "channels" : "groups");
    int64_t shape[NORMKIT_MAX_RANK];
    int rank = select_axes(shape, full, axes);
    return INVALID(context, "%s has shape %s but x's %s axes have %s", field->name, seen.text,
                   is_parameter ? "parameter" : "kept", normkit_shape_text(&wanted, rank, shape));
}

static normkit_status place(struct placement *placement, const struct plan *plan,
                            const struct frame *frame, const struct field *field,
                            const normkit_view *view, const normkit_context *context) {
    const normkit_view *x = frame->x;
    bool fits;
    switch (field->rule) {
    case AS_DATA: fits = place_along(placement, view, x->shape, BIT(x->rank) - 1); break;
    case AS_MASK: fits = place_broadcast(placement, view, x->shape, x->rank); break;
    case AS_PARAMETER:
        fits = place_along(placement, view, frame->parameter_shape, frame->parameters) ||
               place_along(placement, view, frame->parameter_shape, 0) ||
               place_broadcast(placement, view, frame->parameter_shape, x->rank);
        break;
    case AS_SHARED_STATISTIC:
    case AS_STATISTIC:
        fits = place_statistic(placement, frame, view, field->rule == AS_SHARED_STATISTIC);
        break;
    default: {
        size_t record = field->rule == AS_MOMENTS ? sizeof(normkit_moments) : sizeof(normkit_sums);
        int fields = (int)(record / sizeof(double));
        struct shape_text seen;
        if (place_records(placement, frame, view, plan->groups, fields)) return NORMKIT_OK;
        return INVALID(context, "%s has shape %s but must be contiguous with shape (%lld, %d)",
                       field->name, normkit_shape_text(&seen, view->rank, view->shape),
                       (long long)plan->groups, fields);
    }
    }
    return fits ? NORMKIT_OK : refuse_shape(frame, field, view, context);
}

static normkit_status bind_view(struct plan *plan, const struct frame *frame,
                                const struct field *field, const normkit_view *view,
                                const normkit_context *context) {
    struct placement placement;
    normkit_status status = place(&placement, plan, frame, field, view, context);
    if (status) return status;

    struct operand *operand = &plan->operands[field->role];
    plan->present |= BIT(field->role);
    operand->data = view->data;
    operand->dtype = view->dtype;
    operand->scale = view->scale;
    operand->zero_point = view->zero_point;
    operand->strides[MAX_DIMS] = 0;

    bool is_statistic = field->rule > AS_PARAMETER;
    bool counts_runs = is_statistic || (field->rule == AS_PARAMETER &&
                                        plan->op->flags & NORMKIT_PARAMETERS_PER_GROUP);
    /* Along these axes, it has one value for a whole group. */
    uint32_t by_group = is_statistic ? UINT32_MAX : counts_runs ? BIT(1) : 0, varies = 0;
    /* The strides of an empty view are unchecked, and lead nowhere. */
    bool empty = (!plan->groups || !plan->group_size) && is_empty(view);
    for (int index = plan->rank - 1; index >= 0; index--) {
        const struct dim *dim = &plan->dims[index];
        int64_t stride = 0;
        if ((placement.axes & ~(plan->reduced >> index & 1 ? by_group : 0)) >> dim->axis & 1) {
            if (!empty) stride = placement.strides[dim->axis];
            if (dim->part == ACROSS_RUNS && !counts_runs)
                stride *= frame->x->shape[1] / dim->extent;
            if (stride || empty) varies |= BIT(index);
        }
        operand->strides[index] = stride;
    }
    operand->varies = varies;
    return NORMKIT_OK;
}

/* Most views differ only in their pointer from an earlier one with the same rule, as y does from x.
 * If this one is such, and sound, it is checked and bound by that, and the result is true. */
static bool bind_like(struct plan *plan, struct argument *argument, const struct argument *model) {
    const normkit_view *view = argument->view, *like = model->view;
    if (!model->footprint.solid || view->dtype != like->dtype || !is_float(view->dtype) ||
        view->rank != like->rank || view->reserved[0] | view->reserved[1] | view->reserved[2] ||
        !view->data || (uintptr_t)view->data & (uintptr_t)(size_of(view->dtype) - 1))
        return false;
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] != like->shape[axis] || view->strides[axis] != like->strides[axis])
            return false;
    if (argument->field->access == WRITTEN && repeats_a_stride(view)) return false;

    uintptr_t distance = (uintptr_t)view->data - (uintptr_t)like->data;
    argument->footprint = (struct footprint){model->footprint.begin + distance,
                                             model->footprint.end + distance, true};
    struct operand *operand = &plan->operands[argument->field->role];
    *operand = plan->operands[model->field->role];
    operand->data = view->data;
    plan->present |= BIT(argument->field->role);
    return true;
}

/* Flattened, since entering and leaving these steps would cost a small call a twentieth. */
__attribute__((flatten)) normkit_status
normkit_bind_all(struct plan *plan, const struct frame *frame, struct argument *arguments,
                 int count, bool check_pointers, const normkit_context *context) {
    plan->present = plan->varies = 0;
    for (struct argument *argument = arguments; argument < arguments + count; argument++) {
        const struct field *field = argument->field;
        if (argument > arguments && field->rule == argument[-1].field->rule &&
            bind_like(plan, argument, argument - 1))
            continue;
        normkit_status status = normkit_check_view(&argument->footprint, field, argument->view,
                                                   check_pointers, context);
        if (!status) status = bind_view(plan, frame, field, argument->view, context);
        if (status) return status;
        if (field->rule == AS_PARAMETER) plan->varies |= plan->operands[field->role].varies;
    }
    return NORMKIT_OK;
}
