/* Which arguments of a call may go together. */
#ifndef NORMKIT_PLAN_RULES_H
#define NORMKIT_PLAN_RULES_H

#include "plan/plan.h"

#define READ_STATISTICS (BIT(MEAN) | BIT(VAR) | BIT(RSTD) | BIT(MOMENTS))
#define SAVED_STATISTICS (BIT(SAVED_MEAN) | BIT(SAVED_VAR) | BIT(SAVED_RSTD) | BIT(SAVED_MOMENTS))
#define RUNNING_STATISTICS (BIT(RUNNING_MEAN) | BIT(RUNNING_VAR))
#define PARAMETER_GRADIENTS (BIT(DGAMMA) | BIT(DBETA))

normkit_status normkit_check_forward_rules(const struct plan *plan, const normkit_context *context);
normkit_status normkit_check_backward_rules(const struct plan *plan,
                                            const normkit_backward_args *args,
                                            const normkit_context *context);

#endif
