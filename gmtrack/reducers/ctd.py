"""Reduction by the composite transportation divergence (Zhang, Zhang and Chen, 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from gmtrack._jit.records import pack_record
from gmtrack._kernels.divergences.kl_cost import compute_log_normalizers
from gmtrack._kernels.jitter import remove_jitter
from gmtrack._kernels.reduction import ordering
from gmtrack._kernels.reduction.clusters import compute_relative_weights, merge_clusters
from gmtrack._kernels.reduction.ctd import minimize_ctd, set_optimal_plan
from gmtrack._kernels.reduction.ctd_kl import CTD_SETTINGS, compute_matched_objective, reduce_by_ctd
from gmtrack._kernels.transport_plans import compute_plan_objective
from gmtrack._kernels.weights import select_components
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.divergences import costs
from gmtrack.limits import MAX_NUMBERS, check_table
from gmtrack.mixture import GaussianMixture, Intensity, align_mean_angles, require_mixture
from gmtrack.mixture.operations import normalize_mixture, regularize_mixture
from gmtrack.reducers.base import CompiledReducer, FixedOrder, Reducer

# Hard KL starts near its optimum and runs inside filters; the other costs need more iterations.
_HARD_KL_TOLERANCE = 0.015
_DEFAULT_TOLERANCE = 1e-4
_ROUNDING_TOLERANCE = 1e-13
# Iterative barycenters are faster at a loose tolerance, and only the final ones need full precision.
_MAX_BARYCENTER_TOLERANCE = 1e-4
_MIN_BARYCENTER_TOLERANCE = 1e-11


@lru_cache
def _pack_settings(tolerance: float, max_iterations: int) -> Floats:
    """Return the `settings` of `reduce_by_ctd`. `max_iterations` is capped to fit an int64."""
    return pack_record(CTD_SETTINGS, tolerance=tolerance, max_iterations=min(max_iterations, 2**62))


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `CTD.fit`.

    Attributes:
        mixture: The reduced mixture, of M components.
        plan: (N, M) the transport plan: the weight that each input component gives to each reduced one.
        objectives: Σπc − λH(π) after each iteration. The last is that of `plan` and `mixture`.
        converged: False if the loop reached `max_iterations`.
    """

    mixture: GaussianMixture
    plan: Floats
    objectives: Floats
    converged: bool


