/* Chooses a call's kernels, and the sizes of its blocks and slots. */
#include "cpu/route.h"

#include "plan/features.h"

#include <string.h>

enum {
    /* Of x in a block, so that the second pass finds it in the second-level cache. */
    PLANE_BLOCK_BYTES = 192 * 1024,
    /* Contiguous elements that a block should have in each slab, for the prefetcher's sake. */
    LEAST_RUN = 2048,
    MOST_TINY_COLUMNS = 256,
    MOST_COLUMNS = 2048,
    MOST_ROWS = 256,
    LONG_ROW = 1024,
    TINY_GROUP = 16,
    LEAST_OVERLAPPED_F32 = 64, /* Such planes gain more from that than from being merged. */
    /* Rows that share a transposed cache line, or a run of sums across them. */
    ROW_DEPTH = 16,
    /* A slot's elements for each parameter. Past a fair number of slots, deeper ones save more than
     * further tasks would. */
    LEAST_SLOT_DEPTH = 32,
    FAIR_SLOTS = 16,
    FULL_SLOT_DEPTH = 128,
    /* Fewer are not worth a task, and each slot starts the loops anew. */
    LEAST_SLOT_ELEMENTS = 8192,
    /* Across channels, a slot's depth is the length of its rows. A third of this takes up to half
     * as long again. */
    LEAST_SLOT_WIDTH = 96,
    /* Two tasks that share out the columns of a matrix within both limits are slower than one. */
    MOST_UNSHARED_COLUMNS = 512,
    MOST_UNSHARED_ELEMENTS = 128 * 1024
};

static bool any_is_f64(const struct route *route, uint32_t roles) {
    return route->of_type[NORMKIT_F64] & roles;
}

static bool is_within(double value, double lowest, double highest) {
    return value == 0 || (fabs(value) >= lowest && fabs(value) <= highest);
}

/* Whether backward multiplies dy by anything but 0 and 1. */
static bool has_slopes(const struct plan *plan) { return !is_clamp(plan) || gates_last(plan); }

static bool slopes_fit_f32(const normkit_activation *activation) {
    if (activation->kind < NORMKIT_LEAKY_RELU || activation->kind > NORMKIT_SELU) return true;
    double lambda = activation->kind == NORMKIT_SELU ? activation->b : 1;
    return is_within(activation->a * lambda, FLT_MIN, FLT_MAX) &&
           is_within(lambda, FLT_MIN, FLT_MAX);
}

static bool has_crossed_parameters(const struct route *route, const struct plan *plan) {
    uint32_t along = route->spaces[ALONG].dims;
    return (has(plan, GAMMA) && plan->operands[GAMMA].varies & along) ||
           (has(plan, BETA) && plan->operands[BETA].varies & along);
}

/* Whether anything but x's own type keeps z from being formed in f32. Folded parameters are checked
 * group by group, but crossed ones rely on an xhat near 1. */
static bool needs_wide_z(const struct route *route, const struct plan *plan) {
    return ((has_given_mean(plan) || any_is_f64(route, CROSSED_ROLES)) &&
            has_crossed_parameters(route, plan)) ||
           any_is_f64(route, BIT(SKIP) | BIT(GATE) | BIT(plan->backward ? DY : OUT)) ||
           !slopes_fit_f32(&plan->op->activation);
}

/* Whether kernels can read 8-bit steps as they are, and write them. */
static bool stays_in_steps(const struct route *route, const struct plan *plan) {
    const struct operand *x = &plan->operands[X], *y = has(plan, OUT) ? &plan->operands[OUT] : x;
    return route->kernels->typed[x->dtype] && y->dtype == x->dtype && !route->activates_apart &&
           !has_any(plan, BIT(SKIP) | BIT(GATE)) && is_within(x->scale, 0x1p-40, 0x1p40) &&
           is_within(y->scale, 0x1p-40, 0x1p40) && !needs_wide_z(route, plan);
}

static normkit_dtype with_kernels(const struct route *route, normkit_dtype type) {
    return route->kernels->typed[type] ? type : NORMKIT_F32;
}

