"""What methods are compared with: the reference filter's beliefs, and the posterior Cramér-Rao bound."""

from collections.abc import Sequence

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack._utils.validation import validate_integer
from gmtrack.metrics import cramer_rao_bound
from gmtrack.mixture import GaussianMixture
from gmtrack.scenario import Scenario

DRAW_COUNT = 256
SECOND_REFERENCE_RUNS = 5
"""This many of the first runs also get a second reference, of another reducer and twice the order."""
MAX_STEPS_TIMES_STATES = 100_000

_MIN_DEFAULT_ORDER = 64
_DEFAULT_ORDER_FACTOR = 4


def resolve_reference_order(order: int | None, max_method_order: int) -> int:
    """Return `order`, which must exceed `max_method_order`, or by default an order well above that."""
    if order is None:
        return max(_MIN_DEFAULT_ORDER, _DEFAULT_ORDER_FACTOR * max_method_order)
    return validate_integer(order, "reference_order", max_method_order + 1)


class Reference:
    """Samples that `rng` draws from one run's reference belief at every step, with their mean log density.

    Every method is measured on the same samples. Unlike sigma points, they estimate KL without bias.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._samples: dict[float, tuple[Floats, float]] = {}

    def add_belief(self, time: float, belief: GaussianMixture) -> None:
        """Sample the reference filter's `belief` at `time`."""
        points = belief._draw_samples(DRAW_COUNT, self._rng)[0].T.copy()
        self._samples[time] = (points, _compute_mean_log_density(belief, points))

    def estimate_divergence(self, time: float, belief: GaussianMixture) -> float:
        """Return KL(p ‖ q) for the reference p at `time` and the `belief` q: the mean of log p − log q."""
        points, reference_log_density = self._samples[time]
        if belief.dim > len(points):  # A user's estimator may append further states.
            belief = belief.marginal(range(len(points)))
        return reference_log_density - _compute_mean_log_density(belief, points)


def _compute_mean_log_density(belief: GaussianMixture, points: Floats) -> float:
    return float(belief._compute_log_density(points).sum()) / DRAW_COUNT


def compute_divergences(
    references: dict[int, Reference], times: Floats, beliefs: Sequence[GaussianMixture]
) -> Floats:
    """Return the divergences (S, len(references)) of B runs' `beliefs` from their `references`.

    `references` are by the index of their run. `beliefs` holds the B runs for each of `times` (S,) in turn.
    """
    run_count = len(beliefs) // len(times)
    divergences = np.empty((len(times), len(references)))
    for step, time in enumerate(times.tolist()):
        for column, (run_index, reference) in enumerate(references.items()):
            belief = beliefs[step * run_count + run_index]
            divergences[step, column] = reference.estimate_divergence(time, belief)
    return divergences


def compute_bound(scenario: Scenario, seed: int, samples: int = 4096) -> Floats:
    """Return the minimum mean squared error (T, d) under the true motion and noises of `scenario`.

    `seed` and `samples` are those of `cramer_rao_bound`. If there is no bound, a ValueError says why.
    """
    table, simulator = scenario.settings.simulation, scenario.simulator
    if table is None or scenario.prior is None or table.start or table.route:
        raise ValueError(
            "the bound holds over truths that are drawn from the prior, so it needs a prior without "
            "from_measurement, and a [simulation] with no start or route"
        )
    for name, source in simulator.sources.items():
        behavior = source.behavior
        if behavior.copy_of or behavior.shared_noise or behavior.faults:
            raise ValueError(
                f"the bound needs fault-free, independent sensors, unlike {name!r}; try the oracle"
            )
    sensors = {name: source.true_model for name, source in simulator.sources.items()}
    rows = scenario.simulate(seed)
    bound = cramer_rao_bound(scenario.prior, simulator.motion, sensors, rows, scenario.time, samples, seed)
    return bound.diagonal(axis1=1, axis2=2)
