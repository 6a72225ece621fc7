/* Takes a block of buffered rows through their loops, and does what lies between those.
 *
 * The buffer is the task's scratch, past the block's fields. Short rows go through it several at a
 * time. One that is longer goes in pieces, and all but the last that was there are formed again. */
#include "cpu/kernels/buffered.h"

#include "cpu/rows.h"
#include "cpu/scratch.h"
#include "cpu/slots.h"
#include "cpu/tiles.h"
#include "plan/operation.h"
#include "plan/scales.h"

enum {
    FIELD_BYTES = BACKWARD_FIELDS * MAX_BATCH * sizeof(double),
    CAPACITY = (STACK_SCRATCH_BYTES - FIELD_BYTES) / sizeof(float) / MAX_LANES * MAX_LANES,
    /* Of several rows, which leaves their other data room in the first-level cache. */
    BATCH_ELEMENTS = 2048,
    /* A loop that only sums would wait even for the last cache, so fetching pays from here on. */
    FETCHED_BYTES = 1024 * 1024
};
_Static_assert(BATCH_ELEMENTS <= CAPACITY && FIELD_BYTES % 64 == 0, "the buffer's place");

struct batch {
    const struct block *block;
    const struct row_loops *loops;
    struct buffered_rows all; /* Whole rows, from the block's first. */
    struct strip quantized;   /* y, if it has a scale. */
    int size;                 /* Of an element of x. */
    bool is_l2;
    double share; /* Of one element in a mean. */
    struct eps_terms eps;
    int64_t pieces, piece_length;
    int first, count; /* The rows in hand. */
    struct buffered_row rows[MAX_BATCH];
    float scales[MAX_BATCH];
};

static void move(struct strip *strip, int64_t row, int64_t column, int size) {
    if (strip->data) strip->data = (char *)strip->data + (row * strip->stride + column) * size;
}

static void select_piece(struct buffered_rows *piece, struct batch *batch, int64_t index) {
    int64_t column = index * batch->piece_length;
    *piece = batch->all;
    piece->count = batch->count;
    piece->rows = batch->rows + batch->first;
    piece->length = least(batch->piece_length, piece->length - column);
    if (!batch->first && !column) return;
    struct strip *strips[] = {&piece->x,   &piece->gate, &piece->dy,    &piece->addend,
                              &piece->sum, &piece->out,  &piece->dgate, NULL};
    for (struct strip **strip = strips; *strip; strip++)
        move(*strip, batch->first, column, batch->size);
    int64_t offset = column * (piece->stored_parameters ? batch->size : (int)sizeof(float));
    if (piece->gamma) piece->gamma = (const char *)piece->gamma + offset;
    if (piece->beta) piece->beta = (const char *)piece->beta + offset;
    for (int sum = PRODUCTS; sum <= TERMS; sum++)
        if (piece->parts[sum]) piece->parts[sum] += column;
}

/* Runs the loop that sums, just for what it leaves in the buffer. */
static void refill(const struct batch *batch, struct buffered_rows piece) {
    if (piece.sum.data) {
        piece.x = piece.sum;
        piece.addend.data = NULL;
    }
    struct buffered_row copy = *piece.rows;
    piece.rows = &copy;
    batch->loops->sum_buffered[batch->block->job->plan->backward](&piece);
}

/* The limits are the pipeline's. Returns whether the sums can be trusted. */
static bool settle_forward(struct buffered_row *row, const struct batch *batch, int index) {
    const struct block *block = batch->block;
    double share = batch->share, mean = row->sums[TERMS] * share;
    double spread = row->sums[PRODUCTS] - row->sums[TERMS] * mean, var = spread * share;
    field_of(&block->groups, MEAN_HI)[index] = mean;
    field_of(&block->groups, SPREAD)[index] = spread;
    if (!(var > LEAST_VAR && var < MOST_VAR && mean * mean < EXACT_AMPLIFICATION * var))
        return false;
    double rstd = rstd_of(batch->is_l2 ? spread : var, batch->eps);
    row->pivot = (float)mean;
    row->slope = (float)rstd;
    /* Adding -0 keeps the sign of a zero. */
    row->offset =
        batch->all.centered ? (float)((row->pivot - mean) * rstd) : harmless_if_zero(-0.0F);
    return true;
}

static bool fits_coefficient(double value, double most) {
    return value == 0 || (fabs(value) >= FLT_MIN && fabs(value) <= most);
}

