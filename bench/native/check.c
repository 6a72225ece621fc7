/* Compares a problem's outputs with a plain f64 loop. */
#include "problem.h"

#include "elements.h"
#include "lines.h"

#include <stdlib.h>

/* Sums of x, x^2, g and g x at first, then what their names say. */
typedef struct group_totals {
    double count, mean, rstd, mean_g, mean_g_xhat;
} group_totals;

typedef struct channel_totals {
    double gamma, beta, dgamma, dbeta, magnitude;
} channel_totals;

typedef struct reference {
    const bench_problem *problem;
    group_totals *groups;
    channel_totals *channels;
} reference;

/* Where a line lies in each tensor and in the totals. */
typedef struct tracks {
    track x, dy, output, pixels, channels, first_groups;
} tracks;

static tracks tracks_of(const bench_problem *problem, const line *at) {
    return (tracks){.x = elements_of(at, &problem->tensor[BENCH_X]),
                    .dy = elements_of(at, &problem->tensor[BENCH_DY]),
                    .output = elements_of(at, &problem->tensor[BENCH_OUTPUT]),
                    .pixels = pixels_of(at),
                    .channels = channels_of(at),
                    .first_groups = first_groups_of(at, &problem->spec)};
}

typedef struct element {
    double x, dy; /* x includes the residual. */
    bool counts;
    group_totals *group;
    channel_totals *channel;
} element;

__attribute__((always_inline)) static inline element element_at(const reference *totals,
                                                                const tracks *in, int64_t i) {
    const normkit_view *tensor = totals->problem->tensor;
    const uint8_t *mask = tensor[BENCH_MASK].data;
    int64_t c = nth(in->channels, i);
    element found = {
        .x = load(&tensor[BENCH_X], nth(in->x, i)),
        .dy = tensor[BENCH_DY].data ? load(&tensor[BENCH_DY], nth(in->dy, i)) : 0,
        .counts = !mask || mask[nth(in->pixels, i)],
        .group = &totals->groups[nth(in->first_groups, i) + totals->problem->run_of_channel[c]],
        .channel = &totals->channels[c]};
    if (tensor[BENCH_RESIDUAL].data) found.x += load(&tensor[BENCH_RESIDUAL], nth(in->output, i));
    return found;
}

static void measure_groups(const reference *totals) {
    const bench_problem *problem = totals->problem;
    const bench_case *spec = &problem->spec;
    group_totals *groups = totals->groups;
    if (spec->phase == BENCH_INFER) {
        for (int64_t i = 0; i < problem->groups; i++) {
            groups[i].mean = load(&problem->tensor[BENCH_MEAN], i);
            groups[i].rstd = 1 / sqrt(load(&problem->tensor[BENCH_VAR], i) + problem->eps);
        }
        return;
    }
    for (line at = first_line(spec); at.sample < spec->shape[0]; next_line(&at)) {
        const tracks in = tracks_of(problem, &at);
        for (int64_t i = 0; i < at.length; i++) {
            const element e = element_at(totals, &in, i);
            if (!e.counts) continue;
            e.group->count++;
            e.group->mean += e.x;
            e.group->rstd += e.x * e.x;
            if (spec->phase != BENCH_BACKWARD) continue;
            e.group->mean_g += e.channel->gamma * e.dy;
            e.group->mean_g_xhat += e.channel->gamma * e.dy * e.x;
        }
    }
    for (group_totals *group = groups; group < groups + problem->groups; group++) {
        double count = fmax(group->count, 1);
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

static double tolerance_of(const normkit_view *output) {
    if (bench_is_quantized(output->dtype)) return output->scale;
    return normkit_dtype_size(output->dtype) == 2 ? 2e-2 : 1e-3;
}

/* Also adds the line's share to each channel's gradients. */
static bool line_is_right(const reference *totals, const line *at, double tolerance) {
    const bench_case *spec = &totals->problem->spec;
    const normkit_view *output = &totals->problem->tensor[BENCH_OUTPUT];
    const normkit_view *sum = &totals->problem->tensor[BENCH_SUM];
    const tracks in = tracks_of(totals->problem, at);
    bool right = true;
    for (int64_t i = 0; i < at->length; i++) {
        const element e = element_at(totals, &in, i);
        double xhat = (e.x - e.group->mean) * e.group->rstd, expected, scale = 1 + fabs(xhat);
        if (!e.counts) {
            expected = scale = 0;
        } else if (spec->phase == BENCH_BACKWARD) {
            expected = e.channel->gamma * e.dy - e.group->mean_g - xhat * e.group->mean_g_xhat;
            expected *= e.group->rstd;
            e.channel->dgamma += e.dy * xhat;
            e.channel->dbeta += e.dy;
            e.channel->magnitude += fabs(e.dy) * scale;
            scale *= e.group->rstd;
        } else {
            expected = activate(spec->activation, xhat * e.channel->gamma + e.channel->beta);
        }
        if (bench_is_quantized(output->dtype)) expected = saturate(output, expected);
        right &= fabs(load(output, nth(in.output, i)) - expected) <= tolerance * scale;
        if (sum->data)
            right &= fabs(load(sum, nth(in.output, i)) - e.x) <= tolerance * (1 + fabs(e.x));
    }
    return right;
}

static bool compare(const reference *totals) {
    const bench_case *spec = &totals->problem->spec;
    const normkit_view *tensor = totals->problem->tensor;
    const double tolerance = tolerance_of(&tensor[BENCH_OUTPUT]);
    bool right = true;
    for (line at = first_line(spec); at.sample < spec->shape[0]; next_line(&at))
        right &= line_is_right(totals, &at, tolerance);
    for (int64_t c = 0; c < spec->shape[1]; c++) {
        const channel_totals *channel = &totals->channels[c];
        double bound = tolerance * channel->magnitude;
        if (tensor[BENCH_DGAMMA].data)
            right &= fabs(load(&tensor[BENCH_DGAMMA], c) - channel->dgamma) <= bound;
        if (tensor[BENCH_DBETA].data)
            right &= fabs(load(&tensor[BENCH_DBETA], c) - channel->dbeta) <= bound;
    }
    return right;
}

bool bench_outputs_are_right(const bench_problem *problem) {
    const normkit_view *gamma = &problem->tensor[BENCH_GAMMA], *beta = &problem->tensor[BENCH_BETA];
    const reference totals = {problem, calloc((size_t)problem->groups, sizeof *totals.groups),
                              calloc((size_t)problem->spec.shape[1], sizeof *totals.channels)};
    bool right = totals.groups && totals.channels;
    if (right) {
        double added = problem->spec.options & BENCH_PLUS_ONE ? 1 : 0;
        for (int64_t c = 0; c < problem->spec.shape[1]; c++) {
            totals.channels[c].gamma = gamma->data ? load(gamma, c) + added : 1;
            totals.channels[c].beta = beta->data ? load(beta, c) : 0;
        }
        measure_groups(&totals);
        right = compare(&totals);
    }
    free(totals.groups);
    free(totals.channels);
    return right;
}
