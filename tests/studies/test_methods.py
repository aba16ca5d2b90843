"""Any estimator, any filter values, networks, unranked baselines and logs work in a study."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack.studies import convergence
from tests.studies.support import load_short_scenario


def run_study(scenario, **options):
    return gt.compare(scenario, **{"runs": 3, "workers": 1, "costly": (), "formats": ()} | options)


def get_run_metrics(scenario, key, runs=3, **options):
    return [scenario.run(scenario.simulate(run=run), **options).summary[key] for run in range(runs)]


class Kalman:
    """A user's filter in plain numpy, which modifies its input."""

    def __init__(self, scenario):
        self.x, self.P = scenario.prior.moments()

    def run(self, rows):
        F = np.kron([[1, 1], [0, 1]], np.eye(2))
        Q = 0.1 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
        x, P, estimates = self.x, self.P, {}
        for time, _, z in rows:
            if time not in estimates:
                x, P = F @ x, F @ P @ F.T + Q
            gain = P[:, :2] @ np.linalg.inv(P[:2, :2] + 9 * np.eye(2))
            x, P = x + gain @ (z - x[:2]), P - gain @ P[:2]
            estimates[time] = x, P
            z[:] = 0
        means, covariances = zip(*estimates.values(), strict=True)
        return SimpleNamespace(times=list(estimates), means=means, covariances=covariances)


def build_bayes_filter(scenario):
    models = scenario.prior, scenario.motion, scenario.sensors
    return gt.GaussianSumFilter(*models, scenario.build_reducer(), scenario.time)


def test_custom_estimator_matches_equivalent_filter_and_resumes(tmp_path):
    methods = {"numpy": Kalman, "object": build_bayes_filter, "values": {"fusion": "bayes"}}
    options = {"methods": methods, "costly": "reference", "reference_order": 9, "out": tmp_path}
    run_study(load_short_scenario("relay"), **options | {"runs": 2})
    study = run_study(load_short_scenario("relay"), **options)
    assert list(study.summary.reduction_loss.isna()) == [True, False, False]
    for name in ("rmse", "velocity_rmse", "nees", "log_score"):
        assert_allclose(study.summary[name], study.summary[name][2])
    assert_allclose(study.summary.divergence, 0, atol=1e-9)
    assert sorted(study.summary.verdict) == ["best", "tied", "tied"]
    with pytest.raises(ValueError, match="differs in: filter values"):
        run_study(
            load_short_scenario("relay"),
            **options | {"methods": methods | {"values": {"fusion": "bayes", "split": False}}},
        )


def test_custom_estimator_receives_prior_and_seed_per_run():
    seeds = set()

    def build_seeded_filter(scenario, seed):
        seeds.add(seed)
        return build_bayes_filter(scenario)

    scenario = load_short_scenario("air-traffic")
    assert_allclose(
        run_study(scenario, methods=[build_seeded_filter]).runs.rmse, get_run_metrics(scenario, "rmse")
    )
    assert len(seeds) == 3


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda track: track.means, "must return a Track"),
        (lambda track: SimpleNamespace(**vars(track) | {"times": np.arange(6)}), "at each of the rows' 6"),
        (lambda track: SimpleNamespace(**vars(track) | {"means": np.full((6, 4), np.nan)}), "must be finite"),
        (lambda track: SimpleNamespace(**vars(track) | {"covariances": np.ones((6, 4))}), "the shapes"),
        (
            lambda track: SimpleNamespace(times=track.times, means=[0] * 6, covariances=[1] * 6),
            "begin with x",
        ),
        (lambda track: {"a": track}, "a track for each"),
    ],
)
def test_invalid_estimator_output_is_recorded_as_failure(transform, message):
    def build_estimator(scenario):
        return SimpleNamespace(run=lambda rows: transform(Kalman(scenario).run(rows)))

    study = run_study(load_short_scenario("relay"), methods=[build_estimator], runs=2)
    assert study.summary.failed.item() == 2
    assert message in study.runs.error[0]


def test_linearization_and_smoother_variants_use_matching_references():
    scenario = load_short_scenario("growth", 4)
    methods = ["ekf:order=1:split=false", {"linearization": "cubature", "order": 2}, "back:smooth=true"]
    study = run_study(scenario, methods=methods, orders=4, costly="reference", reference_order=8)
    assert list(study.summary.method) == ["ekf", "linearization=cubature:order=2", "back"]
    changes = [{"order": 1, "split": False}, methods[1], {"order": 4, "smooth": True}]
    for (_, rows), values in zip(study.runs.groupby("method", sort=False), changes, strict=True):
        variant = scenario.with_values({f"filter.{key}": value for key, value in values.items()})
        for name in ("rmse", "reduction_loss"):
            assert_allclose(rows[name], get_run_metrics(variant, name))
    first, second, smoothed = study.convergence.reference_kl
    assert first == second != smoothed


