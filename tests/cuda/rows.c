/* The rows kernels in each type and form, with each size of team, held to the oracle. Every case
 * must reach them, and keep its bits when its pointers lose their alignment. */
#include "fixture.h"
#include "harness.h"
#include "loops.h"

typedef enum usage {
    TRAINING,
    MIXED_ROWS, /* Most are doubtful, or summed twice. */
    RESIDUAL_IN_PLACE,
    RESIDUAL_ADDED_AGAIN,
    OWN_PARAMETERS,
    NO_PARAMETERS,
    PARAMETERS_PER_SAMPLE,
    OTHER_STATISTICS,
    USAGES
} usage;

static void adapt(scenario *s, usage use) {
    operand *o = s->operands;
    switch (use) {
    case MIXED_ROWS: s->mixed = true; break;
    case RESIDUAL_IN_PLACE:
        o[RESIDUAL] = o[SUM] = o[DSUM] = o[X];
        s->op.flags |= NORMKIT_GAMMA_PLUS_ONE;
        s->overwrites[SUM] = RESIDUAL;
        s->overwrites[Y] = X;
        s->overwrites[DX] = case_seed() % 2 ? DY : DSUM;
        s->from_sum = s->mixed = true;
        break;
    case RESIDUAL_ADDED_AGAIN:
        o[RESIDUAL] = o[DSUM] = o[X];
        o[X].layout = PADDED;
        break;
    case OWN_PARAMETERS:
        o[GAMMA].dtype = o[BETA].dtype = o[DGAMMA].dtype = o[DBETA].dtype = o[X].dtype;
        s->accumulate = NORMKIT_ACCUMULATE_DGAMMA;
        s->center = 5;
        break;
    case NO_PARAMETERS: drop_parameters(s); break;
    case PARAMETERS_PER_SAMPLE:
        o[GAMMA] = o[DGAMMA] = (operand){o[GAMMA].dtype, DENSE, FULL_RANK, 1U << 1};
        break;
    case OTHER_STATISTICS:
        o[SAVED_MEAN].dtype = o[SAVED_VAR].dtype = o[SAVED_RSTD].dtype = NORMKIT_F32;
        s->recall = (recall)(FROM_VAR + case_seed() % 3);
        s->op.eps_mode = (normkit_eps_mode)(case_seed() / 3 % 3);
        s->op.eps = 0.25;
        break;
    default: break;
    }
}

enum { GATE_FIRST = 1, GATE_LAST = 2, SCALED = 4 };

static void extend(scenario *s, int steps) {
    operand *o = s->operands;
    rng r = rng_of(case_seed(), 1);
    if (steps & (GATE_FIRST | GATE_LAST)) o[GATE] = o[DGATE] = o[X];
    if (steps & GATE_FIRST) s->op.flags |= NORMKIT_GATE_FIRST;
    if (random_chance(&r, 25)) s->gate_spread = 40;
    if (random_chance(&r, 30)) {
        s->op.flags |= NORMKIT_GATE_SIGMOID;
        if (random_chance(&r, 50)) s->gate_spread = 1e30; /* Infinite in f16. */
    }
    if (steps & SCALED) {
        const normkit_dtype types[] = {NORMKIT_S8, NORMKIT_F8_E4M3FN, NORMKIT_F8_E5M2};
        o[Y].dtype = types[random_below(&r, COUNT_OF(types))];
        o[Y_SCALE].dtype = NORMKIT_F32;
        s->overwrites[Y] = NO_ROLE;
        drop_backward(s);
    }
}

