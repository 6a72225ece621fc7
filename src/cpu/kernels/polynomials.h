/* The coefficients for elementary.h, highest power first, as fit_polynomials.py writes them. */
#ifndef NORMKIT_CPU_KERNELS_POLYNOMIALS_H
#define NORMKIT_CPU_KERNELS_POLYNOMIALS_H

#include "cpu/simd/simd.h"

/* clang-format off */
#if NORMKIT_WIDE
static const real decay_terms[] = {
    -0x1.ad597c6691437p-26,
    0x1.28af9ba624bdep-22,
    -0x1.71df48c9d1656p-19,
    0x1.a01997574d311p-16,
    -0x1.a01a0111ca86cp-13,
    0x1.6c16c1855c9b6p-10,
    -0x1.111111112f843p-7,
    0x1.555555555018bp-5,
    -0x1.55555555554b3p-3,
    0x1.000000000000bp-1,
    -0x1.0000000000000p+0,
};
static const real decay_minus_one_terms[] = {
    -0x1.ae6448efe0debp-26,
    0x1.28a27e2d9507bp-22,
    -0x1.71de8e6518a25p-19,
    0x1.a019a6b24a123p-16,
    -0x1.a01a017106008p-13,
    0x1.6c16c17f29c73p-10,
    -0x1.111111111a24fp-7,
    0x1.555555555211dp-5,
    -0x1.5555555555530p-3,
    0x1.0000000000005p-1,
    -0x1.0000000000000p+0,
};
static const real coth_terms[] = {
    0x1.632353731b902p-25,
    -0x1.bbd34085da017p-20,
    0x1.1566aa88e25c2p-14,
    -0x1.6c16c16bbf9adp-9,
    0x1.5555555555502p-3,
    0x1.0000000000000p+1,
};
static const real mills_terms[] = {
    0x1.0f3a2e78f2303p-9,
    -0x1.cc1e5c0946493p-10,
    -0x1.0ba807e1a46dfp-8,
    0x1.425a34ad0ee23p-8,
    0x1.08848d42f5824p-8,
    -0x1.103a90fdc77fbp-7,
    -0x1.48bbc9367039ep-9,
    0x1.8cee9ee5ce688p-7,
    0x1.7ca697f9c889cp-11,
    -0x1.26cbbf33f27f8p-6,
    -0x1.ffa8f0bef7fedp-12,
    0x1.e4a3d7d923e67p-6,
    0x1.17a47929f61f7p-7,
    -0x1.ab825e59fd0f9p-5,
    -0x1.c817197b83a20p-5,
    0x1.ee2760fd9abffp-5,
    0x1.eec4cc3dfe6ddp-3,
    0x1.7dff2bff6a183p-2,
    0x1.8c6dbf2cfc619p-2,
    0x1.373e3a893c278p-2,
    0x1.82b4bb8c94dccp-3,
};
#else
static const real decay_terms[] = {
    -0x1.0fa832p-7F,
    0x1.573a54p-5F,
    -0x1.555a6ap-3F,
    0x1.fffdc6p-2F,
    -0x1.fffff6p-1F,
};
static const real decay_minus_one_terms[] = {
    0x1.6c16a6p-10F,
    -0x1.123cd6p-7F,
    0x1.555652p-5F,
    -0x1.55547ep-3F,
    0x1.fffffep-2F,
    -0x1.000000p+0F,
};
static const real coth_terms[] = {
    0x1.547b5cp-3F,
    0x1.000068p+1F,
};
static const real mills_terms[] = {
    0x1.b34b9ap-6F,
    -0x1.9f7910p-5F,
    -0x1.df9fe2p-5F,
    0x1.ef7d3cp-5F,
    0x1.ef1512p-3F,
    0x1.7dfc9cp-2F,
    0x1.8c6d00p-2F,
    0x1.373e40p-2F,
    0x1.82b4bcp-3F,
};
#endif
/* clang-format on */

#endif
