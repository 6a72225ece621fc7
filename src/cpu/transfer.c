/* Copies between an operand and a dense array. */
#include "cpu/transfer.h"

enum {
    /* Shorter contiguous rows are cheaper to collect first and convert together. */
    LONG_ROW = 64,
    /* Shorter rows are copied column by column. */
    SHORT_ROW = 8,
    /* A transposed view is met a few cache lines to a page, which no hardware prefetcher follows.
     */
    AHEAD_ROWS = 16,
    PIECE_BYTES = SMALL_STACK ? 512 : 2048
};

enum direction { GATHER, SCATTER };

/* Steps are in elements. */
struct matrix {
    char *data;
    int64_t outer_step, inner_step;
};

static inline __attribute__((always_inline)) void
copy_elements(struct matrix to, struct matrix from, int64_t outer, int64_t inner, int size) {
    for (int64_t row = 0; row < outer; row++) {
        char *target = to.data + row * to.outer_step * size;
        const char *source = from.data + row * from.outer_step * size;
        if (to.inner_step == 1 && from.inner_step == 1) {
            memcpy(target, source, (size_t)(inner * size));
        } else if (to.inner_step == 1 && from.inner_step == 0) {
            char value[sizeof(double)];
            memcpy(value, source, (size_t)size);
#pragma GCC unroll 4
            for (int64_t i = 0; i < inner; i++) memcpy(target + i * size, value, (size_t)size);
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < inner; i++)
                memcpy(target + i * to.inner_step * size, source + i * from.inner_step * size,
                       (size_t)size);
        }
    }
}

typedef uint32_t words __attribute__((vector_size(16)));

static inline words mixed(words a, words b, bool upper) {
    return upper ? (words){a[2], b[2], a[3], b[3]} : (words){a[0], b[0], a[1], b[1]};
}

/* Four rows of `from` become four columns of `to`, in squares of 4-byte elements. The squares lie
 * along the rows of one, and so down those of the other. */
static void transpose_words(char *to, int64_t to_step, const char *from, int64_t from_step,
                            int64_t count, bool along_from) {
    int64_t to_next = along_from ? 4 * to_step : 16, from_next = along_from ? 16 : 4 * from_step;
    for (int64_t done = 0; done < count; done += 4, from += from_next, to += to_next) {
        words row[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) memcpy(row + i, from + i * from_step, sizeof *row);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            words column = mixed(mixed(row[0], row[2], i / 2), mixed(row[1], row[3], i / 2), i % 2);
            memcpy(to + i * to_step, &column, sizeof column);
        }
    }
}

/* Returns how many of the rows it copied. */
static int64_t copy_transposed(const struct common_kernels *kernels, struct matrix to,
                               struct matrix from, int64_t outer, int64_t inner) {
    bool gathers = from.inner_step == 1 && to.outer_step == 1;
    if (inner % 4 || !(gathers || (to.inner_step == 1 && from.outer_step == 1))) return 0;
    for (int64_t row = 0; row + 4 <= outer; row += 4) {
        char *target = to.data + row * to.outer_step * 4,
             *source = from.data + row * from.outer_step * 4;
        char *own = gathers ? source : target;
        int64_t own_step = (gathers ? from.outer_step : to.outer_step) * 4;
        for (int64_t i = 0; i < 4; i++) fetch_bytes(own, (i + AHEAD_ROWS) * own_step, inner * 4);
        int64_t to_step = gathers ? to.inner_step : to.outer_step, done = 0;
        int64_t from_step = gathers ? from.outer_step : from.inner_step;
        if (!gathers && kernels->columns_to_rows)
            done = kernels->columns_to_rows(target, to_step, source, from_step, inner);
        if (done < inner)
            transpose_words(target + done * 4, to_step * 4, source + done * from_step * 4,
                            from_step * 4, inner - done, gathers);
    }
    return outer - outer % 4;
}

