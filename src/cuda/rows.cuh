/* What the two rows kernels share: a block's rows, their way onto the chip, and sums across a team.
 *
 * A team holds one row in registers, while its next is copied into shared memory. Only the thread
 * that asked for a pack reads it, so that takes no barrier. Whatever is done once for a row and can
 * wait, or be done early, is done outside the loop by a thread to each row. A row that f32 cannot
 * be trusted with is left untouched, and the whole block takes it in f64 at the end. */
#ifndef NORMKIT_CUDA_ROWS_CUH
#define NORMKIT_CUDA_ROWS_CUH

#include "cuda/formulas.cuh"
#include "cuda/kernels.cuh"

#include <cuda_pipeline_primitives.h>

namespace normkit {

template <normkit_dtype TYPE> constexpr int LANES_OF = TYPE == NORMKIT_F32 ? 4 : 8;

/* ---- A block's rows ------------------------------------------------------------------------- */

/* `Record` is what the direction keeps of a row. */
template <class Record> struct alignas(PACK_BYTES) Row {
    Record record;
    char *x, *residual, *sum, *out; /* `sum` is dsum in backward. */
    char *dy, *gate, *dgate;
};

class BlockRows {
  public:
    int count;

    DEVICE explicit BlockRows(const Call &call) : call_(call) {
        const Rows &rows = call.rows;
        auto set_blocks = static_cast<uint32_t>(rows.set_blocks);
        int64_t in_set = int64_t{blockIdx.x % set_blocks} * rows.block_rows;
        first_ = blockIdx.x / set_blocks * rows.set_rows + in_set;
        count = at_most(rows.block_rows, rows.set_rows - in_set);
    }

    DEVICE Cell cell(int row) const {
        int64_t number = first_ + row, inner = call_.tiling.extents[CELL_INNER];
        return number < inner ? Cell{0, number} : Cell{number / inner, number % inner};
    }

    /* Calls visit(row) for each row, in one thread. */
    template <class Visit> DEVICE void share_out(Visit visit) const {
#pragma unroll 1
        for (int row = thread_in_block(); row < count; row += call_.rows.threads) visit(row);
    }

  private:
    const Call &call_;
    int64_t first_;
};

template <class Record> DEVICE Row<Record> &row_at(const Call &call, int row) {
    static_assert(sizeof(Row<Record>) <= ROW_BYTES, "as the route reserves");
    return *shared_at<Row<Record>>(call.rows.shared.rows + row * ROW_BYTES);
}

/* Whether any of the block's rows was left for f64. */
DEVICE bool &has_doubts(const Call &call) { return *shared_at<bool>(call.rows.shared.has_doubts); }

/* ---- Sums across a team --------------------------------------------------------------------- */

/* Of terms t and of products t w. */
template <class Real> struct alignas(2 * sizeof(Real)) RowSums { Real terms, products; };

template <class Real> DEVICE RowSums<Real> merged(RowSums<Real> a, RowSums<Real> b) {
    return {a.terms + b.terms, a.products + b.products};
}

/* A thread's share of such sums, as a tree. A product meets at most LANES / 2 roundings in its
 * pack, one where the pack's halves join, and two among the packs: 5 for f32 data and 7 for 16
 * bits. A term meets one fewer. */
template <int LANES> class SumTree {
  public:
    DEVICE void take(int pack, const Pack<LANES> &t, const Pack<LANES> &w) {
        RowSums<float> halves[] = {{t[0], t[0] * w[0]}, {t[1], t[1] * w[1]}};
        for (int lane = 2; lane < LANES; lane++) {
            RowSums<float> &half = halves[lane % 2];
            half = {half.terms + t[lane], fmaf(t[lane], w[lane], half.products)};
        }
        RowSums<float> sums = merged(halves[0], halves[1]);
        pairs_[pack / 2] = pack % 2 ? merged(pairs_[pack / 2], sums) : sums;
    }

    DEVICE RowSums<float> sums() const { return merged(pairs_[0], pairs_[1]); }

  private:
    static_assert(ROW_PACKS == 4, "two pairs");
    RowSums<float> pairs_[2] = {};
};

/* For sums that have left their threads. */
template <normkit_dtype TYPE>
using TotalOf = std::conditional_t<TYPE == NORMKIT_F32, double, float>;

/* Gives each thread of a warp the merge of the first `threads` / WARP records, which repeat along
 * the warp as TeamMerger::spread says. A kind of record may have a quicker way. */
template <class Record> DEVICE Record merged_across_warp(Record record, int threads) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        if (distance >= 4 && distance * WARP >= threads) break;
        record = merged(record, shuffled(record, distance));
    }
    return record;
}

