/* The route's choices, and what must hold of them at any size. No kernel runs. */
#include "cuda/route.h"
#include "training_call.h"

extern "C" {
#include "harness.h"
}

#include <utility>

using namespace normkit;

namespace {

struct Routes {
    Route forward, backward;
};

Routes routes_of(normkit_op op, normkit_view x, bool gated = false) {
    TrainingCall training(op, x);
    if (gated) training.forward.gate = training.backward.gate = training.backward.dgate = x;
    normkit_context context{};
    plan forward, backward;
    if (!EXPECT(!normkit_plan_forward(&forward, &op, &training.forward, false, &context) &&
                !normkit_plan_backward(&backward, &op, &training.backward, false, &context)))
        return {};
    return {route_of(forward), route_of(backward)};
}

Routes layer_norm_of(normkit_dtype dtype, int64_t rows, int64_t width) {
    return routes_of(normkit_layer_norm(), dense(dtype, {rows, width}));
}

normkit_view nhwc(int64_t n, int64_t side, int64_t c) {
    return normkit_nhwc(nullptr, NORMKIT_BF16, n, side, side, c);
}

void check_teams_grow_with_rows() {
    EXPECT(layer_norm_of(NORMKIT_BF16, 1000, 96).forward.rows.team == 4);
    EXPECT(layer_norm_of(NORMKIT_BF16, 1000, 768).forward.rows.team == 32);
    EXPECT(layer_norm_of(NORMKIT_BF16, 1000, 5120).backward.rows.team == 160);
}

/* The limits that docs/cuda.md gives. */
void check_widest_rows() {
    auto takes_rows = [](const Route &route) { return route.loop == Loop::ROWS; };
    EXPECT(takes_rows(layer_norm_of(NORMKIT_BF16, 64, 9216).forward));
    EXPECT(!takes_rows(layer_norm_of(NORMKIT_BF16, 64, 9224).forward));
    EXPECT(takes_rows(layer_norm_of(NORMKIT_BF16, 64, 12288).backward));
    EXPECT(!takes_rows(layer_norm_of(NORMKIT_BF16, 64, 12296).backward));
    for (auto [dtype, widest] : {std::pair{NORMKIT_BF16, 8192}, {NORMKIT_F32, 6144}}) {
        Routes gated = routes_of(normkit_rms_norm(), dense(dtype, {64, widest}), true);
        EXPECT(takes_rows(gated.forward) && takes_rows(gated.backward));
        gated = routes_of(normkit_rms_norm(), dense(dtype, {64, widest + 8}), true);
        EXPECT(!takes_rows(gated.backward));
    }
    for (int64_t width : {8192, 8196}) {
        Routes f32 = layer_norm_of(NORMKIT_F32, 64, width);
        EXPECT(takes_rows(f32.forward) == (width == 8192));
        EXPECT(takes_rows(f32.backward) == (width == 8192));
    }
}

void check_rows_that_stay_on_chip() {
    constexpr int64_t WIDEST = 23 * BLOCK * PACK_BYTES / 2;
    Route widest = layer_norm_of(NORMKIT_BF16, 64, WIDEST).forward;
    EXPECT(widest.measures_whole && widest.workspace.size == 0 && widest.main.buffers == 1);
    EXPECT(!layer_norm_of(NORMKIT_BF16, 64, WIDEST + 1).forward.measures_whole);
    EXPECT(layer_norm_of(NORMKIT_F32, 64, 11264).backward.sums_whole);
    EXPECT(!layer_norm_of(NORMKIT_F32, 64, 11265).backward.sums_whole);
}

void check_choice_of_loop() {
    Routes batch = routes_of(normkit_batch_norm(), nhwc(32, 56, 64));
    EXPECT(batch.forward.main.columns && batch.forward.main.splits > 100);
    EXPECT(!batch.backward.parameter_pass);

    Routes group = routes_of(normkit_group_norm(32), nhwc(2, 64, 320));
    EXPECT(group.forward.main.columns && group.forward.main.extents[CELL_INNER] == 320);
    EXPECT(!group.backward.parameter_pass);

    Routes planes = routes_of(normkit_group_norm(32), dense(NORMKIT_F32, {2, 320, 32, 32}));
    EXPECT(!planes.forward.main.columns && planes.forward.measures_whole);
    EXPECT(!planes.backward.parameter_pass);

    auto planes_of = [](int64_t batch, int64_t side) {
        return routes_of(normkit_batch_norm(), dense(NORMKIT_F32, {batch, 64, side, side}));
    };
    EXPECT(planes_of(64, 7).forward.main.columns);
    EXPECT(!planes_of(8, 7).forward.main.columns && !planes_of(64, 8).forward.main.columns);

    Route layer = layer_norm_of(NORMKIT_F32, 4096, 768).backward;
    EXPECT(layer.loop == Loop::ROWS && layer.rows.tables == 1 && !layer.parameter_pass);
    for (const Route &apart : {layer_norm_of(NORMKIT_F64, 4096, 768).backward,
                               layer_norm_of(NORMKIT_F32, 4096, 16384).backward})
        EXPECT(apart.loop == Loop::PLANES && apart.parameter_pass && apart.parameters.columns);
}

/* An H100 runs 396 blocks of planes at once, or 264 of columns. */
void check_whole_waves() {
    auto fills = [](const Route &route, int64_t wave) {
        return (route.main.blocks - 1) % wave >= wave * 9 / 10;
    };
    for (int64_t batch : {16, 50, 128, 300}) {
        Routes planes = routes_of(normkit_batch_norm(), dense(NORMKIT_F32, {batch, 32, 112, 112}));
        Routes columns = routes_of(normkit_batch_norm(), nhwc(batch, 56, 256));
        EXPECT(fills(planes.forward, 396) && fills(planes.backward, 396));
        EXPECT(fills(columns.forward, 264) && fills(columns.backward, 264));
    }
    /* A pass that only writes may look at the batch even where samples stand apart. */
    for (int64_t batch : {1, 2, 4}) {
        Route route = routes_of(normkit_group_norm(32), nhwc(batch, 128, 256)).forward;
        EXPECT(route.measuring.blocks == 32 * batch && route.writing.blocks == 256);
    }
}

void check_more_than_32_bits() {
    Tiling tiling = layer_norm_of(NORMKIT_F16, 3, INT64_C(1) << 33).forward.main;
    EXPECT(tiling.steps == INT64_C(1) << 30 && tiling.blocks == INT64_C(3) << 16);
    tiling = layer_norm_of(NORMKIT_F16, INT64_C(1) << 32, 64).forward.main;
    EXPECT(tiling.strips == INT64_C(1) << 32 && tiling.blocks == INT64_C(1) << 26);
}

void check_sound(const Tiling &tiling) {
    if (tiling.team == 0 || tiling.splits == 0) return fail("the tiling is not set");
    int teams = BLOCK / tiling.team;
    EXPECT(teams * tiling.team == BLOCK);
    EXPECT(tiling.columns ? teams <= WARP && teams * tiling.lanes <= BLOCK : teams >= 1);
    EXPECT(tiling.members == tiling.team || tiling.members >= tiling.steps);
    EXPECT(tiling.shared.size <= MOST_SHARED_BYTES);
    EXPECT(tiling.splits * tiling.split_steps >= tiling.steps);
    EXPECT((tiling.splits - 1) * tiling.split_steps < tiling.steps);
    EXPECT(tiling.blocks / tiling.splits * teams >= tiling.strips);
    /* The f32 sums of 16-bit data are accurate only so far. */
    EXPECT(tiling.split_steps / tiling.team * tiling.lanes <= 512);
    EXPECT((tiling.buffers == 1) == (tiling.split_steps == tiling.run * tiling.team));
}

void check_sound(const Route &route, int64_t groups) {
    if (route.loop != Loop::ROWS) {
        check_sound(route.main);
        return check_sound(route.writing);
    }
    const Rows &rows = route.rows;
    EXPECT(rows.threads % WARP == 0 && rows.threads <= MOST_ROW_THREADS);
    EXPECT(rows.team * ROW_PACKS >= rows.packs && rows.shared.size <= MOST_SHARED_BYTES);
    EXPECT(rows.block_rows % rows.teams == 0 && rows.block_rows <= MOST_BLOCK_ROWS);
    EXPECT(rows.blocks * rows.block_rows >= groups);
    EXPECT((rows.blocks - 1) * rows.block_rows < groups);
}

bool sums_alike(const Tiling &a, const Tiling &b) {
    return a.columns == b.columns && a.team == b.team && a.run == b.run &&
           a.inner_steps == b.inner_steps && a.split_steps == b.split_steps;
}

bool sums_alike(const Route &a, const Route &b) {
    return a.loop == b.loop && a.rows.team == b.rows.team && sums_alike(a.main, b.main);
}

void check_random_shape() {
    rng r = rng_of(case_seed(), 0);
    int64_t shape[] = {1 + random_magnitude(&r, 63), 2 * random_magnitude(&r, 4096),
                       random_magnitude(&r, 1024), random_magnitude(&r, 2048)};
    const normkit_op ops[] = {normkit_batch_norm(), normkit_instance_norm(), normkit_group_norm(2),
                              normkit_layer_norm()};
    int kind = random_below(&r, 4);
    normkit_dtype dtype = NORMKIT_F32 + random_below(&r, 4);
    auto view_of = random_chance(&r, 50) ? normkit_contiguous : normkit_channels_last;
    Routes batch = routes_of(ops[kind], view_of(nullptr, dtype, 4, shape));
    int64_t groups = normkit_group_count(ops[kind], view_of(nullptr, dtype, 4, shape));
    check_sound(batch.forward, groups);
    check_sound(batch.backward, groups);
    if (batch.backward.parameter_pass) check_sound(batch.backward.parameters);
    if (kind == 0) return;
    shape[0] = 1;
    Routes alone = routes_of(ops[kind], view_of(nullptr, dtype, 4, shape));
    EXPECT(sums_alike(alone.forward, batch.forward));
    EXPECT(sums_alike(alone.backward, batch.backward));
}

} // namespace

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (auto check : {check_teams_grow_with_rows, check_widest_rows, check_rows_that_stay_on_chip,
                       check_choice_of_loop, check_whole_waves, check_more_than_32_bits}) {
        if (!next_case()) continue;
        describe_case("the route's choices");
        check();
    }
    for (int i = 0; i < 20000; i++) {
        if (!next_case()) continue;
        describe_case("a random shape");
        check_random_shape();
    }
    return finish_tests();
}
