/* Copies between an operand and a dense array. */
#include "cpu/transfer.h"

/* Shorter contiguous rows are cheaper to collect first and convert together. */
enum { LONG_ROW = 64 };

enum direction { GATHER, SCATTER };

static inline __attribute__((always_inline)) void copy_elements(char *to, int64_t to_step,
                                                                const char *from, int64_t from_step,
                                                                int64_t count, int size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

static void copy_run(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                     int size) {
    if (to_step == 1 && from_step == 1)
        memcpy(to, from, (size_t)(count * size));
    else if (size == 1 && from_step == 0)
        memset(to, *from, (size_t)count);
    else if (size == 1)
        copy_elements(to, to_step, from, from_step, count, 1);
    else if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, 8);
}

static char *element_at(const struct plan *plan, enum role role, const struct region *region,
                        int64_t row, int64_t column) {
    const struct operand *operand = &plan->operands[role];
    int64_t offset = region->offset +
                     offset_of(plan, region->columns.space, role, region->columns.first + column);
    if (region->rows.space)
        offset += offset_of(plan, region->rows.space, role, region->rows.first + row);
    return operand->data + offset * size_of(operand->dtype);
}

/* Moves the region's elements unconverted. */
static void copy_region(const struct plan *plan, enum role role, const struct region *region,
                        char *array, enum direction direction) {
    const struct range *columns = &region->columns;
    int size = size_of(plan->operands[role].dtype);
    int64_t step = step_of(plan, columns->space, role);
    for (int64_t row = 0; row < region->rows.count; row++)
        for (int64_t column = 0, count; column < columns->count; column += count) {
            count = columns->count - column;
            if (!is_linear(columns->space, role)) {
                int64_t extent = plan->dims[columns->space->last].extent;
                count = least(count, extent - (columns->first + column) % extent);
            }
            char *element = element_at(plan, role, region, row, column);
            if (direction == GATHER)
                copy_run(array, 1, element, step, count, size);
            else
                copy_run(element, step, array, 1, count, size);
            array += count * size;
        }
}

static void convert_run(const struct job *job, enum role role, char *elements, normkit_dtype type,
                        char *array, int64_t count, enum direction direction) {
    const struct operand *operand = &job->plan->operands[role];
    struct format own = {operand->dtype, operand->zero_point, operand->scale};
    struct format plain = {.dtype = type};
    if (direction == GATHER)
        job->kernels->common->convert(array, plain, elements, own, count);
    else
        job->kernels->common->convert(elements, own, array, plain, count);
}

static void transfer(const struct job *job, enum role role, const struct region *region,
                     normkit_dtype type, char *array, enum direction direction) {
    const struct plan *plan = job->plan;
    int64_t rows = region->rows.count, columns = region->columns.count;
    if (columns == 1 || (is_linear(region->columns.space, role) &&
                         step_of(plan, region->columns.space, role) == 1)) {
        if (rows > 1 && is_linear(region->rows.space, role) &&
            step_of(plan, region->rows.space, role) == columns) {
            columns *= rows;
            rows = 1;
        }
        if (rows == 1 || columns >= LONG_ROW) {
            for (int64_t row = 0; row < rows; row++)
                convert_run(job, role, element_at(plan, role, region, row, 0), type,
                            array + row * columns * size_of(type), columns, direction);
            return;
        }
    }
    if (type == plan->operands[role].dtype) {
        copy_region(plan, role, region, array, direction);
        return;
    }
    _Alignas(64) char unconverted[TILE_BYTES];
    if (direction == GATHER) copy_region(plan, role, region, unconverted, GATHER);
    convert_run(job, role, unconverted, type, array, rows * columns, direction);
    if (direction == SCATTER) copy_region(plan, role, region, unconverted, SCATTER);
}

void normkit_gather(const struct job *job, enum role role, const struct region *region,
                    normkit_dtype type, void *to) {
    transfer(job, role, region, type, to, GATHER);
}

void normkit_scatter(const struct job *job, enum role role, const struct region *region,
                     normkit_dtype type, const void *from) {
    transfer(job, role, region, type, (char *)from, SCATTER);
}
