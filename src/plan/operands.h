/* Checks each view of a call and turns it into an operand. */
#ifndef NORMKIT_PLAN_OPERANDS_H
#define NORMKIT_PLAN_OPERANDS_H

#include "plan/operation.h"

enum shape_rule {
    AS_DATA,
    AS_MASK,
    AS_PARAMETER,
    AS_SHARED_STATISTIC,
    AS_STATISTIC,
    AS_MOMENTS,
    AS_SUMS
};

enum access { READ, WRITTEN };

/* One view of an argument struct. */
struct field {
    const char *name;
    uint16_t offset;
    uint8_t role;
    uint8_t rule;
    uint8_t access;
    bool quantizable;
    uint32_t aliases; /* The roles that an output may be exactly the same view as. */
};

static inline const normkit_view *view_at(const void *args, const struct field *field) {
    return (const normkit_view *)((const char *)args + field->offset);
}

/* NULL if the view is absent, or lies past the end of an older struct. */
static inline const normkit_view *present_view(const void *args, const struct field *field) {
    if (field->offset >= *(const size_t *)args) return NULL;
    return view_at(args, field)->dtype == NORMKIT_ABSENT ? NULL : view_at(args, field);
}

static inline bool is_empty(const normkit_view *view) {
    bool empty = false;
    for (int axis = 0; axis < view->rank; axis++) empty |= view->shape[axis] == 0;
    return empty;
}

/* The bytes that a view reaches. */
struct footprint {
    uintptr_t begin, end;
    bool solid; /* Every byte between is the view's own. */
};

/* Checks what holds for any view: type, rank, quantization, pointer, and the size of its reach. */
normkit_status normkit_check_view(struct footprint *footprint, const struct field *field,
                                  const normkit_view *view, bool check_pointers,
                                  const normkit_context *context);

/* A view that is present. */
struct argument {
    const struct field *field;
    const normkit_view *view;
    struct footprint footprint;
};

/* Checks each view, and its shape by its field's rule. Sets the footprints, and the operands of a
 * plan whose dims are set. */
normkit_status normkit_bind_all(struct plan *plan, const struct frame *frame,
                                struct argument *arguments, int count, bool check_pointers,
                                const normkit_context *context);

/* Sharing a first element, or bytes of two views with no gaps: the overlap that is cheap to see. */
static inline bool collide(const struct footprint *a, const struct footprint *b) {
    return a->begin < b->end && b->begin < a->end &&
           ((a->solid && b->solid) || a->begin == b->begin);
}

bool normkit_same_view(const normkit_view *a, const normkit_view *b);

static inline bool same_shape(const normkit_view *view, int rank, const int64_t *shape) {
    if (view->rank != rank) return false;
    for (int axis = 0; axis < rank; axis++)
        if (view->shape[axis] != shape[axis]) return false;
    return true;
}

#endif
