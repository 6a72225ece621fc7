/* Holds the collective verbs to the oracle for one process that has everything.
 *
 * Every rank makes the whole scenario, passes its own shard, and then gathers the others' outputs.
 */
#include "apart.h"
#include "world.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RANKS = 16 };

static int cut_axis;
static int64_t edges[MOST_RANKS + 1];

/* Uneven, and often with empty shards. */
static void cut_at_random(int axis, int64_t extent) {
    rng r = rng_of(case_seed(), MOST_RANKS);
    cut_axis = axis;
    for (int i = 1; i < rank_count; i++) {
        int64_t left = extent - edges[i - 1], most = 2 * left / (rank_count - i + 1);
        edges[i] = edges[i - 1] + (random_chance(&r, 20) ? 0 : random_below(&r, (int)most + 1));
    }
    edges[rank_count] = extent;
}

/* A dense copy of the view that `owner` has. */
static tensor fetch(normkit_view view, int owner) {
    tensor copy = tensor_make(laid_out(view, DENSE, 0), ALIGNED, 0);
    copy_elements(&copy.view, &view);
    int bytes = (int)(element_count(&view) * (int64_t)element_size(view.dtype));
    MPI_Bcast(copy.view.data, bytes, MPI_BYTE, owner, MPI_COMM_WORLD);
    return copy;
}

static void gather_shards(normkit_view whole) {
    for (int owner = 0; whole.dtype && owner < rank_count; owner++) {
        normkit_view shard = slice(whole, cut_axis, edges[owner], edges[owner + 1]);
        tensor copy = fetch(shard, owner);
        copy_elements(&shard, &copy.view);
        tensor_free(&copy);
    }
}

static void expect_same_everywhere(const char *name, normkit_view view) {
    if (!view.dtype) return;
    tensor first = fetch(view, 0);
    if (first_difference(&view, &first.view) >= 0) fail("%s differs from rank 0's", name);
    tensor_free(&first);
}

