/* Local response normalization against its oracle, and the other promises. */
#include "executors.h"
#include "geometry.h"
#include "harness.h"
#include "lrn/oracle.h"
#include "tensor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum values { ORDINARY, SPARSE, ONE_SCALE, ALL_SCALES, LOSSY, KINDS_OF_VALUES } values;
enum { X, DY, Y, DX, TENSORS };

typedef struct lrn_case {
    normkit_lrn_op op;
    normkit_view shape; /* With the type. */
    layout layouts[TENSORS];
    values x_values, dy_values;
    rng random;
} lrn_case;

static double random_scale(rng *r, normkit_dtype type) {
    int top = ilogb(largest_of(type)), bottom = ilogb((double)(2 * half_ulp(type, 1)));
    bottom += 1 - top;
    return ldexp(1, bottom + random_below(r, top - bottom));
}

static void fill(const normkit_view *view, values kind, rng *r) {
    double scale = kind == ONE_SCALE ? random_scale(r, view->dtype) : ldexp(1, random_below(r, 9));
    /* Beside a 1, each square is just under half of its last place, so every addition loses. */
    double lost = sqrt(0.999 * (double)unit_of(compute_type(view->dtype)));
    for (cursor c = first_of(view); !c.done; advance(&c)) {
        double value = random_bell(r) * (kind == ALL_SCALES ? random_scale(r, view->dtype) : scale);
        if (kind == SPARSE && random_chance(r, 70)) value = 0;
        if (kind == LOSSY) value = scale * (random_chance(r, 10) ? 1 : lost);
        store(view, c.offset, value);
    }
}

static void draw_settings(normkit_lrn_op *op, rng *r) {
    static const double betas[] = {0, 0.5, 1, 2, 5, 100};
    if (random_chance(r, 50)) op->flags = NORMKIT_LRN_EXTRA_AFTER;
    if (random_chance(r, 70)) op->alpha = ldexp(1 + random_fraction(r), 4 - random_below(r, 16));
    if (random_chance(r, 50)) op->k = ldexp(1 + random_fraction(r), 2 - random_below(r, 30));
    if (random_chance(r, 40)) op->beta = 3 * random_fraction(r);
    if (random_chance(r, 15)) op->beta = betas[random_below(r, COUNT_OF(betas))];
    if (random_chance(r, 10)) op->k = 0;
    if (random_chance(r, 3)) op->alpha = 0;
    if (random_chance(r, 8)) op->k = random_scale(r, NORMKIT_F32 + random_below(r, 2));
    if (random_chance(r, 8)) op->alpha = random_scale(r, NORMKIT_F32 + random_below(r, 2));
}

/* Shares about `elements` out between the axes, unevenly. */
static normkit_view draw_shape(rng *r, normkit_dtype type, int rank, int64_t elements) {
    int64_t shape[NORMKIT_MAX_RANK];
    int first = random_below(r, rank);
    for (int i = 0; i < rank; i++) {
        int64_t limit = (int64_t)pow((double)elements, fmin(1, 2. / (rank - i)));
        int64_t extent = i == rank - 1 ? elements : random_magnitude(r, limit);
        shape[(first + i) % rank] = extent;
        elements /= extent;
    }
    return normkit_contiguous(NULL, type, rank, shape);
}

/* Extreme values cost the square of the window's places in backward, so they get small cases. */
static lrn_case draw_case(int64_t work) {
    lrn_case c = {.random = rng_of(case_seed(), 0)};
    rng *r = &c.random;
    int rank = random_chance(r, 50) ? 4 : 1 + random_below(r, NORMKIT_MAX_RANK), axes = 1;
    c.op = normkit_lrn_across_channels(1);
    if (rank > 2 && rank < 6 && random_chance(r, 40)) {
        c.op = normkit_lrn_within_channel(1);
        axes = rank - 2;
    } else if (rank == 1 || random_chance(r, 30)) {
        int32_t listed[3], first = random_below(r, rank), step = rank > 4 ? 2 : 1;
        axes = 1 + random_below(r, rank < 3 ? rank : 3);
        for (int i = 0; i < axes; i++) listed[i] = (first + i * step) % rank - i % 2 * rank;
        c.op.axes = normkit_axes_of(axes, listed);
    }
    c.op.window_size =
        random_chance(r, 80) ? 1 + random_below(r, 5) : random_magnitude(r, largest_window(axes));
    double places = pow((double)c.op.window_size, axes);
    if (random_chance(r, 40)) {
        draw_settings(&c.op, r);
        c.x_values = random_below(r, KINDS_OF_VALUES);
        c.dy_values = random_below(r, KINDS_OF_VALUES);
        places *= places;
    } else {
        c.op.alpha = 1;
        c.op.beta = random_chance(r, 50) ? 0.75 : 2 * random_fraction(r);
        c.op.flags = random_below(r, 2) * NORMKIT_LRN_EXTRA_AFTER;
        c.x_values = random_chance(r, 20) ? LOSSY : random_below(r, 2);
    }
    normkit_dtype type = random_chance(r, 30) ? NORMKIT_F32 : NORMKIT_F32 + random_below(r, 4);
    c.shape = draw_shape(r, type, rank,
                         8 + random_magnitude(r, 1 + (int64_t)((double)work / (places + 8))));
    int common = random_below(r, random_chance(r, 60) ? 2 : BROADCAST);
    for (int i = 0; i < TENSORS; i++)
        c.layouts[i] = random_chance(r, 85) ? common : random_below(r, i < Y ? LAYOUTS : BROADCAST);
    return c;
}

