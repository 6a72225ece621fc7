/* The loops that a runtime's author would write and leave to the compiler: one pass for the sums of
 * x and x^2, one for the output, and no care for hostile values. Compiled once for each type. */
#include "call.h"
#include "types.h"

#include <tgmath.h>

/* So that a constant argument leaves a loop with no branch. */
#define INLINE __attribute__((always_inline)) static inline

/* The most terms in a short sum: few enough for an f32 or, with 8-bit data, an int32_t. */
enum { TERMS = 4096, TILE = 32, STRIP = 256 };

typedef struct range {
    int64_t first, end;
} range;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static range share(int64_t count, int part, int parts) {
    return (range){count * part / parts, count * (part + 1) / parts};
}

static void meet(int parts) {
    if (parts == 1) return;
#pragma omp barrier
}

static real *parameter(const loop_call *call, bench_tensor which) {
    return call->parameters.tensor[which].data;
}

static stored *data(const loop_call *call, bench_tensor which) {
    return call->problem->tensor[which].data;
}

static const uint8_t *mask_from(const loop_call *call, int64_t pixel) {
    const uint8_t *mask = call->problem->tensor[BENCH_MASK].data;
    return mask ? mask + pixel : NULL;
}

/* ---- Pieces of every loop ---- */

typedef struct statistics {
    real mean, rstd;
} statistics;

INLINE statistics statistics_of(const loop_call *call, loop_sums sums, double count) {
    const double inverse = 1 / fmax(count, 1.0), mean = sums.first * inverse;
    const real var = (real)fmax(sums.second * inverse - mean * mean, 0.0);
    return (statistics){(real)mean, 1 / sqrt(var + (real)call->parameters.eps)};
}

INLINE statistics save(const loop_call *call, int64_t group, statistics measured) {
    ((real *)call->mean)[group] = measured.mean;
    ((real *)call->rstd)[group] = measured.rstd;
    return measured;
}

INLINE statistics saved(const loop_call *call, int64_t group) {
    return (statistics){((real *)call->mean)[group], ((real *)call->rstd)[group]};
}

INLINE statistics given(const loop_call *call, int64_t channel) {
    const real var = parameter(call, BENCH_VAR)[channel];
    return (statistics){parameter(call, BENCH_MEAN)[channel],
                        1 / sqrt(var + (real)call->parameters.eps)};
}

INLINE void add_moments(loop_sums *sums, const stored *x, int64_t length, bool centred) {
    for (int64_t start = 0; start < length; start += TERMS) {
        const int64_t end = least(start + TERMS, length);
        term sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
        for (int64_t i = start; i < end; i++) {
            if (centred) sum += get(x[i]);
            squares += get(x[i]) * get(x[i]);
        }
        sums->first += sum;
        sums->second += squares;
    }
}

INLINE real activate(normkit_activation_kind kind, real value) {
    if (kind == NORMKIT_SILU) return value / (1 + exp(-value));
    return kind == NORMKIT_RELU ? fmax(value, (real)0) : value;
}

/* y = activation(a x + b), with a step of 0 for constant coefficients or 1 for arrays. */
INLINE void scale_as(normkit_activation_kind kind, stored *y, const stored *x, int64_t length,
                     const real *a, const real *b, int step) {
    const real a0 = *a, b0 = *b;
#pragma omp simd
    for (int64_t i = 0; i < length; i++)
        y[i] = put(activate(kind, (step ? a[i] : a0) * real_of(x[i]) + (step ? b[i] : b0)));
}

INLINE void scale(normkit_activation_kind kind, stored *y, const stored *x, int64_t length,
                  const real *a, const real *b, int step) {
    if (kind == NORMKIT_NO_ACTIVATION)
        scale_as(NORMKIT_NO_ACTIVATION, y, x, length, a, b, step);
    else if (kind == NORMKIT_RELU)
        scale_as(NORMKIT_RELU, y, x, length, a, b, step);
    else
        scale_as(NORMKIT_SILU, y, x, length, a, b, step);
}

