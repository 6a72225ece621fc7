/* The forward kernel for rows: y = (x + residual - mean) * rstd * gamma + beta, from one read. Its
 * STEPS say whether it also takes a gate, and a y of 8 bits with its scale.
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

constexpr uint32_t GATED = BIT(GATE), SCALED = BIT(Y_SCALE);

template <class Total> struct Measured {
    static constexpr bool HAS_DY = false;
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

/* The form with both STEPS takes any call, and so asks which of them and beta it has. */
template <normkit_dtype TYPE, bool CENTERED, uint32_t STEPS> class Forward {
  public:
    DEVICE explicit Forward(const Call &call)
        : call_(call), worker_(call), merger_(call, call.rows.team, worker_.member) {}

    DEVICE void run() {
        worker_.start([](Cell /*cell*/, Record & /*record*/) {});
        worker_.for_each_row([&](int number, int packs) { take_row(number, packs); });
    }

  private:
    using Total = TotalOf<TYPE>;
    using Record = Measured<Total>;
    using W = RowWorker<TYPE, Record, (STEPS & GATED) != 0>;
    using Values = typename W::Values;
    static constexpr int LANES = W::LANES;
    static constexpr bool ASKS = STEPS == (GATED | SCALED);
    /* rstd can then wait, and join the factor that takes y to q. */
    static constexpr bool DEFERS_RSTD = !CENTERED && STEPS == SCALED;
    /* A constant row needs two: one to come within a few roundings, and one to land on it. */
    static constexpr int MOST_MOVES = 2;

    const Call &call_;
    const W worker_;
    TeamMerger merger_;

    /* A thread's packs of a row. Only forms with STEPS have registers for more than x. */
    struct Held {
        Values x[ROW_PACKS];
        uint4 sum[ROW_PACKS], gate[ROW_PACKS];
    };

    DEVICE void take_row(int number, int packs) {
        Held held;
        Values(&x)[ROW_PACKS] = held.x;
        worker_.add_residual(packs);
        for (int pack = 0; pack < ROW_PACKS; pack++) {
            held.sum[pack] = worker_.staged(W::STAGED_X, pack);
            /* Opaque, or they would be unpacked again for y. */
            x[pack] = opaque_real(W::values(held.sum[pack]));
            if (STEPS & GATED) held.gate[pack] = worker_.staged(worker_.staged_gate(), pack);
        }
        worker_.request_inputs(number + call_.rows.teams);
        if (STEPS & GATED && call_.gates_first)
            W::for_each_pack(packs,
                             [&](int pack) { x[pack] = gated<false>(x[pack], held.gate[pack]); });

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
        if constexpr (STEPS == 0)
            write_plain(row, x, packs, pivot, measure);
        else
            write_with_steps(row, held, packs, pivot, measure);
    }

    /* None of a row that is not sound may be overwritten. */
    DEVICE void note(Row<Record> &row, float pivot, const RowMeasure<Total> &measure, bool is_sound,
                     float y_scale) const {
        if (worker_.member != 0) return;
        row.record = {measure.sums.terms, measure.sums.products, pivot,
                      is_sound ? y_scale : Record::IN_DOUBT};
        if (RARELY(!is_sound)) has_doubts(call_) = true;
    }

    DEVICE void write_plain(Row<Record> &row, Values (&x)[ROW_PACKS], int packs, float pivot,
                            const RowMeasure<Total> &measure) const {
        if (packs == 0) return;
        bool is_sound = measure.is_sound();
        note(row, pivot, measure, is_sound, 0);
        if (RARELY(!is_sound)) return;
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

    /* The whole block calls it. */
    DEVICE void write_with_steps(Row<Record> &row, Held &held, int packs, float pivot,
                                 const RowMeasure<Total> &measure) {
        Values(&y)[ROW_PACKS] = held.x;
        bool is_scaled = ASKS ? call_.has(Y_SCALE) : STEPS == SCALED;
        Largest largest{};
        float rest_of_y = normalize(held.x, packs, pivot, measure, [&](int pack, Values values) {
            if (STEPS & GATED && call_.gates_last)
                values = gated<LANES == 8>(values, held.gate[pack]);
            if (is_scaled)
                for (float lane : values.lane) largest.take(lane);
            y[pack] = values;
        });
        bool is_sound = measure.is_sound();
        QuickScale scale{};
        if (is_scaled) {
            float peak = merger_(largest).value;
            scale = QuickScale::of(call_, peak * rest_of_y);
            /* Without rstd, a y may be 0 by underflow. */
            float zero_if_exact = DEFERS_RSTD ? static_cast<float>(measure.sums.products) : peak;
            is_sound &= peak <= 0x1p60F && (peak >= 0x1p-60F || zero_if_exact == 0);
        }
        if (packs == 0) return;
        note(row, pivot, measure, is_sound, scale.scale);
        if (RARELY(!is_sound)) return;
        if (call_.has(SUM)) worker_.store(row.sum, held.sum, packs);
        if (!is_scaled) return worker_.round_and_store(row.out, y, packs);
        Bytes<LANES> bytes[ROW_PACKS];
        with_encoder<LANES>(call_.operands[OUT].dtype, scale.factor * rest_of_y, [&](auto encode) {
            W::for_each_pack(packs, [&](int pack) { bytes[pack] = encode(y[pack]); });
        });
        worker_.store(row.out, bytes, packs);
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

    /* Calls use(pack, y) for each, and returns the factor that y still lacks. x is spoilt. */
    template <class Use>
    DEVICE float normalize(Values (&x)[ROW_PACKS], int packs, float pivot,
                           const RowMeasure<Total> &measure, Use use) const {
        if (CENTERED && RARELY(pivot != 0))
            for (Values &pack : x) pack = opaque_real(pack - splat<LANES>(pivot));
        Total wide_rstd = rstd_of(measure);
        auto rstd = static_cast<float>(wide_rstd);
        auto shift = static_cast<float>(-measure.offset * wide_rstd);
        W::for_each_pack(packs, [&](int pack) {
            Values y = worker_.parameter(GAMMA, pack);
            if (ASKS ? call_.rows.centered : CENTERED) {
                Values beta = worker_.parameter(BETA, pack);
                for (int lane = 0; lane < LANES; lane++)
                    y[lane] = fmaf(fmaf(x[pack][lane], rstd, shift), y[lane], beta[lane]);
            } else {
                y = (DEFERS_RSTD ? x[pack] : x[pack] * splat<LANES>(rstd)) * y;
            }
            use(pack, y);
        });
        return DEFERS_RSTD ? rstd : 1;
    }

    template <bool ROUGH> DEVICE Values gated(Values values, uint4 gate_bits) const {
        Values gate = W::values(gate_bits);
        for (int lane = 0; lane < LANES; lane++)
            values[lane] *= quick_gate<ROUGH>(call_.gate_is_sigmoid(), gate[lane]).value;
        return values;
    }
};

DEVICE normkit_moments row_moments(const Call &call, RowSums<double> sums, float pivot) {
    return moments_of(PivotSums{call.takes_mean() ? sums.terms : 0, sums.products, pivot,
                                static_cast<int>(call.tiling.extents[SPAN_INNER])});
}

DEVICE char encoded(normkit_dtype type, float q) {
    if (isnan(q)) return type == NORMKIT_S8 ? 0 : 0x7f;
    uint32_t word = 0;
    with_encoder<4>(type, 1, [&](auto encode) { word = encode(splat<4>(q)).words[0]; });
    return static_cast<char>(word);
}

/* The whole block calls it. */
template <bool WITH_STEPS>
DEVICE void take_wide_row(const Call &call, Cell cell, TeamMerger &merger) {
    WideRow<WITH_STEPS> row(call, cell);
    float pivot = call.takes_mean() ? row.x(0) : 0;
    RowSums<double> sums{};
    row.for_each_column([&](int column) {
        double difference = wide_difference(row.x(column), pivot);
        sums = {sums.terms + difference, fma(difference, difference, sums.products)};
    });
    normkit_moments moments = row_moments(call, merger(sums), pivot);
    if (thread_in_block() == 0) save_statistics(call, cell, moments);
    Terms terms;
    start_terms(call, statistics_of(call, moments), terms);
    auto y_at = [&](int column) {
        double z = affine(row.x(column), row.gamma(column), row.load(BETA, column), terms);
        return row.gated_last(z, column);
    };

    bool is_scaled = WITH_STEPS && call.has(Y_SCALE);
    normkit_dtype type = call.operands[OUT].dtype;
    double factor = 0;
    if (is_scaled) {
        Largest largest{};
        row.for_each_column([&](int column) { largest.take(static_cast<float>(y_at(column))); });
        float scale = scale_for(merger(largest).value, type);
        if (thread_in_block() == 0) store_scalar(call, Y_SCALE, cell, scale);
        factor = factor_for(scale);
    }
    row.for_each_column([&](int column) {
        double y = y_at(column);
        if (call.has(SUM)) row.store(SUM, column, row.sum(column));
        if (!is_scaled) return row.store(OUT, column, y);
        /* As the scale saw it. */
        y = static_cast<float>(y);
        *row.at(OUT, column) = encoded(type, static_cast<float>(y * factor));
    });
}

/* Saves the statistics and scales, and takes the doubtful rows. */
template <class Total, bool WITH_STEPS> OUT_OF_LINE void finish_rows(const Call &call) {
    auto record_of = [&](int number) { return row_at<Measured<Total>>(call, number).record; };
    BlockRows rows(call);
    __syncthreads();
    if (call.present & (SAVED_STATISTICS | SCALED)) {
        rows.share_out([&](int number) {
            auto row = record_of(number);
            if (!row.is_sound()) return;
            Cell cell = rows.cell(number);
            if (WITH_STEPS && call.has(Y_SCALE)) store_scalar(call, Y_SCALE, cell, row.y_scale);
            if (call.present & SAVED_STATISTICS)
                save_statistics(call, cell,
                                row_moments(call, {row.differences, row.squares}, row.pivot));
        });
    }
    if (!RARELY(has_doubts(call))) return;
    TeamMerger merger(call, call.rows.threads, thread_in_block());
#pragma unroll 1
    for (int number = 0; number < rows.count; number++)
        if (!record_of(number).is_sound())
            take_wide_row<WITH_STEPS>(call, rows.cell(number), merger);
}

template <normkit_dtype TYPE, bool CENTERED, uint32_t STEPS>
__global__ void __launch_bounds__((RESIDENT_THREADS<false, STEPS, TYPE>), 1)
    rows_forward_kernel(GRID_CONSTANT(Call) padded_call) {
    Forward<TYPE, CENTERED, STEPS>(padded_call.value).run();
    finish_rows<TotalOf<TYPE>, STEPS != 0>(padded_call.value);
}

/* RMS norm is what models gate or quantize, so it has a form for each step. */
struct ForwardKernels {
    template <normkit_dtype TYPE> static auto of(const Rows &rows) {
        if (!rows.steps)
            return rows.centered ? &rows_forward_kernel<TYPE, true, 0>
                                 : &rows_forward_kernel<TYPE, false, 0>;
        if (!rows.centered && rows.steps == GATED) return &rows_forward_kernel<TYPE, false, GATED>;
        if (!rows.centered && rows.steps == SCALED)
            return &rows_forward_kernel<TYPE, false, SCALED>;
        return &rows_forward_kernel<TYPE, true, GATED | SCALED>;
    }
};

} // namespace

cudaError_t launch_rows_forward(const Call &call, cudaStream_t stream) {
    return launch_rows<ForwardKernels>(call, stream);
}

} // namespace normkit
