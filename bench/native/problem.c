/* Makes a case's tensors, and fills its inputs. */
#include "problem.h"

#include "elements.h"
#include "lines.h"

#include <stdio.h>
#include <stdlib.h>

enum { PAGE = 4096, MALLOC_HEADER = 16 };

/* Of each PERIOD pixels, padding zeroes the second half and a mask drops the last quarter. It is no
 * multiple of a vector, as real lengths are not. */
enum { PERIOD = 100 };

/* The step of s8 and u8, whose range of -4 to 4 then holds both x and y. */
static const double QUANTUM = 1.0 / 32;

/* Uniform in [-1, 1), from Knuth's MMIX generator. */
static inline float noise(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (float)(int32_t)(*state >> 40) * 0x1p-23F - 1;
}

/* Groups differ in mean and spread, and dy leans on x, so that a wrong axis or a term left out
 * fails the check. */
static void fill_line(const bench_problem *problem, const line *at, uint64_t *state) {
    const normkit_view x = problem->tensor[BENCH_X], dy = problem->tensor[BENCH_DY];
    const normkit_view residual = problem->tensor[BENCH_RESIDUAL];
    const unsigned options = problem->spec.options;
    const track in_x = elements_of(at, &x), in_dy = elements_of(at, &dy);
    const track in_residual = elements_of(at, &residual), pixels = pixels_of(at);
    const track groups = first_groups_of(at, &problem->spec), channels = channels_of(at);
    for (int64_t i = 0; i < at->length; i++) {
        int64_t group = nth(groups, i) + problem->run_of_channel[nth(channels, i)];
        float reach = 1 + (float)(group & 3) / 4, spread = noise(state) * reach;
        float value = spread + (float)(group & 7) / 8 - 0.3F;
        if (options & BENCH_OFFSET) value = spread + (float)(3 + group % 5) * reach / sqrtf(3);
        if (options & BENCH_AFTER_RELU) value = fmaxf(value, 0);
        bool padding = options & BENCH_PADDED && nth(pixels, i) % PERIOD >= PERIOD / 2;
        store(&x, nth(in_x, i), padding ? 0 : value);
        if (dy.data) store(&dy, nth(in_dy, i), noise(state) + spread / 2 + 0.25F);
        if (residual.data) store(&residual, nth(in_residual, i), padding ? 0 : noise(state));
    }
}

static void fill_inputs(const bench_problem *problem) {
    const bench_case *spec = &problem->spec;
    const normkit_view *tensor = problem->tensor;
    uint64_t state = 1;
    for (line at = first_line(spec); at.sample < spec->shape[0]; next_line(&at))
        fill_line(problem, &at, &state);
    uint8_t *mask = tensor[BENCH_MASK].data;
    for (int64_t pixel = 0; mask && pixel < bench_elements(spec) / spec->shape[1]; pixel++)
        mask[pixel] = pixel % PERIOD < PERIOD * 3 / 4;
    for (int which = BENCH_GAMMA; which <= BENCH_VAR; which++) {
        bool scales =
            which == BENCH_VAR || (which == BENCH_GAMMA && !(spec->options & BENCH_PLUS_ONE));
        /* Multiples of 1/64 survive a conversion to a 16-bit type. */
        for (int64_t c = 0; tensor[which].data && c < spec->shape[1]; c++)
            store(&tensor[which], c, (float)scales + roundf(noise(&state) * 32) / 64);
    }
}

static bool has_tensor(const bench_case *spec, bench_tensor which) {
    bool backward = spec->phase == BENCH_BACKWARD, scaled = spec->layer != BENCH_MVN;
    bool shifted = scaled && spec->layer != BENCH_RMS;
    switch (which) {
    case BENCH_DY: return backward;
    case BENCH_RESIDUAL:
    case BENCH_SUM: return spec->options & BENCH_RESIDUAL_AND_SUM;
    case BENCH_MASK: return spec->options & BENCH_MASKED;
    case BENCH_GAMMA: return scaled;
    case BENCH_BETA: return shifted;
    case BENCH_MEAN:
    case BENCH_VAR: return spec->layer == BENCH_BATCH;
    case BENCH_DGAMMA: return backward && scaled;
    case BENCH_DBETA: return backward && shifted;
    default: return true;
    }
}

