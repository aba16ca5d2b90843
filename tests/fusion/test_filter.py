"""`FusionFilter` against `fuse`, the Bayes filter and quadrature; late data, saving and invalid options."""

import json

import numpy as np
import pytest

import gmtrack as gt
from gmtrack import fusion
from tests.fusion.helpers import (
    MOTION,
    PRIOR,
    QuadratureGrid,
    assert_same_density,
    create_four_sensors,
    create_glint_sensor,
    create_overlapping_mixture,
    create_position_sensor,
    gaussian,
    simulate_log,
)

RANDOM_WALK = gt.motion.RandomWalk(2, 1.0)
PLANE = QuadratureGrid(2, -12, 12, 161)
with_and_without_feedback = pytest.mark.parametrize("feedback", [True, False])


def compute_local_posteriors(prior, sensors, measurements):
    return [
        gt.GaussianSumFilter(prior, RANDOM_WALK, sensors, None).update(name, z)
        for name, z in measurements.items()
    ]


@with_and_without_feedback
@pytest.mark.parametrize("pool", ["exponential", "linear"])
@pytest.mark.parametrize(
    "rule", ["symmetric-kl", "chernoff", "alpha-pairwise", "uniform", "ci-trace", [1, 2, 3]]
)
def test_memoryless_gaussian_step_equals_fuse_of_local_posteriors(rule, pool, feedback):
    sensors = {
        "a": create_position_sensor(1),
        "b": gt.sensors.Position([2, 0.5]),
        "c": gt.sensors.Linear([[1, 1]], 1.0),
    }
    prior, measurements = gaussian([0, 0], 4.0), {"a": [2, 0], "b": [-2, 0.5], "c": [-4]}
    expected = gt.fuse(compute_local_posteriors(prior, sensors, measurements), rule, pool)
    f = gt.FusionFilter(
        prior, RANDOM_WALK, sensors, weights=rule, pool=pool, feedback=feedback, memory=0, tail=0
    )
    assert_same_density(f.step(0, measurements), expected.belief, 1e-5)
    np.testing.assert_allclose(f.estimate.fusion.weights, expected.weights, atol=1e-5)


def test_negative_closed_form_weights_pool_local_posteriors():
    sensors, prior = {name: create_position_sensor(1) for name in "abc"}, gaussian([0, 0], 1.0)
    f = gt.FusionFilter(prior, RANDOM_WALK, sensors, weights="closed-form", tail=0)
    assert_same_density(f.step(0, {"a": [-2, 0], "b": [2, 0], "c": [0, 1]}), gaussian([0, -0.75], 0.5))


@pytest.mark.parametrize("memory", [None, 0])
@pytest.mark.parametrize("cluttered", [False, True])
def test_mixture_step_is_near_quadrature_pool(cluttered, memory, rng):
    sensor, errors = create_glint_sensor(1.0), []
    sensors = dict.fromkeys("abc", gt.sensors.Cluttered(sensor, 0.9, 0.01) if cluttered else sensor)
    for _ in range(10):
        prior = create_overlapping_mixture(4, 2, rng)
        state = prior.sample(1, rng)
        measurements = {name: sensor.sample(state, rng) for name in sensors}
        if cluttered:
            measurements = {
                name: np.vstack([z, rng.uniform(-7, 7, (2, 2))]) for name, z in measurements.items()
            }
        f = gt.FusionFilter(prior, RANDOM_WALK, sensors, gt.reducers.CTD(16), memory=memory)
        belief = f.step(0, measurements)
        likelihoods = [sensors[name].log_likelihood(PLANE.points, z) for name, z in measurements.items()]
        powers = f.estimate.fusion.weights * f.estimate.fusion.effective_sensors
        errors.append(
            PLANE.compute_total_variation(PLANE.compute_log_density(prior) + powers @ likelihoods, belief)
        )
    assert np.mean(errors) < (0.045 if cluttered else 0.025)


@with_and_without_feedback
def test_single_sensor_equals_bayes_filter(feedback):
    sensors = {"d": create_glint_sensor(3.0)}
    rows, _ = simulate_log(sensors, bias=200, fault_interval=(10, 14), steps=25)
    fused = gt.FusionFilter(PRIOR, MOTION, sensors, feedback=feedback).run(rows)
    bayes = gt.GaussianSumFilter(PRIOR, MOTION, sensors).run(rows)
    for column in ("means", "covariances", "log_likelihoods", "nis"):
        np.testing.assert_allclose(getattr(fused, column), getattr(bayes, column), rtol=1e-7, atol=1e-9)
    assert (fused.weights == 1).all()
    assert not fused.conflict.any()


