/* What the layers for AVX2 and AVX-512 share: stores past the cache. */
#ifndef NORMKIT_CPU_SIMD_X86_H
#define NORMKIT_CPU_SIMD_X86_H

#include <immintrin.h>

/* GCC would shuffle the pieces, and going back and forth between two lines costs a twentieth. */
INLINE void stream_in_order(void *to, __m128i v) {
    _mm_stream_si128(to, v);
    __asm__ volatile("" ::: "memory");
}

INLINE void reg_stream_16(void *to, const void *from) {
    stream_in_order(to, _mm_loadu_si128(from));
}

INLINE void reg_stream_fence(void) { _mm_sfence(); }

#endif
