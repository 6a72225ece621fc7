/* Deals a job's panels and chunks to tasks. */
#include "cpu/schedule.h"

#include "cpu/balance.h"
#include "cpu/threads.h"
#include "plan/rules.h"

enum { PANEL_HEADER = (sizeof(struct panel) + sizeof(double) - 1) / sizeof(double) };

/* Keeps a group's fields out of one cache set where a panel has a power of two of groups. */
enum { FIELD_GAP = 8 };

static int64_t shared_panel_doubles(const struct job *job) {
    const struct geometry *geometry = &job->geometry;
    return GROUP_FIELDS * (geometry->panel_groups + FIELD_GAP) +
           geometry->panel_groups * total_arrays(job) * geometry->chunks;
}

int64_t normkit_wave_doubles(const struct job *job) {
    if (!can_share_panels(job)) return 0;
    return wave_capacity(&job->geometry) * (PANEL_HEADER + shared_panel_doubles(job));
}

int64_t normkit_most_wave_doubles(const struct job *job) {
    if (!job->joins_panels) return normkit_wave_doubles(job);
    int64_t doubles = 0;
    struct job joined = *job;
    for (int lines = MAX_JOINED_LINES; lines >= MAX_LINES; lines /= 2) {
        normkit_cut_panels(&joined.geometry, job->plan, lines);
        doubles = most(doubles, normkit_wave_doubles(&joined));
    }
    return doubles;
}

/* Goes through the panels of a range of bands, in order. */
struct cursor {
    int64_t band, end_band;
    int64_t shared, end_shared;
    int64_t own, slot;
};

static bool next_panel(struct cursor *cursor, const struct job *job, struct panel *panel,
                       double *memory) {
    const struct geometry *geometry = &job->geometry;
    if (cursor->shared == cursor->end_shared) {
        if (cursor->band == cursor->end_band) return false;
        cursor->slot = geometry->bands > 1 ? cursor->band / geometry->own_panels : 0;
        cursor->own = cursor->band++ - cursor->slot * geometry->own_panels;
        cursor->shared = part_start(geometry->shared_panels, geometry->bands, cursor->slot);
        cursor->end_shared = part_start(geometry->shared_panels, geometry->bands, cursor->slot + 1);
    }
    panel->corner = (struct block){.index = {[OWN] = cursor->own, [SHARED] = cursor->shared++}};
    int64_t *index = panel->corner.index;
    if (geometry->kept_panels > 1) {
        enum space_name outer = geometry->kept_shared ? SHARED : OWN;
        index[KEPT] = index[outer] % geometry->kept_panels * geometry->panel_groups;
        index[outer] /= geometry->kept_panels;
    }
    int64_t groups = least(geometry->panel_groups, geometry->spaces[KEPT].extent - index[KEPT]);
    panel->band = cursor->slot;
    panel->groups = (struct groups){memory, groups + FIELD_GAP, groups};
    panel->totals = totals_in(job, memory + GROUP_FIELDS * panel->groups.pitch, groups);

    panel->shifted = panel->pivoted = panel->summed = false;
    panel->next = NULL;
    return true;
}

struct launch {
    const struct job *job;
    wave_pass *pass;
};

/* Runs the cursor's bands, over the chunks from `first` to `end`. Those are numbered through all
 * bands, `chunks_per_band` to each, or alike in each if that is 0.
 *
 * The panels share one memory: a panel is done with its totals before the next one's are summed. */
static void run_bands(const struct launch *launch, struct cursor cursor, int64_t first, int64_t end,
                      int64_t chunks_per_band) {
    const struct job *job = launch->job;
    _Alignas(64) double memory[GROUP_FIELDS * (MAX_JOINED_LINES + FIELD_GAP) + TOTALS_DOUBLES];
    struct panel pair[2];
    struct wave wave = {.job = job, .count = 1};
    bool more = next_panel(&cursor, job, pair, memory);
    for (int turn = 0; more; turn ^= 1) {
        struct panel *panel = wave.panels = &pair[turn], *next = &pair[!turn];
        int64_t earlier = cursor.own * chunks_per_band;
        more = next_panel(&cursor, job, next, memory);
        if (job->overlaps && more && next->groups.count == panel->groups.count) panel->next = next;
        wave.first_chunk = most(0, first - earlier);
        wave.end_chunk = least(job->geometry.chunks, end - earlier);
        launch->pass(&wave);
    }
    if (job->stream) job->kernels->common->fence();
}

static void run_whole_bands(const void *work, int64_t first, int64_t end) {
    run_bands(work, (struct cursor){.band = first, .end_band = end}, 0, MAX_PARTS, 0);
}

static void run_chunks_in_order(const void *work, int64_t first, int64_t end) {
    int64_t chunks = ((const struct launch *)work)->job->geometry.chunks;
    struct cursor cursor = {.band = first / chunks, .end_band = parts_of(end, chunks)};
    run_bands(work, cursor, first, end, chunks);
}

static void run_chunks_of_every_band(const void *work, int64_t first, int64_t end) {
    struct cursor cursor = {.end_band = band_count(&((const struct launch *)work)->job->geometry)};
    run_bands(work, cursor, first, end, 0);
}

static void run_shared_panels(const struct job *job, wave_pass *pass) {
    int64_t capacity = wave_capacity(&job->geometry);
    double *memory = (double *)job->wave_memory + capacity * PANEL_HEADER;
    struct wave wave = {job, job->wave_memory, 0, true, 0, job->geometry.chunks};
    struct cursor cursor = {.end_band = band_count(&job->geometry)};
    do {
        wave.count = 0;
        while (wave.count < capacity && next_panel(&cursor, job, &wave.panels[wave.count],
                                                   memory + wave.count * shared_panel_doubles(job)))
            wave.count++;
        if (wave.count) pass(&wave);
    } while (wave.count);
}

