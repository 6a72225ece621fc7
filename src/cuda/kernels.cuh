/* The launches that a call is made of. Each queues one kernel on the stream. */
#ifndef NORMKIT_CUDA_KERNELS_CUH
#define NORMKIT_CUDA_KERNELS_CUH

#include "cuda/grid_constant.cuh"
#include "cuda/worker.cuh"

namespace normkit {

struct Terms;
struct Sums;

/* ---- The rows kernels ---- */

cudaError_t launch_rows_forward(const Call &call, cudaStream_t stream);
/* `parts` receives the tables for dgamma and dbeta, if the call has any. */
cudaError_t launch_rows_backward(const Call &call, double *parts, cudaStream_t stream);

/* ---- Passes over the data, by the call's tiling ---- */

struct ForwardPass {
    bool measures;          /* Otherwise the statistics are read. */
    bool writes;            /* y and sum. */
    normkit_moments *parts; /* If not null, receives what was measured, for a later merge. */
};
cudaError_t launch_forward(const Call &call, ForwardPass pass, cudaStream_t stream);

struct BackwardPass {
    bool sums;              /* Over the cells, for the three uses below. */
    bool sums_whole;        /* They are the groups' sums, for partial_sums and dx. */
    Sums *group_parts;      /* If not null, receives them with gamma, for a later merge. */
    Sums *parameter_parts;  /* Likewise, without gamma. */
    const Sums *group_sums; /* If not null, the result of that merge. */
    bool writes;            /* dx and dskip. */
};
cudaError_t launch_backward(const Call &call, BackwardPass pass, cudaStream_t stream);

/* Sums for dgamma and dbeta over cells that cut across groups, given each group's terms. */
cudaError_t launch_parameter_sums(const Call &call, const Terms *terms, Sums *parts,
                                  cudaStream_t stream);

/* ---- Folds of records ---- */

/* Saves each group's statistics, from `parts` or else from the given moments. */
cudaError_t fold_moments(const Call &call, const Fold &fold, const normkit_moments *parts,
                         cudaStream_t stream);
cudaError_t fold_running(const Call &call, const Fold &fold, cudaStream_t stream);
cudaError_t fold_group_sums(const Call &call, const Fold &fold, const Sums *parts, Sums *totals,
                            cudaStream_t stream);
/* Writes those of dgamma and dbeta that are in `roles`. */
cudaError_t fold_gradients(const Call &call, const Fold &fold, const Sums *parts, uint32_t roles,
                           cudaStream_t stream);
cudaError_t fold_columns(const Call &call, const double *parts, cudaStream_t stream);

/* ---- A thread to each group ---- */

cudaError_t tabulate_terms(const Call &call, Terms *terms, int64_t groups, cudaStream_t stream);
cudaError_t merge_records(normkit_moments *total, const normkit_moments *part, int64_t count,
                          cudaStream_t stream);
cudaError_t merge_records(normkit_sums *total, const normkit_sums *part, int64_t count,
                          cudaStream_t stream);

/* ---- Launching ---- */

struct Grid {
    int64_t blocks;
    int threads, shared_bytes;
};

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
                   const Arguments &...arguments) {
    constexpr int SHARED_BYTES_UNASKED = 48 * 1024;
    if (grid.blocks == 0) return cudaSuccess;
    if (grid.shared_bytes > SHARED_BYTES_UNASKED) {
        /* Always the same limit, so that calls on other threads cannot lower it. */
        cudaError_t error = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, MOST_SHARED_BYTES);
        if (error != cudaSuccess) return error;
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
    config.blockDim = dim3(static_cast<unsigned>(grid.threads));
    config.dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class Kernels, bool COLUMNS> auto kernel_for(const Call &call) {
    switch (call.plain ? call.tiling.held : NORMKIT_ABSENT) {
    case NORMKIT_F32: return Kernels::template of<Worker<4, COLUMNS, NORMKIT_F32>>();
    case NORMKIT_F16: return Kernels::template of<Worker<8, COLUMNS, NORMKIT_F16>>();
    case NORMKIT_BF16: return Kernels::template of<Worker<8, COLUMNS, NORMKIT_BF16>>();
    default: break;
    }
    switch (call.tiling.lanes) {
    case 2: return Kernels::template of<Worker<2, COLUMNS, NORMKIT_ABSENT>>();
    case 4: return Kernels::template of<Worker<4, COLUMNS, NORMKIT_ABSENT>>();
    default: return Kernels::template of<Worker<8, COLUMNS, NORMKIT_ABSENT>>();
    }
}

/* Launches Kernels::of<W>(), for the worker W that suits the call. */
template <class Kernels, class... Arguments>
cudaError_t launch_pass(const Call &call, cudaStream_t stream, const Arguments &...arguments) {
    const Tiling &tiling = call.tiling;
    auto kernel =
        tiling.columns ? kernel_for<Kernels, true>(call) : kernel_for<Kernels, false>(call);
    return launch(kernel, {tiling.blocks, BLOCK, tiling.shared.size}, stream, call, arguments...);
}

} // namespace normkit

#endif
