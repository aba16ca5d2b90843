"""The filter converges to the exact posterior as the order rises, and reports its reduction loss."""

import numpy as np
import pytest
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import inference
from gmtrack.mixture import MixtureBatch
from tests.filtering.nonlinear import (
    compute_grid_distances,
    create_orbit_models,
    create_two_wells_models,
    load_bundled_models,
    simulate_log,
)
from tests.support import compute_nees, create_glint_models, create_random_mixture, simulate_rows

G = gt.GaussianMixture


@pytest.mark.parametrize("linearization", ["extended", "unscented"])
def test_filter_converges_to_the_grid_on_growth(linearization):
    models = load_bundled_models("growth")
    runs = [
        compute_grid_distances(
            models, simulate_log(models, seed, 25), (4, 16, 64), linearization=linearization
        )
        for seed in (0, 1)
    ]
    kl = 2 * np.mean(runs, axis=0)[:, 0]  # for 50 steps
    assert kl[0] > kl[1] > kl[2]
    assert kl[1] < 0.06
    assert kl[2] < 0.01


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("create_models", [create_two_wells_models, create_orbit_models])
def test_filter_and_smoother_converge_to_the_grid(create_models, smooth):
    kl = compute_grid_distances(create_models(), simulate_log(create_models(), 0, 12), (2, 8, 32), smooth)[
        :, 0
    ]
    assert kl[0] > 2 * kl[1] > 4 * kl[2]
    assert kl[2] < 0.05


def test_filter_converges_where_small_nonlinearities_accumulate():
    scenario = gt.load_scenario("pendulum")
    rows = list(scenario.start(scenario.simulate(0, 0)).rows)[:40]
    low_order, high_order = compute_grid_distances(load_bundled_models("pendulum"), rows, (4, 64), stride=4)
    assert high_order[0] < low_order[0] / 5
    assert high_order[1] < 0.02


def test_split_density_converges_to_the_original_as_the_order_rises():
    x = np.linspace(-1, 1, 201)
    sensor = gt.sensors.Nonlinear(lambda x: x**2, 0.01, vectorized=True)
    max_errors = []
    for order in (8, 256):
        method = inference.Linearization("extended", 1, order)
        (components,) = inference.linearize(
            MixtureBatch.from_mixtures([G.gaussian(0, 1)]), sensor, method, np.empty((1, 1, 0))
        ).batch
        max_errors.append(np.abs(components.logpdf(x) - G.gaussian(0, 1).logpdf(x)).max())
    assert max_errors[0] < 0.15
    assert max_errors[1] < 0.001


def test_filter_is_consistent_on_growth(rng):
    models = load_bundled_models("growth")
    scores = []
    for _ in range(40):
        truth, rows = simulate_rows(*models, range(1, 51), rng)
        scores.append(compute_nees(gt.GaussianSumFilter(*models, gt.reducers.CTD(8)).run(rows, False), truth))
    assert 0.7 < np.mean(scores) < 1.3


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
def test_default_reducer_preserves_a_ring_shaped_belief(filter_type, rng):
    sensor = gt.sensors.Range([0, 0], 0.01)
    tracker = filter_type(
        gt.priors.from_measurement(sensor, 25.0), gt.motion.RandomWalk(2, 0.01), {"s": sensor}
    )
    tracker.run([(time, "s", rng.normal(25, 0.1)) for time in range(1, 11)])
    points = tracker.belief.sample(4000, rng)
    assert_allclose(np.bincount((points > 0) @ [1, 2]) / 4000, 0.25, atol=0.04)
    assert np.hypot(*points.T).std() < 0.25


def test_low_order_widens_a_ring_without_collapsing_it(rng):
    sensor = gt.sensors.Range([0, 0], 0.01)
    prior = gt.priors.from_measurement(sensor, 25.0)
    tracker = gt.GaussianSumFilter(prior, gt.motion.RandomWalk(2, 0.01), {"s": sensor}, gt.reducers.CTD(8))
    track = tracker.run([(time, "s", rng.normal(25, 0.1)) for time in range(1, 51)])
    assert np.hypot(*track.means[-1]) < 1.5
    assert track.reduction_loss[0] > 0.3


@pytest.mark.parametrize("order", [1, 8, 32])
@pytest.mark.parametrize("variance", [0, 1e-12, 1e-6])
@pytest.mark.parametrize("distance", [3, 100])
def test_noiseless_range_preserves_the_tangential_variance(distance, variance, order):
    radial, tangential = np.array([[0.8, 0.6], [-0.6, 0.8]])
    sensors = {"s": gt.sensors.Range([0, 0], variance)}
    tracker = gt.GaussianSumFilter(
        G.gaussian(distance * radial, 1), gt.motion.RandomWalk(2, 0), sensors, gt.reducers.CTD(order)
    )
    track = tracker.run([(time, "s", distance + 0.3) for time in range(1, 21)])
    assert 0.8 < np.sqrt(tangential @ track.covariances[-1] @ tangential) < 1.15
    assert abs(track.means[-1] @ tangential) < 0.3


