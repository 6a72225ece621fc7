/* Which arguments of a call may go together. */
#ifndef NORMKIT_PLAN_RULES_H
#define NORMKIT_PLAN_RULES_H

#include "plan/features.h"
#include "plan/plan.h"

#define READ_STATISTICS (BIT(MEAN) | BIT(VAR) | BIT(RSTD) | BIT(MOMENTS))
#define SAVED_STATISTICS (BIT(SAVED_MEAN) | BIT(SAVED_VAR) | BIT(SAVED_RSTD) | BIT(SAVED_MOMENTS))
#define RUNNING_STATISTICS (BIT(RUNNING_MEAN) | BIT(RUNNING_VAR))
#define DATA_GRADIENTS (BIT(OUT) | BIT(DSKIP) | BIT(DGATE))
#define PARAMETER_GRADIENTS (BIT(DGAMMA) | BIT(DBETA))

/* Each is constant in a build that leaves its feature out. */
static inline bool gates_first(const struct plan *plan) {
    return NORMKIT_WITH_GATE && has(plan, GATE) && plan->op->flags & NORMKIT_GATE_FIRST;
}
static inline bool gates_last(const struct plan *plan) {
    return NORMKIT_WITH_GATE && has(plan, GATE) && !(plan->op->flags & NORMKIT_GATE_FIRST);
}
static inline bool finds_scales(const struct plan *plan) {
    return NORMKIT_WITH_Y_SCALE && has(plan, Y_SCALE);
}
static inline bool undoes_parameters(const struct plan *plan) {
    return NORMKIT_WITH_BACKWARD && plan->from_y && has_any(plan, BIT(GAMMA) | BIT(BETA));
}

normkit_status normkit_check_forward_rules(const struct plan *plan, const normkit_context *context);
normkit_status normkit_check_backward_rules(const struct plan *plan,
                                            const normkit_backward_args *args,
                                            const normkit_context *context);

#endif