static void choose_value(struct route *route, const struct plan *plan) {
    normkit_dtype x_type = plan->operands[X].dtype;
    route->value = has(plan, SUM) ? SUM : has(plan, RESIDUAL) ? RESIDUAL : X;
    route->value_type = x_type;
    route->adder = NORMKIT_ABSENT;
    if (route->value == X) {
        /* f32 would round a quantized value, which matters where the spread is below one step. */
        if (!is_float(x_type) && !stays_in_steps(route, plan)) route->value_type = NORMKIT_F64;
        return;
    }
    if (!is_float(x_type)) route->value_type = NORMKIT_F32;
    if (route->value == SUM) route->value_type = plan->operands[SUM].dtype;
    bool alike = plan->operands[RESIDUAL].dtype == x_type && route->value_type == x_type;
    route->adder = alike ? with_kernels(route, x_type)
                         : working_type(any_is_f64(route, BIT(X) | BIT(RESIDUAL)));
}

static void derive_value(struct route *route, const struct plan *plan) {
    route->derived = gates_first(plan) || undoes_parameters(plan);
    if (route->derived)
        route->value_type = working_type(
            is_paired(route) || any_is_f64(route, plan->from_y ? CROSSED_ROLES : BIT(GATE)));
}

static unsigned choose_precision(const struct route *route, const struct plan *plan) {
    if (is_paired(route) || needs_wide_z(route, plan)) return WIDE_Z | WIDE_GRADIENT;
    if (!plan->backward) return 0;
    /* Only sums can show that dy's product with a crossed gamma or a slope leaves f32's range. But
     * a NaN in x spoils them, and with constant statistics it must not change its neighbours' dx,
     * nor the parameter gradients that only they feed. */
    bool isolates = (plan->frozen && (route->crossed || has_slopes(plan))) ||
                    (plan->given && plan->varies & plan->reduced);
    return isolates || any_is_f64(route, DATA_GRADIENTS | BIT(DSUM)) ? WIDE_GRADIENT : 0;
}

static void choose_passes(struct route *route, const struct plan *plan) {
    bool knows_statistics = has_any(plan, READ_STATISTICS) || plan->from_y;
    bool lacks_counts = has(plan, MASK) && !has(plan, MOMENTS) && plan->backward && !plan->frozen;
    route->measures = !knows_statistics || lacks_counts;
    route->sums_gradients =
        plan->backward &&
        (has(plan, PARTIAL_SUMS) || (has_any(plan, PARAMETER_GRADIENTS) && !route->crossed) ||
         (!plan->frozen && (!has(plan, TOTAL_SUMS) || route->crossed || has_slopes(plan))));
}

/* What the 8-bit rows kernel asks, beyond what the others do. */
static bool suits_steps(const struct route *route, const struct plan *plan, normkit_dtype type) {
    int kept_parameters = has(plan, GAMMA) && !(plan->op->flags & NORMKIT_GAMMA_PLUS_ONE) ? 1 : 2;
    return route->kernels->typed[type]->normalize_rows && !plan->backward && route->value == X &&
           plan->group_size >= SHORTEST_8_BIT_ROW &&
           plan->group_size <= MOST_8_BIT_PARAMETERS / kept_parameters &&
           !(route->of_type[type] & CROSSED_ROLES);
}

/* Whether dx can hold dy once it is through the activation. Only a clamp leaves nothing to round.
 * Without crossed parameters, the loops for planes are faster. */
static bool may_gather_activation(const struct route *route, const struct plan *plan) {
    return plan->backward && route->crossed && !(addends_of(plan) & BIT(OUT)) &&
           (is_clamp(plan) || (route->narrow_type == NORMKIT_F32 && route->direct & BIT(DY)));
}

