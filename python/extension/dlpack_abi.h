/* The parts of the DLPack 1.x binary interface that a consumer needs, declared from its layout. */
#ifndef NORMKIT_PYTHON_DLPACK_ABI_H
#define NORMKIT_PYTHON_DLPACK_ABI_H

#include <stdint.h>

enum { DLPACK_MAJOR = 1 };
enum { DLPACK_CPU = 1, DLPACK_PINNED_CPU = 3 };
enum { DLPACK_INT = 0, DLPACK_UINT = 1, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };
enum { DLPACK_FLOAT8_E4M3FN = 10, DLPACK_FLOAT8_E5M2 = 12 };
enum { DLPACK_READ_ONLY = 1 << 0, DLPACK_COPIED = 1 << 1 };

/* A capsule named "dltensor" points to one of these. */
typedef struct dlpack_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* In elements; NULL means row-major. */
    uint64_t byte_offset;
} dlpack_tensor;

/* In a capsule named "dltensor_versioned". */
typedef struct dlpack_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dlpack_versioned *self);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_versioned;

/* In a capsule named "dlpack_exchange_api". Its functions return 0, or set a Python error. */
typedef struct dlpack_exchange {
    uint32_t major, minor;
    void *older;
    void (*owning_transfers[3])(void);
    int (*borrow)(void *object, dlpack_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dlpack_exchange;

#endif