def test_reduction_loss_without_feedback_is_sum_over_local_filters():
    sensors = create_four_sensors(create_glint_sensor)
    rows, _ = simulate_log(sensors, steps=8)
    local_tracks = [
        gt.GaussianSumFilter(PRIOR, MOTION, sensors).run(row for row in rows if row[1] == name)
        for name in sensors
    ]
    fused = gt.FusionFilter(PRIOR, MOTION, sensors, feedback=False).run(rows)
    assert fused.reduction_loss[-1] > 0
    np.testing.assert_allclose(
        fused.reduction_loss, sum(track.reduction_loss for track in local_tracks), atol=1e-12
    )


def test_bayes_pool_equals_bayes_filter_on_healthy_sensors():
    rows, _ = simulate_log(create_four_sensors(), bias=400, fault_interval=(0, 99), steps=15)
    fused = gt.FusionFilter(PRIOR, MOTION, create_four_sensors(), pool="bayes").run(rows)
    bayes = gt.GaussianSumFilter(PRIOR, MOTION, create_four_sensors()).run(
        row for row in rows if row[1] != "d"
    )
    np.testing.assert_allclose(fused.covariances, bayes.covariances, atol=1e-12)
    np.testing.assert_allclose(fused.means, bayes.means)


def test_likelihood_and_nis_include_excluded_measurements():
    f = gt.FusionFilter(
        gaussian([0, 0], 3.0), RANDOM_WALK, {"a": create_position_sensor(1), "b": create_position_sensor(1)}
    )
    track = f.run([(0, "a", [2, 0]), (0, "b", [0, 40])])
    assert track.excluded.tolist() == [[False, True]]
    assert f.log_likelihood == pytest.approx(gaussian([0, 0], 4.0).logpdf([[2, 0], [0, 40]]).sum())
    assert track.nis == pytest.approx([(1 + 400) / 4])


@with_and_without_feedback
def test_result_is_invariant_to_copies_and_sensor_order(feedback):
    sensors = create_four_sensors(create_glint_sensor)
    rows, _ = simulate_log(sensors, steps=12)
    relayed = rows + [(time, "e", z) for time, name, z in rows if name == "d"]
    expected = gt.FusionFilter(PRIOR, MOTION, sensors, feedback=feedback).run(rows)
    track = gt.FusionFilter(PRIOR, MOTION, dict.fromkeys("edcba", sensors["d"]), feedback=feedback).run(
        relayed[::-1]
    )
    np.testing.assert_allclose(track.means, expected.means, atol=1e-9)
    np.testing.assert_allclose(track.weights[:, :2], expected.weights[:, [3, 3]] / 2, atol=1e-9)


def test_fixed_weight_is_divided_among_simultaneous_measurements():
    sensors = {"a": create_position_sensor(1), "b": create_position_sensor(1)}
    f = gt.FusionFilter(gaussian([0, 0], 1.0), RANDOM_WALK, sensors, weights={"b": 1, "a": 3})
    track = f.run([(0, "a", [2, 0]), (0, "a", [0, 2]), (0, "b", [0, 0])])
    np.testing.assert_allclose(track.weights, [[0.75, 0.25]])
    assert_same_density(f.belief, gaussian([0.375, 0.375], 0.5))


def test_only_reporting_sensors_have_weight():
    rows, _ = simulate_log(
        create_four_sensors(), steps=12, is_reporting=lambda time, index: time % (index + 2) == 0
    )
    track = gt.FusionFilter(PRIOR, MOTION, create_four_sensors()).run(rows)
    reported = np.array([z is not None for _, _, z in rows]).reshape(12, 4)
    assert not track.weights[~reported].any()
    assert not track.excluded.any()
    np.testing.assert_allclose(track.weights.sum(axis=1), reported.any(axis=1))


def test_local_belief_is_pooled_until_sensor_is_overdue():
    sensors = {"a": create_glint_sensor(3), "d": create_glint_sensor(2)}
    rows, _ = simulate_log(sensors, steps=12, is_reporting=lambda time, index: index == 0 or time <= 6)
    f = gt.FusionFilter(PRIOR, MOTION, sensors, feedback=False)
    assert f.run(rows).weights[:, 1].tolist() == [0.5] * 8 + [0.0] * 4
    single_sensor_track = gt.GaussianSumFilter(PRIOR, MOTION, sensors).run(
        row for row in rows if row[1] == "a"
    )
    assert_same_density(f.estimate.local_beliefs[0], single_sensor_track.beliefs[-1])
    assert_same_density(f.belief, single_sensor_track.beliefs[-1])


