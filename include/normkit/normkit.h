/* normkit: neural-network normalization layers, forward and backward, on any layout.
 *
 * Every layer is one operation,
 *
 *     y = activation((x + residual - mean) * rstd * gamma + beta + skip)
 *
 * where a *group* is the set of elements that share one mean and one rstd. A gate may multiply y,
 * or what is normalized. Describe the tensors as views, make an operation, and call a verb. This is
 * instance norm with a clamp, in place:
 *
 *     normkit_view x = normkit_nhwc(pixels, NORMKIT_F32, n, h, w, c);
 *     normkit_op op = normkit_instance_norm();
 *     op.activation = normkit_clamp(0, 6);
 *     normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
 *     normkit_status status = normkit_forward(op, &args, NULL);
 *
 * There is nothing to create or destroy, and every function may be called from any thread that
 * has NORMKIT_STACK_BYTES of stack to spare; so must an executor's threads.
 *
 * Constructors never fail: a verb refuses what is wrong with their result, before any write.
 * Unknown enum values are NORMKIT_INVALID. Unknown flag bits and reserved fields that are not 0 are
 * NORMKIT_UNSUPPORTED, since a later version may give them a meaning. */
#ifndef NORMKIT_NORMKIT_H
#define NORMKIT_NORMKIT_H

#include <stddef.h>
#include <stdint.h>

#define NORMKIT_VERSION_MAJOR 0
#define NORMKIT_VERSION_MINOR 2
#define NORMKIT_VERSION_PATCH 0

#if defined(_WIN32) && defined(NORMKIT_BUILDING_SHARED)
#define NORMKIT_API __declspec(dllexport)
#elif defined(__GNUC__) && defined(NORMKIT_BUILDING_SHARED)
#define NORMKIT_API __attribute__((visibility("default")))
#else
#define NORMKIT_API
#endif

/* Tells GCC that a constructor does not read the tensor, which may be an output yet to be written.
 */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__CUDACC__) && !defined(NORMKIT_BUILDING_SHARED)
#define NORMKIT_VIEW_API NORMKIT_API __attribute__((access(none, 1)))
#else
#define NORMKIT_VIEW_API NORMKIT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ------------------------------------------------------------------------------- */

typedef int32_t normkit_status;
enum {
    NORMKIT_OK = 0,
    NORMKIT_INVALID = 1,       /* The arguments are wrong. */
    NORMKIT_UNSUPPORTED = 2,   /* They make sense, but this library or build lacks that. */
    NORMKIT_OUT_OF_MEMORY = 3, /* No workspace was given and none could be allocated. */
    NORMKIT_DEVICE_ERROR = 4,  /* From normkit/cuda.h: the driver or the device failed. */
    NORMKIT_REMOTE_ERROR = 5   /* From normkit/mpi.h: another rank, or the exchange, failed. */
};

/* "ok", "invalid" and so on; "unknown" for any other value. */
NORMKIT_API const char *normkit_status_name(normkit_status status);

/* ---- Views ---------------------------------------------------------------------------------- */

#define NORMKIT_MAX_RANK 8

typedef int32_t normkit_dtype;
enum {
    NORMKIT_ABSENT = 0, /* The argument is not given, so a zeroed view is an absent one. */
    NORMKIT_F32 = 1,
    NORMKIT_F64 = 2,
    NORMKIT_F16 = 3,
    NORMKIT_BF16 = 4,
    NORMKIT_S8 = 5, /* The integer types are quantized data, for forward only. */
    NORMKIT_U8 = 6,
    NORMKIT_S16 = 7,
    NORMKIT_BOOL = 8, /* One byte, true unless 0. For masks only. */
    /* The 8-bit floats are quantized data too, with a scale and a zero point of 0. */
    NORMKIT_F8_E4M3FN = 9, /* Up to 448, with no infinities. */
    NORMKIT_F8_E5M2 = 10   /* Up to 57,344. */
};

/* "f32", "bf16" and so on. Types count up from 1; any other value gives NULL. */
NORMKIT_API const char *normkit_dtype_name(normkit_dtype dtype);
/* Bytes per element; 0 for a value that is not a type. */
NORMKIT_API size_t normkit_dtype_size(normkit_dtype dtype);

/* A tensor in the caller's memory. Axes are logical, (N, C, spatial...), whatever the layout:
 * channels-last, padded rows and slices are only strides. */
