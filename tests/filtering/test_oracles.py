"""The filter and the smoother equal independent implementations in the cases that those cover."""

import numpy as np
import pytest
from filterpy import kalman
from numpy.testing import assert_allclose
from scipy import linalg

import gmtrack as gt
from gmtrack.reducers import CTD
from tests.filtering import textbook
from tests.support import create_glint_models, create_random_mixture, simulate_rows

G = gt.GaussianMixture
F, H = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
Q = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))


def create_filterpy_kalman(q=1.0):
    kf = kalman.KalmanFilter(4, 2)
    kf.F, kf.Q, kf.H, kf.R, kf.P = F, q * Q, H, np.array([[2, 0.5], [0.5, 1]]), 9 * np.eye(4)
    return kf


def test_one_component_equals_filterpy_kalman_filter_and_rts_smoother(rng):
    kf, zs = create_filterpy_kalman(), rng.standard_normal((100, 2)).cumsum(axis=0)
    tracker = gt.GaussianSumFilter.from_filterpy(kf)
    rows = [(t + 1, "z", z) for t, z in enumerate(zs)]
    track, smoothed = tracker.run(rows), tracker.smooth(rows)
    xs, Ps, nis, log_likelihood = [], [], [], 0
    for z in zs:
        kf.predict()
        kf.update(z)
        xs.append(kf.x[:, 0])
        Ps.append(kf.P)
        nis.append(kf.mahalanobis**2 / 2)
        log_likelihood += kf.log_likelihood
    assert_allclose(track.means, xs, atol=1e-11)
    assert_allclose(track.covariances, Ps, atol=1e-11)
    assert_allclose(track.nis, nis, atol=1e-11)
    assert tracker.log_likelihood == pytest.approx(log_likelihood, abs=1e-9)
    xs, Ps, _, _ = kf.rts_smoother(np.array(xs), np.array(Ps))
    assert_allclose(smoothed.means, xs, atol=1e-11)
    assert_allclose(smoothed.covariances, Ps, atol=1e-11)


def test_filter_and_smoother_without_reduction_equal_enumeration(rng):
    prior, process, noise = (
        create_random_mixture(2, 2, rng),
        create_random_mixture(2, 2, rng),
        create_random_mixture(2, 1, rng),
    )
    A, C, zs = rng.standard_normal((2, 2)), rng.standard_normal((1, 2)), 3 * rng.standard_normal((3, 1))
    tracker = gt.GaussianSumFilter(
        prior, gt.motion.Linear(A, process), {"s": gt.sensors.Linear(C, noise)}, reducer=None
    )
    rows = [(t + 1, "s", z) for t, z in enumerate(zs)]
    smoothed, track = tracker.smooth(rows), tracker.run(rows)
    weights, means, covariances = map(
        np.array, zip(*textbook.enumerate_posteriors(prior, A, process, C, noise, zs), strict=True)
    )
    assert track.components_after.tolist() == [8, 32, 128]
    assert tracker.log_likelihood == pytest.approx(np.log(weights.sum()), abs=1e-10)
    for t, belief in [(2, tracker.belief), *enumerate(smoothed.beliefs)]:
        expected = G(weights, means[:, t], covariances[:, t])
        points = expected.sample(50, rng)
        assert_allclose(belief.logpdf(points), expected.logpdf(points), atol=1e-9)


def propagate_turn(x, dt):
    sine, cosine = np.sin(x[4] * dt), np.cos(x[4] * dt)
    shift = np.array([[sine, cosine - 1], [1 - cosine, sine]]) / x[4]
    return np.r_[x[:2] + shift @ x[2:4], np.array([[cosine, -sine], [sine, cosine]]) @ x[2:4], x[4]]


def measure_radar(x):
    distance = np.sqrt(x[0] ** 2 + x[1] ** 2)
    return np.array([distance + 1, np.arctan(x[1] / x[0]), x[:2] @ x[2:4] / distance])  # with a bias of 1


