"""The oracle of a scenario equals independently written filters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gmtrack as gt
from gmtrack.baselines.oracle import Oracle, SharedSource
from gmtrack.scenario.oracle import build_oracle
from tests.fusion.simulation import FusionCase, SensorSpec


def create_sensor_table(sd=3.0, **simulate):
    return {"kind": "position", "noise": {"sd": sd}, "simulate": simulate}


def create_shared_noise_table(correlation):
    return {"source": "air", "correlation": correlation}


def create_scenario(sensors, **values):
    tables = {f"s{index:02}": table for index, table in enumerate(sensors)}
    return gt.load_scenario("relay").with_values({"sensors": tables, "simulation.steps": 20} | values)


def run_scenario_oracle(scenario, dataset):
    start = scenario.start(dataset)
    return build_oracle(scenario, start, None).run(start.rows)


@pytest.mark.parametrize("phase", [0.0, 0.25])
@pytest.mark.parametrize("seed", range(3))
def test_oracle_equals_kalman_filter_with_known_correlations_copies_and_faults(phase, seed):
    scenario = create_scenario(
        [
            create_sensor_table(shared_noise=create_shared_noise_table(0.81)),
            create_sensor_table(1.0, shared_noise=create_shared_noise_table(-0.25), phase=phase),
            create_sensor_table(
                2.0,
                shared_noise=create_shared_noise_table(0.49),
                phase=2 * phase,
                faults=[{"start": 5, "end": 9, "drift": 2}],
            ),
            create_sensor_table(copy_of="s00", phase=3 * phase),
            create_sensor_table(faults=[{"dropout": 0.3}, {"start": 15, "frozen": True}]),
        ]
    )
    dataset = scenario.simulate(seed)
    rows = [(time, name or "s03", z) for time, name, z in dataset]
    ignored = {"s02": (5, 9), "s03": (0, 99), "s04": (15, 99)}
    is_healthy = [
        not (name in ignored and ignored[name][0] <= time <= ignored[name][1]) for time, name, _ in rows
    ]
    case = FusionCase(
        (
            SensorSpec(loading=0.9),
            SensorSpec(1.0, loading=-0.5),
            SensorSpec(2.0, loading=0.7),
            SensorSpec(),
            SensorSpec(),
        )
    )
    means, covariances = case.run_oracle(rows, is_healthy)
    track = run_scenario_oracle(scenario, dataset)
    assert_allclose(track.means, means, atol=1e-9)
    assert_allclose(track.covariances, covariances, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tailed_shared_noise_matches_joint_density(seed):
    noise = [{"weight": 0.7, "sd": 1.0}, {"weight": 0.3, "sd": 5.0}]
    sensor_table = {
        "kind": "position",
        "noise": {"sd": 9.0},
        "simulate": {"noise": noise, "shared_noise": create_shared_noise_table(0.8)},
    }
    walk = {"kind": "random-walk", "ndim": 1, "q": 1.0}
    scenario = create_scenario(
        [sensor_table, sensor_table], **{"motion": walk, "prior": {"sd": 2.0}, "simulation.steps": 1}
    )
    dataset = scenario.simulate(seed)
    x = np.linspace(-30, 30, 6001)
    residuals = np.ravel([z for _, _, z in dataset]) - x[:, None]
    density = stats.norm.pdf(x, scale=5**0.5) * sum(
        u * v * stats.multivariate_normal.pdf(residuals, cov=[[a * a, 0.8 * a * b], [0.8 * a * b, b * b]])
        for u, a in ((0.7, 1), (0.3, 5))
        for v, b in ((0.7, 1), (0.3, 5))
    )
    track = run_scenario_oracle(scenario, dataset)
    assert_allclose(track.beliefs[0].pdf(x), density / (0.01 * density.sum()), atol=1e-9)
    assert track.log_likelihoods[0] == pytest.approx(np.log(0.01 * density.sum()))


def test_fully_correlated_sensors_count_once():
    scenario = create_scenario([create_sensor_table(shared_noise=create_shared_noise_table(1.0))] * 3)
    dataset = scenario.simulate()
    single_sensor_log = gt.Dataset([row for row in dataset if row[1] == "s00"])
    expected = scenario.with_values({"filter.fusion": "bayes"}).run(single_sensor_log).track
    assert_allclose(run_scenario_oracle(scenario, dataset).means, expected.means, atol=1e-6)


def test_oracle_is_consistent_and_unranked_in_study():
    radar = {"kind": "range-bearing", "position": [0, -500], "noise": {"sd": [3, 0.006]}}
    sensors = [create_sensor_table(shared_noise=create_shared_noise_table(0.9))] * 2 + [
        radar | {"simulate": {"shared_noise": create_shared_noise_table(0.9)}}
    ]
    study = gt.compare(
        create_scenario(sensors, **{"simulation.motion": {"kind": "constant-velocity", "ndim": 2, "q": 0.5}}),
        fusion=["symmetric-kl:memory=0", "bayes"],
        baselines="oracle:order=1",
        runs=20,
        costly=(),
        workers=1,
    )
    oracle = study.summary.iloc[-1]
    assert oracle.nees == pytest.approx(1, abs=0.15)
    assert oracle.rmse == study.summary.rmse.min()
    assert oracle.verdict == "yardstick"
    assert "best" in set(study.summary.verdict)


@pytest.mark.parametrize(
    ("baseline", "sensors", "message"),
    [
        (
            "oracle",
            [
                create_sensor_table(shared_noise=create_shared_noise_table(0.5)),
                create_sensor_table(shared_noise=create_shared_noise_table(0.5), phase=1.5),
            ],
            "within a step",
        ),
        ("oracle:particles=5", [create_sensor_table()], "unknown option 'particles'"),
        ("kf:particles=5", [create_sensor_table()], "unknown option 'particles'"),
    ],
)
def test_unsupported_baseline_option_is_rejected(baseline, sensors, message):
    with pytest.raises(ValueError, match=message):
        gt.compare(create_scenario(sensors), baselines=baseline)


def test_reduction_loss_includes_reductions_within_step():
    noise = gt.GaussianMixture([3, 2, 1], [0, 2, -3], [1, 2, 9])
    sensors = {name: gt.sensors.Position(noise) for name in "abcdef"}
    models = gt.GaussianMixture.gaussian(0, 9), gt.motion.RandomWalk(1, 1), sensors, gt.reducers.CTD(2)
    rows = [(1, name, float(z)) for z, name in enumerate(sensors)]
    expected = gt.GaussianSumFilter(*models).run(rows).reduction_loss
    assert_allclose(gt.baselines.Oracle(*models).run(rows).reduction_loss, expected)


def test_control_change_causes_no_mode_switch():
    modes = [gt.motion.Unicycle(q, 1e-3) for q in (0.01, 1.0)]
    motion = gt.motion.Switching(modes, [[0.9, 0.1], [0.3, 0.7]], [1, 0])
    models = gt.GaussianMixture.gaussian([0, 0, 0], 0.01), motion, {"a": gt.sensors.Position([1, 1])}
    oracle = Oracle(*models, shared=[SharedSource({"a": 0.5}, np.ones(1))])
    belief = oracle.step(1, control=gt.Controls([0.3, 0.6, 1], [[1, 0]] * 3))
    assert belief.weights[belief.modes == 1].sum() == pytest.approx(0.1)
