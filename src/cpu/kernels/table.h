/* What the passes know of the kernels: their arguments, and the tables that each unit exports.
 *
 * A kernel works on a *tile*, a matrix whose rows are contiguous. Either each row or each column is
 * a *line*: it lies in one group, and has coefficients of its own. Where gamma and beta are
 * constant along a line they are *folded* into those; otherwise they are *crossed*, and come with
 * the tile. */
#ifndef NORMKIT_CPU_KERNELS_TABLE_H
#define NORMKIT_CPU_KERNELS_TABLE_H

#include "plan/statistics.h"

#include <stdbool.h>

enum {
    /* In a panel as it is cut. A multiple of 16. */
    MAX_LINES = NORMKIT_STACK_BYTES >= 160 * 1024  ? 256
                : NORMKIT_STACK_BYTES >= 48 * 1024 ? 64
                                                   : 16,
    /* In neighbouring panels that are joined, which only f32 arithmetic does. Most of a call's
     * stack is arrays of this length. */
    MAX_JOINED_LINES = NORMKIT_STACK_BYTES / 1024 >= 384 ? 4 * MAX_LINES : MAX_LINES,
    /* Between the arrays of coefficients. Not a power of two, so that those of a line fall in
     * different cache sets. */
    F64_PITCH = (MAX_JOINED_LINES > MAX_LINES ? MAX_JOINED_LINES / 2 : MAX_LINES) + 8,
    F32_PITCH = 2 * F64_PITCH,
    /* Several tiles fit in the first-level cache together. */
    TILE_BYTES = 16 * MAX_LINES,
    /* No instruction set handles more elements in a step. */
    MAX_LANES = 32,
    /* Column sums are flushed after this many bytes down a column of the working type. */
    COLUMN_RUN_BYTES = 64,
    /* A whole run of rows this near fits the first-level cache. Others may share its sets. */
    NEAR_ROW_BYTES = 512
};

/* Arrays of the working type, with one entry for each line. With
 * d = x * SCALE - PIVOT and g = dy, times gamma if that is crossed:
 *
 *     z    = (d * SLOPE + OFFSET) * GAIN + SHIFT
 *     xhat =  d * SLOPE + OFFSET
 *     dx   = (g * WEIGHT + d * DX_SLOPE + DX_OFFSET) * GAIN * SCALE
 *
 * Outside measuring, f32 kernels leave out SCALE, GAIN and SHIFT. */
enum coefficient {
    PIVOT,
    SLOPE,
    OFFSET,
    SCALE,
    XHAT_COEFFICIENTS,
    GAIN = XHAT_COEFFICIENTS,
    SHIFT,
    FORWARD_COEFFICIENTS,
    WEIGHT = SHIFT,
    DX_SLOPE,
    DX_OFFSET,
    GRADIENT_COEFFICIENTS
};

/* Row r starts `stride` elements after row r - 1. */
struct strip {
    void *data;
    int64_t stride;
};

/* A crossed parameter, in the working type. Along a line it advances by `step`, 1 or 0; with 0,
 * `data` holds MAX_LANES copies of one value. Only rows may differ, by `stride`. */
struct crossed {
    const void *data;
    int64_t stride, step;
};

struct tile {
    int64_t rows, columns;
    bool by_row;  /* Lines are rows. */
    bool crossed; /* gamma and beta are set. */
    const void *coefficients;
    struct strip x, dy, out;
    /* Absent if its data is NULL. In forward it is the skip of folded lines, and the clamp then
     * always applies. In backward it is that too for `gate`, or else a term of crossed rows' dx. */
    struct strip addend;
    struct crossed gamma, beta;
    const uint8_t *mask; /* NULL, or one byte for each element and MAX_LANES to spare. */

    bool centered; /* Measuring needs the sum of d as well as of its square. */
    bool shifted;  /* Measuring needs PIVOT and SCALE; otherwise d is x. */
    bool pivoted;  /* Normalizing and backward need PIVOT; otherwise it is 0 for every line. */
    bool frozen;   /* dx does not read x. */
    bool stream;   /* Each row of `out` starts at a multiple of 16, and should bypass the cache. */
    bool silu;     /* Only for folded lines with no addend. */
    bool clamp;
    double low, high;
    int64_t ahead; /* 0, or the bytes from an element to one that will be wanted soon. */
};

/* Three sums for each line. Measuring gives d, d^2 and, with a mask, the count. Backward gives g
 * and g * xhat. A sum that is not wanted may be NULL, and `lo` is NULL unless the first two are
 * kept as compensated pairs. */
enum { FIRST, SECOND, THIRD };
struct totals {
    double *hi[3];
    double *lo[2];
};

/* out = a combined with b, over `count` elements; out may be either. */
typedef void elementwise(const normkit_activation *activation, const void *a, const void *b,
                         void *out, int64_t count);

/* For one stored type. Its working type is f64 for f64, and otherwise f32. */
struct typed_kernels {
    void (*sum_powers)(const struct tile *tile, const struct totals *totals);
    void (*sum_gradients)(const struct tile *tile, const struct totals *totals);
    /* dy and dy * xhat, summed across the lines. */
    void (*sum_across)(const struct tile *tile, const struct totals *totals);
    void (*normalize)(const struct tile *tile);
    void (*input_gradient)(const struct tile *tile);
    /* Both at once, for lines that are rows, with no mask and statistics that are not frozen. */
    void (*gradient_and_across)(const struct tile *tile, const struct totals *totals);
    /* NULL unless it `fuses`. `normalize` on rows, and unshifted `sum_powers` on the tile
     * `distance` elements on. */
    void (*normalize_and_sum)(const struct tile *tile, int64_t distance,
                              const struct totals *totals);
    /* Writes dy back through the clamp of folded lines. */
    void (*gate)(const struct tile *tile);
    bool fuses; /* There is a `gate`, and tiles may have an addend or SiLU. */
    elementwise *add;

