/* Walks over views, and works out which group and which parameter each element of x has. What
 * runs for every element is inline, since the tests spend most of their time there. */
#ifndef NORMKIT_TESTS_GEOMETRY_H
#define NORMKIT_TESTS_GEOMETRY_H

#include "element.h"

int64_t element_count(const normkit_view *view);

/* Row-major order: for (cursor c = first_of(&view); !c.done; advance(&c)) ... */
typedef struct cursor {
    const normkit_view *view;
    int64_t index[NORMKIT_MAX_RANK];
    int64_t number; /* Of elements before this one. */
    int64_t offset; /* Of this element in the view. */
    bool done;
} cursor;

cursor first_of(const normkit_view *view);

static inline void advance(cursor *c) {
    c->number++;
    for (int axis = c->view->rank - 1; axis >= 0; axis--) {
        c->offset += c->view->strides[axis];
        if (++c->index[axis] < c->view->shape[axis]) return;
        c->offset -= c->index[axis] * c->view->strides[axis];
        c->index[axis] = 0;
    }
    c->done = true;
}

static inline int64_t offset_of(const normkit_view *view, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->rank; axis++) offset += index[axis] * view->strides[axis];
    return offset;
}

/* The part of `view` from `begin` up to `end` along an axis. An absent view stays absent. */
normkit_view slice(normkit_view view, int axis, int64_t begin, int64_t end);

/* An operation laid over x. Sets of axes have one bit for each axis. */
typedef struct geometry {
    normkit_view x;
    unsigned kept; /* Includes axis 1 if that is cut. */
    unsigned parameter_axes;
    /* Of x's rank and without data: the fullest shapes that these can have. */
    normkit_view statistic, parameter;
    int64_t group_count, group_size;
} geometry;

geometry geometry_of(normkit_op op, normkit_view x);
/* The same elements, with extents of 1 put in to reach x's rank. */
normkit_view parameter_at_rank(const geometry *g, normkit_view parameter);
normkit_view statistic_at_rank(const geometry *g, normkit_view statistic);

/* A view of x's rank, stretched so that x's indices reach its elements. */
typedef struct stretched {
    normkit_view view;
    int64_t run; /* How many of x's channels share one entry along axis 1. */
} stretched;

stretched stretch(const normkit_view *x, normkit_view view);
/* Its offsets are the row-major numbers of the view's elements. */
stretched stretch_numbers(const normkit_view *x, normkit_view view);

static inline int64_t stretched_offset(const stretched *s, const int64_t *index) {
    int64_t offset = offset_of(&s->view, index);
    if (s->run > 1) offset += (index[1] / s->run - index[1]) * s->view.strides[1];
    return offset;
}

static inline wide stretched_load(const stretched *s, const int64_t *index, wide if_absent) {
    return s->view.dtype ? load(&s->view, stretched_offset(s, index)) : if_absent;
}

#endif
