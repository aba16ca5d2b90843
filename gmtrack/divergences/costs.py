"""Costs between two Gaussians, on which the composite transportation divergence is built."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.divergences import bures, kl_cost, overlap
from gmtrack._kernels.reduction.clusters import merge_clusters
from gmtrack._kernels.reduction.ctd_overlap import compute_overlap_barycenters, compute_overlap_costs
from gmtrack._utils import naming, validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.mixture import GaussianMixture, align_mean_angles, create_unchecked_mixture, require_mixture

NAMES = ("kl", "ise", "cs", "w2", "mkl")
PSEUDO_SAMPLES = 10.0
_MIN_WEIGHT = 1e-290  # a cluster whose weights all underflow would pass a column of zeros to a user's cost

type Plan = tuple[Ints, Floats]
"""The `clusters` and `fractions` of a transport plan, as in `_kernels.transport_plans`."""


class Cost(Protocol):
    """A user-defined cost c between Gaussians. `divergences.ctd` calls only `matrix`."""

    def matrix(self, source: GaussianMixture, centers: GaussianMixture) -> ArrayLike:
        """Return the costs (N, M) from the N components of `source` to the M components of `centers`."""

    def barycenters(self, source: GaussianMixture, plan: Floats, centers: GaussianMixture) -> GaussianMixture:
        """Return M components, of which the m-th minimizes Σₙ plan[n, m] c(n, ·). Weights are ignored.

        Args:
            source: The N components to approximate.
            plan: (N, M) the weight that each of them gives to each center.
            centers: The M previous centers, from which an iterative method can start.
        """


class BoundCost:
    """A cost whose first argument is bound to the components of `source`, none of which may be singular.

    The cost is `exp(log_unit) · matrix + offsets`. That keeps `matrix` from overflowing, and free of terms
    that do not depend on the plan.

    Attributes:
        preserves_moments: Whether the barycenters preserve the mean and covariance of their clusters.
        is_iterative: Whether the barycenters are computed by iteration.
    """

    preserves_moments = False
    is_iterative = False
    log_unit = 0.0
    offsets: Floats | float = 0.0

    def __init__(self, source: GaussianMixture) -> None:
        self.source = source

    def matrix(self, centers: GaussianMixture) -> Floats:
        """Return the scaled costs (M, N) from the N source components to the M `centers`."""
        raise NotImplementedError

    def barycenters(self, plan: Plan, centers: GaussianMixture, tolerance: float) -> GaussianMixture:
        """Return the optimal centers for `plan`, each with its cluster's weight.

        An iterative method starts from `centers`, and stops within the relative `tolerance` of the lowest
        cost.
        """
        merged = merge_clusters(self.source._packed, *plan, len(centers))
        return centers._with_packed(self._optimize_centers(plan, merged, centers, tolerance))

    def _optimize_centers(self, plan: Plan, merged: Floats, start: GaussianMixture, rtol: float) -> Floats:
        """Return the packed barycenters of `plan`. By default they are `merged`, its moment-matched clusters.

        An iterative method starts from `start`, and stops at the relative tolerance `rtol`.
        """
        return merged

    def scale_reg(self, reg: float) -> float:
        """Return the entropic regularization λ = `reg` in the unit of `matrix`."""
        return min(reg * float(np.exp(min(-self.log_unit, overlap.MAX_LOG))), 1e300)

    def unscale_objectives(self, objectives: Floats) -> Floats:
        """Return `objectives`, which were computed from `matrix`, in terms of the unscaled cost."""
        offset = float((self.source.weights * self.offsets).sum())
        with np.errstate(over="ignore"):
            return objectives * float(np.exp(self.log_unit)) + offset


class _KLCost(BoundCost):
    """KL(φ ‖ φ̃), from a source component φ to a center φ̃."""

    preserves_moments = True

    def __init__(self, source: GaussianMixture) -> None:
        super().__init__(source)
        self._log_norms = kl_cost.compute_log_normalizers(source._packed)

    def matrix(self, centers: GaussianMixture) -> Floats:
        return kl_cost.compute_kl_matrix(self.source._packed, self._log_norms, centers._packed)


class _ModifiedKLCost(_KLCost):
    """−log w̃ − I E[log φ̃] = −log w̃ + I KL(φ ‖ φ̃) + I · entropy(φ), for I = `pseudo_samples`."""

    def __init__(self, source: GaussianMixture, pseudo_samples: float) -> None:
        super().__init__(source)
        self._pseudo_samples = pseudo_samples
        self.offsets = 0.5 * pseudo_samples * (self._log_norms + source.dim)

    def matrix(self, centers: GaussianMixture) -> Floats:
        costs: Floats = self._pseudo_samples * super().matrix(centers) - centers.log_weights[:, None]
        return costs


class _OverlapCost(BoundCost):
    """The Cauchy–Schwarz divergence if `is_cs`, and otherwise the integrated squared error."""

    is_iterative = True

    def __init__(self, source: GaussianMixture, is_cs: bool) -> None:
        super().__init__(source)
        self._is_cs = is_cs
        self._log_self_overlaps = overlap.compute_log_self_overlaps(source._packed)
        self.log_unit = 0.0 if is_cs else float(self._log_self_overlaps.max())

    def matrix(self, centers: GaussianMixture) -> Floats:
        return compute_overlap_costs(
            self.source._packed, self._log_self_overlaps, centers._packed, self.log_unit, self._is_cs
        )

    def _optimize_centers(self, plan: Plan, merged: Floats, start: GaussianMixture, rtol: float) -> Floats:
        return compute_overlap_barycenters(
            self.source._packed, self._log_self_overlaps, *plan, merged, start._packed, self._is_cs, rtol
        )


class _WassersteinCost(BoundCost):
    """W₂², the squared 2-Wasserstein distance."""

    is_iterative = True

    def __init__(self, source: GaussianMixture) -> None:
        super().__init__(source)
        self._roots = bures.convert_to_square_roots(source._packed)

    def matrix(self, centers: GaussianMixture) -> Floats:
        return bures.compute_bures_distances(self._roots, centers._packed)

    def _optimize_centers(self, plan: Plan, merged: Floats, start: GaussianMixture, rtol: float) -> Floats:
        return bures.compute_bures_barycenters(self._roots, *plan, merged, start._packed, rtol)


class _UserCost(BoundCost):
    """An adapter that passes a dense plan to a user's `Cost`, and validates its results."""

    def __init__(self, source: GaussianMixture, cost: Cost) -> None:
        super().__init__(source)
        self._cost = cost

    def matrix(self, centers: GaussianMixture) -> Floats:
        costs = validation.validate_finite_array(self._cost.matrix(self.source, centers), "the cost's matrix")
        shape = (len(self.source), len(centers))
        if costs.shape != shape:
            raise ValueError(f"the cost's matrix must have shape {shape}, not {costs.shape}")
        return np.ascontiguousarray(costs.T)

    def _optimize_centers(self, plan: Plan, merged: Floats, start: GaussianMixture, rtol: float) -> Floats:
        source, name = self.source, "the cost's barycenters"
        dense_plan = create_dense_plan(np.maximum(source.weights, _MIN_WEIGHT), plan, len(start))
        centers = require_mixture(self._cost.barycenters(source, dense_plan, start), name, source.dim)
        if len(centers) != len(start):
            raise ValueError(f"{name} must have {len(start)} components, not {len(centers)}")
        log_weights = start._with_packed(merged).log_weights
        result = create_unchecked_mixture(log_weights, centers.means, centers.covariances)
        return align_mean_angles(result._packed, source.angles, around=source._packed)


