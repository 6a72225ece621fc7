/* Checks of stored records that every backend must pass. */
#include "records.h"

#include "harness.h"

#include <math.h>

void check_moments_serve_rms(const backend *b) {
    describe_case("layer norm's moments in RMS norm");
    double x[] = {1, 7, -14, 2}, y[4] = {0};
    normkit_moments moments[] = {{.count = 2, .mean_hi = 4, .squares_hi = 18},
                                 {.count = 2, .mean_hi = -6, .squares_hi = 128}};
    normkit_op op = normkit_rms_norm();
    op.eps = 0;
    normkit_forward_args args = {.size = sizeof args,
                                 .x = normkit_matrix(x, NORMKIT_F64, 2, 2),
                                 .y = normkit_matrix(y, NORMKIT_F64, 2, 2),
                                 .given.moments = normkit_moments_view(moments, 2)};
    EXPECT(b->forward(op, &args, &(normkit_context){.size = sizeof(normkit_context)}) ==
           NORMKIT_OK);
    EXPECT(fabs(y[0] - 0.2) < 1e-15 && fabs(y[1] - 1.4) < 1e-15);
    EXPECT(fabs(y[2] + 1.4) < 1e-15 && fabs(y[3] - 0.2) < 1e-15);
}
