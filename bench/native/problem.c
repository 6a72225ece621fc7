/* Makes a case's inputs and checks its outputs. */
#include "problem.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096 };

/* ---- Elements ---- */

/* Moves an f16's exponent to where an f32 has it, subnormals included. */
#define F16_REBIAS 0x1p112F

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* An f16 NaN or infinity reads as 2^16 or more, which fails the check just as well. */
static inline double load(const normkit_view *view, int64_t index) {
    if (view->dtype == NORMKIT_F32) return ((const float *)view->data)[index];
    if (view->dtype == NORMKIT_F64) return ((const double *)view->data)[index];
    uint32_t bits = ((const uint16_t *)view->data)[index];
    if (view->dtype == NORMKIT_BF16) return float_of(bits << 16);
    return float_of((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * F16_REBIAS;
}

/* Truncates to 16-bit types. */
static inline void store(const normkit_view *view, int64_t index, float value) {
    if (view->dtype == NORMKIT_F32) {
        ((float *)view->data)[index] = value;
    } else if (view->dtype == NORMKIT_F64) {
        ((double *)view->data)[index] = value;
    } else if (view->dtype == NORMKIT_BF16) {
        ((uint16_t *)view->data)[index] = (uint16_t)(bits_of(value) >> 16);
    } else {
        uint32_t bits = bits_of(value / F16_REBIAS);
        ((uint16_t *)view->data)[index] = (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
    }
}

/* Walks the data in memory order, without dividing. */
typedef struct cursor {
    int64_t index, channel, group;
    int64_t end, repeat, repeats, channels, run_end, run_length;
    int64_t sample_end, sample_length, first_group, groups_per_sample;
} cursor;

static cursor first_element(const bench_case *spec) {
    int64_t elements = bench_elements(spec), sample_length = elements / spec->shape[0];
    return (cursor){.end = elements,
                    .repeats = spec->channels_last ? 1 : sample_length / spec->shape[1],
                    .channels = spec->shape[1],
                    .run_end = spec->shape[1] / spec->runs,
                    .run_length = spec->shape[1] / spec->runs,
                    .sample_end = sample_length,
                    .sample_length = sample_length,
                    .groups_per_sample = spec->layer == BENCH_BATCH ? 0 : spec->runs};
}

static inline void advance(cursor *at) {
    at->index++;
    if (++at->repeat < at->repeats) return;
    at->repeat = 0;
    if (++at->channel < at->run_end) return;
    at->run_end += at->run_length;
    at->group++;
    if (at->channel < at->channels) return;
    if (at->index == at->sample_end) {
        at->sample_end += at->sample_length;
        at->first_group += at->groups_per_sample;
    }
    at->channel = 0;
    at->run_end = at->run_length;
    at->group = at->first_group;
}

/* ---- Inputs ---- */

/* Uniform in [-1, 1), from Knuth's MMIX generator. */
static inline float noise(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (float)(int32_t)(*state >> 40) * 0x1p-23F - 1;
}

/* Groups differ in mean and spread, and dy leans on x, so that a wrong axis or a term left out
 * fails the check. */
static void fill_inputs(const bench_problem *problem) {
    const normkit_view *tensor = problem->tensor;
    uint64_t state = 1;
    for (cursor at = first_element(&problem->spec); at.index < at.end; advance(&at)) {
        float spread = noise(&state) * (1 + (float)(at.group & 3) / 4);
        store(&tensor[BENCH_X], at.index, spread + (float)(at.group & 7) / 8 - 0.3F);
        if (tensor[BENCH_DY].data)
            store(&tensor[BENCH_DY], at.index, noise(&state) + spread / 2 + 0.25F);
    }
    for (int which = BENCH_GAMMA; which <= BENCH_VAR; which++) {
        float centre = which == BENCH_GAMMA || which == BENCH_VAR ? 1 : 0;
        /* Multiples of 1/64 survive a peer's conversion to a 16-bit type. */
        for (int64_t c = 0; tensor[which].data && c < problem->spec.shape[1]; c++)
            store(&tensor[which], c, centre + roundf(noise(&state) * 32) / 64);
    }
}

static bool has_tensor(const bench_case *spec, bench_tensor which) {
    bool backward = spec->phase == BENCH_BACKWARD, scaled = spec->layer != BENCH_MVN;
    bool shifted = scaled && spec->layer != BENCH_RMS;
    switch (which) {
    case BENCH_DY: return backward;
    case BENCH_GAMMA: return scaled;
    case BENCH_BETA: return shifted;
    case BENCH_MEAN:
    case BENCH_VAR: return spec->layer == BENCH_BATCH;
    case BENCH_DGAMMA: return backward && scaled;
    case BENCH_DBETA: return backward && shifted;
    default: return true;
    }
}

static bool allocate_tensor(bench_problem *problem, bench_tensor which) {
    const bench_case *spec = &problem->spec;
    bool is_data = which <= BENCH_OUTPUT;
    normkit_dtype dtype = is_data || spec->dtype == NORMKIT_F64 ? spec->dtype : NORMKIT_F32;
    int64_t elements = is_data ? bench_elements(spec) : spec->shape[1];
    size_t lead = (size_t)spec->misalignment * normkit_dtype_size(dtype);
    size_t bytes = lead + (size_t)elements * normkit_dtype_size(dtype);
    char *memory = aligned_alloc(PAGE, (bytes + PAGE - 1) / PAGE * PAGE);
    if (!memory) return false;
    problem->memory[which] = memory;
    if (!is_data)
        problem->tensor[which] = normkit_vector(memory + lead, dtype, elements);
    else if (spec->channels_last)
        problem->tensor[which] =
            normkit_channels_last(memory + lead, dtype, spec->rank, spec->shape);
    else
        problem->tensor[which] = normkit_contiguous(memory + lead, dtype, spec->rank, spec->shape);
    return true;
}

void bench_clear_outputs(const bench_problem *problem) {
    memset(bench_data(problem, BENCH_OUTPUT), 0xff, bench_bytes(&problem->spec));
    for (int which = BENCH_DGAMMA; which <= BENCH_DBETA; which++) {
        const normkit_view *view = &problem->tensor[which];
        for (int64_t c = 0; view->data && c < view->shape[0]; c++) store(view, c, NAN);
    }
}

bench_problem *bench_open_problem(const bench_case *spec) {
    bench_problem *problem = calloc(1, sizeof *problem);
    if (!problem) return NULL;
    problem->spec = *spec;
    problem->eps = spec->layer == BENCH_MVN ? 1e-9 : spec->layer == BENCH_RMS ? 1e-6 : 1e-5;
    problem->groups = spec->runs * (spec->layer == BENCH_BATCH ? 1 : spec->shape[0]);
    for (bench_tensor which = 0; which < BENCH_TENSORS; which++) {
        if (has_tensor(spec, which) && !allocate_tensor(problem, which)) {
            bench_close_problem(problem);
            return NULL;
        }
    }
    fill_inputs(problem);
    bench_clear_outputs(problem);
    return problem;
}

bench_problem *bench_open_row(const char *row) {
    bench_case spec;
    const char *fault = bench_parse_case(row, &spec);
    if (fault) fprintf(stderr, "%s: %s\n", spec.name, fault);
    return fault ? NULL : bench_open_problem(&spec);
}

void bench_close_problem(bench_problem *problem) {
    for (int which = 0; problem && which < BENCH_TENSORS; which++) free(problem->memory[which]);
    free(problem);
}

void *bench_data(const bench_problem *problem, bench_tensor tensor) {
    return problem->tensor[tensor].data;
}

double bench_eps(const bench_problem *problem) { return problem->eps; }

/* ---- The check ---- */

/* Sums of x, x^2, g and g x at first, then what their names say. */
typedef struct group_totals {
    double mean, rstd, mean_g, mean_g_xhat;
} group_totals;

typedef struct channel_totals {
    double gamma, beta, dgamma, dbeta, magnitude;
} channel_totals;

static void measure_groups(const bench_problem *problem, const channel_totals *channels,
                           group_totals *groups) {
    const bench_case *spec = &problem->spec;
    const normkit_view *tensor = problem->tensor;
    if (spec->phase == BENCH_INFER) {
        for (int64_t i = 0; i < problem->groups; i++) {
            groups[i].mean = load(&tensor[BENCH_MEAN], i);
            groups[i].rstd = 1 / sqrt(load(&tensor[BENCH_VAR], i) + problem->eps);
        }
        return;
    }
    for (cursor at = first_element(spec); at.index < at.end; advance(&at)) {
        double x = load(&tensor[BENCH_X], at.index);
        groups[at.group].mean += x;
        groups[at.group].rstd += x * x;
        if (spec->phase != BENCH_BACKWARD) continue;
        double g = channels[at.channel].gamma * load(&tensor[BENCH_DY], at.index);
        groups[at.group].mean_g += g;
        groups[at.group].mean_g_xhat += g * x;
    }
    double count = (double)bench_elements(spec) / (double)problem->groups;
    for (group_totals *group = groups; group < groups + problem->groups; group++) {
        if (spec->layer == BENCH_RMS) group->mean = group->mean_g = 0;
        group->mean /= count;
        group->mean_g /= count;
        group->rstd = 1 / sqrt(group->rstd / count - group->mean * group->mean + problem->eps);
        group->mean_g_xhat =
            (group->mean_g_xhat / count - group->mean * group->mean_g) * group->rstd;
    }
}

static inline double activate(normkit_activation_kind kind, double value) {
    if (kind == NORMKIT_SILU) return value / (1 + exp(-value));
    return kind == NORMKIT_RELU && value < 0 ? 0 : value;
}

static bool compare(const bench_problem *problem, const group_totals *groups,
                    channel_totals *channels) {
    const bench_case *spec = &problem->spec;
    const normkit_view *tensor = problem->tensor;
    double tolerance = normkit_dtype_size(spec->dtype) == 2 ? 2e-2 : 1e-3;
    bool right = true;
    for (cursor at = first_element(spec); at.index < at.end; advance(&at)) {
        const group_totals *group = &groups[at.group];
        channel_totals *channel = &channels[at.channel];
        double xhat = (load(&tensor[BENCH_X], at.index) - group->mean) * group->rstd;
        double expected, scale = 1 + fabs(xhat);
        if (spec->phase == BENCH_BACKWARD) {
            double dy = load(&tensor[BENCH_DY], at.index);
            expected = channel->gamma * dy - group->mean_g - xhat * group->mean_g_xhat;
            expected *= group->rstd;
            channel->dgamma += dy * xhat;
            channel->dbeta += dy;
            channel->magnitude += fabs(dy) * scale;
            scale *= group->rstd;
        } else {
            expected = activate(spec->activation, xhat * channel->gamma + channel->beta);
        }
        right &= fabs(load(&tensor[BENCH_OUTPUT], at.index) - expected) <= tolerance * scale;
    }
    for (int64_t c = 0; c < spec->shape[1]; c++) {
        double bound = tolerance * channels[c].magnitude;
        if (tensor[BENCH_DGAMMA].data)
            right &= fabs(load(&tensor[BENCH_DGAMMA], c) - channels[c].dgamma) <= bound;
        if (tensor[BENCH_DBETA].data)
            right &= fabs(load(&tensor[BENCH_DBETA], c) - channels[c].dbeta) <= bound;
    }
    return right;
}

bool bench_outputs_are_right(const bench_problem *problem) {
    const normkit_view *gamma = &problem->tensor[BENCH_GAMMA], *beta = &problem->tensor[BENCH_BETA];
    group_totals *groups = calloc((size_t)problem->groups, sizeof *groups);
    channel_totals *channels = calloc((size_t)problem->spec.shape[1], sizeof *channels);
    bool right = groups && channels;
    if (right) {
        for (int64_t c = 0; c < problem->spec.shape[1]; c++) {
            channels[c].gamma = gamma->data ? load(gamma, c) : 1;
            channels[c].beta = beta->data ? load(beta, c) : 0;
        }
        measure_groups(problem, channels, groups);
        right = compare(problem, groups, channels);
    }
    free(groups);
    free(channels);
    return right;
}
