/* Board support for a BBC micro:bit (Cortex-M0) under QEMU: the reset handler, semihosting file I/O, a timer, and
 * measurement of stack usage. It needs no OS and no C runtime start-up code. */
#include <stdint.h>

/* ARM semihosting operations, file modes and exit statuses. */
enum { SYS_OPEN = 1, SYS_CLOSE = 2, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, SYS_SEEK = 0x0A, SYS_EXIT = 0x18 };
enum { MODE_READ = 1, MODE_WRITE = 5, STATUS_SUCCESS = 0x20026, STATUS_FAILURE = 0x20023 };
#define TIMER(offset) (*(volatile uint32_t *)(0x40008000u + (offset)))
#define STACK_PATTERN 0xA5C3A5C3u

extern uint32_t statics_start[], statics_end[], stack_top[]; /* from microbit.ld */
int run(void);
void reset(void);

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *initial_stack_pointer;
    void (*reset_handler)(void);
} vectors = {stack_top, reset};

static inline uintptr_t call_host(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* Calls a semihosting file operation. SYS_OPEN takes a name, a mode and the name's length. SYS_READ and SYS_WRITE take
 * a handle, a buffer and a byte count, and return the count not transferred. SYS_SEEK takes a handle and an offset. */
static inline uintptr_t call_host_file(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = {first, second, third};
    return call_host(operation, (uintptr_t)arguments);
}

static inline uint32_t read_timer(void)
{
    TIMER(0x040) = 1; /* capture */
    return TIMER(0x540);
}

/* Fills the free RAM above `bottom` with STACK_PATTERN, for find_stack_watermark. Returns the stack pointer. */
__attribute__((always_inline)) static inline uint32_t *paint_stack(uint32_t *bottom)
{
    uint32_t *stack_pointer;
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (volatile uint32_t *word = bottom; word < stack_pointer; word++) *word = STACK_PATTERN;
    return stack_pointer;
}

/* Returns the lowest address above `bottom` that has been written since paint_stack. */
__attribute__((always_inline)) static inline uint32_t *find_stack_watermark(uint32_t *bottom)
{
    while (*(volatile uint32_t *)bottom == STACK_PATTERN) bottom++;
    return bottom;
}

void reset(void)
{
    for (volatile uint32_t *word = statics_start; word < statics_end; word++) *word = 0;
    paint_stack(statics_end);
    TIMER(0x508) = 3; /* 32 bits */
    TIMER(0x510) = 0; /* 16 MHz */
    TIMER(0x000) = 1; /* start */
    call_host(SYS_EXIT, run() ? STATUS_FAILURE : STATUS_SUCCESS);
}
