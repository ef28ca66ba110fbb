"""Resolve a directory to its flow files: those of one kind, at any depth, in the order of their flows' times."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list
from nkd._utils.files import PathLike
from nkd.readers.batch import SURICATA_FLOW, SURICATA_NETFLOW, ZEEK_CONN, NoFlowsError, RawBatch, ReadOptions
from nkd.readers.file_probe import FileKind, FileProbe, FileProber
from nkd.readers.format_detection import read_batches
from nkd.readers.meter_process import MeterProcess
from nkd.readers.source import ByteSource, PollCallback, get_display_name
from nkd.schema import TimestampParser, normalise_name
from nkd.table import to_categorical

MAX_LISTED_FILES = 3
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_TOOL_FLOW_TYPES = (ZEEK_CONN, SURICATA_FLOW, SURICATA_NETFLOW)
_INPUT_KINDS = (FileKind.FLOW_TABLE, FileKind.OTHER_TABLE, FileKind.CAPTURE)


class InputFiles(NamedTuple):
    """The files that one path stands for: a file or a pipe itself, or the flow files of a directory."""

    name: str  # of the path, in messages
    files: list[tuple[PathLike, str]]  # each with its name in messages
    skipped_counts: Counter[str]  # of a directory's other files, by description

    def read_batches(self, options: ReadOptions, on_poll: PollCallback | None = None) -> Iterator[RawBatch]:
        """Yield the batches of each file, and then one with the skipped files, if there are any.

        A capture that gives no flow is an error only if every file is one.
        """
        error_count = 0
        with closing(MeterProcess(options.timeouts)) as meter:
            for path, name in self.files:
                try:
                    with closing(ByteSource(path, name, on_poll)) as source:
                        yield from read_batches(source, options, meter)
                except NoFlowsError:
                    error_count += 1
                    if error_count == len(self.files):
                        raise
        if skipped_counts := self.skipped_counts + Counter({f"captures with no flows in {self.name}": error_count}):
            yield RawBatch(self.name, skipped_counts=skipped_counts)


def is_directory_path(path: PathLike) -> bool:
    """Return whether the input `path` is a directory. "-" is always standard input."""
    return os.fspath(path) not in ("-", "") and Path(path).is_dir()


def resolve_input_files(path: PathLike, options: ReadOptions, name: str | None = None) -> InputFiles:
    """Return the files that `path` stands for. `name` replaces the path in messages.

    Raises
    ------
    InputError
        If `path` is a directory with no flow files, or with several kinds that `options` do not choose between.
    """
    name = name or get_display_name(path)
    if not is_directory_path(path):
        return InputFiles(name, [(path, name)], Counter())
    prober = FileProber(options)
    probes = [prober.probe_file(file_path) for file_path in _walk_files(Path(path))]
    selected = _drop_compressed_copies(_select_files(probes, options, name))
    selected_paths = {probe.path for probe in selected}
    files: list[tuple[PathLike, str]] = [
        (probe.path, get_display_name(probe.path)) for probe in _sort_by_time(selected, options.time_format, name)
    ]
    return InputFiles(
        name, files, _count_skipped([probe for probe in probes if probe.path not in selected_paths], name)
    )


def is_input_in_directory(path: Path, directory: Path, options: ReadOptions) -> bool:
    """Return whether the existing file `path` is one that `directory` may stand for, and not nkd's own output."""
    is_inside = any(path.samefile(file_path) for file_path in _walk_files(directory))
    return is_inside and FileProber(options).probe_file(path).kind in _INPUT_KINDS


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield each regular file under `directory` once, except hidden ones, by a path without a link if it has one."""
    ancestors = directory.resolve().parents  # a link to one would lead to everything beside `directory`
    seen_ids: set[tuple[int, int]] = set()
    paths, links = deque([directory]), deque[Path]()
    while paths or links:
        path = paths.popleft() if paths else links.popleft()
        if not path.exists() or (path.is_symlink() and path.resolve() in ancestors):
            continue
        status = path.stat()
        if (status.st_dev, status.st_ino) in seen_ids:
            continue
        seen_ids.add((status.st_dev, status.st_ino))
        if path.is_dir():
            for child in sorted(path.iterdir()):
                if not child.name.startswith(".") and child.name not in ("lost+found", "__MACOSX"):
                    (links if child.is_symlink() else paths).append(child)
        elif path.is_file():
            yield path


@dataclass
class _FileGroup:
    """Files of one kind, which can be read as one table. `first` stands for them all."""

    first: FileProbe
    probes: list[FileProbe]
    column_keys: frozenset[str]

    def accepts_file(self, probe: FileProbe) -> bool:
        """Return whether `probe` has the group's kind and record type and, unless a tool fixes them, most columns."""
        if (probe.kind, probe.record_type) != (self.first.kind, self.first.record_type):
            return False
        if probe.kind is FileKind.CAPTURE or probe.record_type in _TOOL_FLOW_TYPES:
            return True
        keys, first_keys = probe.column_keys, self.first.column_keys
        return 2 * len(keys & first_keys) > max(len(keys), len(first_keys))


def _group_files(probes: Sequence[FileProbe]) -> list[_FileGroup]:
    groups: list[_FileGroup] = []
    for probe in probes:
        group = next((group for group in groups if group.accepts_file(probe)), None)
        if group:
            group.probes.append(probe)
            group.column_keys |= probe.column_keys
        else:
            groups.append(_FileGroup(probe, [probe], probe.column_keys))
    return groups


