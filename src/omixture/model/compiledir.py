"""Importing this gives PyTensor a temporary folder if it cannot write to its own, as under a read-only home."""

import tempfile
from pathlib import Path

from pytensor import config

try:
    config.base_compiledir.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=config.base_compiledir).close()
except OSError:
    _folder = tempfile.TemporaryDirectory(prefix="omixture-")
    # PyTensor allows no change once it is imported, which a user's script may have done first.
    config._config_var_dict["base_compiledir"].val = Path(_folder.name)
