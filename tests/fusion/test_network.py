"""Networks against central filters, closed forms and plain Kalman filters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

import gmtrack as gt
from gmtrack.fusion import NetworkFilter
from tests.fusion.helpers import assert_corrupt_checkpoint_is_rejected
from tests.support import compute_nees, create_glint_models, simulate_rows

PRIOR = gt.GaussianMixture.gaussian(np.zeros(4), 9.0)
MOTION = gt.motion.ConstantVelocity(2, 0.1)
SIX_SENSORS = dict.fromkeys("abcdef", gt.sensors.Position([9, 9]))
UNEQUAL_SENSORS = {
    "a": gt.sensors.Position([1, 16]),
    "b": gt.sensors.Position([[20, 3], [3, 2]]),
    "c": gt.sensors.Position([[5, -4], [-4, 6]]),
}


def simulate_log(sensors, seed, steps=30, prior=PRIOR, motion=MOTION):
    return simulate_rows(prior, motion, sensors, range(1, steps + 1), np.random.default_rng(seed))


def compute_local_posteriors(sensors, rows, prior=PRIOR, motion=MOTION):
    return [gt.GaussianSumFilter(prior, motion, sensors).step(time, {name: z}) for time, name, z in rows]


@pytest.mark.parametrize("seed", range(3))
def test_complete_graph_equals_kalman_filter_with_tempered_sensors(seed):
    _, rows = simulate_log(UNEQUAL_SENSORS, seed)
    tempered_sensors = {
        name: sensor.with_noise(3 * sensor.noise.cov()) for name, sensor in UNEQUAL_SENSORS.items()
    }
    central = gt.GaussianSumFilter(PRIOR, MOTION, tempered_sensors).run(rows)
    for track in NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "complete").run(rows).values():
        assert_allclose(track.means, central.means, atol=1e-9)
        assert_allclose(track.covariances, central.covariances, atol=1e-9)
        assert track.disagreement.max() < 1e-9
        assert set(track.numbers_sent) == {2 * (4 + 10)}


@pytest.mark.parametrize(
    ("weights", "pool"), [("uniform", "exponential"), ("symmetric-kl", "exponential"), ("uniform", "linear")]
)
def test_complete_graph_equals_central_pool_of_mixtures(weights, pool):
    prior, motion, radar = create_glint_models()
    sensors = dict.fromkeys("abc", radar["radar"])
    network = NetworkFilter(prior, motion, sensors, "complete", pool, weights=weights)
    _, rows = simulate_log(sensors, 0, 1, prior, motion)
    central = gt.fuse(
        compute_local_posteriors(sensors, rows, prior, motion), weights, pool, gt.reducers.CTD(8), tail=0
    )
    for belief in network.step(1, {name: z for _, name, z in rows}).values():
        assert len(belief) <= 8
        assert_allclose(belief.mean(), central.belief.mean(), atol=1e-6)
        assert_allclose(belief.cov(), central.belief.cov(), atol=1e-6)


def test_rounds_converge_to_central_pool_with_unequal_degrees():
    _, rows = simulate_log(UNEQUAL_SENSORS, 0, steps=3)
    central = NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "complete").run(rows)["a"]
    for track in (
        NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, [("a", "b"), ("c", "b")], rounds=40).run(rows).values()
    ):
        assert_allclose(track.means, central.means, atol=1e-5)


def compute_node_scores(seeds, links="ring", **options):
    """Return each node's RMSE and NEES."""
    scores = []
    for seed in seeds:
        truth, rows = simulate_log(SIX_SENSORS, seed)
        tracks = NetworkFilter(PRIOR, MOTION, SIX_SENSORS, links, seed=seed, **options).run(rows).values()
        scores.append(
            [
                (((track.means - truth)[:, :2] ** 2).sum(axis=1).mean(), compute_nees(track, truth).mean())
                for track in tracks
            ]
        )
    mse, node_nees = np.mean(scores, axis=0).T
    return np.sqrt(mse), node_nees


def test_ring_error_decreases_with_rounds():
    errors = [compute_node_scores(range(4), rounds=rounds)[0].mean() for rounds in (0, 1, 2, 4)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] == pytest.approx(compute_node_scores(range(4), "complete")[0].mean(), rel=0.03)


