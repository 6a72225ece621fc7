/* The kernels that serve every stored type. Compiled once for each instruction set. */
#include "cpu/kernels/coefficients.h"
#include "cpu/kernels/convert.h"
#include "cpu/kernels/groups.h"
#include "cpu/kernels/masks.h"
#include "cpu/kernels/quick_z.h"
#include "plan/features.h"

#if NORMKIT_TUNED
#include "cpu/kernels/quick_moments.h"
#include "cpu/kernels/settle_backward.h"
#include "cpu/kernels/settle_forward.h"
#include "cpu/kernels/short_rows.h"
#endif

static void fence(void) { reg_stream_fence(); }

const struct common_kernels TABLE_NAME(NORMKIT_ISA, common) = {
    .convert = convert,
    .count_unmasked = count_unmasked,
    .end_rows = end_rows,
    .collapse = collapse,
    .add_totals = add_totals,
    .weigh_totals = FOR_BACKWARD(weigh_totals),
    .settle = settle,
    .derive = derive,
    .narrow_groups = narrow_groups,
    .z_coefficients = z_coefficients,
    .dx_coefficients = FOR_BACKWARD(dx_coefficients),
    .given_z = given_z,
    .blend = blend,
    .all_fit_f32 = FOR_BACKWARD(all_fit_f32),
    .average_gradients = FOR_BACKWARD(average_gradients),
#if NORMKIT_TUNED
    .prepare_lone = prepare_lone,
    .measured_z = measured_z,
    .read_plain_moments = FOR_BACKWARD(read_plain_moments),
    .store_scaled = NORMKIT_WITH_Y_SCALE ? store_scaled : NULL,
    .move_parts = FOR_BACKWARD(move_parts),
    .is_all_zeros = is_all_zeros,
    .normalize_rows = normalize_rows,
    .differentiate_rows = FOR_BACKWARD(differentiate_rows),
    .differentiate_short_rows = FOR_BACKWARD(differentiate_short_rows),
    .longest_short_row = LONGEST_SHORT_ROW,
    .lanes = LANES,
#endif
#if REG_TRANSPOSES
    .columns_to_rows = columns_to_rows,
#endif
    .stream_moments = stream_moments,
    .fence = fence,
};
