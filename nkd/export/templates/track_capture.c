/* Runs the tracker on argv[1], a little-endian pcap file with microsecond timestamps. Writes each flow's addresses,
 * numeric fields and record to the binary file argv[2]. */
#include <stdio.h>
#include "model.h"

enum { MAX_FRAME_BYTES = 1 << 18 };
static nkd_tracker tracker;

static void write_flow(const nkd_flow *flow, const nkd_record *record, void *user)
{
    FILE *const output = (FILE *)user;
    const double fields[] = {
        (double)flow->src_port, (double)flow->dst_port, (double)flow->protocol, (double)flow->first_seen_ms,
        (double)flow->duration_ms, (double)(flow->src2dst.packets + flow->dst2src.packets), (double)flow->evicted,
        (double)nkd_score(record), (double)nkd_classify(record),
    };
    fwrite(flow->src_ip, sizeof flow->src_ip, 1, output);
    fwrite(flow->dst_ip, sizeof flow->dst_ip, 1, output);
    fwrite(fields, sizeof fields, 1, output);
    fwrite(record, sizeof *record, 1, output);
}

static uint32_t read_le32(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

int main(int argc, char **argv)
{
    static uint8_t buffer[MAX_FRAME_BYTES];
    uint8_t header[24];
    uint32_t link_type;
    FILE *input = argc == 3 ? fopen(argv[1], "rb") : NULL, *output = input ? fopen(argv[2], "wb") : NULL;
    if (!output || fread(header, 24, 1, input) != 1) return 1;
    link_type = read_le32(header + 20);
    if (!nkd_knows_link(link_type)) {
        fprintf(stderr, "link type %lu is not supported; capture on Ethernet or on raw IP",
                (unsigned long)link_type);
        return 1;
    }
    while (fread(header, 16, 1, input) == 1) {
        const uint64_t milliseconds = 1000 * (uint64_t)read_le32(header) + read_le32(header + 4) / 1000;
        const uint32_t captured = read_le32(header + 8), wire_length = read_le32(header + 12);
        const uint32_t length = wire_length > captured ? wire_length : captured;
        uint8_t *frame;
        size_t start;
        if (captured > MAX_FRAME_BYTES) return 1;
        frame = buffer + MAX_FRAME_BYTES - captured; /* at the buffer's end, so a sanitiser detects overreads */
        if (fread(frame, 1, captured, input) != captured) return 1;
        start = nkd_ip_start(link_type, frame, captured);
        nkd_track_truncated(&tracker, frame + start, captured - start, length - (uint32_t)start, milliseconds,
                            write_flow, output);
    }
    nkd_expire(&tracker, UINT64_MAX, write_flow, output);
    return ferror(output) | fclose(input) | fclose(output);
}
