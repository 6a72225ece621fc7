/* Packs a plan, and unpacks it for some number of rows. */
#include "plan/packed.h"

#include "plan/arguments.h"

#include <string.h>

void normkit_pack_plan(struct packed_plan *packed, const struct plan *plan) {
    packed->op = *plan->op;
    memcpy(packed->head, plan, sizeof packed->head);
    struct operand *operand = packed->operands;
    for (uint32_t roles = plan->present; roles; roles &= roles - 1, operand++) {
        *operand = plan->operands[__builtin_ctz(roles)];
        operand->data = NULL;
    }
}

static uint32_t without_bit(uint32_t bits, int bit) {
    return (bits & (BIT(bit) - 1)) | bits >> (bit + 1) << bit;
}

static void drop_dim(struct plan *plan, int dropped) {
    plan->rank--;
    size_t later = (size_t)(plan->rank - dropped);
    memmove(plan->dims + dropped, plan->dims + dropped + 1, later * sizeof *plan->dims);
    plan->reduced = without_bit(plan->reduced, dropped);
    plan->varies = without_bit(plan->varies, dropped);
    for (uint32_t roles = plan->present; roles; roles &= roles - 1) {
        struct operand *operand = &plan->operands[__builtin_ctz(roles)];
        operand->varies = without_bit(operand->varies, dropped);
        memmove(operand->strides + dropped, operand->strides + dropped + 1,
                later * sizeof(int64_t));
    }
}

/* A plan for one row has no dim for axis 0. */
static void add_empty_dim(struct plan *plan) {
    memmove(plan->dims + 1, plan->dims, (size_t)plan->rank * sizeof *plan->dims);
    plan->dims[0] = (struct dim){0, 0, WHOLE_AXIS};
    plan->reduced <<= 1;
    plan->varies <<= 1;
    for (uint32_t roles = plan->present; roles; roles &= roles - 1) {
        struct operand *operand = &plan->operands[__builtin_ctz(roles)];
        operand->varies <<= 1;
        memmove(operand->strides + 1, operand->strides, (size_t)plan->rank * sizeof(int64_t));
        operand->strides[0] = 0;
    }
    plan->rank++;
}

static void cut_rows(struct plan *plan, int64_t rows) {
    int cut = 0;
    while (cut < plan->rank && plan->dims[cut].axis != 0) cut++;
    if (cut == plan->rank)
        add_empty_dim(plan);
    else if (rows == 1)
        drop_dim(plan, cut);
    else
        plan->dims[cut].extent = rows;
    plan->rows = rows;
    plan->groups = plan->group_size = 1;
    for (int dim = 0; dim < plan->rank; dim++)
        *(plan->reduced & BIT(dim) ? &plan->group_size : &plan->groups) *= plan->dims[dim].extent;
    normkit_number_totals(plan);
}

void normkit_unpack_plan(struct plan *plan, const struct packed_plan *packed, int64_t rows) {
    memcpy(plan, packed->head, sizeof packed->head);
    plan->op = &packed->op;
    const struct operand *operand = packed->operands;
    for (uint32_t roles = plan->present; roles; roles &= roles - 1)
        plan->operands[__builtin_ctz(roles)] = *operand++;
    if (rows != plan->rows) cut_rows(plan, rows);
}
