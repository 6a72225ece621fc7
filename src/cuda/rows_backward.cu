/* The backward kernel for rows: dx, dgate, and the block's share of dgamma and dbeta, from one
 * read.
 *
 * Of dx's 32u, its last term takes the most. For f32 data rstd enters it three times, with 4u from
 * forward and a rounding. The two xhat take 2 each, g 2, the sum 5, the slope 2 and the fma 1: 29.
 * For 16-bit data u is 64 roundings, and the same count, with the shift, comes to under 1,000 of
 * 2,048.
 *
 * A thread keeps its columns of dgamma and dbeta in registers, as RunningSums of at most
 * MOST_BLOCK_ROWS terms. Teams, and then blocks, are added in f64. */
#include "cuda/measure.cuh"
#include "cuda/rows.cuh"

namespace normkit {
namespace {

/*     xhat = (x - pivot) * scale + shift
 *     dx   = (g - mean(g) - xhat * weight * sum(g xhat)) * rstd
 * 16-bit data has no pivot. The weight is NaN if the row is in doubt. */
struct RowTerms {
    static constexpr bool HAS_DY = true;
    float scale, shift, rstd, weight, pivot;

    template <bool CENTERED, int LANES> DEVICE Pack<LANES> xhat(Pack<LANES> x) const {
        if (CENTERED && LANES == 4) x = x - splat<LANES>(pivot);
        for (float &lane : x.lane) lane = CENTERED ? fmaf(lane, scale, shift) : lane * scale;
        return x;
    }
};

/* With no pivot, shift's rounding costs xhat as many roundings as the mean has deviations. */
constexpr double MOST_DEVIATIONS = 128;
/* |xhat| is at most 2^7, so below these neither dgamma nor any step to dx can overflow. */
constexpr float MOST_DY = 0x1p90F, MOST_MEANS = 0x1p90F;

OUT_OF_LINE RowTerms terms_of_row(const Call &call, int64_t outer, int64_t inner) {
    Statistics s = read_statistics(call, Cell{outer, inner});
    Terms terms;
    start_gradient_terms(call, s, terms);
    auto width = static_cast<double>(call.tiling.extents[SPAN_INNER]);
    /* xhat must be all zeros, or far from underflow. Only moments show a spread far below eps. */
    double spread = s.var * s.rstd * s.rstd;
    bool sound = s.count < 0 ? spread >= 0x1p-5
                             : s.count == width && (s.var == 0 || spread >= LEAST_SQUARES);
    const QuickTerms &quick = terms.quick;
    RowTerms row{quick.rstd, quick.shift, quick.rstd, 0, quick.mean_hi};
    if (call.tiling.held != NORMKIT_F32) {
        row.scale *= s.var == 0 ? 0 : 1;
        row.shift = static_cast<float>(-pair_value(s.mean_hi, s.mean_lo) * row.scale);
        sound &= s.var == 0 || s.mean_hi * s.mean_hi <= MOST_DEVIATIONS * MOST_DEVIATIONS * s.var;
    }
    row.weight = sound ? quick_or_nan(terms.spread_weight * call.wide_factors.var_share) : NAN;
    return row;
}

/* A thread's packs of a row, as they are stored. dz is dy, taken back through a gate. */
template <normkit_dtype TYPE, bool CENTERED> class StoredPacks {
  public:
    using W = RowWorker<TYPE, RowTerms, false>;
    using Values = typename W::Values;

    DEVICE explicit StoredPacks(const W &worker) {
        for (int pack = 0; pack < ROW_PACKS; pack++) {
            x_[pack] = worker.staged(W::STAGED_X, pack);
            dy_[pack] = worker.staged(W::STAGED_DY, pack);
        }
    }

    DEVICE Values xhat(int pack, const RowTerms &terms) const {
        return terms.xhat<CENTERED>(W::values(x_[pack]));
    }
    DEVICE Values dz(int pack) const { return W::values(dy_[pack]); }

    /* There are no registers to keep a pack unpacked in from one sweep to the next. */
    DEVICE Values xhat_again(int pack, const RowTerms &terms) {
        x_[pack] = opaque(x_[pack]);
        return xhat(pack, terms);
    }
    DEVICE Values dz_again(int pack) const { return W::values(opaque(dy_[pack])); }

    DEVICE void note_peak(int pack) {
        auto words = same_bits<Four<Word>>(dy_[pack]);
        for (Word word : words.item) {
            if constexpr (TYPE == NORMKIT_F32)
                most_ = fmaxf(most_, fabsf(word));
            else
                most_ = __hmax2(most_, word), least_ = __hmin2(least_, word);
        }
    }

    /* The largest |dz| of those packs, NaN aside. Any of f16 is harmless, and counts as 1. */
    DEVICE float peak() const {
        if constexpr (TYPE == NORMKIT_F32) {
            return most_;
        } else {
            Word peaks = __hmax2(most_, __habs2(least_));
            return TYPE == NORMKIT_F16
                       ? 1
                       : fmaxf(__bfloat162float(peaks.x), __bfloat162float(peaks.y));
        }
    }

    /* It takes the place of x. */
    DEVICE void keep_dx(int pack, const Values &dx) { x_[pack] = packed(TYPE, dx); }

    DEVICE void store(const W &worker, const Row<RowTerms> &row, int packs) const {
        worker.store(row.out, x_, packs);
    }

  private:
    using Word = std::conditional_t<TYPE == NORMKIT_F32, float, __nv_bfloat162>;
    uint4 x_[ROW_PACKS], dy_[ROW_PACKS];
    Word most_ = same_bits<Word>(0U), least_ = most_;
};

/* The same with a gate, whose function costs too much to find twice. */
template <normkit_dtype TYPE, bool CENTERED> class GatedPacks {
  public:
    using W = RowWorker<TYPE, RowTerms, true>;
    using Values = typename W::Values;

    DEVICE explicit GatedPacks(const W &worker) : worker_(worker), call_(worker.call) {
        for (int pack = 0; pack < ROW_PACKS; pack++) {
            xhat_[pack] = W::values(worker.staged(W::STAGED_X, pack));
            dz_[pack] = W::values(worker.staged(W::STAGED_DY, pack));
            gate_[pack] = W::values(worker.staged(worker.staged_gate(), pack));
        }
    }

    /* Makes each member what its name says. */
    DEVICE void apply_gate(int packs, const RowTerms &terms) {
        if (call_.gates_first)
            W::for_each_pack(packs, [&](int pack) { gate_first(pack, terms); });
        else
            W::for_each_pack(packs, [&](int pack) { gate_last(pack, terms); });
    }

    DEVICE Values xhat(int pack, const RowTerms & /*terms*/) const { return xhat_[pack]; }
    DEVICE Values dz(int pack) const { return dz_[pack]; }
    DEVICE Values xhat_again(int pack, const RowTerms &terms) const { return xhat(pack, terms); }
    DEVICE Values dz_again(int pack) const { return dz(pack); }

    DEVICE void note_peak(int pack) {
        for (float lane : dz_[pack].lane) peak_ = fmaxf(peak_, fabsf(lane));
    }
    DEVICE float peak() const { return peak_; }

    /* Gives dx, from the gradient of what was normalized. */
    DEVICE Values through_gate(int pack, const Values &gradient) {
        if (!call_.gates_first) return gradient;
        dgate_[pack] = dgate_[pack] * gradient;
        return gradient * gate_[pack];
    }

    /* It takes the place of dz. */
    DEVICE void keep_dx(int pack, const Values &dx) { dz_[pack] = dx; }

    DEVICE void store(const W &worker, const Row<RowTerms> &row, int packs) const {
        worker.round_and_store(row.out, dz_, packs);
        if (call_.has(DGATE)) worker.round_and_store(row.dgate, dgate_, packs);
    }

  private:
    const W &worker_;
    const Call &call_;
    /* Where the gate comes first, dgate lacks a factor until `through_gate`. */
    Values xhat_[ROW_PACKS], dz_[ROW_PACKS], gate_[ROW_PACKS], dgate_[ROW_PACKS];
    float peak_ = 0;

    DEVICE void gate_first(int pack, const RowTerms &terms) {
        Values x = xhat_[pack];
        for (int lane = 0; lane < W::LANES; lane++) {
            Point<float> gate = quick_gate(call_.gate_is_sigmoid(), gate_[pack][lane]);
            gate_[pack][lane] = gate.value;
            dgate_[pack][lane] = x[lane] * gate.slope;
        }
        xhat_[pack] = terms.xhat<CENTERED>(x * gate_[pack]);
    }

    DEVICE void gate_last(int pack, const RowTerms &terms) {
        xhat_[pack] = terms.xhat<CENTERED>(xhat_[pack]);
        Values gamma = worker_.parameter(GAMMA, pack), beta = splat<W::LANES>(0);
        if (call_.rows.centered) beta = worker_.parameter(BETA, pack);
        for (int lane = 0; lane < W::LANES; lane++) {
            auto gate = quick_gate<W::LANES == 8>(call_.gate_is_sigmoid(), gate_[pack][lane]);
            float z = fmaf(xhat_[pack][lane], gamma[lane], beta[lane]);
            dgate_[pack][lane] = z * gate.slope * dz_[pack][lane];
            dz_[pack][lane] *= gate.value;
        }
    }
};

/* The block's row of a table. */
DEVICE double *parts_of(const Call &call, double *parts, role which) {
    int table = which == DBETA ? call.rows.tables - 1 : 0;
    return parts + (table * call.rows.blocks + blockIdx.x) * call.tiling.extents[SPAN_INNER];
}

template <normkit_dtype TYPE, bool CENTERED, bool GATED> class Backward {
  public:
    DEVICE explicit Backward(const Call &call)
        : call_(call), worker_(call), merger_(call, call.rows.team, worker_.member) {}

    DEVICE void run(double *parts) {
        worker_.start([&](Cell cell, RowTerms &terms) {
            terms = terms_of_row(call_, cell.outer, cell.inner);
        });
        worker_.for_each_row([&](int number, int packs) { take_row(number, packs); });
        __syncthreads();
        if (!parts) return;
        if (call_.has(DGAMMA)) add_teams(dgamma_, parts_of(call_, parts, DGAMMA));
        if (CENTERED && call_.has(DBETA)) add_teams(dbeta_, parts_of(call_, parts, DBETA));
    }

  private:
    using Held = std::conditional_t<GATED, GatedPacks<TYPE, CENTERED>, StoredPacks<TYPE, CENTERED>>;
    using W = typename Held::W;
    using Total = TotalOf<TYPE>;
    using Values = typename W::Values;
    static constexpr int LANES = W::LANES;
    using ColumnSums = RunningSum<LANES>[ROW_PACKS][LANES];

    const Call &call_;
    const W worker_;
    TeamMerger merger_;
    ColumnSums dgamma_, dbeta_;

    DEVICE void take_row(int number, int packs) {
        Row<RowTerms> &row = worker_.row(number);
        RowTerms terms = row.record;
        worker_.add_residual(packs);
        Held held(worker_);
        if (call_.has(DSUM) && packs) {
            worker_.request(worker_.staged_dsum(), row.sum, packs);
            __pipeline_commit();
        }
        worker_.request_inputs(number + call_.rows.teams);
        if constexpr (GATED) held.apply_gate(packs, terms);

        RowSums<float> own = own_sums(held, packs, terms);
        RowSums<Total> sums = merger_.add<Total, CENTERED>({own.terms, own.products});
        float mean_g = 0, slope = static_cast<float>(sums.products * terms.weight);
        if (CENTERED) mean_g = static_cast<float>(sums.terms * call_.factors<Total>().mean_share);
        __pipeline_wait_prior(1);
        if (packs == 0) return;
        if (RARELY(!(fabsf(mean_g) + fabsf(slope) <= MOST_MEANS))) {
            if (worker_.member == 0) row.record.weight = NAN, has_doubts(call_) = true;
            return;
        }
        W::for_each_pack(packs, [&](int pack) { finish_pack(held, pack, terms, mean_g, slope); });
        held.store(worker_, row, packs);
    }

    /* Of g and g xhat. The second is NaN if the thread doubts them. */
    DEVICE RowSums<float> own_sums(Held &held, int packs, const RowTerms &terms) const {
        SumTree<LANES> tree;
        W::for_each_pack(packs, [&](int pack) {
            tree.take(pack, held.dz(pack) * worker_.parameter(GAMMA, pack), held.xhat(pack, terms));
            held.note_peak(pack);
        });
        RowSums<float> sums = tree.sums();
        float peak = held.peak();
        bool doubts = peak > MOST_DY || (peak < LEAST_G && peak != 0);
        /* Any larger sum shows that mean |g| dwarfs whatever underflowed. */
        if (RARELY(fabsf(sums.products) < LEAST_G) && peak != 0) {
            W::for_each_pack(packs, [&](int pack) {
                Values dz = held.dz_again(pack), gamma = worker_.parameter(GAMMA, pack);
                for (int lane = 0; lane < LANES; lane++)
                    doubts |= fabsf(dz[lane] * gamma[lane]) < LEAST_G && dz[lane] != 0 &&
                              gamma[lane] != 0;
            });
        }
        return {sums.terms, doubts ? NAN : sums.products};
    }

    /* Adds to dgamma and dbeta, and finds dx. */
    DEVICE void finish_pack(Held &held, int pack, const RowTerms &terms, float mean_g,
                            float slope) {
        /* They are equal for f32 data, which has no register for both. */
        float rstd = LANES == 4 ? terms.scale : terms.rstd;
        Values xhat = held.xhat_again(pack, terms), dz = held.dz_again(pack);
        Values dx = worker_.parameter(GAMMA, pack);
        for (int lane = 0; lane < LANES; lane++) {
            float g = CENTERED ? fmaf(dx[lane], dz[lane], -mean_g) : dx[lane] * dz[lane];
            dx[lane] = fmaf(-xhat[lane], slope, g) * rstd;
            dgamma_[pack][lane].add_product(dz[lane], xhat[lane]);
            if (CENTERED) dbeta_[pack][lane].add_product(dz[lane], 1);
        }
        if constexpr (GATED) dx = held.through_gate(pack, dx);
        if (RARELY(call_.has(DSUM)))
            dx = dx + W::values(worker_.staged(worker_.staged_dsum(), pack));
        held.keep_dx(pack, dx);
    }

    /* The teams' sums meet where x and dy were staged. The whole block calls it. */
    DEVICE void add_teams(const ColumnSums &sums, double *parts) const {
        const Rows &rows = call_.rows;
        int width = rows.packs * LANES;
        auto *of_teams = shared_at<float>(0);
        worker_.for_each_column([&](int pack, int column) {
            Values values;
            for (int lane = 0; lane < LANES; lane++) values[lane] = sums[pack][lane].rounded();
            auto *vectors = reinterpret_cast<uint4 *>(of_teams + worker_.team * width + column);
            for (int i = 0; i < LANES / 4; i++) vectors[i] = vector_of(values, i);
        });
        __syncthreads();
#pragma unroll 1
        for (int column = 4 * thread_in_block(); column < width; column += 4 * rows.threads) {
            double totals[4] = {};
#pragma unroll 1
            for (int team = 0; team < rows.teams; team++) {
                auto four = same_bits<Pack<4>>(
                    *reinterpret_cast<uint4 *>(of_teams + team * width + column));
                for (int i = 0; i < 4; i++) totals[i] += four[i];
            }
            for (int i = 0; i < 2; i++)
                reinterpret_cast<uint4 *>(parts + column)[i] =
                    same_bits<uint4>(Pack<2>{{totals[2 * i], totals[2 * i + 1]}});
        }
        __syncthreads();
    }
};

/* The whole block calls it. */
template <bool GATED>
DEVICE void take_wide_row(const Call &call, Cell cell, TeamMerger &merger, double *parts) {
    WideRow<GATED> row(call, cell);
    Terms terms;
    start_gradient_terms(call, read_statistics(call, cell), terms);
    RowSums<double> sums{};
    row.for_each_column([&](int column) {
        double dz = row.gated_last(row.load(DY, column), column);
        double product = dz * xhat_of(row.x(column), terms), gamma = row.gamma(column);
        sums = {fma(gamma, dz, sums.terms), fma(gamma, product, sums.products)};
        if (parts && call.has(DGAMMA)) parts_of(call, parts, DGAMMA)[column] += product;
        if (parts && call.has(DBETA)) parts_of(call, parts, DBETA)[column] += dz;
    });
    sums = merger(sums);
    complete_terms(call, {sums.terms, 0, sums.products, 0},
                   static_cast<double>(call.tiling.extents[SPAN_INNER]), terms);
    row.for_each_column([&](int column) {
        double x = row.x(column), gamma = row.gamma(column), dy = row.load(DY, column);
        double dx = dx_of(x, gamma, row.gated_last(dy, column), false, terms);
        double dsum = row.load(DSUM, column);
        if constexpr (GATED) {
            Point<float> gate = row.gate(column);
            double product = call.gates_first
                                 ? row.sum(column) * dx
                                 : affine(x, gamma, row.load(BETA, column), terms) * dy;
            if (call.has(DGATE)) row.store(DGATE, column, product * gate.slope);
            if (call.gates_first) dx *= gate.value;
        }
        row.store(OUT, column, call.has(DSUM) ? dx + dsum : dx);
    });
}

template <bool GATED> OUT_OF_LINE void take_doubtful_rows(const Call &call, double *parts) {
    BlockRows rows(call);
    TeamMerger merger(call, call.rows.threads, thread_in_block());
#pragma unroll 1
    for (int number = 0; number < rows.count; number++)
        if (isnan(row_at<RowTerms>(call, number).record.weight))
            take_wide_row<GATED>(call, rows.cell(number), merger, parts);
}

template <normkit_dtype TYPE, bool CENTERED, bool GATED>
__global__ void __launch_bounds__((RESIDENT_THREADS<true, GATED, TYPE>), 1)
    rows_backward_kernel(GRID_CONSTANT(Call) padded_call, double *parts) {
    const Call &call = padded_call.value;
    Backward<TYPE, CENTERED, GATED>(call).run(parts);
    if (RARELY(has_doubts(call))) take_doubtful_rows<GATED>(call, parts);
}

struct BackwardKernels {
    template <normkit_dtype TYPE> static auto of(const Rows &rows) {
        if (rows.steps) return &rows_backward_kernel<TYPE, true, true>;
        if (rows.centered) return &rows_backward_kernel<TYPE, true, false>;
        return &rows_backward_kernel<TYPE, false, false>;
    }
};

} // namespace

cudaError_t launch_rows_backward(const Call &call, double *parts, cudaStream_t stream) {
    return launch_rows<BackwardKernels>(call, stream, parts);
}

} // namespace normkit
