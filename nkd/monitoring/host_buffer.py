"""Hold a log's batches in temporary files until their host features are known."""

import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from nkd._utils.errors import InputError
from nkd.features import HOST_FEATURE_NAMES
from nkd.features.external_sort import FlowSorter, SortedRun
from nkd.model import Model
from nkd.model.host_columns import HostColumnAppender
from nkd.readers import ParsedBatch
from nkd.readers.batch import get_default_number_parser
from nkd.schema.flows import Flows
from nkd.table.adapters import to_table_view

MAX_MEMORY_BYTES = 2**22  # of each temporary file; a smaller one never reaches the disk


class HostFeatureBuffer:
    """A queue of batches, which `release_batches` gives back in order with the host features that `model` reads.

    The held flows are taken in order of start time, after those that were released earlier. The temporary files are
    private and unnamed, so only what this process pickled is unpickled, and they cannot outlive it.

    Attributes
    ----------
    held_row_count : int
    rows_without_history : int
        The rows of all batches that neither carried host features nor had a time and addresses to compute them.
    """

    def __init__(self, model: Model, time_format: str | None = None) -> None:
        self.held_row_count = self.rows_without_history = 0
        self._appender = HostColumnAppender(model, time_format)
        self._open_files()

    def add_batch(self, parsed: ParsedBatch) -> None:
        """Append `parsed`, which must have been read with the `typed_columns` and `optional_columns` of the model."""
        flows = self._convert_flows(parsed)
        row_count = len(parsed.batch.line_numbers)
        if flows:
            self.rows_without_history += row_count - int(np.count_nonzero(flows.is_valid))
        elif self._appender.list_absent_columns(list(parsed.columns)):
            self.rows_without_history += row_count
        is_deferred = bool(flows) and self._appender.converter.is_ambiguous  # later dates may show their order
        batch = replace(parsed.batch, get_number_parser=get_default_number_parser)
        if not is_deferred:
            batch.typed_columns = {}
        with _report_storage_errors():
            offset = self._batch_file.seek(0, 2)
            _CompactPickler(self._batch_file, pickle.HIGHEST_PROTOCOL).dump(parsed._replace(batch=batch))
            if is_deferred:
                self._deferred_offsets.append(offset)
            self._runs[offset] = self._sorter.add_flows(flows) if flows and not is_deferred else None
        self.held_row_count += row_count

    def release_batches(self) -> Iterator[ParsedBatch]:
        """Remove and yield all held batches. A host feature that could not be computed is 0."""
        batch_file, sorter, runs = self._batch_file, self._sorter, self._runs
        with self._files, ThreadPoolExecutor(1) as executor:
            deferred_offsets, self.held_row_count = self._deferred_offsets, 0
            self._open_files()
            with _report_storage_errors():
                for offset in deferred_offsets:
                    flows = self._convert_flows(_load_batch(batch_file, offset))
                    runs[offset] = sorter.add_flows(flows) if flows else None
                sorter.start_features(self._appender.transform, executor)
            for offset, run in runs.items():
                batch, columns = _load_batch(batch_file, offset)
                shape = len(HOST_FEATURE_NAMES), len(batch.line_numbers)
                with _report_storage_errors():
                    features = sorter.read_features(run) if run else np.zeros(shape, np.uint32)
                names = self._appender.list_absent_columns(list(columns)) if batch.line_numbers else []
                host_columns = {name: features[HOST_FEATURE_NAMES.index(name)] for name in names}
                yield ParsedBatch(batch, {**columns, **host_columns})

    def close(self) -> None:
        """Discard the held batches."""
        self._files.close()

    def _open_files(self) -> None:
        with ExitStack() as stack:
            self._batch_file = stack.enter_context(tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES))
            flow_file = stack.enter_context(tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES))
            self._files = stack.pop_all()
        self._sorter = FlowSorter(flow_file)
        self._runs: dict[int, SortedRun | None] = {}  # by each batch's offset in its file
        self._deferred_offsets: list[int] = []

    def _convert_flows(self, parsed: ParsedBatch) -> Flows | None:
        batch = parsed.batch
        if not batch.line_numbers:
            return None
        try:
            return self._appender.convert_flows(
                to_table_view({**batch.columns, **batch.typed_columns, **parsed.columns})
            )
        except InputError as error:
            raise InputError(f"{batch.source_name}: {error}") from None


class _CompactPickler(pickle.Pickler):
    """Stores each int64 array in the smallest type that holds its values, which takes a fraction of the space."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == np.int64 and value.size:
            dtype = np.min_scalar_type(min(int(value.min()), -1 - int(value.max())))
            if dtype != np.int64:
                return np.asarray, (value.astype(dtype), np.int64)
        return NotImplemented


def _load_batch(file: IO[bytes], offset: int) -> ParsedBatch:
    file.seek(offset)
    parsed: ParsedBatch = pickle.load(file)
    return parsed


@contextmanager
def _report_storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot sort the flows for host features in {tempfile.gettempdir()} ({error.strerror}); "
            "set TMPDIR to a directory with free space for three times the uncompressed input"
        ) from None
