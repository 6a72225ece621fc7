/* Prepared calls: the verbs' two halves, with what lies between them kept in the caller's memory.
 *
 * A run of one short row takes tens of nanoseconds, so its checks only decide whether all is
 * well. Finding out what is not is left to cold functions. */
#include "cpu/cpu.h"
#include "plan/arguments.h"
#include "plan/operands.h"
#include "plan/packed.h"
#include "plan/sized.h"

#include <string.h>

#define HOT static inline __attribute__((always_inline))
#define COLD static __attribute__((cold, noinline))

/* A pointers struct is its size, and then a pointer for each view of the argument struct. */
#define POINTERS_IN(size) ((size) / sizeof(void *) - 1)
#define VIEWS_IN(type) ((sizeof(type) - offsetof(type, x)) / sizeof(normkit_view))
_Static_assert(POINTERS_IN(sizeof(normkit_forward_pointers)) == VIEWS_IN(normkit_forward_args) &&
                   POINTERS_IN(sizeof(normkit_backward_pointers)) ==
                       VIEWS_IN(normkit_backward_args),
               "each view has its pointer");

static const size_t pointers_sizes[] = {sizeof(normkit_forward_pointers),
                                        sizeof(normkit_backward_pointers)};
/* The pointers that lone rows read, present or not. */
enum { LEADING_POINTERS = POINTERS_IN(offsetof(normkit_forward_pointers, skip)) };
static const char *const directions[] = {"forward", "backward"};

/* The pointer of a view that is present. */
struct expected {
    uint8_t field, role;
    uint8_t misalignment; /* The bits of an address that must be 0. */
    bool empty;
};

struct __attribute__((may_alias)) prepared {
    /* The address of its direction's name, which no other process or copy of the library shares. */
    const void *seal;
    int64_t least_rows, most_rows;
    int64_t groups, groups_in_a_row;
    int32_t most_parts;
    bool has_lone_row; /* One row of x is one group, which a kernel takes by itself. */
    int count;
    struct expected expected[MOST_OPERANDS];
    size_t least_size; /* Of a struct that holds those and the leading pointers. */
    size_t workspace;
    bool needs_workspace;
    struct preparation cpu;
    struct packed_plan plan;
};
_Static_assert(sizeof(struct prepared) <= sizeof(normkit_prepared), "the public one cannot grow");
_Static_assert(_Alignof(struct prepared) <= _Alignof(normkit_prepared), "nor be aligned further");

static void expect_pointers(struct prepared *prepared, const void *args, bool backward) {
    const struct field *fields = normkit_fields(backward);
    prepared->count = 0;
    for (size_t i = 0; i < POINTERS_IN(pointers_sizes[backward]); i++) {
        const normkit_view *view = present_view(args, &fields[i]);
        if (view)
            prepared->expected[prepared->count++] = (struct expected){
                (uint8_t)i, fields[i].role, (uint8_t)(size_of(view->dtype) - 1), is_empty(view)};
    }
    int64_t pointers = most(prepared->expected[prepared->count - 1].field + 1, LEADING_POINTERS);
    prepared->least_size = (size_t)(1 + pointers) * sizeof(void *);
}

/* The most that any number of rows needs. Fewer than two may have other dims. */
static normkit_status size_workspace(struct prepared *prepared, struct plan *plan,
                                     const normkit_context *context) {
    normkit_status status =
        normkit_cpu_workspace(plan, plan->per_sample, &prepared->workspace, context);
    for (int64_t rows = prepared->least_rows; rows < least(2, prepared->most_rows); rows++) {
        size_t bytes = 0;
        normkit_unpack_plan(plan, &prepared->plan, rows);
        if (!status) status = normkit_cpu_workspace(plan, false, &bytes, context);
        if (bytes > prepared->workspace) prepared->workspace = bytes;
    }
    return status;
}

static normkit_status prepare(normkit_prepared *memory, bool backward, const normkit_op *op,
                              const void *args, uint32_t flags, const normkit_context *callers) {
    struct prepared *prepared = (struct prepared *)memory;
    if (prepared) prepared->seal = NULL;
    normkit_context context;
    normkit_status status = normkit_read_context(&context, callers);
    if (status) return status;
    if (!prepared) return INVALID(&context, "prepared is NULL");
    if (flags & ~(uint32_t)NORMKIT_PREPARE_IN_PARTS)
        return UNSUPPORTED(&context, "the preparation's flags have the unknown bits 0x%lx",
                           (unsigned long)(flags & ~(uint32_t)NORMKIT_PREPARE_IN_PARTS));
    struct plan plan;
    status = normkit_plan_call(&plan, backward, op, args, false, &context);
    if (status) return status;
    const char *shared = normkit_cpu_shared_output(&plan);
    if (shared && flags & NORMKIT_PREPARE_IN_PARTS)
        return UNSUPPORTED(&context,
                           "the call cannot run in parts, since %s is collected after all groups "
                           "are done",
                           shared);

    prepared->most_rows = plan.rows;
    prepared->least_rows = plan.per_sample ? 0 : plan.rows;
    prepared->groups = plan.groups;
    prepared->groups_in_a_row = plan.per_sample && plan.rows ? plan.groups / plan.rows : 0;
    prepared->most_parts = flags & NORMKIT_PREPARE_IN_PARTS ? INT32_MAX : 1;
    prepared->needs_workspace = shared;
    expect_pointers(prepared, args, backward);
    normkit_cpu_prepare(&prepared->cpu, &plan, false);
    prepared->has_lone_row = prepared->cpu.lone.most_rows > 0 && prepared->groups_in_a_row == 1;
    normkit_pack_plan(&prepared->plan, &plan);
    status = size_workspace(prepared, &plan, &context);
    if (!status) prepared->seal = &directions[backward];
    return status;
}

