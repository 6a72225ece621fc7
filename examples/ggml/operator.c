/* Prepares once, and lets each of ggml's workers run its part. */
#include "operator.h"

normkit_status prepare_norm(norm_operator *norm, normkit_op op, int rank, const int64_t *shape,
                            bool has_beta) {
    const normkit_view data = normkit_contiguous(NULL, NORMKIT_F32, rank, shape);
    normkit_forward_args args = {.size = sizeof args, .x = data, .y = data};
    args.gamma = normkit_parameter_view(NULL, NORMKIT_F32, op, data);
    if (has_beta) args.beta = args.gamma;
    norm->rank = rank;
    return normkit_prepare_forward(&norm->prepared, op, &args, NORMKIT_PREPARE_IN_PARTS, NULL);
}

static void compute(struct ggml_tensor *y, int worker, int workers, void *userdata) {
    const norm_operator *norm = userdata;
    const normkit_forward_pointers at = {.size = sizeof at,
                                         .x = y->src[0]->data,
                                         .y = y->data,
                                         .gamma = y->src[1]->data,
                                         .beta = y->src[2] ? y->src[2]->data : NULL};
    const int64_t rows = y->ne[norm->rank - 1];
    const normkit_status status =
        normkit_run_forward(&norm->prepared, &at, rows, worker, workers, NULL);
    /* An operator has no way to return an error. */
    if (status != NORMKIT_OK) GGML_ABORT("normkit: %s", normkit_status_name(status));
}

struct ggml_tensor *add_norm(struct ggml_context *graph, const norm_operator *norm,
                             struct ggml_tensor *x, struct ggml_tensor *gamma,
                             struct ggml_tensor *beta) {
    GGML_ASSERT(x->type == GGML_TYPE_F32 && ggml_is_contiguous(x));
    struct ggml_tensor *inputs[] = {x, gamma, beta};
    return ggml_custom_4d(graph, GGML_TYPE_F32, x->ne[0], x->ne[1], x->ne[2], x->ne[3], inputs,
                          beta ? 3 : 2, compute, GGML_N_TASKS_MAX, (void *)norm);
}
