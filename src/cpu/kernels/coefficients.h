/* From statistics and parameters to the coefficients of lines, formed in f64 and rounded once.
 *
 * The pivot, MEAN_HI, is near enough to the mean that x - pivot does not cancel; the rest of the
 * mean is folded into the offset.
 *
 * Products are subtracted from 0, here and in dx.h. GCC would move a negation across one in scalar
 * code alone, so that under directed rounding a group's bits would depend on its neighbours. */
#ifndef NORMKIT_CPU_KERNELS_COEFFICIENTS_H
#define NORMKIT_CPU_KERNELS_COEFFICIENTS_H

#include "cpu/kernels/groups.h"
#include "cpu/kernels/single.h"
#include "plan/features.h"

/* Each sets entry i of the coefficients, and returns 0 if it fits. */
typedef int64_t entry_formula(const struct folding *folding, int64_t group, int64_t i);

INLINE int64_t wide_xhat(const struct folding *folding, int64_t group, int64_t i) {
    const struct groups *groups = &folding->groups;
    double *out = (double *)folding->out.data + i, rstd = field_of(groups, GROUP_RSTD)[group];
    int64_t pitch = folding->out.pitch;
    double hi = field_of(groups, MEAN_HI)[group], lo = field_of(groups, MEAN_LO)[group];
    /* A step's value is not an f32, so a constant group would be left with a rest of its mean. */
    out[PIVOT * pitch] = folding->steps.dtype ? hi + lo : hi;
    out[SLOPE * pitch] = rstd;
    out[OFFSET * pitch] = folding->steps.dtype ? 0 : 0 - lo * rstd;
    out[SCALE * pitch] = field_of(groups, GROUP_SCALE)[group];
    return 0;
}

INLINE int64_t wide_z(const struct folding *folding, int64_t group, int64_t i) {
    double *out = (double *)folding->out.data + i;
    out[WEIGHT * folding->out.pitch] = folding->gamma[i];
    out[BIAS * folding->out.pitch] = folding->beta[i];
    return wide_xhat(folding, group, i);
}

/* Returns 0 unless the group is extreme. */
INLINE int64_t set_narrow_line(const struct folding *folding, int64_t group, int64_t i,
                               double pivot, double slope, double offset) {
    float *out = (float *)folding->out.data + i;
    out[PIVOT * folding->out.pitch] = (float)pivot;
    out[SLOPE * folding->out.pitch] = (float)slope;
    out[OFFSET * folding->out.pitch] = (float)offset;
    return field_of(&folding->groups, EXTREME)[group] != 0;
}

INLINE int64_t set_narrow_z(const struct folding *folding, int64_t group, int64_t i, double pivot,
                            double slope, double offset) {
    return set_narrow_line(folding, group, i, pivot, slope, offset) |
           is_outside(slope, FLT_MIN, 0x1p127) | (int64_t)(fabs(offset) > 0x1p127);
}

/* The limits on a group that is not extreme make these fit. */
INLINE int64_t narrow_xhat(const struct folding *folding, int64_t group, int64_t i) {
    const struct groups *groups = &folding->groups;
    double rstd = field_of(groups, GROUP_RSTD)[group];
    return set_narrow_line(folding, group, i, field_of(groups, MEAN_HI)[group], rstd,
                           0 - field_of(groups, MEAN_LO)[group] * rstd);
}

INLINE int64_t narrow_z(const struct folding *folding, int64_t group, int64_t i) {
    const struct groups *groups = &folding->groups;
    double slope = folding->gamma[i] * field_of(groups, GROUP_RSTD)[group];
    return set_narrow_z(folding, group, i, field_of(groups, MEAN_HI)[group], slope,
                        folding->beta[i] - field_of(groups, MEAN_LO)[group] * slope);
}

/* The pivot is the step nearest the mean, so d is exact, and cancels at most half against the rest
 * of the mean. A constant group's mean was formed as that step's value is here, and leaves no rest.
 * Its beta must not be rounded to halfway between two steps of y. */
INLINE int64_t narrow_z_of_steps(const struct folding *folding, int64_t group, int64_t i) {
    const struct groups *groups = &folding->groups;
    double scale = folding->steps.scale, zero = folding->steps.zero_point;
    double mean = field_of(groups, MEAN_HI)[group] + field_of(groups, MEAN_LO)[group];
    double step = mean / scale + zero, pivot = step + 0x1.8p52 - 0x1.8p52;
    /* That may have rounded up or down. */
    pivot += (step - pivot > 0.5 ? 1.0 : 0) - (pivot - step > 0.5 ? 1.0 : 0);
    pivot = pivot > 0 ? pivot : 0;
    pivot = pivot < 255 ? pivot : 255;
    bool is_flat = folding->flattens & (field_of(groups, SPREAD)[group] == 0);
    double slope = folding->gamma[i] * (is_flat ? 0 : field_of(groups, GROUP_RSTD)[group]);
    double offset = folding->beta[i] - (mean - (pivot - zero) * scale) * slope;
    return set_narrow_z(folding, group, i, RAISED_0 + pivot, slope * (scale / folding->z_unit),
                        rounded_to_odd(offset / folding->z_unit));
}

