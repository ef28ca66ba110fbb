/* Reads a pcap from standard input, and prints each alarm as its flow ends.
 *
 *     nkd export -m model.npz --format c-int8 --packets -o model.h
 *     cc -O2 watch.c -o watch
 *     tcpdump -U -w - | ./watch
 */
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef NKD_FLOWS
#define NKD_FLOWS 65000 /* a PC has enough memory */
#endif
#include "model.h"

enum { FILE_HEADER_BYTES = 24, PACKET_HEADER_BYTES = 16, MAX_FRAME_BYTES = 1 << 18, POLL_TIMEOUT_MS = 1000 };

static nkd_tracker tracker;
static uint64_t now_ms; /* the last packet's timestamp, plus the idle time since */
static unsigned long flow_count, alarm_count;
static uint32_t link_type;
static int is_big_endian;

static void on_flow_ended(const nkd_flow *flow, const nkd_record *record, void *user)
{
    const int family = flow->ip_version == 6 ? AF_INET6 : AF_INET;
    const nkd_score_t score = nkd_score(record);
    char source[INET6_ADDRSTRLEN], destination[INET6_ADDRSTRLEN];
    (void)user;
    flow_count++;
    if (score <= 0) return;
    alarm_count++;
    printf("%.3f %s: %s port %u > %s port %u, protocol %u, score %.4g\n", (double)flow->first_seen_ms / 1000,
           nkd_class_name(nkd_classify(record)), inet_ntop(family, flow->src_ip, source, sizeof source), flow->src_port,
           inet_ntop(family, flow->dst_ip, destination, sizeof destination), flow->dst_port, flow->protocol,
           (double)score / NKD_SCORE_SCALE);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("watch: cannot write to standard output");
        exit(1);
    }
}

/* Reports the first clock step and each doubling of the count, as two interleaved clocks can step at every packet. */
static void report_clock_steps(int is_final)
{
    static unsigned long reported_count;
    const unsigned long step_count = tracker.table.clock_steps;
    if (step_count == reported_count || (step_count / 2 < reported_count && !is_final)) return;
    reported_count = step_count;
    fprintf(stderr, "watch: saw %lu clock step%s in the capture's timestamps, by %.3f\n", step_count,
            step_count == 1 ? "" : "s", (double)now_ms / 1000);
}

/* Scores the flows that are still open, and exits. `error_message` is NULL on success. */
static void flush_and_exit(const char *error_message)
{
    nkd_expire(&tracker, UINT64_MAX, on_flow_ended, NULL);
    report_clock_steps(1);
    if (!error_message && !flow_count && tracker.table.skipped) {
        fprintf(stderr, "watch: no flows in %lu packets of link type %lu; check the capture's interface and filter\n",
                (unsigned long)tracker.table.skipped, (unsigned long)link_type);
        exit(1);
    }
    if (error_message) fprintf(stderr, "watch: %s\n", error_message);
    else fprintf(stderr, "%lu flows, %lu alarms; %lu flows were evicted, and %lu packets were skipped\n", flow_count,
                 alarm_count, (unsigned long)tracker.table.evicted, (unsigned long)tracker.table.skipped);
    exit(error_message != NULL || ferror(stderr));
}

/* Returns the next `count` bytes of standard input. While it waits, the clock advances and idle flows expire.
 * End of input is an error unless `allow_eof` is set and no bytes are buffered. */
static const uint8_t *read_bytes(size_t count, int allow_eof)
{
    static uint8_t buffer[MAX_FRAME_BYTES];
    static size_t start, end;
    while (end - start < count) {
        struct pollfd input = {STDIN_FILENO, POLLIN, 0};
        ssize_t read_count;
        memmove(buffer, buffer + start, end - start);
        end -= start, start = 0;
        while (poll(&input, 1, POLL_TIMEOUT_MS) == 0) {
            nkd_expire(&tracker, now_ms += POLL_TIMEOUT_MS, on_flow_ended, NULL);
            report_clock_steps(0);
        }
        read_count = read(STDIN_FILENO, buffer + end, sizeof buffer - end);
        if (read_count <= 0)
            flush_and_exit(allow_eof && !read_count && !end ? NULL : "the capture is empty or truncated");
        end += (size_t)read_count;
    }
    start += count;
    return buffer + start - count;
}

static uint32_t decode_uint32(const uint8_t *bytes)
{
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) result = result << 8 | bytes[is_big_endian ? i : 3 - i];
    return result;
}

int main(void)
{
    const uint32_t microsecond_magic = 0xA1B2C3D4, nanosecond_magic = 0xA1B23C4D;
    const uint8_t *header = read_bytes(FILE_HEADER_BYTES, 0);
    uint32_t magic;
    is_big_endian = header[0] == 0xA1;
    magic = decode_uint32(header), link_type = decode_uint32(header + 20) & 0xFFFF;
    if (magic != microsecond_magic && magic != nanosecond_magic)
        flush_and_exit("the input is not in pcap format; try: tcpdump -r FILE -w -");
    if (!nkd_knows_link(link_type)) {
        fprintf(stderr, "watch: link type %lu is not supported; capture on Ethernet or on raw IP\n",
                (unsigned long)link_type);
        return 1;
    }
    for (;;) {
        const uint8_t *frame;
        uint32_t captured, length, start;
        uint64_t milliseconds;
        header = read_bytes(PACKET_HEADER_BYTES, 1);
        milliseconds = 1000 * (uint64_t)decode_uint32(header) +
                       decode_uint32(header + 4) / (magic == nanosecond_magic ? 1000000 : 1000);
        captured = decode_uint32(header + 8), length = decode_uint32(header + 12);
        if (length < captured) length = captured;
        if (captured > MAX_FRAME_BYTES) flush_and_exit("the capture is corrupt");
        frame = read_bytes(captured, 0);
        start = (uint32_t)nkd_ip_start(link_type, frame, captured);
        now_ms = milliseconds;
        nkd_track_truncated(&tracker, frame + start, captured - start, length - start, now_ms, on_flow_ended, NULL);
        nkd_expire(&tracker, now_ms, on_flow_ended, NULL);
        report_clock_steps(0);
    }
}
