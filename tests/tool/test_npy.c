/* The .npy library, on the files that NumPy wrote in the working directory and on broken ones. */
#include "npy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int failures;

static void expect(bool ok, const char *name, const char *what) {
    if (ok) return;
    fprintf(stderr, "%s: %s\n", name, what);
    failures++;
}

typedef struct file_bytes {
    unsigned char data[1024];
    size_t size;
} file_bytes;

static file_bytes read_and_close(FILE *file) {
    if (!file) abort();
    file_bytes bytes;
    rewind(file);
    bytes.size = fread(bytes.data, 1, sizeof bytes.data, file);
    fclose(file);
    return bytes;
}

static void expect_refusal(const void *bytes, size_t size, const char *name, const char *cause) {
    npy_array array;
    npy_error error = {"accepted"};
    const bool ok = npy_parse(bytes, size, &array, &error);
    expect(!ok && !array.data && strstr(error.text, cause), name, error.text);
    npy_free(&array);
}

static void expect_values(const char *name, npy_type type) {
    npy_array array;
    npy_error error = {"wrong type or shape"};
    const bool ok = npy_load(name, &array, &error) && array.type == type && array.rank == 3 &&
                    array.shape[0] == 2 && array.shape[1] == 3 && array.shape[2] == 4;
    expect(ok, name, error.text);
    for (int i = 0; ok && i < 24; i++) {
        const int wanted = type == NPY_BOOL ? i % 3 == 0 : name[0] == 'u' ? 5 * i : 5 * i - 60;
        expect(npy_element(&array, i) == wanted, name, "wrong value");
    }
    npy_free(&array);
}

static void test_reads_what_numpy_writes(void) {
    static const char *const by_type[NPY_BOOL + 1] = {
        "f2.npy", "bf16.npy", "f4.npy", "f8.npy", "i1.npy", "i2.npy",  "i4.npy",
        "i8.npy", "u1.npy",   "u2.npy", "u4.npy", "u8.npy", "bool.npy"};
    for (int type = 0; type <= NPY_BOOL; type++) expect_values(by_type[type], (npy_type)type);
    expect_values("f2_big_endian.npy", NPY_F16);
    expect_values("f4_big_endian.npy", NPY_F32);
    expect_values("f8_big_endian.npy", NPY_F64);
    expect_values("i4_big_endian.npy", NPY_S32);
    expect_values("f4_version_2.npy", NPY_F32);
    expect_values("f4_version_3.npy", NPY_F32);
    expect_values("f4_fortran.npy", NPY_F32);
    expect_values("f8_big_endian_fortran.npy", NPY_F64);
}

static void test_writes_what_numpy_writes(void) {
    static const char *const names[] = {"f2.npy", "bf16.npy",   "f4.npy",     "f8.npy",   "i1.npy",
                                        "i2.npy", "scalar.npy", "vector.npy", "empty.npy"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const file_bytes original = read_and_close(fopen(names[i], "rb"));
        npy_array array;
        npy_error error;
        FILE *file = tmpfile();
        if (!file || !npy_parse(original.data, original.size, &array, &error) ||
            !npy_write(file, &array))
            abort();
        const file_bytes copy = read_and_close(file);
        expect(copy.size == original.size && memcmp(copy.data, original.data, copy.size) == 0,
               names[i], "written back with other bytes");
        npy_free(&array);
    }
}

