/* What normkit/cuda.h adds to the CPU's interface: its refusals, and merging on the device. */
#include "device_memory.h"
#include "training_call.h"

extern "C" {
#include "harness.h"
}

#include <cmath>
#include <cstring>
#include <vector>

namespace {

char message[NORMKIT_MESSAGE_SIZE];

normkit_context listening() {
    normkit_context context{};
    context.size = sizeof context;
    context.message = message;
    context.message_size = sizeof message;
    return context;
}

bool said(const char *words) { return strstr(message, words); }

void check_limits() {
    normkit_context context = listening();
    size_t bytes = 0;
    auto query = [&](normkit_view x) {
        TrainingCall call(normkit_layer_norm(), x);
        return normkit_cuda_forward_workspace(call.op, &call.forward, &bytes, &context);
    };
    constexpr int64_t MEBI = 1 << 20;
    EXPECT(query(dense(NORMKIT_F16, {MEBI, MEBI})) == NORMKIT_OK);
    EXPECT(query(dense(NORMKIT_F16, {MEBI + 1, MEBI})) == NORMKIT_UNSUPPORTED && said("2^40"));
    EXPECT(query(dense(NORMKIT_F16, {MEBI * MEBI, 1})) == NORMKIT_UNSUPPORTED && said("blocks"));
    EXPECT(query(normkit_quantized(dense(NORMKIT_S8, {4, 4}), 0.5, 0)) == NORMKIT_UNSUPPORTED &&
           said("quantized"));

    TrainingCall call(normkit_layer_norm(), dense(NORMKIT_F32, {4, 4}));
    for (int64_t width : {4, 5}) {
        TrainingCall scaled(normkit_rms_norm(), dense(NORMKIT_F32, {3, width}));
        scaled.forward.y = dense(NORMKIT_S8, {3, width});
        scaled.forward.y_scale = dense(NORMKIT_F32, {3});
        normkit_status status =
            normkit_cuda_forward_workspace(scaled.op, &scaled.forward, &bytes, &context);
        EXPECT(width == 4 ? status == NORMKIT_OK : status == NORMKIT_UNSUPPORTED && said("rows"));
    }
    EXPECT(normkit_cuda_backward_workspace(call.op, &call.backward, nullptr, &context) ==
           NORMKIT_INVALID);
    call.forward.gamma.shape[0] = 5;
    EXPECT(normkit_cuda_forward_workspace(call.op, &call.forward, &bytes, &context) ==
               NORMKIT_INVALID &&
           said("gamma has 5"));
}

void check_workspace_and_check_only() {
    std::vector<float> row(30000, 7), after(row.size());
    size_t row_bytes = row.size() * sizeof(float), needed = 0;
    DeviceMemory x = device_memory(row_bytes);
    copy(x.get(), row.data(), row_bytes);
    normkit_forward_args args{};
    args.size = sizeof args;
    args.x = args.y = normkit_vector(x.get(), NORMKIT_F32, static_cast<int64_t>(row.size()));
    normkit_context context = listening();
    auto forward = [&] {
        normkit_status status =
            normkit_cuda_forward(normkit_layer_norm(), &args, nullptr, &context);
        copy(after.data(), x.get(), row_bytes);
        return status;
    };
    EXPECT(!normkit_cuda_forward_workspace(normkit_layer_norm(), &args, &needed, nullptr));
    EXPECT(forward() == NORMKIT_INVALID && said("workspace has 0 bytes") && after == row);

    DeviceMemory workspace = device_memory(needed);
    context.workspace = workspace.get();
    context.workspace_size = needed - 1;
    EXPECT(forward() == NORMKIT_INVALID && after == row);
    context.workspace_size = needed;
    context.check_only = 1;
    EXPECT(forward() == NORMKIT_OK && after == row);
    context.check_only = 0;
    EXPECT(forward() == NORMKIT_OK && after == std::vector<float>(row.size(), 0));
}

normkit_moments random_moments(rng *r) {
    if (random_chance(r, 10)) return {};
    double mean = random_bell(r), squares = fabs(random_bell(r));
    return {1.0 + random_below(r, 100),      mean, mean * 0x1p-56, squares, squares * 0x1p-56,
            600.0 * (random_below(r, 3) - 1)};
}

normkit_sums random_sums(rng *r) {
    return {random_bell(r), random_bell(r) * 0x1p-56, random_bell(r), random_bell(r) * 0x1p-56};
}

template <class Record, auto draw, auto on_cpu, auto on_device> void check_merge() {
    constexpr int64_t COUNT = 300;
    rng r = rng_of(case_seed(), 0);
    std::vector<Record> records(2 * COUNT), merged(records.size());
    for (Record &record : records) record = draw(&r);
    size_t bytes = records.size() * sizeof(Record);
    DeviceMemory memory = device_memory(bytes);
    auto *total = reinterpret_cast<Record *>(memory.get());
    copy(total, records.data(), bytes);

    normkit_context context = listening();
    EXPECT(on_device(total, nullptr, COUNT, nullptr, &context) == NORMKIT_INVALID && said("part"));
    EXPECT(on_device(total, total + COUNT, -1, nullptr, &context) == NORMKIT_INVALID);
    EXPECT(on_device(nullptr, nullptr, 0, nullptr, &context) == NORMKIT_OK);
    EXPECT(on_device(total, total + COUNT, COUNT, nullptr, &context) == NORMKIT_OK);
    copy(merged.data(), total, bytes);
    on_cpu(records.data(), &records[COUNT], COUNT);
    EXPECT(memcmp(static_cast<void *>(merged.data()), records.data(), bytes) == 0);
}

} // namespace

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (auto check :
         {check_limits, check_workspace_and_check_only,
          check_merge<normkit_moments, random_moments, normkit_merge_moments,
                      normkit_cuda_merge_moments>,
          check_merge<normkit_sums, random_sums, normkit_merge_sums, normkit_cuda_merge_sums>}) {
        if (!next_case()) continue;
        describe_case("the CUDA interface");
        check();
    }
    return finish_tests();
}
