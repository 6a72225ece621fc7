/* A row that is run alone, by its own kernels, gets the bits that it gets among many. */
#include "fixture.h"
#include "harness.h"
#include "prepared.h"

#include <fenv.h>
#include <math.h>

/* More than are ever taken one by one. */
enum { ROWS = 40 };

static int rounding;

/* The means lie on both sides of each limit on the sums, in deviations. */
static double value_at(site *at, const void *settings) {
    static const double means[] = {0, 0.1, 0.3, 0.55, 0.6, 0.69, 0.72, 1.9, 2.1, 2.9, 3.1, 100};
    double extreme = *(const double *)settings, bell = random_bell(&at->r);
    bool is_last = at->position + 1 == at->group_size;
    switch (at->group) {
    case 3: return 0;
    case 7: return bell * extreme;
    case 11: return bell / extreme;
    case 15: return is_last ? NAN : bell;
    /* A mean of just 0, whose sign shows where x is -0. */
    case 19: return at->position < 2 ? 1 - 2 * (double)at->position : -0.0;
    default: return (bell + means[at->group % COUNT_OF(means)]) * (double)(1 + at->group % 7);
    }
}

static double nothing_at(site *at, const void *settings) {
    (void)settings;
    return at->group % 4 == 3 ? -0.0 : random_bell(&at->r) / 8;
}

static normkit_status all_at_once(normkit_op op, const normkit_forward_args *args,
                                  const normkit_context *context) {
    fesetround(rounding);
    normkit_status status = normkit_forward(op, args, context);
    fesetround(FE_TONEAREST);
    return status;
}

static void *row_of(const normkit_view *view, int64_t row) {
    return view->dtype ? element_at(view, row * view->strides[0]) : NULL;
}

/* The first rows go one at a time, as a decoder's steps, and the others four. Some go in parts. */
static normkit_status one_by_one(normkit_op op, const normkit_forward_args *args,
                                 const normkit_context *context) {
    fesetround(rounding);
    prepared_call call = prepare_call(op, args, NULL);
    normkit_status status = NORMKIT_OK;
    for (int64_t row = 0; row < ROWS && !status; row += call.rows) {
        call.rows = row < ROWS - 16 ? 1 : 4;
        call.forward.x = row_of(&args->x, row);
        call.forward.y = row_of(&args->y, row);
        call.forward.residual = row_of(&args->residual, row);
        call.forward.sum = row_of(&args->sum, row);
        int32_t parts = (call.rows > 1 ? row % 8 : row % 3 == 1) ? 3 : 1;
        for (int32_t part = 0; part < parts && !status; part++)
            status = run_call(&call, part, parts, row % 5 == 4 ? context : NULL);
    }
    fesetround(FE_TONEAREST);
    return status;
}

static scenario draw_scenario(layer kind, normkit_dtype type, int64_t length) {
    rng r = rng_of(case_seed(), 0);
    scenario s = training_scenario(kind, type, random_chance(&r, 30) ? PADDED : DENSE, 2,
                                   (const int64_t[]){ROWS, length});
    drop_backward(&s);
    operand *o = s.operands;
    o[SAVED_MOMENTS].dtype = NORMKIT_ABSENT;
    s.threads = 1;
    s.placement = (placement)random_below(&r, PLACEMENTS);
    if (random_chance(&r, 40)) o[GAMMA].dtype = type;
    o[BETA].dtype = random_chance(&r, kind == LAYER ? 60 : 20) ? o[GAMMA].dtype : NORMKIT_ABSENT;
    if (random_chance(&r, 20)) o[GAMMA].dtype = NORMKIT_ABSENT;
    if (random_chance(&r, 20)) s.op.flags |= NORMKIT_GAMMA_PLUS_ONE;
    if (random_chance(&r, 20)) s.op.eps_mode = random_below(&r, 3);
    if (random_chance(&r, 30)) s.op.eps = random_below(&r, 3) * 0.4;
    if (random_chance(&r, 40)) o[RESIDUAL] = o[X];
    if (o[RESIDUAL].dtype && random_chance(&r, 70)) o[SUM] = o[X];
    if (o[SUM].dtype && random_chance(&r, 50)) s.overwrites[SUM] = RESIDUAL;
    if (random_chance(&r, 30)) s.overwrites[Y] = X;
#ifdef FE_UPWARD
    static const int modes[] = {FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
#else
    static const int modes[] = {FE_TONEAREST};
#endif
    rounding = random_chance(&r, 20) ? modes[random_below(&r, COUNT_OF(modes))] : FE_TONEAREST;
    return s;
}

static void check_length(layer kind, normkit_dtype type, int64_t length) {
    scenario s = draw_scenario(kind, type, length);
    describe_scenario(&s);
    const backend ways[] = {{.forward = all_at_once}, {.forward = one_by_one}};
    fixture *runs[2];
    for (int way = 0; way < 2; way++) {
        runs[way] = fixture_make(&s);
        fill_groups(runs[way], X, value_at, &(double){type == NORMKIT_F16 ? 1e4 : 1e25});
        if (s.operands[RESIDUAL].dtype) fill_groups(runs[way], RESIDUAL, nothing_at, NULL);
        /* When rounding down, adding -0 would change its sign. */
        if (s.operands[GAMMA].dtype) store(view_of(runs[way], GAMMA), 0, 0);
        run_fixture(&ways[way], runs[way]);
    }
    expect_same_outputs(runs[0], runs[1], "one by one");
    fixture_free(runs[0]);
    fixture_free(runs[1]);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    static const layer kinds[] = {RMS, LAYER, RMS, LAYER, L2};
    static const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_F32, NORMKIT_BF16, NORMKIT_F16};
    /* Kernels change at 1 to 8 and 16 steps, of 8, 16 or 32 elements, and where batches end. */
    static const int64_t edges[] = {2,  8,   16,  24,  32,  40,  48,  56,   64,  80,
                                    96, 128, 160, 256, 320, 512, 576, 1024, 1120};
    for (int edge = 0; edge < COUNT_OF(edges); edge++)
        for (int64_t length = edges[edge] - 1; length <= edges[edge] + 1; length++)
            for (int i = 0; i < COUNT_OF(kinds) * COUNT_OF(types); i++)
                if (next_sampled_case())
                    check_length(kinds[i % COUNT_OF(kinds)], types[i / COUNT_OF(kinds)], length);
    return finish_tests();
}
