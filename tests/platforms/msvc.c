/* A program for Windows in what MSVC takes by default, as C and as C++. */
#include <stddef.h>
#include <stdint.h>

/* Clang takes these even where it stands in for MSVC. */
#pragma GCC poison __attribute__ __attribute __typeof__ __typeof typeof __extension__ __asm__
#pragma GCC poison __restrict__ restrict __inline__ __alignof__ __int128 __thread
#pragma GCC poison _Alignas _Alignof _Atomic _Complex _Generic _Noreturn _Static_assert
/* What windows.h would have defined. */
#define min(a, b) !
#define max(a, b) !
#define near !
#define far !
#define small !
#define interface !

#include <normkit/cuda.h>
#include <normkit/mpi.h>
#include <normkit/normkit.h>

int main(void) {
    static float x[] = {1000, 1004};
    static normkit_forward_args args;
    normkit_op op = normkit_layer_norm();
    op.eps = 0;
    args.size = sizeof args;
    args.x = args.y = normkit_vector(x, NORMKIT_F32, 2);
    return normkit_forward(op, &args, NULL) != NORMKIT_OK || x[0] != -1 || x[1] != 1;
}