@pytest.mark.parametrize("pool", ["exponential", "linear"])
def test_nodes_are_consistent_and_beat_isolated_nodes_under_loss_and_delay(pool):
    errors, node_nees = compute_node_scores(range(12), pool=pool, loss=0.3, delay=2)
    assert node_nees.max() <= 1.1
    assert (errors < compute_node_scores(range(12), rounds=0)[0]).all()


def test_delayed_belief_is_updated_with_receiver_measurements():
    sensors = dict.fromkeys("ab", gt.sensors.Position(1))
    network = NetworkFilter(
        gt.GaussianMixture.gaussian(0, 1), gt.motion.RandomWalk(1, 0), sensors, "line", delay=2
    )
    track = network.run([(1, "b", 6.0), (2, "a", 1.0), (3, "a", 2.0)])["a"]
    # b's measurement arrives at time 3 with a power of ½, and a's two have a power of 1.
    assert_allclose(track.means.ravel(), [0, 0.5, (3 + 1 + 2) / 3.5])
    assert_allclose(track.covariances.ravel(), [1, 0.5, 1 / 3.5])


def test_losses_have_configured_rate_and_are_independent_of_log_chunking():
    sensors = dict.fromkeys("ab", gt.sensors.Position(1))
    models = gt.GaussianMixture.gaussian(0, 1), gt.motion.RandomWalk(1, 1), sensors
    rows = [(time, "a", 0.0) for time in range(1, 601)]
    expected = NetworkFilter(*models, "line", loss=0.3, seed=5).run(rows)["b"]
    is_lost = np.isclose(np.diff(expected.covariances.ravel()), 1)
    assert is_lost.mean() == pytest.approx(0.3, abs=0.06)
    network = NetworkFilter(*models, "line", loss=0.3, seed=5)
    network.run(rows[:7])
    assert_array_equal(network.run(rows[7:20])["b"].covariances, expected.covariances[7:20])


def compute_intersection(pool, omega, a, A, b, B):
    """Return the mean and covariance by the papers' formulas, with gains."""
    inv = np.linalg.inv
    if pool == "ci":
        first, second = omega * inv(A), (1 - omega) * inv(B)
    else:
        common = inv(omega * A + (1 - omega) * B)
        first, second = inv(A) - omega * common, inv(B) - (1 - omega) * common
    covariance = inv(first + second)
    return covariance @ (first @ a + second @ b), covariance


@pytest.mark.parametrize("pool", ["ci", "ici"])
@pytest.mark.parametrize(("rule", "criterion"), [("ci-trace", np.trace), ("ci-determinant", np.linalg.det)])
@pytest.mark.parametrize("names", ["ab", "ac", "bc"])
def test_intersection_rules_equal_closed_forms(pool, rule, criterion, names):
    sensors = {name: UNEQUAL_SENSORS[name] for name in names}
    _, rows = simulate_log(sensors, 1, steps=1)
    moments = [moment for belief in compute_local_posteriors(sensors, rows) for moment in belief.moments()]
    optimum = minimize_scalar(
        lambda omega: criterion(compute_intersection(pool, omega, *moments)[1]),
        bounds=(0, 1),
        options={"xatol": 1e-10},
    )
    mean, covariance = compute_intersection(pool, optimum.x, *moments)
    for track in NetworkFilter(PRIOR, MOTION, sensors, "line", pool, weights=rule).run(rows).values():
        assert_allclose(track.means[0], mean, atol=1e-5)
        assert_allclose(track.covariances[0], covariance, atol=1e-5)


@pytest.mark.parametrize("pool", ["exponential", "linear", "ci", "ici"])
def test_pool_wraps_angles(pool):
    sensors = dict.fromkeys("ab", gt.sensors.Position(1e-4))
    prior = gt.GaussianMixture.gaussian(np.pi, 1, angles=[0])
    network = NetworkFilter(prior, gt.motion.RandomWalk(1, 0), sensors, "line", pool)
    for belief in network.step(1, {"a": 3.13, "b": -3.13}).values():
        assert abs(belief.mean()[0]) == pytest.approx(np.pi, abs=1e-6)


@pytest.mark.parametrize("pool", ["exponential", "linear", "ici"])
def test_pool_preserves_motion_modes(pool):
    motion = gt.motion.Switching([MOTION, gt.motion.ConstantVelocity(2, 9)], [[0.9, 0.1], [0.1, 0.9]])
    _, rows = simulate_log(UNEQUAL_SENSORS, 0, steps=4)
    for track in NetworkFilter(PRIOR, motion, UNEQUAL_SENSORS, "line", pool).run(rows).values():
        assert_allclose(track.mode_probabilities.sum(axis=1), 1)
        assert track.mode_probabilities.min() > 0.01