/* Sums of 0 may be an underflow, but a dy of padding is common. */
static bool has_no_dy(const struct batch *batch, int index) {
    const struct rows rows = {.is_f32 = batch->size == sizeof(float), .length = batch->all.length};
    return common_of(batch->block->job)->is_all_zeros(&rows, batch->all.dy, index);
}

static bool settle_backward(struct buffered_row *row, const struct batch *batch, int index) {
    const struct groups *groups = &batch->block->groups;
    double rstd = field_of(groups, GROUP_RSTD)[index], gain = field_of(groups, DX_GAIN)[index];
    double rest = field_of(groups, MEAN_LO)[index], count = field_of(groups, COUNT)[index];
    double g = row->sums[TERMS], g_xhat = (row->sums[PRODUCTS] - rest * g) * rstd;
    /* What dx loses for each unit of a sum. L2 has sums where the others have means. */
    double loss = -gain / (batch->is_l2 ? 1 : count);
    double slope = g_xhat * field_of(groups, MEAN_G_XHAT)[index] * rstd * loss;
    double bias = (batch->all.centered ? g * loss : 0) - rest * slope;
    if (field_of(groups, EXTREME)[index] != 0 || count < 1 || !fits_coefficient(gain, 0x1p127) ||
        !fits_coefficient(slope, 0x1p60) || !fits_coefficient(bias, 0x1p120))
        return false;
    row->slope = (float)rstd;
    row->offset = (float)(-rest * rstd);
    row->weight = (float)gain;
    row->dx_slope = (float)slope;
    row->bias = (float)bias;
    return fits_f32(g, g_xhat) || (g == 0 && g_xhat == 0 && has_no_dy(batch, index));
}

/* The buffer holds the last piece of y. */
static void quantize(struct batch *batch, struct buffered_rows *piece) {
    const struct job *job = batch->block->job;
    normkit_dtype type = job->plan->operands[OUT].dtype;
    for (int i = batch->first; i < batch->first + batch->count; i++) {
        batch->scales[i] = scale_for(batch->rows[i].largest, type);
        batch->rows[i].in_doubt |= isnan(batch->scales[i]) != 0;
    }
    for (int64_t index = batch->pieces - 1; index >= 0; index--) {
        if (index < batch->pieces - 1) {
            select_piece(piece, batch, index);
            refill(batch, *piece);
            batch->loops->write_buffered[0](piece);
        }
        for (int i = 0; i < batch->count; i++) {
            if (piece->rows[i].in_doubt) continue;
            struct strip y = batch->quantized;
            move(&y, batch->first + i, index * batch->piece_length, 1);
            common_of(job)->store_scaled(y.data, type, piece->buffer + i * row_pitch(piece->length),
                                         (float)factor_for(batch->scales[batch->first + i]),
                                         piece->length);
        }
    }
}

static void run_batch(struct batch *batch) {
    const struct block *block = batch->block;
    bool backward = NORMKIT_WITH_BACKWARD && block->job->plan->backward;
    /* Far rows are fetched by the loop that has the most arithmetic to do meanwhile. */
    bool far = bytes_of_x(block->job->plan) >= FETCHED_BYTES;
    bool fetches_early = !backward && batch->all.form == GATE_IS_FIRST;
    struct buffered_rows piece;
    int64_t unsummed = batch->pieces;
    do {
        select_piece(&piece, batch, --unsummed);
        piece.fetches = far && fetches_early;
        batch->loops->sum_buffered[backward](&piece);
    } while (unsummed > 0);
    for (int i = batch->first; i < batch->first + batch->count; i++) {
        struct buffered_row *row = &batch->rows[i];
        row->in_doubt =
            !(backward ? settle_backward(row, batch, i) : settle_forward(row, batch, i));
    }
    for (int64_t index = 0; index < batch->pieces; index++) {
        if (index) {
            select_piece(&piece, batch, index);
            refill(batch, piece);
        }
        piece.fetches = far && !fetches_early;
        batch->loops->write_buffered[backward](&piece);
    }
    if (finds_scales(block->job->plan)) quantize(batch, &piece);
}

static bool can_stream(const struct block *block, struct strip out) {
    const struct job *job = block->job;
    return !out.data || normkit_streaming(job, out, block->groups.count, job->plan->group_size);
}

