/* What the tile kernels compute at one place: a row, and up to LANES columns of it. planes.h,
 * columns.h and outputs.h have the loops around this. */
#ifndef NORMKIT_CPU_KERNELS_FORMULAS_H
#define NORMKIT_CPU_KERNELS_FORMULAS_H

#include "cpu/kernels/elementary.h"
#include "cpu/kernels/sums.h"
#include "plan/features.h"

#define HAS_SILU (NORMKIT_TUNED && !NORMKIT_WIDE)
/* Backward on f32 does better to take dy back apart, and only once. */
#define HAS_SILU_SLOPE (HAS_SILU && STORED_16)

/* Backward on f32 only waits for memory. Where a narrow row is two steps, registers can hold its
 * sums or coefficients, which leaves the loads to the data. Taking such rows in their order, with
 * no prefetching, is then a tenth faster. */
#define HOLDS_NARROW_ROWS (NORMKIT_STORED == NORMKIT_F32 && 2 * LANES == NARROW_COLUMNS)

/* The first three are sums, and the others outputs. */
enum formula { POWERS, GRADIENTS, ACROSS_LINES, Y, DX };

/* ANY asks the tile what to do at each step. The others give its bits, faster, where they apply.
 * Only gradient sums along bf16 planes differ, and the call alone chooses their form. */
enum form { NO_PIVOT, PLAIN, CLAMPED, CROSSED, ANY };

/* Constant in each loop. */
struct variant {
    enum formula formula;
    enum form form;
    bool by_row;
    bool alternate; /* bf16 is taken alternately. */
};

struct place {
    int64_t row, column;
    int count;
};

/* One tile is summed, and another may be written in the same loop, so that the loads of one overlap
 * the stores of the other; prefetching does not achieve that. */
struct sweep {
    const struct tile *summed, *written;
    struct variant sum, write;
    bool is_short;
};

/* A private copy, which the compiler knows that no store can change, and that is not empty. */
INLINE struct tile own_copy(const struct tile *shared) {
    const struct tile tile = *shared;
    if (tile.rows <= 0 || tile.columns <= 0) __builtin_unreachable();
    return tile;
}

INLINE bool asks(struct variant how, bool flag) { return how.form == ANY && flag; }

/* These often come with a ReLU, so backward's CLAMPED form asks about them too. */
INLINE bool has_extras(const struct tile *tile) {
    return tile->skip.data || tile->dskip.data || tile->frozen;
}

INLINE bool asks_extra(struct variant how, bool flag) {
    return (how.form == ANY || (how.form == CLAMPED && how.formula != Y)) && flag;
}

#ifdef __OPTIMIZE_SIZE__
#define FAVORS_SIZE 1
#else
#define FAVORS_SIZE 0
#endif

/* A rare sum is not worth a second copy of its loop where masks make the first nearly as fast. */
INLINE bool has_whole_steps(struct variant how) {
    if (how.form != ANY) return true;
    if (FAVORS_SIZE) return false;
    if (how.formula == POWERS) return !REG_HAS_MASKS || sizeof(stored) >= 4;
    if (REG_MASKS_LOADS && how.formula == ACROSS_LINES) return false;
    return !REG_HAS_MASKS;
}

/* Along a row, folded coefficients are the same in every lane, so whole steps may have any order.
 * Powers keep theirs, since a neighbour can decide which form sums them. */
INLINE struct variant for_whole_steps(struct variant how) {
    how.alternate = ALTERNATES && how.by_row && how.form < CROSSED && how.formula != POWERS;
    return how;
}

/* Whether powers are taken about a pivot. */
INLINE bool is_shifted(const struct tile *tile, struct variant how) {
    return how.form == PLAIN || asks(how, tile->shifted);
}

INLINE stored *address_of(struct strip strip, struct place at) {
    return (stored *)strip.data + at.row * strip.stride + at.column;
}

#if STORED_8
INLINE uint8_t sign_bit_of(struct format steps) { return steps.dtype == NORMKIT_S8 ? 0x80 : 0; }
#endif

