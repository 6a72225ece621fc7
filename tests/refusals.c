/* Each refusal: its status, its message, and that nothing is written. The checks are in refusals/.
 */
#include "refusals/call.h"

int main(int argc, char **argv) {
    start_tests(argc, argv);
    reset();
    accepted(BOTH | FOLD);
    check_operation_refusals();
    check_view_refusals();
    check_struct_refusals();
    return finish_tests();
}