void normkit_run_waves(const struct job *job, wave_pass *pass) {
    /* Groups of no elements may be countless. */
    if (!job->geometry.units &&
        !has_any(job->plan, SAVED_STATISTICS | RUNNING_STATISTICS | BIT(PARTIAL_SUMS)))
        return;
    if (job->wave_memory) {
        run_shared_panels(job, pass);
        return;
    }
    int64_t chunks = job->geometry.chunks, count = band_count(&job->geometry);
    range_task *task = run_whole_bands;
    if (splits_freely(job) && chunks > 1) {
        task = would_interleave(job) ? run_chunks_of_every_band : run_chunks_in_order;
        count = would_interleave(job) ? chunks : count * chunks;
    }
    normkit_parallel(job->context, job->threads, count, task, &(struct launch){job, pass});
}

static struct segment chunks_of(const struct job *job, const struct panel *panel, int64_t first,
                                int64_t end) {
    const struct geometry *geometry = &job->geometry;
    return (struct segment){panel,
                            0,
                            panel->groups.count,
                            part_start(geometry->units, geometry->chunks, first),
                            part_start(geometry->units, geometry->chunks, end),
                            first};
}

static struct totals sum_chunk(const struct job *job, const struct panel *panel, int64_t chunk,
                               summing_step *step, double *memory) {
    struct segment segment = chunks_of(job, panel, chunk, chunk + 1);
    struct totals totals = zeroed_totals(job, memory, panel->groups.count);
    if (segment.first_unit < segment.end_unit) step(job, &segment, &totals);
    return totals;
}

static double *partial_of(const struct job *job, const struct panel *panel, int64_t chunk) {
    return panel->totals.hi[FIRST] + chunk * total_arrays(job) * panel->groups.count;
}

struct sharing {
    const struct wave *wave;
    summing_step *sum;
    writing_step *write;
};

/* Here and in writing, an index runs through the panels first, so that a task gets whole rows. */
static void sum_shared_chunks(const void *work, int64_t first, int64_t end) {
    const struct sharing *sharing = work;
    const struct job *job = sharing->wave->job;
    for (int64_t index = first; index < end; index++) {
        const struct panel *panel = &sharing->wave->panels[index % sharing->wave->count];
        int64_t chunk = index / sharing->wave->count;
        sum_chunk(job, panel, chunk, sharing->sum, partial_of(job, panel, chunk));
    }
}

/* Apart, so that its array is on the stack only when it is needed. */
static __attribute__((noinline)) void
sum_later_chunks(const struct job *job, const struct panel *panel, summing_step *step) {
    _Alignas(64) double memory[TOTALS_DOUBLES];
    for (int64_t chunk = 1; chunk < job->geometry.chunks; chunk++) {
        struct totals partial = sum_chunk(job, panel, chunk, step, memory);
        job->kernels->common->add_totals(&panel->totals, &partial, panel->groups.count);
    }
}

void normkit_sum_chunks(const struct wave *wave, summing_step *step) {
    const struct job *job = wave->job;
    int64_t chunks = job->geometry.chunks;
    if (!wave->shared) {
        sum_chunk(job, wave->panels, 0, step, partial_of(job, wave->panels, 0));
        if (chunks > 1) sum_later_chunks(job, wave->panels, step);
        return;
    }
    normkit_parallel(job->context, job->threads, wave->count * chunks, sum_shared_chunks,
                     &(struct sharing){.wave = wave, .sum = step});
    for (const struct panel *panel = wave->panels; panel < wave->panels + wave->count; panel++)
        for (int64_t chunk = 1; chunk < chunks; chunk++) {
            struct totals partial =
                totals_in(job, partial_of(job, panel, chunk), panel->groups.count);
            job->kernels->common->add_totals(&panel->totals, &partial, panel->groups.count);
        }
}

static void write_chunks(const struct job *job, const struct panel *panel, int64_t first,
                         int64_t end, writing_step *step) {
    /* Sums across lines go to the totals of the chunk that they are taken in. */
    bool one_by_one = job->geometry.crossed && job->plan->backward && job->geometry.chunk_slots > 1;
    while (first < end) {
        int64_t next = one_by_one ? first + 1 : end;
        struct segment segment = chunks_of(job, panel, first, next);
        if (segment.first_unit < segment.end_unit) step(job, &segment);
        first = next;
    }
}

static void write_shared_chunks(const void *work, int64_t first, int64_t end) {
    const struct sharing *sharing = work;
    const struct job *job = sharing->wave->job;
    int64_t count = sharing->wave->count;
    for (int64_t panel = 0; panel < count; panel++)
        write_chunks(job, &sharing->wave->panels[panel], parts_of(first - panel, count),
                     parts_of(end - panel, count), sharing->write);
    if (job->stream) job->kernels->common->fence();
}

void normkit_write_chunks(const struct wave *wave, writing_step *step) {
    const struct job *job = wave->job;
    if (wave->shared)
        normkit_parallel(job->context, job->threads, wave->count * job->geometry.chunks,
                         write_shared_chunks, &(struct sharing){.wave = wave, .write = step});
    else
        write_chunks(job, wave->panels, wave->first_chunk, wave->end_chunk, step);
}
