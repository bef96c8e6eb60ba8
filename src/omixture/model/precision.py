"""The mixture's variables are float64, as the samplers' arrays are, whatever PyTensor's ``floatX`` says."""

from collections.abc import Callable
from functools import wraps

import pytensor


def in_double_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that builds graphs."""

    @wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        with pytensor.config.change_flags(floatX="float64"):
            return function(*arguments, **keywords)

    return wrapped
