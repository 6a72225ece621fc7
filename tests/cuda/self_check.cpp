/* What only the harness can test: that it notices each barrier's removal, that everyday rows stay
 * in f32, that a failed launch is reported, that offsets have 64 bits, and that a wrong index stops
 * a kernel. Its device memory is the host's. */
#include "cuda/call.cuh"
#include "grid.h"
#include "training_call.h"

extern "C" {
#include "harness.h"
}

#include <csignal>
#include <cstdio>
#include <cstring>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

using grid::controls;
using grid::Order;

std::vector<float> random_floats(size_t count, uint64_t stream) {
    rng r = rng_of(1, stream);
    std::vector<float> values(count);
    for (float &value : values) value = static_cast<float>(random_bell(&r));
    return values;
}

/* A training step. Its outputs lie side by side in `outputs`. */
struct Step {
    TrainingCall call;
    std::vector<float> x, dy, gamma, outputs;
    std::vector<normkit_moments> moments;
    std::vector<char> workspace = std::vector<char>(1 << 20);
    char message[NORMKIT_MESSAGE_SIZE] = "";

    Step(int64_t samples, int64_t size, normkit_op op = normkit_instance_norm())
        : call(op, dense(NORMKIT_F32, {samples, 1, size})), x(random_floats(samples * size, 0)),
          dy(random_floats(x.size(), 1)), gamma(random_floats(size, 2)),
          outputs(2 * x.size() + 2 * size), moments(samples) {
        call.forward.x.data = call.backward.x.data = x.data();
        call.forward.gamma.data = call.backward.gamma.data = gamma.data();
        call.forward.saved.moments.data = call.backward.saved.moments.data = moments.data();
        call.backward.dy.data = dy.data();
        call.forward.y.data = &outputs[0];
        call.backward.dx.data = &outputs[x.size()];
        call.backward.dbeta = call.backward.dgamma;
        call.backward.dgamma.data = &outputs[2 * x.size()];
        call.backward.dbeta.data = &outputs[2 * x.size() + size];
    }

    normkit_status run() {
        normkit_context context{};
        context.size = sizeof context;
        context.workspace = workspace.data();
        context.workspace_size = workspace.size();
        context.message = message;
        context.message_size = sizeof message;
        normkit_status status = normkit_cuda_forward(call.op, &call.forward, nullptr, &context);
        return status ? status : normkit_cuda_backward(call.op, &call.backward, nullptr, &context);
    }
};

/* Teams of several warps in the passes, then in a fold; rows of one warp and of several; a
 * parameter pass. */
std::vector<float> outputs_in(Order order) {
    controls.order = order;
    normkit_op activated = normkit_layer_norm();
    activated.activation = normkit_activation_of(NORMKIT_SILU);
    Step steps[] = {{2, 2048},
                    {300, 4},
                    {20, 256, normkit_layer_norm()},
                    {3, 1024, normkit_layer_norm()},
                    {16, 8, activated}};
    std::vector<float> outputs;
    for (Step &step : steps) {
        EXPECT(step.run() == NORMKIT_OK);
        outputs.insert(outputs.end(), step.outputs.begin(), step.outputs.end());
    }
    return outputs;
}

bool orders_agree() {
    std::vector<float> first = outputs_in(Order::ASCENDING);
    for (Order order : {Order::DESCENDING, Order::SHUFFLED})
        if (memcmp(outputs_in(order).data(), first.data(), first.size() * sizeof(float)) != 0)
            return false;
    return true;
}

