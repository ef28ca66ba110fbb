
/* ---- Flow statistics, and their conversion to a record. The columns follow nfstream's definitions. ---- */

NKD_FUNCTION uint32_t nkd_add_saturating(uint32_t left, uint32_t right)
{
    const uint32_t sum = left + right;
    return sum < left ? UINT32_MAX : sum;
}

/* Loads four word-aligned bytes. */
NKD_FUNCTION uint32_t nkd_load_word(const void *bytes)
{
    uint32_t word;
    nkd_copy_word(&word, bytes);
    return word;
}

NKD_FUNCTION void nkd_store_word(void *bytes, uint32_t word)
{
    nkd_copy_word(bytes, &word);
}

/* Initialises `flow` with the key of `packet` and zero counters. Its tree and queue links are unchanged. */
NKD_FUNCTION void nkd_start_flow(nkd_flow *flow, const nkd_packet *packet, uint64_t first_seen_ms)
{
    for (unsigned i = 0; i < 16; i += 4) {
        const int is_address = i < packet->address_bytes;
        nkd_store_word(flow->src_ip + i, is_address ? nkd_load_word(packet->src_ip + i) : 0);
        nkd_store_word(flow->dst_ip + i, is_address ? nkd_load_word(packet->dst_ip + i) : 0);
    }
    flow->src_port = packet->src_port;
    flow->dst_port = packet->dst_port;
    flow->protocol = packet->protocol;
    flow->ip_version = packet->ip_version & 15u;
    flow->evicted = 0;
    flow->first_seen_ms = first_seen_ms;
    flow->duration_ms = flow->min_piat_ms = flow->max_piat_ms = 0;
    flow->src2dst.packets = flow->src2dst.bytes = flow->dst2src.packets = flow->dst2src.bytes = 0;
    flow->src2dst.min_ps = flow->src2dst.max_ps = flow->dst2src.min_ps = flow->dst2src.max_ps = 0;
    flow->fin_packets = flow->syn_packets = flow->rst_packets = 0;
    flow->psh_packets = flow->ack_packets = flow->urg_packets = 0;
}

/* Updates the counters of `flow` with `packet`. `traffic` is the flow's counters for the packet's direction.
 * `gap_ms` is the inter-arrival time, or 0 for the first packet. */
NKD_FUNCTION void nkd_count_packet(nkd_flow *flow, nkd_traffic *traffic, const nkd_packet *packet, uint16_t gap_ms)
{
    const uint32_t previous_count = flow->src2dst.packets + flow->dst2src.packets;
    const uint16_t size = (uint16_t)(packet->size < UINT16_MAX ? packet->size : UINT16_MAX);
    const unsigned flags = packet->tcp_flags;

    flow->duration_ms = (uint16_t)(flow->duration_ms + gap_ms);
    if (previous_count == 1 || gap_ms < flow->min_piat_ms) flow->min_piat_ms = gap_ms;
    if (gap_ms > flow->max_piat_ms) flow->max_piat_ms = gap_ms;
    if (!traffic->packets || size < traffic->min_ps) traffic->min_ps = size;
    if (size > traffic->max_ps) traffic->max_ps = size;
    traffic->bytes = nkd_add_saturating(traffic->bytes, size);

    if (previous_count == UINT32_MAX) return; /* prevents overflow of the counters below */
    traffic->packets++;
    if (flags & 0x01u) flow->fin_packets++;
    if (flags & 0x02u) flow->syn_packets++;
    if (flags & 0x04u) flow->rst_packets++;
    if (flags & 0x08u) flow->psh_packets++;
    if (flags & 0x10u) flow->ack_packets++;
    if (flags & 0x20u) flow->urg_packets++;
}

/* ---- Conversion of integers and their means to IEEE 754 float bits, in integer arithmetic ---- */

/* The upper 16 bits of the floats 0 to 127, whose lower bits are all 0. Most field values are in this range. */
static const uint16_t nkd_small_floats[128] = {
${small_floats}
};

/* Returns floor(log2(number)), the index of the most significant set bit. `number` must not be 0. */
NKD_FUNCTION unsigned nkd_find_top_bit(uint32_t number)
{
    unsigned bit_index = 0;
    for (; number > 127; number >>= 7) bit_index += 7;
    return bit_index + (nkd_small_floats[number] >> 7) - 127u;
}

/* Returns the bits of the float nearest to `number`, which must not be 0. */
NKD_FUNCTION uint32_t nkd_round_to_float(uint32_t number)
{
    const unsigned top_bit = nkd_find_top_bit(number);
    const uint32_t exponent = (uint32_t)(126 + top_bit) << 23; /* the mantissa's leading 1 adds one more */
    const uint32_t aligned = number << (31 - top_bit), mantissa = aligned >> 8, rounding_bits = aligned & 0xFFu;
    return exponent + mantissa + (rounding_bits + (mantissa & 1u) > 0x80u); /* rounds half to even */
}

/* Returns the bits of the float nearest to any `number`. It is a macro because a call costs more than the lookup. */
#define NKD_TO_FLOAT(number) \
    (!((uint32_t)(number) >> 7) ? (uint32_t)nkd_small_floats[number] << 16 : nkd_round_to_float(number))

/* Returns the bits of the float nearest to total / count, by binary long division, or 0 if `total` is 0. */
NKD_FUNCTION uint32_t nkd_compute_mean(uint32_t total, uint32_t count)
{
    const uint32_t min_quotient = (uint32_t)1 << 25; /* 24 mantissa bits, and two for rounding */
    uint32_t remainder, divisor, quotient, exponent;
    unsigned total_top_bit, count_top_bit;
    if (!total) return 0;
    if (count <= 2) return NKD_TO_FLOAT(total) - ((count - 1) << 23); /* halving decrements the exponent */
    total_top_bit = nkd_find_top_bit(total);
    count_top_bit = nkd_find_top_bit(count);
    remainder = total << (31 - total_top_bit);
    divisor = count << (31 - count_top_bit);
    exponent = (uint32_t)total_top_bit - count_top_bit;
    quotient = remainder >= divisor;
    if (quotient) remainder -= divisor;
    for (; remainder && quotient < min_quotient; exponent--) {
        const uint32_t difference = divisor - remainder; /* twice the remainder could overflow */
        quotient *= 2;
        if (remainder >= difference) quotient++, remainder -= difference;
        else remainder *= 2;
    }
    return nkd_round_to_float(quotient | (remainder != 0)) + (exponent << 23);
}

/* Converts the first `count` fields of a record from integers to floats. One loop takes less flash than a conversion
 * for each field. */
NKD_FUNCTION void nkd_convert_fields(nkd_record *record, size_t count)
{
    for (uint8_t *field = (uint8_t *)record; field != (uint8_t *)record + 4 * count; field += 4) {
        const uint32_t number = nkd_load_word(field);
        if (number) nkd_store_word(field, NKD_TO_FLOAT(number));
    }
}

NKD_FUNCTION void nkd_write_record(nkd_record *record, const nkd_flow *flow)
{
    const nkd_traffic *const forward = &flow->src2dst, *const reverse = &flow->dst2src;
    nkd_traffic bidirectional;
    bidirectional.packets = forward->packets + reverse->packets;
    bidirectional.bytes = nkd_add_saturating(forward->bytes, reverse->bytes);
    bidirectional.min_ps = reverse->packets && reverse->min_ps < forward->min_ps ? reverse->min_ps : forward->min_ps;
    bidirectional.max_ps = reverse->max_ps > forward->max_ps ? reverse->max_ps : forward->max_ps;
    (void)bidirectional; /* unused by some models */

${fields}
}