def compute_complex_step_jacobian(function, x, *arguments):
    """Return the Jacobian of `function` at `x` to machine precision, without an analytic formula."""
    return np.transpose([function(x + 1e-30j * axis, *arguments).imag / 1e-30 for axis in np.eye(len(x))])


def step_filterpy_ekf(x, P, dt, Q, R, z):
    ekf = kalman.ExtendedKalmanFilter(5, 3)
    ekf.P, ekf.F, ekf.Q, ekf.R = P, compute_complex_step_jacobian(propagate_turn, x, dt), Q, R
    ekf.predict()
    ekf.x = propagate_turn(x, dt)
    ekf.update(z, lambda x: compute_complex_step_jacobian(measure_radar, x), measure_radar)
    return ekf


def step_filterpy_ukf(x, P, dt, Q, R, z):
    points = kalman.MerweScaledSigmaPoints(5, alpha=1, beta=2, kappa=-2)
    ukf = kalman.UnscentedKalmanFilter(5, 3, dt, measure_radar, propagate_turn, points)
    ukf.x, ukf.P, ukf.Q, ukf.R = x, P, Q, R
    ukf.predict()
    ukf.sigmas_f = points.sigma_points(ukf.x, ukf.P)  # so that they hold the process noise
    ukf.update(z)
    return ukf


@pytest.mark.parametrize(
    ("linearization", "baseline", "step_peer"),
    [("extended", "ekf", step_filterpy_ekf), ("unscented", "ukf", step_filterpy_ukf)],
)
def test_one_nonlinear_component_equals_filterpy_on_independent_models(
    linearization, baseline, step_peer, rng
):
    x, P, R = np.array([60, 5, 0, -1, 0.02]), np.diag([4, 4, 1, 1, 1e-3]), np.diag([1, 1e-3, 1])
    models = G.gaussian(x, P), gt.motion.CoordinatedTurn(0.1, q_rate=1e-4)
    models += ({"radar": gt.sensors.Radar([0, 0], G.gaussian([1, 0, 0], R))},)
    dts = rng.uniform(0.2, 2, 15)
    _, rows = simulate_rows(*models, dts.cumsum(), rng)
    filters = (
        gt.GaussianSumFilter(*models, None, linearization=linearization),
        gt.baselines.create(baseline, *models),
    )
    tracks, log_likelihood = [tracker.run(rows) for tracker in filters], 0
    for step, (dt, (_, _, z)) in enumerate(zip(dts, rows, strict=True)):
        Q = linalg.block_diag(0.1 * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2)), 1e-4 * dt)
        peer = step_peer(x, P, dt, Q, R, z)
        x, P, log_likelihood = peer.x, peer.P, log_likelihood + peer.log_likelihood
        for track in tracks:
            assert_allclose(track.means[step], x, atol=1e-7)
            assert_allclose(track.covariances[step], P, atol=1e-7)
            assert track.log_likelihoods[step] == pytest.approx(log_likelihood, abs=1e-7)


def test_cubature_matches_its_definition(rng):
    prior, h = create_random_mixture(1, 3, rng), lambda x: np.array([np.sin(x[0]) * x[1], x[2] ** 2])
    x, P, z = prior.mean(), prior.cov(), np.array([1.0, 2.0])
    offsets = np.sqrt(3) * np.vstack([np.linalg.cholesky(P).T, -np.linalg.cholesky(P).T])
    values = np.array([h(x + offset) for offset in offsets])
    S, cross = np.cov(values.T, bias=True) + np.eye(2), offsets.T @ (values - values.mean(axis=0)) / 6
    sensors = {"s": gt.sensors.Nonlinear(h, np.eye(2))}
    belief = gt.GaussianSumFilter(
        prior, gt.motion.RandomWalk(3, 1), sensors, None, linearization="cubature"
    ).update("s", z)
    assert_allclose(belief.mean(), x + cross @ np.linalg.solve(S, z - values.mean(axis=0)))
    assert_allclose(belief.cov(), P - cross @ np.linalg.solve(S, cross.T))