typedef struct normkit_view {
    void *data; /* Element (0, 0, ...), aligned to its type. May be NULL if the view is empty. */
    normkit_dtype dtype;
    int32_t rank;                      /* 0, a scalar, to NORMKIT_MAX_RANK. */
    int64_t shape[NORMKIT_MAX_RANK];   /* Entries past the rank are ignored. */
    int64_t strides[NORMKIT_MAX_RANK]; /* In elements, of either sign; inputs may use 0. */
    double scale;                      /* If quantized: q is (q - zero_point) * scale, in f64. */
    int32_t zero_point;
    int32_t reserved[3]; /* Must be 0. */
} normkit_view;

/* Constructors take a const pointer so that they serve inputs too; only outputs are written.
 * They set a scale of 1 and a zero point of 0. */

/* Row-major with no gaps. `shape` has `rank` entries. */
NORMKIT_VIEW_API normkit_view normkit_contiguous(const void *data, normkit_dtype dtype,
                                                 int32_t rank, const int64_t *shape);
/* Stored as (N, spatial..., C). `shape` is still (N, C, spatial...). */
NORMKIT_VIEW_API normkit_view normkit_channels_last(const void *data, normkit_dtype dtype,
                                                    int32_t rank, const int64_t *shape);
/* Any layout. `strides` has `rank` entries, in elements. */
NORMKIT_VIEW_API normkit_view normkit_strided(const void *data, normkit_dtype dtype, int32_t rank,
                                              const int64_t *shape, const int64_t *strides);
NORMKIT_VIEW_API normkit_view normkit_scalar(const void *data, normkit_dtype dtype);
NORMKIT_VIEW_API normkit_view normkit_vector(const void *data, normkit_dtype dtype, int64_t length);
NORMKIT_VIEW_API normkit_view normkit_matrix(const void *data, normkit_dtype dtype, int64_t rows,
                                             int64_t columns);
/* Each takes its extents in the order of its name; either view has the shape (n, c, h, w),
 * so its last axis is w. */
NORMKIT_VIEW_API normkit_view normkit_nchw(const void *data, normkit_dtype dtype, int64_t n,
                                           int64_t c, int64_t h, int64_t w);
NORMKIT_VIEW_API normkit_view normkit_nhwc(const void *data, normkit_dtype dtype, int64_t n,
                                           int64_t h, int64_t w, int64_t c);
/* `view`, of an integer type, with its scale (positive and finite) and zero point (in the type's
 * range). A store rounds value / scale to the nearest, ties to even, adds the zero point and
 * saturates. NaN is stored as the zero point. An 8-bit float rounds and saturates likewise, even an
 * infinity, but keeps NaN. */
NORMKIT_API normkit_view normkit_quantized(normkit_view view, double scale, int32_t zero_point);

/* ---- Operations ----------------------------------------------------------------------------- */

/* A set of axes. Negative ones count from the end; none may be named twice. */
typedef struct normkit_axes {
    int32_t count;
    int32_t axis[NORMKIT_MAX_RANK];
    int32_t complement; /* 1: the set is every axis but those listed. Otherwise 0. */
} normkit_axes;

/* The `count` axes listed; all but those; and the last `count`. With a count of 0, normkit_axes_of
 * is no axes, so that each element is a group, and normkit_axes_except is all of them. */
NORMKIT_API normkit_axes normkit_axes_of(int32_t count, const int32_t *axes);
NORMKIT_API normkit_axes normkit_axes_except(int32_t count, const int32_t *axes);
NORMKIT_API normkit_axes normkit_last_axes(int32_t count);

/* What is taken out of a group of n elements, and which `var` its rstd comes from. */
typedef int32_t normkit_method;
enum {
    NORMKIT_MEAN_VARIANCE = 0, /* The mean; var = sum((x - mean)^2) / n. */
    NORMKIT_MEAN_ONLY = 1,     /* The mean; var as above, but rstd = 1. */
    NORMKIT_RMS = 2,           /* No mean; var = sum(x^2) / n. */
    NORMKIT_L2 = 3             /* No mean; var = sum(x^2). */
};

/* Where eps goes. An rstd that would be 1 / 0 is 0. */
typedef int32_t normkit_eps_mode;
enum {
    NORMKIT_EPS_INSIDE = 0,  /* rstd = 1 / sqrt(var + eps) */
    NORMKIT_EPS_OUTSIDE = 1, /* rstd = 1 / (sqrt(var) + eps) */
    NORMKIT_EPS_FLOOR = 2    /* rstd = 1 / max(sqrt(var), eps) */
};