/* Gives every thread of a team the same merge of their records. A sum meets at most 9 more
 * roundings. */
class TeamMerger {
  public:
    /* `size` is a power of two up to a warp, or whole warps. */
    DEVICE TeamMerger(const Call &call, const int &size, int member) : call_(call), size_(size) {
        int warps = size / WARP, other = thread_in_block() & (spread() - 1);
        int first = (thread_in_block() - member) / WARP;
        other_warp_ = static_cast<int>(opaque(other < warps ? first + other : -1));
    }

    /* The whole block calls it. */
    template <class Record> DEVICE Record operator()(Record record) {
        static_assert(sizeof(Record) <= sizeof(RowSums<double>), "as the route reserves");
        if (size_ < WARP) return in_part_of_warp(record);
        record = merged_across_warp(record, WARP * WARP);
        if (size_ == WARP) return record;
        /* Two sets of places by turns, since a warp may come back before another has read. */
        auto *places = shared_at<Record>(call_.rows.shared.exchange + turn_);
        turn_ ^= MOST_ROW_THREADS / WARP * sizeof(RowSums<double>);
        if (threadIdx.x % WARP == 0) places[threadIdx.x / WARP] = record;
        __syncthreads();
        return merged_across_warp(other_warp_ < 0 ? Record{} : places[other_warp_], size_);
    }

    /* Without terms, they are 0. */
    template <class Real, bool WITH_TERMS> DEVICE RowSums<Real> add(RowSums<Real> sums) {
        if (WITH_TERMS) return (*this)(sums);
        return {0, (*this)(OneSum<Real>{sums.products}).value};
    }

  private:
    const Call &call_;
    const int &size_;
    /* The warp whose sums this thread fetches, or -1. `spread` threads fetch the team's. */
    int other_warp_, turn_ = 0;

    DEVICE int spread() const { return size_ > 8 * WARP ? 16 : size_ > 4 * WARP ? 8 : 4; }

    template <class Record> DEVICE Record in_part_of_warp(Record record) const {
#pragma unroll
        for (int distance = 1; distance < WARP / 2; distance *= 2) {
            if (distance >= size_) break;
            record = merged(record, shuffled(record, distance));
        }
        return record;
    }
};

/* ---- Packs ---------------------------------------------------------------------------------- */

/* These two are for a *loose* pack, which is aligned only as its elements are. They take few
 * registers. */
DEVICE void fetch_loose(uint4 &to, const char *from) {
#pragma unroll 1
    for (int i = 0; i < PACK_BYTES / 2; i++)
        reinterpret_cast<uint16_t *>(&to)[i] = reinterpret_cast<const uint16_t *>(from)[i];
}

template <class Bits> DEVICE void store_loose(char *to, Bits bits) {
    struct Words {
        uint32_t word[sizeof(Bits) / sizeof(uint32_t)];
    };
    using Piece = std::conditional_t<sizeof(Bits) == PACK_BYTES, uint16_t, uint8_t>;
    auto *pieces = reinterpret_cast<Piece *>(to);
    auto words = same_bits<Words>(bits);
    for (uint32_t word : words.word)
        for (size_t i = 0; i < sizeof word / sizeof(Piece); i++)
            *pieces++ = static_cast<Piece>(word >> 8 * sizeof(Piece) * i);
}

