/* The exchange, as a butterfly: in step k a rank trades with the one whose number differs in bit k.
 *
 * MPI_Allreduce does the same, but is undefined when counts differ, and a rank whose arguments are
 * refused may not know the count. A receive, though, may be shorter than its buffer. So records go
 * in packets of a bounded size, behind a header from which both partners decide whether to go on.
 */
#include "exchange.h"

#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* What ranks must agree on. NaN agrees with anything. */
enum { VERB, CHECK_ONLY, GROUPS, MEASURED, METHOD, EPS_MODE, EPS, MOMENTUM, RUNNING_FLAGS, TERMS };

static const char *const term_names[TERMS] = {
    [VERB] = "the verb (0 is forward)",
    [CHECK_ONLY] = "check_only",
    [GROUPS] = "the number of groups",
    [MEASURED] = "whether statistics are measured (1) or constants (0)",
    [METHOD] = "the method",
    [EPS_MODE] = "eps_mode",
    [EPS] = "eps",
    [MOMENTUM] = "momentum",
    [RUNNING_FLAGS] = "the flags for running statistics"};

/* What a set of ranks knows of its members. A packet is all doubles, so that MPI can convert it. */
typedef struct header {
    double refused_rank; /* The lowest, or infinity. */
    double refused_status;
    double least[TERMS], most[TERMS];
} header;

enum { PACKET_RECORDS = 256, HEADER_DOUBLES = sizeof(header) / sizeof(double) };

typedef struct packet {
    header header;
    union {
        normkit_moments moments[PACKET_RECORDS];
        normkit_sums sums[PACKET_RECORDS];
    } records;
} packet;

normkit_status normkit_mpi_refuse(const normkit_context *context, normkit_status status,
                                  const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (context->message) vsnprintf(context->message, context->message_size, format, values);
    va_end(values);
    return status;
}

/* ---- Headers ---- */

static header header_of(const normkit_share *share, int rank) {
    header own = {.refused_rank = INFINITY};
    if (share->status != NORMKIT_OK) {
        own.refused_rank = rank;
        own.refused_status = share->status;
        return own;
    }
    own.least[VERB] = share->backward;
    own.least[CHECK_ONLY] = share->check_only;
    own.least[GROUPS] = (double)share->groups;
    own.least[MEASURED] = share->records != NULL;
    own.least[METHOD] = share->op->method;
    own.least[EPS_MODE] = share->op->eps_mode;
    own.least[EPS] = share->op->eps;
    uint32_t flags = share->op->flags & (NORMKIT_BIASED_RUNNING_VAR | NORMKIT_SKIP_NONFINITE);
    own.least[MOMENTUM] = share->running ? share->op->momentum : NAN;
    own.least[RUNNING_FLAGS] = share->running ? (double)flags : NAN;
    memcpy(own.most, own.least, sizeof own.most);
    return own;
}

static void merge_headers(header *total, const header *part) {
    if (part->refused_rank < total->refused_rank) {
        total->refused_rank = part->refused_rank;
        total->refused_status = part->refused_status;
    }
    for (int term = 0; term < TERMS; term++) {
        total->least[term] = fmin(total->least[term], part->least[term]);
        total->most[term] = fmax(total->most[term], part->most[term]);
    }
}

/* TERMS if there is none. */
static int first_disagreement(const header *known) {
    int term = 0;
    while (term < TERMS && !isless(known->least[term], known->most[term])) term++;
    return term;
}

static bool is_sound(const header *known) {
    return isinf(known->refused_rank) && first_disagreement(known) == TERMS;
}

static normkit_status verdict(const header *known, const normkit_context *context) {
    if (is_sound(known)) return NORMKIT_OK;
    if (!isinf(known->refused_rank))
        return normkit_mpi_refuse(context, NORMKIT_REMOTE_ERROR, "rank %.0f's call was refused: %s",
                                  known->refused_rank,
                                  normkit_status_name((normkit_status)known->refused_status));
    int term = first_disagreement(known);
    return normkit_mpi_refuse(context, NORMKIT_INVALID,
                              "ranks disagree on %s: some have %.15g and some %.15g",
                              term_names[term], known->least[term], known->most[term]);
}

/* ---- The butterfly ---- */

typedef struct member {
    const normkit_share *share;
    MPI_Comm comm;
    int rank;
    header known;
} member;

/* Leaves both partners with the same header and, if that is sound, the same records: their merge,
 * or else the lower rank's own. */
