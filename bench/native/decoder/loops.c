/* Compiled once for each type, as ../loop/types.h describes. LOOPS names the table. */
#include "loops.h"

#include "../loop/types.h"

static inline void scale(const stored *x, const normkit_forward_pointers *at, int64_t length,
                         float rstd) {
    const float *gamma = at->gamma;
    stored *y = at->y;
#pragma omp simd
    for (int64_t i = 0; i < length; i++) y[i] = put(get(x[i]) * rstd * gamma[i]);
}

static void rms(const normkit_forward_pointers *at, int64_t length, float eps) {
    const stored *x = at->x;
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < length; i++) squares += get(x[i]) * get(x[i]);
    scale(x, at, length, 1 / sqrtf(squares / (float)length + eps));
}

static void add_rms(const normkit_forward_pointers *at, int64_t length, float eps) {
    const stored *x = at->x, *residual = at->residual;
    stored *sum = at->sum;
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < length; i++) {
        stored added = sum[i] = put(get(x[i]) + get(residual[i]));
        squares += get(added) * get(added);
    }
    scale(sum, at, length, 1 / sqrtf(squares / (float)length + eps));
}

static void layer(const normkit_forward_pointers *at, int64_t length, float eps) {
    const stored *x = at->x;
    const float *gamma = at->gamma, *beta = at->beta;
    stored *y = at->y;
    float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
    for (int64_t i = 0; i < length; i++) {
        sum += get(x[i]);
        squares += get(x[i]) * get(x[i]);
    }
    float mean = sum / (float)length, rstd = 1 / sqrtf(squares / (float)length - mean * mean + eps);
#pragma omp simd
    for (int64_t i = 0; i < length; i++) y[i] = put((get(x[i]) - mean) * rstd * gamma[i] + beta[i]);
}

row_loop *const LOOPS[LAYERS] = {rms, add_rms, layer};
