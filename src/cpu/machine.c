/* What the library learns of the CPU that it runs on, once. Threads that race to learn it store the
 * same answer, so no lock is needed. */
#include "cpu/machine.h"

#include "plan/features.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#if NORMKIT_WITH_F16
#define F16_KERNELS(isa) &normkit_##isa##_f16
#else
#define F16_KERNELS(isa) NULL
#endif
#if NORMKIT_WITH_BF16
#define BF16_KERNELS(isa) &normkit_##isa##_bf16
#else
#define BF16_KERNELS(isa) NULL
#endif
#if NORMKIT_WITH_QUANTIZED
#define BYTE_KERNELS(isa) &normkit_##isa##_bytes, &normkit_##isa##_bytes
#else
#define BYTE_KERNELS(isa) NULL, NULL
#endif

#define DECLARE(isa)                                                                               \
    extern const struct common_kernels normkit_##isa##_common;                                     \
    extern const struct typed_kernels normkit_##isa##_f32, normkit_##isa##_f64,                    \
        normkit_##isa##_f16, normkit_##isa##_bf16, normkit_##isa##_bytes;
#define PLAIN(isa, ...)                                                                            \
    {                                                                                              \
#isa, &normkit_##isa##_common, {                                                           \
            NULL, &normkit_##isa##_f32, &normkit_##isa##_f64, __VA_ARGS__                          \
        }                                                                                          \
    }
#define TUNED(isa, bf16_isa) PLAIN(isa, F16_KERNELS(isa), BF16_KERNELS(bf16_isa), BYTE_KERNELS(isa))

DECLARE(portable)
DECLARE(avx2)
DECLARE(avx512)
DECLARE(avx512bf16)
DECLARE(neon)
DECLARE(simd128)

/* Lowest first. cmake/instruction_sets.cmake has the same lists, and says how many it built. */
static const struct kernels instruction_sets[NORMKIT_ISA_COUNT] = {
    PLAIN(portable, NULL),
#if NORMKIT_ISA_COUNT > 1 && defined(__x86_64__)
    TUNED(avx2, avx2),
#elif NORMKIT_ISA_COUNT > 1 && defined(__aarch64__)
    TUNED(neon, neon),
#elif NORMKIT_ISA_COUNT > 1
    TUNED(simd128, simd128),
#endif
#if NORMKIT_ISA_COUNT > 2
    TUNED(avx512, avx512),
#endif
#if NORMKIT_ISA_COUNT > 3
    TUNED(avx512, avx512bf16),
#endif
};

#if defined(__x86_64__)

#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int best_level(void) {
    unsigned a, b, c, d;
    __cpuid(1, a, b, c, d);
    if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    /* The registers that the operating system saves: 0x06 is ymm, and 0xe0 adds zmm and masks. */
    unsigned saved;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2))
        return 0;
    unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    if (!has_all(saved, 0xe0) || !has_all(b, avx512)) return 1;
    enum { AVX512_BF16 = 1 << 5 };
    return a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & AVX512_BF16 ? 3 : 2;
}

/* Intel lists its caches under leaf 4 and AMD under 0x8000001d, in one format and lowest first.
 * sysconf would give the sum over an AMD socket, of which a core can use only its own slice. Of
 * Intel's CPUs with AVX-512, those that are not servers have too small a cache to be misjudged. */
static void find_caches(struct caches *caches) {
    static const unsigned leaves[] = {4, 0x8000001d};
    enum { INSTRUCTIONS = 2 };
    for (int is_amd = 0; is_amd < 2; is_amd++)
        for (unsigned index = 0; index < 8; index++) {
            unsigned a, b, c, d;
            if (!__get_cpuid_count(leaves[is_amd], index, &a, &b, &c, &d) || !(a & 0x1f)) break;
            if ((a & 0x1f) == INSTRUCTIONS) continue;
            int64_t level = a >> 5 & 7, ways = (b >> 22) + 1, partitions = (b >> 12 & 0x3ff) + 1;
            caches->last = ways * partitions * ((b & 0xfff) + 1) * ((int64_t)c + 1);
            if (level == 1) caches->first = caches->last;
            if (level == 2) caches->second = caches->last;
            caches->last_spans_socket = level == 3 && !is_amd && best_level() >= 2;
        }
}

#else

static int best_level(void) { return NORMKIT_ISA_COUNT - 1; }
static void find_caches(struct caches *caches) { (void)caches; }

#endif

static const struct kernels *choose_kernels(void) {
    int best = best_level();
    if (best >= NORMKIT_ISA_COUNT) best = NORMKIT_ISA_COUNT - 1;
#if NORMKIT_WITH_OS
    const char *limit = getenv("NORMKIT_ISA");
    for (int level = 0; limit && level < best; level++)
        if (strcmp(limit, instruction_sets[level].name) == 0) return &instruction_sets[level];
#endif
    return &instruction_sets[best];
}

const struct kernels *normkit_kernels(void) {
    static const struct kernels *_Atomic chosen;
    const struct kernels *kernels = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (kernels) return kernels;
    kernels = choose_kernels();
    atomic_store_explicit(&chosen, kernels, memory_order_relaxed);
    return kernels;
}

int normkit_isa_level(void) { return (int)(normkit_kernels() - instruction_sets); }

#define HUGE_CACHE ((int64_t)INT32_MAX << 10)

/* Kept in KiB, since 32-bit cores may lack 64-bit atomics. */
static void keep(_Atomic int32_t *kib, int64_t bytes) {
    atomic_store_explicit(kib, (int32_t)(bytes < HUGE_CACHE ? bytes >> 10 : HUGE_CACHE >> 10),
                          memory_order_release);
}

static int64_t kept(_Atomic int32_t *kib) {
    return (int64_t)atomic_load_explicit(kib, memory_order_acquire) << 10;
}

struct caches normkit_caches(void) {
    static _Atomic int32_t first, second, last;
    static _Atomic bool spans_socket;
    if (!kept(&last)) {
        struct caches found = {HUGE_CACHE, HUGE_CACHE, HUGE_CACHE, false};
        find_caches(&found);
        atomic_store_explicit(&spans_socket, found.last_spans_socket, memory_order_relaxed);
        keep(&first, found.first);
        keep(&second, found.second);
        keep(&last, found.last);
    }
    return (struct caches){kept(&first), kept(&second), kept(&last),
                           atomic_load_explicit(&spans_socket, memory_order_relaxed)};
}
