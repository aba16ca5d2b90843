import numpy as np
import pytest
from scipy import integrate, stats

import gmtrack as gt
from gmtrack.simulation import Route, RouteSettings

POSITION = {"kind": "position", "noise": {"sd": 2.0}}


def simulate_stationary(sensors, steps=4000, dt=1.0):
    """Simulate a target that stays at the origin, so that measurements are pure noise."""
    route = {"position": [0, 0], "velocity": [0, 0]}
    document = {
        "motion": {"kind": "constant-velocity", "ndim": 2, "q": 1},
        "sensors": sensors,
        "prior": {"sd": 1},
        "simulation": {"steps": steps, "dt": dt, "route": route},
    }
    return gt.scenario.Scenario(document).simulate()


def get_measurements(dataset, sensor):
    return {time: z for time, name, z in dataset if name == sensor}


def stack_measurements(dataset, sensor):
    return np.array(list(get_measurements(dataset, sensor).values()))


def test_data_is_independent_of_other_sensors_and_reducer():
    ensemble = gt.load_scenario("ensemble")
    sensors = {"another": POSITION} | dict(reversed(ensemble.document["sensors"].items()))
    before = ensemble.simulate(7, run=3)
    after = ensemble.with_values({"sensors": sensors, "filter.reducer": "runnalls"}).simulate(7, run=3)
    np.testing.assert_array_equal(before.truth.values, after.truth.values)
    for name in ensemble.sensors:
        np.testing.assert_array_equal(stack_measurements(before, name), stack_measurements(after, name))


def test_run_depends_only_on_seed_and_run_index():
    glint = gt.load_scenario("glint")
    truths = [glint.simulate(*key).truth.values for key in ((0, 0), (0, 1), (0, 32), (1, 0), (0, 0))]
    np.testing.assert_array_equal(truths[0], truths[-1])
    assert len({truth[-1, 0] for truth in truths}) == 4


def test_simulator_draws_its_seed_from_a_generator():
    simulator = gt.load_scenario("glint").simulator
    rng = np.random.default_rng(5)
    first, second = simulator(rng, 0), simulator(rng, 0)
    assert first.seed != second.seed
    np.testing.assert_array_equal(first.truth.values, simulator(first.seed, 0).truth.values)


def test_truth_distribution_matches_prior_and_motion():
    relay = gt.load_scenario("relay").with_values({"simulation.steps": 3, "motion.q": 20.0})
    final_positions = np.array([relay.simulate(run=run).truth.values[-1, :2] for run in range(600)])
    assert stats.kstest(final_positions.ravel() / np.sqrt(9 + 9 * 3**2 + 20 * 3**3 / 3), "norm").pvalue > 0.01


def test_true_noise_overrides_model_noise():
    noise = [{"weight": 0.7, "sd": 1}, {"weight": 0.3, "sd": 5, "mean": 4}]
    errors = stack_measurements(simulate_stationary({"a": POSITION | {"simulate": {"noise": noise}}}), "a")[
        :, 0
    ]
    assert (
        stats.kstest(errors, lambda x: 0.7 * stats.norm.cdf(x) + 0.3 * stats.norm.cdf(x, 4, 5)).pvalue > 0.01
    )


def test_shared_noise_has_configured_correlation_and_unchanged_variance():
    shared_sensor = POSITION | {"simulate": {"shared_noise": {"source": "air", "correlation": 0.6}}}
    data = simulate_stationary({"a": shared_sensor, "b": shared_sensor, "c": POSITION})
    covariance = np.cov([stack_measurements(data, name).ravel() for name in "abc"])
    np.testing.assert_allclose(covariance, [[4, 2.4, 0], [2.4, 4, 0], [0, 0, 4]], atol=0.2)


def test_copy_repeats_original_and_adds_faults():
    source = POSITION | {"simulate": {"every": 2}}
    relay = POSITION | {"simulate": {"copy_of": "source", "faults": [{"bias": [1, 0]}]}}
    data = simulate_stationary({"copy": relay, "source": source}, steps=6)
    assert list(get_measurements(data, "copy")) == [2, 4, 6]
    np.testing.assert_array_equal(
        stack_measurements(data, "copy"), np.add(stack_measurements(data, "source"), [1, 0])
    )
    assert [time for time, name, _ in data if name is None] == [1, 3, 5]
    assert len(data) == len(list(data))


