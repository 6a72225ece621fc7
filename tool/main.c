/* The normkit command: picks a subcommand, and prints help and information. */
#include "commands.h"

#include "fail.h"

#include <normkit/normkit.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void print_names(const char *label, const char *(*name_of)(int32_t), int32_t first) {
    printf("%s:", label);
    for (int32_t value = first; name_of(value); value++) printf(" %s", name_of(value));
    printf("\n");
}

static void info_command(command_line *line) {
    if (line->argument_count != 0) fail(BAD_USAGE, "info takes no arguments");
    printf("version: %s\n", normkit_version());
    printf("instruction set: %s\n", normkit_isa());
    printf("threads: %d\n", (int)normkit_default_threads());
    print_names("types", normkit_dtype_name, NORMKIT_F32);
    print_names("activations", normkit_activation_name, 0);
}

static const struct command {
    const char *name;
    command_bit bit;
    void (*function)(command_line *line);
    const char *arguments, *summary, *details;
} commands[] = {
    {"run", RUN, run_command, "OP X.npy -o Y.npy [options]", "apply a layer, forward or backward",
     "  y = activation((x + residual - mean) * rstd * gamma + beta + skip)\n"
     "\n"
     "  OP         a group spans                   gamma, beta    eps\n"
     "  batch      all axes but the channels       per channel    1e-5\n"
     "  instance   one channel of one sample       per channel    1e-5\n"
     "  group      a run of channels of a sample   per channel    1e-5\n"
     "  mvn        as instance                     per channel    1e-9, outside\n"
     "  layer      the file's last axis            along --axes   1e-5\n"
     "  rms        as layer, with no mean          along --axes   1e-6\n"
     "  l2         as rms, by the sum of squares   along --axes   1e-12, a floor\n"
     "\n"
     "Axes are counted as they lie in X.npy, and every other file keeps them in that\n"
     "order. Float files keep their type; integers are read as f32 unless they have a\n"
     "scale. A file named - is standard input or output. 'normkit info' lists the\n"
     "activations.\n"
     "\n"
     "  normkit run instance image.npy -o y.npy --layout nhwc --activation clamp:0,6\n"
     "  normkit run batch x.npy -o y.npy --mean mean.npy --var var.npy\n"
     "  normkit run rms x.npy --gamma g.npy --dy dy.npy --dx dx.npy --dgamma dg.npy\n"},
    {"bench", BENCH, bench_command, "OP --shape 32x64x56x56 [options]",
     "time a layer beside a copy of the same bytes",
     "It times inference, unless --training or --backward is given. The layer has its\n"
     "usual parameters. --axes counts axes as they are stored, as in 'run'.\n"
     "\n"
     "  normkit bench batch --shape 32x64x56x56 --layout nhwc --training\n"
     "  normkit bench rms --shape 512x4096 --type bf16 --with residual,sum\n"},
    {"merge", MERGE, merge_command, "PART.npy... -o TOTAL.npy", "merge the statistics of parts",
     "The parts come from 'run --saved-moments', and the total is for 'run --moments';\n"
     "or they come from 'run --partial-sums', and it is for 'run --total-sums'.\n"},
    {"fold", FOLD, fold_command, "WEIGHTS.npy -o NEW.npy --folded-bias BIAS.npy [options]",
     "fold a batch norm into the layer before it",
     "The weights are a convolution's or a linear layer's. The batch norm needs --mean,\n"
     "with --var or --rstd.\n"},
    {"lrn", LRN, lrn_command, "X.npy -o Y.npy --size N [options]",
     "apply local response normalization, forward or backward",
     "  y = x / (k + alpha * mean(x^2))^beta\n"
     "\n"
     "The mean is over a window of channels around each element, with 0 outside x.\n"
     "The defaults are PyTorch's. It takes only the float types.\n"},
    {"info", INFO, info_command, "", "show the version, instruction set and threads",
     "NORMKIT_ISA (portable, avx2, avx512, neon) can lower the instruction set.\n"},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_usage(const char *lead, const struct command *command) {
    printf("%s normkit %s%s%s\n", lead, command->name, *command->arguments ? " " : "",
           command->arguments);
}

static void print_overview(void) {
    printf("Neural-network normalization layers, on NumPy's .npy files.\n\n");
    for (int i = 0; i < COMMAND_COUNT; i++) print_usage(i ? "      " : "Usage:", &commands[i]);
    printf("\n");
    for (int i = 0; i < COMMAND_COUNT; i++)
        printf("  %-7s%s\n", commands[i].name, commands[i].summary);
    printf("\nOP is batch, instance, mvn, group, layer, rms or l2.\n"
           "'normkit COMMAND --help' lists a command's options.\n"
           "The exit status is 1 for input that is refused, and 2 for wrong usage.\n");
}

static void dispatch(int argc, char **argv) {
    const char *names[COMMAND_COUNT + 1] = {NULL};
    for (int i = 0; i < COMMAND_COUNT; i++) names[i] = commands[i].name;
    const struct command *command = &commands[choose("the command", argv[0], "", names)];
    command_line line = parse_command_line(command->bit, argc, argv);
    if (line.text[OPT_HELP]) {
        print_usage("Usage:", command);
        printf("To %s.\n\n%s", command->summary, command->details);
        print_options(command->bit);
    } else {
        command->function(&line);
    }
}

int main(int argc, char **argv) {
    if (argc < 2) fail(BAD_USAGE, "a command is needed: run, bench, merge, fold, lrn or info");
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        print_overview();
    else if (strcmp(argv[1], "--version") == 0)
        printf("normkit %s\n", normkit_version());
    else
        dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0)
        fail(BAD_INPUT, "cannot write to standard output: %s", strerror(errno));
    return 0;
}
