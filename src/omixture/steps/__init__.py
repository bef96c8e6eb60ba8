"""PyMC step methods: thin adapters over the functions in `omixture.moves`."""

from omixture.steps.choose import gibbs_steps
from omixture.steps.label import LabelStep
from omixture.steps.prevalence import PrevalenceStep
from omixture.steps.profile import ProfileStep
from omixture.steps.sweeps import CollapsedStep, GibbsStep, TemperedStep

__all__ = [
    "CollapsedStep",
    "GibbsStep",
    "LabelStep",
    "PrevalenceStep",
    "ProfileStep",
    "TemperedStep",
    "gibbs_steps",
]
