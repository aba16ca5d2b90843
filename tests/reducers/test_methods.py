"""Each reducer other than CTD implements its published method."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.divergences import ise
from tests.peers.record import load_cases
from tests.reducers import textbook
from tests.reducers.textbook import CROUSE_MIXTURE, assert_same_components, create_mixture, get_components
from tests.support import create_random_mixture


@pytest.mark.parametrize("dim", [1, 2, 4])
@pytest.mark.parametrize(
    "name", ["runnalls", "salmond", "west", "williams", "wasserstein", "wasserstein_weighted"]
)
def test_greedy_reducer_matches_textbook(name, dim, rng):
    for component_count, order in [(13, 4), (9, 1), (7, 6)]:
        p = create_random_mixture(component_count, dim, rng)
        assert_same_components(
            gt.reducers.create(name, order)(p), getattr(textbook, f"reduce_by_{name}")(p, order), 1e-8
        )


def test_only_weighted_wasserstein_merges_light_component_first():
    p = gt.GaussianMixture([0.499, 0.499, 0.002], [0, 1, 5], [1, 1, 1])
    assert np.sort(gt.reducers.Wasserstein(2)(p).weights) == pytest.approx([0.002, 0.998])
    assert np.sort(gt.reducers.WeightedWasserstein(2)(p).weights) == pytest.approx([0.499, 0.501])


def test_williams_deletes_light_outlier():
    p = gt.GaussianMixture([0.6, 0.39, 0.01], [0, 10, 100], [1, 1, 1])
    assert_same_components(gt.reducers.Williams(2)(p), gt.GaussianMixture([0.6, 0.39], [0, 10], [1, 1]))


@pytest.mark.parametrize(("name", "peer"), [("runnalls", "pyest"), ("west", "nrl-tracker")])
def test_reducer_matches_recorded_peer_output(name, peer):
    cases = load_cases(peer)
    assert cases
    for case in cases:
        assert_same_components(gt.reducers.create(name, case["order"])(case["input"]), case["output"])


@pytest.mark.parametrize(("prune_threshold", "merge_threshold"), [(1e-9, 16.0), (0.01, 4.0), (0.0, 0.0)])
def test_prune_merge_matches_stone_soup(prune_threshold, merge_threshold, rng):
    peer = pytest.importorskip("stonesoup.mixturereducer.gaussianmixture")
    p = create_random_mixture(40, 2, rng)
    states = [
        peer.WeightedGaussianState(mean, covariance, weight=w) for w, mean, covariance in get_components(p)
    ]
    peer_result = peer.GaussianMixtureReducer(prune_threshold, merge_threshold, 6).reduce(states)
    expected = create_mixture(
        [(float(s.weight), np.ravel(s.mean), np.array(s.covar, float)) for s in peer_result]
    )
    assert_same_components(gt.reducers.PruneMerge(6, prune_threshold, merge_threshold)(p), expected)


def test_prune_merge_keeps_heaviest_component_at_any_threshold():
    q = gt.reducers.PruneMerge(3, prune_threshold=1.0)(CROUSE_MIXTURE)
    assert_same_components(q, gt.GaussianMixture.gaussian(0.48, 0.0174))


@pytest.mark.parametrize("component_count", [30, 64, 65, 300])
def test_prune_breaks_ties_by_mean_at_any_size(component_count, rng):
    p = gt.GaussianMixture(
        rng.integers(1, 4, component_count),
        rng.integers(0, component_count // 2, component_count),
        np.ones(component_count),
    )
    ranked = np.lexsort([p.means[:, 0], -p.weights])
    for order in (5, component_count - 1):
        np.testing.assert_array_equal(gt.reducers.Prune(order)(p).means, p.means[ranked[:order]])


def test_prune_keeps_heaviest_components(rng):
    p = create_random_mixture(200, 2, rng)
    for order in (1, 2, 7, 64, 199):
        assert_same_components(
            gt.reducers.Prune(order)(p),
            create_mixture([get_components(p)[n] for n in np.argsort(-p.weights)[:order]]),
        )
    expected = gt.GaussianMixture([19, 18, 16], [0.48, 2.20, 0.91], [0.0174, 0.0305, 0.0102])
    assert_same_components(gt.reducers.Prune(3)(CROUSE_MIXTURE), expected)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_gmrc_clusters_match_textbook(dim, rng):
    p = create_random_mixture(16, dim, rng)
    clusters = gt.reducers.GMRC(4, max_iterations=0)(p)
    assert_same_components(clusters, textbook.cluster_by_gmrc(p, 4))
    assert ise(p, gt.reducers.GMRC(4)(p)) < ise(p, clusters)


@pytest.mark.parametrize(
    ("order", "runnalls_ise", "williams_ise", "min_ise"),
    [(3, 0.047853, 0.032114, 0.022810), (4, 0.033220, 0.016612, 0.011329), (5, 0.026635, 0.002952, 0.000170)],
)
def test_crouse_mixture_has_expected_ise(order, runnalls_ise, williams_ise, min_ise):
    assert ise(CROUSE_MIXTURE, gt.reducers.Runnalls(order)(CROUSE_MIXTURE)) == pytest.approx(
        runnalls_ise, abs=1e-6
    )
    assert ise(CROUSE_MIXTURE, gt.reducers.Williams(order)(CROUSE_MIXTURE)) == pytest.approx(
        williams_ise, abs=1e-6
    )
    assert ise(CROUSE_MIXTURE, gt.reducers.MinISE(order)(CROUSE_MIXTURE)) <= 1.05 * min_ise


@pytest.mark.parametrize(("dim", "max_ratio"), [(2, 0.4), (4, 0.7)])
def test_min_ise_has_lower_ise_than_runnalls(dim, max_ratio, rng):
    mixtures = [create_random_mixture(64, dim, rng) for _ in range(20)]
    min_ise_total, runnalls_total = (
        sum(ise(p, method(8)(p)) for p in mixtures) for method in (gt.reducers.MinISE, gt.reducers.Runnalls)
    )
    assert min_ise_total < max_ratio * runnalls_total


def test_min_ise_result_is_local_minimum(rng):
    p = create_random_mixture(20, 3, rng)
    q = gt.reducers.MinISE(4)(p)
    for _ in range(100):
        weights, means, roots = (
            array + 1e-3 * rng.standard_normal(array.shape)
            for array in (q.weights, q.means, np.linalg.cholesky(q.covariances))
        )
        assert ise(p, gt.GaussianMixture(weights, means, roots @ roots.transpose(0, 2, 1))) > ise(p, q)


def test_cubic_time_reducers_reject_large_inputs():
    with pytest.raises(ValueError, match="GMRC's limit"):
        gt.reducers.GMRC(3000)(gt.GaussianMixture(np.ones(4000), np.arange(4000), np.ones(4000)))
    with pytest.raises(ValueError, match="limit of 2,000"):
        gt.reducers.Williams(4)(gt.GaussianMixture(np.ones(2001), np.arange(2001), np.ones(2001)))