def test_network_row_is_mean_over_nodes():
    scenario = load_short_scenario("network", 3, **{"filter.order": 2, "filter.loss": 0.4})
    study = run_study(scenario, fusion=["consensus:pool=linear", "bayes"], runs=2)
    nodes = [
        pd.DataFrame(scores).T
        for scores in get_run_metrics(scenario.with_values({"filter.pool": "linear"}), "nodes", 2)
    ]
    squares = (nodes[0] ** 2 + nodes[1] ** 2) / 2
    for name in ("rmse", "disagreement"):
        assert_allclose(study.nodes[name], squares[name] ** 0.5)
        assert study.summary[name][0] == pytest.approx(squares[name].mean() ** 0.5)
    assert list(study.nodes.node) == list("abcdef")
    assert_allclose(study.summary.numbers_sent, [2 * (2 * 15 - 1), np.nan])


def test_block_rmse_track_life_and_surviving_rmse_match_definitions():
    scenario = load_short_scenario("glint", 12, **{"score.lost": 4, "filter.order": 1})
    study = run_study(scenario, reducers="ctd", runs=12)
    squares = np.array([scenario.run(scenario.simulate(run=run)).scores.errors for run in range(12)]) ** 2
    position = squares[..., :2].sum(axis=2)
    lost = (position > 16).any(axis=1)
    row = study.summary.iloc[0]
    assert 0 < lost.sum() < 12
    assert row.velocity_rmse == pytest.approx(squares[..., 2:].sum(axis=2).mean() ** 0.5)
    assert row.surviving_rmse == pytest.approx(position[~lost].mean() ** 0.5)
    assert row.track_life == pytest.approx(np.where(lost, (position > 16).argmax(axis=1), 11).mean())


def test_bound_equals_kalman_variance_and_is_unranked():
    scenario = load_short_scenario(
        "faulty-sensor", **{"sensors.d.simulate": None, "filter.fusion": "bayes", "score.lost": 50}
    )
    study = run_study(scenario, baselines=["bound", "reference"])
    variances = scenario.run().track.covariances.diagonal(axis1=1, axis2=2)
    bound = study.steps.query("method == 'bound'")
    assert_allclose(bound.rmse**2, variances[:, :2].sum(axis=1))
    assert_allclose(bound.velocity_rmse**2, variances[:, 2:].sum(axis=1))
    assert list(study.summary.verdict) == ["best", "yardstick", "yardstick"]
    assert list(study.summary.lost.isna()) == [False, True, False]
    assert study.summary.rmse[2] == pytest.approx(study.summary.rmse[0])


def test_joint_and_wildcard_sweeps():
    sweep = {("motion.q", "prior.sd"): [(1, 2), (3, 4)], "sensors.*.noise.sd": [5]}
    study = run_study(load_short_scenario("relay"), fusion="bayes", sweep=sweep, runs=2)
    values = {"motion.q": 3, "prior.sd": 4, "filter.fusion": "bayes"} | {
        f"sensors.{n}.noise.sd": 5 for n in "abcd"
    }
    assert study.summary[study.swept].values.tolist() == [[1, 2, 5], [3, 4, 5]]
    assert_allclose(study.runs.rmse[2:], get_run_metrics(load_short_scenario("relay", **values), "rmse", 2))


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("relay", {"baselines": "bound"}, "fault-free, independent sensors"),
        ("pendulum", {"baselines": "bound"}, "no start or route"),
        ("relay", {"methods": ["ukf"]}, r"or \[filter\] values"),
        ("relay", {"methods": [{"ordre": 2}]}, "ordre"),
        ("relay", {"methods": [lambda scenario: 3]}, "something with run"),
        ("relay", {"sweep": {"motion.q,prior.sd": [1, 2]}}, "a list of 2 values"),
        ("relay", {"sweep": {"motion.q": [1], ("motion.q", "prior.sd"): [(1, 2)]}}, "swept twice"),
        ("relay", {"data": "."}, "reads no data"),
        ("relay", {"paper": ["rmse"]}, "needs an output directory"),
    ],
)
def test_invalid_study_raises(scenario, options, message):
    with pytest.raises(ValueError, match=message):
        run_study(load_short_scenario(scenario), **options)


