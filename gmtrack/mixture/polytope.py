"""Gaussians truncated by linear bounds, approximated by expectation propagation (Minka, 2001).

Each bound on y = aᵀx has a *site*, a Gaussian factor that approximates its indicator function:

    exp(log_scale + slope (y − center) − ½ precision (y − center)²).

The *cavity* of a bound is the Gaussian times all the other sites. A site is set so that the cavity times the
site has the mass, mean and variance of the truncated cavity. That is exact for one bound. With several, the
sites are updated in turn until they converge. A *z-score* is a distance in the cavity's standard deviations.
"""

from typing import NamedTuple

import numpy as np

from gmtrack._utils.arrays import Bools, Floats, Ints

CENTER, PRECISION, SLOPE, LOG_SCALE = range(4)
"""The columns of an array of sites."""

_INACTIVE_Z_SCORE = 6.0  # a bound this far away removes 10⁻⁹ of the mass
_TOLERANCE = 1e-3  # the z-score by which a converged sweep may move a mean; less takes more sweeps
_MAX_SWEEPS = 200  # more would resolve sharper corners, and take longer to detect infeasible bounds
_MAX_Z_SCORE = 8.5  # beyond this, the density is below the rounding error of its peak
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
_MIN_VARIANCE = 1e-200


class Cavity(NamedTuple):
    """The cavity distributions of one bound's y, for N Gaussians. Every field is (N,)."""

    centers: Floats
    sds: Floats
    lows: Floats
    """The z-scores of the bound's lower end."""
    highs: Floats
    """The z-scores of its upper end."""

    @classmethod
    def from_moments(cls, centers: Floats, variances: Floats, lower: Floats, upper: Floats) -> Cavity:
        """Return the cavities N(`centers`, `variances`) for the bound `lower` ≤ y ≤ `upper`.

        A y of zero variance gets infinite z-scores, and counts as inside if it is on the bound.
        """
        sds = np.sqrt(np.maximum(variances, _MIN_VARIANCE))
        is_exact = variances <= _MIN_VARIANCE
        lows = np.where(is_exact, np.where(lower > centers, np.inf, -np.inf), (lower - centers) / sds)
        highs = np.where(is_exact, np.where(upper < centers, -np.inf, np.inf), (upper - centers) / sds)
        return cls(centers, sds, lows, highs)

    @property
    def is_active(self) -> Bools:
        """Whether the bound removes more than a negligible mass."""
        return (self.lows > -_INACTIVE_Z_SCORE) | (self.highs < _INACTIVE_Z_SCORE)

    def compute_sites(self) -> Floats:
        """Return the moment-matched sites (N, 4). An empty interval gives a log scale of −inf."""
        sites = np.zeros((len(self.sds), 4))
        is_feasible = self.lows < self.highs
        sites[~is_feasible, LOG_SCALE] = -np.inf
        mask = is_feasible & self.is_active
        log_masses, shifts, variances = _compute_truncated_moments(self.lows[mask], self.highs[mask])
        sds = self.sds[mask]
        sites[mask, CENTER] = self.centers[mask] + sds * shifts
        sites[mask, PRECISION] = (1.0 / variances - 1.0) / sds**2
        sites[mask, SLOPE] = shifts / sds
        sites[mask, LOG_SCALE] = log_masses + (shifts**2 - np.log(variances)) / 2
        return sites


