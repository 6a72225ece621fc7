/* The backward kernel for rows: dx, and the block's share of dgamma and dbeta, from one read.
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
    static constexpr bool HAS_DY = true, MAY_GATE = false;
    float scale, shift, rstd, weight, pivot;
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

/* The largest magnitude among some packs, NaN aside. Any of f16 is harmless, and counts as 1. */
template <normkit_dtype TYPE> class Peak {
  public:
    DEVICE void take(uint4 bits) {
        auto words = same_bits<Four<Word>>(bits);
        for (Word word : words.item) {
            if constexpr (TYPE == NORMKIT_F32)
                peak_ = fmaxf(peak_, fabsf(word));
            else
                peak_ = __hmax2(peak_, __habs2(word));
        }
    }

    DEVICE float value() const {
        if constexpr (TYPE == NORMKIT_F32)
            return peak_;
        else if constexpr (TYPE == NORMKIT_BF16)
            return fmaxf(__bfloat162float(peak_.x), __bfloat162float(peak_.y));
        else
            return 1;
    }

  private:
    using Word = std::conditional_t<TYPE == NORMKIT_F32, float, __nv_bfloat162>;
    Word peak_ = same_bits<Word>(0U);
};

/* The block's row of a table. */
DEVICE double *parts_of(const Call &call, double *parts, role which) {
    int table = which == DBETA ? call.rows.tables - 1 : 0;
    return parts + (table * call.rows.blocks + blockIdx.x) * call.tiling.extents[SPAN_INNER];
}

