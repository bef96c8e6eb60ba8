"""Real values on their working scale."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from scipy import sparse

from omixture.data.blocks import Block
from omixture.data.designs import Design, as_dense
from omixture.data.kinds import WIDE
from omixture.errors import InputError
from omixture.families import Normal, scales
from omixture.families.base import Values
from omixture.model.observation.normal_scale import MOST_CENSORED, NormalScale, upper_tail
from omixture.numerics import truncated
from omixture.numerics.components import least_noise, rows_differ, standardised, stressing_gaps
from omixture.numerics.jit import boxed
from omixture.numerics.random import standard_normals


class Real(NormalScale):
    """y = x, or its log or logit, with the tails drawn in. Beyond a detection limit, y is known only to be beyond it.

    Such a cell's working value is a stand-in, one standard deviation past the limit.
    """

    family: Normal

    @property
    def measured(self) -> Any:
        """The block's values in the units in which results are given."""
        return self.block.values

    def _rescaled(self, x: np.ndarray, columns: Any = slice(None)) -> tuple[np.ndarray, Any]:
        """Apply the log or logit and draw in the tails. Also return log dy/dx."""
        family, log_slope = self.family, np.zeros(())
        if family.bends is not None:
            x, log_slope = scales.bent(x, family.bends[:, columns])
        if family.knees is not None:
            x, more = scales.drawn_in(x, family.knees[:3].T[columns].T)
            log_slope = log_slope + more
        return x, log_slope

    @cached_property
    def _edges(self) -> np.ndarray:
        """The detection limits on the working scale, and then the stand-ins beyond them."""
        limits = self.family.limits[1:3]
        edges = np.where(np.isinf(limits), limits, self._rescaled(np.where(np.isinf(limits), 0, limits))[0])
        return np.vstack([edges, edges + np.array([[-1], [1]]) * self.family.widths])

    def _working(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        if self.family.limits is None:
            return self._rescaled(x)
        _, lowest, highest, _ = self.family.limits
        y, log_slope = self._rescaled(np.clip(x, lowest, highest))
        y = np.where(x < lowest, self._edges[2], np.where(x > highest, self._edges[3], y))
        return y, np.where((x < lowest) | (x > highest), 0.0, log_slope)

    @override
    def to_working(self, values: np.ndarray) -> np.ndarray:
        if not self.censors:
            return self._working(values)[0]
        # No cell lies between a pile and its limit, but a mean can.
        floor, lowest, highest, ceiling = self.family.limits
        with np.errstate(invalid="ignore"):
            past = np.fmax((values - highest) / (ceiling - highest), 0) - np.fmax(
                (lowest - values) / (lowest - floor), 0
            )
        return self._rescaled(np.clip(values, lowest, highest))[0] + past.clip(-1, 1) * self.family.widths

    @override
    def _converted(self) -> tuple[Any, np.ndarray]:
        """Return the working values, and each row's log dy/dx. Sparse values stay so if zeros do."""
        x, family, zero = self.measured, self.family, np.zeros((1, self.n_features))
        if family.bends is None and family.knees is None and family.limits is None:
            return x, np.zeros(x.shape[0])
        at_zero, zero_slope = np.broadcast_arrays(*self._working(zero))
        if not sparse.issparse(x) or self.censors or at_zero.any():
            y, log_slope = self._working(as_dense(x))
            return y, np.sum(np.broadcast_to(log_slope, y.shape), axis=1, where=~np.isnan(y))
        y, slopes = (sparse.csr_array((np.empty(x.nnz), x.indices, x.indptr), x.shape) for _ in range(2))
        for start in range(0, x.nnz, 2**18):
            part = slice(start, start + 2**18)
            y.data[part], log_slope = self._rescaled(x.data[part].astype(float), x.indices[part])
            slopes.data[part] = log_slope - zero_slope[0, x.indices[part]]
        return y, slopes.sum(axis=1) + zero_slope.sum()

    @property
    @override
    def working(self) -> Block:
        return replace(self.block, values=self._converted()[0])

    @property
    @override
    def log_jacobian(self) -> np.ndarray:
        return self._converted()[1]

    @override
    def in_units(self, cells: Any, xp: Any = np) -> Any:
        family, x = self.family, cells
        x = x if family.knees is None else scales.let_out(x, family.knees, xp)
        x = x if family.bends is None else scales.unbent(x, family.bends, xp)
        if family.limits is None:
            return x
        floor, *_, ceiling = np.nan_to_num(family.limits, posinf=0, neginf=0)
        return xp.where(cells < self._edges[0], floor, xp.where(cells > self._edges[1], ceiling, x))

    @override
    def shown(self) -> np.ndarray:
        return self.for_every_sample(as_dense(self.measured))

    @override
    def to_data(self, cells: np.ndarray) -> np.ndarray:
        return self.in_units(cells)

    @override
    def as_recorded(self, cells: np.ndarray) -> np.ndarray:
        if not self.censors:
            return cells
        lowest, highest, below, above = self._edges
        return np.where(cells < lowest, below, np.where(cells > highest, above, cells))

    @override
    def simulate_at(
        self, rng: np.random.Generator, variables: Values, exposure: np.ndarray, places: Any
    ) -> np.ndarray:
        mean, precision = variables["mean"], variables["precision"]
        if self.censors or precision.shape != mean.shape:
            return super().simulate_at(rng, variables, exposure, places)
        return mean.take(places) + standard_normals(boxed(rng), 1, len(places))[0] / np.sqrt(
            precision.take(places)
        )

    @override
    def log_probability(self, variables: Values) -> np.ndarray:
        (y, log_slope), mean, root = self._every_working, variables["mean"], np.sqrt(variables["precision"])
        found = log_slope + np.log(root / np.sqrt(2 * np.pi)) - ((y - mean) * root) ** 2 / 2
        if not self.censors:
            return found
        low, high = self.bounds(y)
        return np.where(low < high, truncated.log_masses((low - mean) * root, (high - mean) * root), found)

    @cached_property
    def _every_working(self) -> tuple[np.ndarray, Any]:
        return self._working(self.shown())

    # The factor model

    @property
    @override
    def normal(self) -> Normal:
        return self.family

    @cached_property
    @override
    def normal_design(self) -> Design:
        if self.intervals is None:
            return self.design
        # A probability has no units, so a censored cell gives back the Jacobian of standardising.
        rows, columns = self.intervals[:2]
        units = np.bincount(rows, np.log(self.family.scale)[columns], len(self.block.rows))
        return replace(self.design, log_base=self.design.log_base + units)

    @override
    def embedded(self, labels: np.ndarray | None = None, columns: Any = None) -> np.ndarray:
        columns = super().embedded(labels, columns)
        return (
            stressing_gaps(columns) if self.n_features <= WIDE and self.family.widths is not None else columns
        )

    @property
    @override
    def censors(self) -> bool:
        return self.family.limits is not None

    @override
    def bounds(self, cells: Any, xp: Any = np) -> tuple[Any, Any]:
        lowest, highest = self._edges[:2]
        below, above = cells < lowest, cells > highest
        low = xp.where(below, -np.inf, xp.where(above, highest, cells))
        return low, xp.where(above, np.inf, xp.where(below, lowest, cells))

    @override
    def variables(self, mean: Any, precision: Any) -> Values:
        return {"mean": mean, "precision": precision}

    @override
    def profile(self, mean: Any, variance: Any, xp: Any = np) -> Values:
        if not self.censors:
            return {"mean": self.in_units(mean, xp)}
        # The piles and the detected values each count by their share, so a feature that is seldom seen still varies.
        (lowest, highest), sigma = self._edges[:2].clip(-1e30, 1e30), xp.sqrt(variance)
        a, b = (xp.clip((edge - mean) / sigma, -40, 40) for edge in (lowest, highest))
        below, above = upper_tail(-a, xp), upper_tail(b, xp)
        seen = xp.maximum(1 - below - above, 1e-12)
        shift = sigma * (xp.exp(-a * a / 2) - xp.exp(-b * b / 2)) / np.sqrt(2 * np.pi) / seen
        floor, *_, ceiling = np.nan_to_num(self.family.limits, posinf=0, neginf=0)
        detected = self.in_units(xp.clip(mean + shift, lowest, highest), xp)
        return {"mean": below * floor + above * ceiling + seen * detected}

    # Choosing the scale

    @override
    def resolved(self, labels: np.ndarray, k: int, size: int) -> Self:
        given, own = self.family, labels[self.block.rows]
        scaled = replace(self, family=self._with_scale(size))
        family = scaled._resolved_family(columns := scaled.columns(), own)
        rescaled = family.bends is not None or family.limits is not None
        if not rescaled and not family.tails:
            return replace(self, family=family)
        if given.tails == "auto" and not (family.factors or rescaled or scales.has_wild_values(family.knees)):
            values = self.adjusted(columns, own)
            if not rows_differ(np.where(np.isnan(values), np.nan, standardised(values, own) ** 2), own):
                return replace(self, family=replace(given, tails=False)).resolved(labels, k, size)
        degrees = given.degrees if family.tails else np.inf
        family = replace(family, factors=max(family.factors, given.needs_partition), degrees=degrees)
        # Factor analysis takes a direction that one feature carries for noise. Where there are samples enough to
        # estimate a whole covariance, every feature is therefore given a score.
        if given.needs_partition and self.n_features <= min(np.sqrt(len(own) / 2), WIDE):
            family = replace(family, factors=self.n_features)
            if given.rate is None and given.shape is None:
                # The data then cannot tell the noise from the scores, and a chain would creep between the two.
                variances, shape = (
                    least_noise(self.adjusted(columns, own), own),
                    np.full(self.n_features, size / 2),
                )
                family = replace(family, shape=shape, rate=shape * variances)
                return self._with_factors(family, k, columns, np.mean(variances / family.scale**2))[0]
        resolved, noise = self._with_factors(family, k, columns)
        if given.rate is not None:
            return resolved
        # Only its prior holds the samples' average noise scale at one, so this prior must not pull the other way.
        rate = (family.shape + 0.5) * noise * family.scale**2
        return replace(resolved, family=replace(resolved.family, rate=rate))

    def _resolved_family(self, columns: np.ndarray, labels: np.ndarray) -> Normal:
        """Scale the priors and count the factors on what the covariates leave."""
        adjusted = replace(self.block, values=self.adjusted(columns, labels))
        family = self.family.resolve(adjusted, self.ids, labels)
        like = self.block if self.covariates or not sparse.issparse(self.block.values) else self.working
        return replace(family, centre=family.centre_for(like, family.centre))

    def _with_scale(self, size: int) -> Normal:
        """Settle the family's limits, transform and tails, unless an earlier fit has."""
        family, unasked = self.family, not self.family.textbook
        floors, tails = (unasked if option == "auto" else option for option in (family.floors, family.tails))
        transform = "none" if family.transform == "auto" and not unasked else family.transform
        if family.widths is not None or not (floors or tails or transform != "none"):
            return replace(family, floors=floors, tails=tails, transform=transform)
        values = as_dense(self.measured)
        data, cells = scales.Sorted(values), size * self.n_features
        limits = scales.find_limits(data) if floors and cells <= 10 * MOST_CENSORED else None
        if (
            limits is not None
            and cells * np.mean((values < limits[1]) | (values > limits[2])) > MOST_CENSORED
        ):
            limits = None
        keeps_zero = limits is None and (
            self.block.schema.kind == "counts" or sparse.issparse(self.block.values)
        )
        bends = None if transform == "none" else scales.choose_bends(data, limits, transform, keeps_zero)
        if transform in ("log", "logit") and (bends is None or np.isinf(bends[0]).any()):
            wanted = "positive" if transform == "log" else "between 0 and 1, or 0 and 100"
            raise InputError(
                f"Block {self.name!r} cannot be put on a {transform} scale: its values are not {wanted}."
            )
        data.values = data.values if limits is None else np.clip(data.values, limits[1], limits[2])
        data.values = data.values if bends is None else scales.bent(data.values, bends)[0]
        knees = scales.find_knees(data, keeps_zero)
        fitted = {"limits": limits, "bends": bends, "knees": knees if tails else None, "widths": knees[2]}
        return replace(family, floors=limits is not None, tails=tails, transform=_name(bends), **fitted)

    @override
    def described(self) -> list[str]:
        family, found = self.family, super().described()
        if family.bends is not None:
            logit = np.isfinite(family.bends[2])
            for name, used in (("log", np.isfinite(family.bends[0]) & ~logit), ("logit", logit)):
                share = "" if used.all() else f" for {used.sum():,} of the features"
                found += [f"a {name} scale{share}"] * bool(used.any())
        if family.limits is not None:
            for name, piled in (
                ("floor", np.isfinite(family.limits[0])),
                ("ceiling", np.isfinite(family.limits[3])),
            ):
                found += [f"censoring at the {name} of {piled.sum():,} of the features"] * bool(piled.any())
        return found + ["heavy tails, and a noise scale for each sample"] * (family.tails is True)


def _name(bends: np.ndarray | None) -> str:
    if bends is None:
        return "none"
    return (
        "by feature"
        if np.isinf(bends[0]).any() or np.ptp(np.isinf(bends[2]) * 1)
        else "log"
        if np.isinf(bends[2, 0])
        else "logit"
    )
