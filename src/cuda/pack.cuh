/* Loads and stores packs of any type and layout: 16 bytes at once where that is possible, and
 * otherwise lane by lane, with the same result. */
#ifndef NORMKIT_CUDA_PACK_CUH
#define NORMKIT_CUDA_PACK_CUH

#include "cuda/call.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <string.h>
#include <type_traits>

namespace normkit {

template <int LANES> using RealOf = std::conditional_t<LANES == 2, double, float>;

template <int LANES> struct Pack {
    RealOf<LANES> lane[LANES];
    DEVICE RealOf<LANES> &operator[](int index) { return lane[index]; }
    DEVICE RealOf<LANES> operator[](int index) const { return lane[index]; }
};

template <int LANES> DEVICE Pack<LANES> splat(RealOf<LANES> value) {
    Pack<LANES> pack;
    for (int lane = 0; lane < LANES; lane++) pack[lane] = value;
    return pack;
}

template <int LANES> DEVICE Pack<LANES> operator+(Pack<LANES> a, const Pack<LANES> &b) {
    for (int lane = 0; lane < LANES; lane++) a[lane] += b[lane];
    return a;
}

/* `lanes` has a bit for each lane to keep. The others become 0. */
template <int LANES> DEVICE Pack<LANES> only(uint32_t lanes, Pack<LANES> pack) {
    for (int lane = 0; lane < LANES; lane++) pack[lane] = lanes >> lane & 1 ? pack[lane] : 0;
    return pack;
}

/* ---- Elements ------------------------------------------------------------------------------- */

template <class Real> DEVICE Real load_element(normkit_dtype type, const void *address) {
    if (type == NORMKIT_F32) return *static_cast<const float *>(address);
    if (type == NORMKIT_BF16) return __bfloat162float(*static_cast<const __nv_bfloat16 *>(address));
    if (type == NORMKIT_F16) return __half2float(*static_cast<const __half *>(address));
    if (type == NORMKIT_BOOL) return *static_cast<const uint8_t *>(address) ? 1 : 0;
    return static_cast<Real>(*static_cast<const double *>(address));
}

DEVICE __half to_f16(float value) { return __float2half_rn(value); }
DEVICE __half to_f16(double value) { return __double2half(value); }
DEVICE __nv_bfloat16 to_bf16(float value) { return __float2bfloat16_rn(value); }
DEVICE __nv_bfloat16 to_bf16(double value) { return __double2bfloat16(value); }

template <class Real> DEVICE void store_element(normkit_dtype type, void *address, Real value) {
    if (type == NORMKIT_F32) *static_cast<float *>(address) = static_cast<float>(value);
    if (type == NORMKIT_BF16) *static_cast<__nv_bfloat16 *>(address) = to_bf16(value);
    if (type == NORMKIT_F16) *static_cast<__half *>(address) = to_f16(value);
    if (type == NORMKIT_F64) *static_cast<double *>(address) = value;
}

template <class Real> DEVICE Real rounded_to(normkit_dtype type, Real value) {
    if (type == NORMKIT_BF16) return __bfloat162float(to_bf16(value));
    if (type == NORMKIT_F16) return __half2float(to_f16(value));
    return type == NORMKIT_F32 ? static_cast<float>(value) : value;
}

OUT_OF_LINE double load_scalar(const Call &call, role which, Site site) {
    return load_element<double>(call.operands[which].dtype, address_of(call, which, site));
}

OUT_OF_LINE void store_scalar(const Call &call, role which, Site site, double value) {
    store_element(call.operands[which].dtype, address_of(call, which, site), value);
}

/* ---- Sixteen bytes of the held type --------------------------------------------------------- */

template <class To, class From> DEVICE To same_bits(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

template <class Element> struct Eight { Element lane[8]; };

template <int LANES> DEVICE Pack<LANES> unpacked(normkit_dtype held, uint4 bits) {
    if constexpr (LANES == 8) {
        Pack<8> pack;
        if (held == NORMKIT_F16) {
            auto narrow = same_bits<Eight<__half>>(bits);
            for (int lane = 0; lane < 8; lane++) pack[lane] = __half2float(narrow.lane[lane]);
        } else {
            auto narrow = same_bits<Eight<__nv_bfloat16>>(bits);
            for (int lane = 0; lane < 8; lane++) pack[lane] = __bfloat162float(narrow.lane[lane]);
        }
        return pack;
    } else {
        return same_bits<Pack<LANES>>(bits);
    }
}

template <int LANES> DEVICE uint4 packed(normkit_dtype held, const Pack<LANES> &pack) {
    if constexpr (LANES == 8) {
        if (held == NORMKIT_F16) {
            Eight<__half> narrow;
            for (int lane = 0; lane < 8; lane++) narrow.lane[lane] = to_f16(pack[lane]);
            return same_bits<uint4>(narrow);
        }
        Eight<__nv_bfloat16> narrow;
        for (int lane = 0; lane < 8; lane++) narrow.lane[lane] = to_bf16(pack[lane]);
        return same_bits<uint4>(narrow);
    } else {
        return same_bits<uint4>(pack);
    }
}

/* ---- Packs of an operand -------------------------------------------------------------------- */

/* Null unless the pack is whole, dense, aligned and of this type. */
template <int LANES>
DEVICE uint4 *vector_at(const Operand &operand, normkit_dtype type, const Place &place) {
    if (operand.access != DENSE || operand.dtype != type || place.width != LANES) return nullptr;
    char *address = operand.data + regular_offset(operand, place);
    if (reinterpret_cast<uintptr_t>(address) % PACK_BYTES) return nullptr;
    return reinterpret_cast<uint4 *>(address);
}

/* The addresses of a pack's lanes, for one that is not a vector. */
class Lanes {
  public:
    DEVICE Lanes(const Call &call, role which, const Place &place)
        : call_(call), which_(which), place_(place), first_(lane_address(call, which, place, 0)) {}

    DEVICE char *operator[](int lane) const {
        const Operand &operand = call_.operands[which_];
        if (operand.access == IRREGULAR) return lane_address(call_, which_, place_, lane);
        return first_ +
               lane * operand.index_strides[call_.tiling.columns ? CELL_INNER : SPAN_INNER];
    }

  private:
    const Call &call_;
    role which_;
    const Place &place_;
    char *first_;
};

template <int LANES> OUT_OF_LINE Pack<LANES> gather(const Call &call, role which, Place place) {
    Lanes lanes(call, which, place);
    Pack<LANES> pack = splat<LANES>(0);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (lane < place.width)
            pack[lane] = load_element<RealOf<LANES>>(call.operands[which].dtype, lanes[lane]);
    return pack;
}

template <int LANES>
OUT_OF_LINE void scatter(const Call &call, role which, Place place, Pack<LANES> pack) {
    Lanes lanes(call, which, place);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (lane < place.width) store_element(call.operands[which].dtype, lanes[lane], pack[lane]);
}

/* Lanes past the place's width may hold anything. */
template <int LANES> DEVICE Pack<LANES> load(const Call &call, role which, const Place &place) {
    const Operand &operand = call.operands[which];
    if (operand.access == BROADCAST)
        return splat<LANES>(load_element<RealOf<LANES>>(
            operand.dtype, operand.data + regular_offset(operand, place)));
    if (const uint4 *vector = vector_at<LANES>(operand, call.tiling.held, place))
        return unpacked<LANES>(call.tiling.held, *vector);
    if constexpr (LANES == 8) {
        /* f32 parameters beside 16-bit data. */
        if (const uint4 *vector = vector_at<LANES>(operand, NORMKIT_F32, place)) {
            uint4 halves[2] = {vector[0], vector[1]};
            return same_bits<Pack<8>>(halves);
        }
    }
    return gather<LANES>(call, which, place);
}

template <int LANES>
DEVICE void store(const Call &call, role which, const Place &place, const Pack<LANES> &pack) {
    if (uint4 *vector = vector_at<LANES>(call.operands[which], call.tiling.held, place))
        *vector = packed(call.tiling.held, pack);
    else
        scatter(call, which, place, pack);
}

} // namespace normkit

#endif
