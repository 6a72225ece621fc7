/* Queues the launches of a planned and scheduled call. */
#include "cuda/sequence.cuh"

#include "cuda/kernels.cuh"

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

class Sequence {
  public:
    Sequence(const plan &source, const Schedule &schedule, void *workspace, cudaStream_t stream)
        : plan_(source), schedule_(schedule), layout_(schedule.workspace), stream_(stream),
          workspace_(static_cast<char *>(workspace)) {
        workspace_ += -reinterpret_cast<uintptr_t>(workspace) % WORKSPACE_ALIGNMENT;
        call_.op = *source.op;
        call_.from_y = source.from_y;
        call_.frozen = source.frozen;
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
        bool fused = schedule_.measures && schedule_.measures_whole;
        if (schedule_.measures)
            measure(writes && fused);
        else if (has_any(&plan_, SAVED_STATISTICS))
            queue(fold_moments, fold_of(plan_, call_.kept_dims, call_.kept_dims, 1), nullptr);
        if (writes && !fused)
            run_pass(launch_forward, schedule_.main, ForwardPass{false, true, nullptr});
        if (has_any(&plan_, RUNNING_STATISTICS)) {
            role running = has(&plan_, RUNNING_MEAN) ? RUNNING_MEAN : RUNNING_VAR;
            queue(fold_running, fold_of(plan_, call_.kept_dims, varies(running), 1));
        }
        return error_;
    }

    /* dx and dskip may overwrite dy, so the pass that writes them is the last to read it. */
    cudaError_t backward() {
        if (schedule_.measures) measure(false);
        Sums *parameter_parts = in_workspace<Sums>(layout_.parameter_parts);
        if (schedule_.parameter_pass) {
            auto *terms = in_workspace<Terms>(layout_.terms);
            queue(tabulate_terms, terms, plan_.groups);
            run_pass(launch_parameter_sums, schedule_.parameters, terms, parameter_parts);
        }
        run_main_backward(schedule_.parameter_pass ? nullptr : parameter_parts);
        if (has_any(&plan_, PARAMETER_GRADIENTS)) write_parameter_gradients(parameter_parts);
        return error_;
    }

  private:
    const plan &plan_;
    const Schedule &schedule_;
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

    template <class Launch, class... Arguments>
    void run_pass(Launch launch_kernel, const Tiling &tiling, const Arguments &...arguments) {
        call_.tiling = tiling;
        call_.weighs_elements = has(&plan_, GAMMA) && varies(GAMMA) & tiling.span_dims();
        for (int which = 0; which < ROLE_COUNT; which++)
            if (call_.present & BIT(which)) fit_to_indices(call_.operands[which], plan_, tiling);
        queue(launch_kernel, arguments...);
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
            schedule_.measures_whole ? nullptr : in_workspace<normkit_moments>(layout_.group_parts);
        run_pass(launch_forward, schedule_.measuring, ForwardPass{true, writes, parts});
        if (!schedule_.measures_whole)
            queue(fold_moments, fold_for(schedule_.measuring, call_.kept_dims), parts);
        call_.operands[MOMENTS] = call_.operands[SAVED_MOMENTS];
        call_.present |= BIT(MOMENTS);
    }

    void run_main_backward(Sums *parameter_parts) {
        BackwardPass pass{};
        pass.sums = schedule_.sums || parameter_parts;
        pass.sums_whole = schedule_.sums_whole;
        pass.parameter_parts = parameter_parts;
        if (schedule_.sums && !schedule_.sums_whole) {
            auto *totals = in_workspace<Sums>(layout_.sums);
            pass.group_parts = in_workspace<Sums>(layout_.group_parts);
            run_pass(launch_backward, schedule_.main, pass);
            queue(fold_group_sums, fold_for(schedule_.main, call_.kept_dims), pass.group_parts,
                  totals);
            pass = BackwardPass{};
            pass.group_sums = totals;
        }
        pass.writes = has_any(&plan_, BIT(OUT) | BIT(DSKIP));
        if (pass.sums || pass.writes) run_pass(launch_backward, schedule_.main, pass);
    }

    /* One fold serves both gradients where they have one shape. */
    void write_parameter_gradients(const Sums *parts) {
        const Tiling &tiling = schedule_.parameter_pass ? schedule_.parameters : schedule_.main;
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

cudaError_t queue_call(const plan &call, const Schedule &schedule, void *workspace,
                       cudaStream_t stream) {
    Sequence sequence(call, schedule, workspace, stream);
    return call.backward ? sequence.backward() : sequence.forward();
}

} // namespace normkit
