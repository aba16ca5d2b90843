"""Set and identity metrics, against Stone Soup, enumeration and closed-form cases."""

import itertools
from datetime import datetime

import numpy as np
import pytest

from gmtrack.metrics import gospa, identity_scores, ospa


def to_stone_soup_states(points):
    from stonesoup.types.state import State

    return [State(point[:, None], timestamp=datetime(2020, 1, 1)) for point in points]


@pytest.mark.parametrize("p", [1, 2])
def test_gospa_and_ospa_match_stone_soup(rng, p):
    from stonesoup.metricgenerator.ospametric import GOSPAMetric, OSPAMetric

    for _ in range(30):
        truth = rng.uniform(0, 10, (rng.integers(1, 6), 2))
        estimates = rng.uniform(0, 10, (rng.integers(1, 6), 2))
        states = (to_stone_soup_states(estimates), to_stone_soup_states(truth))
        reference = GOSPAMetric(p=p, c=3).compute_gospa_metric(*states)[0].value
        expected = [reference[key] for key in ("distance", "localisation", "missed", "false")]
        assert gospa(truth, estimates, 3, p) == pytest.approx(expected)
        assert ospa(truth, estimates, 3, p) == pytest.approx(
            OSPAMetric(p=p, c=3).compute_OSPA_distance(*states).value
        )


def test_empty_sets_cost_only_their_counts():
    assert gospa([], [], 10) == (0, 0, 0, 0)
    assert gospa([[1, 2], [3, 4]], np.empty((0, 2)), 10) == (10, 0, 100, 0)
    assert ospa([], [[1, 2]], 10) == 10
    assert ospa([], [], 10) == 0


def test_existing_match_takes_priority_over_nearer_estimate():
    truth = [(["a"], [[0.0]])] * 3
    estimates = [([1], [[0.5]]), ([1, 2], [[0.9], [0.0]]), ([1, 2], [[1.1], [0.0]])]
    assert identity_scores(truth, estimates, cutoff=1) == pytest.approx((0.0, 0.5, 1, 0, 2))


def test_switch_is_counted_across_missed_frames():
    truth = [(["a"], [[0.0]])] * 3
    assert identity_scores(truth, [([1], [[0.0]]), ([], []), ([2], [[0.0]])], cutoff=1)[2:] == (1, 1, 0)


def test_boxes_match_by_their_overlap():
    truth = [(["a"], [[0, 0, 2, 2]])]
    estimates = [([1], [[1, 0, 1.5, 2]])]  # intersection 2, union 5
    assert identity_scores(truth, estimates, overlap=0.39).mota == 1
    assert identity_scores(truth, estimates, overlap=0.41).mota == -1


def test_idf1_matches_enumeration(rng):
    for _ in range(20):
        truth = rng.uniform(0, 4, (8, 3, 1))
        estimates = rng.uniform(0, 4, (8, 4, 1))
        pairings = itertools.permutations(range(4), 3)
        best = max((abs(truth - estimates[:, list(pairing)]) <= 0.5).sum() for pairing in pairings)
        scores = identity_scores([("abc", x) for x in truth], [(range(4), x) for x in estimates], cutoff=0.5)
        assert scores.idf1 == pytest.approx(2 * best / 56)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gospa([1, 2], [[1, 2]], 1), "shape"),
        (lambda: gospa([[1, 2]], [[1, 2, 0, 0]], 1), "2 coordinates and the estimates 4"),
        (lambda: gospa([[np.nan]], [[1]], 1), "finite"),
        (lambda: gospa([], [], 0), "cutoff"),
        (lambda: identity_scores([], []), "either cutoff"),
        (lambda: identity_scores([([], [])], [], cutoff=1), "1 times"),
        (lambda: identity_scores([([1, 1], [[0], [1]])], [([], [])], cutoff=1), "label of its own"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
