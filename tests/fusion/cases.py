"""The cases on which default fusion is evaluated. benchmarks/fusion_accuracy.py runs each 200 times."""

from dataclasses import replace

import numpy as np

import gmtrack as gt
from tests.fusion.helpers import (
    MOTION,
    PRIOR,
    create_glint_sensor,
    create_position_sensor,
    create_range_sensors,
)
from tests.fusion.simulation import FusionCase, SensorSpec, compute_mse_and_nees

HEALTHY = (SensorSpec(),)
ONSET_AT_10 = (10, 10)

SYNCHRONOUS_CASES = {
    "independent": FusionCase(HEALTHY * 4),
    "eight, independent": FusionCase(HEALTHY * 8),
    "sd 1, 1, 1 and 10": FusionCase((SensorSpec(1),) * 3 + (SensorSpec(10),)),
    "three are copies": FusionCase(HEALTHY * 2 + (SensorSpec(copy_of=1),) * 2),
    "three at ρ = 0.9": FusionCase(HEALTHY + (SensorSpec(loading=0.9**0.5),) * 3),
    "all at ρ = 0.5": FusionCase((SensorSpec(loading=0.5**0.5),) * 4),
    **{f"one off by {k} sd": FusionCase((*HEALTHY * 3, SensorSpec(bias=3 * k))) for k in (13, 5, 3, 2)},
    "one drifts 0.1 sd a step": FusionCase((*HEALTHY * 3, SensorSpec(drift=0.3))),
    "one is frozen": FusionCase((*HEALTHY * 3, SensorSpec(frozen=True))),
    "one has 5 times its stated noise": FusionCase((*HEALTHY * 3, SensorSpec(noise_scale=5))),
    "two of five off by 5 sd": FusionCase(HEALTHY * 3 + (SensorSpec(bias=15),) * 2),
    "healthy; the speed jumps by 6": FusionCase(HEALTHY * 4, velocity_jump=6),
}


def stagger_sensors(case, offset=None):
    """Return `case` with its sensors' timestamps `offset` apart; by default, evenly spaced."""
    offset = offset or 1 / len(case.sensors)
    return replace(
        case, sensors=tuple(replace(spec, phase=i * offset) for i, spec in enumerate(case.sensors))
    )


HARD_CASES = {
    "taking turns, one off by 3 sd": stagger_sensors(
        FusionCase((*HEALTHY * 3, SensorSpec(bias=9)), ONSET_AT_10)
    ),
    "one at 5 Hz drifts 0.5 a second": FusionCase(
        (*HEALTHY * 3, SensorSpec(period=0.2, drift=0.5)), ONSET_AT_10
    ),
    "one of sd 0.3 drifts 0.2 a second": FusionCase((*HEALTHY * 3, SensorSpec(0.3, drift=0.2)), ONSET_AT_10),
    "two sensors; one jumps by 20": FusionCase((*HEALTHY, SensorSpec(bias=20)), ONSET_AT_10),
    "two sensors; one drifts 0.5 a second": FusionCase((*HEALTHY, SensorSpec(drift=0.5)), ONSET_AT_10),
}

# These were written after the method's constants had been fixed.
HELD_OUT_CASES = {
    "1-D, three sensors; one off by 4 sd for 30 s": FusionCase(
        (SensorSpec(0.5), SensorSpec(0.5), SensorSpec(0.5, bias=-2, fault_duration=30)), ndim=1
    ),
    "3-D, six sensors; one frozen, one noisy": FusionCase(
        (*(SensorSpec(10),) * 4, SensorSpec(10, frozen=True), SensorSpec(5, noise_scale=8)), ndim=3, q=1.0
    ),
    "sixteen sensors; three off by 4, 6 and 10 sd": FusionCase(
        (SensorSpec(2),) * 13 + tuple(SensorSpec(2, bias=bias) for bias in (8, -12, 20))
    ),
    "two groups of three, one at ρ = 0.8; a sensor drifts": FusionCase(
        (*(SensorSpec(2, loading=0.8**0.5),) * 3, SensorSpec(4), SensorSpec(4), SensorSpec(4, drift=-0.5))
    ),
    "10, 2, 1 and 0.5 Hz; the 2 Hz one off by 6 sd": FusionCase(
        (
            SensorSpec(8, 0.1),
            SensorSpec(3, 0.5, 0.03, bias=18),
            SensorSpec(2, 1, 0.47),
            SensorSpec(1, 2, 0.81),
        ),
        seconds=60,
    ),
    "sd 0.01 to 0.05, a quiet target; one off by 0.2": FusionCase(
        (SensorSpec(0.01), SensorSpec(0.02), SensorSpec(0.03, bias=0.2), SensorSpec(0.05)), q=1e-4
    ),
    "sd 100, an agile target, every 4 s; one drifts": FusionCase(
        (*(SensorSpec(100, 4),) * 4, SensorSpec(100, 4, drift=5)), seconds=400, q=25.0
    ),
    "a faulty sensor that is relayed twice": FusionCase(
        (*HEALTHY * 3, SensorSpec(bias=18), *(SensorSpec(copy_of=3),) * 2)
    ),
    "sd 1, 2 and 4 at ρ = 0.7": FusionCase(tuple(SensorSpec(sd, loading=0.7**0.5) for sd in (1, 2, 4))),
    "five sensors; one drifts, and the speed jumps by 10": FusionCase(
        (*(SensorSpec(2),) * 4, SensorSpec(2, drift=0.4)), velocity_jump=10
    ),
}

