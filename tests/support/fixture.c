/* Makes a scenario's tensors, fills them, and arranges them as arguments. */
#include "fixture.h"

#include "harness.h"

#include <math.h>
#include <stdlib.h>

const normkit_view *view_of(const fixture *f, role r) { return &f->tensors[r].view; }

/* ---- Shapes --------------------------------------------------------------------------------- */

static normkit_view shape_in_form(const geometry *g, operand o, const normkit_view *fullest,
                                  unsigned usual_axes) {
    normkit_view view = {.dtype = o.dtype};
    unsigned axes = o.form == USUAL ? usual_axes : o.form == AS_PARAMETERS ? g->parameter_axes : 0;
    for (int axis = 0; axis < fullest->rank; axis++) {
        if (o.form == FULL_RANK) {
            view.shape[view.rank++] = o.shared_axes >> axis & 1 ? 1 : fullest->shape[axis];
        } else if (axes >> axis & 1) {
            view.shape[view.rank++] = fullest->shape[axis];
        }
    }
    return view;
}

static normkit_view shape_of(const geometry *g, role r, operand o) {
    switch (r) {
    case GAMMA:
    case BETA:
    case DGAMMA:
    case DBETA: return shape_in_form(g, o, &g->parameter, g->parameter_axes);
    case GIVEN_MEAN:
    case GIVEN_VAR:
    case GIVEN_RSTD:
    case Y_SCALE:
    case SAVED_MEAN:
    case SAVED_VAR:
    case SAVED_RSTD:
    case RUNNING_MEAN:
    case RUNNING_VAR: return shape_in_form(g, o, &g->statistic, g->kept);
    case GIVEN_MOMENTS:
    case SAVED_MOMENTS: return normkit_moments_view(NULL, g->group_count);
    case SUMS: return normkit_sums_view(NULL, g->group_count);
    default: return shape_in_form(g, o, &g->x, ~0U);
    }
}

/* Steps are fine enough to resolve the data, and coarse enough that only some of it saturates. */
static void choose_quantization(const scenario *s, role r, normkit_view *view) {
    rng stream = rng_of(s->seed, r);
    double size = r == GIVEN_VAR ? s->spread * s->spread : r == GIVEN_RSTD ? 1 / s->spread : 1;
    if (r == X || r == RESIDUAL || r == GIVEN_MEAN) size = s->spread + fabs(s->center) / 3;
    view->scale = size * (view->dtype == NORMKIT_S16 ? 1.7e-4 : 0.031);
    /* A sum with a residual has one right value only if both terms are exact in f32. */
    if (s->operands[RESIDUAL].dtype && r != Y) view->scale = ldexp(1, ilogb(view->scale));
    if (is_f8(view->dtype)) return;
    int levels = (int)(largest_of(view->dtype) - lowest_of(view->dtype));
    view->zero_point = (int)lowest_of(view->dtype) + levels / 4 + random_below(&stream, levels / 2);
}

static normkit_view outline_of(const fixture *f, role r) {
    const scenario *s = &f->scenario;
    role model = s->overwrites[r] ? s->overwrites[r] : r;
    operand o = s->operands[model];
    normkit_view view = laid_out(shape_of(&f->geometry, model, o), o.layout, s->seed);
    if (r == Y && s->operands[Y_SCALE].dtype)
        view.scale = 1;
    else if (is_quantized(o.dtype))
        choose_quantization(s, model, &view);
    return view;
}

/* ---- Values --------------------------------------------------------------------------------- */

void fill(const normkit_view *view, double value) {
    for (cursor c = first_of(view); view->dtype && !c.done; advance(&c))
        store(view, c.offset, value);
}

void multiply(const normkit_view *view, double factor) {
    for (cursor c = first_of(view); view->dtype && !c.done; advance(&c))
        store(view, c.offset, (double)load(view, c.offset) * factor);
}

static void fill_bell(const fixture *f, role r, double center, double spread) {
    const normkit_view *view = view_of(f, r);
    rng stream = rng_of(f->scenario.seed, r);
    for (cursor c = first_of(view); view->dtype && !c.done; advance(&c)) {
        store(view, c.offset, center + spread * random_bell(&stream));
    }
}

double huge_in_odd_groups(site *at, const void *unused) {
    (void)unused;
    return (double)(at->position % 7 - 2) * (at->group % 2 ? 0x1p100 : 1);
}

void fill_groups(const fixture *f, role r, double (*value_at)(site *at, const void *settings),
                 const void *settings) {
    const normkit_view *view = view_of(f, r);
    stretched numbers = stretch_numbers(view, f->geometry.statistic);
    int64_t *filled = allocate(f->geometry.group_count, sizeof *filled);
    site at = {.group_size = f->geometry.group_size, .r = rng_of(f->scenario.seed, r)};
    for (cursor c = first_of(view); !c.done; advance(&c)) {
        at.group = stretched_offset(&numbers, c.index);
        at.position = filled[at.group]++;
        store(view, c.offset, value_at(&at, settings));
    }
    free(filled);
}

