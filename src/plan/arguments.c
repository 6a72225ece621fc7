/* Reads an argument struct into a plan, from a table of its views. */
#include "plan/arguments.h"

#include "plan/operands.h"
#include "plan/rules.h"
#include "plan/sized.h"

#define FORWARD(member) #member, offsetof(normkit_forward_args, member)
#define BACKWARD(member) #member, offsetof(normkit_backward_args, member)

/* In the order of the structs, so that a shorter struct ends the table early. */
static const struct field forward_fields[] = {
    {FORWARD(x), X, AS_DATA, READ, true, 0},
    {FORWARD(y), OUT, AS_DATA, WRITTEN, true, BIT(X) | BIT(RESIDUAL) | BIT(SKIP) | BIT(GATE)},
    {FORWARD(gamma), GAMMA, AS_PARAMETER, READ, true, 0},
    {FORWARD(beta), BETA, AS_PARAMETER, READ, true, 0},
    {FORWARD(given.mean), MEAN, AS_SHARED_STATISTIC, READ, true, 0},
    {FORWARD(given.var), VAR, AS_SHARED_STATISTIC, READ, true, 0},
    {FORWARD(given.rstd), RSTD, AS_SHARED_STATISTIC, READ, true, 0},
    {FORWARD(given.moments), MOMENTS, AS_MOMENTS, READ, false, 0},
    {FORWARD(saved.mean), SAVED_MEAN, AS_STATISTIC, WRITTEN, false, 0},
    {FORWARD(saved.var), SAVED_VAR, AS_STATISTIC, WRITTEN, false, 0},
    {FORWARD(saved.rstd), SAVED_RSTD, AS_STATISTIC, WRITTEN, false, 0},
    {FORWARD(saved.moments), SAVED_MOMENTS, AS_MOMENTS, WRITTEN, false, 0},
    {FORWARD(running_mean), RUNNING_MEAN, AS_SHARED_STATISTIC, WRITTEN, false, 0},
    {FORWARD(running_var), RUNNING_VAR, AS_SHARED_STATISTIC, WRITTEN, false, 0},
    {FORWARD(residual), RESIDUAL, AS_DATA, READ, true, 0},
    {FORWARD(sum), SUM, AS_DATA, WRITTEN, false, BIT(X) | BIT(RESIDUAL)},
    {FORWARD(skip), SKIP, AS_DATA, READ, true, 0},
    {FORWARD(mask), MASK, AS_MASK, READ, false, 0},
    {FORWARD(gate), GATE, AS_DATA, READ, true, 0},
    {FORWARD(y_scale), Y_SCALE, AS_STATISTIC, WRITTEN, false, 0},
};

static const struct field backward_fields[] = {
    {BACKWARD(x), X, AS_DATA, READ, false, 0},
    {BACKWARD(dy), DY, AS_DATA, READ, false, 0},
    {BACKWARD(dx), OUT, AS_DATA, WRITTEN, false, BIT(DY) | BIT(DSUM)},
    {BACKWARD(gamma), GAMMA, AS_PARAMETER, READ, false, 0},
    {BACKWARD(beta), BETA, AS_PARAMETER, READ, false, 0},
    {BACKWARD(dgamma), DGAMMA, AS_PARAMETER, WRITTEN, false, 0},
    {BACKWARD(dbeta), DBETA, AS_PARAMETER, WRITTEN, false, 0},
    {BACKWARD(given.mean), MEAN, AS_SHARED_STATISTIC, READ, false, 0},
    {BACKWARD(given.var), VAR, AS_SHARED_STATISTIC, READ, false, 0},
    {BACKWARD(given.rstd), RSTD, AS_SHARED_STATISTIC, READ, false, 0},
    {BACKWARD(given.moments), MOMENTS, AS_MOMENTS, READ, false, 0},
    {BACKWARD(saved.mean), MEAN, AS_STATISTIC, READ, false, 0},
    {BACKWARD(saved.var), VAR, AS_STATISTIC, READ, false, 0},
    {BACKWARD(saved.rstd), RSTD, AS_STATISTIC, READ, false, 0},
    {BACKWARD(saved.moments), MOMENTS, AS_MOMENTS, READ, false, 0},
    {BACKWARD(residual), RESIDUAL, AS_DATA, READ, false, 0},
    {BACKWARD(dsum), DSUM, AS_DATA, READ, false, 0},
    {BACKWARD(skip), SKIP, AS_DATA, READ, false, 0},
    {BACKWARD(dskip), DSKIP, AS_DATA, WRITTEN, false, BIT(DY)},
    {BACKWARD(mask), MASK, AS_MASK, READ, false, 0},
    {BACKWARD(y), X, AS_DATA, READ, false, 0},
    {BACKWARD(partial_sums), PARTIAL_SUMS, AS_SUMS, WRITTEN, false, 0},
    {BACKWARD(total_sums), TOTAL_SUMS, AS_SUMS, READ, false, 0},
    {BACKWARD(gate), GATE, AS_DATA, READ, false, 0},
    {BACKWARD(dgate), DGATE, AS_DATA, WRITTEN, false, 0},
};

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

