/* Runs a grid of CUDA threads on one CPU thread, a block at a time.
 *
 * Each thread is a coroutine that runs until it meets a barrier, shuffle or vote. A warp goes as
 * far as the next barrier before another starts, so a missing barrier lets one warp read what a
 * later one has yet to write. Shared memory starts each block as NaN. */
#ifndef NORMKIT_TESTS_GRID_H
#define NORMKIT_TESTS_GRID_H

#include <set>
#include <stddef.h>
#include <stdint.h>
#include <string>

struct dim3 {
    unsigned x;
    explicit dim3(unsigned count) : x(count) {}
    dim3() : x(1) {}
};

/* Aligned as on the device, so that UBSan sees a misaligned vector access. */
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

extern dim3 threadIdx, blockIdx, gridDim;
extern uint4 shared_memory[];

namespace grid {

/* ---- For tests ---- */

/* Of the blocks in a grid, the warps in a block and the threads in a warp. */
enum class Order { ASCENDING, DESCENDING, SHUFFLED, EACH_IN_TURN };

struct Controls {
    Order order = Order::EACH_IN_TURN;
    std::string removed_barrier; /* "file:line" */
    int launches_until_failure = -1;
    /* What has happened so far. */
    std::set<std::string> barriers_met;
    int launches = 0;
    int64_t barriers_passed = 0;
};
extern Controls controls;

/* ---- For the stand-in headers ---- */

struct Launch {
    const void *kernel;
    unsigned blocks, threads;
    size_t shared_bytes;
    void (*body)(const void *closure);
    const void *closure;
};

/* Both are false for what CUDA would refuse. */
bool run(const Launch &launch);
bool allow_shared_bytes(const void *kernel, int bytes);

void barrier(const char *file, int line);
uint32_t shuffle_xor(uint32_t value, int distance);
/* Whether it holds in any of the warp's threads. */
bool vote(bool holds);

struct Copy {
    uint4 *to;
    const uint4 *from;
    size_t commit; /* How many came before it was started. */
};
void copy_later(uint4 *to, const uint4 *from);
void commit_copies();
/* Of those committed before the last `commits_left` commits. */
bool next_due_copy(size_t commits_left, Copy *copy);

[[noreturn]] void fault(const char *reason);

} // namespace grid

#endif