normkit_status normkit_prepare_forward(normkit_prepared *prepared, normkit_op op,
                                       const normkit_forward_args *args, uint32_t flags,
                                       const normkit_context *context) {
    return prepare(prepared, false, &op, args, flags, context);
}

normkit_status normkit_prepare_backward(normkit_prepared *prepared, normkit_op op,
                                        const normkit_backward_args *args, uint32_t flags,
                                        const normkit_context *context) {
    return prepare(prepared, true, &op, args, flags, context);
}

static bool is_sealed(const struct prepared *prepared, bool backward) {
    return prepared && prepared->seal == &directions[backward];
}

size_t normkit_prepared_workspace(const normkit_prepared *memory) {
    const struct prepared *prepared = (const struct prepared *)memory;
    return is_sealed(prepared, false) || is_sealed(prepared, true) ? prepared->workspace : 0;
}

/* What a run is given, but for its context. */
struct request {
    const struct prepared *prepared;
    const void *pointers;
    int64_t rows;
    int32_t part, parts;
    bool backward;
};

static inline char *pointer_at(const void *pointers, size_t field) {
    char *pointer;
    memcpy(&pointer, (const char *)pointers + (1 + field) * sizeof pointer, sizeof pointer);
    return pointer;
}

static inline bool has_its_rows(struct request request) {
    return request.rows >= request.prepared->least_rows &&
           request.rows <= request.prepared->most_rows;
}

static inline bool has_its_part(struct request request) {
    return request.part >= 0 && request.part < request.parts &&
           request.parts <= request.prepared->most_parts;
}

/* If the expected pointers add up to the sum of all, there is no other. The shorter struct of an
 * older program passes too, so that a newer library does not slow it. */
HOT bool has_its_pointers(const struct prepared *prepared, const void *pointers, bool backward) {
    if (!pointers) return false;
    size_t size = *(const size_t *)pointers;
    if (size != pointers_sizes[backward] &&
        (size < prepared->least_size || size > pointers_sizes[backward] || size % sizeof(void *)))
        return false;
    uintptr_t others = 0;
#pragma GCC unroll 32
    for (size_t field = 0; field < POINTERS_IN(pointers_sizes[backward]); field++) {
        if (field >= LEADING_POINTERS && field >= POINTERS_IN(size)) break;
        others += (uintptr_t)pointer_at(pointers, field);
    }
    for (int64_t i = prepared->count - 1; i >= 0; i--) {
        uintptr_t address = (uintptr_t)pointer_at(pointers, prepared->expected[i].field);
        if (!address || (uint8_t)address & prepared->expected[i].misalignment) return false;
        others -= address;
    }
    return !others;
}

HOT bool is_plainly_right(struct request request) {
    return is_sealed(request.prepared, request.backward) && has_its_rows(request) &&
           has_its_part(request) &&
           has_its_pointers(request.prepared, request.pointers, request.backward);
}

COLD normkit_status check_counts(struct request request, const normkit_context *context) {
    const struct prepared *prepared = request.prepared;
    if (is_sealed(prepared, !request.backward))
        return INVALID(context, "the call was prepared for %s, not %s",
                       directions[!request.backward], directions[request.backward]);
    if (!is_sealed(prepared, request.backward))
        return INVALID(context, "prepared holds no call that this process has prepared");
    if (!has_its_rows(request))
        return prepared->least_rows
                   ? INVALID(context, "rows is %lld but must be %lld, since groups span axis 0",
                             (long long)request.rows, (long long)prepared->most_rows)
                   : INVALID(context, "rows is %lld but must be from 0 to the prepared %lld",
                             (long long)request.rows, (long long)prepared->most_rows);
    if (request.part < 0 || request.part >= request.parts)
        return INVALID(context, "there is no part %ld of %ld; parts count from 0",
                       (long)request.part, (long)request.parts);
    if (!has_its_part(request))
        return INVALID(context,
                       "parts is %ld, but the call was prepared without NORMKIT_PREPARE_IN_PARTS",
                       (long)request.parts);
    return NORMKIT_OK;
}