def test_fault_applies_only_from_start_to_end_inclusive():
    fault = {"start": 0.2, "end": 0.3, "noise_scale": 3, "bias": 10}
    data = simulate_stationary({"a": POSITION | {"simulate": {"faults": [fault]}}}, steps=5, dt=0.1)
    expected = stack_measurements(simulate_stationary({"a": POSITION}, steps=5, dt=0.1), "a")
    expected[1:3] = 3 * expected[1:3] + 10
    np.testing.assert_allclose(stack_measurements(data, "a"), expected)


def test_dropout_rate_matches_probability():
    data = simulate_stationary({"a": POSITION | {"simulate": {"faults": [{"dropout": 0.25}]}}})
    assert stats.binomtest(len(get_measurements(data, "a")), 4000, 0.75).pvalue > 0.01


def test_scans_match_false_alarm_rate_and_detection_probability():
    clutter = {"clutter": {"detection_probability": 0.8, "density": 0.02}, "simulate": {"clutter_span": 10}}
    scans = get_measurements(
        simulate_stationary({"a": POSITION | {"noise": {"sd": 0}} | clutter}), "a"
    ).values()
    detection_counts = np.array([(scan == 0).all(axis=1).sum() for scan in scans])
    false_alarms = np.array([len(scan) for scan in scans]) - detection_counts
    assert stats.binomtest(detection_counts.sum(), 4000, 0.8).pvalue > 0.01
    np.testing.assert_allclose([false_alarms.mean(), false_alarms.var()], 2, rtol=0.08)
    assert any(scan.shape == (0, 2) for scan in scans)


def test_radar_on_route_uses_platform_position_and_velocity():
    radar = {"kind": "radar", "noise": {"sd": [0, 0, 0]}, "route": {"position": [3, 0], "velocity": [0, 4]}}
    np.testing.assert_allclose(
        stack_measurements(simulate_stationary({"a": radar}, 1), "a"), [[5, np.arctan2(-4, -3), 16 / 5]]
    )


def test_route_position_is_integral_of_velocity():
    legs = [{"duration": 2}, {"duration": 3, "turn_degrees": 90}]
    route = Route(RouteSettings(position=[1, 2, 3], velocity=[10, 0, 1], legs=legs))
    np.testing.assert_allclose(route.velocity(7), [0, 10, 1], atol=1e-12)
    for time in (1, 3.5, 7):
        displacement = integrate.quad_vec(route.velocity, 0, time, points=[2, 5])[0]
        np.testing.assert_allclose(route(time), np.add([1, 2, 3], displacement))


def test_bearings_only_platform_ends_on_course_20_degrees():
    sonar = gt.load_scenario("bearings-only").sensors["sonar"]
    east, north = sonar.at(1060).position - sonar.at(1000).position
    assert np.degrees(np.arctan2(east, north)) == pytest.approx(20, abs=1e-3)


NOISELESS = {"kind": "position", "noise": {"sd": 0.0}}


def create_sensor(model=POSITION, **behavior):
    return model | {"simulate": behavior}


def create_random_walk(sensors, **simulation):
    document = {
        "motion": {"kind": "random-walk", "ndim": 2, "q": 3},
        "sensors": sensors,
        "prior": {"sd": 1},
        "simulation": simulation,
    }
    return gt.scenario.Scenario(document)


def test_drift_accumulates_from_fault_start_or_time_zero():
    late = create_sensor(NOISELESS, faults=[{"start": 1.0, "end": 2.0, "bias": [5, 0], "drift": [2, -4]}])
    always = create_sensor(NOISELESS, phase=0.25, faults=[{"drift": 2}])
    data = simulate_stationary({"late": late, "always": always}, steps=5, dt=0.5)
    np.testing.assert_allclose(stack_measurements(data, "late"), [[0, 0], [5, 0], [6, -2], [7, -4], [0, 0]])
    np.testing.assert_allclose(stack_measurements(data, "always")[:, 1], [1.5, 2.5, 3.5, 4.5, 5.5])


def test_frozen_sensor_repeats_last_reported_measurement():
    faults = [{"end": 2, "bias": 7}, {"start": 3, "end": 3, "dropout": 1}]
    nominal = get_measurements(simulate_stationary({"a": create_sensor(faults=faults)}, steps=7), "a")
    frozen_sensor = create_sensor(faults=[{"start": 4, "end": 6, "frozen": True}, *faults])
    frozen = get_measurements(simulate_stationary({"a": frozen_sensor}, steps=7), "a")
    assert list(frozen) == [1, 2, 4, 5, 6, 7]
    np.testing.assert_array_equal(list(frozen.values()), [nominal[time] for time in (1, 2, 2, 2, 2, 7)])


