/* The kernels for one stored type. Compiled once for each type and instruction set. */
#include "cpu/kernels/crossed_gradient.h"
#include "cpu/kernels/maps.h"
#include "cpu/kernels/sums.h"
#include "plan/features.h"

#if FUSES
#include "cpu/kernels/overlapped.h"
#endif

INLINE void add_step(const stored *a, const stored *b, stored *out, int64_t index, int count) {
    vec sum = vec_add(vec_read(a + index, count), vec_read(b + index, count));
    vec_write(out + index, sum, count, false);
}

static void add(const normkit_activation *unused, const void *a, const void *b, void *out,
                int64_t count) {
    (void)unused;
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) add_step(a, b, out, index, LANES);
    if (count % LANES) add_step(a, b, out, index, (int)(count % LANES));
}

#if !STORED_16

#include "cpu/kernels/activation.h"

#include <string.h>

INLINE void keep_step(const real *values, const uint8_t *mask, real *out, int64_t index,
                      int count) {
    vec_store(out + index, vec_keep(vec_load(values + index, count), mask + index), count, false);
}

static void keep(const normkit_activation *unused, const void *values, const void *mask, void *out,
                 int64_t count) {
    (void)unused;
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) keep_step(values, mask, out, index, LANES);
    if (count % LANES) keep_step(values, mask, out, index, (int)(count % LANES));
}

static void activate_first(const normkit_activation *activation, const void *z, const void *unused,
                           void *y, int64_t count) {
    (void)unused;
    activate(activation, z, y, count);
}

static void add_one(void *values, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) ((real *)values)[i] += 1;
}

static void spread(void *memory, int64_t count, int64_t repeat, int64_t fold) {
    real *values = memory;
    for (int64_t index = count - 1; repeat > 1 && index >= 0; index--) {
        real value = values[index];
        int64_t first = index * repeat, end = first + repeat;
        /* A register may spill where earlier values' copies will go, but not onto those values. */
        for (; end > first && end - REG_LANES >= index; end -= REG_LANES)
            reg_store(values + end - REG_LANES, reg_splat(value));
        for (; end > first; end--) values[end - 1] = value;
    }
    for (int64_t done = count * repeat, all = done * fold; done < all; done *= 2)
        memcpy(values + done, values, (size_t)(2 * done < all ? done : all - done) * sizeof(real));
}

#endif

const struct typed_kernels TABLE_NAME(NORMKIT_ISA, NORMKIT_UNIT) = {
    .sum_powers = sum_powers,
    .sum_gradients = FOR_BACKWARD(sum_gradients),
    .sum_across = FOR_BACKWARD(sum_across),
    .normalize = normalize,
    .input_gradient = FOR_BACKWARD(input_gradient),
    .gradient_and_across = FOR_BACKWARD(gradient_and_across),
    .gate = FUSES ? FOR_BACKWARD(gate) : NULL,
    .fuses = FUSES,
    .add = add,
#if FUSES
    .normalize_and_sum = normalize_and_sum,
#endif
#if !STORED_16
    .keep = keep,
    .activate = activate_first,
    .activate_backward = FOR_BACKWARD(activate_backward),
    .add_one = add_one,
    .spread = spread,
#endif
};
