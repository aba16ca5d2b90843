"""The compiled step, with scratch memory on the stack and on the heap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt


@pytest.mark.parametrize("sensor_count", [3, 300], ids=["stack", "heap"])
def test_step_with_many_sensors_matches_information_form(sensor_count, rng):
    variances = rng.uniform(1, 2, sensor_count)
    z = rng.standard_normal(sensor_count)
    sensors = {f"s{index}": gt.sensors.Linear([[1.0]], variance) for index, variance in enumerate(variances)}
    tracker = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 1), gt.motion.Linear([[1.0]], 0.0), sensors)
    tracker.step(1.0, dict(zip(sensors, z, strict=True)))
    precision = 1 + np.sum(1 / variances)
    assert_allclose(tracker.belief.mean(), np.sum(z / variances) / precision)
    assert_allclose(tracker.belief.cov(), 1 / precision)