def test_forty_dimensions_need_few_model_evaluations(rng):
    counts = []

    def propagate_lorenz(x):
        counts.append(len(x))
        return x + 0.05 * ((np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1) - x + 8)

    prior = G.gaussian(rng.normal(2, 3, 40), 1)
    tracker = gt.GaussianSumFilter(
        prior, gt.motion.Nonlinear(propagate_lorenz, 0.01 * np.eye(40), vectorized=True), {}
    )
    tracker.step(1)
    # The model is quadratic, so these are its exact moments.
    assert_allclose(tracker.belief.mean(), propagate_lorenz(prior.means)[0], atol=1e-9)
    assert_allclose(
        tracker.belief.cov().trace(),
        propagate_lorenz(prior.sample(20_000, rng)).var(axis=0).sum() + 0.4,
        rtol=0.01,
    )
    counts.clear()
    tracker.step(2)
    assert sum(counts) < 30_000


@pytest.mark.parametrize("parameters", [(1e-1, 2.0, 0.0), (0.7, 0.0, 2.0), (1.0, 2.0, 1.0)])
def test_unscented_parameters_match_filterpy(parameters):
    def h(x):
        return np.array([np.hypot(*x), x[0] * x[1] / 10])

    peer = UnscentedKalmanFilter(2, 2, 1.0, h, lambda x, dt: x, MerweScaledSigmaPoints(2, *parameters))
    peer.x, peer.P, peer.Q = np.array([3.0, 4.0]), np.array([[2, 0.5], [0.5, 1.0]]), np.zeros((2, 2))
    method = gt.Unscented(*parameters)
    sensors = {"s": gt.sensors.Nonlinear(h, np.eye(2))}
    tracker = gt.GaussianSumFilter(
        G.gaussian(peer.x, peer.P), gt.motion.RandomWalk(2, 0), sensors, linearization=method, split=False
    )
    belief = tracker.step(1, {"s": [6, 1]})
    peer.predict()
    peer.update(np.array([6.0, 1.0]))
    assert_allclose(belief.mean(), peer.x)
    assert_allclose(belief.cov(), peer.P)


@pytest.mark.parametrize(("options", "message"), [({"alpha": 0}, "alpha"), ({"kappa": -2}, "above −2")])
def test_invalid_unscented_parameters_raise_descriptive_errors(options, message):
    with pytest.raises(ValueError, match=message):
        gt.GaussianSumFilter(*create_orbit_models(), linearization=gt.Unscented(**options))


REDUCERS = ["ctd", "runnalls", "salmond", "west", "prune", "wasserstein", "ctd-ise"]


@pytest.mark.parametrize("name", REDUCERS)
def test_reduction_loss_bounds_the_kl_divergence(name, rng):
    x = np.linspace(-25, 25, 5001)
    for _ in range(5):
        prior = create_random_mixture(12, 1, rng)
        track = gt.GaussianSumFilter(prior, gt.motion.RandomWalk(1, 0), {}, gt.reducers.create(name, 3)).run(
            [(1, None, None)]
        )
        divergence = prior.pdf(x) @ (prior.logpdf(x) - track.beliefs[0].logpdf(x)) * (x[1] - x[0])
        assert divergence <= track.reduction_loss[0] + 1e-9


@pytest.mark.parametrize(
    "reducer", [gt.reducers.CTD(1), gt.reducers.Runnalls(1), lambda p: G.gaussian(p.mean(), p.cov())]
)
def test_loss_of_one_merge_matches_closed_form(reducer):
    tracker = gt.GaussianSumFilter(G([1, 1], [-3, 3], [1, 1]), gt.motion.RandomWalk(1, 0), {}, reducer)
    assert_allclose(
        tracker.run([(time, None, None) for time in range(1, 7)]).reduction_loss,
        [np.log(10) / 2, 0, 0, 0, 0, 0],
        atol=1e-12,
    )


def test_loss_under_switching_is_the_weighted_mean_over_modes():
    modes = gt.motion.Switching([gt.motion.RandomWalk(1, q) for q in (0, 8)], [[0.25, 0.75], [0.25, 0.75]])
    tracker = gt.GaussianSumFilter(G([1, 1], [-3, 3], [1, 1]), modes, {}, gt.reducers.CTD(2))
    tracker.step(1)
    assert tracker.estimate.reduction_loss == pytest.approx(0.25 * np.log(10) / 2 + 0.75 * np.log(2) / 2)


@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.FusionFilter])
def test_loss_decreases_with_the_order_and_is_equal_in_run_and_stream(filter_type, rng):
    _, rows = simulate_rows(*create_glint_models(), range(1, 41), rng)
    losses = [
        filter_type(*create_glint_models(), gt.reducers.CTD(order)).run(rows).reduction_loss
        for order in (2, 8, 32)
    ]
    assert losses[0].mean() > 2 * losses[1].mean() > 4 * losses[2].mean() > 0
    streamed_losses = [
        estimate.reduction_loss
        for estimate in filter_type(*create_glint_models(), gt.reducers.CTD(8)).stream(rows)
    ]
    assert_allclose(streamed_losses, losses[1], atol=1e-12)
