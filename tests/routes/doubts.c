/* Real data must not leave the rows kernels in doubt. */
#include "doubts.h"

#include "checked.h"
#include "harness.h"

#include <inttypes.h>
#include <math.h>

typedef enum data {
    CENTERED,
    OFFSET,
    RECTIFIED,
    PIXELS,
    PADDED_X,
    PADDED_DY,
    BALANCED,
    EXTREME,
    DATA
} data;

static double x_of(site *at, const void *settings) {
    double bell = random_bell(&at->r);
    switch (*(const data *)settings) {
    case OFFSET: return bell + 0.1 * (double)at->group;
    case RECTIFIED: return fmax(bell, 0);
    case PIXELS: return round(128 + 40 * bell);
    case BALANCED: return round(64 * bell) + (double)(at->position % 2) * 1000;
    case PADDED_X: return at->group % 3 ? bell : 0;
    case EXTREME: return at->group == 7 ? INFINITY : bell;
    default: return bell;
    }
}

static double padded_dy(site *at, const void *unused) {
    (void)unused;
    return at->group % 3 ? random_bell(&at->r) : 0;
}

/* It sums to exactly 0, as a softmax's gradient may. */
static double balanced_dy(site *at, const void *unused) {
    (void)unused;
    return at->position % 2 ? -1 : 1;
}

/* If real data went to the general path, it would be slow, and the oracle would not see the rest.
 */
static void check_data(layer kind, normkit_dtype type, int64_t width, data values) {
    static const char *const names[DATA] = {"centered", "offset",    "rectified", "pixels",
                                            "padded-x", "padded-dy", "balanced",  "extreme"};
    scenario s = scenario_with_groups(kind, type, DENSE, 35, width);
    s.name = names[values];
    s.threads = 1;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    fill_groups(f, X, x_of, &values);
    if (values == BALANCED) {
        fill_groups(f, DY, balanced_dy, NULL);
        fill(view_of(f, GAMMA), 1);
    }
    if (values == PADDED_DY) fill_groups(f, DY, padded_dy, NULL);
    general_writes = 0;
    run_fixture(&tested_backend, f);
    /* One row, in each direction. */
    int64_t expected = values == EXTREME ? DIRECTIONS : 0;
    if (general_writes != expected)
        fail("%" PRId64 " runs of rows were in doubt, not %" PRId64, general_writes, expected);
    fixture_free(f);
}

void check_doubts(void) {
    const int64_t widths[] = {8, 40, 72, 768};
    for (int type = 0; type < FLOAT_TYPES; type++)
        for (data values = CENTERED; values < DATA && has_rows_kernels(float_types[type]); values++)
            for (int i = 0; i < 2 * COUNT_OF(widths); i++)
                if (next_sampled_case())
                    check_data(i % 2 ? RMS : LAYER, float_types[type], widths[i / 2], values);
}
