/* Firmware that tracks packets into flows and scores them. It prints a line for each flow, and then resource usage.
 *
 * It reads frames from the host's file "capture.pcap", in place of a network driver. The file must be little-endian
 * with microsecond timestamps, as tcpdump writes on a PC.
 *
 *     nkd export -m model.npz --format c-int8 --packets -o model.h
 *     arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -Os -ffreestanding -nostdlib -T microbit.ld firmware.c -lgcc -o firmware.elf
 *     qemu-system-arm -M microbit -nographic -semihosting -kernel firmware.elf
 */
#include "board.h"
#include "model.h"

enum { FILE_HEADER_BYTES = 24, SNAPSHOT_BYTES = 96 }; /* 96 bytes of a frame include its headers */
#define PCAP_MAGIC 0xA1B2C3D4u

static nkd_tracker tracker;
static uint32_t callback_ticks; /* timer ticks spent in on_flow_ended during the last tracker call */

static void print_text(const char *text)
{
    call_host(SYS_WRITE0, (uintptr_t)text);
}

/* Returns dividend / divisor. The Cortex-M0 has no divide instruction, and libgcc's routine takes 270 bytes. */
static uint32_t divide(uint32_t dividend, uint32_t divisor)
{
    uint32_t quotient = 0;
    for (int bit = 31; bit >= 0; bit--)
        if (dividend >> bit >= divisor) dividend -= divisor << bit, quotient |= 1u << bit;
    return quotient;
}

/* Multiplies the halves of `seconds` separately, because libgcc's 64-bit multiplication takes 90 bytes. */
static uint64_t convert_to_milliseconds(uint32_t seconds, uint32_t microseconds)
{
    const uint32_t low = 1000 * (seconds & 0xFFFF) + divide(microseconds, 1000);
    const uint32_t high = 1000 * (seconds >> 16) + (low >> 16);
    return (uint64_t)(high >> 16) << 32 | high << 16 | (low & 0xFFFF);
}

static void print_number(const char *prefix, uint32_t number, uint32_t base)
{
    char digits[11], *first = &digits[10];
    *first = '\0';
    do {
        const uint32_t quotient = divide(number, base);
        *--first = "0123456789abcdef"[number - quotient * base];
        number = quotient;
    } while (number);
    print_text(prefix);
    print_text(first);
}

static void print_endpoint(const char *prefix, const nkd_flow *flow, const uint8_t *ip, uint32_t port)
{
    if (flow->ip_version == 4)
        for (int i = 0; i < 4; i++) print_number(i ? "." : prefix, ip[i], 10);
    else
        for (int i = 0; i < 16; i += 2) print_number(i ? ":" : prefix, 256u * ip[i] + ip[i + 1], 16);
    print_number(" port ", port, 10);
}

static void on_flow_ended(const nkd_flow *flow, const nkd_record *record, void *user)
{
    const uint32_t start_ticks = read_timer();
    const int32_t score = nkd_score(record);
    (void)user;
    print_text(score > 0 ? "attack" : "normal");
    print_number(score < 0 ? " -" : " ", score < 0 ? -(uint32_t)score : (uint32_t)score, 10);
    print_endpoint(" ", flow, flow->src_ip, flow->src_port);
    print_endpoint(" > ", flow, flow->dst_ip, flow->dst_port);
    print_text("\n");
    callback_ticks += read_timer() - start_ticks;
}

int run(void)
{
    static uint8_t frame[SNAPSHOT_BYTES];
    const uintptr_t file = call_host_file(SYS_OPEN, (uintptr_t) "capture.pcap", MODE_READ, 12);
    uint32_t header[6], link_type, offset = FILE_HEADER_BYTES, packet_count = 0, max_ticks = 0, start_ticks;
    uint64_t total_ticks = 0;
    if (call_host_file(SYS_READ, file, (uintptr_t)header, FILE_HEADER_BYTES) || header[0] != PCAP_MAGIC ||
        !nkd_knows_link(header[5])) {
        print_text("capture.pcap is missing or is unsupported; write it with: tcpdump -r FILE -w capture.pcap\n");
        return 1;
    }
    link_type = header[5];

    /* A pcap packet header has four words: seconds, microseconds, captured length and original length. */
    while (!call_host_file(SYS_READ, file, (uintptr_t)header, 16)) {
        const uint64_t milliseconds = convert_to_milliseconds(header[0], header[1]);
        const uint32_t captured = header[2] < SNAPSHOT_BYTES ? header[2] : SNAPSHOT_BYTES;
        uint32_t ip_offset, elapsed_ticks;
        if (call_host_file(SYS_READ, file, (uintptr_t)frame, captured)) break;
        offset += 16 + header[2];
        call_host_file(SYS_SEEK, file, offset, 0);
        ip_offset = nkd_ip_start(link_type, frame, captured);
        if (ip_offset == captured) continue;

        callback_ticks = 0, start_ticks = read_timer();
        nkd_track_truncated(&tracker, frame + ip_offset, captured - ip_offset, header[3] - ip_offset, milliseconds,
                            on_flow_ended, NULL);
        elapsed_ticks = read_timer() - start_ticks - callback_ticks;
        packet_count++, total_ticks += elapsed_ticks;
        if (elapsed_ticks > max_ticks) max_ticks = elapsed_ticks;
    }
    callback_ticks = 0, start_ticks = read_timer();
    nkd_expire(&tracker, UINT64_MAX, on_flow_ended, NULL);
    total_ticks += read_timer() - start_ticks - callback_ticks;

    print_number("packets ", packet_count, 10);
    print_number(" evicted ", tracker.table.evicted, 10);
    print_number(" clock_steps ", tracker.table.clock_steps, 10);
    print_number(" kiloticks ", (uint32_t)(total_ticks >> 10), 10); /* excludes scoring; units of 1,024 */
    print_number(" most_ticks ", max_ticks, 10);
    print_number(" stack ", 4 * (uint32_t)(stack_top - find_stack_watermark(statics_end)), 10);
    print_text("\n");
    return 0;
}
