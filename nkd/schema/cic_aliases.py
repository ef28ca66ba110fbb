"""Aliases of CICFlowMeter's column names, which vary between releases. CIC-IDS2017's names are canonical."""

_STATISTICS = ("max", "min", "mean", "std")
_DIRECTIONS = (("fwd", "forward"), ("bwd", "backward"))

# Each group is a CIC-IDS2017 name and then its aliases.
_ALIAS_GROUPS: list[tuple[str, ...]] = [
    ("source ip", "src ip"),
    ("source port", "src port"),
    ("destination ip", "dst ip"),
    ("destination port", "dst port"),
    ("total fwd packets", "tot fwd pkts", "total fwd packet"),
    ("total backward packets", "tot bwd pkts", "total bwd packets"),
    ("flow bytes/s", "flow byts/s"),
    ("flow packets/s", "flow pkts/s"),
    ("min packet length", "pkt len min", "packet length min"),
    ("max packet length", "pkt len max", "packet length max"),
    ("packet length mean", "pkt len mean"),
    ("packet length std", "pkt len std"),
    ("packet length variance", "pkt len var"),
    ("cwe flag count", "cwr flag count"),
    ("average packet size", "pkt size avg"),
    ("act data pkt fwd", "fwd act data pkts"),
    ("min seg size forward", "fwd seg size min"),
    *((f"{flag} flag count", f"{flag} flag cnt") for flag in ("fin", "syn", "rst", "psh", "ack", "urg", "ece")),
]
for direction, long_direction in _DIRECTIONS:
    _ALIAS_GROUPS += [
        (f"total length of {direction} packets", f"totlen {direction} pkts", f"total length of {direction} packet"),
        *((f"{direction} packet length {statistic}", f"{direction} pkt len {statistic}") for statistic in _STATISTICS),
        (f"{direction} iat total", f"{direction} iat tot"),
        (f"{direction} header length", f"{direction} header len"),
        (f"{direction} packets/s", f"{direction} pkts/s"),
        (f"avg {direction} segment size", f"{direction} seg size avg", f"{direction} segment size avg"),
        (f"{direction} avg bytes/bulk", f"{direction} byts/b avg", f"{direction} bytes/bulk avg"),
        (f"{direction} avg packets/bulk", f"{direction} pkts/b avg", f"{direction} packet/bulk avg"),
        (f"{direction} avg bulk rate", f"{direction} blk rate avg", f"{direction} bulk rate avg"),
        (f"subflow {direction} packets", f"subflow {direction} pkts"),
        (f"subflow {direction} bytes", f"subflow {direction} byts"),
        (f"init win bytes {long_direction}", f"init {direction} win byts", f"{direction} init win bytes"),
    ]

_KEY_GROUPS = [[name.replace(" ", "").replace("/", "") for name in group] for group in _ALIAS_GROUPS]
CANONICAL_NAMES = {alias: canonical_name for canonical_name, *aliases in _KEY_GROUPS for alias in aliases}
