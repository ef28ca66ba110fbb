"""Rewrite the frames that nfstream would drop: other link types, 802.1ad tags and segmentation offload.

nkd/export/templates/packet.c has the same rules for tags and lengths in C.
"""

from collections.abc import Collection

from nkd._utils.pcap_file import LINK_TYPE_ETHERNET, Frame

LINK_TYPE_LINUX_SLL, LINK_TYPE_PFLOG, LINK_TYPE_LINUX_SLL2 = 113, 117, 276
# Maps a link type whose header has an EtherType to the offset of that field and the header's length.
_ETHER_TYPE_HEADERS = {LINK_TYPE_ETHERNET: (12, 14), LINK_TYPE_LINUX_SLL: (14, 16), LINK_TYPE_LINUX_SLL2: (0, 20)}
# Maps a link type that carries only IP to its header's length: two kinds of loopback, and five numbers for raw IP.
_IP_ONLY_HEADER_BYTES = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}
CONVERTIBLE_LINK_TYPES = {*_ETHER_TYPE_HEADERS, *_IP_ONLY_HEADER_BYTES, LINK_TYPE_PFLOG}
_NFSTREAM_LINK_TYPES = {0, LINK_TYPE_ETHERNET, 9, 50, 101, 104, LINK_TYPE_LINUX_SLL, 127, 228, 229}
_LINK_TYPE_NAMES = {
    0: "loopback",
    LINK_TYPE_ETHERNET: "Ethernet",
    9: "PPP",
    101: "raw IP",
    105: "802.11",
    LINK_TYPE_LINUX_SLL: "Linux cooked",
    LINK_TYPE_PFLOG: "pflog",
    127: "802.11 with radiotap",
    192: "PPI",
    197: "ERF",
    201: "Bluetooth",
    220: "USB",
    227: "CAN",
    239: "NFLOG",
    258: "PKTAP",
    LINK_TYPE_LINUX_SLL2: "Linux cooked v2",
}

IPV4_ETHER_TYPE, IPV6_ETHER_TYPE = b"\x08\x00", b"\x86\xdd"
_VLAN_ETHER_TYPE, _OUTER_VLAN_ETHER_TYPE, _PPPOE_ETHER_TYPE = b"\x81\x00", b"\x88\xa8", b"\x88\x64"
_TAG_ETHER_TYPES = (_VLAN_ETHER_TYPE, _OUTER_VLAN_ETHER_TYPE)
_ETHER_TYPES_BY_IP_VERSION = {4: IPV4_ETHER_TYPE, 6: IPV6_ETHER_TYPE}
_MAC_ADDRESSES_BYTES, _TAG_BYTES, _PPPOE_BYTES, _IPV6_HEADER_BYTES = 12, 4, 8, 40
_ZERO_LENGTH = b"\0\0"
_ETHERNET_IPV4_BYTES = IPV4_ETHER_TYPE + b"\x45"  # with the version and length of a header that has no options
MAX_PACKET_BYTES = 2**16 - 1  # nfstream and the tracker store a packet's length in 16 bits


def repair_frame(frame: Frame) -> Frame:
    """Return `frame` with 802.1ad tags as 802.1Q, and with an IP length of 0 replaced by the length on the wire.

    A sender that offloads segmentation may leave the length for its network card to fill in. A frame that needs neither
    change is returned as the same object.
    """
    data = frame.data
    if data[12:15] == _ETHERNET_IPV4_BYTES and data[16:18] != _ZERO_LENGTH and frame.link_type == LINK_TYPE_ETHERNET:
        return frame  # the fast path for most packets
    if frame.link_type in _ETHER_TYPE_HEADERS:
        type_offset, start = _ETHER_TYPE_HEADERS[frame.link_type]
        while (ether_type := data[type_offset : type_offset + 2]) in _TAG_ETHER_TYPES:
            if ether_type == _OUTER_VLAN_ETHER_TYPE:
                data = data[:type_offset] + _VLAN_ETHER_TYPE + data[type_offset + 2 :]
                frame = frame._replace(data=data)
            type_offset, start = start + 2, start + _TAG_BYTES
        if ether_type == _PPPOE_ETHER_TYPE:
            start += _PPPOE_BYTES
        elif ether_type not in (IPV4_ETHER_TYPE, IPV6_ETHER_TYPE):
            return frame
    elif frame.link_type in _IP_ONLY_HEADER_BYTES:
        start = _IP_ONLY_HEADER_BYTES[frame.link_type]
    else:
        return frame

    ip_version = data[start] >> 4 if start < len(data) else 0
    length_offset = start + (2 if ip_version == 4 else 4)
    if data[length_offset : length_offset + 2] != _ZERO_LENGTH or ip_version not in _ETHER_TYPES_BY_IP_VERSION:
        return frame
    packet_bytes = min(max(frame.length, len(data)) - start, MAX_PACKET_BYTES)
    length_value = packet_bytes if ip_version == 4 else max(packet_bytes - _IPV6_HEADER_BYTES, 0)
    data = data[:length_offset] + length_value.to_bytes(2, "big") + data[length_offset + 2 : start + packet_bytes]
    if ip_version == 6 and len(data) >= start + _IPV6_HEADER_BYTES:  # nfstream requires the whole payload
        data = data.ljust(start + packet_bytes, b"\0")
    return frame._replace(data=data, length=start + packet_bytes)


def convert_to_ethernet(frame: Frame) -> Frame:
    """Return `frame`, which has one of CONVERTIBLE_LINK_TYPES, as an Ethernet frame. New MAC addresses are zero."""
    data = frame.data
    if frame.link_type == LINK_TYPE_ETHERNET:
        return frame
    if frame.link_type in _ETHER_TYPE_HEADERS:
        type_offset, start = _ETHER_TYPE_HEADERS[frame.link_type]
        ether_type = data[type_offset : type_offset + 2]
    else:
        # The first byte of a pflog header is its length, before padding to a multiple of 4.
        start = _IP_ONLY_HEADER_BYTES.get(frame.link_type, (int.from_bytes(data[:1], "big") + 3) // 4 * 4)
        ether_type = _ETHER_TYPES_BY_IP_VERSION.get(int.from_bytes(data[start : start + 1], "big") >> 4, b"")
    converted = bytes(_MAC_ADDRESSES_BYTES) + ether_type + data[start:] if ether_type else b""
    length = len(converted) + max(frame.length - len(data), 0) if converted else 0
    return Frame(frame.microseconds, converted, min(length, 2**32 - 1))


def needs_ethernet_conversion(link_types: Collection[int]) -> bool:
    """Return whether nfstream cannot read a capture of `link_types` as it is, but can after `convert_to_ethernet`."""
    is_readable = len(link_types) == 1 and _NFSTREAM_LINK_TYPES.issuperset(link_types)
    return not is_readable and not CONVERTIBLE_LINK_TYPES.isdisjoint(link_types)


def is_supported_link_type(link_type: int) -> bool:
    """Return whether the IP packets in frames of `link_type` can be read."""
    return link_type in CONVERTIBLE_LINK_TYPES or link_type in _NFSTREAM_LINK_TYPES


def format_link_type(link_type: int) -> str:
    """Return the pcap number `link_type`, with its name if it is a common one."""
    return f"{link_type} ({_LINK_TYPE_NAMES[link_type]})" if link_type in _LINK_TYPE_NAMES else str(link_type)
