/* gamma and beta for the rows kernels, in a form that their plain loops take where that pays. */
#include "cpu/row_parameters.h"

#include "cpu/scratch.h"
#include "cpu/transfer.h"
#include "plan/features.h"
#include "plan/operation.h"

enum { LEAST_STAGING_ROWS = 8, LEAST_OVERRUN_ROW = 384 };

/* The scratch has room from the groups' fields on. */
static void find_room(const struct block *block, struct rows *rows) {
    const struct job *job = block->job;
    rows->spare = (float *)(void *)(block->scratch + job->areas[BLOCK_TOTALS]);
    rows->spare_floats = (STACK_SCRATCH_BYTES - job->areas[BLOCK_TOTALS]) / (int64_t)sizeof(float);
    /* The parts have room for a dbeta, even where there is none. */
    if (block->row_parts && !has(job->plan, DBETA) &&
        row_pitch(rows->length) > rows->spare_floats) {
        rows->spare_floats = row_pitch(rows->length);
        rows->spare = block->row_parts + rows->spare_floats;
    }
}

static float *take_room(struct rows *rows, int64_t floats) {
    rows->spare += floats;
    rows->spare_floats -= floats;
    return rows->spare - floats;
}

/* A core's prefetcher can run 32 KiB past the parts, and then takes a quarter longer if another
 * task's lie there. On the stack they have no such neighbour. Two forms of gamma must still fit. */
static void find_parts(const struct block *block, struct rows *rows) {
    const struct job *job = block->job;
    int64_t floats = row_part_floats(&job->route);
    rows->parts = block->row_parts;
    if (rows->parts && job->crew.tasks > 1 && rows->length >= LEAST_OVERRUN_ROW &&
        2 * floats <= rows->spare_floats)
        rows->parts = memset(take_room(rows, floats), 0, (size_t)floats * sizeof(float));
}

static void add_one_to_gamma(const struct job *job, struct rows *rows) {
    if (!rows->gamma || (has(job->plan, BETA) && rows->stored_parameters) ||
        row_pitch(rows->length) > rows->spare_floats)
        return;
    float *gamma = take_room(rows, row_pitch(rows->length));
    convert_array(job, gamma, NORMKIT_F32, rows->gamma, job->plan->operands[GAMMA].dtype,
                  rows->length);
    typed_of(job, NORMKIT_F32)->add_one(gamma, rows->length);
    rows->gamma = gamma;
    rows->stored_parameters = false;
    rows->gamma_addend = -0.0F;
}

static const void *repeated(struct rows *rows, uint32_t bits, int64_t floats) {
    float *values = take_room(rows, floats);
    for (int64_t i = 0; i < floats; i++) memcpy(values + i, &bits, sizeof bits);
    return values;
}

static bool rounds_down(void) { return !signbit(harmless_if_zero(-0.0F)); }

/* Forward's plain loops want a gamma, and a beta if a mean is taken. 1 and -0 change no bit, but
 * for the sign of a zero when rounding down. */
static void add_constants(normkit_dtype type, struct rows *rows) {
    bool lacks_gamma = !rows->gamma, lacks_beta = takes_mean(rows->op) && !rows->beta;
    if (!(lacks_gamma || lacks_beta) || rows->gamma_addend != 0) return;
    /* The loop that adds or streams does as well with no parameters. */
    if (lacks_gamma && !rows->beta && (rows->addend.data || (rows->stream && rows->is_f32))) return;
    bool stored = !rows->is_f32 && (rows->stored_parameters || (lacks_gamma && !rows->beta));
    int64_t floats = row_pitch(rows->length) / (stored ? 2 : 1);
    if ((lacks_gamma + lacks_beta) * floats > rows->spare_floats || rounds_down()) return;
    uint32_t ones = !stored ? 0x3f800000 : type == NORMKIT_F16 ? 0x3c003c00 : 0x3f803f80;
    uint32_t zeros = stored ? 0x80008000 : 0x80000000;
    if (lacks_gamma) rows->gamma = repeated(rows, ones, floats);
    if (lacks_beta) rows->beta = repeated(rows, zeros, floats);
    rows->stored_parameters = stored;
}

void normkit_find_row_parameters(const struct block *block, struct rows *rows) {
    const struct job *job = block->job;
    normkit_dtype type = job->route.narrow_type;
    rows->gamma = rows_of(block, GAMMA).data;
    rows->beta = job->plan->backward ? NULL : rows_of(block, BETA).data;
    rows->stored_parameters = has_stored_parameters(&job->route, job->plan);
    rows->gamma_addend = gamma_addend(rows->op);
    rows->arranged = false;
    find_room(block, rows);
    if (NORMKIT_WITH_BACKWARD) find_parts(block, rows);
    bool stages = rows->groups.count >= LEAST_STAGING_ROWS && !is_quantized(type);
    if (stages && rows->gamma_addend != 0) add_one_to_gamma(job, rows);
    if (stages && !job->plan->backward) add_constants(type, rows);
    rows->gamma_addend = harmless_if_zero(rows->gamma_addend);
}
