/* Everyday data stays in the vector kernels of local response normalization. The oracle cannot
 * tell, since the path for extreme values is as accurate. */
#include "geometry.h"
#include "harness.h"
#include "tensor.h"

#include <math.h>

static int64_t mended;

/* The linker sends the library's calls here, and they need do nothing. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __wrap_normkit_mend_lrn(const void *plan, const void *route, char *const *data,
                             const int64_t *index) {
    (void)plan, (void)route, (void)data, (void)index;
    mended++;
}

static void run(normkit_lrn_op op, const tensor *t) {
    normkit_context context = {.size = sizeof context, .threads = 1};
    normkit_lrn_forward_args forward = {sizeof forward, t[0].view, t[2].view};
    normkit_lrn_backward_args backward = {sizeof backward, t[0].view, t[1].view, t[2].view};
    mended = 0;
    EXPECT(normkit_lrn_forward(op, &forward, &context) == NORMKIT_OK);
    EXPECT(normkit_lrn_backward(op, &backward, &context) == NORMKIT_OK);
}

static void check(void) {
    rng r = rng_of(case_seed(), 0);
    int size = 2 + random_below(&r, 4);
    normkit_lrn_op op =
        (random_chance(&r, 50) ? normkit_lrn_across_channels : normkit_lrn_within_channel)(size);
    if (random_chance(&r, 50)) op.alpha = 1, op.beta = 0.5, op.k = 1e-6;
    normkit_view shape = normkit_nchw(NULL, NORMKIT_F32 + random_below(&r, 4), 2,
                                      1 + random_below(&r, 70), 5, 1 + random_below(&r, 40));
    describe_case("%s, a window of %d", normkit_dtype_name(shape.dtype), size);
    layout kind = random_below(&r, 2);
    tensor t[3];
    for (int i = 0; i < 3; i++) t[i] = tensor_make(laid_out(shape, kind, 0), ALIGNED, 0);
    /* x is as after a ReLU, and dy as before a max pool. */
    double scale = ldexp(1, random_below(&r, 14));
    for (cursor c = first_of(&t[0].view); !c.done; advance(&c)) {
        store(&t[0].view, c.offset, fmax(0, scale * random_bell(&r)));
        store(&t[1].view, c.offset, random_chance(&r, 75) ? 0 : random_bell(&r) / scale / scale);
    }
    run(op, t);
    EXPECT(mended == 0);
    store(&t[0].view, 0, NAN);
    run(op, t);
    EXPECT(mended > 0);
    for (int i = 0; i < 3; i++) tensor_free(&t[i]);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t i = 0; i < scaled(100); i++)
        if (next_case()) check();
    return finish_tests();
}