static void describe(const lrn_case *c) {
    char shape[NORMKIT_MAX_RANK * 22] = "", axes[NORMKIT_MAX_RANK * 12] = "";
    for (int i = 0; i < c->shape.rank; i++)
        sprintf(shape + strlen(shape), " %lld", (long long)c->shape.shape[i]);
    for (int i = 0; i < c->op.axes.count; i++)
        sprintf(axes + strlen(axes), " %d", (int)c->op.axes.axis[i]);
    describe_case("%s%s, window %d on%s%s, flags %d, alpha %g, beta %g, k %g, values %d and %d, "
                  "%s %s %s %s",
                  normkit_dtype_name(c->shape.dtype), shape, (int)c->op.window_size,
                  c->op.axes.complement ? " all but" : "", axes, (int)c->op.flags, c->op.alpha,
                  c->op.beta, c->op.k, c->x_values, c->dy_values, layout_names[c->layouts[X]],
                  layout_names[c->layouts[DY]], layout_names[c->layouts[Y]],
                  layout_names[c->layouts[DX]]);
}

static void make_tensors(tensor *t, lrn_case *c) {
    for (int i = 0; i < TENSORS; i++)
        t[i] = tensor_make(laid_out(c->shape, c->layouts[i], case_seed()),
                           random_below(&c->random, PLACEMENTS), random_below(&c->random, 16));
}

static void run(normkit_lrn_op op, const normkit_view *views, const normkit_context *context) {
    normkit_lrn_forward_args forward = {sizeof forward, views[X], views[Y]};
    normkit_lrn_backward_args backward = {sizeof backward, views[X], views[DY], views[DX]};
    EXPECT(normkit_lrn_forward(op, &forward, context) == NORMKIT_OK);
    EXPECT(normkit_lrn_backward(op, &backward, context) == NORMKIT_OK);
}

static void run_whole(const lrn_case *c, const tensor *t, const normkit_context *context) {
    run(c->op, (normkit_view[]){t[X].view, t[DY].view, t[Y].view, t[DX].view}, context);
}

static bool spans_batch(const lrn_case *c) {
    bool listed = false;
    for (int i = 0; i < c->op.axes.count; i++) listed |= c->op.axes.axis[i] % c->shape.rank == 0;
    return listed != c->op.axes.complement;
}

/* Other addresses, many tasks in another order, and then one sample without its batch. */
static void check_reproducible(lrn_case *c, const tensor *first, const tensor *again) {
    normkit_context context = {.size = sizeof context,
                               .threads = 2 + random_below(&c->random, 30),
                               .executor = run_last_first};
    for (int round = 0; round < 2; round++) {
        normkit_view views[TENSORS];
        int64_t batch = c->shape.shape[0];
        for (int i = 0; i < TENSORS; i++)
            views[i] = round ? slice(again[i].view, 0, batch - 1, batch) : again[i].view;
        if (round && spans_batch(c)) break;
        run(c->op, views, &context);
        EXPECT(first_difference(&first[Y].view, &again[Y].view) < 0);
        EXPECT(first_difference(&first[DX].view, &again[DX].view) < 0);
    }
}

static void check_accurate(const lrn_case *c, const tensor *t) {
    estimate *y = allocate(element_count(&c->shape), sizeof *y);
    estimate *dx = allocate(element_count(&c->shape), sizeof *dx);
    if (lrn_oracle(c->op, &t[X].view, &t[DY].view, y, dx)) {
        compare("lrn y", c->shape.dtype, &t[Y].view, y);
        compare("lrn dx", c->shape.dtype, &t[DX].view, dx);
    } else {
        skip_case("long double is too narrow");
    }
    free(y);
    free(dx);
}

/* The oracle says which elements a NaN or an infinity reaches. The others keep their bits. */
static void check_contained(lrn_case *c, const tensor *clean, const tensor *spoiled) {
    static const double strays[] = {NAN, INFINITY, -INFINITY};
    const normkit_view *input = &spoiled[random_below(&c->random, 2)].view;
    int64_t index[NORMKIT_MAX_RANK];
    for (int axis = 0; axis < input->rank; axis++)
        index[axis] = random_below(&c->random, (int)input->shape[axis]);
    store(input, offset_of(input, index), strays[random_below(&c->random, COUNT_OF(strays))]);
    run_whole(c, spoiled, NULL);
    check_accurate(c, spoiled);
    for (int i = Y; i <= DX; i++) {
        const normkit_view *before = &clean[i].view, *after = &spoiled[i].view;
        int64_t changed = 0;
        for (cursor at = first_of(after); !at.done; advance(&at))
            changed +=
                !isnan(load(after, at.offset)) && load(after, at.offset) != load(before, at.offset);
        EXPECT(changed == 0);
    }
}

