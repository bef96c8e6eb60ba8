"""What checkpoints add to a default fit."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from measure import show
from scale import dense
from studies import data_folder

import omixture as om
from omixture.inference.checkpoints import Checkpoint
from omixture.inference.following import Follower

#: Fingerprinting the data; and packing, writing and syncing each bookmark and its draws.
PARTS = [(Checkpoint, "require"), (Follower, "mark")]


def timed(function, spent):
    def wrapped(*arguments):
        start = time.process_time()
        function(*arguments)
        spent.append(time.process_time() - start)

    return wrapped


def one_fit(name, data, k):
    """Time the parts within one fit, since two whole fits differ by more than the parts take."""
    spent, options = [], {"cores": 1, "random_seed": 1, "progressbar": False}
    om.Mixture(data, k).fit(draws=2, tune=0, chains=1, **options)  # So that nothing is compiled later.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        for owner, part in PARTS:
            patches.enter_context(patch.object(owner, part, timed(getattr(owner, part), spent)))
        start = time.process_time()
        om.Mixture(data, k).fit(checkpoint=folder, **options)
        whole, size = time.process_time() - start, sum(path.stat().st_size for path in Path(folder).iterdir())
    share = f"{sum(spent) / whole:.1%}"
    return {
        "data": name,
        "fit CPU s": whole,
        "checkpoint CPU s": sum(spent),
        "share": share,
        "MB": size / 1e6,
    }


def inputs():
    yield "om.simulate()", om.simulate().blocks, 3
    yield "20,000 x 500", dense(20_000, 500, 0)[0], 5
    for name, k in (("breast_tcga_mixomics", 3), ("cll", 2)):
        yield name, om.read(sorted((data_folder() / name).glob("*.csv.gz")), quiet=True), k


def cost():
    show("Checkpoints in a default fit, on one core", (one_fit(*given) for given in inputs()))
