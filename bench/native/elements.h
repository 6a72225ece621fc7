/* Reads and writes the elements of a problem's tensors, whatever their type and layout. */
#ifndef NORMKIT_BENCH_ELEMENTS_H
#define NORMKIT_BENCH_ELEMENTS_H

#include "problem.h"

#include <math.h>
#include <string.h>

/* Moves an f16's exponent to where an f32 has it, subnormals included. */
#define F16_REBIAS 0x1p112F

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* An f16 NaN or infinity reads as 2^16 or more, which fails the check just as well. */
static inline double load(const normkit_view *view, int64_t index) {
    const void *data = view->data;
    if (view->dtype == NORMKIT_F32) return ((const float *)data)[index];
    switch (view->dtype) {
    case NORMKIT_F64: return ((const double *)data)[index];
    case NORMKIT_S8: return (((const int8_t *)data)[index] - view->zero_point) * view->scale;
    case NORMKIT_U8: return (((const uint8_t *)data)[index] - view->zero_point) * view->scale;
    case NORMKIT_BF16: return float_of((uint32_t)((const uint16_t *)data)[index] << 16);
    default: break;
    }
    uint32_t bits = ((const uint16_t *)data)[index];
    return float_of((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * F16_REBIAS;
}

/* The nearest value within the range of a quantized view. */
static inline double saturate(const normkit_view *view, double value) {
    double least = ((view->dtype == NORMKIT_S8 ? INT8_MIN : 0) - view->zero_point) * view->scale;
    return fmin(fmax(value, least), least + UINT8_MAX * view->scale);
}

/* Truncates to 16-bit types. */
static inline void store(const normkit_view *view, int64_t index, float value) {
    if (view->dtype == NORMKIT_F32) {
        ((float *)view->data)[index] = value;
    } else if (view->dtype == NORMKIT_F64) {
        ((double *)view->data)[index] = value;
    } else if (view->dtype == NORMKIT_BF16) {
        ((uint16_t *)view->data)[index] = (uint16_t)(bits_of(value) >> 16);
    } else if (view->dtype == NORMKIT_F16) {
        uint32_t bits = bits_of(value / F16_REBIAS);
        ((uint16_t *)view->data)[index] = (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
    } else {
        long steps = lrint(saturate(view, value) / view->scale);
        ((uint8_t *)view->data)[index] = (uint8_t)(steps + view->zero_point);
    }
}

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
