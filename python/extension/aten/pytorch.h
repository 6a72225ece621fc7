/* PyTorch's stable C interface, found in the running process so that building needs no PyTorch. */
#ifndef NORMKIT_PYTHON_ATEN_PYTORCH_H
#define NORMKIT_PYTHON_ATEN_PYTORCH_H

#include <stdbool.h>

#include "normkit/normkit.h"

/* The version whose conventions this code follows, 2.10. Later ones keep them for such callers. */
#define PYTORCH_ABI_VERSION (UINT64_C(2) << 56 | UINT64_C(10) << 48)

typedef struct pytorch_tensor pytorch_tensor;
typedef struct pytorch_list pytorch_list;
typedef struct pytorch_library pytorch_library;

/* An argument or result of an operator. A kernel owns its arguments. */
typedef union pytorch_value {
    uint64_t bits;
    int64_t integer;
    double number;
    bool flag;
    pytorch_tensor *tensor;
    pytorch_list *list;
    union pytorch_value *optional; /* NULL for None. */
} pytorch_value;

/* Replaces the arguments on `stack` with the results. */
typedef void (*pytorch_kernel)(pytorch_value *stack, uint64_t arguments, uint64_t results);

/* Those that return int32_t and take arguments give 0 on success. */
typedef struct pytorch_functions {
    int32_t (*is_defined)(pytorch_tensor *, bool *);
    int32_t (*get_dim)(pytorch_tensor *, int64_t *);
    int32_t (*get_sizes)(pytorch_tensor *, const int64_t **);
    int32_t (*get_strides)(pytorch_tensor *, const int64_t **);
    int32_t (*get_dtype)(pytorch_tensor *, int32_t *);
    int32_t (*get_storage_size)(pytorch_tensor *, int64_t *);
    int32_t (*get_storage_offset)(pytorch_tensor *, int64_t *);
    int32_t (*get_const_data)(pytorch_tensor *, const void **);
    int32_t (*get_mutable_data)(pytorch_tensor *, void **);
    int32_t (*empty_strided)(int64_t rank, const int64_t *shape, const int64_t *strides,
                             int32_t dtype, int32_t device_type, int32_t device, pytorch_tensor **);
    int32_t (*reinterpret)(pytorch_tensor *, int64_t rank, const int64_t *shape,
                           const int64_t *strides, int64_t offset, pytorch_tensor **);
    int32_t (*new_undefined)(pytorch_tensor **);
    int32_t (*copy)(pytorch_tensor *to, pytorch_tensor *from, int32_t non_blocking);
    int32_t (*delete_tensor)(pytorch_tensor *);
    int32_t (*list_size)(pytorch_list *, size_t *);
    int32_t (*list_item)(pytorch_list *, size_t, pytorch_value *);
    int32_t (*delete_list)(pytorch_list *);
    void (*delete_optional)(pytorch_value *);
    int32_t (*new_library)(const char *space, const char *key, const char *file, uint32_t line,
                           pytorch_library **);
    int32_t (*add_kernel)(pytorch_library *, const char *name, pytorch_kernel, uint64_t version);
    int32_t (*delete_library)(pytorch_library *);
    int32_t (*get_num_threads)(uint32_t *);
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                            void (*run)(int64_t begin, int64_t end, void *work), void *work);
    /* Throws a C++ exception unless `holds`. */
    void (*check)(bool holds, const char *function, const char *file, uint32_t line,
                  const char *message);
    int32_t (*cpu_device)(void);
    int32_t (*dtypes[NORMKIT_BF16 + 1])(void); /* Indexed by normkit_dtype. */
} pytorch_functions;

extern pytorch_functions pytorch;

/* Fills in `pytorch` from a library that is already loaded. Gives NULL, or the name of what is
 * missing. */
const char *find_pytorch(const char *library);
/* Sets the function pointer at `destination` to PyTorch's function of that name, if it has one. */
bool find_in_pytorch(const char *symbol, void *destination);

/* Makes a call run on PyTorch's threads, whichever OpenMP runtime this module was built with.
 * Until find_pytorch has succeeded it does nothing, which leaves the call to that runtime. */
void use_pytorch_threads(normkit_context *context);

#endif
