"""Default fusion against an oracle, and the correlations and faults that it learns."""

import os

import numpy as np
import pytest

import gmtrack as gt
from tests.fusion import cases
from tests.fusion.cases import HARD_CASES, HEALTHY, SENSOR_MODELS, SYNCHRONOUS_CASES, stagger_sensors
from tests.fusion.helpers import (
    MOTION,
    PRIOR,
    compute_rmse,
    create_glint_sensor,
    create_position_sensor,
    simulate_log,
)
from tests.fusion.simulation import FusionCase, SensorSpec, compare_with_oracle, compute_mse_and_nees

SEEDS = range(12)


@pytest.mark.parametrize("name", SYNCHRONOUS_CASES)
def test_rmse_and_nees_are_near_oracle(name):
    ratio, nees, oracle_nees, _ = compare_with_oracle(SYNCHRONOUS_CASES[name], SEEDS)
    assert ratio < 1.06
    assert 0.8 < nees / oracle_nees < 1.2


@pytest.mark.parametrize("offset", [1e-3, None])
@pytest.mark.parametrize("name", ["three are copies", "three at ρ = 0.9", "one off by 3 sd", "one is frozen"])
def test_staggered_timestamps_are_near_oracle(name, offset):
    ratio, nees, oracle_nees, _ = compare_with_oracle(
        stagger_sensors(SYNCHRONOUS_CASES[name], offset), range(6)
    )
    assert ratio < 1.1
    assert nees / oracle_nees < 1.25


@pytest.mark.parametrize("name", list(HARD_CASES)[:-1])
def test_fast_or_precise_faulty_sensor_does_not_outvote_healthy_sensors(name):
    ratio, nees, _, _ = compare_with_oracle(HARD_CASES[name], SEEDS)
    assert ratio < 1.2
    assert nees < 2.2


def test_late_detected_fault_is_removed_from_belief():
    _, nees, _, tracks = compare_with_oracle(HARD_CASES["one of sd 0.3 drifts 0.2 a second"], range(8))
    assert nees < 2.03
    assert all((track.components_before >= track.components_after).all() for track in tracks)


def test_drift_in_one_of_two_sensors_ends_in_conflict():
    _, nees, _, tracks = compare_with_oracle(HARD_CASES["two sensors; one drifts 0.5 a second"], SEEDS)
    assert nees < 2
    assert np.mean([track.conflict[-1] for track in tracks]) > 0.9


@pytest.mark.parametrize("fault", ["one relayed", "by 5 sd"])
@pytest.mark.parametrize("name", SENSOR_MODELS)
def test_other_sensor_models_are_near_filter_on_healthy_rows(name, fault):
    ratio, nees = cases.compare_with_healthy_only(*SENSOR_MODELS[name], range(5), **cases.FAULTS[fault])
    assert ratio < 1.12
    assert nees < 1.3


def test_false_exclusion_rate_is_low():
    case = FusionCase(HEALTHY * 4, seconds=3000)
    track = case.create_filter().run(case.simulate(0)[0], keep_beliefs=False)
    assert track.excluded.mean(axis=0).max() < 0.01
    assert track.effective_sensors.mean() > 3.9
    assert track.conflict.mean() < 0.005


@pytest.mark.parametrize("rho", [0.5, 0.85, 0.95])
def test_learned_correlation_gives_closed_form_power(rho):
    case = FusionCase(HEALTHY + (SensorSpec(loading=rho**0.5),) * 3, seconds=400)
    f = case.create_filter()
    track = f.run(case.simulate(0)[0], keep_beliefs=False)
    expected = np.eye(4)
    expected[1:, 1:] = rho + (1 - rho) * np.eye(3)
    np.testing.assert_allclose(f.correlations, expected)
    # n sensors with correlation ρ are equivalent to n / (1 + (n − 1) ρ) independent ones.
    assert np.median(track.effective_sensors) == pytest.approx(1 + 3 / (1 + 2 * rho), rel=0.01)


def test_shorter_memory_forgets_ended_correlation_sooner():
    case = FusionCase((SensorSpec(loading=0.5**0.5),) * 2, seconds=300)
    rows, _, truth = case.simulate(0)
    rng = np.random.default_rng(0)
    rows = [(t, name, z if t < 200 else truth[int(t) - 1, :2] + rng.normal(0, 3, 2)) for t, name, z in rows]
    short_memory, long_memory = (
        case.create_filter(memory=memory).run(rows).correlations[:, 0, 1] for memory in (20, 1e12)
    )
    assert long_memory[150:200].min() == 0.5
    assert short_memory[220:].mean() < long_memory[220:].mean() - 0.1


