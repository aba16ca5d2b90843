"""Gating a scan, which gives the *branches*: the single-target hypotheses on how it updates a batch.

For B mixtures, of which the first U make up the intensity of undetected targets, and J detections:

    branch b < B     mixture b is missed
    branch B + j     detection j is the first of a target from any of the U mixtures
    the others       a *pair*: a mixture b ≥ U made one detection. Pairs are sorted by mixture.

Each branch has a *slot*, which is its mixture or B + j, and a detection, which is −1 for a miss. The B + J
slots are the *nodes* of the association graph, and the pairs are its edges.

A *child* is a combination of a prior component and a noise component. `predicted` holds the predicted
measurement N(ẑ, S) of each child, with S as factors L D Lᵀ. `angles` is the bit mask of the angles in z.
"""

import math

import numpy as np

from gmtrack._jit.decorators import inner, kernel, leaf
from gmtrack._jit.memory import allocate_floats
from gmtrack._kernels.angles import unwrap_angle, wrap_difference
from gmtrack._kernels.filtering.kalman import get_gain_row, get_normalizer_row
from gmtrack._kernels.filtering.step import call_innovate, call_transform
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, copy_columns, get_dimension, get_entry_row
from gmtrack._kernels.linalg.cholesky import TINY_VARIANCE
from gmtrack._kernels.multitarget.graphs import sort_by_key
from gmtrack._utils.arrays import Floats, Ints

type Scan = tuple[Floats, int]
"""The detections z (J, m), and the axis along which they are sorted."""

CHILD, DETECTION, BRANCH = range(3)
"""The rows of the *hits*, of which there is one for each detection inside the gate of each child."""

_MAX_GATE = 1e300  # replaces an infinite gate


@kernel
def expand_branches(
    packed: Floats,
    bounds: Ints,
    masses: Floats,
    undetected_count: int,
    affine: Floats,
    noise: Floats,
    scan: Scan,
    field_of_view: Floats,
    angles: int,
    association: tuple[float, float, float],
    max_hit_count: int,
    transform: int,
    innovate: int,
) -> tuple[Floats, Ints, Ints, Ints]:
    """Return the unnormalized batch of the branches, its bounds, and each branch's slot and detection.

    A component of weight w in a mixture of mass r has the weight r w P(miss) in that mixture's miss. Each hit
    adds a component with the weight r w v N(z; ẑ, S) P_D / λ, where v is the weight of the noise component,
    and with the mean μ + K (z − ẑ).

    Args:
        packed: The prior batch, whose mixtures are normalized.
        bounds: (B + 1,) of its mixtures.
        masses: (B,) r.
        undetected_count: U.
        affine: The sensor's linearization, as the Kalman kernels take it.
        noise: The sensor's noise, likewise.
        scan: The sorted detections.
        field_of_view: (m, 2) the limits of z, or (0, 2) for none.
        angles: The bit mask of the angles in z.
        association: The fields of the sensor's `Association`.
        max_hit_count: A MemoryError is raised if there are more hits.
        transform: The function pointer of `kalman.transform`.
        innovate: The function pointer of `kalman.innovate`.
    """
    z = scan[0]
    log_missed, log_detected, gate = association
    d, m = get_dimension(packed), z.shape[1]
    child_bounds = bounds.copy()
    predicted = call_transform(transform, (packed, child_bounds, affine, noise, angles))
    no_detections = np.empty((0, len(affine), len(masses)))
    children = call_innovate(innovate, (packed, bounds, affine, noise, no_detections, angles))

    # The capacity grows geometrically, so that a scan over the limit is rejected before it takes the memory.
    capacity = min(4 * (predicted.shape[1] + len(z)), max_hit_count)
    while True:
        hits = np.empty((3, capacity), np.int64)
        hit_count, slots, detections = _find_hits(
            predicted, child_bounds, scan, angles, gate, undetected_count, hits
        )
        if hit_count >= 0:
            break
        if capacity == max_hit_count:
            raise MemoryError
        capacity = min(8 * capacity, max_hit_count)

    prior_count = packed.shape[1]
    out = np.empty((len(packed), prior_count + hit_count))
    copy_columns(packed, 0, prior_count, out, 0)
    log_misses = _compute_log_misses(predicted, bounds, noise, field_of_view, angles, log_missed)
    log_masses = np.empty(children.shape[1])
    for b in range(len(masses)):
        log_mass = math.log(masses[b])
        for n in range(bounds[b], bounds[b + 1]):
            out[LOG_WEIGHT, n] += log_mass + log_misses[n]
        for n in range(child_bounds[b], child_bounds[b + 1]):
            log_masses[n] = log_mass

    order, branch_bounds = sort_by_key(hits[BRANCH, :hit_count], len(slots))
    for h in range(len(branch_bounds)):
        branch_bounds[h] += bounds[min(h, len(masses))]  # the misses come before all hits
    residual = allocate_floats(m)
    for k in range(hit_count):
        child = np.uint64(hits[CHILD, order[k]])
        column = np.uint64(prior_count + k)
        for row in range(len(out)):
            out[np.uint64(row), column] = children[np.uint64(row), child]
        nis = _compute_nis(predicted, hits[CHILD, order[k]], z, hits[DETECTION, order[k]], angles, residual)
        log_likelihood = -0.5 * (nis + children[get_normalizer_row(d), child])
        out[LOG_WEIGHT, column] += log_masses[child] + log_detected + log_likelihood
        for i in range(d):
            for a in range(m):
                out[MEAN + i, column] += children[get_gain_row(d, m, i, a), child] * residual[a]
    return out, branch_bounds, slots, detections


