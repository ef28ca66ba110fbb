"""Find the column of each canonical field in a table, and read the fields' values."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list, quote_value
from nkd.schema import fields
from nkd.schema.column_matching import find_column_indices, find_missing_columns, normalise_name
from nkd.schema.fields import ENDPOINT_FIELDS, FIELDS, IDENTIFYING_FIELDS, ColumnRole
from nkd.schema.name_patterns import find_duration_unit, match_fields
from nkd.schema.nfstream import infer_byte_layer
from nkd.schema.timestamps import TimestampParser
from nkd.schema.tools import NFSTREAM, FlowTool, detect_tool, is_known_measurement
from nkd.schema.value_patterns import CONFIRMING_ROWS, are_values_valid, infer_role_from_values, sample_values
from nkd.table import Columns, Text, count_rows, to_categorical
from nkd.table.columns import choose_values
from nkd.table.values import UNSET_MARKER, format_category

FieldOverrides: TypeAlias = Mapping[str, str | None]  # a column by field; None means that no column gives the field

_BLANK_VALUES = ("", UNSET_MARKER)
_UNSPECIFIED_VALUES = (*_BLANK_VALUES, "0.0.0.0", "::")  # an IPv6 flow's IPv4 address, and the reverse


class FlowSchema(NamedTuple):
    """How a table gives the canonical fields. A model stores that of its training table, under these names.

    Attributes
    ----------
    tool : str or None
        The name of the tool that wrote the table, if it is a known one.
    columns : dict of str to tuple of str
        The columns of each field that was found. A row's value is that of the first column in which it has one.
    duration_unit : {"s", "ms", "us", "ns"}
    byte_layer : str or None
        What the byte counts include, if that is known.
    is_one_way : bool
        Whether a reply is a separate record.
    """

    tool: str | None
    columns: Annotated[
        dict[str, tuple[str, ...]], lambda columns: columns.keys() <= set(FIELDS) and all(columns.values())
    ]
    duration_unit: str = "s"
    byte_layer: str | None = None
    is_one_way: bool = False

    @property
    def identifier_fields(self) -> dict[str, str]:
        """The field of each column that gives one of IDENTIFYING_FIELDS, in that order."""
        return {name: field for field in IDENTIFYING_FIELDS for name in self.columns.get(field, ())}

    def get_column_name(self, field: str) -> str | None:
        """Return the first column of `field`, or None."""
        return self.columns[field][0] if field in self.columns else None

    def with_overrides(self, overrides: FieldOverrides) -> "FlowSchema":
        """Return a schema in which `overrides` replace their fields' columns."""
        columns = self.columns | {field: (name,) if name else () for field, name in overrides.items()}
        schema = self._replace(columns={field: columns[field] for field in FIELDS if columns.get(field)})
        if (name := schema.get_column_name(fields.DURATION)) != self.get_column_name(fields.DURATION):
            return schema._replace(duration_unit=find_duration_unit(name or ""))
        return schema

    def get_values(self, table: Columns, field: str, rows: Array | slice = slice(None)) -> Text:
        """Return the `rows` of `field` as strings. If `table` has none of its columns, every value is missing."""
        names = [name for name in self.columns.get(field, ()) if name in table]
        if not names:
            return Text(np.full(count_rows(table), -1)[rows], [])
        result = to_strings(table[names[0]][rows])
        for name in names[1:]:
            is_unspecified = _mark_values(result, _UNSPECIFIED_VALUES)
            if is_unspecified.any():
                other = to_strings(table[name][rows])
                is_replaced = is_unspecified & ~_mark_values(other, _UNSPECIFIED_VALUES)
                is_replaced |= _mark_values(result, _BLANK_VALUES)
                result = choose_values(is_replaced, other, result)
        return result


