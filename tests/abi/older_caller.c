/* A program built against an older header passes shorter structs. Whatever follows them in its
 * memory, here bytes of 0xff, must not be read as arguments. */
#include <normkit/normkit.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    size_t size;
    normkit_view x, y;
} older_forward_args;

typedef struct {
    size_t size;
    uint32_t accumulate, reserved;
    normkit_view x, dy, dx;
} older_backward_args;

typedef struct {
    size_t size;
    int32_t threads, check_only;
} older_context;

static union {
    normkit_forward_args forward;
    normkit_backward_args backward;
} args;
static normkit_context context;

static void place(void *whole, size_t whole_size, const void *older, size_t older_size) {
    memset(whole, 0xff, whole_size);
    memcpy(whole, older, older_size);
}

static bool gives(const char *verb, normkit_status status, const float *got, const float *wanted) {
    bool right = status == NORMKIT_OK;
    for (int i = 0; i < 4; i++) right &= fabsf(got[i] - wanted[i]) <= 1e-6F;
    printf("%s: %s, and the result is %s\n", verb, normkit_status_name(status),
           right ? "right" : "wrong");
    return right;
}

int main(void) {
    const float x[] = {1, 1, 5, 5}, dy[] = {4, 0, 0, 0};
    float y[4] = {0}, dx[4] = {0};
    normkit_op op = normkit_layer_norm();
    op.eps = 0;
    place(&context, sizeof context, &(older_context){sizeof(older_context), 1, 0},
          sizeof(older_context));

    older_forward_args forward = {sizeof forward, normkit_vector(x, NORMKIT_F32, 4),
                                  normkit_vector(y, NORMKIT_F32, 4)};
    place(&args, sizeof args, &forward, sizeof forward);
    bool right =
        gives("forward", normkit_forward(op, &args.forward, &context), y, (float[]){-1, -1, 1, 1});

    /* rstd is 1/2, and dy less its mean of 1 and xhat times mean(dy * xhat) = -1 is (2, -2, 0, 0).
     */
    older_backward_args backward = {.size = sizeof backward,
                                    .x = forward.x,
                                    .dy = normkit_vector(dy, NORMKIT_F32, 4),
                                    .dx = normkit_vector(dx, NORMKIT_F32, 4)};
    place(&args, sizeof args, &backward, sizeof backward);
    right &= gives("backward", normkit_backward(op, &args.backward, &context), dx,
                   (float[]){1, -1, 0, 0});
    return !right;
}
