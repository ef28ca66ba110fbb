/* Linker script for the nRF51822. All static variables are zero-initialised, so reset clears .bss only. */
MEMORY {
    flash (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    ram (rw)   : ORIGIN = 0x20000000, LENGTH = 16K
}
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .data : { *(.data*) } > ram
    .bss : ALIGN(8) { statics_start = .; *(.bss*) *(COMMON) . = ALIGN(4); statics_end = .; } > ram
}
ASSERT(SIZEOF(.data) == 0, "a static variable with a nonzero initial value needs start-up code")
stack_top = ORIGIN(ram) + LENGTH(ram);
ENTRY(reset)