INLINE vec read_at(const struct tile *tile, struct variant how, struct strip strip,
                   struct place at) {
    (void)how;
#if STORED_16
    if (how.alternate) return vec_load_16(address_of(strip, at), at.count, NORMKIT_STORED, false);
#endif
#if STORED_8
    vec raised = vec_read_steps(address_of(strip, at), at.count, sign_bit_of(tile->steps));
    return how.formula == Y ? raised : vec_sub(raised, vec_splat(RAISED_0));
#else
    (void)tile;
    return vec_read(address_of(strip, at), at.count);
#endif
}

/* The coefficients of a line. The compiler drops those that a loop does not use. */
struct line {
    vec pivot, slope, offset, scale, weight, bias, dx_slope, gain;
    vec z_slope, z_offset; /* For a CLAMPED gradient. z has the same pivot. */
};

INLINE vec coefficient_at(struct coefficients set, enum coefficient which, bool by_row,
                          struct place at) {
    const real *values = (const real *)set.data + which * set.pitch;
    return by_row ? vec_splat(values[at.row]) : vec_load(values + at.column, at.count);
}

INLINE struct line line_at(const struct tile *tile, struct variant how, struct place at) {
    struct line line = {.pivot = vec_splat(0)};
    if (how.formula == POWERS && !is_shifted(tile, how)) return line;
    struct coefficients set = how.formula == POWERS || how.formula == Y ? tile->z : tile->gradient;
    line.pivot = coefficient_at(set, PIVOT, how.by_row, at);
    line.slope = coefficient_at(set, SLOPE, how.by_row, at);
    line.offset = coefficient_at(set, OFFSET, how.by_row, at);
    line.scale = coefficient_at(set, SCALE, how.by_row, at);
    if (how.formula == DX || (how.formula == Y && NORMKIT_WIDE)) {
        line.weight = coefficient_at(set, WEIGHT, how.by_row, at);
        line.bias = coefficient_at(set, BIAS, how.by_row, at);
    }
    if (how.formula == DX) line.dx_slope = coefficient_at(set, DX_SLOPE, how.by_row, at);
    if (how.formula == DX && NORMKIT_WIDE) line.gain = coefficient_at(set, GAIN, how.by_row, at);
    if (how.form == CLAMPED && how.formula != Y) {
        line.z_slope = coefficient_at(tile->z, SLOPE, how.by_row, at);
        line.z_offset = coefficient_at(tile->z, OFFSET, how.by_row, at);
    }
    return line;
}

/* The CROSSED form has a gamma, but may lack a beta. */
INLINE vec parameter_at(const void *data, real absent, struct variant how, struct place at) {
    const real *values = data;
    if ((how.form == ANY || absent == 0) && !values) return vec_splat(absent);
    return how.by_row ? vec_load(values + at.column, at.count) : vec_splat(values[at.row]);
}

INLINE vec unless_masked(vec v, const struct tile *tile, struct variant how, struct place at) {
    if (!asks(how, tile->mask)) return v;
    return vec_keep(v, tile->mask + at.row * tile->columns + at.column);
}

/* Scaling by a power of two is exact, so this rounds once, and not at all near the pivot. */
INLINE vec deviation(const struct tile *tile, struct variant how, const struct line *line,
                     struct place at) {
    vec x = read_at(tile, how, tile->x, at);
    if (how.form == NO_PIVOT) return x;
    /* Sums in f64 keep the adders busy. Along a row, the pivot is negated only once. */
    if (NORMKIT_WIDE && how.by_row && how.formula == POWERS)
        return vec_fma(x, line->scale, vec_mul(line->pivot, vec_splat(-1)));
    bool scaled = how.formula == POWERS;
    return vec_sub(scaled || NORMKIT_WIDE ? vec_mul(x, line->scale) : x, line->pivot);
}

/* An 8-bit tile's z is in steps of y, so that 1 is this much. */
INLINE double one_in_z(const struct tile *tile) { return STORED_8 ? 1 / tile->steps.scale : 1; }

