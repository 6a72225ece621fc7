/* Linked with --wrap=main, this runs a program on a thread with the default stack. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for pthread_getattr_default_np */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { MUSL_STACK_BYTES = 128 * 1024 };

typedef struct command {
    int argc;
    char **argv;
    sigset_t blocked;
} command;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_main(int argc, char **argv);

static void *run(void *argument) {
    const command *line = argument;
    pthread_sigmask(SIG_SETMASK, &line->blocked, NULL);
    exit(__real_main(line->argc, line->argv));
}

int __wrap_main(int argc, char **argv) {
    command line = {.argc = argc, .argv = argv};
    /* Signals must reach the program's thread, as they would if it were the only one. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &line.blocked);
    pthread_attr_t defaults;
    pthread_t thread;
    size_t bytes;
    if (!pthread_getattr_default_np(&defaults) && !pthread_attr_getstacksize(&defaults, &bytes) &&
        bytes <= MUSL_STACK_BYTES && !pthread_create(&thread, NULL, run, &line))
        pthread_join(thread, NULL);
    puts("No thread with musl's default stack could be started");
    return EXIT_FAILURE;
}
/* NOLINTEND(bugprone-reserved-identifier) */
