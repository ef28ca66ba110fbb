"""Reader for packet captures, which nfstream aggregates into flows.

nfstream treats corruption as the end of the file, so the frames are validated and counted here first. It clamps a
timestamp to the maximum so far, so a capture whose clock steps is copied with monotonic times. So is one with frames
that it would drop, which `link_layer` rewrites.
"""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.errors import InputError, make_missing_package_error, pluralise, sanitise_text
from nkd._utils.pcap_file import (
    LINK_TYPE_ETHERNET,
    Frame,
    InterfaceLayout,
    filter_first_link_type,
    read_frames,
    write_pcap,
)
from nkd.model import Timeouts
from nkd.model.flow_definition import CLOCK_STEPS_KEY
from nkd.readers import link_layer
from nkd.readers.batch import NoFlowsError, RawBatch, ReadOptions, factorise_values
from nkd.readers.clock import MonotonicClock
from nkd.readers.meter_process import MeterProcess
from nkd.readers.source import ByteSource
from nkd.readers.timestamp_index import TimestampIndex
from nkd.schema.nfstream import TIMEOUT_COLUMNS

EXCLUDED_PACKETS = "packets in no flow (not IP, non-initial fragments or an unsupported link type)"
ETHERNET_HEADER_BYTES = 14
MAX_IPV4_HEADER_BYTES = ETHERNET_HEADER_BYTES + 60 + 20  # with the longest IPv4 header and the TCP header
IPV6_IN_IPV4 = b"\x29"
MAX_LISTED_LINK_TYPES = 4


def read_batches(source: ByteSource, options: ReadOptions, meter: MeterProcess) -> Iterator[RawBatch]:
    """Yield batches of the flows in `source`, in order of expiry, and then an empty batch with the skipped counts."""
    if not find_spec("nfstream"):
        raise make_missing_package_error(f"{source.name} is a packet capture, which", "nfstream")
    flow_offset, error_message = 0, "nfstream stopped"
    with ExitStack() as stack:
        meter.ensure_started()
        path = stack.enter_context(source.to_seekable_file())
        summary = _summarise_capture(path, source.name)
        if not summary.frame_counts:
            yield RawBatch(source.name)
            return
        if not any(map(link_layer.is_supported_link_type, summary.frame_counts)):
            raise _make_no_flows_error(source.name, summary.frame_counts)
        path, index = _prepare_capture(path, source.name, summary, stack)
        for message in meter.read_messages(path):
            if "names" in message:
                if index:
                    flows = (dict(zip(message["names"], flow, strict=True)) for flow in message["flows"])
                    message["flows"] = [list(index.restore_timestamps(flow).values()) for flow in flows]
                yield _make_batch(message, meter.timeouts, options, source.name, flow_offset)
                flow_offset += len(message["flows"])
            elif "packets" in message:
                if not flow_offset:
                    raise _make_no_flows_error(source.name, summary.frame_counts)
                skipped_counts = Counter({EXCLUDED_PACKETS: summary.frame_counts.total() - message["packets"]})
                if index:
                    skipped_counts[CLOCK_STEPS_KEY] = index.clock.step_count
                yield RawBatch(source.name, skipped_counts=skipped_counts)
                return
            else:
                error_message = message["error"]
    raise _make_corruption_error(source.name, error_message)


def read_capture_frames(
    path: Path, name: str, interface_layouts: set[InterfaceLayout] | None = None
) -> Iterator[Frame]:
    """Yield the frames of the uncompressed capture at `path`, as `read_frames` does. `name` is for error messages."""
    with path.open("rb") as capture:
        try:
            yield from read_frames(capture, interface_layouts)
        except ValueError as error:
            raise _make_corruption_error(name, str(error)) from None


class _CaptureSummary(NamedTuple):
    """The result of validating a capture."""

    frame_counts: Counter[int]  # by link type
    has_clock_steps: bool
    copy_reason: str | None  # why nfstream cannot read the file itself
    added_bytes: int  # by which a copy is larger, at most


def _summarise_capture(path: Path, name: str) -> _CaptureSummary:
    """Read every frame of the capture at `path`, and determine whether nfstream needs a rewritten copy."""
    clock, added_bytes, has_repairs = MonotonicClock(), 0, False
    frame_counts: dict[int, int] = {}
    interface_layouts: set[InterfaceLayout] = set()
    for frame, _, _ in clock.convert_frames(read_capture_frames(path, name, interface_layouts)):
        frame_counts[frame.link_type] = frame_counts.get(frame.link_type, 0) + 1
        if (repaired := link_layer.repair_frame(frame)) is not frame:
            has_repairs = True
            added_bytes += max(len(repaired.data) - len(frame.data), 0)
        if len(repaired.data) < repaired.length:
            added_bytes += _count_padding_bytes(repaired)
    conditions = {
        "802.1ad tags or segmentation offload": has_repairs,
        "truncated packets": added_bytes > 0,
        CLOCK_STEPS_KEY: clock.step_count > 0,
        "interfaces that differ": len(interface_layouts) > 1,
        "a link type that nfstream does not read": link_layer.needs_ethernet_conversion(frame_counts),
    }
    if link_layer.needs_ethernet_conversion(frame_counts):
        added_bytes += ETHERNET_HEADER_BYTES * sum(frame_counts.values())
    copy_reason = next((reason for reason, is_met in conditions.items() if is_met), None)
    return _CaptureSummary(Counter(frame_counts), clock.step_count > 0, copy_reason, added_bytes)