const struct field *normkit_fields(bool backward) {
    return backward ? backward_fields : forward_fields;
}

struct arguments {
    int count;
    struct argument list[COUNT_OF(backward_fields)];
};

/* For a struct of another version. */
static __attribute__((noinline)) normkit_status
list_present_by_size(struct arguments *arguments, const void *args, const struct field *fields,
                     int field_count, const normkit_context *context) {
    size_t header = fields[0].offset, full = header + (size_t)field_count * sizeof(normkit_view);
    normkit_status status =
        normkit_check_size("args", args, header, sizeof(normkit_view), full, context);
    arguments->count = 0;
    for (int i = 0; i < field_count && !status; i++)
        if (present_view(args, &fields[i]))
            arguments->list[arguments->count++] =
                (struct argument){.field = &fields[i], .view = view_at(args, &fields[i])};
    return status;
}

/* Inlined and unrolled, this spends two instructions on a view that is absent. */
static inline __attribute__((always_inline)) normkit_status
list_present(struct arguments *arguments, const void *args, size_t full, const struct field *fields,
             int field_count, const normkit_context *context) {
    if (!args) return INVALID(context, "args is NULL");
    if (*(const size_t *)args != full)
        return list_present_by_size(arguments, args, fields, field_count, context);
    struct argument *next = arguments->list;
#pragma GCC unroll 32
    for (int i = 0; i < field_count; i++) {
        const normkit_view *view = view_at(args, &fields[i]);
        if (__builtin_expect(view->dtype == NORMKIT_ABSENT, 1)) continue;
        next->field = &fields[i];
        next++->view = view;
    }
    arguments->count = (int)(next - arguments->list);
    return NORMKIT_OK;
}

static bool lists(const struct arguments *arguments, size_t offset, size_t size) {
    for (int i = 0; i < arguments->count; i++)
        if (arguments->list[i].field->offset - offset < size) return true;
    return false;
}

static void add_dim(struct plan *plan, struct dim dim, bool reduced) {
    if (dim.extent == 1) return;
    if (reduced) plan->reduced |= BIT(plan->rank);
    *(reduced ? &plan->group_size : &plan->groups) *= dim.extent;
    plan->dims[plan->rank++] = dim;
}

static void sort_dims(struct plan *plan, const struct frame *frame) {
    const normkit_view *x = frame->x;
    int order[NORMKIT_MAX_RANK], count = sort_axes(order, frame);
    plan->rank = 0;
    plan->reduced = 0;
    plan->groups = plan->group_size = 1;
    for (int place = 0; place < count; place++) {
        int axis = order[place];
        int64_t runs = plan->op->groups;
        if (axis == 1 && runs > 1) {
            add_dim(plan, (struct dim){runs, axis, ACROSS_RUNS}, false);
            add_dim(plan, (struct dim){x->shape[axis] / runs, axis, WITHIN_RUN}, true);
        } else {
            add_dim(plan, (struct dim){x->shape[axis], axis, WHOLE_AXIS},
                    frame->reduced & BIT(axis));
        }
    }
}

static inline normkit_status check_overlap(const struct plan *plan,
                                           const struct arguments *arguments,
                                           const normkit_context *context) {
    const struct argument *end = arguments->list + arguments->count;
    for (const struct argument *output = arguments->list; output < end; output++) {
        if (output->field->access != WRITTEN) continue;
        for (const struct argument *other = arguments->list; other < end; other++) {
            if (other == output || !collide(&output->footprint, &other->footprint)) continue;
            const char *name = output->field->name;
            if (!(output->field->aliases & BIT(other->field->role)))
                return INVALID(context, "%s overlaps %s", name, other->field->name);
            if (!normkit_same_view(output->view, other->view))
                return INVALID(context, "%s overlaps %s without being exactly the same view", name,
                               other->field->name);
            if (plan->accumulate &
                (output->field->role == OUT ? NORMKIT_ACCUMULATE_DX : NORMKIT_ACCUMULATE_DSKIP))
                return INVALID(context, "%s overlaps %s but accumulates", name, other->field->name);
        }
    }
    return NORMKIT_OK;
}

