/* RMS norm in f32 and in bf16, each on a thread of the program's own. */
#include <normkit/normkit.h>

#include <pthread.h>
#include <stdio.h>

enum { ROWS = 4, WIDTH = 576, COUNT = ROWS * WIDTH, BF16_FOUR = 0x4080, BF16_ONE = 0x3f80 };

typedef struct layer {
    normkit_view x;
    normkit_status status;
} layer;

static void *normalize(void *argument) {
    layer *work = argument;
    normkit_op op = normkit_rms_norm();
    op.eps = 0;
    normkit_forward_args args = {.size = sizeof args, .x = work->x, .y = work->x};
    work->status = normkit_forward(op, &args, NULL);
    return NULL;
}

int main(void) {
    static float wide[COUNT];
    static uint16_t narrow[COUNT];
    for (int i = 0; i < COUNT; i++) wide[i] = 4, narrow[i] = BF16_FOUR;
    layer layers[] = {{.x = normkit_matrix(wide, NORMKIT_F32, ROWS, WIDTH)},
                      {.x = normkit_matrix(narrow, NORMKIT_BF16, ROWS, WIDTH)}};

    pthread_t threads[2];
    int wrong = 0;
    for (int i = 0; i < 2; i++)
        if (pthread_create(&threads[i], NULL, normalize, &layers[i])) return 1;
    for (int i = 0; i < 2; i++)
        wrong += pthread_join(threads[i], NULL) || layers[i].status != NORMKIT_OK;
    for (int i = 0; i < COUNT; i++) wrong += wide[i] != 1 || narrow[i] != BF16_ONE;
    printf("%s: %d wrong\n", normkit_isa(), wrong);
    return wrong != 0;
}
