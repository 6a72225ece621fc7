/* Loads the library as a plugin, makes a threaded call and unloads it. The host must live on, and
 * keep its floating-point mode. */
#include <dlfcn.h>
#include <normkit/normkit.h>
#include <stdio.h>
#include <time.h>

#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))

int main(int argc, char **argv) {
    enum { ROWS = 256, WIDTH = 1024 };
    static float values[ROWS * WIDTH];
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!library) return puts("the library did not load"), 1;
    volatile double small = 1e-308;
    small /= 10;
    if (small == 0) return puts("loading the library set flush-to-zero"), 1;

    normkit_view x = FIND(normkit_matrix)(values, NORMKIT_F32, ROWS, WIDTH);
    normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
    if (FIND(normkit_forward)(FIND(normkit_layer_norm)(), &args, NULL)) return 1;
    /* OpenMP's threads are still spinning. */
    return dlclose(library) || nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
}
