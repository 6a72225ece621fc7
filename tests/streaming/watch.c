/* Makes pages read-only, and reads the instruction at each fault. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for REG_RIP */
#include "watch.h"

#include "harness.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static char *watched;
static size_t watched_bytes, page_bytes;
static volatile sig_atomic_t streamed, ordinary;
static struct sigaction earlier;

#ifdef __x86_64__

/* VMOVNTDQ, VMOVNTPS or VMOVNTPD, whose opcodes follow a VEX or EVEX prefix that names map 1. */
static bool is_at_streaming_store(const ucontext_t *context) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const uint8_t *code = (const uint8_t *)context->uc_mcontext.gregs[REG_RIP];
    int prefix = code[0] == 0xc5 ? 2 : code[0] == 0xc4 ? 3 : code[0] == 0x62 ? 4 : 0;
    if (!prefix || (prefix > 2 && (code[1] & 7) != 1)) return false;
    return code[prefix] == 0xe7 || code[prefix] == 0x2b;
}

#else

/* The library streams on no other architecture. */
static bool is_at_streaming_store(const ucontext_t *context) { return (void)context, false; }

#endif

/* Returning repeats the store: on a page that now allows it, or under the earlier handler. */
static void note_store(int number, siginfo_t *fault, void *context) {
    size_t offset = (uintptr_t)fault->si_addr - (uintptr_t)watched;
    if (offset >= watched_bytes ||
        mprotect(watched + offset - offset % page_bytes, page_bytes, PROT_READ | PROT_WRITE))
        sigaction(number, &earlier, NULL);
    else if (is_at_streaming_store(context))
        streamed++;
    else
        ordinary++;
}

void start_watching(void *memory, size_t bytes) {
    watched = memory;
    watched_bytes = bytes;
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    streamed = ordinary = 0;
    struct sigaction action = {.sa_sigaction = note_store, .sa_flags = SA_SIGINFO};
    EXPECT(!sigaction(SIGSEGV, &action, &earlier) && !mprotect(memory, bytes, PROT_READ));
}

first_stores stop_watching(void) {
    EXPECT(!mprotect(watched, watched_bytes, PROT_READ | PROT_WRITE) &&
           !sigaction(SIGSEGV, &earlier, NULL));
    return (first_stores){streamed, ordinary};
}
