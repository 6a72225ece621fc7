/* The threads that Linux lists for this process. */
#ifndef NORMKIT_TESTS_GUEST_THREADS_H
#define NORMKIT_TESTS_GUEST_THREADS_H

/* Any beyond the array's length are left out. */
struct threads {
    int count;
    long numbers[64];
};

struct threads list_threads(void);

#endif
