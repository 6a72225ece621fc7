/* Asks Linux for huge pages under large results, as NumPy does and PyTorch by default does not.
 *
 * From 32 MiB up, glibc maps a tensor afresh each time. Faulting it in 4 KiB at a time costs more
 * than normalizing it: 18 ms for 38 MB on Zen 4, against 2.5 ms in huge pages. A smaller tensor
 * lies in the heap, where the advice would outlive it and apply to whatever the host puts there
 * next. */
#define _DEFAULT_SOURCE // NOLINT(bugprone-reserved-identifier): for madvise
#include "pages.h"

#ifdef __linux__
#include <sys/mman.h>

void prefer_huge_pages(const normkit_view *output) {
    const size_t page = (size_t)2 << 20, mapped_afresh = (size_t)32 << 20;
    size_t bytes = normkit_dtype_size(output->dtype);
    for (int axis = 0; axis < output->rank; axis++) bytes *= (size_t)output->shape[axis];
    if (bytes < mapped_afresh) return;
    /* Only pages wholly inside, so that no more memory is taken. A refusal costs only speed. */
    size_t before = -(uintptr_t)output->data % page;
    madvise((char *)output->data + before, (bytes - before) / page * page, MADV_HUGEPAGE);
}
#else
void prefer_huge_pages(const normkit_view *output) { (void)output; }
#endif