static void describe(struct batch *batch, const struct block *block) {
    const struct job *job = block->job;
    const struct plan *plan = job->plan;
    uint32_t addend = plan->backward ? addends_of(plan) : BIT(RESIDUAL), flags = plan->op->flags;
    int64_t length = most(plan->group_size, 1);
    struct buffered_rows *all = &batch->all;
    *all = (struct buffered_rows){
        .length = length,
        .buffer = (float *)(void *)(block->scratch + FIELD_BYTES),
        .form = gates_first(plan)  ? GATE_IS_FIRST
                : gates_last(plan) ? GATE_IS_LAST
                                   : UNGATED,
        .centered = takes_mean(plan->op),
        .sigmoid = flags & NORMKIT_GATE_SIGMOID,
        .x = rows_of(block, X),
        .gate = rows_of(block, GATE),
        .dy = rows_of(block, DY),
        .addend = addend ? rows_of(block, __builtin_ctz(addend)) : (struct strip){NULL, 0},
        .sum = rows_of(block, SUM),
        .dgate = rows_of(block, DGATE),
        .gamma = rows_of(block, GAMMA).data,
        .beta = rows_of(block, BETA).data,
        .stored_parameters = plan->present & CROSSED_ROLES & ~job->route.of_type[NORMKIT_F32],
        .gamma_addend = harmless_if_zero(gamma_addend(plan->op))};
    *(finds_scales(plan) ? &batch->quantized : &all->out) = rows_of(block, OUT);
    all->stream = job->stream && can_stream(block, all->out) && can_stream(block, all->dgate);
    if (block->row_parts) all->parts[PRODUCTS] = block->row_parts;
    if (block->row_parts && has(plan, DBETA))
        all->parts[TERMS] = block->row_parts + row_pitch(length);

    batch->block = block;
    batch->loops = typed_of(job, plan->operands[X].dtype)->rows;
    batch->size = size_of(plan->operands[X].dtype);
    batch->is_l2 = plan->op->method == NORMKIT_L2;
    batch->share = 1 / (double)length;
    batch->eps = eps_terms_of(plan->op->eps_mode, plan->op->eps);
    batch->pieces = parts_of(length, CAPACITY);
    batch->piece_length = row_pitch(parts_of(length, batch->pieces));
}

static void finish(const struct batch *batch) {
    const struct block *block = batch->block;
    const struct job *job = block->job;
    if (finds_scales(job->plan)) {
        struct region region = row_through(job, Y_SCALE, block->at, KEPT, block->groups.count);
        normkit_scatter(job, Y_SCALE, &region, NORMKIT_F32, batch->scales);
    }
    if (!NORMKIT_WITH_BACKWARD || !block->row_parts) return;
    struct totals slot =
        totals_from(normkit_slot_totals(block, 0), outer_offset(job, TOTAL_INDEX, block->at));
    for (int sum = PRODUCTS; sum < slot.arrays; sum++)
        common_of(job)->move_parts(total_of(&slot, sum), batch->all.parts[sum], batch->all.length);
}

/* Apart, so that its frame is gone before the deeper steps. Returns a bit for each row in doubt.
 */
static __attribute__((noinline)) uint32_t run_block(const struct block *block) {
    struct batch batch;
    describe(&batch, block);
    int count = (int)block->groups.count;
    memset(batch.rows, 0, (size_t)count * sizeof *batch.rows);
    const double *pivots = field_of(&block->groups, MEAN_HI);
    for (int i = 0; block->job->plan->backward && i < count; i++)
        batch.rows[i].pivot = (float)pivots[i];
    int at_once = (int)most(1, BATCH_ELEMENTS / batch.piece_length);
    for (batch.first = 0; batch.first < count; batch.first += at_once) {
        batch.count = (int)least(at_once, count - batch.first);
        run_batch(&batch);
    }
    finish(&batch);
    uint32_t doubts = 0;
    for (int i = 0; i < count; i++) doubts |= (uint32_t)batch.rows[i].in_doubt << i;
    return doubts;
}

void normkit_run_buffered_rows(const struct block *block, block_pass *general) {
    int64_t count = block->groups.count;
    uint32_t doubts = run_block(block);
    if (has_any(block->job->plan, SAVED_STATISTICS)) normkit_save_row_statistics(*block);
    normkit_redo_doubts(block, (struct progress){count, (int)count, doubts}, general);
}
