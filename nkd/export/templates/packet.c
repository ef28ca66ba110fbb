
/* ---- Packet header parsing. No byte past the captured length is read. ---- */

enum {
    NKD_HOP_BY_HOP = 0, NKD_IPV4_TUNNEL = 4, NKD_TCP = 6, NKD_UDP = 17, NKD_IPV6_TUNNEL = 41, NKD_ROUTING = 43,
    NKD_FRAGMENT = 44, NKD_NO_NEXT_HEADER = 59, NKD_DESTINATION_OPTIONS = 60, NKD_MOBILITY = 135
};
enum {
    NKD_IPV4_HEADER_BYTES = 20, NKD_IPV6_HEADER_BYTES = 40, NKD_TCP_HEADER_BYTES = 20, NKD_UDP_HEADER_BYTES = 8,
    NKD_TCP_FLAGS_OFFSET = 13
};
/* These limits bound the work per packet. A packet that exceeds one is counted with the next header's protocol number
 * and no ports. */
enum { NKD_MAX_IP_HEADERS = 4, NKD_MAX_EXTENSIONS = 8 };

NKD_FUNCTION uint16_t nkd_read_be16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] * 256u + bytes[1]);
}

NKD_FUNCTION int nkd_read_ipv4(nkd_packet *packet, const uint8_t *ip, size_t captured)
{
    const unsigned fragment_offset = nkd_read_be16(ip + 6) & 0x1FFFu;
    packet->header_bytes = 4u * (ip[0] & 15u);
    packet->size = nkd_read_be16(ip + 2);
    if (!packet->size) packet->size = packet->original_length;
    packet->protocol = ip[9];
    packet->address_bytes = 4;
    packet->src_ip = ip + 12;
    packet->dst_ip = ip + 16;
    return !fragment_offset && packet->header_bytes <= captured && packet->header_bytes <= packet->size;
}

NKD_FUNCTION int nkd_is_extension(unsigned protocol)
{
    return protocol == NKD_HOP_BY_HOP || protocol == NKD_ROUTING || protocol == NKD_FRAGMENT ||
           protocol == NKD_DESTINATION_OPTIONS || protocol == NKD_MOBILITY;
}

NKD_FUNCTION int nkd_read_ipv6(nkd_packet *packet, const uint8_t *ip, size_t captured)
{
    if (captured < NKD_IPV6_HEADER_BYTES) return 0;
    packet->header_bytes = NKD_IPV6_HEADER_BYTES;
    packet->size = NKD_IPV6_HEADER_BYTES + (uint32_t)nkd_read_be16(ip + 4);
    if (packet->size == NKD_IPV6_HEADER_BYTES) packet->size = packet->original_length;
    packet->protocol = ip[6];
    packet->address_bytes = 16;
    packet->src_ip = ip + 8;
    packet->dst_ip = ip + 24;
    for (int i = 0; i < NKD_MAX_EXTENSIONS && nkd_is_extension(packet->protocol); i++) {
        const int is_fragment = packet->protocol == NKD_FRAGMENT;
        const uint8_t *extension;
        if (captured < packet->header_bytes + 4) break; /* truncated by the snapshot length */
        extension = ip + packet->header_bytes;
        if (is_fragment && nkd_read_be16(extension + 2) >> 3) return 0;
        packet->header_bytes += is_fragment ? 8u : 8u * (extension[1] + 1u);
        packet->protocol = extension[0];
    }
    return packet->header_bytes <= packet->size && packet->protocol != NKD_NO_NEXT_HEADER;
}

NKD_FUNCTION void nkd_read_ports(nkd_packet *packet, const uint8_t *ip, size_t captured)
{
    const uint32_t header_bytes = packet->header_bytes, payload_bytes = packet->size - header_bytes;
    const int is_tcp = packet->protocol == NKD_TCP && payload_bytes >= NKD_TCP_HEADER_BYTES;
    const int is_udp = packet->protocol == NKD_UDP && payload_bytes >= NKD_UDP_HEADER_BYTES;
    packet->src_port = packet->dst_port = 0;
    packet->tcp_flags = 0;
    if (!(is_tcp || is_udp) || captured < header_bytes + 4) return;
    packet->src_port = nkd_read_be16(ip + header_bytes);
    packet->dst_port = nkd_read_be16(ip + header_bytes + 2);
    if (is_tcp && captured > header_bytes + NKD_TCP_FLAGS_OFFSET)
        packet->tcp_flags = ip[header_bytes + NKD_TCP_FLAGS_OFFSET];
}

/* Parses the headers at `ip` into `packet`. Returns 0 if it belongs to no flow. An IP-in-IP packet is parsed as its
 * inner packet. `packet->original_length` replaces a length field of 0, which a sender that offloads segmentation
 * leaves for its network card to fill in. */
NKD_FUNCTION int nkd_read_packet(nkd_packet *packet, const uint8_t *ip, size_t captured)
{
    for (int depth = 1;; depth++) {
        int is_tunnel;
        if (captured < NKD_IPV4_HEADER_BYTES) return 0;
        packet->ip_version = ip[0] >> 4;
        if (packet->ip_version == 4) {
            if (!nkd_read_ipv4(packet, ip, captured)) return 0;
        } else if (packet->ip_version != 6 || !nkd_read_ipv6(packet, ip, captured)) {
            return 0;
        }
        is_tunnel = packet->protocol == NKD_IPV4_TUNNEL || packet->protocol == NKD_IPV6_TUNNEL;
        if (!is_tunnel || depth == NKD_MAX_IP_HEADERS || captured < packet->header_bytes) break;
        ip += packet->header_bytes;
        captured -= (size_t)packet->header_bytes;
    }
    nkd_read_ports(packet, ip, captured);
    return 1;
}

NKD_PUBLIC int nkd_knows_link(uint32_t link_type)
{
    return link_type == NKD_LINK_NULL || link_type == NKD_LINK_ETHERNET || link_type == NKD_LINK_RAW ||
           link_type == NKD_LINK_LINUX || link_type == NKD_LINK_IPV4 || link_type == NKD_LINK_IPV6 ||
           link_type == NKD_LINK_LINUX_2;
}

NKD_PUBLIC size_t nkd_ip_start(uint32_t link_type, const void *frame, size_t captured)
{
    const unsigned ipv4 = 0x0800, ipv6 = 0x86DD, vlan = 0x8100, outer_vlan = 0x88A8, pppoe = 0x8864;
    const size_t tag_bytes = 4, pppoe_bytes = 8, max_start = 40; /* allows four VLAN tags on any link */
    size_t type_offset, start;
    if (link_type == NKD_LINK_ETHERNET) type_offset = 12, start = 14;
    else if (link_type == NKD_LINK_LINUX) type_offset = 14, start = 16;
    else if (link_type == NKD_LINK_LINUX_2) type_offset = 0, start = 20;
    else if (link_type == NKD_LINK_NULL) return captured > 4 ? 4 : captured;
    else return nkd_knows_link(link_type) ? 0 : captured;

    for (; start < captured && start < max_start; type_offset = start + 2, start += tag_bytes) {
        const unsigned ether_type = nkd_read_be16((const uint8_t *)frame + type_offset);
        if (ether_type == ipv4 || ether_type == ipv6) return start;
        if (ether_type == pppoe && start + pppoe_bytes < captured) return start + pppoe_bytes;
        if (ether_type != vlan && ether_type != outer_vlan) break;
    }
    return captured;
}
