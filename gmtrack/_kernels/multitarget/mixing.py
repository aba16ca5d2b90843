"""Building the next batch: mixing the branches into slots, adding births, and labeling targets.

A *birth site* is one of the batch's leading mixtures, to which the birth model adds undetected targets.
`gating` describes branches and slots.
"""

import math

import numpy as np

from gmtrack._jit.decorators import kernel, leaf
from gmtrack._kernels.layout import LOG_WEIGHT, copy_columns, normalize_span
from gmtrack._kernels.multitarget.association import EXISTENCE_TOLERANCE
from gmtrack._kernels.multitarget.graphs import sort_by_key
from gmtrack._utils.arrays import Floats, Ints

type Assignment = tuple[Ints, Ints, Floats]
"""(slots, branches, masses): entry e adds the mass `masses[e]` of branch `branches[e]` to slot `slots[e]`."""

MIN_MASS = 1e-300
"""The mass of a birth site that holds no targets. A site must never be empty."""


@kernel
def mix_branches(
    packed: Floats,
    bounds: Ints,
    assignment: Assignment,
    labels: Ints,
    site_count: int,
    undetected_count: int,
    prune: float,
    min_weight_ratio: float,
) -> tuple[Floats, Ints, Floats, Ints, int]:
    """Return the retained slots: a normalized batch, its bounds, masses and labels, and its undetected count.

    Args:
        packed: The batch of the branches, each normalized.
        bounds: (H + 1,) of its mixtures.
        assignment: Its first entries are those of the birth sites. They are raised to `MIN_MASS` in place.
        labels: Of the first slots. The others get the label zero.
        site_count: The number of leading slots that are birth sites, and are always retained.
        undetected_count: The number of leading slots that hold undetected targets.
        prune: Any other slot is retained if its mass is above this.
        min_weight_ratio: A component is retained if its weight is above this fraction of its slot's largest.
    """
    slots, branches, entry_masses = assignment
    for e in range(site_count):
        entry_masses[e] = max(entry_masses[e], MIN_MASS)
    slot_count = capacity = 0
    for e in range(len(slots)):
        slot_count = max(slot_count, slots[e] + 1)
        capacity += bounds[branches[e] + 1] - bounds[branches[e]]
    order, starts = sort_by_key(slots, slot_count)
    masses = np.empty(slot_count)
    new_labels = np.empty(slot_count, np.int64)
    new_bounds = np.empty(slot_count + 1, np.int64)
    sources = np.empty(capacity, np.int64)
    log_weights = np.empty(capacity)
    new_bounds[0] = count = new_undetected_count = 0
    for slot in range(slot_count):
        mass = 0.0
        for k in range(starts[slot], starts[slot + 1]):
            mass += entry_masses[order[k]]
        if slot >= site_count and not mass > prune:
            continue
        stop = new_bounds[count]
        for k in range(starts[slot], starts[slot + 1]):
            e = order[k]
            log_fraction = math.log(entry_masses[e] / mass)
            for n in range(bounds[branches[e]], bounds[branches[e] + 1]):
                sources[stop] = n
                log_weights[stop] = log_fraction + packed[LOG_WEIGHT, n]
                stop += 1
        # A target with an existence of 1 cannot be initiated again, so none of its components is pruned.
        min_ratio = min_weight_ratio if abs(mass - 1.0) > EXISTENCE_TOLERANCE else 0.0
        new_bounds[count + 1] = _prune_components(sources, log_weights, new_bounds[count], stop, min_ratio)
        masses[count] = mass
        new_labels[count] = labels[slot] if slot < len(labels) else 0
        new_undetected_count += slot < undetected_count
        count += 1
    out = np.empty((len(packed), new_bounds[count]))
    for row in range(len(packed)):
        for n in range(out.shape[1]):
            out[row, n] = packed[row, np.uint64(sources[n])]
    for n in range(out.shape[1]):
        out[LOG_WEIGHT, n] = log_weights[n]
    for b in range(count):
        normalize_span(out, new_bounds[b], new_bounds[b + 1])
    return out, new_bounds[: count + 1], masses[:count], new_labels[:count], new_undetected_count


@leaf
def _prune_components(sources: Ints, log_weights: Floats, start: int, stop: int, min_ratio: float) -> int:
    """Compact `start:stop` to the weights above `min_ratio` times the largest, and return the new stop."""
    max_log_weight = -math.inf
    for n in range(start, stop):
        max_log_weight = max(max_log_weight, log_weights[n])
    threshold = max_log_weight + math.log(min_ratio)
    new_stop = start
    for n in range(start, stop):
        sources[new_stop] = sources[n]
        log_weights[new_stop] = log_weights[n]
        new_stop += log_weights[n] > threshold
    return new_stop


@kernel
def add_births(
    packed: Floats, bounds: Ints, masses: Floats, birth: tuple[Floats, Ints], rates: Floats, scale: float
) -> Floats:
    """Return the batch `packed`, with the mass `scale * rates[b]` of `birth` mixed into each birth site b.

    `birth` is a packed batch and its bounds. All mixtures are normalized, and a mass of `MIN_MASS` counts as
    zero. `bounds` and `masses` are updated in place.
    """
    birth_packed, birth_bounds = birth
    out = np.empty((len(packed), packed.shape[1] + birth_packed.shape[1]))
    start = 0
    for b in range(len(rates)):
        birth_mass = max(scale * rates[b], MIN_MASS)
        birth_start = bounds[b + 1] + birth_bounds[b]
        copy_columns(packed, start, bounds[b + 1], out, bounds[b])
        copy_columns(birth_packed, birth_bounds[b], birth_bounds[b + 1], out, birth_start)
        start = bounds[b + 1]
        bounds[b + 1] += birth_bounds[b + 1]
        prior_mass = masses[b] if masses[b] > MIN_MASS else 0.0
        masses[b] = total = prior_mass + birth_mass
        for n in range(bounds[b], bounds[b + 1]):
            out[LOG_WEIGHT, n] += math.log((prior_mass if n < birth_start else birth_mass) / total)
    copy_columns(packed, start, packed.shape[1], out, bounds[len(rates)])
    for b in range(len(rates) + 1, len(bounds)):
        bounds[b] += birth_packed.shape[1]
    return out


@kernel
def label_targets(
    candidates: Ints, masses: Floats, threshold: float, labels: Ints, label_count: int
) -> tuple[Ints, int]:
    """Return the `candidates` whose entry of `masses` is above `threshold`, and the new `label_count`.

    Those whose entry of `labels` is zero receive the next label, in place. Negative candidates are skipped.
    """
    reported = np.empty(len(candidates), np.int64)
    count = 0
    for b in candidates:
        if b >= 0 and masses[b] > threshold:
            reported[count] = b
            count += 1
            if labels[b] == 0:
                label_count += 1
                labels[b] = label_count
    return reported[:count], label_count
