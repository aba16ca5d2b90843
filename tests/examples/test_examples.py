"""The examples, at a small size."""

from importlib import import_module

import numpy as np
import pytest

import gmtrack as gt
from examples import belief_propagation


def import_sklearn_example(name):
    pytest.importorskip("sklearn")
    return import_module(f"examples.{name}")


def test_exact_messages_match_grid_integration(rng):
    potentials = [gt.GaussianMixture([1, 2], rng.uniform(-4, 4, 2), [1, 1]) for _ in range(4)]
    x = belief_propagation.GRID
    step = belief_propagation.STEP
    edges = belief_propagation.EDGES
    messages = dict.fromkeys(edges, np.ones_like(x))

    def multiply_messages(node, excluded=None):
        return potentials[node].pdf(x) * np.prod(
            [messages[k, j] for k, j in edges if j == node and k != excluded], axis=0
        )

    for beliefs, _ in belief_propagation.propagate_beliefs(potentials, lambda message: message):
        messages = {
            (i, j): edge.pdf(x[:, None] - x) @ multiply_messages(i, j) for (i, j), edge in edges.items()
        }
        for node, belief in enumerate(beliefs):
            np.testing.assert_allclose(
                belief.pdf(x), multiply_messages(node) / multiply_messages(node).sum() / step, atol=1e-10
            )


def test_reduced_messages_bound_belief_size_and_error(tmp_path):
    table = belief_propagation.run_trials(trial_count=3)
    assert table.loc[("exact", 3), "components"] == 16_384
    assert table.loc[("kl", 3), "components"] == 128
    assert 0 < table.loc[("kl", 3), "ise"] < 1e-4
    belief_propagation.plot_results(table).savefig(tmp_path / "figure.png")


def test_reduced_pool_has_lower_ise_than_one_shard(tmp_path):
    example = import_sklearn_example("split_and_conquer")
    table, last_estimates = example.run_trials(trial_count=2, sample_count=4000)
    means = table.groupby("method").mean()
    assert means.loc[["pooled shards", "pooled and reduced"], "components"].tolist() == [40, 5]
    assert means.loc["pooled and reduced", "ise"] < 0.5 * means.loc["one shard", "ise"]
    example.plot_results(table, last_estimates).savefig(tmp_path / "figure.png")


def test_prototypes_classify_digits(tmp_path):
    example = import_sklearn_example("class_prototypes")
    table, prototypes = example.cross_validate(image_count=120, fold_count=2)
    assert table["accuracy"].min() > 0.7
    assert {len(prototype) for row in prototypes.values() for prototype in row} == {10}
    example.plot_prototypes(prototypes).savefig(tmp_path / "figure.png")
