/* The forward kernel for rows: y = (x + residual - mean) * rstd * gamma + beta, from one read. Its
 * *extended* form also takes a gate, and a y of 8 bits with its scale.
 *
 * A row is summed about a pivot of 0, and again about its mean if that proves large. Let r be the
 * distance from pivot to mean, in deviations. If squares meet a roundings and terms b, var is
 * within (a (1 + r^2) + 2 b r sqrt(1 + r^2)) roundings, and the mean within b sqrt(1 + r^2) of a
 * deviation.
 *
 * - f32 data. y may be off by 8u, of which x - pivot, rstd, xhat and 1 + gamma take one each. So
 *   var may be off by 8u, or 10u about 0. Sums are in f64 once they leave the thread, so a is 7 and
 *   b is 5, or 5 and 4 about 0. So r^2 may be 1/256, or 1/8.
 * - 16-bit data. u is 64 roundings, which leaves var 1,000. With a and b under 24, all in f32, it
 *   loses fewer than 250 while r^2 is at most 4. */
#include "cuda/measure.cuh"
#include "cuda/quantized.cuh"
#include "cuda/rows.cuh"

namespace normkit {
namespace {

template <class Total, bool EXTENDED> struct Measured {
    static constexpr bool HAS_DY = false, MAY_GATE = EXTENDED;
    static constexpr float IN_DOUBT = -1;
    Total differences, squares;
    float pivot;
    float y_scale; /* Or IN_DOUBT. */

    DEVICE bool is_sound() const { return y_scale != IN_DOUBT; }
};

/* A row's sums, and what follows from them. */
template <class Total> struct RowMeasure {
    RowSums<Total> sums;
    Total offset; /* From the pivot to the mean. */
    bool off_center;

    /* From the least up, whatever underflowed is too small to matter. */
    DEVICE bool is_sound() const {
        bool is_tiny = sums.products < LEAST_SQUARES && sums.products != 0;
        return !off_center && !is_tiny && sums.products <= 0x1p120F;
    }
};

/* The extended form is CENTERED, and then asks the call. */
template <normkit_dtype TYPE, bool CENTERED, bool EXTENDED> class Forward {
  public:
    DEVICE explicit Forward(const Call &call)
        : call_(call), worker_(call), merger_(call, call.rows.team, worker_.member) {}

    DEVICE void run() {
        worker_.start([](Cell /*cell*/, Record & /*record*/) {});
        worker_.for_each_row([&](int number, int packs) { take_row(number, packs); });
    }

  private:
    using Total = TotalOf<TYPE>;
    using Record = Measured<Total, EXTENDED>;
    using W = RowWorker<TYPE, Record>;
    using Values = typename W::Values;
    static constexpr int LANES = W::LANES;
    /* A constant row needs two: one to come within a few roundings, and one to land on it. */
    static constexpr int MOST_MOVES = 2;

    const Call &call_;
    const W worker_;
    TeamMerger merger_;

    DEVICE void take_row(int number, int packs) {
        Values x[ROW_PACKS];
        worker_.add_residual(packs);
        /* Opaque, or they would be unpacked again for y. */
        for (int pack = 0; pack < ROW_PACKS; pack++)
            x[pack] = opaque_real(W::values(worker_.staged(W::STAGED_X, pack)));
        /* The gate if it is yet to come, or else x + residual. */
        uint4 kept[ROW_PACKS];
        if constexpr (EXTENDED) {
            for (int pack = 0; pack < ROW_PACKS; pack++)
                kept[pack] = worker_.staged(call_.has(GATE) ? worker_.last_staged() : 0, pack);
            if (call_.gates_first) {
                apply_gate(x, kept, packs);
                for (int pack = 0; pack < ROW_PACKS; pack++)
                    kept[pack] = worker_.staged(W::STAGED_X, pack);
            }
        }
        worker_.request_inputs(number + call_.rows.teams);

        float pivot = 0;
        RowMeasure<Total> measure = measured(x, packs, pivot);
        /* A team of several warps is the whole block. One within a warp may be brought round by its
         * neighbours, and then finds the same sums again. */
#pragma unroll 1
        for (int moves = 0; CENTERED && RARELY(any_in_warp(measure.off_center)); moves++) {
            if (moves == MOST_MOVES) break;
            if (measure.off_center) pivot = static_cast<float>(pivot + measure.offset);
            measure = measured(x, packs, pivot);
        }
        Row<Record> &row = worker_.row(number);
        bool is_sound = measure.is_sound();
        float y_scale = 0;
        if constexpr (EXTENDED)
            y_scale = write_extended(row, x, kept, is_sound ? packs : 0, pivot, measure);
        if (packs == 0) return;
        if (worker_.member == 0) {
            row.record = {measure.sums.terms, measure.sums.products, pivot,
                          is_sound ? y_scale : Record::IN_DOUBT};
            if (RARELY(!is_sound)) has_doubts(call_) = true;
        }
        if (EXTENDED || RARELY(!is_sound)) return;
        uint4 bits[ROW_PACKS];
        if (call_.has(SUM)) {
            for (int pack = 0; pack < ROW_PACKS; pack++) bits[pack] = packed(TYPE, x[pack]);
            worker_.store(row.sum, bits, packs);
        }
        /* Opaque, or each element would take a register. */
        normalize(x, packs, pivot, measure,
                  [&](int pack, const Values &y) { bits[pack] = opaque(packed(TYPE, y)); });
        worker_.store(row.out, bits, packs);
    }

    DEVICE RowMeasure<Total> measured(const Values (&x)[ROW_PACKS], int packs, float pivot) {
        SumTree<LANES> tree;
        W::for_each_pack(packs, [&](int pack) {
            Values differences = x[pack] - splat<LANES>(pivot);
            tree.take(pack, differences, differences);
        });
        RowSums<float> own = tree.sums();
        /* So that only zeros sum to 0. */
        if (RARELY(own.products == 0)) {
            W::for_each_pack(packs, [&](int pack) {
                for (float lane : x[pack].lane)
                    own.products = lane == pivot ? own.products : FLT_MIN;
            });
        }
        RowSums<Total> sums = merger_.add<Total, CENTERED>({own.terms, own.products});
        if (!CENTERED) return {sums, 0, false};
        Total offset = sums.terms * call_.factors<Total>().mean_share;
        /* r^2 / (1 + r^2). */
        Total most = LANES == 8 ? 4.0F / 5 : pivot == 0 ? 1.0F / 9 : 1.0F / 257;
        return {sums, offset, offset * sums.terms > most * sums.products};
    }

    DEVICE Total rstd_of(const RowMeasure<Total> &measure) const {
        const RowFactors<Total> &f = call_.factors<Total>();
        Total squares = measure.sums.products;
        if (CENTERED) squares = fma(-measure.offset, measure.sums.terms, squares);
        Total inside = fma(squares, f.var_share, f.eps_inside);
        if constexpr (LANES == 4)
            return 1 / fmax(sqrt(inside) + f.eps_outside, f.eps_floor);
        else
            return quick_reciprocal(
                fmaxf(fmaf(inside, quick_reciprocal_root(inside), f.eps_outside), f.eps_floor));
    }

    DEVICE void store(char *row, const Values (&values)[ROW_PACKS], int packs) const {
        uint4 bits[ROW_PACKS];
        for (int pack = 0; pack < ROW_PACKS; pack++) bits[pack] = packed(TYPE, values[pack]);
        worker_.store(row, bits, packs);
    }

    /* Calls use(pack, y) for each. x is spoilt. */
    template <class Use>
    DEVICE void normalize(Values (&x)[ROW_PACKS], int packs, float pivot,
                          const RowMeasure<Total> &measure, Use use) const {
        if (CENTERED && RARELY(pivot != 0))
            for (Values &pack : x) pack = opaque_real(pack - splat<LANES>(pivot));
        Total wide_rstd = rstd_of(measure);
        auto rstd = static_cast<float>(wide_rstd);
        auto shift = static_cast<float>(-measure.offset * wide_rstd);
        W::for_each_pack(packs, [&](int pack) {
            Values y = worker_.parameter(GAMMA, pack);
            if (EXTENDED ? call_.rows.centered : CENTERED) {
                Values beta = worker_.parameter(BETA, pack);
                for (int lane = 0; lane < LANES; lane++)
                    y[lane] = fmaf(fmaf(x[pack][lane], rstd, shift), y[lane], beta[lane]);
            } else {
                y = x[pack] * splat<LANES>(rstd) * y;
            }
            use(pack, y);
        });
    }

    DEVICE void apply_gate(Values (&values)[ROW_PACKS], const uint4 (&gates)[ROW_PACKS],
                           int packs) const {
        W::for_each_pack(packs, [&](int pack) {
            Values gate = W::values(gates[pack]);
            for (int lane = 0; lane < LANES; lane++)
                values[pack][lane] *= quick_gate(call_.gate_is_sigmoid(), gate[lane]).value;
        });
    }

    /* Returns y_scale. The whole block calls it, with no packs for a row that is to be left. */
    DEVICE float write_extended(const Row<Record> &row, Values (&x)[ROW_PACKS],
                                const uint4 (&kept)[ROW_PACKS], int packs, float pivot,
                                const RowMeasure<Total> &measure) {
        if (call_.has(SUM) && packs) {
            if (call_.gates_last)
                store(row.sum, x, packs);
            else
                worker_.store(row.sum, kept, packs);
        }
        Values(&y)[ROW_PACKS] = x;
        normalize(x, packs, pivot, measure,
                  [&](int pack, const Values &values) { y[pack] = values; });
        if (call_.gates_last) apply_gate(y, kept, packs);
        if (!call_.has(Y_SCALE)) {
            if (packs) store(row.out, y, packs);
            return 0;
        }
        Largest largest{};
        W::for_each_pack(packs, [&](int pack) {
            for (float lane : y[pack].lane) largest.take(lane);
        });
        Quantizer quantizer(call_.operands[OUT].dtype, merger_(largest));
        W::for_each_pack(packs, [&](int pack) {
            uint32_t words[LANES / 4];
            quantizer.encode(y[pack], words);
            worker_.store_bytes(row.out, pack, words);
        });
        return quantizer.scale();
    }
};

DEVICE normkit_moments row_moments(const Call &call, RowSums<double> sums, float pivot) {
    return moments_of(PivotSums{call.takes_mean() ? sums.terms : 0, sums.products, pivot,
                                static_cast<int>(call.tiling.extents[SPAN_INNER])});
}

/* The whole block calls it. */
template <bool EXTENDED>
DEVICE void take_wide_row(const Call &call, Cell cell, TeamMerger &merger) {
    WideRow row(call, cell);
    auto input_at = [&](int column) {
        auto x = static_cast<float>(row.x(column));
        return EXTENDED && call.gates_first ? x * row.gate(column) : x;
    };
    float pivot = call.takes_mean() ? input_at(0) : 0;
    RowSums<double> sums{};
    row.for_each_column([&](int column) {
        double difference = wide_difference(input_at(column), pivot);
        sums = {sums.terms + difference, fma(difference, difference, sums.products)};
    });
    normkit_moments moments = row_moments(call, merger(sums), pivot);
    if (thread_in_block() == 0) save_statistics(call, cell, moments);
    Terms terms;
    start_terms(call, statistics_of(call, moments), terms);
    auto y_at = [&](int column) {
        double y = affine(input_at(column), row.gamma(column), row.load(BETA, column), terms);
        return EXTENDED && call.gates_last ? y * row.gate(column) : y;
    };

    bool is_scaled = EXTENDED && call.has(Y_SCALE);
    Largest largest{};
    if (is_scaled) {
        row.for_each_column([&](int column) { largest.take(static_cast<float>(y_at(column))); });
        largest = merger(largest);
    }
    Quantizer quantizer(call.operands[OUT].dtype, largest);
    if (is_scaled && thread_in_block() == 0) store_scalar(call, Y_SCALE, cell, quantizer.scale());
    row.for_each_column([&](int column) {
        double y = y_at(column);
        if (call.has(SUM)) row.store(SUM, column, row.x(column));
        if (!is_scaled) return row.store(OUT, column, y);
        uint32_t word[1];
        quantizer.encode(splat<4>(static_cast<float>(y)), word);
        *row.at(OUT, column) = static_cast<char>(word[0]);
    });
}

/* Saves the statistics and scales, and takes the doubtful rows. */
template <class Total, bool EXTENDED> OUT_OF_LINE void finish_rows(const Call &call) {
    auto record_of = [&](int number) {
        return row_at<Measured<Total, EXTENDED>>(call, number).record;
    };
    BlockRows rows(call);
    __syncthreads();
    if (call.present & (SAVED_STATISTICS | BIT(Y_SCALE))) {
        rows.share_out([&](int number) {
            auto row = record_of(number);
            if (!row.is_sound()) return;
            Cell cell = rows.cell(number);
            if (EXTENDED && call.has(Y_SCALE)) store_scalar(call, Y_SCALE, cell, row.y_scale);
            if (call.present & SAVED_STATISTICS)
                save_statistics(call, cell,
                                row_moments(call, {row.differences, row.squares}, row.pivot));
        });
    }
    if (!RARELY(has_doubts(call))) return;
    TeamMerger merger(call, call.rows.threads, thread_in_block());
#pragma unroll 1
    for (int number = 0; number < rows.count; number++)
        if (!record_of(number).is_sound()) take_wide_row<EXTENDED>(call, rows.cell(number), merger);
}

template <normkit_dtype TYPE, bool CENTERED, bool EXTENDED>
__global__ void __launch_bounds__(EXTENDED ? EXTENDED_ROW_THREADS : FORWARD_ROW_THREADS, 1)
    rows_forward_kernel(GRID_CONSTANT(Call) padded_call) {
    Forward<TYPE, CENTERED, EXTENDED>(padded_call.value).run();
    finish_rows<TotalOf<TYPE>, EXTENDED>(padded_call.value);
}

struct ForwardKernels {
    template <normkit_dtype TYPE> static auto of(const Rows &rows) {
        if (rows.extended) return &rows_forward_kernel<TYPE, true, true>;
        if (rows.centered) return &rows_forward_kernel<TYPE, true, false>;
        return &rows_forward_kernel<TYPE, false, false>;
    }
};

} // namespace

cudaError_t launch_rows_forward(const Call &call, cudaStream_t stream) {
    return launch_rows<ForwardKernels>(call, stream);
}

} // namespace normkit