@with_and_without_feedback
def test_late_measurements_equal_measurements_in_order(feedback):
    rows, _ = simulate_log(create_four_sensors(create_glint_sensor), steps=10, bias=300)
    in_order, late = (
        gt.FusionFilter(PRIOR, MOTION, create_four_sensors(create_glint_sensor), feedback=feedback)
        for _ in range(2)
    )
    in_order.run(rows)
    for time, name, z in [*rows[:20], *rows[26:], *rows[20:26][::-1]]:
        late.step(time, {name: z})
    assert_same_density(late.belief, in_order.belief, 0)
    assert late.log_likelihood == in_order.log_likelihood


@with_and_without_feedback
def test_restored_filter_continues_bit_for_bit(feedback, tmp_path):
    sensors = create_four_sensors(create_glint_sensor) | {
        "scan": gt.sensors.Cluttered(create_position_sensor(3), 0.9, 1e-3),
        "silent": create_position_sensor(1),
    }
    rows, _ = simulate_log(
        create_four_sensors(create_glint_sensor),
        steps=20,
        bias=300,
        is_reporting=lambda time, index: time % 4 == index,
    )
    original, restored = (gt.FusionFilter(PRIOR, MOTION, sensors, feedback=feedback) for _ in range(2))
    original.run([*rows[:40], (9, "scan", [])])
    original.save(tmp_path / "filter.json")
    restored.restore(tmp_path / "filter.json")
    expected, track = original.run(rows[40:]), restored.run(rows[40:])
    assert track.excluded[0, 3]
    np.testing.assert_array_equal(track.means, expected.means)
    with pytest.raises(ValueError, match="feedback"):
        gt.FusionFilter(PRIOR, MOTION, sensors, feedback=not feedback).restore(tmp_path / "filter.json")


@with_and_without_feedback
def test_failed_step_leaves_filter_unchanged(feedback):
    f = gt.FusionFilter(
        PRIOR, MOTION, create_four_sensors(), weights=lambda beliefs: [1.0], feedback=feedback
    )
    f.step(1, {"a": [0, 0]})
    before = f.estimate
    with pytest.raises(ValueError, match="weight rule's result"):
        f.step(2, {"a": [0, 0], "b": [1, 1]})
    assert f.estimate is before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 1}}, "weights must have the keys"),
        ({"weights": fusion.KnownErrors([1, 2])}, "errors must be 4 numbers"),
        ({"feedback": "no"}, "feedback"),
        ({"pool": "mean"}, "pool"),
        ({"memory": 0.5}, "0 or at least 1"),
        ({"memory": 50, "weights": "uniform"}, "memory needs"),
        ({"memory": 50, "feedback": False}, "memory needs"),
    ],
)
def test_invalid_option_is_named_in_error(options, message):
    with pytest.raises(ValueError, match=message):
        gt.FusionFilter(PRIOR, MOTION, create_four_sensors(), **options)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda document: document["health"]["plan"][0].__setitem__(3, 9),
            "plan must hold known sensor conditions",
        ),
        (lambda document: document["health"].update(leader=99), r"leader must be .* 0 to \d+, got 99"),
        (lambda document: document["health"]["latest"].pop(), "latest must have shape"),
        (
            lambda document: document["correlations"]["medians"][0].__setitem__(1, 8),
            "medians must be integers from 0 to 7, got 8",
        ),
        (
            lambda document: document["correlations"]["powers"].__setitem__(0, -0.2),
            "powers must be at least 0",
        ),
        (
            lambda document: document["latest"]["origins"].__setitem__(0, 4),
            "origins must be .* 0 to 3, got 4",
        ),
        (
            lambda document: document["latest"]["values"].pop(),
            "values must have an entry for each of 4 sensors",
        ),
        (
            lambda document: document["reports"].pop(),
            "reports must have an entry for each of 4 sensors, got 3",
        ),
    ],
)
def test_corrupt_checkpoint_is_rejected_and_filter_is_unchanged(corrupt, message, tmp_path):
    f, path = gt.FusionFilter(PRIOR, MOTION, create_four_sensors()), tmp_path / "filter.json"
    f.step(1, {"a": [0, 0]})
    f.save(path)
    document = json.loads(path.read_text())
    corrupt(document)
    path.write_text(json.dumps(document))
    before = f.step(2)
    with pytest.raises(ValueError, match=message):
        f.restore(path)
    assert f.belief is before
