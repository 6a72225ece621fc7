/* Starts a Cortex-M, runs the application, and reports how much stack it used. It talks to a
 * debugger or an emulator by Arm's semihosting. */
#include "board.h"

#include <normkit/normkit.h>
#include <string.h>

/* From board.ld. */
extern char data_begin[], data_end[], data_in_flash[], bss_begin[], bss_end[], stack_top[];

enum { WRITE_TEXT = 0x04, STOP = 0x18, STOP_SUCCEEDED = 0x20026, STOP_FAILED = 0x20023 };
enum { PAINT = 0x5a };

static void semihost(uintptr_t request, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = request, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *line) {
    semihost(WRITE_TEXT, (uintptr_t)line);
    semihost(WRITE_TEXT, (uintptr_t) "\n");
}

static void fault(void) {
    board_print("fault");
    semihost(STOP, STOP_FAILED);
}

/* Paints the free stack, and sees afterwards how much paint is left. */
static __attribute__((noinline)) bool run_within_stack(void) {
    char *start;
    __asm__ volatile("mov %0, sp" : "=r"(start));
    for (volatile char *byte = bss_end; byte < start; byte++) *byte = PAINT;
    bool right = run_inference();
    const volatile char *deepest = bss_end;
    while (*deepest == PAINT) deepest++;

    char line[] = "stack:       bytes";
    for (ptrdiff_t rest = start - deepest, place = 11; rest; rest /= 10)
        line[place--] = (char)('0' + rest % 10);
    board_print(line);
    return right && start - deepest <= NORMKIT_STACK_BYTES;
}

void reset(void) {
#ifdef __ARM_FP
    /* The coprocessor access register turns the FPU on. */
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
    __asm__ volatile("dsb; isb" : : : "memory");
#endif
    memcpy(data_begin, data_in_flash, (size_t)(data_end - data_begin));
    memset(bss_begin, 0, (size_t)(bss_end - bss_begin));
    semihost(STOP, run_within_stack() ? STOP_SUCCEEDED : STOP_FAILED);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