def _prepare_capture(
    path: Path, name: str, summary: _CaptureSummary, stack: ExitStack
) -> tuple[Path, TimestampIndex | None]:
    """Return the file for nfstream to read, and the index if its timestamps were rewritten."""
    if summary.copy_reason is None:
        return path, None
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="nkd-"))
    size = path.stat().st_size + summary.added_bytes
    if size > shutil.disk_usage(directory).free:
        raise InputError(
            f"{name} has {summary.copy_reason}, and reading it requires a copy of {size / 1e6:,.0f} MB; "
            f"free some space in {tempfile.gettempdir()}, or set TMPDIR to another directory"
        )
    frames = read_capture_frames(path, name)
    if link_layer.needs_ethernet_conversion(summary.frame_counts):
        convertible_frames = (frame for frame in frames if frame.link_type in link_layer.CONVERTIBLE_LINK_TYPES)
        frames = map(link_layer.convert_to_ethernet, convertible_frames)
    frames = map(link_layer.repair_frame, filter_first_link_type(frames))
    index = TimestampIndex() if summary.has_clock_steps else None
    if index:
        frames = index.rewrite_frames(frames)
    copy_path = Path(directory, "copy.pcap")
    with copy_path.open("wb") as file:
        write_pcap((frame._replace(data=frame.data + bytes(_count_padding_bytes(frame))) for frame in frames), file)
    return copy_path, index


def _count_padding_bytes(frame: Frame) -> int:
    """Return the number of zero bytes to append to a truncated `frame`.

    nfstream drops an IPv6 packet whose payload was not captured, and reads past the end of a truncated header.
    """
    data = frame.data
    if len(data) >= frame.length:
        return 0
    is_plain_ipv4 = (
        frame.link_type == LINK_TYPE_ETHERNET
        and data[12:14] == link_layer.IPV4_ETHER_TYPE
        and data[23:24] != IPV6_IN_IPV4
    )
    required_length = min(frame.length, MAX_IPV4_HEADER_BYTES if is_plain_ipv4 else link_layer.MAX_PACKET_BYTES)
    return max(required_length - len(data), 0)


def _make_batch(
    message: dict[str, Any], timeouts: Timeouts, options: ReadOptions, name: str, flow_offset: int
) -> RawBatch:
    """Convert a meter `message` that follows `flow_offset` flows to a batch, adding `timeouts` as columns."""
    flow_count = len(message["flows"])
    column_indices = options.resolve_columns([*message["names"], *TIMEOUT_COLUMNS], name)
    raw_values = [*zip(*message["flows"], strict=True), *((seconds,) * flow_count for seconds in timeouts)]
    columns = {column: _make_column(raw_values[column_index]) for column, column_index in column_indices.items()}
    categorical_names = {column for column, values in columns.items() if not isinstance(values, np.ndarray)}
    return RawBatch(
        name,
        columns,
        range(flow_offset + 1, flow_offset + 1 + flow_count),
        declared_categorical=categorical_names,
        location_unit="flow",
    )


def _make_column(raw_values: tuple[Any, ...]) -> Any:
    return factorise_values(raw_values) if isinstance(raw_values[0], str) else np.array(raw_values, np.float64)


def _make_no_flows_error(name: str, frame_counts: Counter[int]) -> NoFlowsError:
    """Return the error for a capture that gives no flow from its `frame_counts`, which are by link type."""
    is_supported = any(map(link_layer.is_supported_link_type, frame_counts))
    cause = (
        "none of which is an unencrypted IP packet or a first fragment; check the capture's interface and filter"
        if is_supported
        else "which nkd does not read; capture on an Ethernet or raw IP interface, or with tcpdump -i any"
    )
    link_types = " and ".join(map(link_layer.format_link_type, list(frame_counts)[:MAX_LISTED_LINK_TYPES]))
    return NoFlowsError(
        f"{name} has no flows: it has {pluralise(frame_counts.total(), 'packet')} of link type {link_types}, {cause}"
    )


def _make_corruption_error(name: str, error_message: str) -> InputError:
    return InputError(f"{name} is truncated or corrupt ({sanitise_text(error_message, 200)}); copy or capture it again")