/* Sets a and b for a channel of a group. */
INLINE void fold_forward(const loop_call *call, const loop_scratch *into, int64_t c,
                         statistics of) {
    const real a = of.rstd * parameter(call, BENCH_GAMMA)[c];
    ((real *)into->a)[c] = a;
    ((real *)into->b)[c] = parameter(call, BENCH_BETA)[c] - of.mean * a;
}

/* Sets a, b and c for a group's channels from their sums, and adds to own's dgamma and dbeta. */
static void fold_backward(const loop_call *call, const loop_scratch *into, const loop_scratch *own,
                          range channels, statistics of, double count) {
    const real *gamma = parameter(call, BENCH_GAMMA);
    double g = 0, g_xhat = 0;
    for (int64_t c = channels.first; c < channels.end; c++) {
        const loop_sums sums = into->sums[c];
        const double dy_xhat = (sums.second - of.mean * sums.first) * of.rstd;
        ((real *)own->dgamma)[c] += (real)dy_xhat;
        ((real *)own->dbeta)[c] += (real)sums.first;
        g += gamma[c] * sums.first;
        g_xhat += gamma[c] * dy_xhat;
    }
    const double b = -of.rstd * of.rstd * g_xhat / count,
                 constant = -of.rstd * g / count - b * of.mean;
    for (int64_t c = channels.first; c < channels.end; c++) {
        ((real *)into->a)[c] = of.rstd * gamma[c];
        ((real *)into->b)[c] = (real)b;
        ((real *)into->c)[c] = (real)constant;
    }
}

/* ---- Rows ---- */

INLINE void rows_forward(const loop_call *call, range rows, bool centred) {
    const int64_t width = call->channels;
    const real *gamma = parameter(call, BENCH_GAMMA), *beta = parameter(call, BENCH_BETA);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const stored *x = (const stored *)call->x + row * width;
        stored *y = data(call, BENCH_OUTPUT) + row * width;
        loop_sums sums = {0};
        if (data(call, BENCH_RESIDUAL)) {
            const stored *residual = data(call, BENCH_RESIDUAL) + row * width;
            stored *total = data(call, BENCH_SUM) + row * width;
            real sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
            for (int64_t i = 0; i < width; i++) {
                const real value = real_of(x[i]) + real_of(residual[i]);
                total[i] = put(value);
                if (centred) sum += value;
                squares += value * value;
            }
            sums = (loop_sums){sum, squares};
            x = total;
        } else {
            add_moments(&sums, x, width, centred);
        }
        const statistics of = save(call, row, statistics_of(call, sums, (double)width));
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            y[i] = put(centred ? (real_of(x[i]) - of.mean) * of.rstd * gamma[i] + beta[i]
                               : real_of(x[i]) * of.rstd * gamma[i]);
    }
}

INLINE void rows_backward(const loop_call *call, const loop_scratch *own, range rows,
                          bool centred) {
    const int64_t width = call->channels;
    const real *gamma = parameter(call, BENCH_GAMMA);
    real *dgamma = own->dgamma, *dbeta = own->dbeta;
    for (int64_t row = rows.first; row < rows.end; row++) {
        const stored *x = (const stored *)call->x + row * width;
        const stored *dy = (const stored *)call->dy + row * width;
        stored *dx = data(call, BENCH_OUTPUT) + row * width;
        const real mean = centred ? saved(call, row).mean : 0, rstd = saved(call, row).rstd;
        real g = 0, g_x = 0;
#pragma omp simd reduction(+ : g, g_x)
        for (int64_t i = 0; i < width; i++) {
            if (centred) g += gamma[i] * real_of(dy[i]);
            g_x += gamma[i] * real_of(dy[i]) * (real_of(x[i]) - mean);
        }
        const real mean_g = g / (real)width, mean_g_xhat = g_x * rstd / (real)width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            const real xhat = (real_of(x[i]) - mean) * rstd, gradient = real_of(dy[i]);
            dgamma[i] += gradient * xhat;
            if (centred) dbeta[i] += gradient;
            dx[i] = put((gamma[i] * gradient - mean_g - xhat * mean_g_xhat) * rstd);
        }
    }
}

