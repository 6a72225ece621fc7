/* Merges the records that the passes hand out when they are called apart. */
#include "plan/statistics.h"

void normkit_merge_moments(normkit_moments *total, const normkit_moments *part, int64_t count) {
    for (int64_t i = 0; i < count; i++) total[i] = merged_moments(total[i], part[i]);
}

void normkit_merge_sums(normkit_sums *total, const normkit_sums *part, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        normkit_sums added = part[i];
        total[i].g_lo += added.g_lo;
        total[i].g_xhat_lo += added.g_xhat_lo;
        add_exactly(&total[i].g_hi, &total[i].g_lo, added.g_hi);
        add_exactly(&total[i].g_xhat_hi, &total[i].g_xhat_lo, added.g_xhat_hi);
    }
}
