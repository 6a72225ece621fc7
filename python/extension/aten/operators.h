/* normkit as the CPU kernel of PyTorch's norm operators. Call find_pytorch first. */
#ifndef NORMKIT_PYTHON_ATEN_OPERATORS_H
#define NORMKIT_PYTHON_ATEN_OPERATORS_H

/* Gives NULL, or what failed. Neither may run beside the other, or beside one of the operators. */
const char *register_kernels(void);
void remove_kernels(void);

/* Counts a successful call of the library. The extension defines it. */
void count_call(void);

#endif