def test_many_independent_sensors_give_few_false_correlations():
    case = FusionCase(HEALTHY * 16, seconds=40)
    tracks = [case.create_filter().run(case.simulate(seed)[0], keep_beliefs=False) for seed in range(4)]
    assert np.mean([track.effective_sensors for track in tracks]) > 15


def test_autocorrelated_errors_are_not_detected_as_faults_or_correlations():
    case = FusionCase(HEALTHY * 4, seconds=300)
    excluded, errors = [], []
    for seed in range(4):
        rows, _, truth = case.simulate(seed)
        rng = np.random.default_rng(seed + 100)
        slow_errors = rng.normal(size=(4, 2))
        for k, (time, name, z) in enumerate(rows):
            slow_errors[k % 4] = 0.95 * slow_errors[k % 4] + (1 - 0.95**2) ** 0.5 * rng.normal(size=2)
            position = truth[k // 4, :2]
            rows[k] = time, name, position + 0.5**0.5 * (z - position + 3 * slow_errors[k % 4])
        tracks = [
            case.create_filter(filter_type).run(rows, False)
            for filter_type in (gt.FusionFilter, gt.GaussianSumFilter)
        ]
        excluded.append(tracks[0].excluded.mean())
        errors.append([compute_rmse(track, truth) for track in tracks])
    fusion_rmse, bayes_rmse = np.mean(errors, axis=0)
    assert np.mean(excluded) < 0.12
    assert fusion_rmse < 1.15 * bayes_rmse


@pytest.mark.parametrize("fault", [{"bias": 15}, {"frozen": True}, {"noise_scale": 8}])
def test_recovered_sensor_is_included_again(fault):
    case = FusionCase((*HEALTHY * 3, SensorSpec(**fault, fault_duration=30)), onset=(20, 20), seconds=80)
    _, _, _, tracks = compare_with_oracle(case, range(6))
    probabilities = np.mean([track.fault_probabilities for track in tracks], axis=0)
    assert probabilities[22:48, 3].mean() > 0.85
    assert probabilities[53:, 3].mean() < 0.05
    assert probabilities[:, :3].mean() < 0.03


def test_bias_within_noise_is_not_excluded():
    case = FusionCase((*HEALTHY * 3, SensorSpec(bias=1.5)), seconds=600)
    assert np.mean([track.excluded[:, 3] for track in compare_with_oracle(case, range(3))[3]]) < 0.1


def test_single_outlier_excludes_at_most_two_measurements():
    case = FusionCase(HEALTHY * 4, seconds=40)
    for seed in range(6):
        rows = [(t, name, z + 25 * (name == "s00" and t == 20)) for t, name, z in case.simulate(seed)[0]]
        assert np.flatnonzero(case.create_filter().run(rows).excluded[15:25, 0]).tolist() in ([4], [4, 5])


@pytest.mark.parametrize("true_model", ["light", "heavy", "wide"])
def test_true_candidate_model_gets_weight_and_measurement_counts_once(true_model):
    models = {
        "light": create_position_sensor(3),
        "heavy": create_glint_sensor(3),
        "wide": create_position_sensor(12),
    }
    rows, truth = simulate_log({true_model: models[true_model]}, steps=150)
    track = gt.FusionFilter(PRIOR, MOTION, models).run((t, name, z) for t, _, z in rows for name in models)
    oracle_track = gt.GaussianSumFilter(PRIOR, MOTION, models).run(rows)
    assert track.weights[75:, list(models).index(true_model)].mean() > 0.9
    assert track.effective_sensors.max() == pytest.approx(1)
    assert compute_rmse(track, truth) < 1.05 * compute_rmse(oracle_track, truth)


def test_delayed_copy_adds_no_information():
    case = FusionCase(HEALTHY * 3, seconds=30)
    rows = [row for row in case.simulate(0)[0] if row[1] != "s02"]
    delayed_rows = [(time + 1e-6, "s02", z) for time, name, z in rows if name == "s01"]
    f = case.create_filter()
    track = f.run(sorted(rows + delayed_rows, key=lambda row: row[0]))
    np.testing.assert_allclose(track.means[::2], case.create_filter().run(rows).means, atol=1e-3)
    assert f.correlations[1, 2] == 1


def test_equal_coarse_values_at_different_times_are_not_copies():
    f = FusionCase(HEALTHY * 2).create_filter()
    assert f.run([(1, "s00", [2, 3]), (1.5, "s01", [2, 3])]).effective_sensors.min() > 0.5


def test_equal_values_of_different_quantities_are_not_copies():
    axes = {name: gt.sensors.Linear([np.eye(4)[axis]], 1.0) for axis, name in enumerate("xy")}
    track = gt.FusionFilter(PRIOR, MOTION, axes).run([(1, "x", 1.2345678), (1, "y", 1.2345678)])
    assert track.effective_sensors == pytest.approx([2])


def test_smoother_with_healthy_sensors_equals_bayes_smoother():
    case = FusionCase(HEALTHY * 3, seconds=15)
    rows = case.simulate(1)[0]
    fused, bayes = (
        case.create_filter(pool="bayes").smooth(rows),
        case.create_filter(gt.GaussianSumFilter).smooth(rows),
    )
    np.testing.assert_allclose(fused.means, bayes.means, atol=1e-8)
    np.testing.assert_allclose(fused.covariances, bayes.covariances, atol=1e-8)


@pytest.mark.parametrize("name", ["three are copies", "one off by 2 sd", "one drifts 0.1 sd a step"])
def test_smoother_is_near_smoother_on_healthy_rows(name):
    case = SYNCHRONOUS_CASES[name]
    scores, oracle_scores = [], []
    for seed in range(8):
        rows, is_healthy, truth = case.simulate(seed)
        oracle_track = case.create_filter(gt.GaussianSumFilter).smooth(
            [row for row, is_used in zip(rows, is_healthy, strict=True) if is_used]
        )
        track = case.create_filter().smooth(rows)
        scores.append(compute_mse_and_nees(track.means, track.covariances, truth))
        oracle_scores.append(compute_mse_and_nees(oracle_track.means, oracle_track.covariances, truth))
    scores, oracle_scores = np.mean(scores, axis=0), np.mean(oracle_scores, axis=0)
    assert scores[0] < 1.08**2 * oracle_scores[0]
    assert scores[1] < 1.25


def test_smoother_keeps_both_hypotheses_of_conflict():
    case = HARD_CASES["two sensors; one drifts 0.5 a second"]
    results = []
    for seed in range(8):
        rows, _, truth = case.simulate(seed)
        track = case.create_filter().smooth(rows)
        results.append(
            (compute_mse_and_nees(track.means, track.covariances, truth)[1], track.conflict[-20:].mean())
        )
    nees, conflict_fraction = np.mean(results, axis=0)
    assert nees < 2
    assert conflict_fraction > 0.8


def test_learned_correlations_survive_restore_and_late_data(tmp_path):
    case = SYNCHRONOUS_CASES["three at ρ = 0.9"]
    rows = case.simulate(0)[0]
    reference, original, restored = (case.create_filter() for _ in range(3))
    reference.run(rows)
    original.run(rows[:200])
    original.save(tmp_path / "filter.json")
    restored.restore(tmp_path / "filter.json")
    for time, name, z in [*rows[200:300], *rows[304:], *rows[300:304]]:
        restored.step(time, {name: z})
    assert restored.correlations[1, 2] > 0.8
    np.testing.assert_array_equal(restored.correlations, reference.correlations)
    np.testing.assert_array_equal(restored.belief.means, reference.belief.means)


@pytest.mark.skipif("GMTRACK_DATA" not in os.environ, reason="needs the public logs")
def test_biased_anchor_in_real_log_is_near_filter_without_it():
    dataset = gt.load_scenario("uwb").datasets()[2]
    rows, compute_log_rmse = cases.split_by_anchor(dataset)
    biased_rows, healthy_rows = cases.add_anchor_bias(dataset, rows, "a0")
    assert compute_log_rmse(gt.FusionFilter, rows) < 1.05 * compute_log_rmse(gt.GaussianSumFilter, rows)
    assert compute_log_rmse(gt.FusionFilter, biased_rows) < 1.25 * compute_log_rmse(
        gt.GaussianSumFilter, healthy_rows
    )