/* One thread's packs of the block's rows: the same columns of each. */
template <normkit_dtype TYPE, class Record, bool MAY_GATE> class RowWorker {
  public:
    static constexpr int LANES = LANES_OF<TYPE>;
    using Values = Pack<LANES>;

    static constexpr int STAGED_X = 0, STAGED_DY = 1, STAGED_RESIDUAL = Record::HAS_DY ? 2 : 1;

    const Call &call;
    const int team, member;

    DEVICE explicit RowWorker(const Call &call_)
        : call(call_), team(thread_in_block() / call.rows.team),
          member(thread_in_block() - team * call.rows.team), count_(BlockRows(call).count),
          packs_((call.rows.packs - member + call.rows.team - 1) / call.rows.team),
          slots_(slots_of(thread_in_block(), call.rows.shared.staged_operands, 0)),
          parameter_slots_(slots_of(call.rows.team < WARP ? thread_in_block() % WARP : member,
                                    call.rows.shared.wide_parameters * VECTORS,
                                    call.rows.shared.parameters)) {}

    /* Finds the rows, widens gamma and beta, and asks for the first row. prepare(cell, record) is
     * called for each row meanwhile. The whole block calls it. */
    template <class Prepare> DEVICE void start(Prepare prepare) const {
        BlockRows rows(call);
        bool widens = thread_in_block() < WARP || team == 0;
        auto for_each_parameter = [&](auto visit) {
#pragma unroll 1
            for (int i = 0; widens && i < call.rows.shared.wide_parameters; i++)
                visit(i ? BETA : GAMMA);
        };
        for_each_parameter([&](role which) { request_parameter(which, rows.cell(0)); });
        if (thread_in_block() == 0) has_doubts(call) = false;
        rows.share_out([&](int number) { find_row(row(number), rows.cell(number)); });
        __syncthreads();
        request_inputs(team);
        rows.share_out([&](int number) { prepare(rows.cell(number), row(number).record); });
        __pipeline_wait_prior(0);
        for_each_parameter([&](role which) { widen_parameter(which); });
        __syncthreads();
    }

    DEVICE Row<Record> &row(int number) const { return row_at<Record>(call, number); }

    /* Calls visit(number, packs) for each of the team's rows, once its inputs have arrived. All
     * teams go round alike, past the last row with no packs. */
    template <class Visit> DEVICE void for_each_row(Visit visit) const {
#pragma unroll 1
        for (int first = 0; first < count_; first += call.rows.teams) {
            __pipeline_wait_prior(0);
            visit(first + team, first + team < count_ ? packs_ : 0);
        }
    }

    template <class Visit> static DEVICE void for_each_pack(int packs, Visit visit) {
#pragma unroll
        for (int pack = 0; pack < ROW_PACKS; pack++) {
            if (pack >= packs) break;
            visit(pack);
        }
    }

    DEVICE int staged_gate() const { return call.rows.shared.staged_operands - 1; }
    DEVICE int staged_dsum() const { return staged_gate() - MAY_GATE; }

    /* `operand` counts those that are staged. */
    DEVICE uint4 &staged(int operand, int pack) const {
        return shared_at<uint4>(slots_)[(operand * ROW_PACKS + pack) * WARP];
    }

    /* Leaves x + residual where x is staged, rounded as it would be stored. */
    DEVICE void add_residual(int packs) const {
        if (!call.has(RESIDUAL)) return;
        for_each_pack(packs, [&](int pack) {
            uint4 &x = staged(STAGED_X, pack);
            x = packed(TYPE, values(x) + values(staged(STAGED_RESIDUAL, pack)));
        });
    }

    static DEVICE Values values(uint4 bits) { return unpacked<LANES>(TYPE, bits); }

    DEVICE Values parameter(role which, int pack) const {
        uint4 vectors[VECTORS];
        for (int i = 0; i < VECTORS; i++) vectors[i] = parameter_vector(which, pack, i);
        return same_bits<Values>(vectors);
    }

    /* `Bits` is a pack of TYPE, or of 8-bit data. */
    template <class Bits>
    DEVICE void store(char *row, const Bits (&bits)[ROW_PACKS], int packs) const {
        Addresses to = addresses_in<sizeof(Bits)>(row);
        if (RARELY(!call.aligned)) {
            for_each_pack(packs, [&](int pack) { store_loose(to.of[pack], bits[pack]); });
            return;
        }
#pragma unroll
        for (int pack = 0; pack < ROW_PACKS; pack++)
            if (pack < packs) *reinterpret_cast<Bits *>(to.of[pack]) = bits[pack];
    }

    DEVICE void round_and_store(char *row, const Values (&values)[ROW_PACKS], int packs) const {
        uint4 bits[ROW_PACKS];
        for (int pack = 0; pack < ROW_PACKS; pack++) bits[pack] = packed(TYPE, values[pack]);
        store(row, bits, packs);
    }

    DEVICE void request(int operand, char *row, int packs) const {
        with_fetch(packs, [&](auto fetch) { fetch(operand, row); });
    }

    /* The thread must have taken the last ones. */
    DEVICE void request_inputs(int number) const {
        if (number < count_) {
            const Row<Record> &at = row(number);
            with_fetch(packs_, [&](auto fetch) {
                fetch(STAGED_X, at.x);
                if (Record::HAS_DY) fetch(STAGED_DY, at.dy);
                if (call.has(RESIDUAL)) fetch(STAGED_RESIDUAL, at.residual);
                if (MAY_GATE && call.has(GATE)) fetch(staged_gate(), at.gate);
            });
        }
        __pipeline_commit();
    }

    /* Calls visit(pack, its first column) for each of the thread's packs. */
    template <class Visit> DEVICE void for_each_column(Visit visit) const {
        for_each_pack(packs_,
                      [&](int pack) { visit(pack, (member + pack * call.rows.team) * LANES); });
    }

  private:
    /* In a pack of f32. */
    static constexpr int VECTORS = LANES / 4;

    const int count_, packs_, slots_, parameter_slots_;

    struct Addresses {
        char *of[ROW_PACKS];
    };

    /* A warp's vectors of one pack lie side by side, and all that the warp has lie together. So
     * each is at a constant distance from the thread's first. */
    static DEVICE int slots_of(int thread, int vectors, int start) {
        int first = thread / WARP * WARP * ROW_PACKS * vectors + thread % WARP;
        return static_cast<int>(opaque(start + first * PACK_BYTES));
    }

    DEVICE uint4 &parameter_vector(role which, int pack, int vector) const {
        int number = ((which == BETA) * ROW_PACKS + pack) * VECTORS + vector;
        return shared_at<uint4>(parameter_slots_)[number * WARP];
    }

    /* Opaque, or each would be worked out behind a branch of its own. */
    template <uint32_t BYTES = PACK_BYTES> DEVICE Addresses addresses_in(char *row) const {
        Addresses addresses;
        row += static_cast<uint32_t>(member) * uint64_t{BYTES};
        for (int pack = 0; pack < ROW_PACKS; pack++)
            addresses.of[pack] =
                opaque_global(row + uint64_t{call.rows.step / (PACK_BYTES / BYTES)} * pack);
        return addresses;
    }

    /* Calls use(fetch), where fetch(operand, row) starts the copies of a row's packs. */
    template <class Use> DEVICE void with_fetch(int packs, Use use) const {
        if (RARELY(!call.aligned)) {
            use([&](int operand, const char *row) {
#pragma unroll 1
                for (int pack = 0; pack < packs; pack++, row += call.rows.step)
                    fetch_loose(staged(operand, pack), row + member * PACK_BYTES);
            });
            return;
        }
        use([&](int operand, char *row) {
            Addresses from = addresses_in(row);
#pragma unroll
            for (int pack = 0; pack < ROW_PACKS; pack++)
                if (pack < packs)
                    __pipeline_memcpy_async(&staged(operand, pack), from.of[pack], PACK_BYTES);
        });
    }

    DEVICE void find_row(Row<Record> &at, Cell cell) const {
        constexpr role SUM_OR_DSUM = Record::HAS_DY ? DSUM : SUM;
        at.x = address_of(call, X, cell);
        at.out = address_of(call, OUT, cell);
        if (Record::HAS_DY) at.dy = address_of(call, DY, cell);
        if (MAY_GATE && call.has(GATE)) at.gate = address_of(call, GATE, cell);
        if (MAY_GATE && call.has(DGATE)) at.dgate = address_of(call, DGATE, cell);
        if (call.has(RESIDUAL)) at.residual = address_of(call, RESIDUAL, cell);
        if (call.has(SUM_OR_DSUM)) at.sum = address_of(call, SUM_OR_DSUM, cell);
    }

    DEVICE void request_parameter(role which, Cell cell) const {
        if (!call.has(which)) return;
        int vectors = call.operands[which].dtype == TYPE ? 1 : VECTORS;
        const char *from = address_of(call, which, cell) + member * vectors * PACK_BYTES;
#pragma unroll 1
        for (int pack = 0; pack < packs_; pack++, from += vectors * call.rows.step) {
            for (int i = 0; i < VECTORS && i < vectors; i++) {
                uint4 &to = parameter_vector(which, pack, i);
                if (RARELY(!call.aligned))
                    fetch_loose(to, from + i * PACK_BYTES);
                else
                    __pipeline_memcpy_async(&to, from + i * PACK_BYTES, PACK_BYTES);
            }
        }
    }

    /* After this, the loop need not ask what type or form the parameter had. */
    DEVICE void widen_parameter(role which) const {
        bool adds_one =
            which == GAMMA && (!call.has(GAMMA) || call.op.flags & NORMKIT_GAMMA_PLUS_ONE);
#pragma unroll 1
        for (int pack = 0; pack < packs_; pack++) {
            Values wide = splat<LANES>(0);
            if (call.has(which))
                wide = call.operands[which].dtype == TYPE ? values(parameter_vector(which, pack, 0))
                                                          : parameter(which, pack);
            if (adds_one) wide = wide + splat<LANES>(1);
            for (int i = 0; i < VECTORS; i++) parameter_vector(which, pack, i) = vector_of(wide, i);
        }
    }
};

