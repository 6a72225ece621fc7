/* Walks over views, and works out which group and which parameter each element of x has. */
#include "geometry.h"

int64_t element_count(const normkit_view *view) {
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++) count *= view->shape[axis];
    return count;
}

cursor first_of(const normkit_view *view) {
    return (cursor){.view = view, .done = element_count(view) == 0};
}

normkit_view slice(normkit_view view, int axis, int64_t begin, int64_t end) {
    if (!view.dtype) return view;
    view.shape[axis] = end - begin;
    if (element_count(&view) > 0) view.data = element_at(&view, begin * view.strides[axis]);
    return view;
}

static unsigned set_of(normkit_axes axes, int rank) {
    unsigned set = 0;
    for (int i = 0; i < axes.count; i++) {
        set |= 1U << (axes.axis[i] < 0 ? axes.axis[i] + rank : axes.axis[i]);
    }
    return axes.complement ? ~set & ((1U << rank) - 1) : set;
}

geometry geometry_of(normkit_op op, normkit_view x) {
    unsigned spanned = set_of(op.axes, x.rank);
    geometry g = {.x = x,
                  .kept = ~spanned & ((1U << x.rank) - 1),
                  .parameter_axes = set_of(op.parameter_axes, x.rank),
                  .statistic.rank = x.rank,
                  .parameter.rank = x.rank,
                  .group_size = 1};
    for (int axis = 0; axis < x.rank; axis++) {
        g.parameter.shape[axis] = x.shape[axis];
        g.statistic.shape[axis] = spanned >> axis & 1 ? 1 : x.shape[axis];
        if (spanned >> axis & 1) g.group_size *= x.shape[axis];
    }
    if (op.groups > 1) {
        g.kept |= 1U << 1;
        g.statistic.shape[1] = op.groups;
        g.group_size /= op.groups;
    }
    if (op.flags & NORMKIT_PARAMETERS_PER_GROUP) g.parameter.shape[1] = op.groups;
    g.group_count = element_count(&g.statistic);
    return g;
}

static normkit_view at_rank(normkit_view view, int rank, unsigned own_axes) {
    if (!view.dtype || view.rank == rank) return view;
    normkit_view full = view;
    full.rank = rank;
    for (int axis = 0, own = 0; axis < rank; axis++) {
        bool is_own = view.rank > 0 && own_axes >> axis & 1;
        full.shape[axis] = is_own ? view.shape[own] : 1;
        full.strides[axis] = is_own ? view.strides[own] : 1;
        own += is_own;
    }
    return full;
}

normkit_view parameter_at_rank(const geometry *g, normkit_view parameter) {
    return at_rank(parameter, g->x.rank, g->parameter_axes);
}

normkit_view statistic_at_rank(const geometry *g, normkit_view statistic) {
    int kept_count = 0;
    for (int axis = 0; axis < g->x.rank; axis++) kept_count += (int)(g->kept >> axis & 1);
    return at_rank(statistic, g->x.rank,
                   statistic.rank == kept_count ? g->kept : g->parameter_axes);
}

stretched stretch(const normkit_view *x, normkit_view view) {
    stretched s = {.view = view, .run = 1};
    for (int axis = 0; axis < view.rank; axis++) {
        if (view.shape[axis] == 1) s.view.strides[axis] = 0;
    }
    if (view.rank > 1 && view.shape[1] > 1) s.run = x->shape[1] / view.shape[1];
    return s;
}

stretched stretch_numbers(const normkit_view *x, normkit_view view) {
    int64_t stride = 1;
    for (int axis = view.rank - 1; axis >= 0; axis--) {
        view.strides[axis] = stride;
        stride *= view.shape[axis];
    }
    return stretch(x, view);
}
