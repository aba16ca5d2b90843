"""Fusing intensities, against quadrature and across fields of view."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.multitarget import FromDetections, fuse_intensities
from tests.multitarget.problems import MOTION, create_radar

GRID = np.linspace(-15, 65, 4001)


def evaluate_on_grid(intensity):
    return intensity.mass * intensity.normalized().pdf(GRID)


@pytest.mark.parametrize("pool", ["geometric", "arithmetic"])
def test_pool_of_two_intensities_matches_quadrature(rng, pool):
    for _ in range(5):
        pair = [
            gt.Intensity(rng.uniform(0.2, 1, 4), rng.normal([0, 0, 50, 50], 0.8), rng.uniform(0.5, 2, 4))
            for _ in range(2)
        ]
        first, second = map(evaluate_on_grid, pair)
        expected = np.sqrt(first * second) if pool == "geometric" else (first + second) / 2
        error = abs(evaluate_on_grid(fuse_intensities(pair, pool)) - expected).sum() / expected.sum()
        assert error < (0.03 if pool == "geometric" else 1e-9)


def test_duplicate_sources_do_not_change_result():
    a = gt.Intensity([1.0], [0], [1])
    b = gt.Intensity([0.8], [1], [2])
    np.testing.assert_allclose(
        evaluate_on_grid(fuse_intensities([a, a, a, b])), evaluate_on_grid(fuse_intensities([a, b]))
    )


def test_empty_source_with_target_in_view_lowers_its_mass():
    pair = [gt.Intensity([1.0], [0], [1]), gt.Intensity([0.0], [0], [1])]
    assert fuse_intensities(pair, "geometric").mass == 0
    assert fuse_intensities(pair, "arithmetic").mass == pytest.approx(0.5)


@pytest.mark.parametrize("pool", ["geometric", "arithmetic"])
@pytest.mark.parametrize(
    "birth", [FromDetections(sd=1), gt.Intensity([0.05], [[0] * 4], [np.diag([1e4, 1e4, 1, 1])])]
)
def test_target_in_one_field_of_view_retains_its_mass(rng, pool, birth):
    truth = np.array([[-60.0, 0], [0, 20], [60, 0]])
    filters = []
    for low, high in [(-100, 20), (-20, 100)]:
        views = {"radar": [(low, high), (-100, 100)]}
        f = gt.MultiTargetFilter(
            MOTION, {"radar": create_radar(0.98, 1e-5)}, birth, method="phd", fields_of_view=views
        )
        in_view = truth[(truth[:, 0] > low) & (truth[:, 0] < high)]
        f.run([(time, "radar", in_view + rng.normal(size=in_view.shape)) for time in range(1, 11)])
        filters.append(f)

    def sum_masses_near_truth(fused):
        return [fused.weights[np.hypot(*(fused.means[:, :2] - x).T) < 5].sum() for x in truth]

    west, overlap, east = sum_masses_near_truth(fuse_intensities(filters, pool))
    assert (west, east) == pytest.approx((1.02, 1.02), abs=0.05)
    assert 0.5 < overlap < 1.15
    without_views = sum_masses_near_truth(fuse_intensities([f.intensity for f in filters], pool))
    assert max(without_views[0], without_views[2]) < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": []}, "list of intensities"),
        ({"sources": [gt.Intensity([1], [0], [1]), gt.Intensity([1], [[0, 0]], [np.eye(2)])]}, "dimension"),
        ({"pool": "harmonic"}, "unknown pool"),
        ({"views": []}, "an entry for each"),
        ({"views": [lambda states: states]}, "true or false"),
    ],
)
def test_invalid_argument_is_named_in_error(options, message):
    with pytest.raises(ValueError, match=message):
        fuse_intensities(**{"sources": [gt.Intensity([1], [0], [1])]} | options)