def test_unconverged_reference_is_reported_despite_agreeing_second_reference(tmp_path):
    study = run_study(
        load_short_scenario("growth", **{"filter.split": False}), orders=2, costly="reference", out=tmp_path
    )
    assert study.reference.reference_gap.item() == pytest.approx(0, abs=1e-9)
    assert study.convergence[["check", "verdict"]].values.tolist() == [["grid", "not converged"]]
    assert "The reference has not converged" in (tmp_path / "report.html").read_text("utf-8")
    assert "not converged" in repr(study)
    assert "not shown to have converged" in gt.studies.latex_table(study, ["divergence"])


def test_exact_reference_has_converged():
    line = {
        "motion.ndim": 1,
        "sensors.radar.noise": [{"weight": 4, "sd": 1}, {"weight": 1, "sd": 4}],
        "prior": {"sd": 1},
    }
    study = run_study(load_short_scenario("glint", 3, **line), orders=2, costly="reference", runs=2)
    assert study.convergence.verdict.item() == "converged"


@pytest.mark.parametrize(
    ("values", "particles", "verdict"),
    [
        ({}, 10_000, "means agree"),
        ({}, 20, "unclear"),
        (
            {
                "sensors.a.kind": "range",
                "sensors.a.position": [1, 0],
                "filter.split": False,
                "sensors.b": None,
                "sensors.c": None,
                "sensors.d": None,
            },
            2000,
            "not converged",
        ),
    ],
)
def test_particles_check_means_in_higher_dimensions(values, particles, verdict, monkeypatch):
    monkeypatch.setattr(convergence, "PARTICLE_COUNT", particles)
    study = run_study(
        load_short_scenario("faulty-sensor", 3, **values), fusion="bayes", costly="reference", runs=2
    )
    assert study.convergence[["check", "verdict"]].values.tolist() == [["particles", verdict]]


def test_study_accepts_recordings_of_unequal_length_and_detects_changed_file(tmp_path, rng):
    for name, steps in (("north", 5), ("south", 8)):
        truth = np.arange(steps, dtype=float)
        table = pd.DataFrame({"t": truth / 2, "z": truth + rng.normal(size=steps), "x": truth})
        (tmp_path / name).mkdir()
        table.to_csv(tmp_path / name / "log.csv", index=False)
    scenario = gt.Scenario(
        {
            "motion": {"kind": "constant-velocity", "ndim": 1, "q": 1},
            "sensors": {"meter": {"kind": "position", "noise": {"sd": 1}}},
            "prior": {"sd": 3},
            "log": {
                "sensors": {"meter": {"file": "log.csv", "time": "t", "z": "z"}},
                "truth": {"file": "log.csv", "time": "t", "state": {"x": "x"}},
                "runs": {"north": {}, "south": {}},
            },
        }
    )
    options = {"methods": {"mine": build_bayes_filter, "back": "smooth=true"}, "data": tmp_path, "runs": None}
    study = run_study(scenario, **options, out=tmp_path / "study")
    squares = [scenario.run(dataset).summary["rmse"] ** 2 for dataset in scenario.datasets(tmp_path)]
    assert study.summary.rmse[0] == pytest.approx(np.mean(squares) ** 0.5)
    assert "velocity_rmse" not in study.summary
    assert study.steps.groupby("recording").size().to_dict() == {"north": 2 * 5, "south": 2 * 8}
    with pytest.raises(ValueError, match="the log holds only 2"):
        run_study(scenario, **options | {"runs": 3})
    table.assign(z=0).to_csv(tmp_path / "north/log.csv", index=False)
    with pytest.raises(ValueError, match="differs in: logs"):
        run_study(scenario, **options, out=tmp_path / "study")


def test_variant_inherits_or_sets_unscented_parameters():
    ukf = {"filter.linearization": "unscented", "filter.unscented": {"kappa": 1}, "filter.split": False}
    methods = ["ukf:order=1", "ekf:order=1:linearization=extended"]
    inherited = run_study(load_short_scenario("growth", **ukf), methods=methods)
    methods[0] = "ukf:order=1:linearization=unscented:unscented.kappa=1"
    explicit = run_study(load_short_scenario("growth", **{"filter.split": False}), methods=methods)
    assert_allclose(explicit.runs.rmse, inherited.runs.rmse)
    assert explicit.summary.rmse.is_unique
