"""Fusing the intensities of several sensors, whose errors may be correlated and whose views may differ."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from gmtrack import divergences, fusion
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Bools, Floats, Ints
from gmtrack._utils.naming import resolve_choice
from gmtrack.limits import check_table
from gmtrack.mixture import GaussianMixture, Intensity
from gmtrack.mixture.operations import regularize_mixture
from gmtrack.multitarget.filter import MultiTargetFilter
from gmtrack.multitarget.pmb_state import sum_by_key
from gmtrack.reducers import Reducer

type Source = Intensity | MultiTargetFilter
type View = Callable[[Floats], ArrayLike]
"""Takes states (n, d), and returns whether each is in a source's field of view (n,)."""

# The probability that two estimates of one target fall in different clusters. Less joins more neighbors.
_TAIL_PROBABILITY = 1e-4


def fuse_intensities(
    sources: Sequence[Intensity | MultiTargetFilter],
    pool: str = "geometric",
    views: Sequence[View | None] | None = None,
    reducer: Reducer | None = None,
) -> Intensity:
    """Pool intensities by symmetric-KL weights, one cluster of components at a time.

    A cluster is pooled only among the sources that have it in view (after Li, Battistelli, Yi and Kong,
    2019), so a target that is in only one field of view keeps all its mass. A cluster that is in no field of
    view is pooled among the sources that have mass in it. The weights β are those of
    `fusion.symmetric_kl_weights` for the cluster's densities. Of n sources, each that has the cluster in view
    but no mass in it gets the weight 1/n.

    Args:
        sources: Intensities over one state; or filters at one time, which supply their fields of view.
        pool: "geometric", Π Dᵢ^βᵢ, keeps only the clusters in which all those sources have mass.
            "arithmetic", Σ βᵢ Dᵢ, tolerates a missed detection.
        views: For each source, a function that returns which of the states (n, d) are in its field of view.
            None selects a filter's `sees`, and an unlimited view for an intensity.
        reducer: For each cluster, as in `fuse`.

    Returns:
        The fused intensity, which can be a filter's `initial`.

    Examples:
        >>> left = Intensity([1.0, 1.0], [-9, 0], [1, 1])
        >>> right = Intensity([1.0], [0], [1])
        >>> fused = fuse_intensities([left, right], views=[None, lambda states: states[:, 0] > -5])
        >>> fused.weights.round(6), fused.means.ravel()
        (array([1., 1.]), array([-9.,  0.]))
    """
    is_geometric = resolve_choice("pool", pool, ("geometric", "arithmetic")) == "geometric"
    intensities = _get_intensities(sources)
    d, angles = intensities[0].dim, intensities[0].angles
    source_indices = np.arange(len(sources)).repeat([len(intensity) for intensity in intensities])
    weights = np.concatenate([intensity.weights for intensity in intensities])
    means = np.concatenate([intensity.means for intensity in intensities])
    covariances = np.concatenate([intensity.covariances for intensity in intensities])
    clusters = list(_generate_clusters(weights, means, covariances, angles)) if weights.any() else []
    visibility = _evaluate_views(sources, views, means[[cluster[0] for cluster in clusters]])
    terms = []
    for cluster, is_visible in zip(clusters, visibility.T, strict=True):
        masses = sum_by_key(source_indices[cluster], weights[cluster], len(sources))
        is_pooled = is_visible if is_visible.any() else masses > 0.0
        contributors = np.flatnonzero(is_pooled & (masses > 0.0))
        if not len(contributors) or (is_geometric and len(contributors) < is_pooled.sum()):
            continue
        subsets = [cluster[source_indices[cluster] == source] for source in contributors]
        densities = [GaussianMixture(weights[i], means[i], covariances[i], angles=angles) for i in subsets]
        betas = fusion.symmetric_kl_weights(densities) * len(contributors) / is_pooled.sum()
        masses = masses[contributors]
        if is_geometric:
            mass, pooled = _pool_geometrically(densities, masses, betas, reducer)
        else:
            mass, pooled = float(betas @ masses), fusion.linear_mixture(densities, betas * masses, reducer)
        terms.append((mass * pooled.weights, pooled.means, pooled.covariances))
    terms = terms or [(np.zeros(1), np.zeros((1, d)), np.zeros((1, d, d)))]
    return Intensity(*map(np.concatenate, zip(*terms, strict=True)), angles=angles)


