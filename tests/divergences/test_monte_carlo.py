"""The seed of the Monte Carlo estimate of the KL divergence."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.divergences import kl, symmetric_kl

P = gt.GaussianMixture.gaussian(0, 1)
Q = gt.GaussianMixture.gaussian(2, 1)


@pytest.mark.parametrize("divergence", [kl, symmetric_kl])
@pytest.mark.parametrize("create_seed", [int, np.random.default_rng])
def test_seed_is_an_integer_or_a_generator(divergence, create_seed):
    first, repeated, other = (divergence(P, Q, "monte-carlo", seed=create_seed(seed)) for seed in (7, 7, 8))
    assert first == repeated != other
    assert first == pytest.approx(2.0, abs=0.05)
