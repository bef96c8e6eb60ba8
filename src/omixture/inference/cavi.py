"""Mean-field coordinate ascent.

::

    q(pi)       = Dirichlet(alpha + sum_i r_i)
    q(profiles) = the conjugate posterior given statistics weighted by r
    log r_ic    = E log pi_c + sum_m E log f_m(x_im | profile_mc) + constant
    ELBO        = sum_i log sum_c exp(that) - KL(q(pi) || p) - KL(q(profiles) || p)

The last line holds when r is up to date, and omits no constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from omixture.errors import FitError
from omixture.inference.sketch import Sketch, Sketches
from omixture.model import sharing
from omixture.model.component import Statistics
from omixture.model.joint import Joint, State
from omixture.model.sharing import Shared
from omixture.numerics.random import normalise

MAX_ITERATIONS = 500
#: The ascent stops when an iteration gains fewer nats than this for each sample and 20 features.
TOLERANCE = 1e-4
FIRST_ROUNDS = 2
_REMEDY = "Check for extreme values or priors."


class Approximation(NamedTuple):
    """The allocation's approximation, which holds q(pi), and each block's q(profiles)."""

    allocation: Any
    blocks: list[Any]
    #: Each block's q(latent variables) on the samples that it was last updated on, or None to start them afresh.
    latents: list[Any] | None = None


class Expectation(NamedTuple):
    """The result of updating q(z)."""

    #: r: samples x clusters.
    membership: np.ndarray
    #: The sum over samples of the log of their weights' total.
    log_normaliser: float
    #: Each block's expected sufficient statistics.
    statistics: list[Statistics]
    latents: list[Any] | None = None


@dataclass(eq=False)
class Ascent:
    """A finished run."""

    q: Approximation
    membership: np.ndarray
    elbo: np.ndarray
    converged: bool

    @cached_property
    def labels(self) -> np.ndarray:
        """Each sample's most probable cluster."""
        return self.membership.argmax(axis=1)


def score(ascent: Ascent) -> float:
    """Return the last ELBO."""
    return ascent.elbo[-1]


def begin(joint: Joint, membership: np.ndarray) -> Approximation:
    """Fit the parameters to a starting membership."""
    shared = Shared.known(np.zeros((joint.n, 0)), joint.k)
    if sketches := [Sketch(model, model.first_scores) for model in joint.components if model.shared]:
        shared = Sketches(sketches, joint.n, joint.k).first_guess(membership)
    return update_parameters(
        joint, _expect(joint, membership, np.nan, [None] * len(joint.components), shared)
    )


def _expect(
    joint: Joint, membership: np.ndarray, log_normaliser: float, by_products: list, shared: Shared
) -> Expectation:
    found = [model.expect(membership, local, shared) for model, local in joint.paired(by_products)]
    return Expectation(membership, log_normaliser, *map(list, zip(*found, strict=True)))


def update_parameters(joint: Joint, expectation: Expectation, previous: Any = None) -> Approximation:
    """Update q(pi) and q(profiles)."""
    before = previous.blocks if previous else [None] * len(joint.components)
    blocks = [model.update(expectation.statistics[b], before[b]) for b, model in enumerate(joint.components)]
    allocation = joint.allocation.update(expectation.membership, previous and previous.allocation)
    return Approximation(allocation, blocks, expectation.latents)


def log_weights(joint: Joint, q: Approximation) -> tuple[np.ndarray, list[Any], Shared]:
    """Return log r up to each sample's constant, each block's by-products, and q(shared factors | z)."""
    weights = np.empty((joint.n, joint.k))
    weights[:] = joint.allocation.expected(q.allocation)
    blocks = zip(joint.components, q.blocks, q.latents or [None] * len(q.blocks), strict=True)
    found = [component.add_expected_log_likelihood(own, weights, latent) for component, own, latent in blocks]
    messages = [local.message for local in found if local and local.message]
    return weights, found, sharing.integrate(messages, weights)


def update_labels(joint: Joint, q: Approximation) -> Expectation:
    """Update q(z), jointly with any scores and shared factors, and then the other latent variables."""
    # Parameters that come from other samples would be pulled off course by latent variables that are still guesses.
    for _ in range(1 if q.latents else FIRST_ROUNDS):
        membership, by_products, shared = log_weights(joint, q)
        expectation = _expect(joint, membership, normalise(membership).sum(), by_products, shared)
        if all(latent is None for latent in expectation.latents or ()):
            break
        q = q._replace(latents=expectation.latents)
    return expectation


def likeliest_labels(joint: Joint, q: Approximation) -> np.ndarray:
    """Label samples that the approximation need not have been fitted to."""
    own = q if q.allocation.samples == joint.n else q._replace(latents=None)
    return log_weights(joint, own)[0].argmax(axis=1)


def divergence(q: Approximation) -> float:
    """Return KL(q(pi) q(profiles) || prior)."""
    return float(q.allocation.kl + sum(block.kl for block in q.blocks))


def ascend(
    joint: Joint,
    q: Approximation,
    *,
    iterations: int = MAX_ITERATIONS,
    tolerance: float | None = None,
    expect: Callable[[Approximation], Expectation] | None = None,
) -> Ascent:
    """Alternate the updates until the ELBO levels off.

    `tolerance` is the least gain worth another iteration, in nats a sample. `expect` replaces
    `update_labels`, to spread it over chunks of the samples. A fall is an error: exact updates allow none.
    """
    elbo: list[float] = []
    if tolerance is None:
        tolerance = TOLERANCE * max(1, joint.width / 20)
    while True:
        expectation = expect(q) if expect else update_labels(joint, q)
        kl = divergence(q)
        elbo.append(expectation.log_normaliser - kl)
        gain = elbo[-1] - elbo[-2] if len(elbo) > 1 else np.inf
        if not np.isfinite(elbo[-1]):
            raise FitError(f"The ELBO became {elbo[-1]} at iteration {len(elbo)}. {_REMEDY}")
        if gain < -1e-9 * (abs(expectation.log_normaliser) + abs(kl) + 1e3):
            raise FitError(f"The ELBO fell by {-gain:.3g} at iteration {len(elbo)}. {_REMEDY}")
        converged = bool(gain < tolerance * joint.n)
        if converged or len(elbo) >= iterations:
            return Ascent(q, expectation.membership, np.array(elbo), converged)
        q = update_parameters(joint, expectation, q)


def with_likeliest_features(q: Approximation) -> Approximation:
    """Round each feature's probability of being relevant to zero or one."""
    blocks = [b if b.inclusion is None else b._replace(inclusion=b.inclusion.round()) for b in q.blocks]
    return q._replace(blocks=blocks)


def sample(rng: np.random.Generator, joint: Joint, q: Approximation, labels: np.ndarray) -> State:
    """Draw the parameters from the approximation, to go with these labels."""
    prevalence = joint.allocation.sample(rng, q.allocation)
    return State(labels, prevalence, [model.sample(rng, block) for model, block in joint.paired(q.blocks)])