/* Neighbouring groups, which may share a vector, need different paths. */
static double mixed_value(site *at, const void *settings) {
    const scenario *s = settings;
    normkit_dtype dtype = s->operands[X].dtype;
    double huge = dtype == NORMKIT_F64 ? 1e250 : dtype == NORMKIT_F16 ? 1e4 : 1e30;
    double bell = random_bell(&at->r);
    rng group = rng_of(s->seed, (uint64_t)(ROLES + at->group));
    switch (random_below(&group, 8)) {
    case 0: return 1000 + 16 * (double)half_ulp(dtype, 1000) * bell;
    case 1: return 1234.567 * random_bell(&group);
    case 2: return huge * bell;
    case 3: return bell / huge;
    case 4: return at->position == 0 ? 3e4 : bell;
    case 5: return 0;
    default: return bell;
    }
}

static void fill_given_moments(const fixture *f) {
    const scenario *s = &f->scenario;
    normkit_moments *moments = view_of(f, GIVEN_MOMENTS)->data;
    rng stream = rng_of(s->seed, GIVEN_MOMENTS);
    for (int64_t i = 0; moments && i < f->geometry.group_count; i++) {
        int exponent =
            s->operands[X].dtype == NORMKIT_F64 ? 40 * (random_below(&stream, 3) - 1) : 0;
        double count = (double)(1 + random_magnitude(&stream, 1000));
        double mean =
            s->op.method <= NORMKIT_MEAN_ONLY ? s->center + s->spread * random_bell(&stream) : 0;
        double squares = count * s->spread * s->spread * (1 + random_bell(&stream) / 4);
        mean = ldexp(mean, -exponent);
        squares = ldexp(squares, -2 * exponent);
        moments[i] =
            (normkit_moments){count, mean, mean * 0x1p-56, squares, squares * 0x1p-56, exponent};
    }
}

/* Either scattered, or the valid starts of sequences, some of which are empty. */
static void fill_mask(const fixture *f) {
    const normkit_view *mask = view_of(f, MASK);
    rng stream = rng_of(f->scenario.seed, MASK);
    bool scattered = random_chance(&stream, 50);
    int last = mask->rank - 1;
    while (last > 0 && mask->shape[last] == 1) last--;
    int length = 0;
    for (cursor c = first_of(mask); !c.done; advance(&c)) {
        if (c.index[last] == 0) length = random_below(&stream, (int)mask->shape[last] + 1);
        bool valid = scattered ? random_chance(&stream, 70) : c.index[last] < length;
        store(mask, c.offset, valid ? 1 + random_below(&stream, 255) : 0);
    }
}

static void poison_masked(const fixture *f, role r) {
    const normkit_view *view = view_of(f, r);
    if (!view->dtype || f->scenario.operands[r].layout == BROADCAST) return;
    stretched mask = stretch(view, *view_of(f, MASK));
    for (cursor c = first_of(view); !c.done; advance(&c)) {
        if (stretched_load(&mask, c.index, 1) == 0) store(view, c.offset, NAN);
    }
}

static void fill_inputs(const fixture *f) {
    const scenario *s = &f->scenario;
    if (s->mixed) {
        fill_groups(f, X, mixed_value, s);
    } else {
        fill_bell(f, X, s->center, s->spread);
    }
    fill_bell(f, RESIDUAL, 0, s->spread);
    fill_bell(f, SKIP, 0, 1);
    fill_bell(f, GATE, 0, s->gate_spread != 0 ? s->gate_spread : 2);
    fill_bell(f, DY, 0.25, 1);
    fill_bell(f, DSUM, 0, 1);
    fill_bell(f, GAMMA, 0.5, 1);
    fill_bell(f, BETA, 0, 1);
    fill_bell(f, GIVEN_MEAN, s->center, s->spread / 4);
    fill_bell(f, GIVEN_VAR, s->spread * s->spread, s->spread * s->spread / 4);
    fill_bell(f, GIVEN_RSTD, 1 / s->spread, 1 / s->spread / 4);
    fill_given_moments(f);
    fill_bell(f, RUNNING_MEAN, 0, 1);
    fill_bell(f, RUNNING_VAR, 1, 0.25);
    if (s->accumulate & NORMKIT_ACCUMULATE_DX) fill_bell(f, DX, 0, 1);
    if (s->accumulate & NORMKIT_ACCUMULATE_DGAMMA) fill_bell(f, DGAMMA, 0, 1);
    if (s->accumulate & NORMKIT_ACCUMULATE_DBETA) fill_bell(f, DBETA, 0, 1);
    if (s->accumulate & NORMKIT_ACCUMULATE_DSKIP) fill_bell(f, DSKIP, 0, 1);
    if (s->accumulate & NORMKIT_ACCUMULATE_DGATE) fill_bell(f, DGATE, 0, 1);
    if (!s->operands[MASK].dtype) return;
    fill_mask(f);
    for (role r = X; r <= DY; r++) poison_masked(f, r);
}

