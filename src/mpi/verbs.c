/* The collective verbs: the core's passes, called apart, with the exchange between them.
 *
 * All that can be refused, memory included, is refused before the exchange, so that no rank fails
 * once the others have begun to write. */
#include "exchange.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_ALIGNMENT = 64 };

static bool present(normkit_view view) { return view.dtype != NORMKIT_ABSENT; }

static bool any_present(const normkit_statistics *statistics) {
    return present(statistics->mean) || present(statistics->var) || present(statistics->rstd) ||
           present(statistics->moments);
}

static size_t element_count(const normkit_view *view) {
    size_t count = 1;
    for (int32_t axis = 0; axis < view->rank; axis++) count *= (size_t)view->shape[axis];
    return count;
}

/* Takes in a struct that starts with its size, as an older or newer header may have laid it out. */
static void adopt(void *ours, size_t size, const void *theirs) {
    size_t their_size = theirs ? *(const size_t *)theirs : 0;
    memset(ours, 0, size);
    if (theirs) memcpy(ours, theirs, their_size < size ? their_size : size);
    memcpy(ours, &size, sizeof size);
}

/* ---- Memory ---- *
 *
 * A call is laid out twice: with no memory, to learn its size, and then with it. */

typedef struct arena {
    char *base; /* NULL while sizing. */
    size_t used;
    void *allocated;
} arena;

static void *take(arena *memory, size_t count, size_t size) {
    void *piece = memory->base ? memory->base + memory->used : NULL;
    /* Broadcast views can be larger than any memory. A size that saturates is then refused. */
    size_t room = SIZE_MAX / 2 - memory->used;
    memory->used += size && count > room / size ? room : count * size;
    if (memory->used < SIZE_MAX / 2) memory->used += -memory->used % PIECE_ALIGNMENT;
    if (memory->used > SIZE_MAX / 2) memory->used = SIZE_MAX / 2;
    return piece;
}

static size_t workspace_size(const arena *sized) { return sized->used + PIECE_ALIGNMENT; }

static normkit_status provide(arena *memory, const normkit_context *context) {
    size_t bytes = workspace_size(memory);
    char *start = context->workspace;
    if (start && context->workspace_size < bytes)
        return normkit_mpi_refuse(context, NORMKIT_INVALID,
                                  "the workspace has %zu bytes but the call needs %zu",
                                  context->workspace_size, bytes);
    if (!start) start = memory->allocated = malloc(bytes);
    if (!start)
        return normkit_mpi_refuse(context, NORMKIT_OUT_OF_MEMORY,
                                  "a workspace of %zu bytes could not be allocated", bytes);
    memory->base = start + -(uintptr_t)start % PIECE_ALIGNMENT;
    memory->used = 0;
    return NORMKIT_OK;
}

/* ---- What both verbs share ---- */

typedef struct forward_passes {
    bool split; /* Otherwise statistics are given, and the second pass is the whole call. */
    normkit_forward_args first, second;
} forward_passes;

typedef struct backward_passes {
    bool split; /* Otherwise statistics are constants, and the second pass is the whole call. */
    bool has_second; /* A rank that wants only dgamma and dbeta still gives its sums. */
    normkit_backward_args whole, first, second;
    char *old_dgamma, *old_dbeta; /* To undo the first pass if another rank fails. */
    bool undoable;
} backward_passes;

typedef struct call {
    normkit_op op;
    const void *args;
    const normkit_context *asked; /* The caller's context, for the core to check. */
    normkit_context context;      /* The same, in this version's layout. */
    normkit_context passes;       /* That, with the core's part of the workspace. */
    normkit_share share;
    arena memory;
    union {
        forward_passes forward;
        backward_passes backward;
    };
} call;

typedef struct verb {
    bool backward;
    normkit_status (*lay_out)(call *c);
    normkit_status (*start)(call *c); /* Checks both passes, and runs the first. */
    normkit_status (*finish)(call *c, normkit_status exchanged);
} verb;

static void begin(call *c, const verb *v, normkit_op op, const void *args,
                  const normkit_context *context) {
    memset(c, 0, sizeof *c);
    c->op = op;
    c->args = args;
    c->asked = context;
    adopt(&c->context, sizeof c->context, context);
    c->share =
        (normkit_share){.op = &c->op, .backward = v->backward, .check_only = c->context.check_only};
}

static void give_passes(call *c, size_t first_bytes, size_t second_bytes) {
    c->passes = c->context;
    c->passes.workspace_size = first_bytes > second_bytes ? first_bytes : second_bytes;
    c->passes.workspace = take(&c->memory, c->passes.workspace_size, 1);
}

