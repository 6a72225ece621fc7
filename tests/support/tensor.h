/* Memory for views in many layouts, with poison between the elements and guard pages around. */
#ifndef NORMKIT_TESTS_TENSOR_H
#define NORMKIT_TESTS_TENSOR_H

#include "geometry.h"

typedef enum layout {
    DENSE,
    CHANNELS_LAST,
    PADDED,               /* Dense, with a gap after each innermost run. */
    PADDED_CHANNELS_LAST, /* Likewise. */
    SLICED,               /* Every second or third element along one axis. */
    REVERSED,             /* Negative strides along some axes. */
    PERMUTED,             /* Axes in any order. */
    SCRAMBLED,            /* Permuted, padded, sliced and reversed at once. */
    BROADCAST,            /* Strides of 0 along some axes, so for inputs only. */
    LAYOUTS
} layout;

extern const char *const layout_names[LAYOUTS];

typedef enum placement {
    ALIGNED,      /* To 64 bytes, between poisoned margins. */
    UNALIGNED,    /* Some elements past that. */
    GUARD_BEFORE, /* Touching the byte before the first faults. */
    GUARD_AFTER,  /* Touching the byte after the last faults. */
    AS_MALLOC,    /* 16 bytes into a page, as glibc's large blocks are. */
    PLACEMENTS
} placement;

extern const char *const placement_names[PLACEMENTS];

typedef struct tensor {
    normkit_view view;
    unsigned char *block; /* All that may be read: elements, gaps and margins. */
    size_t block_size;
    size_t guard_size; /* Of each of the two pages around a mapped block; 0 on the heap. */
    uint16_t poison;   /* Repeated, it is a NaN of every floating-point type. */
} tensor;

/* `view` with strides for its shape. One seed gives one choice of order, gaps and so on. */
normkit_view laid_out(normkit_view view, layout kind, uint64_t seed);
/* Finds memory for `view`, and fills all of it with a poison that depends on `variant`. */
tensor tensor_make(normkit_view view, placement where, int variant);
void tensor_free(tensor *t);

/* Whether all bytes outside the view still hold the poison. */
bool padding_intact(const tensor *t);
uint64_t tensor_checksum(const tensor *t);

/* Both take views of one type and shape. The second returns the row-major number of the first
 * element whose bits differ, or -1. */
void copy_elements(const normkit_view *to, const normkit_view *from);
int64_t first_difference(const normkit_view *a, const normkit_view *b);

#endif
