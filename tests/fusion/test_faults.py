"""Fault detection and exclusion in `FusionFilter`."""

import numpy as np
import pytest

import gmtrack as gt
from tests.fusion.cases import compare_with_healthy_only
from tests.fusion.helpers import (
    MOTION,
    PRIOR,
    compute_rmse,
    create_four_sensors,
    create_glint_sensor,
    create_position_sensor,
    create_range_sensors,
    gaussian,
    simulate_log,
)

SCHEDULES = {
    "synchronous": lambda time, index: True,
    "round-robin": lambda time, index: time % 4 == index,
    "faulty sensor has highest rate": lambda time, index: index == 3 or time % 3 == index,
}


def compute_mean_scores(scenario, rule, runs=12):
    configured = gt.load_scenario(scenario).with_values({"filter.fusion": rule})
    summaries = [configured.run(configured.simulate(0, run)).summary for run in range(runs)]
    return {key: np.mean([summary[key] for summary in summaries]) for key in ("rmse", "nees")}


def test_faulty_sensor_rmse_is_below_quarter_of_bayes_product():
    scores = compute_mean_scores("faulty-sensor", "symmetric-kl")
    assert scores["rmse"] < compute_mean_scores("faulty-sensor", "bayes")["rmse"] / 4
    assert scores["nees"] < 1.1


def test_bias_is_detected_despite_heavy_tailed_noise():
    """The bias is four standard deviations of the core component, but less than one of the mixture."""
    noise = gt.GaussianMixture([0.99, 0.01], np.zeros((2, 2)), [9 * np.eye(2), 150**2 * np.eye(2)])
    ratio, nees = compare_with_healthy_only([gt.sensors.Position(noise)] * 4, 3, range(10), bias=4)
    assert ratio < 1.05
    assert nees < 1.2


def test_relay_rmse_is_below_uniform_weights_and_bayes_product():
    scores = compute_mean_scores("relay", "symmetric-kl")
    assert scores["rmse"] < min(compute_mean_scores("relay", rule)["rmse"] for rule in ("uniform", "bayes"))
    assert scores["nees"] < 1.1


def test_range_only_rmse_is_near_bayes_product():
    errors = []
    for seed in range(6):
        rows, truth = simulate_log(create_range_sensors(), seed)
        errors.append(
            [
                compute_rmse(filter_type(PRIOR, MOTION, create_range_sensors()).run(rows), truth)
                for filter_type in (gt.FusionFilter, gt.GaussianSumFilter)
            ]
        )
    fusion_rmse, bayes_rmse = np.mean(errors, axis=0)
    assert fusion_rmse < 1.15 * bayes_rmse


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("create_sensors", [create_four_sensors, create_range_sensors])
def test_sensor_is_excluded_exactly_during_its_fault(create_sensors, schedule):
    rows, truth = simulate_log(
        create_sensors(), bias=60, fault_interval=(15, 36), is_reporting=SCHEDULES[schedule]
    )
    track = gt.FusionFilter(PRIOR, MOTION, create_sensors()).run(rows)
    faulty_steps = [time - 1 for time, name, z in rows if name == "d" and z is not None and 15 <= time < 36]
    assert np.flatnonzero(track.excluded[:, 3]).tolist() == faulty_steps
    assert not track.excluded[:, :3].any()
    assert (
        compute_rmse(track, truth, 14)
        < compute_rmse(gt.GaussianSumFilter(PRIOR, MOTION, create_sensors()).run(rows), truth, 14) / 3
    )


def test_bias_below_single_measurement_threshold_is_detected():
    tracks = [
        gt.FusionFilter(PRIOR, MOTION, create_four_sensors()).run(
            simulate_log(create_four_sensors(), seed, bias=18)[0]
        )
        for seed in range(8)
    ]
    assert np.mean([track.excluded[5:, 3] for track in tracks]) > 0.8


