/* A plan that is kept for later calls: small, with no pointer into itself or to any data. */
#ifndef NORMKIT_PLAN_PACKED_H
#define NORMKIT_PLAN_PACKED_H

#include "plan/plan.h"

/* Forward has no gradients, and backward none of the statistics that forward writes, so each lacks
 * at least six roles. A new role adds to this by itself. */
enum { MOST_OPERANDS = ROLE_COUNT - 6 };

struct packed_plan {
    normkit_op op;
    char head[offsetof(struct plan, operands)];
    struct operand operands[MOST_OPERANDS]; /* Those that are present, in order. */
};

void normkit_pack_plan(struct packed_plan *packed, const struct plan *plan);

/* Gives the plan that the call has when axis 0 is cut to `rows`, but for its data pointers. `rows`
 * may be less than the packed plan's only if that is `per_sample`. The plan points to packed->op.
 */
void normkit_unpack_plan(struct plan *plan, const struct packed_plan *packed, int64_t rows);

#endif
