/* Queues the launches of a planned and routed call. */
#include "cuda/sequence.cuh"

#include "cuda/kernels.cuh"
#include "plan/scales.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace normkit {
namespace {

/* Gives the operand a stride for each index of the tiling, if it has one. */
void fit_to_indices(Operand &operand, const plan &source, const Tiling &tiling) {
    bool regular = true;
    for (int index = 0; index < INDICES; index++) {
        int64_t stride = 0, inner_count = 1;
        for (int dim = source.rank - 1; dim >= 0; dim--) {
            if (!(tiling.dims[index] & BIT(dim))) continue;
            int64_t expected = 0;
            if (inner_count == 1) stride = operand.dim_strides[dim];
            regular = regular && !__builtin_mul_overflow(stride, inner_count, &expected) &&
                      operand.dim_strides[dim] == expected;
            inner_count *= source.dims[dim].extent;
        }
        operand.index_strides[index] = stride;
    }
    int64_t lane_stride = operand.index_strides[tiling.columns ? CELL_INNER : SPAN_INNER];
    operand.access = !regular                                ? IRREGULAR
                     : lane_stride == 0                      ? BROADCAST
                     : lane_stride == size_of(operand.dtype) ? DENSE
                                                             : STRIDED;
}

Divisor divisor_for(int64_t value) {
    auto divisor = static_cast<uint64_t>(std::clamp<int64_t>(value, 1, INT32_MAX));
    uint32_t shift = 0;
    while (UINT64_C(1) << shift < divisor) shift++;
    shift += 31;
    uint64_t multiplier = ((UINT64_C(1) << shift) + divisor - 1) / divisor;
    return {static_cast<uint32_t>(divisor), static_cast<uint32_t>(multiplier), shift};
}

/* Whether each of the operand's packs is made of aligned vectors. */
bool is_vectors(const Operand &operand, const Tiling &tiling) {
    auto bits = reinterpret_cast<uintptr_t>(operand.data);
    for (int index = 0; index < INDICES; index++)
        if (index != (tiling.columns ? CELL_INNER : SPAN_INNER))
            bits |= static_cast<uintptr_t>(operand.index_strides[index]);
    return operand.access == DENSE && bits % PACK_BYTES == 0;
}

/* Whether those of `roles` that are present pass the test, and share a type and strides that reach
 * less than 2^31 units. Gives those strides. */
template <class Test>
bool lie_alike(const Call &call, uint32_t roles, int64_t unit, PlainStrides &strides, Test test) {
    roles &= call.present;
    if (!roles) return true;
    const Operand &first = call.operands[__builtin_ctz(roles)];
    const int64_t *bytes = first.index_strides;
    for (; roles; roles &= roles - 1) {
        const Operand &operand = call.operands[__builtin_ctz(roles)];
        if (!test(operand) || operand.dtype != first.dtype ||
            !std::equal(bytes, bytes + INDICES, operand.index_strides))
            return false;
    }
    const Tiling &tiling = call.tiling;
    double reach = 0;
    uint32_t units[INDICES];
    for (int index = 0; index < INDICES; index++) {
        reach +=
            fabs(static_cast<double>(bytes[index]) * static_cast<double>(tiling.extents[index]));
        int64_t lanes = index == (tiling.columns ? CELL_INNER : SPAN_INNER) ? tiling.lanes : 1;
        units[index] = static_cast<uint32_t>(bytes[index] * lanes / unit);
    }
    strides = {units[CELL_OUTER], units[CELL_INNER], units[SPAN_INNER],
               units[SPAN_OUTER] - units[SPAN_INNER] * static_cast<uint32_t>(tiling.inner_steps)};
    return reach < 0x1p31 * static_cast<double>(unit);
}

/* Sets the call's plain strides too. */
bool suits_plain_workers(Call &call) {
    const Tiling &tiling = call.tiling;
    auto is_data = [&](const Operand &o) {
        return o.dtype == tiling.held && is_vectors(o, tiling);
    };
    auto is_parameter = [&](const Operand &o) {
        bool held = o.dtype == tiling.held, scalars = o.access == BROADCAST;
        call.parameter_form =
            scalars ? (held ? HELD_SCALARS : F32_SCALARS) : (held ? HELD_VECTORS : F32_VECTORS);
        return (held || o.dtype == NORMKIT_F32) && (scalars || is_vectors(o, tiling));
    };
    return tiling.held != NORMKIT_F64 && !(call.present & (BIT(MASK) | BIT(GATE))) &&
           tiling.extents[tiling.columns ? CELL_INNER : SPAN_INNER] % tiling.lanes == 0 &&
           std::max(tiling.strips, tiling.steps) <= INT32_MAX / PACK_BYTES &&
           lie_alike(call, BIT(X), PACK_BYTES, call.x_strides, is_data) &&
           lie_alike(call, DATA & ~BIT(X), PACK_BYTES, call.data_strides, is_data) &&
           lie_alike(call, call.parameters_vary ? PARAMETERS : 0, 1, call.parameter_strides,
                     is_parameter);
}

Folding folding_of(const Call &call, bool measures) {
    normkit_activation_kind kind = call.op.activation.kind;
    bool is_common = kind == NORMKIT_NO_ACTIVATION || kind == NORMKIT_CLAMP || kind == NORMKIT_SILU;
    if (!call.plain || !is_common || (call.present & (BIT(OUT) | BIT(SKIP))) != BIT(OUT))
        return UNFOLDED;
    if (!call.parameters_vary) return BY_CELL;
    const Tiling &tiling = call.tiling;
    bool are_scalars = call.parameter_form == HELD_SCALARS || call.parameter_form == F32_SCALARS;
    int64_t bytes = BLOCK / tiling.team * tiling.extents[SPAN_OUTER] * 2 * int64_t{sizeof(float)};
    bool has_room = bytes <= tiling.shared.terms - tiling.shared.lanes;
    bool bounds_xhat = measures && call.op.method != NORMKIT_MEAN_ONLY;
    return bounds_xhat && !tiling.columns && are_scalars && has_room ? BY_CHANNEL : UNFOLDED;
}

/* eps_inside is at least FLT_MIN, so that a row of zeros has a finite rstd. Any other var that the
 * rows kernels keep is 2^32 times that. */
template <class Real> RowFactors<Real> row_factors(const normkit_op &op, int64_t width) {
    eps_terms eps = eps_terms_of(op.eps_mode, op.eps);
    auto share = static_cast<Real>(1 / static_cast<double>(width));
    return {op.method == NORMKIT_MEAN_VARIANCE ? share : 0, op.method == NORMKIT_L2 ? 1 : share,
            static_cast<Real>(std::max<double>(eps.inside, FLT_MIN)),
            static_cast<Real>(eps.outside), static_cast<Real>(eps.floor)};
}

bool has_aligned_rows(const Call &call) {
    for (uint32_t roles = call.present & (DATA | PARAMETERS); roles; roles &= roles - 1) {
        const Operand &operand = call.operands[__builtin_ctz(roles)];
        auto bits = reinterpret_cast<uintptr_t>(operand.data);
        for (int dim = 0; dim < call.rank; dim++)
            if (call.kept_dims & BIT(dim)) bits |= static_cast<uintptr_t>(operand.dim_strides[dim]);
        if (bits % std::min(PACK_BYTES, call.tiling.lanes * size_of(operand.dtype))) return false;
    }
    return true;
}

class Sequence {
  public:
    Sequence(const plan &source, const Route &route, void *workspace, cudaStream_t stream)
        : plan_(source), route_(route), layout_(route.workspace), stream_(stream),
          workspace_(static_cast<char *>(workspace)) {
        workspace_ += -reinterpret_cast<uintptr_t>(workspace) % WORKSPACE_ALIGNMENT;
        call_.op = *source.op;
        normkit_activation &f = call_.op.activation;
        if (f.kind == NORMKIT_RELU) f.kind = NORMKIT_CLAMP, f.a = 0, f.b = INFINITY;
        call_.narrow_a = static_cast<float>(f.a);
        call_.narrow_b = static_cast<float>(f.b);
        call_.from_y = source.from_y;
        call_.frozen = source.frozen;
        call_.gates_first = gates_first(&source);
        call_.gates_last = gates_last(&source);
        call_.wide_gate = has(&source, GATE) &&
                          (source.operands[GATE].dtype == NORMKIT_F64 ||
                           source.operands[has(&source, SUM) ? SUM : X].dtype == NORMKIT_F64);
        call_.accumulate = source.accumulate;
        call_.kept_dims = kept_dims(source);
        call_.rank = source.rank;
        for (int dim = 0; dim < source.rank; dim++) call_.extents[dim] = source.dims[dim].extent;
        for (int which = 0; which < GROUP; which++) {
            const operand &view = source.operands[which];
            if (source.present & BIT(which)) bind(which, view, size_of(view.dtype));
        }
        bind(GROUP, numbering(source, call_.kept_dims, 1), 1);
    }