static void rows_part(const loop_call *call, int thread) {
    const range rows = share(call->samples * call->positions, thread, call->threads);
    const bool centred = call->problem->spec.layer != BENCH_RMS;
    if (call->backward && centred) rows_backward(call, &call->scratch[thread], rows, true);
    if (call->backward && !centred) rows_backward(call, &call->scratch[thread], rows, false);
    if (!call->backward && centred) rows_forward(call, rows, true);
    if (!call->backward && !centred) rows_forward(call, rows, false);
}

/* ---- Across ---- */

static void across_strip(const loop_call *call, int64_t first, int64_t length) {
    const stored *x = (const stored *)call->x + first;
    stored *y = data(call, BENCH_OUTPUT) + first;
    const int64_t plane = call->positions;
    const real inverse = 1 / (real)call->channels, eps = (real)call->parameters.eps;
    const real mean_weight = call->problem->spec.layer == BENCH_RMS ? 0 : inverse;
    real mean[STRIP] = {0}, rstd[STRIP] = {0};
    for (int64_t c = 0; c < call->channels; c++) {
#pragma omp simd
        for (int64_t i = 0; i < length; i++) {
            const real value = real_of(x[c * plane + i]);
            mean[i] += value;
            rstd[i] += value * value;
        }
    }
    for (int64_t i = 0; i < length; i++) {
        mean[i] *= mean_weight;
        rstd[i] = 1 / sqrt(fmax(rstd[i] * inverse - mean[i] * mean[i], (real)0) + eps);
    }
    for (int64_t c = 0; c < call->channels; c++) {
        const real gamma = parameter(call, BENCH_GAMMA)[c], beta = parameter(call, BENCH_BETA)[c];
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[c * plane + i] = put((real_of(x[c * plane + i]) - mean[i]) * rstd[i] * gamma + beta);
    }
}

static void across_part(const loop_call *call, int thread) {
    const int64_t plane = call->positions, in_plane = (plane + STRIP - 1) / STRIP;
    const range strips = share(call->samples * in_plane, thread, call->threads);
    for (int64_t strip = strips.first; strip < strips.end; strip++) {
        const int64_t position = strip % in_plane * STRIP;
        across_strip(call, strip / in_plane * call->channels * plane + position,
                     least(STRIP, plane - position));
    }
}

/* ---- Planes ---- */

/* Returns how many elements count. */
static int64_t add_masked_moments(loop_sums *sums, const stored *x, const uint8_t *mask,
                                  int64_t length) {
    int64_t count = 0;
    for (int64_t start = 0; start < length; start += TERMS) {
        const int64_t end = least(start + TERMS, length);
        real sum = 0, squares = 0, weights = 0;
#pragma omp simd reduction(+ : sum, squares, weights)
        for (int64_t i = start; i < end; i++) {
            const real weight = mask[i], value = weight * real_of(x[i]);
            weights += weight;
            sum += value;
            squares += value * value;
        }
        *sums = (loop_sums){sums->first + sum, sums->second + squares};
        count += (int64_t)weights;
    }
    return count;
}

static statistics measure_planes(const loop_call *call, range samples, range channels) {
    const int64_t plane = call->positions, run = (channels.end - channels.first) * plane;
    loop_sums sums = {0};
    int64_t count = 0;
    for (int64_t n = samples.first; n < samples.end; n++) {
        const stored *x = (const stored *)call->x + (n * call->channels + channels.first) * plane;
        const uint8_t *mask = mask_from(call, n * plane);
        if (mask) {
            for (int64_t at = 0; at < run; at += plane)
                count += add_masked_moments(&sums, x + at, mask, plane);
        } else {
            add_moments(&sums, x, run, true);
            count += run;
        }
    }
    return statistics_of(call, sums, (double)count);
}

