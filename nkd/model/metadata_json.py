"""Convert a model's metadata to JSON and back, validating each value against its field's type annotation."""

from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from nkd.model.metadata import HeldOutResults
from nkd.model.model import Model
from nkd.model.settings import ComponentSpec, Settings
from nkd.schema import FIELDS

# The fields of `Model` that hold no arrays. Each is stored under its own name.
_METADATA_FIELDS = (
    *("columns", "labels", "settings", "recipe", "threshold"),
    *("rows", "held_out", "date", "updates", "timeouts", "schema", "evidence"),
)
_FIELD_OVERRIDES = Annotated[dict[str, str | None] | None, lambda fields: set(fields or ()) <= set(FIELDS)]
_JSON_SCALAR_TYPES = (NoneType, bool, int, float, str)


def metadata_to_json(model: Model) -> dict[str, Any]:
    """Return the fields of `model` that hold no arrays, as JSON values."""
    values = {name: getattr(model, name) for name in _METADATA_FIELDS}
    return {name: _to_json(value) for name, value in values.items() if value or name not in ("schema", "evidence")}


def metadata_from_json(metadata: dict[str, Any]) -> dict[str, Any]:
    """Invert `metadata_to_json`: return keyword arguments for `Model`, or raise if `metadata` is invalid."""
    metadata = {"timeouts": None, "schema": None, "evidence": None} | metadata  # the optional keys
    return {name: from_json(Model.__annotations__[name], metadata[name], name) for name in _METADATA_FIELDS}


def from_json(annotation: Any, value: Any, path: str) -> Any:
    """Convert the JSON `value` to the type `annotation`, or raise a ValueError that names `path`.

    Types must match exactly, so `true` is not an int and `1` is not a float. The metadata of an `Annotated` type are
    predicates that the converted value must satisfy.

    Examples
    --------
    >>> from_json(dict[str, tuple[float, float] | None], {"recall": [90.0, 99.0], "f1": None}, "intervals")
    {'recall': (90.0, 99.0), 'f1': None}
    >>> from_json(tuple[int, ...], [32, "16"], "sizes")
    Traceback (most recent call last):
    ValueError: invalid sizes
    """
    if type(value) is annotation:
        return value
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        result = from_json(arguments[0], value, path)
        require_valid(all(predicate(result) for predicate in arguments[1:]), path)
        return result
    if origin in (Union, UnionType):  # a union of scalar types, or `T | None`
        return value if type(value) in arguments else from_json(arguments[0], value, path)
    if origin is tuple:
        require_valid(type(value) is list, path)
        item_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        require_valid(len(value) == len(item_types), path)
        return tuple(from_json(item_type, item, path) for item_type, item in zip(item_types, value, strict=True))

    require_valid(type(value) is dict, path)
    if origin is dict:
        return {key: from_json(arguments[1], item, path) for key, item in value.items()}
    if annotation is ComponentSpec:
        return _untyped_from_json(value, path)
    if annotation is Settings:  # stored as the user passed them, which need not be the annotated types
        fields = from_json(_FIELD_OVERRIDES, value.get("fields"), f"{path}.fields")
        others = {name: _untyped_from_json(item, f"{path}.{name}") for name, item in value.items() if name != "fields"}
        return Settings(**others, fields=fields)
    require_valid(hasattr(annotation, "_fields"), path)
    return _named_tuple_from_json(annotation, value, path)


def require_valid(is_valid: bool, path: str) -> None:
    """Raise a ValueError that names `path`, a key or an array of the model file, unless `is_valid`."""
    if not is_valid:
        raise ValueError(f"invalid {path}")


def _named_tuple_from_json(cls: Any, value: dict[str, Any], path: str) -> Any:
    """Build the NamedTuple `cls` from `value`. A field with a default may be absent, and unknown keys are ignored."""
    fields = {}
    for name, annotation in cls.__annotations__.items():
        if name in value:
            fields[name] = from_json(annotation, value[name], f"{path}.{name}")
        else:
            require_valid(name in cls._field_defaults, f"{path}.{name}")
    return cls(**fields)


def _untyped_from_json(value: Any, path: str) -> Any:
    """Convert a `value` that has no annotation: a list becomes a tuple, and an object a component specification."""
    if isinstance(value, _JSON_SCALAR_TYPES):
        return value
    if isinstance(value, list):
        return tuple(_untyped_from_json(item, path) for item in value)
    kind = from_json(str, value["kind"], path)
    if value["fields"] is None:
        return ComponentSpec(kind)
    return ComponentSpec(kind, {name: _untyped_from_json(item, path) for name, item in value["fields"].items()})


def _to_json(value: Any) -> Any:
    """Convert the NamedTuples and component specifications in `value` to dicts, recursively."""
    if isinstance(value, HeldOutResults):  # the format includes its derived keys, which loading ignores
        return value.to_dict()
    if isinstance(value, ComponentSpec):
        return {"kind": value.kind, "fields": _to_json(value.fields)}
    if isinstance(value, tuple):
        return _to_json(value._asdict()) if hasattr(value, "_asdict") else [_to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    return value
