"""How a mixture and its fit are printed."""

from collections.abc import Iterable, Iterator

import numpy as np

from omixture.data.study import Study
from omixture.inference.choose_k import explained
from omixture.inference.resolve import Request, Resolved
from omixture.io.tables import count, some
from omixture.results.draws import Draws


def describe_model(request: Request, resolved: Resolved, hyperpriors: Iterable[str]) -> str:
    """List the blocks, their families and every prior, and any evidence for k."""
    joint, evidence = resolved.joint, resolved.evidence
    chosen = " (chosen from the data)" * (evidence is not None)
    lines = [f"Mixture of {joint.k} clusters{chosen} on {joint.n:,} samples"]
    lines.append(f"  alpha={request.alpha}, select_features={request.select}")
    for model in joint.components:
        weight = request.weights[model.name]
        samples, features = model.observed.block.values.shape
        size = f"{samples:,} samples x {features:,} features" + f", weight {weight:g}" * (weight != 1)
        lines += [f"  {model.name}: {size}", f"    {model.family!r}"]
        lines += [f"    With {'; '.join(model.described())}."] * bool(model.described())
    if sharing := [model for model in joint.components if model.shared]:
        names = ", ".join(model.name for model in sharing)
        lines.append(f"  {names} share {count(sharing[0].shared, 'factor')}.")
    lines += [f"  {sentence}" for sentence in _of_study(joint.allocation.study)]
    if joint.softness != 1:
        powers = ", ".join(f"{model.name} {model.weight:.2g}" for model in joint.components)
        softened = f"probabilities are then softened by {joint.softness:.2g}"
        lines.append(f"  Fitted with powers of {powers}; {softened}.")
    lines += [f"  {name} has a hyperprior, and is shown at its median." for name in hyperpriors]
    lines += [f"  Note: {note}" for note in request.data.notes]
    if evidence is not None:
        lines += ["Evidence for k, in nats:", evidence.round(1).to_string(), *explained(evidence)]
    return "\n".join(lines)


def _of_study(study: Study) -> Iterator[str]:
    if study.predictors:
        yield f"The prevalences depend on {', '.join(term.name for term in study.predictors.terms)}."
    if study.known:
        labelled = count(int(np.sum(study.known.codes >= 0)), "sample")
        yield f"The classes of {labelled} are known: {some(study.known.names, 10)}."
    if study.outcome:
        yield f"An outcome with {count(int(study.outcome.event.sum()), 'event')} informs the clusters."


def describe_fit(draws: Draws) -> str:
    """Say what was fitted and how, and give the clusters' sizes."""
    joint, settings = draws.joint, draws.settings
    kind = "approximate probabilities" if draws.approximate else "posterior probabilities"
    kind += "" if settings["complete"] else " (incomplete)"
    title = f"Fit of {joint.k} clusters to {joint.n:,} samples by {settings['method']}, with {kind}"
    sizes = zip(joint.allocation.names, np.bincount(draws.labels, minlength=joint.k), strict=True)
    return f"{title}\n  sizes: " + ", ".join(
        f"{name} " * bool(joint.allocation.named) + str(n) for name, n in sizes
    )