static void planes_forward(const loop_call *call, const loop_scratch *own, range samples,
                           range channels, statistics of) {
    const int64_t plane = call->positions;
    const normkit_activation_kind kind = call->problem->spec.activation;
    for (int64_t c = channels.first; c < channels.end; c++) {
        fold_forward(call, own, c, of);
        const real a = ((real *)own->a)[c], b = ((real *)own->b)[c];
        for (int64_t n = samples.first; n < samples.end; n++) {
            const stored *x = (const stored *)call->x + (n * call->channels + c) * plane;
            stored *y = data(call, BENCH_OUTPUT) + (n * call->channels + c) * plane;
            const uint8_t *mask = mask_from(call, n * plane);
            if (!mask) {
                scale(kind, y, x, plane, &a, &b, 0);
                continue;
            }
#pragma omp simd
            for (int64_t i = 0; i < plane; i++) y[i] = put((a * real_of(x[i]) + b) * (real)mask[i]);
        }
    }
}

static void planes_backward(const loop_call *call, const loop_scratch *own, range samples,
                            range channels, statistics of) {
    const int64_t plane = call->positions;
    const stored *x = call->x, *dy = call->dy;
    stored *dx = data(call, BENCH_OUTPUT);
    for (int64_t c = channels.first; c < channels.end; c++) {
        loop_sums sums = {0};
        for (int64_t n = samples.first; n < samples.end; n++) {
            const int64_t first = (n * call->channels + c) * plane;
            real sum = 0, products = 0;
#pragma omp simd reduction(+ : sum, products)
            for (int64_t i = first; i < first + plane; i++) {
                sum += real_of(dy[i]);
                products += real_of(dy[i]) * real_of(x[i]);
            }
            sums = (loop_sums){sums.first + sum, sums.second + products};
        }
        own->sums[c] = sums;
    }
    const int64_t planes = (samples.end - samples.first) * (channels.end - channels.first);
    fold_backward(call, own, own, channels, of, (double)(planes * plane));
    for (int64_t c = channels.first; c < channels.end; c++) {
        const real a = ((real *)own->a)[c], b = ((real *)own->b)[c], constant = ((real *)own->c)[c];
        for (int64_t n = samples.first; n < samples.end; n++) {
            const int64_t first = (n * call->channels + c) * plane;
#pragma omp simd
            for (int64_t i = first; i < first + plane; i++)
                dx[i] = put(a * real_of(dy[i]) + b * real_of(x[i]) + constant);
        }
    }
}

static void planes_part(const loop_call *call, int thread) {
    const bench_case *spec = &call->problem->spec;
    const loop_scratch *own = &call->scratch[thread];
    const bool infers = spec->phase == BENCH_INFER, pools = spec->layer == BENCH_BATCH && !infers;
    const int64_t run = call->channels / spec->runs, batches = pools ? 1 : call->samples;
    const range groups = share(batches * spec->runs, thread, call->threads);
    int64_t n = groups.first / spec->runs, c = groups.first % spec->runs * run;
    for (int64_t group = groups.first; group < groups.end; group++) {
        const range samples = {n, pools ? call->samples : n + 1}, channels = {c, c + run};
        if (call->backward)
            planes_backward(call, own, samples, channels, saved(call, group));
        else
            planes_forward(call, own, samples, channels,
                           infers ? given(call, c)
                                  : save(call, group, measure_planes(call, samples, channels)));
        c = channels.end < call->channels ? channels.end : 0;
        n += c == 0;
    }
}

/* ---- Columns ---- */