def _select_files(probes: list[FileProbe], options: ReadOptions, name: str) -> list[FileProbe]:
    """Return the one group of `probes` that holds the flows of the directory `name`."""
    candidates = [probe for probe in probes if probe.kind in _INPUT_KINDS]
    if any(probe.is_conn_log for probe in candidates):
        candidates = [probe for probe in candidates if not probe.is_other_zeek_log]
    groups = _group_files(candidates or [probe for probe in probes if probe.kind is FileKind.OUTPUT])
    if not groups:
        raise _make_no_flow_files_error(probes, name)

    requested_keys = set(map(normalise_name, options.column_names if options.numeric_columns else ()))

    def count_requested_columns(group: _FileGroup) -> int:
        if group.first.kind is FileKind.CAPTURE:
            return len(requested_keys) if options.timeouts else 0
        count = len(requested_keys & group.column_keys)
        return count if 2 * count > len(requested_keys) else 0

    has_tool_log = any(group.first.record_type in _TOOL_FLOW_TYPES for group in groups)
    criteria: list[Callable[[_FileGroup], int]] = [
        count_requested_columns,
        lambda group: group.first.kind is not FileKind.OTHER_TABLE,
        lambda group: not (has_tool_log and group.first.kind is FileKind.CAPTURE),
        lambda group: group.first.record_type != SURICATA_NETFLOW,
    ]
    for criterion in criteria:
        max_score = max(map(criterion, groups))
        groups = [group for group in groups if criterion(group) == max_score]
    if len(groups) > 1:
        examples = format_list((group.first.path.name for group in groups), MAX_LISTED_FILES)
        raise InputError(f"{name} has {len(groups)} kinds of flow file, such as {examples}; name the files of one kind")
    return groups[0].probes


def _drop_compressed_copies(probes: list[FileProbe]) -> list[FileProbe]:
    """Remove each file such as conn.log.gz that lies beside conn.log and starts with the same time."""
    first_times = {(probe.path, probe.timestamps[:1]) for probe in probes}
    return [
        probe
        for probe in probes
        if probe.path.suffix not in _COMPRESSION_SUFFIXES
        or (probe.path.with_suffix(""), probe.timestamps[:1]) not in first_times
    ]


def _sort_by_time(probes: list[FileProbe], time_format: str | None, name: str) -> list[FileProbe]:
    """Sort `probes` by the median time of their first flows. Files with no dates come last, in natural name order.

    The first flow alone would mislead, as a log lists a long connection when it ends, under its start time.
    """
    probes = sorted(probes, key=lambda probe: _split_numbers(str(probe.path)))
    timestamps = [timestamp for probe in probes for timestamp in probe.timestamps]
    if len(probes) == 1 or not timestamps:
        return probes
    parser = TimestampParser(time_format)
    try:
        interpretations = parser.parse_column(to_categorical(timestamps), list(probes[0].column_keys))
        boundaries = np.cumsum([len(probe.timestamps) for probe in probes])[:-1]
        orders = {
            tuple(np.argsort(list(map(_compute_median, np.split(seconds, boundaries))), kind="stable").tolist())
            for seconds in interpretations
        }
        if len(orders) > 1:
            raise parser.make_ambiguity_error()
    except InputError as error:
        raise InputError(f"{name}: cannot order the files by time: {error}") from None
    return probes if parser.is_time_of_day else [probes[index] for index in orders.pop()]


def _compute_median(seconds: Array) -> float:
    valid_seconds = seconds[~np.isnan(seconds)]
    return float(np.median(valid_seconds)) if valid_seconds.size else np.inf


def _split_numbers(text: str) -> list[str | int]:
    """Return the key of `text` for natural order, in which day2 precedes day10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]


def _count_skipped(probes: list[FileProbe], name: str) -> Counter[str]:
    """Count the unread `probes` of the directory `name` by description. Files that may hold flows are named."""
    zeek_count = sum(probe.is_other_zeek_log for probe in probes)
    empty_count = sum(probe.kind is FileKind.EMPTY for probe in probes)
    others = [probe for probe in probes if not (probe.is_other_zeek_log or probe.kind is FileKind.EMPTY)]
    others.sort(key=lambda probe: (probe.kind not in _INPUT_KINDS, probe.error_message is None))
    other_names = format_list((probe.path.name for probe in others), MAX_LISTED_FILES)
    return +Counter(
        {
            f"{_choose_noun(zeek_count)} of other Zeek logs in {name}": zeek_count,
            f"{_choose_noun(empty_count)} with no flows in {name}": empty_count,
            f"other {_choose_noun(len(others))} in {name}: {other_names}": len(others),
        }
    )


def _choose_noun(file_count: int) -> str:
    return "file" if file_count == 1 else "files"


def _make_no_flow_files_error(probes: list[FileProbe], name: str) -> InputError:
    """Return the error for the directory `name`, with the cause for its largest file of an unsupported format."""
    if refused := [probe for probe in probes if probe.error_message]:
        largest = max(refused, key=lambda probe: probe.path.stat().st_size)
        return InputError(f"{name} has no flow files that nkd reads: {largest.error_message}")
    contents = ", ".join(f"{count:,} {description}" for description, count in _count_skipped(probes, "it").items())
    return InputError(
        f"{name} has no flow files{', only ' + contents if contents else ''}; give a directory of flow logs or captures"
    )
