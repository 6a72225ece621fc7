/* Instance norm of an image, forward and backward, holding one tile of its rows at a time. */
#include "example.h"

#include <string.h>

enum { C = 3, H = 100, W = 64, TILE_ROWS = 16, ROW = W * C, COUNT = H * ROW };

/* These stand for storage that is too large or too far away to work on, such as files. */
static float stored_x[COUNT], stored_dy[COUNT], stored_y[COUNT], stored_dx[COUNT];

static const float gamma_values[C] = {0.5F, 1, 2};

static normkit_view image(const float *data, int rows) {
    return normkit_nhwc(data, NORMKIT_F32, 1, rows, W, C);
}

static normkit_view channels(const float *data) { return normkit_vector(data, NORMKIT_F32, C); }

static normkit_view load(float *tile, const float *stored, int top) {
    const int rows = H - top < TILE_ROWS ? H - top : TILE_ROWS;
    memcpy(tile, stored + top * ROW, sizeof(float) * rows * ROW);
    return image(tile, rows);
}

static void store(float *stored, int top, normkit_view tile) {
    memcpy(stored + top * ROW, tile.data, sizeof(float) * tile.shape[2] * ROW);
}

/* `total` starts as zeros, which are the moments of no elements. */
static void forward_by_tiles(normkit_op op, normkit_moments *total) {
    float tile[TILE_ROWS * ROW];
    for (int top = 0; top < H; top += TILE_ROWS) {
        normkit_moments part[C];
        const normkit_forward_args measure = {.size = sizeof measure,
                                              .x = load(tile, stored_x, top),
                                              .saved.moments = normkit_moments_view(part, C)};
        check(normkit_forward(op, &measure, NULL));
        normkit_merge_moments(total, part, C);
    }
    for (int top = 0; top < H; top += TILE_ROWS) {
        const normkit_view x = load(tile, stored_x, top);
        const normkit_forward_args apply = {.size = sizeof apply,
                                            .x = x,
                                            .y = x,
                                            .gamma = channels(gamma_values),
                                            .given.moments = normkit_moments_view(total, C)};
        check(normkit_forward(op, &apply, NULL));
        store(stored_y, top, x);
    }
}

/* Adds to dgamma and dbeta. */
static void backward_by_tiles(normkit_op op, const normkit_moments *moments, float *dgamma,
                              float *dbeta) {
    float x[TILE_ROWS * ROW], dy[TILE_ROWS * ROW];
    normkit_sums part[C], total[C] = {{0}};
    const normkit_backward_args shared = {.size = sizeof shared,
                                          .gamma = channels(gamma_values),
                                          .saved.moments = normkit_moments_view(moments, C)};
    for (int top = 0; top < H; top += TILE_ROWS) {
        normkit_backward_args args = shared;
        args.x = load(x, stored_x, top);
        args.dy = load(dy, stored_dy, top);
        args.partial_sums = normkit_sums_view(part, C);
        args.dgamma = channels(dgamma);
        args.dbeta = channels(dbeta);
        args.accumulate = NORMKIT_ACCUMULATE_DGAMMA | NORMKIT_ACCUMULATE_DBETA;
        check(normkit_backward(op, &args, NULL));
        normkit_merge_sums(total, part, C);
    }
    for (int top = 0; top < H; top += TILE_ROWS) {
        normkit_backward_args args = shared;
        args.x = load(x, stored_x, top);
        args.dx = args.dy = load(dy, stored_dy, top);
        args.total_sums = normkit_sums_view(total, C);
        check(normkit_backward(op, &args, NULL));
        store(stored_dx, top, args.dx);
    }
}

/* Compares one channel with the formulas over the whole image, at the documented bounds. */
static void check_channel(int c, double eps, float dgamma, float dbeta) {
    const double n = H * W, u = 0x1p-24, scale = gamma_values[c];
    double sum = 0, squares = 0;
    for (int i = c; i < COUNT; i += C) sum += stored_x[i];
    const double mean = sum / n;
    for (int i = c; i < COUNT; i += C) squares += pow(stored_x[i] - mean, 2);
    const double rstd = 1 / sqrt(squares / n + eps), s = sqrt(squares / n) * rstd;

    double sum_dy = 0, sum_dy_xhat = 0, size_dy = 0, size_dy_h = 0;
    for (int i = c; i < COUNT; i += C) {
        const double xhat = (stored_x[i] - mean) * rstd, dy = stored_dy[i];
        sum_dy += dy;
        sum_dy_xhat += dy * xhat;
        size_dy += fabs(dy);
        size_dy_h += fabs(dy) * (fabs(xhat) + s);
    }
    for (int i = c; i < COUNT; i += C) {
        const double xhat = (stored_x[i] - mean) * rstd, h = fabs(xhat) + s, dy = stored_dy[i];
        expect_near("y", stored_y[i], scale * xhat, 8 * u * scale * h);
        expect_near("dx", stored_dx[i], rstd * scale * (dy - (sum_dy + xhat * sum_dy_xhat) / n),
                    32 * u * rstd * scale * (fabs(dy) + (size_dy + h * size_dy_h) / n));
    }
    expect_near("dgamma", dgamma, sum_dy_xhat, 32 * u * size_dy_h);
    expect_near("dbeta", dbeta, sum_dy, 32 * u * size_dy);
}

int main(void) {
    /* The image brightens from top to bottom, so no tile has the statistics of the whole. */
    for (int row = 0; row < H; row++) {
        fill(stored_x + row * ROW, ROW, 10000 + (float)row, 10010 + (float)row);
        fill(stored_dy + row * ROW, ROW, -1, (float)row / H);
    }
    const normkit_op op = normkit_instance_norm();
    normkit_moments moments[C] = {{0}};
    float dgamma[C] = {0}, dbeta[C] = {0};
    forward_by_tiles(op, moments);
    backward_by_tiles(op, moments, dgamma, dbeta);
    for (int c = 0; c < C; c++) check_channel(c, op.eps, dgamma[c], dbeta[c]);
    return 0;
}