static void copy_matrix(const struct common_kernels *kernels, struct matrix to, struct matrix from,
                        int64_t outer, int64_t inner, int size) {
    if (size == 4) {
        int64_t done = copy_transposed(kernels, to, from, outer, inner);
        to.data += done < outer ? done * to.outer_step * size : 0;
        from.data += done < outer ? done * from.outer_step * size : 0;
        outer -= done;
    }
    if (size == 1)
        copy_elements(to, from, outer, inner, 1);
    else if (size == 2)
        copy_elements(to, from, outer, inner, 2);
    else if (size == 4)
        copy_elements(to, from, outer, inner, 4);
    else
        copy_elements(to, from, outer, inner, 8);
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

/* How much of a range, from `done` on, has one stride. */
static int64_t even_count(const struct plan *plan, enum role role, const struct range *range,
                          int64_t done) {
    if (!range->space) return range->count - done;
    return even_run(plan, range->space, role, range->first + done, range->count - done);
}

static int64_t distance_of(int64_t step) { return step < 0 ? -step : step; }

/* Moves the region's elements unconverted, in the order of the operand's memory. */
static void copy_region(const struct job *job, enum role role, const struct region *region,
                        char *array, enum direction direction) {
    const struct plan *plan = job->plan;
    int size = size_of(plan->operands[role].dtype);
    int64_t width = region->columns.count, step = step_of(plan, region->columns.space, role);
    int64_t row_step = region->rows.space ? step_of(plan, region->rows.space, role) : 0;
    for (int64_t row = 0, rows; row < region->rows.count; row += rows) {
        rows = even_count(plan, role, &region->rows, row);
        for (int64_t column = 0, columns; column < width; column += columns) {
            columns = even_count(plan, role, &region->columns, column);
            struct matrix own = {element_at(plan, role, region, row, column), row_step, step};
            struct matrix dense = {array + (row * width + column) * size, width, 1};
            bool down = columns < SHORT_ROW
                            ? rows > columns
                            : rows > 1 && row_step && distance_of(row_step) < distance_of(step);
            if (down) {
                own = (struct matrix){own.data, step, row_step};
                dense = (struct matrix){dense.data, 1, width};
            }
            copy_matrix(common_of(job), direction == GATHER ? dense : own,
                        direction == GATHER ? own : dense, down ? columns : rows,
                        down ? rows : columns, size);
        }
    }
}

static void convert_run(const struct job *job, enum role role, char *elements, normkit_dtype type,
                        char *array, int64_t count, enum direction direction) {
    struct format own = format_of(&job->plan->operands[role]), plain = {.dtype = type};
    if (direction == GATHER)
        common_of(job)->convert(array, plain, elements, own, count);
    else
        common_of(job)->convert(elements, own, array, plain, count);
}

/* Apart, so that its array is on the stack only when it is needed. */
static __attribute__((noinline)) void convert_in_pieces(const struct job *job, enum role role,
                                                        const struct region *region,
                                                        normkit_dtype type, char *array,
                                                        enum direction direction) {
    _Alignas(64) char unconverted[PIECE_BYTES];
    int64_t capacity = PIECE_BYTES / size_of(job->plan->operands[role].dtype);
    int64_t width = least(region->columns.count, capacity), height = capacity / width;
    struct region piece = *region;
    for (int64_t row = 0; row < region->rows.count; row += height)
        for (int64_t column = 0; column < region->columns.count; column += width) {
            piece.rows.first = region->rows.first + row;
            piece.rows.count = least(height, region->rows.count - row);
            piece.columns.first = region->columns.first + column;
            piece.columns.count = least(width, region->columns.count - column);
            int64_t count = piece.rows.count * piece.columns.count;
            if (direction == GATHER) copy_region(job, role, &piece, unconverted, GATHER);
            convert_run(job, role, unconverted, type, array, count, direction);
            if (direction == SCATTER) copy_region(job, role, &piece, unconverted, SCATTER);
            array += count * size_of(type);
        }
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
            /* With short groups, their parameters and statistics are much of what a call moves. */
            int64_t bytes = columns * size_of(plan->operands[role].dtype);
            if (job->far && role >= GAMMA && !job->route.crossed)
                fetch_bytes(element_at(plan, role, region, 0, 0), bytes, bytes);
            for (int64_t row = 0; row < rows; row++)
                convert_run(job, role, element_at(plan, role, region, row, 0), type,
                            array + row * columns * size_of(type), columns, direction);
            return;
        }
    }
    if (type == plan->operands[role].dtype)
        copy_region(job, role, region, array, direction);
    else
        convert_in_pieces(job, role, region, type, array, direction);
}

void normkit_gather(const struct job *job, enum role role, const struct region *region,
                    normkit_dtype type, void *to) {
    transfer(job, role, region, type, to, GATHER);
}

void normkit_scatter(const struct job *job, enum role role, const struct region *region,
                     normkit_dtype type, const void *from) {
    transfer(job, role, region, type, (char *)from, SCATTER);
}

float *normkit_f32_array_of(const struct block *block, enum role role) {
    const struct job *job = block->job;
    float *first = (float *)(void *)job->plan->operands[role].data +
                   outer_offset(job, role, block->at) + block->at[KEPT];
    int64_t bytes = block->groups.count * (int64_t)sizeof *first;
    if (job->far) fetch_bytes(first, bytes, bytes);
    return first;
}
