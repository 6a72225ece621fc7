/* Finds PyTorch's functions, and lends its threads to the library. */
#include "pytorch.h"

#include <string.h>

#ifdef _WIN32 /* ATen's symbols are spelled otherwise there, so none is looked for. */
#define dlopen(library, flags) NULL
#define dlsym(library, symbol) ((void)(library), (void)(symbol), NULL)
#define pthread_atfork(before, in_parent, in_child) ((void)(in_child), 0)
#else
#include <dlfcn.h>
#include <pthread.h>
#endif

pytorch_functions pytorch;
static void *loaded;
static bool is_found, is_forked;

static const struct {
    const char *symbol;
    void *destination;
} wanted[] = {
    {"aoti_torch_is_defined", &pytorch.is_defined},
    {"aoti_torch_get_dim", &pytorch.get_dim},
    {"aoti_torch_get_sizes", &pytorch.get_sizes},
    {"aoti_torch_get_strides", &pytorch.get_strides},
    {"aoti_torch_get_dtype", &pytorch.get_dtype},
    {"aoti_torch_get_storage_size", &pytorch.get_storage_size},
    {"aoti_torch_get_storage_offset", &pytorch.get_storage_offset},
    {"torch_get_const_data_ptr", &pytorch.get_const_data},
    {"torch_get_mutable_data_ptr", &pytorch.get_mutable_data},
    {"aoti_torch_empty_strided", &pytorch.empty_strided},
    {"aoti_torch__reinterpret_tensor", &pytorch.reinterpret},
    {"aoti_torch_new_uninitialized_tensor", &pytorch.new_undefined},
    {"aoti_torch_copy_", &pytorch.copy},
    {"aoti_torch_delete_tensor_object", &pytorch.delete_tensor},
    {"torch_list_size", &pytorch.list_size},
    {"torch_list_get_item", &pytorch.list_item},
    {"torch_delete_list", &pytorch.delete_list},
    {"_ZdlPv", &pytorch.delete_optional}, /* C++'s operator delete. */
    {"aoti_torch_library_init_impl", &pytorch.new_library},
    {"torch_library_impl", &pytorch.add_kernel},
    {"aoti_torch_delete_library_object", &pytorch.delete_library},
    {"torch_get_num_threads", &pytorch.get_num_threads},
    {"torch_parallel_for", &pytorch.parallel_for},
    {"aoti_torch_check", &pytorch.check},
    {"aoti_torch_device_type_cpu", &pytorch.cpu_device},
    {"aoti_torch_dtype_float32", &pytorch.dtypes[NORMKIT_F32]},
    {"aoti_torch_dtype_float64", &pytorch.dtypes[NORMKIT_F64]},
    {"aoti_torch_dtype_float16", &pytorch.dtypes[NORMKIT_F16]},
    {"aoti_torch_dtype_bfloat16", &pytorch.dtypes[NORMKIT_BF16]},
};

bool find_in_pytorch(const char *symbol, void *destination) {
    void *address = dlsym(loaded, symbol);
    memcpy(destination, &address, sizeof address);
    return address != NULL;
}

static void note_fork(void) { is_forked = true; }

/* At load time, since PyTorch may start its threads and fork before normkit.torch is imported. */
__attribute__((constructor)) static void watch_forks(void) {
    if (pthread_atfork(NULL, NULL, note_fork)) is_forked = true;
}

const char *find_pytorch(const char *library) {
    loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!loaded) return library;
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        if (!find_in_pytorch(wanted[i].symbol, wanted[i].destination)) return wanted[i].symbol;
    is_found = true;
    return NULL;
}

typedef struct task_set {
    normkit_task task;
    void *work;
} task_set;

static void run_tasks(int64_t begin, int64_t end, void *work) {
    const task_set *tasks = work;
    for (int64_t index = begin; index < end; index++) tasks->task(tasks->work, index);
}

static void execute(void *pool, int64_t count, normkit_task task, void *work) {
    (void)pool;
    pytorch.parallel_for(0, count, 1, run_tasks, &(task_set){task, work});
}

void use_pytorch_threads(normkit_context *context) {
    if (!is_found) return;
    uint32_t threads = 1;
    /* A forked child has none of the pool's threads, and would wait for them for ever. */
    if (!is_forked) pytorch.get_num_threads(&threads);
    context->threads = (int32_t)threads;
    context->executor = threads > 1 ? execute : NULL;
}
