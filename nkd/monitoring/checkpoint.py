"""Save and load the state of `nkd monitor`: a zip archive of JSON and integer arrays, with no pickled code.

The archive's CRC-32 checksums detect damage.
"""

import json
import os
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.errors import InputError, sanitise_text
from nkd.features import HostFeatureTransform
from nkd.model.metadata_json import from_json, require_valid
from nkd.monitoring.incident import Alarm, Incident, Timestamp
from nkd.monitoring.incident_tracker import TrackerState
from nkd.monitoring.main_reason import MainReason
from nkd.monitoring.roll_up import RollUpBuffer
from nkd.readers.follower import LogPosition

FORMAT, VERSION = "nkd-monitor-state", 1
OWNER_ONLY_MODE = 0o600
_FIELD_NAMES = {cls: [field.name for field in fields(cls)] for cls in (Alarm, Incident)}


class MonitorState(NamedTuple):
    """All that the output after `position` depends on, besides the log, the model and the allowlist."""

    position: LogPosition
    header: tuple[str, ...]
    transform: HostFeatureTransform
    recent_seconds: tuple[float, ...]  # the times of the latest rows, which give the log's clock
    tracker: TrackerState


class _CheckpointMetadata(NamedTuple):
    position: LogPosition
    header: tuple[str, ...]
    flow_count: int
    recent_seconds: tuple[float, ...]
    last_number: int
    opening_hour: int
    opened_count: int


def save_checkpoint(state: MonitorState, model_fingerprint: str, path: Path) -> int:
    """Replace `path` atomically by a file that only its owner can read, and return its size. Hold a lock for this."""
    tracker, roll_ups = state.tracker, state.tracker.roll_ups
    metadata = _CheckpointMetadata(
        state.position,
        state.header,
        state.transform.flow_count,
        state.recent_seconds,
        tracker.last_number,
        roll_ups.opening_hour,
        roll_ups.opened_count,
    )._asdict() | {"position": state.position._asdict()}
    metadata |= {"format": FORMAT, "version": VERSION, "model": model_fingerprint}
    buffered = [(hour, incident) for hour, incidents in roll_ups.incidents_by_hour.items() for incident in incidents]
    temporary_path = path.with_name(f"{path.name}.partial")  # a fixed name, so that killed processes leave only one
    temporary_path.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY_MODE), "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("metadata.json", json.dumps(metadata))
                for name, entries in (("open.jsonl", tracker.open_incidents), ("roll_ups.jsonl", buffered)):
                    with archive.open(name, "w") as member:
                        for entry in entries:
                            member.write(json.dumps(entry, default=_encode_value).encode() + b"\n")
                for key, table in state.transform.tables.items():
                    for name, values in {"keys": table.keys, "slots": table.slots, **table.columns}.items():
                        with archive.open(f"{key.name}/{name}.npy", "w") as member:
                            np.save(member, values[: len(table.keys)], allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
            size = file.tell()
        temporary_path.replace(path)
        return size
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def load_checkpoint(path: Path, model_fingerprint: str) -> MonitorState:
    """Read `path`. Raise `InputError` if it is damaged, of another version, or not of the model `model_fingerprint`."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_state(archive, model_fingerprint)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zipfile, json and NumPy raise many exception types for corrupt input
            raise InputError(f"is damaged ({sanitise_text(error) or type(error).__name__})") from None


def _read_state(archive: zipfile.ZipFile, model_fingerprint: str) -> MonitorState:
    require_valid(archive.testzip() is None, "checksum")
    document = json.loads(archive.read("metadata.json"))
    require_valid(document["format"] == FORMAT, "format")
    if document["version"] != VERSION:
        raise InputError(f"has version {sanitise_text(document['version'])}, expected {VERSION}")
    if document["model"] != model_fingerprint:
        raise InputError(f"is of the model {sanitise_text(document['model'])}, not {model_fingerprint}")
    metadata: _CheckpointMetadata = from_json(_CheckpointMetadata, document, "metadata")
    roll_ups = RollUpBuffer({}, metadata.opening_hour, metadata.opened_count)
    for hour, incident in _read_incidents(archive, "roll_ups.jsonl"):
        roll_ups.incidents_by_hour.setdefault(hour, []).append(incident)
    tracker = TrackerState(metadata.last_number, _read_incidents(archive, "open.jsonl"), roll_ups)
    transform = _read_transform(archive, metadata.flow_count)
    return MonitorState(metadata.position, metadata.header, transform, metadata.recent_seconds, tracker)


def _read_transform(archive: zipfile.ZipFile, flow_count: int) -> HostFeatureTransform:
    transform = HostFeatureTransform()
    transform.flow_count = flow_count
    for key, table in transform.tables.items():
        arrays = {"keys": table.keys, "slots": table.slots, **table.columns}
        for name, empty_array in arrays.items():
            with archive.open(f"{key.name}/{name}.npy") as member:
                arrays[name] = np.load(member, allow_pickle=False)
            require_valid(
                arrays[name].dtype == empty_array.dtype and arrays[name].shape == (len(arrays["keys"]),), name
            )
        table.keys, table.slots, table.columns = arrays.pop("keys"), arrays.pop("slots"), arrays
        require_valid(np.array_equal(np.sort(table.slots), np.arange(len(table.keys))), "slots")
    return transform


def _read_incidents(archive: zipfile.ZipFile, name: str) -> list[tuple[int, Incident]]:
    with archive.open(name) as member:
        return [(int(key), _decode_incident(values)) for key, values in map(json.loads, member)]


def _encode_value(value: Any) -> Any:
    """Return an `Alarm`, an `Incident` or a set as a JSON value."""
    if isinstance(value, set):
        return sorted(value)
    return {name: getattr(value, name) for name in _FIELD_NAMES[type(value)]}


def _decode_incident(values: dict[str, Any]) -> Incident:
    require_valid(list(values) == _FIELD_NAMES[Incident], "incident")
    incident = Incident(**values)
    incident.first, incident.last = Timestamp(*incident.first), Timestamp(*incident.last)
    incident.top_alarm = _decode_alarm(values["top_alarm"])
    incident.unreported_top_alarm = values["unreported_top_alarm"] and _decode_alarm(values["unreported_top_alarm"])
    incident.reason_counts = {
        column: (count, MainReason(*reason)) for column, (count, reason) in incident.reason_counts.items()
    }
    incident.window_counts = {int(window): count for window, count in incident.window_counts.items()}
    incident.sources = None if incident.sources is None else set(incident.sources)
    incident.verdicts, incident.reported_size = tuple(incident.verdicts), tuple(incident.reported_size)
    return incident


def _decode_alarm(values: dict[str, Any]) -> Alarm:
    alarm = Alarm(**values)
    alarm.main_reason, alarm.timestamp = MainReason(*alarm.main_reason), Timestamp(*alarm.timestamp)
    alarm.reasons = tuple(alarm.reasons)
    return alarm