/* ---- A doubtful row ------------------------------------------------------------------------- */

OUT_OF_LINE char *element_at(const Call &call, role which, int64_t outer, int64_t inner,
                             int column) {
    return address_of(call, which, Cell{outer, inner}) +
           column * call.operands[which].index_strides[SPAN_INNER];
}

/* Its elements one at a time, with the block's threads as its team. */
template <bool MAY_GATE> class WideRow {
  public:
    DEVICE WideRow(const Call &call, Cell cell) : call_(call), cell_(cell) {}

    template <class Visit> DEVICE void for_each_column(Visit visit) const {
        auto width = static_cast<int>(call_.tiling.extents[SPAN_INNER]);
#pragma unroll 1
        for (int column = thread_in_block(); column < width; column += call_.rows.threads)
            visit(column);
    }

    DEVICE char *at(role which, int column) const {
        return element_at(call_, which, cell_.outer, cell_.inner, column);
    }

    DEVICE double load(role which, int column) const {
        return call_.has(which) ? load_as_f64(call_.operands[which].dtype, at(which, column)) : 0;
    }

    DEVICE void store(role which, int column, double value) const {
        store_from_f64(call_.operands[which].dtype, at(which, column), value);
    }

    /* x + residual, rounded as it would be stored. */
    DEVICE float sum(int column) const {
        auto x = static_cast<float>(load(X, column));
        if (!call_.has(RESIDUAL)) return x;
        return rounded_to(call_.tiling.held, x + static_cast<float>(load(RESIDUAL, column)));
    }

    DEVICE Point<float> gate(int column) const {
        return quick_gate(call_.gate_is_sigmoid(), static_cast<float>(load(GATE, column)));
    }

    /* What is normalized. */
    DEVICE float x(int column) const {
        return MAY_GATE && call_.gates_first ? sum(column) * gate(column).value : sum(column);
    }

    /* For y and dy. */
    DEVICE double gated_last(double value, int column) const {
        return MAY_GATE && call_.gates_last ? value * gate(column).value : value;
    }

    DEVICE double gamma(int column) const {
        bool adds_one = !call_.has(GAMMA) || call_.op.flags & NORMKIT_GAMMA_PLUS_ONE;
        return adds_one ? 1 + load(GAMMA, column) : load(GAMMA, column);
    }

  private:
    const Call &call_;
    Cell cell_;
};

/* ---- Launching ------------------------------------------------------------------------------ */

template <bool BACKWARD, uint32_t STEPS, normkit_dtype TYPE>
constexpr int RESIDENT_THREADS = resident_row_threads(BACKWARD, STEPS, LANES_OF<TYPE>);

/* Launches Kernels::of<TYPE>(rows). */
template <class Kernels, class... Arguments>
cudaError_t launch_rows(const Call &call, cudaStream_t stream, const Arguments &...arguments) {
    const Rows &rows = call.rows;
    auto kernel = Kernels::template of<NORMKIT_F32>(rows);
    if (call.tiling.held == NORMKIT_F16) kernel = Kernels::template of<NORMKIT_F16>(rows);
    if (call.tiling.held == NORMKIT_BF16) kernel = Kernels::template of<NORMKIT_BF16>(rows);
    return launch(kernel, {rows.blocks, rows.threads, rows.shared.size}, stream, call,
                  arguments...);
}

} // namespace normkit

#endif