@inner
def _find_hits(
    predicted: Floats, bounds: Ints, scan: Scan, angles: int, gate: float, undetected_count: int, hits: Ints
) -> tuple[int, Ints, Ints]:
    """Fill `hits` (3, capacity). Return their count, or −1 on overflow, and each branch's slot and detection.

    `bounds` are those of the children. Since `scan` is sorted along an axis, each mixture is tested only
    against the detections within the range of its bounding box on that axis.
    """
    z, axis = scan
    mixture_count = len(bounds) - 1
    branch_count = mixture_count + len(z)
    slots = np.empty(branch_count + hits.shape[1], np.int64)
    detections = np.empty(len(slots), np.int64)
    last_branches = np.empty(len(z), np.int64)  # of each detection
    residual = allocate_floats(z.shape[1])
    box = allocate_floats((2, z.shape[1]))
    for h in range(branch_count):
        slots[h] = h
        detections[h] = max(h - mixture_count, -1)
    for j in range(len(z)):
        last_branches[j] = mixture_count + j
    gate = min(gate, _MAX_GATE)
    hit_count = 0
    for b in range(mixture_count):
        _compute_gate_box(predicted, bounds[b], bounds[b + 1], angles, gate, box)
        for j in range(_bisect_left(z, axis, box[0, axis]), len(z)):
            if z[j, axis] > box[1, axis]:
                break
            if not _is_inside(z, j, box):
                continue
            for n in range(bounds[b], bounds[b + 1]):
                if not _compute_nis(predicted, n, z, j, angles, residual) <= gate:
                    continue
                if hit_count == hits.shape[1]:
                    return -1, slots, detections
                if b >= undetected_count and slots[last_branches[j]] != b:
                    last_branches[j] = branch_count
                    slots[branch_count] = b
                    detections[branch_count] = j
                    branch_count += 1
                hits[CHILD, hit_count] = n
                hits[DETECTION, hit_count] = j
                hits[BRANCH, hit_count] = last_branches[j]
                hit_count += 1
    return hit_count, slots[:branch_count], detections[:branch_count]


@leaf
def _compute_variance(predicted: Floats, n: int, m: int, a: int) -> float:
    """Return Sₐₐ of child n, for a measurement of dimension m."""
    variance = predicted[get_entry_row(m, a, a), n]
    for b in range(a):
        factor = predicted[get_entry_row(m, a, b), n]
        variance += factor * factor * predicted[get_entry_row(m, b, b), n]
    return float(variance)


