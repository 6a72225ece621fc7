/* Instructions that CUDA C++ has no name for. The CPU harness takes the plain C++ beside each. */
#ifndef NORMKIT_CUDA_HARDWARE_CUH
#define NORMKIT_CUDA_HARDWARE_CUH

#include "cuda/pack.cuh"

namespace normkit {

/* Within 2 ulp, and 0 for a subnormal result. */
DEVICE float quick_exp2(float power) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
#else
    return power < -126 ? 0 : exp2f(power);
#endif
}

/* Within 1 ulp, and 0 for a subnormal result. */
DEVICE float quick_reciprocal(float value) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return fabsf(value) > 0x1p126F ? 0 : 1 / value;
#endif
}

/* Within 2 ulp. */
DEVICE float quick_reciprocal_root(float value) {
#ifdef __CUDA_ARCH__
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return 1 / sqrtf(value);
#endif
}

/* As fmax and fmin, but a NaN value stays. So does a NaN `least` in f32. */
template <class Real> DEVICE Real limited_below(Real value, Real least) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Real) == sizeof(float)) {
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(least));
        return value;
    }
#else
    if (isnan(least)) return least;
#endif
    return value < least ? least : value;
}

template <class Real> DEVICE Real limited_above(Real value, Real most) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Real) == sizeof(float)) {
        asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(most));
        return value;
    }
#endif
    return value > most ? most : value;
}

template <class Real> DEVICE Real clamped(Real value, Real least, Real most) {
    return limited_above(limited_below(value, least), most);
}

/* Two f16, each rounded toward 0. */
DEVICE uint32_t truncated_halves(float low, float high) {
#ifdef __CUDA_ARCH__
    uint32_t halves;
    asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(halves) : "f"(high), "f"(low));
    return halves;
#else
    auto truncated = [](float value) -> uint32_t {
        __half nearest = to_f16(value);
        return same_bits<uint16_t>(nearest) - (fabsf(__half2float(nearest)) > fabsf(value));
    };
    return truncated(high) << 16 | truncated(low);
#endif
}

/* Those of `inside` where the mask is set, and of `outside` elsewhere. */
DEVICE uint32_t selected_bits(uint32_t mask, uint32_t inside, uint32_t outside) {
#ifdef __CUDA_ARCH__
    asm("lop3.b32 %0, %1, %0, %2, 0xca;" : "+r"(inside) : "r"(mask), "r"(outside));
    return inside;
#else
    return (inside & mask) | (outside & ~mask);
#endif
}

/* The value, as one that the optimizer can neither trace back nor move. */
DEVICE uint32_t opaque(uint32_t value) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+r"(value));
#endif
    return value;
}

DEVICE float opaque_real(float value) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+f"(value));
#endif
    return value;
}

/* For an address in device memory. */
DEVICE char *opaque_global(char *address) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
#endif
    return address;
}

DEVICE uint4 opaque(uint4 bits) {
    return {opaque(bits.x), opaque(bits.y), opaque(bits.z), opaque(bits.w)};
}

/* Starts bringing the address into the L2 cache. */
DEVICE void prefetch([[maybe_unused]] const void *address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

} // namespace normkit

#endif
