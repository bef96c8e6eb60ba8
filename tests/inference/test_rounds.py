"""A default run doubles its draws until the chains have mixed."""

import cloudpickle
import pytest
from helpers import assert_same_fit, default, quick, separated

import omixture as om
from omixture.inference import plan, runner
from omixture.results import diagnostics, rounds

MIXTURE = om.Mixture({"a": separated()[0]}, 3)


def length(fit):
    return fit.idata["posterior"].sizes["draw"]


@pytest.fixture
def demanding(monkeypatch):
    """Ask for more effective draws than two rounds of four chains hold."""
    monkeypatch.setattr(diagnostics, "MIN_ESS", 1000)


def test_a_run_that_has_mixed_stops_after_one_round():
    fit = default(MIXTURE)
    assert length(fit) == plan.FEWEST_DRAWS and fit.complete and fit.diagnose().ok


def test_later_rounds_give_the_draws_of_one_longer_run(demanding):
    fit = default(MIXTURE)
    assert length(fit) == 4 * plan.FEWEST_DRAWS and fit.diagnose().ok
    whole = default(MIXTURE, **{name: fit.draws.settings[name] for name in ("draws", "tune", "thin")})
    assert fit.idata["posterior"].to_dataset().equals(whole.idata["posterior"].to_dataset())
    assert len(fit.draws.states) == len(whole.draws.states)
    assert_same_fit(default(MIXTURE, cores=2), fit)


def test_a_run_that_never_mixes_stops_at_the_cap_and_says_so(monkeypatch):
    monkeypatch.setattr(diagnostics, "MIN_ESS", 10**6)
    monkeypatch.setattr(plan, "MOST_DRAWS", 250)
    fit = default(MIXTURE)
    assert length(fit) == 250 and fit.complete and fit.diagnose().needs_draws


def test_a_job_that_ran_here_can_be_sent_to_a_worker_for_the_next_round():
    options = plan.Options("gibbs", 10, 0, 1, 1, 1, 0)
    extension, planned = MIXTURE._extension(None), plan.make_plan(MIXTURE.joint, options)
    with runner.chains(extension, planned, "search", progressbar=True) as run:
        run.next_round()
    assert cloudpickle.loads(cloudpickle.dumps(run.job)).plan == planned


def test_ctrl_c_between_rounds_gives_the_draws_so_far(monkeypatch):
    def interrupted(draws):
        raise KeyboardInterrupt

    monkeypatch.setattr(rounds, "diagnose", interrupted)
    fit = default(MIXTURE)
    assert length(fit) == plan.FEWEST_DRAWS and not fit.complete


def test_given_draws_are_never_added_to(demanding):
    assert length(quick(MIXTURE, draws=30)) == 30


def test_a_run_that_stopped_between_rounds_goes_on_to_the_same_draws(tmp_path, monkeypatch):
    assert length(default(MIXTURE, checkpoint=tmp_path)) == plan.FEWEST_DRAWS
    monkeypatch.setattr(diagnostics, "MIN_ESS", 1000)
    unbroken = default(MIXTURE)
    assert_same_fit(default(MIXTURE, checkpoint=tmp_path), unbroken)
    assert_same_fit(default(MIXTURE, checkpoint=tmp_path), unbroken)
