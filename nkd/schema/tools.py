"""One table for each flow tool: which column gives each canonical field, in what unit, and what the others hold.

To add a tool, append a `FlowTool` to TOOLS. A pattern is a regular expression for a whole `normalise_name` key, and a
string of patterns is separated by whitespace.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from nkd.schema.column_matching import normalise_name
from nkd.schema.fields import IP_LAYER, LINK_LAYER, PAYLOAD, ColumnRole


@dataclass(frozen=True, eq=False)
class FlowTool:
    """The columns of one tool's output.

    Attributes
    ----------
    name : str
    signatures : tuple of str
        A table is this tool's if it has a column for every pattern of any one of these strings.
    columns : str
        Comma-separated `field=column`. A column `a|b` means `a`, or `b` in the rows that lack `a`.
    measurements : str
        Patterns of the columns that measure traffic. They apply to any table.
    other_roles : mapping of ColumnRole to str
        Patterns of the other columns whose role their names do not show. They apply only to this tool's tables.
    duration_unit : {"s", "ms", "us", "ns"}
    byte_layer : str or None
        What the byte counts include, if the tool determines it.
    is_one_way : bool
        Whether a reply is a separate record.
    is_day_first : bool
        Whether the tool writes dates with the day before the month.
    """

    name: str
    signatures: tuple[str, ...]
    columns: str
    measurements: str
    other_roles: Mapping[ColumnRole, str] = field(default_factory=dict)
    duration_unit: str = "s"
    byte_layer: str | None = None
    is_one_way: bool = False
    is_day_first: bool = False

    @cached_property
    def field_columns(self) -> dict[str, list[str]]:
        """The column names of each field that the tool has."""
        pairs = (pair.split("=") for pair in self.columns.split(", "))
        return {field: names.split("|") for field, names in pairs}


ZEEK = FlowTool(
    "Zeek",
    ("idorigh", "connstate", "origipbytes"),
    "timestamp=ts, duration=duration, flow_id=uid, protocol=proto, "
    "src_ip=id.orig_h, src_port=id.orig_p, dst_ip=id.resp_h, dst_port=id.resp_p, "
    "src_packets=orig_pkts, dst_packets=resp_pkts, "
    "src_bytes=orig_ip_bytes, dst_bytes=resp_ip_bytes",
    """idrespp (ip)?proto service duration connstate history missedbytes (orig|resp)(bytes|pkts|ipbytes)
    local(orig|resp) (inner)?vlan""",
    {ColumnRole.LOCATION: "peer systemname", ColumnRole.BOOKKEEPING: "path"},
    byte_layer=IP_LAYER,
)
_SURICATA_COLUMNS = (
    "flow_id=flow_id, protocol=proto, src_ip=src_ip, src_port=src_port, dst_ip=dest_ip, dst_port=dest_port"
)
_SURICATA_ROLES = {
    ColumnRole.ID: "spi",
    ColumnRole.LOCATION: "host pcapfilename",
    ColumnRole.BOOKKEEPING: "flow(reason|emergency|wrongthread|bypass.*|exceptionpolicy.*) pktsrc",
    ColumnRole.DETECTOR_OUTPUT: "flowaction metadata.*",
}
SURICATA = FlowTool(
    "Suricata",
    ("flow(pkts|bytes)to(server|client)",),
    f"{_SURICATA_COLUMNS}, "
    "timestamp=flow.start, end_time=flow.end, "  # `flow.age` has whole seconds only
    "src_packets=flow.pkts_toserver, dst_packets=flow.pkts_toclient, "
    "src_bytes=flow.bytes_toserver, dst_bytes=flow.bytes_toclient",
    """destport appproto(t[sc])? icmp(type|code) responseicmp(type|code) flow(age|state)
    flow(pkts|bytes)to(server|client) tcp(tcpflags(t[sc])?|syn|fin|rst|psh|ack|urg|ecn|cwr|state)""",
    _SURICATA_ROLES,
    byte_layer=LINK_LAYER,
)
SURICATA_NETFLOW = FlowTool(
    "Suricata netflow",
    ("netflowpkts",),
    f"{_SURICATA_COLUMNS}, "
    "timestamp=netflow.start, end_time=netflow.end, "
    "src_packets=netflow.pkts, src_bytes=netflow.bytes",
    "netflow(pkts|bytes|age|(min|max)ttl)",
    _SURICATA_ROLES,
    byte_layer=LINK_LAYER,
    is_one_way=True,
)
NFDUMP_LEGACY_CSV = FlowTool(  # up to 1.7.4
    "nfdump",
    ("ipkt", "ibyt", "sa da", "td [sd]p"),
    "timestamp=ts, end_time=te, duration=td, protocol=pr, "
    "src_ip=sa, src_port=sp, dst_ip=da, dst_port=dp, "
    "src_packets=ipkt, dst_packets=opkt, src_bytes=ibyt, dst_bytes=obyt",
    "td dp pr flg [sd]?tos [io](pkt|byt) dstpt bps pps bpp",
    {
        ColumnRole.TIMESTAMP: "tr",
        ColumnRole.ADDRESS: "nhb? [io][sd]mc",
        ColumnRole.ADDRESS_ATTRIBUTE: r"[sd](as|mk) mpls\d+",
        ColumnRole.LOCATION: "in out ra eng exid",
    },
    is_one_way=True,
)
NFDUMP_CSV = FlowTool(
    "nfdump",
    ("firstseen srcaddr",),
    "timestamp=firstSeen, duration=duration, protocol=proto, "
    "src_ip=srcAddr, src_port=srcPort, dst_ip=dstAddr, dst_port=dstPort, "
    "src_packets=packets, src_bytes=bytes",
    "flags packets bytes flows",
    is_one_way=True,
)
NFDUMP_JSON = FlowTool(
    "nfdump",
    ("src[46]addr", "exportsysid"),
    "timestamp=first|t_first, end_time=last|t_last, protocol=proto, "
    "src_ip=src4_addr|src6_addr, dst_ip=dst4_addr|dst6_addr, "
    "src_port=src_port, dst_port=dst_port, "
    "src_packets=in_packets, dst_packets=out_packets, "
    "src_bytes=in_bytes, dst_bytes=out_bytes",
    "(in|out)(packets|bytes) (src|dst)tos",
    {ColumnRole.BOOKKEEPING: "type cnt ident", ColumnRole.LOCATION: "(in|out)putsnmp ip[46]router"},
    is_one_way=True,
)
ARGUS = FlowTool(
    "Argus",
    ("flgs", "tot(pkts|bytes) (srcaddr|dport|sport|dir)", "starttime [sd]port", "srcaddr [sd]port"),
    "timestamp=StartTime, end_time=LastTime, duration=Dur, protocol=Proto, "
    "src_ip=SrcAddr, src_port=Sport, dst_ip=DstAddr, dst_port=Dport, "
    "src_packets=SrcPkts, dst_packets=DstPkts, src_bytes=SrcBytes, dst_bytes=DstBytes",
    """flgs dir dport tot(pkts|bytes|appbyte) (src|dst)(pkts|bytes|load|loss|rate|jitter|win|gap) load p?loss
    [sd](hops|appbytes|intpkt(act|idl)?|meanpktsz|maxpktsz|minpktsz|rate) trans runtime pcratio tcpopt""",
    {
        ColumnRole.ADDRESS_ATTRIBUTE: "[sdi](co|as)",
        ColumnRole.LOCATION: "srcid inode",
        ColumnRole.BOOKKEEPING: "offset cause rank",
    },
    byte_layer=LINK_LAYER,
)
VPC = FlowTool(
    "AWS VPC",
    ("logstatus", "interfaceid (srcaddr|dstaddr|srcport|dstport|accountid)", "pkt(src|dst)addr", "srcaddr start end"),
    "timestamp=start, end_time=end, protocol=protocol, "
    "src_ip=srcaddr, src_port=srcport, dst_ip=dstaddr, dst_port=dstport, "
    "src_packets=packets, src_bytes=bytes",
    "dstport protocol action tcpflags flowdirection trafficpath",
    {ColumnRole.BOOKKEEPING: "version", ColumnRole.LOCATION: "ecs.* sublocation.*"},
    is_one_way=True,
)
CICFLOWMETER = FlowTool(
    "CICFlowMeter",
    ("(total(lengthof)?)?(fwd|bwd)(packet|iat|header).*", "flow(iat.*|(bytes|packets)s)"),
    "timestamp=Timestamp, duration=Flow Duration, flow_id=Flow ID, protocol=Protocol, "
    "src_ip=Src IP, src_port=Src Port, dst_ip=Dst IP, dst_port=Dst Port, "
    "src_packets=Total Fwd Packets, dst_packets=Total Backward Packets, "
    "src_bytes=Total Length of Fwd Packets, dst_bytes=Total Length of Bwd Packets",
    """destinationport flow(duration|(bytes|packets)s|iat.+) (total|tot|totlen|avg)?(fwd|bwd).+
    total(backwardpackets|lengthof.+) (min|max)packetlength packetlength.+ downupratio
    (fin|syn|rst|psh|ack|urg|cwe|ece)flagcount averagepacketsize subflow.+ initwin.+ actdatapktfwd
    minsegsizeforward (active|idle)(mean|std|max|min)""",
    duration_unit="us",
    byte_layer=PAYLOAD,
    is_day_first=True,
)
FAULTY_DURATIONS = "idle(mean|std|max|min)"  # some releases of CICFlowMeter write epoch microseconds in these
NFSTREAM = FlowTool(  # its byte layer is a setting; see `nfstream.infer_byte_layer`
    "nfstream",
    ("(src2dst|dst2src|bidirectional)(packets|bytes)",),
    "timestamp=bidirectional_first_seen_ms, end_time=bidirectional_last_seen_ms, "
    "duration=bidirectional_duration_ms, flow_id=id, protocol=protocol, "
    "src_ip=src_ip, src_port=src_port, dst_ip=dst_ip, dst_port=dst_port, "
    "src_packets=src2dst_packets, dst_packets=dst2src_packets, "
    "src_bytes=src2dst_bytes, dst_bytes=dst2src_bytes",
    "ipversion vlanid (bidirectional|src2dst|dst2src)(durationms|.*packets|bytes|.+ps|.+piatms)",
    {ColumnRole.BOOKKEEPING: "expirationid"},
    duration_unit="ms",
)
TOOLS = (
    ZEEK,
    SURICATA,
    SURICATA_NETFLOW,
    NFDUMP_LEGACY_CSV,
    NFDUMP_CSV,
    NFDUMP_JSON,
    ARGUS,
    VPC,
    CICFLOWMETER,
    NFSTREAM,
)

# The measurements of data sets and formats whose canonical fields are found by the general name patterns.
_OTHER_MEASUREMENTS = {
    "KDD": """protocoltype flag land wrongfragment urgent hot numfailedlogins loggedin numcompromised rootshell
        suattempted numroot numfilecreations numshells numaccessfiles numoutboundcmds ishostlogin isguestlogin
        (dsthost)?((srv)?(count|[sr]errorrate)|(same|diff)srvrate|srvdiffhostrate) dsthostsamesrcportrate""",
    "UNSW-NB15": """dur state rate [sd](pkts|bytes|ttl|load|loss|int?pkt|jit|win|mean|meansz) dsport tcprtt synack
        ackdat transdepth responsebodylen resbdylen ct(srv|state|dst|src|ftp|flw).+ isftplogin issmipsports""",
    "NetFlow and tshark": "(l4|tcp|udp)dstport destinationtransportport (ip|min|max)?ttl",
}
_ALL_MEASUREMENTS = " ".join([*(tool.measurements for tool in TOOLS), *_OTHER_MEASUREMENTS.values()])


def detect_tool(names: Iterable[str]) -> FlowTool | None:
    """Return the first of TOOLS that has a signature among the column `names`, or None.

    Examples
    --------
    >>> detect_tool(["ts", "id_orig_h", "proto"]).name, detect_tool(["ts", "proto"])
    ('Zeek', None)
    """
    keys = {normalise_name(name) for name in names}
    for tool in TOOLS:
        for signature in tool.signatures:
            if all(any(matches_any(pattern, key) for key in keys) for pattern in signature.split()):
                return tool
    return None


def is_known_measurement(name: str) -> bool:
    """Return whether the column `name` is a measurement of traffic in a known tool or data set."""
    return matches_any(_ALL_MEASUREMENTS, normalise_name(name))


def matches_any(patterns: str, key: str) -> bool:
    """Return whether any of the whitespace-separated `patterns` matches the whole of `key`."""
    return bool(key and _compile_patterns(patterns).fullmatch(key))


@cache
def _compile_patterns(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))