# Sensors whose oracle is a Gaussian-sum filter, and the standard deviation that scales the last one's fault.
SENSOR_MODELS = {
    "heavy tails": ([create_glint_sensor(3)] * 4, 3),
    "complementary axes": ([gt.sensors.Position(np.diag(v)) for v in ([1, 100], [100, 1])] * 2, 10),
    "ranges only": (list(create_range_sensors().values()), 1),
    "a radar among position sensors": (
        [*[create_position_sensor(3)] * 3, gt.sensors.RangeBearing((-200, 150), [4, 1e-4])],
        2,
    ),
}
FAULTS = {
    "healthy": {},
    "one relayed": {"relayed": True},
    "off by 13 sd": {"bias": 13},
    "by 5 sd": {"bias": 5},
    "by 3 sd": {"bias": 3},
    "drifts 0.1 sd a step": {"drift": 0.1},
}


def compare_with_healthy_only(models, sd, seeds, bias=0, drift=0, relayed=False):
    """Return the RMSE relative to a `GaussianSumFilter` on the healthy, distinct rows; and the NEES."""
    sensors = {f"s{i}": model for i, model in enumerate(models)}
    faulty_name = list(sensors)[-1]
    scores, oracle_scores = [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        state = PRIOR.sample(1, rng)
        onset = rng.integers(5, 21)
        rows, healthy_rows, truth = [], [], []
        for time in range(1, 101):
            state, _ = MOTION.sample(state, np.zeros(1, int), time - 1, time, rng)
            truth.append(state[0])
            for name, sensor in sensors.items():
                z = sensor.sample(state, rng)[0]
                rows.append((time, name, z))
                if name == faulty_name and time >= onset and (bias or drift):
                    z[0] += sd * (bias + drift * (time - onset))
                else:
                    healthy_rows.append(rows[-1])
            if relayed:
                rows.append((time, "relay", z))
        fusion_filter = gt.FusionFilter(
            PRIOR, MOTION, sensors | {"relay": models[-1]} if relayed else sensors
        )
        for results, f, log in (
            (scores, fusion_filter, rows),
            (oracle_scores, gt.GaussianSumFilter(PRIOR, MOTION, sensors), healthy_rows),
        ):
            track = f.run(log, keep_beliefs=False)
            results.append(compute_mse_and_nees(track.means, track.covariances, np.array(truth)))
    scores, oracle_scores = np.mean(scores, axis=0), np.mean(oracle_scores, axis=0)
    return np.sqrt(scores[0] / oracle_scores[0]), scores[1]


def split_by_anchor(dataset, latency=0.0):
    """Return a `uwb` run's rows with a sensor for each anchor, and a function for a filter's RMSE."""
    scenario = gt.load_scenario("uwb").with_values(
        {"sensors.range.latency": latency, "sensors.range.bias": 0}
    )
    start = scenario.start(dataset)
    names = {}
    rows = [
        (time, names.setdefault(tuple(np.round(measurement.position, 3)), f"a{len(names)}"), measurement)
        for time, name, measurement in start.rows
        if name
    ]
    sensors = dict.fromkeys(names.values(), scenario.sensors["range"])

    def compute_rmse(filter_type, log):
        track = filter_type(start.prior, scenario.motion, sensors, time=start.time).run(
            log, keep_beliefs=False
        )
        truth = dataset.truth
        true_positions = np.column_stack(
            [np.interp(track.times, truth.times, truth.values[:, i]) for i in range(2)]
        )
        in_window = (track.times >= dataset.window[0]) & (track.times <= dataset.window[1])
        return np.sqrt(((track.means[:, :2] - true_positions)[in_window] ** 2).sum(axis=1).mean())

    return rows, compute_rmse


def add_anchor_bias(dataset, rows, anchor, bias=1.0):
    """Return `rows` with `bias` on the second half of the ranges of `anchor`, and without those ranges."""
    onset = np.mean(dataset.window)
    mask = [name == anchor and time >= onset for time, name, _ in rows]
    pairs = list(zip(rows, mask, strict=True))
    biased_rows = [
        (t, name, replace(z, z=np.add(z.z, bias)) if is_biased else z) for (t, name, z), is_biased in pairs
    ]
    return biased_rows, [(row[0], None, None) if is_biased else row for row, is_biased in pairs]
