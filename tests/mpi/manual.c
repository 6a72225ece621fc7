/* Runs the example of docs/distributed.md. */
#include "world.h"

#include <math.h>

int main(int argc, char **argv) {
    start_world(argc, argv);
    /* Alone, each rank's one value would give 0. Together, 1 and 3 give -1 and 1. */
    float my_images[] = {(float)(1 + 2 * this_rank)};
    const int64_t my_count = 1, c = 1, h = 1, w = 1;
    MPI_Comm comm = MPI_COMM_WORLD;
    if (next_case()) {
        describe_case("the manual's example, on two ranks");
#include "distributed.inc"
        EXPECT(status == NORMKIT_OK);
        EXPECT(fabsf(my_images[0] - (this_rank ? 1.0F : -1.0F)) < 1e-5F);
    }
    MPI_Finalize();
    return finish_tests();
}