@pytest.mark.parametrize("gate", [0.99, 1.0])
def test_clutter_at_order_one_equals_pda(gate, rng):
    sensor = gt.sensors.Cluttered(gt.sensors.Position(np.eye(2)), 0.9, 0.01, gate)
    x, P = np.zeros(4), np.eye(4)
    tracker = gt.GaussianSumFilter(G.gaussian(x, P), gt.motion.ConstantVelocity(2, 1), {"s": sensor}, CTD(1))
    for t in range(1, 40):
        scan = x[:2] + x[2:] + 4 * rng.standard_normal((t % 4, 2))
        x, P = textbook.apply_pda_step(x, P, F, Q, H, np.eye(2), scan, 0.9, 0.01, gate)
        belief = tracker.step(t, {"s": scan.tolist()})
        assert_allclose(belief.mean(), x, atol=1e-8)
        assert_allclose(belief.cov(), P, atol=1e-8)


def test_switching_with_one_component_per_mode_equals_gpb2(rng):
    transition, filters = (
        np.array([[0.95, 0.05], [0.1, 0.9]]),
        [create_filterpy_kalman(0.01), create_filterpy_kalman(4.0)],
    )
    filters[1].x = np.ones((4, 1))
    modes = [(probability, kf.x[:, 0], kf.P) for probability, kf in zip([0.7, 0.3], filters, strict=True)]
    tracker = gt.GaussianSumFilter.from_filterpy(
        kalman.IMMEstimator(filters, [0.7, 0.3], transition), reducer=CTD(2)
    )
    zs = rng.standard_normal((30, 2)).cumsum(axis=0).cumsum(axis=0)
    track = tracker.run((t + 1, "z", z) for t, z in enumerate(zs))
    for t, z in enumerate(zs):
        modes = textbook.apply_gpb2_step(modes, transition, [(F, kf.Q) for kf in filters], H, filters[0].R, z)
        assert_allclose(track.mode_probabilities[t], [w for w, _, _ in modes], atol=1e-10)
        assert_allclose(track.means[t], textbook.merge_components(modes)[1], atol=1e-9)
        assert_allclose(track.covariances[t], textbook.merge_components(modes)[2], atol=1e-9)


def test_imm_baseline_equals_filterpy(rng):
    imm = kalman.IMMEstimator(
        [create_filterpy_kalman(0.01), create_filterpy_kalman(4.0)],
        [0.7, 0.3],
        np.array([[0.95, 0.05], [0.1, 0.9]]),
    )
    tracker = gt.GaussianSumFilter.from_filterpy(imm)
    baseline = gt.baselines.create("imm", tracker.belief, tracker.motion, tracker.sensors)
    for t, z in enumerate(rng.standard_normal((20, 2)).cumsum(axis=0)):
        imm.predict()
        imm.update(z)
        belief = baseline.step(t + 1, {"z": z})
        assert_allclose(belief.mean(), imm.x[:, 0], atol=1e-10)
        assert_allclose(belief.cov(), imm.P, atol=1e-10)


def test_particle_filter_approximates_the_exact_filter(rng):
    _, rows = simulate_rows(*create_glint_models(), [1, 2, 3, 4, 5], rng)
    exact = gt.GaussianSumFilter(*create_glint_models(), reducer=None).run(rows)
    particles = gt.baselines.create("particle", *create_glint_models(), particles=100_000).run(rows)
    assert_allclose(particles.means, exact.means, atol=0.15)
    assert_allclose(particles.log_likelihoods, exact.log_likelihoods, atol=0.1)


@pytest.mark.parametrize(
    ("name", "message"), [("kf", "linear models"), ("imm", "needs switching"), ("pf", "unknown")]
)
def test_baseline_rejects_unsupported_models_and_unknown_names(name, message):
    with pytest.raises(ValueError, match=message):
        gt.baselines.create(name, *create_glint_models()[:2], {"s": gt.sensors.Range([0, 0], 1)})
