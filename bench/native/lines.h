/* Walks over a case's elements line by line, and finds each line in tensors of any layout. */
#ifndef NORMKIT_BENCH_LINES_H
#define NORMKIT_BENCH_LINES_H

#include "case.h"

/* Elements that adjoin in the output: the channels of a pixel, or the pixels of a channel. A pixel
 * is a sample and a position in it, and so a row of layer or RMS norm. */
typedef struct line {
    int64_t length;
    int64_t sample, channel, position;   /* Of the first element. */
    int64_t channel_step, position_step; /* One is 1, and the other 0. */
    int64_t channels, positions;
} line;

static inline line first_line(const bench_case *spec) {
    int64_t channels = spec->shape[1], positions = bench_elements(spec) / spec->shape[0] / channels;
    bool along_channels = spec->channels_last || positions == 1;
    return (line){.length = along_channels ? channels : positions,
                  .channel_step = along_channels,
                  .position_step = !along_channels,
                  .channels = channels,
                  .positions = positions};
}

static inline void next_line(line *at) {
    if (at->channel_step ? ++at->position < at->positions : ++at->channel < at->channels) return;
    at->channel = at->position = 0;
    at->sample++;
}

/* An index that moves evenly along a line. */
typedef struct track {
    int64_t first, step;
} track;

static inline int64_t nth(track along, int64_t i) { return along.first + i * along.step; }

static inline track track_of(const line *at, int64_t by_sample, int64_t by_channel,
                             int64_t by_position) {
    return (track){at->sample * by_sample + at->channel * by_channel + at->position * by_position,
                   at->channel_step * by_channel + at->position_step * by_position};
}

static inline track channels_of(const line *at) { return track_of(at, 0, 1, 0); }
static inline track pixels_of(const line *at) { return track_of(at, at->positions, 0, 1); }

/* The spatial axes of every problem are evenly spaced, so the last one's stride serves all. */
static inline track elements_of(const line *at, const normkit_view *view) {
    if (!view->data) return (track){0};
    return track_of(at, view->strides[0], view->strides[1], view->strides[view->rank - 1]);
}

/* An element's group is this plus the run that its channel is in. */
static inline track first_groups_of(const line *at, const bench_case *spec) {
    if (spec->layer >= BENCH_LAYER) return pixels_of(at);
    return track_of(at, spec->layer == BENCH_BATCH ? 0 : spec->runs, 0, 0);
}

#endif