fixture *fixture_outline(const scenario *s) {
    fixture *f = allocate(1, sizeof *f);
    f->scenario = *s;
    f->geometry = scenario_geometry(s);
    for (role r = X; r < ROLES; r++) {
        if (s->operands[r].dtype) f->tensors[r].view = outline_of(f, r);
    }
    return f;
}

fixture *fixture_make(const scenario *s) {
    fixture *f = fixture_outline(s);
    for (role r = X; r < ROLES; r++) {
        if (s->operands[r].dtype) f->tensors[r] = tensor_make(*view_of(f, r), s->placement, (int)r);
    }
    fill_inputs(f);
    return f;
}

fixture *fixture_of_deep_calls(int threads) {
    scenario s =
        training_scenario(BATCH, NORMKIT_F32, CHANNELS_LAST, 4, (const int64_t[]){8, 32, 24, 24});
    s.op.activation = normkit_activation_of(NORMKIT_GELU);
    s.operands[DY] = (operand){.dtype = NORMKIT_F16};
    s.recall = MEASURE_AGAIN;
    s.threads = threads;
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    store(view_of(f, GAMMA), 0, 1e38);
    return f;
}

void fixture_free(fixture *f) {
    for (role r = X; r < ROLES; r++) tensor_free(&f->tensors[r]);
    free(f);
}

/* ---- Arguments ------------------------------------------------------------------------------ */

/* An input, or the output from `first` to `last` that overwrites it. */
static normkit_view input_of(const fixture *f, role input, role first, role last) {
    for (role r = first; r <= last; r++) {
        if (f->scenario.overwrites[r] == input) return *view_of(f, r);
    }
    return *view_of(f, input);
}

static normkit_statistics statistics_from(const fixture *f, role mean) {
    const tensor *t = &f->tensors[mean];
    return (normkit_statistics){t[0].view, t[1].view, t[2].view, t[3].view};
}

normkit_forward_args forward_args_of(const fixture *f) {
    return (normkit_forward_args){.size = sizeof(normkit_forward_args),
                                  .x = input_of(f, X, Y, SUM),
                                  .y = *view_of(f, Y),
                                  .gamma = *view_of(f, GAMMA),
                                  .beta = *view_of(f, BETA),
                                  .given = statistics_from(f, GIVEN_MEAN),
                                  .saved = statistics_from(f, SAVED_MEAN),
                                  .running_mean = *view_of(f, RUNNING_MEAN),
                                  .running_var = *view_of(f, RUNNING_VAR),
                                  .residual = input_of(f, RESIDUAL, Y, SUM),
                                  .sum = *view_of(f, SUM),
                                  .skip = input_of(f, SKIP, Y, SUM),
                                  .mask = *view_of(f, MASK),
                                  .gate = input_of(f, GATE, Y, SUM),
                                  .y_scale = *view_of(f, Y_SCALE)};
}

static normkit_statistics recalled(const fixture *f) {
    const scenario *s = &f->scenario;
    normkit_statistics saved = {0};
    if (s->recall == MEASURE_AGAIN || s->operands[GIVEN_MOMENTS].dtype) return saved;
    if (s->recall == FROM_MOMENTS)
        return (normkit_statistics){.moments = *view_of(f, SAVED_MOMENTS)};
    if (s->op.method <= NORMKIT_MEAN_ONLY) saved.mean = *view_of(f, SAVED_MEAN);
    if (s->op.method == NORMKIT_MEAN_ONLY) return saved;
    if (s->from_y && s->seed % 2) saved.mean = (normkit_view){0};
    if (s->recall == FROM_VAR) saved.var = *view_of(f, SAVED_VAR);
    if (s->recall == FROM_RSTD) saved.rstd = *view_of(f, SAVED_RSTD);
    return saved;
}

normkit_backward_args backward_args_of(const fixture *f) {
    const scenario *s = &f->scenario;
    return (normkit_backward_args){.size = sizeof(normkit_backward_args),
                                   .accumulate = s->accumulate,
                                   .x = *view_of(f, s->from_y     ? NO_ROLE
                                                    : s->from_sum ? SUM
                                                                  : X),
                                   .dy = input_of(f, DY, DX, DSKIP),
                                   .dx = *view_of(f, DX),
                                   .gamma = *view_of(f, GAMMA),
                                   .beta = *view_of(f, BETA),
                                   .dgamma = *view_of(f, DGAMMA),
                                   .dbeta = *view_of(f, DBETA),
                                   .given = statistics_from(f, GIVEN_MEAN),
                                   .saved = recalled(f),
                                   .residual = *view_of(f, s->from_sum ? NO_ROLE : RESIDUAL),
                                   .dsum = input_of(f, DSUM, DX, DSKIP),
                                   .skip = *view_of(f, SKIP),
                                   .dskip = *view_of(f, DSKIP),
                                   .mask = *view_of(f, MASK),
                                   .y = *view_of(f, s->from_y ? Y : NO_ROLE),
                                   .partial_sums = *view_of(f, SUMS),
                                   .gate = *view_of(f, GATE),
                                   .dgate = *view_of(f, DGATE)};
}
