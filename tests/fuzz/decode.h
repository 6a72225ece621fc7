/* Turns a fuzzer's bytes into a call. */
#ifndef NORMKIT_TESTS_FUZZ_DECODE_H
#define NORMKIT_TESTS_FUZZ_DECODE_H

#include <normkit/normkit.h>
#include <stdbool.h>

enum verb { FORWARD, BACKWARD, FOLD, LRN_FORWARD, LRN_BACKWARD, VERBS };
enum { MOST_VIEWS = 25 }; /* As backward has. */

enum memory {
    OWN_MEMORY,
    SAME_VIEW, /* As an earlier one, as when working in place. */
    MISALIGNED,
    NO_MEMORY
};

/* Any of its fields may be wrong. Pointers hold nothing of use yet. */
typedef struct call {
    enum verb verb;
    normkit_op op;
    normkit_lrn_op lrn; /* In its place, for the last two verbs. */
    union {
        normkit_forward_args forward;
        normkit_backward_args backward;
        normkit_fold_args fold;
        normkit_lrn_forward_args lrn_forward;
        normkit_lrn_backward_args lrn_backward;
    } args;
    size_t full_size; /* Of the verb's struct. */
    normkit_context context;

    int view_count;
    normkit_view *views; /* In `args`. */
    struct {
        bool written;
        enum memory memory;
        int earlier; /* For SAME_VIEW. */
    } uses[MOST_VIEWS];

    uint8_t values;  /* Chooses what the tensors hold. */
    bool lends;      /* A workspace is passed. */
    uint8_t surplus; /* The last byte of a struct that is longer than this version's. */
} call;

/* Any bytes will do. Zeros, and the end of the bytes, stand for ordinary choices. */
void decode(call *c, const uint8_t *bytes, size_t size);

#endif
