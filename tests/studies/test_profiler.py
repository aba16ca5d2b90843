"""What a study measures of each reduction in a batch."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.mixture import MixtureBatch
from gmtrack.studies.single_target.profiler import compute_reduction_losses
from tests.support import create_random_mixture


def join_modes(parts, weights):
    """Return one mixture with a motion mode for each of `parts`, which have these `weights`."""
    return gt.GaussianMixture(
        np.concatenate([weight * part.weights for weight, part in zip(weights, parts, strict=True)]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.covariances for part in parts]),
        modes=np.repeat(range(len(parts)), [len(part) for part in parts]),
    )


def test_gaussian_losses_match_closed_form_across_angle_wrap():
    before = gt.GaussianMixture([1, 1], [3.1, 3.1], [0.01, 0.01], angles=[0])
    after = gt.GaussianMixture([1], [3.3 - 2 * np.pi], [0.01], angles=[0])
    ise = (1 - np.exp(-1)) / np.sqrt(np.pi * 0.01)
    np.testing.assert_allclose(
        compute_reduction_losses(MixtureBatch.from_mixtures([before]), MixtureBatch.from_mixtures([after])),
        [[ise], [2.0]],
    )


@pytest.mark.parametrize("singular", [False, True])
def test_losses_are_summed_over_modes_of_any_size(singular, rng):
    projection = np.diag([1.0, 1.0, 0.0 if singular else 1.0])
    sizes = [(9, 2), (4, 3), (3, 3)]
    before = [gt.algebra.affine(create_random_mixture(count, 3, rng), projection) for count, _ in sizes]
    after = [gt.reducers.Runnalls(order)(p) for p, (_, order) in zip(before, sizes, strict=True)]
    expected = sum(
        np.array([gt.divergences.ise(p, q), gt.divergences.kl(p, q)])
        for p, q in zip(before, after, strict=True)
    )
    batches = (
        MixtureBatch.from_mixtures([join_modes(parts, [5, 1, 2]), join_modes(parts[::-1], [1, 1, 1])])
        for parts in (before, after)
    )
    np.testing.assert_allclose(
        compute_reduction_losses(*batches), np.column_stack([expected, expected]), rtol=1e-6
    )