template <normkit_dtype TYPE, bool CENTERED> class Backward {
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
    using W = RowWorker<TYPE, RowTerms>;
    using Total = TotalOf<TYPE>;
    using Values = typename W::Values;
    static constexpr int LANES = W::LANES;
    using ColumnSums = RunningSum<LANES>[ROW_PACKS][LANES];

    /* A thread's packs of a row, as they are stored. */
    struct Held {
        uint4 x[ROW_PACKS], dy[ROW_PACKS];
        int packs;
        RowTerms terms;

        DEVICE Values xhat(int pack) const {
            Values xhat = W::values(x[pack]);
            if (CENTERED && LANES == 4) xhat = xhat - splat<LANES>(terms.pivot);
            for (float &lane : xhat.lane)
                lane = CENTERED ? fmaf(lane, terms.scale, terms.shift) : lane * terms.scale;
            return xhat;
        }
    };

    const Call &call_;
    const W worker_;
    TeamMerger merger_;
    ColumnSums dgamma_, dbeta_;

    DEVICE void take_row(int number, int packs) {
        Row<RowTerms> &row = worker_.row(number);
        Held held;
        held.packs = packs;
        held.terms = row.record;
        worker_.add_residual(packs);
        for (int pack = 0; pack < ROW_PACKS; pack++) {
            held.x[pack] = worker_.staged(W::STAGED_X, pack);
            held.dy[pack] = worker_.staged(W::STAGED_DY, pack);
        }
        if (call_.has(DSUM) && packs) {
            worker_.request(worker_.last_staged(), row.sum, packs);
            __pipeline_commit();
        }
        worker_.request_inputs(number + call_.rows.teams);

        RowSums<float> own = own_sums(held);
        RowSums<Total> sums = merger_.add<Total, CENTERED>({own.terms, own.products});
        float mean_g = 0, slope = static_cast<float>(sums.products * held.terms.weight);
        if (CENTERED) mean_g = static_cast<float>(sums.terms * call_.factors<Total>().mean_share);
        __pipeline_wait_prior(1);
        if (packs == 0) return;
        if (RARELY(!(fabsf(mean_g) + fabsf(slope) <= MOST_MEANS))) {
            if (worker_.member == 0) row.record.weight = NAN, has_doubts(call_) = true;
            return;
        }
        write_dx(held, mean_g, slope);
        worker_.store(row.out, held.x, packs);
    }

    /* Of g and g xhat. The second is NaN if the thread doubts them. */
    DEVICE RowSums<float> own_sums(const Held &held) const {
        SumTree<LANES> tree;
        Peak<TYPE> largest;
        W::for_each_pack(held.packs, [&](int pack) {
            Values dy = W::values(held.dy[pack]);
            tree.take(pack, dy * worker_.parameter(GAMMA, pack), held.xhat(pack));
            largest.take(held.dy[pack]);
        });
        RowSums<float> sums = tree.sums();
        float peak = largest.value();
        bool doubts = peak > MOST_DY || (peak < LEAST_G && peak != 0);
        /* Any larger sum shows that mean |g| dwarfs whatever underflowed. */
        if (RARELY(fabsf(sums.products) < LEAST_G) && peak != 0) {
            W::for_each_pack(held.packs, [&](int pack) {
                Values dy = W::values(opaque(held.dy[pack])),
                       gamma = worker_.parameter(GAMMA, pack);
                for (int lane = 0; lane < LANES; lane++)
                    doubts |= fabsf(dy[lane] * gamma[lane]) < LEAST_G && dy[lane] != 0 &&
                              gamma[lane] != 0;
            });
        }
        return {sums.terms, doubts ? NAN : sums.products};
    }

    /* dx takes the place of x. */
    DEVICE void write_dx(Held &held, float mean_g, float slope) {
        /* They are equal for f32 data, which has no register for both. */
        float rstd = LANES == 4 ? held.terms.scale : held.terms.rstd;
        W::for_each_pack(held.packs, [&](int pack) {
            /* There are no registers to keep them unpacked in since the sums. */
            held.x[pack] = opaque(held.x[pack]);
            Values dy = W::values(opaque(held.dy[pack])), xhat = held.xhat(pack);
            Values dx = worker_.parameter(GAMMA, pack);
            for (int lane = 0; lane < LANES; lane++) {
                float g = CENTERED ? fmaf(dx[lane], dy[lane], -mean_g) : dx[lane] * dy[lane];
                dx[lane] = fmaf(-xhat[lane], slope, g) * rstd;
                dgamma_[pack][lane].add_product(dy[lane], xhat[lane]);
                if (CENTERED) dbeta_[pack][lane].add_product(dy[lane], 1);
            }
            if (RARELY(call_.has(DSUM)))
                dx = dx + W::values(worker_.staged(worker_.last_staged(), pack));
            held.x[pack] = packed(TYPE, dx);
        });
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
DEVICE void take_wide_row(const Call &call, Cell cell, TeamMerger &merger, double *parts) {
    WideRow row(call, cell);
    Terms terms;
    start_gradient_terms(call, read_statistics(call, cell), terms);
    RowSums<double> sums{};
    row.for_each_column([&](int column) {
        double dy = row.load(DY, column), product = dy * xhat_of(row.x(column), terms);
        double gamma = row.gamma(column);
        sums = {fma(gamma, dy, sums.terms), fma(gamma, product, sums.products)};
        if (parts && call.has(DGAMMA)) parts_of(call, parts, DGAMMA)[column] += product;
        if (parts && call.has(DBETA)) parts_of(call, parts, DBETA)[column] += dy;
    });
    sums = merger(sums);
    complete_terms(call, {sums.terms, 0, sums.products, 0},
                   static_cast<double>(call.tiling.extents[SPAN_INNER]), terms);
    row.for_each_column([&](int column) {
        double dx = dx_of(row.x(column), row.gamma(column), row.load(DY, column), false, terms);
        row.store(OUT, column, call.has(DSUM) ? dx + row.load(DSUM, column) : dx);
    });
}

OUT_OF_LINE void take_doubtful_rows(const Call &call, double *parts) {
    BlockRows rows(call);
    TeamMerger merger(call, call.rows.threads, thread_in_block());
#pragma unroll 1
    for (int number = 0; number < rows.count; number++)
        if (isnan(row_at<RowTerms>(call, number).record.weight))
            take_wide_row(call, rows.cell(number), merger, parts);
}

template <normkit_dtype TYPE, bool CENTERED>
__global__ void __launch_bounds__(BACKWARD_ROW_THREADS, 1)
    rows_backward_kernel(GRID_CONSTANT(Call) padded_call, double *parts) {
    const Call &call = padded_call.value;
    Backward<TYPE, CENTERED>(call).run(parts);
    if (RARELY(has_doubts(call))) take_doubtful_rows(call, parts);
}

struct BackwardKernels {
    template <normkit_dtype TYPE> static auto of(const Rows &rows) {
        if (rows.centered) return &rows_backward_kernel<TYPE, true>;
        return &rows_backward_kernel<TYPE, false>;
    }
};

} // namespace

cudaError_t launch_rows_backward(const Call &call, double *parts, cudaStream_t stream) {
    return launch_rows<BackwardKernels>(call, stream, parts);
}

} // namespace normkit
