"""Add to a table the host features that a model reads."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.features import HOST_FEATURE_NAMES, HostFeatureTransform
from nkd.features.log_order import add_unordered_flows
from nkd.schema import FlowSchema, find_missing_columns, normalise_name
from nkd.schema.fields import FLOW_ID
from nkd.schema.flows import FlowConverter, Flows, has_required_fields, hash_flows, may_describe_flow
from nkd.schema.replies import TCP_STATE_KEYS
from nkd.table import Columns, to_categorical, to_numeric
from nkd.table.adapters import TableView, validate_column_lengths
from nkd.table.columns import get_dtype_kind

if TYPE_CHECKING:
    from nkd.model.model import Model

MAX_CACHED_LAYOUTS = 64
_find_missing_columns = lru_cache(MAX_CACHED_LAYOUTS)(find_missing_columns)


class HostColumnAppender:
    """The history of one log, from which it computes the host features that the log's tables do not carry."""

    def __init__(self, model: "Model", time_format: str | None = None) -> None:
        self.model = model
        self.converter = FlowConverter(time_format or model.settings.time_format)
        self.transform = HostFeatureTransform()
        # By a table's column names: its schema, and the columns that the converter reads.
        self._layouts: dict[tuple[Any, ...], tuple[FlowSchema, set[str]]] = {}

    def append_to_log(self, view: TableView) -> TableView:
        """Return `view` with host features, taking its rows in order of start time."""
        return self.append_columns(view, partial(add_unordered_flows, self.transform))

    def append_to_batch(self, view: TableView) -> TableView:
        """Return `view` with host features, taking its rows in their order, after those of earlier calls."""
        return self.append_columns(view, self.transform.add_flows)

    def convert_flows(self, view: TableView) -> Flows | None:
        """Return the flows of `view`, or None if it carries every host feature or lacks times or addresses."""
        if not self.list_absent_columns(view.names):
            return None
        key = tuple(view.names)
        if key not in self._layouts:
            schema = self._find_schema(view)
            if not has_required_fields(view.names, schema):
                return None
            if len(self._layouts) == MAX_CACHED_LAYOUTS:
                self._layouts.clear()
            self._layouts[key] = schema, {str(name) for name in key if _is_flow_column(schema, str(name))}
        schema, flow_names = self._layouts[key]
        return self.converter.convert_table(_read_columns(view, flow_names.__contains__), schema)

    def list_absent_columns(self, names: Sequence[Any]) -> list[str]:
        """Return the host features that the student reads and that are not among the column `names`."""
        return _find_missing_columns(tuple(names), self.model.student.encoder.host_columns)

    def _find_schema(self, view: TableView) -> FlowSchema:
        """Prefer the training schema, which a small batch cannot mislead, unless other columns may give fields."""
        schema, new_names = self.model.schema, set(map(str, view.names)).difference(self.model.columns.given)
        if schema and has_required_fields(view.names, schema) and not any(map(may_describe_flow, new_names)):
            return schema
        keys = set(map(normalise_name, self.model.list_field_columns()))
        return self.model.infer_schema(
            _read_columns(view, lambda name: normalise_name(name) in keys or may_describe_flow(name))
        )

    def append_columns(self, view: TableView, compute_features: Callable[[Flows], Array]) -> TableView:
        """Return `view` with the host features that it lacks, if `compute_features` can be given its flows."""
        if (flows := self.convert_flows(view)) is None:
            return view
        names, features = self.list_absent_columns(view.names), compute_features(flows)
        columns = [features[HOST_FEATURE_NAMES.index(name)].astype(np.float64) for name in names]
        count = len(view.names)
        return TableView(
            [*view.names, *names], lambda index: view.get_column(index) if index < count else columns[index - count]
        )


def append_subset_columns(model: "Model", view: TableView, log: TableView) -> TableView:
    """Return `view` with host features: those of the same flow in `log`, and otherwise those within `view`."""
    appender = HostColumnAppender(model)
    log_flows = appender.convert_flows(log)

    def compute_features(flows: Flows) -> Array:
        features = add_unordered_flows(HostFeatureTransform(), flows)
        if log_flows and len(log_flows.source):
            log_hashes, hashes = hash_flows(log_flows), hash_flows(flows)
            order = np.argsort(log_hashes, kind="stable")
            indices = order.take(log_hashes.searchsorted(hashes, sorter=order), mode="clip")
            is_found = log_hashes[indices] == hashes
            features[:, is_found] = add_unordered_flows(appender.transform, log_flows)[:, indices[is_found]]
        return features

    return appender.append_columns(view, compute_features)


def _is_flow_column(schema: FlowSchema, name: str) -> bool:
    """Return whether `FlowConverter` reads the column `name` of a table with `schema`."""
    is_field = any(name in names for field, names in schema.columns.items() if field != FLOW_ID)
    return is_field or normalise_name(name) in TCP_STATE_KEYS


def _read_columns(view: TableView, is_selected: Callable[[str], bool]) -> Columns:
    columns = {str(name): view.get_column(index) for index, name in enumerate(view.names) if is_selected(str(name))}
    validate_column_lengths(columns)
    return {name: _convert_column(name, column) for name, column in columns.items()}


def _convert_column(name: str, column: Any) -> Any:
    """Return `column` as numbers if it has a numeric type, with datetimes in epoch seconds, and otherwise as `Text`."""
    if get_dtype_kind(column) == "M":
        column = np.asarray(column, "datetime64[us]") - np.datetime64(0, "us")
    return to_numeric(column, name) if get_dtype_kind(column) in "fiubm" else to_categorical(column)