static normkit_view data_view(const bench_case *spec, bench_tensor which) {
    bool transposed = (which == BENCH_X && spec->options & BENCH_X_TRANSPOSED) ||
                      (which == BENCH_DY && spec->options & BENCH_DY_TRANSPOSED);
    normkit_view view = spec->channels_last != transposed
                            ? normkit_channels_last(NULL, spec->dtype, spec->rank, spec->shape)
                            : normkit_contiguous(NULL, spec->dtype, spec->rank, spec->shape);
    if (transposed && spec->rank == 2) {
        view.strides[0] = 1;
        view.strides[1] = spec->shape[0];
    }
    if (which == BENCH_DY && spec->options & BENCH_DY_BROADCAST)
        memset(view.strides, 0, sizeof view.strides);
    if (!bench_is_quantized(spec->dtype)) return view;
    return normkit_quantized(view, QUANTUM, spec->dtype == NORMKIT_U8 ? 128 : 0);
}

/* With no data yet. */
static normkit_view view_of(const bench_case *spec, bench_tensor which) {
    if (which <= BENCH_OUTPUT) return data_view(spec, which);
    if (which == BENCH_MASK) {
        bench_case pixels = *spec;
        pixels.shape[1] = 1;
        return normkit_contiguous(NULL, NORMKIT_BOOL, pixels.rank, pixels.shape);
    }
    bool statistic = which == BENCH_MEAN || which == BENCH_VAR;
    bool as_x = spec->dtype == NORMKIT_F64 || (spec->options & BENCH_TYPED_GAMMA && !statistic);
    return normkit_vector(NULL, as_x ? spec->dtype : NORMKIT_F32, spec->shape[1]);
}

static size_t bytes_of(const normkit_view *view) {
    int64_t last = 0;
    for (int32_t axis = 0; axis < view->rank; axis++)
        last += (view->shape[axis] - 1) * view->strides[axis];
    return (size_t)(last + 1) * normkit_dtype_size(view->dtype);
}

static bool allocate_tensor(bench_problem *problem, bench_tensor which) {
    normkit_view view = view_of(&problem->spec, which);
    size_t lead = (size_t)problem->spec.misalignment * normkit_dtype_size(view.dtype);
    if (problem->spec.options & BENCH_FROM_MALLOC) lead += MALLOC_HEADER;
    char *memory = aligned_alloc(PAGE, (lead + bytes_of(&view) + PAGE - 1) / PAGE * PAGE);
    if (!memory) return false;
    view.data = memory + lead;
    problem->memory[which] = memory;
    problem->tensor[which] = view;
    return true;
}

void bench_clear_outputs(const bench_problem *problem) {
    static const bench_tensor outputs[] = {BENCH_SUM, BENCH_OUTPUT, BENCH_DGAMMA, BENCH_DBETA};
    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++) {
        const normkit_view *view = &problem->tensor[outputs[i]];
        if (view->data) memset(view->data, 0xff, bytes_of(view));
    }
}

static int64_t group_count(const bench_case *spec) {
    if (spec->layer >= BENCH_LAYER) return bench_elements(spec) / spec->shape[1];
    return spec->runs * (spec->layer == BENCH_BATCH ? 1 : spec->shape[0]);
}

bench_problem *bench_open_problem(const bench_case *spec) {
    bench_problem *problem = calloc(1, sizeof *problem);
    if (!problem) return NULL;
    problem->spec = *spec;
    problem->eps = spec->layer == BENCH_MVN ? 1e-9 : spec->layer == BENCH_RMS ? 1e-6 : 1e-5;
    problem->groups = group_count(spec);
    problem->run_of_channel = calloc((size_t)spec->shape[1], sizeof *problem->run_of_channel);
    bool allocated = problem->run_of_channel;
    for (bench_tensor which = 0; allocated && which < BENCH_TENSORS; which++)
        allocated = !has_tensor(spec, which) || allocate_tensor(problem, which);
    if (!allocated) {
        bench_close_problem(problem);
        return NULL;
    }
    for (int64_t c = 0; c < spec->shape[1]; c++)
        problem->run_of_channel[c] = c / (spec->shape[1] / spec->runs);
    fill_inputs(problem);
    bench_clear_outputs(problem);
    return problem;
}

bench_problem *bench_open_row(const char *row) {
    bench_case spec;
    const char *fault = bench_parse_case(row, &spec);
    if (fault) fprintf(stderr, "%s: %s\n", spec.name, fault);
    return fault ? NULL : bench_open_problem(&spec);
}

void bench_close_problem(bench_problem *problem) {
    if (!problem) return;
    for (int which = 0; which < BENCH_TENSORS; which++) free(problem->memory[which]);
    free(problem->run_of_channel);
    free(problem);
}

const normkit_view *bench_view(const bench_problem *problem, bench_tensor tensor) {
    return problem->tensor[tensor].data ? &problem->tensor[tensor] : NULL;
}

double bench_eps(const bench_problem *problem) { return problem->eps; }
