/* Which arguments of a call may go together. */
#include "plan/rules.h"

#include "plan/operands.h"
#include "plan/report.h"

static normkit_status check_read_statistics(const struct plan *plan, const char *name,
                                            const normkit_context *context) {
    uint32_t roles = plan->present & READ_STATISTICS;
    if (!roles || roles == BIT(MOMENTS)) return NORMKIT_OK;
    if (has(plan, MOMENTS))
        return INVALID(context, "%s.moments cannot go with a mean, var or rstd", name);
    if (has(plan, MEAN) && !takes_mean(plan->op))
        return INVALID(context, "%s.mean is present, but RMS and L2 take no mean", name);
    if (!has(plan, MEAN) && takes_mean(plan->op) && !plan->from_y)
        return INVALID(context, "%s.mean is absent, but the method needs it", name);
    int spreads = has(plan, VAR) + has(plan, RSTD);
    if (plan->op->method == NORMKIT_MEAN_ONLY)
        return spreads ? INVALID(context, "%s has a var or rstd, but mean-only takes neither", name)
                       : NORMKIT_OK;
    return spreads == 1 ? NORMKIT_OK
                        : INVALID(context, "%s needs exactly one of var and rstd", name);
}

static normkit_status check_gate(const struct plan *plan, const normkit_context *context) {
    if (!NORMKIT_WITH_GATE && has(plan, GATE))
        return UNSUPPORTED(context, "this build leaves out the gate");
    if (has(plan, DGATE) && !has(plan, GATE))
        return INVALID(context, "dgate is present but gate is absent");
    return NORMKIT_OK;
}

static normkit_status check_y_scale(const struct plan *plan, const normkit_context *context) {
    if (!has(plan, Y_SCALE)) return NORMKIT_OK;
    if (!NORMKIT_WITH_Y_SCALE) return UNSUPPORTED(context, "this build leaves out y_scale");
    if (!has(plan, OUT)) return INVALID(context, "y_scale is present but y is absent");
    const struct operand *y = &plan->operands[OUT];
    if (y->dtype != NORMKIT_S8 && !is_f8(y->dtype))
        return INVALID(context, "y has the type %s, but y_scale needs s8, f8_e4m3fn or f8_e5m2",
                       name_of(y->dtype));
    if (y->scale != 1 || y->zero_point)
        return INVALID(context,
                       "y has the scale %g and the zero point %ld, but y_scale needs 1 and 0",
                       y->scale, (long)y->zero_point);
    if (plan->operands[Y_SCALE].dtype != NORMKIT_F32)
        return INVALID(context, "y_scale has the type %s but must have f32",
                       name_of(plan->operands[Y_SCALE].dtype));
    return NORMKIT_OK;
}

normkit_status normkit_check_forward_rules(const struct plan *plan,
                                           const normkit_context *context) {
    if (!has_any(plan, BIT(OUT) | SAVED_STATISTICS | RUNNING_STATISTICS))
        return INVALID(context, "y is absent, and no statistics are asked for");
    if (has(plan, SUM) && !has(plan, RESIDUAL))
        return INVALID(context, "sum is present but residual is absent");
    normkit_status status = check_read_statistics(plan, "given", context);
    if (!status) status = check_gate(plan, context);
    if (!status) status = check_y_scale(plan, context);
    if (status) return status;
    if (plan->given && has_any(plan, SAVED_STATISTICS | RUNNING_STATISTICS))
        return INVALID(context, "saved and running statistics cannot go with a given mean, var or "
                                "rstd, since nothing is measured");
    if (has(plan, RUNNING_MEAN) && has(plan, RUNNING_VAR) &&
        plan->operands[RUNNING_MEAN].varies != plan->operands[RUNNING_VAR].varies)
        return INVALID(context, "running_mean and running_var are shared by different groups");
    return NORMKIT_OK;
}

static normkit_status check_gradient_shape(const char *name, const normkit_view *parameter,
                                           const normkit_view *gradient,
                                           const normkit_context *context) {
    struct shape_text seen, wanted;
    if (same_shape(gradient, parameter->rank, parameter->shape)) return NORMKIT_OK;
    return INVALID(context, "d%s has shape %s but %s has %s", name,
                   normkit_shape_text(&seen, gradient->rank, gradient->shape), name,
                   normkit_shape_text(&wanted, parameter->rank, parameter->shape));
}

static normkit_status check_from_y(const struct plan *plan, const normkit_context *context) {
    if (has_any(plan, BIT(RESIDUAL) | BIT(SKIP) | BIT(GATE)) ||
        plan->op->activation.kind != NORMKIT_NO_ACTIVATION)
        return UNSUPPORTED(context, "backward from y cannot undo a residual, skip, gate or "
                                    "activation; pass x");
    bool needs_rstd = plan->op->method != NORMKIT_MEAN_ONLY;
    if (plan->given || (needs_rstd && !has_any(plan, READ_STATISTICS)))
        return INVALID(context, "backward from y needs the saved statistics");
    return NORMKIT_OK;
}

normkit_status normkit_check_backward_rules(const struct plan *plan,
                                            const normkit_backward_args *args,
                                            const normkit_context *context) {
    if (!has(plan, DY)) return INVALID(context, "dy is absent");
    if (!has_any(plan, DATA_GRADIENTS | BIT(PARTIAL_SUMS) | PARAMETER_GRADIENTS))
        return INVALID(context, "no gradient is asked for");
    normkit_status status = check_read_statistics(plan, plan->given ? "given" : "saved", context);
    if (!status) status = check_gate(plan, context);
    if (!status && plan->from_y) status = check_from_y(plan, context);
    if (!status && has(plan, GAMMA) && has(plan, DGAMMA))
        status = check_gradient_shape("gamma", &args->gamma, &args->dgamma, context);
    if (!status && has(plan, BETA) && has(plan, DBETA))
        status = check_gradient_shape("beta", &args->beta, &args->dbeta, context);
    if (status) return status;
    if (has(plan, TOTAL_SUMS) && plan->given)
        return INVALID(context, "total_sums cannot go with given statistics, which are constants; "
                                "pass the merged moments as saved.moments");
    if (has(plan, TOTAL_SUMS) && !has(plan, MOMENTS))
        return INVALID(context, "total_sums needs the merged moments, which hold the count");
    return NORMKIT_OK;
}