/* `whole` becomes the caller's pointers, in a struct of this version. */
COLD normkit_status check_pointers(struct request request, void *whole,
                                   const normkit_context *context) {
    size_t known = pointers_sizes[request.backward];
    normkit_status status = normkit_check_size("pointers", request.pointers, sizeof(size_t),
                                               sizeof(void *), known, context);
    if (status) return status;
    size_t size = *(const size_t *)request.pointers;
    memcpy(memset(whole, 0, known), request.pointers, size < known ? size : known);

    const struct prepared *prepared = request.prepared;
    const struct field *fields = normkit_fields(request.backward);
    const struct expected *expected = prepared->expected;
    bool idle = request.rows == 0 && prepared->most_rows > 0;
    for (size_t field = 0; field < POINTERS_IN(known); field++) {
        const char *name = fields[field].name;
        uintptr_t address = (uintptr_t)pointer_at(whole, field);
        if (expected == prepared->expected + prepared->count || expected->field != field) {
            if (address) return INVALID(context, "%s has a pointer, but was not prepared", name);
            continue;
        }
        bool is_gradient = expected->role == DGAMMA || expected->role == DBETA;
        if (!expected->empty && (!idle || is_gradient)) {
            if (!address) return INVALID(context, "%s was prepared, but its pointer is NULL", name);
            if (address & expected->misalignment)
                return INVALID(context, "%s is not aligned to its %d-byte type", name,
                               expected->misalignment + 1);
        }
        expected++;
    }
    return NORMKIT_OK;
}

/* Apart, so that lone rows do not pay for its frame. */
static __attribute__((noinline)) normkit_status
run_plan(struct request request, struct portion portion, const normkit_context *asked) {
    const struct prepared *prepared = request.prepared;
    /* With no rows, all that is left to do is to set the parameter gradients. */
    if (request.rows == 0 && prepared->most_rows > 0 && !request.backward) return NORMKIT_OK;
    normkit_context context = *asked;
    if (!context.executor && !context.threads) context.threads = 1;
    struct plan plan;
    normkit_unpack_plan(&plan, &prepared->plan, request.rows);
    for (int i = 0; i < prepared->count; i++)
        plan.operands[prepared->expected[i].role].data =
            pointer_at(request.pointers, prepared->expected[i].field);
    const struct route *route = request.rows == prepared->most_rows ? &prepared->cpu.route : NULL;
    return normkit_cpu_run_portion(&plan, route, portion, false, &context);
}

static normkit_status run_checked(struct request request, const normkit_context *context) {
    const struct prepared *prepared = request.prepared;
    struct portion portion = {request.part, request.part + 1, request.parts, false};
    int64_t groups =
        prepared->groups - (prepared->most_rows - request.rows) * prepared->groups_in_a_row;
    if (!request.backward &&
        normkit_run_lone_rows(&prepared->cpu.lone, request.pointers, groups, &portion))
        return NORMKIT_OK;
    return run_plan(request, portion, context);
}

HOT normkit_status run(struct request request, const normkit_context *callers) {
    normkit_context context;
    normkit_status status = normkit_read_context(&context, callers);
    if (status) return status;
    if (!request.prepared) return INVALID(&context, "prepared is NULL");
    union {
        normkit_forward_pointers forward;
        normkit_backward_pointers backward;
    } whole;
    if (!is_plainly_right(request)) {
        status = check_counts(request, &context);
        if (!status) status = check_pointers(request, &whole, &context);
        if (status) return status;
        request.pointers = &whole;
    }
    if (request.parts == 1 && (context.workspace || request.prepared->needs_workspace))
        status = check_workspace_size(&context, request.prepared->workspace);
    return status || context.check_only ? status : run_checked(request, &context);
}

static __attribute__((noinline)) normkit_status
run_forward(const struct prepared *prepared, const normkit_forward_pointers *pointers, int64_t rows,
            int32_t part, int32_t parts, const normkit_context *context) {
    return run((struct request){prepared, pointers, rows, part, parts, false}, context);
}

static __attribute__((noinline)) normkit_status
run_one_row(const struct prepared *prepared, const normkit_forward_pointers *pointers) {
    if (prepared->cpu.lone.run(&prepared->cpu.lone, pointers)) return NORMKIT_OK;
    static const normkit_context defaults = {0};
    return run_plan((struct request){prepared, pointers, 1, 0, 1, false},
                    (struct portion){0, 1, 1, .first_is_begun = true}, &defaults);
}

normkit_status normkit_run_forward(const normkit_prepared *memory,
                                   const normkit_forward_pointers *pointers, int64_t rows,
                                   int32_t part, int32_t parts, const normkit_context *context) {
    const struct prepared *prepared = (const struct prepared *)memory;
    /* A decoder's step goes straight to its kernel. */
    if (!context && rows == 1 && part == 0 && is_sealed(prepared, false) && parts >= 1 &&
        parts <= prepared->most_parts && prepared->has_lone_row &&
        has_its_pointers(prepared, pointers, false))
        return run_one_row(prepared, pointers);
    return run_forward(prepared, pointers, rows, part, parts, context);
}

normkit_status normkit_run_backward(const normkit_prepared *prepared,
                                    const normkit_backward_pointers *pointers, int64_t rows,
                                    int32_t part, int32_t parts, const normkit_context *context) {
    return run((struct request){(const void *)prepared, pointers, rows, part, parts, true},
               context);
}