class CTD(FixedOrder):
    """Minimize the composite transportation divergence by majorization-minimization.

    A transport plan π moves the weight wₙ of each component φₙ to the reduced components φ̃ₘ. The objective
    Σ πₙₘ c(φₙ, φ̃ₘ) − λ H(π) is minimized alternately over π and over the φ̃ₘ (Zhang, Zhang and Chen, 2023).

    Args:
        order: The maximum number of components in the result.
        cost: "kl", "ise", "cs", "w2", "mkl", or a custom `divergences.Cost`. Under "kl" and "mkl" the
            mixture keeps its mean and covariance.
        reg: λ, the weight of the plan's entropy, in the cost's units. At 0 each component goes to one
            cluster.
        start: A reducer or a mixture that gives the initial centers, instead of the default initialization.
        restarts: The number of additional runs, each from components sampled by weight. The run with the
            lowest objective is returned.
        seed: For that sampling: an integer, or a numpy `Generator`, from which one integer is drawn here.
            Either way, every call of the reducer on the same mixture gives the same result.
        tolerance: A run stops when an iteration lowers the objective by less than this fraction of Σπc. The
            default is 0.015 for the "kl" cost at λ = 0, and otherwise 1e-4.
        max_iterations: Of each run.
        pseudo_samples: The number of samples that the input represents under the "mkl" cost.

    Examples:
        >>> CTD(2)(GaussianMixture([2, 2, 1], [0, 1, 9], [1, 1, 1])).means.ravel()
        array([0.5, 9. ])
    """

    def __init__(
        self,
        order: int,
        cost: str | costs.Cost = "kl",
        reg: float = 0.0,
        *,
        start: Reducer | GaussianMixture | None = None,
        restarts: int = 0,
        seed: int | np.random.Generator = 0,
        tolerance: float | None = None,
        max_iterations: int = 100,
        pseudo_samples: float = costs.PSEUDO_SAMPLES,
    ) -> None:
        super().__init__(order)
        self.cost = costs.check_cost(cost, ("matrix", "barycenters"))
        self.reg = validation.validate_number(reg, "reg", 0.0)
        if not (start is None or callable(start) or isinstance(start, GaussianMixture)):
            raise ValueError(f"start must be a reducer or a GaussianMixture, not {start!r}")
        self.start = start
        self.restarts = validation.validate_integer(restarts, "restarts", 0)
        self.seed = validation.validate_seed(seed)
        tolerance = self._get_default_tolerance() if tolerance is None else tolerance
        self.tolerance = validation.validate_number(tolerance, "tolerance", 0.0)
        self.max_iterations = validation.validate_integer(max_iterations, "max_iterations")
        self.pseudo_samples = validation.validate_positive(pseudo_samples, "pseudo_samples")

    def fit(self, mixture: GaussianMixture) -> Fit:
        """Reduce `mixture`, and return a `Fit` with the result, the transport plan and the objectives.

        Unlike a call, this takes no `Intensity`, since the objective is that of weights that sum to one.
        Fit `intensity.normalized()`, whose plan times `intensity.mass` is the intensity's.
        """
        if isinstance(mixture, Intensity):
            raise ValueError("mixture must be a GaussianMixture, not an Intensity; fit its normalized()")
        reduced, indices, run = self._solve(require_mixture(mixture, "mixture"))
        weights = mixture.weights[indices]
        plan = np.zeros((len(mixture), len(reduced)))
        plan[indices] = costs.create_dense_plan(weights, run.plan, len(reduced))
        return Fit(reduced, plan, run.cost.unscale_objectives(np.array(run.objectives)), run.converged)

    def with_order(self, order: int) -> Self:
        """Return a copy of the reducer with another `order`, which a `start` reducer gets too."""
        clone = super().with_order(order)
        if isinstance(self.start, FixedOrder):
            clone.start = self.start.with_order(order)
        return clone

    def _get_default_tolerance(self) -> float:
        return _HARD_KL_TOLERANCE if self.cost == "kl" and not self.reg else _DEFAULT_TOLERANCE

    def _get_defaults(self) -> dict[str, Any]:
        return super()._get_defaults() | {"tolerance": self._get_default_tolerance()}

    def _is_single_kernel(self) -> bool:
        """Return whether this is hard KL from the default initialization, which `reduce_by_ctd` computes."""
        return self.cost == "kl" and not self.reg and self.start is None and not self.restarts

    def _get_compiled(self) -> CompiledReducer | None:
        if not self._is_single_kernel():
            return None
        settings = _pack_settings(self.tolerance, self.max_iterations)
        return CompiledReducer(reduce_by_ctd, settings, MAX_NUMBERS // self.order)

    def _reduce(self, mixture: GaussianMixture) -> GaussianMixture:
        component_count = len(mixture)
        if component_count <= self.order:
            return mixture._remove_zero_weights()
        if not self._is_single_kernel():
            return self._solve(mixture)[0]
        check_table(component_count, self.order, "CTD")
        settings = _pack_settings(self.tolerance, self.max_iterations)
        return mixture._with_packed(reduce_by_ctd(mixture._packed, self.order, settings))

    def _solve(self, mixture: GaussianMixture) -> tuple[GaussianMixture, Ints, _Descent]:
        """Return `mixture` reduced, the index in it of each source component, and the best run."""
        check_table(len(mixture), min(self.order, len(mixture)), "CTD")
        indices = ordering.rank_components(mixture._packed)
        if len(indices) <= self.order:
            indices.sort()
        original = mixture._with_packed(select_components(mixture._packed, indices))
        source = regularize_mixture(original)
        cost = costs.bind_cost(self.cost, source, self.pseudo_samples)
        if len(indices) <= self.order:
            return original, indices, _Descent(cost, source, self.reg).set_identity_plan()
        runs = (self._run_descent(cost, centers) for centers in self._generate_starts(source))
        best = min(runs, key=lambda run: run.objectives[-1])
        if source is original:
            return best.centers, indices, best
        if cost.preserves_moments:
            reduced = merge_clusters(original._packed, *best.plan, len(best.centers))
        else:
            reduced = best.centers._packed.copy()
            remove_jitter(reduced, original._packed)
        return mixture._with_packed(reduced), indices, best

    def _run_descent(self, cost: costs.BoundCost, centers: GaussianMixture) -> _Descent:
        """Return the completed run of `minimize_ctd` under `cost`, from the initial `centers`."""
        objective = np.inf
        if self._is_single_kernel():  # stop at the same iteration as `reduce_by_ctd`
            source = cost.source._packed
            weights, log_norms = compute_relative_weights(source), compute_log_normalizers(source)
            objective = compute_matched_objective(source, weights, log_norms, centers._packed)
        return _Descent(cost, centers, self.reg).run(self.tolerance, self.max_iterations, objective)

    def _generate_starts(self, source: GaussianMixture) -> Iterator[GaussianMixture]:
        """Yield the initial centers of the first run on `source`, and of each restart."""
        if self.start is None:
            yield source._with_packed(reduce_by_ctd(source._packed, self.order, _pack_settings(0.0, 0)))
        else:
            yield self._resolve_start(source)
        for restart in range(self.restarts):
            # The Gumbel top-k trick samples by weight, without replacement.
            noise = np.random.default_rng([self.seed, restart]).gumbel(size=len(source))
            indices = np.argsort(-source.log_weights - noise)[: self.order]
            yield normalize_mixture(source._with_packed(select_components(source._packed, indices)))

    def _resolve_start(self, source: GaussianMixture) -> GaussianMixture:
        """Return the centers that `start` gives for `source`: validated, sorted and not singular."""
        start = self.start(source) if callable(self.start) else self.start
        packed = ordering.sort_by_weight(require_mixture(start, "start", source.dim)._packed)
        centers = source._with_packed(align_mean_angles(packed, source.angles, around=source._packed))
        if len(centers) > self.order:
            raise ValueError(f"start has {len(centers)} components, more than the order, {self.order}")
        return regularize_mixture(centers)


class _Descent:
    """One run of `minimize_ctd` in Python under any cost: its latest plan and centers, and its objectives.

    It rejects a step that raises the objective, which ends the loop. Refilling a cluster under the mkl cost
    can do that, and so can a user's barycenter.
    """

    plan: costs.Plan

    def __init__(self, cost: costs.BoundCost, centers: GaussianMixture, reg: float) -> None:
        self.cost = cost
        self._source = cost.source._packed
        self._weights = compute_relative_weights(self._source)
        self._reg = cost.scale_reg(reg)
        self._costs = cost.matrix(centers)
        self.centers = centers
        self.converged = True
        self.objectives: list[float] = []

    def run(self, tolerance: float, max_iterations: int, objective: float) -> Self:
        """Iterate from `centers`, whose `objective` is in relative weights, or ∞ if unknown. Return self."""
        self._barycenter_tolerance = min(max(tolerance, _MIN_BARYCENTER_TOLERANCE), _MAX_BARYCENTER_TOLERANCE)
        shape = (len(self.centers) if self._reg > 0.0 else 1, len(self._weights))
        plan = (np.empty(shape, np.int64), np.empty(shape))
        loop = minimize_ctd.py_func  # type: ignore[attr-defined]
        _, self.converged = loop(self, self.centers._packed, *plan, objective, tolerance, max_iterations)
        if self.cost.is_iterative and self._try_step(self.plan, _MIN_BARYCENTER_TOLERANCE):
            del self.objectives[-2]  # that step only refined the last iteration
        return self

    def set_identity_plan(self) -> Self:
        """Make each component its own cluster, and return self. `centers` must be the source."""
        clusters = np.arange(len(self.centers)).reshape(1, -1)
        self.plan = (clusters, np.ones(clusters.shape))
        self.objectives = [compute_plan_objective(self._costs, self._source, *self.plan, self._reg)]
        return self

    def compute_transport_plan(self, clusters: Ints, fractions: Floats) -> tuple[float, float]:
        """Implement the hook of `minimize_ctd`: set `clusters` and `fractions` for the current centers."""
        return set_optimal_plan(self._costs, self._source, self._weights, self._reg, clusters, fractions)

    def compute_barycenters(self, clusters: Ints, fractions: Floats) -> Floats:
        """Implement the hook of `minimize_ctd`: return the centers for `clusters` and `fractions`."""
        self._try_step((clusters.copy(), fractions.copy()), self._barycenter_tolerance)
        return self.centers._packed

    def _try_step(self, plan: costs.Plan, tolerance: float) -> bool:
        """Adopt `plan` and its barycenters unless the objective would rise. Return whether it did so."""
        centers = self.cost.barycenters(plan, self.centers, tolerance)
        matrix = self.cost.matrix(centers)
        objective = compute_plan_objective(matrix, self._source, *plan, self._reg)
        if self.objectives and not objective <= self.objectives[-1] + _ROUNDING_TOLERANCE * abs(objective):
            return False
        self.centers = centers
        self._costs = matrix
        self.plan = plan
        self.objectives.append(objective)
        return True