/* Inlined for each kind of row, so that plain ones pay nothing for the other. */
static inline __attribute__((always_inline)) bool
suits_rows(const struct route *route, const struct plan *plan, bool buffered) {
    normkit_dtype type = buffered ? plan->operands[X].dtype : route->narrow_type;
    const normkit_op *op = plan->op;
    const uint32_t others = BIT(SKIP) | BIT(MASK) | BIT(DSKIP) | BIT(PARTIAL_SUMS) |
                            BIT(TOTAL_SUMS) | RUNNING_STATISTICS;
    if (!rows_are_groups(route, plan) || !route->positions || route->precision ||
        has_any(plan, others) || !has(plan, OUT) ||
        (op->activation.kind && (buffered || !may_gather_activation(route, plan))) ||
        op->method == NORMKIT_MEAN_ONLY || op->eps > 1 ||
        (buffered && !route->kernels->typed[type]) ||
        !(route->kernels->typed[type]->rows || (!buffered && suits_steps(route, plan, type))))
        return false;
    uint32_t addends = addends_of(plan);
    if (plan->backward ? plan->frozen || has(plan, RESIDUAL) || addends & (addends - 1) ||
                             plan->accumulate & NORMKIT_ACCUMULATE_DGATE
                       : !route->measures)
        return false;
    uint32_t stored =
        route->direct & (route->of_type[type] | (buffered && finds_scales(plan) ? BIT(OUT) : 0));
    uint32_t parameters =
        plan->present & (plan->backward && !buffered ? BIT(GAMMA) : CROSSED_ROLES);
    if (!buffered && !(addends & BIT(OUT))) stored |= route->of_type[type] & BIT(DY);
    return !(plan->present & DATA_ROLES & ~stored) &&
           (route->crossed || !has_any(plan, CROSSED_ROLES | PARAMETER_GRADIENTS)) &&
           (!(parameters & ~stored) ||
            !(parameters & ~(route->direct & route->of_type[NORMKIT_F32])));
}

static void choose_short_rows(struct route *route, const struct plan *plan) {
    route->short_rows = plan->group_size <= route->kernels->common->longest_short_row &&
                        route->narrow_type == NORMKIT_F32 && !addends_of(plan) && !plan->from_y &&
                        !plan->op->activation.kind;
    route->reads_moments = route->short_rows && has(plan, MOMENTS) && has_usual_rstd(plan->op);
}

static bool has_quick_z(const struct route *route, const struct plan *plan) {
    uint32_t read = CROSSED_ROLES | (route->measures ? 0 : BIT(MEAN) | BIT(VAR));
    uint32_t others =
        DATA_ROLES | BIT(MASK) |
        (route->measures ? SAVED_STATISTICS | RUNNING_STATISTICS | BIT(TOTAL_INDEX) : 0);
    if ((plan->present & ~others) != read || !has(plan, OUT) || route->precision ||
        varies_in_groups(plan) || is_quantized(route->value_type) ||
        plan->op->method != NORMKIT_MEAN_VARIANCE || plan->op->flags & NORMKIT_GAMMA_PLUS_ONE)
        return false;
    if (route->measures && (!route->kernels->common->measured_z || has(plan, MASK) ||
                            plan->op->eps > 1 || !is_linear(&route->spaces[KEPT], SAVED_MOMENTS)))
        return false;
    return are_f32_arrays(route, plan, read);
}

static bool has_quick_moments(const struct route *route, const struct plan *plan) {
    return (plan->present & READ_STATISTICS) == BIT(MOMENTS) && !is_paired(route) &&
           route->kernels->common->read_plain_moments && plan->op->method != NORMKIT_MEAN_ONLY &&
           plan->op->eps <= 1 && is_linear(&route->spaces[KEPT], MOMENTS);
}

/* A reduction for each short plane costs more than overlapping its sums would save. Staging may not
 * change the count, so that y is the same whether or not a residual's sum is stored as x is. */
static int64_t count_merged(const struct route *route, const struct plan *plan) {
    const struct space *lines = &route->spaces[LINES];
    int64_t length = route->spaces[ALONG].extent;
    if (route->derived || route->transposed || has(plan, MASK) || !length ||
        step_of(plan, lines, X) != length ||
        (has(plan, SUM) && step_of(plan, lines, SUM) != length))
        return 1;
    if (route->measured_type == NORMKIT_F32 && length >= LEAST_OVERLAPPED_F32) return 1;
    int64_t count = most(1, least(route->inner_step, LONGEST_MERGED_ROW / length));
    while (route->inner_step % count || route->inner % count) count--;
    return count;
}

/* Blocks then shrink to suit the cache, which they may not where they decide the order of sums. */
static bool may_overlap(const struct route *route, const struct plan *plan, normkit_dtype type) {
    const struct typed_kernels *kernels = route->kernels->typed[type];
    if (route->value != X || !has(plan, OUT) || route->staged || route->crossed) return false;
    if (!plan->backward)
        return kernels->normalize_and_sum && route->measures && route->planes_in_a_row == 1 &&
               is_clamp(plan) && !has(plan, SKIP);
    return kernels->input_gradient_and_sum && route->sums_gradients && !plan->frozen &&
           !plan->op->activation.kind && !has(plan, DSKIP) && !addends_of(plan) &&
           !route->kept_shared;
}