static void sum_columns(const loop_call *call, loop_scratch *own, range pixels) {
    const int64_t width = call->channels;
    const uint8_t *mask = mask_from(call, 0);
    term *first = own->first, *second = own->second;
    int64_t count = 0;
    memset(own->sums, 0, (size_t)width * sizeof *own->sums);
    for (int64_t start = pixels.first; start < pixels.end; start += TERMS) {
        for (int64_t c = 0; c < width; c++) first[c] = second[c] = 0;
        for (int64_t pixel = start; pixel < least(start + TERMS, pixels.end); pixel++) {
            if (mask && !mask[pixel]) continue;
            const stored *x = (const stored *)call->x + pixel * width;
            const stored *factor = call->backward ? (const stored *)call->dy + pixel * width : x;
#pragma omp simd
            for (int64_t c = 0; c < width; c++) {
                first[c] += get(factor[c]);
                second[c] += get(factor[c]) * get(x[c]);
            }
            count++;
        }
        for (int64_t c = 0; c < width; c++) {
            own->sums[c].first += first[c];
            own->sums[c].second += second[c];
        }
    }
    own->pixels = (double)count;
}

/* Threads that work on the same groups. They keep their coefficients in the first one's scratch. */
typedef struct team {
    loop_scratch *scratch;
    int part, parts;
} team;

static void fold_columns(const loop_call *call, team with, int64_t first_group) {
    const bench_case *spec = &call->problem->spec;
    const int64_t run = call->channels / spec->runs;
    const range runs = share(spec->runs, with.part, with.parts);
    loop_sums *sums = with.scratch->sums;
    double count = 0;
    for (int part = 0; part < with.parts; part++) count += with.scratch[part].pixels * (double)run;
    for (int64_t i = runs.first; i < runs.end; i++) {
        const range channels = {i * run, (i + 1) * run};
        loop_sums total = {0};
        for (int64_t c = channels.first; c < channels.end; c++) {
            for (int part = 1; part < with.parts; part++) {
                sums[c].first += with.scratch[part].sums[c].first;
                sums[c].second += with.scratch[part].sums[c].second;
            }
            total = (loop_sums){total.first + sums[c].first, total.second + sums[c].second};
        }
        if (call->backward) {
            fold_backward(call, with.scratch, &with.scratch[with.part], channels,
                          saved(call, first_group + i), count);
            continue;
        }
        const statistics of = save(call, first_group + i, statistics_of(call, total, count));
        for (int64_t c = channels.first; c < channels.end; c++)
            fold_forward(call, with.scratch, c, of);
    }
}

static void write_columns(const loop_call *call, const loop_scratch *folded, range pixels) {
    const int64_t width = call->channels;
    const real *a = folded->a, *b = folded->b, *constant = folded->c;
    const uint8_t *mask = mask_from(call, 0);
    const normkit_activation_kind kind = call->problem->spec.activation;
    for (int64_t pixel = pixels.first; pixel < pixels.end; pixel++) {
        const stored *x = (const stored *)call->x + pixel * width;
        stored *out = data(call, BENCH_OUTPUT) + pixel * width;
        if (mask && !mask[pixel]) {
            memset(out, 0, (size_t)width * sizeof *out);
        } else if (call->backward) {
            const stored *dy = (const stored *)call->dy + pixel * width;
#pragma omp simd
            for (int64_t c = 0; c < width; c++)
                out[c] = put(a[c] * real_of(dy[c]) + b[c] * real_of(x[c]) + constant[c]);
        } else {
            scale(kind, out, x, width, a, b, 1);
        }
    }
}

