/* The other units that a typed one calls: its set's common kernels, and a *lender*.
 *
 * AVX-512's BF16 extension does nothing for most loops that store no bf16, so its unit borrows
 * those from the one without it, and some rare ones. */
#ifndef NORMKIT_CPU_KERNELS_LENDER_H
#define NORMKIT_CPU_KERNELS_LENDER_H

#include "cpu/kernels/vector.h"

#if REG_HAS_BF16
#define LENDER TABLE_NAME(avx512, NORMKIT_UNIT)
#define COMMON TABLE_NAME(avx512, common)
#else
#define LENDER TABLE_NAME(NORMKIT_ISA, NORMKIT_UNIT)
#define COMMON TABLE_NAME(NORMKIT_ISA, common)
#endif
#define IS_LENDER (!REG_HAS_BF16 && REG_LANES == 16 && NORMKIT_STORED == NORMKIT_BF16)
extern const struct typed_kernels LENDER;
extern const struct common_kernels COMMON;

#endif
