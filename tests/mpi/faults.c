/* Refusals, disagreements and failures of MPI, and what the exchange sends and to whom. */
#include "world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    int64_t messages, bytes;
    bool failing;
} wire;

/* Stands between the library and MPI, through the profiling interface. */
int MPI_Sendrecv(const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag,
                 void *in, int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
                 MPI_Status *status) {
    if (wire.failing) return MPI_ERR_OTHER;
    int size;
    MPI_Type_size(out_type, &size);
    wire.messages++;
    wire.bytes += (int64_t)out_count * size;
    return PMPI_Sendrecv(out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag,
                         comm, status);
}

/* One rank's batch norm, with every kind of output that a fault must leave alone. */
typedef struct trial {
    fixture *fixture;
    normkit_op op;
    bool backward;
    normkit_forward_args forward_args;
    normkit_backward_args backward_args;
    normkit_context context;
    MPI_Comm comm;
    char message[NORMKIT_MESSAGE_SIZE];
} trial;

static void open_trial(trial *t, bool backward, int64_t channels, int64_t width) {
    scenario s = training_scenario(BATCH, NORMKIT_F32, DENSE, 3, (int64_t[]){2, channels, width});
    s.operands[RUNNING_MEAN] = s.operands[RUNNING_VAR] = (operand){.dtype = NORMKIT_F32};
    s.operands[RESIDUAL] = (operand){.dtype = NORMKIT_F32};
    s.operands[SUM] = (operand){.dtype = NORMKIT_F64};
    s.operands[DBETA].layout = SCRAMBLED;
    s.accumulate = NORMKIT_ACCUMULATE_DGAMMA;
    *t = (trial){.fixture = fixture_make(&s), .op = s.op, .backward = backward};
    t->forward_args = forward_args_of(t->fixture);
    t->backward_args = backward_args_of(t->fixture);
    t->context = (normkit_context){
        .size = sizeof t->context, .message = t->message, .message_size = sizeof t->message};
    t->comm = MPI_COMM_WORLD;
    EXPECT(normkit_forward(t->op, &t->forward_args, NULL) == NORMKIT_OK);
    fill(view_of(t->fixture, Y), 7);
    fill(view_of(t->fixture, SUM), 7);
}

/* Makes the call, and closes the trial. */
static void expect_outcome(trial *t, normkit_status expected, const char *words) {
    uint64_t checksums[ROLES] = {0};
    for (role r = X; r < ROLES; r++)
        if (view_of(t->fixture, r)->dtype) checksums[r] = tensor_checksum(&t->fixture->tensors[r]);
    normkit_status status =
        t->backward ? normkit_mpi_backward(t->op, &t->backward_args, t->comm, &t->context)
                    : normkit_mpi_forward(t->op, &t->forward_args, t->comm, &t->context);
    if (status != expected || !strstr(t->message, words) || !*t->message != !status)
        fail("rank %d got %s, \"%s\"", this_rank, normkit_status_name(status), t->message);
    for (role r = X; (expected != NORMKIT_OK || t->context.check_only) && r < ROLES; r++)
        if (view_of(t->fixture, r)->dtype &&
            tensor_checksum(&t->fixture->tensors[r]) != checksums[r])
            fail("rank %d's %s changed", this_rank, role_names[r]);
    fixture_free(t->fixture);
}

static void expect_success(MPI_Comm comm, bool backward, int64_t channels, int64_t width) {
    trial t;
    open_trial(&t, backward, channels, width);
    t.comm = comm;
    expect_outcome(&t, NORMKIT_OK, "");
}

/* ---- One rank is refused ---- */

enum {
    NO_X,
    SHORT_GAMMA,
    NULL_OUTPUT,
    OVERLAP,
    SMALL_WORKSPACE,
    LAST_ARGUMENT,
    NO_MOMENTS,
    FAULTS
};

