/* Finds whether two views with gaps share a byte, which the library does not look for. */
#include "extension.h"

#include <stdlib.h>

/* Slices of one array are settled in a few steps. Strides that take more count as overlapping. */
enum { MOST_STEPS = 1 << 20 };

/* Multiples of `bytes`, from 0 to `most`. */
typedef struct term {
    int64_t bytes, most;
} term;

typedef struct term_list {
    term terms[2 * NORMKIT_MAX_RANK]; /* Largest first. */
    int count;
} term_list;

view_span span_of(const normkit_view *view) {
    int64_t size = (int64_t)normkit_dtype_size(view->dtype);
    view_span span = {.bytes = size};
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0) return (view_span){0};
        int64_t reach = (view->shape[axis] - 1) * view->strides[axis] * size;
        span.bytes += llabs(reach);
        if (reach < 0) span.start += reach;
    }
    return span;
}

static void add_terms(term_list *list, const normkit_view *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        term added = {llabs(view->strides[axis]) * (int64_t)normkit_dtype_size(view->dtype),
                      view->shape[axis] - 1};
        if (added.bytes == 0 || added.most == 0) continue;
        int place = list->count++;
        for (; place > 0 && list->terms[place - 1].bytes < added.bytes; place--)
            list->terms[place] = list->terms[place - 1];
        list->terms[place] = added;
    }
}

/* Whether the terms, whose greatest sum is `reach`, have a sum from `low` to `high`. */
// NOLINTNEXTLINE(misc-no-recursion): one level for each axis
static bool has_sum(const term *terms, int count, int64_t reach, int64_t low, int64_t high,
                    int64_t *steps) {
    if (high < 0 || low > reach) return false;
    if (count == 0 || ++*steps > MOST_STEPS) return true;
    term first = {terms->bytes, 0};
    for (; count > 0 && terms->bytes == first.bytes; terms++, count--) first.most += terms->most;
    reach -= first.bytes * first.most;
    for (int64_t taken = low > reach ? (low - reach) / first.bytes : 0;
         taken <= first.most && taken * first.bytes <= high; taken++)
        if (has_sum(terms, count, reach, low - taken * first.bytes, high - taken * first.bytes,
                    steps))
            return true;
    return false;
}

bool overlap_with_a_shift(const normkit_view *a, const normkit_view *b) {
    view_span span_a = span_of(a), span_b = span_of(b);
    int64_t shift =
        ((intptr_t)b->data + (intptr_t)span_b.start) - ((intptr_t)a->data + (intptr_t)span_a.start);
    if (!span_a.bytes || !span_b.bytes || shift == 0 || shift >= span_a.bytes ||
        -shift >= span_b.bytes)
        return false;
    /* Walk up from a's first element and down from b's last. They meet if the two walks together
     * cover the distance between, give or take an element. */
    term_list list = {0};
    add_terms(&list, a);
    add_terms(&list, b);
    int64_t size_a = (int64_t)normkit_dtype_size(a->dtype);
    int64_t size_b = (int64_t)normkit_dtype_size(b->dtype);
    int64_t distance = shift + span_b.bytes - size_b, steps = 0;
    return has_sum(list.terms, list.count, span_a.bytes - size_a + span_b.bytes - size_b,
                   distance - size_a + 1, distance + size_b - 1, &steps);
}