def _get_intensities(sources: Sequence[Source]) -> list[Intensity]:
    """Return the intensity of each of `sources`, which are validated to have one state and one time."""
    is_nonempty_list = isinstance(sources, Sequence) and len(sources) > 0
    if not is_nonempty_list or not all(isinstance(s, Intensity | MultiTargetFilter) for s in sources):
        raise ValueError(f"sources must be a list of intensities or of multi-target filters, got {sources!r}")
    times = sorted({source.time for source in sources if isinstance(source, MultiTargetFilter)})
    if len(times) > 1:
        raise ValueError(f"the filters in sources are at different times, {times}; step them all to one")
    intensities = [source if isinstance(source, Intensity) else source.intensity for source in sources]
    if len(layouts := {(intensity.dim, intensity.angles) for intensity in intensities}) > 1:
        raise ValueError(f"sources must have the same dimension and angles, got {sorted(layouts)}")
    return intensities


def _evaluate_views(sources: Sequence[Source], views: Sequence[View | None] | None, states: Floats) -> Bools:
    """Return (S, n) whether each of `sources` has each of `states` (n, d) in view, according to `views`."""
    views = [None] * len(sources) if views is None else views
    if not isinstance(views, Sequence) or len(views) != len(sources):
        raise ValueError(
            f"views must be a list with an entry for each of {len(sources)} sources, got {views!r}"
        )
    visibility = np.ones((len(sources), len(states)), np.bool_)
    for index, (source, view) in enumerate(zip(sources, views, strict=True)):
        if view is not None and not callable(view):
            raise ValueError(f"views[{index}] must be a function of states, or None, got {view!r}")
        if (view := view or getattr(source, "sees", None)) is not None and len(states):
            mask = np.asarray(view(states.copy()))
            if mask.shape != (len(states),) or mask.dtype != np.bool_:
                raise ValueError(
                    f"views[{index}] must return true or false for each of {len(states)} states, "
                    f"got {mask.dtype} of shape {mask.shape}"
                )
            visibility[index] = mask
    return visibility


def _generate_clusters(
    weights: Floats, means: Floats, covariances: Floats, angles: tuple[int, ...]
) -> Iterator[Ints]:
    """Yield the indices of each cluster of the components with these `weights`, `means` and `covariances`.

    A cluster is the remaining component with the highest peak density, and all that pass a χ² test against
    it. The order is by peak and not by weight, so that a wide component never collects several targets.
    """
    check_table(len(weights), len(weights), "clustering the intensities")
    remaining = np.flatnonzero(weights)
    covariances = regularize_mixture(GaussianMixture(weights, means, covariances)).covariances
    log_peaks = np.log(weights[remaining]) - np.linalg.slogdet(covariances[remaining]).logabsdet / 2
    remaining = remaining[np.argsort(-log_peaks, kind="stable")]
    gate = chdtri(means.shape[1], _TAIL_PROBABILITY)
    while len(remaining):
        offsets = angle_math.wrap_angles(means[remaining] - means[remaining[0]], angles)
        solved = np.linalg.solve(covariances[remaining] + covariances[remaining[0]], offsets[:, :, None])
        is_in_gate = (offsets * solved[:, :, 0]).sum(axis=1) <= gate
        yield remaining[is_in_gate]
        remaining = remaining[~is_in_gate]


def _pool_geometrically(
    densities: list[GaussianMixture], masses: Floats, betas: Floats, reducer: Reducer | None
) -> tuple[float, GaussianMixture]:
    """Return the mass and the normalized density q of Π (mᵢ pᵢ)^βᵢ, for `masses` m and `densities` p.

    The mass is Π mᵢ^βᵢ ∫ Π pᵢ^βᵢ, and that integral is exp(−Σ βᵢ KL(q ‖ pᵢ)).
    """
    pooled = fusion.exponential_mixture(densities, betas, reducer)
    log_mass = betas @ np.log(masses)
    for beta, density in zip(betas, densities, strict=True):
        log_mass -= beta * divergences.kl(pooled, density) if 0.0 < beta < 1.0 else 0.0
    return math.exp(log_mass), pooled