void normkit_number_totals(struct plan *plan) {
    plan->totals = 0;
    if (!has_any(plan, PARAMETER_GRADIENTS | RUNNING_STATISTICS)) return;
    uint32_t dims = plan->backward ? plan->varies : ~plan->reduced & (BIT(plan->rank) - 1);
    struct operand *index = &plan->operands[TOTAL_INDEX];
    *index = (struct operand){.dtype = NORMKIT_F64, .varies = dims};
    plan->present |= BIT(TOTAL_INDEX);
    plan->totals = 1;
    for (int dim = plan->rank - 1; dim >= 0; dim--) {
        if (!(dims & BIT(dim))) continue;
        index->strides[dim] = plan->totals;
        plan->totals *= plan->dims[dim].extent;
    }
}

static inline normkit_status read_views(struct plan *plan, struct arguments *arguments,
                                        const normkit_view *x, bool check_pointers,
                                        const normkit_context *context) {
    if (check_pointers && !context->workspace && context->workspace_size)
        return INVALID(context, "context.workspace is NULL but workspace_size is %llu",
                       (unsigned long long)context->workspace_size);
    struct frame frame;
    normkit_status status = normkit_resolve(&frame, plan->op, x, plan->from_y ? "y" : "x", context);
    if (status) return status;
    sort_dims(plan, &frame);

    plan->rows = x->shape[0];
    plan->per_sample = frame.kept & BIT(0);
    status =
        normkit_bind_all(plan, &frame, arguments->list, arguments->count, check_pointers, context);
    if (!status) normkit_number_totals(plan);
    return status;
}

/* Neither direction is inlined below, where the other would pay for its frame. */
__attribute__((noinline)) normkit_status
normkit_plan_forward(struct plan *plan, const normkit_op *op, const normkit_forward_args *args,
                     bool check_pointers, const normkit_context *context) {
    struct arguments arguments;
    normkit_status status = list_present(&arguments, args, sizeof *args, forward_fields,
                                         COUNT_OF(forward_fields), context);
    if (status) return status;

    plan->op = op;
    plan->backward = plan->from_y = plan->frozen = false;
    plan->accumulate = 0;
    status = read_views(plan, &arguments, &args->x, check_pointers, context);
    if (status) return status;
    plan->given = has_any(plan, READ_STATISTICS & ~BIT(MOMENTS));
    plan->per_sample |= plan->given && !has(plan, Y_SCALE);
    status = normkit_check_forward_rules(plan, context);
    return status ? status : check_overlap(plan, &arguments, context);
}

__attribute__((noinline)) normkit_status
normkit_plan_backward(struct plan *plan, const normkit_op *op, const normkit_backward_args *args,
                      bool check_pointers, const normkit_context *context) {
    struct arguments arguments;
    normkit_status status = list_present(&arguments, args, sizeof *args, backward_fields,
                                         COUNT_OF(backward_fields), context);
    if (status) return status;
    if (args->reserved || args->accumulate >= 2 * NORMKIT_ACCUMULATE_DGATE)
        return UNSUPPORTED(context, "args.reserved, and unknown bits of accumulate, must be 0");

    plan->op = op;
    plan->backward = true;
    plan->accumulate = args->accumulate;
    plan->from_y = lists(&arguments, offsetof(normkit_backward_args, y), sizeof args->y);
    plan->given = lists(&arguments, offsetof(normkit_backward_args, given), sizeof args->given);
    plan->frozen = plan->given || op->flags & NORMKIT_FROZEN_STATISTICS;
    if (plan->from_y && args->x.dtype != NORMKIT_ABSENT)
        return INVALID(context, "x and y are both present; pass one");
    if (plan->given &&
        lists(&arguments, offsetof(normkit_backward_args, saved), sizeof args->saved))
        return INVALID(context, "given and saved statistics are both present; pass one");

    status =
        read_views(plan, &arguments, plan->from_y ? &args->y : &args->x, check_pointers, context);
    if (!status) status = normkit_check_backward_rules(plan, args, context);
    return status ? status : check_overlap(plan, &arguments, context);
}

normkit_status normkit_plan_call(struct plan *plan, bool backward, const normkit_op *op,
                                 const void *args, bool check_pointers,
                                 const normkit_context *context) {
    if (!backward) return normkit_plan_forward(plan, op, args, check_pointers, context);
    if (!NORMKIT_WITH_BACKWARD)
        return UNSUPPORTED(context, "this build leaves out the backward passes");
    return normkit_plan_backward(plan, op, args, check_pointers, context);
}
