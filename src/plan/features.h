/* What a builder may leave out. CMake defines each of these only where it is not the default. */
#ifndef NORMKIT_PLAN_FEATURES_H
#define NORMKIT_PLAN_FEATURES_H

#include <normkit/normkit.h>
#include <stdbool.h>

#ifndef NORMKIT_WITH_F16
#define NORMKIT_WITH_F16 1
#endif
#ifndef NORMKIT_WITH_BF16
#define NORMKIT_WITH_BF16 1
#endif
#ifndef NORMKIT_WITH_QUANTIZED
#define NORMKIT_WITH_QUANTIZED 1
#endif
#ifndef NORMKIT_WITH_F8
#define NORMKIT_WITH_F8 1
#endif
#ifndef NORMKIT_WITH_GATE
#define NORMKIT_WITH_GATE 1
#endif
#ifndef NORMKIT_WITH_Y_SCALE
#define NORMKIT_WITH_Y_SCALE 1
#endif
#ifndef NORMKIT_WITH_BACKWARD
#define NORMKIT_WITH_BACKWARD 1
#endif
#ifndef NORMKIT_WITH_LRN
#define NORMKIT_WITH_LRN 1
#endif
/* An instruction set besides plain C, without which nothing is fused. */
#ifndef NORMKIT_WITH_VECTORS
#define NORMKIT_WITH_VECTORS 1
#endif
/* The heap, the environment and stdio. */
#ifndef NORMKIT_WITH_OS
#define NORMKIT_WITH_OS 1
#endif

/* An entry of a table. The function counts as used either way, so that no warning names it. */
#define FOR_BACKWARD(function) (NORMKIT_WITH_BACKWARD ? (function) : NULL)

/* f32 and f64 are what the kernels compute in, so every build has them. */
static inline bool is_built(normkit_dtype type) {
    if (type == NORMKIT_F16) return NORMKIT_WITH_F16;
    if (type == NORMKIT_BF16) return NORMKIT_WITH_BF16;
    if (type >= NORMKIT_S8 && type <= NORMKIT_S16) return NORMKIT_WITH_QUANTIZED;
    if (type >= NORMKIT_F8_E4M3FN) return NORMKIT_WITH_F8;
    return true;
}

#endif
