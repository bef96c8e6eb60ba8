"""What the families of counts share: each sample's exposure, or sequencing depth."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data.blocks import Block, Schema
from omixture.data.designs import as_dense
from omixture.errors import InputError
from omixture.families.base import Family, checked


def size_factors(counts: Any, reference: np.ndarray) -> np.ndarray:
    """Return each row's total over the total expected of its observed features.

    One count is added to both, so that an empty row has a positive factor. A single feature says
    nothing about depth, so its factors are one.
    """
    if len(reference) == 1:
        return np.ones(counts.shape[0])
    if sparse.issparse(counts):
        return (counts.sum(axis=1, dtype=float) + 1) / (reference.sum() + 1)
    return (np.nansum(counts, axis=1) + 1) / (np.einsum("ij,j->i", ~np.isnan(counts), reference) + 1)


@dataclass(frozen=True, eq=False, repr=False)
class ExposureFamily(Family):
    """A family whose mean is proportional to an exposure. Subclasses have an `exposure` field."""

    #: Each feature's mean count in the training data.
    reference: Any = field(default=None, repr=False, kw_only=True)

    kind = "counts"

    @override
    def labelled(self, schema: Schema, samples: pd.Index) -> Self:
        return super().labelled(schema, samples).exposed(getattr(self, "exposure"), schema, samples)  # noqa: B009

    def exposed(self, exposure: Any, schema: Schema, samples: pd.Index) -> Self:
        """Set the exposure, keying an array by these samples."""
        where = f"`exposure` for block {schema.name!r}"
        if isinstance(exposure, pd.Series):
            exposure = exposure.dropna().rename(index=str)
            if exposure.index.has_duplicates:
                repeated = exposure.index[exposure.index.duplicated()][0]
                raise InputError(f"{where} repeats sample {repeated!r}.")
        elif np.ndim(exposure):
            if np.shape(exposure) != (len(samples),):
                raise InputError(f"{where} needs one value for each of {len(samples)} samples, or a Series.")
            exposure = pd.Series(np.asarray(exposure), index=samples.astype(str)).dropna()
        if not (isinstance(exposure, str) and exposure == "depth"):
            checked(1.0 if exposure is None else exposure, f"{where}, unless it is 'depth',")
        return replace(self, exposure=exposure)  # type: ignore[call-arg]

    def exposures(self, block: Block, ids: pd.Index) -> np.ndarray:
        """Return each row's exposure."""
        exposure = getattr(self, "exposure")  # noqa: B009
        if isinstance(exposure, str):
            return size_factors(block.values, self.reference)
        if not isinstance(exposure, pd.Series):
            return np.full(len(ids), 1.0 if exposure is None else float(exposure))
        found = exposure.reindex(ids.astype(str))
        if found.isna().any():
            raise InputError(
                f"Sample {found.index[found.isna()][0]!r} has no exposure for block {block.name!r}. "
                f"For new samples, pass `exposure={{{block.name!r}: ...}}`."
            )
        return found.to_numpy(dtype=float, copy=True)

    def overall_rate(self, block: Block, ids: pd.Index) -> np.ndarray:
        """Return each feature's count per unit of exposure, kept above zero."""
        counts, exposure = as_dense(block.values), self.exposures(block, ids)
        return (np.nansum(counts, axis=0) + 0.5) / (exposure @ ~np.isnan(counts) + exposure.mean() / 2)

    @override
    def embed(self, block: Block, ids: pd.Index) -> np.ndarray:
        exposure = self.exposures(block, ids)
        return np.log1p(as_dense(block.values) * (exposure.mean() / exposure)[:, None])
