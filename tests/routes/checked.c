/* A fixture's route, held to what must be true of every route. */
#include "checked.h"

#include "harness.h"

#include <inttypes.h>

const char *const direction_names[DIRECTIONS] = {"forward", "backward"};

route_facts checked_route(const fixture *f, int direction) {
    normkit_forward_args forward = forward_args_of(f);
    normkit_backward_args backward = backward_args_of(f);
    probed_call call = {f->scenario.op, direction == FORWARD ? &forward : NULL,
                        direction == BACKWARD ? &backward : NULL};
    route_facts route = probe_route(call);
    const char *verb = direction_names[direction];
    if (!route.loop) {
        fail("%s is refused", verb);
        return (route_facts){.loop = "no loop"};
    }
    if (route.spare_stack_bytes < 0)
        fail("%s's smallest block is %" PRId64 " bytes too large", verb, -route.spare_stack_bytes);
    if (route.has_empty_chunk) fail("%s has an empty chunk, which leaves a thread idle", verb);
    if (route.splits_joined_rows) fail("%s's joined rows do not fit one block", verb);
    size_t here = probe_workspace(call, false), portable = probe_workspace(call, true);
    if (here != portable || here == SIZE_MAX)
        fail("%s's workspace is %zu bytes, and %zu in plain C", verb, here, portable);
    return route;
}