static void test_refuses_other_files(void) {
    static const char *const cases[][2] = {{"complex.npy", "unsupported type '<c8'"},
                                           {"text.npy", "unsupported type '<U1'"},
                                           {"object.npy", "unsupported type '|O'"},
                                           {"structured.npy", "a structured array"},
                                           {"rank_9.npy", "more than 8 axes"},
                                           {"archive.npz", "zip archive"},
                                           {"make.py", "not a .npy file"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const file_bytes file = read_and_close(fopen(cases[i][0], "rb"));
        expect_refusal(file.data, file.size, cases[i][0], cases[i][1]);
    }
    const file_bytes whole = read_and_close(fopen("f4_version_2.npy", "rb"));
    for (size_t size = 0; size < whole.size; size++)
        expect_refusal(whole.data, size, "a prefix", "truncated");
    expect_refusal("\x93NUMPY\4\0\0\0\0\0", 12, "version 4", "version 4.0");
    expect_refusal("\x93NUMPY\2\0\1\0\x10\0", 12, "a long header", "1048577 bytes is over");
    expect_refusal("\x93NUMPY\2\0\0\0\x10\0", 12, "the longest header", "needs 1048576 bytes");
}

/* A file with this header and eight bytes of data. */
static file_bytes with_header(const char *header) {
    file_bytes file = {"\x93NUMPY\1", 10 + strlen(header) + 8};
    file.data[8] = (unsigned char)strlen(header);
    snprintf((char *)file.data + 10, sizeof file.data - 10, "%s", header);
    return file;
}

#define UP_TO_SHAPE "{'descr': '<f4', 'fortran_order': False, 'shape': "

static void test_headers(void) {
    static const char *const accepted[] = {
        UP_TO_SHAPE "(2L,)}", /* From Python 2. */
        "{\"shape\":(2,),\"fortran_order\":True,\"descr\":\"=f4\"}\n",
        " { 'descr' : 'f4' , 'fortran_order' : False , 'shape' : ( 1 , 2 ) , }  \n"};
    for (size_t i = 0; i < sizeof accepted / sizeof *accepted; i++) {
        const file_bytes file = with_header(accepted[i]);
        npy_array array;
        npy_error error = {"wrong type or shape"};
        const bool ok = npy_parse(file.data, file.size, &array, &error);
        expect(ok && array.type == NPY_F32 && npy_count(&array) == 2, accepted[i], error.text);
        npy_free(&array);
    }
    static const char *const refused[][2] = {
        {UP_TO_SHAPE "(3,)}", "needs 12 bytes but the file has only 8"},
        {UP_TO_SHAPE "(500000000,)}", "needs 2000000000 bytes"},
        {UP_TO_SHAPE "(4294967296, 4294967296)}", "too large"},
        {UP_TO_SHAPE "(0, 4294967296, 4294967296)}", "too large"},
        {UP_TO_SHAPE "(99999999999999999999999,)}", "too large"},
        {UP_TO_SHAPE "(-2,)}", "an extent of 0 or more"},
        {UP_TO_SHAPE "(1 2)}", "',' or ')'"},
        {UP_TO_SHAPE "(2,)", "',' or '}'"},
        {UP_TO_SHAPE "(2,)} x", "only spaces"},
        {UP_TO_SHAPE "(2,), 'shape': (1,)}", "once each"},
        {"{'descr': '<f4', 'shape': (2,)}", "'fortran_order' is missing"},
        {"{'fortran_order': 0}", "True or False"},
        {"{'descr': '<f16'}", "unsupported type '<f16'"},
        {"{'descr': '\033[2J'}", "unsupported type '?[2J'"},
        {"{'descr", "a key"},
        {"", "'{'"}};
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
        const file_bytes file = with_header(refused[i][0]);
        expect_refusal(file.data, file.size, refused[i][0], refused[i][1]);
    }
}

static void test_f16_extremes(void) {
    uint16_t bits[] = {0x0001, 0x7bff, 0xfc00, 0x7e00};
    const npy_array array = {bits, NPY_F16, 1, {4}};
    expect(npy_element(&array, 0) == 0x1p-24 && npy_element(&array, 1) == 65504 &&
               npy_element(&array, 2) == -INFINITY && isnan(npy_element(&array, 3)),
           "f16", "wrong value");
}

int main(void) {
    test_reads_what_numpy_writes();
    test_writes_what_numpy_writes();
    test_refuses_other_files();
    test_headers();
    test_f16_extremes();
    return failures != 0;
}