/* Whether dx can hold dy, once it is through a costly activation, from one pass to the next. The
 * second pass then has longer tiles, which would change the order of crossed parameters' sums. */
static bool may_keep_dz(const struct route *route, const struct plan *plan) {
    return route->sums_gradients && !route->crossed && !route->precision &&
           route->direct & route->of_type[NORMKIT_F32] & BIT(OUT) &&
           !(addends_of(plan) & BIT(OUT)) && !has(plan, GATE);
}

/* Those of the loops on tiles. */
static void choose_shortcuts(struct route *route, const struct plan *plan) {
    if (route->loop == PLANES) {
        if (route->inner_step > 1) route->planes_in_a_row = count_merged(route, plan);
        route->overlaps = may_overlap(route, plan, kernel_type(route, route->precision));
    }
    route->keeps_dz = route->activates_apart && may_keep_dz(route, plan);
    route->quick_z = !plan->backward && has_quick_z(route, plan);
}

static void choose_kernels(struct route *route, const struct plan *plan) {
    memset(route->of_type, 0, sizeof route->of_type);
    for (uint32_t roles = plan->present & (DATA_ROLES | CROSSED_ROLES); roles; roles &= roles - 1)
        route->of_type[plan->operands[__builtin_ctz(roles)].dtype] |= roles & -roles;
    route->activates_apart = !is_clamp(plan) && (plan->op->activation.kind != NORMKIT_SILU ||
                                                 !route->kernels->typed[NORMKIT_F32]->has_silu);
    bool buffered = has_any(plan, BIT(GATE) | BIT(Y_SCALE)) || undoes_parameters(plan);
    if (buffered) route->activates_apart |= follows_activation(plan);
    choose_value(route, plan);
    route->sum_type = route->value_type;
    route->derived = route->buffers_rows = false;
    if (buffered) derive_value(route, plan);
    route->precision = choose_precision(route, plan);
    choose_passes(route, plan);

    /* Whatever is done between kernels is done in f32, so that a result is rounded only once. */
    uint32_t data = plan->present & DATA_ROLES, addends = addends_of(plan);
    bool apart = route->activates_apart || addends & (addends - 1) || accumulates_dskip(plan);
    bool alike = !(data & ~(BIT(X) | BIT(RESIDUAL)) & ~route->of_type[route->value_type]);
    route->measured_type = with_kernels(route, route->value_type);
    route->narrow_type = alike && !apart && !is_paired(route) ? route->measured_type : NORMKIT_F32;
    /* Backward's kernels have SiLU only for 16 bits. */
    if (plan->backward && route->narrow_type == NORMKIT_F32 && !is_clamp(plan))
        apart = route->activates_apart = true;

    route->loop = route->by_row ? PLANES : route->crossed ? ACROSS : COLUMNS;
    bool pipelined = !buffered && suits_rows(route, plan, false);
    if (buffered) route->buffers_rows = suits_rows(route, plan, true);
    if (pipelined || route->buffers_rows) route->loop = ROWS;
    route->gathers_dy =
        pipelined && (plan->present & BIT(DY) & ~route->direct || plan->op->activation.kind);
    route->short_rows = route->reads_moments = route->quick_moments = false;
    route->overlaps = route->keeps_dz = route->quick_z = false;
    if (NORMKIT_WITH_VECTORS && plan->backward) {
        if (pipelined) choose_short_rows(route, plan);
        route->quick_moments = has_quick_moments(route, plan);
    }
    /* With nowhere else to keep the sum, the rows kernel keeps it in y. */
    if (pipelined && route->value == RESIDUAL) route->value = OUT;
    route->keeps_nothing = pipelined && !plan->backward && !has_any(plan, SAVED_STATISTICS);
    normkit_dtype type = kernel_type(route, route->precision);
    route->staged = apart || route->derived || route->value == RESIDUAL || has(plan, MASK) ||
                    data & ~(route->direct & route->of_type[type]);
    route->planes_in_a_row = 1;
    if (route->loop != ROWS) choose_shortcuts(route, plan);
}

