"""The stop-gradient marker, which makes a gradient check treat a value as a constant."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")
_interceptor: ContextVar[Callable[[Any], Any] | None] = ContextVar("interceptor", default=None)


def stop_gradient(value: Value) -> Value:
    """Mark `value` as a constant in the gradient of a loss.

    Parameters
    ----------
    value : any

    Returns
    -------
    any
        `value` itself. While `check_loss` perturbs the logits, the value from the unperturbed call.
    """
    interceptor = _interceptor.get()
    return value if interceptor is None else interceptor(value)


@contextmanager
def intercept_stop_gradient(interceptor: Callable[[Any], Any]) -> Iterator[None]:
    """Make `stop_gradient(value)` return `interceptor(value)` within the context."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)
