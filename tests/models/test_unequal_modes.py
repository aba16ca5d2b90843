"""Switching between modes of different dimension, and the IMM on nonlinear models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import gmtrack as gt
from gmtrack import motion, sensors

G = gt.GaussianMixture
SWITCH = [[0.9, 0.1], [0.2, 0.8]]
CV = motion.ConstantVelocity(1, 0.1)
CA = motion.ConstantAcceleration(1, 0.5)


@pytest.mark.parametrize("entry", [None, 2.0])
@pytest.mark.parametrize("filter_type", [gt.GaussianSumFilter, gt.baselines.IMM])
def test_shorter_mode_matches_manual_padding(filter_type, entry):
    F = block_diag([[1, 1], [0, 1]], 0)
    Q = block_diag(0.1 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]]), entry or 0)
    log = gt.Dataset.from_arrays(range(1, 13), {"a": np.maximum(np.arange(12) - 5, 0) ** 2})
    actual, expected = (
        filter_type(G.gaussian([0, 0, 0], 1), model, {"a": sensors.Position(1)}).run(log)
        for model in (
            motion.Switching([CV, CA], SWITCH, entry=entry),
            motion.Switching([motion.Linear(F, Q), CA], SWITCH),
        )
    )
    assert actual.state_names == ("x", "vx", "ax")
    assert actual.mode_probabilities[-1, 1] > 0.6
    assert_allclose(actual.means, expected.means, atol=1e-6)


def test_imm_over_equal_modes_matches_ekf(rng):
    robot = motion.Unicycle(0.01, 0.001)
    landmark = {"a": sensors.Landmark([5, 5], [0.1, 0.01])}
    control = gt.Controls(range(1, 21), [[1, 0.5]] * 20)
    state = np.array([[0.0, 0.0, 3.0]])
    rows = []
    for time in range(1, 21):
        state, _ = robot.sample(state, np.zeros(1, int), time - 1, time, rng, control)
        rows.append((time, "a", landmark["a"].sample(state, rng)[0]))
    prior = G.gaussian([0, 0, 3], 0.01)
    imm = gt.baselines.IMM(prior, motion.Switching([robot, robot], SWITCH), landmark).run(
        rows, control=control
    )
    ekf = gt.baselines.EKF(prior, robot, landmark).run(rows, control=control)
    assert_allclose(imm.means, ekf.means, atol=1e-6)
    assert_allclose(imm.log_likelihoods, ekf.log_likelihoods, atol=1e-6)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([motion.ConstantAcceleration(2, 1), motion.CoordinatedTurn(1, q_rate=1)], {}, "a prefix of one"),
        ([CV, motion.ConstantVelocity(2, 1)], {}, "a prefix of one"),
        ([motion.Linear(1, 1), CV], {}, "a prefix of one"),
        ([motion.Unicycle(1, 1), motion.Unicycle(1, 1, gt.Unknown(1))], {}, "a prefix of one"),
        ([CV, CV], {"entry": 1}, r"each of 0 missing states, got \[1.\]"),
    ],
)
def test_incompatible_mode_states_are_rejected(models, options, message):
    with pytest.raises(ValueError, match=message):
        motion.Switching(models, SWITCH, **options)


@pytest.mark.parametrize("z", [[1e5, 0.002], [1.1e5, 0.0]], ids=["inlier", "outlier"])
def test_first_imm_step_matches_bayes_for_coarse_range_and_fine_bearing(z):
    modes = motion.Switching([motion.ConstantVelocity(2, q) for q in (1, 900)], SWITCH)
    prior = G.gaussian([1e5, 0, 0, 0], [1e4, 1e2, 1, 1])
    radar = {"a": sensors.RangeBearing([0, 0], [1e4, 1e-6])}
    imm = gt.baselines.IMM(prior, modes, radar).run([(1, "a", z)])
    exact = gt.GaussianSumFilter(prior, modes, radar, None).run([(1, "a", z)])
    assert_allclose(imm.log_likelihoods, exact.log_likelihoods)
    assert_allclose(imm.mode_probabilities, exact.mode_probabilities, atol=1e-12)
