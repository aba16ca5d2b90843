"""The multi-target filter and its parts, against enumeration and other implementations."""

import itertools
from datetime import datetime

import numpy as np
import pytest
from scipy.optimize import linprog

import gmtrack as gt
from gmtrack._kernels.multitarget.association import compute_marginals
from gmtrack._kernels.multitarget.variational import solve_transport
from gmtrack.multitarget import PMBM
from tests.multitarget.problems import (
    MOTION,
    H,
    assert_same_intensity,
    create_radar,
    create_wide_intensity,
    enumerate_posterior,
    simulate_targets,
)

HEAVY_TAILED_NOISE = gt.GaussianMixture([0.8, 0.2], [[0, 0], [1, 0]], [np.eye(2), 9 * np.eye(2)])
SWITCHING = gt.motion.Switching([MOTION, gt.motion.ConstantVelocity(2, 2.0)], [[0.9, 0.1], [0.2, 0.8]])
POLAR = gt.sensors.RangeBearing([300.0, 0.0], np.diag([1.0, 1e-5]))  # its bearings cross ±π


@pytest.mark.parametrize(
    ("motion", "sensor"),
    [
        (MOTION, create_radar()),
        (SWITCHING, create_radar(noise=HEAVY_TAILED_NOISE)),
        (MOTION, gt.sensors.Cluttered(POLAR, 0.8, 0.5)),
    ],
)
@pytest.mark.parametrize("method", ["pmb", "jpda", PMBM(hypotheses=1000, depth=0)])
def test_one_certain_target_matches_gaussian_sum_filter(rng, motion, sensor, method):
    prior = gt.GaussianMixture([0.3, 0.7], [[0, 0, 0, 0], [2, 0, 1, 0]], [np.eye(4)] * 2)
    sensors = {"a": sensor, "b": sensor}
    reducer = gt.reducers.CTD(4)
    options = {"prune": 0} if isinstance(method, PMBM) else {}
    multi_target = gt.MultiTargetFilter(
        motion, sensors, create_wide_intensity(0), 1, None, reducer, method, targets=[prior], **options
    )
    single_target = gt.GaussianSumFilter(prior, motion, sensors, reducer)
    for time in np.cumsum(rng.uniform(0.2, 1.5, 25)):
        states = single_target.forecast(time).mean() + rng.normal(size=(2, rng.integers(4), 4))
        scans = {name: sensor.sample(x, rng) if len(x) else [] for name, x in zip("ab", states, strict=True)}
        belief = single_target.step(time, scans)
        targets = multi_target.step(time, scans)
        assert targets.labels.tolist() == [1]
        assert targets.existence == pytest.approx([1], abs=1e-12)
        np.testing.assert_allclose(targets.means[0], belief.mean(), atol=1e-7)
        np.testing.assert_allclose(targets.covariances[0], belief.cov(), atol=1e-7)
        assert multi_target.log_likelihood == pytest.approx(single_target.log_likelihood)


def create_exact_filter(method, mass=2.0):
    sensors = {"radar": create_radar(0.8, 0.01, gate=1)}
    return gt.MultiTargetFilter(
        MOTION, sensors, create_wide_intensity(0), 0.9, create_wide_intensity(mass, 3), None, method, prune=0
    )


@pytest.mark.parametrize("sizes", [(2, 2, 2), (3, 2, 1), (2, 1, 0, 2), (1, 3, 1), (0, 3, 3)])
def test_pmbm_equals_enumeration(rng, sizes):
    scans = [rng.normal(0, 2, (size, 2)) for size in sizes]
    f = create_exact_filter(PMBM(hypotheses=1000, depth=4))
    f.run([(time, "radar", scan) for time, scan in enumerate(scans, 1)])
    log_likelihood, terms = enumerate_posterior(
        (2.0, np.zeros(4), create_wide_intensity(1, 3).covariances[0]), scans, 0.8, 0.01, 0.9
    )
    assert f.log_likelihood == pytest.approx(log_likelihood, abs=1e-9)
    assert_same_intensity(f.intensity, terms, rng)


@pytest.mark.parametrize("method", ["pmb", "jpda"])
def test_pmb_intensity_is_exact_after_first_ambiguous_scan(rng, method):
    for _ in range(5):
        scans = [rng.normal(0, 2, (size, 2)) for size in (3, 4)]
        f = create_exact_filter(method)
        f.run([(time, "radar", scan) for time, scan in enumerate(scans, 1)])
        start = (2.0, np.zeros(4), create_wide_intensity(1, 3).covariances[0])
        log_likelihood, terms = enumerate_posterior(start, scans, 0.8, 0.01, 0.9)
        assert f.log_likelihood == pytest.approx(log_likelihood, abs=1e-9)
        assert_same_intensity(f.intensity, terms, rng)


