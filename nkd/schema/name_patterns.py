"""Match the column names of an unknown tool to canonical fields and to roles.

A name is split into words, without digits. A pattern must match its last words, joined: `connection.src_port` ends in
`srcport`, but `ct_dst_sport_ltm` does not. The words before them are the prefix.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from nkd.schema import fields
from nkd.schema.fields import ColumnRole
from nkd.schema.tools import TOOLS, matches_any
from nkd.table.names import split_words

_SRC, _DST = "(src|source|orig|originator|initiator)", "(dst|dest|destination|resp|responder)"
_SIDE = f"({_SRC}|{_DST}|client|server)"
# Words that say nothing of a column's meaning: OCSF's `src_endpoint.ip`, and Azure Monitor's type suffixes.
_NOISE = re.compile(r"(?i:endpoint)|(?<=[A-Za-z0-9])_[sdgtb]$")
_UNITS = {"ns": "ns(ec)?|nano(second)?s", "us": "us(ec)?|micro(second)?s", "ms": "ms(ec)?|milli(second)?s"}
_UNIT = f"({'|'.join(_UNITS.values())}|s|secs?|seconds|epoch|unix|utc)?"
_TIME = "(time(stamp)?|date(time)?|ts?)"
_PACKETS, _BYTES = "(packets?|pkts?)", "(bytes?|octets?)"
MAX_PATTERN_WORDS = 6  # no pattern spans more; the limit keeps matching linear in a name's length


def _build_time_pattern(event: str) -> str:
    return f"(flow)?{event}({_TIME}|seen)?{_UNIT} {_TIME}(flow)?{event}(seen)?{_UNIT}"


def _build_address_pattern(side: str, initials: str = "") -> str:
    return f"(ipv?)?({side}{initials})(ipv?|addr|address|host)(addr|address|int|num)? ipv?{side}(addr|address)?"


def _build_port_pattern(side: str, initials: str = "") -> str:
    return f"(l|tcp|udp)?({side}{initials})(transport)?(port|pt)(num|number|no)? port{side}"


def _build_counter_pattern(counter: str, before: str, after: str) -> str:
    return f"(num|total)?{before}{counter}(count)? (num|total)?{counter}{after}"


def _list_tool_names(field: str) -> str:
    return " ".join("".join(split_words(name)) for tool in TOOLS for name in tool.field_columns.get(field, ()))


# For each field, strings of patterns in order of priority. In NetFlow, `in_bytes` are the source's and `out_bytes` the
# reply's; in firewalls' logs, `bytes_out` are the source's and `bytes_in` the reply's.
_SENT = f"({_SRC}|s|client|fwd|sent|in)", f"({_SRC}|sent|out|toserver)"
_RECEIVED = f"({_DST}|d|server|bwd|rev|reverse|received|rcvd|out)", f"({_DST}|rev|received|rcvd|in|toclient)"
_FIELD_PATTERNS = {
    fields.TIMESTAMP: (
        f"{_build_time_pattern('(start|begin|first)')} ts stime",
        f"(frame|event)?(time(stamp)?|datetime){_UNIT}",
        f"{_build_time_pattern('(received?|generated|logged|inserted)')} stampinserted",
    ),
    fields.END_TIME: (f"{_build_time_pattern('(end|stop|last)')} ltime",),
    fields.DURATION: (f"(flow)?(dur|duration){_UNIT} elapsed(time)?{_UNIT}",),
    fields.FLOW_ID: ("(u|uu|flow|conn|connection|session|community)?id",),
    fields.SRC_IP: (
        f"{_build_address_pattern(_SRC, '|s')} {_list_tool_names(fields.SRC_IP)} src",
        _build_address_pattern("client"),
        "source|client",
    ),
    fields.DST_IP: (
        f"{_build_address_pattern(_DST, '|ds?')} {_list_tool_names(fields.DST_IP)} dst",
        _build_address_pattern("server"),
        "dest|destination|server",
    ),
    fields.SRC_PORT: (
        f"{_build_port_pattern(_SRC, '|s')} {_list_tool_names(fields.SRC_PORT)}",
        _build_port_pattern("client"),
    ),
    fields.DST_PORT: (
        f"{_build_port_pattern(_DST, '|ds?')} {_list_tool_names(fields.DST_PORT)}",
        _build_port_pattern("server"),
    ),
    fields.PROTOCOL: ("(ip|l|transport)?proto(col)?(id|identifier|num|number|name|type)? transport iananumber",),
    fields.SRC_PACKETS: (_build_counter_pattern(_PACKETS, *_SENT), f"(num)?{_PACKETS}((delta|total)?count)?"),
    fields.DST_PACKETS: (_build_counter_pattern(_PACKETS, *_RECEIVED), f"reverse{_PACKETS}(delta|total)count"),
    fields.SRC_BYTES: (_build_counter_pattern(_BYTES, *_SENT), f"(num)?{_BYTES}((delta|total)?count)?"),
    fields.DST_BYTES: (_build_counter_pattern(_BYTES, *_RECEIVED), f"reverse{_BYTES}(delta|total)count"),
}
_AMBIGUOUS_NAMES = "source client dest destination server transport received? generated logged inserted"
_NON_FLOW_PREFIXES = "peer exporter sampler observer agent tunnel outer"  # of the exporter's address, or a tunnel's
# A name with one of these words is a statistic, such as `flows_per_src_port`, even if it ends like an identifier.
_STATISTIC_WORDS = """n p per of num count cnt total same distinct unique rate ratio mean avg min max std sum entropy
    bytes? pkts? packets? flows len length size is has"""

_NAT = "(post|pre)?(nat|napt|xlate|xlated|translated|trans|mapped)?"
_NAME_ROLES = {  # by the last words
    ColumnRole.SOURCE_PORT: f"""{_NAT}({_SRC}|s|client|ephemeral){_NAT}(transport)?(port|pt){_NAT}(num|number|no)?
        port{_SRC}{_NAT} (id)?origp sp""",
    ColumnRole.ADDRESS: f"""(ipv?|eth|pkt)?({_SIDE}|s|d){_NAT}(ipv?|mac|addr|address|host|oui)(addr|address|int|num)?
        (ipv?|eth|mac){_SIDE} {_SIDE}(ip|addr){_NAT} id(orig|resp)h [sd]a (ip|mac)(addr|address)
        (bgp)?nexthop(ipv?)?(addr|address)?""",
    ColumnRole.ELAPSED_TIME: """(frame)?timerel(ative)? rel(ative)?(time|ts|start) (start)?timeoffset
        (first|last)switched (flow(start|end))?(sys)?uptime .*since(start|capture).*""",
    ColumnRole.TIMESTAMP: " ".join(
        [*_FIELD_PATTERNS[fields.TIMESTAMP], *_FIELD_PATTERNS[fields.END_TIME], "date stamp"]
    ),
    ColumnRole.SEQUENCE_NUMBER: f"""(tcp|pk)?(seq|sequence)(id|num|number|no|raw)? ({_SIDE}|s|d)tcpb(ase)? tcpstream
        (tcp)?ack(nowledge?ment)?(num|number|raw) ({_SIDE}|s|d)?(ip|fragment|frag)(id|identification) checksum""",
    ColumnRole.ID: """(row|flow|record|session|conn|connection|community|event|log|policy|u|uu|gu|p)?id arn
        (row|record|frame)(no|num|number) (stream|flow|record|packet)(index|idx)""",
    ColumnRole.DIFFICULTY: "difficulty(level|score)?",
}
_WHOLE_NAME_ROLES = {
    ColumnRole.ID: "(row)?(index|idx) unnamed tunnelparents pcapcnt",
    ColumnRole.DETECTOR_OUTPUT: "suricata",
    ColumnRole.BOOKKEEPING: "sampled",
}
_WORD_ROLES = {  # by any one word, or two that are joined
    ColumnRole.DETECTOR_OUTPUT: """alert(s|ed)? alarms? signature sig sid rule severity verdict detection prediction
        predicted snort pred classification risk ids mitre tactics? techniques? reputation flow(bit|int|var)s""",
    ColumnRole.BOOKKEEPING: """sampl(ing|er|erate) exporter collector template(id)? observation engine(id|type)
        endreason event(type|kind|dataset|module|provider|original) log(name|status|offset|file|stream|group)
        ecsversion inputtype""",
    ColumnRole.LOCATION: f"""(instance|vm|pod|container|task|cluster|node|namespace|project|tenant)(name|id)?
        (region|az|vpc|sensor)(name|id)? (account|dev|device|site)(name|id) agent(id|version|type) subnet(work)?
        availabilityzone subscription gke kubernetes cloud resource observer serial
        {_SIDE}?(interface|iface|intf)(name|id)? (in|out|ingress|egress)if if(index|name)""",
    ColumnRole.ADDRESS_ATTRIBUTE: f"""{_SIDE}(as|asn|net|mask|prefix|location|country) (as|net|mask){_SIDE} asn
        as(path|number|num|org) geo(ip)? country city latitude longitude nexthop""",
}
_CERTAIN_WORD_ROLES = {ColumnRole.DETECTOR_OUTPUT, ColumnRole.BOOKKEEPING}  # even in a statistic, with any values
_CATEGORY_IDS = "(vlan|app|application|service|proto|protocol|type|class|category|state|direction|activity|attack)id"
_APPLICATION_WORDS = """dns mdns https? tls ssl quic ssh ntp smtps? imaps? pop ftp dhcp(v)? snmp ssdp smbv? netbios rdp
    stun icmp(v)? igmp ldap kerberos mqtt rtp sip bittorrent google microsoft apple"""


class NameMatch(NamedTuple):
    """A column name's match with a field. Of two matches, the lesser is the better."""

    priority: int  # the index of the matching patterns
    leaf_prefix_count: int  # of the words of `prefix` that follow the name's last dot
    prefix: tuple[str, ...]
    needs_values: bool  # whether the name is too weak, unless the column's values confirm it


