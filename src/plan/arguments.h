/* Reads an argument struct into a plan. */
#ifndef NORMKIT_PLAN_ARGUMENTS_H
#define NORMKIT_PLAN_ARGUMENTS_H

#include "plan/plan.h"

struct field;

/* Those of the direction's argument struct, in its order. */
const struct field *normkit_fields(bool backward);

/* Adds TOTAL_INDEX, if an output needs it, to a plan whose other operands are set. */
void normkit_number_totals(struct plan *plan);

/* A workspace query passes `check_pointers` false. The plan points to `op` but not into `args`. */
normkit_status normkit_plan_forward(struct plan *plan, const normkit_op *op,
                                    const normkit_forward_args *args, bool check_pointers,
                                    const normkit_context *context);
normkit_status normkit_plan_backward(struct plan *plan, const normkit_op *op,
                                     const normkit_backward_args *args, bool check_pointers,
                                     const normkit_context *context);
/* Either of those, if this build has it. */
normkit_status normkit_plan_call(struct plan *plan, bool backward, const normkit_op *op,
                                 const void *args, bool check_pointers,
                                 const normkit_context *context);

#endif
