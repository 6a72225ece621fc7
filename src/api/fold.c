/* Folds a batch norm into the layer before it, as two inference calls: one scales the weights, and
 * one normalizes the bias. */
#include "cpu/cpu.h"
#include "plan/arguments.h"
#include "plan/operands.h"
#include "plan/sized.h"

#include <string.h>

#define FOLD(member) #member, offsetof(normkit_fold_args, member)

enum { OLD_WEIGHTS, FOLDED_WEIGHTS, OLD_BIAS, FOLDED_BIAS };

/* Each output follows the one input that it may be. */
static const struct field fields[] = {
    {FOLD(weights), X, AS_DATA, READ, false, 0},
    {FOLD(folded_weights), OUT, AS_DATA, WRITTEN, false, 0},
    {FOLD(bias), X, AS_PARAMETER, READ, false, 0},
    {FOLD(folded_bias), OUT, AS_PARAMETER, WRITTEN, false, 0},
    {FOLD(gamma), GAMMA, AS_PARAMETER, READ, false, 0},
    {FOLD(beta), BETA, AS_PARAMETER, READ, false, 0},
    {FOLD(given.mean), MEAN, AS_PARAMETER, READ, false, 0},
    {FOLD(given.var), VAR, AS_PARAMETER, READ, false, 0},
    {FOLD(given.rstd), RSTD, AS_PARAMETER, READ, false, 0},
};
enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static normkit_status check_request(const normkit_op *op, const normkit_fold_args *args,
                                    const normkit_context *context) {
    if (args->reserved) return UNSUPPORTED(context, "args.reserved must be 0");
    if (op->activation.kind != NORMKIT_NO_ACTIVATION || op->method != NORMKIT_MEAN_VARIANCE ||
        op->groups != 1)
        return INVALID(context, "only a batch norm with no activation can be folded");
    if (!args->weights.dtype || !args->folded_weights.dtype || !args->folded_bias.dtype)
        return INVALID(context, "weights, folded_weights and folded_bias must all be present");
    if (!args->given.mean.dtype || args->given.moments.dtype)
        return INVALID(context, "folding needs given.mean with var or rstd, and no moments");
    int rank = (int)args->weights.rank;
    if (rank < 1 || args->channel_axis < -rank || args->channel_axis >= rank)
        return INVALID(context, "channel_axis is %d, which is out of range for weights of rank %d",
                       (int)args->channel_axis, rank);
    return NORMKIT_OK;
}

static normkit_status check_views(const normkit_fold_args *args, const normkit_context *context) {
    struct footprint footprints[FIELD_COUNT] = {{0}};
    const normkit_view *weights = &args->weights;
    for (int field = 0; field < FIELD_COUNT; field++) {
        const normkit_view *view = view_at(args, &fields[field]);
        if (view->dtype == NORMKIT_ABSENT) continue;
        normkit_status status =
            normkit_check_view(&footprints[field], &fields[field], view, true, context);
        if (status) return status;
        bool whole = fields[field].rule == AS_DATA;
        int rank = whole ? weights->rank : 1;
        const int64_t *shape =
            weights->shape + (whole ? 0 : (args->channel_axis + weights->rank) % weights->rank);
        struct shape_text seen, wanted;
        if (!same_shape(view, rank, shape))
            return INVALID(context, "%s has shape %s but the weights call for %s",
                           fields[field].name, normkit_shape_text(&seen, view->rank, view->shape),
                           normkit_shape_text(&wanted, rank, shape));
    }
    for (int output = FOLDED_WEIGHTS; output <= FOLDED_BIAS; output += 2)
        for (int other = 0; other < FIELD_COUNT; other++) {
            if (other == output || !collide(&footprints[output], &footprints[other])) continue;
            if (other != output - 1 ||
                !normkit_same_view(view_at(args, &fields[output]), view_at(args, &fields[other])))
                return INVALID(context, "%s overlaps %s", fields[output].name, fields[other].name);
        }
    return NORMKIT_OK;
}

/* Plans the call that writes `output`. Apart, so that its arguments are off the stack when it runs.
 */
static __attribute__((noinline)) normkit_status plan_fold(struct plan *plan, normkit_op *op,
                                                          const normkit_fold_args *args, int output,
                                                          const normkit_context *context) {
    static const float zero = 0;
    normkit_forward_args call = {.size = sizeof call,
                                 .y = *view_at(args, &fields[output]),
                                 .gamma = args->gamma,
                                 .given = args->given};
    if (output == FOLDED_WEIGHTS) {
        op->axes = normkit_axes_except(1, &args->channel_axis);
        op->parameter_axes = normkit_axes_of(1, &args->channel_axis);
        call.x = args->weights;
        call.given.mean = normkit_scalar(&zero, NORMKIT_F32);
    } else {
        op->axes = normkit_last_axes(0);
        op->parameter_axes = normkit_last_axes(1);
        call.x = args->bias;
        if (!args->bias.dtype)
            call.x = normkit_strided(&zero, NORMKIT_F32, 1, call.y.shape, (int64_t[]){0});
        call.beta = args->beta;
    }
    return normkit_plan_forward(plan, op, &call, true, context);
}

static normkit_status fold(normkit_op op, const normkit_fold_args *args, int output, bool runs,
                           const normkit_context *context) {
    struct plan plan;
    normkit_status status = plan_fold(&plan, &op, args, output, context);
    return status || !runs ? status : normkit_cpu_run(&plan, context);
}

normkit_status normkit_fold_batch_norm(normkit_op op, const normkit_fold_args *args,
                                       const normkit_context *context) {
    normkit_context settings;
    normkit_fold_args whole = {0};
    normkit_status status = normkit_read_context(&settings, context);
    if (!status)
        status = normkit_check_size("args", args, offsetof(normkit_fold_args, weights),
                                    sizeof(normkit_view), sizeof whole, &settings);
    if (status) return status;
    memcpy(&whole, args, args->size < sizeof whole ? args->size : sizeof whole);
    status = check_request(&op, &whole, &settings);
    if (!status) status = check_views(&whole, &settings);
    /* Both are planned before either runs, so that a refusal leaves nothing half folded. The bias
     * is planned twice, since a small stack has no room for two plans. */
    if (!status) status = fold(op, &whole, FOLDED_BIAS, false, &settings);
    if (!status) status = fold(op, &whole, FOLDED_WEIGHTS, true, &settings);
    return status ? status : fold(op, &whole, FOLDED_BIAS, true, &settings);
}