@pytest.mark.parametrize("hypothesis_count", [1, 7, 40])
def test_truncated_pmbm_retains_best_hypotheses(rng, hypothesis_count):
    for _ in range(10):
        rows = [(time, "radar", rng.normal(0, 2, (4, 2))) for time in (1, 2)]
        weights = []
        for capacity in (hypothesis_count, 1000):
            f = create_exact_filter(PMBM(hypotheses=capacity, depth=2))
            f.run(rows)
            weights.append(f.estimate.pmb_state.hypothesis_table.weights[0] * np.exp(f.log_likelihood))
        assert len(weights[1]) == 209  # the partial matchings of 4 tracks with 4 detections
        np.testing.assert_allclose(weights[0], np.sort(weights[1])[::-1][:hypothesis_count])


def test_gnn_gives_certain_targets_the_best_assignment(rng):
    for _ in range(20):
        priors = [gt.GaussianMixture.gaussian(rng.normal(0, 2, 4), 1.0) for _ in range(4)]
        scan = {"radar": rng.normal(0, 3, (4, 2))}
        gnn, pmbm = (
            gt.MultiTargetFilter(
                MOTION,
                {"radar": create_radar(density=0.05)},
                create_wide_intensity(0),
                method=method,
                targets=priors,
            )
            for method in ("gnn", PMBM(hypotheses=1))
        )
        np.testing.assert_allclose(gnn.step(0, scan).means, pmbm.step(0, scan).means)
        assert gnn.log_likelihood == pytest.approx(pmbm.log_likelihood)


def test_clustering_is_exact_for_distant_groups(rng):
    near = [rng.normal(0, 1, (2, 2)) for _ in range(3)]
    far = [rng.normal(1000, 1, (2, 2)) for _ in range(3)]
    log_likelihoods = []
    for groups in ([near], [far], [near, far]):
        initial = gt.Intensity([2, 2], [[0, 0, 0, 0], [1000, 1000, 0, 0]], [np.eye(4)] * 2)
        method = PMBM(hypotheses=100, depth=3)  # enough for each group, but not for their product
        f = gt.MultiTargetFilter(
            MOTION, {"radar": create_radar()}, create_wide_intensity(0), 1, initial, None, method, prune=0
        )
        f.run([(time, "radar", np.vstack(scans)) for time, scans in enumerate(zip(*groups, strict=True), 1)])
        log_likelihoods.append(f.log_likelihood + 4 - f.intensity.weights[:2].sum())  # minus the Poisson term
    assert log_likelihoods[2] == pytest.approx(log_likelihoods[0] + log_likelihoods[1], abs=1e-9)


def test_phd_update_matches_stone_soup(rng):
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.types.detection import Detection, MissedDetection
    from stonesoup.types.hypothesis import SingleHypothesis
    from stonesoup.types.prediction import TaggedWeightedGaussianStatePrediction as Term
    from stonesoup.updater.kalman import KalmanUpdater
    from stonesoup.updater.pointprocess import PHDUpdater

    now = datetime(2020, 1, 1)
    model = LinearGaussian(ndim_state=4, mapping=(0, 1), noise_covar=np.eye(2))
    updater = PHDUpdater(
        KalmanUpdater(model), clutter_spatial_density=0.01, prob_detection=0.8, prob_survival=1
    )
    f = create_exact_filter("phd")
    for _ in range(3):
        prior = f.intensity
        scan = rng.normal(0, 2, (3, 2))
        parts = zip(prior.weights, prior.means, prior.covariances, strict=True)
        terms = [Term(mean, covariance, timestamp=now, weight=weight) for weight, mean, covariance in parts]
        detections = [*(Detection(z, now, model) for z in scan), MissedDetection(timestamp=now)]
        reference = updater.update([[SingleHypothesis(term, z) for term in terms] for z in detections])
        f = gt.MultiTargetFilter(MOTION, f.sensors, create_wide_intensity(0), 1, prior, None, "phd", prune=0)
        f.step(0, {"radar": scan})
        expected = [(float(term.weight), np.ravel(term.mean), np.asarray(term.covar)) for term in reference]
        assert_same_intensity(f.intensity, expected, rng)


