"""Truncating the components of a batch by linear inequalities. `polytope` has the mathematics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gmtrack._kernels import batches
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack.mixture.batch import MixtureBatch
from gmtrack.mixture.polytope import LOG_SCALE, Cavity, TruncatedGaussians

# A moment-matched Gaussian still has mass outside the bound, so each step moves it further from the bound.
# Splitting it into narrow slices next to the bound limits that bias to a small mass. More slices, or slicing
# from further away, would cost more components for a negligible gain.
_MAX_SLICING_Z_SCORE = 2.5  # a component is sliced if it is nearer to a bound than this
_SLICE_EDGES = np.array([0.1, 0.35, 0.9])  # in standard deviations from the bound


class Bound(NamedTuple):
    """The constraint `lower` ≤ `row` · x ≤ `upper`. A `row` shorter than the state is padded with zeros."""

    row: Floats
    lower: float
    upper: float


def truncate_batch(batch: MixtureBatch, bounds: Sequence[Bound], split: bool) -> MixtureBatch:
    """Return `batch` truncated by `bounds`. Each mixture keeps its mass.

    If `split`, a component near a bound is split into slices. Otherwise it remains one component, as in the
    PDF truncation of Simon and Simon (2010).
    """
    truncated = _truncate_components(batch, bounds, split)
    if truncated is batch:
        return batch
    densities, log_masses_inside = truncated.normalize_mixtures()
    return densities.scale_weights(_validate_log_masses(batch, log_masses_inside))


def compute_log_probability_inside(batch: MixtureBatch, bounds: Sequence[Bound]) -> Floats:
    """Return the log of the fraction (B,) of the mass of each mixture of `batch` that is within `bounds`."""
    truncated = _truncate_components(batch, bounds, split=False)
    if truncated is batch:
        return np.zeros(len(batch))
    log_masses_inside = truncated.normalize_mixtures()[1]
    return log_masses_inside - _validate_log_masses(batch, log_masses_inside)


def truncate_outside_means(batch: MixtureBatch, bounds: Sequence[Bound]) -> MixtureBatch:
    """Return `batch` with only the components whose means violate `bounds` truncated. No weight changes."""
    gaussians = _center_components(batch, bounds)
    is_outside = np.maximum(gaussians.lower, -gaussians.upper).max(axis=1) > 0.0
    if not is_outside.any():
        return batch
    outside = gaussians.take(np.flatnonzero(is_outside))
    outside.fit_sites()
    result = _replace_components(batch, is_outside, outside, np.arange(len(outside.roots)))
    result._packed[LOG_WEIGHT] = batch.log_weights
    return result


def _validate_log_masses(batch: MixtureBatch, log_masses_inside: Floats) -> Floats:
    """Return the log masses (B,) of `batch`, or raise a ValueError if a mixture has no mass inside."""
    log_masses = batch.normalize_mixtures()[1]
    if ((log_masses_inside == -np.inf) & (log_masses > -np.inf)).any():
        raise ValueError("the belief lies wholly outside the motion's bounds")
    return log_masses


def _center_components(batch: MixtureBatch, bounds: Sequence[Bound]) -> TruncatedGaussians:
    """Return the components of `batch` with zero sites, and `bounds` relative to each component's mean."""
    rows = np.zeros((len(bounds), batch.dim))
    for row, bound in zip(rows, bounds, strict=True):
        row[: len(bound.row)] = bound.row
    centers = batch.means @ rows.T
    roots = batches.compute_square_roots(batch._packed).transpose(2, 0, 1).copy()
    lower, upper = np.array([(bound.lower, bound.upper) for bound in bounds]).T
    return TruncatedGaussians(roots, rows, lower - centers, upper - centers, np.zeros((*centers.shape, 4)))


def _truncate_components(batch: MixtureBatch, bounds: Sequence[Bound], split: bool) -> MixtureBatch:
    """Return the unnormalized part of `batch` within `bounds`, or `batch` itself if no bound is active."""
    gaussians = _center_components(batch, bounds)
    is_active = np.any([gaussians.compute_cavity(j).is_active for j in range(len(bounds))], axis=0)
    if not is_active.any():
        return batch
    children = gaussians.take(np.flatnonzero(is_active))
    if len(bounds) > 1 or not split:
        children.fit_sites()
    parents = np.flatnonzero((children.sites[:, :, LOG_SCALE] > -np.inf).all(axis=1))
    children = children.take(parents)
    for j in range(len(bounds) if split else 0):  # one more sweep, with a site for each slice
        cavity = children.compute_cavity(j)
        with np.errstate(invalid="ignore"):  # a y of zero variance has infinite z-scores
            edges = _compute_slice_edges(cavity.lows, cavity.highs)
        is_slice = edges[:, 1:] > edges[:, :-1]
        indices = np.nonzero(is_slice)[0]
        children, parents = children.take(indices), parents[indices]
        lows, highs = edges[:, :-1][is_slice], edges[:, 1:][is_slice]
        slices = Cavity(cavity.centers[indices], cavity.sds[indices], lows, highs)
        children.sites[:, j] = slices.compute_sites()
    return _replace_components(batch, is_active, children, parents)


def _replace_components(
    batch: MixtureBatch, mask: Bools, children: TruncatedGaussians, parents: Ints
) -> MixtureBatch:
    """Return `batch` with the components selected by `mask` (N,) replaced by their `children`.

    `parents` holds each child's index among the selected components.
    """
    d = batch.dim
    parents = np.flatnonzero(mask)[parents]
    log_masses, shifts, roots = children.multiply_sites()
    replacements = batch._packed.take(parents, axis=1)
    replacements[LOG_WEIGHT] += log_masses
    replacements[MEAN : MEAN + d] += shifts.T
    replacements[MEAN + d :] = (roots @ roots.mT).reshape(-1, d * d).T
    columns = np.sort(np.concatenate([np.flatnonzero(~mask), parents]))
    packed = batch._packed.take(columns, axis=1)  # the other components keep their factors, at full precision
    packed[:, mask[columns]] = batches.factorize_covariances(replacements)
    return batch.with_arrays(packed, columns.searchsorted(batch._bounds))


def _compute_slice_edges(lows: Floats, highs: Floats) -> Floats:
    """Return the ascending edges (N, E) of the slices from `lows` to `highs`. Equal edges give no slice."""
    widths = np.minimum((highs - lows) / 2, 1.0)
    # A bound on the far side of the mean leaves a tail that decays faster, so its slices are narrower.
    low_scales = (lows > -_MAX_SLICING_Z_SCORE) * widths / np.maximum(lows, 1.0)
    high_scales = (highs < _MAX_SLICING_Z_SCORE) * widths / np.maximum(-highs, 1.0)
    low_edges = lows[:, None] + np.outer(low_scales, _SLICE_EDGES)
    high_edges = highs[:, None] - np.outer(high_scales, _SLICE_EDGES[::-1])
    return np.column_stack([lows, low_edges, high_edges, highs])