def infer_schema(
    table: Columns,
    overrides: FieldOverrides | None = None,
    fallback: FlowSchema | None = None,
    other_names: Sequence[str] = (),
    is_sparse: bool = False,
) -> FlowSchema:
    """Find the canonical fields of `table`: by a known tool's table, and otherwise by names that the values confirm.

    Parameters
    ----------
    table : Columns
    overrides : mapping from field to column name or None, optional
        These have priority. One whose column `table` lacks is ignored; `validate_overrides` rejects it.
    fallback : FlowSchema, optional
        Gives the fields that are not found otherwise.
    other_names : sequence of str
        Further columns of the same tool, which help to detect it if `table` has only some of a file's columns.
    is_sparse : bool
        Whether the log omits empty fields. Expected address and port columns are then included even if absent.

    Returns
    -------
    FlowSchema

    Examples
    --------
    >>> from nkd.table import to_columns
    >>> table = to_columns({"peer_ip_src": ["192.0.2.1"], "ip_src": ["192.0.2.13"], "bytes": [872]})
    >>> infer_schema(table).columns
    {'src_ip': ('ip_src',), 'src_bytes': ('bytes',)}
    """
    names, overrides = list(table), overrides or {}
    tool = detect_tool(names) or detect_tool(other_names)
    tool_columns = tool.field_columns if tool else {}
    fallback_columns = fallback.columns if fallback else {}
    present_overrides: dict[str, str | None] = {field: None for field, name in overrides.items() if not name}
    present_overrides |= {
        field: spelling for field, name in overrides.items() if name for spelling in _select_present(names, [name])
    }
    columns: dict[str, tuple[str, ...]] = {}
    for field in FIELDS:
        found = [*_select_present(names, tool_columns.get(field, ())), *_match_columns(table, field)]
        found = found or _select_present(names, fallback_columns.get(field, ()))
        if not found and field == fields.TIMESTAMP:
            found = _find_time_columns(table)[:1]
        if is_sparse and field in ENDPOINT_FIELDS:
            expected: Sequence[str] = tool_columns.get(field, ())
            if not (expected or found):
                expected = fallback_columns.get(field) or _guess_port_names(columns, field)
            found += find_missing_columns(names, expected)
        if found := [name for name in dict.fromkeys(found) if name not in present_overrides.values()]:
            columns[field] = tuple(found if field in IDENTIFYING_FIELDS else found[:1])
    schema = FlowSchema(tool.name if tool else None, columns).with_overrides(present_overrides)
    return _infer_record_properties(schema, table, tool)


def validate_override_names(overrides: Any) -> None:
    """Raise `InputError` unless `overrides` is None, or maps canonical fields to column names or None."""
    if overrides is None:
        return
    if not isinstance(overrides, Mapping) or not all(isinstance(name, str | None) for name in overrides.values()):
        raise InputError('`fields` must map fields to column names, as in {"src_ip": "client"}')
    if unknown := [field for field in overrides if field not in FIELDS]:
        raise InputError(f"`fields` has no field {format_list(unknown)}; choose from {', '.join(FIELDS)}")


def validate_overrides(
    table: Columns, overrides: FieldOverrides | None, time_format: str | None = None, is_sparse: bool = False
) -> None:
    """Raise `InputError` unless `table` has each column of `overrides`, and those of times and quantities are valid.

    If `is_sparse`, `table` is a batch of a log that omits empty fields, and need only have the time and the addresses.
    """
    validate_override_names(overrides)
    names = list(table)
    for field, requested_name in (overrides or {}).items():
        if not requested_name:
            continue
        if find_missing_columns(names, [requested_name]):
            if is_sparse and field not in (fields.TIMESTAMP, fields.SRC_IP, fields.DST_IP):
                continue
            raise InputError(f"`fields` takes {field} from {quote_value(requested_name)}, and no column has that name")
        name = names[find_column_indices(names, [requested_name])[0]]
        values = sample_values(table[name], CONFIRMING_ROWS)
        if field in (fields.TIMESTAMP, fields.END_TIME):
            seconds = TimestampParser(time_format).parse_column(to_categorical(values))[0]
            is_valid, expected = not np.isnan(seconds).all(), "a time; name another column, or set `time_format`"
        else:
            is_valid = field not in (fields.DURATION, *fields.COUNTER_FIELDS) or are_values_valid(field, values)
            expected = "a number; name another column"
        if values and not is_valid:
            raise InputError(
                f"`fields` takes {field} from {quote_value(name)}, which holds {quote_value(values[0])}, not {expected}"
            )


