/* Memory for views in many layouts, with poison between the elements and guard pages around. */
#include "tensor.h"

#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

const char *const layout_names[LAYOUTS] = {
    "dense",    "channels-last", "padded",   "padded-channels-last", "sliced", "reversed",
    "permuted", "scrambled",     "broadcast"};

const char *const placement_names[PLACEMENTS] = {"aligned", "unaligned", "guard-before",
                                                 "guard-after", "as-malloc"};

/* Fills `order` with the axes, innermost first. */
static void order_axes(int *order, int rank, layout kind, rng *r) {
    for (int i = 0; i < rank; i++) order[i] = rank - 1 - i;
    bool channels_last = kind == CHANNELS_LAST || kind == PADDED_CHANNELS_LAST ||
                         (kind >= SLICED && random_chance(r, 30));
    if (channels_last && rank > 2) {
        order[0] = 1;
        for (int i = 1; i < rank - 1; i++) order[i] = rank - i;
    }
    for (int i = 1; i < rank && (kind == PERMUTED || kind == SCRAMBLED); i++) {
        int other = random_below(r, i + 1);
        int axis = order[i];
        order[i] = order[other];
        order[other] = axis;
    }
}

normkit_view laid_out(normkit_view view, layout kind, uint64_t seed) {
    if (view.rank == 0) return view;
    rng r = rng_of(seed, kind);
    int order[NORMKIT_MAX_RANK];
    order_axes(order, view.rank, kind, &r);
    int special = random_chance(&r, 50) ? 0 : random_below(&r, view.rank);
    int padded = kind == SCRAMBLED ? random_below(&r, view.rank) : -1;
    if (kind == PADDED || kind == PADDED_CHANNELS_LAST) padded = 0;
    int64_t stride = 1;
    for (int i = 0; i < view.rank; i++) {
        int axis = order[i];
        bool chosen = i == special || random_chance(&r, 40);
        if (i == special && (kind == SLICED || kind == SCRAMBLED))
            stride *= 2 + random_below(&r, 2);
        view.strides[axis] = chosen && (kind == REVERSED || kind == SCRAMBLED) ? -stride : stride;
        if (chosen && kind == BROADCAST) {
            view.strides[axis] = 0;
        } else if (view.shape[axis] > 0) {
            stride *= view.shape[axis] + (i == padded ? 1 + random_below(&r, 7) : 0);
        }
    }
    return view;
}

#ifdef __wasi__

/* WebAssembly cannot protect a page, so there only the poison is left. */
static void map_between_guards(tensor *t, size_t size) {
    t->block_size = (size / CACHE_LINE + 1) * CACHE_LINE;
    t->block = allocate((int64_t)t->block_size, 1);
}

static void release(const tensor *t) { free(t->block); }

#else

#include <sys/mman.h>
#include <unistd.h>

static void map_between_guards(tensor *t, size_t size) {
    t->guard_size = (size_t)sysconf(_SC_PAGESIZE);
    t->block_size = (size / t->guard_size + 1) * t->guard_size;
    /* For qemu, whose AVX2 masked loads fault on lanes that a real CPU leaves alone. */
    int guard = getenv("NORMKIT_TEST_READABLE_GUARDS") ? PROT_READ : PROT_NONE;
    unsigned char *pages =
        mmap(NULL, t->block_size + 2 * t->guard_size, guard, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED ||
        mprotect(pages + t->guard_size, t->block_size, PROT_READ | PROT_WRITE) != 0) {
        perror("mmap");
        abort();
    }
    t->block = pages + t->guard_size;
}

static void release(const tensor *t) {
    if (t->guard_size) {
        munmap(t->block - t->guard_size, t->block_size + 2 * t->guard_size);
    } else {
        free(t->block);
    }
}

#endif

/* Blocks are whole numbers of these. */
static uint64_t poison_word(const tensor *t) { return t->poison * UINT64_C(0x0001000100010001); }

tensor tensor_make(normkit_view view, placement where, int variant) {
    bool empty = element_count(&view) == 0;
    int64_t before = 0;
    int64_t span = !empty;
    for (int axis = 0; axis < view.rank && !empty; axis++) {
        int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
        if (reach < 0) before -= reach;
        span += reach < 0 ? -reach : reach;
    }
    size_t element = element_size(view.dtype);
    size_t size = (size_t)span * element;
    tensor t = {.view = view, .poison = (uint16_t)(0x7FF8 | (variant & 7) | (variant & 8) << 12)};
    size_t start = where == AS_MALLOC ? 16 : 0;
    if (where >= GUARD_BEFORE) {
        map_between_guards(&t, start + size);
        if (where == GUARD_AFTER) start = t.block_size - size;
    } else {
        t.block_size = (size / CACHE_LINE + 5) * CACHE_LINE;
        t.block = allocate((int64_t)t.block_size, 1);
        start = 2 * CACHE_LINE - (uintptr_t)t.block % CACHE_LINE;
        if (where == UNALIGNED) start += (size_t)(1 + variant % 7) * element;
    }
    uint64_t word = poison_word(&t);
    for (size_t i = 0; i < t.block_size; i += sizeof word) memcpy(t.block + i, &word, sizeof word);
    t.view.data = empty && where == ALIGNED ? NULL : t.block + start + (size_t)before * element;
    return t;
}

void tensor_free(tensor *t) {
    release(t);
    *t = (tensor){0};
}

bool padding_intact(const tensor *t) {
    size_t element = element_size(t->view.dtype);
    bool *owned = allocate((int64_t)(t->block_size / element), sizeof *owned);
    int64_t origin = t->view.data ? ((unsigned char *)t->view.data - t->block) / (int)element : 0;
    for (cursor c = first_of(&t->view); !c.done; advance(&c)) owned[origin + c.offset] = true;
    uint64_t word = poison_word(t);
    bool intact = true;
    for (size_t at = 0; at < t->block_size; at += sizeof word) {
        if (memcmp(t->block + at, &word, sizeof word) == 0) continue;
        for (size_t i = 0, number = at / element; i < sizeof word; i += element, number++) {
            intact &=
                owned[number] || memcmp(t->block + at + i, (const char *)&word + i, element) == 0;
        }
    }
    free(owned);
    return intact;
}

uint64_t tensor_checksum(const tensor *t) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < t->block_size; i += sizeof checksum) {
        uint64_t word = 0;
        memcpy(&word, t->block + i, sizeof word);
        checksum = (checksum << 7 | checksum >> 57) * 31 + word;
    }
    return checksum;
}

void copy_elements(const normkit_view *to, const normkit_view *from) {
    for (cursor c = first_of(to); !c.done; advance(&c)) {
        memcpy(element_at(to, c.offset), element_at(from, offset_of(from, c.index)),
               element_size(to->dtype));
    }
}

int64_t first_difference(const normkit_view *a, const normkit_view *b) {
    for (cursor c = first_of(a); !c.done; advance(&c)) {
        if (memcmp(element_at(a, c.offset), element_at(b, offset_of(b, c.index)),
                   element_size(a->dtype)) != 0) {
            return c.number;
        }
    }
    return -1;
}