def check_cost(cost: str | Cost, methods: tuple[str, ...]) -> str | Cost:
    """Return the entry of `NAMES` that matches `cost`, or `cost` itself if it has all the `methods`."""
    if isinstance(cost, str):
        return naming.resolve_choice("cost", cost, NAMES)
    if all(callable(getattr(cost, method, None)) for method in methods):
        return cost
    raise ValueError(
        f"cost must be one of {', '.join(NAMES)}, or an object with {' and '.join(methods)}, not {cost!r}"
    )


def bind_cost(cost: str | Cost, source: GaussianMixture, pseudo_samples: float) -> BoundCost:
    """Return `cost`, a result of `check_cost`, bound to `source`. Only "mkl" uses `pseudo_samples`."""
    if not isinstance(cost, str):
        return _UserCost(source, cost)
    if cost in ("ise", "cs"):
        return _OverlapCost(source, is_cs=cost == "cs")
    if cost == "w2":
        return _WassersteinCost(source)
    return _ModifiedKLCost(source, pseudo_samples) if cost == "mkl" else _KLCost(source)


def create_dense_plan(weights: Floats, plan: Plan, count: int) -> Floats:
    """Return `plan` as a matrix π (N, count) whose rows sum to `weights`."""
    clusters, fractions = plan
    dense_plan = np.zeros((len(weights), count))
    dense_plan[np.arange(len(weights)), clusters] = fractions * weights
    return dense_plan
