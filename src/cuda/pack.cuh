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

template <int LANES> DEVICE Pack<LANES> operator-(Pack<LANES> a, const Pack<LANES> &b) {
    for (int lane = 0; lane < LANES; lane++) a[lane] -= b[lane];
    return a;
}

template <int LANES> DEVICE Pack<LANES> operator*(Pack<LANES> a, const Pack<LANES> &b) {
    for (int lane = 0; lane < LANES; lane++) a[lane] *= b[lane];
    return a;
}

/* The lane that has its bit in `lanes`. Indexing would move the pack out of registers. */
template <int LANES> DEVICE RealOf<LANES> picked(uint32_t lanes, const Pack<LANES> &pack) {
    RealOf<LANES> value = 0;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) value += lanes >> lane & 1 ? pack[lane] : 0;
    return value;
}

/* Takes the first of `items` and moves the rest up. A loop that is not unrolled can so go through
 * an array that stays in registers. */
template <class Item, int COUNT> DEVICE Item take_first(Item (&items)[COUNT]) {
    Item first = items[0];
#pragma unroll
    for (int i = 1; i < COUNT; i++) items[i - 1] = items[i];
    return first;
}

/* `lanes` has a bit for each lane to keep. The others become 0. */
template <int LANES> DEVICE Pack<LANES> only(uint32_t lanes, Pack<LANES> pack) {
    for (int lane = 0; lane < LANES; lane++) pack[lane] = lanes >> lane & 1 ? pack[lane] : 0;
    return pack;
}

/* Puts NaN in each lane that lies below `least`, unless is_zero(lane) says that it is exactly 0. */
template <int LANES, class IsZero>
DEVICE Pack<LANES> screened(float least, Pack<LANES> pack, IsZero is_zero) {
    float smallest = fabsf(pack[0]);
    for (int lane = 1; lane < LANES; lane++) smallest = fminf(smallest, fabsf(pack[lane]));
    if (RARELY(smallest < least)) {
        for (int lane = 0; lane < LANES; lane++)
            if (fabsf(pack[lane]) < least && !is_zero(lane)) pack[lane] = NAN;
    }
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

OUT_OF_LINE double load_as_f64(normkit_dtype type, const void *address) {
    return load_element<double>(type, address);
}

OUT_OF_LINE void store_from_f64(normkit_dtype type, void *address, double value) {
    store_element(type, address, value);
}

template <class Where> DEVICE double load_scalar(const Call &call, role which, Where where) {
    return load_as_f64(call.operands[which].dtype, address_of(call, which, where));
}

template <class Where>
DEVICE void store_scalar(const Call &call, role which, Where where, double value) {
    store_from_f64(call.operands[which].dtype, address_of(call, which, where), value);
}

/* ---- Sixteen bytes of the held type --------------------------------------------------------- */

template <class To, class From> DEVICE To same_bits(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

template <class Element> struct Four { Element item[4]; };

template <int LANES> DEVICE Pack<LANES> unpacked(normkit_dtype held, uint4 bits) {
    if constexpr (LANES == 8) {
        Pack<8> pack;
        auto words = same_bits<Four<uint32_t>>(bits);
        for (int i = 0; i < 4; i++) {
            auto halves = same_bits<__half2>(words.item[i]);
            bool f16 = held == NORMKIT_F16;
            pack[2 * i] = f16 ? __half2float(halves.x) : same_bits<float>(words.item[i] << 16);
            pack[2 * i + 1] =
                f16 ? __half2float(halves.y) : same_bits<float>(words.item[i] & 0xffff0000);
        }
        return pack;
    } else {
        return same_bits<Pack<LANES>>(bits);
    }
}

template <int LANES> DEVICE uint4 packed(normkit_dtype held, const Pack<LANES> &pack) {
    if constexpr (LANES == 8) {
        Four<uint32_t> words;
        for (int i = 0; i < 4; i++) {
            float low = pack[2 * i], high = pack[2 * i + 1];
            words.item[i] = held == NORMKIT_F16
                                ? same_bits<uint32_t>(__floats2half2_rn(low, high))
                                : same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
        }
        return same_bits<uint4>(words);
    } else {
        return same_bits<uint4>(pack);
    }
}

/* A pack that lies in memory as f32: two vectors beside 16-bit data. */
template <int LANES> DEVICE Pack<LANES> from_f32(const uint4 *vectors) {
    uint4 copies[LANES / 4];
    for (int i = 0; i < LANES / 4; i++) copies[i] = vectors[i];
    return same_bits<Pack<LANES>>(copies);
}

template <int LANES> DEVICE uint4 vector_of(const Pack<LANES> &pack, int vector) {
    const float *four = pack.lane + 4 * vector;
    return same_bits<uint4>(Pack<4>{{four[0], four[1], four[2], four[3]}});
}

/* ---- Packs of an operand -------------------------------------------------------------------- */

/* Null unless the pack is whole, dense, aligned and of this type. */
template <int LANES>
DEVICE uint4 *vector_at(const Operand &operand, normkit_dtype type, const Place &place) {
    if (operand.access != DENSE || operand.dtype != type || place.width != LANES) return nullptr;
    char *address = operand.data + operand.offset_of(place);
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
DEVICE void scatter(const Call &call, role which, const Place &place, const Pack<LANES> &pack) {
    Lanes lanes(call, which, place);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (lane < place.width) store_element(call.operands[which].dtype, lanes[lane], pack[lane]);
}

/* Lanes past the place's width may hold anything. */
template <int LANES> OUT_OF_LINE Pack<LANES> load_any(const Call &call, role which, Place place) {
    const Operand &operand = call.operands[which];
    if (operand.access == BROADCAST)
        return splat<LANES>(
            load_element<RealOf<LANES>>(operand.dtype, operand.data + operand.offset_of(place)));
    if (const uint4 *vector = vector_at<LANES>(operand, call.tiling.held, place))
        return unpacked<LANES>(call.tiling.held, *vector);
    if constexpr (LANES == 8) {
        if (const uint4 *vectors = vector_at<LANES>(operand, NORMKIT_F32, place))
            return from_f32<LANES>(vectors);
    }
    return gather<LANES>(call, which, place);
}

template <int LANES>
OUT_OF_LINE void store_any(const Call &call, role which, Place place, Pack<LANES> pack) {
    if (uint4 *vector = vector_at<LANES>(call.operands[which], call.tiling.held, place))
        *vector = packed(call.tiling.held, pack);
    else
        scatter(call, which, place, pack);
}

} // namespace normkit

#endif
