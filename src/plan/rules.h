/* Which arguments of a call may go together. */
#ifndef NORMKIT_PLAN_RULES_H
#define NORMKIT_PLAN_RULES_H

#include "plan/plan.h"

normkit_status normkit_check_forward_rules(const struct plan *plan, const normkit_context *context);
normkit_status normkit_check_backward_rules(const struct plan *plan,
                                            const normkit_backward_args *args,
                                            const normkit_context *context);

#endif
