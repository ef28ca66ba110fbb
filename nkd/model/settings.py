"""The user's training settings, in a form that can be stored in a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Settings(NamedTuple):
    """The arguments of `Detector`, which documents them. They are also the flags of `nkd train`.

    In a `Model`, a recipe, loss or teacher that was passed as an object is replaced by its `ComponentSpec`.
    """

    recipe: Any = "robust"
    seed: int = 0
    multiclass: bool = False
    normal: Any = None
    ignore: Any = ()
    false_alarm_rate: float | None = None
    hidden: Sequence[int] | None = None
    epochs: int | None = None
    loss: Any = None
    teacher: Any = None
    use: Sequence[str] = ()
    drop: Sequence[str] = ()
    only: Sequence[str] = ()
    time_format: str | None = None
    fields: Mapping[str, str | None] | None = None
    host_features: bool | None = None
    incidents_per_day: float = 1.0


@dataclass(frozen=True)
class ComponentSpec:
    """A serialisable description of a recipe or of one of its components.

    Attributes
    ----------
    kind : str
        The component's class name.
    fields : mapping or None
        Each value is a scalar, a tuple or a `ComponentSpec`. None for user-defined code, which a file never stores.
    """

    kind: str
    fields: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        if self.fields is None:
            return self.kind
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.fields.items())
        return f"{self.kind}({arguments})"
