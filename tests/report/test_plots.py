from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")


def fitted(data, k, method="cavi", **options):
    return om.Mixture(data, k).fit(
        method, draws=20, chains=1, cores=1, random_seed=1, progressbar=False, **options
    )


@pytest.fixture(scope="module", params=[(40, 2, "gibbs"), (20_000, 12, "cavi")], ids=str)
def fit(request):
    n, k, method = request.param
    rng, labels = np.random.default_rng(0), np.arange(n) % k
    data = {name: rng.normal(0, 3, (k, 6))[labels] + rng.normal(size=(n, 6)) for name in ("rna", "protein")}
    data["protein"][rng.random(n) < 0.25] = np.nan
    model = om.Mixture(data, k, families=dict.fromkeys(data, om.Normal(factors=0)))
    return model.fit(method, draws=20, chains=1, cores=1, init=labels, random_seed=1, progressbar=False)


@pytest.mark.parametrize(
    "name", ["heatmap", "similarity", "membership", "contributions", "markers", "progress"]
)
def test_plots_fit_their_page_with_no_overlapping_labels_or_global_state(fit, name):
    before = dict(matplotlib.rcParams), pyplot.get_fignums()
    figure = getattr(fit.plot, name if name != "progress" else "elbo" if fit.approximate else "trace")()
    figure.draw_without_rendering()
    assert isinstance(figure, Figure)
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == before
    assert (figure.get_tightbbox().size <= figure.get_size_inches() + 0.01).all()
    for ax in figure.axes:
        for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
            assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels))


def test_the_heatmap_shows_missing_samples_and_says_what_it_left_out(fit):
    _, rna, protein, _ = fit.plot.heatmap().axes
    assert not np.ma.is_masked(rna.images[0].get_array())
    absent = protein.images[0].get_array().mask.all(axis=0)
    assert absent.mean() == pytest.approx(0.25, abs=4 * np.sqrt(0.25 * 0.75 / len(absent)))
    assert protein.images[0].cmap.get_bad()[3] == 1
    assert ("A random 600 of 20,000" in protein.get_xlabel()) == (len(fit.labels) > 600)


def test_a_variational_fits_probabilities_are_called_approximate(fit):
    assert ("Approximate" in fit.plot.membership().axes[1].get_ylabel()) == fit.approximate


def test_a_plot_that_does_not_apply_says_what_does(fit):
    with pytest.raises(om.InputError, match=r"Use `fit.plot"):
        fit.plot.trace() if fit.approximate else fit.plot.elbo()
    with pytest.raises(om.InputError, match="k='auto'"):
        fit.plot.evidence()


def test_the_evidence_plot_has_every_candidate():
    fit = fitted({"x": np.random.default_rng(0).normal(6 * (np.arange(60) % 2)[:, None], 1, (60, 3))}, "auto")
    line = fit.plot.evidence().axes[0].containers[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), fit.evidence["gain"].reset_index())


def test_names_are_not_read_as_mathematics():
    protein = om.simulate(80, separation=2).blocks["protein"].add_prefix(r"$\no{$")
    fit = fitted({r"$\bad{$": protein, "_hidden": protein + 1}, 2)
    for plot in (fit.plot.heatmap, fit.plot.contributions, fit.plot.markers):
        assert (figure := plot()).png().startswith(b"\x89PNG")
    assert [text.get_text() for text in figure.legends[0].texts] == [r"\$\bad{\$", "_hidden"]
