/* oneDNN as a contender, through its C interface. Only dnnl_primitive_execute is timed. */
#include "contender.h"

#include "folded.h"
#include "timing.h"

#include <math.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 12 };

typedef struct step {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    int argument_count;
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
} step;

/* In the order in which they run. A call has only those that it needs. */
enum { REORDER_X, ADD, FORWARD, ACTIVATION, REORDER_Y, REORDER_DY, BACKWARD, STEPS };

typedef struct call {
    const bench_problem *problem;
    bench_folded parameters;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_memory_desc_t data; /* The layout in which the layer works. */
    bool as_rows;
    unsigned flags;
    step steps[STEPS];
    int first_timed;
    float *mean, *var; /* Measured. */
    void *spare;       /* For a tensor of x's size, if one is reordered. */
} call;

const char *contender_version(void) {
    static char text[64];
    const dnnl_version_t *version = dnnl_version();
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    const char *isa_name = (isa & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core ? ", avx512"
                           : (isa & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2             ? ", avx2"
                                                                                        : "";
    snprintf(text, sizeof text, "%d.%d.%d%s", version->major, version->minor, version->patch,
             isa_name);
    return text;
}

/* Only `unimplemented` means that oneDNN lacks the case. Any other error must show as a failure. */
static bool succeeds(dnnl_status_t status) {
    if (status == dnnl_success || status == dnnl_unimplemented) return status == dnnl_success;
    fprintf(stderr, "oneDNN returned status %d\n", (int)status);
    exit(EXIT_FAILURE);
}

/* A view of the problem's shape, with C last where oneDNN is to take it as rows. */
static bool describe_view(const call *c, normkit_view view, dnnl_memory_desc_t *description) {
    static const dnnl_data_type_t types[] = {
        [NORMKIT_F32] = dnnl_f32,   [NORMKIT_F64] = dnnl_f64, [NORMKIT_F16] = dnnl_f16,
        [NORMKIT_BF16] = dnnl_bf16, [NORMKIT_S8] = dnnl_s8,   [NORMKIT_U8] = dnnl_u8};
    const bench_problem *problem = c->problem;
    const int64_t elements = bench_elements(&problem->spec);
    if (c->as_rows && problem->spec.layer == BENCH_MVN) {
        view = normkit_matrix(view.data, view.dtype, problem->groups, elements / problem->groups);
    } else if (c->as_rows && view.rank > 2) {
        const int64_t shape[] = {view.shape[0], elements / view.shape[0] / view.shape[1],
                                 view.shape[1]};
        const int64_t strides[] = {view.strides[0], view.strides[view.rank - 1], view.strides[1]};
        view = normkit_strided(view.data, view.dtype, 3, shape, strides);
    }
    dnnl_dims_t shape = {0}, strides = {0};
    memcpy(shape, view.shape, (size_t)view.rank * sizeof *shape);
    memcpy(strides, view.strides, (size_t)view.rank * sizeof *strides);
    return succeeds(dnnl_memory_desc_create_with_strides(description, view.rank, shape,
                                                         types[view.dtype], strides));
}

/* Between a tensor's own layout and the layer's. Its fast kernels need one layout throughout. */
static bool describe_reorder(call *c, int which, bench_tensor tensor) {
    dnnl_memory_desc_t own = NULL;
    bool inward = tensor != BENCH_OUTPUT,
         described = describe_view(c, c->problem->tensor[tensor], &own);
    if (described && !dnnl_memory_desc_equal(own, c->data))
        described = succeeds(
            dnnl_reorder_primitive_desc_create(&c->steps[which].description, inward ? own : c->data,
                                               c->engine, inward ? c->data : own, c->engine, NULL));
    dnnl_memory_desc_destroy(own);
    return described;
}

static bool describe_data(call *c) {
    const bench_case *spec = &c->problem->spec;
    normkit_view layout = c->problem->tensor[BENCH_OUTPUT];
    if (spec->layer >= BENCH_LAYER)
        layout = normkit_channels_last(NULL, spec->dtype, spec->rank, spec->shape);
    /* MVN of contiguous groups is a layer norm, for which oneDNN has its better kernels. */
    c->as_rows = spec->layer >= BENCH_LAYER ||
                 (spec->layer == BENCH_MVN && !spec->channels_last &&
                  !(spec->options & (BENCH_X_TRANSPOSED | BENCH_DY_TRANSPOSED)) &&
                  !bench_is_quantized(spec->dtype));
    return describe_view(c, layout, &c->data) && describe_reorder(c, REORDER_X, BENCH_X) &&
           describe_reorder(c, REORDER_Y, BENCH_OUTPUT) &&
           (spec->phase != BENCH_BACKWARD || describe_reorder(c, REORDER_DY, BENCH_DY)) &&
           (!(spec->options & BENCH_RESIDUAL_AND_SUM) ||
            succeeds(dnnl_binary_primitive_desc_create(&c->steps[ADD].description, c->engine,
                                                       dnnl_binary_add, c->data, c->data, c->data,
                                                       NULL)));
}

static dnnl_status_t describe_forward(call *c, unsigned flags, const_dnnl_primitive_attr_t attr) {
    const bench_case *spec = &c->problem->spec;
    const float eps = (float)c->parameters.eps;
    bool training = spec->phase == BENCH_BACKWARD ||
                    (spec->layer == BENCH_BATCH && spec->phase == BENCH_FORWARD);
    dnnl_prop_kind_t kind = training ? dnnl_forward_training : dnnl_forward_inference;
    dnnl_primitive_desc_t *out = &c->steps[FORWARD].description;
    if (c->as_rows)
        return dnnl_layer_normalization_forward_primitive_desc_create(
            out, c->engine, kind, c->data, c->data, NULL, eps, flags, attr);
    if (spec->layer == BENCH_BATCH)
        return dnnl_batch_normalization_forward_primitive_desc_create(out, c->engine, kind, c->data,
                                                                      c->data, eps, flags, attr);
    return dnnl_group_normalization_forward_primitive_desc_create(
        out, c->engine, kind, c->data, c->data, spec->runs, eps, flags, attr);
}

static dnnl_status_t describe_backward(call *c) {
    const bench_case *spec = &c->problem->spec;
    const float eps = (float)c->parameters.eps;
    dnnl_prop_kind_t kind = c->flags & dnnl_use_scale ? dnnl_backward : dnnl_backward_data;
    dnnl_primitive_desc_t *out = &c->steps[BACKWARD].description,
                          hint = c->steps[FORWARD].description;
    if (c->as_rows)
        return dnnl_layer_normalization_backward_primitive_desc_create(
            out, c->engine, kind, c->data, c->data, c->data, NULL, eps, c->flags, hint, NULL);
    if (spec->layer == BENCH_BATCH)
        return dnnl_batch_normalization_backward_primitive_desc_create(
            out, c->engine, kind, c->data, c->data, c->data, eps, c->flags, hint, NULL);
    return dnnl_group_normalization_backward_primitive_desc_create(
        out, c->engine, kind, c->data, c->data, c->data, spec->runs, eps, c->flags, hint, NULL);
}

/* The ways to apply an activation. Which is fastest depends on the layer and the layout. */
enum { AFTERWARDS, AS_POST_OP, AS_FLAG, WAYS };

static bool describe_activated(call *c, int way) {
    const bench_case *spec = &c->problem->spec;
    bool relu = spec->activation == NORMKIT_RELU;
    dnnl_alg_kind_t algorithm = relu ? dnnl_eltwise_relu : dnnl_eltwise_swish;
    float alpha = relu ? 0 : 1;
    if (way == AS_FLAG)
        return relu && spec->phase == BENCH_INFER &&
               succeeds(describe_forward(c, c->flags | dnnl_fuse_norm_relu, NULL));
    if (way == AFTERWARDS)
        return succeeds(describe_forward(c, c->flags, NULL)) &&
               succeeds(dnnl_eltwise_forward_primitive_desc_create(
                   &c->steps[ACTIVATION].description, c->engine, dnnl_forward_inference, algorithm,
                   c->data, c->data, alpha, 0, NULL));
    dnnl_post_ops_t after = NULL;
    dnnl_primitive_attr_t attr = NULL;
    bool fused = succeeds(dnnl_post_ops_create(&after)) &&
                 succeeds(dnnl_post_ops_append_eltwise(after, algorithm, alpha, 0)) &&
                 succeeds(dnnl_primitive_attr_create(&attr)) &&
                 succeeds(dnnl_primitive_attr_set_post_ops(attr, after)) &&
                 succeeds(describe_forward(c, c->flags, attr));
    dnnl_primitive_attr_destroy(attr);
    dnnl_post_ops_destroy(after);
    return fused;
}

/* Makes the step's primitive, binds the arguments that it takes, and runs it once. `second` is the
 * residual or dy. */
static bool start(call *c, int which, void *source, void *second, void *target) {
    step *s = &c->steps[which];
    if (!s->description) return true;
    const normkit_view *tensor = c->parameters.tensor;
    bool given = c->flags & dnnl_use_global_stats;
    const struct {
        int role;
        void *data;
    } offered[] = {
        {DNNL_ARG_SRC, source},
        {which == BACKWARD ? DNNL_ARG_DIFF_DST : DNNL_ARG_SRC_1, second},
        {which == BACKWARD ? DNNL_ARG_DIFF_SRC : DNNL_ARG_DST, target},
        {DNNL_ARG_SCALE, tensor[BENCH_GAMMA].data},
        {DNNL_ARG_SHIFT,
         which == FORWARD && c->flags & dnnl_use_shift ? tensor[BENCH_BETA].data : NULL},
        {DNNL_ARG_MEAN, given ? tensor[BENCH_MEAN].data : c->mean},
        {DNNL_ARG_VARIANCE, given ? tensor[BENCH_VAR].data : c->var},
        {DNNL_ARG_DIFF_SCALE, tensor[BENCH_DGAMMA].data},
        {DNNL_ARG_DIFF_SHIFT, c->flags & dnnl_use_shift ? tensor[BENCH_DBETA].data : NULL}};
    for (size_t i = 0; i < sizeof offered / sizeof *offered; i++) {
        const_dnnl_memory_desc_t wanted =
            dnnl_primitive_desc_query_md(s->description, dnnl_query_exec_arg_md, offered[i].role);
        if (!offered[i].data || !wanted || dnnl_memory_desc_get_size(wanted) == 0) continue;
        dnnl_exec_arg_t *argument = &s->arguments[s->argument_count++];
        argument->arg = offered[i].role;
        if (!succeeds(dnnl_memory_create(&argument->memory, wanted, c->engine, offered[i].data)))
            return false;
    }
    return succeeds(dnnl_primitive_create(&s->primitive, s->description)) &&
           succeeds(
               dnnl_primitive_execute(s->primitive, c->stream, s->argument_count, s->arguments));
}

/* A reordered input goes to the spare tensor, where a reordered output is then made in place. */
static bool start_all(call *c) {
    const normkit_view *tensor = c->problem->tensor;
    bool moves_x = c->steps[REORDER_X].description, moves_y = c->steps[REORDER_Y].description;
    bool moves_dy = c->steps[REORDER_DY].description, adds = c->steps[ADD].description;
    bool backward = c->steps[BACKWARD].description;
    if ((moves_y && adds) || (backward && (moves_x || moves_y))) return false;
    if (moves_x || moves_y || moves_dy)
        c->spare = bench_allocate_or_exit(bench_bytes(&c->problem->spec), 1);
    void *output = tensor[BENCH_OUTPUT].data, *y = moves_y ? c->spare : output;
    void *x = moves_x ? c->spare : tensor[BENCH_X].data,
         *dy = moves_dy ? c->spare : tensor[BENCH_DY].data;
    c->first_timed = backward ? REORDER_DY : REORDER_X;
    return start(c, REORDER_X, tensor[BENCH_X].data, NULL, x) &&
           start(c, ADD, x, tensor[BENCH_RESIDUAL].data, tensor[BENCH_SUM].data) &&
           start(c, FORWARD, adds ? tensor[BENCH_SUM].data : x, NULL, y) &&
           start(c, ACTIVATION, y, NULL, y) && start(c, REORDER_Y, y, NULL, output) &&
           start(c, REORDER_DY, tensor[BENCH_DY].data, NULL, dy) &&
           start(c, BACKWARD, x, dy, output);
}

static call *prepare(const bench_problem *problem, int way) {
    const bench_case *spec = &problem->spec;
    if (spec->options & (BENCH_MASKED | BENCH_DY_BROADCAST)) return NULL;
    call *c = bench_allocate_or_exit(1, sizeof *c);
    bool quantized = bench_is_quantized(spec->dtype);
    *c = (call){.problem = problem,
                .mean = bench_allocate_or_exit((size_t)problem->groups, sizeof *c->mean),
                .var = bench_allocate_or_exit((size_t)problem->groups, sizeof *c->var)};
    c->flags = (problem->tensor[BENCH_GAMMA].data || quantized ? dnnl_use_scale : 0) |
               (problem->tensor[BENCH_BETA].data || quantized ? dnnl_use_shift : 0) |
               (spec->phase == BENCH_INFER ? dnnl_use_global_stats : 0) |
               (spec->layer == BENCH_RMS ? dnnl_rms_norm : 0);
    if (bench_fold(problem, &c->parameters) &&
        succeeds(dnnl_engine_create(&c->engine, dnnl_cpu, 0)) &&
        succeeds(dnnl_stream_create(&c->stream, c->engine, dnnl_stream_default_flags)) &&
        describe_data(c) &&
        (spec->activation ? describe_activated(c, way)
                          : succeeds(describe_forward(c, c->flags, NULL))) &&
        (spec->phase != BENCH_BACKWARD || succeeds(describe_backward(c))) && start_all(c)) {
        bench_unfold_gradients(&c->parameters, problem);
        return c;
    }
    contender_release(c);
    return NULL;
}

static double least_of_three(call *c) {
    double least = INFINITY;
    for (int i = 0; c && i < 3; i++) {
        double begin = timing_now();
        contender_run(c);
        least = fmin(least, timing_now() - begin);
    }
    return least;
}

/* oneDNN takes its thread count from OMP_NUM_THREADS. */
void *contender_prepare(const bench_problem *problem, int threads) {
    (void)threads;
    int best_way = AFTERWARDS;
    double best = INFINITY;
    for (int way = 0; problem->spec.activation && way < WAYS; way++) {
        call *c = prepare(problem, way);
        double seconds = least_of_three(c);
        if (c) contender_release(c);
        if (seconds < best) best_way = way;
        best = fmin(best, seconds);
    }
    bench_clear_outputs(problem);
    return prepare(problem, best_way);
}

void contender_run(void *prepared) {
    const call *c = prepared;
    for (const step *s = c->steps + c->first_timed; s < c->steps + STEPS; s++)
        if (s->primitive)
            dnnl_primitive_execute(s->primitive, c->stream, s->argument_count, s->arguments);
}

static void release_step(const step *s) {
    for (int i = 0; i < s->argument_count; i++) dnnl_memory_destroy(s->arguments[i].memory);
    dnnl_primitive_destroy(s->primitive);
    dnnl_primitive_desc_destroy(s->description);
}

void contender_release(void *prepared) {
    call *c = prepared;
    for (int which = 0; which < STEPS; which++) release_step(&c->steps[which]);
    bench_release_folded(&c->parameters);
    dnnl_memory_desc_destroy(c->data);
    dnnl_stream_destroy(c->stream);
    dnnl_engine_destroy(c->engine);
    free(c->mean);
    free(c->var);
    free(c->spare);
    free(c);
}