@pytest.mark.parametrize("create_sensors", [create_four_sensors, create_range_sensors])
def test_initial_fault_is_detected_under_diffuse_prior(create_sensors):
    rows, truth = simulate_log(create_sensors(), bias=40, fault_interval=(0, 99), steps=25)
    track = gt.FusionFilter(gaussian(np.zeros(4), [900, 900, 4, 4]), MOTION, create_sensors()).run(rows)
    assert track.excluded[5:, 3].all()
    assert compute_rmse(track, truth, 5) < 3


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    "sensors",
    [
        create_four_sensors(),
        create_range_sensors(),
        {
            "a": create_position_sensor(1),
            "b": create_position_sensor(50),
            "c": create_position_sensor(50),
            "d": create_position_sensor(50),
        },
        {
            name: gt.sensors.Linear([np.eye(4)[axis]], 1.0)
            for name, axis in zip("abcd", (0, 1, 1, 1), strict=True)
        },
    ],
    ids=["equal", "ranges", "other sensors are imprecise", "other sensors measure another axis"],
)
def test_sharp_maneuver_does_not_exclude_healthy_sensors(sensors, schedule):
    rows, truth = simulate_log(sensors, velocity_jump=12, steps=60, is_reporting=SCHEDULES[schedule])
    track = gt.FusionFilter(PRIOR, MOTION, sensors).run(rows)
    assert track.excluded.sum(axis=0).max() <= 3
    assert compute_rmse(track, truth, 45) < 5


@pytest.mark.parametrize("bias", [-40, 40])
def test_faulty_sensor_stays_excluded_through_maneuver(bias):
    # At a bias of −40, the lagging prediction passes through the faulty measurements.
    rows, truth = simulate_log(create_four_sensors(), velocity_jump=20, bias=bias)
    track = gt.FusionFilter(PRIOR, MOTION, create_four_sensors()).run(rows)
    assert track.excluded[4:, 3].mean() > 0.9
    assert compute_rmse(track, truth, 40) < 4


def test_overdue_sensor_does_not_count_against_remaining_sensor():
    sensors = {"a": create_position_sensor(3), "d": create_position_sensor(3)}
    rows, truth = simulate_log(
        sensors, velocity_jump=20, is_reporting=lambda time, index: index == 1 or time < 20
    )
    track = gt.FusionFilter(PRIOR, MOTION, sensors).run(rows)
    assert track.excluded.sum() <= 2
    assert compute_rmse(track, truth, 40) < 4


@pytest.mark.parametrize("feedback", [True, False])
@pytest.mark.parametrize("variance", [4.0, 1e4])
def test_contradicting_sensors_give_no_density_between_them(variance, feedback):
    sensors = {name: gt.sensors.Position(1.0) for name in "ab"}
    f = gt.FusionFilter(gaussian(25, variance), gt.motion.RandomWalk(1, 0.1), sensors, feedback=feedback)
    track = f.run((time, name, z) for time in range(1, 20) for name, z in (("a", 0), ("b", 50)))
    assert track.conflict.all()
    assert track.covariances.min() > 100
    assert max(belief.pdf(25.0) for belief in track.beliefs[8:]) < 1e-6


def test_refuted_candidate_model_is_excluded():
    offset = gt.sensors.Position(gaussian([40, 0], 9.0))
    models = {"offset": offset, "light": create_position_sensor(3), "heavy": create_glint_sensor(3)}
    rows, truth = simulate_log({"light": models["light"]})
    track = gt.FusionFilter(PRIOR, MOTION, models).run(
        (time, name, z) for time, _, z in rows for name in models
    )
    assert track.excluded[:, 0].all()
    assert not track.weights[:, 0].any()
    assert compute_rmse(track, truth) < 3.5  # the raw measurements are off by 4.2


def test_alternating_contradicting_sensors_give_no_density_between_them():
    sensors = {name: gt.sensors.Position(1.0) for name in "ab"}
    f = gt.FusionFilter(gaussian(25, 0.3), gt.motion.RandomWalk(1, 0.1), sensors)
    track = f.run((time, "ab"[time % 2], 50 * (time % 2)) for time in range(1, 60))
    assert track.conflict[:10].all()
    assert max(belief.pdf(25.0) for belief in track.beliefs[10:]) < 1e-6
