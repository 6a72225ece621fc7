/* The threads that Linux lists for this process. */
#include "threads.h"

#include "harness.h"

#include <dirent.h>
#include <stdlib.h>

struct threads list_threads(void) {
    struct threads threads = {0};
    DIR *directory = opendir("/proc/self/task");
    if (!EXPECT(directory)) return threads;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.' && threads.count < COUNT_OF(threads.numbers))
            threads.numbers[threads.count++] = strtol(entry->d_name, NULL, 10);
    closedir(directory);
    return threads;
}
