/* A gamma with gaps sends the same call through the passes, and the bits must be the same. */
#include "short_columns.h"

#include "harness.h"
#include "probe.h"
#include "random.h"

#include <math.h>
#include <string.h>

enum { MOST_FUSED_ROWS = 15, MOST_ROWS = 16, LEAST_COLUMNS = 128, MOST_COLUMNS = 700, PADDING = 3 };

typedef struct outputs {
    float y[MOST_ROWS * (MOST_COLUMNS + PADDING)], running[2][MOST_COLUMNS];
    normkit_moments moments[MOST_COLUMNS];
} outputs;

static float x[MOST_ROWS * MOST_COLUMNS], gammas[2][2 * MOST_COLUMNS], beta[MOST_COLUMNS];
static outputs results[2];

/* Sizes far apart make the order of a sum show. The signs keep a mean from dwarfing its spread. */
static void draw_inputs(rng *r, int rows, int columns, const float *odd) {
    int odd_column = random_below(r, columns);
    for (int column = 0; column < columns; column++) {
        bool is_odd = odd && column == odd_column;
        for (int row = 0; row < rows; row++) {
            float value = ldexpf((float)random_bell(r), row ? -random_below(r, 40) : 0);
            if (row < 2) value = copysignf(value, row ? -1 : 1);
            x[row * columns + column] = is_odd ? value * odd[1] + odd[0] : value;
        }
        /* Far enough off center to need a pivot. */
        float offset = column % 5 == 0 && !is_odd ? 20 * x[column] : 0;
        for (int row = 0; row < rows; row++) x[row * columns + column] += offset;
        gammas[0][column] = gammas[1][2 * column] = is_odd ? odd[2] : (float)random_bell(r);
        beta[column] = is_odd ? 0 : (float)random_bell(r);
    }
}

void check_short_columns(int rows, const float *odd) {
    rng r = rng_of(case_seed(), 0);
    int columns =
        odd ? LEAST_COLUMNS + random_below(&r, MOST_COLUMNS - LEAST_COLUMNS) : 5 * LEAST_COLUMNS;
    describe_case("training on %d rows of %d", rows, columns);
    draw_inputs(&r, rows, columns, odd);
    const normkit_activation activations[] = {normkit_activation_of(NORMKIT_NO_ACTIVATION),
                                              normkit_activation_of(NORMKIT_RELU),
                                              normkit_clamp(-0.3, 0.7)};
    normkit_op op = normkit_batch_norm();
    op.activation = activations[random_below(&r, COUNT_OF(activations))];
    if (odd && random_chance(&r, 50)) op.eps = 0;
    op.eps_mode = (normkit_eps_mode)random_below(&r, 3);
    if (random_chance(&r, 50)) op.flags |= NORMKIT_BIASED_RUNNING_VAR;
    bool skips_nonfinite = odd && random_chance(&r, 20);
    if (skips_nonfinite) op.flags |= NORMKIT_SKIP_NONFINITE;
    bool in_place = random_chance(&r, 50);
    int left_out = random_below(&r, 6);

    for (int by_passes = 0; by_passes < 2; by_passes++) {
        outputs *out = memset(&results[by_passes], 0x3e, sizeof *results);
        if (in_place) memcpy(out->y, x, sizeof x);
        normkit_forward_args args = {
            .size = sizeof args,
            .x = normkit_matrix(in_place ? out->y : x, NORMKIT_F32, rows, columns),
            .y = normkit_matrix(out->y, NORMKIT_F32, rows, columns),
            .gamma = normkit_vector(gammas[by_passes], NORMKIT_F32, columns),
            .beta = normkit_vector(beta, NORMKIT_F32, columns)};
        args.gamma.strides[0] += by_passes;
        if (!in_place) args.y.strides[0] += PADDING;
        if (left_out != 0)
            args.running_mean = normkit_vector(out->running[0], NORMKIT_F32, columns);
        if (left_out != 1) args.running_var = normkit_vector(out->running[1], NORMKIT_F32, columns);
        if (left_out != 2) args.saved.moments = normkit_moments_view(out->moments, columns);
        bool fused = !by_passes && has_rows_kernels(NORMKIT_F32) && rows <= MOST_FUSED_ROWS &&
                     !skips_nonfinite;
        EXPECT(probe_route((probed_call){op, &args, NULL}).short_columns == fused);
        general_writes = 0;
        EXPECT(normkit_forward(op, &args, NULL) == NORMKIT_OK);
        if (!odd) EXPECT((general_writes == 0) == fused);
    }
    EXPECT(memcmp((char *)&results[0], (char *)&results[1], sizeof *results) == 0);
}
