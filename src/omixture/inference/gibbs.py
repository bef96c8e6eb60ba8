"""The Gibbs sweep: prevalences, profiles, labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from omixture.errors import FitError
from omixture.families.base import Values
from omixture.model.joint import Joint, State
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import locate, normalise

#: A move of the labels with the prevalences and profiles integrated out.
type Move = Callable[[np.random.Generator, Joint, State], State]


class Assignment(NamedTuple):
    """The labels' conditional at one value of the parameters."""

    #: Samples x clusters.
    probabilities: np.ndarray
    #: Each sample's log p(x_i | pi, profiles), with its label summed out, and given any added terms.
    #: A known label and an outcome count as part of x_i.
    log_density: np.ndarray
    #: Their sum.
    data_logp: float


def sweep(
    rng: np.random.Generator, joint: Joint, state: State, move: Move | None = None
) -> tuple[State, Assignment]:
    """Draw every unknown from its conditional, given the latest values of the others.

    ::

        pi | z         ~ Dirichlet(alpha_c + n_c)
        profile_mc | z ∝ prior * the product of f_m(x_im | profile_mc) over the samples in c
        P(z_i = c)     ∝ pi_c * the product of f_m(x_im | profile_mc) over the sample's blocks

    Any latent variables that make the profiles conjugate are drawn first. A `move` may then change the
    labels, since the prevalences and profiles that it ignores are the next to be drawn. A sample's factor
    scores, and any factors that its blocks share, are integrated out of its label's draw and follow it.
    """
    labels, prevalence, profiles, rest = state
    profiles = joint.augmented(rng, labels, profiles)
    if move:
        labels, prevalence, profiles, rest = move(rng, joint, State(labels, prevalence, profiles, rest))

    prevalence = joint.allocation.draw(rng, labels, prevalence)
    profiles = [component.draw(rng, labels, values) for component, values in joint.paired(profiles)]
    log_likelihood, shared = joint.integrate(profiles)
    assignment = assign(joint, prevalence, log_likelihood)
    labels = draw_labels(rng, assignment.probabilities)
    return State(labels, prevalence, joint.settled(rng, labels, profiles, shared), rest), assignment


def assign(joint: Joint, prevalence: Values, log_likelihood: np.ndarray) -> Assignment:
    """Normalise w_ic = pi_c * exp(offset_ic) * prod_m f_m(x_im | profile_mc), overwriting `log_likelihood`."""
    joint.allocation.add_offsets(prevalence, log_likelihood)
    if "offsets" in prevalence:
        offsets = prevalence["offsets"]
        log_likelihood += offsets - _normalise(prevalence["log_pi"], offsets.copy())[0][:, None]
    log_density, total = _normalise(prevalence["log_pi"], log_likelihood)
    if not -np.inf < total < np.inf:
        raise FitError(
            f"No cluster can explain sample {str(joint.samples[np.argmin(np.isfinite(log_density))])!r}: its "
            f"likelihood is zero or undefined under all {joint.k}. Check its values, the priors, and any terms "
            "added to the model."
        )
    return Assignment(log_likelihood, log_density, total)


def with_censoring_integrated(joint: Joint, state: State, assignment: Assignment) -> Assignment:
    """Correct a sweep's log densities. Given the values that it drew for censored cells, they are too low."""
    if not any(component.local and component.censored for component in joint.components):
        return assignment
    profiles = [c.expanded(values) if c.local else values for c, values in joint.paired(state.profiles)]
    corrected = assign(joint, state.prevalence, joint.log_likelihood(profiles))
    return corrected._replace(probabilities=assignment.probabilities)


def draw_labels(rng: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    """Draw each z_i from its row of probabilities."""
    return _draw_labels(boxed(rng), probabilities)


@kernel
def _normalise(log_pi: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    for i in range(len(weights)):
        for c in range(len(log_pi)):
            weights[i, c] += log_pi[c]
    log_density = normalise(weights)
    return log_density, log_density.sum()


@kernel
def _draw_labels(box: Any, probabilities: np.ndarray) -> np.ndarray:
    uniforms, labels = box[0].random(len(probabilities)), np.empty(len(probabilities), np.intp)
    for i in range(len(labels)):
        labels[i] = locate(probabilities, i, uniforms[i])
    return labels
