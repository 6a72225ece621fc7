/* Merges the records of a team's threads, always in the same order. A record type provides
 * `merged(a, b)`. */
#ifndef NORMKIT_CUDA_TEAM_CUH
#define NORMKIT_CUDA_TEAM_CUH

#include "cuda/hardware.cuh"
#include "cuda/pack.cuh"

/* NOLINTNEXTLINE(readability-redundant-declaration): the CPU harness declares it too. */
extern __shared__ uint4 shared_memory[];

namespace normkit {

template <class Element> DEVICE Element *shared_at(int offset) {
    return reinterpret_cast<Element *>(reinterpret_cast<char *>(shared_memory) + offset);
}

/* What follows from it is cheap to work out again, and would otherwise hold registers. */
DEVICE int thread_in_block() { return static_cast<int>(opaque(threadIdx.x)); }

template <int LANES> DEVICE Pack<LANES> opaque_real(Pack<LANES> pack) {
    for (float &lane : pack.lane) lane = opaque_real(lane);
    return pack;
}

/* That of the thread whose number differs by `distance`, a bit. The whole warp must call it. */
template <class Value> DEVICE Value shuffled(Value value, int distance) {
    struct Words {
        uint32_t word[sizeof(Value) / sizeof(uint32_t)];
    };
    auto words = same_bits<Words>(value);
    for (uint32_t &word : words.word) word = __shfl_xor_sync(0xffffffff, word, distance);
    return same_bits<Value>(words);
}

DEVICE bool any_in_warp(bool holds) { return __any_sync(0xffffffff, holds); }

template <class Real> struct OneSum { Real value; };

template <class Real> DEVICE OneSum<Real> merged(OneSum<Real> a, OneSum<Real> b) {
    return {a.value + b.value};
}

/* Merges over the warp's threads whose numbers differ only in the bits from `least` up to, but not
 * including, `limit`. The lowest of them has the result. The whole warp must call it. */
template <class Record> DEVICE Record merged_in_warp(Record record, int least, int limit) {
#pragma unroll 1
    for (int distance = least; distance < limit; distance *= 2)
        record = merged(record, shuffled(record, distance));
    return record;
}

/* Merges `count` records that lie `stride` apart. */
template <class Record> DEVICE Record merged_in_turn(const Record *records, int count, int stride) {
    Record total = records[0];
#pragma unroll 1
    for (int i = 1; i < count; i++) total = merged(total, records[i * stride]);
    return total;
}

} // namespace normkit

#endif
