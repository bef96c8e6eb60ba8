"""Lets `relabel` find the model behind a result of `pm.sample`, which does not record it."""

import secrets
from collections import deque
from typing import Any
from weakref import WeakValueDictionary

#: The sampler statistic that holds a model's key. It is zero if any renumbering is safe without the model.
STATISTIC = "omixture_model"

_models: WeakValueDictionary[int, Any] = WeakValueDictionary()
# A function that builds and samples a model often returns the draws alone.
_latest: deque[Any] = deque(maxlen=8)


def remember(model: Any, keep: bool) -> int:
    """Return a new key for a model. To `keep` it is to hold it for a while, even if its user does not."""
    key = 1 + secrets.randbits(52)
    _models[key] = model
    if keep and model not in _latest:
        _latest.append(model)
    return key


def recall(key: int) -> Any:
    """Return the model with this key, or None if this process does not have it."""
    return _models.get(key)
