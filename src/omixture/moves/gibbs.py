"""The uncollapsed Gibbs sweep: prevalences, profiles, labels."""

from typing import Any, NamedTuple

import numpy as np

from omixture.errors import FitError
from omixture.families.base import Values
from omixture.joint import Joint, State
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import draw_log_gamma, locate, normalise


class Assignment(NamedTuple):
    """The labels' conditional at one value of the parameters.

    Attributes
    ----------
    probabilities
        Samples x clusters.
    log_density
        Each sample's log p(x_i | pi, profiles), with its label summed out.
    data_logp
        Their sum.
    """

    probabilities: np.ndarray
    log_density: np.ndarray
    data_logp: Any


def sweep(rng: np.random.Generator, joint: Joint, state: State) -> tuple[State, Assignment]:
    """Draw every unknown from its conditional, given the latest values of the others."""
    return complete_sweep(rng, joint, state.labels, augment(rng, joint, state))


def augment(rng: np.random.Generator, joint: Joint, state: State) -> list[Values]:
    """Draw the latent variables, if any, that make each block conjugate."""
    return [model.augment(rng, state.labels, state.profiles[b]) for b, model in enumerate(joint.blocks)]


def complete_sweep(
    rng: np.random.Generator, joint: Joint, labels: np.ndarray, augmented: list[Values]
) -> tuple[State, Assignment]:
    """Sweep from labels and latent variables alone. The previous prevalences and profiles are not read."""
    prevalence = draw_prevalence(rng, joint.alpha, labels)
    profiles = [model.draw(rng, labels, augmented[b]) for b, model in enumerate(joint.blocks)]
    assignment = assign(joint, prevalence, joint.log_likelihood(profiles))
    return State(draw_labels(rng, assignment.probabilities), prevalence, profiles), assignment


def draw_prevalence(rng: np.random.Generator, alpha: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Draw pi | z ~ Dirichlet(alpha + counts), in log space."""
    return prevalence_kernel(boxed(rng), alpha, labels)


def assign(joint: Joint, prevalence: np.ndarray, log_likelihood: np.ndarray) -> Assignment:
    """Normalise w_ic = pi_c * prod_m f_m(x_im | profile_mc), overwriting `log_likelihood`.

    Raises
    ------
    FitError
        If some sample has no positive weight.
    """
    log_density, total = assign_kernel(prevalence, log_likelihood)
    if not -np.inf < total < np.inf:
        raise unexplained(joint, int(np.argmin(np.isfinite(log_density))))
    return Assignment(log_likelihood, log_density, total)


def unexplained(joint: Joint, sample: int) -> FitError:
    """Name a sample that has no positive weight."""
    return FitError(
        f"No cluster can explain sample {str(joint.samples[sample])!r}: its likelihood is zero or undefined "
        f"under all {joint.k}. Check its values, the priors, and any terms added to the model."
    )


def draw_labels(rng: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    """Draw each z_i from its row of probabilities."""
    return labels_kernel(boxed(rng), probabilities)


@kernel
def prevalence_conditional(alpha: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return alpha + counts."""
    concentration = np.zeros(len(alpha))
    for label in labels:
        concentration[label] += 1
    for c in range(len(alpha)):
        concentration[c] += alpha[c]
    return concentration


@kernel
def prevalence_kernel(box: Any, alpha: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Do the work of `draw_prevalence`."""
    rng, log_gammas = box[0], prevalence_conditional(alpha, labels)
    for c in range(len(alpha)):
        log_gammas[c] = draw_log_gamma(rng, log_gammas[c])
    centre = log_gammas.mean()
    for c in range(len(alpha)):
        log_gammas[c] -= centre
    return log_gammas[:-1]


@kernel
def log_prevalence(prevalence: np.ndarray) -> np.ndarray:
    """Return log pi from its unconstrained coordinates."""
    log_pi = np.zeros(len(prevalence) + 1)
    for c in range(len(prevalence)):
        log_pi[c] = prevalence[c]
        log_pi[-1] -= prevalence[c]
    log_total = normalise(log_pi.copy().reshape(1, len(log_pi)))[0]
    for c in range(len(log_pi)):
        log_pi[c] -= log_total
    return log_pi


@kernel
def assign_kernel(prevalence: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Do the work of `assign`."""
    log_pi = log_prevalence(prevalence)
    for i in range(len(weights)):
        for c in range(len(log_pi)):
            weights[i, c] += log_pi[c]
    log_density = normalise(weights)
    return log_density, log_density.sum()


@kernel
def labels_kernel(box: Any, probabilities: np.ndarray) -> np.ndarray:
    """Do the work of `draw_labels`."""
    uniforms, labels = box[0].random(len(probabilities)), np.empty(len(probabilities), np.intp)
    for i in range(len(labels)):
        labels[i] = locate(probabilities, i, uniforms[i])
    return labels