typedef int32_t normkit_activation_kind;
enum {
    NORMKIT_NO_ACTIVATION = 0,
    NORMKIT_RELU = 1,
    NORMKIT_CLAMP = 2,      /* a: the minimum (default -1); b: the maximum (1). May be infinite. */
    NORMKIT_LEAKY_RELU = 3, /* a: the slope below 0 (default 0.01) */
    NORMKIT_ELU = 4,        /* a: alpha (default 1) */
    NORMKIT_SELU = 5,       /* a: alpha (default 1.67326...); b: lambda (1.05070...) */
    NORMKIT_TANH = 6,
    NORMKIT_SIGMOID = 7,
    NORMKIT_SILU = 8,
    NORMKIT_GELU = 9, /* The erf form. */
    NORMKIT_GELU_TANH = 10,
    NORMKIT_HARD_SWISH = 11
};

/* Make one with normkit_activation_of, which fills in the defaults. Setting `kind` alone leaves a
 * and b as they were, and 0 does not mean the default. */
typedef struct normkit_activation {
    normkit_activation_kind kind;
    int32_t reserved; /* Must be 0. */
    double a, b;      /* Ignored by a kind that does not list them. */
} normkit_activation;

/* An activation with the default parameters listed above, which are PyTorch's. */
NORMKIT_API normkit_activation normkit_activation_of(normkit_activation_kind kind);
NORMKIT_API normkit_activation normkit_clamp(double min, double max);
/* "none", "relu", "leaky_relu", "gelu_tanh" and so on; kinds count up from 0, then it is NULL. */
NORMKIT_API const char *normkit_activation_name(normkit_activation_kind kind);

/* Bits of normkit_op.flags. */
enum {
    NORMKIT_GAMMA_PLUS_ONE = 1 << 0,       /* Scale by 1 + gamma. */
    NORMKIT_PARAMETERS_PER_GROUP = 1 << 1, /* gamma and beta count `groups` along axis 1, not C. */
    NORMKIT_BIASED_RUNNING_VAR = 1 << 2,   /* Leave out the factor n / (n - 1). */
    NORMKIT_SKIP_NONFINITE = 1 << 3,       /* Keep a running mean and var if either new one is NaN
                                              or infinite. */
    NORMKIT_FROZEN_STATISTICS = 1 << 4,    /* Backward treats measured statistics as constants. */
    NORMKIT_GATE_FIRST = 1 << 5,           /* norm(x * silu(gate)), not norm(x) * silu(gate). */
    NORMKIT_GATE_SIGMOID = 1 << 6          /* sigmoid(gate), not silu(gate). */
};

/* A layer's description. Make one with a constructor below, then adjust it. */
typedef struct normkit_op {
    normkit_axes axes;           /* The axes that a group spans; the others are *kept*. */
    normkit_axes parameter_axes; /* What a gamma or beta of less than x's rank lies along. */
    int64_t groups; /* Above 1: axis 1, which must be in `axes`, is cut into this many equal
                       runs, each with statistics of its own. Otherwise 1. */
    normkit_method method;
    normkit_eps_mode eps_mode;
    double eps;      /* Finite, 0 or more. */
    double momentum; /* 0 to 1: running = (1 - momentum) * running + momentum * measured. */
    normkit_activation activation;
    uint32_t flags;
    uint32_t reserved[7]; /* Must be 0. */
} normkit_op;

/*                     a group spans        parameter axes  method         eps
 * batch_norm          all but axis 1       1               mean, variance 1e-5
 * instance_norm       all but axes 0, 1    1               mean, variance 1e-5
 * group_norm          all but axis 0, cut  1               mean, variance 1e-5
 * mvn                 all but axes 0, 1    1               mean, variance 1e-9, outside
 * mvn_across_channels all but axis 0       1               mean, variance 1e-9, outside
 * layer_norm          the last axis        the same        mean, variance 1e-5
 * rms_norm            the last axis        the same        RMS            1e-6
 * l2_norm             the last axis        the same        L2             1e-12, as a floor
 *
 * All have momentum 0.1 and no activation. Batch norm trains unless its statistics are given. */