    cudaError_t forward() {
        bool writes = has_any(&plan_, BIT(OUT) | BIT(SUM));
        bool fused = route_.measures && route_.measures_whole;
        if (route_.measures)
            measure(writes && fused);
        else if (has_any(&plan_, SAVED_STATISTICS))
            queue(fold_moments, fold_of(plan_, call_.kept_dims, call_.kept_dims, 1), nullptr);
        if (writes && !fused)
            run_pass(launch_forward, route_.writing, ForwardPass{false, true, nullptr});
        if (has_any(&plan_, RUNNING_STATISTICS)) {
            role running = has(&plan_, RUNNING_MEAN) ? RUNNING_MEAN : RUNNING_VAR;
            queue(fold_running, fold_of(plan_, call_.kept_dims, varies(running), 1));
        }
        return error_;
    }

    /* dx and dskip may overwrite dy, so the pass that writes them is the last to read it. */
    cudaError_t backward() {
        if (route_.measures) measure(false);
        Sums *parameter_parts = in_workspace<Sums>(layout_.parameter_parts);
        if (route_.parameter_pass) {
            auto *terms = in_workspace<Terms>(layout_.terms);
            queue(tabulate_terms, terms, plan_.groups);
            run_pass(launch_parameter_sums, route_.parameters, terms, parameter_parts);
        }
        auto *column_parts = in_workspace<double>(layout_.column_parts);
        if (route_.loop == Loop::ROWS)
            run_rows(launch_rows_backward, column_parts);
        else
            run_main_backward(route_.parameter_pass ? nullptr : parameter_parts);
        if (column_parts)
            queue(fold_columns, column_parts);
        else if (has_any(&plan_, PARAMETER_GRADIENTS))
            write_parameter_gradients(parameter_parts);
        return error_;
    }

