/* The kernels that serve every stored type. Compiled once for each instruction set. */
#include "cpu/kernels/coefficients.h"
#include "cpu/kernels/convert.h"
#include "cpu/kernels/groups.h"
#include "plan/features.h"

static void fence(void) { reg_stream_fence(); }

const struct common_kernels TABLE_NAME(NORMKIT_ISA, common) = {
    .convert = convert,
    .collapse = collapse,
    .add_totals = add_totals,
    .settle = settle,
    .derive = derive,
    .narrow_groups = narrow_groups,
    .forward_coefficients = forward_coefficients,
    .gradient_coefficients = FOR_BACKWARD(gradient_coefficients),
    .all_fit_f32 = FOR_BACKWARD(all_fit_f32),
    .average_gradients = FOR_BACKWARD(average_gradients),
    .fence = fence,
};