def test_initially_frozen_sensor_repeats_first_scan():
    cluttered = POSITION | {"clutter": {"detection_probability": 1.0, "density": 0.05}}
    first = get_measurements(
        simulate_stationary({"a": create_sensor(cluttered, clutter_span=10)}, steps=3), "a"
    )[1]
    frozen_sensor = create_sensor(cluttered, clutter_span=10, faults=[{"frozen": True}])
    np.testing.assert_array_equal(
        stack_measurements(simulate_stationary({"a": frozen_sensor}, steps=3), "a"), [first] * 3
    )


def test_sensor_with_phase_measures_state_at_its_timestamps():
    route = {"position": [1, 0], "velocity": [10, 0]}
    data = create_random_walk(
        {"a": create_sensor(NOISELESS, phase=0.25, every=2)}, steps=4, route=route
    ).simulate()
    assert {time: z[0] for time, z in get_measurements(data, "a").items()} == {2.25: 23.5, 4.25: 43.5}
    assert data.truth.times.tolist() == [0, 1, 2, 2.25, 3, 4, 4.25]


def test_random_truth_is_sampled_and_scored_between_steps():
    scenario = create_random_walk({"a": NOISELESS, "b": create_sensor(NOISELESS, phase=0.25)}, steps=2000)
    data = scenario.simulate()
    increments = (stack_measurements(data, "b") - stack_measurements(data, "a")).ravel()
    assert stats.kstest(increments / np.sqrt(3 * 0.25), "norm").pvalue > 0.01
    summary = scenario.run(data).summary
    assert summary["scored_steps"] == 4000
    assert summary["rmse"] < 1e-9  # an interpolated truth would be off by about 1


def test_mathematically_equal_timestamps_are_merged():
    sensors = {name: create_sensor(phase=phase) for name, phase in {"a": 0.05, "b": 0.15, "c": 0.3}.items()}
    assert np.diff(simulate_stationary(sensors, steps=50, dt=0.1).truth.times).min() == pytest.approx(0.05)


def test_copy_with_phase_delays_measurements():
    sensors = {
        "late": create_sensor(copy_of="a", phase=2.5),
        "prompt": create_sensor(copy_of="a"),
        "a": create_sensor(phase=0.25),
    }
    data = create_random_walk(sensors, steps=3).simulate()
    assert list(get_measurements(data, "late")) == [3.5, 4.5, 5.5]
    assert list(get_measurements(data, "prompt")) == [1.25, 2.25, 3.25]
    np.testing.assert_array_equal(stack_measurements(data, "late"), stack_measurements(data, "a"))


def test_correlation_within_step_is_product_of_signed_loadings():
    def create_shared_sensor(correlation, phase):
        return create_sensor(phase=phase, shared_noise={"source": "air", "correlation": correlation})

    data = simulate_stationary(
        {
            "a": create_shared_sensor(0.64, 0),
            "b": create_shared_sensor(-0.64, 0.5),
            "c": create_shared_sensor(-0.25, 1.5),
        }
    )
    covariance = np.cov([stack_measurements(data, name).ravel() for name in "abc"]) / 4
    np.testing.assert_allclose(covariance, [[1, -0.64, -0.4], [-0.64, 1, 0.4], [-0.4, 0.4, 1]], atol=0.05)


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ({"phase": 250}, "phase is in seconds"),
        ({"copy_of": "a", "phase": 0.1}, "cannot report before 'a'"),
        ({"faults": [{"frozen": True, "drift": 1}]}, "takes no bias, drift"),
        ({"faults": [{"drift": [1, 2, 3]}]}, "drift has 3 values"),
        ({"shared_noise": {"source": "air", "correlation": -0.5}}, "give one of them 0.5"),
    ],
)
def test_invalid_sensor_behavior_is_rejected(behavior, message):
    with pytest.raises(ValueError, match=f"sensors.b.simulate.*{message}"):
        create_random_walk({"a": create_sensor(phase=0.5), "b": create_sensor(**behavior)}, steps=5)


def test_study_with_phases_has_uneven_times_and_matches_single_runs():
    scenario = create_random_walk({"a": POSITION, "b": create_sensor(phase=0.25)}, steps=2)
    study = gt.compare(scenario, reducers="ctd", runs=3, costly=(), workers=1)
    assert study.steps.time.tolist() == [1, 1.25, 2, 2.25]
    single_run_rmses = [scenario.run(scenario.simulate(run=run)).summary["rmse"] for run in range(3)]
    np.testing.assert_allclose(study.runs.rmse, single_run_rmses)
