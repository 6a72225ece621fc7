/* One thread's share of a tiling: which packs it walks, and its runs of them in shared memory.
 *
 * A thread walks only the packs that it staged itself, so runs need no barriers. A *plain* worker
 * serves calls whose packs are all whole, aligned vectors of one type. Any other finds its way pack
 * by pack, out of line. The arithmetic is the same, and so are the bits. */
#ifndef NORMKIT_CUDA_WORKER_CUH
#define NORMKIT_CUDA_WORKER_CUH

#include "cuda/staging.cuh"

namespace normkit {

enum Walk { FIRST_WALK, LATER_WALK };

/* PLAIN_TYPE is NORMKIT_ABSENT unless the worker is plain. */
template <int LANES_, bool COLUMNS_, normkit_dtype PLAIN_TYPE> class Worker {
  public:
    static constexpr int LANES = LANES_;
    static constexpr bool COLUMNS = COLUMNS_, PLAIN = PLAIN_TYPE != NORMKIT_ABSENT;
    /* The cells that a pack reaches into. Lane i belongs to cell i % CELLS. */
    static constexpr int CELLS = COLUMNS ? LANES : 1;
    static constexpr bool MAY_GATE = !PLAIN && LANES != 8;
    static constexpr uint32_t ALL_LANES = (1U << LANES) - 1;
    static constexpr int RESIDENT_BLOCKS = PLAIN ? plain_resident_blocks(COLUMNS) : 1;
    using Real = RealOf<LANES>;
    using Number = std::conditional_t<PLAIN, uint32_t, int64_t>;

    /* A pack: its step, and its number among those in shared memory. */
    struct Slot {
        Number step;
        int held;
    };
    struct Run {
        Slot first;
        int packs;
    };
    /* How many elements of each cell there are. */
    struct Counts {
        int of_cell[PLAIN ? 1 : CELLS];
        DEVICE int &operator[](int cell) { return of_cell[PLAIN ? 0 : cell]; }
    };

    const Call &call;

    /* `tile` is one of the tiling's blocks. */
    DEVICE Worker(const Call &call_, uint32_t tile, bool with_dy) : call(call_), with_dy_(with_dy) {
        const Tiling &tiling = call.tiling;
        if (call.reversed) tile = static_cast<uint32_t>(tiling.blocks) - 1 - tile;
        split_ = call.by_strip_blocks.quotient(tile);
        first_strip_ = Number{tile - split_ * call.by_strip_blocks.value} * teams();
        strip_ = strip_of(team());
        /* Unsigned, so that not even a tile past the last has more steps than a split. */
        using Unsigned = std::make_unsigned_t<Number>;
        auto split_steps = static_cast<Unsigned>(tiling.split_steps);
        Unsigned steps = static_cast<Unsigned>(tiling.steps) - split_ * split_steps;
        begin_ = split_ * split_steps + member();
        int reach = static_cast<int>(steps < split_steps ? steps : split_steps) - member();
        packs_ = strip_.width == 0 ? 0 : (reach + tiling.team - 1) >> tiling.team_shift;
        if constexpr (PLAIN) {
            x_start_ = start_of(call.x_strides);
            data_start_ = start_of(call.data_strides);
            parameter_start_ = start_of(call.parameter_strides);
        }
    }

    /* ---- Runs ---- */

    /* Sets the first run's copies going, so that other work can be done before the first walk. */
    DEVICE void start() const { request<4>(run_from(0, 0)); }

    /* Calls visit(run) for each of the thread's runs, while the next is on its way. A split of one
     * run is still on chip for a later walk. */
    template <int UNROLLED = 4, class Visit> DEVICE void walk(Walk which, Visit visit) const {
        const Tiling &tiling = call.tiling;
        if (which == LATER_WALK && tiling.buffers != 1) request<1>(run_from(0, 0));
#pragma unroll 1
        for (int done = 0, buffer = 0; done < packs_; done += tiling.run, buffer ^= 1) {
            Run run = run_from(done, buffer);
            if (which == FIRST_WALK || tiling.buffers != 1) {
                request<UNROLLED>(run_from(done + tiling.run, buffer ^ 1));
                __pipeline_wait_prior(1);
                if (PLAIN && call.has(RESIDUAL)) add_residual(run);
            }
            visit(run);
        }
    }

    /* Unrolled by hand, since nvcc spends a dozen instructions on finding the remainder. */
    template <int UNROLLED = 1, class Visit> DEVICE void for_each_slot(Run run, Visit visit) const {
#pragma unroll 1
        for (; run.packs >= UNROLLED; run.packs -= UNROLLED) {
#pragma unroll
            for (int i = 0; i < UNROLLED; i++) {
                visit(run.first);
                run.first.step += call.tiling.team;
                run.first.held += BLOCK;
            }
        }
        if constexpr (UNROLLED > 1) for_each_slot(run, visit);
    }

    template <class Visit> DEVICE void walk_slots(Walk which, Visit visit) const {
        walk<1>(which, [&](Run run) { for_each_slot(run, visit); });
    }

    /* ---- Packs on chip ---- */

    DEVICE normkit_dtype held_type() const { return PLAIN ? PLAIN_TYPE : call.tiling.held; }

    /* A bit for each lane that is within the tensor and not masked. The others hold anything. */
    DEVICE uint32_t live(int held) const { return PLAIN ? ALL_LANES : held_lanes(call, held); }
    DEVICE Pack<LANES> x(int held) const { return unpacked<LANES>(held_type(), held_x(held)); }
    DEVICE Pack<LANES> dy(int held) const {
        return unpacked<LANES>(held_type(), held_dy(call, held));
    }

    DEVICE void count_live(Run run, Counts &counts) const {
        if constexpr (PLAIN) {
            counts[0] += run.packs * (LANES / CELLS);
        } else {
            for_each_slot(run, [&](Slot slot) {
                for (int lane = 0; lane < LANES; lane++)
                    counts[lane % CELLS] += live(slot.held) >> lane & 1;
            });
        }
    }

    /* ---- Packs in device memory ---- */

    DEVICE Place place(Slot slot) const {
        const Tiling &tiling = call.tiling;
        Number outer = quotient(slot.step, call.by_inner_steps, tiling.inner_steps);
        Number inner = slot.step - outer * static_cast<Number>(tiling.inner_steps);
        inner *= COLUMNS ? 1 : LANES;
        int width = COLUMNS ? strip_.width : at_most(LANES, tiling.extents[SPAN_INNER] - inner);
        return {{strip_.outer, strip_.inner, outer, inner}, width};
    }

    DEVICE Pack<LANES> load(role which, Slot slot) const {
        if constexpr (PLAIN)
            return unpacked<LANES>(PLAIN_TYPE, *vector(which, slot));
        else
            return load_any<LANES>(call, which, place(slot));
    }

    DEVICE void store(role which, Slot slot, const Pack<LANES> &pack) const {
        if constexpr (PLAIN)
            *vector(which, slot) = packed(PLAIN_TYPE, pack);
        else
            store_any(call, which, place(slot), pack);
    }

    /* For gamma or beta. */
    DEVICE Pack<LANES> load_parameter(role which, Slot slot) const {
        if constexpr (PLAIN) {
            const char *address = call.operands[which].data +
                                  plain_offset(call.parameter_strides, parameter_start_, slot);
            const auto *vectors = reinterpret_cast<const uint4 *>(address);
            ParameterForm form = call.parameter_form;
            if (!RARELY(form != HELD_VECTORS)) return unpacked<LANES>(PLAIN_TYPE, *vectors);
            if (LANES == 8 && form == F32_VECTORS) return from_f32<LANES>(vectors);
            return splat<LANES>(form == HELD_SCALARS ? load_element<Real>(PLAIN_TYPE, address)
                                                     : load_element<Real>(NORMKIT_F32, address));
        } else {
            return load_any<LANES>(call, which, place(slot));
        }
    }

    /* In plain planes, where gamma and beta vary only along SPAN_OUTER: the *channels*. */
    DEVICE uint32_t channel_of(Slot slot) const { return call.by_inner_steps.quotient(slot.step); }

    DEVICE float channel_parameter(role which, int channel) const {
        Slot first{channel * call.by_inner_steps.value, 0};
        const char *address = call.operands[which].data +
                              plain_offset(call.parameter_strides, parameter_start_, first);
        return call.parameter_form == HELD_SCALARS ? load_element<float>(PLAIN_TYPE, address)
                                                   : load_element<float>(NORMKIT_F32, address);
    }

    /* ---- The block's cells. Thread i *owns* the ith, and does its scalar work. ---- */

    /* Where the thread's strip starts among the block's cells. */
    DEVICE int first_cell() const { return team() * CELLS; }

    DEVICE bool has_cells() const { return strip_.width != 0; }

    DEVICE bool owns_cell() const {
        return thread_in_block() < cells_in_block() &&
               thread_in_block() % CELLS < strip_of(thread_in_block() / CELLS).width;
    }

    DEVICE Cell owned_cell() const {
        Strip strip = strip_of(thread_in_block() / CELLS);
        return {strip.outer, strip.inner + thread_in_block() % CELLS};
    }

    /* The number of the owned cell's record, among one for each cell and split. */
    DEVICE int64_t owned_part() const {
        return site_of(call, owned_cell()).number * call.tiling.splits + split_;
    }

    /* Gives each owner the merge of its cell's records, which record_of(cell) gives for each of the
     * thread's cells in turn. The whole block calls it. */
    template <int UNROLLED = 1, class RecordOf>
    DEVICE auto merge_for_owner(RecordOf record_of) const {
        using Record = decltype(record_of(0));
        static_assert(sizeof(Record) == (LANES == 2 ? 40 : 24), "as the route reserves");
        const Tiling &tiling = call.tiling;
        auto *exchange = shared_at<Record>(tiling.shared.exchange);
        int spacing = COLUMNS ? teams() : 1;
        int limit = at_most(WARP, spacing * tiling.members);
        int slice = member() * spacing / WARP;
        bool leads = member() * spacing % WARP == 0 && slice < tiling.slices;
#pragma unroll UNROLLED
        for (int cell = 0; cell < CELLS; cell++) {
            Record record = merged_in_warp(record_of(cell), spacing, limit);
            if (leads) exchange[slice * cells_in_block() + first_cell() + cell] = record;
        }
        __syncthreads();
        if (thread_in_block() >= cells_in_block()) return Record{};
        return merged_in_turn(exchange + thread_in_block(), tiling.slices, cells_in_block());
    }

  private:
    struct Strip {
        Number outer, inner;
        int width; /* In cells; 0 past the last strip. */
    };

    bool with_dy_;
    uint32_t split_;
    Number first_strip_, begin_;
    Strip strip_;
    int packs_;
    uint32_t x_start_ = 0, data_start_ = 0, parameter_start_ = 0;

    static DEVICE Number quotient(Number number, const Divisor &quick, int64_t divisor) {
        if constexpr (PLAIN)
            return quick.quotient(number);
        else
            return number < divisor || divisor == 0 ? 0 : number / divisor;
    }

    DEVICE int teams() const { return BLOCK >> call.tiling.team_shift; }
    DEVICE int cells_in_block() const { return teams() * CELLS; }
    DEVICE int team() const {
        return COLUMNS ? thread_in_block() & (teams() - 1)
                       : thread_in_block() >> call.tiling.team_shift;
    }
    DEVICE int member() const {
        return COLUMNS ? (thread_in_block() << call.tiling.team_shift) / BLOCK
                       : thread_in_block() & (call.tiling.team - 1);
    }

    DEVICE Strip strip_of(int team) const {
        const Tiling &tiling = call.tiling;
        Number strip = first_strip_ + team;
        Number outer = quotient(strip, call.by_inner_strips, tiling.inner_strips);
        Number inner = (strip - outer * static_cast<Number>(tiling.inner_strips)) * CELLS;
        int width = PLAIN ? CELLS : at_most(CELLS, tiling.extents[CELL_INNER] - inner);
        return {outer, inner, strip < static_cast<Number>(tiling.strips) ? width : 0};
    }

    DEVICE Run run_from(int done, int buffer) const {
        int run = call.tiling.run, left = packs_ - done;
        return {{begin_ + done * call.tiling.team, buffer * run * BLOCK + thread_in_block()},
                left < run ? left : run};
    }

    /* Opaque, or it would be worked out afresh for each pack. */
    DEVICE uint32_t start_of(const PlainStrides &strides) const {
        return opaque(strip_.outer * strides.strip_outer +
                      strip_.inner / CELLS * strides.strip_inner);
    }

    DEVICE int32_t plain_offset(const PlainStrides &strides, uint32_t start, Slot slot) const {
        uint32_t outer = call.by_inner_steps.quotient(slot.step);
        return static_cast<int32_t>(start + slot.step * strides.step + outer * strides.wrap);
    }

    DEVICE uint4 *vector_at(role which, uint32_t offset) const {
        return reinterpret_cast<uint4 *>(call.operands[which].data) + static_cast<int32_t>(offset);
    }

    DEVICE uint4 *vector(role which, Slot slot) const {
        return vector_at(which, which == X ? plain_offset(call.x_strides, x_start_, slot)
                                           : plain_offset(call.data_strides, data_start_, slot));
    }

    template <int UNROLLED> DEVICE void request(Run run) const {
        if constexpr (PLAIN) {
            auto fetch = [&](Slot slot, const uint4 *x, const uint4 *dy) {
                __pipeline_memcpy_async(&held_x(slot.held), x, PACK_BYTES);
                if (with_dy_) __pipeline_memcpy_async(&held_dy(call, slot.held), dy, PACK_BYTES);
            };
            if (call.wraps) {
                for_each_slot<UNROLLED>(
                    run, [&](Slot slot) { fetch(slot, vector(X, slot), vector(DY, slot)); });
            } else {
                uint32_t x = x_start_ + run.first.step * call.x_strides.step,
                         dy = data_start_ + run.first.step * call.data_strides.step;
                for_each_slot<UNROLLED>(run, [&](Slot slot) {
                    fetch(slot, vector_at(X, x), vector_at(DY, dy));
                    x += call.x_strides.step << call.tiling.team_shift;
                    dy += call.data_strides.step << call.tiling.team_shift;
                });
            }
            if (RARELY(call.present & (BIT(RESIDUAL) | BIT(SKIP) | BIT(DSUM))))
                prefetch_others(run);
        } else {
            for_each_slot(
                run, [&](Slot slot) { stage_any<LANES>(call, place(slot), slot.held, with_dy_); });
        }
        __pipeline_commit();
    }

    /* These have no room on chip, and are loaded a pack at a time. */
    DEVICE void prefetch_others(Run run) const {
        for_each_slot(run, [&](Slot slot) {
            if (call.has(RESIDUAL)) prefetch(vector(RESIDUAL, slot));
            if (call.has(SKIP)) prefetch(vector(SKIP, slot));
            if (with_dy_ && call.has(DSUM)) prefetch(vector(DSUM, slot));
        });
    }

    DEVICE void add_residual(Run run) const {
        for_each_slot(run, [&](Slot slot) {
            held_x(slot.held) = packed(held_type(), x(slot.held) + load(RESIDUAL, slot));
        });
    }
};

} // namespace normkit

#endif