static int64_t groups_in_a_block(const struct route *route, const struct plan *plan) {
    if (route->inner_ranges > 1) return 1;
    if (route->keeps_nothing || route->buffers_rows) return MAX_BATCH;
    if (route->join > 1) return route->spaces[KEPT].extent;
    /* Small planes gain from narrower blocks, if their rows must be cut anyway. */
    bool narrows = route->inner_step > 1 && !route->line_parameters &&
                   route->spaces[LINES].extent > MOST_COLUMNS;
    int64_t columns = narrows ? MOST_COLUMNS / 2 : MOST_COLUMNS;
    int64_t room = (route->by_row ? MOST_ROWS : columns) / route->inner_step;
    bool rereads = route->loop == ROWS ? plan->backward && (route->measures || route->gathers_dy)
                                       : route->measures || route->sums_gradients;
    /* Their statistics are most of the work, and should stay in the first-level cache. */
    if (!route->by_row && plan->group_size < TINY_GROUP) room = least(room, MOST_TINY_COLUMNS);
    /* Long rows leave most of the scratch to their parameters. */
    if (route->loop == ROWS && plan->group_size > (plan->backward ? 4 : 1) * LONG_ROW) room /= 4;
    /* Cutting the rows of columns short costs more than leaving the second-level cache. */
    if (!rereads || !route->by_row) return room;
    int64_t size = most(plan->group_size, 1);
    int64_t groups = PLANE_BLOCK_BYTES / size_of(plan->operands[X].dtype) / size;
    if (route->spaces[SLABS].extent > 1)
        groups = most(groups, LEAST_RUN / (size / route->spaces[SLABS].extent + 1));
    if (route->crossed && plan->backward) groups = most(groups, least(ROW_DEPTH, 2 * groups));
    if (route->transposed) groups = most(groups, TRANSPOSED_LINES / route->inner_step);
    return least(groups, room);
}

int64_t normkit_most_slots(const struct route *route, const struct plan *plan) {
    int64_t depth = extent_of(plan, (BIT(plan->rank) - 1) & ~plan->varies) / route->chunk_slots;
    int64_t shallowest = route->crossed && !route->by_row ? LEAST_SLOT_WIDTH : LEAST_SLOT_DEPTH;
    int64_t affordable = most(depth / FULL_SLOT_DEPTH, least(depth / shallowest, FAIR_SLOTS));
    return most(1, least(affordable, MAX_PARTS));
}

static void cut_slots(struct route *route, const struct plan *plan) {
    route->slots = route->chunk_slots = 1;
    if (!plan->backward || !has(plan, TOTAL_INDEX)) return;
    if (varies_in_groups(plan) && plan->reduced & ~plan->varies) route->chunk_slots = route->chunks;
    const struct space *spaces = route->spaces;
    int64_t own = spaces[OWN].extent, shared = spaces[SHARED].extent;
    if (route->kept_shared)
        shared *= parts_of(spaces[KEPT].extent, route->grain);
    else
        own *= parts_of(spaces[KEPT].extent, route->block_groups);
    if (shared < 2 || !own) return;
    int64_t tasks =
        most(1, least(plan->groups * plan->group_size / LEAST_SLOT_ELEMENTS, MAX_PARTS));
    int64_t slots = least(least(parts_of(tasks, own), normkit_most_slots(route, plan)), shared);
    route->slots = slots > 2 && slots < shared ? slots & ~INT64_C(1) : slots;
}

static bool has_unshared_rows(const struct route *route) {
    int64_t columns = route->spaces[LINES].extent;
    return !route->by_row && !route->kept_shared && route->chunks == 1 &&
           columns <= MOST_UNSHARED_COLUMNS &&
           route->positions <= MOST_UNSHARED_ELEMENTS / most(columns, 1);
}

static void cut_work(struct route *route, const struct plan *plan) {
    int64_t kept = route->spaces[KEPT].extent;
    route->block_groups = route->grain = route->task_grain = 1;
    if (kept > 1) {
        route->block_groups = most(1, least(kept, groups_in_a_block(route, plan)));
        if (!route->by_row)
            route->grain = route->join > 1 ? kept : parts_of(MAX_LANES, route->inner_step);
        else if (route->transposed || (route->crossed && route->kept_shared))
            route->grain = parts_of(ROW_DEPTH, most(route->inner, 1));
        route->task_grain = has_unshared_rows(route) ? kept : route->grain;
    }
    cut_slots(route, plan);
}

void normkit_find_route(struct route *route, const struct plan *plan,
                        const struct kernels *kernels) {
    route->kernels = kernels;
    normkit_find_layout(route, plan);
    choose_kernels(route, plan);
    cut_work(route, plan);
}