static int trade(member *self, int partner, bool merging) {
    const normkit_share *share = self->share;
    size_t record_size = share->backward ? sizeof(normkit_sums) : sizeof(normkit_moments);
    int64_t left =
        is_sound(&self->known) && share->records && !share->check_only ? share->groups : 0;
    char *records = share->records;
    packet out, in;
    /* Merging is not commutative in its last bits, so both take the lower rank's records first. */
    packet *lower = self->rank < partner ? &out : &in, *upper = self->rank < partner ? &in : &out;
    do {
        int64_t count = left < PACKET_RECORDS ? left : PACKET_RECORDS;
        size_t bytes = (size_t)count * record_size;
        out.header = self->known;
        if (count) memcpy(&out.records, records, bytes);
        int error = MPI_Sendrecv(&out, HEADER_DOUBLES + (int)(bytes / sizeof(double)), MPI_DOUBLE,
                                 partner, 0, &in, sizeof in / sizeof(double), MPI_DOUBLE, partner,
                                 0, self->comm, MPI_STATUS_IGNORE);
        if (error != MPI_SUCCESS) return error;
        merge_headers(&self->known, &in.header);
        if (!count || !is_sound(&self->known)) break;

        if (merging && share->backward)
            normkit_merge_sums(lower->records.sums, upper->records.sums, count);
        else if (merging)
            normkit_merge_moments(lower->records.moments, upper->records.moments, count);
        memcpy(records, &lower->records, bytes);
        records += bytes;
        left -= count;
    } while (left);
    return MPI_SUCCESS;
}

/* Ranks beyond the largest power of two each have a proxy within it. */
static int butterfly(member *self, int ranks) {
    int inner = 1;
    while (inner <= ranks / 2) inner *= 2;
    int twin = self->rank ^ inner, error = MPI_SUCCESS;
    if (twin < ranks) error = trade(self, twin, true);
    for (int bit = 1; error == MPI_SUCCESS && self->rank < inner && bit < inner; bit *= 2)
        error = trade(self, self->rank ^ bit, true);
    if (error == MPI_SUCCESS && twin < ranks) error = trade(self, twin, false);
    return error;
}

/* ---- The private communicator ---- *
 *
 * It is an attribute of the caller's, held as its Fortran handle, which needs no memory. */

static MPI_Comm comm_in(void *attribute) { return MPI_Comm_f2c((MPI_Fint)(intptr_t)attribute); }

static int free_duplicate(MPI_Comm comm, int key, void *attribute, void *state) {
    (void)comm, (void)key, (void)state;
    MPI_Comm duplicate = comm_in(attribute);
    return MPI_Comm_free(&duplicate);
}

static int attribute_key(int *key) {
    static atomic_int shared_key = MPI_KEYVAL_INVALID;
    *key = shared_key;
    if (*key != MPI_KEYVAL_INVALID) return MPI_SUCCESS;
    int made, error = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_duplicate, &made, NULL);
    if (error != MPI_SUCCESS) return error;
    if (!atomic_compare_exchange_strong(&shared_key, key, made)) return MPI_Comm_free_keyval(&made);
    *key = made;
    return MPI_SUCCESS;
}

static int private_comm(MPI_Comm comm, MPI_Comm *duplicate) {
    void *attribute = NULL;
    int key, found = 0, error = attribute_key(&key);
    if (error == MPI_SUCCESS) error = MPI_Comm_get_attr(comm, key, &attribute, &found);
    if (error != MPI_SUCCESS) return error;
    if (found) {
        *duplicate = comm_in(attribute);
        return MPI_SUCCESS;
    }
    error = MPI_Comm_dup(comm, duplicate);
    if (error != MPI_SUCCESS) return error;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return MPI_Comm_set_attr(comm, key, (void *)(intptr_t)MPI_Comm_c2f(*duplicate));
}

/* Why no exchange is possible, or NULL. */
static const char *obstacle(MPI_Comm comm) {
    int initialized = 0, finalized = 0, inter = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized || finalized) return "the call is not between MPI_Init and MPI_Finalize";
    if (comm == MPI_COMM_NULL) return "comm is MPI_COMM_NULL";
    MPI_Comm_test_inter(comm, &inter);
    return inter ? "comm is an intercommunicator" : NULL;
}

normkit_status normkit_exchange(const normkit_share *share, MPI_Comm comm,
                                const normkit_context *context) {
    const char *reason = obstacle(comm);
    if (reason) return normkit_mpi_refuse(context, NORMKIT_INVALID, "%s", reason);

    member self = {.share = share};
    int ranks = 0, error = private_comm(comm, &self.comm);
    if (error == MPI_SUCCESS) error = MPI_Comm_rank(self.comm, &self.rank);
    if (error == MPI_SUCCESS) error = MPI_Comm_size(self.comm, &ranks);
    self.known = header_of(share, self.rank);
    if (error == MPI_SUCCESS) error = butterfly(&self, ranks);

    if (share->status != NORMKIT_OK) return share->status;
    if (error == MPI_SUCCESS) return verdict(&self.known, context);
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(error, text, &length);
    return normkit_mpi_refuse(context, NORMKIT_REMOTE_ERROR, "the exchange failed: %s", text);
}