NORMKIT_API normkit_op normkit_batch_norm(void);
NORMKIT_API normkit_op normkit_instance_norm(void);
NORMKIT_API normkit_op normkit_group_norm(int64_t groups);
NORMKIT_API normkit_op normkit_mvn(void);
NORMKIT_API normkit_op normkit_mvn_across_channels(void);
NORMKIT_API normkit_op normkit_layer_norm(void);
NORMKIT_API normkit_op normkit_rms_norm(void);
NORMKIT_API normkit_op normkit_l2_norm(void);
/* `op` with `axes` as both its axes and its parameter axes. Layer norm over the last two axes is
 * normkit_over(normkit_layer_norm(), normkit_last_axes(2)). */
NORMKIT_API normkit_op normkit_over(normkit_op op, normkit_axes axes);

/* The number of groups that `op` makes of `x`, or -1 if `op` or x's shape is wrong. Groups are
 * numbered row-major over the kept axes, axis 1 counting as kept, of extent `groups`, if cut. So
 * group norm makes N * op.groups of them. */
NORMKIT_API int64_t normkit_group_count(normkit_op op, normkit_view x);
/* Contiguous views of `data`, shaped as x's parameter axes and as its kept axes. If `op` or x's
 * shape is wrong, their rank is -1, which a verb refuses. */
NORMKIT_VIEW_API normkit_view normkit_parameter_view(const void *data, normkit_dtype dtype,
                                                     normkit_op op, normkit_view x);
NORMKIT_VIEW_API normkit_view normkit_statistic_view(const void *data, normkit_dtype dtype,
                                                     normkit_op op, normkit_view x);

/* ---- Statistics ----------------------------------------------------------------------------- */

/* All that forward learns of a group, with no loss of accuracy. With unit = 2^exponent,
 *
 *     mean               = (mean_hi + mean_lo) * unit            (0 for RMS and L2)
 *     sum((x - mean)^2)  = (squares_hi + squares_lo) * unit^2
 *
 * Records from RMS or L2 serve only those two; others serve any method.
 * All zeros is the group of no elements. The layout is fixed, so records may be stored or sent. */
typedef struct normkit_moments {
    double count;
    double mean_hi, mean_lo;
    double squares_hi, squares_lo;
    double exponent; /* A whole number, and 0 unless f64 data would overflow or underflow. */
} normkit_moments;

/* What backward sums over a group, with g = gamma * dy and xhat = (x - mean) * rstd. Each sum is
 * hi + lo, so that merging many parts loses nothing. The layout is fixed. */
typedef struct normkit_sums {
    double g_hi, g_lo;
    double g_xhat_hi, g_xhat_lo;
} normkit_sums;

/* Records as an argument: a contiguous f64 matrix with one row for each group. */
NORMKIT_VIEW_API normkit_view normkit_moments_view(const normkit_moments *moments, int64_t count);
NORMKIT_VIEW_API normkit_view normkit_sums_view(const normkit_sums *sums, int64_t count);

/* Merge part[i], taken over other elements of the same group, into total[i], for i < count. */
NORMKIT_API void normkit_merge_moments(normkit_moments *total, const normkit_moments *part,
                                       int64_t count);
NORMKIT_API void normkit_merge_sums(normkit_sums *total, const normkit_sums *part, int64_t count);

/* Statistics as arguments. An input is `moments` alone, or `mean` with one of `var` and `rstd`
 * (RMS and L2 take no mean; mean-only takes nothing else). Any of the four may be an output:
 * RMS and L2 give a mean of 0, and a group of no elements has a mean and var of 0. */
typedef struct normkit_statistics {
    normkit_view mean;
    normkit_view var; /* As normkit_method defines it: biased, and without eps. */
    normkit_view rstd;
    normkit_view moments;
} normkit_statistics;

/* ---- Context -------------------------------------------------------------------------------- */

/* Calls task(work, i) once for each i < count, in any order and on any threads, and returns when
 * all have returned and their writes are visible. Tasks never wait for one another. A verb may call
 * it several times or never, always from the calling thread, and `count` may exceed the threads. */
typedef void (*normkit_task)(void *work, int64_t index);
typedef void (*normkit_executor)(void *pool, int64_t count, normkit_task task, void *work);

/* How a call runs. A NULL context, or a zero field, asks for the default. No field changes a bit
 * of the result. Calls that run at once may share a context only if it has no workspace and no
 * message. A workspace must overlap no tensor, and holds nothing between calls. A build with no
 * heap needs one wherever the verb's query gives more than 0. */
