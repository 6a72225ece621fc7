/* oneDNN as a contender, through its C interface. Only dnnl_primitive_execute is timed. */
#include "contender.h"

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

typedef struct call {
    const bench_problem *problem;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_memory_desc_t data;
    bool as_rows;
    unsigned flags;
    step forward, activation, backward; /* The last two only where they are needed. */
    float *mean, *var;                  /* Measured. */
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

static bool describe_data(call *c) {
    static const dnnl_data_type_t types[] = {[NORMKIT_F32] = dnnl_f32,
                                             [NORMKIT_F64] = dnnl_f64,
                                             [NORMKIT_F16] = dnnl_f16,
                                             [NORMKIT_BF16] = dnnl_bf16};
    const bench_problem *problem = c->problem;
    normkit_view x = problem->tensor[BENCH_X];
    /* MVN of contiguous groups is a layer norm, for which oneDNN has its better kernels. */
    c->as_rows = problem->spec.layer >= BENCH_LAYER ||
                 (problem->spec.layer == BENCH_MVN && !problem->spec.channels_last);
    if (c->as_rows)
        x = normkit_matrix(x.data, x.dtype, problem->groups,
                           bench_elements(&problem->spec) / problem->groups);
    dnnl_dims_t shape = {0}, strides = {0};
    memcpy(shape, x.shape, (size_t)x.rank * sizeof *shape);
    memcpy(strides, x.strides, (size_t)x.rank * sizeof *strides);
    return succeeds(
        dnnl_memory_desc_create_with_strides(&c->data, x.rank, shape, types[x.dtype], strides));
}

static dnnl_status_t describe_forward(call *c, unsigned flags, const_dnnl_primitive_attr_t attr) {
    const bench_case *spec = &c->problem->spec;
    const float eps = (float)c->problem->eps;
    bool training = spec->phase == BENCH_BACKWARD ||
                    (spec->layer == BENCH_BATCH && spec->phase == BENCH_FORWARD);
    dnnl_prop_kind_t kind = training ? dnnl_forward_training : dnnl_forward_inference;
    dnnl_primitive_desc_t *out = &c->forward.description;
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
    const float eps = (float)c->problem->eps;
    dnnl_prop_kind_t kind = c->flags & dnnl_use_scale ? dnnl_backward : dnnl_backward_data;
    dnnl_primitive_desc_t *out = &c->backward.description, hint = c->forward.description;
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
                   &c->activation.description, c->engine, dnnl_forward_inference, algorithm,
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

/* Makes the step's primitive, binds the arguments that it takes, and runs it once. */
static bool start(call *c, step *s, bench_tensor source) {
    if (!s->description) return true;
    const normkit_view *tensor = c->problem->tensor;
    bool given = c->flags & dnnl_use_global_stats;
    const struct {
        int role;
        void *data;
    } offered[] = {{DNNL_ARG_SRC, tensor[source].data},
                   {DNNL_ARG_DST, s == &c->backward ? NULL : tensor[BENCH_OUTPUT].data},
                   {DNNL_ARG_SCALE, tensor[BENCH_GAMMA].data},
                   {DNNL_ARG_SHIFT, s == &c->backward ? NULL : tensor[BENCH_BETA].data},
                   {DNNL_ARG_MEAN, given ? tensor[BENCH_MEAN].data : c->mean},
                   {DNNL_ARG_VARIANCE, given ? tensor[BENCH_VAR].data : c->var},
                   {DNNL_ARG_DIFF_DST, tensor[BENCH_DY].data},
                   {DNNL_ARG_DIFF_SRC, tensor[BENCH_OUTPUT].data},
                   {DNNL_ARG_DIFF_SCALE, tensor[BENCH_DGAMMA].data},
                   {DNNL_ARG_DIFF_SHIFT, tensor[BENCH_DBETA].data}};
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

static call *prepare(const bench_problem *problem, int way) {
    const bench_case *spec = &problem->spec;
    call *c = calloc(1, sizeof *c);
    if (!c) return NULL;
    c->problem = problem;
    c->mean = calloc((size_t)problem->groups, sizeof *c->mean);
    c->var = calloc((size_t)problem->groups, sizeof *c->var);
    c->flags = (problem->tensor[BENCH_GAMMA].data ? dnnl_use_scale : 0) |
               (problem->tensor[BENCH_BETA].data ? dnnl_use_shift : 0) |
               (spec->phase == BENCH_INFER ? dnnl_use_global_stats : 0) |
               (spec->layer == BENCH_RMS ? dnnl_rms_norm : 0);
    if (c->mean && c->var && succeeds(dnnl_engine_create(&c->engine, dnnl_cpu, 0)) &&
        succeeds(dnnl_stream_create(&c->stream, c->engine, dnnl_stream_default_flags)) &&
        describe_data(c) &&
        (spec->activation ? describe_activated(c, way)
                          : succeeds(describe_forward(c, c->flags, NULL))) &&
        (spec->phase != BENCH_BACKWARD || succeeds(describe_backward(c))) &&
        start(c, &c->forward, BENCH_X) && start(c, &c->activation, BENCH_OUTPUT) &&
        start(c, &c->backward, BENCH_X))
        return c;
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
    const step *first = c->backward.primitive ? &c->backward : &c->forward, *then = &c->activation;
    dnnl_primitive_execute(first->primitive, c->stream, first->argument_count, first->arguments);
    if (then->primitive)
        dnnl_primitive_execute(then->primitive, c->stream, then->argument_count, then->arguments);
}

static void release_step(const step *s) {
    for (int i = 0; i < s->argument_count; i++) dnnl_memory_destroy(s->arguments[i].memory);
    dnnl_primitive_destroy(s->primitive);
    dnnl_primitive_desc_destroy(s->description);
}

void contender_release(void *prepared) {
    call *c = prepared;
    release_step(&c->forward);
    release_step(&c->activation);
    release_step(&c->backward);
    dnnl_memory_desc_destroy(c->data);
    dnnl_stream_destroy(c->stream);
    dnnl_engine_destroy(c->engine);
    free(c->mean);
    free(c->var);
    free(c);
}
