/* Scores the packed records in the host file "in". Writes each score, timer ticks and stack bytes to "out". */
#include "board.h"
#include "model.h"

void detector_clear(nkd_record *record);
int32_t detector_score(const nkd_record *record);

enum { PAINTED_WORDS = 384 }; /* the top region of the stack, in which usage is measured */

int run(void)
{
    const uintptr_t input = call_host_file(SYS_OPEN, (uintptr_t) "in", MODE_READ, 2);
    const uintptr_t output = call_host_file(SYS_OPEN, (uintptr_t) "out", MODE_WRITE, 3);
    for (;;) {
        nkd_record record;
        uint32_t result[3], record_bytes = 0, *stack_pointer;
        uint32_t *const stack_bottom = (uint32_t *)((uintptr_t)stack_top - 4 * PAINTED_WORDS);
        detector_clear(&record);
#define COUNT_NUMBER(field, name) record_bytes += 4;
#define COUNT_CATEGORY(field, name, code) record_bytes += 1;
        NKD_EACH_NUMBER(COUNT_NUMBER)
        NKD_EACH_CATEGORY(COUNT_CATEGORY)
        if (call_host_file(SYS_READ, input, (uintptr_t)&record, record_bytes)) break; /* floats, then category codes */

        stack_pointer = paint_stack(stack_bottom);
        result[1] = read_timer();
        result[0] = (uint32_t)detector_score(&record);
        result[1] = read_timer() - result[1];
        result[2] = 4 * (uint32_t)(stack_pointer - find_stack_watermark(stack_bottom));
        call_host_file(SYS_WRITE, output, (uintptr_t)result, sizeof result);
    }
    return (int)call_host_file(SYS_CLOSE, output, 0, 0);
}
