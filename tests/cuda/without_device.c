/* The real library, where there is no driver or the devices are hidden, answers with a status. */
#include "harness.h"

#include <normkit/cuda.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (next_case()) {
        describe_case("a call with no device");
        float row[4] = {1, 2, 3, 4};
        char message[NORMKIT_MESSAGE_SIZE];
        normkit_context context = {
            .size = sizeof context, .message = message, .message_size = sizeof message};
        normkit_view x = normkit_vector(row, NORMKIT_F32, 4);
        normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
        size_t bytes = 1;
        EXPECT(!normkit_cuda_forward_workspace(normkit_rms_norm(), &args, &bytes, &context));
        EXPECT(bytes == 0);
        EXPECT(normkit_cuda_forward(normkit_rms_norm(), &args, NULL, &context) ==
               NORMKIT_DEVICE_ERROR);
        EXPECT(strstr(message, "cudaError") != NULL);
        puts(message);
    }
    return finish_tests();
}
