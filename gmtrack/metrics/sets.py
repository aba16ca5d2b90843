"""Metrics on sets of targets: GOSPA and OSPA at one time, and MOTA and IDF1 over a run."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import linear_sum_assignment
lazy from scipy.spatial.distance import cdist

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack.limits import check_table
from gmtrack.multitarget.matching import find_best_matching

type Frame = tuple[Sequence[Any] | np.ndarray[Any, Any], ArrayLike]
"""The labels (n,) and the points (n, k) at one time."""

type _Pair = tuple[Hashable, Hashable]
"""A true target's name and an estimate's label."""


class Gospa(NamedTuple):
    """GOSPA and its parts, which are p-th powers: totalᵖ = localisation + missed + false."""

    total: float
    """In the unit of the points."""
    localisation: float
    """Σ dᵖ over the pairs that are closer than the cutoff c."""
    missed: float
    """cᵖ/2 for each true target in no such pair."""
    false: float
    """cᵖ/2 for each estimate in no such pair."""


def gospa(truth: ArrayLike, estimates: ArrayLike, cutoff: float, p: float = 2.0) -> Gospa:
    """Return the generalized OSPA distance with α = 2 (Rahmathullah, García-Fernández and Svensson, 2017).

    Args:
        truth: The true points (n, k), which may be empty.
        estimates: The estimated points (m, k), which may be empty.
        cutoff: c, the distance from which an estimate counts as false and its target as missed.
        p: The exponent, at least 1.

    Returns:
        The distance under the optimal assignment, and its parts.

    Examples:
        >>> gospa([[0, 0], [50, 0]], [[3, 4]], cutoff=10)
        Gospa(total=8.660254037844387, localisation=25.0, missed=50.0, false=0.0)
    """
    costs, n, m = _match_sets(truth, estimates, cutoff, p)
    matched_costs = costs[costs < 1.0]
    scale = float(cutoff) ** p
    localisation = scale * float(matched_costs.sum())
    missed = scale * (n - len(matched_costs)) / 2
    false = scale * (m - len(matched_costs)) / 2
    return Gospa((localisation + missed + false) ** (1 / p), localisation, missed, false)


def ospa(truth: ArrayLike, estimates: ArrayLike, cutoff: float, p: float = 2.0) -> float:
    """Return the OSPA distance, an error per target from 0 to `cutoff` (Schuhmacher, Vo and Vo, 2008).

    `truth`, `estimates`, `cutoff` and `p` are as for `gospa`.

    Examples:
        >>> ospa([[0, 0], [50, 0]], [[3, 4]], cutoff=10, p=1)
        7.5
    """
    costs, n, m = _match_sets(truth, estimates, cutoff, p)
    return float(cutoff * ((costs.sum() + abs(n - m)) / max(n, m, 1)) ** (1 / p))


def _match_sets(truth: ArrayLike, estimates: ArrayLike, cutoff: float, p: float) -> tuple[Floats, int, int]:
    """Return min(d / c, 1)ᵖ for each pair of the optimal assignment, and the sizes of both sets."""
    cutoff = validation.validate_positive(cutoff, "cutoff")
    p = validation.validate_number(p, "p", 1.0)
    distances = _compute_distances(_validate_points(truth, "truth"), _validate_points(estimates, "estimates"))
    costs = np.minimum(distances / cutoff, 1.0) ** p
    return costs[linear_sum_assignment(costs)], costs.shape[0], costs.shape[1]


def _validate_points(value: ArrayLike, name: str) -> Floats:
    """Return `value` as (n, k). A flat list is rejected, since it could be one point or n of them."""
    array = validation.validate_finite_array(value, name)
    if array.shape == (0,):
        return array.reshape(0, 0)
    if array.ndim != 2 or (len(array) and not array.shape[1]):
        raise ValueError(f"{name} must have shape (points, coordinates), not {array.shape}")
    return array


def _compute_distances(truth: Floats, estimates: Floats) -> Floats:
    """Return the Euclidean distances (n, m) between `truth` (n, k) and `estimates` (m, k)."""
    if not len(truth) or not len(estimates):
        return np.empty((len(truth), len(estimates)))
    if truth.shape[1] != estimates.shape[1]:
        raise ValueError(
            f"the truth has {truth.shape[1]} coordinates and the estimates {estimates.shape[1]}; "
            "pass the same ones of both, such as means[:, :2]"
        )
    check_table(len(truth), len(estimates), "pairing estimates with the truth")
    return np.asarray(cdist(truth, estimates))


class IdentityScores(NamedTuple):
    """Scores over a whole run. MOTA and IDF1 are fractions, which papers print as percentages."""

    mota: float
    """1 − (missed + false + switches) / true points (Bernardin and Stiefelhagen, 2008); NaN with no truth."""
    idf1: float
    """The fraction of all points that are matched when each target keeps one label (Ristani et al., 2016)."""
    switches: int
    """The number of times that a target's label differs from that of its previous match."""
    missed: int
    """The number of unmatched true points."""
    false: int
    """The number of unmatched estimates."""


