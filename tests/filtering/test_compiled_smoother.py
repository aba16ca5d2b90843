"""The compiled smoother equals the Python one, which test_oracles.py checks against enumeration."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack._kernels.filtering.smoothing import merge_by_origin
from gmtrack.filtering import gaussian_sum, program
from gmtrack.inference import Observer
from gmtrack.mixture import MixtureBatch

G = gt.GaussianMixture
GLINT_NOISE = G([0.8, 0.2], np.zeros((2, 2)), [np.eye(2), 30 * np.eye(2)])
PRIOR = G.gaussian([30, 10, 1, 0], 4.0)
MIXTURE_MOTION = gt.motion.ConstantVelocity(2, [0.1, 3.0], [0.9, 0.1])


def propagate(states):
    return states + 0.3 * np.column_stack([states[:, 2:], np.sin(states[:, :2])])


CASES = {
    "exact": (gt.motion.ConstantVelocity(2, 1), {"a": gt.sensors.Position(GLINT_NOISE)}, None),
    "reduced within a step": (
        MIXTURE_MOTION,
        dict.fromkeys("abcde", gt.sensors.Position(GLINT_NOISE)),
        gt.reducers.CTD(8),
    ),
    "pruned": (MIXTURE_MOTION, {"a": gt.sensors.Position(GLINT_NOISE)}, gt.reducers.Prune(3)),
    "split": (
        MIXTURE_MOTION,
        {"a": gt.sensors.RangeBearing([25, 10], np.diag([0.1, 0.01]))},
        gt.reducers.CTD(4),
    ),
    "several steps in Python": (
        gt.motion.Nonlinear(propagate, 0.01 * np.eye(4), vectorized=True, dt=0.5),
        {"a": gt.sensors.Position(GLINT_NOISE)},
        gt.reducers.Runnalls(4),
    ),
}


@pytest.mark.parametrize("chunk_entry_count", [100, 40_000])
@pytest.mark.parametrize("case", CASES)
def test_compiled_smoother_equals_python_smoother(case, chunk_entry_count, monkeypatch, rng):
    motion, sensors, reducer = CASES[case]
    rows = [
        (t, name, sensors[name].sample(PRIOR.means, rng)[0]) for t in (0, 1, 2, 4, 5, 6) for name in sensors
    ]
    rows.append((3, None, None))
    tracker = gt.GaussianSumFilter(PRIOR, motion, sensors, reducer)
    with monkeypatch.context() as patch:
        patch.setattr(program, "_CHUNK_ENTRY_COUNT", chunk_entry_count)
        patch.setattr(gaussian_sum, "Smoother", None)
        compiled = tracker.smooth(rows)
    recorded = tracker.with_observer(Observer()).smooth(rows)
    for name in (
        "times",
        "log_likelihoods",
        "nis",
        "components_before",
        "components_after",
        "reduction_loss",
    ):
        np.testing.assert_allclose(getattr(compiled, name), getattr(recorded, name), rtol=1e-12)
    for actual, expected in zip(compiled.beliefs, recorded.beliefs, strict=True):
        for name in ("weights", "means", "covariances"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-12)


def test_merge_by_origin_fills_in_uninitialized_bounds():
    """The backward pass allocates them on the stack, and the alignment of angles reads them."""
    bounds = np.array([-(10**12), 10**12])
    batch = MixtureBatch.from_mixtures([gt.GaussianMixture([1, 1], [3.0, -3.0], [1, 1])]).number_components()
    merged = batch.with_arrays(merge_by_origin(batch._packed, bounds, 1, True), bounds)
    assert bounds.tolist() == [0, 2]
    assert np.ptp(merged.means) == pytest.approx(2 * np.pi - 6)
