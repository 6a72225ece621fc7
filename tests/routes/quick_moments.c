/* Backward's quick way from saved moments to statistics, against the steps that serve any. */
#include "quick_moments.h"

#include "checked.h"
#include "harness.h"

#include <math.h>
#include <string.h>

enum { LENGTH = 70, LEAST_GROUPS = 16, MOST_GROUPS = 31, ELEMENTS = LENGTH * MOST_GROUPS };

/* One group's data, and what is then done to its record. */
typedef struct oddity {
    const char *name;
    double center, spread, eps;
    bool is_plain;
    normkit_moments added;
} oddity;

static const oddity oddities[] = {
    {"ordinary", 0, 1, 1e-5, .is_plain = true},
    {"all zeros", 0, 0, 1e-5, .is_plain = true},
    {"merged from parts", 0, 1, 0, true, {.count = 9, .squares_lo = 1e-3}},
    {"masked away", 0, 0, 1e-5, true, {.count = -LENGTH}},
    {"all zeros, with no eps", 0, 0, 0, .is_plain = false},
    {"all zeros, with a tiny eps", 0, 0, 1e-40, .is_plain = false},
    {"tiny", 0, 1e-14, 1e-5, .is_plain = false},
    {"subnormal", 0, 0, 1e-5, false, {.squares_lo = 1e-310}},
    {"wide", 0, 3e12, 1e-5, .is_plain = false},
    {"flat and far", 1e30, 0, 1e-5, .is_plain = false},
    {"NaN", NAN, 1, 1e-5, .is_plain = false},
    {"scaled", 0, 1, 1e-5, false, {.exponent = 3}},
    {"scaled down", 0, 1, 1e-5, false, {.exponent = -3}}};

typedef struct gradients {
    float dx[ELEMENTS], dgamma[LENGTH];
} gradients;

/* Batch norm's groups are columns, and the others' are rows. */
static normkit_op op_of(int subject) {
    const normkit_op ops[] = {normkit_batch_norm(), normkit_layer_norm(), normkit_rms_norm(),
                              normkit_l2_norm()};
    return ops[subject];
}

/* With `lends_mean`, the moments are layer norm's, whatever the layer. */
static void check_backward(int subject, const oddity *odd, bool lends_mean) {
    describe_case("layer %d, with a group that is %s%s", subject, odd->name,
                  lends_mean ? ", and layer norm's moments" : "");
    rng r = rng_of(case_seed(), 0);
    bool by_column = subject == 0, centered = subject < 2;
    int groups = LEAST_GROUPS + random_below(&r, MOST_GROUPS - LEAST_GROUPS + 1);
    int odd_index = random_chance(&r, 50) ? groups - 1 : random_below(&r, groups);
    double offset = random_chance(&r, 50) ? 30 : 0;
    float x[ELEMENTS], dy[ELEMENTS], gamma[LENGTH];
    for (int i = 0; i < LENGTH * groups; i++) {
        int group = by_column ? i % groups : i / LENGTH;
        double bell = random_bell(&r);
        x[i] = (float)(group == odd_index ? odd->center + odd->spread * bell
                                          : bell + (group % 5 ? 0 : offset));
        dy[i] = (float)random_bell(&r);
    }
    for (int i = 0; i < LENGTH; i++) gamma[i] = (float)random_bell(&r);

    normkit_op op = op_of(subject);
    op.eps = odd->eps;
    op.eps_mode = (normkit_eps_mode)random_below(&r, 3);
    normkit_moments moments[MOST_GROUPS];
    int columns = by_column ? groups : LENGTH;
    const normkit_forward_args forward = {
        .size = sizeof forward,
        .x = normkit_matrix(x, NORMKIT_F32, by_column ? LENGTH : groups, columns),
        .saved.moments = normkit_moments_view(moments, groups)};
    EXPECT(normkit_forward(lends_mean ? normkit_layer_norm() : op, &forward, NULL) == NORMKIT_OK);
    moments[odd_index].count += odd->added.count;
    moments[odd_index].squares_lo += odd->added.squares_lo;
    moments[odd_index].exponent += odd->added.exponent;
    for (int i = 0; centered && i < groups; i++) moments[i].mean_lo = moments[i].mean_hi * 1e-6;

    gradients both[2];
    memset(both, 0, sizeof both);
    normkit_backward_args args = {.size = sizeof args,
                                  .x = forward.x,
                                  .dy = forward.x,
                                  .dx = forward.x,
                                  .gamma = normkit_vector(gamma, NORMKIT_F32, columns),
                                  .saved = forward.saved};
    args.dy.data = dy;
    const normkit_context one_thread = {.size = sizeof one_thread, .threads = 1};
    plain_readings = 0;
    for (int general = 0; general < 2; general++) {
        args.dx.data = both[general].dx;
        args.dgamma = normkit_vector(both[general].dgamma, NORMKIT_F32, columns);
        feigned_moments = general ? NEVER_QUICK : COUNTED;
        EXPECT(normkit_backward(op, &args, &one_thread) == NORMKIT_OK);
    }
    feigned_moments = AS_ROUTED;
    EXPECT(memcmp((char *)&both[0], (char *)&both[1], sizeof *both) == 0);
    bool is_quick = has_rows_kernels(NORMKIT_F32) && odd->is_plain && (centered || !lends_mean);
    EXPECT(plain_readings == is_quick);
}

void check_quick_moments(void) {
    for (int subject = 0; subject < 4; subject++)
        for (int i = 0; i < COUNT_OF(oddities); i++)
            for (int draw = 0; draw < 6; draw++)
                if (draw < 2 ? next_case() : next_sampled_case())
                    check_backward(subject, &oddities[i], subject > 1 && draw % 2);
}
