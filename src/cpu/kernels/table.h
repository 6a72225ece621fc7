/* What the passes know of the kernels: their arguments, and the tables that each unit exports.
 *
 * All but those in rows_table.h take a *tile*, a matrix whose rows are contiguous.
 * Either each row or each column is a *line*: it lies in one group, and has coefficients of its
 * own. Where gamma and beta are constant along a line they are *folded* into those; otherwise they
 * are *crossed*, and come with the tile. */
#ifndef NORMKIT_CPU_KERNELS_TABLE_H
#define NORMKIT_CPU_KERNELS_TABLE_H

#include "plan/statistics.h"

#include <stdbool.h>

/* Every array on the stack has a second, smaller size for such a build. */
#define SMALL_STACK (NORMKIT_STACK_BYTES < 48 * 1024)

/* No instruction set handles more elements in a step. */
enum { MAX_LANES = 32 };
/* Narrower rows of columns are joined up to this width, if the stack has room. */
enum { NARROW_COLUMNS = 64 };
/* How early far data is fetched. Hardware prefetchers stop at the end of each page. Half suits
 * loops that read several places at once. */
enum { AHEAD_BYTES = 4096, HALF_AHEAD_BYTES = AHEAD_BYTES / 2 };

/* The address may lie outside its view, or start from NULL, so it is formed as an integer. */
static inline __attribute__((always_inline)) void *moved_by(const void *from, int64_t bytes) {
    return (void *)((uintptr_t)from + (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr)
}

/* With d = x * SCALE - PIVOT, and g = dy, times gamma if that is crossed:
 *
 *     xhat =  d * SLOPE + OFFSET
 *     z    = (d * SLOPE + OFFSET) * WEIGHT + BIAS
 *     dx   = (g * WEIGHT + d * DX_SLOPE + BIAS) * GAIN * SCALE
 *
 * Outside measuring, f32 kernels leave out SCALE and GAIN, and z has its WEIGHT and BIAS in its
 * SLOPE and OFFSET. The order lets each formula use the first few. */
enum coefficient {
    PIVOT,
    SLOPE,
    OFFSET,
    SCALE,
    XHAT_COEFFICIENTS,
    WEIGHT = XHAT_COEFFICIENTS,
    BIAS,
    Z_COEFFICIENTS,
    DX_SLOPE = Z_COEFFICIENTS,
    GAIN,
    DX_COEFFICIENTS
};

/* Arrays of the working type, `pitch` entries apart, with one entry for each line. */
struct coefficients {
    void *data;
    int64_t pitch;
};

/* Row r starts `stride` elements after row r - 1. Absent if `data` is NULL. */
struct strip {
    void *data;
    int64_t stride;
};

struct format {
    normkit_dtype dtype;
    int32_t zero_point;
    double scale;
};

/* Kernels read the step q as this plus q, which takes no conversion. The PIVOT of z has it too. */
#define RAISED_0 0x1p23F

/* Whether `out` bypasses the cache, and then at what multiples its rows start and end. */
enum streaming { CACHED, STREAM_16, STREAM_64 };

struct tile {
    int64_t rows, columns; /* Neither is 0. */
    bool by_row;           /* Lines are rows. */
    bool crossed;          /* gamma and beta apply. */
    bool narrow; /* The call's rows of x are a few steps, and adjoin. The tile may cut them. */
    /* Measuring takes its PIVOT and SCALE from the first. */
    struct coefficients z, gradient;
    struct strip x, skip, dy, out, dskip;
    struct strip addend;      /* A further term of dx. */
    const void *gamma, *beta; /* In the working type, along a line. NULL is 1 and 0. */
    const uint8_t *mask;      /* NULL, or one byte for each element and MAX_LANES to spare. */

    bool shifted;    /* Measuring needs PIVOT and SCALE; otherwise d is x. A mask needs it too. */
    bool magnitudes; /* sum_gradients gives the sums of |dy| and |d|. */
    bool frozen;     /* dx does not read x. */
    enum streaming stream;
    bool pivoted;     /* Some PIVOT is not 0. */
    bool clamp, silu; /* Backward takes dy back through them, but SiLU only in 16 bits. */
    double low, high;
    struct format steps; /* Of 8-bit data: x in a sum, or else `out`. */
    bool unbounded;      /* Its y may be NaN, or too large for reg_pack_8. The kernel sets this. */
    /* Data that is too large to be near is fetched early: inputs and `out` by this many bytes. Only
     * such data is streamed. */
    bool far;
    int64_t ahead, out_ahead;
};

/* Measuring sums d^2 and d, and tallies the unmasked elements. Backward sums g * xhat and g. */
enum sum { PRODUCTS, TERMS, TALLY };

/* The first `arrays` of those sums, `pitch` apart. If they are `paired`, what rounding has dropped
 * from each but the tally follows. */
struct totals {
    double *data;
    int64_t pitch;
    int arrays;
    bool paired;
};

static inline double *total_of(const struct totals *totals, int sum) {
    return totals->data + sum * totals->pitch;
}

static inline double *dropped_from(const struct totals *totals, int sum) {
    return totals->paired && sum != TALLY ? total_of(totals, totals->arrays + sum) : NULL;
}

/* Arrays of doubles with one entry for each group. All but COUNT are in units of 1 / GROUP_SCALE, a
 * power of two that is 1 unless the data is extreme. */
enum group_field {
    MEAN_HI,
    MEAN_LO,
    GROUP_RSTD,
    GROUP_SCALE,
    EXTREME, /* Not 0 if xhat cannot be formed in f32. */
    COUNT,
    SPREAD, /* The sum of squared deviations, until `derive` makes it var. */
    FORWARD_FIELDS,
    Y_FIELD = SPREAD,         /* For y_scale, once var is done with: the largest |y|, then q / y. */
    DX_GAIN = FORWARD_FIELDS, /* rstd, even where x is already normalized. */
    MEAN_G,
    MEAN_G_XHAT, /* Times k, which is all that it holds until the sums are known. */
    DX_EXTREME,  /* Not 0 if the gradient's sums could not be formed in f32. */
    BACKWARD_FIELDS
};

struct groups {
    double *data;
    int64_t pitch, count;
};

static inline double *field_of(const struct groups *groups, enum group_field field) {
    return groups->data + field * groups->pitch;
}

/* Its exponent is 0. */
static inline normkit_moments record_of(const struct groups *groups, int64_t i) {
    return (normkit_moments){.count = field_of(groups, COUNT)[i],
                             .mean_hi = field_of(groups, MEAN_HI)[i],
                             .mean_lo = field_of(groups, MEAN_LO)[i],
                             .squares_hi = field_of(groups, SPREAD)[i]};
}

static inline double blended(double running, double value, double momentum) {
    return (1 - momentum) * running + momentum * value;
}

/* rows_table.h has these. */
struct rows;
struct lone_rows;
struct progress;

/* Starts at row `first`, which is 0 or where it stopped. */
typedef struct progress rows_kernel(const struct rows *rows, int64_t first);

/* out = a combined with b, over `count` elements; out may be either. */
typedef void elementwise(const normkit_activation *activation, const void *a, const void *b,
                         void *out, int64_t count);

/* With G the gate's function: out = values * G(gate), and if it is wanted, dgate = gated * G'(gate)
 * * values. An output may be any of the inputs. */
struct gating {
    int64_t rows, columns;
    bool sigmoid;
    struct strip values, gate, out;
    struct strip gated, dgate;
};

/* A parameter over a tile: a row of values for each row, or else one value. */
struct spread_parameter {
    struct strip values;
    bool along_rows;
};

/* xhat = (y - beta) / (gamma + gamma_addend), or 0 where that divisor is. xhat may be y. */
struct recovery {
    int64_t rows, columns;
    double gamma_addend;
    struct strip y, xhat;
    struct spread_parameter gamma, beta;
};

/* A dense matrix, and an array with an entry for each of its lines. */
struct lined {
    int64_t rows, columns;
    bool by_row;
    void *values, *entries;
};

/* For one stored type. Its working type is f64 for f64, and otherwise f32. Sums are added to the
 * totals, which have an entry for each line. */
struct typed_kernels {
    void (*sum_powers)(const struct tile *tile, const struct totals *totals);
    void (*normalize)(const struct tile *tile);

    /* Not for 8-bit types. */
    void (*sum_gradients)(const struct tile *tile, const struct totals *totals);
    void (*input_gradient)(const struct tile *tile);
    /* Sums dy * xhat and dy across the lines. Returns whether its loop did the above too. */
    bool (*sum_across)(const struct tile *tile, const struct totals *totals);
    elementwise *add;

    /* For f32 and the 16-bit types, where the instruction set is tuned. */
    const struct row_loops *rows;
    /* `normalize` on folded rows, and unshifted `sum_powers` on those `distance` elements on. */
    void (*normalize_and_sum)(const struct tile *tile, int64_t distance,
                              const struct totals *totals);
    /* f32 only: `input_gradient` and `sum_gradients` on two like tiles of plain folded rows. */
    void (*input_gradient_and_sum)(const struct tile *written, const struct tile *summed,
                                   const struct totals *totals);
    bool has_silu;

    /* For 8-bit types, in place of the common kernel and those loops. */
    rows_kernel *normalize_rows;

    /* For f32 and f64. */
    elementwise *keep;              /* b is a mask, with MAX_LANES bytes to spare. */
    elementwise *activate;          /* b is not used. */
    elementwise *activate_backward; /* a is z and b is dy. */
    void (*add_one)(void *values, int64_t count);
    void (*gate)(const struct gating *gating);
    void (*recover)(const struct recovery *recovery);
    void (*find_largest)(const struct lined *lined); /* Magnitudes; NaN is the largest. */
    void (*scale_lines)(const struct lined *lined);
    /* In place: each of `count` values `repeat` times, and then all of that `join` times. */
    void (*spread)(void *values, int64_t count, int64_t repeat, int64_t join);
};

/* When a measuring pass can be trusted. */
struct trust {
    bool centered;
    double amplification; /* The most that (mean - pivot)^2 / var may be. */
    double least_square;  /* Below this mean square, terms may have underflowed. */
    double most_squares;  /* Above this sum of squares, they may have overflowed. */
};

/* Beyond these a group is EXTREME. */
#define MOST_PIVOT 0x1p60
#define MOST_RSTD 0x1p44
/* The greatest sum of squares that leaves room for merging. */
#define MOST_SQUARES 0x1p900
/* The amplifications that sums in f64 of f32 data allow, and a tile's sums in f32 of any 16-bit
 * data: see sums.h. */
#define EXACT_AMPLIFICATION 4096
#define SHORT_AMPLIFICATION 56

static inline bool is_too_large(struct trust trust, double squares) {
    return !(squares <= trust.most_squares);
}

static inline bool is_too_small(struct trust trust, double pivot, double squares, double count) {
    return pivot * pivot * count + squares < trust.least_square * count;
}

static inline bool is_off_center(struct trust trust, double offset, double spread, double count) {
    return offset * offset * count > trust.amplification * spread;
}

enum { FORWARD_SLACK_OF_16_BITS = 64 };

/* The mean^2 / var below which the bounds allow x * a + b, which saves a subtraction. */
static inline double slack_for(bool is_f32, bool backward) {
    if (is_f32) return backward ? 0.5 : 4;
    return backward ? 16 : FORWARD_SLACK_OF_16_BITS;
}

/* Whether the f32 runs behind a gradient's sums stayed well clear of overflow and underflow. */
static inline bool terms_fit_f32(double size) { return (size <= 0x1p80) & (size >= 0x1p-60); }

static inline bool fits_f32(double g, double g_xhat) {
    return terms_fit_f32(fabs(g) + fabs(g_xhat)) & (fabs(g_xhat) >= 0x1p-80);
}

/* From groups to coefficients, with one entry for each part of a group that has a gamma and a beta
 * of its own. */
struct folding {
    struct groups groups;
    int64_t entries; /* For each group. */
    const double *gamma, *beta;
    struct format steps; /* Of an 8-bit x that the kernels read as it is; otherwise absent. */
    double z_unit;       /* With that, a folded z is in steps of y, which are this large. */
    bool flattens;       /* With that, a group whose var is 0 gets a SLOPE of 0. */
    struct coefficients out;
    /* A group whose coefficients do not fit f32 has `need` added to its byte of `needs`. */
    uint8_t *needs;
    uint8_t need;
};

/* What the usual batch norm has for each of `count` groups. */
struct quick_z {
    int64_t count;
    const float *gamma, *beta;
    struct coefficients out;
    struct eps_terms eps;
};

/* Its sums about 0, where it measures. A block of under QUICK_GROUPS is padded to that count, but
 * only those in `groups` have their moments saved. */
struct quick_sums {
    struct groups groups;
    struct totals totals;
    double group_size;
    struct trust trust;
    double slack;
    struct strip moments; /* To save. The stride is in doubles. */
    bool streams_moments;
};

enum { QUICK_GROUPS = 16 };
/* Bits of what given_z, measured_z and read_plain_moments find. */
enum { SOME_MISFIT = 1, SOME_PIVOT = 2 };

struct common_kernels {
    /* Rounds once. The types are equal, or one is f32 or f64. */
    void (*convert)(void *to, struct format to_format, const void *from, struct format from_format,
                    int64_t count);
    /* Stores finite values times `factor` as s8 or an 8-bit float. Where there are rows loops. */
    void (*store_scaled)(void *to, normkit_dtype type, const float *from, float factor,
                         int64_t count);
    /* Adds them to the totals, and leaves zeros. Likewise. */
    void (*move_parts)(double *totals, float *parts, int64_t count);
    bool (*is_all_zeros)(const struct rows *rows, struct strip strip, int64_t row); /* Likewise. */
    /* Where registers are wide: four columns of 4-byte elements become four rows, for as many of
     * `count` as make whole registers. Returns that number. */
    int64_t (*columns_to_rows)(void *rows, int64_t row_step, const void *columns,
                               int64_t column_step, int64_t count);
    /* Adds to each line's TALLY its unmasked elements. */
    void (*count_unmasked)(const struct tile *tile, const struct totals *totals);
    /* Adds up `count` rows' sums, which are a register of doubles each, into the totals from
     * `first` on. `xhat` is NULL, or turns sums of g * d into those of g * xhat. */
    void (*end_rows)(const struct totals *totals, int64_t first, int64_t count,
                     const void *products, const void *terms, const struct coefficients *xhat);
    /* Undoes `spread` by adding, in place. */
    void (*collapse)(const struct totals *totals, int64_t count, int64_t repeat, int64_t join);
    void (*add_totals)(const struct totals *to, const struct totals *from, int64_t count);
    /* Multiplies both sums. */
    void (*weigh_totals)(const struct totals *totals, const double *weights, int64_t count);
    /* Sets MEAN_LO and SPREAD from sums about MEAN_HI. Returns whether all can be trusted. */
    bool (*settle)(const struct groups *groups, const struct totals *totals, struct trust trust);
    /* Sets GROUP_RSTD, first making SPREAD var if it was measured. */
    void (*derive)(const struct groups *groups, const normkit_op *op, bool measured);
    /* Readies the groups for f32: sets EXTREME, and makes MEAN_HI a pivot that f32 holds. That is 0
     * where mean^2 < slack * var. Without `has_var`, var need not describe x. Returns whether
     * any pivot is not 0. */
    bool (*narrow_groups)(const struct groups *groups, bool has_var, double slack);
    /* Each returns whether some group does not fit, which none can in f64. z without gamma and beta
     * is xhat, and dx adds to such a set. */
    bool (*z_coefficients)(const struct folding *folding, bool wide);
    bool (*dx_coefficients)(const struct folding *folding, bool wide);
    /* The bits of derive, narrow_groups and z_coefficients, in one call. */
    int64_t (*given_z)(const struct quick_z *quick, const float *means, const float *vars);
    /* Moves running statistics toward `values` times `factor`. */
    void (*blend)(float *running, const double *values, double factor, double momentum,
                  int64_t count);
    bool (*all_fit_f32)(const struct totals *totals, int64_t count);
    /* Sets MEAN_G and MEAN_G_XHAT. */
    void (*average_gradients)(const struct groups *groups, const struct totals *totals,
                              const normkit_op *op, bool frozen);
    rows_kernel *normalize_rows, *differentiate_rows; /* Where there are loops for them. */
    rows_kernel *differentiate_short_rows;            /* Likewise, for f32. */
    int longest_short_row;
    int lanes; /* Likewise: the f32 elements in a step. */
    /* Likewise. `present` is the plan's. */
    void (*prepare_lone)(struct lone_rows *lone, const normkit_op *op, uint32_t present);
    /* Likewise. As given_z, but it also settles, and sets COUNT, MEAN_HI, SPREAD and GROUP_RSTD. */
    int64_t (*measured_z)(const struct quick_z *quick, const struct quick_sums *sums);
    /* Likewise. From QUICK_GROUPS records or more, it sets the fields as derive and narrow_groups
     * would, or finds SOME_MISFIT. */
    int64_t (*read_plain_moments)(const struct groups *groups, struct strip moments,
                                  const normkit_op *op, double slack);
    /* Saves unscaled groups past the cache. The records adjoin, at a multiple of 16 bytes. */
    void (*stream_moments)(normkit_moments *to, const struct groups *groups);
    void (*fence)(void); /* Ends a task that streamed. */
};

struct kernels {
    const char *name;
    const struct common_kernels *common;
    /* Those of f32 and f64 are always there. Data of a type that has none is converted. */
    const struct typed_kernels *typed[NORMKIT_F8_E5M2 + 1];
};

#define JOIN_NAMES(isa, unit) normkit_##isa##_##unit
#define TABLE_NAME(isa, unit) JOIN_NAMES(isa, unit)

#endif