INLINE vec scaled_as_z(const struct tile *tile, vec v) {
    return STORED_8 ? vec_mul(v, vec_splat((real)one_in_z(tile))) : v;
}

INLINE vec silu_of_z(const struct tile *tile, vec z) {
    if (STORED_8) z = vec_mul(z, vec_splat((real)tile->steps.scale));
    return scaled_as_z(tile, (vec){silu(z.low), silu(z.high)});
}

INLINE vec z_at(const struct tile *tile, struct variant how, const struct line *line,
                struct place at) {
    vec z = vec_fma(deviation(tile, how, line, at), line->slope, line->offset);
    if (how.form == CROSSED || asks(how, tile->crossed))
        z = scaled_as_z(tile, vec_fma(z, parameter_at(tile->gamma, 1, how, at),
                                      parameter_at(tile->beta, 0, how, at)));
    else if (NORMKIT_WIDE)
        z = vec_fma(z, line->weight, line->bias);
    return !STORED_8 && asks(how, tile->skip.data) ? vec_add(z, read_at(tile, how, tile->skip, at))
                                                   : z;
}

/* Rows of layer norm with a ReLU come here. */
INLINE bool may_clamp_crossed(struct variant how) {
    return !NORMKIT_WIDE && how.form == CROSSED && how.by_row;
}

INLINE vec y_of(vec z, const struct tile *tile, struct variant how, struct place at) {
    if (how.form == CLAMPED || ((how.form == ANY || may_clamp_crossed(how)) && tile->clamp))
        z = vec_clamp(z, reg_splat((real)(tile->low * one_in_z(tile))),
                      reg_splat((real)(tile->high * one_in_z(tile))));
    if (HAS_SILU && asks(how, tile->silu)) z = silu_of_z(tile, z);
    return unless_masked(z, tile, how, at);
}

/* Backward forms z as forward did. */
INLINE vec z_again(const struct tile *tile, struct variant how, const struct line *line,
                   struct place at) {
    if (how.form == CLAMPED) {
        vec z = vec_fma(deviation(tile, how, line, at), line->z_slope, line->z_offset);
        return tile->skip.data ? vec_add(z, read_at(tile, how, tile->skip, at)) : z;
    }
    struct variant forward = {Y, ANY, how.by_row, false};
    struct line own = line_at(tile, forward, at);
    return z_at(tile, forward, &own, at);
}

/* dy, taken back through the activation and the mask. */
INLINE vec dz_at(const struct tile *tile, struct variant how, const struct line *line,
                 struct place at) {
    vec dy = read_at(tile, how, tile->dy, at);
    bool through_silu = HAS_SILU_SLOPE && asks(how, tile->silu);
    if (how.form == CLAMPED || asks(how, tile->clamp) || through_silu) {
        vec z = z_again(tile, how, line, at);
        reg low = reg_splat((real)tile->low), high = reg_splat((real)tile->high);
        if (through_silu)
            dy = vec_mul(dy, (vec){silu_slope(z.low), silu_slope(z.high)});
        else
            dy = (vec){clamp_gradient(low, high, z.low, dy.low),
                       clamp_gradient(low, high, z.high, dy.high)};
        dy = vec_first(dy, at.count);
    }
    return unless_masked(dy, tile, how, at);
}

INLINE vec times_gamma(vec dz, const struct tile *tile, struct variant how, struct place at) {
    return how.form == CROSSED || asks(how, tile->gamma)
               ? vec_mul(dz, parameter_at(tile->gamma, 1, how, at))
               : dz;
}

/* NaN becomes 0. */
INLINE reg within_steps(reg v) {
    v = reg_min(reg_splat(256), reg_max(reg_splat(-256), v));
    return reg_if_less(v, reg_splat(INFINITY), v, reg_splat(0));
}