static void add_up_shares(normkit_view gradient) {
    int count = (int)element_count(&gradient);
    wide *totals = allocate(count, sizeof *totals);
    for (cursor c = first_of(&gradient); !c.done; advance(&c))
        totals[c.number] = load(&gradient, c.offset);
    MPI_Allreduce(MPI_IN_PLACE, totals, count, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (cursor c = first_of(&gradient); !c.done; advance(&c))
        store(&gradient, c.offset, (double)totals[c.number]);
    free(totals);
}

static normkit_forward_args forward_shard(normkit_op op, const normkit_forward_args *whole) {
    return forward_part(op, whole, cut_axis, edges[this_rank], edges[this_rank + 1]);
}

static normkit_backward_args backward_shard(normkit_op op, const normkit_backward_args *whole) {
    return backward_part(op, whole, cut_axis, edges[this_rank], edges[this_rank + 1]);
}

static normkit_status forward(normkit_op op, const normkit_forward_args *whole,
                              const normkit_context *context) {
    normkit_forward_args shard = forward_shard(op, whole);
    normkit_status status = normkit_mpi_forward(op, &shard, MPI_COMM_WORLD, context);
    gather_shards(whole->y);
    gather_shards(whole->sum);
    expect_same_everywhere("saved.moments", shard.saved.moments);
    expect_same_everywhere("saved.mean", shard.saved.mean);
    expect_same_everywhere("saved.var", shard.saved.var);
    expect_same_everywhere("saved.rstd", shard.saved.rstd);
    expect_same_everywhere("running_mean", shard.running_mean);
    expect_same_everywhere("running_var", shard.running_var);
    return status;
}

static normkit_status backward(normkit_op op, const normkit_backward_args *whole,
                               const normkit_context *context) {
    geometry g = geometry_of(op, whole->dy);
    normkit_view gradients[] = {parameter_at_rank(&g, whole->dgamma),
                                parameter_at_rank(&g, whole->dbeta)};
    /* Where ranks hold copies, only one may count what the gradient held before. */
    for (int i = 0; i < COUNT_OF(gradients); i++)
        if (gradients[i].dtype && gradients[i].shape[cut_axis] == 1 && this_rank)
            fill(&gradients[i], 0);
    normkit_backward_args shard = backward_shard(op, whole);
    normkit_status status = normkit_mpi_backward(op, &shard, MPI_COMM_WORLD, context);
    gather_shards(whole->dx);
    gather_shards(whole->dskip);
    gather_shards(whole->dgate);
    for (int i = 0; i < COUNT_OF(gradients); i++) {
        if (gradients[i].dtype && gradients[i].shape[cut_axis] == 1)
            add_up_shares(gradients[i]);
        else
            gather_shards(gradients[i]);
    }
    return status;
}

static normkit_status forward_workspace(normkit_op op, const normkit_forward_args *whole,
                                        size_t *bytes, const normkit_context *context) {
    normkit_forward_args shard = forward_shard(op, whole);
    return normkit_mpi_forward_workspace(op, &shard, bytes, context);
}

static normkit_status backward_workspace(normkit_op op, const normkit_backward_args *whole,
                                         size_t *bytes, const normkit_context *context) {
    normkit_backward_args shard = backward_shard(op, whole);
    return normkit_mpi_backward_workspace(op, &shard, bytes, context);
}

static const backend sharded = {forward, backward, forward_workspace, backward_workspace};

/* Four stretches of a group, with means far apart against their spread. */
static double in_steps(site *at, const void *height) {
    double step = floor(4 * (double)at->position / (double)at->group_size);
    return *(const double *)height * (1 + step * step) + random_bell(&at->r);
}

static void check_cut(scenario s, int axis, double step_height) {
    /* Shares are added up in the gradients, where a narrow type would round each. */
    if (s.operands[DGAMMA].dtype) s.operands[DGAMMA].dtype = NORMKIT_F64;
    if (s.operands[DBETA].dtype) s.operands[DBETA].dtype = NORMKIT_F64;
    s.apart = false;
    /* Each rank would have scales of its own. */
    s.operands[SUMS].dtype = s.operands[Y_SCALE].dtype = NORMKIT_ABSENT;
    cut_at_random(axis, s.shape[axis]);
    describe_scenario(&s);
    fixture *f = fixture_make(&s);
    if (step_height > 0) fill_groups(f, X, in_steps, &step_height);
    check_fixture(&sharded, f);
    fixture_free(f);
}

static void check_named_layers(void) {
    static const struct {
        layer kind;
        int axis;
        int64_t shape[4];
    } cuts[] = {{BATCH, 0, {9, 5, 6, 7}},     {BATCH, 0, {1, 3, 1, 1}},   {BATCH, 0, {0, 3, 2, 2}},
                {BATCH, 0, {7, 256, 1, 2}},   {BATCH, 0, {7, 513, 1, 2}}, {BATCH, 0, {4, 0, 2, 2}},
                {INSTANCE, 2, {2, 3, 19, 8}}, {GROUP, 2, {2, 6, 13, 5}},  {MVN, 3, {2, 3, 5, 21}},
                {LAYER, 3, {3, 10, 10, 37}},  {RMS, 3, {2, 1, 3, 4100}}};
    static const normkit_dtype dtypes[] = {NORMKIT_F32, NORMKIT_F64, NORMKIT_BF16};
    static const double step_heights[] = {0, 1e6};
    for (int i = 0; i < COUNT_OF(cuts); i++)
        for (int dtype = 0; dtype < COUNT_OF(dtypes); dtype++)
            for (layout order = DENSE; order <= CHANNELS_LAST; order++)
                for (int height = 0; height < COUNT_OF(step_heights); height++)
                    if (next_case())
                        check_cut(
                            training_scenario(cuts[i].kind, dtypes[dtype], order, 4, cuts[i].shape),
                            cuts[i].axis, step_heights[height]);
}

/* The longest axis that groups span whole, or -1. */
static int axis_to_cut(const scenario *s) {
    unsigned kept = scenario_geometry(s).kept;
    int best = -1;
    for (int axis = 0; axis < s->rank; axis++)
        if (!(kept >> axis & 1) && (best < 0 || s->shape[axis] > s->shape[best])) best = axis;
    return best;
}

static void check_cross_product(void) {
    for (int64_t number = 0; number < scaled(400); number++) {
        if (!next_case()) continue;
        scenario s = random_scenario(number % 50 == 49 ? 60000 : 1 + number * 37 % 2000);
        int axis = axis_to_cut(&s);
        bool recalled = s.recall == FROM_MOMENTS && s.operands[SAVED_MOMENTS].dtype;
        bool given = s.operands[GIVEN_MEAN].dtype || s.operands[GIVEN_VAR].dtype ||
                     s.operands[GIVEN_RSTD].dtype || s.operands[GIVEN_MOMENTS].dtype;
        if (!recalled && !given) s.operands[DY].dtype = NORMKIT_ABSENT;
        if (axis >= 0) check_cut(s, axis, 0);
    }
}

int main(int argc, char **argv) {
    start_world(argc, argv);
    if (EXPECT(rank_count <= MOST_RANKS)) {
        check_named_layers();
        check_cross_product();
    }
    MPI_Finalize();
    return finish_tests();
}