  private:
    const plan &plan_;
    const Route &route_;
    const WorkspaceLayout &layout_;
    cudaStream_t stream_;
    char *workspace_;
    Call call_{};
    cudaError_t error_ = cudaSuccess;

    template <class Record> Record *in_workspace(int64_t offset) const {
        return offset == UNUSED ? nullptr : reinterpret_cast<Record *>(workspace_ + offset);
    }

    uint32_t varies(role which) const { return plan_.operands[which].varies; }

    void bind(int which, const operand &view, int64_t element_bytes) {
        Operand &bound = call_.operands[which];
        bound.data = view.data;
        bound.dtype = view.dtype;
        for (int dim = 0; dim < plan_.rank; dim++)
            bound.dim_strides[dim] = view.strides[dim] * element_bytes;
        call_.present |= BIT(which);
    }

    template <class Launch, class... Arguments>
    void queue(Launch launch_kernel, const Arguments &...arguments) {
        if (error_ == cudaSuccess) error_ = launch_kernel(call_, arguments..., stream_);
    }

    void adopt(const Tiling &tiling) {
        call_.tiling = tiling;
        for (int which = 0; which < ROLE_COUNT; which++)
            if (call_.present & BIT(which)) fit_to_indices(call_.operands[which], plan_, tiling);
    }

    template <class Launch, class... Arguments>
    void run_rows(Launch launch_kernel, const Arguments &...arguments) {
        adopt(route_.main);
        call_.rows = route_.rows;
        call_.aligned = has_aligned_rows(call_);
        call_.narrow_factors = row_factors<float>(call_.op, plan_.group_size);
        call_.wide_factors = row_factors<double>(call_.op, plan_.group_size);
        call_.largest_q = largest_value(call_.operands[OUT].dtype);
        call_.per_largest_q = 1 / call_.largest_q;
        queue(launch_kernel, arguments...);
    }