class TruncatedGaussians(NamedTuple):
    """N Gaussians N(0, B Bᵀ), each truncated by k bounds `lower` ≤ `rows` · x ≤ `upper`."""

    roots: Floats
    """B (N, d, d)."""
    rows: Floats
    """(k, d)."""
    lower: Floats
    """(N, k)."""
    upper: Floats
    """(N, k)."""
    sites: Floats
    """(N, k, 4)."""

    def take(self, indices: Ints) -> TruncatedGaussians:
        """Return a copy of the Gaussians at `indices`."""
        return TruncatedGaussians(self.roots[indices], self.rows, *(array[indices] for array in self[2:]))

    def multiply_sites(self, excluded: int = -1) -> tuple[Floats, Floats, Floats]:
        """Return the log mass (N,), mean (N, d) and root (N, d, d) of each Gaussian times its sites.

        The site of the bound `excluded` is omitted. Each site is a scalar Kalman update, in Potter's
        square-root form.
        """
        log_masses = np.zeros(len(self.roots))
        means = np.zeros(self.roots.shape[:2])
        roots = self.roots
        for j, row in enumerate(self.rows):
            if j == excluded or not self.sites[:, j].any():
                continue
            center, precision, slope, log_scale = self.sites[:, j].T
            loadings = row @ roots
            variances = (loadings**2).sum(axis=1)
            cross_covariances = (roots @ loadings[:, :, None])[:, :, 0]
            offsets = means @ row - center
            variance_ratios = 1.0 / (1.0 + precision * variances)
            exponents = slope**2 * variances + 2 * slope * offsets - precision * offsets**2
            log_masses += log_scale + (np.log(variance_ratios) + variance_ratios * exponents) / 2
            means += cross_covariances * (variance_ratios * (slope - precision * offsets))[:, None]
            gains = precision * variance_ratios / (1.0 + np.sqrt(variance_ratios))
            roots = roots - (gains[:, None] * cross_covariances)[:, :, None] * loadings[:, None]
        return log_masses, means, roots

    def compute_cavity(self, j: int) -> Cavity:
        """Return the cavities of bound `j`."""
        _, means, roots = self.multiply_sites(excluded=j)
        variances = ((self.rows[j] @ roots) ** 2).sum(axis=1)
        return Cavity.from_moments(means @ self.rows[j], variances, self.lower[:, j], self.upper[:, j])

    @np.errstate(all="ignore")  # infeasible bounds drive the sites to infinity
    def fit_sites(self) -> None:
        """Update `sites` in place until they converge. Infeasible bounds give a log scale of −inf.

        Each Gaussian has a separate convergence test, so that its result does not depend on the others.
        """
        unconverged = np.arange(len(self.roots))
        for _ in range(_MAX_SWEEPS):
            subset = self.take(unconverged)
            previous_centers = subset.sites[:, :, CENTER].copy()
            for j in range(len(self.rows)):
                subset.sites[:, j] = subset.compute_cavity(j).compute_sites()
            self.sites[unconverged] = subset.sites
            changes = (subset.sites[:, :, CENTER] - previous_centers) ** 2 * subset.sites[:, :, PRECISION]
            unconverged = unconverged[(changes > _TOLERANCE**2).any(axis=1)]
            if not len(unconverged) or len(self.rows) == 1:
                break
        is_infeasible = ~np.isfinite(self.sites.sum(axis=(1, 2)))
        is_infeasible[unconverged] |= len(self.rows) > 1 and self.take(unconverged)._is_mean_outside()
        self.sites[is_infeasible] = (0.0, 0.0, 0.0, -np.inf)

    def _is_mean_outside(self) -> Bools:
        values = self.multiply_sites()[1] @ self.rows.T
        return ~np.asarray(((values >= self.lower) & (values <= self.upper)).all(axis=1))


def _compute_truncated_moments(lows: Floats, highs: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the log mass, mean and variance of N(0, 1) from `lows` to `highs`, by Gauss-Legendre quadrature.

    The closed forms lose all precision in a far tail, and on an interval that is much shorter than one.
    """
    peaks = np.clip(0.0, lows, highs)
    radii = _MAX_Z_SCORE**2 / (np.hypot(peaks, _MAX_Z_SCORE) + np.abs(peaks))
    starts = np.maximum(lows - peaks, -radii)
    half_widths = (np.minimum(highs - peaks, radii) - starts) / 2
    offsets = starts[:, None] + np.outer(half_widths, 1.0 + _NODES)
    weights = _WEIGHTS * np.exp(-offsets * (offsets / 2 + peaks[:, None]))
    totals = weights.sum(axis=1)
    means = (weights * offsets).sum(axis=1) / totals
    variances = (weights * (offsets - means[:, None]) ** 2).sum(axis=1) / totals
    return np.log(totals * half_widths) - (peaks**2 + np.log(2 * np.pi)) / 2, peaks + means, variances
