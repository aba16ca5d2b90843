"""A sensor with error states is tested for faults, copies and correlation like any other."""

import numpy as np
import pytest

import gmtrack as gt

TIMES = np.arange(1.0, 121.0)
SENSOR = gt.sensors.Position([1, 1])
ERRORS = {
    "constant bias": {"bias": gt.Unknown(0.5)},
    "wandering bias": {"bias": gt.Unknown(0.5, tau=20)},
    "latency": {"latency": gt.Unknown(0.1)},
}


def simulate_path():
    rng = np.random.default_rng(0)
    path = rng.normal(0, 0.1, (len(TIMES), 2)).cumsum(axis=0).cumsum(axis=0)
    return path, {name: rng.normal(size=path.shape) for name in "abc"}


def run_fusion(errors, path, noises):
    sensors = {"a": SENSOR.with_errors(**ERRORS[errors]), "b": SENSOR, "c": SENSOR}
    prior = gt.GaussianMixture.gaussian(np.zeros(4), 1)
    f = gt.FusionFilter(prior, gt.motion.ConstantVelocity(2, 0.01), sensors)
    return f.run(gt.Dataset.from_arrays(TIMES, {name: path + noise for name, noise in noises.items()}))


@pytest.mark.parametrize("errors", ERRORS)
def test_jump_beyond_error_model_excludes_only_that_sensor(errors):
    path, noises = simulate_path()
    noises["a"][60:] += 20
    track = run_fusion(errors, path, noises)
    assert track.excluded[60:].mean(axis=0) == pytest.approx([1, 0, 0], abs=0.05)
    assert gt.metrics.score(track, path).rmse < 0.8


@pytest.mark.parametrize("errors", ERRORS)
def test_copy_of_sensor_with_error_states_counts_once(errors):
    path, noises = simulate_path()
    track = run_fusion(errors, path, noises | {"b": noises["a"]})
    assert track.effective_sensors.mean() == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("correlation", [0.0, 0.85])
@pytest.mark.parametrize("errors", ERRORS)
def test_correlation_is_learned_with_error_states(errors, correlation):
    path, noises = simulate_path()
    noises["b"] = correlation * noises["a"] + np.sqrt(1 - correlation**2) * noises["b"]
    assert run_fusion(errors, path, noises).correlations[-1, 0, 1] == correlation


@pytest.mark.parametrize("time_unit", [1.0, 1 / 3600], ids=["seconds", "hours"])
def test_correlation_and_copy_are_detected_with_known_latency(time_unit):
    prior = gt.GaussianMixture.gaussian([0, 1 / time_unit], [1, time_unit**-2])
    motion = gt.motion.ConstantVelocity(1, 1e-3 / time_unit**3)
    noise, independent_noise = np.random.default_rng(0).normal(size=(2, len(TIMES)))

    def run_with_latency(latency, delayed_z):
        sensor = gt.sensors.Position(1)
        f = gt.FusionFilter(
            prior, motion, {"a": sensor, "b": sensor.with_errors(latency=latency * time_unit)}
        )
        return f.run(gt.Dataset.from_arrays(TIMES * time_unit, {"a": TIMES + noise, "b": delayed_z}))

    correlated = run_with_latency(0.2, TIMES - 0.2 + 0.85 * noise + 0.53 * independent_noise)
    assert correlated.correlations[-1, 0, 1] == 0.85
    relayed = run_with_latency(1.0, np.append(np.nan, (TIMES + noise)[:-1]))
    assert relayed.effective_sensors.mean() == pytest.approx(1, abs=0.01)