/* Returns words that the refusal must have. */
static const char *spoil(trial *t, int fault) {
    static char workspace[8];
    normkit_forward_args *forward = &t->forward_args;
    normkit_backward_args *backward = &t->backward_args;
    switch (fault) {
    case NO_X: /* This rank cannot even know how many groups there are. */
        forward->x = backward->x = backward->dy = (normkit_view){0};
        return "";
    case SHORT_GAMMA: forward->gamma.shape[0] = backward->gamma.shape[0] = 2; return "gamma";
    case NULL_OUTPUT: /* Only the pass after the exchange would meet this, or the next. */
        forward->y.data = backward->dx.data = NULL;
        return t->backward ? "dx" : "y";
    case OVERLAP:
        forward->y.data = backward->dx.data = (float *)forward->x.data + 1;
        return "overlap";
    case SMALL_WORKSPACE:
        t->context.workspace = workspace;
        t->context.workspace_size = sizeof workspace;
        return "workspace";
    case LAST_ARGUMENT:
        forward->running_var.shape[0] = 2;
        backward->total_sums = normkit_sums_view(NULL, backward->x.shape[1]);
        return t->backward ? "total_sums" : "running_var";
    default:
        forward->saved.moments.shape[0] = 2;
        backward->saved = (normkit_statistics){0};
        return "moments";
    }
}

static void check_refusal(bool backward, int fault, int culprit) {
    describe_case("fault %d on rank %d, backward %d", fault, culprit, backward);
    trial t;
    open_trial(&t, backward, fault % 2 ? 3 : 600, 5);
    char blame[32];
    snprintf(blame, sizeof blame, "rank %d's", culprit);
    if (this_rank == culprit)
        expect_outcome(&t, NORMKIT_INVALID, spoil(&t, fault));
    else
        expect_outcome(&t, NORMKIT_REMOTE_ERROR, blame);
    expect_success(MPI_COMM_WORLD, backward, 3, 5);
}

/* ---- One rank disagrees ---- */

enum {
    FEWER_CHANNELS,
    MORE_CHANNELS,
    NO_CHANNELS,
    EPS,
    METHOD,
    VERB,
    CONSTANTS,
    CHECK_ONLY,
    MOMENTUM, /* These two matter only in forward. */
    RUNNING_FLAGS,
    DISAGREEMENTS
};

static void check_disagreement(bool backward, int kind, int culprit) {
    static const int64_t channels[] = {3, 1000, 0};
    static const char *const words[] = {"groups: some have 3 and some 300",
                                        "groups: some have 300 and some 1000",
                                        "groups: some have 0 and some 300",
                                        "eps",
                                        "method",
                                        "verb",
                                        "constants",
                                        "check_only",
                                        "momentum: some have 0.1 and some 0.5",
                                        "flags"};
    describe_case("disagreement %d on rank %d, backward %d", kind, culprit, backward);
    bool odd = this_rank == culprit;
    trial t;
    open_trial(&t, backward != (odd && kind == VERB), odd && kind < EPS ? channels[kind] : 300, 2);
    if (odd && kind == EPS) t.op.eps = 1e-3;
    if (odd && kind == METHOD) t.op.method = NORMKIT_RMS;
    if (odd && kind == CHECK_ONLY) t.context.check_only = 1;
    if (odd && kind == CONSTANTS) {
        t.forward_args.given = t.backward_args.given = t.forward_args.saved;
        t.forward_args.saved = t.backward_args.saved = (normkit_statistics){0};
    }
    if (odd && kind == MOMENTUM) t.op.momentum = 0.5;
    if (odd && kind == RUNNING_FLAGS) t.op.flags |= NORMKIT_BIASED_RUNNING_VAR;
    bool matters = !backward || kind < MOMENTUM;
    expect_outcome(&t, matters ? NORMKIT_INVALID : NORMKIT_OK, matters ? words[kind] : "");
    expect_success(MPI_COMM_WORLD, backward, 300, 2);
}

static void check_idle_momentum(int culprit) {
    describe_case("rank %d has another momentum, but no running statistics", culprit);
    trial t;
    open_trial(&t, false, 3, 5);
    if (this_rank == culprit) {
        t.op.momentum = 0.5;
        t.forward_args.running_mean = t.forward_args.running_var = (normkit_view){0};
    }
    expect_outcome(&t, NORMKIT_OK, "");
}

