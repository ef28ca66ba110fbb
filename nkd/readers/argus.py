"""Reader for the output of Argus's `ra -c ,`: CSV with management records, and service names for well-known ports."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nkd.readers.batch import AmbiguousNumberError
from nkd.readers.delimited import DelimitedReader
from nkd.schema import normalise_name

# ra's names for the service access points of LLC frames, which it writes as ports
_LLC_PORTS = {
    "gsap": 0x02, "isap": 0x03, "snapath": 0x04, "ipsap": 0x06, "sna1": 0x08, "sna2": 0x0C, "p-nm": 0x0E, "ti": 0x18,
    "stp": 0x42, "eia": 0x4E, "x25": 0x7E, "xns": 0x80, "nestar": 0x86, "p-aslm": 0x8E, "arp": 0x98, "snap": 0xAA,
    "vine1": 0xBA, "vine2": 0xBC, "netware": 0xE0, "netbios": 0xF0, "ibmnm": 0xF4, "rpl1": 0xF8, "ub": 0xFA,
    "rpl2": 0xFC, "clns": 0xFE, "gbl": 0xFF,
}  # fmt: skip


class ArgusReader(DelimitedReader):
    """Skips management records and resolves service names, so ports are the same with and without `ra -n`."""

    non_flow_markers = ("man",)

    def parse_line(self, line: str) -> list[str] | None:
        fields = super().parse_line(line)
        if fields and "man" in line and "man" in (field.strip() for field in fields):
            self.batch.skipped_counts["Argus management records"] += 1
            return None
        return fields

    def get_number_parser(self, name: str) -> Callable[[Any], float]:
        default_parser = super().get_number_parser(name)

        def parse_port(value: Any) -> float:
            with suppress(ValueError):
                return default_parser(value)
            service = str(value).strip()
            try:
                return _LLC_PORTS.get(service) or socket.getservbyname(service)
            except (OSError, ValueError):
                raise AmbiguousNumberError("not a number or a service that this system knows; run ra with -n") from None

        return parse_port if normalise_name(name) in ("sport", "dport") else default_parser