@leaf
def _compute_nis(predicted: Floats, n: int, z: Floats, j: int, angles: int, residual: Floats) -> float:
    """Return (z − ẑ)ᵀ S⁻¹ (z − ẑ) for child n and detection j, and write L⁻¹ (z − ẑ) to `residual` (m,)."""
    m = len(residual)
    nis = 0.0
    for a in range(m):
        value = wrap_difference(z[j, a] - predicted[MEAN + a, n], angles >> a & 1)
        for b in range(a):
            value -= predicted[get_entry_row(m, a, b), n] * residual[b]
        residual[a] = value
        nis += value * value / max(predicted[get_entry_row(m, a, a), n], TINY_VARIANCE)
    return nis


@leaf
def _compute_gate_box(
    predicted: Floats, start: int, stop: int, angles: int, gate: float, box: Floats
) -> None:
    """Set `box` (2, m) to the extremes of ẑₐ ± √(gate Sₐₐ) over the children from `start` up to `stop`."""
    m = box.shape[1]
    for a in range(m):
        low, high = math.inf, -math.inf
        for n in range(start, stop):
            radius = math.inf if angles >> a & 1 else math.sqrt(gate * _compute_variance(predicted, n, m, a))
            low = min(low, predicted[MEAN + a, n] - radius)
            high = max(high, predicted[MEAN + a, n] + radius)
        box[0, a], box[1, a] = low, high


@leaf
def _is_inside(z: Floats, j: int, box: Floats) -> bool:
    """Return whether detection `j` of `z` is inside `box` (2, m)."""
    is_inside = True
    for a in range(box.shape[1]):
        is_inside &= (box[0, a] <= z[j, a]) & (z[j, a] <= box[1, a])
    return is_inside


@leaf
def _bisect_left(z: Floats, axis: int, value: float) -> int:
    """Return the index of the first detection in `z` that is not below `value` along the sorted `axis`."""
    low, high = 0, len(z)
    while low < high:
        middle = (low + high) // 2
        if z[middle, axis] < value:
            low = middle + 1
        else:
            high = middle
    return low


@leaf
def _compute_box_probability(predicted: Floats, n: int, box: Floats, angles: int) -> float:
    """Return the probability that child n's detection is inside `box` (m, 2), assuming independent axes."""
    probability = 1.0
    for a in range(len(box)):
        mean = predicted[MEAN + a, n]
        if angles >> a & 1:
            if box[a, 1] - box[a, 0] >= math.tau:
                continue
            mean = unwrap_angle(mean, (box[a, 0] + box[a, 1]) / 2)
        scale = math.sqrt(2.0 * _compute_variance(predicted, n, len(box), a) + TINY_VARIANCE)
        probability *= (math.erf((box[a, 1] - mean) / scale) - math.erf((box[a, 0] - mean) / scale)) / 2
    return probability


@inner
def _compute_log_misses(
    predicted: Floats, bounds: Ints, noise: Floats, field_of_view: Floats, angles: int, log_missed: float
) -> Floats:
    """Return the log-probability that each component is missed, which is `log_missed` inside `field_of_view`.

    `bounds` are those of the components, and not of their children. An empty `field_of_view` has no limits.
    """
    out = np.empty(bounds[len(bounds) - 1])
    out[:] = log_missed
    missed = math.exp(log_missed)
    noise_order = noise.shape[1]
    for b in range(len(bounds) - 1 if len(field_of_view) else 0):
        size = bounds[b + 1] - bounds[b]
        for n in range(size):
            outside = 0.0
            for k in range(noise_order):
                child = noise_order * bounds[b] + k * size + n
                inside = _compute_box_probability(predicted, child, field_of_view, angles)
                outside += math.exp(noise[LOG_WEIGHT, k]) * (1.0 - inside)
            out[bounds[b] + n] = math.log(missed + (1.0 - missed) * outside)
    return out
