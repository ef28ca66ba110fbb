"""Format an incident report as a JSON line with the field names of the Elastic Common Schema (ECS)."""

import ipaddress
import json
from datetime import datetime, timedelta
from typing import Any

from nkd.model import Model
from nkd.monitoring.incident import IncidentReport
from nkd.report.incident_text import format_main_reason
from nkd.schema.flows import MAX_TIME_US
from nkd.schema.value_patterns import parse_port

ECS_VERSION = "8.11.0"
LINE_PREFIX = b'{"@timestamp":'


def format_ecs_line(report: IncidentReport, model: Model) -> str:
    """Return `report` as one line of ASCII. A field with no value is omitted, and those outside ECS are under `nkd`."""
    kind, reason = report.main_reason.kind.value, format_main_reason(report.main_reason, model)
    origin = f"{len(report.sources):,} sources" if len(report.sources) > 1 else "".join(report.sources) or report.source
    event = {
        "@timestamp": format_utc_time(report.last_seconds),
        "message": f"{kind} from {origin or 'an unknown source'}: {reason}",
        "event": {
            "id": report.identifier,
            "kind": "alert",
            "category": ["intrusion_detection", "network"],
            "type": ["info"],
            "dataset": "nkd.incident",
            "start": format_utc_time(report.first_seconds),
            "end": format_utc_time(report.last_seconds),
            "reason": reason,
            "risk_score": float(f"{report.top_alarm.score:.4g}"),
        },
        "rule": {"name": kind},
        "source": {"address": report.source, "ip": _select_ip(report.source)},
        "destination": {
            "address": report.top_host,
            "ip": _select_ip(report.top_host),
            "port": parse_port(report.top_port or ""),
        },
        "related": {"ip": list(filter(_select_ip, dict.fromkeys([report.source, *report.sources, report.top_host])))},
        "nkd": {
            "status": report.status,
            "alarm_count": report.alarm_count,
            "host_count": report.host_count,
            "port_count": report.port_count,
            "verdict": report.top_alarm.verdict,
            "reasons": list(report.top_alarm.reasons),
            "sources": list(report.sources),
        },
        "ecs": {"version": ECS_VERSION},
    }
    return json.dumps(_remove_empty_fields(event), separators=(",", ":")) + "\n"


def format_utc_time(seconds: float) -> str:
    """Return epoch `seconds`, clipped to the years 1970 to 3111, in ISO 8601.

    Examples
    --------
    >>> format_utc_time(1_900_000_000.5)
    '2030-03-17T17:46:40.500000Z'
    """
    time = datetime(1970, 1, 1) + timedelta(seconds=min(max(seconds, 0), MAX_TIME_US / 1e6))
    return time.isoformat(timespec="microseconds") + "Z"


def _select_ip(address: str | None) -> str | None:
    """Return `address` if it is valid for a field of type `ip`; Elasticsearch would otherwise reject the event."""
    try:
        ipaddress.ip_address(address or "")
    except ValueError:
        return None
    return None if "%" in str(address) else address


def _remove_empty_fields(fields: dict[str, Any]) -> dict[str, Any]:
    items = ((key, _remove_empty_fields(value) if isinstance(value, dict) else value) for key, value in fields.items())
    return {key: value for key, value in items if value not in (None, [], {})}
