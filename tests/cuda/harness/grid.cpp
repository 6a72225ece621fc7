/* The scheduler of CUDA threads. It is built without sanitizers, which would take its jumps between
 * stacks for faults. */
#include "grid.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <ucontext.h>
#include <vector>

/* NOLINTBEGIN(bugprone-reserved-identifier): ASan's names, which are null without it. */
extern "C" __attribute__((weak)) void __asan_poison_memory_region(const volatile void *, size_t);
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *, size_t);
/* NOLINTEND(bugprone-reserved-identifier) */

constexpr size_t SHARED_BYTES_UNASKED = 48 * 1024, MOST_SHARED_BYTES = 99 * 1024;

dim3 threadIdx, blockIdx, gridDim;
uint4 shared_memory[MOST_SHARED_BYTES / sizeof(uint4)];

namespace grid {

Controls controls;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 512;
constexpr size_t STACK_BYTES = 128 * 1024;

enum class State { READY, AT_SHUFFLE, AT_VOTE, AT_BARRIER, DONE };

/* For __builtin_setjmp, which unlike swapcontext makes no system call. */
struct Resumption {
    void *words[5];
};

struct Thread {
    Resumption resumption;
    std::vector<char> stack;
    State state;
    const char *barrier_file;
    int barrier_line;
    uint32_t offered, received;
    int distance;
    std::deque<Copy> copies;
    size_t commits;
};

Thread threads[MOST_THREADS];
Resumption scheduler;
const Launch *current_launch;
std::map<const void *, size_t> allowed_shared_bytes;

Thread &self() { return threads[threadIdx.x]; }

void jump(Resumption *to) { __builtin_longjmp(to->words, 1); }

/* Goes on with go(to), and returns when something jumps to `from`. */
void suspend_here(Resumption *from, void (*go)(Resumption *), Resumption *to) {
    if (__builtin_setjmp(from->words)) return;
    go(to);
    abort(); /* Never reached, but as a tail call go would give up the frame that is resumed. */
}

/* Volatile, so that the compiler assumes nothing of what happens meanwhile. */
auto *volatile suspend = suspend_here;

void yield(State state) {
    self().state = state;
    suspend(&self().resumption, jump, &scheduler);
}

void serve_blocks() {
    for (;;) {
        current_launch->body(current_launch->closure);
        if (!self().copies.empty()) fault("a thread ended with copies in flight");
        yield(State::DONE);
    }
}

void start(Resumption * /*none yet*/) {
    Thread &thread = self();
    static ucontext_t context;
    /* Stacks of one size would all have their tops in the same cache sets. */
    thread.stack.resize(STACK_BYTES + 320 * threadIdx.x);
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack.data();
    context.uc_stack.ss_size = thread.stack.size();
    makecontext(&context, serve_blocks, 0);
    setcontext(&context);
}

void resume(unsigned number) {
    threadIdx.x = number;
    suspend(&scheduler, self().stack.empty() ? start : jump, &self().resumption);
}

std::vector<unsigned> in_order(unsigned count, Order order) {
    static std::minstd_rand generator;
    std::vector<unsigned> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    if (order == Order::DESCENDING) std::reverse(numbers.begin(), numbers.end());
    if (order == Order::SHUFFLED) std::shuffle(numbers.begin(), numbers.end(), generator);
    return numbers;
}

bool same_stop(const Thread &a, const Thread &b) {
    return a.state == b.state && (a.state != State::AT_BARRIER || a.barrier_line == b.barrier_line);
}

/* Runs a warp to its next barrier, or its end. */
void advance_warp(unsigned warp, const std::vector<unsigned> &lane_order) {
    Thread *lanes = threads + warp * WARP;
    for (;;) {
        for (unsigned lane : lane_order) resume(warp * WARP + lane);
        for (unsigned lane = 0; lane < WARP; lane++)
            if (!same_stop(lanes[lane], lanes[0]))
                fault("a warp's threads wait at different places");
        if (lanes[0].state == State::AT_SHUFFLE) {
            for (unsigned lane = 0; lane < WARP; lane++)
                lanes[lane].received = lanes[(lane ^ lanes[lane].distance) % WARP].offered;
        } else if (lanes[0].state == State::AT_VOTE) {
            bool any = std::any_of(lanes, lanes + WARP, [](const Thread &t) { return t.offered; });
            for (unsigned lane = 0; lane < WARP; lane++) lanes[lane].received = any;
        } else {
            return;
        }
    }
}

void run_block(unsigned warps, Order order) {
    for (;;) {
        std::vector<unsigned> lane_order = in_order(WARP, order);
        for (unsigned warp : in_order(warps, order)) advance_warp(warp, lane_order);
        for (unsigned warp = 0; warp < warps; warp++)
            if (!same_stop(threads[warp * WARP], threads[0]))
                fault("a block's warps wait at different places");
        if (threads[0].state == State::DONE) return;
        controls.barriers_passed++;
        controls.barriers_met.insert(threads[0].barrier_file +
                                     (":" + std::to_string(threads[0].barrier_line)));
    }
}

} // namespace

bool run(const Launch &launch) {
    size_t allowed = std::max(SHARED_BYTES_UNASKED, allowed_shared_bytes[launch.kernel]);
    if (launch.blocks == 0 || launch.blocks > INT32_MAX || launch.shared_bytes > allowed)
        return false;
    if (launch.threads % WARP || launch.threads > MOST_THREADS)
        fault("only blocks of up to sixteen whole warps are modelled");
    if (controls.launches_until_failure >= 0 && controls.launches_until_failure-- == 0)
        return false;

    if (__asan_poison_memory_region) {
        __asan_poison_memory_region(shared_memory, MOST_SHARED_BYTES);
        __asan_unpoison_memory_region(shared_memory, launch.shared_bytes);
    }
    Order order = controls.order;
    if (order == Order::EACH_IN_TURN) order = static_cast<Order>(controls.launches % 3);
    controls.launches++;
    current_launch = &launch;
    gridDim.x = launch.blocks;
    for (unsigned block : in_order(launch.blocks, order)) {
        blockIdx.x = block;
        memset(shared_memory, 0xff, launch.shared_bytes);
        run_block(launch.threads / WARP, order);
    }
    current_launch = nullptr;
    return true;
}

bool allow_shared_bytes(const void *kernel, int bytes) {
    if (static_cast<size_t>(bytes) > MOST_SHARED_BYTES) return false;
    allowed_shared_bytes[kernel] = bytes;
    return true;
}

void barrier(const char *file, int line) {
    const std::string &removed = controls.removed_barrier;
    if (!removed.empty() && removed == file + (":" + std::to_string(line))) return;
    self().barrier_file = file;
    self().barrier_line = line;
    yield(State::AT_BARRIER);
}

uint32_t shuffle_xor(uint32_t value, int distance) {
    self().offered = value;
    self().distance = distance;
    yield(State::AT_SHUFFLE);
    return self().received;
}

bool vote(bool holds) {
    self().offered = holds;
    yield(State::AT_VOTE);
    return self().received;
}

void copy_later(uint4 *to, const uint4 *from) {
    self().copies.push_back({to, from, self().commits});
}

void commit_copies() { self().commits++; }

bool next_due_copy(size_t commits_left, Copy *copy) {
    std::deque<Copy> &copies = self().copies;
    if (copies.empty() || copies.front().commit + commits_left >= self().commits) return false;
    *copy = copies.front();
    copies.pop_front();
    return true;
}

void fault(const char *reason) {
    fprintf(stderr, "block %u: %s\n", blockIdx.x, reason);
    abort();
}

} // namespace grid
