"""Track initiation from sensors with known errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt

RADAR = gt.sensors.RangeBearing([0, 0], [0.25, 1e-5])
CAMERA = gt.sensors.Position([0.25, 0.25])


@pytest.mark.parametrize(
    "sensor",
    [
        RADAR.with_errors(bias=[3, 0.1]),
        RADAR.with_errors(scale=[0.3, 0]),
        RADAR.with_errors(bias=[3, 0.1], scale=[0.3, 0], latency=0.5),
        CAMERA.with_errors(latency=0.5),
    ],
)
def test_initiated_track_is_corrected_for_known_errors(sensor):
    sensors = {"a": gt.sensors.Cluttered(sensor, 0.9, 1e-8)}
    motion = gt.motion.ConstantVelocity(2, 0.02)
    f = gt.MultiTargetFilter(motion, sensors, gt.multitarget.FromDetections(sd=20.0, share=0.9))
    resolved_sensor = f.sensors["a"]
    for time in (1, 2):
        state = np.array([[500.0 + 4 * time, 200, 4, 0]])
        targets = f.step(time, {"a": resolved_sensor.measure(state) + resolved_sensor.noise.mean()})
    assert targets.labels.tolist() == [1]
    assert_allclose(targets.means, state, atol=0.3)


def test_known_bias_does_not_change_initial_covariance():
    noisy_radar = gt.sensors.RangeBearing([0, 0], [900, 1e-5])
    covariances = []
    for bias in (0, 5):
        sensors = {"a": gt.sensors.Cluttered(noisy_radar.with_errors(bias=[bias, 0]), 0.9, 1e-8)}
        birth = gt.multitarget.FromDetections(sd=20.0, share=0.9)
        f = gt.MultiTargetFilter(gt.motion.ConstantVelocity(2, 0.02), sensors, birth)
        covariances.append(f.step(1, {"a": [[500 + bias, 0.4]]}).covariances[0])
    assert_allclose(*covariances, rtol=1e-4)