static void columns_part(const loop_call *call, int thread) {
    const bench_case *spec = &call->problem->spec;
    const int64_t batches = spec->layer == BENCH_BATCH ? 1 : call->samples;
    const int64_t length = call->samples * call->positions / batches;
    loop_scratch *own = &call->scratch[thread];
    if (spec->phase == BENCH_INFER) {
        for (int64_t c = 0; c < call->channels; c++) fold_forward(call, own, c, given(call, c));
        write_columns(call, own, share(length, thread, call->threads));
        return;
    }
    /* Threads take whole samples if there are enough, and otherwise share each. */
    const bool apart = batches >= call->threads;
    const team with = apart ? (team){own, 0, 1} : (team){call->scratch, thread, call->threads};
    const range mine = apart ? share(batches, thread, call->threads) : (range){0, batches};
    const range within = share(length, with.part, with.parts);
    for (int64_t batch = mine.first; batch < mine.end; batch++) {
        const range pixels = {batch * length + within.first, batch * length + within.end};
        sum_columns(call, own, pixels);
        meet(with.parts);
        fold_columns(call, with, batch * spec->runs);
        meet(with.parts);
        write_columns(call, with.scratch, pixels);
    }
}

/* ---- The call ---- */

/* Copies an input to the output's layout, unless it has that, in tiles that stay in the cache. */
static void repack(const loop_call *call, int thread, bench_tensor which, stored *to) {
    const stored *from = data(call, which);
    if (from == to) return;
    const normkit_view *in = &call->problem->tensor[which],
                       *out = &call->problem->tensor[BENCH_OUTPUT];
    const int32_t axis = in->rank == 2 ? 0 : in->rank - 1;
    const int64_t length = axis ? call->positions : call->samples,
                  in_sample = (length + TILE - 1) / TILE;
    const int64_t in_pixel = in->strides[axis], in_channel = in->strides[1];
    const int64_t out_pixel = out->strides[axis], out_channel = out->strides[1];
    const range bands = share((axis ? call->samples : 1) * in_sample, thread, call->threads);
    for (int64_t band = bands.first; band < bands.end; band++) {
        const int64_t n = band / in_sample, first = band % in_sample * TILE;
        const stored *source = from + n * in->strides[0] + first * in_pixel;
        stored *target = to + n * out->strides[0] + first * out_pixel;
        const int64_t pixels = least(TILE, length - first);
        for (int64_t start = 0; start < call->channels; start += TILE) {
            const int64_t channels = least(TILE, call->channels - start);
            stored tile[TILE][TILE];
            for (int64_t c = 0; c < channels; c++)
                for (int64_t p = 0; p < pixels; p++)
                    tile[p][c] = source[p * in_pixel + (start + c) * in_channel];
            for (int64_t p = 0; p < pixels; p++)
                for (int64_t c = 0; c < channels; c++)
                    target[p * out_pixel + (start + c) * out_channel] = tile[p][c];
        }
    }
    meet(call->threads);
}

static void gather_gradients(const loop_call *call, int thread) {
    const range mine = share(call->channels, thread, call->threads);
    real *dgamma = parameter(call, BENCH_DGAMMA), *dbeta = parameter(call, BENCH_DBETA);
    for (int64_t c = mine.first; c < mine.end; c++) dgamma[c] = dbeta[c] = 0;
    for (int part = 0; part < call->threads; part++) {
        const real *their_dgamma = call->scratch[part].dgamma,
                   *their_dbeta = call->scratch[part].dbeta;
        for (int64_t c = mine.first; c < mine.end; c++) {
            dgamma[c] += their_dgamma[c];
            dbeta[c] += their_dbeta[c];
        }
    }
}

void LOOP_PART(const loop_call *call, int thread) {
    static loop_part *const parts[] = {[LOOP_ROWS] = rows_part,
                                       [LOOP_ACROSS] = across_part,
                                       [LOOP_PLANES] = planes_part,
                                       [LOOP_COLUMNS] = columns_part};
    repack(call, thread, BENCH_X, call->x);
    if (call->backward) {
        repack(call, thread, BENCH_DY, call->dy);
        memset(call->scratch[thread].dgamma, 0, (size_t)call->channels * sizeof(real));
        memset(call->scratch[thread].dbeta, 0, (size_t)call->channels * sizeof(real));
    }
    parts[call->kind](call, thread);
    if (call->backward) {
        meet(call->threads);
        gather_gradients(call, thread);
    }
}