static void check_rows(layer kind, normkit_dtype dtype, int64_t rows, int64_t packs, usage use,
                       int steps) {
    int64_t width = packs * 16 / (int64_t)normkit_dtype_size(dtype);
    scenario s = training_scenario(kind, dtype, DENSE, 3, (const int64_t[]){2, rows, width});
    if (kind != LAYER) s.operands[BETA].dtype = s.operands[DBETA].dtype = NORMKIT_ABSENT;
    adapt(&s, use);
    if (steps) extend(&s, steps);
    s.placement = ALIGNED;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    EXPECT(forward_loop(s.op, forward_args_of(f)) == ROWS_LOOP);
    EXPECT(steps & SCALED || backward_loop(s.op, backward_args_of(f)) == ROWS_LOOP);
    check_fixture(&tested_backend, f);

    s.placement = UNALIGNED;
    fixture *loose = fixture_make(&s);
    run_fixture(&tested_backend, loose);
    expect_same_outputs(f, loose, "unaligned");
    fixture_free(loose);
    fixture_free(f);
}

/* y is gamma, and its scale is 1. `least` is the type's smallest positive value. */
static void check_ties(normkit_dtype type, float tie, float above, float least) {
    describe_case("ties in %s", normkit_dtype_name(type));
    const float x[] = {1, 1, 1, 1}, gamma[] = {(float)largest_of(type), tie, -tie, least / 2};
    uint8_t q[4];
    float scale = 0;
    normkit_op op = normkit_rms_norm();
    op.eps = 0;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_matrix(x, NORMKIT_F32, 1, 4),
                                 .y = normkit_matrix(q, type, 1, 4),
                                 .gamma = normkit_vector(gamma, NORMKIT_F32, 4),
                                 .y_scale = normkit_vector(&scale, NORMKIT_F32, 1)};
    EXPECT(tested_backend.forward(op, &args, NULL) == NORMKIT_OK && scale == 1);
    EXPECT(load(&args.y, 1) == above && load(&args.y, 2) == -above && load(&args.y, 3) == least);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    const normkit_dtype types[] = {NORMKIT_F32, NORMKIT_F16, NORMKIT_BF16};
    const layer kinds[] = {LAYER, RMS, L2};
    /* The rows of a sample, and their packs: teams of 1 to 32 threads, then of 2 to 6 warps. */
    const int64_t sizes[][2] = {{70, 1}, {9, 2},   {41, 3},  {37, 13}, {21, 24}, {9, 50},
                                {7, 96}, {5, 128}, {5, 129}, {2, 300}, {3, 448}, {2, 641}};
    int turn = 0;
    for (int type = 0; type < COUNT_OF(types); type++) {
        for (int kind = 0; kind < COUNT_OF(kinds); kind++, turn++) {
            const int extensions[] = {GATE_FIRST, GATE_LAST, SCALED, GATE_FIRST | SCALED,
                                      GATE_LAST | SCALED};
            for (int size = 0; size < COUNT_OF(sizes); size++) {
                for (int i = 0; i < COUNT_OF(extensions); i++) {
                    bool always = (turn + 5 * i) % COUNT_OF(sizes) == size;
                    if (always ? next_case() : next_sampled_case())
                        check_rows(kinds[kind], types[type], sizes[size][0], sizes[size][1],
                                   (usage)((turn + i + size) % USAGES), extensions[i]);
                }
                for (usage use = TRAINING; use < USAGES; use++) {
                    /* At any effort, each kernel meets four sizes, and each usage some kernels. */
                    bool always = (size + turn) % 3 == 0 && (size / 3 + turn) % USAGES == (int)use;
                    if (always ? next_case() : next_sampled_case())
                        check_rows(kinds[kind], types[type], sizes[size][0], sizes[size][1], use,
                                   0);
                }
            }
        }
        /* The most warps that a team has, and teams that take several rows in turn. */
        if (next_case()) check_rows(RMS, types[type], 1, type ? 1100 : 2048, TRAINING, 0);
        if (next_sampled_case()) check_rows(LAYER, types[type], 700, 129, MIXED_ROWS, 0);
    }
    if (next_case()) check_ties(NORMKIT_F8_E4M3FN, 17, 18, 0x1p-9F);
    if (next_case()) check_ties(NORMKIT_F8_E5M2, 18, 20, 0x1p-16F);
    return finish_tests();
}