/* ---- The exchange ---- */

static void check_traffic(bool backward, int64_t width) {
    enum { CHANNELS = 64, HEADER_BYTES = 160 };
    describe_case("the traffic of 64 channels at width %d, backward %d", (int)width, backward);
    int steps = 0;
    while (2 << steps <= rank_count) steps++;
    int inner = 1 << steps;
    int expected = this_rank >= inner ? 2 : steps + (this_rank + inner < rank_count ? 2 : 0);
    wire.messages = wire.bytes = 0;
    expect_success(MPI_COMM_WORLD, backward, CHANNELS, width);
    EXPECT(wire.messages == expected);
    EXPECT(wire.bytes == wire.messages * (HEADER_BYTES + CHANNELS * (backward ? 32 : 48)));
}

static void check_all_only_check(bool backward) {
    describe_case("all ranks only check, backward %d", backward);
    trial t;
    open_trial(&t, backward, 3, 5);
    t.context.check_only = 1;
    expect_outcome(&t, NORMKIT_OK, "");
}

static void check_failing_wire(bool backward) {
    describe_case("MPI returns an error, backward %d", backward);
    trial t;
    open_trial(&t, backward, 3, 5);
    wire.failing = true;
    expect_outcome(&t, NORMKIT_REMOTE_ERROR, "the exchange failed");
    wire.failing = false;
}

static void expect_unusable(MPI_Comm comm, const char *words) {
    trial t;
    open_trial(&t, false, 3, 5);
    t.comm = comm;
    expect_outcome(&t, NORMKIT_INVALID, words);
}

static void check_communicators(void) {
    describe_case("two halves of the world, at work on different layers");
    int side = this_rank % 2;
    MPI_Comm half, bridge;
    MPI_Comm_split(MPI_COMM_WORLD, side, this_rank, &half);
    expect_success(half, side, 3 + side, 5);
    expect_unusable(MPI_COMM_NULL, "MPI_COMM_NULL");
    if (rank_count > 1) {
        MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !side, 0, &bridge);
        expect_unusable(bridge, "intercommunicator");
        MPI_Comm_free(&bridge);
    }
    MPI_Comm_free(&half);
}

static void check_privacy(void) {
    describe_case("the caller has a receive pending for any message");
    int received = -1;
    MPI_Request request;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    expect_success(MPI_COMM_WORLD, false, 3, 5);
    MPI_Send(&this_rank, 1, MPI_INT, this_rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(received == this_rank);
}

static void check_null_arguments(void) {
    describe_case("the last rank passes neither arguments nor a context");
    if (this_rank == rank_count - 1) {
        EXPECT(normkit_mpi_forward(normkit_batch_norm(), NULL, MPI_COMM_WORLD, NULL) ==
               NORMKIT_INVALID);
    } else {
        trial t;
        open_trial(&t, false, 3, 5);
        expect_outcome(&t, NORMKIT_REMOTE_ERROR, "invalid");
    }
}

int main(int argc, char **argv) {
    start_world(argc, argv);
    for (int backward = 0; backward <= 1; backward++) {
        for (int culprit = 0; culprit < rank_count; culprit++) {
            for (int fault = 0; fault < FAULTS; fault++)
                if (next_case()) check_refusal(backward, fault, culprit);
            for (int kind = 0; rank_count > 1 && kind < DISAGREEMENTS; kind++)
                if (next_case()) check_disagreement(backward, kind, culprit);
            if (!backward && next_case()) check_idle_momentum(culprit);
        }
        if (next_case()) check_all_only_check(backward);
        if (next_case()) check_traffic(backward, 1);
        if (next_case()) check_traffic(backward, 2000);
        if (rank_count > 1 && next_case()) check_failing_wire(backward);
    }
    if (next_case()) check_communicators();
    if (next_case()) check_privacy();
    if (next_case()) check_null_arguments();
    MPI_Finalize();
    if (next_case()) {
        describe_case("a call after MPI_Finalize");
        expect_unusable(MPI_COMM_WORLD, "MPI_Finalize");
    }
    return finish_tests();
}