/* Runs `succeeds` in a process of its own, which may crash unheard. Gives its wait status. */
template <class Succeeds> int status_of(Succeeds succeeds) {
    pid_t child = fork();
    if (child == 0) {
        rlimit no_core{};
        setrlimit(RLIMIT_CORE, &no_core);
        for (int crash : {SIGABRT, SIGSEGV}) signal(crash, SIG_DFL);
        close(STDERR_FILENO);
        _exit(succeeds() ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child);
    return status;
}

/* Some barriers guard pointers, so without them a kernel crashes. */
void check_removed_barriers() {
    EXPECT(orders_agree());
    const std::set<std::string> barriers = controls.barriers_met;
    EXPECT(status_of(orders_agree) == 0);
    EXPECT(barriers.size() == BARRIERS_IN_SOURCES);
    for (const std::string &barrier : barriers) {
        controls.removed_barrier = barrier;
        if (status_of(orders_agree) == 0)
            fail("removing the barrier at %s went unnoticed", barrier.c_str());
    }
    controls = {};
}

/* Whether x and dy, scaled by these, leave the rows kernels' loops. A doubtful row is seen by the
 * barrier that its sums take. */
bool is_doubtful(normkit_op op, float x_scale, float x_offset, float dy_scale) {
    auto barriers_of = [](Step &step) {
        controls = {};
        EXPECT(step.run() == NORMKIT_OK);
        return controls.barriers_passed;
    };
    Step usual(9, 96, op), changed(9, 96, op);
    for (float &x : changed.x) x = x * x_scale + x_offset;
    for (float &dy : changed.dy) dy *= dy_scale;
    return barriers_of(changed) != barriers_of(usual);
}

void check_doubts() {
    for (normkit_op op : {normkit_layer_norm(), normkit_rms_norm()}) {
        EXPECT(!is_doubtful(op, 0, 0, 1) && !is_doubtful(op, 1, 0, 0));
        EXPECT(!is_doubtful(op, 0, 0.1F, 1) && !is_doubtful(op, 1, 1e4F, 1));
        EXPECT(!is_doubtful(op, 1e-8F, 0, 1e-12F) && !is_doubtful(op, 1e8F, 0, 1e12F));
        EXPECT(is_doubtful(op, 1e30F, 0, 1) && is_doubtful(op, 1e-30F, 0, 1));
        EXPECT(is_doubtful(op, 1, 0, 1e30F) && is_doubtful(op, 1, 0, 1e-30F));
    }
    controls = {};
}

void check_failed_launches() {
    Step step(1, 30000);
    controls = {};
    EXPECT(step.run() == NORMKIT_OK);
    int launches = controls.launches;
    EXPECT(launches > 2);
    for (int failing = 0; failing < launches; failing++) {
        controls = {};
        controls.launches_until_failure = failing;
        EXPECT(step.run() == NORMKIT_DEVICE_ERROR);
        EXPECT(strstr(step.message, "cudaErrorInvalidValue"));
        EXPECT(controls.launches == failing);
    }
    controls = {};
}

/* Rows lie far apart, in address space that is otherwise never touched. At 2^31 elements a plain
 * worker still reaches them, and at 2^33 it would not. */
template <int LOG_APART> void check_far_rows() {
    constexpr int64_t ROWS = 3, SIZE = 100, APART = INT64_C(1) << LOG_APART;
    constexpr size_t BYTES = ((ROWS - 1) * APART + SIZE) * sizeof(float);
    void *memory = mmap(nullptr, BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!EXPECT(memory != MAP_FAILED)) return;
    auto *rows = static_cast<float *>(memory);
    Step near(ROWS, SIZE), far(ROWS, SIZE);
    for (int64_t row = 0; row < ROWS; row++)
        memcpy(rows + row * APART, &near.x[row * SIZE], SIZE * sizeof(float));
    far.call.forward.x.data = rows;
    far.call.forward.x.strides[0] = APART;
    far.call.backward.x = far.call.forward.x;
    EXPECT(near.run() == NORMKIT_OK && far.run() == NORMKIT_OK);
    EXPECT(far.outputs == near.outputs);
    munmap(memory, BYTES);
}

bool traps(const normkit::Call &call, const int64_t *strides, normkit::Site site) {
    int status = status_of([&] { return normkit::offset_of(call, strides, site) >= 0; });
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

void check_wrong_indices() {
    normkit::Call call{};
    call.rank = 3;
    call.extents[0] = 2, call.extents[1] = 5, call.extents[2] = 3;
    const int64_t strides[] = {100, 10, 1};
    EXPECT(normkit::offset_of(call, strides, {0b101, 5}) == 102);
    EXPECT(!traps(call, strides, {0b101, 5}));
    EXPECT(traps(call, strides, {0b101, 6}));
    EXPECT(traps(call, strides, {0, 1}));
}

} // namespace

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (auto check : {check_removed_barriers, check_doubts, check_failed_launches,
                       check_far_rows<31>, check_far_rows<33>, check_wrong_indices}) {
        if (!next_case()) continue;
        describe_case("the harness itself");
        check();
    }
    return finish_tests();
}
