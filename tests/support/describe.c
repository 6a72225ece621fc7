/* Writes a scenario in one line. */
#include "harness.h"
#include "scenario.h"

#include <inttypes.h>
#include <stdio.h>

const char *const role_names[ROLES] = {"",
                                       "x",
                                       "residual",
                                       "skip",
                                       "gate",
                                       "dy",
                                       "dsum",
                                       "mask",
                                       "gamma",
                                       "beta",
                                       "given.mean",
                                       "given.var",
                                       "given.rstd",
                                       "given.moments",
                                       "y",
                                       "sum",
                                       "y_scale",
                                       "saved.mean",
                                       "saved.var",
                                       "saved.rstd",
                                       "saved.moments",
                                       "running_mean",
                                       "running_var",
                                       "dx",
                                       "dskip",
                                       "dgate",
                                       "dgamma",
                                       "dbeta",
                                       "sums"};

static void print_axes(FILE *line, const char *name, normkit_axes axes) {
    fprintf(line, " %s=%s{", name, axes.complement ? "except" : "");
    for (int i = 0; i < axes.count; i++) fprintf(line, "%s%d", i ? "," : "", axes.axis[i]);
    fprintf(line, "}");
}

static void print_op(FILE *line, normkit_op op) {
    static const char *const methods[] = {"", " mean-only", " rms", " l2"};
    static const char *const modes[] = {"", ":outside", ":floor"};
    static const char *const flags[] = {"1+gamma", "per-group",  "biased", "skip-nonfinite",
                                        "frozen",  "gate-first", "sigmoid"};
    print_axes(line, "axes", op.axes);
    print_axes(line, "parameters", op.parameter_axes);
    if (op.groups > 1) fprintf(line, " groups=%" PRId64, op.groups);
    fprintf(line, "%s eps=%g%s", methods[op.method], op.eps, modes[op.eps_mode]);
    if (op.activation.kind) {
        fprintf(line, " %s(%g,%g)", normkit_activation_name(op.activation.kind), op.activation.a,
                op.activation.b);
    }
    for (int bit = 0; bit < COUNT_OF(flags); bit++) {
        if (op.flags >> bit & 1) fprintf(line, " %s", flags[bit]);
    }
}

static void print_operand(FILE *line, const scenario *s, role r) {
    const operand *o = &s->operands[r];
    if (s->overwrites[r]) {
        fprintf(line, " %s=%s", role_names[r], role_names[s->overwrites[r]]);
        return;
    }
    fprintf(line, " %s:%s", role_names[r], normkit_dtype_name(o->dtype));
    if (o->layout != DENSE) fprintf(line, ":%s", layout_names[o->layout]);
    if (o->form == SCALAR) fprintf(line, ":scalar");
    if (o->form == AS_PARAMETERS) fprintf(line, ":as-parameters");
    if (o->form != FULL_RANK) return;
    fprintf(line, ":");
    for (int axis = 0; axis < s->rank; axis++) fputc(o->shared_axes >> axis & 1 ? '1' : 'n', line);
}

void describe_scenario(const scenario *s) {
    static const char *const recalls[] = {"", " from-var", " from-rstd", " measure-again"};
    char text[1024] = "";
    FILE *line = fmemopen(text, sizeof text - 1, "w");
    if (!EXPECT(line != NULL)) return;
    fprintf(line, "%s ", s->name);
    for (int axis = 0; axis < s->rank; axis++) {
        fprintf(line, "%s%" PRId64, axis ? "x" : "", s->shape[axis]);
    }
    print_op(line, s->op);
    fprintf(line, " |");
    for (role r = X; r < ROLES; r++) {
        if (s->operands[r].dtype) print_operand(line, s, r);
    }
    fprintf(line, s->mixed ? " | mixed" : " | %g+-%g", s->center, s->spread);
    if (s->gate_spread != 0) fprintf(line, " gate=+-%g", s->gate_spread);
    if (s->accumulate) fprintf(line, " accumulate=%u", s->accumulate);
    if (s->apart) fprintf(line, " apart=%d", s->apart_axis);
    fprintf(line, "%s%s%s %s threads=%d%s%s", recalls[s->recall], s->from_y ? " from-y" : "",
            s->from_sum ? " from-sum" : "", placement_names[s->placement], s->threads,
            s->shuffled ? " shuffled" : "", s->workspace ? " workspace" : "");
    fclose(line);
    describe_case("%s", text);
}