static normkit_context checking(normkit_context context) {
    context.check_only = 1;
    return context;
}

static normkit_status run(const verb *v, normkit_op op, const void *args, MPI_Comm comm,
                          const normkit_context *context) {
    call c;
    begin(&c, v, op, args, context);
    normkit_status status = v->lay_out(&c);
    if (status == NORMKIT_OK) status = provide(&c.memory, &c.context);
    if (status == NORMKIT_OK) status = v->lay_out(&c);
    c.share.status = status == NORMKIT_OK ? v->start(&c) : status;
    status = v->finish(&c, normkit_exchange(&c.share, comm, &c.context));
    free(c.memory.allocated);
    return status;
}

static normkit_status report_size(const verb *v, normkit_op op, const void *args, size_t *bytes,
                                  const normkit_context *context) {
    call c;
    begin(&c, v, op, args, context);
    normkit_status status = v->lay_out(&c);
    if (status != NORMKIT_OK) return status;
    if (!bytes) return normkit_mpi_refuse(&c.context, NORMKIT_INVALID, "bytes is NULL");
    *bytes = workspace_size(&c.memory);
    return NORMKIT_OK;
}

/* ---- Forward: measure, merge, and normalize with the merged moments ---- */

static normkit_status lay_out_forward(call *c) {
    forward_passes *p = &c->forward;
    size_t first_bytes = 0, second_bytes = 0;
    normkit_status status = normkit_forward_workspace(c->op, c->args, &second_bytes, c->asked);
    if (status != NORMKIT_OK) return status;
    adopt(&p->second, sizeof p->second, c->args);
    const normkit_view x = p->second.x, sum = p->second.sum;
    c->share.groups = normkit_group_count(c->op, x);
    c->share.running = present(p->second.running_mean) || present(p->second.running_var);
    p->split = !any_present(&p->second.given);
    if (p->split) {
        c->share.records = take(&c->memory, (size_t)c->share.groups, sizeof(normkit_moments));
        p->second.given.moments = normkit_moments_view(c->share.records, c->share.groups);
        p->first = (normkit_forward_args){.size = sizeof p->first,
                                          .x = x,
                                          .residual = p->second.residual,
                                          .mask = p->second.mask,
                                          .gate = p->second.gate,
                                          .saved.moments = p->second.given.moments};
        /* The moments must be those of the sum as rounded, but the caller's may not change yet. */
        if (present(sum) && sum.dtype != x.dtype) {
            void *scratch = take(&c->memory, element_count(&sum), normkit_dtype_size(sum.dtype));
            p->first.sum = normkit_contiguous(scratch, sum.dtype, sum.rank, sum.shape);
        }
        status = normkit_forward_workspace(c->op, &p->first, &first_bytes, c->asked);
        if (status == NORMKIT_OK)
            status = normkit_forward_workspace(c->op, &p->second, &second_bytes, c->asked);
    }
    give_passes(c, first_bytes, second_bytes);
    return status;
}

static normkit_status start_forward(call *c) {
    const forward_passes *p = &c->forward;
    normkit_context check = checking(c->passes);
    normkit_status status = normkit_forward(c->op, &p->second, &check);
    return status == NORMKIT_OK && p->split ? normkit_forward(c->op, &p->first, &c->passes)
                                            : status;
}

static normkit_status finish_forward(call *c, normkit_status exchanged) {
    if (exchanged != NORMKIT_OK) return exchanged;
    return normkit_forward(c->op, &c->forward.second, &c->passes);
}

static const verb forward = {false, lay_out_forward, start_forward, finish_forward};

normkit_status normkit_mpi_forward(normkit_op op, const normkit_forward_args *args, MPI_Comm comm,
                                   const normkit_context *context) {
    return run(&forward, op, args, comm, context);
}

normkit_status normkit_mpi_forward_workspace(normkit_op op, const normkit_forward_args *args,
                                             size_t *bytes, const normkit_context *context) {
    return report_size(&forward, op, args, bytes, context);
}

/* ---- Backward: the sums with dgamma and dbeta, merge, and the other gradients ---- */

/* Copies a view's elements to `packed`, or back from it. */
static void copy_elements(const normkit_view *view, char *packed, bool back) {
    size_t size = normkit_dtype_size(view->dtype), count = size ? element_count(view) : 0;
    for (size_t i = 0; i < count; i++, packed += size) {
        int64_t offset = 0, rest = (int64_t)i;
        for (int32_t axis = view->rank - 1; axis > 0; axis--) {
            offset += rest % view->shape[axis] * view->strides[axis];
            rest /= view->shape[axis];
        }
        if (view->rank) offset += rest * view->strides[0];
        char *element = (char *)view->data + offset * (int64_t)size;
        memcpy(back ? element : packed, back ? packed : element, size);
    }
}