def identity_scores(
    truth: Iterable[Frame],
    estimates: Iterable[Frame],
    cutoff: float | None = None,
    overlap: float | None = None,
) -> IdentityScores:
    """Compute MOTA, IDF1 and identity switches. A target keeps its last label while that can match it.

    Args:
        truth: For each time, the targets' names (n,) and their points (n, k).
        estimates: For the same times, the labels (m,) and their points (m, k).
        cutoff: The maximum distance at which two points match.
        overlap: Instead of `cutoff`, the minimum intersection over union at which two boxes match. A point is
            then (left, top, width, height), as in the files of MOTChallenge.

    Returns:
        The scores, and the counts of errors that MOTA sums.

    Examples:
        >>> truth = [(["a"], [[0.0]]), (["a"], [[1.0]])]
        >>> identity_scores(truth, [([1], [[0.1]]), ([2], [[1.1]])], cutoff=1)
        IdentityScores(mota=0.5, idf1=0.5, switches=1, missed=0, false=0)
    """
    if (cutoff is None) == (overlap is None):
        raise ValueError(f"give either cutoff, for points, or overlap, for boxes; got {cutoff=}, {overlap=}")
    if overlap is None:
        max_cost = validation.validate_positive(cutoff, "cutoff")
    else:
        max_cost = 1.0 - validation.validate_number(overlap, "overlap", 1e-9, 1.0)
    true_frames = [_validate_frame(frame, "truth") for frame in truth]
    frames = [_validate_frame(frame, "estimates") for frame in estimates]
    if len(true_frames) != len(frames):
        raise ValueError(f"the truth has {len(true_frames)} times, but the estimates have {len(frames)}")

    compute_costs = _compute_distances if overlap is None else _compute_box_costs
    last_labels: dict[Hashable, Hashable] = {}
    pair_counts: Counter[_Pair] = Counter()
    match_count = switches = 0
    for (names, true_points), (labels, points) in zip(true_frames, frames, strict=True):
        costs = compute_costs(true_points, points)
        costs[costs > max_cost] = math.inf
        pair_counts.update((names[i], labels[j]) for i, j in np.argwhere(costs < math.inf).tolist())
        for name, label in _match_frame(names, labels, costs, last_labels):
            match_count += 1
            switches += bool(last_labels.get(name, label) != label)
            last_labels[name] = label

    true_count = sum(len(names) for names, _ in true_frames)
    estimate_count = sum(len(labels) for labels, _ in frames)
    missed = true_count - match_count
    false = estimate_count - match_count
    mota = 1.0 - (missed + false + switches) / true_count if true_count else math.nan
    total_count = true_count + estimate_count
    idf1 = 2 * _count_identity_matches(pair_counts) / total_count if total_count else math.nan
    return IdentityScores(mota, idf1, switches, missed, false)


def _validate_frame(frame: Frame, name: str) -> tuple[list[Hashable], Floats]:
    try:
        label_sequence, values = frame
        labels = list(label_sequence)
        label_count = len(set(labels))
    except TypeError, ValueError:
        raise ValueError(f"{name} must hold a pair (labels, points) for each time") from None
    points = _validate_points(values, name)
    if not label_count == len(labels) == len(points):
        raise ValueError(f"{name}: each of {len(points)} points needs a label of its own, got {label_count}")
    return labels, points


def _compute_box_costs(first: Floats, second: Floats) -> Floats:
    """Return 1 − IoU (n, m) of the boxes `first` (n, 4) and `second` (m, 4). A negative size counts as 0."""
    if not len(first) or not len(second):
        return np.empty((len(first), len(second)))
    if first.shape[1] != 4 or second.shape[1] != 4:
        raise ValueError(f"a box is (left, top, width, height), got shapes {first.shape} and {second.shape}")
    check_table(len(first), 4 * len(second), "pairing boxes")
    corners, sizes = first[:, None, :2], np.maximum(first[:, None, 2:], 0.0)
    other_corners, other_sizes = second[:, :2], np.maximum(second[:, 2:], 0.0)
    low = np.maximum(corners, other_corners)
    high = np.minimum(corners + sizes, other_corners + other_sizes)
    intersection = np.maximum(high - low, 0.0).prod(axis=2)
    union = sizes.prod(axis=2) + other_sizes.prod(axis=1) - intersection
    ratios: Floats = np.divide(intersection, union, out=np.zeros_like(intersection), where=union > 0.0)
    return 1.0 - ratios


def _match_frame(
    names: list[Hashable], labels: list[Hashable], costs: Floats, last_labels: dict[Hashable, Hashable]
) -> list[_Pair]:
    """Match `names` to `labels` at one time, where `costs` (n, m) is finite.

    The pairs of `last_labels` continue if they can. The rest form a maximum matching of minimum cost.
    """
    columns = {label: j for j, label in enumerate(labels)}
    costs = costs.copy()
    pairs = []
    for i, name in enumerate(names):
        j = columns.get(last_labels[name]) if name in last_labels else None
        if j is not None and costs[i, j] < math.inf:
            pairs.append((i, j))
            costs[i] = costs[:, j] = math.inf
    is_feasible = costs < math.inf
    infeasible_cost = 2.0 * costs[is_feasible].sum() + 1.0
    assigned = zip(*linear_sum_assignment(np.where(is_feasible, costs, infeasible_cost)), strict=True)
    pairs += [pair for pair in assigned if is_feasible[pair]]
    return [(names[i], labels[j]) for i, j in pairs]


def _count_identity_matches(pair_counts: Counter[_Pair]) -> int:
    """Return the maximum sum of `pair_counts` over one-to-one assignments of labels to targets (IDTP)."""
    rows: dict[Hashable, int] = {}
    columns: dict[Hashable, int] = {}
    first = np.array([rows.setdefault(name, len(rows)) for name, _ in pair_counts], np.int64)
    second = np.array([columns.setdefault(label, len(columns)) for _, label in pair_counts], np.int64)
    counts = np.array(list(pair_counts.values()), np.float64)
    return int(counts[find_best_matching(first, second, counts)].sum())
