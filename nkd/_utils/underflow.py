"""Let floating-point underflow round to 0, as softmax expects, regardless of the caller's NumPy error state."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def ignore_underflow(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate `function` to ignore underflow, which importing a library such as emlearn makes an error globally."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with np.errstate(under="ignore"):
            return function(*args, **kwargs)

    return wrapper