@lru_cache(maxsize=10_000)
def match_fields(name: str) -> dict[str, NameMatch]:
    """Return each field that the column `name` may give, by its name alone.

    Examples
    --------
    >>> match_fields("jsonPayload.connection.dest_port")["dst_port"].prefix
    ('json', 'payload', 'connection')
    """
    words = _split_name(name)
    nesting_count = len(_split_name(name.rpartition(".")[0]))
    matches = {}
    for field, pattern_groups in _FIELD_PATTERNS.items():
        for priority, patterns in enumerate(pattern_groups):
            prefix = _find_prefix(patterns, words)
            if prefix is None or any(matches_any(_NON_FLOW_PREFIXES, word) for word in prefix):
                continue
            leaf_prefix_count = max(len(prefix) - nesting_count, 0)
            # `missed_bytes` and `vlan_id` are not the flow's bytes and id, and their values cannot show that.
            if (leaf_prefix_count and field in fields.COUNTER_FIELDS) or (prefix and field == fields.FLOW_ID):
                continue
            needs_values = bool(prefix) or matches_any(_AMBIGUOUS_NAMES, "".join(words))
            matches[field] = NameMatch(priority, leaf_prefix_count, tuple(prefix), needs_values)
            break
    return matches


def match_roles(name: str) -> list[tuple[ColumnRole, bool]]:
    """Return each role that the column `name` may have, best first, and whether its values must confirm the role."""
    words = _split_name(name)
    terms = [*words, *map("".join, pairwise(words))]
    word_roles = [role for role, patterns in _WORD_ROLES.items() if _has_term(patterns, terms)]
    matches = [(role, False) for role in word_roles if role in _CERTAIN_WORD_ROLES]
    matches += [(role, False) for role, patterns in _WHOLE_NAME_ROLES.items() if matches_any(patterns, "".join(words))]
    for role, patterns in _NAME_ROLES.items():
        prefix = _find_prefix(patterns, words)
        if prefix is None or (role is ColumnRole.ID and _find_prefix(_CATEGORY_IDS, words) is not None):
            continue
        if role is ColumnRole.ID and ColumnRole.LOCATION in word_roles:
            role = ColumnRole.LOCATION
        matches.append((role, bool(prefix) or matches_any(_AMBIGUOUS_NAMES, "".join(words))))
    if not _has_term(_STATISTIC_WORDS, words):
        matches += [(role, True) for role in word_roles]
    return matches


def find_duration_unit(name: str) -> str:
    """Return the unit that ends the name of a duration column, or "s". ECS's `event.duration` is in nanoseconds."""
    words = split_words(name)
    if words[-2:] == ["event", "duration"]:
        return "ns"
    return next((unit for unit, pattern in _UNITS.items() if _find_prefix(pattern, words) is not None), "s")


def is_application_name(value: str) -> bool:
    """Return whether `value` has the name of a common application protocol or service as a word."""
    return _has_term(_APPLICATION_WORDS, split_words(value))


def _split_name(name: str) -> list[str]:
    return split_words(_NOISE.sub("", name))


def _find_prefix(patterns: str, words: list[str]) -> list[str] | None:
    """Return the shortest prefix of `words` after which `patterns` match, or None. A statistic's name has no match."""
    for index in range(max(len(words) - MAX_PATTERN_WORDS, 0), len(words)):
        if matches_any(patterns, "".join(words[index:])):
            return None if _has_term(_STATISTIC_WORDS, words[:index]) else words[:index]
    return None


def _has_term(patterns: str, terms: list[str]) -> bool:
    return any(matches_any(patterns, term) for term in terms)
