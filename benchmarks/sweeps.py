"""One Gibbs sweep and one coordinate-ascent iteration, beside the alternatives, on one core."""

from functools import partial

import numpy as np
from hand_coded import WORKLOADS, expert, seconds_per_sweep, simulate, textbook, time_sampler
from measure import plain_model, show
from threadpoolctl import threadpool_limits

import omixture as om
from omixture.inference import cavi
from omixture.inference.plan import Options, make_plan

K = 5
SWEEPS = {"small": 2000, "wide": 500, "tall": 200}


def through_fit(model, sweeps, thin=1):
    options = {"tune": 0, "chains": 1, "cores": 1, "init": "random", "random_seed": 0, "progressbar": False}
    return model.fit("gibbs", draws=sweeps // thin, thin=thin, **options)


def default_thinning(model):
    return make_plan(model.joint, Options("gibbs", None, None, None, None, None, 0)).thin


def through_pymc(model, sweeps):
    import pymc as pm

    with model.to_pymc():
        options = {"chains": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        pm.sample(sweeps, tune=1, step=om.gibbs_steps(), random_seed=0, **options)


def with_gaps(values, rng):
    return np.where(rng.random(values.shape) < 0.3, np.nan, values)


@threadpool_limits.wrap(1)
def gibbs():
    rows, rng = [], np.random.default_rng(0)
    for name, shape in WORKLOADS.items():
        real, binary, _ = simulate(*shape)
        model, gappy = (
            plain_model(real, binary, K),
            plain_model(with_gaps(real, rng), with_gaps(binary, rng), K),
        )
        thin = default_thinning(model)
        times = {
            "textbook": time_sampler(textbook, real, binary, K, max(SWEEPS[name] // 50, 4)),
            "expert": time_sampler(expert, real, binary, K, SWEEPS[name] // (10 if name == "tall" else 1)),
            "fit": seconds_per_sweep(partial(through_fit, model, thin=thin), SWEEPS[name] * thin, 5),
            "fit, thin=1": seconds_per_sweep(partial(through_fit, model), SWEEPS[name], 5),
            "fit, 30% missing": seconds_per_sweep(
                partial(through_fit, gappy, thin=thin), SWEEPS[name] * thin, 5
            ),
            "pm.sample": seconds_per_sweep(partial(through_pymc, model), SWEEPS[name]),
        }
        ratios = {
            "expert / fit": times["expert"] / times["fit"],
            "missing / complete": times["fit, 30% missing"] / times["fit"],
        }
        rows.append(
            {"workload": name, "thin": thin} | {key: 1e3 * value for key, value in times.items()} | ratios
        )
    show("Milliseconds a Gibbs sweep, storing the draws; fit thins as it does by default", rows)


@threadpool_limits.wrap(1)
def ascent():
    from sklearn.mixture import BayesianGaussianMixture
    from stepmix.stepmix import StepMix

    def ours(joint, iterations):
        random = np.eye(K)[np.random.default_rng(0).integers(K, size=joint.n)]
        cavi.ascend(joint, cavi.begin(joint, random), iterations=iterations, tolerance=-np.inf)

    def scikit(x, iterations):
        options = {"covariance_type": "diag", "init_params": "random", "tol": 0, "random_state": 0}
        BayesianGaussianMixture(n_components=K, max_iter=iterations, **options).fit(x)

    def stepmix(x, real, iterations):
        parts = {"real": ("gaussian_diag", real), "binary": ("bernoulli", x.shape[1] - real)}
        measurement = {
            name: {"model": model, "n_columns": columns} for name, (model, columns) in parts.items()
        }
        options = {"abs_tol": 0, "rel_tol": 0, "progress_bar": 0, "verbose": 0, "random_state": 0}
        StepMix(K, measurement=measurement, max_iter=iterations, **options).fit(x)

    rows = []
    for name, shape in WORKLOADS.items():
        real, binary, _ = simulate(*shape)
        both = np.hstack([real, binary])
        runs = {
            "StepMix": partial(stepmix, both, real.shape[1]),
            "scikit-learn": partial(scikit, both),
            "plain model": partial(ours, plain_model(real, binary, K).joint),
            "default model": partial(ours, om.Mixture({"real": real, "binary": binary}, K).joint),
        }
        times = {key: 1e3 * seconds_per_sweep(run, 10) for key, run in runs.items()}
        peer = min(times["StepMix"], times["scikit-learn"])
        rows.append(
            {"workload": name}
            | times
            | {"peer / plain": peer / times["plain model"], "peer / default": peer / times["default model"]}
        )
    show("Milliseconds an iteration, over the first ten from a random start", rows)
