"""The particle reference's error estimate, and the Cramér-Rao bound."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import gmtrack as gt
from gmtrack.metrics import cramer_rao_bound
from tests.support import simulate_rows

PRIOR = gt.GaussianMixture.gaussian([0, 1], [4, 1])
MOTION = gt.motion.ConstantVelocity(1, 0.5)
SENSORS = {"meter": gt.sensors.Position(2)}


def test_particle_reference_error_matches_actual_error(rng):
    ratios = []
    for seed in range(12):
        _, rows = simulate_rows(PRIOR, MOTION, SENSORS, range(1, 9), rng)
        exact = gt.GaussianSumFilter(PRIOR, MOTION, SENSORS).run(rows)
        reference = gt.baselines.particle_reference(PRIOR, MOTION, SENSORS, rows, particles=1000, seed=seed)
        assert_allclose(reference.covariances, exact.covariances, rtol=0.25)
        deviations = np.sqrt(exact.covariances.diagonal(axis1=1, axis2=2))
        ratios.append(np.mean(((reference.means - exact.means) / deviations) ** 2) / reference.error() ** 2)
    assert np.mean(ratios) == pytest.approx(1, abs=0.35)


def test_linear_gaussian_bound_equals_kalman_covariance():
    prior = gt.GaussianMixture.gaussian(np.zeros(4), [4, 4, 0, 1])
    models = prior, gt.motion.ConstantVelocity(2, 0.5), {"gps": gt.sensors.Position([1, 9])}
    rows = [
        (0.5, "gps", [0, 0]),
        (2, None, None),
        (3, "gps", [np.nan, 0]),
        (4, "gps", gt.Measurement([0, 0], 7)),
    ]
    assert_allclose(cramer_rao_bound(*models, rows), gt.GaussianSumFilter(*models).run(rows).covariances)


def test_bound_uses_fisher_information_of_mixture_noise():
    noise = gt.GaussianMixture([0.7, 0.3], [0, 2], [1, 16])
    x = np.linspace(-40, 40, 8001)
    information = integrate.trapezoid(np.gradient(noise.logpdf(x), x) ** 2 * noise.pdf(x), x)
    models = gt.GaussianMixture.gaussian(0, 5), gt.motion.RandomWalk(1, 0), {"a": gt.sensors.Position(noise)}
    assert 1 / cramer_rao_bound(*models, [(1, "a", 0)]).item() == pytest.approx(0.2 + information, rel=2e-3)


def test_growth_model_bound_equals_inverse_trajectory_information(rng):
    scenario = gt.load_scenario("growth")
    x = rng.normal(0, 5**0.5, 200_000)
    information = np.diag([1 / 5, 0, 0, 0])
    for k in (1, 2, 3):
        slope = 0.5 + 25 * (1 - x**2) / (1 + x**2) ** 2
        information[k - 1 : k + 1, k - 1 : k + 1] += (
            np.array([[np.mean(slope**2), -slope.mean()], [-slope.mean(), 1]]) / 10
        )
        x = x / 2 + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * k) + rng.normal(0, 10**0.5, len(x))
        information[k, k] += np.mean((x / 10) ** 2)
    rows = [(k, "square", 0) for k in (1, 2, 3)]
    bound = cramer_rao_bound(scenario.prior, scenario.motion, scenario.sensors, rows, samples=50_000)
    assert bound[-1].item() == pytest.approx(np.linalg.inv(information)[-1, -1], rel=0.02)


@pytest.mark.parametrize(
    ("sensor", "message"),
    [(gt.sensors.Position(0), "singular"), (gt.sensors.Cluttered(SENSORS["meter"], 0.9, 0.1), "clutter")],
)
def test_models_without_bound_are_rejected(sensor, message):
    with pytest.raises(ValueError, match=message):
        cramer_rao_bound(PRIOR, MOTION, {"meter": sensor}, [(1, "meter", 0)])


def test_degenerate_particles_set_may_be_biased():
    def compute_reference(z):
        return gt.baselines.particle_reference(PRIOR, MOTION, SENSORS, [(1, "meter", z)], particles=1000)

    assert not compute_reference(2.0).may_be_biased
    degenerate = compute_reference(20.0)
    exact = gt.GaussianSumFilter(PRIOR, MOTION, SENSORS).step(1, {"meter": 20.0}).mean()
    assert exact[0] - degenerate.means[0, 0] > 5 * degenerate.standard_errors[0, 0]
    assert degenerate.may_be_biased


@pytest.mark.parametrize(
    "sum_sensor",
    [gt.sensors.Nonlinear(np.sum, 1.0), gt.sensors.Linear([[1.0, 1.0]], 1.0)],
    ids=["function", "matrix"],
)
def test_bound_hides_error_states_from_other_sensors(sum_sensor):
    models = (
        PRIOR,
        MOTION,
        {"meter": gt.sensors.Position(2).with_errors(bias=gt.Unknown(3.0)), "total": sum_sensor},
    )
    rows = [(time, name, 0.0) for time in (1, 2, 3) for name in models[2]]
    expected = gt.GaussianSumFilter(*models).run(rows).covariances
    assert_allclose(cramer_rao_bound(*models, rows), expected, atol=1e-6)
