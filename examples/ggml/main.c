/* Runs RMS, layer and group norm in ggml's graphs, by ggml's operators and by normkit's, and checks
 * that they agree. Given a number of threads, it also times both on that many. */
#include "../example.h"
#include "operator.h"

#include <ggml-cpu.h>

enum { GROUPS = 32, MOST_TOKENS = 512, MOST_IMAGES = 2, ROUNDS = 15 };
static const float eps = 1e-5F;

typedef enum layer { RMS, LAYER, GROUP } layer;
static const char *const names[] = {"RMS", "layer", "group"};

typedef struct problem {
    layer kind;
    int64_t shape[4]; /* (rows, width) or (rows, C, H, W). */
} problem;

static const problem problems[] = {
    {RMS, {1, 576}},   {RMS, {1, 4096}},    {RMS, {32, 128}},          {RMS, {512, 4096}},
    {LAYER, {1, 768}}, {LAYER, {197, 768}}, {GROUP, {1, 320, 64, 64}}, {GROUP, {2, 1280, 8, 8}}};

typedef struct graph {
    struct ggml_cgraph *nodes;
    struct ggml_tensor *y; /* Of the first layer. */
} graph;

/* One problem, with a graph for each library. */
typedef struct trial {
    layer kind;
    struct ggml_context *memory;
    struct ggml_tensor *x, *gamma, *beta;
    norm_operator norm;
    int layers;
    graph by_ggml, by_normkit;
} trial;

static struct ggml_tensor *add_ggml_norm(const trial *t, struct ggml_tensor *x) {
    struct ggml_tensor *xhat = t->kind == RMS     ? ggml_rms_norm(t->memory, x, eps)
                               : t->kind == LAYER ? ggml_norm(t->memory, x, eps)
                                                  : ggml_group_norm(t->memory, x, GROUPS, eps);
    struct ggml_tensor *y = ggml_mul_inplace(t->memory, xhat, t->gamma);
    return t->beta ? ggml_add_inplace(t->memory, y, t->beta) : y;
}

static struct ggml_tensor *add_normkit_norm(const trial *t, struct ggml_tensor *x) {
    return add_norm(t->memory, &t->norm, x, t->gamma, t->beta);
}

/* A chain of layers, so that starting the workers is a small share of the time. */
static graph build(const trial *t, struct ggml_tensor *add(const trial *, struct ggml_tensor *)) {
    graph g = {ggml_new_graph(t->memory), add(t, t->x)};
    struct ggml_tensor *x = g.y;
    for (int i = 1; i < t->layers; i++) x = add(t, x);
    ggml_build_forward_expand(g.nodes, x);
    return g;
}

static struct ggml_tensor *random_tensor(const trial *t, const int64_t *extents, float low,
                                         float high) {
    struct ggml_tensor *tensor = ggml_new_tensor(t->memory, GGML_TYPE_F32, 4, extents);
    fill(tensor->data, (int)ggml_nelements(tensor), low, high);
    return tensor;
}

static void open_trial(trial *t, const problem *p) {
    const bool is_image = p->kind == GROUP;
    const int64_t *s = p->shape, pixels = is_image ? s[2] * s[3] : 1;
    const size_t bytes = (size_t)(s[0] * s[1] * pixels) * sizeof(float);
    t->kind = p->kind;
    t->layers = bytes < 1 << 15 ? 64 : 2;
    t->memory = ggml_init(
        (struct ggml_init_params){.mem_size = (2 * (size_t)t->layers + 3) * bytes + (1 << 20)});
    const int64_t *data =
        is_image ? (int64_t[]){s[3], s[2], s[1], s[0]} : (int64_t[]){s[1], s[0], 1, 1};
    const int64_t *parameter = is_image ? (int64_t[]){1, 1, s[1], 1} : (int64_t[]){s[1], 1, 1, 1};
    t->x = random_tensor(t, data, -2, 3);
    t->gamma = random_tensor(t, parameter, 0.9F, 1.1F);
    t->beta = p->kind == RMS ? NULL : random_tensor(t, parameter, -0.1F, 0.1F);

    normkit_op op = p->kind == RMS ? normkit_rms_norm()
                    : is_image     ? normkit_group_norm(GROUPS)
                                   : normkit_layer_norm();
    op.eps = eps;
    const int64_t largest[] = {is_image ? MOST_IMAGES : MOST_TOKENS, s[1], s[2], s[3]};
    check(prepare_norm(&t->norm, op, is_image ? 4 : 2, largest, t->beta));
    t->by_ggml = build(t, add_ggml_norm);
    t->by_normkit = build(t, add_normkit_norm);
}

/* Returns the microseconds for each layer, over at least so many in all. */
static double compute(const trial *t, const graph *g, int threads, int64_t microseconds) {
    struct ggml_threadpool_params settings = ggml_threadpool_params_default(threads);
    struct ggml_threadpool *pool = ggml_threadpool_new(&settings);
    struct ggml_cplan plan = ggml_graph_plan(g->nodes, threads, pool);
    plan.work_data = malloc(plan.work_size + 1);
    int64_t start = ggml_time_us(), took, layers = 0;
    do {
        expect_near("ggml's status", ggml_graph_compute(g->nodes, &plan), GGML_STATUS_SUCCESS, 0);
        layers += t->layers;
    } while ((took = ggml_time_us() - start) < microseconds);
    free(plan.work_data);
    ggml_threadpool_free(pool);
    return (double)took / (double)layers;
}

static void compare(const trial *t) {
    compute(t, &t->by_ggml, 1, 0);
    float *got = t->by_normkit.y->data;
    const float *wanted = t->by_ggml.y->data;
    for (int threads = 1; threads <= 3; threads++) {
        for (int64_t i = 0; i < ggml_nelements(t->x); i++) got[i] = NAN;
        compute(t, &t->by_normkit, threads, 0);
        for (int64_t i = 0; i < ggml_nelements(t->x); i++)
            expect_near("y", got[i], wanted[i], 2e-6);
    }
}

/* The best of alternating rounds. */
static void time_both(const trial *t, int threads) {
    double by_ggml = INFINITY, by_normkit = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        by_ggml = fmin(by_ggml, compute(t, &t->by_ggml, threads, 10000));
        by_normkit = fmin(by_normkit, compute(t, &t->by_normkit, threads, 10000));
    }
    printf("; ggml %.2f us, normkit %.2f us, %.1f times as fast", by_ggml, by_normkit,
           by_ggml / by_normkit);
}

int main(int argc, char **argv) {
    char *rest = "";
    const long threads = argc > 1 ? strtol(argv[1], &rest, 10) : 1;
    if (argc > 2 || *rest || threads < 1 || threads > GGML_MAX_N_THREADS) {
        fprintf(stderr, "usage: %s [THREADS], from 1 to %d\n", argv[0], GGML_MAX_N_THREADS);
        return 2;
    }
    printf("normkit uses %s. ggml was built %s AVX2 and %s AVX-512.\n", normkit_isa(),
           ggml_cpu_has_avx2() ? "with" : "without", ggml_cpu_has_avx512() ? "with" : "without");
    for (const problem *p = problems; p < problems + sizeof problems / sizeof *p; p++) {
        static trial t;
        open_trial(&t, p);
        compare(&t);
        printf("%s norm of %d", names[p->kind], (int)p->shape[0]);
        for (int axis = 1; axis < t.norm.rank; axis++) printf("x%d", (int)p->shape[axis]);
        printf(" agrees");
        if (argc > 1) time_both(&t, (int)threads);
        puts("");
        ggml_free(t.memory);
    }
    return 0;
}
