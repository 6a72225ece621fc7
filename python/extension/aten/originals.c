/* Calls the kernels that normkit's have displaced.
 *
 * The stable interface cannot reach a displaced kernel, and turns every exception into a status,
 * which would lose an error's class. So this file alone calls ATen's public C++ functions. Their
 * symbols spell out their argument types, so one that changes is missed, not miscalled. The structs
 * below have the layouts that libstdc++, which the symbols also name, gives those types. */
#include "aten.h"

#include <string.h>

/* at::Tensor, which a handle points to. */
typedef struct cxx_tensor {
    void *implementation;
} cxx_tensor;

typedef struct cxx_optional_tensor {
    cxx_tensor value;
    bool present;
} cxx_optional_tensor;

typedef struct cxx_optional_double {
    double value;
    bool present;
} cxx_optional_double;

typedef struct cxx_int_array {
    const int64_t *items;
    size_t count;
} cxx_int_array;

typedef struct cxx_mask {
    bool wanted[MOST_RESULTS];
} cxx_mask;

/* A tuple of tensors, last first. C returns a struct this large through memory, as C++ returns a
 * tuple of two or three. */
typedef struct cxx_tuple {
    cxx_tensor reversed[MOST_RESULTS];
} cxx_tuple;

typedef const pytorch_tensor *required;
typedef const cxx_optional_tensor *optional;

static struct {
    cxx_tuple (*layer)(required, cxx_int_array, optional, optional, double);
    cxx_tuple (*layer_backward)(required, required, cxx_int_array, required, required, optional,
                                optional, cxx_mask);
    cxx_tuple (*rms)(required, cxx_int_array, optional, cxx_optional_double);
    cxx_tuple (*group)(required, optional, optional, int64_t, int64_t, int64_t, int64_t, double);
    cxx_tuple (*group_backward)(required, required, required, required, optional, int64_t, int64_t,
                                int64_t, int64_t, cxx_mask);
    cxx_tuple (*batch)(required, optional, optional, optional, optional, bool, double, double);
    cxx_tuple (*batch_backward)(required, required, optional, optional, optional, optional,
                                optional, bool, double, cxx_mask);
} aten;

static const struct {
    const char *symbol;
    void *destination;
} wanted[] = {
    {"_ZN2at3cpu17native_layer_normERKNS_6TensorEN3c108ArrayRefIlEERKSt8optionalIS1_ESA_d",
     &aten.layer},
    {"_ZN2at3cpu26native_layer_norm_backwardERKNS_6TensorES3_N3c108ArrayRefIlEES3_S3_"
     "RKSt8optionalIS1_ESA_St5arrayIbLm3EE",
     &aten.layer_backward},
    {"_ZN2at25compositeimplicitautograd15_fused_rms_normERKNS_6TensorEN3c108ArrayRefIlEE"
     "RKSt8optionalIS1_ES7_IdE",
     &aten.rms},
    {"_ZN2at3cpu17native_group_normERKNS_6TensorERKSt8optionalIS1_ES7_lllld", &aten.group},
    {"_ZN2at3cpu26native_group_norm_backwardERKNS_6TensorES3_S3_S3_RKSt8optionalIS1_Ellll"
     "St5arrayIbLm3EE",
     &aten.group_backward},
    {"_ZN2at3cpu17native_batch_normERKNS_6TensorERKSt8optionalIS1_ES7_S7_S7_bdd", &aten.batch},
    {"_ZN2at3cpu26native_batch_norm_backwardERKNS_6TensorES3_RKSt8optionalIS1_ES7_S7_S7_S7_bd"
     "St5arrayIbLm3EE",
     &aten.batch_backward},
};

const char *find_originals(void) {
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        if (!find_in_pytorch(wanted[i].symbol, wanted[i].destination)) return wanted[i].symbol;
    return NULL;
}

/* Borrows the argument's reference. */
static cxx_optional_tensor optional_of(const argument *given) {
    cxx_optional_tensor made = {.present = given->tensor.handle != NULL};
    if (made.present) memcpy(&made.value, given->tensor.handle, sizeof made.value);
    return made;
}

static cxx_mask mask_of(const argument *given) {
    return (cxx_mask){{given->wanted[0], given->wanted[1], given->wanted[2]}};
}

#define TENSOR(place) call->arguments[place].value.tensor
#define OPTIONAL(place) ((cxx_optional_tensor[]){optional_of(&call->arguments[place])})
#define INTEGERS(place)                                                                            \
    (cxx_int_array) { call->arguments[place].items, call->arguments[place].item_count }
#define SCALAR(place) call->arguments[place].value
#define MASK(place) mask_of(&call->arguments[place])

/* Moves each reference into a handle. An undefined tensor holds none, so it may be overwritten. */
static void take_results(aten_call *call, int count, cxx_tuple tuple) {
    for (int i = 0; i < count; i++) {
        pytorch_tensor *handle;
        require(!pytorch.new_undefined(&handle), "not enough memory for a tensor");
        memcpy(handle, &tuple.reversed[count - 1 - i], sizeof(cxx_tensor));
        call->results[i].handle = call->made[call->made_count++] = handle;
    }
}

void original_layer_norm(aten_call *call) {
    take_results(call, 3,
                 aten.layer(TENSOR(0), INTEGERS(1), OPTIONAL(2), OPTIONAL(3), SCALAR(4).number));
}

void original_layer_norm_backward(aten_call *call) {
    take_results(call, 3,
                 aten.layer_backward(TENSOR(0), TENSOR(1), INTEGERS(2), TENSOR(3), TENSOR(4),
                                     OPTIONAL(5), OPTIONAL(6), MASK(7)));
}

void original_rms_norm(aten_call *call) {
    cxx_optional_double eps = {SCALAR(3).number, !call->arguments[3].is_none};
    take_results(call, 2, aten.rms(TENSOR(0), INTEGERS(1), OPTIONAL(2), eps));
}

void original_group_norm(aten_call *call) {
    take_results(call, 3,
                 aten.group(TENSOR(0), OPTIONAL(1), OPTIONAL(2), SCALAR(3).integer,
                            SCALAR(4).integer, SCALAR(5).integer, SCALAR(6).integer,
                            SCALAR(7).number));
}

void original_group_norm_backward(aten_call *call) {
    take_results(call, 3,
                 aten.group_backward(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), OPTIONAL(4),
                                     SCALAR(5).integer, SCALAR(6).integer, SCALAR(7).integer,
                                     SCALAR(8).integer, MASK(9)));
}

void original_batch_norm(aten_call *call) {
    take_results(call, 3,
                 aten.batch(TENSOR(0), OPTIONAL(1), OPTIONAL(2), OPTIONAL(3), OPTIONAL(4),
                            SCALAR(5).flag, SCALAR(6).number, SCALAR(7).number));
}

void original_batch_norm_backward(aten_call *call) {
    take_results(call, 3,
                 aten.batch_backward(TENSOR(0), TENSOR(1), OPTIONAL(2), OPTIONAL(3), OPTIONAL(4),
                                     OPTIONAL(5), OPTIONAL(6), SCALAR(7).flag, SCALAR(8).number,
                                     MASK(9)));
}
