import numpy as np
import pytest
from scipy import stats

import gmtrack as gt
from gmtrack.studies.statistics import Sums, compute_paired_test

KALMAN = {
    "motion": {"kind": "random-walk", "ndim": 2, "q": 25.0},
    "sensors": {"a": {"kind": "position", "noise": {"sd": 1.0}}},
    "prior": {"sd": 1.0},
    "simulation": {"steps": 600},
}


def has_nominal_coverage(low, truth, high):
    """Return whether independent intervals from `low` to `high` hold `truth` at a rate of about 95%."""
    inside = (low <= truth) & (truth <= high)
    return stats.binomtest(int(inside.sum()), len(inside), 0.95).pvalue > 0.002


def test_kalman_filter_meets_nees_band_and_intervals_have_nominal_coverage():
    # The gain is near one, so the steps' errors are nearly independent.
    study = gt.compare(gt.scenario.Scenario(KALMAN), orders=1, runs=50, costly=(), workers=1)
    steps = study.steps
    variance = (np.sqrt(25**2 + 4 * 25) - 25) / 2
    assert has_nominal_coverage(steps.nees_band_low, steps.nees, steps.nees_band_high)
    assert has_nominal_coverage(steps.nees_low, 1, steps.nees_high)
    assert has_nominal_coverage(steps.rmse_low, np.sqrt(2 * variance), steps.rmse_high)
    assert has_nominal_coverage(steps.log_score_low, -1 - np.log(2 * np.pi * variance), steps.log_score_high)
    assert study.summary.nees_in_band.item() == pytest.approx(0.95, abs=0.025)


def test_interval_of_rms_difference_has_nominal_coverage(rng):
    shared = rng.chisquare(20, (40, 2000))
    first = shared + rng.chisquare(5, shared.shape)
    second = shared + rng.chisquare(3, shared.shape)
    (_, low, high), _ = compute_paired_test(first, second, is_rms=True)
    assert has_nominal_coverage(low, np.sqrt(25) - np.sqrt(23), high)


def test_paired_test_matches_scipy_over_common_runs(rng):
    first, second = rng.normal(size=(2, 30, 1))
    first[0] = np.nan
    second[1] = np.nan
    (_, low, high), p_value = compute_paired_test(first, second, is_rms=False)
    expected = stats.ttest_rel(first[2:], second[2:])
    np.testing.assert_allclose([low, high, p_value], [*expected.confidence_interval(), expected.pvalue])


@pytest.mark.parametrize("ones", [0, 7, 20])
def test_wilson_interval_matches_scipy(ones):
    _, low, high = Sums.from_samples((np.arange(20) < ones).astype(float)).compute_wilson_interval()
    np.testing.assert_allclose(
        [low, high], stats.binomtest(ones, 20).proportion_ci(method="wilson"), atol=1e-12
    )
