/* Writes outputs all or none: each goes to a draft beside its file, then all are renamed. */
#include "files.h"

#include "fail.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct output {
    const char *path; /* As the user gave it. */
    const npy_array *array;
    char target[PATH_MAX]; /* With links followed, so that a link is written through. */
    char draft[PATH_MAX + 16];
    char backup[PATH_MAX + 32];
    mode_t mode;
    bool is_stream; /* A pipe or device, which must be written and not replaced. */
    bool existed, drafted, backed_up, replaced;
} output;

static volatile sig_atomic_t interruption;

static void note_interruption(int number) { interruption = number; }

/* A signal must not end the process between two renames, nor leave drafts behind. */
static void defer_signals(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    const struct sigaction deferred = {.sa_handler = note_interruption};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction before;
        sigaction(numbers[i], NULL, &before);
        if (before.sa_handler != SIG_IGN) sigaction(numbers[i], &deferred, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* Each step returns false with the cause in errno. */

/* Replaces `name` by what it links to, until that is no link. stat has ruled out a circle. */
static bool follow_links(char name[PATH_MAX]) {
    char link[PATH_MAX], folder[PATH_MAX];
    for (ssize_t length; (length = readlink(name, link, sizeof link - 1)) >= 0;) {
        link[length] = 0;
        snprintf(folder, sizeof folder, "%s", name);
        const bool absolute = link[0] == '/';
        errno = ENAMETOOLONG;
        if (snprintf(name, PATH_MAX, "%s%s%s", absolute ? "" : dirname(folder), absolute ? "" : "/",
                     link) >= PATH_MAX)
            return false;
    }
    return errno == ENOENT;
}

static bool find_new_target(output *out) {
    char name[PATH_MAX], folder[PATH_MAX];
    snprintf(name, sizeof name, "%s", out->path);
    if (!follow_links(name) || name[strlen(name) - 1] == '/') return false;
    snprintf(out->target, sizeof out->target, "%s", name);
    if (!realpath(dirname(out->target), folder)) return false;
    const mode_t mask = umask(0);
    umask(mask);
    out->mode = 0666 & ~mask;
    errno = ENAMETOOLONG;
    return snprintf(out->target, sizeof out->target, "%s/%s", folder, basename(name)) < PATH_MAX;
}

/* A file that the shell has opened, such as /dev/stdout, must be added to and not replaced. */
static int descriptor_of(const char *path) {
    int descriptor = -1, length = 0;
    if (names_standard_stream(path) || strcmp(path, "/dev/stdout") == 0) return STDOUT_FILENO;
    if (strcmp(path, "/dev/stderr") == 0) return STDERR_FILENO;
    // NOLINTBEGIN(cert-err34-c): nine digits cannot overflow
    if (sscanf(path, "/dev/fd/%9d%n", &descriptor, &length) != 1)
        sscanf(path, "/proc/self/fd/%9d%n", &descriptor, &length);
    // NOLINTEND(cert-err34-c)
    return path[length] ? -1 : descriptor;
}

static bool find_target(output *out) {
    struct stat status;
    if (descriptor_of(out->path) >= 0) {
        out->is_stream = true;
        return true;
    }
    if (stat(out->path, &status) != 0) return errno == ENOENT && find_new_target(out);
    if (access(out->path, W_OK) != 0) return false;
    if (S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return false;
    }
    out->existed = true;
    out->is_stream = !S_ISREG(status.st_mode);
    out->mode = status.st_mode & 0777;
    return out->is_stream || realpath(out->path, out->target);
}

static bool write_and_close(FILE *file, const output *out) {
    if (!file) return false;
    const bool written = npy_write(file, out->array) && (out->is_stream || !fsync(fileno(file)));
    const int cause = errno;
    const bool closed = fclose(file) == 0;
    if (!written) errno = cause;
    return written && closed;
}

static bool write_draft(output *out) {
    if (out->is_stream) return true;
    const int folder_length = (int)(strrchr(out->target, '/') - out->target);
    snprintf(out->draft, sizeof out->draft, "%.*s/.normkit-XXXXXX", folder_length, out->target);
    const int descriptor = mkstemp(out->draft);
    if (descriptor < 0) return false;
    out->drafted = true;
    fchmod(descriptor, out->mode); /* A file system with no modes is no reason to stop. */
    return write_and_close(fdopen(descriptor, "wb"), out);
}

static bool write_stream(output *out) {
    const int descriptor = descriptor_of(out->path);
    if (descriptor == STDOUT_FILENO) return npy_write(stdout, out->array);
    if (descriptor >= 0) return write_and_close(fdopen(dup(descriptor), "wb"), out);
    return !out->is_stream || write_and_close(fopen(out->path, "wb"), out);
}

static bool replace_target(output *out) {
    if (out->is_stream) return true;
    if (out->existed) {
        snprintf(out->backup, sizeof out->backup, "%s.old", out->draft);
        /* A link keeps the file in its place meanwhile, but not every file system has links. */
        out->backed_up = link(out->target, out->backup) == 0 || !rename(out->target, out->backup);
        if (!out->backed_up) return false;
    }
    out->replaced = rename(out->draft, out->target) == 0;
    return out->replaced;
}

static void finish(const output *out, bool keep) {
    if (out->drafted && !out->replaced) unlink(out->draft);
    if (!keep && out->replaced && !out->existed) unlink(out->target);
    if (out->backed_up && (keep || rename(out->backup, out->target) == 0)) unlink(out->backup);
}

static int list_outputs(const command_line *line, const npy_array *arrays, output *outputs) {
    int count = 0;
    for (int id = 0; id < OPTION_COUNT; id++) {
        if (!line->text[id] || option_specs[id].flow == INPUT) continue;
        output *out = &outputs[count++];
        out->path = line->text[id];
        out->array = &arrays[id];
        if (!find_target(out)) fail(BAD_INPUT, "%s: cannot write: %s", out->path, strerror(errno));
        for (const output *other = outputs; other < out && !out->is_stream; other++)
            if (strcmp(other->target, out->target) == 0)
                fail(BAD_USAGE, "two outputs, %s and %s, are one file", other->path, out->path);
    }
    return count;
}

void write_outputs(const command_line *line, const npy_array arrays[OPTION_COUNT]) {
    /* What is sent to a stream cannot be taken back, so that waits until the drafts are safe. */
    static bool (*const steps[])(output *) = {write_draft, write_stream, replace_target};
    static output outputs[OPTION_COUNT];
    const int count = list_outputs(line, arrays, outputs);

    defer_signals();
    const output *failed = NULL;
    for (size_t step = 0; step < sizeof steps / sizeof *steps; step++)
        for (int i = 0; i < count && !failed; i++)
            if (interruption || !steps[step](&outputs[i])) failed = &outputs[i];
    const int cause = errno;
    for (int i = 0; i < count; i++) finish(&outputs[i], !failed);

    if (failed && interruption) {
        signal(interruption, SIG_DFL);
        raise(interruption);
    }
    if (failed) fail(BAD_INPUT, "%s: cannot write: %s", failed->path, strerror(cause));
}
