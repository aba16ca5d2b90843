"""Seeds, progress and checkpoints of the particle filters, and the arguments of `baselines.create`."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gmtrack as gt
from gmtrack import baselines
from tests.fusion.helpers import assert_corrupt_checkpoint_is_rejected

MODELS = gt.GaussianMixture.gaussian(0, 1), gt.motion.RandomWalk(1, 1), {"a": gt.sensors.Position(2)}
ROWS = [(1, "a", 1.0), (2, "a", 2.0)]
RUNNERS = {
    "ParticleFilter": lambda seed: baselines.ParticleFilter(*MODELS, particles=50, seed=seed).run(ROWS),
    "create": lambda seed: baselines.create("particle", *MODELS, particles=50, seed=seed).run(ROWS),
    "particle_reference": lambda seed: baselines.particle_reference(*MODELS, ROWS, particles=50, seed=seed),
}


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize(
    "create_generator",
    [partial(np.random.default_rng, 1), lambda: np.random.Generator(np.random.Philox(key=1))],
    ids=["from seed", "from key"],
)
def test_generator_seed_determines_result(name, create_generator):
    run, rng = RUNNERS[name], create_generator()
    expected = run(rng).means
    assert_array_equal(run(create_generator()).means, expected)
    assert not np.array_equal(run(rng).means, expected)


def test_filter_does_not_share_state_with_generator_seed():
    rng = np.random.default_rng(1)
    tracker = baselines.ParticleFilter(*MODELS, particles=50, seed=rng)
    rng.random(10)
    generator_state = rng.bit_generator.state
    assert_array_equal(tracker.run(ROWS).means, RUNNERS["ParticleFilter"](np.random.default_rng(1)).means)
    assert rng.bit_generator.state == generator_state


def test_reference_progress_reports_every_replicate(capsys):
    run = partial(baselines.particle_reference, *MODELS, ROWS, particles=50, replicates=3)
    calls = []
    assert_array_equal(run(progress=lambda *counts: calls.append(counts)).means, run().means)
    assert calls == [(1, 3), (2, 3), (3, 3)]
    assert not capsys.readouterr().err
    run(progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(("log_likelihood_sd", "suffix"), [(0.1, ">"), (2.0, ", may be biased>")])
def test_reference_repr_shows_length_and_error(log_likelihood_sd, suffix):
    arrays = np.arange(3.0), np.zeros((3, 1)), np.full((3, 1, 1), 4.0), np.full((3, 1), 0.1)
    reference = baselines.ParticleReference(*arrays, log_likelihood_sd)
    assert repr(reference) == f"<ParticleReference: 3 times, error 0.05 sd{suffix}"


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["particles"], {}, "not a saved filter .*log_weights"),
        (["particles", "states"], [[0.0, 0.0]] * 50, r"states must have shape \(50, 1\), got \(50, 2\)"),
        (["particles", "states", 0, 0], float("nan"), "states must be finite"),
        (["particles", "modes", 0], 1, "modes must be integers from 0 to 0, got 1"),
        (["particles", "log_weights"], [0.0] * 10, "10 particles, but this filter has 50"),
        (["particles", "log_weights", 0], 5.0, "log_weights must be normalized"),
        (["particles", "generator"], None, "generator must be the state of a numpy PCG64"),
        (["particles", "generator", "state", "state"], -1, "generator must be"),
    ],
)
def test_corrupt_checkpoint_is_rejected_and_filter_is_unchanged(keys, value, message, tmp_path):
    tracker = baselines.ParticleFilter(*MODELS, particles=50)
    tracker.step(1, {"a": 1.0})
    assert_corrupt_checkpoint_is_rejected(tracker, tmp_path, keys, value, message)
    expected = baselines.ParticleFilter(*MODELS, particles=50).run(ROWS).means[-1]
    assert_array_equal(tracker.run(ROWS[1:]).means[-1], expected)


@pytest.mark.parametrize("option", [{"seed": 0}, {"particles": 50}], ids=["seed", "particles"])
@pytest.mark.parametrize("name", [name for name in baselines.NAMES if name != "particle"])
def test_create_rejects_unused_argument(name, option):
    with pytest.raises(ValueError, match=f"the '{name}' baseline takes no {next(iter(option))}"):
        baselines.create(name, *MODELS, **option)


def test_create_passes_arguments_and_defaults_to_particle_filter():
    for options in ({}, {"time": 0.5, "seed": 3, "particles": 20}):
        expected = baselines.ParticleFilter(*MODELS, **options).run(ROWS)
        assert_array_equal(baselines.create("particle", *MODELS, **options).run(ROWS).means, expected.means)
