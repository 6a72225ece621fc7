/* The launches that a call is made of. Each queues one kernel on the stream. */
#ifndef NORMKIT_CUDA_KERNELS_CUH
#define NORMKIT_CUDA_KERNELS_CUH

#include "cuda/call.cuh"

#include <type_traits>

namespace normkit {

struct Terms;
struct Sums;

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

/* ---- A thread to each group ---- */

cudaError_t tabulate_terms(const Call &call, Terms *terms, int64_t groups, cudaStream_t stream);
cudaError_t merge_records(normkit_moments *total, const normkit_moments *part, int64_t count,
                          cudaStream_t stream);
cudaError_t merge_records(normkit_sums *total, const normkit_sums *part, int64_t count,
                          cudaStream_t stream);

/* ---- Launching ---- */

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int64_t blocks, int shared_bytes,
                   cudaStream_t stream, const Arguments &...arguments) {
    constexpr int SHARED_BYTES_UNASKED = 48 * 1024;
    if (blocks == 0) return cudaSuccess;
    if (shared_bytes > SHARED_BYTES_UNASKED) {
        /* Always the same limit, so that calls on other threads cannot lower it. */
        cudaError_t error = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, MOST_SHARED_BYTES);
        if (error != cudaSuccess) return error;
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(blocks));
    config.blockDim = dim3(BLOCK);
    config.dynamicSmemBytes = static_cast<size_t>(shared_bytes);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Launches the kernel that `choose(lanes, columns)` returns for the call's tiling. It gets the two
 * as constants. */
template <class Choose, class... Arguments>
cudaError_t launch_pass(Choose choose, const Call &call, cudaStream_t stream,
                        const Arguments &...arguments) {
    const Tiling &tiling = call.tiling;
    auto with_lanes = [&](auto lanes) {
        return tiling.columns ? choose(lanes, std::true_type{}) : choose(lanes, std::false_type{});
    };
    auto kernel = tiling.lanes == 2   ? with_lanes(std::integral_constant<int, 2>{})
                  : tiling.lanes == 4 ? with_lanes(std::integral_constant<int, 4>{})
                                      : with_lanes(std::integral_constant<int, 8>{});
    return launch(kernel, tiling.blocks, tiling.shared.size, stream, call, arguments...);
}

} // namespace normkit

#endif