typedef struct normkit_context {
    size_t size; /* sizeof(normkit_context). 0 is refused, with no message. */
    /* The most to use, up to normkit_default_threads(). Under GCC's OpenMP, a number between 1 and
     * that ends the pool's other threads, as any smaller team does, so leave it 0 where the host
     * uses OpenMP too. With an executor, how many threads it has: 64 if 0. */
    int32_t threads;
    int32_t check_only; /* 1: refuse what the call would refuse, but touch no tensor. Else 0. */
    normkit_executor executor; /* By default OpenMP, or the calling thread where that is absent. */
    void *pool;                /* Passed to the executor. */
    void *workspace;           /* Scratch memory, of any alignment. With it nothing is allocated. */
    size_t workspace_size;     /* Refused if less than the verb's workspace query gives. */
    char *message;             /* Receives the reason for a refusal, or "" on success. */
    size_t message_size;       /* A longer message is cut. NORMKIT_MESSAGE_SIZE holds any. */
} normkit_context;

#define NORMKIT_MESSAGE_SIZE 512
/* The most stack that a call, or one of its tasks, uses in an optimized build. A library built with
 * NORMKIT_STACK_KIB may use less, and its CMake targets and pkg-config file define this to match;
 * defining it yourself changes nothing. */
#ifndef NORMKIT_STACK_BYTES
#define NORMKIT_STACK_BYTES (48 * 1024)
#endif

/* ---- Forward and backward ------------------------------------------------------------------- *
 *
 * Zero an argument struct, set `size` to its sizeof, and fill in what you have. An older, shorter
 * struct lacks its last views. Bytes past this version's struct must be zero. So too the context.
 *
 * Shapes are never guessed from sizes:
 *   - *Data* has x's shape. An input may broadcast with strides of 0.
 *   - A *parameter* is a scalar (rank 0), or has the shape of x's parameter axes in ascending
 *     order, or has x's rank with each extent 1 or x's. A gradient has its parameter's shape.
 *   - A *statistic* has the shape of x's kept axes, or x's rank with extent 1 along the axes that a
 *     group spans. One that is given or running may also be shared between groups: a scalar, of
 *     extent 1 along kept axes, or shaped as the parameter axes where those are all kept.
 *     Where axis 1 is cut, its extent here is `groups`: (N, G) or (N, G, 1, 1), and with one group
 *     also (N).
 *
 * Parameters and statistics have any strides and floating-point type. In forward, x, y, residual,
 * skip, gate, gamma, beta and a given mean, var or rstd may be quantized instead.
 *
 * An output may be exactly the same view as an input where its comment says so. Other overlap is
 * refused where it is cheap to see, and otherwise undefined. docs/layers.md lists every refusal. */

typedef struct normkit_forward_args {
    size_t size;    /* sizeof(normkit_forward_args) */
    normkit_view x; /* Data, of rank 1 or more. */
    /* Data out; may be x, residual, skip or gate. Absent, the call only measures, for `saved` or a
     * running statistic. */
    normkit_view y;
    normkit_view gamma; /* Parameter. Absent, the scale is 1. */
    normkit_view beta;  /* Parameter. Absent, the shift is 0. */

    normkit_statistics given; /* In: used in place of measuring x. */
    normkit_statistics saved; /* Out: what was measured, or what given moments amount to. */
    /* Statistics, in and out, each optional: updated from what was measured or from given moments.
     * Groups that share one are averaged, leaving out those with no elements. Only a var about a
     * measured mean gains the factor n / (n - 1), and not where n is 1. The two must be shared
     * between the same groups. Refused with a given mean, var or rstd. */
    normkit_view running_mean;
    normkit_view running_var;

    /* Data added to x first. The sum is formed in f32 (f64 if either is f64), then rounded to the
     * type of `sum`, else to that of x (f32 if x is quantized). */
    normkit_view residual;
    /* Data out, floating-point: x + residual, unmasked. Needs residual; may be x or residual. */
    normkit_view sum;
    normkit_view skip; /* Data added just before the activation. */
    /* NORMKIT_BOOL, of x's rank with each extent 1 or x's. Where it is false, an element stays out
     * of the statistics and its y is 0, whatever the other inputs hold there. */
    normkit_view mask;

    /* Data. silu(gate) multiplies y, after the activation. With NORMKIT_GATE_FIRST it multiplies
     * x + residual instead, in f32 (f64 if either is), and the product is what is normalized. */
    normkit_view gate;
    /* Statistic out, in f32: each group's largest |y| over the largest value of y's type, so that
     * y is q * y_scale. y must be s8 or an 8-bit float, with a scale of 1 and a zero point of 0.
     * A group of zeros has the scale 0, and one with a NaN or an infinity the scale NaN. */
    normkit_view y_scale;
} normkit_forward_args;

