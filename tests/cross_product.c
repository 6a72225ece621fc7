/* Random scenarios from the whole cross product, held to the oracle. */
#include "fixture.h"
#include "harness.h"

#include <math.h>

/* Most cases are small. The few large ones reach the schedules with many blocks, chunks and
 * threads. */
static int64_t elements_for(int64_t number) {
    rng r = rng_of(case_seed(), 1);
    if (number % 600 == 299)
        return 100000 + random_below(&r, (int)fmin((double)scaled(1500000), 4e6));
    if (number % 25 == 14) return 4000 + random_below(&r, 60000);
    return random_chance(&r, 20) ? random_magnitude(&r, 100) : 1 + random_below(&r, 2500);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t number = 0; number < scaled(6000); number++) {
        if (!next_case()) continue;
        scenario s = random_scenario(elements_for(number));
        check_scenario(&tested_backend, &s);
    }
    return finish_tests();
}
