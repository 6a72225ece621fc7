/* Addresses in spaces of several dims. */
#include "cpu/space.h"

uint32_t normkit_uneven_roles(const struct plan *plan, uint32_t roles, int outer, int inner) {
    uint32_t uneven = 0;
    for (; roles; roles &= roles - 1) {
        const int64_t *strides = plan->operands[__builtin_ctz(roles)].strides;
        if (strides[outer] != strides[inner] * plan->dims[inner].extent) uneven |= roles & -roles;
    }
    return uneven;
}

int64_t normkit_scattered_offset(const struct plan *plan, const struct space *space, enum role role,
                                 int64_t index) {
    int64_t offset = 0;
    for (int dim = space->last; index; dim--) {
        if (!(space->dims & BIT(dim))) continue;
        offset += index % plan->dims[dim].extent * plan->operands[role].strides[dim];
        index /= plan->dims[dim].extent;
    }
    return offset;
}

int64_t normkit_offset_in_spaces(const struct plan *plan, const struct space *spaces, int count,
                                 enum role role, const int64_t *indices) {
    int64_t offset = 0;
    for (int i = 0; i < count; i++) offset += offset_of(plan, &spaces[i], role, indices[i]);
    return offset;
}

int64_t normkit_even_extent(const struct plan *plan, const struct space *space, enum role role) {
    int64_t extent = 1;
    for (int dim = space->last, inner = dim; dim >= 0; dim--) {
        if (!(space->dims & BIT(dim))) continue;
        if (dim != inner && normkit_uneven_roles(plan, BIT(role), dim, inner)) break;
        extent *= plan->dims[dim].extent;
        inner = dim;
    }
    return extent;
}
