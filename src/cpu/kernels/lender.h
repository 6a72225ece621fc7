/* AVX-512's BF16 extension does nothing for most loops that store no bf16, so its unit borrows
 * those from the one without it. */
#ifndef NORMKIT_CPU_KERNELS_LENDER_H
#define NORMKIT_CPU_KERNELS_LENDER_H

#include "cpu/kernels/vector.h"

#if REG_HAS_BF16
#define LENDER TABLE_NAME(avx512, NORMKIT_UNIT)
#else
#define LENDER TABLE_NAME(NORMKIT_ISA, NORMKIT_UNIT)
#endif
extern const struct typed_kernels LENDER;

#endif
