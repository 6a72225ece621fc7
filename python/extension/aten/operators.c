/* Registers the kernels with PyTorch's dispatcher, and unpacks the arguments that it sends. */
#include "operators.h"

#include "aten.h"

#include <stdlib.h>

/* The letters of a signature. */
enum {
    TENSOR = 'T',
    OPTIONAL_TENSOR = 't',
    SCALAR = 'S',
    OPTIONAL_SCALAR = 's',
    INTEGERS = 'I',
    MASK = 'M',
    ABSENT = '-' /* An optional tensor of the kernel's that this operator lacks. */
};

/* A call, with the arguments as PyTorch sent them. */
typedef struct frame {
    const char *signature;
    pytorch_value owned[MOST_ARGUMENTS];
    aten_call call;
} frame;

static tensor read_if_defined(pytorch_tensor *handle) {
    bool defined = false;
    pytorch.is_defined(handle, &defined);
    return defined ? read_tensor(handle) : (tensor){0};
}

static void read_list(pytorch_list *list, char kind, argument *read) {
    pytorch.list_size(list, &read->item_count);
    if (kind == INTEGERS) {
        read->items = malloc((read->item_count + 1) * sizeof *read->items);
        require(read->items != NULL, "not enough memory for normalized_shape");
    }
    for (size_t i = 0; i < read->item_count; i++) {
        pytorch_value item;
        pytorch.list_item(list, i, &item);
        if (kind == INTEGERS)
            read->items[i] = item.integer;
        else if (i < MOST_RESULTS)
            read->wanted[i] = item.flag;
    }
}

static void read_argument(char kind, pytorch_value value, argument *read) {
    bool is_optional = kind == OPTIONAL_TENSOR || kind == OPTIONAL_SCALAR;
    read->is_none = kind == ABSENT || (is_optional && !value.optional);
    if (read->is_none) return;
    read->value = is_optional ? *value.optional : value;
    if (kind == TENSOR || kind == OPTIONAL_TENSOR)
        read->tensor = read_if_defined(read->value.tensor);
    if (kind == INTEGERS || kind == MASK) read_list(value.list, kind, read);
}

static void drop_made(aten_call *call) {
    while (call->made_count > 0) {
        pytorch_tensor *handle = call->made[--call->made_count];
        if (handle) pytorch.delete_tensor(handle);
    }
}

static void release(frame *held) {
    drop_made(&held->call);
    for (int i = 0; held->signature[i]; i++) {
        char kind = held->signature[i];
        pytorch_value value = held->owned[i];
        if (kind == TENSOR) pytorch.delete_tensor(value.tensor);
        if (kind == INTEGERS || kind == MASK) pytorch.delete_list(value.list);
        if (kind == OPTIONAL_TENSOR && value.optional)
            pytorch.delete_tensor(value.optional->tensor);
        if (kind == OPTIONAL_TENSOR || kind == OPTIONAL_SCALAR)
            pytorch.delete_optional(value.optional);
        free(held->call.arguments[i].items);
    }
}

/* Hands a result over to PyTorch. */
static pytorch_tensor *give_away(aten_call *call, pytorch_tensor *handle) {
    for (int i = 0; i < call->made_count; i++)
        if (call->made[i] == handle) call->made[i] = NULL;
    if (!handle) require(!pytorch.new_undefined(&handle), "not enough memory for a tensor");
    return handle;
}

static void run(const char *signature, bool (*kernel)(aten_call *), void (*original)(aten_call *),
                pytorch_value *stack, uint64_t argument_count, uint64_t result_count) {
    uint64_t expected = 0;
    for (int i = 0; signature[i]; i++) expected += signature[i] != ABSENT;
    require(argument_count == expected && result_count <= MOST_RESULTS,
            "this PyTorch has changed a norm's operator; call normkit.torch.disable()");

    __attribute__((cleanup(release))) frame held = {.signature = signature};
    aten_call *call = &held.call;
    for (int i = 0, sent = 0; signature[i]; i++)
        if (signature[i] != ABSENT) held.owned[i] = stack[sent++];
    for (int i = 0; signature[i]; i++)
        read_argument(signature[i], held.owned[i], &call->arguments[i]);
    if (!kernel(call)) {
        drop_made(call);
        original(call);
    }
    for (uint64_t i = 0; i < result_count; i++)
        stack[i].tensor = give_away(call, call->results[i].handle);
}

static void refuse_rms_norm_backward(aten_call *call) {
    (void)call;
    require(false, "_fused_rms_norm_backward needs real floating-point tensors, with grad_out like "
                   "the input, a weight of normalized_shape and one rstd for each row");
}

#define BOXED(name, signature, kernel, original)                                                   \
    static void name(pytorch_value *stack, uint64_t arguments, uint64_t results) {                 \
        run(signature, kernel, original, stack, arguments, results);                               \
    }
BOXED(layer, "TIttS", layer_norm, original_layer_norm)
BOXED(layer_backward, "TTITTttM", layer_norm_backward, original_layer_norm_backward)
BOXED(rms, "TIts", rms_norm, original_rms_norm)
BOXED(rms_backward, "TTITtM", rms_norm_backward, refuse_rms_norm_backward)
BOXED(group, "TttSSSSS", group_norm, original_group_norm)
BOXED(group_backward, "TTTTtSSSSM", group_norm_backward, original_group_norm_backward)
BOXED(batch, "TttttSSS", batch_norm, original_batch_norm)
BOXED(batch_with_statistics, "TttTTSSS", batch_norm, original_batch_norm)
BOXED(batch_without_statistics, "Ttt--SSS", batch_norm, original_batch_norm)
BOXED(batch_backward, "TTtttttSSM", batch_norm_backward, original_batch_norm_backward)

typedef struct registration {
    const char *name;
    pytorch_kernel kernel;
} registration;

/* Exported and compiled graphs call the two `legit` forms. */
static const registration replacing[] = {
    {"native_layer_norm", layer},
    {"native_layer_norm_backward", layer_backward},
    {"_fused_rms_norm", rms},
    {"native_group_norm", group},
    {"native_group_norm_backward", group_backward},
    {"native_batch_norm", batch},
    {"_native_batch_norm_legit", batch_with_statistics},
    {"_native_batch_norm_legit.no_stats", batch_without_statistics},
    {"native_batch_norm_backward", batch_backward},
    {NULL, NULL}};
/* PyTorch has no CPU kernel to restore here, and graphs recorded meanwhile still need one. */
static const registration lasting[] = {{"_fused_rms_norm_backward", rms_backward}, {NULL, NULL}};

static pytorch_library *replacing_library, *lasting_library;

static const char *register_all(const registration *list, pytorch_library **library) {
    if (*library) return NULL;
    if (pytorch.new_library("aten", "CPU", "normkit", 0, library)) return "a library of kernels";
    while (list->name &&
           !pytorch.add_kernel(*library, list->name, list->kernel, PYTORCH_ABI_VERSION))
        list++;
    if (list->name) {
        pytorch.delete_library(*library);
        *library = NULL;
    }
    return list->name;
}

const char *register_kernels(void) {
    const char *missing = find_originals();
    if (!missing) missing = register_all(lasting, &lasting_library);
    return missing ? missing : register_all(replacing, &replacing_library);
}

void remove_kernels(void) {
    if (replacing_library) pytorch.delete_library(replacing_library);
    replacing_library = NULL;
}
