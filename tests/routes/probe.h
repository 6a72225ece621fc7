/* What the CPU engine would do with a call. The engine and the test support both have roles named
 * X and GAMMA, so they meet only here. */
#ifndef NORMKIT_TESTS_ROUTES_PROBE_H
#define NORMKIT_TESTS_ROUTES_PROBE_H

#include <normkit/normkit.h>
#include <stdbool.h>

/* Only one direction's arguments are given. Their data may be NULL. */
typedef struct probed_call {
    normkit_op op;
    const normkit_forward_args *forward;
    const normkit_backward_args *backward;
} probed_call;

typedef struct route_facts {
    const char *loop;          /* "rows", "planes", "columns" or "across"; NULL if it is refused. */
    normkit_dtype kernel_type; /* Of the kernels that ordinary groups go through. */
    bool staged, overlaps, quick_z, short_rows, reads_moments, keeps_dz;
    bool merges_planes, has_empty_chunk;
    int64_t lines_of_a_group; /* That one tile can take. */
    /* Of the block that is fitted to the stack. */
    int64_t spare_stack_bytes;
    bool splits_joined_rows;
    bool cuts_columns; /* Even with the workspace that one task may have. */
    bool deals_chunks; /* To two threads. */
    int64_t ranges;    /* The most tasks, if they take whole blocks. */
} route_facts;

route_facts probe_route(probed_call call);

/* Of the instruction set in use. */
bool has_kernels(normkit_dtype type);
bool has_rows_kernels(normkit_dtype type);
bool uses_bf16_instruction(void);

/* What the query answers on this CPU, or on one that has only the portable kernels. */
size_t probe_workspace(probed_call call, bool portable);

/* Counts the times that groups are written outside the rows kernels. */
extern _Atomic int64_t general_writes;
/* Counts the blocks that are measured by the steps that serve any statistics. */
extern _Atomic int64_t general_measurings;
/* Counts the blocks that backward leaves for the next one's loop to write. */
extern _Atomic int64_t unwritten_blocks;

/* In place of what the caches would decide. Zeros leave that alone. */
typedef struct traffic {
    bool never_overlaps, is_far;
    int64_t block_groups; /* The most. */
} traffic;

extern traffic feigned_traffic;

/* For calls on one thread. */
typedef enum moments_way { AS_ROUTED, COUNTED, NEVER_QUICK } moments_way;
extern moments_way feigned_moments;
/* Counts the blocks whose saved moments all go the quick way, while they are COUNTED. */
extern int64_t plain_readings;

#endif