def test_registered_rule_and_pool_work_by_name(monkeypatch):
    for registry in (gt.fusion.registry.RULES, gt.fusion.registry.POOLS):
        monkeypatch.setitem(registry, "mine", None)
    gt.fusion.register_weights("mine", lambda beliefs: np.ones(len(beliefs)))
    gt.fusion.register_pool("mine", gt.fusion.exponential_mixture)
    _, rows = simulate_log(UNEQUAL_SENSORS, 0, steps=3)
    expected = NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "complete").run(rows)["a"].means
    network = NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "complete", "MINE", weights="Mine")
    assert_allclose(network.run(rows)["a"].means, expected)
    central = gt.FusionFilter(PRIOR, MOTION, UNEQUAL_SENSORS, weights="mine", pool="mine", tail=0)
    assert_allclose(central.run(rows).means, expected)
    with pytest.raises(ValueError, match="built in"):
        gt.fusion.register_pool("Linear", gt.fusion.linear_mixture)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"links": [("a", "z")]}, "unknown sensor 'z'"),
        ({"links": ["ab"]}, "a pair of sensor names"),
        ({"links": [("a", "a")]}, "to itself"),
        ({"links": "mesh"}, "choose from line"),
        ({"delay": 1, "rounds": 2}, "rounds must be at most 1"),
        ({"rounds": 10**9}, "at most 1,000 rounds"),
        ({"loss": 30}, "loss must be between"),
        ({"pool": "ici", "weights": "consensus"}, "computes its weights itself"),
        ({"reducer": None}, "needs a reducer"),
    ],
)
def test_invalid_option_is_named_in_error(options, message):
    with pytest.raises(ValueError, match=message):
        NetworkFilter(PRIOR, MOTION, SIX_SENSORS, **{"links": "ring"} | options)


def test_dt_passed_as_time_is_rejected():
    network = NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "line", rounds=0)
    for _ in range(39):
        network.step(0.1, {"a": [0, 0]})
    network.step(0.1)  # the 40th call at this time is still accepted
    with pytest.raises(ValueError, match="absolute timestamp"):
        network.step(0.1, {"a": [0, 0]})


def test_two_step_calls_at_one_time_are_one_step():
    expected, network = (NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "line") for _ in range(2))
    expected.step(1, {"a": [1, 2], "b": [3, 0]})
    network.step(1, {"a": [1, 2]})
    network.step(1, {"b": [3, 0]})
    for name in network.nodes:
        assert_array_equal(network.beliefs[name].means, expected.beliefs[name].means)


def test_generator_seed_determines_losses():
    _, rows = simulate_log(UNEQUAL_SENSORS, 0, steps=10)

    def compute_means(rng):
        return NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "line", loss=0.5, seed=rng).run(rows)["a"].means

    rng = np.random.default_rng(1)
    expected = compute_means(rng)
    assert_array_equal(compute_means(np.random.default_rng(1)), expected)
    assert not np.array_equal(compute_means(rng), expected)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["nodes"], [], "must hold 3 nodes, got 0"),
        (["nodes", 0], {}, "not a saved filter .*messages"),
        (["step_count"], -1, "step_count must be .* at least 0"),
        (["seed"], "x", "seed must be"),
        (["setup", "links"], [[], [], []], "saved with links"),
        (["nodes", 1, "time"], 7, r"same time, got \[1.0, 7.0\]"),
        (["nodes", 1, "belief", "means", 0, 0], float("nan"), "means must be finite"),
        (["nodes", 0, "messages", 0, "time"], 7, "same time"),
        (["nodes", 0, "messages", 0, "sender"], 2, r"neighbors \[1\], got 2"),
        (["nodes", 0, "messages", 0, "arrival_step"], 0, "arrival_step must be between 1 and 2"),
        (["nodes", 0, "messages", 0, "arrival_step"], 3, "arrival_step must be between 1 and 2"),
    ],
)
def test_corrupt_checkpoint_is_rejected_and_network_is_unchanged(keys, value, message, tmp_path):
    network = NetworkFilter(PRIOR, MOTION, UNEQUAL_SENSORS, "line", delay=2)
    network.step(1, {"a": [0, 0]})
    assert_corrupt_checkpoint_is_rejected(network, tmp_path, keys, value, message)
