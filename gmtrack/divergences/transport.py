"""The composite transportation divergence between two mixtures (Zhang, Zhang and Chen, 2023)."""

import importlib.util

import numpy as np
lazy import ot
lazy from scipy import sparse
lazy from scipy.optimize import linprog, minimize

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.divergences import costs
from gmtrack.limits import check_table
from gmtrack.mixture import GaussianMixture
from gmtrack.mixture.frame import align_pair, regularize_pair

_MAX_PIVOTS = 10**9
_SINKHORN_SWEEPS = 10
_MARGINAL_TOLERANCE = 1e-4  # on the error in q's weights; the error in the value is about its square
_MIN_WEIGHT = 1e-300
# HiGHS has an absolute tolerance of 10⁻⁷. Scaling the problem up tightens it, until rounding error dominates.
_LP_SCALE = 1e7


def ctd(
    p: GaussianMixture,
    q: GaussianMixture,
    cost: str | costs.Cost = "kl",
    reg: float = 0.0,
    *,
    pseudo_samples: float = costs.PSEUDO_SAMPLES,
) -> float:
    """Return the composite transportation divergence between the mixtures `p` and `q`.

    It is the minimum of Σπc − λH(π) over the plans π whose rows sum to the weights of `p`, and whose columns
    sum to those of `q`. H(π) = −Σπ(log π − 1), so the value can be negative if λ > 0. Singular components get
    jitter, as for `ise`. SciPy computes the plan, unless POT (the extra `transport`) is installed, which is
    many times as fast and gives the same value.

    Args:
        p: The source mixture.
        q: A mixture of the same dimension.
        cost: The cost c between components: "kl", "ise", "cs", "w2", "mkl", or a `Cost`. See `reducers.CTD`.
        reg: The entropic regularization λ ≥ 0, in the units of the cost.
        pseudo_samples: The number of pseudo-samples in the cost "mkl".

    Returns:
        The divergence, accurate to about 10⁻¹⁴ of the largest cost between two components.

    Examples:
        >>> round(ctd(GaussianMixture([1, 1], [0, 4], [1, 1]), GaussianMixture.gaussian(2, 1), "w2"), 4)
        4.0
    """
    cost = costs.check_cost(cost, ("matrix",))
    reg = validation.validate_number(reg, "reg", 0.0)
    p, q = regularize_pair(*align_pair(p, q))
    check_table(len(p), len(q), "ctd")
    bound_cost = costs.bind_cost(cost, p, validation.validate_positive(pseudo_samples, "pseudo_samples"))
    rows, columns = np.maximum(p.weights, _MIN_WEIGHT), np.maximum(q.weights, _MIN_WEIGHT)
    matrix = np.ascontiguousarray(bound_cost.matrix(q).T)
    value = _solve_transport(rows, columns, matrix, bound_cost.scale_reg(reg))
    if isinstance(cost, str) and not reg:
        value = max(value, 0.0)  # rounding error can make a zero cost slightly negative
    return float(bound_cost.unscale_objectives(np.array(value)))


def _solve_transport(rows: Floats, columns: Floats, matrix: Floats, reg: float) -> float:
    """Return the optimal objective for the marginals `rows` (N,) and `columns` (M,) and costs `matrix`."""
    # The simplex method's tolerances are absolute, and it requires non-negative costs.
    min_cost = matrix.min()
    unit = np.ptp(matrix) or 1.0
    solver = _solve_with_pot if _has_pot() else _solve_with_scipy
    plan, u, v = solver(rows, columns, (matrix - min_cost) / unit)
    if reg == 0.0:
        return float(np.vdot(plan, matrix))
    # Relative to the exact plan's dual potentials, the entropic potentials are near zero however small λ is.
    reduced_costs = (matrix - min_cost - unit * (u[:, None] + v)) / reg
    exact = min_cost + unit * (rows @ u + columns @ v)
    return float(exact + reg * _solve_entropic(rows, columns, reduced_costs))


def _has_pot() -> bool:
    return importlib.util.find_spec("ot") is not None


def _solve_with_pot(rows: Floats, columns: Floats, matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the optimal plan (N, M) and its dual potentials (N,) and (M,), by POT's network simplex."""
    plan, duals = ot.emd(rows, columns, matrix, _MAX_PIVOTS, log=True, center_dual=False)
    return plan, duals["u"], duals["v"]


def _solve_with_scipy(rows: Floats, columns: Floats, matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the optimal plan (N, M) and its dual potentials (N,) and (M,), by SciPy's HiGHS."""
    n, m = matrix.shape
    row_sums = sparse.kron(sparse.eye(n), np.ones((1, m)))
    column_sums = sparse.kron(np.ones((1, n)), sparse.eye(m))
    # One constraint is redundant, and rounding error in it could make the problem infeasible.
    is_retained = np.arange(n + m) != n + columns.argmax()
    result = linprog(
        _LP_SCALE * matrix.ravel(),
        A_eq=sparse.vstack([row_sums, column_sums], "csr")[is_retained],
        b_eq=_LP_SCALE * np.concatenate([rows, columns])[is_retained],
        method="highs-ds",
        options={"presolve": False},
    )
    if not result.success:
        raise ValueError(f"the linear program for the transport plan failed: {result.message}")
    potentials = np.zeros(n + m)
    potentials[is_retained] = result.eqlin.marginals / _LP_SCALE
    return result.x.reshape(n, m) / _LP_SCALE, potentials[:n], potentials[n:]


def _solve_entropic(rows: Floats, columns: Floats, matrix: Floats) -> float:
    """Return the objective at λ = 1: the maximum over g of vᵀg − Σₙ wₙ (log Σₘ exp(gₘ − cₙₘ) − log wₙ + 1).

    w is `rows`, v is `columns` and c is `matrix`. A few Sinkhorn sweeps make the low-weight components
    converge, and L-BFGS does the rest. Sinkhorn alone takes tens of thousands of sweeps if the plan is nearly
    block diagonal, as it is between a mixture and its reduction.
    """
    f = np.zeros(len(rows))
    for _ in range(_SINKHORN_SWEEPS):
        g = np.log(columns) - np.logaddexp.reduce(f[:, None] - matrix, axis=0)
        f = np.log(rows) - np.logaddexp.reduce(g - matrix, axis=1)
    scales = np.maximum(columns, 1e-4) ** -0.5

    def compute_loss(x: Floats) -> tuple[float, Floats]:
        potentials = scales * x
        log_terms = potentials - matrix
        maxima = log_terms.max(axis=1)
        terms = np.exp(log_terms - maxima[:, None])
        sums = terms.sum(axis=1)
        value = rows @ (maxima + np.log(sums)) - columns @ potentials
        return float(value), scales * (rows / sums @ terms - columns)

    options = {"ftol": 0.0, "gtol": 1e-10, "maxcor": 30}
    result = minimize(compute_loss, g / scales, jac=True, method="L-BFGS-B", options=options)
    if not (error := np.abs(result.jac / scales).sum()) < _MARGINAL_TOLERANCE:
        raise ValueError(f"the entropic plan did not converge (error {error:.1e}); use a larger reg, or 0")
    return float(rows @ np.log(rows) - result.fun - 1.0)
