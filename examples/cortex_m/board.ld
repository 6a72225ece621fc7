/* A small part of what Arm's MPS2 boards have. The stack gets all the RAM that data leaves. */
MEMORY {
    flash (rx) : ORIGIN = 0, LENGTH = 256K
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 48K
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .data : ALIGN(8) { data_begin = .; *(.data*) data_end = .; } > ram AT > flash
    .bss : ALIGN(8) { bss_begin = .; *(.bss*) bss_end = .; } > ram
}

data_in_flash = LOADADDR(.data);
stack_top = ORIGIN(ram) + LENGTH(ram);
ENTRY(reset)
