/* oneDNN's local response normalization, through its C interface. */
#include "onednn.h"

#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 5 };

struct onednn_lrn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    lrn_phase phase;
    dnnl_primitive_desc_t forward_description, backward_description;
    dnnl_primitive_t forward, backward;
    int count;
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
};

static void check(dnnl_status_t status) {
    if (status == dnnl_success) return;
    fprintf(stderr, "oneDNN returned status %d\n", (int)status);
    exit(EXIT_FAILURE);
}

static void add_argument(onednn_lrn *lrn, int role, const_dnnl_memory_desc_t layout, void *data) {
    dnnl_exec_arg_t *argument = &lrn->arguments[lrn->count++];
    argument->arg = role;
    check(dnnl_memory_create(&argument->memory, layout, lrn->engine, data));
}

static void execute(const onednn_lrn *lrn, dnnl_primitive_t primitive) {
    check(dnnl_primitive_execute(primitive, lrn->stream, lrn->count, lrn->arguments));
    check(dnnl_stream_wait(lrn->stream));
}

static void add_backward(onednn_lrn *lrn, normkit_lrn_op op, dnnl_alg_kind_t kind,
                         const_dnnl_memory_desc_t layout, const normkit_view *views) {
    const_dnnl_memory_desc_t saved =
        dnnl_primitive_desc_query_md(lrn->forward_description, dnnl_query_workspace_md, 0);
    if (saved && dnnl_memory_desc_get_size(saved))
        add_argument(lrn, DNNL_ARG_WORKSPACE, saved, DNNL_MEMORY_ALLOCATE); // NOLINT(*-int-to-ptr)
    execute(lrn, lrn->forward);
    check(dnnl_lrn_backward_primitive_desc_create(
        &lrn->backward_description, lrn->engine, kind, layout, layout, layout, op.window_size,
        (float)op.alpha, (float)op.beta, (float)op.k, lrn->forward_description, NULL));
    check(dnnl_primitive_create(&lrn->backward, lrn->backward_description));
    add_argument(lrn, DNNL_ARG_DIFF_DST, layout, views[DY].data);
    add_argument(lrn, DNNL_ARG_DIFF_SRC, layout, views[DX].data);
}

onednn_lrn *onednn_lrn_make(normkit_lrn_op op, bool within, lrn_phase phase,
                            const normkit_view views[TENSORS]) {
    onednn_lrn *lrn = calloc(1, sizeof *lrn);
    if (!lrn) exit(EXIT_FAILURE);
    lrn->phase = phase;
    check(dnnl_engine_create(&lrn->engine, dnnl_cpu, 0));
    check(dnnl_stream_create(&lrn->stream, lrn->engine, dnnl_stream_default_flags));
    const normkit_view *x = &views[X];
    dnnl_dims_t shape = {0};
    memcpy(shape, x->shape, (size_t)x->rank * sizeof *shape);
    dnnl_memory_desc_t layout;
    check(dnnl_memory_desc_create_with_tag(&layout, x->rank, shape,
                                           x->dtype == NORMKIT_BF16 ? dnnl_bf16 : dnnl_f32,
                                           x->strides[1] == 1 ? dnnl_nhwc : dnnl_nchw));
    dnnl_alg_kind_t kind = within ? dnnl_lrn_within_channel : dnnl_lrn_across_channels;
    check(dnnl_lrn_forward_primitive_desc_create(
        &lrn->forward_description, lrn->engine,
        phase == INFERENCE ? dnnl_forward_inference : dnnl_forward_training, kind, layout, layout,
        op.window_size, (float)op.alpha, (float)op.beta, (float)op.k, NULL));
    check(dnnl_primitive_create(&lrn->forward, lrn->forward_description));
    add_argument(lrn, DNNL_ARG_SRC, layout, x->data);
    add_argument(lrn, DNNL_ARG_DST, layout, views[Y].data);
    if (phase != INFERENCE) add_backward(lrn, op, kind, layout, views);
    check(dnnl_memory_desc_destroy(layout));
    return lrn;
}

void onednn_lrn_run(void *lrn) {
    const onednn_lrn *own = lrn;
    if (own->phase != BACKWARD) execute(own, own->forward);
    if (own->phase != INFERENCE) execute(own, own->backward);
}

const char *onednn_lrn_name(const onednn_lrn *lrn) {
    const char *name;
    check(dnnl_primitive_desc_query(lrn->backward ? lrn->backward_description
                                                  : lrn->forward_description,
                                    dnnl_query_impl_info_str, 0, (void *)&name));
    return name;
}

void onednn_lrn_free(onednn_lrn *lrn) {
    for (int i = 0; i < lrn->count; i++) check(dnnl_memory_destroy(lrn->arguments[i].memory));
    check(dnnl_primitive_destroy(lrn->forward));
    check(dnnl_primitive_destroy(lrn->backward));
    check(dnnl_primitive_desc_destroy(lrn->forward_description));
    check(dnnl_primitive_desc_destroy(lrn->backward_description));
    check(dnnl_stream_destroy(lrn->stream));
    check(dnnl_engine_destroy(lrn->engine));
    free(lrn);
}