INLINE void write_at(const struct tile *tile, struct variant how, struct strip strip,
                     struct place at, vec v, bool stream) {
#if STORED_8
    (void)stream;
    if (asks(how, tile->unbounded)) v = (vec){within_steps(v.low), within_steps(v.high)};
    vec_write_steps(address_of(strip, at), v, at.count, tile->steps.zero_point,
                    sign_bit_of(tile->steps));
#else
    (void)tile;
    /* Other types must not have two like branches here: see vec_stream_aligned. */
    if (ALTERNATES && how.alternate)
        vec_write_alternately(address_of(strip, at), v, at.count, stream);
    else
        vec_write(address_of(strip, at), v, at.count, stream);
#endif
}

/* Steps of 8 bits are never streamed. */
INLINE void stream_at(const struct tile *tile, struct variant how, struct place at, vec v) {
#if STORED_8
    (void)tile, (void)how, (void)at, (void)v;
#else
    vec_stream_aligned(address_of(tile->out, at), v, how.alternate);
#endif
}

/* Leaves dz for dskip, which may lie where an input does. */
INLINE vec dx_at(const struct tile *tile, struct variant how, const struct line *line,
                 struct place at, vec *dz) {
    vec through_statistics = vec_splat(0);
    if (!asks_extra(how, tile->frozen))
        through_statistics = vec_fma(deviation(tile, how, line, at), line->dx_slope, line->bias);
    *dz = dz_at(tile, how, line, at);
    vec dx = vec_fma(times_gamma(*dz, tile, how, at), line->weight, through_statistics);
    if (NORMKIT_WIDE) dx = vec_mul(vec_mul(dx, line->gain), line->scale);
    dx = unless_masked(dx, tile, how, at);
    return asks(how, tile->addend.data) ? vec_add(dx, read_at(tile, how, tile->addend, at)) : dx;
}

/* Where nothing is inlined, only the constant keeps backward out of a build that lacks it. */
INLINE vec output_at(const struct tile *tile, struct variant how, const struct line *line,
                     struct place at, vec *dz) {
    return !NORMKIT_WITH_BACKWARD || how.formula == Y
               ? y_of(z_at(tile, how, line, at), tile, how, at)
               : dx_at(tile, how, line, at, dz);
}

INLINE bool reads_dy(struct variant how) { return how.formula != POWERS && how.formula != Y; }

INLINE bool is_far(const struct tile *tile) {
    return NORMKIT_TUNED && __builtin_expect(tile->far, 0);
}

/* Whether a step is half a cache line. */
#define HAS_SHORT_STEPS (STORED_16 && LANES == 16)

/* Those are too short to hide the jumps to the branch for far data and back, which cost up to a
 * third. So a plain loop that writes them has a copy for far data, and neither then asks. */
INLINE bool takes_far_copy(const struct tile *tile, struct variant how) {
    return HAS_SHORT_STEPS && how.form < CROSSED && tile->far;
}

INLINE void fetch_inputs(const struct tile *tile, struct variant how, struct place at,
                         int64_t ahead) {
    seldom_read_ahead(address_of(tile->x, at), ahead);
    if (reads_dy(how)) seldom_read_ahead(address_of(tile->dy, at), ahead);
}

/* Whether plain loops stream parts of cache lines, as memory from malloc needs. For 16-bit data
 * that would gain under a tenth. */
#define STREAMS_PARTS (!STORED_16)

INLINE bool must_ask_to_stream(const struct tile *tile) {
    return !STREAMS_PARTS && tile->stream == STREAM_16;
}

INLINE void write_step(const struct tile *tile, struct variant how, const struct line *line,
                       struct place at) {
    vec dz, out = output_at(tile, how, line, at, &dz);
    if (NORMKIT_WITH_BACKWARD && how.formula == DX && asks_extra(how, tile->dskip.data))
        write_at(tile, how, tile->dskip, at, dz, false);
    if (how.formula == DX && asks(how, !tile->out.data)) return;
    bool stream = false;
    if (is_far(tile)) {
        fetch_inputs(tile, how, at, tile->ahead);
        if (STORED_8 || !tile->stream) {
            seldom_read_ahead(address_of(tile->out, at), tile->out_ahead);
        } else if (how.form == ANY) {
            stream = true;
        } else if (STREAMS_PARTS && (tile->stream == STREAM_16 || at.count != LANES)) {
            /* Were a row's tail alone stored plainly, the streams behind it would wait for it. */
            write_at(tile, how, tile->out, at, out, true);
            return;
        } else if (at.count == LANES) {
            stream_at(tile, how, at, out);
            return;
        }
    }
#if !STORED_8
    if (how.form < CLAMPED) {
        vec_write_nonzero(address_of(tile->out, at), out, at.count, how.alternate);
        return;
    }
#endif
    write_at(tile, how, tile->out, at, out, stream);
}

