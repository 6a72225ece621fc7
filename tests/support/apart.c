/* Does the work of one call in several, on parts that cut through every group. */
#include "apart.h"

#include "harness.h"
#include "tensor.h"

#include <stdlib.h>

/* `view` has x's rank. */
static normkit_view slice_unless_shared(normkit_view view, int axis, int64_t begin, int64_t end) {
    return view.shape[axis] == 1 ? view : slice(view, axis, begin, end);
}

static void slice_all(const geometry *g, normkit_view *const *data, normkit_view *const *parameters,
                      int axis, int64_t begin, int64_t end) {
    for (; *data; data++) **data = slice(**data, axis, begin, end);
    for (; *parameters; parameters++) {
        **parameters = slice_unless_shared(parameter_at_rank(g, **parameters), axis, begin, end);
    }
}

normkit_forward_args forward_part(normkit_op op, const normkit_forward_args *whole, int axis,
                                  int64_t begin, int64_t end) {
    geometry g = geometry_of(op, whole->x);
    normkit_forward_args part = *whole;
    normkit_view *data[] = {&part.x,    &part.y, &part.residual, &part.sum, &part.skip,
                            &part.gate, NULL};
    normkit_view *parameters[] = {&part.gamma, &part.beta, &part.mask, NULL};
    slice_all(&g, data, parameters, axis, begin, end);
    return part;
}

normkit_backward_args backward_part(normkit_op op, const normkit_backward_args *whole, int axis,
                                    int64_t begin, int64_t end) {
    geometry g = geometry_of(op, whole->dy);
    normkit_backward_args part = *whole;
    normkit_view *data[] = {&part.x,    &part.dy,    &part.dx,    &part.residual,
                            &part.dsum, &part.skip,  &part.dskip, &part.y,
                            &part.gate, &part.dgate, NULL};
    normkit_view *parameters[] = {&part.gamma, &part.beta, &part.dgamma,
                                  &part.dbeta, &part.mask, NULL};
    slice_all(&g, data, parameters, axis, begin, end);
    return part;
}

normkit_status forward_apart(const backend *b, normkit_op op, const normkit_forward_args *whole,
                             const normkit_context *context, const partition *cut) {
    int64_t groups = geometry_of(op, whole->x).group_count;
    normkit_moments *total = allocate(groups, sizeof *total);
    normkit_moments *measured = allocate(groups, sizeof *measured);
    normkit_status status = NORMKIT_OK;
    for (int i = 0; i < PARTS && status == NORMKIT_OK; i++) {
        normkit_forward_args part =
            forward_part(op, whole, cut->axis, cut->edges[i], cut->edges[i + 1]);
        normkit_forward_args measuring = {.size = sizeof measuring,
                                          .x = part.x,
                                          .residual = part.residual,
                                          .mask = part.mask,
                                          .gate = part.gate,
                                          .saved.moments = normkit_moments_view(measured, groups)};
        status = b->forward(op, &measuring, context);
        normkit_merge_moments(total, measured, groups);
    }
    for (int i = 0; i < PARTS && status == NORMKIT_OK; i++) {
        normkit_forward_args part =
            forward_part(op, whole, cut->axis, cut->edges[i], cut->edges[i + 1]);
        part.given.moments = normkit_moments_view(total, groups);
        if (i > 0) {
            part.saved = (normkit_statistics){0};
            part.running_mean = part.running_var = (normkit_view){0};
        }
        status = b->forward(op, &part, context);
    }
    free(measured);
    free(total);
    return status;
}

/* The bit, if the parts all add to the same elements of this gradient. */
static uint32_t if_shared(const geometry *g, normkit_view gradient, int axis, uint32_t bit) {
    return gradient.dtype && parameter_at_rank(g, gradient).shape[axis] == 1 ? bit : 0;
}

normkit_status backward_apart(const backend *b, normkit_op op, const normkit_backward_args *whole,
                              const normkit_context *context, const partition *cut) {
    geometry g = geometry_of(op, whole->dy);
    normkit_sums *total = allocate(g.group_count, sizeof *total);
    normkit_sums *summed = allocate(g.group_count, sizeof *summed);
    normkit_view total_view = normkit_sums_view(total, g.group_count);
    uint32_t with_dx = whole->dx.dtype ? NORMKIT_ACCUMULATE_DX | NORMKIT_ACCUMULATE_DSKIP |
                                             NORMKIT_ACCUMULATE_DGATE
                                       : 0;
    uint32_t shared = if_shared(&g, whole->dgamma, cut->axis, NORMKIT_ACCUMULATE_DGAMMA) |
                      if_shared(&g, whole->dbeta, cut->axis, NORMKIT_ACCUMULATE_DBETA);
    normkit_status status = NORMKIT_OK;
    for (int i = 0; i < PARTS && status == NORMKIT_OK; i++) {
        normkit_backward_args part =
            backward_part(op, whole, cut->axis, cut->edges[i], cut->edges[i + 1]);
        part.dx = part.dsum = (normkit_view){0};
        /* dskip may overwrite dy, so it waits for the last call that reads that. */
        if (whole->dx.dtype) part.dskip = part.dgate = (normkit_view){0};
        part.accumulate = (part.accumulate & ~with_dx) | (i > 0 ? shared : 0);
        part.partial_sums = normkit_sums_view(summed, g.group_count);
        status = b->backward(op, &part, context);
        normkit_merge_sums(total, summed, g.group_count);
    }
    for (int i = 0; i < PARTS && status == NORMKIT_OK && whole->dx.dtype; i++) {
        normkit_backward_args part =
            backward_part(op, whole, cut->axis, cut->edges[i], cut->edges[i + 1]);
        part.dgamma = part.dbeta = part.partial_sums = (normkit_view){0};
        part.accumulate &= with_dx;
        part.total_sums = total_view;
        status = b->backward(op, &part, context);
    }
    if (whole->partial_sums.dtype) copy_elements(&whole->partial_sums, &total_view);
    free(summed);
    free(total);
    return status;
}
