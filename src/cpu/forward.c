/* Forward: store the sum, find the statistics, and normalize. */
#include "cpu/cells.h"
#include "cpu/measure.h"
#include "cpu/passes.h"
#include "cpu/statistics.h"
#include "plan/operation.h"

static void store_sum(const struct job *job, const struct segment *segment) {
    normkit_dtype type = job->value_type;
    struct stage stage;
    struct walk walk;
    uint32_t terms = BIT(X) | BIT(RESIDUAL) | BIT(SUM);
    bool staged = !are_like_value(job, terms) || terms & ~job->geometry.direct;
    normkit_start_walk(
        &walk, job, segment, &stage,
        (struct needs){
            .roles = BIT(SUM), .type = type, .staged = staged, .wide = type == NORMKIT_F64});
    while (normkit_next_tile(&walk)) {
        struct strip target = normkit_target(&walk, SUM, type, &stage.x);
        normkit_write(&walk, SUM, type, normkit_read_sum(&walk, type, target));
    }
}

/* The sums of the next panel's lines. */
struct lookahead {
    struct panel *panel;
    struct totals lines;
};

static int64_t corner_offset(const struct job *job, const struct panel *panel) {
    return outer_offset(job, X, &panel->corner) + offset_in(job, X, &panel->corner, KEPT);
}

static void normalize_tile(const struct worker *worker, struct walk *walk, normkit_dtype type) {
    const struct job *job = worker->job;
    const struct lookahead *lookahead = worker->pass;
    if (!lookahead || !lookahead->panel->summed) {
        job->kernels->typed[type]->normalize(&walk->tile);
        return;
    }
    struct totals lines = totals_from(lookahead->lines, walk->first_line);
    int64_t distance = corner_offset(job, lookahead->panel) - corner_offset(job, walk->rest.panel);
    walk->tile.centered = takes_mean(job->plan->op);
    job->kernels->typed[type]->normalize_and_sum(&walk->tile, distance, &lines);
}

/* The whole operation in one kernel, with 16-bit data converted in registers. */
static void normalize_fused(struct worker *worker, const struct segment *segment, bool wide) {
    const struct job *job = worker->job;
    bool native = !wide && are_like_value(job, BIT(OUT) | BIT(SKIP));
    normkit_dtype type = native ? job->value_type : working_type(wide);
    struct walk walk;
    struct tile *tile = &walk.tile;
    normkit_start_walk(
        &walk, job, segment, &worker->stage,
        (struct needs){.roles = BIT(job->value) | BIT(OUT) | BIT(SKIP) | BIT(GAMMA) | BIT(BETA),
                       .type = type,
                       .wide = wide});
    use_clamp(&walk);
    tile->silu = job->plan->op->activation.kind == NORMKIT_SILU;
    while (normkit_next_tile(&walk)) {
        use_coefficients(&walk, worker->z_coefficients, wide);
        normkit_read_crossed(&walk, working_type(wide));
        tile->x = read_value(&walk, type);
        if (has(job->plan, SKIP))
            tile->addend = normkit_read(&walk, SKIP, type, &worker->stage.spare);
        tile->out = normkit_target(&walk, OUT, type, &worker->stage.z);
        tile->stream = can_stream(&walk, type);
        normalize_tile(worker, &walk, type);
        normkit_write(&walk, OUT, type, tile->out);
    }
}

static void normalize_in_steps(struct worker *worker, const struct segment *segment, bool wide) {
    const struct job *job = worker->job;
    normkit_dtype type = working_type(wide);
    struct walk walk;
    normkit_start_walk(
        &walk, job, segment, &worker->stage,
        (struct needs){
            .roles = BIT(GAMMA) | BIT(BETA), .type = type, .staged = true, .wide = wide});
    while (normkit_next_tile(&walk)) {
        struct strip z = normkit_preactivation(worker, &walk, wide);
        struct strip y = normkit_target(&walk, OUT, type, &worker->stage.z);
        normkit_combine(&walk, job->kernels->typed[type]->activate, type, z, type, z, y);
        normkit_read_mask(&walk);
        if (walk.tile.mask) apply_mask(&walk, type, y, y);
        normkit_write(&walk, OUT, type, y);
    }
}

static bool normalizes_in_one_kernel(const struct job *job, bool wide) {
    const struct plan *plan = job->plan;
    normkit_activation_kind kind = plan->op->activation.kind;
    bool fuses = can_fuse(job, wide) && !job->geometry.crossed;
    if (has(plan, MASK)) return false;
    if (has(plan, SKIP)) return fuses && kind <= NORMKIT_CLAMP;
    return kind <= NORMKIT_CLAMP || (fuses && kind == NORMKIT_SILU);
}

static void write_tiles(struct worker *worker, const struct segment *segment, unsigned precision) {
    /* Extreme groups are tiled in another way, so the next panel will be measured by itself. */
    if (worker->pass && (precision || segment->groups < segment->panel->groups.count))
        segment->panel->next->summed = false;
    if (normalizes_in_one_kernel(worker->job, precision & WIDE_Z))
        normalize_fused(worker, segment, precision & WIDE_Z);
    else
        normalize_in_steps(worker, segment, precision & WIDE_Z);
}

static void write_segment(const struct job *job, const struct segment *segment,
                          struct lookahead *lookahead) {
    struct worker worker;
    worker.job = job;
    worker.pass = lookahead;
    normkit_step_through(&worker, segment, (struct stepper){normkit_prepare_z, write_tiles});
}

static void write_output(const struct job *job, const struct segment *segment) {
    write_segment(job, segment, NULL);
}

static void write_and_measure(const struct job *job, const struct segment *segment,
                              const struct totals *totals) {
    _Alignas(64) double memory[3 * MAX_LINES];
    struct lookahead lookahead = {segment->panel->next,
                                  normkit_open_lines(job, segment, totals, memory)};
    write_segment(job, segment, &lookahead);
    normkit_close_lines(job, segment, totals, &lookahead.lines);
}

void normkit_forward_wave(const struct wave *wave) {
    const struct plan *plan = wave->job->plan;
    if (has(plan, SUM)) normkit_write_chunks(wave, store_sum);
    normkit_find_statistics(wave);
    if (wave->panels->next) {
        wave->panels->next->summed = true;
        normkit_sum_chunks(wave, write_and_measure);
    } else if (has(plan, OUT)) {
        normkit_write_chunks(wave, write_output);
    }
}