    template <class Launch, class... Arguments>
    void run_pass(Launch launch_kernel, const Tiling &tiling, const Arguments &...arguments) {
        adopt(tiling);
        call_.parameters_vary = parameters_vary(plan_, tiling.span_dims());
        call_.weighs_elements = has(&plan_, GAMMA) && varies(GAMMA) & tiling.span_dims();
        call_.by_strip_blocks = divisor_for(tiling.blocks / tiling.splits);
        call_.by_inner_strips = divisor_for(tiling.inner_strips);
        call_.by_inner_steps = divisor_for(tiling.inner_steps);
        call_.plain = suits_plain_workers(call_);
        call_.wraps = tiling.extents[SPAN_OUTER] > 1 &&
                      (call_.x_strides.wrap || (call_.data_strides.wrap && plan_.backward));
        call_.folding = folding_of(call_, route_.measures);
        queue(launch_kernel, arguments...);
        /* The next pass starts with what this one leaves in the cache. */
        call_.reversed = !call_.reversed;
    }

    Fold fold_for(const Tiling &tiling, uint32_t result_dims) const {
        return fold_of(plan_, tiling.cell_dims(), result_dims, tiling.splits);
    }

    /* Later launches find the moments as though they had been given. */
    void measure(bool writes) {
        if (layout_.moments != UNUSED) {
            operand records = numbering(plan_, call_.kept_dims, 1);
            records.data = in_workspace<char>(layout_.moments);
            bind(SAVED_MOMENTS, records, sizeof(normkit_moments));
        }
        auto *parts =
            route_.measures_whole ? nullptr : in_workspace<normkit_moments>(layout_.group_parts);
        if (writes && route_.loop == Loop::ROWS)
            run_rows(launch_rows_forward);
        else
            run_pass(launch_forward, route_.measuring, ForwardPass{true, writes, parts});
        if (!route_.measures_whole)
            queue(fold_moments, fold_for(route_.measuring, call_.kept_dims), parts);
        call_.operands[MOMENTS] = call_.operands[SAVED_MOMENTS];
        call_.present |= BIT(MOMENTS);
    }

    void run_main_backward(Sums *parameter_parts) {
        BackwardPass pass{};
        pass.sums = route_.sums || parameter_parts;
        pass.sums_whole = route_.sums_whole;
        pass.parameter_parts = parameter_parts;
        if (route_.sums && !route_.sums_whole) {
            auto *totals = in_workspace<Sums>(layout_.sums);
            pass.group_parts = in_workspace<Sums>(layout_.group_parts);
            run_pass(launch_backward, route_.main, pass);
            queue(fold_group_sums, fold_for(route_.main, call_.kept_dims), pass.group_parts,
                  totals);
            pass = BackwardPass{};
            pass.group_sums = totals;
        }
        pass.writes = has_any(&plan_, DATA_GRADIENTS);
        if (pass.sums || pass.writes)
            run_pass(launch_backward, pass.sums ? route_.main : route_.writing, pass);
    }

    /* One fold serves both gradients where they have one shape. */
    void write_parameter_gradients(const Sums *parts) {
        const Tiling &tiling = route_.parameter_pass ? route_.parameters : route_.main;
        uint32_t wanted = plan_.present & PARAMETER_GRADIENTS;
        if (wanted == PARAMETER_GRADIENTS && varies(DGAMMA) == varies(DBETA)) {
            queue(fold_gradients, fold_for(tiling, varies(DGAMMA)), parts, wanted);
            return;
        }
        for (role which : {DGAMMA, DBETA})
            if (wanted & BIT(which))
                queue(fold_gradients, fold_for(tiling, varies(which)), parts, BIT(which));
    }
};

} // namespace

cudaError_t queue_call(const plan &call, const Route &route, void *workspace, cudaStream_t stream) {
    Sequence sequence(call, route, workspace, stream);
    return call.backward ? sequence.backward() : sequence.forward();
}

} // namespace normkit