/* Bits of normkit_backward_args.accumulate. */
enum {
    NORMKIT_ACCUMULATE_DX = 1 << 0,
    NORMKIT_ACCUMULATE_DGAMMA = 1 << 1,
    NORMKIT_ACCUMULATE_DBETA = 1 << 2,
    NORMKIT_ACCUMULATE_DSKIP = 1 << 3,
    NORMKIT_ACCUMULATE_DGATE = 1 << 4
};

/* Pass the operation and inputs that forward had, dy, and the gradients that you want. */
typedef struct normkit_backward_args {
    size_t size;         /* sizeof(normkit_backward_args) */
    uint32_t accumulate; /* The gradients to add to. The others are overwritten. */
    uint32_t reserved;   /* Must be 0. */
    normkit_view x;      /* Data. If forward stored a `sum`, pass that, and no residual. */
    normkit_view dy;     /* Data. */
    /* Data out, the residual's gradient too. Unless accumulated, may be dy or dsum. */
    normkit_view dx;
    normkit_view gamma;  /* Parameters, as in forward. */
    normkit_view beta;   /* Matters only with an activation, for dgate, and from y. */
    normkit_view dgamma; /* Parameters out. Either may be asked for without its parameter. */
    normkit_view dbeta;

    /* At most one of these, in one form; with neither, x is measured again. Moments that were
     * merged from parts of x are `saved` here, though forward took them as `given`. */
    normkit_statistics given; /* Constants, as at inference: dx = rstd * gamma * dy. */
    normkit_statistics saved; /* Measured from x. The accuracy bounds need `moments`. */

    normkit_view residual; /* Data, as in forward, unless x is the stored sum. */
    normkit_view dsum;     /* Data: the gradient of the stored `sum`, added to dx, masked or not. */
    normkit_view skip;     /* Matters only with an activation, and for dgate. */
    /* Data out: dy back through gate, activation and mask. Unless accumulated, may be dy if dx
     * is not. */
    normkit_view dskip;
    normkit_view mask; /* As in forward. Where it is false, dy is ignored and dx gets only dsum. */

    /* Data, in place of x, which then need not be kept: xhat is (y - beta) / gamma, and 0 where
     * gamma is 0. It needs `saved` unless it is mean-only, though the mean may be left out, and a
     * call with no residual, skip, gate or activation. */
    normkit_view y;

    /* For groups that span several calls, each with the merged saved.moments. First ask each part
     * for `partial_sums` and its share of dgamma and dbeta. Then merge the sums, and pass them as
     * `total_sums` when asking each part for dx; without them, dx sees only that part's dy. */
    normkit_view partial_sums; /* Out, from normkit_sums_view. */
    normkit_view total_sums;   /* In, likewise. */

    normkit_view gate;  /* Data, as in forward. */
    normkit_view dgate; /* Data out. Needs gate. */
} normkit_backward_args;

NORMKIT_API normkit_status normkit_forward(normkit_op op, const normkit_forward_args *args,
                                           const normkit_context *context);
NORMKIT_API normkit_status normkit_backward(normkit_op op, const normkit_backward_args *args,
                                            const normkit_context *context);

/* Set *bytes to the workspace that the verb needs, which may be 0. It depends on the operation and
 * on which views are present, with their types, shapes and strides; a smaller tensor may need more.
 * It does not depend on the data pointers, which may be NULL, the threads or the instruction set.
 * It may change between builds and versions. The context serves only for its message. */
NORMKIT_API normkit_status normkit_forward_workspace(normkit_op op,
                                                     const normkit_forward_args *args,
                                                     size_t *bytes, const normkit_context *context);
NORMKIT_API normkit_status normkit_backward_workspace(normkit_op op,
                                                      const normkit_backward_args *args,
                                                      size_t *bytes,
                                                      const normkit_context *context);

/* ---- Prepared calls ------------------------------------------------------------------------- *
 *
 * A verb checks and plans at each call, which outweighs the work on a few rows. Preparation does
 * that once, and a run then takes only the pointers. docs/prepared.md has an example. */

