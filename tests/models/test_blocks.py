"""Sensors look up the state's blocks by name, and reject a state whose order is ambiguous."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gmtrack as gt
from gmtrack import motion, sensors

G = gt.GaussianMixture
F, Q = np.eye(4) + np.eye(4, k=2), np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
INTERLEAVED = [0, 2, 1, 3]  # (x, vx, y, vy)


def compute_posterior(model, sensor, z, mean=None, **options):
    prior = G.gaussian(np.ones(model.dim) if mean is None else mean, 1.0)
    return gt.GaussianSumFilter(prior, model, {"a": sensor}, split=False, **options).step(1, {"a": z})


@pytest.mark.parametrize(
    ("sensor", "z"),
    [
        (sensors.Position([1, 2]), [3, 1]),
        (sensors.Radar([20, 5], [1, 0.01, 1], [1, 2]), [18, -3, 0.5]),
        (sensors.Range(None, 1, height=2), gt.Measurement(9, position=[9, 1, 4])),
        (sensors.Cluttered(sensors.Bearing([9, 9], 0.01), 0.9, 0.1), [[-2.3], [-2.5]]),
        (sensors.TimeDifference([[0, 9], [9, 0], [9, 9]], np.eye(2)), [0.3, 2]),
    ],
)
def test_posterior_is_invariant_to_state_order(sensor, z):
    mean, permutation = np.array([1.0, 2.0, 0.5, -1.0]), np.ix_(INTERLEAVED, INTERLEAVED)
    interleaved = motion.Linear(
        F[permutation], Q[permutation], blocks={"position": [0, 2], "Velocity": [1, 3]}
    )
    expected = compute_posterior(motion.ConstantVelocity(2, 1), sensor, z, mean)
    assert_allclose(
        compute_posterior(interleaved, sensor, z, mean[INTERLEAVED]).mean(), expected.mean()[INTERLEAVED]
    )
    assert_allclose(compute_posterior(motion.Linear(F, Q), sensor, z, mean).mean(), expected.mean())


def create_identity_motion(dim, **options):
    return motion.Nonlinear(lambda x: x, np.eye(dim), **options)


RANGE_3D, RADAR = sensors.Range([3, 0, 4], 1), sensors.Radar([3, 0], np.eye(3))


@pytest.mark.parametrize(
    ("model", "sensor", "message"),
    [
        (create_identity_motion(3), RANGE_3D, "3 axes of position.*blocks="),
        (
            create_identity_motion(3, blocks={"position": [0, 1], "heading": 2}),
            RANGE_3D,
            "give the target's height",
        ),
        (create_identity_motion(4), RADAR, "2 axes of velocity.*blocks="),
        (create_identity_motion(4, blocks={"position": [0, 1]}), RADAR, "needs the state's velocity"),
        (create_identity_motion(2, blocks={"heading": 0}), sensors.Position(1), "needs the state's position"),
        (create_identity_motion(2, angles=[1]), sensors.Range([3, 0], 1), "2 axes of position"),
        (motion.RandomWalk(2, 1), RADAR, "needs the state's velocity"),
        (motion.Linear(F, Q), RANGE_3D, "3 axes of position"),
        (motion.Linear(np.eye(4), Q), RADAR, "2 axes of velocity"),
        (
            motion.Linear(np.kron(np.eye(2), [[1, 1], [0, 1]]), Q),
            sensors.Range([3, 0], 1),
            "2 axes of position",
        ),
    ],
)
def test_missing_block_is_rejected(model, sensor, message):
    with pytest.raises(ValueError, match=message):
        compute_posterior(model, sensor, np.ones(sensor.dim))


@pytest.mark.parametrize("blocks", [{"position": [0, 4]}, {"position": [0, 1], "velocity": [1, 2]}, [0, 1]])
def test_invalid_blocks_are_rejected(blocks):
    with pytest.raises(ValueError, match="blocks"):
        motion.Linear(F, Q, blocks=blocks)


def test_track_is_scored_in_its_position_block():
    model = motion.Linear([[1, 0], [1, 1]], np.eye(2), blocks={"position": 1, "velocity": 0})
    track = gt.GaussianSumFilter(G.gaussian([0, 0], 1), model, {}).run([(1, None, None)])
    assert gt.metrics.score(track, [[3, 4]]).rmse == gt.metrics.score(track, [4]).rmse == 4


def test_linear_measurement_of_angle_wraps_under_unknown_scale():
    pose = sensors.Linear([[1, 0, 0], [0, 0, 1]], [1, 0.01]).with_errors(scale=gt.Unknown([0.1, 0]))
    f = gt.GaussianSumFilter(G.gaussian([0, 0, 3.0], 0.01), motion.Unicycle(0, 0), {"pose": pose})
    heading = f.step(1, {"pose": [0, 3.2 - 2 * np.pi]}, control=[0, 0]).mean()[2]
    assert heading == pytest.approx(3.1)
