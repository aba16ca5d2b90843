"""`fit`, `score`, `diagnose` and their result objects, on models that are built in Python."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats

import gmtrack as gt
from gmtrack import motion, sensors
from gmtrack._utils.validation import validate_seed
from gmtrack.data.dataset import Truth

G = gt.GaussianMixture
T = 300
TIMES = np.arange(1.0, T + 1)
SENSOR = sensors.Position(1)


def sample_walk(rng, q=0.1):
    return rng.normal() + np.cumsum(rng.normal(0, np.sqrt(q), T))


def build_filter(q=0.1, filter_class=gt.GaussianSumFilter, **named_sensors):
    return filter_class(G.gaussian(0, 1), motion.RandomWalk(1, q), named_sensors or {"a": SENSOR})


def test_fit_maximizes_joint_density(rng):
    x = sample_walk(rng)
    zs = {"a": x + rng.normal(size=T), "b": x - 0.7 + rng.normal(0, 2, T)}
    walk_covariance = np.kron(np.ones((2, 2)), np.minimum.outer(TIMES, TIMES))

    def compute_log_density(q, r, bias):
        factor = np.linalg.cholesky(1 + q * walk_covariance + np.diag(np.repeat([1, r], T)))
        density = stats.multivariate_normal(np.repeat([0, bias], T), stats.Covariance.from_cholesky(factor))
        return density.logpdf(np.concatenate(list(zs.values())))

    def build_biased(q, r, bias):
        return build_filter(q, a=SENSOR, b=sensors.Position(r).with_errors(bias=bias))

    fit = gt.fit(build_biased, gt.Dataset.from_arrays(TIMES, zs), {"q": 3.0, "r": 0.1, "bias": (0.0, 0.5)})
    assert fit.converged
    assert not fit.unresolved
    assert fit.log_likelihood == pytest.approx(compute_log_density(**fit.values))
    best = optimize.minimize(
        lambda v: -compute_log_density(*np.exp(v[:2]), v[2]), [-2.3, 1.4, -0.7], tol=0.05
    )
    assert fit.log_likelihood > -best.fun - 0.1


def test_fit_reports_unresolved_values_and_nonconvergence(rng):
    log = gt.Dataset.from_arrays(TIMES, {"a": sample_walk(rng, 1)})
    fit = gt.fit(lambda r: build_filter(1, a=sensors.Position(r)), log, {"r": 1.0})
    assert fit.unresolved == ("r",)
    assert fit.values["r"] > 0.01
    assert not gt.fit(build_filter, log, {"q": 1e-7}).converged


def test_score_matches_definitions(rng):
    f = gt.GaussianSumFilter(G.gaussian([0, 1], 1), motion.ConstantVelocity(1, 1), {"a": SENSOR})
    log = gt.Dataset.from_arrays(TIMES, {"a": TIMES + rng.normal(size=T)})
    (track,) = f.run_many([log])
    truth = np.column_stack([TIMES, np.ones(T)])
    errors = track.means - truth
    nees = np.einsum("ti,tij,tj->t", errors, np.linalg.inv(track.covariances), errors).mean() / 2
    log_score = np.mean([belief.logpdf(x) for belief, x in zip(track.beliefs, truth, strict=True)])
    for score in (
        gt.metrics.score(track, truth),
        gt.metrics.score(track, [[1, 0], [1, T]], times=[0, T], states=["VX", "x"]),
        gt.metrics.score(f.run(log, keep_beliefs=False), truth, angles=()),
    ):
        assert_allclose(
            [score.rmse**2, score.nees, score.log_score], [np.mean(errors[:, 0] ** 2), nees, log_score]
        )
    assert gt.metrics.score(track, TIMES, window=(5, 5)).rmse == pytest.approx(abs(errors[4, 0]))


def test_score_interpolates_angles_along_shorter_arc():
    f = gt.GaussianSumFilter(G.gaussian(3.1, 1), motion.Linear(1, 0, angles=[0]), {})
    score = gt.metrics.score(f.run([(1, None, None)]), [3.0, -3.0], times=[0, 2])
    assert score.rmse == pytest.approx(np.pi - 3.1)


def test_correct_model_with_skewed_noise_has_no_findings(rng):
    noise = G([0.8, 0.2], [0, 6], [1, 25])
    f = build_filter(a=SENSOR, b=sensors.Position(noise))
    for _ in range(6):
        x = sample_walk(rng)
        zs = {"a": x + rng.normal(size=T), "b": x + noise.sample(T, rng)[:, 0]}
        diagnosis = gt.metrics.diagnose(f, gt.Dataset.from_arrays(TIMES, zs))
        assert not diagnosis.findings
    assert "no bias" in str(diagnosis)
    assert f.time == 0


def test_statistics_match_kalman_innovations(rng):
    zs = sample_walk(rng) + rng.normal(size=T)
    log = gt.Dataset.from_arrays(TIMES, {"a": zs})
    statistics = gt.metrics.diagnose(build_filter(), log).sensors["a"]
    track = build_filter().run(log)
    innovations = zs - np.append(0, track.means[:-1])
    scores = innovations / np.sqrt(np.append(1, track.covariances[:-1]) + 1.1)
    centered = scores - scores.mean()
    assert_allclose(
        [statistics.count, statistics.mean, statistics.mean_score],
        [[T], [innovations.mean()], [scores.mean()]],
    )
    assert_allclose(
        statistics.autocorrelation[0],
        np.correlate(centered, centered, "full")[T : T + 10] / (centered @ centered),
    )


@pytest.mark.parametrize("filter_class", [gt.GaussianSumFilter, gt.FusionFilter])
@pytest.mark.parametrize(("tau", "expected_phrase"), [(None, "points to a bias"), (5, "correlated noise")])
def test_bias_is_reported_unless_modeled(filter_class, tau, expected_phrase, rng):
    x = sample_walk(rng)
    decay = np.exp(-1 / 5)
    error = signal.lfilter([1.5 * np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=T)) if tau else 1.0
    log = gt.Dataset.from_arrays(TIMES, {"a": x + rng.normal(0, 0.3, T), "b": x + error + rng.normal(size=T)})
    accurate = sensors.Position(0.09)
    findings = gt.metrics.diagnose(
        build_filter(filter_class=filter_class, a=accurate, b=SENSOR), log
    ).findings
    assert any(expected_phrase in line for line in findings)
    modeled = SENSOR.with_errors(bias=gt.Unknown(1.5, tau))
    assert not gt.metrics.diagnose(
        build_filter(filter_class=filter_class, a=accurate, b=modeled), log
    ).findings


def test_outliers_and_missing_values_are_not_reported_as_bias(rng):
    zs = rng.normal(size=(T, 2))
    zs[::100, 0] = 7.0
    zs[::2, 1] = np.nan
    f = gt.GaussianSumFilter(G.gaussian([0, 0], 0), motion.RandomWalk(2, 0), {"a": sensors.Position([1, 1])})
    diagnosis = gt.metrics.diagnose(f, gt.Dataset.from_arrays(TIMES, {"a": zs * [[1, 1]] + 1e3 * (zs == 7)}))
    assert list(diagnosis.sensors["a"].count) == [T, T / 2]
    assert np.isfinite(diagnosis.sensors["a"].autocorrelation).all()
    assert not diagnosis.findings


def test_small_bias_and_short_log_have_no_findings(rng):
    zs = rng.normal(size=3000)
    log = gt.Dataset.from_arrays(np.arange(3000), {"a": zs - zs.mean() + 0.09})
    f = gt.GaussianSumFilter(G.gaussian(0, 0), motion.RandomWalk(1, 0), {"a": SENSOR})
    assert not gt.metrics.diagnose(f, log).findings
    assert "No sensor has the 20 measurements" in str(gt.metrics.diagnose(f, log, steps=5))


ROWS = [(1, "a", 0.0), (2, "a", 1.0)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gt.fit(build_filter, ROWS, {"q": 0.0}), "give a pair"),
        (lambda: gt.fit(build_filter, iter(ROWS), {"q": 1.0}), "not an iterator"),
        (lambda: gt.fit(lambda q: build_filter(q, gt.FusionFilter), ROWS, {"q": 1.0}), "would be rewarded"),
        (lambda: gt.metrics.score(build_filter().run(ROWS), [1, 2, 3]), "a row for each of the 2 times"),
        (lambda: gt.metrics.score(build_filter().run(ROWS), np.eye(2)), "name the truth's 2 columns"),
        (lambda: gt.metrics.score(build_filter().run(ROWS, False), [1, 2]), "which coordinates are angles"),
        (lambda: gt.metrics.score(build_filter().run(ROWS), [1, 2], times=[7, 8]), "no estimate lies"),
        (lambda: gt.metrics.diagnose(build_filter().run(ROWS), ROWS), "f must be a GaussianSumFilter"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_fit_reports_passes_to_callback_or_bar(capsys):
    calls = []
    expected = gt.fit(build_filter, ROWS, {"q": 1.0}, progress=lambda *arguments: calls.append(arguments))
    assert calls[0] == (1, expected.initial_log_likelihood)
    assert [number for number, _ in calls] == list(range(1, len(calls) + 1))
    assert gt.fit(build_filter, ROWS, {"q": 1.0}) == expected
    assert "pass" not in capsys.readouterr().err
    assert gt.fit(build_filter, ROWS, {"q": 1.0}, progress=True) == expected
    assert f"fit: {len(calls)}pass" in capsys.readouterr().err


def test_cramer_rao_bound_accepts_generator():
    growth = gt.load_scenario("growth")

    def compute_bound(seed):
        rows = [(1, "square", 0)]
        return gt.metrics.cramer_rao_bound(growth.prior, growth.motion, growth.sensors, rows, seed=seed)

    expected = compute_bound(validate_seed(np.random.default_rng(4)))
    assert compute_bound(np.random.default_rng(4)) == expected != compute_bound(0)
    with pytest.raises(ValueError, match=r"seed must be .* -1"):
        compute_bound(-1)


def test_fit_repr_shows_values_and_warnings():
    fit = gt.tuning.Fit({"q": 0.25, "r": 1e-05}, -512.34, -600.0, False, ("r",))
    assert repr(fit) == "<Fit: q=0.25, r=1e-05 (unresolved); log-likelihood -512.3; not converged>"


def test_score_reprs_show_means_over_scored_times():
    f = gt.GaussianSumFilter(G.gaussian(0, 4), motion.RandomWalk(1, 0), {})
    score = gt.metrics.score(f.run([(time, None, None) for time in TIMES]), np.full(T, 3.0), window=(5, 50))
    log_score = stats.norm.logpdf(3, scale=2)
    assert repr(score.steps) == f"<Scores: RMSE 3, mean NEES 2.25, mean log score {log_score:.4g}>"
    assert re.fullmatch(r"TrackScore\(rmse=3.0, nees=[\d.]+, log_score=-[\d.]+\)", repr(score))


def test_target_scores_repr_shows_gospa_and_identity_scores():
    truth = {"a": Truth(TIMES, np.zeros((T, 1)), ("x",))}
    tracks = [SimpleNamespace(time=time, labels=[1 + (time > T / 2)], means=[[3.0]]) for time in TIMES]
    scores = gt.metrics.score_targets(truth, tracks, ["x"], ["x"], cutoff=10)
    assert repr(scores) == "<TargetScores of 300 times: RMS GOSPA 3, MOTA 0.997, IDF1 0.500, switches 1>"


def test_diagnosis_reprs_show_findings_and_statistics():
    f = gt.GaussianSumFilter(G.gaussian(0, 0), motion.RandomWalk(1, 0), {"a": SENSOR})
    diagnosis = gt.metrics.diagnose(f, gt.Dataset.from_arrays(TIMES, {"a": np.tile([1.0, 2.0], T // 2)}))
    assert repr(diagnosis).startswith("<Diagnosis of (a)>\na: its innovations average +1.5")
    assert all(finding in repr(diagnosis) for finding in diagnosis.findings)
    expected = "<Innovations: count [300], mean_score [1.5], autocorrelation at lag 1 [-1.]>"
    assert repr(diagnosis.sensors["a"]) == expected