static void check(lrn_case *c) {
    describe(c);
    tensor first[TENSORS], again[TENSORS];
    make_tensors(first, c);
    make_tensors(again, c);
    fill(&first[X].view, c->x_values, &c->random);
    fill(&first[DY].view, c->dy_values, &c->random);
    for (int i = X; i <= DY; i++) copy_elements(&again[i].view, &first[i].view);

    run_whole(c, first, &(normkit_context){.size = sizeof(normkit_context), .threads = 1});
    for (int i = X; i <= DY; i++) EXPECT(first_difference(&first[i].view, &again[i].view) < 0);
    check_accurate(c, first);
    check_reproducible(c, first, again);
    if (random_chance(&c->random, 30)) check_contained(c, first, again);
    for (int i = 0; i < TENSORS; i++) {
        EXPECT(padding_intact(&first[i]) && padding_intact(&again[i]));
        tensor_free(&first[i]);
        tensor_free(&again[i]);
    }
}

/* Shapes that are cut into several slabs along each dim, and the largest windows, which leave a
 * slab the least room. */
static void check_large(int axes, bool largest, layout kind, normkit_dtype type) {
    static const int64_t shapes[][3][5] = {
        {{2, 7, 2500}, {1, 35, 7, 61}, {1, 3, 6, 17, 41}},
        {{1, 530, 5}, {1, 3, 27, 29}, {1, 2, 8, 9, 10}},
    };
    lrn_case c = {.op = axes == 1 ? normkit_lrn_across_channels(5) : normkit_lrn_within_channel(4),
                  .shape = normkit_contiguous(NULL, type, axes + 2, shapes[largest][axes - 1]),
                  .layouts = {kind, kind, kind, kind},
                  .random = rng_of(case_seed(), 0)};
    c.op.alpha = 1;
    if (largest) c.op.window_size = largest_window(axes);
    check(&c);
}

/* The oracle's gradient is the slope of its own y. */
static void check_oracle(void) {
    describe_case("the oracle's finite differences");
    enum { COUNT = 20 };
    float x[COUNT], dy[COUNT];
    rng r = rng_of(case_seed(), 0);
    for (int i = 0; i < COUNT; i++) {
        x[i] = (float)(round(64 * random_bell(&r)) / 64);
        dy[i] = (float)random_bell(&r);
    }
    normkit_view xs = normkit_nchw(x, NORMKIT_F32, 1, 1, 4, 5), dys = xs;
    dys.data = dy;
    normkit_lrn_op op = normkit_lrn_within_channel(4);
    op.alpha = 3;
    estimate y[COUNT], dx[COUNT], unused[COUNT];
    EXPECT(lrn_oracle(op, &xs, &dys, y, dx));
    for (int j = 0; j < COUNT; j++) {
        const float step = 0x1p-14F, middle = x[j];
        wide rise = 0;
        for (int side = -1; side <= 1; side += 2) {
            x[j] = middle + (float)side * step;
            lrn_oracle(op, &xs, &dys, y, unused);
            for (int i = 0; i < COUNT; i++) rise += side * y[i].value * dy[i];
        }
        x[j] = middle;
        EXPECT(fabsl(rise / (2 * step) - dx[j].value) < 1e-7);
    }
}

/* With alpha = n, beta = 1/2 and k = 0, y is x over its window's length. */
static void check_even_windows(void) {
    describe_case("even windows, by hand");
    static const double x[] = {3, 4, 3}, wanted[][3] = {{1, 0.8, 0.6}, {0.6, 0.8, 1}};
    normkit_lrn_op op = normkit_lrn_across_channels(2);
    op.alpha = 2, op.beta = 0.5, op.k = 0;
    for (int after = 0; after < 2; after++) {
        double y[3] = {0};
        op.flags = after ? NORMKIT_LRN_EXTRA_AFTER : 0;
        normkit_lrn_forward_args args = {sizeof args, normkit_matrix(x, NORMKIT_F64, 1, 3),
                                         normkit_matrix(y, NORMKIT_F64, 1, 3)};
        EXPECT(normkit_lrn_forward(op, &args, NULL) == NORMKIT_OK);
        for (int i = 0; i < 3; i++) EXPECT(fabs(y[i] - wanted[after][i]) < 1e-15);
    }
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) check_oracle();
    if (next_case()) check_even_windows();
    for (int i = 0; i < 24; i++)
        if (next_sampled_case())
            check_large(1 + i % 3, i / 3 % 2, i / 6 % 2, i / 12 ? NORMKIT_F64 : NORMKIT_F32);
    for (int64_t i = 0; i < scaled(500); i++) {
        if (!next_case()) continue;
        lrn_case c = draw_case(i % 10 ? 40000 : 1000000);
        check(&c);
    }
    return finish_tests();
}
