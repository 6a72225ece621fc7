/* Fits a job to its threads: how wide its panels are, and whether threads share them. */
#include "cpu/balance.h"

/* The share of the threads' time that `tasks` equal tasks keep busy. */
static double occupancy(int64_t tasks, int threads) {
    return (double)tasks / (double)(parts_of(tasks, threads) * threads);
}

/* Sharing costs a join for each pass, so it has to be clearly better. */
bool normkit_shares_panels(const struct job *job) {
    const struct geometry *geometry = &job->geometry;
    if (job->threads == 1 || !can_share_panels(job)) return false;
    return would_interleave(job) ||
           0.9 * occupancy(wave_capacity(geometry) * geometry->chunks, job->threads) >
               occupancy(band_count(geometry), job->threads);
}

static double best_occupancy(const struct job *job) {
    const struct geometry *geometry = &job->geometry;
    int64_t tasks = band_count(geometry);
    if (splits_freely(job)) tasks *= geometry->chunks;
    if (normkit_shares_panels(job)) tasks = wave_capacity(geometry) * geometry->chunks;
    return occupancy(tasks, job->threads);
}

/* Hardware prefetchers run on past the end of a panel's part of a row, which wastes up to half the
 * memory traffic. So panels are as wide as the threads can afford. */
static void widen_panels(struct job *job) {
    double enough = 0.9 * best_occupancy(job);
    for (int lines = MAX_JOINED_LINES; lines > MAX_LINES; lines /= 2) {
        normkit_cut_panels(&job->geometry, job->plan, lines);
        /* The wider a thread's part of a row, the further its prefetcher runs into the next's. */
        bool collides = bands_split_rows(job) && !would_interleave(job) &&
                        job->geometry.kept_panels < 2 * job->threads;
        if (!collides && best_occupancy(job) >= enough) return;
    }
    normkit_cut_panels(&job->geometry, job->plan, MAX_LINES);
}

/* Large panels of rows are cheaper, but a few of them may leave threads idle. */
static void narrow_panels(struct job *job) {
    struct geometry *geometry = &job->geometry;
    for (int halvings = 0; halvings < 2 && geometry->panel_groups > 1 && best_occupancy(job) < 0.85;
         halvings++)
        normkit_cut_panels(geometry, job->plan,
                           (int)(parts_of(geometry->panel_groups, 2) * geometry->inner_step));
}

void normkit_fit_panels(struct job *job) {
    const struct geometry *geometry = &job->geometry;
    if (job->joins_panels) widen_panels(job);
    if (job->threads > 1 && geometry->by_row && !geometry->kept_shared && geometry->chunks == 1)
        narrow_panels(job);
}