/* Plain loops may take a whole register of 8-bit steps at once, which saves a third. */
#define GOES_BY_FOURS (STORED_8 && REG_PACKS_BY_FOURS)

/* Writes two steps of y. Their `lines` are in the order of reg_unpack_by_fours. */
INLINE void write_by_fours(const struct tile *tile, struct variant how, const struct line *lines,
                           struct place at) {
#if GOES_BY_FOURS
    uint8_t flip = sign_bit_of(tile->steps);
    reg x = (reg)((byte_reg)reg_load(address_of(tile->x, at)) ^ flip), y[4];
#pragma GCC unroll 2
    for (int i = 0; i < 4; i += 2, lines++) {
        vec d =
            vec_sub((vec){reg_unpack_by_fours(x, i), reg_unpack_by_fours(x, i + 1)}, lines->pivot);
        vec step = y_of(vec_fma(d, lines->slope, lines->offset), tile, how, at);
        y[i] = step.low;
        y[i + 1] = step.high;
    }
    byte_reg steps = (byte_reg)reg_pack_by_fours(y, tile->steps.zero_point, false);
    reg_store(address_of(tile->out, at), (reg)(steps ^ flip));
#else
    (void)tile, (void)how, (void)lines, (void)at;
#endif
}

/* f32 data is measured in f64. A pivot would cost nearly as much, and leave no room in the bound.
 */
INLINE bool is_exact(struct variant how) {
    return NORMKIT_STORED == NORMKIT_F32 && how.formula == POWERS;
}

INLINE void add_powers(struct run *run, const struct tile *tile, struct variant how,
                       const struct line *line, struct place at) {
    vec d = read_at(tile, how, tile->x, at);
    if (is_shifted(tile, how))
        d = vec_first(unless_masked(deviation(tile, how, line, at), tile, how, at), at.count);
#if NORMKIT_STORED == 1
    add_exact_powers(run, d,
                     how.form == NO_PIVOT && !is_masked(at.count) && at.count == LANES
                         ? address_of(tile->x, at)
                         : NULL,
                     how.by_row && !MANY_REGISTERS);
#else
    add_to_run(run, d, d, d);
#endif
}

/* Along a line, f32 sums g * d, which is turned into g * xhat afterwards. */
INLINE bool defers_xhat(const struct tile *tile, struct variant how) {
    return !NORMKIT_WIDE && how.formula == GRADIENTS && !asks(how, tile->magnitudes);
}

INLINE void sum_step(struct run *run, const struct tile *tile, struct variant how,
                     const struct line *line, struct place at) {
    if (!NORMKIT_WITH_BACKWARD || how.formula == POWERS) {
        add_powers(run, tile, how, line, at);
        return;
    }
    vec d = deviation(tile, how, line, at), g = dz_at(tile, how, line, at);
    if (NORMKIT_WIDE || how.formula == ACROSS_LINES) d = vec_fma(d, line->slope, line->offset);
    /* In f64, a spare lane's xhat can overflow. */
    if (how.form == ANY || NORMKIT_WIDE) d = vec_first(unless_masked(d, tile, how, at), at.count);
    if (!NORMKIT_WIDE && how.formula == GRADIENTS && asks(how, tile->magnitudes)) {
        add_to_run(run, vec_abs(g), vec_abs(d), vec_splat(1));
        return;
    }
    if (how.formula == GRADIENTS) g = times_gamma(g, tile, how, at);
    g = vec_held(g);
    add_to_run(run, g, g, d);
}

#endif
