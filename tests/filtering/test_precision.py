"""Long intervals and diffuse priors, against exact fractions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from tests.filtering.fractions_oracle import create_kinematic_model, filter_and_smooth, to_fractions

G = gt.GaussianMixture
MOTIONS = [gt.motion.RandomWalk, gt.motion.ConstantVelocity, gt.motion.ConstantAcceleration]


def create_near_gaussian(variance):
    """Return a mixture that equals N(0, `variance`) to nine digits, so that every step has to reduce."""
    return G([1, 1], [0, 0], [variance, variance * (1 + 1e-9)])


def assert_exact(track, expected, tolerance):
    means, variances = expected
    assert_allclose(track.covariances.diagonal(axis1=1, axis2=2), variances, rtol=min(tolerance, 1e-3))
    assert (np.abs(track.means - means) <= tolerance * np.sqrt(variances) + 1e-13 * np.abs(means)).all()


def check_against_oracle(
    order, q, prior_variance, h, variance, dts, zs, is_mixture, tolerance=1e-4, **options
):
    """Assert that `smooth` and `run` match the oracle, and return its filtered and smoothed moments."""
    d = order + 1
    steps = [(*create_kinematic_model(order, q, dt), h, variance, z) for dt, z in zip(dts, zs, strict=True)]
    expected = filter_and_smooth(np.zeros(d), prior_variance * np.eye(d), steps)
    sensors = {"s": gt.sensors.Linear([h], create_near_gaussian(variance) if is_mixture else variance)}
    tracker = gt.GaussianSumFilter(
        G.gaussian(np.zeros(d), prior_variance), MOTIONS[order](1, q), sensors, **options
    )
    rows = [(time, "s", z) for time, z in zip(np.cumsum(dts), zs, strict=True)]
    assert_exact(tracker.smooth(rows), expected[1], tolerance)
    assert_exact(tracker.run(rows), expected[0], tolerance)
    return expected


@pytest.mark.parametrize("is_mixture", [False, True])
def test_six_measurements_after_a_million_seconds_match_the_oracle(is_mixture):
    (means, variances), _ = check_against_oracle(
        2, 0.1, 1.0, [1, 0, 0], 0.01, [1e6, 1, 1, 1, 1, 1], 2.0 * np.arange(6), is_mixture
    )
    assert_allclose([means[-1, 1], np.sqrt(variances[-1, 1])], [2, 0.22], rtol=0.05)


@pytest.mark.parametrize("is_mixture", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_random_intervals_and_priors_match_the_oracle_or_raise(seed, is_mixture):
    rng = np.random.default_rng(seed)
    order = int(rng.integers(1, 3))
    variance = 10.0 ** rng.integers(-6, 2)
    h = np.eye(order + 1)[0] + (rng.random() < 0.5) * rng.integers(0, 3, order + 1) / 2
    dts = np.where(rng.random(7) < 0.25, 10.0 ** rng.integers(2, 8, 7), 2.0 ** rng.integers(-3, 2, 7))
    prior_variance = variance * 10.0 ** rng.integers(0, 21)
    zs = np.sqrt(variance) * rng.normal(size=7)
    q = 10.0 ** rng.integers(-4, 2)
    try:
        check_against_oracle(
            order, q, prior_variance, h, variance, dts, zs, is_mixture, 0.02, reducer=gt.reducers.CTD(2)
        )
    except ValueError as error:
        message = str(error)
    else:
        return
    assert "double precision cannot hold" in message
    assert order == 2
    assert dts.max() >= 1e6


def create_seasonal_model():
    matrix = np.zeros((8, 8))
    matrix[:2, :2] = [[1, 1], [0, 1]]
    matrix[2, 2:] = -1
    matrix[3:, 2:7] = np.eye(5)
    return matrix, np.diag([1e-4, 1e-6, 1e-5, 0, 0, 0, 0, 0]), np.eye(8)[0] + np.eye(8)[2]


@pytest.mark.parametrize("is_mixture", [False, True])
@pytest.mark.parametrize("prior_variance", [1e11, 1e12])
def test_seasonal_model_with_a_diffuse_prior_matches_least_squares(prior_variance, is_mixture, rng):
    matrix, noise, h = create_seasonal_model()
    zs = 5 + 0.01 * np.arange(28) + np.tile(rng.normal(size=7), 4) + 0.007 * rng.normal(size=28)
    # Each state is linear in the first one and in the three noises of every step.
    maps = [np.eye(8, 8 + 3 * 28)]
    for t in range(28):
        maps.append(matrix @ maps[-1])
        maps[-1][:3, 8 + 3 * t : 11 + 3 * t] += np.sqrt(noise[:3, :3])
    maps = np.array(maps[1:])
    design = np.vstack([h @ maps / 5e-5**0.5, np.diag([prior_variance**-0.5] * 8 + [1] * 84)])
    inverse = np.linalg.pinv(design)
    expected = maps @ inverse[:, :28] @ zs / 5e-5**0.5, ((maps @ inverse) ** 2).sum(axis=2)
    sensors = {"s": gt.sensors.Linear([h], create_near_gaussian(5e-5) if is_mixture else 5e-5)}
    tracker = gt.GaussianSumFilter(
        G.gaussian(np.zeros(8), prior_variance), gt.motion.Linear(matrix, noise), sensors
    )
    assert_exact(tracker.smooth([(t + 1, "s", z) for t, z in enumerate(zs)]), expected, 1e-3)


def run_with_sum_sensor(reducer, noise):
    """Return a track where only the sum of two diffuse coordinates is measured, which is ill-conditioned."""
    sensors = {"s": gt.sensors.Linear([[1, 1]], noise)}
    tracker = gt.GaussianSumFilter(G.gaussian([0, 0], 1e18), gt.motion.RandomWalk(2, 0), sensors, reducer)
    return tracker.run([(time, "s", z) for time, z in enumerate([0.1, -0.2, 30, 0.3, 0.0, 0.2, -0.1], 1)])


@pytest.mark.parametrize("name", ["ctd", "runnalls", "salmond", "west", "prune"])
def test_reduction_preserves_an_ill_conditioned_direction(name):
    noise = G([0.9, 0.1], [0, 0], [0.04, 400])
    scalar_tracker = gt.GaussianSumFilter(
        G.gaussian(0, 2e18), gt.motion.RandomWalk(1, 0), {"s": gt.sensors.Position(noise)}, None
    )
    expected = scalar_tracker.run(
        [(time, "s", z) for time, z in enumerate([0.1, -0.2, 30, 0.3, 0.0, 0.2, -0.1], 1)]
    )
    track = run_with_sum_sensor(gt.reducers.create(name, 4), noise)
    assert_allclose(track.log_likelihoods, expected.log_likelihoods, atol=0.02)
    assert track.means[-1].sum() == pytest.approx(expected.means[-1, 0], abs=0.01)


def test_covariance_based_reducer_rejects_an_ill_conditioned_belief():
    with pytest.raises(ValueError, match="ill-conditioned"):
        run_with_sum_sensor(lambda p: G.gaussian(p.mean(), p.cov()), G([0.9, 0.1], [0, 0], [0.04, 400]))


def test_oracle_matches_closed_form():
    steps = [(to_fractions([[1]]), to_fractions([[dt]]), [1], 1, z) for dt, z in ((1, 1), (3, 5))]
    _, (means, variances) = filter_and_smooth([0], [[1]], steps)
    assert_allclose([*means[:, 0], *variances[:, 0]], [9 / 7, 57 / 14, 4 / 7, 11 / 14])
