"""An allowlist: the sources, each with an optional destination and port, whose alarms are suppressed."""

import ipaddress
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, quote_value
from nkd._utils.files import PathLike
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.readers.source import get_display_name
from nkd.schema.fields import DST_IP, DST_PORT, SRC_IP
from nkd.schema.value_patterns import MAX_PORT, parse_port
from nkd.table import Text

MAX_ALLOWLIST_BYTES = 2**20
WILDCARD = "*"

_Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address
_Prefix: TypeAlias = tuple[int, int, int]  # the IP version, the host bit count, and the address without those bits


class AllowlistRule(NamedTuple):
    """One line. None matches any value."""

    source: _Prefix | None
    destination: _Prefix | None
    port: int | None


class Allowlist:
    """A set of `rules`. A lookup takes time in proportion to the number of prefix lengths, and not of rules."""

    def __init__(self, rules: Iterable[AllowlistRule]) -> None:
        self.rules = frozenset(rules)
        self._sources = {rule.source for rule in self.rules}
        self._destinations = {rule.destination for rule in self.rules}
        self._prefix_types = {prefix[:2] for prefix in self._sources | self._destinations if prefix}

    def match_rows(self, batch: ScoredBatch, row_indices: Array) -> Array:
        """Return a boolean mask of the `row_indices` of `batch` that a rule matches, taking a reply as its request."""
        if SRC_IP not in batch.schema.columns:
            raise InputError(
                f"{batch.file}: `allowlist` needs the source's address, and no column is known to hold it; "
                "name it with --field src_ip=COLUMN"
            )
        sources, destinations, ports = (
            batch.get_oriented_field(field, row_indices) for field in (SRC_IP, DST_IP, DST_PORT)
        )
        source_prefixes = self._list_prefixes(sources, self._sources)
        destination_prefixes = self._list_prefixes(destinations, self._destinations)
        port_numbers = [*map(parse_port, ports.values), None]
        codes = list(zip(sources.codes.tolist(), destinations.codes.tolist(), ports.codes.tolist(), strict=True))
        matches = {
            (source_code, destination_code, port_code): any(
                (source, destination, port) in self.rules
                for source in source_prefixes[source_code]
                for destination in destination_prefixes[destination_code]
                for port in (None, port_numbers[port_code])
            )
            for source_code, destination_code, port_code in set(codes)
        }
        return np.array([matches[code] for code in codes], bool)

    def _list_prefixes(self, column: Text, listed: set[_Prefix | None]) -> list[set[_Prefix | None]]:
        """Return the `listed` prefixes that contain each of `column.values`, and last those for a missing value."""
        result = []
        for address in [*map(_parse_address, column.values), None]:
            prefixes = [
                (version, bit_count, int(address) >> bit_count)
                for version, bit_count in self._prefix_types
                if address is not None and address.version == version
            ]
            result.append(listed.intersection([None, *prefixes]))
        return result


def load_allowlist(path: PathLike) -> Allowlist:
    """Read the file at `path`. Raise `InputError`, with the line number, if a line is invalid."""
    name = get_display_name(path)
    with Path(path).open("rb") as file:
        content = file.read(MAX_ALLOWLIST_BYTES + 1)
    if len(content) > MAX_ALLOWLIST_BYTES:
        raise InputError(f"{name} is over {MAX_ALLOWLIST_BYTES >> 20} MB; replace its addresses by networks")
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    rules = []
    for line_number, line in enumerate(content.decode(encoding, "replace").split("\n"), 1):
        if fields := line.partition("#")[0].split():
            try:
                rules.append(parse_rule(fields))
            except ValueError as error:
                raise InputError(f"{name} line {line_number}: {error}") from None
    return Allowlist(rules)


def parse_rule(fields: list[str]) -> AllowlistRule:
    """Parse the `fields` of a line, SOURCE [DESTINATION [PORT]], or raise a ValueError.

    Examples
    --------
    >>> parse_rule(["10.0.0.0/8", "*", "873"])
    AllowlistRule(source=(4, 24, 10), destination=None, port=873)
    """
    if len(fields) > 3:
        raise ValueError(f"{len(fields)} fields, expected SOURCE [DESTINATION [PORT]]; start a comment with #")
    source, destination, port = [*fields, WILDCARD, WILDCARD][:3]
    rule = AllowlistRule(_parse_prefix(source), _parse_prefix(destination), parse_port(port))
    if rule.port is None and port != WILDCARD:
        raise ValueError(f"the port is {quote_value(port)}, expected an integer from 0 to {MAX_PORT}")
    if rule == (None, None, None):
        raise ValueError("the rule would suppress every alarm; give a source, a destination or a port")
    return rule


def _parse_prefix(text: str) -> _Prefix | None:
    if text == WILDCARD:
        return None
    try:
        interface = ipaddress.ip_interface(text)
    except ValueError:
        raise ValueError(
            f"{quote_value(text)} is not an IP address, a network or *; a line is SOURCE [DESTINATION [PORT]], "
            "such as 192.0.2.0/24 * 873"
        ) from None
    address, network = interface.ip, interface.network
    if int(address) != int(network.network_address):
        raise ValueError(f"{quote_value(text)} has host bits set; write {address} or {network}")
    bit_count = network.max_prefixlen - network.prefixlen
    if bit_count <= ipaddress.IPV4LENGTH:
        address = _unmap_address(address)
    return address.version, bit_count, int(address) >> bit_count


def _parse_address(text: str) -> _Address | None:
    try:
        return _unmap_address(ipaddress.ip_address(text))
    except ValueError:
        return None


def _unmap_address(address: _Address) -> _Address:
    """Return the IPv4 address within an `address` such as ::ffff:192.0.2.1, and any other unchanged."""
    return getattr(address, "ipv4_mapped", None) or address
