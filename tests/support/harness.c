/* What every test program shares: its options, numbered cases, failures and the closing report. */
#include "harness.h"

#include <float.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SKIPPED_STATUS = 77, MOST_FAILURES_SHOWN = 25, MOST_QUANTITIES = 32, PRECISIONS = 3 };

static const char *program;
static uint64_t seed = 1;
/* A long double wider than 64 digits is emulated, which slows the oracle several times. */
static double effort = LDBL_MANT_DIG > 64 ? 0.2 : 1;
static int64_t only_case;
static bool verbose;

static int64_t case_number, cases_run, cases_failed, cases_skipped;
static int64_t last_failed_case = -1;
static const char *skip_reason;
static char description[2048];

static struct {
    const char *quantity;
    double worst[PRECISIONS]; /* Negative until one is seen. */
} ratios[MOST_QUANTITIES];

#ifdef __wasi__

/* WASI has no signals, so only --verbose tells which case trapped. */
static void watch_crashes(void) {}

#else

#include <signal.h>

static struct sigaction earlier_actions[NSIG];

/* Returning repeats the fault under the earlier handler, which may be a sanitizer's. */
static void report_crash(int number) {
    if (write(STDOUT_FILENO, description, strlen(description)) < 0) _exit(EXIT_FAILURE);
    sigaction(number, &earlier_actions[number], NULL);
}

static void watch_crashes(void) {
    const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_handler = report_crash};
    for (int i = 0; i < COUNT_OF(crashes); i++) {
        sigaction(crashes[i], &action, &earlier_actions[crashes[i]]);
    }
}

#endif

static void usage(void) {
    fprintf(stderr, "usage: %s [--seed N] [--effort F] [--case N] [--verbose]\n", program);
    exit(2);
}

static double positive_number(const char *text) {
    char *end = NULL;
    double number = strtod(text, &end);
    if (*end || !(number > 0 && number < 0x1p53)) usage();
    return number;
}

static void parse_options(int argc, char **argv) {
    static const struct option options[] = {{"seed", required_argument, NULL, 's'},
                                            {"effort", required_argument, NULL, 'e'},
                                            {"case", required_argument, NULL, 'c'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {0}};
    const char *default_effort = getenv("NORMKIT_TEST_EFFORT");
    if (default_effort) effort = positive_number(default_effort);
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 's': seed = (uint64_t)positive_number(optarg); break;
        case 'e': effort = positive_number(optarg); break;
        case 'c': only_case = (int64_t)positive_number(optarg); break;
        case 'v': verbose = true; break;
        default: usage();
        }
    }
    if (optind < argc) usage();
}

static bool cpu_converts_bf16(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

/* The library calls both of its AVX-512 levels avx512, and that name limits it to the lower. */
const char *tested_level(void) {
    const char *limit = getenv("NORMKIT_ISA"), *used = normkit_isa();
    bool unlimited = strcmp(used, "avx512") == 0 && (!limit || strcmp(limit, used) != 0);
    return unlimited && cpu_converts_bf16() ? "avx512bf16" : used;
}

bool has_small_stack(void) { return NORMKIT_STACK_BYTES / 1024 < 48; }

static void require_instruction_set(void) {
    const char *wanted = getenv("NORMKIT_ISA");
    const char *used = tested_level();
    if (!wanted || strcmp(wanted, used) == 0) return;
    bool lower = strcmp(used, "portable") == 0 || strcmp(wanted, "avx512bf16") == 0 ||
                 (strcmp(used, "avx2") == 0 && strcmp(wanted, "avx512") == 0);
    printf("NORMKIT_ISA is %s, but the library runs %s\n", wanted, used);
    exit(lower ? SKIPPED_STATUS : EXIT_FAILURE);
}

void start_tests(int argc, char **argv) {
    program = argv[0];
    setvbuf(stdout, NULL, _IOLBF, 0);
    parse_options(argc, argv);
    require_instruction_set();
    watch_crashes();
}

static void print_ratios(void) {
    printf("%-28s%8s%8s%8s\n", "worst error / bound", "f64", "f32", "narrow");
    for (int i = 0; i < MOST_QUANTITIES && ratios[i].quantity; i++) {
        printf("  %-26s", ratios[i].quantity);
        for (int precision = 0; precision < PRECISIONS; precision++) {
            if (ratios[i].worst[precision] < 0) {
                printf("%8s", "-");
            } else {
                printf(" %7.3g", round(ratios[i].worst[precision] * 1000) / 1000);
            }
        }
        printf("\n");
    }
}

int finish_tests(void) {
    if (ratios[0].quantity) print_ratios();
    if (cases_skipped) printf("SKIPPED %" PRId64 " cases: %s\n", cases_skipped, skip_reason);
    printf("%s: %" PRId64 " cases, %" PRId64 " failed\n", tested_level(), cases_run, cases_failed);
    return cases_failed || !cases_run ? EXIT_FAILURE : EXIT_SUCCESS;
}

int64_t scaled(int64_t amount) { return (int64_t)ceil((double)amount * effort); }

uint64_t case_seed(void) { return rng_of(seed, (uint64_t)case_number).state; }

static bool move_on(double share) {
    if (cases_failed && getenv("NORMKIT_TEST_STOP_AT_FAILURE")) return false;
    case_number++;
    bool sampled = (double)(case_seed() >> 11) * 0x1p-53 < share;
    if (only_case ? case_number != only_case : !sampled) return false;
    cases_run++;
    description[0] = '\0';
    return true;
}

bool next_case(void) { return move_on(1); }
bool next_sampled_case(void) { return move_on(effort); }

void describe_case(const char *format, ...) {
    char text[sizeof description / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(description, sizeof description,
             "%s\n  rerun: NORMKIT_ISA=%s %s --seed %" PRIu64 " --effort %g --case %" PRId64 "\n",
             text, tested_level(), program, seed, effort, case_number);
    if (verbose) fputs(description, stdout);
}

void skip_case(const char *reason) {
    cases_skipped++;
    skip_reason = reason;
}

void fail(const char *format, ...) {
    bool first = last_failed_case != case_number;
    last_failed_case = case_number;
    cases_failed += first;
    if (cases_failed > MOST_FAILURES_SHOWN && !verbose) return;
    if (first) printf("FAILED %s", description);
    va_list arguments;
    va_start(arguments, format);
    printf("  ");
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
}

bool expect(bool holds, const char *claim, const char *file, int line) {
    if (!holds) fail("%s:%d: expected %s", file, line, claim);
    return holds;
}

void note_ratio(const char *quantity, normkit_dtype dtype, double ratio) {
    int i = 0;
    while (ratios[i].quantity && strcmp(ratios[i].quantity, quantity) != 0) {
        if (++i == MOST_QUANTITIES) abort();
    }
    if (!ratios[i].quantity) {
        ratios[i].quantity = quantity;
        for (int precision = 0; precision < PRECISIONS; precision++) {
            ratios[i].worst[precision] = -1;
        }
    }
    double *worst = &ratios[i].worst[dtype == NORMKIT_F64 ? 0 : dtype == NORMKIT_F32 ? 1 : 2];
    *worst = fmax(*worst, ratio);
}

void *allocate(int64_t count, size_t size) {
    void *memory = calloc(count > 0 ? (size_t)count : 1, size);
    if (!memory) {
        perror("calloc");
        abort();
    }
    return memory;
}
