/* normkit as a contender. The timed call is the public one, with its checks and planning, and is
 * given no workspace. */
#include "with_normkit.h"

#include <stdio.h>
#include <stdlib.h>

const bench_library bench_linked_library = {normkit_forward, normkit_backward, normkit_version,
                                            normkit_isa};

const char *contender_version(void) {
    static char version[64];
    snprintf(version, sizeof version, "%s, %s", normkit_version(), normkit_isa());
    return version;
}

/* A matrix keeps the constructor's last axis, as a user's call would. */
static normkit_op over_channels(normkit_op op, const bench_case *spec) {
    return spec->rank == 2 ? op : normkit_over(op, normkit_axes_of(1, (const int32_t[]){1}));
}

static normkit_op op_of(const bench_case *spec) {
    switch (spec->layer) {
    case BENCH_BATCH: return normkit_batch_norm();
    case BENCH_INSTANCE: return normkit_instance_norm();
    case BENCH_GROUP: return normkit_group_norm(spec->runs);
    case BENCH_MVN: return spec->runs == 1 ? normkit_mvn_across_channels() : normkit_mvn();
    case BENCH_LAYER: return over_channels(normkit_layer_norm(), spec);
    default: return over_channels(normkit_rms_norm(), spec);
    }
}

static void describe(bench_call *call, const bench_problem *problem) {
    const bench_case *spec = &problem->spec;
    const normkit_view *tensor = problem->tensor;
    call->op = op_of(spec);
    call->op.eps = problem->eps;
    call->op.activation = normkit_activation_of(spec->activation);
    if (spec->options & BENCH_PLUS_ONE) call->op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    call->forward = (normkit_forward_args){.size = sizeof call->forward,
                                           .x = tensor[BENCH_X],
                                           .y = tensor[BENCH_OUTPUT],
                                           .gamma = tensor[BENCH_GAMMA],
                                           .beta = tensor[BENCH_BETA],
                                           .residual = tensor[BENCH_RESIDUAL],
                                           .sum = tensor[BENCH_SUM],
                                           .mask = tensor[BENCH_MASK]};
    if (spec->phase == BENCH_INFER) {
        call->forward.given.mean = tensor[BENCH_MEAN];
        call->forward.given.var = tensor[BENCH_VAR];
    } else if (spec->phase == BENCH_BACKWARD || spec->layer == BENCH_BATCH) {
        call->forward.saved.moments = normkit_moments_view(call->moments, problem->groups);
        call->forward.running_mean = tensor[BENCH_MEAN];
        call->forward.running_var = tensor[BENCH_VAR];
    }
    if (spec->phase == BENCH_BACKWARD)
        call->backward = (normkit_backward_args){.size = sizeof call->backward,
                                                 .x = tensor[BENCH_X],
                                                 .dy = tensor[BENCH_DY],
                                                 .dx = tensor[BENCH_OUTPUT],
                                                 .gamma = tensor[BENCH_GAMMA],
                                                 .dgamma = tensor[BENCH_DGAMMA],
                                                 .dbeta = tensor[BENCH_DBETA],
                                                 .saved = call->forward.saved,
                                                 .mask = tensor[BENCH_MASK]};
}

bench_call *bench_prepare_call(const bench_library *library, const bench_problem *problem,
                               int threads) {
    bench_call *call = calloc(1, sizeof *call + (size_t)problem->groups * sizeof *call->moments);
    if (!call) return NULL;
    call->library = library;
    describe(call, problem);
    call->context = (normkit_context){.size = sizeof call->context, .threads = threads};

    char message[NORMKIT_MESSAGE_SIZE];
    normkit_context reporting = call->context;
    reporting.message = message;
    reporting.message_size = sizeof message;
    normkit_status status = library->forward(call->op, &call->forward, &reporting);
    if (status == NORMKIT_OK && call->backward.size)
        status = library->backward(call->op, &call->backward, &reporting);
    if (status == NORMKIT_OK) return call;
    fprintf(stderr, "%s: %s\n", problem->spec.name, message);
    free(call);
    return NULL;
}

void *contender_prepare(const bench_problem *problem, int threads) {
    return bench_prepare_call(&bench_linked_library, problem, threads);
}

void contender_run(void *prepared) {
    const bench_call *call = prepared;
    if (call->backward.size)
        call->library->backward(call->op, &call->backward, &call->context);
    else
        call->library->forward(call->op, &call->forward, &call->context);
}

void contender_release(void *prepared) { free(prepared); }
