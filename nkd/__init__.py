"""Tiny network-intrusion detectors, distilled from large ones, in hand-written NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nkd._utils.errors import InputError
    from nkd.detector import Detector, load
    from nkd.readers import read

__version__ = "0.2.0.dev0"
__all__ = ["Detector", "InputError", "load", "read"]

_MODULE_BY_NAME = {"Detector": "detector", "load": "detector", "read": "readers", "InputError": "_utils.errors"}
_SUBPACKAGES = """nn losses table schema features model data readers preprocessing teachers training updating
monitoring export report""".split()


def __getattr__(name: str) -> Any:
    """Import the subpackage or public object `name` on first use, so that `import nkd` is fast."""
    if name in _SUBPACKAGES:
        return import_module(f"nkd.{name}")
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"nkd.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module 'nkd' has no attribute {name!r}")
