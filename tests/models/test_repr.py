"""The reprs of models and data show their parameters, and store nothing."""

import pickle

import numpy as np
import pytest

import gmtrack as gt
from gmtrack import Unknown, motion, sensors
from gmtrack.data.dataset import Truth
from gmtrack.studies import user_code

WALK = motion.RandomWalk(1, 1)
GPS = sensors.Position(4.0)


def propagate(state, dt):
    return state


def get_path(time):
    return [time, 0]


def get_noise(time):
    return time


class ScaledSensor(sensors.Sensor):
    def __init__(self, gain, offset=0.0, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.gain = gain
        self._offset = offset


class Drift(motion.Motion):
    dim = 1

    def __init__(self, speed, low, high):
        self.speed = speed
        self.width = high - low


CASES = [
    (motion.ConstantVelocity(2, 0.1), "ConstantVelocity(ndim=2, q=0.1)"),
    (motion.RandomWalk(1, [1, 9], [3, 1]), "RandomWalk(ndim=1, q=[1.0, 9.0], weights=[0.75, 0.25])"),
    (motion.Singer(3, 1, 20), "Singer(ndim=3, q=1.0, tau=20.0)"),
    (motion.CoordinatedTurn(1, -0.3), "CoordinatedTurn(q=1.0, rate=-0.3)"),
    (motion.CoordinatedTurn(1, q_rate=2, ndim=3), "CoordinatedTurn(q=1.0, q_rate=2.0, ndim=3)"),
    (
        motion.Unicycle(1, 2, Unknown(0.1), q_turn=3),
        "Unicycle(q=1.0, q_heading=2.0, turn_rate_bias=Unknown(sd=0.1), q_turn=3.0)",
    ),
    (
        motion.Linear(np.eye(40), 1, 0.5, blocks={"position": 0}),
        "Linear(F=<array of shape (40, 40)>, noise=<array of shape (40,)>, dt=0.5, "
        "blocks={'position': (0,)}, dim=40)",
    ),
    (
        motion.Nonlinear(propagate, [[2, 1], [1, 2]], angles=[1]),
        "Nonlinear(f=propagate, noise=[[2.0, 1.0], [1.0, 2.0]], angles=(1,), dim=2)",
    ),
    (
        motion.Switching([WALK, WALK], np.eye(2), [1, 0]),
        f"Switching(models=({WALK}, {WALK}), transition=[[1.0, 0.0], [0.0, 1.0]], probabilities=[1.0, 0.0])",
    ),
    (WALK.with_bounds({"x": 0}), "RandomWalk(ndim=1, q=1.0).with_bounds(lower=0.0, upper=inf, A=1.0)"),
    (GPS, "Position(noise=4.0, dim=1)"),
    (GPS.with_noise(9), "Position(noise=9.0, dim=1)"),
    (sensors.Linear([1, 0], get_noise), "Linear(H=[[1.0, 0.0]], noise=get_noise, dim=1)"),
    (
        sensors.Nonlinear(propagate, 1, propagate),
        "Nonlinear(h=propagate, noise=1.0, jacobian=propagate, dim=1)",
    ),
    (sensors.Range(None, 1, height=2), "Range(position=None, noise=1.0, height=2.0)"),
    (sensors.Bearing(get_path, get_noise), "Bearing(position=get_path, noise=get_noise)"),
    (sensors.Bearing(get_path, get_noise).at(3), "Bearing(position=[3.0, 0.0], noise=3.0)"),
    (
        sensors.Radar([1, 2], [1, 2, 3], [0, 1]),
        "Radar(position=[1.0, 2.0], noise=[1.0, 2.0, 3.0], velocity=[0.0, 1.0])",
    ),
    (
        sensors.Cluttered(GPS.with_errors(bias=Unknown(2, 60), latency=0.1), 0.9, 0.01),
        f"Cluttered(sensor=WithErrors(sensor={GPS}, bias=Unknown(sd=2.0, tau=60.0), latency=0.1), "
        "detection_probability=0.9, clutter_density=0.01)",
    ),
    (Unknown([1, 0], name="clock"), "Unknown(sd=(1.0, 0.0), name='clock')"),
    (gt.Controls([1, 2], [3, 4], 0), "Controls(times=[1.0, 2.0], values=[[3.0], [4.0]], start=0.0)"),
    (
        gt.Measurement([1, 2], data={"image": np.zeros((64, 64))}),
        "Measurement(z=[1, 2], data={'image': <array of shape (64, 64)>})",
    ),
    (
        gt.Dataset.from_arrays(range(500), {"gps": np.ones(500)}),
        "Dataset(rows=<500 rows of sensors ['gps']>)",
    ),
    (
        gt.Dataset([(0, "gps", 1)] * 500, Truth(np.zeros(50), np.zeros((50, 1)), ("x",)), seed=0),
        "Dataset(rows=<list of 500 items>, truth=Truth(times=<array of shape (50,)>, "
        "values=<array of shape (50, 1)>, names=('x',)), seed=0)",
    ),
    (ScaledSensor(2, 3, noise=4), "ScaledSensor(gain=2, offset=3, noise=4.0, dim=1)"),
    (Drift(2, 0, 1), "Drift(speed=2, ...)"),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=[type(value).__name__ for value, _ in CASES])
def test_repr_shows_parameters_and_survives_pickling(value, expected):
    assert repr(value) == repr(pickle.loads(pickle.dumps(value))) == expected


def test_repr_finds_every_parameter_of_built_in_models():
    models = [
        motion.ConstantAcceleration(1, 1),
        sensors.RangeBearing([0, 0], 1),
        sensors.RangeAzimuthElevation([0, 0, 0], 1),
        sensors.Landmark([0, 0], 1),
        sensors.TimeDifference([[0, 0], [1, 1]], 1),
        *next(iter(WALK.steps(0, 1, None))).transitions,
    ]
    named = {"a": GPS.with_errors(Unknown(1)), "b": sensors.Linear(1, 1)}
    f = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 1), WALK, named)
    for model in (*models, f.motion, *f.sensors.values()):
        assert repr(model).startswith(f"{type(model).__name__}(")
        assert "..." not in repr(model)


def test_large_mixture_noise_is_abbreviated_to_one_line():
    noise = gt.GaussianMixture([1, 1], np.zeros((2, 50)), [np.eye(50)] * 2)
    text = repr(sensors.Position(noise))
    assert "2 components" in text
    assert "\n" not in text
    assert len(text) < 160


def test_repr_of_self_referential_model_terminates():
    sensor = ScaledSensor(1, noise=1)
    sensor.gain = sensor
    assert repr(sensor) == "ScaledSensor(gain=..., noise=1.0, dim=1)"


@pytest.mark.parametrize("value", [value for value, _ in CASES], ids=lambda value: type(value).__name__)
def test_repr_does_not_change_user_code_checksum(value):
    clone = pickle.loads(pickle.dumps(value))
    roots = [lambda: clone]
    expected = user_code.compute_code_checksum(roots)
    repr(clone)
    assert user_code.compute_code_checksum(roots) == expected


def test_user_subclass_has_no_attributes_for_repr():
    """A study's checksum covers every attribute and slot of an instance of a user's class."""
    assert list(vars(Drift(2, 0, 1))) == ["speed", "width"]
    assert list(vars(ScaledSensor(1, noise=1))) == ["noise", "angles", "_jacobian_check", "gain", "_offset"]
    assert not any(getattr(base, "__slots__", ()) for base in (*Drift.__mro__, *ScaledSensor.__mro__))
