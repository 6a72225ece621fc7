/* Hands a block to the rows kernel of its direction. */
#include "cpu/rows.h"

#include "cpu/statistics.h"
#include "cpu/tiles.h"
#include "cpu/totals.h"
#include "plan/features.h"
#include "plan/rules.h"

static inline struct strip rows_of(const struct block *block, enum role role) {
    const struct job *job = block->job;
    if (!has(job->plan, role)) return (struct strip){NULL, 0};
    const struct operand *operand = &job->plan->operands[role];
    int64_t stride = step_of(job->plan, &job->route.spaces[KEPT], role);
    int64_t offset = block->at[KEPT] * stride;
    if (block->at[OWN] | block->at[SHARED]) offset += outer_offset(job, role, block->at);
    return (struct strip){operand->data + offset * size_of(operand->dtype), stride};
}

static void add_forward_operands(const struct block *block, struct rows *rows) {
    rows->beta = rows_of(block, BETA).data;
    rows->addend = rows_of(block, RESIDUAL);
    if (rows->addend.data) rows->sum = rows_of(block, block->job->route.value);
    if (block->job->route.keeps_nothing) rows->groups.data = NULL;
}

static void add_backward_operands(const struct block *block, struct rows *rows) {
    const struct job *job = block->job;
    uint32_t addend = addends_of(job->plan);
    rows->dy = rows_of(block, DY);
    rows->addend = addend ? rows_of(block, __builtin_ctz(addend)) : (struct strip){NULL, 0};
    rows->pivoted = block->pivoted;
    rows->totals = (struct totals){.arrays = 0};
    if (job->totals)
        rows->totals =
            totals_from(normkit_slot_totals(block, 0), outer_offset(job, TOTAL_INDEX, block->at));
    rows->parts = block->row_parts;
}

static struct block some_rows(const struct block *block, int64_t first, int64_t count) {
    struct block some = *block;
    some.at[KEPT] += first;
    if (!block->job->route.keeps_nothing) some.groups.data += first;
    some.groups.count = count;
    return some;
}

/* What is saved for a row in doubt is overwritten later. */
static void save_statistics(struct block some) {
    some.scaled = false;
    fill(field_of(&some.groups, MEAN_LO), some.groups.count, 0);
    fill(field_of(&some.groups, GROUP_SCALE), some.groups.count, 1);
    fill(field_of(&some.groups, COUNT), some.groups.count, (double)some.job->plan->group_size);
    normkit_use_moments(&some);
}

static void redo_doubts(const struct block *block, struct progress done, block_pass *general) {
    for (int64_t first = done.end - done.count; done.doubts;) {
        int sure = __builtin_ctz(done.doubts), count = __builtin_ctz(~(done.doubts >> sure));
        struct block some = some_rows(block, first + sure, count);
        general(&some);
        first += sure + count;
        done.doubts >>= sure + count;
    }
}

void normkit_run_rows(const struct block *block, block_pass *general) {
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    bool backward = NORMKIT_WITH_BACKWARD && plan->backward;
    struct rows rows;
    rows.op = plan->op;
    rows.loops = typed_of(job, job->route.narrow_type)->rows;
    rows.is_f32 = job->route.narrow_type == NORMKIT_F32;
    rows.length = plan->group_size;
    rows.x = rows_of(block, X);
    rows.out = rows_of(block, OUT);
    rows.gamma = rows_of(block, GAMMA).data;
    rows.stored_parameters =
        plan->present & (backward ? BIT(GAMMA) : CROSSED_ROLES) & ~job->route.of_type[NORMKIT_F32];
    rows.stream =
        job->stream ? normkit_streaming(job, rows.out, block->groups.count, rows.length) : CACHED;
    rows.far = job->far;
    rows.groups = block->groups;
    (backward ? add_backward_operands : add_forward_operands)(block, &rows);
    const struct common_kernels *kernels = common_of(job);
    for (int64_t first = 0; first < block->groups.count;) {
        struct progress done =
            (backward ? kernels->differentiate_rows : kernels->normalize_rows)(&rows, first);
        if (!backward && rows.groups.data)
            save_statistics(some_rows(block, first, done.end - first));
        redo_doubts(block, done, general);
        first = done.end;
    }
}
