/* Refusals of the sized structs themselves, of the context, and of null pointers. */
#include "call.h"

#include <string.h>

static void check_struct_sizes(void) {
    forward->size = backward->size = fold->size = 0;
    invalid(BOTH | FOLD, "args.size is 0; set it to the struct's sizeof");
    forward->size = backward->size = fold->size = SIZE_MAX;
    invalid(BOTH | FOLD, "set it to the struct's sizeof");
    forward->size -= sizeof(size_t);
    invalid(FORWARD, "set it to the struct's sizeof");
    grow_args(1);
    unsupported(BOTH | FOLD, "args sets a field at byte");
    grow_args(0);
    accepted(BOTH | FOLD);
    forward->size = offsetof(normkit_forward_args, mask);
    backward->size = offsetof(normkit_backward_args, mask);
    forward->mask.dtype = backward->mask.dtype = 99;
    accepted(BOTH);
    backward->reserved = 1;
    unsupported(BACKWARD, "args.reserved");
    backward->accumulate = 1U << 5;
    unsupported(BACKWARD, "unknown bits of accumulate");
}

static void check_context(void) {
    context->threads = -1;
    invalid(BOTH | FOLD, "context.threads is -1");
    context->check_only = 2;
    unsupported(BOTH | FOLD, "context.check_only is 2 but must be 0 or 1");
    context->workspace_size = 64;
    invalid(BOTH, "context.workspace is NULL but workspace_size is 64");
    grow_context(1);
    unsupported(BOTH | FOLD, "context sets a field at byte");
    grow_context(0);
    accepted(BOTH | FOLD);
    /* A context of no size has no message buffer. */
    context->size = 0;
    invalid(BOTH | FOLD, "stale");
    op.eps = -1;
    context->message_size = 4;
    invalid(FORWARD, "eps");
    if (strlen(message) > 3) fail("the message was not cut: \"%s\"", message);

    size_t needed = 0;
    normkit_backward_workspace(op, backward, &needed, context);
    context->workspace = slot();
    context->workspace_size = needed - 1;
    invalid(BACKWARD, "bytes but this call needs");
}

static void check_null_arguments(void) {
    describe_case("null arguments, and refusals by the queries");
    size_t bytes = 77;
    EXPECT(normkit_forward(op, NULL, context) == NORMKIT_INVALID &&
           strstr(message, "args is NULL"));
    EXPECT(normkit_backward(op, NULL, NULL) == NORMKIT_INVALID);
    EXPECT(normkit_fold_batch_norm(op, NULL, NULL) == NORMKIT_INVALID);
    EXPECT(normkit_forward_workspace(op, forward, NULL, context) == NORMKIT_INVALID &&
           strstr(message, "bytes is NULL"));
    EXPECT(normkit_backward_workspace(op, backward, NULL, NULL) == NORMKIT_INVALID);
    op.groups = 2;
    EXPECT(normkit_forward_workspace(op, forward, &bytes, context) == NORMKIT_INVALID &&
           strstr(message, "2 groups"));
    EXPECT(normkit_backward_workspace(op, backward, &bytes, NULL) == NORMKIT_INVALID);
    EXPECT(bytes == 77);
    EXPECT(normkit_group_count(op, forward->x) == -1);
    EXPECT(normkit_parameter_view(NULL, NORMKIT_F32, op, forward->x).rank == -1);
    EXPECT(normkit_statistic_view(NULL, NORMKIT_F32, op, forward->x).rank == -1);
}

void check_struct_refusals(void) {
    check_struct_sizes();
    check_context();
    if (next_case()) check_null_arguments();
}