    /* The rest are for f32 and f64 only. */
    elementwise *keep;              /* b is a mask, with MAX_LANES bytes to spare. */
    elementwise *activate;          /* b is not used. */
    elementwise *activate_backward; /* a is z and b is dy. */
    void (*add_one)(void *values, int64_t count);
    /* In place: each of `count` values `repeat` times, and then all of that `fold` times. */
    void (*spread)(void *values, int64_t count, int64_t repeat, int64_t fold);
};

/* Arrays of doubles with one entry for each group. All but COUNT are in units of 1 / GROUP_SCALE, a
 * power of two that is 1 unless the data is extreme. */
enum group_field {
    MEAN_HI,
    MEAN_LO,
    GROUP_RSTD,
    GROUP_SCALE,
    EXTREME, /* Not 0 if xhat cannot be formed in f32. */
    FORWARD_FIELDS,
    DX_GAIN = FORWARD_FIELDS, /* rstd, even where x is already normalized. */
    MEAN_G,
    MEAN_G_XHAT, /* Times k. */
    DX_EXTREME,  /* Not 0 if the gradient's sums could not be formed in f32. */
    GRADIENT_FIELDS,
    COUNT = GRADIENT_FIELDS,
    SPREAD, /* The sum of squared deviations, until `derive` makes it var. */
    GROUP_FIELDS
};

struct groups {
    double *data;
    int64_t pitch, count;
};

static inline double *field_of(const struct groups *groups, enum group_field field) {
    return groups->data + field * groups->pitch;
}

/* When a measuring pass can be trusted. */
struct trust {
    bool centered;
    double amplification; /* The most that (mean - pivot)^2 / var may be. */
    double least_square;  /* Below this mean square, terms may have underflowed. */
};

/* The greatest sum of squares that leaves room for merging. */
#define MOST_SQUARES 0x1p900

static inline bool is_too_large(double squares) { return !(squares <= MOST_SQUARES); }

static inline bool is_too_small(struct trust trust, double pivot, double squares, double count) {
    return pivot * pivot * count + squares < trust.least_square * count;
}

static inline bool is_off_center(struct trust trust, double offset, double spread, double count) {
    return offset * offset * count > trust.amplification * spread;
}

/* Whether the f32 runs behind these sums stayed well clear of overflow and underflow. */
static inline bool fits_f32(double g, double g_xhat) {
    double product = fabs(g_xhat), size = fabs(g) + product;
    return (size <= 0x1p80) & (size >= 0x1p-60) & (product >= 0x1p-80);
}

/* A *cell* is the part of a group that shares one gamma and beta. */
struct cells {
    struct groups groups; /* With each group's entries repeated for each of its cells. */
    const double *gamma, *beta;
    void *coefficients; /* Out. */
    int64_t *extreme;   /* Out, in f32: not 0 where the coefficients do not fit. */
};

struct format {
    normkit_dtype dtype;
    int32_t zero_point;
    double scale;
};

struct common_kernels {
    /* Rounds once. The types are equal, or one is f32 or f64. */
    void (*convert)(void *to, struct format to_format, const void *from, struct format from_format,
                    int64_t count);
    /* Undoes `spread` by adding, in place. */
    void (*collapse)(const struct totals *totals, int64_t count, int64_t repeat, int64_t fold);
    void (*add_totals)(const struct totals *to, const struct totals *from, int64_t count);
    /* Sets MEAN_LO and SPREAD from sums about MEAN_HI. Returns whether all can be trusted. */
    bool (*settle)(const struct groups *groups, const struct totals *totals, struct trust trust);
    /* Sets GROUP_RSTD, first making SPREAD var if it was measured. */
    void (*derive)(const struct groups *groups, const normkit_op *op, bool measured);
    /* Readies the groups for f32: sets EXTREME, and makes MEAN_HI a pivot that f32 holds. That is 0
     * where mean^2 < slack * var. Without `has_var`, var need not describe x. Returns whether
     * any pivot is not 0. */
    bool (*narrow_groups)(const struct groups *groups, bool has_var, double slack);
    /* Both return whether any cell is extreme, which none is in f64. The second adds to a set that
     * the first has filled for xhat. */
    bool (*forward_coefficients)(const struct cells *cells, bool wide);
    bool (*gradient_coefficients)(const struct cells *cells, bool wide);
    bool (*all_fit_f32)(const struct totals *totals, int64_t count);
    /* Sets MEAN_G and MEAN_G_XHAT, which comes in holding k. */
    void (*average_gradients)(const struct groups *groups, const struct totals *totals,
                              const normkit_op *op, bool frozen);
    void (*fence)(void); /* Ends a task that streamed. */
};

struct kernels {
    const char *name;
    const struct common_kernels *common;
    const struct typed_kernels *typed[NORMKIT_BF16 + 1];
};

#define JOIN_NAMES(isa, unit) normkit_##isa##_##unit
#define TABLE_NAME(isa, unit) JOIN_NAMES(isa, unit)

#endif