def to_strings(column: Any) -> Text:
    """Return any `column` as `Text` whose values are strings, each of which occurs."""
    categorical = to_categorical(column).remove_unused_values()
    return Text(categorical.codes, [format_category(value) for value in categorical.values])


def _infer_record_properties(schema: FlowSchema, table: Columns, tool: FlowTool | None) -> FlowSchema:
    """Add the units and the direction. An unknown tool's records are one-way if they count no reply."""

    def is_tool_column(field: str) -> bool:
        return bool(tool and _select_present(list(schema.columns.get(field, ())), tool.field_columns.get(field, ())))

    has_counters = not schema.columns.keys().isdisjoint((fields.SRC_PACKETS, fields.SRC_BYTES))
    has_reply_counters = not schema.columns.keys().isdisjoint((fields.DST_PACKETS, fields.DST_BYTES))
    schema = schema._replace(
        duration_unit=find_duration_unit(schema.get_column_name(fields.DURATION) or ""),
        is_one_way=tool.is_one_way if tool else has_counters and not has_reply_counters,
    )
    if tool and is_tool_column(fields.DURATION):
        schema = schema._replace(duration_unit=tool.duration_unit)
    if tool and (fields.SRC_BYTES not in schema.columns or is_tool_column(fields.SRC_BYTES)):
        schema = schema._replace(byte_layer=infer_byte_layer(table) if tool is NFSTREAM else tool.byte_layer)
    return schema


def _guess_port_names(columns: Mapping[str, Sequence[str]], field: str) -> list[str]:
    """Return the name of the port `field` that goes with its address among `columns`: `src_port` for `src_ip`."""
    address_names = columns.get({fields.SRC_PORT: fields.SRC_IP, fields.DST_PORT: fields.DST_IP}.get(field, ""), ())
    return [f"{name.removesuffix('ip')}port" for name in address_names[:1] if name.endswith("ip")]


def _select_present(names: list[str], requested_names: Sequence[str]) -> list[str]:
    """Return the spelling in `names` of each of `requested_names` that it has."""
    if not requested_names:
        return []
    spellings = {normalise_name(name): name for name in reversed(names)}
    found = (name if name in names else spellings.get(normalise_name(name)) for name in requested_names)
    return [name for name in found if name is not None]


def _match_columns(table: Columns, field: str) -> list[str]:
    """Return the best column for `field` by name and values, and then those with the same prefix or with none."""
    candidates = []
    for name in table:
        if match := match_fields(name).get(field):
            values = sample_values(table[name], CONFIRMING_ROWS)
            is_confirmed = are_values_valid(field, values)
            if is_confirmed or not (match.needs_values or _is_contradicted(field, values)):
                candidates.append((not is_confirmed, match.priority, match.leaf_prefix_count, len(match.prefix), name))
    ranked_names = [name for *_, name in sorted(candidates, key=lambda candidate: candidate[:-1])]
    prefixes = [match_fields(name)[field].prefix for name in ranked_names]
    return [name for name, prefix in zip(ranked_names, prefixes, strict=True) if prefix in ((), prefixes[0])]


def _is_contradicted(field: str, values: list[str]) -> bool:
    """Return whether `values` that do not confirm `field` also rule it out.

    An address may be a host name or a pseudonym, and a time may be relative or in the user's `time_format`.
    """
    if field in (fields.TIMESTAMP, fields.END_TIME):
        return bool(values) and not any(character.isdigit() for value in values for character in value)
    return bool(values) and field not in (fields.SRC_IP, fields.DST_IP, fields.PROTOCOL, fields.FLOW_ID)


def _find_time_columns(table: Columns) -> list[str]:
    """Return the columns that hold times, whatever their names, the one with the most distinct values first."""
    samples = {
        name: column[:: max(1, len(column) // CONFIRMING_ROWS)]
        for name, column in table.items()
        if not is_known_measurement(name)
    }
    names = [name for name, sample in samples.items() if infer_role_from_values(sample) is ColumnRole.TIMESTAMP]
    return sorted(names, key=lambda name: -len(set(sample_values(samples[name]))))


def _mark_values(column: Text, values: Sequence[str]) -> Array:
    """Return a mask of the rows of `column` that are missing or have one of `values`."""
    return column.map_values((value in values for value in column.values), True, bool)