INLINE int64_t wide_dx(const struct folding *folding, int64_t group, int64_t i) {
    const struct groups *groups = &folding->groups;
    double *out = (double *)folding->out.data + i;
    int64_t pitch = folding->out.pitch;
    double slope = 0 - field_of(groups, MEAN_G_XHAT)[group] * field_of(groups, GROUP_RSTD)[group];
    out[GAIN * pitch] = field_of(groups, DX_GAIN)[group];
    out[WEIGHT * pitch] = folding->gamma[i];
    out[DX_SLOPE * pitch] = slope;
    out[BIAS * pitch] =
        0 - field_of(groups, MEAN_G)[group] - field_of(groups, MEAN_LO)[group] * slope;
    return 0;
}

INLINE int64_t narrow_dx(const struct folding *folding, int64_t group, int64_t i) {
    const struct groups *groups = &folding->groups;
    struct averages means = {field_of(groups, MEAN_G)[group], field_of(groups, MEAN_G_XHAT)[group]};
    float *out = folding->out.data;
    out[PIVOT * folding->out.pitch + i] = (float)field_of(groups, MEAN_HI)[group];
    return set_narrow_dx(out, folding->out.pitch, i, groups, group, means, folding->gamma[i]) |
           (int64_t)(field_of(groups, DX_EXTREME)[group] != 0) |
           (int64_t)(field_of(groups, EXTREME)[group] != 0);
}

/* Where a step of `size` begins. The last one goes back over the one before, to stop at `end`. */
INLINE int64_t step_at(int64_t next, int64_t size, int64_t end) {
    return next < end - size ? next : end - size;
}

enum { ENTRIES_AT_ONCE = 8 };

/* A loop over a few entries would be mostly its ending. Here the last eight may go back over those
 * before, and the groups share what is found. Returns whether any does not fit. */
INLINE bool form_by_eights(const struct folding *folding, entry_formula *formula, bool one_each) {
    int64_t misfits[ENTRIES_AT_ONCE] = {0}, any = 0;
    int64_t runs = one_each ? 1 : folding->groups.count;
    int64_t length = one_each ? folding->groups.count : folding->entries;
    for (int64_t run = 0; run < runs; run++) {
        int64_t end = (run + 1) * length;
        for (int64_t next = end - length; next < end; next += ENTRIES_AT_ONCE) {
            int64_t first = step_at(next, ENTRIES_AT_ONCE, end);
#pragma omp simd
            for (int i = 0; i < ENTRIES_AT_ONCE; i++)
                misfits[i] |= formula(folding, one_each ? first + i : run, first + i);
        }
    }
    for (int i = 0; i < ENTRIES_AT_ONCE; i++) any |= misfits[i];
    return any;
}

/* How many entries a formula's groups have, and whether many are worth a loop of their own. */
enum entries { ONE_ENTRY, ANY_ENTRIES, OFTEN_MANY };

INLINE bool form_entries(const struct folding *shared, entry_formula *formula, enum entries kind) {
    /* A private copy, which the compiler knows that no store can change. */
    const struct folding folding = *shared;
    int64_t groups = folding.groups.count, any = 0;
    int64_t entries = kind == ONE_ENTRY ? 1 : folding.entries;
    if (entries == 1 && groups >= ENTRIES_AT_ONCE && !form_by_eights(&folding, formula, true))
        return false;
    if (NORMKIT_TUNED && kind == OFTEN_MANY && entries >= ENTRIES_AT_ONCE &&
        !form_by_eights(&folding, formula, false))
        return false;
    /* Group by group, which also finds those that do not fit. Many have only four entries. */
    for (int64_t group = 0; group < groups; group++) {
        int64_t misfit = 0;
#pragma omp simd reduction(| : misfit) simdlen(4)
        for (int64_t i = group * entries; i < (group + 1) * entries; i++)
            misfit |= formula(&folding, group, i);
        if (misfit) folding.needs[group] |= folding.need;
        any |= misfit;
    }
    return any;
}

static bool z_coefficients(const struct folding *folding, bool wide) {
    if (NORMKIT_WITH_BACKWARD && !folding->gamma)
        return wide ? form_entries(folding, wide_xhat, ONE_ENTRY)
                    : form_entries(folding, narrow_xhat, ONE_ENTRY);
    if (wide) return form_entries(folding, wide_z, ANY_ENTRIES);
    if (NORMKIT_TUNED && folding->steps.dtype)
        return form_entries(folding, narrow_z_of_steps, ANY_ENTRIES);
    return form_entries(folding, narrow_z, OFTEN_MANY);
}

static bool dx_coefficients(const struct folding *folding, bool wide) {
    return wide ? form_entries(folding, wide_dx, ANY_ENTRIES)
                : form_entries(folding, narrow_dx, OFTEN_MANY);
}

#endif