/* One prepared call. It holds no pointer to a tensor or to itself, and there is nothing to release.
 * It may be copied, and run by many threads at once. It means nothing to another process, other
 * than a forked child, so it cannot be stored. Zeroed, it is a call that every run refuses. */
typedef struct normkit_prepared {
    union {
        unsigned char bytes[8192];
        int64_t alignment;
    } opaque;
} normkit_prepared;

/* Bits of a preparation's flags. */
enum {
    /* Runs may be split into parts. NORMKIT_UNSUPPORTED where an output is collected after all
     * groups are done: dgamma, dbeta, or a running statistic that groups share. */
    NORMKIT_PREPARE_IN_PARTS = 1 << 0
};

/* Refuses what the verb would, except that the views' data pointers are ignored and may be NULL.
 * The extent of x's axis 0 is the most *rows* that a run may have. The context serves only for its
 * message. After a refusal, *prepared is a call that every run refuses. */
NORMKIT_API normkit_status normkit_prepare_forward(normkit_prepared *prepared, normkit_op op,
                                                   const normkit_forward_args *args, uint32_t flags,
                                                   const normkit_context *context);
NORMKIT_API normkit_status normkit_prepare_backward(normkit_prepared *prepared, normkit_op op,
                                                    const normkit_backward_args *args,
                                                    uint32_t flags, const normkit_context *context);

/* The bytes of workspace that serve every run, whatever its rows; 0 for a refused preparation. A
 * call that could not be prepared with NORMKIT_PREPARE_IN_PARTS needs them. Any other runs without
 * a workspace, though large groups and wide channels-last rows are faster with one. */
NORMKIT_API size_t normkit_prepared_workspace(const normkit_prepared *prepared);

/* The `data` of a normkit_statistics that is read, and of one that is written. */
typedef struct normkit_statistics_pointers {
    const void *mean, *var, *rstd, *moments;
} normkit_statistics_pointers;

typedef struct normkit_statistics_outputs {
    void *mean, *var, *rstd, *moments;
} normkit_statistics_outputs;

/* The `data` of each view that was prepared, under the view's name. All others must be NULL. These
 * two structs carry their size, and grow, as the argument structs do. */
typedef struct normkit_forward_pointers {
    size_t size; /* sizeof(normkit_forward_pointers) */
    const void *x;
    void *y;
    const void *gamma, *beta;
    normkit_statistics_pointers given;
    normkit_statistics_outputs saved;
    void *running_mean, *running_var;
    const void *residual;
    void *sum;
    const void *skip, *mask, *gate;
    void *y_scale;
} normkit_forward_pointers;

typedef struct normkit_backward_pointers {
    size_t size; /* sizeof(normkit_backward_pointers) */
    const void *x, *dy;
    void *dx;
    const void *gamma, *beta;
    void *dgamma, *dbeta;
    normkit_statistics_pointers given, saved;
    const void *residual, *dsum, *skip;
    void *dskip;
    const void *mask, *y;
    void *partial_sums;
    const void *total_sums, *gate;
    void *dgate;
} normkit_backward_pointers;

/* Gives the bits of the verb, called with each view cut to its first `rows` along x's axis 0.
 * `rows` may be less than was prepared, even 0, if axis 0 is kept, or in forward with a given mean,
 * var or rstd and no y_scale. With 0 rows only dgamma and dbeta need pointers.
 *
 * It does part number `part` of `parts`, so 0 of 1 is the whole call. Parts that are given the same
 * pointers and rows may run at once or in any order, never wait, and together do the whole call.
 * One of several parts runs on the calling thread, and uses no workspace.
 *
 * A run never allocates. It stays on the calling thread unless the context has an executor, or
 * `threads` above 1. It refuses a missing, misaligned or unexpected pointer, but does not look for
 * overlap: an output may be exactly the same view as an input where the verb allows that, and other
 * overlap is undefined. */
NORMKIT_API normkit_status normkit_run_forward(const normkit_prepared *prepared,
                                               const normkit_forward_pointers *pointers,
                                               int64_t rows, int32_t part, int32_t parts,
                                               const normkit_context *context);
NORMKIT_API normkit_status normkit_run_backward(const normkit_prepared *prepared,
                                                const normkit_backward_pointers *pointers,
                                                int64_t rows, int32_t part, int32_t parts,
                                                const normkit_context *context);

/* ---- Folding -------------------------------------------------------------------------------- */

