/* Keeps gradients within the accuracy bounds, though autograd saves only a rounded mean and rstd.
 *
 * Those serve as they are while the mean is modest beside the spread and neither is 16-bit.
 * Otherwise backward measures x again. Both steps need eps, which only batch norm's backward is
 * told, so forward leaves it in rstd's storage, past the last element. */
#include "aten.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Rounding a mean of this many standard deviations shifts xhat by 8u, a quarter of the bounds. */
enum { MODEST_MEAN = 8 };

typedef struct eps_note {
    char mark[8];
    double eps;
} eps_note;
#define MARK "normkit"

static int64_t bytes_of(tensor dense) {
    return dense.elements * (int64_t)normkit_dtype_size(dense.dtype);
}

tensor new_rstd(aten_call *call, normkit_dtype dtype, int64_t rank, const int64_t *shape,
                double eps) {
    eps_note note = {MARK, eps};
    int64_t spare = (int64_t)(sizeof note / normkit_dtype_size(dtype));
    tensor rstd = new_tensor_with_room(call, dtype, rank, shape, spare);
    memcpy((char *)mutable_data_of(rstd) + bytes_of(rstd), &note, sizeof note);
    return rstd;
}

double eps_of(tensor rstd) {
    eps_note note;
    int64_t offset, bytes;
    if (rstd.elements == 0 || pytorch.get_storage_offset(rstd.handle, &offset) || offset != 0 ||
        pytorch.get_storage_size(rstd.handle, &bytes) ||
        bytes != bytes_of(rstd) + (int64_t)sizeof note)
        return NAN;
    memcpy(&note, (const char *)data_of(rstd) + bytes_of(rstd), sizeof note);
    return memcmp(note.mark, MARK, sizeof note.mark) == 0 ? note.eps : NAN;
}

/* The significand's stored bits, and the least normal number. */
static const struct {
    int bits;
    double least;
} formats[] = {[NORMKIT_F32] = {23, FLT_MIN},
               [NORMKIT_F64] = {52, DBL_MIN},
               [NORMKIT_F16] = {10, 0x1p-14},
               [NORMKIT_BF16] = {7, FLT_MIN}};

static double widen_16_bits(uint16_t stored, normkit_dtype dtype) {
    int bits = formats[dtype].bits;
    int exponent = (stored & 0x7fff) >> bits, fraction = stored & ((1 << bits) - 1);
    double size = exponent == 0x7fff >> bits ? INFINITY
                  : exponent == 0            ? ldexp(fraction, -bits)
                                             : ldexp(fraction + (1 << bits), exponent - 1 - bits);
    return (stored & 0x8000 ? -size : size) * formats[dtype].least;
}

/* 0 from an absent view, which is the mean of RMS norm. */
static inline double element(const normkit_view *view, int64_t index) {
    switch (view->dtype) {
    case NORMKIT_ABSENT: return 0;
    case NORMKIT_F32: return ((const float *)view->data)[index];
    case NORMKIT_F64: return ((const double *)view->data)[index];
    default: return widen_16_bits(((const uint16_t *)view->data)[index], view->dtype);
    }
}

static bool are_too_coarse(const normkit_statistics *saved, int64_t groups, double eps) {
    if (normkit_dtype_size(saved->rstd.dtype) < sizeof(float)) return true;
    double least = formats[saved->rstd.dtype].least, known_eps = isnan(eps) ? 0 : eps;
    for (int64_t group = 0; group < groups; group++) {
        double rstd = element(&saved->rstd, group), mean = element(&saved->mean, group) * rstd;
        /* In units of 1 / rstd. Rounding in rstd hides a variance that is small beside eps. */
        double variance = 1 - known_eps * rstd * rstd - 4 * FLT_EPSILON;
        bool is_modest = mean == 0 || !(mean * mean > MODEST_MEAN * MODEST_MEAN * variance);
        if (!is_modest || rstd < least || isinf(rstd)) return true;
    }
    return false;
}

/* Whether `saved` could be `exact` rounded. A NaN or an overflow could be anything. */
static bool could_be(double saved, double exact, double scale, normkit_dtype dtype) {
    double tolerance = fmax(ldexp(1, -formats[dtype].bits), 16 * FLT_EPSILON);
    return !isfinite(saved) || !(fabs(saved - exact) > tolerance * scale + formats[dtype].least);
}

void sharpen_statistics(aten_call *call, double eps, normkit_op *op, normkit_backward_args *args) {
    const normkit_statistics *saved = &args->saved;
    int64_t groups = normkit_group_count(*op, args->x);
    if (groups <= 0 || !are_too_coarse(saved, groups, eps)) return;

    int64_t shape[] = {groups, sizeof(normkit_moments) / sizeof(double)};
    normkit_moments *moments = mutable_data_of(new_tensor(call, NORMKIT_F64, 2, shape, ROW_MAJOR));
    normkit_forward_args measuring = {.size = sizeof measuring, .x = args->x};
    measuring.saved.moments = normkit_moments_view(moments, groups);
    normkit_context context = {.size = sizeof context};
    use_pytorch_threads(&context);
    if (normkit_forward(*op, &measuring, &context) != NORMKIT_OK) return;

    for (int64_t group = 0; group < groups; group++) {
        normkit_moments *measured = &moments[group];
        double unit = ldexp(1, (int)measured->exponent), rstd = element(&saved->rstd, group);
        double mean = measured->mean_hi * unit;
        double spread = sqrt(measured->squares_hi / measured->count) * unit;
        double exact_rstd = isnan(eps) ? rstd : 1 / hypot(spread, sqrt(eps));
        /* A caller of the bare operator may pass statistics that are not x's, and means them. */
        if (!could_be(element(&saved->mean, group), mean, fabs(mean) + spread, saved->rstd.dtype) ||
            !could_be(rstd, exact_rstd, exact_rstd, saved->rstd.dtype))
            return;
        if (isnan(eps)) { /* Then rstd is the best there is: these squares give it with eps 0. */
            measured->squares_hi = rstd == 0 ? 0 : measured->count / (rstd * unit * rstd * unit);
            measured->squares_lo = 0;
        }
    }
    op->eps = isnan(eps) ? 0 : eps;
    args->saved = (normkit_statistics){.moments = measuring.saved.moments};
}
