/* Apart from the tests, since the plan's names and theirs collide. */
#include "cuda/route.h"

extern "C" {
#include "loops.h"
}

namespace {

template <class Args, class PlanCall> int loop_of(normkit_op op, Args args, PlanCall plan_call) {
    plan call;
    normkit_context context{};
    if (plan_call(&call, &op, &args, false, &context)) return -1;
    return static_cast<int>(normkit::route_of(call).loop);
}

} // namespace

int forward_loop(normkit_op op, normkit_forward_args args) {
    return loop_of(op, args, normkit_plan_forward);
}

int backward_loop(normkit_op op, normkit_backward_args args) {
    return loop_of(op, args, normkit_plan_backward);
}