/* A convolution or linear layer with C output channels, and the inference batch norm after it.
 * All are floating-point. weights and folded_weights have one shape, and the rest are vectors of
 * length C. Only bias, gamma and beta are optional. */
typedef struct normkit_fold_args {
    size_t size;          /* sizeof(normkit_fold_args) */
    int32_t channel_axis; /* The weights' axis of output channels: 0 for OIHW, -1 for HWIO. */
    int32_t reserved;     /* Must be 0. */
    normkit_view weights;
    normkit_view bias;
    normkit_view folded_weights; /* Out: weights * rstd * gamma. May be weights. */
    normkit_view folded_bias;    /* Out: (bias - mean) * rstd * gamma + beta. May be bias. */
    normkit_view gamma;
    normkit_view beta;
    normkit_statistics given; /* mean, with one of var and rstd. */
} normkit_fold_args;

/* Makes one layer of the two. `op` is the batch norm, with NORMKIT_MEAN_VARIANCE, one group and no
 * activation. It gives eps, eps_mode and NORMKIT_GAMMA_PLUS_ONE; its axes are not used. Needs no
 * workspace. */
NORMKIT_API normkit_status normkit_fold_batch_norm(normkit_op op, const normkit_fold_args *args,
                                                   const normkit_context *context);

/* ---- Local response normalization ----------------------------------------------------------- *
 *
 *     y = x / (k + alpha / n * sum(x^2))^beta
 *
 * The sum is over a *window* of n places around each element. Places outside x hold 0, and count
 * toward n. docs/lrn.md has the gradient, the error bounds and other frameworks' settings. */

/* Bits of normkit_lrn_op.flags. */
enum {
    /* A window of even size has its extra place after the element, as in ONNX and cuDNN. Without
     * this it is before, as in PyTorch. */
    NORMKIT_LRN_EXTRA_AFTER = 1 << 0
};

typedef struct normkit_lrn_op {
    normkit_axes axes; /* The one, two or three axes that a window spans. */
    /* Its size along each, so that n is a power of this. From 1 to 512, 25 or 7, for one, two or
     * three axes; to 256, 15 or 5 where NORMKIT_STACK_BYTES is below its default. */
    int64_t window_size;
    double alpha; /* Finite, 0 or more. */
    double beta;  /* 0 to 100. */
    double k;     /* Finite, 0 or more. ONNX and TensorFlow call it the bias. */
    uint32_t flags;
    uint32_t reserved[7]; /* Must be 0. */
} normkit_lrn_op;

/* Windows along axis 1, and along all axes but 0 and 1. Both have alpha 1e-4, beta 0.75 and k 1. */
NORMKIT_API normkit_lrn_op normkit_lrn_across_channels(int64_t window_size);
NORMKIT_API normkit_lrn_op normkit_lrn_within_channel(int64_t window_size);

/* The views of a call have one shape and one floating-point type, and any strides. The output may
 * not overlap an input, so neither verb works in place. */
typedef struct normkit_lrn_forward_args {
    size_t size; /* sizeof(normkit_lrn_forward_args) */
    normkit_view x;
    normkit_view y; /* Out. */
} normkit_lrn_forward_args;

typedef struct normkit_lrn_backward_args {
    size_t size; /* sizeof(normkit_lrn_backward_args) */
    normkit_view x;
    normkit_view dy;
    normkit_view dx; /* Out. */
} normkit_lrn_backward_args;

/* Neither allocates or needs a workspace, and forward saves nothing for backward. */
NORMKIT_API normkit_status normkit_lrn_forward(normkit_lrn_op op,
                                               const normkit_lrn_forward_args *args,
                                               const normkit_context *context);
NORMKIT_API normkit_status normkit_lrn_backward(normkit_lrn_op op,
                                                const normkit_lrn_backward_args *args,
                                                const normkit_context *context);

/* ---- This build ----------------------------------------------------------------------------- */

/* The library's version, as "major.minor.patch". */
NORMKIT_API const char *normkit_version(void);
/* The instruction set in use: "portable", "avx2", "avx512", "neon" or "simd128". It is the best
 * that the build and the CPU have, unless the environment variable NORMKIT_ISA names a lower one
 * before the first call. There, "avx512" leaves out the BF16 extension, which can change the last
 * bits of bf16 results. */
NORMKIT_API const char *normkit_isa(void);
/* The threads that a call from here would use by default. */
NORMKIT_API int32_t normkit_default_threads(void);

#ifdef __cplusplus
}
#endif

#endif
