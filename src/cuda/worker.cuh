/* One thread's share of a tiling: which packs it walks, and its runs of them in shared memory.
 *
 * A thread reads only the packs that it staged itself, so runs need no barriers. */
#ifndef NORMKIT_CUDA_WORKER_CUH
#define NORMKIT_CUDA_WORKER_CUH

#include "cuda/team.cuh"

#include <cuda_pipeline_primitives.h>

namespace normkit {

/* x + residual where the residual is f64 and the arithmetic otherwise f32. */
OUT_OF_LINE float wide_sum(const Call &call, Place place, int lane, float x, normkit_dtype type) {
    double residual = *reinterpret_cast<const double *>(lane_address(call, RESIDUAL, place, lane));
    return static_cast<float>(rounded_to(type, x + residual));
}

/* x + residual, rounded as it would be stored. */
template <int LANES> DEVICE Pack<LANES> load_sum(const Call &call, const Place &place) {
    normkit_dtype type = call.operands[call.has(SUM) ? SUM : X].dtype;
    bool wide_residual = call.operands[RESIDUAL].dtype == NORMKIT_F64;
    Pack<LANES> sum = load<LANES>(call, X, place);
    if constexpr (LANES != 2) {
        if (wide_residual) {
            for (int lane = 0; lane < LANES; lane++)
                if (lane < place.width) sum[lane] = wide_sum(call, place, lane, sum[lane], type);
            return sum;
        }
    }
    sum = sum + load<LANES>(call, RESIDUAL, place);
    bool wide = wide_residual || call.operands[X].dtype == NORMKIT_F64;
    for (int lane = 0; lane < LANES; lane++)
        sum[lane] = rounded_to(type, wide ? sum[lane] : static_cast<float>(sum[lane]));
    return sum;
}

/* Bits of what a run is staged for. */
enum Staging : uint32_t { X_ALONE = 0, WITH_DY = 1, STORING_SUM = 2 };

template <int LANES_, bool COLUMNS> class Worker {
  public:
    static constexpr int LANES = LANES_;
    /* The cells that a pack reaches into. Lane i belongs to cell i % CELLS. */
    static constexpr int CELLS = COLUMNS ? LANES : 1;
    using Real = RealOf<LANES>;

    const Call &call;

    DEVICE explicit Worker(const Call &call_) : call(call_) {
        const Tiling &tiling = call.tiling;
        int teams = BLOCK / tiling.team;
        team_ = COLUMNS ? thread_in_block() % teams : thread_in_block() / tiling.team;
        strip_ = strip_of(team_);
        begin_ = split() * tiling.split_steps + member();
        int64_t limit = (split() + 1) * tiling.split_steps;
        end_ = strip_.width == 0 ? 0 : limit < tiling.steps ? limit : tiling.steps;
    }

    /* ---- Runs ---- */

    /* Calls visit() for each of the thread's runs, in order. */
    template <class Visit> DEVICE void for_each_run(Visit visit) {
#pragma unroll 1
        for (first_ = begin_; first_ < end_; first_ += call.tiling.run * call.tiling.team) visit();
    }

    /* Calls visit(slot) for each pack of the current run. */
    template <class Visit> DEVICE void for_each_slot(Visit visit) const {
#pragma unroll 1
        for (int slot = 0; slot < call.tiling.run && step_of(slot) < end_; slot++) visit(slot);
    }

    /* Whether a second walk finds its packs still on chip. */
    DEVICE bool holds_its_split() const {
        return call.tiling.split_steps == call.tiling.run * call.tiling.team;
    }

    DEVICE Place place(int slot) const {
        const Tiling &tiling = call.tiling;
        int64_t step = step_of(slot);
        int64_t outer = step < tiling.inner_steps ? 0 : step / tiling.inner_steps;
        int64_t inner = (step - outer * tiling.inner_steps) * (COLUMNS ? 1 : LANES);
        int width = COLUMNS ? strip_.width : at_most(LANES, tiling.extents[SPAN_INNER] - inner);
        return {{strip_.outer, strip_.inner, outer, inner}, width};
    }

    /* Brings the current run on chip. Its copies are all in flight before any is waited for. */
    DEVICE void stage(uint32_t staging) const {
        for_each_slot([&](int slot) {
            Place at = place(slot);
            if (call.has(RESIDUAL)) {
                Pack<LANES> sum = load_sum<LANES>(call, at);
                if (staging & STORING_SUM && call.has(SUM)) store(call, SUM, at, sum);
                held<uint4>(0, slot) = packed(call.tiling.held, sum);
            } else {
                fetch(X, at, &held<uint4>(0, slot));
            }
            if (staging & WITH_DY) fetch(DY, at, &held<uint4>(call.tiling.shared.dy, slot));
            held<uint8_t>(call.tiling.shared.lanes, slot) = static_cast<uint8_t>(live_lanes(at));
        });
        __pipeline_commit();
        __pipeline_wait_prior(0);
    }

    /* A bit for each lane that is within the tensor and not masked. The others hold anything. */
    DEVICE uint32_t live(int slot) const { return held<uint8_t>(call.tiling.shared.lanes, slot); }
    DEVICE Pack<LANES> x(int slot) const {
        return unpacked<LANES>(call.tiling.held, held<uint4>(0, slot));
    }
    DEVICE Pack<LANES> dy(int slot) const {
        return unpacked<LANES>(call.tiling.held, held<uint4>(call.tiling.shared.dy, slot));
    }

    /* ---- The block's cells. Thread i *owns* the ith, and does its scalar work. ---- */

    /* Where the thread's strip starts among the block's cells. */
    DEVICE int first_cell() const { return team_ * CELLS; }

    DEVICE bool owns_cell() const {
        return thread_in_block() < cells_in_block() &&
               thread_in_block() % CELLS < strip_of(thread_in_block() / CELLS).width;
    }

    DEVICE Site owned_cell() const {
        const Tiling &tiling = call.tiling;
        Strip strip = strip_of(thread_in_block() / CELLS);
        return {tiling.dims[CELL_OUTER] | tiling.dims[CELL_INNER],
                strip.outer * tiling.extents[CELL_INNER] + strip.inner + thread_in_block() % CELLS};
    }

    /* The number of the owned cell's record, among one for each cell and split. */
    DEVICE int64_t owned_part() const { return owned_cell().number * call.tiling.splits + split(); }

    /* Gives each owner the merge of its cell's records. The whole block calls it, once. */
    template <class Record> DEVICE Record merge_for_owner(const Record (&records)[CELLS]) const {
        static_assert(sizeof(Record) == (LANES == 2 ? 40 : 24), "as the policy reserves");
        const Tiling &tiling = call.tiling;
        auto *exchange = shared_at<Record>(tiling.shared.exchange);
        int spacing = COLUMNS ? BLOCK / tiling.team : 1;
        int limit = at_most(WARP, spacing * tiling.members);
        int slice = member() * spacing / WARP;
        bool leads = member() * spacing % WARP == 0 && slice < tiling.slices;
#pragma unroll
        for (int cell = 0; cell < CELLS; cell++) {
            Record record = merged_in_warp(records[cell], spacing, limit);
            if (leads) exchange[slice * cells_in_block() + first_cell() + cell] = record;
        }
        __syncthreads();
        if (thread_in_block() >= cells_in_block()) return Record{};
        return merged_in_turn(exchange + thread_in_block(), tiling.slices, cells_in_block());
    }

  private:
    struct Strip {
        int64_t outer, inner;
        int width; /* In cells; 0 past the last strip. */
    };

    int team_;
    Strip strip_;
    int64_t begin_, end_, first_ = 0;

    static DEVICE int at_most(int most, int64_t count) {
        return count < most ? static_cast<int>(count) : most;
    }

    DEVICE int64_t split() const { return blockIdx.x % static_cast<uint32_t>(call.tiling.splits); }
    DEVICE int member() const {
        int team = call.tiling.team;
        return COLUMNS ? thread_in_block() / (BLOCK / team) : thread_in_block() % team;
    }
    DEVICE int cells_in_block() const { return BLOCK / call.tiling.team * CELLS; }
    DEVICE int64_t step_of(int slot) const { return first_ + slot * call.tiling.team; }

    DEVICE Strip strip_of(int team) const {
        const Tiling &tiling = call.tiling;
        int64_t block = blockIdx.x / static_cast<uint32_t>(tiling.splits);
        int64_t strip = block * (BLOCK / tiling.team) + team;
        if (strip >= tiling.strips) return {0, 0, 0};
        int64_t inner = strip % tiling.inner_strips * CELLS;
        return {strip / tiling.inner_strips, inner,
                at_most(CELLS, tiling.extents[CELL_INNER] - inner)};
    }

    template <class Element> static DEVICE Element &held(int offset, int slot) {
        return shared_at<Element>(offset)[slot * BLOCK + thread_in_block()];
    }

    DEVICE void fetch(role which, const Place &at, uint4 *slot) const {
        if (const uint4 *vector = vector_at<LANES>(call.operands[which], call.tiling.held, at))
            __pipeline_memcpy_async(slot, vector, PACK_BYTES);
        else
            *slot = packed(call.tiling.held, gather<LANES>(call, which, at));
    }

    DEVICE uint32_t live_lanes(const Place &at) const {
        uint32_t lanes = (1U << at.width) - 1;
        if (!call.has(MASK)) return lanes;
        Pack<LANES> mask = gather<LANES>(call, MASK, at);
        for (int lane = 0; lane < LANES; lane++)
            if (mask[lane] == 0) lanes &= ~(1U << lane);
        return lanes;
    }
};

} // namespace normkit

#endif