static char *take_copy(arena *memory, const normkit_view *view) {
    return present(*view) ? take(memory, element_count(view), normkit_dtype_size(view->dtype))
                          : NULL;
}

static void split_backward(call *c, backward_passes *p) {
    const normkit_view absent = {0};
    const uint32_t parameters = NORMKIT_ACCUMULATE_DGAMMA | NORMKIT_ACCUMULATE_DBETA;
    c->share.records = take(&c->memory, (size_t)c->share.groups, sizeof(normkit_sums));
    p->old_dgamma = take_copy(&c->memory, &p->whole.dgamma);
    p->old_dbeta = take_copy(&c->memory, &p->whole.dbeta);

    p->first.dx = p->first.dsum = p->first.dskip = p->first.dgate = absent;
    p->first.accumulate &= parameters;
    p->first.partial_sums = normkit_sums_view(c->share.records, c->share.groups);
    p->second.dgamma = p->second.dbeta = absent;
    p->second.accumulate &= ~parameters;
    p->second.total_sums = p->first.partial_sums;
}

static normkit_status lay_out_backward(call *c) {
    backward_passes *p = &c->backward;
    size_t whole_bytes = 0, first_bytes = 0, second_bytes = 0;
    normkit_status status = normkit_backward_workspace(c->op, c->args, &whole_bytes, c->asked);
    if (status != NORMKIT_OK) return status;
    adopt(&p->whole, sizeof p->whole, c->args);
    bool given = any_present(&p->whole.given);
    if (present(p->whole.partial_sums) || present(p->whole.total_sums))
        return normkit_mpi_refuse(&c->context, NORMKIT_INVALID,
                                  "partial_sums and total_sums must be absent");
    if (!given && !present(p->whole.saved.moments))
        return normkit_mpi_refuse(&c->context, NORMKIT_INVALID,
                                  "backward across ranks needs saved.moments, or given statistics");
    p->first = p->second = p->whole;
    c->share.groups = normkit_group_count(c->op, p->whole.dy);
    p->split = !given && !(c->op.flags & NORMKIT_FROZEN_STATISTICS);
    p->has_second =
        !p->split || present(p->whole.dx) || present(p->whole.dskip) || present(p->whole.dgate);
    if (p->split) {
        split_backward(c, p);
        status = normkit_backward_workspace(c->op, &p->first, &first_bytes, c->asked);
        if (status == NORMKIT_OK && p->has_second)
            status = normkit_backward_workspace(c->op, &p->second, &second_bytes, c->asked);
    }
    give_passes(c, whole_bytes, first_bytes > second_bytes ? first_bytes : second_bytes);
    return status;
}

static normkit_status start_backward(call *c) {
    backward_passes *p = &c->backward;
    normkit_context check = checking(c->passes);
    /* Only the whole call can see one pass's output overlap the other's. */
    normkit_status status = normkit_backward(c->op, &p->whole, &check);
    if (status != NORMKIT_OK || !p->split) return status;
    if (p->has_second) status = normkit_backward(c->op, &p->second, &check);
    if (status != NORMKIT_OK || c->share.check_only) return status;
    p->undoable = true;
    copy_elements(&p->whole.dgamma, p->old_dgamma, false);
    copy_elements(&p->whole.dbeta, p->old_dbeta, false);
    return normkit_backward(c->op, &p->first, &c->passes);
}

static normkit_status finish_backward(call *c, normkit_status exchanged) {
    const backward_passes *p = &c->backward;
    if (exchanged == NORMKIT_OK && p->has_second)
        return normkit_backward(c->op, &p->second, &c->passes);
    if (exchanged != NORMKIT_OK && p->undoable) {
        copy_elements(&p->whole.dgamma, p->old_dgamma, true);
        copy_elements(&p->whole.dbeta, p->old_dbeta, true);
    }
    return exchanged;
}

static const verb backward = {true, lay_out_backward, start_backward, finish_backward};

normkit_status normkit_mpi_backward(normkit_op op, const normkit_backward_args *args, MPI_Comm comm,
                                    const normkit_context *context) {
    return run(&backward, op, args, comm, context);
}

normkit_status normkit_mpi_backward_workspace(normkit_op op, const normkit_backward_args *args,
                                              size_t *bytes, const normkit_context *context) {
    return report_size(&backward, op, args, bytes, context);
}
