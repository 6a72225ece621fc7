/* The CUDA library as the backend under test. Each call's views are copied to the device and back,
 * gaps included, keeping their overlaps and their alignment. */
#include "device_memory.h"

#include <normkit/cuda.h>

extern "C" {
#include "backend.h"
#include "element.h"
#include "geometry.h"
#include "harness.h"
}

#include <algorithm>
#include <vector>

namespace {

constexpr uintptr_t VECTOR_BYTES = 16;

struct Reach {
    char *begin, *end;
    normkit_view *view;
};

/* Empty where the view is. */
Reach reach_of(normkit_view *view) {
    char *data = static_cast<char *>(view->data);
    auto size = static_cast<int64_t>(element_size(view->dtype));
    int64_t before = 0, after = size;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0) return {data, data, view};
        int64_t span = (view->shape[axis] - 1) * view->strides[axis] * size;
        (span < 0 ? before : after) += span;
    }
    return {data + before, data + after, view};
}

/* Points views at copies on the device. */
class Mirror {
  public:
    explicit Mirror(std::vector<Reach> reaches) {
        std::sort(reaches.begin(), reaches.end(),
                  [](const Reach &a, const Reach &b) { return a.begin < b.begin; });
        for (size_t first = 0, next = 0; first < reaches.size(); first = next) {
            char *begin = reaches[first].begin, *end = reaches[first].end;
            for (; next < reaches.size() && reaches[next].begin < end; next++)
                end = std::max(end, reaches[next].end);
            auto size = static_cast<size_t>(end - begin);
            size_t lead = reinterpret_cast<uintptr_t>(begin) % VECTOR_BYTES;
            regions_.push_back({begin, size, lead, device_memory(lead + size)});
            char *device = regions_.back().memory.get() + lead;
            copy(device, begin, size);
            for (size_t i = first; i < next; i++)
                reaches[i].view->data =
                    device + (static_cast<char *>(reaches[i].view->data) - begin);
        }
    }

    void copy_back() const {
        require(cudaDeviceSynchronize());
        for (const Region &region : regions_)
            copy(region.host, region.memory.get() + region.lead, region.size);
    }

  private:
    struct Region {
        char *host;
        size_t size, lead;
        DeviceMemory memory;
    };
    std::vector<Region> regions_;
};

template <class Args> struct Verb {
    normkit_status (*on_device)(normkit_op, const Args *, normkit_cuda_stream,
                                const normkit_context *);
    normkit_status (*workspace)(normkit_op, const Args *, size_t *, const normkit_context *);
    normkit_status (*on_cpu)(normkit_op, const Args *, const normkit_context *);
};

/* Whether the library lacks a call with so many quantized views. It takes a y_scale only in the
 * rows kernels, and rows.c shows that the usual calls reach those. */
bool is_lacking(const normkit_forward_args &args, int quantized, normkit_status status) {
    return args.y_scale.dtype ? quantized > 1 || status == NORMKIT_UNSUPPORTED : quantized > 0;
}

bool is_lacking(const normkit_backward_args &args, int quantized, normkit_status /*status*/) {
    return quantized > 0 || (args.y.dtype && (args.gamma.dtype || args.beta.dtype));
}

template <class Args>
normkit_status call(const Verb<Args> &verb, normkit_op op, const Args *host_args,
                    const normkit_context *host_context) {
    Args args = *host_args;
    std::vector<Reach> reaches;
    int quantized = 0;
    /* From x on, an argument struct is nothing but views. */
    for (size_t at = offsetof(Args, x); at < sizeof args; at += sizeof(normkit_view)) {
        auto *view = reinterpret_cast<normkit_view *>(reinterpret_cast<char *>(&args) + at);
        if (view->dtype == NORMKIT_ABSENT) continue;
        quantized += is_quantized(view->dtype);
        if (Reach reach = reach_of(view); reach.begin != reach.end) reaches.push_back(reach);
    }
    normkit_context context{};
    if (host_context) context = *host_context;
    context.size = sizeof context;
    size_t size = 0;
    normkit_status status = verb.workspace(op, &args, &size, &context);
    if (is_lacking(args, quantized, status)) {
        EXPECT(status == NORMKIT_UNSUPPORTED);
        skip_case("a call that the CUDA library lacks was refused, and left to the CPU library");
        return verb.on_cpu(op, host_args, host_context);
    }
    if (status != NORMKIT_OK) return status;

    Mirror mirror(reaches);
    /* One byte off, which leaves the library the least room to align it. */
    DeviceMemory workspace = device_memory(size + 1);
    context.workspace = size ? workspace.get() + 1 : nullptr;
    context.workspace_size = size;
    status = verb.on_device(op, &args, nullptr, &context);
    mirror.copy_back();
    return status;
}

normkit_status forward(normkit_op op, const normkit_forward_args *args,
                       const normkit_context *context);

/* The oracle starts from the product that this backend makes of x and a gate that comes first. So
 * where the CPU library stands in, it is given that product for x. */
normkit_status forward_on_cpu(normkit_op op, const normkit_forward_args *args,
                              const normkit_context *context) {
    if (!args->gate.dtype || !(op.flags & NORMKIT_GATE_FIRST) || is_quantized(args->x.dtype) ||
        is_quantized(args->residual.dtype) || is_quantized(args->gate.dtype))
        return normkit_forward(op, args, context);
    std::vector<double> product(element_count(&args->x) + 1);
    const double zero = 0;
    normkit_forward_args gating{}, rest = *args;
    gating.size = sizeof gating;
    gating.x = args->x, gating.residual = args->residual, gating.sum = args->sum;
    gating.gate = args->gate;
    gating.given.mean = normkit_scalar(&zero, NORMKIT_F64);
    gating.y = rest.x =
        normkit_contiguous(product.data(), NORMKIT_F64, args->x.rank, args->x.shape);
    rest.residual = rest.sum = rest.gate = normkit_view{};
    normkit_op unchanged = op;
    unchanged.method = NORMKIT_MEAN_ONLY;
    unchanged.activation.kind = NORMKIT_NO_ACTIVATION;
    normkit_status status = forward(unchanged, &gating, nullptr);
    return status ? status : normkit_forward(op, &rest, nullptr);
}

normkit_status forward(normkit_op op, const normkit_forward_args *args,
                       const normkit_context *context) {
    return call({normkit_cuda_forward, normkit_cuda_forward_workspace, forward_on_cpu}, op, args,
                context);
}

normkit_status backward(normkit_op op, const normkit_backward_args *args,
                        const normkit_context *context) {
    return call({normkit_cuda_backward, normkit_cuda_backward_workspace, normkit_backward}, op,
                args, context);
}

} // namespace

const backend tested_backend = {forward, backward, nullptr, nullptr};
