/* Random scenarios from the whole cross product, held to the oracle. */
#include "fixture.h"
#include "harness.h"

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t number = 0; number < scaled(CROSS_PRODUCT_CASES); number++) {
        if (!next_case()) continue;
        scenario s = cross_product_scenario(number);
        check_scenario(&tested_backend, &s);
    }
    return finish_tests();
}