def test_phd_update_depends_only_on_intensity(rng):
    _, rows = simulate_targets(rng, count=2, steps=3, side=6, clutter_rate=1)
    f = create_exact_filter("phd")
    f.run(rows[:2])
    restarted = gt.MultiTargetFilter(
        MOTION, f.sensors, create_wide_intensity(0), 0.9, f.intensity, None, "phd", 2, prune=0
    )
    f.run(rows[2:])
    restarted.run(rows[2:])
    expected = restarted.intensity
    assert_same_intensity(
        f.intensity, zip(expected.weights, expected.means, expected.covariances, strict=True), rng
    )


def compute_pair_marginals(odds):
    n, m = odds.shape
    tracks, detections = odds.nonzero()
    # Each target has an existence of 1 and a miss of weight 1, and no detection can start a track.
    log_masses = np.r_[np.zeros(n), np.full(m, -np.inf), np.log(odds[tracks, detections])]
    slots = np.r_[np.arange(n + m), tracks]
    branch_detections = np.r_[np.full(n, -1), np.arange(m), detections]
    probabilities, _, log_total = compute_marginals(
        np.ones(n), 0, log_masses, slots, branch_detections, n + m
    )
    table = np.zeros((n, m))
    table[tracks, detections] = probabilities[n + m :]
    np.testing.assert_allclose(
        probabilities[: n + m], 1 - np.r_[table.sum(axis=1), table.sum(axis=0)], atol=1e-4
    )
    return table, log_total


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (3, 5), (5, 3), (4, 4)])
@pytest.mark.parametrize("scale", [1.0, 1e20])
def test_association_probabilities_of_small_clusters_are_exact(rng, shape, scale):
    odds = scale * rng.exponential(size=shape) * (rng.random(shape) < 0.8)
    expected = np.zeros(shape)
    total = 0.0
    for assignment in itertools.product(range(-1, shape[1]), repeat=shape[0]):
        rows = [i for i, j in enumerate(assignment) if j >= 0]
        columns = [assignment[i] for i in rows]
        if len(set(columns)) == len(columns):
            expected[rows, columns] += odds[rows, columns].prod()
            total += odds[rows, columns].prod()
    table, log_total = compute_pair_marginals(odds)
    np.testing.assert_allclose(table, expected / total, atol=1e-12)
    assert log_total == pytest.approx(np.log(total))


def test_belief_propagation_is_exact_on_a_long_chain(rng):
    count = 30
    links = rng.exponential(5, 2 * count - 1)
    odds = np.diag(links[::2]) + np.diag(links[1::2], -1)

    def sum_matchings(weights):
        sums = [1.0, 1.0]
        for weight in weights:
            sums.append(sums[-1] + weight * sums[-2])
        return sums[-1]

    table, log_total = compute_pair_marginals(odds)
    assert log_total == pytest.approx(np.log(sum_matchings(links)))
    assert table[5, 5] == pytest.approx(
        links[10] * sum_matchings(links[:9]) * sum_matchings(links[12:]) / sum_matchings(links), 1e-5
    )


def test_transport_plan_matches_linear_program(rng):
    for _ in range(20):
        n = rng.integers(2, 6)
        plan = rng.random((n, 12)) * (rng.random((n, 12)) < 0.4)
        costs = rng.normal(size=plan.shape)
        sums = np.vstack([np.kron(np.eye(n), np.ones(12)), np.kron(np.ones(n), np.eye(12))])
        expected_marginals = sums @ plan.ravel()
        solve_transport(costs, plan)
        assert plan.min() >= 0
        np.testing.assert_allclose(sums @ plan.ravel(), expected_marginals, atol=1e-12)
        assert (costs * plan).sum() == pytest.approx(
            linprog(costs.ravel(), A_eq=sums, b_eq=expected_marginals).fun
        )


def test_miss_probability_depends_on_field_of_view(rng):
    prior = gt.GaussianMixture.gaussian([1, 2, 0, 0], 4.0)
    view = [(0, 3), (-np.inf, 4)]
    sensor = create_radar(0.9, gate=1, noise=HEAVY_TAILED_NOISE)
    f = gt.MultiTargetFilter(
        MOTION, {"a": sensor}, create_wide_intensity(0), targets=[prior], fields_of_view={"a": view}
    )
    f.step(0, {"a": []})
    z = prior.sample(400_000, rng) @ H.T + HEAVY_TAILED_NOISE.sample(400_000, rng)
    in_view_probability = np.mean((z[:, 0] > 0) & (z[:, 0] < 3) & (z[:, 1] < 4))
    assert np.exp(f.log_likelihood) == pytest.approx(1 - 0.9 * in_view_probability, abs=0.003)
