/* Prepares a call, and takes its pointers from its views by name. */
#include "prepared.h"

#include "harness.h"

static normkit_statistics_pointers pointers_of(const normkit_statistics *statistics) {
    return (normkit_statistics_pointers){.mean = statistics->mean.data,
                                         .var = statistics->var.data,
                                         .rstd = statistics->rstd.data,
                                         .moments = statistics->moments.data};
}

#define POINTER(name) .name = args->name.dtype ? args->name.data : NULL

static normkit_forward_pointers forward_pointers_of(const normkit_forward_args *args) {
    return (normkit_forward_pointers){.size = sizeof(normkit_forward_pointers),
                                      .given = pointers_of(&args->given),
                                      .saved = {.mean = args->saved.mean.data,
                                                .var = args->saved.var.data,
                                                .rstd = args->saved.rstd.data,
                                                .moments = args->saved.moments.data},
                                      POINTER(x),
                                      POINTER(y),
                                      POINTER(gamma),
                                      POINTER(beta),
                                      POINTER(running_mean),
                                      POINTER(running_var),
                                      POINTER(residual),
                                      POINTER(sum),
                                      POINTER(skip),
                                      POINTER(mask),
                                      POINTER(gate),
                                      POINTER(y_scale)};
}

static normkit_backward_pointers backward_pointers_of(const normkit_backward_args *args) {
    return (normkit_backward_pointers){.size = sizeof(normkit_backward_pointers),
                                       .given = pointers_of(&args->given),
                                       .saved = pointers_of(&args->saved),
                                       POINTER(x),
                                       POINTER(dy),
                                       POINTER(dx),
                                       POINTER(gamma),
                                       POINTER(beta),
                                       POINTER(dgamma),
                                       POINTER(dbeta),
                                       POINTER(residual),
                                       POINTER(dsum),
                                       POINTER(skip),
                                       POINTER(dskip),
                                       POINTER(mask),
                                       POINTER(y),
                                       POINTER(partial_sums),
                                       POINTER(total_sums),
                                       POINTER(gate),
                                       POINTER(dgate)};
}

prepared_call prepare_call(normkit_op op, const normkit_forward_args *forward,
                           const normkit_backward_args *backward) {
    prepared_call call = {.rows = forward ? forward->x.shape[0] : backward->dy.shape[0]};
    if (forward) call.forward = forward_pointers_of(forward);
    if (backward) call.backward = backward_pointers_of(backward);
    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context context = {
        .size = sizeof context, .message = message, .message_size = sizeof message};
    normkit_status status = NORMKIT_UNSUPPORTED;
    for (int splits = 1; splits >= 0 && status == NORMKIT_UNSUPPORTED; splits--) {
        uint32_t flags = splits ? NORMKIT_PREPARE_IN_PARTS : 0;
        call.splits = splits;
        status = forward ? normkit_prepare_forward(&call.prepared, op, forward, flags, &context)
                         : normkit_prepare_backward(&call.prepared, op, backward, flags, &context);
    }
    if (status) fail("preparation: %s", message);
    return call;
}

normkit_status run_call(const prepared_call *call, int32_t part, int32_t parts,
                        const normkit_context *context) {
    const normkit_prepared *prepared = &call->prepared;
    return call->forward.size
               ? normkit_run_forward(prepared, &call->forward, call->rows, part, parts, context)
               : normkit_run_backward(prepared, &call->backward, call->rows, part, parts, context);
}
